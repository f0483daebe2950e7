//! Plays the callers, who try until they have an outcome. Each request goes to any live node.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::sleep;

use super::answers::{end_any, unblock};
use super::process::Process;
use super::world::{THREAD, World};
use super::{Broken, Invariant, Question};
use crate::id::InboxId;
use crate::store::ThreadStatus;
use crate::{Error, EventKind, Outcome, Run, Status, Store, Thread};

const MAX_TRIES: usize = 200;

/// Asks each question, one after the other or all at once.
pub(super) async fn ask_all(world: &Arc<World>, questions: &[Question]) -> Result<(), Broken> {
    let callers = questions.iter().enumerate().map(|(number, question)| {
        let caller = Caller {
            world,
            question,
            key: format!("turn {number}"),
            accepted_run: None,
        };
        caller.ask_until_ended()
    });
    if world.dice.one_in("overlap", 3) {
        try_join_all(callers).await?;
    } else {
        for caller in callers {
            caller.await?;
        }
    }
    Ok(())
}

struct Caller<'a> {
    world: &'a Arc<World>,
    question: &'a Question,
    /// The idempotency key of its ask, and the purpose of its dice.
    key: String,
    /// Its run, once that is known to be stored.
    accepted_run: Option<String>,
}

impl Caller<'_> {
    async fn ask_until_ended(mut self) -> Result<(), Broken> {
        let world = self.world;
        world.dice.delay(&self.key, 40).await;
        if world.is_cluster() && self.one_in(4) {
            self.enqueue().await;
            world.dice.delay(&self.key, 100).await;
        }
        let mut last = String::new();
        for _ in 0..MAX_TRIES {
            // Some callers leave, and their runs must end all the same.
            if world.is_cluster() && self.accepted_run.is_some() && self.one_in(8) {
                return Ok(());
            }
            match self.try_once().await? {
                Ok(outcome) if outcome.status != Status::Waiting => return Ok(()),
                // Most callers wait for the outage to pass, and resume. A run that is no longer the
                // latest stays failed.
                Err(Error::Model(error)) if !self.one_in(4) => last = error.to_string(),
                Err(
                    Error::Model(_)
                    | Error::Agent { .. }
                    | Error::Crashed { .. }
                    | Error::Config(_),
                ) => return Ok(()),
                unfinished => last = format!("{unfinished:?}"),
            }
            world.dice.delay(&self.key, 10).await;
            unblock(world, &world.connect(&self.key).await).await;
        }
        let detail = format!("{} keeps ending in {last}", self.key);
        Err((Invariant::EveryRunEnds, detail))
    }

    async fn enqueue(&mut self) {
        let thread = self.any_thread().await;
        if let Ok(run) = (self.question)(&thread).key(&self.key).enqueue().await {
            self.note_if_stored(run).await;
        }
    }

    /// Asks, or attaches to the run, and follows it until it has a result.
    async fn try_once(&mut self) -> Result<Result<Outcome, Error>, Broken> {
        let (process, runtime) = self.world.pick_process(&self.key).await;
        let thread = runtime.thread(THREAD);
        let mut run = match &self.accepted_run {
            Some(run) if self.one_in(2) => thread.attach(run),
            _ => (self.question)(&thread).key(&self.key).stream(),
        };
        tracing::trace!(parent: None, process = process.id, key = self.key, "ask");
        let accepted = run.accepted().await.map(str::to_owned);
        let is_accepted = accepted.is_ok();
        if let Ok(id) = accepted {
            self.note_if_stored(id).await;
        }
        self.read_some_events(&mut run).await;
        let result = run.await;
        let status = result.as_ref().map(|outcome| &outcome.status);
        tracing::trace!(parent: None, process = process.id, key = self.key, ?status, "result");
        // Only a turn that was stopped before it began counts as accepted without being stored.
        let was_stopped = matches!(status, Ok(Status::Cancelled | Status::Stopped { .. }));
        if is_accepted && self.accepted_run.is_none() && !was_stopped {
            let detail = format!("{} was accepted before it was stored", self.key);
            return Err((Invariant::NothingAcceptedLost, detail));
        }
        match &result {
            Ok(outcome) => self.world.state().oracle.reported(outcome),
            Err(error @ Error::NotFound(_)) if self.accepted_run.is_some() => {
                let detail = format!("{} was accepted, but {error}", self.key);
                return Err((Invariant::NothingAcceptedLost, detail));
            }
            Err(error @ (Error::ShutDown | Error::Store(_) | Error::Busy { .. }))
                if is_accepted && owes_outcomes(&process) =>
            {
                let detail = format!("a sound node accepted {}, and then: {error}", self.key);
                return Err((Invariant::CallersFollow, detail));
            }
            Err(_) => {}
        }
        Ok(result)
    }

    /// Events are made only for a reader. Some answers and messages are sent while the run is
    /// still at work, and nobody waits for what comes of them.
    async fn read_some_events(&self, run: &mut Run) {
        while !self.one_in(30)
            && let Some(event) = run.next().await
        {
            let is_wait = matches!(
                event.kind,
                EventKind::ApprovalRequested { .. } | EventKind::WaitStarted { .. }
            );
            if is_wait && self.one_in(2) {
                end_any(self.world, self.world.connect(&self.key).await).await;
            }
            if self.world.is_cluster() && self.one_in(40) {
                let steer = self.any_thread().await.steer("[Go on.]").share();
                tokio::spawn(steer.into_future());
            }
        }
    }

    async fn note_if_stored(&mut self, run: String) {
        if self.world.note_if_stored(&run).await {
            self.accepted_run = Some(run);
        }
    }

    async fn any_thread(&self) -> Thread {
        self.world.connect(&self.key).await.thread
    }

    fn one_in(&self, times: u64) -> bool {
        self.world.dice.one_in(&self.key, times)
    }
}

/// Whether nothing has happened to `process` that excuses it from giving its accepted callers their
/// outcomes. A freeze is no excuse, nor a drain that ends in time.
fn owes_outcomes(process: &Process) -> bool {
    let is_excused = {
        let state = process.state();
        state.has_crashed || state.had_store_failure
    };
    !is_excused && !process.is_out_of_time()
}

/// Ends the waits that are left until the thread is idle, and checks what must hold then.
pub(super) async fn wait_until_idle(world: &Arc<World>) -> Result<(), Broken> {
    let mut tries = 0;
    while tries < MAX_TRIES {
        let mut connection = world.connect("idle").await;
        match world.status().await {
            ThreadStatus::Idle | ThreadStatus::Failed
                if !world.processes().iter().any(|it| is_busy(world, it)) =>
            {
                check_at_rest(world).await;
                return Ok(());
            }
            // A cluster must carry interrupted work on by itself.
            ThreadStatus::Idle
            | ThreadStatus::Failed
            | ThreadStatus::Running
            | ThreadStatus::Interrupted
                if world.is_cluster() =>
            {
                end_any(world, connection).await;
                sleep(Duration::from_millis(100)).await;
            }
            _ => {
                tries += 1;
                connection.thread = connection.thread.until_idle();
                unblock(world, &connection).await;
                // The outcome of a cancelled run comes at once, and the paused clock moves only
                // while everyone waits.
                sleep(Duration::from_millis(10)).await;
            }
        }
    }
    let detail = "the thread never comes to rest".into();
    Err((Invariant::EveryRunEnds, detail))
}

/// Whether `process` is frozen, or has yet to learn that it has lost the thread.
fn is_busy(world: &World, process: &Process) -> bool {
    let has_claim = world.state().oracle.claims.has_claim(process.id);
    !process.is_dead() && (has_claim || process.frozen_until().is_some())
}

async fn check_at_rest(world: &World) {
    let inbox = world.store.inbox(THREAD).await.unwrap_or_default();
    let inbox: HashSet<_> = inbox.into_iter().map(|it| InboxId::new(it.id)).collect();
    let agents: Vec<_> = world
        .processes()
        .iter()
        .filter_map(|process| process.runtime())
        .flat_map(|runtime| runtime.actors())
        .filter_map(|actor| actor.agent().map(str::to_owned))
        .collect();
    let oracle = &mut world.state().oracle;
    if !agents.is_empty() {
        let detail = format!("{agents:?} outlived the work");
        oracle.fail(Invariant::NoLeakedActor, detail);
    }
    oracle.came_to_rest(&inbox);
}
