//! Refusals, in the form that OpenAI's clients read too.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::util::excerpt;
use crate::{Error, ModelErrorKind, StoreError};

/// Why a request was not served.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct Fault {
    #[serde(skip)]
    status: StatusCode,
    error: Cause,
    #[serde(skip)]
    report: Box<Report>,
}

/// What lies behind a fault. It travels with the response, for the log, and never reaches the
/// client.
#[derive(Debug, Clone, Default)]
pub(super) struct Report {
    pub(super) text: String,
    pub(super) error: Option<Error>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Cause {
    /// The class, such as `input`, `busy` or `overloaded`.
    r#type: &'static str,
    message: String,
}

impl Fault {
    pub(super) fn new(status: StatusCode, kind: &'static str, message: impl ToString) -> Self {
        let message = excerpt(&message.to_string(), 2000);
        let report = Box::new(Report {
            text: message.clone(),
            error: None,
        });
        Self {
            status,
            error: Cause {
                r#type: kind,
                message,
            },
            report,
        }
    }

    /// Gives the log a cause that is not for the client.
    pub(super) fn logged_as(mut self, cause: impl ToString) -> Self {
        self.report.text = cause.to_string();
        self
    }

    pub(super) fn input(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "input", message)
    }

    pub(super) fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    /// The failure of a run that has begun. It must not invite another try, which would run the
    /// tools again.
    pub(super) fn midway(error: Error) -> Self {
        let fault = Self::from(error);
        let invites = [
            StatusCode::TOO_MANY_REQUESTS,
            StatusCode::SERVICE_UNAVAILABLE,
        ]
        .contains(&fault.status);
        Self {
            status: if invites {
                StatusCode::INTERNAL_SERVER_ERROR
            } else {
                fault.status
            },
            ..fault
        }
    }

    pub(super) fn missing(what: &str, id: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "not_found",
            format!("there is no {what} `{}`", excerpt(id, 256)),
        )
    }
}

pub(super) async fn wrong_method() -> Fault {
    Fault::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "input",
        "this route takes another method",
    )
}

pub(super) async fn unknown_route() -> Fault {
    Fault::new(
        StatusCode::NOT_FOUND,
        "not_found",
        "there is no such route; /openapi.json lists them",
    )
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Input(_) => StatusCode::BAD_REQUEST,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Busy { .. } | Error::Parked { .. } | Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Overloaded { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::Store(StoreError::Damaged(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            Error::ShutDown | Error::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Model(error) if error.kind() == ModelErrorKind::ContextOverflow => {
                StatusCode::BAD_REQUEST
            }
            Error::Model(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut fault = Self::new(status, error.code(), &error);
        fault.report.error = Some(error);
        fault
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let hint = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "1"))
            }
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            // OpenAI's clients would repeat a whole run, tools and all.
            status if status.is_server_error() => {
                Some((header::HeaderName::from_static("x-should-retry"), "false"))
            }
            _ => None,
        };
        let mut response = (self.status, Json(&self)).into_response();
        response
            .headers_mut()
            .extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.extensions_mut().insert(*self.report);
        response
    }
}
