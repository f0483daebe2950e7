//! The supervisor of a share of the threads. It gives each request to the actor of its thread, wakes
//! that if need be, restarts it if it crashes, and evicts it once it is idle.
//!
//! # Invariants
//!
//! - A thread has at most one actor.
//! - The shard keeps each request until it has its outcome, and gives it to every new actor.
//! - An actor is evicted only if it has reported itself idle after the last request that it was
//!   sent.

use std::sync::Arc;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::peers;
use super::thread::{self, ThreadContext};
use crate::Error;
use crate::runtime::context::RuntimeContext;
use crate::runtime::protocol::{Eviction, RootMessage, ShardMessage, ThreadMessage};
use crate::runtime::request::Request;
use crate::runtime::supervise::{Cause, ChildExit, Children, ExitKind, Verdict};
use crate::runtime::timer::Timer;
use crate::thread::ResumeMode;

/// The tokens of its threads are cancelled with `alive`.
pub(super) async fn spawn(
    runtime: &Arc<RuntimeContext>,
    root: &ActorRef<RootMessage>,
    alive: CancellationToken,
) -> Result<ActorRef<ShardMessage>, SpawnErr> {
    let actor = ShardActor {
        _running: runtime.spawner.token(),
    };
    let arguments = (runtime.clone(), root.clone(), alive);
    let (shard, _) = Actor::spawn_linked(None, actor, arguments, root.get_cell()).await?;
    Ok(shard)
}

struct ShardActor {
    /// Keeps a shutdown waiting until the actor has ended.
    _running: TaskTrackerToken,
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for ShardActor {
    type Msg = ShardMessage;
    type State = Shard;
    type Arguments = (
        Arc<RuntimeContext>,
        ActorRef<RootMessage>,
        CancellationToken,
    );

    async fn pre_start(
        &self,
        myself: ActorRef<ShardMessage>,
        (runtime, root, alive): Self::Arguments,
    ) -> Result<Shard, ActorProcessingErr> {
        Ok(Shard {
            threads: Children::new(&myself, alive, runtime.restart_policy()),
            eviction_timer: Timer::new(&myself),
            phase: Phase::Serving,
            is_drained: false,
            runtime,
            root,
            myself,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<ShardMessage>,
        message: ShardMessage,
        shard: &mut Shard,
    ) -> Result<(), ActorProcessingErr> {
        shard.on_message(message).await?;
        shard.settle();
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<ShardMessage>,
        event: SupervisionEvent,
        shard: &mut Shard,
    ) -> Result<(), ActorProcessingErr> {
        // Dropping the last state of a thread's actor here releases any claim that it had.
        if let Some(ChildExit::<()> { actor, cause, .. }) = ChildExit::from_event(event) {
            shard.on_thread_exit(actor, &cause).await?;
            shard.settle();
        }
        Ok(())
    }
}

struct Shard {
    runtime: Arc<RuntimeContext>,
    root: ActorRef<RootMessage>,
    myself: ActorRef<ShardMessage>,
    threads: Children<Arc<str>, ThreadSpec>,
    eviction_timer: Timer,
    phase: Phase,
    /// What the root was last told.
    is_drained: bool,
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

impl Shard {
    async fn on_message(&mut self, message: ShardMessage) -> Result<(), SpawnErr> {
        match message {
            ShardMessage::Serve(request) => self.serve(request).await?,
            ShardMessage::Idle {
                actor,
                served,
                eviction,
            } => self.on_idle(actor, served, eviction),
            ShardMessage::Evict { actor, served } => {
                if let Some(thread) = self.thread_if_idle(actor, served) {
                    self.evict(&thread);
                }
            }
            ShardMessage::Changed(thread) => self.tell_of_change(&thread),
            ShardMessage::AllChanged => {
                for (thread, _) in self.threads.iter() {
                    self.tell_of_change(thread);
                }
            }
            ShardMessage::Tick => {
                self.eviction_timer.clear();
                self.evict_due();
                while let Some((thread, _)) = self.threads.next_due() {
                    self.start(&thread).await?;
                }
            }
            ShardMessage::Drain => {
                self.phase = self.phase.max(Phase::Draining);
                self.evict_due();
            }
            ShardMessage::ShutDown => self.shut_down(),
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
            Eviction::Later => {
                self.runtime.shards.add_idle(&self.myself, actor, served);
                self.evict_due();
            }
        }
    }

    /// Has the idle actors of all shards evicted that are too many or too old.
    fn evict_due(&mut self) {
        let limits = &self.runtime.limits;
        let most = match self.phase {
            Phase::Serving => limits.idle_threads,
            Phase::Draining | Phase::ShuttingDown => 0,
        };
        if let Some(next) = self.runtime.shards.evict_idle(most, limits.idle_timeout) {
            self.eviction_timer.tick_by(next);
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

    /// Ends every handler. A shard that is drained serves on for as long as any other does.
    fn settle(&mut self) {
        let is_empty = self.threads.is_empty();
        match self.phase {
            Phase::Draining if is_empty != self.is_drained => {
                self.is_drained = is_empty;
                self.root.cast(RootMessage::Drained(is_empty)).ok();
            }
            Phase::ShuttingDown if is_empty => self.myself.stop(None),
            _ => {}
        }
    }
}

impl ThreadSpec {
    fn forget_finished(&mut self) {
        self.requests
            .retain(|request| !request.response().is_finished());
    }
}
