//! An [`Error`] in the JSON of a failed status: its text, and beside that what it takes to read the
//! error back without parsing the text.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, ModelError, ModelErrorKind, StoreError};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ErrorJson {
    /// What failed, in words.
    error: String,
    /// The error's class, and the fields of that class.
    error_info: ErrorInfo,
}

/// An error's class and fields. `code` has the words that the server's errors use.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "code", rename_all = "snake_case")]
enum ErrorInfo {
    Config,
    Input,
    NotFound,
    Conflict,
    Forbidden,
    Model {
        kind: ModelErrorKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        #[serde(skip_serializing_if = "Option::is_none")]
        request_id: Option<String>,
    },
    Store {
        kind: StoreErrorKind,
        detail: String,
    },
    Busy {
        thread: String,
    },
    Parked {
        thread: String,
    },
    Overloaded {
        limit: usize,
    },
    Crashed {
        agent: String,
        cause: String,
    },
    Agent {
        agent: String,
        message: String,
    },
    ShutDown,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum StoreErrorKind {
    Busy,
    Fenced,
    Unavailable,
    Damaged,
    Failed,
}

pub(crate) fn serialize<S: Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
    let error_info = match error.clone() {
        Error::Config(_) => ErrorInfo::Config,
        Error::Input(_) => ErrorInfo::Input,
        Error::NotFound(_) => ErrorInfo::NotFound,
        Error::Conflict(_) => ErrorInfo::Conflict,
        Error::Forbidden(_) => ErrorInfo::Forbidden,
        Error::Model(error) => ErrorInfo::Model {
            kind: error.kind(),
            status: error.status(),
            request_id: error.request_id().map(str::to_owned),
        },
        Error::Store(error) => {
            let (kind, detail) = match error {
                StoreError::Busy(detail) => (StoreErrorKind::Busy, detail),
                StoreError::Fenced(detail) => (StoreErrorKind::Fenced, detail),
                StoreError::Unavailable(detail) => (StoreErrorKind::Unavailable, detail),
                StoreError::Damaged(detail) => (StoreErrorKind::Damaged, detail),
                StoreError::Failed(detail) => (StoreErrorKind::Failed, detail),
            };
            ErrorInfo::Store { kind, detail }
        }
        Error::Busy { thread } => ErrorInfo::Busy { thread },
        Error::Parked { thread } => ErrorInfo::Parked { thread },
        Error::Overloaded { limit } => ErrorInfo::Overloaded { limit },
        Error::Crashed { agent, cause } => ErrorInfo::Crashed { agent, cause },
        Error::Agent { agent, message } => ErrorInfo::Agent { agent, message },
        Error::ShutDown => ErrorInfo::ShutDown,
    };
    let error = error.to_string();
    ErrorJson { error, error_info }.serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
    let json = ErrorJson::deserialize(deserializer)?;
    let text = json.error;
    Ok(match json.error_info {
        ErrorInfo::Config => Error::Config(text),
        ErrorInfo::Input => Error::Input(text),
        ErrorInfo::NotFound => Error::NotFound(text),
        ErrorInfo::Conflict => Error::Conflict(text),
        ErrorInfo::Forbidden => Error::Forbidden(text),
        ErrorInfo::Model {
            kind,
            status,
            request_id,
        } => {
            let error = ModelError::new(kind, text);
            Error::Model(error.with_response(status, None, request_id.as_deref()))
        }
        ErrorInfo::Store { kind, detail } => Error::Store(match kind {
            StoreErrorKind::Busy => StoreError::Busy(detail),
            StoreErrorKind::Fenced => StoreError::Fenced(detail),
            StoreErrorKind::Unavailable => StoreError::Unavailable(detail),
            StoreErrorKind::Damaged => StoreError::Damaged(detail),
            StoreErrorKind::Failed => StoreError::Failed(detail),
        }),
        ErrorInfo::Busy { thread } => Error::Busy { thread },
        ErrorInfo::Parked { thread } => Error::Parked { thread },
        ErrorInfo::Overloaded { limit } => Error::Overloaded { limit },
        ErrorInfo::Crashed { agent, cause } => Error::Crashed { agent, cause },
        ErrorInfo::Agent { agent, message } => Error::Agent { agent, message },
        ErrorInfo::ShutDown => Error::ShutDown,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Status;

    #[test]
    fn a_failed_status_keeps_its_errors_text_and_class() {
        let text = || "why".to_owned();
        let model = ModelError::new(ModelErrorKind::Quota, text());
        for error in [
            Error::Config(text()),
            Error::Input(text()),
            Error::NotFound(text()),
            Error::Conflict(text()),
            Error::Forbidden(text()),
            Error::Model(model.with_response(Some(402), None, Some("request"))),
            Error::Store(StoreError::Busy(text())),
            Error::Store(StoreError::Fenced(text())),
            Error::Store(StoreError::Unavailable(text())),
            Error::Store(StoreError::Damaged(text())),
            Error::Store(StoreError::Failed(text())),
            Error::Busy { thread: text() },
            Error::Parked { thread: text() },
            Error::Overloaded { limit: 3 },
            Error::Crashed {
                agent: "a".into(),
                cause: text(),
            },
            Error::Agent {
                agent: "a".into(),
                message: text(),
            },
            Error::ShutDown,
        ] {
            let status = Status::Failed {
                error: error.clone(),
            };

            let json = serde_json::to_value(&status).unwrap();

            assert_eq!(json["error"], error.to_string());
            assert_eq!(json["error_info"]["code"], error.code());
            assert_eq!(serde_json::from_value::<Status>(json).unwrap(), status);
        }
    }
}
