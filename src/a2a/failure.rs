//! Why a request to a remote agent gave no result.

use std::time::Duration;

use reqwest::StatusCode;

use super::wire::TASK_NOT_FOUND;
use crate::util::{causes, excerpt};

/// Its text reads on from "the remote agent".
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// The request was never sent.
    #[error("is down or out of reach: {0}")]
    Unreachable(String),
    #[error("is down: the connection broke: {0}")]
    Broken(String),
    #[error("is too slow: a request timed out after {0:?}")]
    Slow(Duration),
    #[error("has forgotten the task, so its outcome is unknown")]
    Forgotten,
    #[error("refused the request: {message} ({code})")]
    Refused { code: i64, message: String },
    #[error("{}", describe(*.0))]
    Status(StatusCode),
    #[error("cannot be used: {0}")]
    Unusable(String),
}

impl Failure {
    pub(super) fn of_transport(error: reqwest::Error, timeout: Duration) -> Self {
        let error = error.without_url();
        if error.is_connect() {
            Self::Unreachable(causes(&error))
        } else if error.is_timeout() {
            Self::Slow(timeout)
        } else {
            Self::Broken(causes(&error))
        }
    }

    pub(super) fn of_rpc(code: i64, message: &str) -> Self {
        match code {
            TASK_NOT_FOUND => Self::Forgotten,
            _ => Self::Refused {
                code,
                message: excerpt(message, 1000),
            },
        }
    }

    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Broken(_) | Self::Slow(_) => true,
            Self::Status(status) => is_outage(*status),
            Self::Forgotten | Self::Refused { .. } | Self::Unusable(_) => false,
        }
    }
}

pub(super) fn is_outage(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 502..=504)
}

fn describe(status: StatusCode) -> String {
    match status.as_u16() {
        300..=399 => format!("answered with a redirect, which is not followed: HTTP {status}"),
        401 | 403 => format!("does not accept the credentials in its headers: HTTP {status}"),
        _ if is_outage(status) => format!("is down or overloaded: HTTP {status}"),
        _ => format!("answered with HTTP {status}"),
    }
}
