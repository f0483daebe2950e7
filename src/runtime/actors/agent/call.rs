//! The runtime's end of a step's middleware, where each request is budgeted, streamed, counted and
//! noted for the records.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::invocation::Invocation;
use super::streamer::TextStreamer;
use crate::agent::Blob;
use crate::compaction::Compactor;
use crate::limits::CallKind;
use crate::middleware::{Caller, Halt};
use crate::model::{Progress, Reply, Request, ToolSpec, call_traced};
use crate::turn::{Piece, Prompt, StoredMessage, paired};
use crate::util::lock;
use crate::{Context, Message, Model, StopReason};

pub(super) struct ModelCaller<'a> {
    pub(super) invocation: &'a Arc<Invocation>,
    pub(super) cx: &'a Context,
    pub(super) compactor: &'a Compactor<'a>,
    /// The limit at which this is to be the last answer.
    pub(super) limit: Option<&'a StopReason>,
    /// Whether the reply may go unused, so that readers must not see its text before its commit.
    pub(super) may_be_discarded: bool,
    /// Middleware may send any number of requests.
    pub(super) sent: Mutex<Vec<Sent>>,
}

/// A request that has reached a model.
pub(super) struct Sent {
    pub(super) model: String,
    pub(super) request: Arc<Request>,
    /// The tools that middleware left to the agent, of which the request may offer only some.
    pub(super) allowed: Arc<[ToolSpec]>,
    /// It has counted the request's retries.
    pub(super) progress: Progress,
}

impl ModelCaller<'_> {
    async fn send(&self, model: &dyn Model, mut request: Request) -> Result<Reply, Halt> {
        let Invocation { run, agent, .. } = &**self.invocation;
        let allowed = request.tools.clone();
        request.tools = self.compactor.offer(&allowed);
        if !agent.middleware.is_empty() {
            request.messages = paired(request.messages);
            agent.middleware.screen_request(self.cx, &mut request)?;
        }
        run.info.limits.check_price(model)?;
        let is_last_answer = self.limit.is_some() && self.invocation.is_owner();
        let kind = if is_last_answer {
            CallKind::LastAnswer
        } else {
            CallKind::Ordinary
        };
        run.reserve_call(agent.name(), kind)
            .map_err(|reason| Halt(Box::new(reason.into())))?;
        if let Some(reason) = self.limit {
            let note = format!("[Stop here, because {reason}. Answer now, as well as you can.]");
            request.messages.push(Message::user(note));
        }
        let request = Arc::new(request);
        let progress = if run.claim.topic.is_watched() && agent.middleware.streams() {
            let invocation = self.invocation.clone();
            Progress::to(TextStreamer::new(
                invocation,
                self.cx.clone(),
                self.may_be_discarded,
            ))
        } else {
            Progress::default()
        };
        lock(&self.sent).push(Sent {
            model: model.name().to_owned(),
            request: request.clone(),
            allowed,
            progress: progress.clone(),
        });
        let charge = |usage| self.invocation.charge(usage);
        let check = |reply: &mut Reply| {
            run.info.check_cost(model, reply)?;
            agent.middleware.screen_reply(self.cx, reply)
        };
        let thread = self.cx.thread();
        call_traced(
            model,
            thread,
            &request,
            &progress,
            run.traces_content(),
            charge,
            check,
        )
        .await
    }
}

impl Caller for ModelCaller<'_> {
    fn call<'a>(
        &'a self,
        model: &'a dyn Model,
        request: Request,
    ) -> BoxFuture<'a, Result<Reply, Halt>> {
        self.send(model, request).boxed()
    }
}

impl Sent {
    /// Its record, and the blobs that that names. `usual` has the messages that the records render,
    /// if they are known.
    pub(super) fn to_prompt(
        &self,
        invocation: &Invocation,
        cx: &Context,
        usual: Option<&[Message]>,
    ) -> (Prompt, Vec<Blob>) {
        let [instructions, tools] = invocation.agent.blobs(cx, &self.request);
        let mut prompt = Prompt {
            instructions: instructions.hash.clone(),
            tools: tools.hash.clone(),
            retries: self.progress.retries(),
            ..Prompt::default()
        };
        let mut blobs = vec![instructions, tools];
        let store = |message: &Message| {
            let message = invocation.agent.screened_for_store(cx, message);
            let files = message.attachments().cloned().collect();
            let json = serde_json::to_string(&StoredMessage(message)).unwrap_or_default();
            let blob = Blob::new(json.into());
            let hash = blob.hash.clone();
            blobs.push(blob);
            Piece::Other { hash, files }
        };
        let sent = &self.request.messages;
        let is_usual = usual.is_some_and(|usual| {
            let usual = usual.iter().map(Message::identity);
            usual.eq(sent.iter().map(Message::identity))
        });
        if !is_usual {
            prompt.messages = Some(Piece::describe(sent, usual.unwrap_or_default(), store));
        }
        (prompt, blobs)
    }
}
