//! A function or an agent that a model can call.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::background::TaskTool;
use super::lookup::LookupTool;
use super::script::Interpreter;
use super::service::Service;
use super::waiting::WaitTool;
use super::{Agent, Context, Handler, IntoOutput, Output, ToolError, names};
use crate::schema::{self, Schema};
use crate::turn::Gate;

pub(crate) type Function =
    Arc<dyn Fn(Context, Value) -> BoxFuture<'static, Result<Output, ToolError>> + Send + Sync>;

/// Takes the place of a function, so that the hooks for tools can see a result that exists already.
pub(super) fn returning(output: Result<Output, ToolError>) -> Function {
    Arc::new(move |_, _| Box::pin(std::future::ready(output.clone())))
}

/// Turns a call's arguments into a subagent's task.
pub(super) type TaskWriter = Arc<dyn Fn(&Value) -> Result<String, String> + Send + Sync>;
type Condition = Arc<dyn Fn(&Value) -> bool + Send + Sync>;

/// A function or an agent that a model can call.
///
/// Its arguments are checked first. Its error or panic goes to the model as the call's result.
///
/// Some models write a number, a boolean, an array or an object as a string. Such a string is
/// converted, at any depth, if the schema rules out the string and allows the value that it spells.
/// A string stays wherever one is allowed, so valid arguments never change. The function, its
/// approval and the `tool` hooks get the converted arguments, and so do MCP servers and handoffs.
/// The history and the `tool_called` event keep what the model wrote.
///
/// ```
/// # use greenroom::{Tool, ToolError};
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Pair { a: i64, b: i64 }
///
/// async fn add(Pair { a, b }: Pair) -> Result<i64, ToolError> {
///     Ok(a.checked_add(b).ok_or("the sum is too large")?)
/// }
///
/// let tool = Tool::new("add", "Add two numbers.", add).idempotent();
/// ```
#[derive(Clone)]
pub struct Tool {
    pub(super) name: String,
    /// The name before it was transliterated, if providers would have refused it.
    pub(super) written_name: Option<String>,
    pub(super) description: String,
    pub(super) arguments: Schema,
    pub(super) body: Body,
    pub(super) needs_approval: Option<Condition>,
    pub(super) gate: Gate,
    pub(super) idempotent: bool,
    pub(super) repeatable: bool,
    pub(super) background: bool,
    pub(super) pinned: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) max_calls: Option<u32>,
    pub(super) instructions: String,
    pub(super) placeholders: Placeholders,
    /// Its place among the steps of a sequence, from 0.
    pub(super) step: Option<usize>,
    /// The server behind its function.
    pub(super) service: Option<Arc<dyn Service>>,
    /// Whether a run's caller has offered it.
    pub(super) is_clients: bool,
    pub(super) is_internal: bool,
}

/// What a tool gets for the placeholders in its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placeholders {
    Reveal,
    Keep,
}

/// What a call of the tool runs.
#[derive(Clone)]
pub(super) enum Body {
    Function(Function),
    Agent {
        agent: Agent,
        task: TaskWriter,
        may_transfer: bool,
    },
    /// The subagent that the call names.
    AnyOf(Vec<Agent>),
    TaskTool(TaskTool),
    Lookup(LookupTool),
    Wait(WaitTool),
    #[cfg_attr(not(feature = "script"), allow(dead_code))]
    Script(Interpreter),
}

impl Tool {
    /// A tool from an async function. The schema of its arguments is derived from their type.
    ///
    /// The function takes a [`Context`] and then its arguments. Either parameter may be left out.
    pub fn new<H: Handler<M>, M>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: H,
    ) -> Self {
        let body = Body::Function(Arc::new(move |cx, arguments| function.call(cx, arguments)));
        Self::of(name.into(), description.into(), H::arguments().0, body)
    }

    /// A tool whose JSON schema is known only at run time.
    pub fn with_schema<F, O>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        function: impl Fn(Context, Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoOutput,
    {
        let function = move |cx, arguments| {
            function(cx, arguments)
                .map(|output| output?.into_output())
                .boxed()
        };
        Self::of(
            name.into(),
            description.into(),
            Schema::from(schema),
            Body::Function(Arc::new(function)),
        )
    }

    pub(super) fn of_agent<Input>(
        name: String,
        description: String,
        agent: Agent,
        task: TaskWriter,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema,
    {
        Self::of(
            name,
            description,
            Schema::of::<Input>(),
            Body::Agent {
                agent,
                task,
                may_transfer: true,
            },
        )
    }

    pub(super) fn of(name: String, description: String, arguments: Schema, body: Body) -> Self {
        Self {
            name,
            written_name: None,
            description,
            arguments,
            body,
            needs_approval: None,
            gate: Gate::default(),
            idempotent: false,
            repeatable: false,
            background: false,
            pinned: false,
            timeout: None,
            max_calls: None,
            instructions: String::new(),
            placeholders: Placeholders::Reveal,
            step: None,
            service: None,
            is_clients: false,
            is_internal: false,
        }
    }

    /// Makes the runtime keep a session with `service` open. Fails if no model could be offered the
    /// tool.
    #[cfg(feature = "mcp")]
    pub(crate) fn served_by(self, service: Arc<dyn Service>) -> Result<Self, String> {
        self.arguments.as_parameters()?;
        Ok(Self {
            service: Some(service),
            ..self
        })
    }

    pub(super) fn agents(&self) -> &[Agent] {
        match &self.body {
            Body::Agent { agent, .. } => std::slice::from_ref(agent),
            Body::AnyOf(agents) => agents,
            Body::Function(_)
            | Body::TaskTool(_)
            | Body::Lookup(_)
            | Body::Wait(_)
            | Body::Script(_) => &[],
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its name before it was made legal for providers. That of an agent's tool may be in any script.
    pub fn written_name(&self) -> &str {
        self.written_name.as_deref().unwrap_or(&self.name)
    }

    fn renamed(self, written: String) -> Self {
        let name = names::legal(&written);
        let written_name = (name != written).then_some(written);
        Self {
            name,
            written_name,
            ..self
        }
    }

    /// What a model is told about it. A transliterated name does not say for certain which agent is
    /// meant.
    pub(super) fn offered_description(&self) -> String {
        match (&self.written_name, self.agents()) {
            (Some(_), [agent]) if !agent.0.description.is_empty() => {
                format!("{}: {}", agent.name(), self.description)
            }
            _ => self.description.clone(),
        }
    }

    /// Adds to the instructions of every agent that has it, for what is too long for a description.
    #[must_use]
    pub fn instructions(self, instructions: impl Into<String>) -> Self {
        Self {
            instructions: instructions.into(),
            ..self
        }
    }

    /// Gives it [placeholders](crate::policy::Pii) as they are, not their real values, and lets it
    /// be called with redacted, masked and hashed values. It suits a tool that logs or counts,
    /// and never one that writes data back.
    #[must_use]
    pub fn keeps_placeholders(self) -> Self {
        Self {
            placeholders: Placeholders::Keep,
            ..self
        }
    }

    /// Lets it run again, with the same [idempotency key](Context::idempotency_key), if a crash
    /// interrupted it. Otherwise the model is told that the outcome is unknown.
    #[must_use]
    pub fn idempotent(self) -> Self {
        Self {
            idempotent: true,
            ..self
        }
    }

    /// Lets a model make the same call step after step, as it must with a tool that waits or polls.
    /// Otherwise the third such call is refused if the first two had the same result.
    #[must_use]
    pub fn repeatable(self) -> Self {
        Self {
            repeatable: true,
            ..self
        }
    }

    /// Keeps its results in the model's sight, as suits instructions that it loads. As far as they
    /// fit, they are not [shortened, cleared or summarized](crate::Compaction). The tool is offered
    /// however many the agent has.
    #[must_use]
    pub fn pinned(self) -> Self {
        Self {
            pinned: true,
            ..self
        }
    }

    /// Makes every call wait for a person's decision.
    #[must_use]
    pub fn needs_approval(self) -> Self {
        Self {
            needs_approval: Some(Arc::new(|_| true)),
            ..self
        }
    }

    /// Makes a call wait for a person's decision if `condition` holds for its arguments, or if they
    /// are no `Input`.
    #[must_use]
    pub fn needs_approval_if<Input: DeserializeOwned>(
        self,
        condition: impl Fn(Input) -> bool + Send + Sync + 'static,
    ) -> Self {
        let condition = move |arguments: &Value| schema::typed(arguments).map_or(true, &condition);
        Self {
            needs_approval: Some(Arc::new(condition)),
            ..self
        }
    }

    /// Lets only an operator decide its approvals. Without a condition, every call needs one.
    #[must_use]
    pub fn reserved_for_operator(self) -> Self {
        let mut tool = self.gated();
        tool.gate.reserved = true;
        tool
    }

    /// Makes its approvals count as rejected after this long, which the model is told. Without a
    /// condition, every call needs one.
    #[must_use]
    pub fn approval_timeout(self, timeout: Duration) -> Self {
        let mut tool = self.gated();
        tool.gate.timeout = Some(timeout);
        tool
    }

    fn gated(self) -> Self {
        match self.needs_approval {
            Some(_) => self,
            None => self.needs_approval(),
        }
    }

    /// Makes a call of this subagent return at once, and its result come later as a message.
    /// `ask_NAME` becomes `start_NAME`, and the caller also gets `check_task`, `message_task`,
    /// `wait_for_task` and `cancel_task`.
    ///
    /// A task belongs to the thread, so only an agent that owns the thread is offered these tools.
    #[must_use]
    pub fn in_background(self) -> Self {
        let description = format!(
            "{} Works in the background: the result comes later, as a message.",
            self.description
        );
        let start = self
            .written_name()
            .strip_prefix("ask_")
            .map(|agent| format!("start_{agent}"));
        let tool = Self {
            description,
            background: true,
            ..self
        };
        match start {
            Some(name) => tool.renamed(name),
            None => tool,
        }
    }

    /// How long one call may take. For a tool that waits, or [defers](Context::defer) its call, this
    /// is the wait's deadline too.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// How often an agent may call it in one turn. Further calls get an error result.
    #[must_use]
    pub fn max_calls(self, calls: u32) -> Self {
        Self {
            max_calls: Some(calls),
            ..self
        }
    }
}

/// The tool `ask_NAME`, which takes a `question`. It is what [`Agent::subagent`] adds.
impl From<Agent> for Tool {
    fn from(agent: Agent) -> Self {
        let name = agent.name();
        let description = match agent.0.description.as_str() {
            "" => format!("Ask {name} a question."),
            description => description.to_owned(),
        };
        let question = json!({"type": "string", "minLength": 1});
        let schema = json!({
            "type": "object",
            "properties": {"question": question},
            "required": ["question"],
        });
        let task: TaskWriter = Arc::new(|arguments| schema::typed(&arguments["question"]));
        let name = format!("ask_{name}");
        let body = Body::Agent {
            agent,
            task,
            may_transfer: false,
        };
        Self::of(String::new(), description, Schema::from(schema), body).renamed(name)
    }
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tool").field(&self.name).finish()
    }
}
