//! One call of a remote agent: a workflow that begins a task, and follows it to its end.
//!
//! Its steps record the ids of the message, the context and the task. So after a kill it rejoins its
//! task, and one that was killed before it knew the task's id finds that in the context.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, sleep_until};

use super::client::{Client, Sent};
use super::failure::Failure;
use super::reply::{Question, Said, fingerprint};
use super::retry::{longer, retry, retry_if};
use super::wire::{INVALID_PARAMS, Message, NOT_CANCELABLE, Part, Role, State, Status, Task};
use crate::util::{LONGEST_LIMIT, excerpt, new_id};
use crate::{Attachment, Flow, Output, ToolError};

/// How long a remote that has been sent nothing is tried, before it counts as down.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
/// How long a cancel is tried. The runtime gives a cleanup ten seconds.
const CANCEL_WINDOW: Duration = Duration::from_secs(5);
const MAX_ID_BYTES: usize = 1024;

/// What a call has begun at the remote, or is about to.
#[derive(Clone, Serialize, Deserialize)]
struct Begun {
    /// Our thread. A fork of it must leave the task alone.
    thread: String,
    message: String,
    context: String,
    /// Whether the context may hold the tasks of an owner's other turns.
    is_context_shared: bool,
    task: Option<String>,
}

impl Begun {
    /// Whether a task in its context is the one that its message has begun.
    fn has_begun(&self, task: &Task) -> bool {
        let mut history = task.history.iter();
        !self.is_context_shared || history.any(|said| said.message_id == self.message)
    }
}

struct Call {
    client: Arc<Client>,
    flow: Flow,
}

pub(super) async fn run(client: Arc<Client>, flow: Flow) -> Result<Output, ToolError> {
    let call = Call { client, flow };
    let mut is_first_try = false;
    let intent = call.step("begin", async {
        is_first_try = true;
        call.begin()
    });
    let intent = intent.await?;

    // A reply that needs no task is not recorded, since it may hold files.
    let mut reply = None;
    let begun = call.step("send", async {
        let sent = call.find_or_send(&intent, is_first_try).await?;
        let begun = call.note(&intent, &sent)?;
        reply = Some(sent);
        Ok(begun)
    });
    let begun = begun.await?;
    let said = match (&begun.task, reply) {
        (Some(task), _) => call.follow(&begun, task).await?,
        (None, Some(Sent::Message(message))) => Said::in_parts(&message.parts),
        (None, _) => {
            return Err("The remote agent has answered, but a crash lost the answer.".into());
        }
    };
    call.answer(&begun, said).await
}

/// Cancels the task of a call that has ended without an answer.
pub(super) async fn cancel(client: Arc<Client>, begun: Value) -> Result<(), ToolError> {
    let begun: Begun = serde_json::from_value(begun)?;
    let deadline = Instant::now() + CANCEL_WINDOW;
    let cancelled = async {
        let task = match begun.task.clone() {
            Some(task) => task,
            None => {
                // The message may still be on its way.
                sleep(Duration::from_millis(500)).await;
                let tasks = retry(deadline, || client.tasks_in(&begun.context)).await?;
                match tasks.into_iter().find(|task| begun.has_begun(task)) {
                    Some(task) => task.id,
                    None => return Ok(()),
                }
            }
        };
        retry(deadline, || client.cancel(&task)).await
    };
    match cancelled.await {
        Ok(())
        | Err(
            Failure::Forgotten
            | Failure::Refused {
                code: NOT_CANCELABLE,
                ..
            },
        ) => Ok(()),
        Err(failure) => Err(describe(&client, &failure)),
    }
}

impl Call {
    /// A step whose error is screened before it is recorded, since it may quote the remote.
    async fn step<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        let screened = async {
            match work.await {
                Ok(value) => Ok(value),
                Err(error) => Err(self.flow.receive(error.to_string()).await?.into()),
            }
        };
        self.flow.step(key, screened).await
    }

    /// An agent that owns the thread keeps one context for all its turns, under this key of the state.
    fn state_key(&self) -> Option<String> {
        (self.flow.path().len() == 1).then(|| format!("a2a:{}", self.flow.agent()))
    }

    fn begin(&self) -> Result<Begun, ToolError> {
        let thread = self.flow.thread().to_owned();
        let earlier = self.state_key().and_then(|key| self.flow.get(&key).ok()?);
        let earlier = earlier.filter(|earlier: &Begun| earlier.thread == thread);
        let intent = Begun {
            thread,
            message: new_id(),
            is_context_shared: earlier.is_some(),
            context: earlier.map_or_else(new_id, |earlier| earlier.context),
            task: None,
        };
        self.flow.set_cleanup(&intent)?;
        Ok(intent)
    }

    /// Sends the first message, unless an earlier try has made a task of it. Not every server knows a
    /// message that comes twice.
    async fn find_or_send(&self, intent: &Begun, is_first_try: bool) -> Result<Sent, ToolError> {
        self.check_thread(intent)?;
        let files = self.flow.attachments().iter().map(Part::file);
        let output = self.flow.output_schema();
        let message = Message {
            message_id: intent.message.clone(),
            context_id: intent.context.clone(),
            role: Role::User,
            parts: [Part::data_or_text(self.flow.input())]
                .into_iter()
                .chain(files)
                .collect(),
            metadata: output.map(|schema| Map::from_iter([("output".into(), schema.clone())])),
            ..Message::default()
        };
        if is_first_try {
            let deadline = Instant::now() + FIRST_CONTACT;
            let has_not_arrived = |failure: &Failure| matches!(failure, Failure::Unreachable(_));
            let first = async {
                retry(deadline, || self.client.connect()).await?;
                Ok(retry_if(deadline, has_not_arrived, || self.send_first(&message)).await)
            };
            match first.await {
                Err(failure) | Ok(Err(failure @ Failure::Unreachable(_))) => {
                    self.flow.set_cleanup(())?;
                    return Err(describe(&self.client, &failure));
                }
                Ok(Err(failure)) if failure.is_transient() => {}
                Ok(sent) => return sent.map_err(|failure| describe(&self.client, &failure)),
            }
        }
        self.with_retries(|| async {
            let mut tasks = self.client.tasks_in(&intent.context).await?.into_iter();
            match tasks.find(|task| intent.has_begun(task)) {
                Some(task) => Ok(Sent::Task(task)),
                None => self.send_first(&message).await,
            }
        })
        .await
    }

    /// A server may refuse a context that it has not made itself.
    async fn send_first(&self, message: &Message) -> Result<Sent, Failure> {
        match self.client.send(message).await {
            Err(Failure::Refused {
                code: INVALID_PARAMS,
                ..
            }) => {
                let without_context = Message {
                    context_id: String::new(),
                    ..message.clone()
                };
                self.client.send(&without_context).await
            }
            sent => sent,
        }
    }

    fn note(&self, intent: &Begun, sent: &Sent) -> Result<Begun, ToolError> {
        let (task, context) = match sent {
            Sent::Task(task) => (Some(&task.id), &task.context_id),
            Sent::Message(message) => (None, &message.context_id),
        };
        if task.map_or(0, String::len).max(context.len()) > MAX_ID_BYTES {
            let why = format!("it made an id of more than {MAX_ID_BYTES} bytes");
            return Err(describe(&self.client, &Failure::Unusable(why)));
        }
        let mut begun = Begun {
            task: task.cloned(),
            ..intent.clone()
        };
        if !context.is_empty() {
            begun.context.clone_from(context);
        }
        self.flow.set_cleanup(task.map(|_| &begun))?;
        Ok(begun)
    }

    /// Passes the task's questions on, until it has ended.
    async fn follow(&self, begun: &Begun, task: &str) -> Result<Said, ToolError> {
        let mut answered = None;
        loop {
            let mut ended = None;
            let question = self.step("follow", async {
                self.check_thread(begun)?;
                let stopped = self.until_stopped(task, answered.as_deref()).await?;
                if let Some(question) = Question::of(&stopped.status) {
                    return self.screened(question).await.map(Some);
                }
                self.flow.set_cleanup(())?;
                ended = Some(stopped);
                Ok(None)
            });
            match question.await? {
                Some(question) => answered = Some(self.relay(begun, task, question).await?),
                None => return self.result(task, ended).await,
            }
        }
    }

    /// Gives the task once it has ended, or asks something other than what was `answered`.
    async fn until_stopped(&self, id: &str, answered: Option<&str>) -> Result<Task, ToolError> {
        let since = Instant::now();
        let mut pause = Duration::ZERO;
        loop {
            let task = self.with_retries(|| self.client.get(id, 0)).await?;
            // A remote that has taken an answer may show its question, or a part of it, a while longer.
            let is_stale = since.elapsed() < self.client.remote.request_timeout
                && answered.is_some_and(|answered| {
                    task.status.message.is_none() || answered == fingerprint(&task.status)
                });
            if task.status.state.has_ended() || Question::of(&task.status).is_some() && !is_stale {
                return Ok(task);
            }
            self.show(&task.status);
            let next = Instant::now() + pause;
            self.client.watch(id, |status| self.show(status)).await;
            sleep_until(next).await;
            pause = longer(pause);
        }
    }

    fn show(&self, status: &Status) {
        self.flow.progress(Said::in_status(status).text);
    }

    async fn screened(&self, mut question: Question) -> Result<Question, ToolError> {
        question.text = self.flow.receive(question.text).await?;
        if !question.choices.is_empty() {
            let choices = self.flow.receive(question.choices.join("\n")).await?;
            let choices = choices.lines().filter(|choice| !choice.trim().is_empty());
            question.choices = choices.map(Into::into).collect();
        }
        Ok(question)
    }

    /// Asks our user until the remote takes the answer. Gives the fingerprint of the question.
    async fn relay(&self, begun: &Begun, task: &str, asked: Question) -> Result<String, ToolError> {
        let mut text = asked.text.clone();
        loop {
            let answer = if !asked.choices.is_empty() {
                let choice = self.flow.ask_user_to_choose(text, &asked.choices);
                choice.await?.into()
            } else if asked.is_typed {
                self.flow.ask_user::<Value>(text).await?
            } else {
                self.flow.ask_user::<String>(text).await?.into()
            };
            let sent = self.step("answer", self.send_answer(begun, task, &asked, answer));
            match sent.await? {
                Some(fault) => {
                    text = format!("{}\n(The last answer was refused: {fault})", asked.text)
                }
                None => return Ok(asked.status),
            }
        }
    }

    /// Gives the reason if the remote refuses the answer.
    async fn send_answer(
        &self,
        begun: &Begun,
        task: &str,
        asked: &Question,
        answer: Value,
    ) -> Result<Option<String>, ToolError> {
        self.check_thread(begun)?;
        let refusal = self.with_retries(|| async {
            let status = self.client.get(task, 0).await?.status;
            // The answer may have arrived before a crash, and must not be taken for the next one.
            if fingerprint(&status) != asked.status {
                return Ok(None);
            }
            let message = Message {
                message_id: self.flow.idempotency_key().into(),
                context_id: begun.context.clone(),
                task_id: task.into(),
                role: Role::User,
                parts: vec![asked.part_for(&answer, &status)],
                metadata: None,
            };
            match self.client.send(&message).await {
                Err(Failure::Refused {
                    code: INVALID_PARAMS,
                    message,
                }) => Ok(Some(message)),
                sent => sent.map(|_| None),
            }
        });
        match refusal.await? {
            Some(fault) => self.flow.receive(fault).await.map(Some),
            None => Ok(None),
        }
    }

    /// What came of a task that has ended. A replay has to read it again.
    async fn result(&self, id: &str, ended: Option<Task>) -> Result<Said, ToolError> {
        if let Some(task) = ended
            .as_ref()
            .filter(|task| task.status.state == State::Completed)
        {
            let said = Said::in_task(task);
            if !said.is_empty() {
                return Ok(said);
            }
        }
        let task = match ended.filter(|task| task.status.state != State::Completed) {
            Some(task) => task,
            // Some agents answer only in the task's history.
            None => self.with_retries(|| self.client.get(id, 1)).await?,
        };
        let verdict = match task.status.state {
            State::Completed => return Ok(Said::in_task(&task)),
            State::Canceled => "had its task cancelled",
            State::Rejected => "rejected the task",
            _ => "failed",
        };
        let reason = excerpt(&Said::in_status(&task.status).text, 4000);
        let origin = self.client.remote.origin();
        let error = format!("The remote agent at {origin} {verdict}. {reason}");
        Err(self.flow.receive(error.trim_end().into()).await?.into())
    }

    async fn answer(&self, begun: &Begun, said: Said) -> Result<Output, ToolError> {
        if let Some(key) = self.state_key() {
            self.flow.set(key, begun)?;
        }
        let text = if said.is_empty() {
            "[The remote agent has finished, and said nothing.]".into()
        } else if said.text.trim().is_empty() {
            "[See what is attached.]".into()
        } else {
            self.flow.receive(said.text).await?
        };
        let files = self.with_screened_names(said.files).await?;
        Ok(files.into_iter().fold(Output::text(text), Output::attach))
    }

    /// A file's name is stored, and a model may be told it.
    async fn with_screened_names(
        &self,
        files: Vec<Attachment>,
    ) -> Result<Vec<Attachment>, ToolError> {
        let names = Vec::from_iter(files.iter().filter_map(Attachment::name)).join("\n");
        if names.is_empty() || self.flow.receive(names.clone()).await? == names {
            return Ok(files);
        }
        Ok(files.into_iter().map(|file| file.named("file")).collect())
    }

    fn check_thread(&self, begun: &Begun) -> Result<(), ToolError> {
        if begun.thread == self.flow.thread() {
            return Ok(());
        }
        Err("The remote agent's task belongs to the thread that this one was forked from.".into())
    }

    /// Makes a request for as long as the remote may take to come back.
    async fn with_retries<T, F>(&self, request: impl Fn() -> F) -> Result<T, ToolError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let window = self.client.remote.reconnect_timeout;
        let deadline = Instant::now() + window.min(LONGEST_LIMIT);
        let result = retry(deadline, request).await;
        result.map_err(|failure| describe(&self.client, &failure))
    }
}

fn describe(client: &Client, failure: &Failure) -> ToolError {
    format!("The remote agent at {} {failure}.", client.remote.origin()).into()
}
