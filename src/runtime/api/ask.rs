//! A message to a thread, which takes options before it is sent.

use std::future::IntoFuture;
use std::sync::Arc;

use ractor::ActorRef;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::checks;
use super::run::{Interest, Run};
use super::thread::Thread;
use crate::id::RunId;
use crate::model::{ToolChoice, ToolSpec};
use crate::schema::Schema;
use crate::state::storable;
use crate::thread::{AskCommand, Command, IfBusy, Placement};
use crate::turn::{RunBudget, RunParams, TurnRequest};
use crate::util::derived_id;
use crate::{Attachment, Budget, Error, Message, Outcome};

impl Thread {
    /// A message to the thread's owner. It queues behind a turn at work, and takes the place of one
    /// that was interrupted or waits for approval. A runtime that
    /// [takes over](crate::Runtime::resume_interrupted) from other nodes carries an interrupted one
    /// on first.
    ///
    /// While the open run has exactly one question, the message is its answer. It never cancels a
    /// timer or a wait for a signal: it wakes an owner that waits by a call of its own, and otherwise
    /// queues.
    pub fn ask(&self, prompt: impl Into<String>) -> Ask {
        Ask::new(self.clone(), prompt.into())
    }
}

/// A message that has not been sent. Await it for its [`Outcome`], or [`stream`](Self::stream) it.
#[must_use = "an ask does nothing until it is awaited or streamed"]
pub struct Ask {
    pub(super) thread: Thread,
    prompt: String,
    attachments: Vec<Attachment>,
    earlier: Vec<Message>,
    agent: Option<Arc<str>>,
    user: Option<Arc<str>>,
    context: Result<Value, String>,
    output: Option<Schema>,
    model: Option<Arc<str>>,
    budget: Result<Budget, Error>,
    client_tools: Vec<ToolSpec>,
    client_tool_choice: ToolChoice,
    throwaway: bool,
    kept_after_wait: bool,
    key: Option<String>,
    message_id: Option<Arc<str>>,
    if_foreign: IfForeign,
    if_busy: IfBusy,
}

/// What an [`Ask`] does on a thread that is another user's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfForeign {
    Refuse,
    Share,
    Reassign,
}

impl Ask {
    fn new(thread: Thread, prompt: String) -> Self {
        Self {
            thread,
            prompt,
            attachments: Vec::new(),
            earlier: Vec::new(),
            agent: None,
            user: None,
            context: Ok(Value::Null),
            output: None,
            model: None,
            budget: Ok(Budget::default()),
            client_tools: Vec::new(),
            client_tool_choice: ToolChoice::Auto,
            throwaway: false,
            kept_after_wait: false,
            key: None,
            message_id: None,
            if_foreign: IfForeign::Refuse,
            if_busy: IfBusy::Queue,
        }
    }

    /// Has the thread deleted when the run ends.
    pub(super) fn throwaway(self) -> Self {
        Self {
            throwaway: true,
            ..self
        }
    }

    /// Keeps the thread of [`Runtime::ask`](crate::Runtime::ask) if a wait of its run is ended by
    /// someone else or by the clock, so that the answer can be read. Mark your own answers with
    /// [`as_asker`](crate::Decide::as_asker).
    pub fn keep_after_wait(self) -> Self {
        Self {
            kept_after_wait: true,
            ..self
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

    /// What was said elsewhere, to stand before the prompt, as for a client that keeps the
    /// conversation itself. Only the text and the attachments of users' and assistants' messages
    /// count. Each passes the middleware as a prompt does, and one that a guardrail stops is left out.
    pub fn earlier(self, earlier: impl IntoIterator<Item = Message>) -> Self {
        Self {
            earlier: earlier
                .into_iter()
                .filter_map(|message| message.spoken())
                .collect(),
            ..self
        }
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

    /// Runs it on the model that the host has under this name: a
    /// [named model](crate::RuntimeBuilder::named_model), or one that its
    /// [hook](crate::RuntimeBuilder::resolve_models) gives. That takes the place of the runtime's
    /// model for every agent, judge and summarizer of the run that names none of its own.
    ///
    /// Only the name is stored. An unknown one is refused with [`Error::Input`].
    pub fn model(self, name: impl AsRef<str>) -> Self {
        Self {
            model: Some(name.as_ref().into()),
            ..self
        }
    }

    /// Lowers the runtime's limits for this run. Given several budgets, it keeps within each.
    pub fn budget(self, budget: Budget) -> Self {
        let lowest = budget.check().and(self.budget);
        Self {
            budget: lowest.map(|earlier| earlier.min(budget)),
            ..self
        }
    }

    /// Offers the run's owners tools that the caller runs itself, as a front end does. A call makes
    /// the run [wait](crate::WaitKind::Tool) until [`Thread::answer`] gives its result. A new message
    /// takes the run's place, and after a day without either the run is cancelled.
    ///
    /// An agent's own tool wins over one of the same name.
    pub fn client_tools(self, tools: impl IntoIterator<Item = ToolSpec>) -> Self {
        Self {
            client_tools: tools.into_iter().collect(),
            ..self
        }
    }

    /// Makes the run begin with a call, or keeps its [client tools](Self::client_tools) from it.
    pub fn client_tool_choice(self, choice: ToolChoice) -> Self {
        Self {
            client_tool_choice: choice,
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

    /// The id that its [key](Self::key) stands for, by which to find out whether it was sent before.
    pub fn keyed_run(&self) -> Option<String> {
        let own_thread = self.id_from_key("").filter(|_| self.throwaway);
        self.id_from_key(own_thread.as_deref().unwrap_or(self.thread.id()))
    }

    /// The id by which a client knows the prompt. It is stored, and [`Threads::runs`](crate::Threads::runs)
    /// gives it back.
    pub fn message_id(self, id: &str) -> Self {
        Self {
            message_id: Some(id.into()),
            ..self
        }
    }

    /// What to do if a turn is at work on the thread. Default: queue.
    pub fn if_busy(self, if_busy: IfBusy) -> Self {
        Self { if_busy, ..self }
    }

    /// Sends it now, and gives the run's events as they come.
    pub fn stream(self) -> Run {
        self.send(Placement::Here, Interest::Events)
    }

    /// Stores it, and gives the run's id to [attach](Thread::attach) by. On PostgreSQL it runs on
    /// whichever node has room, and on any other store here.
    pub async fn enqueue(self) -> Result<String, Error> {
        let is_clustered = self.thread.runtime().is_clustered();
        let placement = if is_clustered {
            Placement::AnyNode
        } else {
            Placement::Here
        };
        Ok(self
            .send(placement, Interest::Outcome)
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
        let spawner = self.thread.runtime().spawner.clone();
        let outcome = self.into_future();
        spawner.spawn(async move {
            actor.cast(message(outcome.await)).ok();
        });
    }

    fn send(mut self, placement: Placement, interest: Interest) -> Run {
        // With a key, a throw-away thread is kept and gets its id from the key, so that a retry
        // finds it.
        if let Some(id) = self.id_from_key("").filter(|_| self.throwaway) {
            self.thread.id = id.into();
            self.throwaway = false;
        }
        let thread = self.thread.clone();
        let run = self
            .id_from_key(thread.id())
            .map_or_else(RunId::generate, RunId::new);
        let is_keyed = self.key.is_some();
        let if_busy = self.if_busy;
        match self.into_turn() {
            Ok(turn) => {
                let ask = AskCommand {
                    run,
                    is_keyed,
                    turn,
                    if_busy,
                    placement,
                };
                thread.submit(Command::Ask(Box::new(ask)), interest)
            }
            Err(refusal) => thread.refuse(Some(run), refusal),
        }
    }

    /// An id that is the same for every ask with this key and user within `scope`.
    pub(super) fn id_from_key(&self, scope: &str) -> Option<String> {
        Some(derived_id(&json!([scope, self.user, self.key.as_ref()?])))
    }

    fn check(&self) -> Result<(), Error> {
        let runtime = self.thread.runtime();
        if self.prompt.trim().is_empty() {
            return Err(Error::Input("the prompt is empty".into()));
        }
        if self.key.as_ref().is_some_and(|key| key.trim().is_empty()) {
            return Err(Error::Input("the idempotency key is empty".into()));
        }
        if let Some(id) = &self.message_id {
            checks::id("message", id)?;
        }
        let earlier: usize = self
            .earlier
            .iter()
            .map(|message| message.text().len())
            .sum();
        checks::size(&runtime.limits, "the prompt", earlier + self.prompt.len())?;
        if let Some(agent) = &self.agent {
            runtime.team.check_name(agent)?;
        }
        let attachments = self.earlier.iter().flat_map(Message::attachments);
        checks::attachments(&runtime.limits, attachments.chain(&self.attachments))?;
        match &self.user {
            Some(user) => checks::id("user", user)?,
            None if self.if_foreign == IfForeign::Reassign => {
                let why = "a thread can be reassigned only by an ask that names a user";
                return Err(Error::Input(why.into()));
            }
            None => {}
        }
        if let Some(model) = &self.model {
            checks::id("model", model)?;
        }
        if let Some(Err(fault)) = self.output.as_ref().map(Schema::validator) {
            return Err(Error::Input(format!("the run has a bad output: {fault}")));
        }
        Ok(())
    }

    pub(super) fn into_turn(self) -> Result<TurnRequest, Error> {
        self.check()?;
        let runtime = self.thread.runtime();
        let budget = self.budget?;
        let client_tools =
            checks::client_tools(&runtime.limits, self.client_tools, self.client_tool_choice)?;
        let params = RunParams {
            client_tools: client_tools.map(Arc::new),
            user: self.user,
            shared: self.if_foreign == IfForeign::Share,
            context: Arc::new(checks::value(
                &runtime.limits,
                "the run's context",
                self.context,
            )?),
            output: self.output,
            message_id: self.message_id,
            throwaway: self.throwaway,
            kept_after_wait: self.kept_after_wait,
            notifies_host: runtime.notifier.wants_finished_runs(),
            notifies_of_waits: runtime.notifier.wants_waits(),
            agent: self.agent,
            model: self.model,
            budget: (budget != Budget::default()).then(|| Box::new(RunBudget(budget))),
            ..RunParams::default()
        };
        Ok(TurnRequest {
            prompt: self.prompt,
            attachments: self.attachments,
            earlier: self.earlier,
            params,
            replaces: self.if_busy == IfBusy::Replace,
            defers: self.if_busy == IfBusy::Defer,
            own_only: self.if_foreign == IfForeign::Refuse,
            ..TurnRequest::default()
        })
    }
}

impl IntoFuture for Ask {
    type Output = Result<Outcome, Error>;
    type IntoFuture = <Run as IntoFuture>::IntoFuture;

    fn into_future(self) -> Self::IntoFuture {
        self.send(Placement::Here, Interest::Outcome).into_future()
    }
}

impl std::fmt::Debug for Ask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ask")
            .field("thread", &self.thread.id())
            .finish_non_exhaustive()
    }
}
