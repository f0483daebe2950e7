//! Error responses, in the form that OpenAI's clients read too.

use axum::Json;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::util::excerpt;
use crate::{Error, ModelErrorKind, StoreError};

pub(super) const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// Why a request was not served.
///
/// A handler of your own can return it, so that `?` gives each [`Error`] the status and the body
/// that it has on the server's routes.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(description = "Why a request was not served.")]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: ErrorBody,
    #[serde(skip)]
    details: Box<LogDetails>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
struct ErrorBody {
    /// The class, such as `input`, `busy` or `overloaded`.
    r#type: &'static str,
    message: String,
    /// `context_length_exceeded` if the conversation is too long, as OpenAI's clients expect.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
}

/// The cause of an [`ApiError`]. It is an extension of the response, for the log, and never reaches
/// the client.
#[derive(Debug, Clone, Default)]
pub(super) struct LogDetails {
    pub(super) text: String,
    pub(super) error: Option<Error>,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, kind: &'static str, message: impl ToString) -> Self {
        let message = excerpt(&message.to_string(), 2000);
        let details = Box::new(LogDetails {
            text: message.clone(),
            error: None,
        });
        Self {
            status,
            error: ErrorBody {
                r#type: kind,
                message,
                code: None,
            },
            details,
        }
    }

    pub(super) fn input(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "input", message)
    }

    pub(super) fn unauthorized(message: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub(super) fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub(super) fn not_found(what: &str, id: &str) -> Self {
        let message = format!("there is no {what} `{}`", excerpt(id, 256));
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    /// The failure of a run that has begun. Its status must not invite a retry, which would run the
    /// tools again.
    pub(super) fn after_start(error: Error) -> Self {
        let mut error = Self::from(error);
        if error.invites_retry() {
            error.status = StatusCode::INTERNAL_SERVER_ERROR;
        }
        error
    }

    /// Gives the log a cause that is not for the client.
    pub(super) fn logged_as(mut self, cause: impl ToString) -> Self {
        self.details.text = cause.to_string();
        self
    }

    /// Says that a shorter conversation may pass. In a stream, LangChain knows that by these words
    /// of the message alone.
    pub(super) fn for_too_long_a_conversation(mut self) -> Self {
        let error = &mut self.error;
        error.code = Some("context_length_exceeded");
        error.message = format!("the input exceeds the context window: {}", error.message);
        self
    }

    pub(super) fn status(&self) -> StatusCode {
        self.status
    }

    pub(super) fn kind(&self) -> &'static str {
        self.error.r#type
    }

    pub(super) fn message(&self) -> &str {
        &self.error.message
    }

    pub(super) fn invites_retry(&self) -> bool {
        matches!(
            self.status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
        )
    }
}

pub(super) async fn wrong_method() -> ApiError {
    let message = "this route takes another method";
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "input", message)
}

pub(super) async fn unknown_route() -> ApiError {
    let message = "there is no such route; /openapi.json lists them";
    ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let is_overflow = matches!(
            &error,
            Error::Model(error) if error.kind() == ModelErrorKind::ContextOverflow
        );
        let status = match &error {
            Error::Input(_) => StatusCode::BAD_REQUEST,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Busy { .. } | Error::Parked { .. } | Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Overloaded { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::Store(StoreError::Damaged(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            Error::ShutDown | Error::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Model(_) if is_overflow => StatusCode::BAD_REQUEST,
            Error::Model(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut converted = Self::new(status, error.code(), &error);
        converted.details.error = Some(error);
        if is_overflow {
            converted.for_too_long_a_conversation()
        } else {
            converted
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        let headers = response.headers_mut();
        if self.invites_retry() {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        } else if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if self.status.is_server_error() {
            // OpenAI's clients would otherwise repeat a whole run, with its tool calls.
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        response.extensions_mut().insert(*self.details);
        response
    }
}
