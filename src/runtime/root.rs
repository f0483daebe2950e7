//! The top of the tree: wakes threads, restarts them and the connections, and evicts the idle ones.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::time::Instant;

use super::alarm::Timer;
use super::connections::Connections;
use super::feed::Subscription;
use super::life::{DrainGuard, Drained};
use super::lookout::watch_cluster;
use super::restart::{ChildExit, Restarts};
use super::shared::{OwnedTask, RuntimeContext};
use super::thread::{self, ThreadContext, ThreadMessage, ThreadState};
use super::ticket::{Command, Request};
use crate::Error;
use crate::runtime::untyped::Id;
use crate::util::lock;

pub(super) enum RootMessage {
    Serve(Arc<Request>),
    /// The thread has nothing to do after the first `served` tickets that its actor was sent.
    Idle {
        actor: ActorId,
        served: u64,
        rest: Rest,
    },
    /// Nothing is left of the thread's last actor.
    Gone(Arc<str>),
    /// The connection on this line is to be opened.
    Reconnect(usize),
    Sweep,
    /// Another node may have changed this thread, or any.
    Changed(Option<Arc<str>>),
    /// Stop when nothing is at work any more.
    Drain,
    ShutDown,
}

#[cfg(feature = "cluster")]
impl ractor::Message for RootMessage {}

/// What to do with an idle thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    /// Keep its actor for a while, since the next turn may come soon.
    Linger,
    Evict,
}

/// It keeps its state itself. ractor would hand that to the host's supervisor, and with it tasks
/// that a shutdown waits for.
struct Root {
    state: tokio::sync::Mutex<RootState>,
    life: DrainGuard,
}

struct RootState {
    shared: Arc<RuntimeContext>,
    threads: HashMap<Arc<str>, Slot>,
    by_actor: HashMap<ActorId, Arc<str>>,
    /// Actors in the order in which they fell idle, with the number of tickets that each had
    /// served by then.
    idle: VecDeque<(Instant, ActorId, u64)>,
    sweep: Option<Timer>,
    connections: Connections,
    draining: bool,
    closing: bool,
    _notices: Option<OwnedTask>,
    lookout: Option<OwnedTask>,
}

/// All that outlives a thread's actor.
#[derive(Default)]
struct Slot {
    /// Absent from an actor's death until nothing is left of it.
    actor: Option<(ActorRef<ThreadMessage>, Drained)>,
    tickets: Vec<Arc<Request>>,
    sent: u64,
    /// The latest run, while anything is at work, which may have no ticket.
    running: Arc<Mutex<Option<Id>>>,
    restarts: Restarts,
    /// Set once the actor has been told to stop.
    leaving: bool,
}

pub(super) async fn spawn(
    shared: Arc<RuntimeContext>,
    supervisor: Option<ActorCell>,
) -> Result<(ActorRef<RootMessage>, Drained), SpawnErr> {
    let ((life, ended), (threads, by_actor, idle, connections)) =
        (DrainGuard::root(), Default::default());
    let lines = shared.services.connections.0.len();
    let _notices = shared
        .notifier
        .as_ref()
        .map(|_| OwnedTask::new(shared.detach(shared.clone().sweep_notices())));
    let state = RootState {
        shared,
        threads,
        by_actor,
        idle,
        sweep: None,
        connections,
        draining: false,
        closing: false,
        _notices,
        lookout: None,
    };
    let root = Root {
        state: state.into(),
        life,
    };
    let (root, _) = match supervisor {
        Some(supervisor) => Actor::spawn_linked(None, root, lines, supervisor).await?,
        None => Actor::spawn(None, root, lines).await?,
    };
    Ok((root, ended))
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for Root {
    type Msg = RootMessage;
    type State = ();
    type Arguments = usize;

    async fn pre_start(
        &self,
        myself: ActorRef<RootMessage>,
        lines: usize,
    ) -> Result<(), ActorProcessingErr> {
        (0..lines).for_each(|line| drop(myself.cast(RootMessage::Reconnect(line))));
        let RootState {
            shared, lookout, ..
        } = &mut *self.state.lock().await;
        *lookout = shared
            .store
            .cluster()
            .map(|_| OwnedTask::new(shared.detach(watch_cluster(shared.clone(), myself))));
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<RootMessage>,
        message: RootMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let state = &mut *self.state.lock().await;
        match message {
            RootMessage::Serve(ticket) if state.closing => ticket.fail(Error::ShutDown),
            RootMessage::Serve(ticket) => match state.threads.get_mut(&ticket.thread) {
                Some(slot) => slot.serve(ticket),
                None => {
                    self.wake(
                        &myself,
                        state,
                        ticket.thread.clone(),
                        Slot {
                            tickets: vec![ticket],
                            ..Slot::default()
                        },
                    )
                    .await?
                }
            },
            RootMessage::Idle {
                actor,
                served,
                rest,
            } => state.rest(actor, served, rest),
            RootMessage::Gone(id) => {
                if let Some(slot) = state.threads.remove(&id).filter(|_| !state.closing) {
                    self.wake(&myself, state, id, slot).await?;
                }
            }
            RootMessage::Reconnect(line) => {
                state
                    .connections
                    .open(&state.shared, myself.get_cell(), line)
                    .await?
            }
            RootMessage::Sweep => state.sweep = None,
            RootMessage::Changed(Some(id)) => {
                state.threads.get(&id).into_iter().for_each(Slot::ring)
            }
            RootMessage::Changed(None) => state.threads.values().for_each(Slot::ring),
            RootMessage::Drain => state.draining = true,
            RootMessage::ShutDown => {
                (state.closing, state.lookout) = (true, None);
                state.threads.values_mut().for_each(Slot::shut_down);
            }
        }
        state.evict(&myself);
        if (state.closing || state.draining) && state.threads.is_empty() {
            myself.stop(None);
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<RootMessage>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let state = &mut *self.state.lock().await;
        let Some(ChildExit { actor, cause, .. }) = ChildExit::<ThreadState>::from_event(event)
        else {
            return Ok(());
        };
        state
            .connections
            .restart(&state.shared, &myself, actor, &cause);
        let Some(id) = state.by_actor.remove(&actor) else {
            return Ok(());
        };
        let Some(slot) = state.threads.get_mut(&id) else {
            return Ok(());
        };
        let Some((_, ended)) = slot.actor.take() else {
            return Ok(());
        };
        let delay = if std::mem::take(&mut slot.leaving) {
            Duration::ZERO
        } else {
            slot.crashed(&id, cause, &state.shared)
        };
        state.shared.detach_eagerly(async move {
            ended.wait().await;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            myself.cast(RootMessage::Gone(id)).ok();
        });
        Ok(())
    }
}

impl Root {
    /// Gives the thread an actor, if it has work for one.
    async fn wake(
        &self,
        myself: &ActorRef<RootMessage>,
        state: &mut RootState,
        id: Arc<str>,
        mut slot: Slot,
    ) -> Result<(), SpawnErr> {
        let resume = |run| {
            Request::new(
                id.clone(),
                Some(run),
                Command::Recover,
                Subscription::new(None),
                false,
            )
        };
        let interrupted = lock(&slot.running).clone().map(resume);
        let unfinished = slot
            .tickets
            .drain(..)
            .filter(|ticket| !ticket.feed.is_finished());
        let tickets: Vec<_> = interrupted.into_iter().chain(unfinished).collect();
        if tickets.is_empty() {
            return Ok(());
        }
        let (life, ended) = self.life.clone().child();
        let seat = ThreadContext {
            id: id.clone(),
            shared: state.shared.clone(),
            root: myself.clone(),
            running: slot.running.clone(),
        };
        let actor = thread::spawn(seat, life, slot.restarts.count()).await?;
        state.by_actor.insert(actor.get_id(), id.clone());
        (slot.actor, slot.sent) = (Some((actor, ended)), 0);
        tickets.into_iter().for_each(|ticket| slot.serve(ticket));
        state.threads.insert(id, slot);
        Ok(())
    }
}

impl RootState {
    /// The actor's slot, unless it was sent more than it has served.
    fn idle_slot(&mut self, actor: ActorId, served: u64) -> Option<&mut Slot> {
        self.threads
            .get_mut(self.by_actor.get(&actor)?)
            .filter(|slot| slot.sent == served)
    }

    fn rest(&mut self, actor: ActorId, served: u64, rest: Rest) {
        let Some(slot) = self.idle_slot(actor, served) else {
            return;
        };
        slot.tickets.retain(|ticket| !ticket.feed.is_finished());
        slot.restarts = Restarts::default();
        match rest {
            Rest::Linger => self.idle.push_back((Instant::now(), actor, served)),
            Rest::Evict => slot.dismiss(),
        }
    }

    fn evict(&mut self, myself: &ActorRef<RootMessage>) {
        while let Some(&(since, actor, served)) = self.idle.front() {
            let left = self
                .shared
                .limits
                .idle_timeout
                .saturating_sub(since.elapsed());
            if !left.is_zero()
                && !self.draining
                && self.idle.len() <= self.shared.limits.idle_threads
            {
                self.sweep
                    .get_or_insert_with(|| Timer::set(myself, left, RootMessage::Sweep));
                return;
            }
            self.idle.pop_front();
            self.idle_slot(actor, served)
                .into_iter()
                .for_each(Slot::dismiss);
        }
    }
}

/// However the root ends, no server's process is left.
impl Drop for RootState {
    fn drop(&mut self) {
        self.connections.shut_down(&self.shared);
    }
}

impl Slot {
    /// A ticket that no actor can take now waits for the next one.
    fn serve(&mut self, ticket: Arc<Request>) {
        if let (Some((actor, _)), false) = (&self.actor, self.leaving) {
            self.sent += 1;
            actor.cast(ThreadMessage::Serve(ticket.clone())).ok();
        }
        if self.tickets.len() == self.tickets.capacity() {
            self.tickets.retain(|ticket| !ticket.feed.is_finished());
        }
        self.tickets.push(ticket);
    }

    fn ring(&self) {
        if let (Some((actor, _)), false) = (
            &self.actor,
            self.tickets.is_empty() && lock(&self.running).is_none(),
        ) {
            actor.cast(ThreadMessage::Changed(Instant::now())).ok();
        }
    }

    fn dismiss(&mut self) {
        if let Some((actor, _)) = &self.actor {
            self.leaving = true;
            actor.stop(None);
        }
    }

    fn shut_down(&mut self) {
        if let Some((actor, _)) = &self.actor {
            self.leaving = true;
            actor.cast(ThreadMessage::ShutDown).ok();
        }
    }

    /// The wait before the restart.
    fn crashed(&mut self, id: &str, cause: String, shared: &RuntimeContext) -> Duration {
        tracing::warn!(parent: None, thread = id, cause, "a thread's actor died");
        self.restarts.next(&shared.limits).unwrap_or_else(|| {
            lock(&self.running).take();
            let error = Error::Crashed {
                agent: id.into(),
                cause,
            };
            self.tickets
                .drain(..)
                .for_each(|ticket| ticket.fail(error.clone()));
            self.restarts = Restarts::default();
            Duration::ZERO
        })
    }
}
