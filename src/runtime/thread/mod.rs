//! One awake conversation: holds its claim, queues its turns and supervises the agent that owns each.
//!
//! Its handlers wait for the store and for nothing else.

mod door;
mod hold;
mod owner;
mod requests;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use door::{Door, Screened};
use hold::Hold;
use owner::Active;
use ractor::{Actor, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};

use super::life::{Life, WeakLife};
use super::registry::{Listing, LiveActor};
use super::replay::History;
use super::restart::Departure;
use super::root::{Rest, RootMessage};
use super::shared::Shared;
use super::ticket::Ticket;
use crate::turn::{Decision, Id, Question};
use crate::util::lock;
use crate::{Error, Outcome, Status};

pub(super) enum ThreadMessage {
    Serve(Arc<Ticket>),
    Screened(Screened),
    /// The backoff after the death of this run's owner is over.
    Restart(Id),
    OutOfTime(Id),
}

#[cfg(feature = "cluster")]
impl ractor::Message for ThreadMessage {}

/// A thread's place under the root.
pub(super) struct Seat {
    pub(super) id: Arc<str>,
    pub(super) shared: Arc<Shared>,
    pub(super) root: ActorRef<RootMessage>,
    /// Tells a successor which run to carry on.
    pub(super) running: Arc<Mutex<Option<Id>>>,
}

struct ThreadActor {
    life: Life,
}

pub(super) struct ThreadState {
    seat: Seat,
    myself: ActorRef<ThreadMessage>,
    life: WeakLife,
    /// Present while there is work.
    hold: Option<Hold>,
    /// Its conversation is empty while an agent has it.
    history: History,
    /// The claim under which `history` was last brought up to date.
    history_epoch: Option<u64>,
    door: Door,
    queue: VecDeque<Turn>,
    /// Whether someone wants the queue worked off. Letters that a dead process left wait for that.
    driving: bool,
    /// Decisions in the inbox, until their run is taken up.
    decisions: HashMap<Id, Decision>,
    active: Option<Active>,
    /// Outcomes are held back until the claim is released, so that a caller who has one finds the thread free.
    outcomes: Vec<(Arc<Ticket>, Outcome)>,
    /// Whether its last run has ended and asked to leave nothing behind.
    disposable: bool,
    served: u64,
    _listing: Listing,
}

/// A run that has not begun.
struct Turn {
    run: Id,
    question: Question,
    tickets: Vec<Arc<Ticket>>,
}

pub(super) async fn spawn(seat: Seat, life: Life, restarts: usize) -> Result<ActorRef<ThreadMessage>, SpawnErr> {
    let root = seat.root.get_cell();
    Ok(Actor::spawn_linked(None, ThreadActor { life }, (seat, restarts), root).await?.0)
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for ThreadActor {
    type Msg = ThreadMessage;
    type State = ThreadState;
    type Arguments = (Seat, usize);

    async fn pre_start(
        &self,
        myself: ActorRef<ThreadMessage>,
        (seat, restarts): Self::Arguments,
    ) -> Result<ThreadState, ActorProcessingErr> {
        let actor = LiveActor { cell: myself.get_cell(), thread: seat.id.clone(), source: None, restarts };
        Ok(ThreadState {
            _listing: seat.shared.registry.list(actor),
            seat,
            myself,
            life: self.life.downgrade(),
            hold: None,
            history: History::default(),
            history_epoch: None,
            door: Door::default(),
            queue: VecDeque::new(),
            driving: false,
            decisions: HashMap::new(),
            active: None,
            outcomes: Vec::new(),
            disposable: false,
            served: 0,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<ThreadMessage>,
        message: ThreadMessage,
        state: &mut ThreadState,
    ) -> Result<(), ActorProcessingErr> {
        let result = match message {
            ThreadMessage::Serve(ticket) => {
                state.served += 1;
                state.serve(&ticket).await.inspect_err(|error| state.refuse(&ticket, error.clone()))
            }
            ThreadMessage::Screened(screened) => state.screened(screened).await,
            ThreadMessage::Restart(run) => state.restart_owner(&run).await,
            ThreadMessage::OutOfTime(run) => state.out_of_time(&run).await,
        };
        state.settle(result).await;
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<ThreadMessage>,
        event: SupervisionEvent,
        state: &mut ThreadState,
    ) -> Result<(), ActorProcessingErr> {
        if let Some(departure) = Departure::from_event(event) {
            let result = state.owner_left(departure).await;
            state.settle(result).await;
        }
        Ok(())
    }
}

impl ThreadState {
    pub(super) fn is_disposable(&self) -> bool {
        self.disposable
    }

    /// Ends every handler: starts what is due, or else lets go of the thread, and then tells the callers.
    async fn settle(&mut self, result: Result<(), Error>) {
        let result = if result.is_ok() { self.advance().await } else { result };
        if let Err(error) = result {
            self.abandon(&error);
        }
        let is_idle = self.active.is_none() && self.door.is_empty();
        if is_idle {
            self.release().await;
            lock(&self.seat.running).take();
        }
        for (ticket, outcome) in self.outcomes.drain(..) {
            ticket.finish(outcome);
        }
        if is_idle {
            let rest = match &self.history.conversation {
                _ if self.disposable => Rest::Delete,
                conversation if conversation.is_open() || conversation.turn_id().is_none() => Rest::Evict,
                _ => Rest::Linger,
            };
            self.seat.root.cast(RootMessage::Idle { actor: self.myself.get_id(), served: self.served, rest }).ok();
        }
    }

    async fn advance(&mut self) -> Result<(), Error> {
        self.open_door().await?;
        while self.active.is_none() && self.driving && !self.queue.is_empty() {
            if !self.make_way().await? {
                break;
            }
            if let Some(turn) = self.queue.pop_front() {
                self.begin(turn).await?;
            }
        }
        Ok(())
    }

    /// After a fault of the store nothing here can be trusted. What was committed can be resumed.
    fn abandon(&mut self, error: &Error) {
        let running = self.active.take().map(Active::abandon).unwrap_or_default();
        let queued: Vec<_> = self.queue.drain(..).flat_map(|turn| turn.tickets).collect();
        for ticket in running.into_iter().chain(queued).chain(self.door.drain(|_| true)) {
            self.refuse(&ticket, error.clone());
        }
        (self.history, self.history_epoch) = (History::default(), None);
    }

    fn refuse(&mut self, ticket: &Arc<Ticket>, error: Error) {
        self.conclude(ticket, Status::Failed { error });
    }

    fn conclude(&mut self, ticket: &Arc<Ticket>, status: Status) {
        self.outcomes.push((ticket.clone(), ticket.outcome(status)));
    }
}
