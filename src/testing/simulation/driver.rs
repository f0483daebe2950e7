//! Runs one seed: the nodes' hosts beside the callers and readers, and then the shutdown.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join_all, select_all, try_join};
use tokio::time::{Instant, sleep, timeout_at};

use super::world::{THREAD, World};
use super::{
    Broken, Invariant, Report, Simulation, Violation, answers, callers, faults, host, readers,
};
use crate::{Error, Threads};

/// Shorter than the default timeouts, which would otherwise rescue a run that hangs.
const TIME_LIMIT: Duration = Duration::from_mins(9);
/// The span of the three lowest levels of tokio's timer wheel.
const TIMER_WHEEL_MS: u64 = 1 << 18;

/// Adds the seed's counts to `report`.
pub(super) async fn run(
    simulation: &Simulation,
    seed: u64,
    report: Report,
) -> Result<Report, Violation> {
    let start = Instant::now();
    let world = Arc::new(World::new(seed, simulation, report));
    let hosts = (0..world.nodes).map(|node| Box::pin(host::run(&world, &simulation.team, node)));
    let clients = try_join(
        run_callers(&world, simulation, start + TIME_LIMIT),
        readers::read_all(&world),
    );
    let mut result = tokio::select! {
        biased;
        (Err(broken), ..) = select_all(hosts) => Err(broken),
        never = faults::make_clocks_jump(&world) => match never {},
        result = clients => result.map(|_| ()),
    };
    let processes = world.processes();
    for process in &processes {
        process.crash();
        world.state().oracle.claims.disturb(process.id);
    }
    for process in &processes {
        result = result.and(host::stop(process).await);
    }
    align_clock(start).await;

    let mut state = world.state();
    if let Some((invariant, detail)) = state.oracle.broken.take().or(result.err()) {
        return Err(Violation {
            seed,
            invariant,
            detail,
        });
    }
    let mut report = state.report.clone();
    report.seeds += 1;
    report.records += state.oracle.position;
    report.answers += state.oracle.answers();
    report.reopened += state.oracle.reopened;
    report.waits = state.oracle.waits.report.clone();
    Ok(report)
}

async fn run_callers(
    world: &Arc<World>,
    simulation: &Simulation,
    deadline: Instant,
) -> Result<(), Broken> {
    let too_late = |what| {
        (
            Invariant::EveryRunEnds,
            format!("{what} after {TIME_LIMIT:?}"),
        )
    };
    let asking = callers::ask_all(world, &simulation.questions);
    let signals = simulation.signals.iter();
    let signals = signals.map(|(name, value)| answers::send_signal(world, name, value.clone()));
    let (asked, _) = timeout_at(deadline, join(asking, join_all(signals)))
        .await
        .map_err(|_| too_late("a caller still waits"))?;
    asked?;
    timeout_at(deadline, callers::wait_until_idle(world))
        .await
        .map_err(|_| too_late("the thread is still not idle"))??;
    let events = match Threads::new(world.store.clone()).events(THREAD, 0).await {
        Ok(events) => events,
        Err(Error::NotFound(_)) => Vec::new(),
        Err(error) => return Err((Invariant::ReadersMissNothing, error.to_string())),
    };
    world.set_final_events(events);
    Ok(())
}

/// Moves a paused clock on to a whole turn of the timer wheel since `start`. The order in which
/// timers of one instant fire depends on where the wheel stands, so this makes a seed run the same
/// after other seeds as it does alone.
async fn align_clock(start: Instant) {
    let before = Instant::now();
    tokio::task::yield_now().await;
    let is_paused = Instant::now() == before;
    if is_paused {
        let into_turn = start.elapsed().as_millis() as u64 % TIMER_WHEEL_MS;
        sleep(Duration::from_millis(TIMER_WHEEL_MS - into_turn)).await;
    }
}
