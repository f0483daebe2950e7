//! Chooses what goes wrong at a model, tool or store call, and to the clocks, and makes it happen.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::process::Process;
use super::world::{LEASE, THREAD, World};
use crate::{LiveActor, Runtime};

/// Enough for any drain that other faults do not hold up.
const DRAIN_TIME: Duration = Duration::from_secs(10);

const MAX_CLOCK_JUMPS: u64 = 4;
const MAX_JUMP_MS: u64 = 4000;

/// The kind of call at which a fault may come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    Model,
    /// Between two pieces of a streamed reply.
    Delta,
    Tool,
    Store,
}

/// How the call itself is to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// A store's error that no retry mends, or a model's outage.
    Permanent,
    /// A store's error that may pass, or a model's outage.
    Transient,
    /// A store's error that may pass, or a panic in a model call.
    Panic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    KillActor,
    Crash,
    Cancel,
    Freeze,
    Drain,
    Fail(Failure),
}

/// Perhaps injects a fault into `process`. Gives a failure if it is the call that should fail.
pub(super) fn inject(
    world: &Arc<World>,
    process: &Process,
    site: Site,
    purpose: &str,
) -> Option<Failure> {
    let runtime = process.runtime()?;
    let purpose = ("fault", process.node, purpose);
    let fault = choose(world, process, site, purpose)?;
    if !world.spend_fault() {
        return None;
    }
    tracing::trace!(parent: None, process = process.id, ?fault, ?purpose, "fault");
    match fault {
        Fault::KillActor => {
            let actor = world.dice.pick(purpose, runtime.actors())?;
            tracing::trace!(parent: None, agent = actor.agent(), "kill");
            actor.kill();
            world.state().report.kills += 1;
        }
        Fault::Crash => {
            process.crash();
            world.state().report.crashes += 1;
        }
        Fault::Cancel => {
            let actor = world.dice.pick(purpose, runtime.actors())?;
            cancel(world, &actor, runtime);
        }
        Fault::Freeze => {
            // Most thaws come while the next holder is at work, and some just before the takeover.
            let time = LEASE + world.dice.duration(purpose, 1200);
            process.state().frozen_until = Some(Instant::now() + time);
            world.state().report.freezes += 1;
        }
        Fault::Drain => {
            let time = if world.dice.one_in(purpose, 6) {
                world.dice.duration(purpose, 100)
            } else {
                DRAIN_TIME
            };
            let deadline = Instant::now() + time;
            process.state().drain_deadline.get_or_insert(deadline);
            process.draining.cancel();
        }
        Fault::Fail(failure) => return Some(failure),
    }
    if matches!(fault, Fault::KillActor | Fault::Crash | Fault::Freeze) {
        world.state().oracle.claims.disturb(process.id);
    }
    None
}

fn choose(
    world: &World,
    process: &Process,
    site: Site,
    purpose: impl std::hash::Hash,
) -> Option<Fault> {
    // Calls of a kind that is more common are each less likely to be hit.
    let frequency = match site {
        Site::Model | Site::Tool => 1,
        Site::Delta => 3,
        Site::Store if !world.is_cluster() => 6,
        Site::Store if world.state().oracle.claims.has_claim(process.id) => 6,
        Site::Store => 18,
    };
    let kinds = if world.is_cluster() { 30 } else { 16 };
    let sides = kinds * frequency * world.fault_spacing;
    Some(match world.dice.roll(purpose, sides) {
        roll if roll >= kinds => return None,
        0..7 => Fault::KillActor,
        7..10 => Fault::Crash,
        10 => Fault::Cancel,
        11 => Fault::Fail(Failure::Permanent),
        12 => Fault::Fail(Failure::Transient),
        13..16 => Fault::Fail(Failure::Panic),
        16..20 => Fault::Freeze,
        _ => Fault::Drain,
    })
}

/// Sets a node's clock ahead or back, a few times for a seed.
pub(super) async fn make_clocks_jump(world: &World) -> Infallible {
    let dice = &world.dice;
    for _ in 0..dice.roll("clock", MAX_CLOCK_JUMPS + 1) {
        dice.delay("clock", 2500).await;
        let node = dice.roll("clock", world.nodes as u64) as usize;
        let by_ms = dice.roll("clock", 2 * MAX_JUMP_MS) as i64 - MAX_JUMP_MS as i64;
        world.clocks.jump(node, by_ms);
        world.state().report.clock_jumps += 1;
    }
    std::future::pending().await
}

/// Cancels the call that `actor` serves, or else the whole thread. In a cluster the request goes
/// to any node.
fn cancel(world: &Arc<World>, actor: &LiveActor, runtime: Runtime) {
    world.state().report.cancels += 1;
    let subagent = actor.source().filter(|source| source.parent.is_some());
    let call = subagent.map(|source| source.invocation.clone());
    let world = world.clone();
    tokio::spawn(async move {
        let live = world.processes().into_iter();
        let live = live.filter_map(|process| process.runtime()).collect();
        let runtime = world.dice.pick("cancel", live).unwrap_or(runtime);
        let thread = runtime.thread(THREAD);
        if let Some(call) = call {
            thread.cancel_call(&call).await.ok();
        } else {
            thread.cancel().await.ok();
        }
    });
}
