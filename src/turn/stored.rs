//! The stored forms of public types, kept apart so that either can change without the other.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Block, Error, Message, ModelError, ModelErrorKind, Role, StopReason, ToolCall, ToolResult, Usage};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Usage")]
pub(super) struct Spent {
    #[serde(rename = "calls")]
    model_calls: u64,
    #[serde(rename = "input")]
    input_tokens: u64,
    #[serde(rename = "output")]
    output_tokens: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StopReason", rename_all = "snake_case")]
pub(super) enum Stop {
    Handoffs { limit: u32, path: Vec<String> },
    AgentModelCalls { agent: String, limit: u32 },
    ModelCalls { agent: String, limit: u64 },
    Tokens { agent: String, limit: u64 },
    Time { milliseconds: u64 },
    OutputTokens { agent: String },
    Guardrail { name: String },
}

pub(super) mod message {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "Role", rename_all = "snake_case")]
    enum Side {
        User,
        Assistant,
        Tool,
    }

    #[derive(Serialize, Deserialize)]
    struct Stored<'a> {
        #[serde(with = "Side")]
        role: Role,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        author: Option<Cow<'a, str>>,
        content: Vec<Piece<'a>>,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Piece<'a> {
        Text(Cow<'a, str>),
        Call {
            id: Cow<'a, str>,
            provider_id: Cow<'a, str>,
            tool: Cow<'a, str>,
            arguments: Cow<'a, str>,
        },
        Result {
            call: Cow<'a, str>,
            text: Cow<'a, str>,
            is_error: bool,
        },
        Attachment {
            media_type: Cow<'a, str>,
            reference: Cow<'a, str>,
        },
        /// The data is JSON text, so that its depth does not add to the record's.
        Opaque {
            provider: Cow<'a, str>,
            data: String,
        },
    }

    pub(in crate::turn) fn serialize<S: Serializer>(message: &Message, serializer: S) -> Result<S::Ok, S::Error> {
        let content = message.content().iter().map(|block| match block {
            Block::Text(text) => Piece::Text(text.into()),
            Block::Call(ToolCall { id, provider_id, tool, arguments }) => Piece::Call {
                id: id.into(),
                provider_id: provider_id.into(),
                tool: tool.into(),
                arguments: arguments.into(),
            },
            Block::Result(ToolResult { call, text, is_error }) => {
                Piece::Result { call: call.into(), text: text.into(), is_error: *is_error }
            }
            Block::Attachment { media_type, reference } => {
                Piece::Attachment { media_type: media_type.into(), reference: reference.into() }
            }
            Block::Opaque { provider, data } => Piece::Opaque { provider: provider.into(), data: data.to_string() },
        });
        Stored { role: message.role(), author: message.author().map(Cow::from), content: content.collect() }
            .serialize(serializer)
    }

    pub(in crate::turn) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Message, D::Error> {
        let Stored { role, author, content } = Stored::deserialize(deserializer)?;
        let content = content.into_iter().map(|piece| match piece {
            Piece::Text(text) => Block::Text(text.into()),
            Piece::Call { id, provider_id, tool, arguments } => {
                Block::Call(ToolCall { id: id.into(), ..ToolCall::new(provider_id, tool, arguments) })
            }
            Piece::Result { call, text, is_error } => {
                Block::Result(ToolResult { call: call.into(), text: text.into(), is_error })
            }
            Piece::Attachment { media_type, reference } => {
                Block::Attachment { media_type: media_type.into(), reference: reference.into() }
            }
            Piece::Opaque { provider, data } => {
                Block::Opaque { provider: provider.into(), data: serde_json::from_str(&data).unwrap_or(data.into()) }
            }
        });
        Ok(Message::new(role, author.map(Into::into), content.collect()))
    }
}

pub(super) mod failure {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "ModelErrorKind", rename_all = "snake_case")]
    enum Kind {
        Auth,
        Quota,
        RateLimited,
        Unavailable,
        Timeout,
        ContextOverflow,
        Rejected,
        BadReply,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Stored {
        Model {
            #[serde(with = "Kind")]
            kind: ModelErrorKind,
            message: String,
            status: Option<u16>,
        },
        Crashed {
            agent: String,
            cause: String,
        },
        Agent {
            agent: String,
            message: String,
        },
        Other(String),
    }

    pub(in crate::turn) fn serialize<S: Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match error.clone() {
            Error::Model(error) => {
                Stored::Model { kind: error.kind(), message: error.to_string(), status: error.status() }
            }
            Error::Crashed { agent, cause } => Stored::Crashed { agent, cause },
            Error::Agent { agent, message } => Stored::Agent { agent, message },
            other => Stored::Other(other.to_string()),
        };
        stored.serialize(serializer)
    }

    pub(in crate::turn) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Model { kind, message, status } => {
                ModelError::new(kind, message).with_response(status, None).into()
            }
            Stored::Crashed { agent, cause } => Error::Crashed { agent, cause },
            Stored::Agent { agent, message } => Error::Agent { agent, message },
            Stored::Other(message) => Error::Config(message),
        })
    }
}
