//! A team as an MCP server: one tool for each agent.

use std::time::Duration;

use greenroom::store::Filter;
use greenroom::team::Team;
use greenroom::telemetry::continue_trace_with_state;
use greenroom::{Agent, Error, Event, EventKind, Outcome, Run, Runtime, Status, Tool};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::args::TeamArgs;
use super::exit::{Exit, Failure};
use super::interrupts::Interrupts;
use super::lines;
use super::session;

/// Clients give up on a call that is silent for a minute, and one step can take longer.
const HEARTBEAT: Duration = Duration::from_secs(10);

struct Agents {
    runtime: Runtime,
    user: Option<String>,
    /// The command that lists this store's approvals.
    approvals_command: String,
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
}

pub(super) async fn serve(args: &TeamArgs, user: Option<String>) -> Result<Exit, Failure> {
    let team = Team::load(&args.path)?;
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
        approvals_command: format!(
            "greenroom approvals{}",
            args.store.option().unwrap_or_default()
        ),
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
        let Arguments { question, thread } = serde_json::from_value(arguments).map_err(wrong)?;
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
        let mut ask = match thread {
            Some(thread) => self.runtime.thread(thread).until_idle().ask(question),
            None => self.runtime.ask(question),
        };
        if let Some(user) = &self.user {
            ask = ask.user(user);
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
        let mut run = span.in_scope(|| ask.agent(agent).stream());
        if context
            .ct
            .run_until_cancelled(report_progress(&mut run, context))
            .await
            .is_none()
        {
            run.cancel();
        }
        run.await
    }

    /// The text of a run's answer, or of why it has none.
    fn answer(&self, result: Result<Outcome, Error>) -> Result<String, String> {
        let outcome = result.map_err(|error| error.to_string())?;
        match outcome.status {
            Status::Answered => Ok(outcome.text),
            Status::Stopped { reason } => Err(format!("{}\n[Stopped: {reason}.]", outcome.text)),
            // There is no tool to approve a call, since the caller is a model and not a person.
            Status::Waiting => Err(format!(
                "A call waits for a person's approval in thread {}; `{}` lists it.",
                outcome.thread, self.approvals_command
            )),
            _ => Err("The run was cancelled.".into()),
        }
    }
}

/// Follows `run` to its end, and tells a client that asked for progress of each step.
async fn report_progress(run: &mut Run, context: &RequestContext<RoleServer>) {
    let token = context.meta.get_progress_token();
    let mut silence = std::pin::pin!(tokio::time::sleep(HEARTBEAT));
    for count in 1u32.. {
        let message = tokio::select! {
            step = next_step(run) => match step {
                Some(step) => step,
                None => return,
            },
            () = &mut silence => "still at work".to_owned(),
        };
        silence.set(tokio::time::sleep(HEARTBEAT));
        if let Some(token) = &token {
            let progress =
                ProgressNotificationParam::new(token.clone(), count.into()).with_message(message);
            // A client that has gone away ends the whole server.
            context.peer.notify_progress(progress).await.ok();
        }
    }
}

async fn next_step(run: &mut Run) -> Option<String> {
    loop {
        if let Some(step) = describe(&run.next().await?) {
            return Some(step);
        }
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
