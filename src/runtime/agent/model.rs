//! One step of an agent's thinking: its middleware, and within that the model calls, budgeted,
//! streamed and counted.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{AgentMessage, Invocation};
use crate::agent::Blob;
use crate::limits::CallKind;
use crate::message::text_of;
use crate::middleware::{Caller, Halt, TextFilter};
use crate::model::{Listener, Progress, Reply, Request, ToolChoice, ToolSpec};
use crate::turn::{Conversation, Input, ModelReply, Prompt, Rules, paired};
use crate::util::{lock, milliseconds};
use crate::{Block, Context, EventKind, Message, Model, ModelError, StopReason};

pub(super) fn call_model(
    post: Arc<Invocation>,
    cx: Context,
    conversation: &Conversation,
) -> impl Future<Output = AgentMessage> + use<> {
    let (messages, limit) = (conversation.visible(), conversation.winding_up().cloned());
    let output = conversation.expected_output(post.plan.settings()).cloned();
    let is_first = conversation.model_calls_of(post.plan.name()) == 0;
    let prompt = conversation.input().cloned();
    async move {
        let mut request = post.plan.request(&cx, messages, output.as_ref());
        request.run = post.scope.run().clone();
        request.prompt = prompt;
        // A model that always had to call a tool could never answer.
        if !is_first && request.tool_choice != ToolChoice::None {
            request.tool_choice = ToolChoice::Auto;
        }
        let step = Step {
            post: &post,
            cx: &cx,
            limit,
            sent: Mutex::default(),
        };
        step.take(request)
            .await
            .unwrap_or_else(|halt| AgentMessage::Input(Input::Halt(*halt.0)))
    }
}

pub(super) async fn pass_on(post: Arc<Invocation>, cx: Context, answer: String) -> AgentMessage {
    AgentMessage::Input(match post.plan.middleware.after_run(&cx, answer).await {
        Ok(text) => Input::Replied(ModelReply {
            content: vec![Block::Text(text)],
            updates: cx.updates(),
            ..ModelReply::default()
        }),
        Err(halt) => Input::Halt(*halt.0),
    })
}

struct Step<'a> {
    post: &'a Arc<Invocation>,
    cx: &'a Context,
    /// The limit at which this is to be the last answer.
    limit: Option<StopReason>,
    /// The last request of the step, if any reached a model.
    sent: Mutex<Option<Sent>>,
}

struct Sent {
    /// Its instructions and tools, as they are stored.
    blobs: [Blob; 2],
    tools: Arc<[ToolSpec]>,
}

impl Step<'_> {
    async fn take(&self, mut request: Request) -> Result<AgentMessage, Halt> {
        let (
            Invocation {
                plan,
                model,
                scope,
                source,
                ..
            },
            is_last,
        ) = (&**self.post, self.limit.is_some());
        if is_last {
            request.tools = Arc::default();
        }
        let mut reply = plan
            .middleware
            .model(self.cx, &**model, self)
            .run(request)
            .await?;
        reply
            .content
            .retain(|block| !(is_last && matches!(block, Block::Call(_))));
        if let Some(answer) = reply.answer().filter(|_| !plan.middleware.is_empty()) {
            let checked = plan.middleware.after_run(self.cx, answer.clone()).await?;
            if checked != answer {
                reply
                    .content
                    .retain(|block| !matches!(block, Block::Text(_)));
                reply.content.push(Block::Text(checked));
            }
        }
        let was_billed = lock(&self.post.unrecorded).model_calls > 0;
        if was_billed && !plan.middleware.streams() {
            let text = Some(text_of(&reply.content)).filter(|text| !text.is_empty());
            scope.emit(source, text.map(|text| EventKind::Text { text }));
        }
        let unsent = || Sent {
            blobs: plan.blobs(&Request::default()),
            tools: plan.offer().clone(),
        };
        let Sent {
            blobs,
            tools: offered,
        } = lock(&self.sent).take().unwrap_or_else(unsent);
        let [instructions, tools] = blobs.each_ref().map(|blob| blob.hash.clone());
        let prompt = Some(Prompt {
            instructions,
            tools,
            withheld: plan.withheld(&reply, &offered),
        });
        let Reply {
            content, truncated, ..
        } = reply;
        let thought = ModelReply {
            content,
            truncated,
            is_last,
            prompt,
            updates: self.cx.updates(),
            ..ModelReply::default()
        };
        Ok(AgentMessage::ModelReply(thought, blobs.into()))
    }

    async fn reply(&self, model: &dyn Model, mut request: Request) -> Result<Reply, Halt> {
        let Invocation { scope, plan, .. } = &**self.post;
        if !plan.middleware.is_empty() {
            request.messages = paired(request.messages);
            plan.middleware.screen_request(self.cx, &mut request)?;
        }
        scope.shared().limits.check_price(model)?;
        let call = if self.limit.is_some() && self.post.is_owner() {
            CallKind::LastAnswer
        } else {
            CallKind::Ordinary
        };
        scope
            .reserve_call(plan.name(), call)
            .map_err(|reason| Halt(Box::new(reason.into())))?;
        let closing = |reason| {
            Message::user(format!(
                "[Stop here, because {reason}. Answer now, as well as you can.]"
            ))
        };
        request.messages.extend(self.limit.as_ref().map(closing));
        *lock(&self.sent) = Some(Sent {
            blobs: plan.blobs(&request),
            tools: request.tools.clone(),
        });
        let streams = scope.is_watched() && plan.middleware.streams();
        let speaker = streams.then(|| TextStreamer::new(self.post.clone(), self.cx.clone()));
        let progress = speaker
            .clone()
            .map(|speaker| Progress::to(speaker))
            .unwrap_or_default();
        let charge = |usage| {
            scope.ledger().charge(plan.name(), usage);
            lock(&self.post.unrecorded).add(usage);
        };
        let take = |reply: &mut Reply| {
            self.cx.services().check_cost(model, reply)?;
            speaker.iter().for_each(|speaker| speaker.finish(reply));
            plan.middleware.screen_reply(self.cx, reply)
        };
        crate::model::call_traced(
            model,
            self.cx.thread(),
            &request,
            &progress,
            scope.traces_content(),
            charge,
            take,
        )
        .await
    }
}

impl Caller for Step<'_> {
    fn call<'a>(
        &'a self,
        model: &'a dyn Model,
        request: Request,
    ) -> BoxFuture<'a, Result<Reply, Halt>> {
        self.reply(model, request).boxed()
    }
}

/// Turns one call's progress into events.
struct TextStreamer {
    post: Arc<Invocation>,
    cx: Context,
    /// Made when the first text of a try comes.
    filters: Mutex<Option<Vec<Box<dyn TextFilter>>>>,
}

impl TextStreamer {
    fn new(post: Arc<Invocation>, cx: Context) -> Arc<Self> {
        Arc::new(Self {
            post,
            cx,
            filters: Mutex::default(),
        })
    }

    fn say(&self, text: String) {
        self.post.scope.emit(
            &self.post.source,
            (!text.is_empty()).then_some(EventKind::Text { text }),
        );
    }

    fn finish(&self, reply: &Reply) {
        // A model that does not stream says it all at once.
        if lock(&self.filters).is_none() {
            self.text(&text_of(&reply.content));
        }
        let filters = lock(&self.filters).take().unwrap_or_default();
        self.say(filters.into_iter().fold(String::new(), |held, mut filter| {
            filter.push(&held) + &filter.finish()
        }));
    }
}

impl Listener for TextStreamer {
    fn text(&self, text: &str) {
        let mut filters = lock(&self.filters);
        let filters =
            filters.get_or_insert_with(|| self.post.plan.middleware.text_filters(&self.cx));
        self.say(
            filters
                .iter_mut()
                .fold(text.to_owned(), |text, filter| filter.push(&text)),
        );
    }

    fn retry(&self, error: &ModelError, delay: Duration) {
        lock(&self.filters).take();
        let delay_ms = milliseconds(delay);
        self.post.scope.emit(
            &self.post.source,
            [EventKind::ModelRetry {
                error: error.to_string(),
                delay_ms,
            }],
        );
    }
}
