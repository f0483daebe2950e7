//! Plays the host of one node, which starts a process again after each crash or drain.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep_until, timeout};

use super::process::Process;
use super::proxy::Proxy;
use super::streaming::StreamingModel;
use super::world::World;
use super::{Broken, Invariant, Team};
use crate::Runtime;
use crate::store::{Cluster, MemoryNode, Signal};
use crate::util::time_of;

const SHUTDOWN_TIME: Duration = Duration::from_mins(4);

/// Returns only if the node cannot go on.
pub(super) async fn run(
    world: &Arc<World>,
    team: &Team,
    node: usize,
) -> Result<Infallible, Broken> {
    loop {
        let process = world.add_process(node);
        let proxy = Proxy::new(world.clone(), process.clone());
        let clocks = world.clocks.clone();
        let builder = team()
            .clock(move || time_of(clocks.now(node)))
            .simulated()
            .fire_schedules(false)
            .map_model(|model| StreamingModel {
                model,
                proxy: proxy.clone(),
            })
            .store(proxy.clone())
            .middleware(proxy.clone());
        let runtime = builder.start().await.map_err(|error| {
            let detail = format!("the team does not start: {error}");
            (Invariant::EveryRunEnds, detail)
        })?;
        world.publish(&process, runtime.clone());
        tokio::select! {
            biased;
            () = process.dead.cancelled() => {}
            () = serve_until_drained(world, &process, &runtime) => {}
            never = keep_in_cluster(world, &process, &proxy) => match never {},
        }
        stop(&process).await?;
        if world.is_cluster() {
            world.dice.delay(("restart", node), 600).await;
        }
    }
}

async fn serve_until_drained(world: &World, process: &Process, runtime: &Runtime) {
    // A cluster's first node always takes work, so that what a dead node leaves needs no caller.
    let takes_work = if world.is_cluster() {
        process.node == 0 || !world.dice.one_in(("passive", process.node), 4)
    } else {
        // Only a process that takes work wakes the threads that an earlier one put to sleep.
        world.dice.one_in("resume at start", 2) || world.state().oracle.waits.has_deadlines()
    };
    if takes_work {
        runtime.resume_interrupted().await.ok();
    }
    process.draining.cancelled().await;
    let deadline = process.state().drain_deadline.unwrap_or_else(Instant::now);
    runtime.drain(deadline - Instant::now()).await;
}

/// Sends the node's heartbeats, and passes its signals on to the runtime or loses them.
async fn keep_in_cluster(world: &World, process: &Process, proxy: &Proxy) -> Infallible {
    let Some(node) = &proxy.node else {
        return pending().await;
    };
    // Behind a pooler, a node gets no signal from the others at all.
    let lost_of_four = match world.dice.roll(("signal loss", process.node), 8) {
        0 => 4,
        1 | 2 => 1,
        _ => 0,
    };
    let mut signals = node.signals();
    let mut next_heartbeat = Instant::now();
    loop {
        let received = tokio::select! {
            biased;
            received = signals.recv() => Some(received),
            () = sleep_until(next_heartbeat) => None,
        };
        process.wait_while_frozen().await;
        match received {
            Some(Ok(_)) if world.dice.roll(("signal", process.node), 4) < lost_of_four => {
                world.state().report.lost_signals += 1;
            }
            Some(Ok(signal)) => {
                proxy.signals.send(signal).ok();
            }
            Some(Err(RecvError::Lagged(_) | RecvError::Closed)) => {
                proxy.signals.send(Signal::All).ok();
            }
            None => {
                node.heartbeat();
                next_heartbeat = Instant::now() + MemoryNode::HEARTBEAT_PERIOD;
                // What a heartbeat signals is never lost, since it makes up for what is.
                while let Ok(signal) = signals.try_recv() {
                    proxy.signals.send(signal).ok();
                }
            }
        }
    }
}

/// Cuts a process off from its store, shuts it down, and checks that it leaves no actor.
pub(super) async fn stop(process: &Process) -> Result<(), Broken> {
    process.dead.cancel();
    let Some(runtime) = process.state().runtime.clone() else {
        return Ok(());
    };
    let shutdown = timeout(SHUTDOWN_TIME, runtime.shutdown()).await;
    process.state().runtime = None;
    let left = runtime.actors().len();
    if shutdown.is_err() || left > 0 {
        let detail = format!("a shutdown hung or left {left} actors");
        return Err((Invariant::NoLeakedActor, detail));
    }
    Ok(())
}
