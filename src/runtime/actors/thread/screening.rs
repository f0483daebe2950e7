//! Runs the middleware that sees a message or a resolution before any agent has it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use tokio::time::timeout;

use crate::agent::{ContextHost, RunInfo};
use crate::id::LogId;
use crate::journal::replay;
use crate::limits::CallKind;
use crate::middleware::{Boundary, Halt, Stack};
use crate::runtime::context::RuntimeContext;
use crate::thread::{Objection, Screened, Screening, Spending};
use crate::turn::{ClientTools, Ending, Expense, Resolution, TurnRequest, Verdict};
use crate::util::{guarded, lock, milliseconds, panic_text};
use crate::{Block, Context, Error, Message, Model, Source, State, StopReason, Usage, json};

/// Checks that the host has a prompt's model, and has middleware see the message. Without the
/// thread's `state` at hand, this reads it first.
pub(super) async fn message(
    runtime: Arc<RuntimeContext>,
    thread: Arc<str>,
    screening: Screening,
    state: Option<State>,
) -> Screened {
    let Screening {
        id,
        path,
        is_for_subagent,
        is_answer,
        reader,
        turn,
        ..
    } = screening;
    let params = turn.params.clone();
    let mut info = RunInfo::new(thread.clone(), id.clone(), params, runtime.services.clone());
    if let Some(reader) = &reader {
        info = info.within_run(&reader.params);
    }
    let spent = reader.as_ref().map(|reader| reader.spent);
    let middleware = if is_answer {
        runtime.team.middleware_along(&path)
    } else {
        runtime.team.middleware_at(&path).clone()
    };
    let host = ScreeningHost::new(&runtime, path, middleware, info, spent.unwrap_or_default());
    let screen = async {
        if host.middleware.is_empty() {
            return Ok(turn);
        }
        let state = match state {
            Some(state) => state,
            None => stored_state(&runtime, &thread).await?,
        };
        let state = if is_for_subagent {
            state.without_vault()
        } else {
            state
        };
        screen_turn(&host.middleware, &host.context(state), turn).await
    };
    let checked = match reader {
        Some(_) => Ok(()),
        None => host.info.check_model().await,
    };
    let verdict = match checked {
        Ok(()) => host.guard(screen).await.map_err(Objection::Ended),
        Err(refusal) => Err(Objection::Refused(refusal)),
    };
    Screened {
        id,
        agent: host.agent().into(),
        expenses: lock(&host.expenses).clone(),
        verdict,
    }
}

async fn stored_state(runtime: &RuntimeContext, thread: &str) -> Result<State, Error> {
    let main = LogId::main();
    let conversation =
        replay::conversation(&*runtime.store, thread, &main, State::default()).await?;
    Ok(conversation.state().clone())
}

async fn screen_turn(
    middleware: &Stack,
    cx: &Context,
    mut turn: TurnRequest,
) -> Result<TurnRequest, Halt> {
    let prompt = middleware.before_run(cx, turn.prompt).await?;
    middleware.screen_names(cx, Boundary::Prompts, &mut turn.attachments)?;
    let mut earlier = Vec::new();
    for message in &turn.earlier {
        match screen_earlier(middleware, cx, message).await {
            Ok(message) => earlier.push(message),
            // A client sends a blocked message again with each later one, which must still pass.
            Err(halt) if halt.0.text().is_some() => {}
            Err(halt) => return Err(halt),
        }
    }
    if let Some(offered) = turn.params.client_tools.take() {
        turn.params.client_tools = screen_tools(middleware, cx, &offered).await?.map(Arc::new);
    }
    Ok(TurnRequest {
        prompt,
        earlier,
        updates: cx.updates(),
        ..turn
    })
}

async fn screen_earlier(
    middleware: &Stack,
    cx: &Context,
    message: &Message,
) -> Result<Message, Halt> {
    let text = middleware.before_run(cx, message.text()).await?;
    let mut files: Vec<_> = message.attachments().cloned().collect();
    middleware.screen_names(cx, Boundary::Prompts, &mut files)?;
    let files = files.into_iter().map(Block::Attachment);
    Ok(message.with_content([Block::Text(text)].into_iter().chain(files).collect()))
}

/// A model reads a client's tools as it does its prompt, so they pass the middleware, as one text.
/// `None` if a guardrail stops that.
async fn screen_tools(
    middleware: &Stack,
    cx: &Context,
    offered: &ClientTools,
) -> Result<Option<ClientTools>, Halt> {
    let mut json = json!(offered).to_string();
    let passed = match middleware.screen(cx, Boundary::Prompts, &mut json) {
        Ok(()) => middleware.before_run(cx, json.clone()).await,
        Err(halt) => Err(halt),
    };
    match passed {
        Ok(_) => Ok(serde_json::from_str(&json).ok()),
        Err(halt) if halt.0.text().is_some() => {
            let thread = cx.thread();
            let cause = halt.0.objection();
            tracing::warn!(parent: None, thread, cause, "a client's tools are left out");
            Ok(None)
        }
        Err(halt) => Err(halt),
    }
}

/// Gives a resolution for the agent at `path` as it may be stored.
pub(super) fn resolution(
    runtime: &RuntimeContext,
    path: &[String],
    info: RunInfo,
    resolution: Resolution,
) -> Result<Resolution, Error> {
    let middleware = match resolution.verdict {
        // Only the agent's own screens can give its tool the real values back.
        Verdict::Edited { .. } => runtime.team.middleware_at(path).clone(),
        _ => runtime.team.middleware_along(path),
    };
    let host = ScreeningHost::new(runtime, path.into(), middleware, info, Usage::default());
    let cx = host.context(resolution.vault.clone().into());
    guarded(|| host.middleware.screen_resolution(&cx, resolution)).map_err(Error::Input)
}

/// Stands in for the agent whose middleware it is.
struct ScreeningHost {
    info: Arc<RunInfo>,
    path: Vec<String>,
    middleware: Stack,
    own_model: Option<Arc<dyn Model>>,
    /// What the run had spent before this message.
    spent: Usage,
    /// For the run to carry, once it has begun.
    expenses: Mutex<Vec<Expense>>,
}

impl ScreeningHost {
    fn new(
        runtime: &RuntimeContext,
        path: Vec<String>,
        middleware: Stack,
        info: RunInfo,
        spent: Usage,
    ) -> Arc<Self> {
        let team = &runtime.team;
        let own_model = (1..=path.len())
            .rev()
            .find_map(|depth| team.at_path(&path[..depth])?.model());
        Arc::new(Self {
            info: Arc::new(info),
            middleware,
            own_model: own_model.cloned(),
            spent,
            expenses: Mutex::default(),
            path,
        })
    }

    fn agent(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    fn context(self: &Arc<Self>, state: State) -> Context {
        let source = Source {
            path: self.path.clone(),
            ..Source::owner(self.agent(), self.info.run.to_string())
        };
        Context::new(
            self.info.clone(),
            Arc::new(source),
            None,
            state,
            self.clone(),
        )
    }

    /// Runs middleware, and ends the message if that panics or takes all of the run's time.
    async fn guard(
        &self,
        screen: impl Future<Output = Result<TurnRequest, Halt>>,
    ) -> Result<TurnRequest, Ending> {
        let screen = AssertUnwindSafe(screen).catch_unwind();
        let result = match self.info.limits.time {
            Some(limit) => timeout(limit, screen).await.map_err(|_| StopReason::Time {
                milliseconds: milliseconds(limit),
            })?,
            None => screen.await,
        };
        match result {
            Ok(verdict) => verdict.map_err(|halt| *halt.0),
            Err(panic) => Err(Ending::Failed(Error::Agent {
                agent: self.agent().into(),
                message: format!("a middleware panicked: {}", panic_text(panic)),
            })),
        }
    }
}

impl ContextHost for ScreeningHost {
    fn middleware(&self) -> &Stack {
        &self.middleware
    }

    fn own_model(&self) -> Option<&dyn Model> {
        self.own_model.as_deref()
    }

    /// The run's own count is not at hand, and gets these calls when the message is read.
    fn reserve_call(&self) -> Result<(), StopReason> {
        let mut usage = Spending::of(&lock(&self.expenses)).total;
        usage.add(self.spent);
        self.info
            .limits
            .check_budget(self.agent(), usage.model_calls, usage, CallKind::Ordinary)
    }

    fn charge(&self, expense: Expense) {
        lock(&self.expenses).push(expense);
    }

    fn set_view(&self, _: Vec<Message>) -> bool {
        false
    }
}
