//! A team as an MCP server: one tool for each agent.

use std::time::Duration;

use greenroom::store::Filter;
use greenroom::telemetry::continue_trace_with_state;
use greenroom::{
    Agent, Error, Event, EventKind, Outcome, Run, Runtime, Status, Thread, Tool, Wait, WaitKind,
};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::args::TeamArgs;
use super::exit::{Exit, Failure};
use super::follow::{Follower, time_left};
use super::interrupts::Interrupts;
use super::lines;
use super::session;
use super::shell::quote;

/// Clients give up on a call that is silent for a minute, and one step can take longer.
const HEARTBEAT: Duration = Duration::from_secs(10);

struct Agents {
    runtime: Runtime,
    user: Option<String>,
    /// What a command needs to open this store.
    store_option: String,
    tools: Vec<AgentTool>,
}

struct AgentTool {
    name: String,
    agent: String,
    description: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    question: String,
    thread: Option<String>,
    /// The id of the question that `question` is the answer to.
    wait: Option<String>,
}

pub(super) async fn serve(args: &TeamArgs, user: Option<String>) -> Result<Exit, Failure> {
    let team = args.load()?;
    let mut signals = Interrupts::listen().with_sigterm();
    let runtime = signals.or(session::start(&team, args)).await?;
    let tool = |(agent, description): (&str, &str)| AgentTool {
        name: Tool::from(Agent::new(agent)).name().to_owned(),
        agent: agent.to_owned(),
        description: format!("Ask the agent {agent}. {description}")
            .trim_end()
            .to_owned(),
    };
    let agents = Agents {
        tools: runtime.agents().map(tool).collect(),
        runtime: runtime.clone(),
        user,
        store_option: args.store.option().unwrap_or_default(),
    };
    let served = signals.or(async {
        let service = agents
            .serve(rmcp::transport::stdio())
            .await
            .map_err(Failure::failed)?;
        service.waiting().await.map_err(Failure::failed)
    });
    let served = served.await;
    runtime.shutdown().await;
    served.map(|_| Exit::Success)
}

impl Agents {
    async fn ask(
        &self,
        agent: &str,
        arguments: Value,
        context: &RequestContext<RoleServer>,
    ) -> Result<Outcome, Error> {
        let wrong = |error| Error::Input(format!("the arguments are wrong: {error}"));
        let Arguments {
            question,
            thread,
            wait,
        } = serde_json::from_value(arguments).map_err(wrong)?;
        // The runtime alone would let the user take over a thread that has no user.
        if let Some(thread) = &thread
            && let Some(user) = &self.user
        {
            let known = self
                .runtime
                .threads()
                .list(&Filter::default().id(thread))
                .await?;
            if known
                .iter()
                .any(|thread| thread.user.as_ref() != Some(user))
            {
                return Err(Error::Forbidden(
                    "that thread is not this user's; choose another name".into(),
                ));
            }
        }
        let is_named = thread.is_some();
        // Not a throw-away thread, which would be deleted with its answer if it went on unwatched.
        let thread = match thread {
            Some(thread) => self.runtime.thread(thread).until_idle(),
            None => self.runtime.new_thread().until_idle(),
        };
        if let Some(wait) = &wait {
            require_question(&thread, wait).await?;
        }
        let span = tracing::info_span!(
            parent: None,
            "tools/call",
            otel.kind = "server",
            mcp.method.name = "tools/call"
        );
        let meta = json!(context.meta);
        if let Some(traceparent) = meta["traceparent"].as_str() {
            continue_trace_with_state(
                &span,
                traceparent,
                meta["tracestate"].as_str().unwrap_or_default(),
            );
        }
        let run = span.in_scope(|| match (wait, &self.user) {
            (Some(wait), Some(user)) => thread.answer(&wait, question).by(user).stream(),
            (Some(wait), None) => thread.answer(&wait, question).stream(),
            (None, Some(user)) => thread.ask(question).user(user).agent(agent).stream(),
            (None, None) => thread.ask(question).agent(agent).stream(),
        });
        let result = follow(run, context).await;
        let waits = result.as_ref().is_ok_and(|it| it.status == Status::Waiting);
        if !is_named && !waits {
            // A run that was refused has left no thread.
            self.runtime.threads().delete(thread.id()).await.ok();
        }
        result
    }

    /// The text of a run's answer, or of why it has none.
    fn answer(&self, result: Result<Outcome, Error>) -> Result<String, String> {
        let outcome = result.map_err(|error| error.to_string())?;
        match outcome.status {
            Status::Answered => Ok(outcome.text),
            Status::Stopped { reason } => Err(format!("{}\n[Stopped: {reason}.]", outcome.text)),
            Status::Waiting => {
                let lines = outcome
                    .waits
                    .iter()
                    .map(|wait| self.explain(&outcome.thread, wait));
                let text = Vec::from_iter(lines).join("\n");
                // A question is the agent's turn in the conversation, and no failure.
                if outcome.waits.iter().any(is_question) {
                    Ok(text)
                } else {
                    Err(text)
                }
            }
            _ => Err("The run was cancelled.".into()),
        }
    }

    /// What the caller can do about a wait.
    fn explain(&self, thread: &str, wait: &Wait) -> String {
        let store = &self.store_option;
        let awaited = match &wait.kind {
            WaitKind::Question {
                question,
                choices,
                schema,
                ..
            } => {
                let form = match (choices.as_slice(), schema) {
                    ([], None) => String::new(),
                    ([], Some(schema)) => format!(" It must match this JSON schema: {schema}."),
                    (choices, _) => format!(" It must be one of {}.", json!(choices)),
                };
                let place = json!({"thread": thread, "wait": wait.id});
                return format!(
                    "{question}\n[To go on, call again with {place} and the user's answer as \
                     `question`.{form}]"
                );
            }
            // There is no tool to approve a call, since the caller is a model and not a person.
            WaitKind::Approval { .. } => {
                return format!(
                    "A call waits for a person's approval in thread {thread}; \
                     `greenroom approvals{store}` lists it."
                );
            }
            WaitKind::Timer => "a timer".to_owned(),
            WaitKind::Signal { name, .. } => format!("the signal `{name}`"),
            _ => "the result of a call".to_owned(),
        };
        let until = time_left(wait).map(|left| format!(", for at most {} seconds", left.as_secs()));
        format!(
            "The run waits for {awaited}{}, and then goes on in thread {thread}; \
             `greenroom threads show {}{store}` will show its answer.",
            until.unwrap_or_default(),
            quote(thread)
        )
    }
}

fn is_question(wait: &Wait) -> bool {
    matches!(wait.kind, WaitKind::Question { .. })
}

/// A model may pass an answer on, but must not pose as a signal's sender or as a tool.
async fn require_question(thread: &Thread, id: &str) -> Result<(), Error> {
    let waits = thread.waits().await?;
    if waits.iter().any(|wait| wait.id == id && is_question(wait)) {
        return Ok(());
    }
    Err(Error::NotFound(
        "no question with that `wait` is open in that `thread`".into(),
    ))
}

/// Follows `run` to its outcome. If the client gives the call up, this cancels the run.
async fn follow(run: Run, context: &RequestContext<RoleServer>) -> Result<Outcome, Error> {
    let mut run = Follower::new(run);
    let mut reporter = Reporter {
        context,
        count: 0,
        last: Instant::now(),
    };
    let mut is_cancelled = false;
    loop {
        let event = tokio::select! {
            event = run.next() => event.ok_or(Error::ShutDown)?,
            () = sleep_until(reporter.last + HEARTBEAT) => {
                reporter.report("still at work".into()).await;
                continue;
            }
            () = context.ct.cancelled(), if !is_cancelled => {
                is_cancelled = true;
                run.cancel().await;
                continue;
            }
        };
        if let EventKind::RunFinished(outcome) = event.kind {
            return match outcome.status {
                Status::Failed { error } => Err(error),
                _ => Ok(*outcome),
            };
        }
        if let Some(step) = describe(&event) {
            reporter.report(step).await;
        }
    }
}

/// Tells a client that asked for progress how a call is going.
struct Reporter<'a> {
    context: &'a RequestContext<RoleServer>,
    /// How many notifications were sent. MCP wants a number that grows with each.
    count: u32,
    last: Instant,
}

impl Reporter<'_> {
    async fn report(&mut self, message: String) {
        self.last = Instant::now();
        let Some(token) = self.context.meta.get_progress_token() else {
            return;
        };
        self.count = self.count.saturating_add(1);
        let progress = ProgressNotificationParam::new(token, self.count.into());
        // A client that has gone away ends the whole server.
        let peer = &self.context.peer;
        peer.notify_progress(progress.with_message(message))
            .await
            .ok();
    }
}

fn describe(event: &Event) -> Option<String> {
    match &event.kind {
        EventKind::ModelReplied { .. } => Some(format!(
            "{}: replied",
            event.source.as_ref()?.path.join("/")
        )),
        _ => lines::line(event),
    }
}

impl ServerHandler for Agents {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(
            rmcp::model::ServerCapabilities::builder()
                .enable_tools()
                .build(),
        );
        info.server_info.name = "greenroom".into();
        info.server_info.version = env!("CARGO_PKG_VERSION").into();
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let schema = json!({
            "type": "object",
            "properties": {
                "question": {"type": "string"},
                "thread": {
                    "type": "string",
                    "description": "Any name. Calls with the same one are one conversation.",
                },
                "wait": {
                    "type": "string",
                    "description": "Only to answer the agent's question, which gives this id.",
                },
            },
            "required": ["question"],
        });
        let tool = |tool: &AgentTool| {
            json!({
                "name": tool.name,
                "description": tool.description,
                "inputSchema": schema,
            })
        };
        Ok(ListToolsResult::with_all_items(typed(
            self.tools.iter().map(tool).collect(),
        )?))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown =
            || ErrorData::invalid_params(format!("there is no tool `{}`", call.name), None);
        let tool = self.tools.iter().find(|tool| tool.name == call.name);
        let agent = &tool.ok_or_else(unknown)?.agent;
        let arguments = call.arguments.unwrap_or_default().into();
        let content = |text: String| typed(json!([{"type": "text", "text": text}]));
        let result = match self.answer(self.ask(agent, arguments, &context).await) {
            Ok(text) => CallToolResult::success(content(text)?),
            Err(text) => CallToolResult::error(content(text)?),
        };
        Ok(result.into())
    }
}

fn typed<T: DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    serde_json::from_value(json).map_err(|error| ErrorData::internal_error(error.to_string(), None))
}
