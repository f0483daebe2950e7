//! Reads text as people's editors save it. The library and the program each compile this file.

use std::io::Read;

/// At most `limit` bytes of UTF-8, or of UTF-16 with a byte-order mark, with every line ending in
/// `\n`.
pub(crate) fn read(source: impl Read, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    source
        .take((limit as u64).saturating_add(1))
        .read_to_end(&mut bytes)
        .map_err(|error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("it is larger than the limit of {limit} bytes"));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text
        .split('\n')
        .position(|line| line.contains('\0') || is_malformed && line.contains('\u{fffd}'))
    {
        Some(index) => Err(format!(
            "line {} is not UTF-8 text; save it as UTF-8",
            index + 1
        )),
        None => Ok(text),
    }
}
