//! Reads the body of an HTTP response, whose length is the server's choice.

use reqwest::Response;

/// The whole body, or `None` as soon as it passes `limit` bytes.
pub(crate) async fn read_at_most(
    mut response: Response,
    limit: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
