//! A team as an MCP server: one tool for each agent.

use std::time::Duration;

use greenroom::store::Filter;
use greenroom::team::Team;
use greenroom::telemetry::continue_trace_with_state;
use greenroom::{Agent, Ask, Error, Event, EventKind, Outcome, Run, Runtime, Status, Tool};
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
use super::lines;
use super::session::{self, Interrupts};

/// Clients give up on a call that is silent for a minute, and one step can take longer.
const HEARTBEAT: Duration = Duration::from_secs(10);

struct Agents {
    runtime: Runtime,
    user: Option<String>,
    /// The command that lists this store's approvals.
    approvals_command: String,
    /// Each agent's tool, name and description.
    tools: Vec<(String, String, String)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    question: String,
    thread: Option<String>,
}

pub(super) async fn serve(args: &TeamArgs, user: Option<String>) -> Result<Exit, Failure> {
    let (team, mut signals) = (
        Team::load(&args.path)?,
        Interrupts::listen().and_terminations(),
    );
    let runtime = signals.or(session::start(&team, args)).await?;
    let tool = |(name, description): (&str, &str)| {
        (
            Tool::from(Agent::new(name)).name().to_owned(),
            name.to_owned(),
            description.to_owned(),
        )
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
        // Stricter than the runtime, which would let the user take over a thread that has none.
        if let (Some(thread), Some(user)) = (&thread, &self.user) {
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
        let ask = match thread {
            Some(thread) => self.runtime.thread(thread).until_idle().ask(question),
            None => self.runtime.ask(question),
        };
        let span = tracing::info_span!(parent: None, "tools/call", otel.kind = "server", mcp.method.name = "tools/call");
        let meta = json!(context.meta);
        if let Some(traceparent) = meta["traceparent"].as_str() {
            continue_trace_with_state(
                &span,
                traceparent,
                meta["tracestate"].as_str().unwrap_or_default(),
            );
        }
        let mut run = span.in_scope(|| self.user.iter().fold(ask, Ask::user).agent(agent).stream());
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
        (info.server_info.name, info.server_info.version) =
            ("greenroom".into(), env!("CARGO_PKG_VERSION").into());
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let thread = json!({"type": "string", "description": "Any name. Calls with the same one are one conversation."});
        let schema = json!({"type": "object", "properties": {"question": {"type": "string"}, "thread": thread}, "required": ["question"]});
        let tool = |(tool, agent, description): &(String, String, String)| json!({"name": tool, "description": format!("Ask the agent {agent}. {description}").trim_end(), "inputSchema": schema});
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
        let (_, agent, _) = self
            .tools
            .iter()
            .find(|(tool, ..)| *tool == call.name)
            .ok_or_else(unknown)?;
        let (text, is_answer) = match self
            .ask(
                agent,
                call.arguments.clone().unwrap_or_default().into(),
                &context,
            )
            .await
        {
            Ok(Outcome {
                status: Status::Answered,
                text,
                ..
            }) => (text, true),
            Ok(Outcome {
                status: Status::Stopped { reason },
                text,
                ..
            }) => (format!("{text}\n[Stopped: {reason}.]"), false),
            // No tool decides, since the caller is a model and not a person.
            Ok(Outcome {
                status: Status::Waiting,
                thread,
                ..
            }) => (
                format!(
                    "A call waits for a person's approval in thread {thread}; `{}` lists it.",
                    self.approvals_command
                ),
                false,
            ),
            Ok(_) => ("The run was cancelled.".into(), false),
            Err(error) => (error.to_string(), false),
        };
        let content = typed(json!([{"type": "text", "text": text}]))?;
        Ok(if is_answer {
            CallToolResult::success(content)
        } else {
            CallToolResult::error(content)
        }
        .into())
    }
}

fn typed<T: DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    serde_json::from_value(json).map_err(|error| ErrorData::internal_error(error.to_string(), None))
}
