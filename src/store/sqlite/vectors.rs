//! Vectors as they are stored, which is as little-endian `f32`s, and their similarity in SQL.

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use crate::store::Vector;

pub(super) fn encode(vector: &Vector) -> Vec<u8> {
    let values = vector.values.iter();
    values.flat_map(|value| value.to_le_bytes()).collect()
}

pub(super) fn decode(bytes: &[u8]) -> impl Iterator<Item = f32> {
    let (values, _) = bytes.as_chunks();
    values.iter().copied().map(f32::from_le_bytes)
}

/// Defines `cosine_similarity(a, b)` for this connection.
pub(super) fn add_similarity_function(db: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    db.create_scalar_function("cosine_similarity", 2, flags, |arguments| {
        let a = arguments.get_raw(0).as_blob()?;
        let b = arguments.get_raw(1).as_blob()?;
        if a.len() != b.len() {
            let problem = "two vectors of one space differ in length";
            return Err(rusqlite::Error::UserFunctionError(problem.into()));
        }
        // Every `Vector` has length 1, so the dot product is the cosine.
        let product: f32 = decode(a).zip(decode(b)).map(|(a, b)| a * b).sum();
        Ok(product)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bytes_are_compared_as_little_endian_floats_of_one_length() {
        let db = Connection::open_in_memory().unwrap();
        add_similarity_function(&db).unwrap();
        // The literal is [0.6, 0.8].
        let similarity_to = |values: &[f32]| {
            let vector = Vector {
                space: "test".into(),
                values: values.into(),
            };
            let sql = "SELECT cosine_similarity(x'9a99193fcdcc4c3f', ?)";
            db.query_row(sql, [encode(&vector)], |row| row.get::<_, f32>(0))
        };

        assert_eq!(similarity_to(&[1.0, 0.0]), Ok(0.6));
        assert_eq!(similarity_to(&[0.0, -1.0]), Ok(-0.8));
        assert!(similarity_to(&[1.0]).is_err());
    }
}
