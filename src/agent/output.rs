//! What a tool or a workflow returns.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::Deferred;
use super::middleware::Halt;
use crate::Attachment;
use crate::state::{Updates, storable};
use crate::turn::{CallResult, Ending, Question, TransferRequest};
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
    request: TransferRequest,
    text: String,
    /// Why a value given to `set` cannot be stored. It makes the call fail.
    fault: Option<String>,
}

impl Transfer {
    /// A transfer to the agent with this name.
    pub fn to(agent: impl AsRef<str>) -> Self {
        let request = TransferRequest {
            to: agent.as_ref().into(),
            reason: None,
            updates: Updates::default(),
        };
        Self {
            request,
            text: String::new(),
            fault: None,
        }
    }

    /// Tells the receiver why it has the conversation.
    #[must_use]
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.request.reason = Some(reason.into());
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
            Ok(value) => {
                self.request.updates.values.insert(key, value);
            }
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
    content: Content,
    attachments: Vec<Attachment>,
}

#[derive(Debug, Clone, PartialEq)]
enum Content {
    Text(String),
    Transfer(Transfer),
    Question(Box<ToolQuestion>),
    /// The result is to come from outside. Middleware can change the text, but nobody reads it.
    Deferred(String),
}

/// A tool's question, and the memo that it is called again with.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ToolQuestion {
    pub(crate) question: Question,
    pub(crate) memo: Value,
}

impl Output {
    fn of(content: Content) -> Self {
        Self {
            content,
            attachments: Vec::new(),
        }
    }

    /// An output that is text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::of(Content::Text(text.into()))
    }

    /// Makes the tool's call wait for the answer to `question`. Then the tool is called again, and
    /// finds `memo` and the answer in its [resumption](super::Context::resumption). The memo is stored
    /// as it is, so the caller must check that it [passes the screens](super::Context::passes_screens).
    #[cfg_attr(not(feature = "mcp"), expect(dead_code))]
    pub(crate) fn question(question: Question, memo: Value) -> Self {
        Self::of(Content::Question(Box::new(ToolQuestion { question, memo })))
    }

    /// Whether it leaves the call to wait.
    pub(crate) fn waits(&self) -> bool {
        matches!(self.content, Content::Question(_) | Content::Deferred(_))
    }

    pub(crate) fn question_mut(&mut self) -> Option<&mut ToolQuestion> {
        match &mut self.content {
            Content::Question(asked) => Some(asked),
            Content::Text(_) | Content::Transfer(_) | Content::Deferred(_) => None,
        }
    }

    /// Adds an image or a PDF, which a model is shown with a tool's result or a subagent's answer.
    #[must_use]
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// Its text. If an MCP server asks a question, it is that.
    pub fn as_text(&self) -> &str {
        match &self.content {
            Content::Question(asked) => &asked.question.text,
            Content::Text(text)
            | Content::Transfer(Transfer { text, .. })
            | Content::Deferred(text) => text,
        }
    }

    /// Its [text](Self::as_text), to change.
    pub fn text_mut(&mut self) -> &mut String {
        match &mut self.content {
            Content::Question(asked) => &mut asked.question.text,
            Content::Text(text)
            | Content::Transfer(Transfer { text, .. })
            | Content::Deferred(text) => text,
        }
    }

    pub(super) fn attachments_mut(&mut self) -> &mut [Attachment] {
        &mut self.attachments
    }

    /// All the text that a model or a person is shown of it.
    pub(crate) fn shown_text(&mut self) -> String {
        match &self.content {
            Content::Question(asked) => json!(asked.question).to_string(),
            _ => self.text_mut().clone(),
        }
    }

    pub(super) fn reason_mut(&mut self) -> Option<&mut String> {
        match &mut self.content {
            Content::Text(_) | Content::Question(_) | Content::Deferred(_) => None,
            Content::Transfer(transfer) => transfer.request.reason.as_mut(),
        }
    }
}

impl From<Transfer> for Output {
    fn from(transfer: Transfer) -> Self {
        Self::of(Content::Transfer(transfer))
    }
}

impl From<Deferred> for Output {
    fn from(_: Deferred) -> Self {
        Self::of(Content::Deferred(String::new()))
    }
}

/// What a tool or a workflow can return: a string as it is, any other `Serialize` type as JSON, an
/// [`Attachment`], a [`Transfer`], a [`Deferred`] or an [`Output`].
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

impl IntoOutput for Deferred {
    fn into_output(self) -> Result<Output, ToolError> {
        Ok(self.into())
    }
}

impl IntoOutput for Output {
    fn into_output(self) -> Result<Output, ToolError> {
        Ok(self)
    }
}

pub(super) fn into_result(output: Result<Output, ToolError>, updates: Updates) -> CallResult {
    let output = match output {
        Ok(output) => output,
        Err(error) => return failure(error.message, updates),
    };
    let (text, transfer) = match output.content {
        Content::Text(text) => (text, None),
        Content::Question(_) | Content::Deferred(_) => {
            return failure("only a tool can leave its call to wait".into(), updates);
        }
        Content::Transfer(Transfer {
            fault: Some(fault), ..
        }) => return failure(fault, updates),
        Content::Transfer(Transfer { request, text, .. }) => (text, Some(request.into())),
    };
    CallResult {
        updates,
        transfer,
        attachments: output.attachments,
        ..CallResult::ok(text)
    }
}

/// A failure changes no value of the state. It keeps the vault's new entries, since its text may
/// hold their placeholders.
fn failure(text: String, updates: Updates) -> CallResult {
    CallResult {
        updates: updates.vault.into(),
        ..CallResult::error(text)
    }
}
