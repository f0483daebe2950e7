//! What a thread's actor is to its thread, and the effects that a holder and a follower both have.

use super::context::ThreadContext;
use super::follower::Follower;
use super::holder::{Cache, Holder};
use super::requests::Requests;
use crate::id::{InboxId, RunId};
use crate::journal::{Commit, replay};
use crate::thread::{Rejection, Reply, RequestId, Spending, ThreadView};
use crate::turn::{FinishedRun, InboxItem, Notice};
use crate::{Error, Outcome, Status, StoreError};

pub(super) enum Mode {
    Idle(Option<Box<Cache>>),
    Holding(Box<Holder>),
    Following(Box<Follower>),
}

impl Mode {
    /// An idle actor has an empty view.
    pub(super) fn with_view<T>(&mut self, read: impl FnOnce(&mut ThreadView) -> T) -> T {
        match self {
            Self::Idle(_) => read(&mut ThreadView::default()),
            Self::Holding(holder) => read(&mut holder.claim.journal.view()),
            Self::Following(follower) => read(&mut follower.view),
        }
    }

    /// Makes sure that the view knows the run or signal with this id if it has left the inbox, however long ago.
    pub(super) async fn look_up(
        &mut self,
        thread: &ThreadContext,
        run: &RunId,
    ) -> Result<(), StoreError> {
        if !self.with_view(|view| view.knows(run))
            && let Some(record) = replay::departure(thread.store(), &thread.id, run).await?
        {
            self.with_view(|view| view.note_departure(&record));
        }
        Ok(())
    }

    pub(super) async fn post(&mut self, id: InboxId, item: InboxItem) -> Result<(), StoreError> {
        match self {
            Self::Idle(_) => unreachable!("only a holder or a follower is given commands"),
            Self::Holding(holder) => holder.claim.journal.post(id, item).await,
            Self::Following(follower) => follower.send(id, item).await,
        }
    }

    pub(super) async fn reject(
        &mut self,
        thread: &ThreadContext,
        rejection: Rejection,
        requests: &mut Requests,
    ) -> Result<(), StoreError> {
        let Rejection {
            run,
            turn,
            agent,
            ending,
            was_queued,
            requests: callers,
        } = rejection;
        let mut commit = if was_queued {
            Commit::dropping_turn(&run, &agent, ending.clone())
        } else {
            Commit::default()
        };
        let text = ending.text().unwrap_or_default().into();
        let mut finished =
            FinishedRun::new(thread.id.clone(), run, &turn.params, agent, text, ending);
        finished.set_usage(&Spending::of(&turn.expenses).by_agent);
        let notifier = &thread.runtime.notifier;
        match self {
            Self::Holding(holder) => {
                if turn.params.notifies_host || notifier.wants_finished_runs() {
                    commit.finished = Some(Box::new(finished.clone()));
                }
                if !commit.is_empty() {
                    holder.claim.journal.commit(commit).await?;
                }
            }
            // A follower can commit nothing, so this notice does not outlast a crash.
            _ => notifier.notify(Notice::Finished(Box::new(finished.clone()))),
        }
        for request in callers {
            requests.answer(request, finished.clone().into_outcome(), None);
        }
        Ok(())
    }

    pub(super) async fn reply(
        &mut self,
        thread: &ThreadContext,
        id: RequestId,
        reply: Reply,
        requests: &mut Requests,
    ) -> Result<(), StoreError> {
        let Some(request) = requests.get(id).cloned() else {
            return Ok(());
        };
        let (outcome, end) = match reply {
            Reply::Stored => (request.outcome(Status::Answered), None),
            Reply::Status(status) => (request.outcome(status), None),
            Reply::NotPending(wait, why) => {
                let is_late = replay::was_opened(thread.store(), &thread.id, &wait).await?;
                let error = if is_late {
                    let what = if wait.is_approval() {
                        "that call was decided"
                    } else {
                        "that wait has ended"
                    };
                    Error::Conflict(format!("{what} already, or its run has ended: {why}"))
                } else {
                    Error::NotFound(why)
                };
                (request.outcome(Status::Failed { error }), None)
            }
            Reply::Postponed => {
                let waits = self.with_view(|view| thread.runtime.waits(view));
                (request.outcome(Status::Waiting).with_waits(waits), None)
            }
            Reply::Outcome(run) => {
                let end = self
                    .with_view(|view| view.runs().extent(&run))
                    .map(|extent| extent.end);
                (self.outcome(thread, &run).await?, end)
            }
            Reply::OutcomeWithTasks(run) => {
                let mut outcome = self.outcome(thread, &run).await?;
                // A caller who waited for tasks is not done while one of them waits.
                if outcome.status == Status::Answered && !outcome.waits.is_empty() {
                    outcome.status = Status::Waiting;
                }
                (outcome, Some(self.with_view(|view| view.position())))
            }
            Reply::TasksCancelled(run) => {
                let outcome = Outcome {
                    status: Status::Cancelled,
                    ..self.outcome(thread, &run).await?
                };
                (outcome, Some(self.with_view(|view| view.position())))
            }
        };
        requests.answer(id, outcome, end);
        Ok(())
    }

    /// How `run` stands at the view's position.
    async fn outcome(
        &mut self,
        thread: &ThreadContext,
        run: &RunId,
    ) -> Result<Outcome, StoreError> {
        let (extent, position, waits) = self.with_view(|view| {
            (
                view.runs().extent(run),
                view.position(),
                thread.runtime.waits(view),
            )
        });
        let at_hand = match self {
            Self::Holding(holder) => holder.runs.outcome(run),
            _ => None,
        };
        let outcome = match (at_hand, extent) {
            (Some(outcome), _) => outcome,
            (None, Some(extent)) => {
                Box::pin(replay::run(
                    thread.store(),
                    &thread.id,
                    run,
                    extent.start,
                    position,
                ))
                .await?
                .0
            }
            (None, None) => Outcome::blank(&thread.id, run.as_str(), Status::Cancelled),
        };
        Ok(outcome.with_waits(waits))
    }
}
