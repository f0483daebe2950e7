//! Model calls that are no step of an agent, such as a judge's or a summarizer's.
//!
//! They pass the same `model` hooks as the agent's own calls, so one choice of model and one audit
//! cover a whole run.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::json;

use super::Context;
use super::middleware::{Caller, Halt};
use crate::model::{Progress, Reply, Request};
use crate::turn::{Expense, paired};
use crate::util::digest;
use crate::{Message, Model};

/// Which `model` hook a [`Context`] belongs to. A hook is known by its index in the agent's
/// middleware.
#[derive(Clone, Default)]
pub(super) struct HookState {
    /// The hook that was given this context.
    current: Option<usize>,
    consultation: Option<Arc<Consultation>>,
    /// Whether the `tool` hooks stand around a text that was [received](Context::receive).
    pub(super) is_receiving: bool,
}

struct Consultation {
    key: String,
    /// The hooks whose own calls led to this one. Passing them again would never end.
    skipped: Vec<usize>,
}

impl HookState {
    pub(super) fn consultation_key(&self) -> Option<&str> {
        Some(&self.consultation.as_ref()?.key)
    }

    pub(super) fn skipped(&self) -> &[usize] {
        self.consultation
            .as_ref()
            .map_or(&[], |consultation| &consultation.skipped)
    }
}

impl Context {
    /// Calls `model`, or else the agent's, outside the agent's own steps, as a judge or a
    /// summarizer does.
    ///
    /// The call comes out of the run's budget, and its usage is recorded under the request's
    /// `agent`. It passes the [screens](super::middleware::Screen) and every
    /// [`model`](super::middleware::Middleware::model) hook but the one that makes it. A hook
    /// can change its model, messages and reply, but not its instructions or tools.
    ///
    /// The call does not count against the agent's own [limit](crate::Agent::max_model_calls) on
    /// model calls.
    pub async fn consult(
        &self,
        model: Option<&dyn Model>,
        request: Request,
    ) -> Result<Reply, Halt> {
        let texts: Vec<_> = request.messages.iter().map(Message::text).collect();
        let hash = digest(
            json!([request.agent, request.instructions, texts])
                .to_string()
                .as_bytes(),
        );
        let consultation = Consultation {
            key: format!("{}~{hash:.20}", self.idempotency_key()),
            skipped: self
                .hooks
                .skipped()
                .iter()
                .copied()
                .chain(self.hooks.current)
                .collect(),
        };
        let mut cx = self.clone();
        cx.hooks = HookState {
            current: None,
            consultation: Some(Arc::new(consultation)),
            is_receiving: false,
        };

        let host = self.host();
        let request = Request {
            run: self.run().into(),
            ..request
        };
        let caller = ConsultationCaller {
            cx: &cx,
            original: request.clone(),
        };
        let model = match model.or(host.own_model()) {
            Some(model) => model,
            None => &**self.run_info().model().await?,
        };
        host.middleware()
            .model(&cx, model, &caller)
            .run(request)
            .await
    }

    /// Whether the [`model`](super::middleware::Middleware::model) hook that has this context
    /// wraps a call of [`consult`](Self::consult), as opposed to a step of the agent.
    pub fn is_consultation(&self) -> bool {
        self.hooks.consultation.is_some()
    }

    /// The context for the `model` hook at this index.
    pub(super) fn for_hook(&self, index: usize) -> Self {
        let mut cx = self.clone();
        cx.hooks.current = Some(index);
        cx
    }
}

/// Makes a consultation's call, inside all hooks.
struct ConsultationCaller<'a> {
    cx: &'a Context,
    original: Request,
}

impl ConsultationCaller<'_> {
    async fn reply(&self, model: &dyn Model, mut request: Request) -> Result<Reply, Halt> {
        let cx = self.cx;
        let host = cx.host();
        // A hook that gives the agent other instructions or tools must not replace a judge's rule
        // with them.
        request.instructions = self.original.instructions.clone();
        request.tools = self.original.tools.clone();
        request.tool_choice = self.original.tool_choice.clone();
        request.messages = paired(request.messages);
        host.middleware().screen_request(cx, &mut request)?;
        cx.run_info().limits.check_price(model)?;
        host.reserve_call()
            .map_err(|reason| Halt(Box::new(reason.into())))?;
        let charge = |usage| {
            host.charge(Expense {
                by: self.original.agent.clone(),
                usage,
            })
        };
        let take = |reply: &mut Reply| {
            cx.run_info().check_cost(model, reply)?;
            host.middleware().screen_reply(cx, reply)
        };
        crate::model::call_traced(
            model,
            cx.thread(),
            &request,
            &Progress::default(),
            cx.services().traces_content,
            charge,
            take,
        )
        .await
    }
}

impl Caller for ConsultationCaller<'_> {
    fn call<'a>(
        &'a self,
        model: &'a dyn Model,
        request: Request,
    ) -> BoxFuture<'a, Result<Reply, Halt>> {
        self.reply(model, request).boxed()
    }
}
