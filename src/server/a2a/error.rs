//! The errors of JSON-RPC and of A2A.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::Error;
use crate::a2a::wire::{INVALID_PARAMS, NOT_CANCELABLE, TASK_NOT_FOUND, VERSION};
use crate::server::error::ApiError;
use crate::util::excerpt;

pub(super) struct RpcError {
    code: i64,
    reason: &'static str,
    message: String,
    /// Present if HTTP has a status for it that clients and proxies should see.
    http: Option<Box<ApiError>>,
}

impl RpcError {
    fn new(code: i64, reason: &'static str, message: impl Display) -> Self {
        Self {
            code,
            reason,
            message: excerpt(&message.to_string(), 2000),
            http: None,
        }
    }

    pub(super) fn not_json(fault: impl Display) -> Self {
        Self::new(
            -32700,
            "JSON_PARSE",
            format!("the body is no JSON: {fault}"),
        )
    }

    pub(super) fn invalid_request(fault: impl Display) -> Self {
        Self::new(-32600, "INVALID_REQUEST", fault)
    }

    /// A body that has another type, is too large or too slow.
    pub(super) fn of_body(error: ApiError) -> Self {
        Self::invalid_request(error.message()).with_status_of(error)
    }

    pub(super) fn unknown_method(method: &str) -> Self {
        let message = format!("there is no method `{}`", excerpt(method, 100));
        Self::new(-32601, "METHOD_NOT_FOUND", message)
    }

    pub(super) fn invalid_params(fault: impl Display) -> Self {
        Self::new(INVALID_PARAMS, "INVALID_PARAMS", fault)
    }

    /// Another user's task gets the same answer as none.
    pub(super) fn no_task() -> Self {
        Self::new(TASK_NOT_FOUND, "TASK_NOT_FOUND", "there is no such task")
    }

    pub(super) fn is_no_task(&self) -> bool {
        self.code == TASK_NOT_FOUND
    }

    pub(super) fn not_cancelable() -> Self {
        Self::new(NOT_CANCELABLE, "TASK_NOT_CANCELABLE", "the task has ended")
    }

    pub(super) fn no_push() -> Self {
        let message = "this agent sends no push notifications";
        Self::new(-32003, "PUSH_NOTIFICATION_NOT_SUPPORTED", message)
    }

    pub(super) fn unsupported(why: &str) -> Self {
        Self::new(-32004, "UNSUPPORTED_OPERATION", why)
    }

    pub(super) fn wrong_content(what: &str) -> Self {
        let message = format!("this agent cannot take {what}");
        Self::new(-32005, "CONTENT_TYPE_NOT_SUPPORTED", message)
    }

    pub(super) fn wrong_version(version: &str) -> Self {
        let message = format!(
            "this agent speaks A2A {VERSION}, and not {}; send the header `A2A-Version: {VERSION}`",
            excerpt(version, 20)
        );
        Self::new(-32009, "VERSION_NOT_SUPPORTED", message)
    }

    fn with_status_of(self, error: ApiError) -> Self {
        Self {
            http: Some(Box::new(error)),
            ..self
        }
    }

    pub(super) fn to_json(&self, id: &Value) -> Value {
        let info = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": self.reason,
            "domain": "a2a-protocol.org",
        });
        let error = json!({"code": self.code, "message": self.message, "data": [info]});
        json!({"jsonrpc": "2.0", "id": id, "error": error})
    }

    pub(super) fn respond(self, id: &Value) -> Response {
        let body = Json(self.to_json(id));
        match self.http {
            Some(error) => (error.into_response().into_parts().0, body).into_response(),
            None => body.into_response(),
        }
    }
}

impl From<ApiError> for RpcError {
    fn from(error: ApiError) -> Self {
        match error.status() {
            StatusCode::CONFLICT => Self::unsupported(error.message()),
            status if status.is_server_error() || error.invites_retry() => {
                Self::new(-32603, "INTERNAL_ERROR", error.message()).with_status_of(error)
            }
            _ => Self::invalid_params(error.message()),
        }
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        ApiError::from(error).into()
    }
}
