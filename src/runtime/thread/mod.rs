//! One awake conversation: holds its claim, queues its turns and supervises the owner of each and
//! its background tasks. While another node holds the claim, it is a guest of the thread.
//!
//! Its handlers wait for the store and for nothing else.

mod cancel;
mod door;
mod followers;
mod guest;
mod hold;
mod inbox;
mod outcomes;
mod owner;
mod porter;
mod recovery;
mod requests;
mod tasks;
mod view;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use door::{Screened, ScreeningQueue};
use followers::{Goal, Guest};
use hold::{ClaimGuard, ReleaseMode};
use indexmap::IndexMap;
use outcomes::PendingOutcome;
use owner::Active;
use ractor::{Actor, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tasks::Tasks;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::alarm::Timer;
use super::audience::Subscribers;
use super::life::{DrainGuard, WeakDrainGuard};
use super::registry::{Activity, LiveActor, Registration};
use super::replay::History;
use super::restart::ChildExit;
use super::root::{Rest, RootMessage};
use super::scope::RunContext;
use super::shared::RuntimeContext;
use super::ticket::Request;
use crate::runtime::untyped::Id;
use crate::store::ThreadStatus;
use crate::turn::{CallResult, Decision, Ending, TaskCommand, TaskSpec, TurnRequest};
use crate::util::lock;
use crate::{Error, Outcome, StoreError};

pub(super) enum ThreadMessage {
    Serve(Arc<Request>),
    Screened(Box<Screened>),
    /// The backoff after the death of this run's owner is over.
    Restart(Id),
    OutOfTime(Id),
    StartTask(Box<TaskSpec>),
    Manage {
        call: Id,
        task: Id,
        order: TaskCommand,
        answer: oneshot::Sender<CallResult>,
    },
    RestartTask(Id),
    StopTask(Id, Ending),
    /// Another node may have changed the thread before this moment.
    Changed(Instant),
    /// It is time to see whether the thread can be handed over.
    HandOver,
    /// Unlike a stop, this waits its turn behind the tickets that were sent before it.
    ShutDown,
}

#[cfg(feature = "cluster")]
impl ractor::Message for ThreadMessage {}

/// A thread's place under the root.
pub(super) struct ThreadContext {
    pub(super) id: Arc<str>,
    pub(super) shared: Arc<RuntimeContext>,
    pub(super) root: ActorRef<RootMessage>,
    /// Tells a successor which run to carry on.
    pub(super) running: Arc<Mutex<Option<Id>>>,
}

struct ThreadActor {
    life: DrainGuard,
}

pub(super) struct ThreadState {
    seat: ThreadContext,
    myself: ActorRef<ThreadMessage>,
    life: WeakDrainGuard,
    /// Present while there is work.
    hold: Option<ClaimGuard>,
    /// Its conversation is empty while an agent has it.
    history: History,
    /// The claim under which `history` was last brought up to date.
    history_epoch: Option<u64>,
    door: ScreeningQueue,
    queue: VecDeque<Turn>,
    /// Whether someone wants the work to go on. The queue and the tasks that a dead process left
    /// wait for that.
    driving: bool,
    /// Decisions that were in the inbox when the thread was claimed.
    decisions: HashMap<Id, Decision>,
    /// The open run, and those whose tasks or outcomes are still about.
    scopes: IndexMap<Id, Arc<RunContext>>,
    active: Option<Active>,
    tasks: Tasks,
    audience: Arc<Subscribers>,
    /// Outcomes are held back until the claim is released, so that a caller who has one finds the
    /// thread free.
    outcomes: Vec<PendingOutcome>,
    /// What the root should do with it once it is idle.
    next_rest: Rest,
    /// Present while tickets are served without the claim.
    guest: Option<Box<Guest>>,
    /// When it last began to look at what other nodes have done.
    looked: Option<Instant>,
    next_look: Option<Timer>,
    closing: bool,
    served: u64,
    listing: Registration,
}

/// A run that has not begun.
#[derive(Clone)]
struct Turn {
    run: Id,
    question: TurnRequest,
    tickets: Vec<Arc<Request>>,
}

pub(super) async fn spawn(
    seat: ThreadContext,
    life: DrainGuard,
    restarts: usize,
) -> Result<ActorRef<ThreadMessage>, SpawnErr> {
    let root = seat.root.get_cell();
    Ok(
        Actor::spawn_linked(None, ThreadActor { life }, (seat, restarts), root)
            .await?
            .0,
    )
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for ThreadActor {
    type Msg = ThreadMessage;
    type State = Box<ThreadState>;
    type Arguments = (ThreadContext, usize);

    async fn pre_start(
        &self,
        myself: ActorRef<ThreadMessage>,
        (seat, restarts): Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        let actor = LiveActor {
            cell: myself.get_cell(),
            thread: seat.id.clone(),
            source: None,
            server: None,
            restarts,
            activity: Activity::Starting,
        };
        Ok(Box::new(ThreadState {
            listing: seat.shared.registry.list(actor),
            seat,
            myself,
            life: self.life.downgrade(),
            hold: None,
            history: History::default(),
            history_epoch: None,
            door: ScreeningQueue::default(),
            queue: VecDeque::new(),
            driving: false,
            decisions: HashMap::new(),
            scopes: IndexMap::new(),
            active: None,
            tasks: Tasks::default(),
            audience: Arc::default(),
            outcomes: Vec::new(),
            next_rest: Rest::Evict,
            guest: None,
            looked: None,
            next_look: None,
            closing: false,
            served: 0,
        }))
    }

    async fn handle(
        &self,
        _: ActorRef<ThreadMessage>,
        message: ThreadMessage,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        // Boxed, or an idle thread would keep room for all that it might ever do.
        let result = Box::pin(state.take(message)).await;
        Box::pin(state.settle(result)).await;
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<ThreadMessage>,
        event: SupervisionEvent,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let Some(departure) = ChildExit::from_event(event) {
            let is_owner = state
                .active
                .as_ref()
                .is_some_and(|active| active.is_owned_by(departure.actor));
            let result = if is_owner {
                Box::pin(state.owner_left(departure)).await
            } else {
                Box::pin(state.task_left(departure)).await
            };
            Box::pin(state.settle(result)).await;
        }
        Ok(())
    }
}

impl ThreadState {
    async fn take(&mut self, message: ThreadMessage) -> Result<(), Error> {
        match message {
            ThreadMessage::Serve(ticket) => {
                self.served += 1;
                self.serve(&ticket)
                    .await
                    .inspect_err(|error| self.refuse(&ticket, error.clone()))
            }
            ThreadMessage::Screened(screened) => self.screened(*screened).await,
            ThreadMessage::Restart(run) => self.restart_owner(&run).await,
            ThreadMessage::OutOfTime(run) => self.out_of_time(&run).await,
            ThreadMessage::StartTask(assignment) => self.adopt(*assignment).await,
            ThreadMessage::Manage {
                call,
                task,
                order,
                answer,
            } => self.manage(call, task, order, answer).await,
            ThreadMessage::RestartTask(task) => self.restart_task(&task).await,
            ThreadMessage::StopTask(task, ending) => self.stop_task(&task, ending).await,
            ThreadMessage::Changed(at) => Box::pin(self.on_changed(at)).await,
            ThreadMessage::HandOver => Box::pin(self.hand_over()).await,
            ThreadMessage::ShutDown => {
                self.closing = true;
                Ok(())
            }
        }
    }

    /// Ends every handler: starts what is due, or else lets go of the thread, and then tells the
    /// callers.
    async fn settle(&mut self, result: Result<(), Error>) {
        let result = if result.is_ok() && !self.closing {
            self.advance().await
        } else {
            result
        };
        if let Err(error) = result {
            self.abandon(&error);
        }
        let is_idle = self.active.is_none() && self.door.is_empty() && !self.tasks.any_working();
        self.listing.show(if is_idle {
            Activity::Idle
        } else {
            Activity::Working
        });
        let mut outcomes = self.due_outcomes(is_idle);
        if is_idle {
            self.rest(&mut outcomes).await;
        } else {
            self.forget_scopes();
        }
        for (ticket, outcome) in outcomes {
            ticket.finish(outcome);
        }
        self.audience.forget_finished();
        self.plan_next_look();
        // A run that was cancelled must not look interrupted, or it would be resumed.
        if self.closing && !self.active.as_ref().is_some_and(Active::is_being_cancelled) {
            self.myself.stop(None);
        }
        if is_idle && !self.has_followers() {
            let idle = RootMessage::Idle {
                actor: self.myself.get_id(),
                served: self.served,
                rest: self.next_rest,
            };
            self.seat.root.cast(idle).ok();
        }
    }

    async fn rest(&mut self, outcomes: &mut Vec<(Arc<Request>, Outcome)>) {
        if self.hold.is_some() {
            // Unknown after a fault, and then left as the store has it.
            let (status, conversation) = (
                self.history_epoch.map(|_| self.status()),
                &self.history.conversation,
            );
            let is_over = status == Some(ThreadStatus::Idle);
            if is_over && conversation.params().is_some_and(|params| params.throwaway) {
                // Nobody will ask on it again, so its caller need not wait. A successor would find
                // no records.
                outcomes
                    .drain(..)
                    .for_each(|(ticket, outcome)| ticket.finish(outcome));
                lock(&self.seat.running).take();
                (self.history_epoch, self.next_rest) = (None, Rest::Evict);
                return self.release(ReleaseMode::Discard).await;
            }
            self.next_rest = if is_over && conversation.turn_id().is_some() {
                Rest::Linger
            } else {
                Rest::Evict
            };
            self.release(ReleaseMode::Keep(status)).await;
        }
        lock(&self.seat.running).take();
    }

    async fn advance(&mut self) -> Result<(), Error> {
        self.open_door().await?;
        while self.active.is_none() && self.driving && !self.queue.is_empty() {
            if let Some(turn) = self.queue.iter().find(|turn| self.intrudes(&turn.question)) {
                Box::pin(self.turn_intruder_away(turn.clone())).await?;
                continue;
            }
            if self.waits_for_operator() {
                self.postpone_queue();
                break;
            }
            self.supersede().await?;
            if let Some(turn) = self.queue.pop_front() {
                self.begin(turn).await?;
            }
        }
        if self.driving && self.tasks.any_dormant() {
            let mut running = lock(&self.seat.running);
            *running = running
                .take()
                .or_else(|| self.history.conversation.turn_id().cloned().map(Id::from));
        }
        if self.driving {
            self.launch_tasks().await
        } else {
            Ok(())
        }
    }

    /// After a fault of the store nothing here can be trusted. What was committed can be resumed,
    /// and among several nodes will be, so there the callers of accepted runs go on waiting.
    fn abandon(&mut self, error: &Error) {
        self.active.take().into_iter().for_each(Active::abandon);
        self.tasks.abandon();
        let door = std::mem::take(&mut self.door);
        let waiting: Vec<_> = self
            .queue
            .iter()
            .chain(door.turns())
            .flat_map(|turn| turn.tickets.clone())
            .collect();
        let goes_on = self.is_clustered()
            && matches!(
                error,
                Error::Store(StoreError::Fenced(_) | StoreError::Unavailable(_))
            );
        let audience = std::mem::take(&mut self.audience).tickets();
        let followers = self
            .guest
            .take_if(|_| !goes_on)
            .into_iter()
            .flat_map(|guest| Vec::from_iter(guest.tickets().cloned()));
        for ticket in waiting.into_iter().chain(audience).chain(followers) {
            if goes_on && ticket.may_follow() {
                self.outcomes
                    .retain(|held| !Arc::ptr_eq(&held.ticket, &ticket));
                self.stop_trailing(&ticket);
                self.trail(&ticket, ticket.run(), Goal::Rest);
            } else {
                self.refuse(&ticket, error.clone());
            }
        }
        // With no history, nothing may begin before the claim is released.
        (self.history, self.history_epoch, self.driving) = (History::default(), None, false);
        self.queue.clear();
    }
}
