//! Messages to a thread, which take options before they are sent.

use std::future::IntoFuture;
use std::sync::Arc;

use futures::future::BoxFuture;
use ractor::ActorRef;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::handle::check_id;
use super::ticket::{Command, Purpose};
use super::{Run, Thread};
use crate::schema::Schema;
use crate::state::storable;
use crate::turn::RunParams;
use crate::util::{digest, new_id};
use crate::{Attachment, Error, Message, Outcome, Status};

/// A message that has not been sent. Await it for its [`Outcome`], or [`stream`](Self::stream) it.
#[must_use = "an ask does nothing until it is awaited or streamed"]
pub struct Ask {
    thread: Thread,
    prompt: String,
    attachments: Vec<Attachment>,
    earlier: Vec<Message>,
    agent: Option<Arc<str>>,
    user: Option<Arc<str>>,
    context: Result<Value, String>,
    output: Option<Schema>,
    throwaway: bool,
    key: Option<String>,
    enqueued: bool,
    if_foreign: IfForeign,
    purpose: Purpose,
}

/// What an [`Ask`] does on a thread that is another user's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfForeign {
    Refuse,
    Share,
    Reassign,
}

/// What an [`Ask`] does when a turn is at work on its thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IfBusy {
    /// It is stored, and runs after the turns before it.
    #[default]
    Queue,
    /// It fails with [`Error::Busy`], and nothing is stored.
    Refuse,
    /// The turn at work and all that are queued are cancelled, and it runs next. Background tasks
    /// go on.
    Replace,
}

impl Ask {
    pub(super) fn new(thread: Thread, prompt: String, throwaway: bool) -> Self {
        Self {
            thread,
            prompt,
            attachments: Vec::new(),
            earlier: Vec::new(),
            agent: None,
            user: None,
            context: Ok(Value::Null),
            output: None,
            throwaway,
            key: None,
            enqueued: false,
            if_foreign: IfForeign::Refuse,
            purpose: Purpose::Turn(IfBusy::Queue),
        }
    }

    /// Who asks. Every tool of the run finds it in [`Context::user`](crate::Context::user).
    ///
    /// A thread belongs to the first user who asks on it. Another user's ask fails with
    /// [`Error::Forbidden`], unless it is to [`share`](Self::share) or
    /// [`reassign`](Self::reassign) the thread.
    pub fn user(self, user: impl AsRef<str>) -> Self {
        Self {
            user: Some(user.as_ref().into()),
            ..self
        }
    }

    /// Lets it into another user's thread, which stays theirs. Each sees what the other has said.
    pub fn share(self) -> Self {
        Self {
            if_foreign: IfForeign::Share,
            ..self
        }
    }

    /// Makes another user's thread, with all of its history, the thread of this ask's
    /// [`user`](Self::user).
    pub fn reassign(self) -> Self {
        Self {
            if_foreign: IfForeign::Reassign,
            ..self
        }
    }

    /// Makes this agent the thread's owner, to take the turn.
    pub fn agent(self, agent: &str) -> Self {
        Self {
            agent: Some(agent.into()),
            ..self
        }
    }

    /// What was said elsewhere, to stand before the prompt. Each message passes the middleware as a
    /// prompt does, and one that a guardrail stops is left out.
    #[cfg(feature = "server")]
    pub(crate) fn earlier(self, earlier: Vec<Message>) -> Self {
        Self { earlier, ..self }
    }

    /// Adds an image or a PDF to the prompt. A model's subagents do not see it.
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// A value for this run alone, which every tool finds in
    /// [`Context::context`](crate::Context::context). It is stored with the run, so it should
    /// hold no secret.
    pub fn context(self, context: impl Serialize) -> Self {
        Self {
            context: storable(context),
            ..self
        }
    }

    /// Makes whoever answers this run answer with a `T`, as [`Agent::output`](crate::Agent::output)
    /// does for every run. [`Outcome::output`] gives it.
    pub fn output<T: DeserializeOwned + JsonSchema>(self) -> Self {
        Self {
            output: Some(Schema::of::<T>()),
            ..self
        }
    }

    /// Like [`output`](Self::output), with a JSON schema.
    pub fn output_schema(self, schema: Value) -> Self {
        Self {
            output: Some(schema.into()),
            ..self
        }
    }

    /// Makes it safe to send again: an ask with the same key, user and thread gives the first one's
    /// run, whatever its prompt. With a key, the thread of
    /// [`Runtime::ask`](crate::Runtime::ask) is kept.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// What to do if a turn is at work on the thread. Default: queue.
    pub fn if_busy(self, if_busy: IfBusy) -> Self {
        Self {
            purpose: Purpose::Turn(if_busy),
            ..self
        }
    }

    /// Sends it now, and gives the run's events as they come.
    pub fn stream(self) -> Run {
        self.send(true)
    }

    /// Stores it, and gives the run's id to [attach](Thread::attach) by. On PostgreSQL it runs on
    /// whichever node has room, and on any other store here.
    pub async fn enqueue(self) -> Result<String, Error> {
        Ok(Self {
            enqueued: self.thread.is_clustered(),
            ..self
        }
        .send(false)
        .accepted()
        .await?
        .into())
    }

    /// Sends it now, and its result to one of the host's actors, which need not wait in a handler.
    pub fn reply_to<M: ractor::Message>(
        self,
        actor: ActorRef<M>,
        message: impl FnOnce(Result<Outcome, Error>) -> M + Send + 'static,
    ) {
        let (thread, outcome) = (self.thread.clone(), self.into_future());
        thread.spawn(async move { drop(actor.cast(message(outcome.await))) });
    }

    fn send(mut self, listening: bool) -> Run {
        let derived = |scope: &str, key| {
            format!(
                "{:.32}",
                digest(json!([scope, self.user, key]).to_string().as_bytes())
            )
        };
        if let Some(key) = self.key.as_ref().filter(|_| self.throwaway) {
            (self.thread, self.throwaway) = (self.thread.renamed(&derived("", key)), false);
        }
        let (thread, run) = (
            self.thread.clone(),
            self.key
                .as_ref()
                .map_or_else(new_id, |key| derived(self.thread.id(), key)),
        );
        thread.submit(Some(run.into()), self.into_command(), listening)
    }

    fn into_command(self) -> Result<Command, Error> {
        let Self {
            thread,
            prompt,
            attachments,
            earlier,
            agent,
            user,
            context,
            output,
            throwaway,
            key,
            purpose,
            enqueued,
            if_foreign,
        } = self;
        if prompt.trim().is_empty() {
            return Err(Error::Input("the prompt is empty".into()));
        }
        if key.as_ref().is_some_and(|key| key.trim().is_empty()) {
            return Err(Error::Input("the idempotency key is empty".into()));
        }
        thread.check_size(
            "the prompt",
            earlier
                .iter()
                .map(|message| message.text().len())
                .sum::<usize>()
                + prompt.len(),
        )?;
        agent
            .iter()
            .try_for_each(|agent| thread.check_agent(agent))?;
        thread.check_attachments(
            earlier
                .iter()
                .flat_map(Message::attachments)
                .chain(&attachments),
        )?;
        user.iter().try_for_each(|user| check_id("user", user))?;
        if if_foreign == IfForeign::Reassign && user.is_none() {
            return Err(Error::Input(
                "a thread can be reassigned only by an ask that names a user".into(),
            ));
        }
        let context = Arc::new(thread.check_value("the run's context", context)?);
        if let Some(Err(fault)) = output.as_ref().map(Schema::validator) {
            return Err(Error::Input(format!("the run has a bad output: {fault}")));
        }
        Ok(Command::Say {
            prompt,
            attachments,
            earlier,
            params: RunParams {
                user,
                shared: if_foreign == IfForeign::Share,
                context,
                output,
                throwaway,
                reported: thread.is_reported(),
                agent,
                trace: None,
            },
            purpose,
            keyed: key.is_some(),
            enqueued,
            own_only: if_foreign == IfForeign::Refuse,
        })
    }
}

impl IntoFuture for Ask {
    type Output = Result<Outcome, Error>;
    type IntoFuture = <Run as IntoFuture>::IntoFuture;

    fn into_future(self) -> Self::IntoFuture {
        self.send(false).into_future()
    }
}

impl std::fmt::Debug for Ask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ask")
            .field("thread", &self.thread.id())
            .finish_non_exhaustive()
    }
}

/// A message to an agent at work that has not been sent. Awaiting it returns when it is stored.
///
/// Middleware sees it as it does a prompt. If the run ends first, the next one reads it.
#[derive(Debug)]
#[must_use = "a message does nothing until it is awaited"]
pub struct Steer(Ask);

impl Steer {
    pub(super) fn new(ask: Ask) -> Self {
        Self(Ask {
            purpose: Purpose::Steer(None),
            ..ask
        })
    }

    /// Who sends it.
    pub fn user(self, user: impl AsRef<str>) -> Self {
        Self(self.0.user(user))
    }

    /// Lets it into another user's thread, as [`Ask::share`] does.
    pub fn share(self) -> Self {
        Self(self.0.share())
    }

    /// Sends it to the subagent or background task with this
    /// [invocation](crate::Source::invocation), not to the thread's owner. It is dropped if
    /// that ends first.
    pub fn to(self, invocation: &str) -> Self {
        Self(Ask {
            purpose: Purpose::Steer(Some(invocation.into())),
            ..self.0
        })
    }
}

impl IntoFuture for Steer {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let sent = self.0.into_future();
        Box::pin(async move {
            match sent.await?.status {
                Status::Answered => Ok(()),
                _ => Err(Error::Input(
                    "the thread was cancelled before the message was taken".into(),
                )),
            }
        })
    }
}
