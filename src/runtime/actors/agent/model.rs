//! One step's call of the model: the request is compacted, passes the middleware, and is changed and
//! sent again if the provider refuses it.

use std::sync::Arc;

use ractor::ActorRef;

use super::call::{ModelCaller, Sent};
use super::host::ViewSlot;
use super::invocation::Invocation;
use crate::agent::Blob;
use crate::compaction::{Compactor, Window};
use crate::message::text_of;
use crate::middleware::{Boundary, Halt};
use crate::model::{Progress, Reply, ToolChoice};
use crate::runtime::protocol::AgentMessage;
use crate::schema::Schema;
use crate::turn::{Conversation, Input, ModelReply, Prompt, Record, Rules, Shown, WorkingContext};
use crate::util::lock;
use crate::{Block, Context, Message, Model, StopReason, Usage};

pub(super) fn call(
    invocation: Arc<Invocation>,
    cx: Context,
    conversation: &Conversation,
    actor: ActorRef<AgentMessage>,
    view: Option<Arc<ViewSlot>>,
) -> impl Future<Output = AgentMessage> + use<> {
    let settings = invocation.agent.settings();
    let material = Box::new(Material {
        prompt: conversation.input().cloned(),
        context: conversation.working_context(),
        output: conversation.expected_output(settings).cloned(),
        is_first: conversation.model_calls_of(invocation.agent.name()) == 0,
    });
    let limit = conversation.winding_up().cloned();
    let retries = conversation.retries_after_reply(settings);
    async move {
        let step = ModelStep {
            invocation: &invocation,
            cx: &cx,
            actor,
            view,
            limit,
            retries,
        };
        step.run(material)
            .await
            .unwrap_or_else(|halt| AgentMessage::input(Input::Halt(*halt.0)))
    }
}

/// Has middleware see a subagent's answer that is to be this agent's own.
pub(super) async fn pass_on(
    invocation: Arc<Invocation>,
    cx: Context,
    answer: String,
    retries: usize,
) -> AgentMessage {
    if can_retry(&invocation, retries, Usage::default()) {
        return AgentMessage::input(Input::Replied(ModelReply {
            is_discarded: true,
            ..ModelReply::default()
        }));
    }
    AgentMessage::input(
        match invocation.agent.middleware.after_run(&cx, answer).await {
            Ok(text) => Input::Replied(ModelReply {
                content: vec![Block::Text(text)],
                updates: cx.updates(),
                ..ModelReply::default()
            }),
            Err(halt) => Input::Halt(*halt.0),
        },
    )
}

/// Whether there are subagents to ask again, and the budget has room for a call by each of them, by
/// this agent and by each of its callers. `reply` is the estimate of what one call uses.
fn can_retry(invocation: &Invocation, retries: usize, reply: Usage) -> bool {
    let calls = retries + invocation.source.path.len();
    retries > 0 && invocation.run.has_room_for(calls, reply)
}

/// What a step's request is made of. It is boxed, so that a call in flight has no room for it.
struct Material {
    prompt: Option<Message>,
    context: WorkingContext,
    output: Option<Schema>,
    is_first: bool,
}

struct ModelStep<'a> {
    invocation: &'a Arc<Invocation>,
    cx: &'a Context,
    actor: ActorRef<AgentMessage>,
    view: Option<Arc<ViewSlot>>,
    /// The limit at which this is to be the last answer.
    limit: Option<StopReason>,
    /// How many failed subagents are asked again in place of using the reply, if the budget allows.
    retries: usize,
}

impl ModelStep<'_> {
    async fn run(&self, material: Box<Material>) -> Result<AgentMessage, Halt> {
        let agent = &*self.invocation.agent;
        let model = &**self.invocation.model().await?;
        let window = self.window(model).await;
        let mut compactor = self.compactor(material, model, window);
        compactor.fit().await?;
        loop {
            self.record_compaction(&mut compactor);
            if let Some(view) = &self.view {
                view.ignore_changes(compactor.is_tentative());
            }
            let mut request = compactor.request();
            if self.limit.is_some() {
                request.tools = Arc::default();
            }
            let usual = request.messages.clone();
            let caller = ModelCaller {
                invocation: self.invocation,
                cx: self.cx,
                compactor: &compactor,
                limit: self.limit.as_ref(),
                may_be_discarded: self.retries > 0,
                sent: Default::default(),
            };
            let next = agent.middleware.model(self.cx, model, &caller);
            let replied = next.run(request).await;
            let mut sent = std::mem::take(&mut *lock(&caller.sent));
            match replied {
                Ok(reply) => {
                    let size = compactor.accepted(&reply);
                    self.record_compaction(&mut compactor);
                    let last = sent.pop();
                    self.record_unanswered(&sent, &usual);
                    let is_discarded = can_retry(self.invocation, self.retries, reply.usage());
                    let checked = Box::pin(self.checked(reply, is_discarded)).await;
                    let reply = checked.inspect_err(|_| {
                        self.record_unanswered(last.as_slice(), &usual);
                    })?;
                    let (prompt, blobs) = self.prompt(&reply, last, &usual);
                    let reply = ModelReply {
                        is_discarded,
                        ..self.replied(reply, Prompt { size, ..prompt })
                    };
                    return Ok(AgentMessage::Replied(reply.into(), blobs));
                }
                Err(halt) => {
                    if !compactor.is_tentative() {
                        self.record_unanswered(&sent, &usual);
                    }
                    let refused_by = sent.last().map_or(model.name(), |sent| &sent.model);
                    // Boxed, or every call would carry room for a summarizer's.
                    let recovered = Box::pin(compactor.recover(halt, refused_by)).await;
                    recovered.inspect_err(|_| self.record_compaction(&mut compactor))?;
                }
            }
        }
    }

    fn compactor<'a>(
        &'a self,
        material: Box<Material>,
        model: &'a dyn Model,
        window: Window,
    ) -> Compactor<'a> {
        let Invocation { agent, run, .. } = &**self.invocation;
        let mut request = agent.request(self.cx, material.output.as_ref());
        request.run = run.id().clone().into();
        request.prompt = material.prompt;
        // A model that always had to call a tool could never answer.
        if !material.is_first && request.tool_choice != ToolChoice::None {
            request.tool_choice = ToolChoice::Auto;
        }
        Compactor::new(self.cx, agent, model, request, material.context, window)
    }

    async fn window(&self, model: &dyn Model) -> Window {
        let stated = model.context_window().await;
        let view = self.invocation.journal().view();
        let learned = view.learned_window(self.cx.agent(), model.name(), stated);
        Window { stated, learned }
    }

    fn record(&self, record: Record, blobs: Vec<Blob>) {
        let noted = AgentMessage::Noted(Box::new(record), blobs);
        self.actor.cast(noted).ok();
    }

    fn record_compaction(&self, compactor: &mut Compactor<'_>) {
        for record in compactor.take_records() {
            self.record(record, Vec::new());
        }
    }

    fn record_unanswered(&self, requests: &[Sent], usual: &[Message]) {
        for sent in requests {
            let (prompt, blobs) = self.describe(sent, usual);
            self.record(Record::Unanswered(prompt), blobs);
        }
    }

    fn describe(&self, sent: &Sent, usual: &[Message]) -> (Prompt, Vec<Blob>) {
        // After a change of view the records no longer render the messages that the step began with.
        let has_new_view = self.view.as_ref().is_some_and(|view| view.was_set());
        sent.to_prompt(self.invocation, self.cx, (!has_new_view).then_some(usual))
    }

    /// The record of the request that `reply` answers. There is none if a middleware has answered in
    /// the model's place.
    fn prompt(&self, reply: &Reply, sent: Option<Sent>, usual: &[Message]) -> (Prompt, Vec<Blob>) {
        let agent = &self.invocation.agent;
        let sent = sent.unwrap_or_else(|| Sent {
            model: String::new(),
            request: Arc::default(),
            allowed: agent.offer().clone(),
            progress: Progress::default(),
        });
        let (prompt, blobs) = self.describe(&sent, usual);
        // Some servers ignore a tool choice of `none`.
        let withheld = if sent.request.tool_choice == ToolChoice::None {
            agent.withheld(reply, &Arc::default(), &[])
        } else {
            agent.withheld(reply, &sent.allowed, &sent.request.tools)
        };
        (Prompt { withheld, ..prompt }, blobs)
    }

    /// Has middleware see the reply, if that is an answer.
    async fn checked(&self, mut reply: Reply, is_discarded: bool) -> Result<Reply, Halt> {
        let middleware = &self.invocation.agent.middleware;
        if self.limit.is_some() {
            reply
                .content
                .retain(|block| !matches!(block, Block::Call(_)));
        }
        if !middleware.is_empty()
            && !is_discarded
            && let Some(answer) = reply.answer()
        {
            let checked = middleware.after_run(self.cx, answer.clone()).await?;
            if checked != answer {
                // A citation holds a part of the text that is replaced.
                reply
                    .content
                    .retain(|block| !matches!(block, Block::Text(_) | Block::Citation(_)));
                reply.content.push(Block::Text(checked));
            }
        }
        Ok(reply)
    }

    fn replied(&self, reply: Reply, prompt: Prompt) -> ModelReply {
        ModelReply {
            shown: self.shown(&reply),
            content: reply.content,
            truncated: reply.truncated,
            is_last: self.limit.is_some(),
            prompt: Some(prompt),
            updates: self.cx.updates(),
            ..ModelReply::default()
        }
    }

    /// The reply's text as the filters of the stream leave it, if they change it. It is stored, so
    /// that a reader who comes later sees no more than one who was there.
    fn shown(&self, reply: &Reply) -> Option<Shown> {
        let middleware = &self.invocation.agent.middleware;
        let filters = middleware.text_filters(self.cx);
        if filters.is_empty() {
            return None;
        }
        let text = text_of(&reply.content);
        let mut shown = text.clone();
        for mut filter in filters {
            shown = filter.push(&shown) + &filter.finish();
        }
        if shown == text {
            return None;
        }
        // A filter may reveal what a screen keeps out of the store.
        let mut screened = shown.clone();
        if middleware
            .screen(self.cx, Boundary::Replies, &mut screened)
            .is_err()
        {
            screened = text;
        }
        Some(Shown {
            unscreened: (screened != shown).then_some(shown),
            text: screened,
        })
    }
}
