//! Why a try failed, and whether another may do better.

use std::time::Duration;

use serde_json::Value;

use super::Parsed;
use super::json::{count, items, kept_word, word};
use crate::model::Reply;
use crate::{ModelError, ModelErrorKind as Kind};

/// How servers without a code for it say that a request does not fit.
const OVERFLOWS: [&str; 8] = [
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "input token count",
    "reduce the length",
    "maximum prompt length",
];

/// What the codes and types of errors mean, whatever the status that they come under.
const LABELS: [(&str, Kind); 11] = [
    ("insufficient_quota", Kind::Quota),
    ("billing", Kind::Quota),
    ("context_length", Kind::ContextOverflow),
    ("context_size", Kind::ContextOverflow),
    ("tool_use_failed", Kind::BadReply),
    ("json_validate_failed", Kind::BadReply),
    ("content_filter", Kind::Refused),
    ("_policy", Kind::Refused),
    ("invalid_prompt", Kind::Refused),
    ("authentication_error", Kind::Auth),
    ("permission_error", Kind::Auth),
];

/// A failed try.
#[derive(Debug)]
pub(in crate::model) struct Failure {
    pub(in crate::model) error: ModelError,
    pub(in crate::model) may_pass: bool,
    /// Nothing was sent, because the process had too many files open.
    pub(in crate::model) lacks_descriptors: bool,
    /// A reply that was refused, for its counts of tokens.
    pub(in crate::model) billed: Option<Box<Reply>>,
}

impl Failure {
    pub(in crate::model) fn new(kind: Kind, message: impl Into<String>) -> Self {
        let may_pass = matches!(kind, Kind::RateLimited | Kind::Timeout | Kind::Unavailable);
        Self {
            error: ModelError::new(kind, message),
            may_pass,
            lacks_descriptors: false,
            billed: None,
        }
    }

    /// The model wrote nonsense, and may not the next time.
    pub(super) fn botched(message: impl Into<String>) -> Self {
        Self {
            may_pass: true,
            ..Self::new(Kind::BadReply, message)
        }
    }

    /// The provider has counted the tokens of `reply`, if it has any counts.
    pub(super) fn billed_as(self, reply: Reply) -> Self {
        let is_counted = reply.input_tokens.is_some() || reply.output_tokens.is_some();
        Self {
            billed: is_counted.then(|| Box::new(reply)),
            ..self
        }
    }

    pub(super) fn broke_off() -> Self {
        Self::new(Kind::Unavailable, "the reply broke off before its end")
    }

    pub(super) fn no_message() -> Self {
        Self::new(Kind::Unavailable, "the reply holds no message")
    }

    pub(in crate::model) fn went_quiet(patience: Duration) -> Self {
        Self::new(Kind::Timeout, format!("nothing came for {patience:?}"))
    }

    pub(in crate::model) fn map(self, change: impl FnOnce(ModelError) -> ModelError) -> Self {
        Self {
            error: change(self.error),
            ..self
        }
    }
}

/// The error in a body or an event that came under a status of success, if it is one.
pub(super) fn error_in(body: &Parsed<'_>) -> Result<(), Failure> {
    let has_error = match &body["error"] {
        error @ Parsed::Object(_) => {
            let is_set = |field: &Value| !field.is_null() && field != "" && field != 0;
            error
                .to_value()
                .as_object()
                .is_some_and(|fields| fields.values().any(is_set))
        }
        other => word(other).is_some() || *other == Parsed::Bool(true),
    };
    if has_error || body["type"] == "error" || body["object"] == "error" {
        Err(provider_error(None, &body.to_value()))
    } else {
        Ok(())
    }
}

/// Reads the error that a provider put in a body, under any status.
pub(in crate::model) fn provider_error(status: Option<u16>, body: &Value) -> Failure {
    let body = body.get(0).unwrap_or(body);
    let error = body
        .get("error")
        .filter(|error| error.is_object() || error.is_string())
        .unwrap_or(body);
    let said = [&error["message"], &error["detail"], error]
        .into_iter()
        .find_map(Value::as_str);
    let mut message = said.map_or_else(
        || error.to_string(),
        |said| title(said).unwrap_or(said).to_owned(),
    );
    // A router passes on what the provider behind it said.
    message.extend(kept_word(&error["metadata"]["raw"]).map(|raw| format!(": {raw}")));
    let status = status.or_else(|| {
        count(&(&error["code"]).into())?
            .try_into()
            .ok()
            .filter(|code| (400..600).contains(code))
    });
    let kind = kind(
        status,
        &format!("{} {}", error["code"], error["type"]),
        &message.to_lowercase(),
    );
    let message = if message.trim().is_empty() {
        "no reason was given".to_owned()
    } else {
        message
    };
    let failure = if kind == Kind::BadReply {
        Failure::botched(message)
    } else {
        Failure::new(kind, message)
    };
    let hint = items(&(&error["details"]).into())
        .iter()
        .find_map(|detail| {
            Duration::try_from_secs_f64(
                word(&detail["retryDelay"])?
                    .strip_suffix('s')?
                    .parse()
                    .ok()?,
            )
            .ok()
        });
    failure.map(|error| error.with_response(None, hint, kept_word(&body["request_id"])))
}

fn kind(status: Option<u16>, labels: &str, message: &str) -> Kind {
    let labelled = LABELS.iter().find(|(label, _)| labels.contains(label));
    labelled
        .map(|(_, kind)| *kind)
        .unwrap_or_else(|| match status {
            None | Some(400 | 413 | 422)
                if OVERFLOWS.iter().any(|words| message.contains(words)) =>
            {
                Kind::ContextOverflow
            }
            Some(400) if message.contains("credit balance") => Kind::Quota,
            Some(400) if message.contains("api key") => Kind::Auth,
            Some(401 | 403) => Kind::Auth,
            Some(402) => Kind::Quota,
            Some(408) => Kind::Timeout,
            Some(429) => Kind::RateLimited,
            Some(501 | 505) => Kind::Rejected,
            Some(409 | 500..) => Kind::Unavailable,
            Some(_) => Kind::Rejected,
            None if labels.contains("rate_limit") => Kind::RateLimited,
            None if ["invalid_", "not_found", "image_"]
                .iter()
                .any(|label| labels.contains(label)) =>
            {
                Kind::Rejected
            }
            None => Kind::Unavailable,
        })
}

/// All that is worth quoting of a web page.
pub(super) fn title(page: &str) -> Option<&str> {
    Some(
        page.trim_start()
            .strip_prefix('<')?
            .split_once("<title>")?
            .1
            .split_once("</title>")?
            .0,
    )
}
