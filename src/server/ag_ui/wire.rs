//! The protocol's JSON.

use serde_json::{Value, json};

use crate::server::error::ApiError;

pub(super) fn run_error(error: &ApiError) -> Value {
    json!({"type": "RUN_ERROR", "message": error.message(), "code": error.kind()})
}

/// The protocol has no nulls: a field without a value is left out.
pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
