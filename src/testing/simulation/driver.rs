//! Plays the host, which starts the runtime again after each crash, and callers who try until they
//! have an outcome.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::faults::Faults;
use super::world::{THREAD, World};
use super::{Invariant, Question, Report, Simulation, Team, Violation};
use crate::store::{Filter, ThreadStatus};
use crate::{Error, Runtime, Status, Thread, Threads};

/// Shorter than the default timeouts, which would otherwise rescue a run that hangs.
const PATIENCE: Duration = Duration::from_mins(9);
const TRIES: usize = 200;

pub(super) async fn run(
    simulation: &Simulation,
    seed: u64,
    report: Report,
) -> Result<Report, Violation> {
    let world = World::new(seed, report);
    let ended = tokio::select! {
        biased;
        fault = host(&world, &simulation.team) => Err(fault),
        ended = timeout(PATIENCE, converse(&world, &simulation.questions)) => {
            ended.unwrap_or_else(|_| Err((Invariant::EveryRunEnds, format!("a caller still waits after {PATIENCE:?}"))))
        }
    };
    let stopped = match world.process.send_replace(None) {
        Some((_, runtime)) => stop(&runtime).await,
        None => Ok(()),
    };
    let mut facts = world.facts();
    if let Some((invariant, detail)) = facts.oracle.broken.take().or(ended.and(stopped).err()) {
        return Err(Violation {
            seed,
            invariant,
            detail,
        });
    }
    let mut report = facts.report.clone();
    report.seeds += 1;
    report.records += facts.oracle.position;
    report.answers += facts.oracle.answers;
    report.reopened += facts.oracle.reopened;
    Ok(report)
}

type Broken = (Invariant, String);

/// Returns only if it cannot go on.
async fn host(world: &Arc<World>, team: &Team) -> Broken {
    let mut process = 0;
    loop {
        process += 1;
        let faults = Faults {
            world: world.clone(),
            process,
        };
        let runtime = match team()
            .store(faults.clone())
            .middleware(faults)
            .start()
            .await
        {
            Ok(runtime) => runtime,
            Err(error) => {
                return (
                    Invariant::EveryRunEnds,
                    format!("the team does not start: {error}"),
                );
            }
        };
        world.process.send_replace(Some((process, runtime.clone())));
        if world.roll("resume at start", 2) == 0 {
            runtime.resume_interrupted().await.ok();
        }
        world
            .process
            .subscribe()
            .wait_for(Option::is_none)
            .await
            .ok();
        if let Err(broken) = stop(&runtime).await {
            return broken;
        }
    }
}

async fn stop(runtime: &Runtime) -> Result<(), Broken> {
    match (
        timeout(PATIENCE / 2, runtime.shutdown()).await,
        runtime.actors().len(),
    ) {
        (Ok(()), 0) => Ok(()),
        (_, left) => Err((
            Invariant::NoLeakedActor,
            format!("a shutdown hung or left {left} actors"),
        )),
    }
}

async fn converse(world: &World, questions: &[Question]) -> Result<(), Broken> {
    let callers = questions
        .iter()
        .enumerate()
        .map(|(number, question)| call(world, number, question));
    if world.roll("overlap", 3) == 0 {
        join_all(callers)
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
    } else {
        for caller in callers {
            caller.await?;
        }
    }
    for _ in 0..TRIES {
        let runtime = runtime(world).await;
        let listed = Threads::new(world.store.clone())
            .list(&Filter::default())
            .await
            .unwrap_or_default();
        if listed
            .iter()
            .all(|thread| thread.status == ThreadStatus::Idle)
        {
            let agents: Vec<_> = runtime
                .actors()
                .iter()
                .filter_map(|actor| actor.agent().map(str::to_owned))
                .collect();
            let (oracle, leak) = (&mut world.facts().oracle, || {
                format!("{agents:?} outlived the work")
            });
            oracle.check(agents.is_empty(), Invariant::NoLeakedActor, leak);
            oracle.check(!oracle.has_open_run(), Invariant::EveryRunEnds, || {
                "an idle thread has an open run".into()
            });
            return Ok(());
        }
        tend(world, runtime.thread(THREAD).until_idle()).await;
        // The outcome of a cancelled run comes at once, and the paused clock moves only while
        // everyone waits.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Err((
        Invariant::EveryRunEnds,
        "the thread never comes to rest".into(),
    ))
}

async fn call(world: &World, number: usize, question: &Question) -> Result<(), Broken> {
    let (key, mut last) = (format!("turn {number}"), String::new());
    world.linger(&key, 40).await;
    for _ in 0..TRIES {
        let thread = runtime(world).await.thread(THREAD);
        let mut run = question(&thread).key(&key).stream();
        // Events are made only for a reader, and some approvals are decided while the run is still
        // at work.
        while world.roll(&key, 30) > 0
            && let Some(event) = run.next().await
        {
            if matches!(event.kind, crate::EventKind::ApprovalRequested { .. })
                && world.roll(&key, 2) == 0
            {
                drop(decide(world, &thread).await);
            }
        }
        match run.await {
            Ok(outcome) if outcome.status != Status::Waiting => return Ok(()),
            // Most callers wait for the outage to pass, and resume. A run that is no longer the
            // latest stays failed.
            Err(Error::Model(error)) if world.roll(&key, 4) > 0 => last = error.to_string(),
            Err(
                Error::Model(_) | Error::Agent { .. } | Error::Crashed { .. } | Error::Config(_),
            ) => return Ok(()),
            unfinished => last = format!("{unfinished:?}"),
        }
        world.linger(&key, 10).await;
        tend(world, thread).await;
    }
    Err((
        Invariant::EveryRunEnds,
        format!("turn {number} keeps ending in {last}"),
    ))
}

/// Does what a person would about a thread that has stalled.
async fn tend(world: &World, thread: Thread) {
    decide(world, &thread)
        .await
        .unwrap_or_else(|| thread.resume())
        .await
        .ok();
}

async fn decide(world: &World, thread: &Thread) -> Option<crate::Run> {
    let mut pending = Threads::new(world.store.clone()).approvals().await.ok()?;
    pending.sort_by(|one, other| one.approval.id.cmp(&other.approval.id));
    let id = world.pick("approval", pending)?.approval.id;
    let decision = if world.roll("verdict", 4) == 0 {
        thread.reject(&id, "No.")
    } else {
        thread.approve(&id)
    };
    Some(decision.by_operator("simulation").stream())
}

async fn runtime(world: &World) -> Runtime {
    let mut process = world.process.subscribe();
    loop {
        if let Some((_, runtime)) = process.borrow_and_update().clone() {
            return runtime;
        }
        process.changed().await.ok();
    }
}
