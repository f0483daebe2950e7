//! The caller's end of a conversation.

use std::sync::Arc;

use serde_json::Value;
use tracing::Span;

use super::feed::Subscription;
use super::root::RootMessage;
use super::shared::RuntimeContext;
use super::ticket::{Command, Purpose, Request};
use super::{Ask, Decide, Run, Runtime, Snapshot, Steer};
use crate::runtime::untyped::Id;
use crate::telemetry::{link, spans};
use crate::turn::{CallCommand, Verdict};
use crate::{Approval, Error};

const MAX_ID_BYTES: usize = 256;

/// One conversation. Its turns run one after another, and different threads run in parallel.
///
/// This is only a name for it, and cheap to clone: its actor wakes when there is work.
#[derive(Debug, Clone)]
pub struct Thread {
    runtime: Runtime,
    id: Arc<str>,
    until_idle: bool,
}

impl Thread {
    pub(super) fn new(runtime: Runtime, id: Arc<str>) -> Self {
        Self {
            runtime,
            id,
            until_idle: false,
        }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Makes the runs of this handle end only when nothing is at work on the thread, background
    /// tasks included.
    ///
    /// Their usage then includes their tasks', and their status is
    /// [waiting](crate::Status::Waiting) if a task waits for approval.
    #[must_use]
    pub fn until_idle(self) -> Self {
        Self {
            until_idle: true,
            ..self
        }
    }

    /// A message to the thread's owner. It queues behind a turn at work, and takes the place of one
    /// that was interrupted or waits for approval. A runtime that [takes
    /// over](Runtime::resume_interrupted) from other nodes carries an interrupted one on first.
    pub fn ask(&self, prompt: impl Into<String>) -> Ask {
        Ask::new(self.clone(), prompt.into(), false)
    }

    /// Carries the latest run and the background tasks on from their last steps, even if they are
    /// parked, or if a model's failure ended the run. If it ended otherwise or still waits,
    /// this gives that outcome.
    pub fn resume(&self) -> Run {
        self.submit(None, Ok(Command::Resume), true)
    }

    /// Follows the run with this id from now on, or gives its outcome if it has one. An interrupted
    /// run is carried on.
    pub fn attach(&self, run: &str) -> Run {
        self.submit(Some(run.into()), Ok(Command::Attach), true)
    }

    /// A message to an agent at work, which reads it before its next model call, and does not
    /// answer before it has.
    pub fn steer(&self, message: impl Into<String>) -> Steer {
        Steer::new(self.ask(message))
    }

    /// Cancels one subagent, background task or tool call, by its
    /// [invocation](crate::Source::invocation) or call id. Its caller is told so and carries
    /// on, which the run that this gives follows.
    pub fn cancel_call(&self, id: &str) -> Run {
        self.submit(
            None,
            Ok(Command::CallCommand(id.into(), CallCommand::Cancel)),
            true,
        )
    }

    /// Lets the call that waits under this id run.
    pub fn approve(&self, approval: &str) -> Decide {
        Decide::new(self.clone(), approval, Verdict::Approved)
    }

    /// Refuses the call that waits under this id. The model reads `reason`, which may be empty.
    pub fn reject(&self, approval: &str, reason: &str) -> Decide {
        let reason = (!reason.trim().is_empty()).then(|| reason.to_owned());
        Decide::new(self.clone(), approval, Verdict::Rejected { reason })
    }

    /// Cancels the run that is at work, waits or was interrupted, all that are queued and all
    /// background tasks. Returns when that is stored.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.submit(None, Ok(Command::CancelAll), false)
            .await
            .map(drop)
    }

    /// Like [`cancel`](Self::cancel), for one run and the tasks that it began. One that has ended
    /// stays as it is.
    pub async fn cancel_run(&self, run: &str) -> Result<(), Error> {
        self.submit(None, Ok(Command::CancelId(run.into())), false)
            .await
            .map(drop)
    }

    /// [Reads](crate::Threads::read) what has been committed, without waking the thread.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        self.runtime.threads().read(&self.id).await
    }

    /// The approvals that are pending in it, without waking it.
    pub async fn approvals(&self) -> Result<Vec<Approval>, Error> {
        Ok(self
            .runtime
            .threads()
            .approvals_of(&self.id)
            .await?
            .into_iter()
            .map(|pending| pending.approval)
            .collect())
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.shared().detach(work);
    }

    pub(super) fn renamed(&self, id: &str) -> Self {
        Self {
            id: id.into(),
            ..self.clone()
        }
    }

    pub(super) fn is_reported(&self) -> bool {
        self.shared().notifier.is_some()
    }

    pub(crate) fn is_clustered(&self) -> bool {
        self.shared().store.cluster().is_some()
    }

    fn shared(&self) -> &RuntimeContext {
        &self.runtime.0.shared
    }

    /// Admits a request and sends it. A refusal is the outcome of the run that this gives.
    pub(super) fn submit(
        &self,
        run: Option<Id>,
        command: Result<Command, Error>,
        listening: bool,
    ) -> Run {
        let limits = &self.shared().limits;
        let feed = Subscription::new(listening.then_some(limits.event_bytes));
        let ticket = |command| {
            Request::new(
                self.id.clone(),
                run.clone(),
                command,
                feed.clone(),
                self.until_idle,
            )
        };
        let is_enqueued = matches!(command, Ok(Command::Say { enqueued: true, .. }));
        let room = if is_enqueued {
            &self.shared().enqueue_permits
        } else {
            &self.shared().admissions
        };
        // A cancel frees room, so it needs none.
        let admit = |command| match command {
            Command::CancelRun(_) | Command::CancelId(_) | Command::CancelAll => {
                Ok((command, None))
            }
            Command::Say {
                purpose: Purpose::Turn(_),
                ..
            } if !self.runtime.is_ready() => Err(Error::ShutDown),
            _ => match room.clone().try_acquire_owned() {
                Ok(permit) => Ok((command, Some(permit))),
                Err(_) => Err(Error::Overloaded { limit: limits.runs }),
            },
        };
        match check_id("thread", &self.id).and(command).and_then(admit) {
            Ok((mut command, permit)) => {
                let span = self.span_for(&mut command, run.as_deref().unwrap_or_default());
                let ticket = ticket(command);
                ticket.swap_span(span);
                permit.into_iter().for_each(|permit| ticket.admit(permit));
                self.runtime.0.root.cast(RootMessage::Serve(ticket)).ok();
            }
            Err(refusal) => ticket(Command::Resume).fail(refusal),
        }
        Run::new(self.clone(), run, feed)
    }

    /// A turn's span begins here, so that it covers the guardrails and the queue.
    fn span_for(&self, command: &mut Command, run: &str) -> Span {
        let Command::Say {
            params,
            purpose: Purpose::Turn(_),
            ..
        } = command
        else {
            return Span::current();
        };
        let span = spans::run(
            &Span::current(),
            self.shared().team.entry.name(),
            &self.id,
            run,
        );
        params.trace = link::stored(&span).map(Into::into);
        span
    }

    pub(super) fn check_agent(&self, agent: &str) -> Result<(), Error> {
        self.shared().team.check_name(agent)
    }

    pub(super) fn check_size(&self, what: &str, bytes: usize) -> Result<(), Error> {
        let limit = self.shared().limits.prompt_bytes;
        if bytes > limit {
            Err(Error::Input(format!(
                "{what} has {bytes} bytes, and the limit is {limit}"
            )))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_attachments<'a>(
        &self,
        attachments: impl Iterator<Item = &'a crate::Attachment>,
    ) -> Result<(), Error> {
        match (
            attachments.map(crate::Attachment::size).sum::<usize>(),
            self.shared().limits.attachment_bytes,
        ) {
            (bytes, limit) if bytes > limit => Err(Error::Input(format!(
                "the attachments have {bytes} bytes, and the limit is {limit}"
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn check_value(
        &self,
        what: &str,
        value: Result<Value, String>,
    ) -> Result<Value, Error> {
        let value =
            value.map_err(|fault| Error::Input(format!("{what} cannot be kept: {fault}")))?;
        self.check_size(
            what,
            if value.is_null() {
                0
            } else {
                value.to_string().len()
            },
        )
        .map(|()| value)
    }
}

pub(super) fn check_id(kind: &str, id: &str) -> Result<(), Error> {
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        let rule =
            format!("not blank, at most {MAX_ID_BYTES} bytes long and free of control characters");
        return Err(Error::Input(format!("a {kind} id must be {rule}")));
    }
    Ok(())
}
