//! Carries on a run that waits for its client: for the results of its tools, or for an answer.
//!
//! A client is given a *reference* for each such wait, and sends it back: as a call's id, or as the
//! mark of a question. It names the thread too, so the server keeps nothing in memory.

use indexmap::IndexMap;

use crate::server::chat_messages::{Chat, ChatMessage};
use crate::server::error::ApiError;
use crate::server::follow::CancelOnDrop;
use crate::server::waits::latest_run_last;
use crate::server::{Caller, Server};
use crate::util::digest;
use crate::{Ask, Error, RunStatus, Thread, Usage, Wait, WaitKind};

/// It has 40 characters, which is the most that OpenAI takes if a chat goes on there.
pub(super) fn reference(thread: &str, wait: &str) -> String {
    format!("{thread}_{:.7}", digest(wait.as_bytes()))
}

/// The thread that a reference names. `None` if the text is another server's id.
pub(super) fn thread_in(reference: &str) -> Option<&str> {
    let (thread, _) = reference.split_once('_')?;
    let is_ours = thread.len() == 32 && thread.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_ours.then_some(thread)
}

/// A run that a request has begun or carried on.
pub(super) struct Started {
    pub(super) run: CancelOnDrop,
    pub(super) thread: String,
    pub(super) before: Before,
    /// The last wait that the request has ended, if it has ended any.
    pub(super) wait: Option<String>,
}

/// What earlier replies have told the client of a run.
#[derive(Default)]
pub(super) struct Before {
    pub(super) usage: Usage,
    pub(super) text: String,
    /// Why the request's answer was not taken, if the question is asked again.
    pub(super) fault: Option<String>,
}

impl Started {
    pub(super) async fn ask(ask: Ask) -> Result<Self, Error> {
        let run = ask.stream();
        Ok(Self {
            thread: run.thread().id().into(),
            run: CancelOnDrop::accepted(run).await?,
            before: Before::default(),
            wait: None,
        })
    }
}

/// What a client's last messages say to a run that waits.
pub(super) enum Continuation {
    Results {
        /// By the references of their calls, newest first.
        results: IndexMap<String, String>,
        /// The user's messages that come with them. Chat programs put a result's images in one.
        said: Vec<ChatMessage>,
    },
    Answer {
        question: String,
        text: String,
    },
}

impl Continuation {
    /// `None` unless `messages` end with results and what the user adds to them, or with a question
    /// and its answer.
    pub(super) fn find(messages: &[ChatMessage]) -> Option<Self> {
        let is_from_client = |it: &ChatMessage| it.role == "user" || it.is_instruction();
        let newest = messages.iter().rposition(|it| !is_from_client(it))?;
        if messages[newest].role == "tool" {
            let prompt = messages[..newest].iter().rposition(|it| it.role == "user");
            return Some(Self::results(&messages[prompt.map_or(0, |at| at + 1)..]));
        }
        let mut spoken = messages.iter().rev().filter(|it| !it.is_instruction());
        let last = spoken.clone().next()?;
        let question = spoken.nth(1).filter(|it| it.role == "assistant")?.mark()?;
        (last.role == "user" && last.is_only_text()).then(|| Self::Answer {
            question: question.into(),
            text: without_documents(&last.text()).into(),
        })
    }

    pub(super) fn results(messages: &[ChatMessage]) -> Self {
        let result = |it: &ChatMessage| Some((it.tool_call_id.as_str()?.into(), it.text()));
        let said = messages.iter().filter(|it| it.role == "user");
        Self::Results {
            results: messages.iter().rev().filter_map(result).collect(),
            said: said.cloned().collect(),
        }
    }

    fn thread(&self) -> Option<&str> {
        match self {
            Self::Results { results, .. } => results.keys().find_map(|call| thread_in(call)),
            Self::Answer { question, .. } => thread_in(question),
        }
    }

    /// The run that it is for, if that still waits for it and is the caller's and `user`'s.
    pub(super) async fn find_run(
        &self,
        server: &Server,
        caller: &Caller,
        user: Option<&str>,
    ) -> Result<Option<Paused>, ApiError> {
        let Some(thread) = self.thread() else {
            return Ok(None);
        };
        match server.find_thread(caller, thread).await {
            Ok(Some(info)) if user.is_none() || user == info.user.as_deref() => {}
            Err(error) if error.status().is_server_error() => return Err(error),
            _ => return Ok(None),
        }
        let paused = Paused::find(server, thread, |wait, _| reference(thread, wait)).await?;
        Ok(paused.filter(|paused| !paused.answers(self).is_empty()))
    }
}

/// What the user has typed. While a chat has a document, Open WebUI puts a prompt and passages of that
/// before each message.
fn without_documents(message: &str) -> &str {
    let parts = message.rsplit_once("</context>\n\n");
    match parts.filter(|_| message.starts_with("### Task:")) {
        Some((_, typed)) => typed,
        None => message,
    }
}

/// A run that waits.
pub(super) struct Paused {
    pub(super) thread: Thread,
    run: String,
    /// The thread's pending waits, each with the reference by which the client knows it.
    waits: Vec<(String, Wait)>,
    usage: Usage,
    text: String,
}

impl Paused {
    /// `reference` is given a wait's id, and that of its run.
    pub(super) async fn find(
        server: &Server,
        thread: &str,
        reference: impl Fn(&str, &str) -> String,
    ) -> Result<Option<Self>, Error> {
        let threads = server.runtime.threads();
        let pending = latest_run_last(&threads, thread).await?;
        let Some(run) = pending.last().map(|last| last.run.clone()) else {
            return Ok(None);
        };
        let (usage, text) = match threads.run_status(thread, &run).await? {
            RunStatus::Finished(outcome) if outcome.status != crate::Status::Waiting => {
                return Ok(None);
            }
            RunStatus::Finished(outcome) => (outcome.usage, outcome.text),
            _ => Default::default(),
        };
        let waits = pending.into_iter();
        Ok(Some(Self {
            thread: server.runtime.thread(thread),
            run,
            waits: waits
                .map(|it| (reference(&it.wait.id, &it.run), it.wait))
                .collect(),
            usage,
            text,
        }))
    }

    /// The reference of the question that a reply asks, if it asks one.
    pub(super) fn question(&self) -> Option<&str> {
        let shown = super::reply::shown_wait(self.waits.iter().map(|(_, wait)| wait))?;
        let (reference, _) = self.waits.iter().find(|(_, wait)| wait.id == shown.id)?;
        matches!(shown.kind, WaitKind::Question { .. }).then_some(reference)
    }

    /// The waits that `continuation` ends, each with its value.
    fn answers<'a>(&'a self, continuation: &'a Continuation) -> Vec<(&'a Wait, &'a str)> {
        let answer = |(reference, wait): &'a (String, Wait)| {
            let value = match continuation {
                Continuation::Results { results, .. } if wait.is_client_call() => {
                    results.get(reference)?
                }
                Continuation::Answer { question, text }
                    if question == reference && matches!(wait.kind, WaitKind::Question { .. }) =>
                {
                    text
                }
                _ => return None,
            };
            Some((wait, value.as_str()))
        };
        self.waits.iter().filter_map(answer).collect()
    }

    /// Fails unless `continuation` has the results of all calls, if it has any.
    fn check(&self, continuation: &Continuation) -> Result<(), ApiError> {
        if let Continuation::Results { results, .. } = continuation {
            for (call, wait) in &self.waits {
                if wait.is_client_call() && !results.contains_key(call) {
                    return Err(ApiError::input(format!("the call `{call}` has no result")));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn carry_on(
        &self,
        caller: &Caller,
        continuation: &Continuation,
    ) -> Result<Started, ApiError> {
        self.check(continuation)?;
        let answers = self.answers(continuation);
        // The model goes on only after the last of them, so that one's run has all that it says.
        let (last, others) = answers.split_last().ok_or_else(no_such_call)?;
        if let Continuation::Results { said, .. } = continuation
            && !said.is_empty()
        {
            Chat::merge(said)?.into_steer(&self.thread).await?;
        }
        let send = |(wait, value): &(&Wait, &str)| {
            let answer = self.thread.answer(&wait.id, value).as_asker();
            caller.sign(answer).stream()
        };
        for answer in others {
            send(answer).accepted().await?;
        }
        Ok(Started {
            wait: Some(last.0.id.clone()),
            ..self.started(CancelOnDrop::accepted(send(last)).await?, None)
        })
    }

    /// Has the question asked again, since its answer was not taken.
    pub(super) async fn ask_again(&self, fault: &str) -> Result<Started, ApiError> {
        let mut fault = fault.to_owned();
        // A wait's id means nothing to someone in a chat.
        for (_, wait) in &self.waits {
            fault = fault.replace(&format!(" to `{}`", wait.id), "");
        }
        let run = CancelOnDrop::accepted(self.thread.attach(&self.run)).await?;
        Ok(self.started(run, Some(fault)))
    }

    /// Ends the question without an answer, and tells the agent what the user has said instead.
    pub(super) async fn decline(
        &self,
        caller: &Caller,
        continuation: &Continuation,
    ) -> Result<Started, ApiError> {
        let (wait, text) = self.answers(continuation).pop().ok_or_else(no_such_call)?;
        let refusal = self.thread.reject(&wait.id, text).as_asker();
        let run = caller.sign(refusal).stream();
        Ok(self.started(CancelOnDrop::accepted(run).await?, None))
    }

    fn started(&self, run: CancelOnDrop, fault: Option<String>) -> Started {
        Started {
            run,
            thread: self.thread.id().into(),
            before: Before {
                usage: self.usage,
                text: self.text.clone(),
                fault,
            },
            wait: None,
        }
    }
}

pub(super) fn no_such_call() -> ApiError {
    ApiError::input("no call waits for any of these results")
}
