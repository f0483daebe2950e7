//! The top of the tree. It gives each request to the actor of its thread, wakes that if need be,
//! restarts it if it crashes, and evicts it once it is idle.
//!
//! # Invariants
//!
//! - A thread has at most one actor.
//! - The root keeps each request until it has its outcome, and gives it to every new actor.
//! - An actor is evicted only if it has reported itself idle after the last request that it was
//!   sent.

use std::collections::VecDeque;
use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::Connections;
use super::thread::{self, ThreadContext};
use super::{peers, waker};
use crate::Error;
use crate::runtime::context::RuntimeContext;
use crate::runtime::protocol::{Eviction, RootMessage, ThreadMessage};
use crate::runtime::request::Request;
use crate::runtime::supervise::{Cause, ChildExit, Children, ExitKind, Verdict};
use crate::runtime::timer::Timer;
use crate::spawner::OwnedTask;
use crate::thread::ResumeMode;

pub(in crate::runtime) async fn spawn(
    runtime: Arc<RuntimeContext>,
    supervisor: Option<ActorCell>,
) -> Result<ActorRef<RootMessage>, SpawnErr> {
    let actor = RootActor {
        root: Mutex::new(None),
        _running: runtime.stopped.clone().drop_guard(),
    };
    let (root, _) = match supervisor {
        Some(supervisor) => Actor::spawn_linked(None, actor, runtime, supervisor).await?,
        None => Actor::spawn(None, actor, runtime).await?,
    };
    Ok(root)
}

/// It keeps its state itself. ractor would hand that to the host's supervisor when the actor ends,
/// and with it tasks that a shutdown waits for.
struct RootActor {
    root: Mutex<Option<Root>>,
    _running: DropGuard,
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for RootActor {
    type Msg = RootMessage;
    type State = ();
    type Arguments = Arc<RuntimeContext>;

    async fn pre_start(
        &self,
        myself: ActorRef<RootMessage>,
        runtime: Arc<RuntimeContext>,
    ) -> Result<(), ActorProcessingErr> {
        *self.root.lock().await = Some(Root::new(runtime, myself));
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<RootMessage>,
        message: RootMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let Some(root) = &mut *self.root.lock().await {
            root.on_message(message).await?;
            root.settle();
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<RootMessage>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        // Dropping the last state of a thread's actor here releases any claim that it had.
        if let Some(ChildExit::<()> { actor, cause, .. }) = ChildExit::from_event(event)
            && let Some(root) = &mut *self.root.lock().await
        {
            root.connections.on_exit(actor, &cause);
            root.on_thread_exit(actor, &cause).await?;
            root.settle();
        }
        Ok(())
    }
}

struct Root {
    runtime: Arc<RuntimeContext>,
    myself: ActorRef<RootMessage>,
    threads: Children<Arc<str>, ThreadSpec>,
    connections: Connections,
    /// The actors that may be evicted, oldest first.
    idle: VecDeque<IdleActor>,
    eviction_timer: Timer,
    phase: Phase,
    /// Watches the other runtimes on the store.
    peers: Option<OwnedTask>,
    /// Wakes the threads that are due.
    waker: Option<OwnedTask>,
    _notices: OwnedTask,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    Draining,
    ShuttingDown,
}

/// All that outlives a thread's actor.
struct ThreadSpec {
    context: Arc<ThreadContext>,
    requests: Vec<Arc<Request>>,
    /// How many requests its present actor has been sent.
    sent: u64,
    /// Whether that actor has been told to stop.
    is_leaving: bool,
}

#[derive(Clone, Copy)]
struct IdleActor {
    actor: ActorId,
    served: u64,
    since: Instant,
}

impl Root {
    fn new(runtime: Arc<RuntimeContext>, myself: ActorRef<RootMessage>) -> Self {
        let spawner = &runtime.spawner;
        let notifier = runtime.notifier.clone();
        Self {
            threads: Children::new(&myself, CancellationToken::new(), runtime.restart_policy()),
            connections: Connections::new(runtime.clone(), &myself),
            idle: VecDeque::new(),
            eviction_timer: Timer::new(&myself),
            phase: Phase::Serving,
            peers: Some(spawner.spawn_owned(peers::watch(runtime.clone(), myself.clone()))),
            waker: Some(spawner.spawn_owned(waker::run(runtime.clone(), myself.clone()))),
            _notices: spawner.spawn_owned(notifier.sweep_for_ever()),
            runtime,
            myself,
        }
    }

    async fn on_message(&mut self, message: RootMessage) -> Result<(), SpawnErr> {
        match message {
            RootMessage::Serve(request) => self.serve(request).await?,
            RootMessage::Idle {
                actor,
                served,
                eviction,
            } => self.on_idle(actor, served, eviction),
            RootMessage::Changed(thread) => self.tell_of_change(&thread),
            RootMessage::AllChanged => {
                for (thread, _) in self.threads.iter() {
                    self.tell_of_change(thread);
                }
            }
            RootMessage::Tick => {
                self.eviction_timer.clear();
                self.connections.on_tick().await?;
                while let Some((thread, _)) = self.threads.next_due() {
                    self.start(&thread).await?;
                }
            }
            RootMessage::Drain => self.phase = self.phase.max(Phase::Draining),
            RootMessage::ShutDown => self.shut_down(),
        }
        Ok(())
    }

    async fn serve(&mut self, request: Arc<Request>) -> Result<(), SpawnErr> {
        if self.phase == Phase::ShuttingDown {
            request.fail(Error::ShutDown);
            return Ok(());
        }
        let thread = request.thread.clone();
        let actor = self.threads.actor(&thread).cloned();
        let Some(spec) = self.threads.get_mut(&thread) else {
            let context = ThreadContext::new(thread.clone(), &self.runtime, &self.myself);
            let spec = ThreadSpec {
                context,
                requests: vec![request],
                sent: 0,
                is_leaving: false,
            };
            self.threads.insert(thread.clone(), spec);
            return self.start(&thread).await;
        };
        // A request that no actor can take now waits for the next one.
        if let Some(actor) = actor.filter(|_| !spec.is_leaving) {
            spec.sent += 1;
            actor
                .send_message(ThreadMessage::Serve(request.clone()))
                .ok();
        }
        if spec.requests.len() == spec.requests.capacity() {
            spec.forget_finished();
        }
        spec.requests.push(request);
        Ok(())
    }

    /// Gives a thread an actor, and that all the work which the last one left.
    async fn start(&mut self, thread: &Arc<str>) -> Result<(), SpawnErr> {
        let Some(spec) = self.threads.get_mut(thread) else {
            return Ok(());
        };
        spec.forget_finished();
        if spec.context.was_at_work() {
            let restart = peers::unattended(&self.runtime, thread, ResumeMode::Restart);
            spec.requests.insert(0, Arc::new(restart));
        }
        spec.sent = spec.requests.len() as u64;
        spec.is_leaving = false;
        let requests = spec.requests.clone();
        self.threads
            .start(thread, |spec, link| {
                thread::spawn(spec.context.clone(), link)
            })
            .await?;
        if requests.is_empty() {
            // The actor only has to see its predecessor's claim released, and report itself idle.
            self.threads.send(thread, ThreadMessage::Tick);
        }
        for request in requests {
            self.threads.send(thread, ThreadMessage::Serve(request));
        }
        Ok(())
    }

    async fn on_thread_exit(&mut self, actor: ActorId, cause: &Cause) -> Result<(), SpawnErr> {
        let Some(thread) = self.threads.key_of(actor) else {
            return Ok(());
        };
        let was_leaving = self
            .threads
            .get(&thread)
            .is_some_and(|spec| spec.is_leaving);
        if !was_leaving {
            tracing::warn!(parent: None, thread = &*thread, %cause, "a thread's actor died");
        }
        let kind = if was_leaving {
            ExitKind::Finished
        } else {
            ExitKind::Crashed
        };
        let spec = match self.threads.on_exit(&thread, kind) {
            _ if self.phase == Phase::ShuttingDown => return Ok(()),
            // Requests may have come while it was being evicted.
            Some(Verdict::Finished(spec)) if !spec.requests.is_empty() => spec,
            Some(Verdict::GaveUp(mut spec)) => {
                spec.context.set_at_work(false);
                let error = Error::Crashed {
                    agent: thread.to_string(),
                    cause: cause.to_string(),
                };
                for request in spec.requests.drain(..) {
                    request.fail(error.clone());
                }
                spec
            }
            _ => return Ok(()),
        };
        self.threads.insert(thread.clone(), spec);
        self.start(&thread).await
    }

    fn tell_of_change(&self, thread: &Arc<str>) {
        let cares = |spec: &ThreadSpec| !spec.requests.is_empty() || spec.context.was_at_work();
        if self.threads.get(thread).is_some_and(cares) {
            self.threads
                .send(thread, ThreadMessage::Changed(Instant::now()));
        }
    }

    /// The thread of an actor, unless that was sent more requests than it has served.
    fn thread_if_idle(&self, actor: ActorId, served: u64) -> Option<Arc<str>> {
        let thread = self.threads.key_of(actor)?;
        let spec = self.threads.get(&thread)?;
        (spec.sent == served && !spec.is_leaving).then_some(thread)
    }

    fn on_idle(&mut self, actor: ActorId, served: u64, eviction: Eviction) {
        let Some(thread) = self.thread_if_idle(actor, served) else {
            return;
        };
        self.threads.forget_restarts(&thread);
        if let Some(spec) = self.threads.get_mut(&thread) {
            spec.forget_finished();
        }
        match eviction {
            Eviction::Now => self.evict(&thread),
            Eviction::Later => self.idle.push_back(IdleActor {
                actor,
                served,
                since: Instant::now(),
            }),
        }
    }

    fn evict(&mut self, thread: &Arc<str>) {
        if let Some(spec) = self.threads.get_mut(thread) {
            spec.is_leaving = true;
        }
        if let Some(actor) = self.threads.actor(thread) {
            actor.stop(None);
        }
    }

    fn shut_down(&mut self) {
        self.phase = Phase::ShuttingDown;
        self.peers = None;
        self.waker = None;
        let threads: Vec<_> = self
            .threads
            .iter()
            .map(|(thread, _)| thread.clone())
            .collect();
        for thread in threads {
            if self.threads.actor(&thread).is_none() {
                self.threads.remove(&thread);
            } else if let Some(spec) = self.threads.get_mut(&thread) {
                spec.is_leaving = true;
                self.threads.send(&thread, ThreadMessage::ShutDown);
            }
        }
    }

    /// Ends every handler: evicts the idle actors that are due, and stops if that is wanted.
    fn settle(&mut self) {
        while let Some(&IdleActor {
            actor,
            served,
            since,
        }) = self.idle.front()
        {
            let limits = &self.runtime.limits;
            let may_stay = self.phase == Phase::Serving
                && self.idle.len() <= limits.idle_threads
                && since.elapsed() < limits.idle_timeout;
            if may_stay {
                if let Some(deadline) = since.checked_add(limits.idle_timeout) {
                    self.eviction_timer.tick_by(deadline);
                }
                break;
            }
            self.idle.pop_front();
            if let Some(thread) = self.thread_if_idle(actor, served) {
                self.evict(&thread);
            }
        }
        if self.phase != Phase::Serving && self.threads.is_empty() {
            self.myself.stop(None);
        }
    }
}

impl ThreadSpec {
    fn forget_finished(&mut self) {
        self.requests
            .retain(|request| !request.response().is_finished());
    }
}
