//! The JSON of A2A 1.0, for the client and the server. As in protobuf, an empty text stands for none.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Attachment;
use crate::util::base64_in_url;

pub(crate) const VERSION: &str = "1.0";
pub(crate) const VERSION_HEADER: &str = "a2a-version";
pub(crate) const BINDING: &str = "JSONRPC";
pub(crate) const CARD_PATH: &str = "/.well-known/agent-card.json";

pub(crate) const INVALID_PARAMS: i64 = -32602;
pub(crate) const TASK_NOT_FOUND: i64 = -32001;
pub(crate) const NOT_CANCELABLE: i64 = -32002;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Message {
    #[serde(alias = "message_id")]
    pub(crate) message_id: String,
    #[serde(alias = "context_id", skip_serializing_if = "String::is_empty")]
    pub(crate) context_id: String,
    #[serde(alias = "task_id", skip_serializing_if = "String::is_empty")]
    pub(crate) task_id: String,
    pub(crate) role: Role,
    pub(crate) parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) metadata: Option<Map<String, Value>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    #[serde(rename = "ROLE_USER")]
    User,
    #[serde(rename = "ROLE_AGENT")]
    Agent,
    #[default]
    #[serde(rename = "ROLE_UNSPECIFIED", other)]
    Unspecified,
}

/// It has one of `text`, `raw`, `url` and `data`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Part {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) text: Option<String>,
    /// A file's bytes, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) raw: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) data: Option<Value>,
    #[serde(alias = "media_type", skip_serializing_if = "Option::is_none")]
    pub(crate) media_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) filename: Option<String>,
}

/// A part as an agent can take it.
pub(crate) enum Content {
    Text(String),
    File(Attachment),
}

impl Part {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self {
            text: Some(text.into()),
            ..Self::default()
        }
    }

    pub(crate) fn data(data: Value) -> Self {
        Self {
            data: Some(data),
            media_type: Some("application/json".into()),
            ..Self::default()
        }
    }

    /// Data if `text` is a JSON object or array, as a typed input or answer is.
    pub(crate) fn data_or_text(text: &str) -> Self {
        match serde_json::from_str(text) {
            Ok(data @ (Value::Object(_) | Value::Array(_))) => Self::data(data),
            _ => Self::text(text),
        }
    }

    pub(crate) fn file(file: &Attachment) -> Self {
        Self {
            raw: Some(file.base64().into()),
            media_type: Some(file.media_type().into()),
            filename: file.name().map(Into::into),
            ..Self::default()
        }
    }

    /// What it holds, or why an agent cannot take that. No address is fetched.
    pub(crate) fn content(&self) -> Result<Content, String> {
        if let Some(text) = &self.text {
            return Ok(Content::Text(text.clone()));
        }
        if let Some(data) = &self.data {
            return Ok(Content::Text(data.to_string()));
        }
        let in_url = self.url.as_deref().and_then(base64_in_url);
        match (self.raw.as_deref().or(in_url), &self.url) {
            (Some(base64), _) => self.read_file(base64),
            (None, Some(url)) => Err(format!("a file at {url}, since no address is fetched")),
            (None, None) => Err("a part without `text`, `data`, `raw` or `url`".into()),
        }
    }

    fn read_file(&self, base64: &str) -> Result<Content, String> {
        let name = self.filename.as_deref().filter(|name| !name.is_empty());
        let described = name.map_or("a file".into(), |name| format!("the file {name}"));
        // ProtoJSON allows both alphabets.
        let standard = base64.replace('-', "+").replace('_', "/");
        let bytes = STANDARD_PAD_INDIFFERENT
            .decode(standard)
            .map_err(|_| format!("{described}, which is not in base64"))?;
        if let Ok(file) = Attachment::new(&bytes) {
            return Ok(Content::File(
                name.into_iter().fold(file, Attachment::named),
            ));
        }
        match String::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => {
                let text = text.trim_start_matches('\u{feff}');
                Ok(Content::Text(format!("[The text of {described}:]\n{text}")))
            }
            _ => Err(format!(
                "{described}, which is no image, PDF or text in UTF-8"
            )),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Task {
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) context_id: String,
    pub(crate) status: Status,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<Message>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Status {
    #[serde(default)]
    pub(crate) state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) timestamp: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    #[default]
    #[serde(rename = "TASK_STATE_UNSPECIFIED")]
    Unspecified,
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
}

impl State {
    pub(crate) fn has_ended(self) -> bool {
        matches!(
            self,
            Self::Completed | Self::Failed | Self::Canceled | Self::Rejected
        )
    }

    /// Whether the task waits for its client's next message.
    pub(crate) fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    pub(crate) fn is_at_work(self) -> bool {
        !self.has_ended() && !self.is_interrupted()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Artifact {
    pub(crate) artifact_id: String,
    pub(crate) parts: Vec<Part>,
}
