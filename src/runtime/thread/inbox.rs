//! Reads a held thread's letters: all of them with the claim, and then those that other nodes send.

use std::sync::Arc;
use std::time::Duration;

use super::{ThreadState, Turn};
use crate::runtime::feed::Subscription;
use crate::runtime::journal::{Commit, INBOX, MAIN, retry_store};
use crate::runtime::replay;
use crate::runtime::ticket::{Command, Request};
use crate::runtime::untyped::{Id, Retype, run_of};
use crate::turn::{CallCommand, Decision, Ending, InboxItem, TurnRequest};
use crate::{Error, StoreError, store};

pub(super) fn decode(
    thread: &str,
    letters: Vec<store::Letter>,
) -> Result<Vec<(Id, InboxItem)>, StoreError> {
    let decode = |store::Letter { id, body, .. }| match InboxItem::decode(&body) {
        Ok(letter) => Ok((id, letter)),
        Err(fault) => Err(StoreError::Damaged(format!(
            "the letter `{id}` of thread `{thread}` is unreadable: {fault}"
        ))),
    };
    letters.into_iter().map(decode).collect()
}

impl ThreadState {
    /// Learns what the thread had been doing, and what has come for it since.
    pub(super) async fn read_inbox(&mut self, inbox: Vec<store::Letter>) -> Result<(), Error> {
        let letters = self.unseen(inbox)?;
        // The ledgers need the decisions, and the tasks the results.
        for (id, letter) in &letters {
            match letter {
                InboxItem::Decision(decision) => {
                    drop(self.decisions.insert(id.clone(), decision.clone()))
                }
                InboxItem::Message(mail) => {
                    self.hold()?.journal.hold_mail(id.clone(), mail.clone())
                }
                _ => {}
            }
        }
        let conversation = &self.history.conversation;
        if let Some(run) = conversation.turn_id().filter(|_| conversation.is_open()) {
            self.load_scope(
                run.retype(),
                conversation.params().cloned().unwrap_or_default(),
            )
            .await?;
        }
        self.sync_tasks().await?;
        if letters.is_empty() {
            Ok(())
        } else {
            Box::pin(self.take_letters(letters, false)).await
        }
    }

    /// Acts on the letters that other nodes have sent.
    pub(super) async fn collect(&mut self) -> Result<(), Error> {
        let (store, thread) = (self.seat.shared.store.clone(), self.seat.id.clone());
        let (Some(cluster), Some(hold)) = (store.cluster(), &self.hold) else {
            return Ok(());
        };
        let epoch = hold.journal.epoch();
        let letters = retry_store(|| cluster.collect(&thread, epoch)).await?;
        let letters = self.unseen(letters)?;
        self.take_letters(letters, true).await
    }

    fn unseen(
        &mut self,
        mut letters: Vec<store::Letter>,
    ) -> Result<Vec<(Id, InboxItem)>, StoreError> {
        if let Some(hold) = &mut self.hold {
            letters.retain(|letter| hold.seen.insert(letter.id.clone()));
        }
        decode(&self.seat.id, letters)
    }

    /// Those that came with the claim are no reason to carry the thread's work on, and new ones
    /// are.
    async fn take_letters(
        &mut self,
        letters: Vec<(Id, InboxItem)>,
        are_new: bool,
    ) -> Result<(), Error> {
        let (mut discarded, mut calls, mut has_turns) = (Vec::new(), Vec::new(), false);
        for (id, letter) in letters {
            match letter {
                _ if self.is_stale(&id, &letter).await? => discarded.push(id),
                InboxItem::Ask(question) => has_turns |= self.take_turn(id, question).await?,
                InboxItem::Decision(decision) if are_new => {
                    calls.push((id, CallCommand::Decide(decision)))
                }
                InboxItem::Message(mail) if are_new => self.hold()?.journal.hold_mail(id, mail),
                InboxItem::Decision(_) | InboxItem::Message(_) => {}
                // It stays until it is stale, so that the cancel outlasts a crash.
                InboxItem::Cancel(runs) => {
                    for run in runs {
                        self.cancel(&self.errand(Command::CancelId(run.retype())), Some(&run))
                            .await?;
                    }
                }
                InboxItem::CancelCall(call) => {
                    calls.push((call.retype(), CallCommand::Cancel));
                    discarded.push(id);
                }
            }
        }
        for (call, order) in calls {
            self.carry_out(&call, order).await?;
        }
        if has_turns && are_new {
            self.carry_on().await?;
        }
        if discarded.is_empty() {
            return Ok(());
        }
        let writing = Commit {
            discarded,
            ..Commit::default()
        };
        self.write(|journal| async move {
            journal
                .append(&INBOX.into(), writing, Duration::ZERO)
                .await
                .map(drop)
        })
        .await
    }

    async fn is_stale(&mut self, id: &Id, letter: &InboxItem) -> Result<bool, Error> {
        Ok(match letter {
            // It was sent again under its key. While that run is at work, it may not have committed
            // yet.
            InboxItem::Ask(_) if self.history.runs.contains_key(id) => self
                .active
                .as_ref()
                .is_none_or(|active| active.scope.run() != id),
            InboxItem::Ask(_) if !self.is_clustered() => false,
            InboxItem::Ask(_) => replay::abandoned(&*self.seat.shared.store, &self.seat.id, id)
                .await?
                .is_some(),
            InboxItem::Message(mail) if &*mail.to == MAIN => {
                self.history.conversation.has_read(&id.retype())
            }
            InboxItem::Message(mail) => self.host_of(&mail.to).is_none(),
            InboxItem::Decision(_) => self.host_of(id).is_none(),
            InboxItem::CancelCall(call) => self.host_of(call).is_none(),
            InboxItem::Cancel(runs) => !runs.iter().any(|run| {
                self.is_queued(&run.retype())
                    || self.host_of(run).is_some()
                    || self.tasks.open().any(|task| run_of(task) == &**run)
            }),
        })
    }

    /// Queues a turn, unless the thread has it already.
    async fn take_turn(&mut self, run: Id, mut question: TurnRequest) -> Result<bool, Error> {
        if self.is_queued(&run) || self.history.runs.contains_key(&run) {
            return Ok(false);
        }
        question.replaces &= !self.waits_for_operator() && !self.intrudes(&question);
        if question.replaces {
            self.drop_turns(&|_| true, false).await?;
            self.halt(Ending::Superseded).await?;
        }
        self.queue.push_back(Turn {
            run,
            question,
            tickets: Vec::new(),
        });
        Ok(true)
    }

    /// Whether another node's decision on `call` was in the inbox first.
    pub(super) async fn is_overruled(
        &mut self,
        call: &Id,
        decision: &Decision,
    ) -> Result<bool, Error> {
        if !self.is_clustered() {
            return Ok(false);
        }
        let inbox = decode(
            &self.seat.id,
            retry_store(|| self.seat.shared.store.inbox(&self.seat.id)).await?,
        )?;
        Ok(inbox.iter().any(|(id, letter)| {
            id == call && matches!(letter, InboxItem::Decision(first) if first != decision)
        }))
    }

    /// A ticket that nobody waits for.
    fn errand(&self, command: Command) -> Arc<Request> {
        Request::new(
            self.seat.id.clone(),
            None,
            command,
            Subscription::new(None),
            false,
        )
    }
}
