//! Runs the middleware that sees a message or a decision before any agent has it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::FutureExt;

use crate::agent::{ContextHost, RunInfo};
use crate::id::{InvocationId, LogId, RunId};
use crate::journal::replay;
use crate::limits::CallKind;
use crate::middleware::{Halt, Stack};
use crate::runtime::context::RuntimeContext;
use crate::thread::{Screened, Screening, Spending};
use crate::turn::{Decision, Expense, RunParams, TurnRequest, Verdict};
use crate::util::{guarded, lock, panic_text};
use crate::{Approval, Block, Context, Error, Message, Model, Source, State, StopReason};

/// Has middleware see a message. Without the thread's `state` at hand, this reads it first.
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
        turn,
        ..
    } = screening;
    let host = ScreeningHost::new(&runtime, path);
    let screen = async {
        let state = match state {
            Some(state) => state,
            None => stored_state(&runtime, &thread).await?,
        };
        let state = if is_for_subagent {
            state.without_vault()
        } else {
            state
        };
        let cx = host.context(&thread, id.clone(), turn.params.clone(), state);
        screen_turn(&host.middleware, &cx, turn).await
    };
    let verdict = AssertUnwindSafe(screen)
        .catch_unwind()
        .await
        .unwrap_or_else(|panic| {
            let message = format!("a middleware panicked: {}", panic_text(panic));
            Err(Error::Agent {
                agent: host.agent().into(),
                message,
            }
            .into())
        });
    Screened {
        id,
        agent: host.agent().into(),
        expenses: lock(&host.expenses).clone(),
        verdict: verdict.map_err(|halt| *halt.0),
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
    turn: TurnRequest,
) -> Result<TurnRequest, Halt> {
    let prompt = middleware.before_run(cx, turn.prompt).await?;
    let mut earlier = Vec::new();
    for message in &turn.earlier {
        match middleware.before_run(cx, message.text()).await {
            Ok(text) => {
                let files = message.attachments().cloned().map(Block::Attachment);
                earlier.push(
                    message.with_content([Block::Text(text)].into_iter().chain(files).collect()),
                );
            }
            // A client sends a blocked message again with each later one, which must still pass.
            Err(halt) if halt.0.text().is_some() => {}
            Err(halt) => return Err(halt),
        }
    }
    Ok(TurnRequest {
        prompt,
        earlier,
        updates: cx.updates(),
        ..turn
    })
}

/// Checks a decision's arguments, and gives the decision as it may be stored.
pub(super) fn decision(
    runtime: &Arc<RuntimeContext>,
    thread: &Arc<str>,
    approval: &Approval,
    decision: Decision,
    params: RunParams,
) -> Result<Decision, Error> {
    if let Verdict::Edited { arguments } = &decision.verdict
        && let Some(agent) = runtime.team.at_path(&approval.path)
        && let Err(fault) = agent.check_arguments(&approval.tool, arguments)
    {
        let tool = &approval.tool;
        return Err(Error::Input(format!(
            "the new arguments for `{tool}` are wrong: {fault}"
        )));
    }
    let host = ScreeningHost::new(runtime, approval.path.clone());
    let run = InvocationId::new(approval.id.as_str()).run();
    let cx = host.context(thread, run, params, approval.vault.clone().into());
    guarded(|| host.middleware.screen_decision(&cx, decision)).map_err(Error::Input)
}

/// Stands in for the agent whose middleware it is.
struct ScreeningHost {
    runtime: Arc<RuntimeContext>,
    path: Vec<String>,
    middleware: Stack,
    model: Arc<dyn Model>,
    /// For the run to carry, once it has begun.
    expenses: Mutex<Vec<Expense>>,
}

impl ScreeningHost {
    fn new(runtime: &Arc<RuntimeContext>, path: Vec<String>) -> Arc<Self> {
        let own_model = runtime.team.at_path(&path).and_then(|agent| agent.model());
        Arc::new(Self {
            runtime: runtime.clone(),
            middleware: runtime.team.middleware_at(&path).clone(),
            model: own_model.unwrap_or(&runtime.model).clone(),
            expenses: Mutex::default(),
            path,
        })
    }

    fn agent(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    fn context(
        self: &Arc<Self>,
        thread: &Arc<str>,
        run: RunId,
        params: RunParams,
        state: State,
    ) -> Context {
        let source = Source {
            path: self.path.clone(),
            ..Source::owner(self.agent(), run.to_string())
        };
        let services = self.runtime.services.clone();
        let info = RunInfo {
            thread: thread.clone(),
            run,
            params,
            services,
        };
        Context::new(Arc::new(info), Arc::new(source), None, state, self.clone())
    }
}

impl ContextHost for ScreeningHost {
    fn middleware(&self) -> &Stack {
        &self.middleware
    }

    fn model(&self) -> &dyn Model {
        &*self.model
    }

    /// The run has no budget yet, and begins with these calls spent.
    fn reserve_call(&self) -> Result<(), StopReason> {
        let usage = Spending::of(&lock(&self.expenses)).total;
        self.runtime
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
