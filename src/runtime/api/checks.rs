//! The checks on a caller's input that need no thread.

use serde_json::Value;

use crate::{Attachment, Error, Limits};

const MAX_ID_BYTES: usize = 256;

pub(super) fn id(kind: &str, id: &str) -> Result<(), Error> {
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        let rule =
            format!("not blank, at most {MAX_ID_BYTES} bytes long and free of control characters");
        return Err(Error::Input(format!("a {kind} id must be {rule}")));
    }
    Ok(())
}

pub(super) fn size(limits: &Limits, what: &str, bytes: usize) -> Result<(), Error> {
    let limit = limits.prompt_bytes;
    if bytes > limit {
        return Err(Error::Input(format!(
            "{what} has {bytes} bytes, and the limit is {limit}"
        )));
    }
    Ok(())
}

pub(super) fn attachments<'a>(
    limits: &Limits,
    attachments: impl Iterator<Item = &'a Attachment>,
) -> Result<(), Error> {
    let bytes: usize = attachments.map(Attachment::size).sum();
    let limit = limits.attachment_bytes;
    if bytes > limit {
        let why = format!("the attachments have {bytes} bytes, and the limit is {limit}");
        return Err(Error::Input(why));
    }
    Ok(())
}

/// Gives a value that was made [storable](crate::state::storable), if it was and is not too large.
pub(super) fn value(
    limits: &Limits,
    what: &str,
    value: Result<Value, String>,
) -> Result<Value, Error> {
    let value = value.map_err(|fault| Error::Input(format!("{what} cannot be kept: {fault}")))?;
    if !value.is_null() {
        size(limits, what, value.to_string().len())?;
    }
    Ok(value)
}
