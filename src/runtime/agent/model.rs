//! One step of an agent's thinking: its middleware, and within that the model calls, budgeted, streamed and counted.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{AgentMessage, Post};
use crate::agent::Blob;
use crate::message::text_of;
use crate::middleware::{Caller, Halt, TextFilter};
use crate::model::{Listener, Progress, Reply, Request};
use crate::turn::{Conversation, Input, Prompt, paired};
use crate::util::{lock, milliseconds};
use crate::{Block, Context, EventKind, Message, Model, ModelError, Usage};

pub(super) fn think(post: Arc<Post>, conversation: &Conversation) -> impl Future<Output = AgentMessage> + use<> {
    // Only middleware can ask for the key.
    let key = (!post.plan.middleware.is_empty()).then(|| conversation.step_key());
    let (cx, mut messages) = (post.context(key, conversation.state().clone()), conversation.visible());
    let closing = |reason| Message::user(format!("[Stop here, because {reason}. Answer now, as well as you can.]"));
    messages.extend(conversation.winding_up().map(closing));
    reply(post, cx, messages, conversation.winding_up().is_some())
}

async fn reply(post: Arc<Post>, cx: Context, messages: Vec<Message>, is_last: bool) -> AgentMessage {
    let (middleware, mut request) = (&post.plan.middleware, post.plan.request(&cx, messages));
    if is_last {
        request.tools = Arc::default();
    }
    let step = Step { post: &post, cx: &cx, is_last, spent: Mutex::new((Usage::default(), post.plan.blobs(&request))) };
    let reply = async {
        let mut reply = middleware.model(&cx, &*post.model, &step).run(request).await?;
        reply.content.retain(|block| !(is_last && matches!(block, Block::Call(_))));
        if let Some(answer) = reply.answer().filter(|_| !middleware.is_empty()) {
            let checked = middleware.after_run(&cx, answer.clone()).await?;
            if checked != answer {
                reply.content.retain(|block| !matches!(block, Block::Text(_)));
                reply.content.push(Block::Text(checked));
            }
        }
        Ok(reply)
    };
    match reply.await {
        Ok(Reply { content, truncated, .. }) => {
            let (usage, [instructions, tools]) = lock(&step.spent).clone();
            let prompt = Prompt { instructions: instructions.hash.clone(), tools: tools.hash.clone() };
            let input = Input::Replied { content, usage, truncated, is_last, prompt, updates: cx.updates() };
            AgentMessage::Thought(input, vec![instructions, tools])
        }
        Err(Halt(ending)) => AgentMessage::Input(Input::Halt(*ending)),
    }
}

struct Step<'a> {
    post: &'a Arc<Post>,
    cx: &'a Context,
    is_last: bool,
    /// What its calls cost, and the prompt of the last one.
    spent: Mutex<(Usage, [Blob; 2])>,
}

impl Step<'_> {
    async fn reply(&self, model: &dyn Model, mut request: Request) -> Result<Reply, Halt> {
        let Post { scope, plan, .. } = &**self.post;
        scope
            .reserve_call(plan.name(), self.is_last && self.post.is_owner())
            .map_err(|reason| Halt(Box::new(reason.into())))?;
        if !plan.middleware.is_empty() {
            request.messages = paired(request.messages);
            lock(&self.spent).1 = plan.blobs(&request);
        }
        let speaker = scope.is_watched().then(|| Speaker::new(self.post.clone(), self.cx.clone()));
        let progress = speaker.clone().map(|speaker| Progress::to(speaker)).unwrap_or_default();
        let reply = model.reply(&request, &progress).await?;
        scope.ledger().charge(plan.name(), reply.usage());
        lock(&self.spent).0.add(reply.usage());
        if let Some(speaker) = speaker {
            speaker.finish(&reply);
        }
        Ok(reply)
    }
}

impl Caller for Step<'_> {
    fn call<'a>(&'a self, model: &'a dyn Model, request: Request) -> BoxFuture<'a, Result<Reply, Halt>> {
        self.reply(model, request).boxed()
    }
}

/// Turns one call's progress into events.
struct Speaker {
    post: Arc<Post>,
    cx: Context,
    /// Made when the first text of a try comes.
    filters: Mutex<Option<Vec<Box<dyn TextFilter>>>>,
}

impl Speaker {
    fn new(post: Arc<Post>, cx: Context) -> Arc<Self> {
        Arc::new(Self { post, cx, filters: Mutex::default() })
    }

    fn say(&self, text: String) {
        self.post.scope.emit(&self.post.source, (!text.is_empty()).then_some(EventKind::Text { text }));
    }

    fn finish(&self, reply: &Reply) {
        // A model that does not stream says it all at once.
        if lock(&self.filters).is_none() {
            self.text(&text_of(&reply.content));
        }
        let filters = lock(&self.filters).take().unwrap_or_default();
        self.say(filters.into_iter().fold(String::new(), |held, mut filter| filter.push(&held) + &filter.finish()));
    }
}

impl Listener for Speaker {
    fn text(&self, text: &str) {
        let mut filters = lock(&self.filters);
        let filters = filters.get_or_insert_with(|| self.post.plan.middleware.text_filters(&self.cx));
        self.say(filters.iter_mut().fold(text.to_owned(), |text, filter| filter.push(&text)));
    }

    fn retry(&self, error: &ModelError, delay: Duration) {
        lock(&self.filters).take();
        let delay_ms = milliseconds(delay);
        self.post.scope.emit(&self.post.source, [EventKind::ModelRetry { error: error.to_string(), delay_ms }]);
    }
}
