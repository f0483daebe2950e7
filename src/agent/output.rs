//! What a tool or a workflow returns.

use std::fmt;

use serde::Serialize;

use super::middleware::Halt;
use crate::Attachment;
use crate::state::{Updates, is_in_vault, storable};
use crate::turn::{CallResult, Ending, TransferRequest};
use crate::util::causes;

/// A tool's or a workflow's failure. `?` makes one from any error or text.
///
/// The model reads it, and it is stored, so it should say what to do differently and hold no
/// secret.
///
/// One that is made from a [`Halt`] ends the agent's turn as well.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolError {
    pub(super) message: String,
    pub(crate) ending: Option<Box<Ending>>,
}

impl ToolError {
    /// A failure with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            ending: None,
        }
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::new(causes(&*error.into()))
    }
}

impl From<Halt> for ToolError {
    fn from(halt: Halt) -> Self {
        Self {
            message: halt.to_string(),
            ending: Some(halt.0),
        }
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Returned from a tool or a workflow, hands the conversation to another of the runtime's agents.
///
/// ```
/// let transfer = greenroom::Transfer::to("billing").reason("A double charge.").set("order", 1042);
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Transfer {
    proposal: TransferRequest,
    text: String,
    fault: Option<String>,
}

impl Transfer {
    /// A transfer to the agent with this name.
    pub fn to(agent: impl AsRef<str>) -> Self {
        let proposal = TransferRequest {
            to: agent.as_ref().into(),
            reason: None,
            updates: Updates::new(),
        };
        Self {
            proposal,
            text: String::new(),
            fault: None,
        }
    }

    /// Tells the receiver why it has the conversation.
    #[must_use]
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.proposal.reason = Some(reason.into());
        self
    }

    /// Adds text to the conversation: a tool's result, or a workflow's message.
    #[must_use]
    pub fn text(self, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..self
        }
    }

    /// Sets a key of the thread's state if the transfer is taken.
    #[must_use]
    pub fn set(mut self, key: impl Into<String>, value: impl Serialize) -> Self {
        let key = key.into();
        match storable(value) {
            Ok(value) => drop(self.proposal.updates.insert(key, value)),
            Err(fault) => {
                self.fault = Some(format!("the value for `{key}` cannot be kept: {fault}"))
            }
        }
        self
    }
}

/// Text or a [`Transfer`], perhaps with attachments.
#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    said: Result<String, Transfer>,
    attachments: Vec<Attachment>,
}

impl Output {
    /// An output that is text.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            said: Ok(text.into()),
            attachments: Vec::new(),
        }
    }

    /// Shows the model an image or a PDF as well. Only a tool function can.
    #[must_use]
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// Its text, to read or to change.
    pub fn text_mut(&mut self) -> &mut String {
        match &mut self.said {
            Ok(text) | Err(Transfer { text, .. }) => text,
        }
    }

    pub(super) fn reason_mut(&mut self) -> Option<&mut String> {
        self.said.as_mut().err()?.proposal.reason.as_mut()
    }
}

impl From<Transfer> for Output {
    fn from(transfer: Transfer) -> Self {
        Self {
            said: Err(transfer),
            attachments: Vec::new(),
        }
    }
}

/// What a tool or a workflow can return: a string as it is, any other `Serialize` type as JSON, an
/// [`Attachment`], a [`Transfer`] or an [`Output`].
pub trait IntoOutput {
    /// Converts it.
    fn into_output(self) -> Result<Output, ToolError>;
}

impl IntoOutput for Attachment {
    fn into_output(self) -> Result<Output, ToolError> {
        Ok(Output::text("").attach(self))
    }
}

impl<T: Serialize> IntoOutput for T {
    fn into_output(self) -> Result<Output, ToolError> {
        let json = serde_json::to_string(&self)?;
        Ok(Output::text(if json.starts_with('"') {
            serde_json::from_str(&json)?
        } else {
            json
        }))
    }
}

impl IntoOutput for Transfer {
    fn into_output(self) -> Result<Output, ToolError> {
        Ok(self.into())
    }
}

impl IntoOutput for Output {
    fn into_output(self) -> Result<Output, ToolError> {
        Ok(self)
    }
}

/// A failure changes no state, but its text may hold placeholders.
pub(super) fn into_result(output: Result<Output, ToolError>, updates: Updates) -> CallResult {
    match output.map(|output| (output.said, output.attachments)) {
        Ok((Ok(text), attachments)) => CallResult {
            updates,
            attachments,
            ..CallResult::ok(text)
        },
        Ok((
            Err(Transfer {
                proposal,
                text,
                fault: None,
            }),
            attachments,
        )) => CallResult {
            updates,
            attachments,
            transfer: Some(proposal.into()),
            ..CallResult::ok(text)
        },
        Ok((
            Err(Transfer {
                fault: Some(fault), ..
            }),
            _,
        ))
        | Err(ToolError { message: fault, .. }) => CallResult {
            updates: updates
                .into_iter()
                .filter(|(key, _)| is_in_vault(key))
                .collect(),
            ..CallResult::error(fault)
        },
    }
}
