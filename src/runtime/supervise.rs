//! The one supervisor: for threads, connections, owners, tasks and subagents alike.
//!
//! It is one for one, as in Erlang: a child that crashes is restarted alone, while its siblings go
//! on. Unlike there, restarts back off, since each may cost a model call.
//!
//! ```text
//!  insert ─▶ no actor ─start─▶ running ─exit─▶ Finished
//!               ▲                 │
//!               └── Restarting ◀──┴─crash─▶ GaveUp
//! ```
//!
//! An actor keeps its [`Children`] in its state, and passes two things on to them: each supervision
//! event to [`on_exit`](Children::on_exit), and each [`Tick`] to [`next_due`](Children::next_due).
//! What a child is, and what its end means, is the actor's business.
//!
//! Nobody waits for the dead. Each actor has a token, which is cancelled with those of all its
//! descendants when it exits or is killed. That stops their tasks, and the journal takes nothing
//! more from them, so a successor can start at once.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use ahash::HashMap;
use ractor::{ActorCell, ActorId, ActorRef, Message, SpawnErr, State, SupervisionEvent};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::timer::{Tick, Timer};
use crate::Limits;
use crate::util::excerpt;

/// How often, and how soon, a child that crashes is restarted.
#[derive(Clone, Copy)]
pub(super) struct RestartPolicy {
    restarts: usize,
    window: Duration,
    backoff: Duration,
}

impl RestartPolicy {
    /// A crash that follows a slow model call never fills the window, yet pays for a call each time.
    const WINDOWS_IN_ALL: usize = 10;

    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            restarts: limits.restarts,
            window: limits.restart_window,
            backoff: limits.restart_backoff,
        }
    }

    /// Notes a crash. Gives the wait before the restart, or `None` to give up.
    fn on_crash(self, history: &mut Restarts) -> Option<Duration> {
        history
            .recent
            .retain(|restart| restart.elapsed() < self.window);
        let most_in_all = self.restarts.saturating_mul(Self::WINDOWS_IN_ALL);
        if history.recent.len() >= self.restarts || history.total >= most_in_all {
            return None;
        }
        let delay = match history.recent.len() {
            0 => Duration::ZERO,
            earlier => self.backoff.saturating_mul(1 << (earlier - 1).min(7)),
        };
        history.recent.push_back(Instant::now());
        history.total += 1;
        Some(delay)
    }
}

#[derive(Default)]
struct Restarts {
    recent: VecDeque<Instant>,
    total: usize,
}

/// One child, across the lives of its actors.
struct Supervised<Spec> {
    /// All that it takes to start an actor for it.
    spec: Spec,
    actor: Option<Running>,
    restarts: Restarts,
    restart_at: Option<Instant>,
    deadline: Option<Instant>,
}

struct Running {
    cell: ActorCell,
    _alive: DropGuard,
}

/// What a new actor needs from its supervisor.
pub(super) struct Link {
    pub(super) supervisor: ActorCell,
    /// Cancelled as soon as the actor, or any actor above it, has exited or is to be killed.
    pub(super) alive: CancellationToken,
    pub(super) restarts: usize,
}

/// What becomes of a child whose actor has exited. Unless it is restarting, it is removed.
pub(super) enum Verdict<Spec> {
    Finished(Spec),
    Restarting,
    GaveUp(Spec),
}

/// Whether an actor meant to exit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ExitKind {
    Finished,
    Crashed,
}

/// What a child's time has come for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    /// The supervisor should [`start`](Children::start) it, or remove it.
    Restart,
    Deadline,
}

/// The children of one actor, with one timer for all.
pub(super) struct Children<Key, Spec> {
    by_key: HashMap<Key, Supervised<Spec>>,
    by_actor: HashMap<ActorId, Key>,
    schedule: BTreeSet<(Instant, Key, Due)>,
    timer: Timer,
    supervisor: ActorCell,
    alive: CancellationToken,
    policy: RestartPolicy,
}

impl<Key: Clone + Ord + Hash, Spec> Children<Key, Spec> {
    /// The tokens of the children are cancelled with `alive`.
    pub(super) fn new<M: Message + From<Tick>>(
        supervisor: &ActorRef<M>,
        alive: CancellationToken,
        policy: RestartPolicy,
    ) -> Self {
        Self {
            by_key: HashMap::default(),
            by_actor: HashMap::default(),
            schedule: BTreeSet::new(),
            timer: Timer::new(supervisor),
            supervisor: supervisor.get_cell(),
            alive,
            policy,
        }
    }

    /// Adds a child that has no actor yet, in place of any other with this key.
    pub(super) fn insert(&mut self, key: Key, spec: Spec) {
        self.remove(&key);
        let child = Supervised {
            spec,
            actor: None,
            restarts: Restarts::default(),
            restart_at: None,
            deadline: None,
        };
        self.by_key.insert(key, child);
    }

    /// Gives a child its first actor, or its next.
    pub(super) async fn start<F>(
        &mut self,
        key: &Key,
        spawn: impl FnOnce(&mut Spec, Link) -> F,
    ) -> Result<(), SpawnErr>
    where
        F: Future<Output = Result<ActorCell, SpawnErr>>,
    {
        let Some(child) = self.by_key.get_mut(key) else {
            return Ok(());
        };
        let alive = self.alive.child_token();
        let link = Link {
            supervisor: self.supervisor.clone(),
            alive: alive.clone(),
            restarts: child.restarts.total,
        };
        let cell = spawn(&mut child.spec, link).await?;
        self.by_actor.insert(cell.get_id(), key.clone());
        child.actor = Some(Running {
            cell,
            _alive: alive.drop_guard(),
        });
        Ok(())
    }

    /// Takes note that the actor of a child has exited.
    pub(super) fn on_exit(&mut self, key: &Key, kind: ExitKind) -> Option<Verdict<Spec>> {
        let child = self.by_key.get_mut(key)?;
        self.by_actor.remove(&child.actor.take()?.cell.get_id());
        if kind == ExitKind::Finished {
            return self.remove(key).map(Verdict::Finished);
        }
        match self.policy.on_crash(&mut child.restarts) {
            Some(delay) => {
                self.set_due(key, Due::Restart, delay);
                Some(Verdict::Restarting)
            }
            None => self.remove(key).map(Verdict::GaveUp),
        }
    }

    /// Removes a child for good, and kills its actor with all below it.
    pub(super) fn remove(&mut self, key: &Key) -> Option<Spec> {
        self.unschedule(key, Due::Restart);
        self.unschedule(key, Due::Deadline);
        let child = self.by_key.remove(key)?;
        if let Some(actor) = child.actor {
            self.by_actor.remove(&actor.cell.get_id());
            actor.cell.kill();
        }
        Some(child.spec)
    }

    /// Makes a child's restart or deadline due after `delay`, in place of any earlier setting.
    pub(super) fn set_due(&mut self, key: &Key, due: Due, delay: Duration) {
        self.unschedule(key, due);
        // A time too far off to be told never comes.
        let Some(time) = Instant::now().checked_add(delay) else {
            return;
        };
        let Some(child) = self.by_key.get_mut(key) else {
            return;
        };
        *child.time_of(due) = Some(time);
        self.schedule.insert((time, key.clone(), due));
        self.timer.tick_by(time);
    }

    /// The next child whose time has come. On a [`Tick`], call this until it gives `None`.
    pub(super) fn next_due(&mut self) -> Option<(Key, Due)> {
        self.timer.clear();
        let (time, key, due) = self.schedule.first()?.clone();
        if time > Instant::now() {
            self.timer.tick_by(time);
            return None;
        }
        self.unschedule(&key, due);
        Some((key, due))
    }

    fn unschedule(&mut self, key: &Key, due: Due) {
        if let Some(time) = self
            .by_key
            .get_mut(key)
            .and_then(|child| child.time_of(due).take())
        {
            self.schedule.remove(&(time, key.clone(), due));
        }
    }

    /// Gives a child that has proved itself a clean record.
    pub(super) fn forget_restarts(&mut self, key: &Key) {
        if let Some(child) = self.by_key.get_mut(key) {
            child.restarts = Restarts::default();
        }
    }

    /// The child that `actor` works for. `None` if that was removed.
    pub(super) fn key_of(&self, actor: ActorId) -> Option<Key> {
        self.by_actor.get(&actor).cloned()
    }

    pub(super) fn actor(&self, key: &Key) -> Option<&ActorCell> {
        Some(&self.by_key.get(key)?.actor.as_ref()?.cell)
    }

    /// Sends a message to a child, if it has an actor now.
    pub(super) fn send(&self, key: &Key, message: impl Message) {
        if let Some(actor) = self.actor(key) {
            actor.send_message(message).ok();
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Spec> {
        self.by_key.get(key).map(|child| &child.spec)
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Spec> {
        self.by_key.get_mut(key).map(|child| &mut child.spec)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &Spec)> {
        self.by_key.iter().map(|(key, child)| (key, &child.spec))
    }

    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }
}

/// No actor outlives its supervision.
impl<Key, Spec> Drop for Children<Key, Spec> {
    fn drop(&mut self) {
        for actor in self
            .by_key
            .values()
            .filter_map(|child| child.actor.as_ref())
        {
            actor.cell.kill();
        }
    }
}

impl<Spec> Supervised<Spec> {
    fn time_of(&mut self, due: Due) -> &mut Option<Instant> {
        match due {
            Due::Restart => &mut self.restart_at,
            Due::Deadline => &mut self.deadline,
        }
    }
}

/// The end of a child's actor, as ractor reports it.
pub(super) struct ChildExit<S> {
    pub(super) actor: ActorId,
    /// The actor's last state. Absent after a panic.
    pub(super) state: Option<S>,
    pub(super) cause: Cause,
}

/// Why an actor exited.
pub(super) enum Cause {
    /// It was stopped or killed, for this reason.
    Stopped(String),
    Panicked(String),
}

impl<S: State> ChildExit<S> {
    pub(super) fn from_event(event: SupervisionEvent) -> Option<Self> {
        match event {
            SupervisionEvent::ActorTerminated(cell, state, reason) => Some(Self {
                actor: cell.get_id(),
                state: state.and_then(|mut state| state.take().ok()),
                cause: Cause::Stopped(reason.unwrap_or_else(|| "stopped".into())),
            }),
            SupervisionEvent::ActorFailed(cell, panic) => Some(Self {
                actor: cell.get_id(),
                state: None,
                cause: Cause::Panicked(excerpt(&panic.to_string(), 1000)),
            }),
            _ => None,
        }
    }
}

impl Cause {
    /// Its class in a word, for traces.
    pub(super) fn class(&self) -> &'static str {
        match self {
            Self::Stopped(_) => "killed",
            Self::Panicked(_) => "panicked",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped(reason) => f.write_str(reason),
            Self::Panicked(message) => write!(f, "panicked: {message}"),
        }
    }
}
