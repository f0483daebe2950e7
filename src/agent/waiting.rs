//! The tools with which a model waits, and a tool's way to leave its own call waiting.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::middleware::Boundary;
use super::tool::{Body, Placeholders, returning};
use super::{Context, Output, Tool, ToolError};
use crate::cut::cut_result;
use crate::schema::{Schema, typed};
use crate::turn::{Question, Resumption, Subject, WaitRequest};
use crate::writing::is_blank;

const MAX_NAME_BYTES: usize = 256;

#[derive(Clone)]
pub(super) enum WaitTool {
    /// With the answer's schema, unless that is text.
    AskUser(Option<Schema>),
    Sleep,
    WaitForSignal,
}

#[derive(Deserialize, JsonSchema)]
struct OpenQuestion {
    /// All that the user needs to know to answer.
    question: String,
}

#[derive(Deserialize, JsonSchema)]
struct QuestionWithChoices {
    /// All that the user needs to know to answer.
    question: String,
    /// The only answers that are possible, if there are few.
    choices: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct Sleep {
    #[schemars(range(min = 0))]
    seconds: f64,
}

#[derive(Deserialize, JsonSchema)]
struct WaitForSignal {
    /// The signal's name.
    name: String,
    /// How long to wait at most.
    #[schemars(range(min = 0))]
    seconds: Option<f64>,
}

impl Tool {
    /// The tool `ask_user`, with which a model asks a `question`, with or without `choices`, and
    /// waits for the answer.
    pub fn ask_user() -> Self {
        let description = "Ask the user a question, and wait for the answer.";
        Self::waiting::<QuestionWithChoices>("ask_user", description, WaitTool::AskUser(None))
    }

    /// A tool like [`ask_user`](Self::ask_user), whose answer must be a `T`.
    pub fn ask_user_for<T: DeserializeOwned + JsonSchema>(name: &str, description: &str) -> Self {
        Self::waiting::<OpenQuestion>(name, description, WaitTool::AskUser(answer_schema::<T>()))
    }

    /// The tool `sleep`, with which a model waits for some `seconds`, or until a message wakes it.
    pub fn sleep() -> Self {
        let description = "Wait for a number of seconds, be it days. A new message ends the wait.";
        Self::waiting::<Sleep>("sleep", description, WaitTool::Sleep)
    }

    /// The tool `wait_for_signal`, with which a model waits for the [signal](crate::Thread::signal)
    /// with a `name`, perhaps for at most some `seconds`, or until a message wakes it.
    pub fn wait_for_signal() -> Self {
        let description = "Wait for a named signal from another system, and get its value.";
        Self::waiting::<WaitForSignal>("wait_for_signal", description, WaitTool::WaitForSignal)
    }

    fn waiting<A: DeserializeOwned + JsonSchema>(name: &str, about: &str, kind: WaitTool) -> Self {
        Self::of(
            name.into(),
            about.into(),
            Schema::of::<A>(),
            Body::Wait(kind),
        )
        .repeatable()
    }
}

impl WaitTool {
    /// The wait that a call asks for. The tool's own `timeout` bounds it.
    pub(super) fn request(
        &self,
        arguments: &Value,
        timeout: Option<Duration>,
    ) -> Result<WaitRequest, String> {
        let (subject, seconds) = match self {
            Self::AskUser(schema) => {
                let (question, choices) = match schema {
                    Some(_) => (typed::<OpenQuestion>(arguments)?.question, Vec::new()),
                    None => {
                        let asked: QuestionWithChoices = typed(arguments)?;
                        (asked.question, asked.choices.unwrap_or_default())
                    }
                };
                if is_blank(&question) || choices.iter().any(|choice| is_blank(choice)) {
                    return Err("neither the question nor a choice may be blank".into());
                }
                let question = Question {
                    text: question,
                    choices,
                    schema: schema.clone(),
                };
                (Subject::Question(question), None)
            }
            Self::Sleep => (Subject::Timer {}, Some(typed::<Sleep>(arguments)?.seconds)),
            Self::WaitForSignal => {
                let WaitForSignal { name, seconds } = typed(arguments)?;
                check_signal_name(&name)?;
                (Subject::Signal { name, schema: None }, seconds)
            }
        };
        // The schema has refused a negative time, and the limit on waits refuses a huge one.
        let asked = seconds
            .map(|seconds| Duration::try_from_secs_f64(seconds.abs()).unwrap_or(Duration::MAX));
        if let (Subject::Timer {}, Some(limit)) = (&subject, timeout)
            && asked > timeout
        {
            return Err(format!(
                "it may sleep for at most {} seconds",
                limit.as_secs_f64()
            ));
        }
        Ok(WaitRequest::new(
            subject,
            asked.into_iter().chain(timeout).min(),
        ))
    }
}

/// The schema of a typed answer. `None` if any text is a `T`.
pub(super) fn answer_schema<T: DeserializeOwned + JsonSchema>() -> Option<Schema> {
    Some(Schema::of::<T>()).filter(|schema| *schema != Schema::of::<String>())
}

pub(crate) fn check_signal_name(name: &str) -> Result<(), String> {
    if is_blank(name) || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!(
            "a signal's name must be not blank, at most {MAX_NAME_BYTES} bytes long and free of \
             control characters"
        ));
    }
    Ok(())
}

/// A call whose result is to come from outside. Return it from the tool.
#[derive(Debug)]
#[must_use = "the call waits only if the tool returns this"]
pub struct Deferred {
    id: String,
}

impl Deferred {
    /// The id under which [`Thread::answer`](crate::Thread::answer) gives the call its result, and
    /// [`Thread::reject`](crate::Thread::reject) fails it.
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl Context {
    /// Lets this tool's call be completed from outside, later. The result is accepted from the
    /// moment that this returns, so call it before you hand the work over. The tool's own
    /// [`timeout`](Tool::timeout), if it has one, is the deadline.
    ///
    /// ```
    /// # use greenroom::{Context, Deferred, ToolError};
    /// # async fn start_build(_: String) -> Result<(), ToolError> { Ok(()) }
    /// async fn build(cx: Context) -> Result<Deferred, ToolError> {
    ///     let deferred = cx.defer().await?;
    ///     start_build(format!("/v1/threads/{}/waits/{}", cx.thread(), deferred.id())).await?;
    ///     Ok(deferred)
    /// }
    /// ```
    pub async fn defer(&self) -> Result<Deferred, ToolError> {
        let opened = self
            .host()
            .defer()
            .ok_or("only a tool can defer its call")?;
        let id = opened.await.map_err(|_| "the call has ended")??;
        Ok(Deferred { id: id.to_string() })
    }

    /// Treats what another system has said as the result of a tool with this agent's name: it is cut
    /// at [`result_bytes`](crate::Limits::result_bytes), and passes the screens and the `tool` hooks
    /// of this agent and of all above it. Use it before such a text is stored or shown.
    pub async fn receive(&self, mut text: String) -> Result<String, ToolError> {
        cut_result(&mut text, self.services().limits.result_bytes);
        let function = returning(Ok(Output::text(text)));
        let cx = self.receiving();
        let middleware = self.host().middleware_from_owner();
        let next = middleware.tool(&cx, self.agent(), &function, Placeholders::Keep);
        Ok(std::mem::take(next.run(json!({})).await?.text_mut()))
    }

    /// This context, for hooks around a result that exists already.
    pub(super) fn receiving(&self) -> Self {
        let mut cx = self.clone();
        cx.hooks.is_receiving = true;
        cx
    }

    /// Whether a [`tool`](crate::middleware::Middleware::tool) hook is wrapping a signal, the result of
    /// a script or a deferred call, or a [received](Self::receive) text, so that no function runs.
    pub fn is_received_result(&self) -> bool {
        self.hooks.is_receiving || self.host().is_received_result()
    }

    /// What came of the question that this tool's call has [asked](super::Output::question), if it
    /// has.
    pub(crate) fn resumption(&self) -> Option<&Resumption> {
        self.host().resumption()
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn is_idempotent(&self) -> bool {
        self.host().is_idempotent()
    }

    /// Whether the screens would let `text` be stored as it is, as a memo is.
    pub(crate) fn passes_screens(&self, text: &str) -> bool {
        let mut screened = text.to_owned();
        let middleware = self.host().middleware();
        let verdict = middleware.screen(&self.scratch(), Boundary::Results, &mut screened);
        verdict.is_ok() && screened == text
    }

    /// `value` with real values in place of its placeholders.
    #[cfg(feature = "mcp")]
    pub(crate) fn reveal_json(&self, value: Value) -> Result<Value, String> {
        let revealed = self
            .host()
            .middleware()
            .reveal(&self.thread_state(), &value)?;
        Ok(revealed.unwrap_or(value))
    }
}
