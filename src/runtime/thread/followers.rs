//! The tickets that follow a thread from its journal, until they have their outcomes or this node
//! gets the claim.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::view::View;
use super::{ThreadMessage, ThreadState};
use crate::runtime::alarm::Timer;
use crate::runtime::journal::MAIN;
use crate::runtime::lookout::Role;
use crate::runtime::replay;
use crate::runtime::ticket::{Command, Request};
use crate::runtime::untyped::{Id, Retype};
use crate::store::Sender;
use crate::turn::InboxItem;
use crate::util::new_id;
use crate::{Error, Event, EventKind, Status, StoreError};

/// How often followers look at a thread of which no signal comes.
const PERIOD: Duration = Duration::from_secs(1);
/// How often a thread that is to be handed over looks whether it can be.
const HANDOVER_PERIOD: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Guest {
    pub(super) view: View,
    /// What the view reads first is the past, and no news to anyone.
    has_looked: bool,
    followers: Vec<Follower>,
}

struct Follower {
    ticket: Arc<Request>,
    goal: Goal,
    has_sent_cancel: bool,
}

/// What a follower waits for.
#[derive(Clone)]
pub(super) enum Goal {
    /// Its run ends, or pauses.
    Rest,
    /// The same, once an order has moved the run or task with the log `host` on from the position
    /// `after`.
    Effect { host: Id, after: u64 },
    /// Nothing is left of these runs.
    End(Vec<Id>),
}

impl Guest {
    pub(super) fn tickets(&self) -> impl Iterator<Item = &Arc<Request>> {
        self.followers.iter().map(|follower| &follower.ticket)
    }
}

impl Follower {
    fn is_done(&self, view: &View) -> bool {
        let (run, conversation) = (self.ticket.run(), view.conversation());
        let is_reached = match &self.goal {
            Goal::End(runs) => {
                return view
                    .live_runs()
                    .all(|live| runs.iter().all(|run| **run != *live));
            }
            // Only the thread's holder can open it again.
            _ if matches!(self.ticket.command, Command::Resume)
                && conversation.turn_id() == Some(&run.retype()) =>
            {
                !conversation.may_reopen()
            }
            Goal::Rest => true,
            Goal::Effect { host, after } => {
                view.journal.position() > *after && (&**host == MAIN || view.task_rests(host))
            }
        };
        is_reached && view.run_rests(&run) && (!self.ticket.until_idle || view.is_idle())
    }

    fn task(&self) -> Option<Id> {
        if let Goal::Effect { host, .. } = &self.goal {
            Some(host.clone()).filter(|host| &**host != MAIN)
        } else {
            None
        }
    }

    /// Background tasks are heard by all whose runs have begun.
    fn hears(&self, event: &Event, view: &View) -> bool {
        let (run, is_for_all) = (
            self.ticket.run(),
            event
                .source
                .as_ref()
                .is_some_and(|source| source.background),
        );
        self.ticket.feed.is_listening()
            && (event.run == run || is_for_all && view.journal.has_begun(&run))
    }
}

impl ThreadState {
    pub(super) fn is_clustered(&self) -> bool {
        self.seat.shared.store.cluster().is_some()
    }

    /// Whether this node is one of those that carry on what others leave.
    pub(super) fn takes_over(&self) -> bool {
        self.is_clustered() && *self.seat.shared.role.borrow() != Role::Passive
    }

    pub(super) fn hands_over(&self) -> bool {
        self.is_clustered() && *self.seat.shared.role.borrow() == Role::HandingOver
    }

    pub(super) fn has_followers(&self) -> bool {
        self.guest
            .as_ref()
            .is_some_and(|guest| !guest.followers.is_empty())
    }

    pub(super) fn view(&mut self) -> &View {
        &self.guest.get_or_insert_default().view
    }

    /// Accepts the ticket, and lets it follow `run` unless its caller has gone.
    pub(super) fn trail(&mut self, ticket: &Arc<Request>, run: Id, goal: Goal) {
        self.trail_quietly(ticket, run, goal);
        ticket.accept();
        if ticket.is_enqueued() {
            self.stop_trailing(ticket);
            self.conclude(ticket, ticket.outcome(Status::Answered));
        }
    }

    pub(super) fn trail_quietly(&mut self, ticket: &Arc<Request>, run: Id, goal: Goal) {
        ticket.run.get_or_init(|| run);
        ticket.announce();
        self.guest.get_or_insert_default().followers.push(Follower {
            ticket: ticket.clone(),
            goal,
            has_sent_cancel: false,
        });
    }

    pub(super) fn stop_trailing(&mut self, ticket: &Arc<Request>) {
        self.guest.iter_mut().for_each(|guest| {
            guest
                .followers
                .retain(|other| !Arc::ptr_eq(&other.ticket, ticket))
        });
    }

    pub(super) async fn refresh_view(&mut self) -> Result<(), Error> {
        let (
            Guest {
                view,
                has_looked,
                followers,
            },
            shared,
        ) = (&mut **self.guest.get_or_insert_default(), &self.seat.shared);
        let events = view.refresh(&*shared.store, &self.seat.id).await?;
        for mut event in events.into_iter().filter(|_| *has_looked) {
            if let EventKind::ApprovalRequested { approval } = &mut event.kind {
                shared.reveal(approval);
            }
            let hearers = followers
                .iter()
                .filter(|follower| follower.hears(&event, view));
            hearers.for_each(|follower| follower.ticket.feed.push(event.clone()));
        }
        *has_looked = true;
        Ok(())
    }

    pub(super) async fn conclude_followers(&mut self) -> Result<(), Error> {
        while let Some(guest) = &self.guest
            && let Some(follower) = guest
                .followers
                .iter()
                .find(|follower| follower.is_done(&guest.view))
        {
            let (ticket, waited_for_task) = (follower.ticket.clone(), follower.task().is_some());
            // A turn that never began may be another user's than the approvals.
            let has_approvals = guest.view.journal.has_begun(&ticket.run())
                && guest.view.live_runs().next().is_some();
            let mut outcome = ticket.outcome(Status::Cancelled);
            if !matches!(follower.goal, Goal::End(_)) {
                outcome = replay::outcome(&*self.seat.shared.store, &self.seat.id, &ticket.run())
                    .await?
                    .unwrap_or(outcome);
                outcome.approvals = if has_approvals {
                    self.stored_approvals().await?
                } else {
                    Vec::new()
                };
                // It has moved on since the view was read, and there will be word of that.
                if outcome.status == Status::Waiting && outcome.approvals.is_empty() {
                    return Ok(());
                }
                ticket.wait_for_tasks(&mut outcome, waited_for_task);
            }
            self.stop_trailing(&ticket);
            self.conclude(&ticket, outcome);
        }
        Ok(())
    }

    /// Something has changed, or may have.
    pub(super) async fn on_changed(&mut self, at: Instant) -> Result<(), Error> {
        if self.looked.is_some_and(|looked| at < looked) {
            return Ok(());
        }
        (self.looked, self.next_look) = (Some(Instant::now()), None);
        if self.hold.is_some() {
            return self.collect().await;
        }
        self.send_cancels().await?;
        if self.has_followers() {
            self.refresh_view().await?;
            self.conclude_followers().await?;
        }
        if !self.has_followers() || self.hands_over() {
            return Ok(());
        }
        match self.claim(false).await {
            Err(Error::Busy { .. }) => Ok(()),
            claimed => claimed,
        }
    }

    /// A caller's cancel may have found the store down, and has no other way to fail than to be
    /// ignored.
    async fn send_cancels(&mut self) -> Result<(), Error> {
        let is_due = |follower: &&mut Follower| {
            follower.ticket.feed.is_cancelled() && !follower.has_sent_cancel
        };
        let due = self
            .guest
            .iter_mut()
            .flat_map(|guest| &mut guest.followers)
            .filter(is_due);
        let runs: Vec<_> = due.map(|follower| follower.ticket.run()).collect();
        if runs.is_empty() {
            return Ok(());
        }
        self.send(
            &new_id().into(),
            InboxItem::Cancel(runs.iter().map(|run| run.retype()).collect()),
            Sender::default(),
        )
        .await?;
        for follower in self.guest.iter_mut().flat_map(|guest| &mut guest.followers) {
            follower.has_sent_cancel |= runs.contains(&follower.ticket.run());
        }
        Ok(())
    }

    /// Sees to it that a lost signal only costs time.
    pub(super) fn plan_next_look(&mut self) {
        if self.door.is_empty() && !self.has_followers() {
            self.guest = None;
        }
        let next = match &self.hold {
            Some(_) => self
                .hands_over()
                .then_some((HANDOVER_PERIOD, ThreadMessage::HandOver)),
            None => self
                .has_followers()
                .then(|| (PERIOD, ThreadMessage::Changed(Instant::now() + PERIOD))),
        };
        self.next_look = next.map(|(period, message)| {
            self.next_look
                .take()
                .unwrap_or_else(|| Timer::set(&self.myself, period, message))
        });
    }

    /// With the claim, followers are served like any other tickets.
    pub(super) async fn welcome_followers(&mut self) -> Result<(), Error> {
        if self.has_followers() {
            self.refresh_view().await?;
            self.conclude_followers().await?;
        }
        while let Some(follower) = self
            .guest
            .as_ref()
            .and_then(|guest| guest.followers.first())
        {
            let (ticket, task) = (follower.ticket.clone(), follower.task());
            if matches!(follower.goal, Goal::End(_)) {
                self.conclude(&ticket, ticket.outcome(Status::Cancelled));
            } else if ticket.feed.is_cancelled() {
                self.cancel(&ticket, Some(&ticket.run())).await?;
            } else if task.is_some() {
                self.carry_on().await?;
                self.join(&ticket, &ticket.run(), task).await?;
            } else if !self.follow(&ticket, &ticket.run()).await? {
                // Another node has ended its run and deleted the thread.
                self.refuse(&ticket, StoreError::Fenced(self.seat.id.to_string()).into());
            }
            self.stop_trailing(&ticket);
        }
        self.guest = None;
        Ok(())
    }

    /// Not while a tool is at work, whose outcome would be unknown, nor before all that was asked
    /// for is stored. The answer on a throw-away thread is deleted with it, so its caller could
    /// not follow.
    fn can_hand_over(&self) -> bool {
        let tickets = self.audience.tickets();
        self.door.is_empty()
            && tickets
                .iter()
                .all(|ticket| ticket.feed.is_accepted() && !ticket.is_throwaway())
            && !self
                .active
                .as_ref()
                .is_some_and(|active| active.is_being_cancelled())
            && self.hold.as_ref().is_some_and(|hold| hold.journal.seal())
    }

    pub(super) async fn hand_over(&mut self) -> Result<(), Error> {
        self.next_look = None;
        if !self.can_hand_over() {
            return Ok(());
        }
        self.abandon(&StoreError::Fenced(self.seat.id.to_string()).into());
        // Before the release, so that followers miss nothing that the next holder does.
        if self.has_followers() {
            self.refresh_view().await
        } else {
            Ok(())
        }
    }
}
