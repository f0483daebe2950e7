//! Agents and their parts, as plain data. Running them is the runtime's job.

mod background;
mod checks;
mod cleanup;
mod client_tools;
mod compaction;
mod compiled;
mod compiler;
mod consult;
mod context;
mod flow;
mod flow_channel;
mod flow_task;
mod flow_waits;
mod graph;
mod handler;
mod handoff;
mod host;
#[cfg(feature = "script")]
mod javascript;
mod json_text;
mod lookup;
mod members;
pub mod middleware;
mod models;
mod names;
mod output;
mod patterns;
mod progress;
mod route;
mod screen;
mod script;
pub(crate) mod service;
mod stubs;
mod task;
mod team;
mod team_screens;
#[cfg_attr(not(any(feature = "files", feature = "mcp")), allow(dead_code))]
pub(crate) mod template;
mod tool;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

pub use compaction::{Compaction, Summarize};
pub(crate) use compiled::{Blob, Child, CompiledAgent, ToolKind};
pub use context::Context;
pub use flow::Flow;
pub(crate) use flow_channel::{Answer, Link};
pub use flow_task::Task;
pub use flow_waits::FlowWait;
use futures::FutureExt;
use futures::future::BoxFuture;
pub use graph::draw_team;
pub use handler::Handler;
pub use handoff::Handoff;
pub(crate) use host::{ContextHost, HostState, RunInfo, Services};
pub(crate) use lookup::LookupTool;
pub use members::{Callable, Member, MemberLink, MemberTool, Relation};
use middleware::Middleware;
pub use models::ModelChoice;
pub(crate) use models::Models;
pub use output::{IntoOutput, Output, ToolError, Transfer};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
pub use stubs::{Effect, Stubs};
pub(crate) use team::CompiledTeam;
pub use tool::Tool;
pub use waiting::Deferred;
pub(crate) use waiting::check_signal_name;

use crate::Model;
use crate::model::{Effort, ToolChoice};
use crate::schema::{self, Schema};

/// An agent's definition: immutable data that is cheap to clone.
///
/// ```
/// # use greenroom::Agent;
/// let rust = Agent::new("rust")
///     .description("Answers questions about Rust.")
///     .instructions("Be brief.");
/// let lead = Agent::new("lead").instructions("Ask the expert, then answer.").subagent(rust);
/// ```
#[derive(Clone)]
pub struct Agent(Arc<Definition>);

#[derive(Clone, Default)]
struct Definition {
    name: Arc<str>,
    description: String,
    instructions: Instructions,
    workflow: Option<Workflow>,
    cleanup: Option<cleanup::Cleanup>,
    model: Option<Arc<dyn Model>>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
    tool_choice: ToolChoice,
    effort: Option<Effort>,
    tools: Vec<Tool>,
    handoffs: Vec<Handoff>,
    middleware: Vec<Arc<dyn Middleware>>,
    compaction: Option<Compaction>,
    max_model_calls: Option<u32>,
    concurrency: Option<usize>,
    timeout: Option<Duration>,
    approval_timeout: Option<Duration>,
    question_timeout: Option<Duration>,
    fail_fast: bool,
    wakes_on_tasks: bool,
    output: Option<Schema>,
    verbatim: bool,
    on_demand: bool,
    /// The instructions that a model gave an on-demand subagent. Middleware checks them too.
    added_instructions: Option<String>,
}

#[derive(Clone)]
enum Instructions {
    Template(Arc<str>),
    Computed(Arc<dyn Fn(&Context) -> String + Send + Sync>),
}

impl Instructions {
    fn fill(&self, cx: &Context) -> String {
        match self {
            Self::Template(template) => template::fill(template, cx),
            Self::Computed(compute) => compute(cx),
        }
    }
}

impl Default for Instructions {
    fn default() -> Self {
        Self::Template(Arc::default())
    }
}

type Workflow = Arc<dyn Fn(Flow) -> BoxFuture<'static, Result<Output, ToolError>> + Send + Sync>;

impl Agent {
    /// An agent that a model drives.
    ///
    /// Its name may be in any script. If providers would refuse a tool's name that is made from it,
    /// such as `ask_経理`, the model gets one in ASCII, and the agent's name in the tool's
    /// description.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(Arc::new(Definition {
            name: name.as_ref().into(),
            ..Definition::default()
        }))
    }

    /// An agent that code drives. Through [`Flow`] it asks its [subagents](Self::subagents), calls its
    /// [tools](Self::tools) and waits. It returns an answer or a [`Transfer`].
    ///
    /// After a crash or a wait the function runs again from its start, and whatever it
    /// had finished returns its recorded result. Code outside [`Flow::step`] may therefore run
    /// more than once.
    ///
    /// ```
    /// # use greenroom::{Agent, Flow};
    /// let pipeline = Agent::workflow("pipeline", |flow: Flow| async move {
    ///     let draft = flow.ask("writer", flow.input()).await?;
    ///     Ok(flow.ask("editor", draft).await?)
    /// })
    /// .subagents(["writer", "editor"].map(Agent::new));
    /// ```
    pub fn workflow<F, O>(
        name: impl AsRef<str>,
        workflow: impl Fn(Flow) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoOutput,
    {
        let workflow: Workflow =
            Arc::new(move |flow| workflow(flow).map(|output| output?.into_output()).boxed());
        Self::new(name).with(|agent| agent.workflow = Some(workflow))
    }

    fn with(mut self, change: impl FnOnce(&mut Definition)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// An identity that this definition shares only with its clones.
    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What other agents are told about it.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        self.with(|agent| agent.description = description.into())
    }

    /// Its system prompt. `{{date}}`, `{{user}}`, `{{state.KEY}}` and `{{context.KEY}}` are filled in
    /// before each model call, with nothing if there is no such value. Other braces stay as they are.
    #[must_use]
    pub fn instructions(self, instructions: impl AsRef<str>) -> Self {
        self.with(|agent| agent.instructions = Instructions::Template(instructions.as_ref().into()))
    }

    /// Computes its system prompt before each model call.
    #[must_use]
    pub fn instructions_with(
        self,
        instructions: impl Fn(&Context) -> String + Send + Sync + 'static,
    ) -> Self {
        self.with(|agent| agent.instructions = Instructions::Computed(Arc::new(instructions)))
    }

    /// Its own model. Without one, a subagent uses its caller's and any other agent the runtime's.
    #[must_use]
    pub fn model(self, model: impl Model) -> Self {
        self.with(|agent| agent.model = Some(Arc::new(model)))
    }

    /// The sampling temperature.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        self.with(|agent| agent.temperature = Some(temperature))
    }

    /// The cap on tokens in one reply.
    #[must_use]
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        self.with(|agent| agent.max_output_tokens = Some(tokens))
    }

    /// Makes it call a tool in the first step of each turn, or keeps it from calling any. Not every
    /// server obeys.
    #[must_use]
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        let choice = match choice {
            ToolChoice::Tool(name) => ToolChoice::Tool(names::legal(&name)),
            other => other,
        };
        self.with(|agent| agent.tool_choice = choice)
    }

    /// How hard its model reasons.
    #[must_use]
    pub fn reasoning_effort(self, effort: Effort) -> Self {
        self.with(|agent| agent.effort = Some(effort))
    }

    /// Offers it a tool.
    #[must_use]
    pub fn tool(self, tool: Tool) -> Self {
        self.tools([tool])
    }

    /// Offers it several tools.
    #[must_use]
    pub fn tools(self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.with(|agent| agent.tools.extend(tools))
    }

    /// Lets it ask `subagent`, through the tool `ask_NAME`. Each call is a new actor that sees only
    /// its question.
    #[must_use]
    pub fn subagent(self, subagent: Self) -> Self {
        self.subagents([subagent])
    }

    /// Lets it ask several subagents.
    #[must_use]
    pub fn subagents(self, subagents: impl IntoIterator<Item = Self>) -> Self {
        self.tools(subagents.into_iter().map(Tool::from))
    }

    /// Lets it start `subagent` as a [background task](Tool::in_background), through the tool
    /// `start_NAME`.
    #[must_use]
    pub fn background(self, subagent: Self) -> Self {
        self.tool(Tool::from(subagent).in_background())
    }

    /// Has the result of each [background](Self::background) task that it starts read at once: that
    /// ends the owner's sleep, or starts a turn if none reads it. Otherwise a result waits for the
    /// next message.
    #[must_use]
    pub fn wake_on_tasks(self) -> Self {
        self.with(|agent| agent.wakes_on_tasks = true)
    }

    /// Lets it hand the conversation to another of the runtime's agents, through the tool
    /// `transfer_to_NAME`. The tool is not offered while it works as a subagent.
    #[must_use]
    pub fn handoff(self, handoff: impl Into<Handoff>) -> Self {
        self.with(|agent| agent.handoffs.push(handoff.into()))
    }

    /// Adds middleware for this agent alone. It runs inside the runtime's.
    #[must_use]
    pub fn middleware(self, middleware: impl Middleware) -> Self {
        self.shared_middleware(Arc::new(middleware))
    }

    pub(crate) fn shared_middleware(self, middleware: Arc<dyn Middleware>) -> Self {
        self.with(|agent| agent.middleware.push(middleware))
    }

    /// How its requests are kept within its model's window, in place of the
    /// [runtime's](crate::RuntimeBuilder::compaction) settings.
    #[must_use]
    pub fn compaction(self, compaction: Compaction) -> Self {
        self.with(|agent| agent.compaction = Some(compaction))
    }

    /// How many model calls it may make in one turn, or in one call as a subagent.
    #[must_use]
    pub fn max_model_calls(self, calls: u32) -> Self {
        self.with(|agent| agent.max_model_calls = Some(calls))
    }

    /// How many of its calls run at once; the others wait their turn. By default all of a step's
    /// do.
    #[must_use]
    pub fn concurrency(self, calls: usize) -> Self {
        self.with(|agent| agent.concurrency = Some(calls))
    }

    /// How long one call of it as a subagent may take.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|agent| agent.timeout = Some(timeout))
    }

    /// How long its calls wait for approval, unless their tools have a
    /// [deadline](Tool::approval_timeout) of their own. Then they count as rejected. By default they
    /// wait for ever.
    #[must_use]
    pub fn approval_timeout(self, timeout: Duration) -> Self {
        self.with(|agent| agent.approval_timeout = Some(timeout))
    }

    /// How long its questions wait for an answer, unless they have a deadline of their own. Then it
    /// is told that none came. By default they wait for ever.
    #[must_use]
    pub fn question_timeout(self, timeout: Duration) -> Self {
        self.with(|agent| agent.question_timeout = Some(timeout))
    }

    /// Cancels the other calls of a step as soon as one fails. By default they carry on.
    #[must_use]
    pub fn fail_fast(self) -> Self {
        self.with(|agent| agent.fail_fast = true)
    }

    /// Makes it answer with a `T`, as JSON. A model that answers otherwise is told what is wrong
    /// and [tries again](crate::Limits::output_retries); then the agent fails.
    #[must_use]
    pub fn output<T: DeserializeOwned + JsonSchema>(self) -> Self {
        self.with(|agent| agent.output = Some(Schema::of::<T>()))
    }

    /// Like [`output`](Self::output), with a JSON schema.
    #[must_use]
    pub fn output_schema(self, schema: serde_json::Value) -> Self {
        self.with(|agent| agent.output = Some(schema.into()))
    }

    /// Makes its answer as a subagent its caller's answer, unchanged and without another model
    /// call, if the caller made no other call in that step.
    #[must_use]
    pub fn verbatim(self) -> Self {
        self.with(|agent| agent.verbatim = true)
    }

    /// Lets a model that asks it through [`Tool::task`] add to its instructions and narrow its
    /// tools, and so define a subagent for one task.
    #[must_use]
    pub fn on_demand(self) -> Self {
        self.with(|agent| agent.on_demand = true)
    }

    /// Makes it a tool that takes an `Input`, and gets that input as JSON for its task.
    ///
    /// A workflow that stands as a tool may return a [`Transfer`], as any tool may.
    pub fn into_tool<Input>(self, name: impl Into<String>, description: impl Into<String>) -> Tool
    where
        Input: DeserializeOwned + JsonSchema,
    {
        Tool::of_agent::<Input>(
            name.into(),
            description.into(),
            self,
            Arc::new(|input| Ok(input.to_string())),
        )
    }

    /// Makes it a tool whose typed input `task` puts into words.
    pub fn into_tool_with<Input>(
        self,
        name: impl Into<String>,
        description: impl Into<String>,
        task: impl Fn(Input) -> String + Send + Sync + 'static,
    ) -> Tool
    where
        Input: DeserializeOwned + JsonSchema,
    {
        let task = move |input: &serde_json::Value| schema::typed(input).map(&task);
        Tool::of_agent::<Input>(name.into(), description.into(), self, Arc::new(task))
    }
}

impl std::fmt::Debug for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Definition {
            name,
            tools,
            handoffs,
            ..
        } = &*self.0;
        let mut fields = f.debug_struct("Agent");
        fields
            .field("name", name)
            .field("tools", tools)
            .field("handoffs", handoffs)
            .finish_non_exhaustive()
    }
}
