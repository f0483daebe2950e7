//! The task that fires one schedule. It reads the store when it starts and at each due time.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::definition::CompiledSchedule;
use super::firing;
use super::record::{self, Record, Stage, StoredFiring};
use super::status::{Firing, FiringStatus};
use super::timing::Timing;
use crate::Error;
use crate::runtime::api::runtime::Runtime;
use crate::runtime::api::thread::RuntimeHandle;
use crate::runtime::context::{NodeMode, RuntimeContext};
use crate::util::{time_of, timestamp};

/// How often the clock is read. tokio's timers do not notice that it jumps, or that the machine
/// sleeps.
const CLOCK_PERIOD: Duration = Duration::from_secs(10);
/// How soon a pending firing or a store that failed is looked at again.
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// How long a pending firing is left to whoever began it.
const TAKEOVER_DELAY: Duration = Duration::from_secs(10);
/// A firing by hand that is still pending after this many milliseconds is not wanted any more.
const ABANDONED_AFTER: u64 = 60_000;
/// A clock that is further behind a record than this many milliseconds is worth a warning.
const CLOCK_SKEW: u64 = 60_000;

/// Stores when each schedule began to exist, or got its present cron line and zone.
///
/// Only a start does this. Replicas whose lines differ would otherwise keep undoing each other's.
pub(in crate::runtime::api) async fn register(
    context: &RuntimeContext,
    schedules: &[CompiledSchedule],
) -> Result<(), Error> {
    let now = context.services.clock.now();
    for compiled in schedules {
        let schedule = &compiled.schedule;
        record::update(&*context.store, &schedule.name, |record| {
            if record.timing.as_ref() == Some(&schedule.spec) {
                return;
            }
            if !was_missed_by_both(record, &compiled.timing, now) {
                record.pass(now);
            }
            record.timing = Some(schedule.spec.clone());
        })
        .await?;
    }
    Ok(())
}

/// Whether the last due time that `new` or the line that it replaces has missed is one of both.
fn was_missed_by_both(record: &Record, new: &Timing, now: u64) -> bool {
    let Some(Ok(old)) = record.timing.as_ref().map(Timing::parse) else {
        return false;
    };
    let missed = [&old, new].map(|timing| timing.latest_between(record.through(), now));
    missed
        .into_iter()
        .flatten()
        .any(|due| old.is_due_at(due) && new.is_due_at(due))
}

pub(in crate::runtime::api) fn spawn_tickers(runtime: &Runtime) {
    let handle = &runtime.handle;
    for index in 0..handle.schedules.len() {
        let context = handle.context.clone();
        let ticker = Ticker {
            handle: Arc::downgrade(handle),
            context: context.clone(),
            schedules: handle.schedules.clone(),
            index,
            is_starting: true,
            is_failing: false,
            is_behind: false,
            takeover: None,
        };
        handle.context.spawner.spawn(async move {
            context.stopped.run_until_cancelled(ticker.run()).await;
        });
    }
}

struct Ticker {
    /// Weak, so that a runtime still stops when the host drops it.
    handle: Weak<RuntimeHandle>,
    context: Arc<RuntimeContext>,
    schedules: Arc<[CompiledSchedule]>,
    index: usize,
    /// Whether it has yet to take up what an earlier process left.
    is_starting: bool,
    /// Whether the last tick failed, which has been logged.
    is_failing: bool,
    /// Whether the clock is behind the record, which has been logged.
    is_behind: bool,
    /// The key of a pending firing, and from when this node may send it.
    takeover: Option<(String, Instant)>,
}

/// When the next tick is.
enum Next {
    Now,
    Soon,
    /// At the first due time after this one.
    DueAfter(u64),
}

impl Ticker {
    /// Ends when the runtime drains, and leaves the due times to the other nodes or the next start.
    async fn run(mut self) {
        let mut modes = self.context.mode.subscribe();
        while let Some(handle) = self.handle.upgrade().filter(|handle| handle.is_ready()) {
            let ticked = self.tick(&Runtime { handle }).await;
            if let Err(error) = &ticked
                && !self.is_failing
                && *error != Error::ShutDown
            {
                let schedule = self.name();
                tracing::warn!(parent: None, schedule, %error, "a schedule will be tried again");
            }
            self.is_failing = ticked.is_err();
            tokio::select! {
                biased;
                _ = modes.wait_for(|mode| *mode >= NodeMode::Draining) => return,
                () = self.wait(ticked.unwrap_or(Next::Soon)) => {}
            }
        }
    }

    fn compiled(&self) -> &CompiledSchedule {
        &self.schedules[self.index]
    }

    fn name(&self) -> &str {
        &self.compiled().schedule.name
    }

    async fn wait(&self, next: Next) {
        match next {
            Next::Now => {}
            Next::Soon => tokio::time::sleep(RETRY_PERIOD).await,
            Next::DueAfter(time) => self.wait_for_due_time(time).await,
        }
    }

    /// Also returns if the clock goes back before `after`, since another due time may then be next.
    async fn wait_for_due_time(&self, after: u64) {
        let due = self.compiled().timing.next_after(after).unwrap_or(u64::MAX);
        loop {
            let now = self.context.services.clock.now();
            if !(after..due).contains(&now) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(due - now).min(CLOCK_PERIOD)).await;
        }
    }

    /// Takes the one step that the record calls for.
    async fn tick(&mut self, runtime: &Runtime) -> Result<Next, Error> {
        let schedules = self.schedules.clone();
        let CompiledSchedule { schedule, timing } = &schedules[self.index];
        let context = &runtime.handle.context;
        let now = context.services.clock.now();
        let mut loaded = record::load(&*context.store, &schedule.name).await?;
        let record = &mut loaded.record;
        if let Some(pending) = record.pending() {
            return self.send_pending(runtime, pending).await;
        }
        if self.is_starting {
            if let Some(last) = &record.last {
                read_and_resume(runtime, last).await?;
            }
            self.is_starting = false;
        }
        self.warn_if_behind(record, now);
        let due = timing.latest_between(record.through(), now);
        let Some(due) = due.filter(|_| !record.paused) else {
            return Ok(Next::DueAfter(now));
        };

        record.pass(due);
        if let Some(last) = &record.last
            && read_and_resume(runtime, last).await?.is_at_work(now)
        {
            let thread = last.thread.clone();
            record.skipped = record.skipped.saturating_add(1);
            if loaded.save().await? {
                tracing::warn!(
                    parent: None,
                    schedule = schedule.name,
                    due = timestamp(time_of(due)),
                    thread,
                    "a due time is skipped, since the schedule's last run has not ended"
                );
            }
            return Ok(Next::Now);
        }
        let planned = firing::plan(runtime, schedule, Some(due));
        record.begin(planned.clone());
        if !loaded.save().await? {
            return Ok(Next::Now);
        }
        self.takeover = Some((planned.key.clone(), Instant::now()));
        self.send(runtime, &planned).await
    }

    async fn send_pending(
        &mut self,
        runtime: &Runtime,
        pending: &StoredFiring,
    ) -> Result<Next, Error> {
        if record::settle_if_stored(&*self.context.store, self.name(), pending).await? {
            return Ok(Next::Now);
        }
        let age = self.context.services.clock.now().saturating_sub(pending.at);
        if pending.due.is_none() && age > ABANDONED_AFTER {
            return self.abandon(pending).await;
        }
        let from = match &self.takeover {
            Some((key, from)) if *key == pending.key => *from,
            _ if self.is_starting => Instant::now(),
            _ => Instant::now() + TAKEOVER_DELAY,
        };
        self.takeover = Some((pending.key.clone(), from));
        if Instant::now() < from {
            return Ok(Next::Soon);
        }
        self.send(runtime, pending).await
    }

    async fn abandon(&self, pending: &StoredFiring) -> Result<Next, Error> {
        record::update(&*self.context.store, self.name(), |record| {
            if let Some(last) = record.last.as_mut().filter(|last| last.key == pending.key) {
                last.stage = Stage::Refused("whoever fired it stopped before it was stored".into());
            }
        })
        .await?;
        Ok(Next::Now)
    }

    async fn send(&self, runtime: &Runtime, pending: &StoredFiring) -> Result<Next, Error> {
        let schedule = &self.compiled().schedule;
        let thread = runtime.thread(&pending.thread);
        let sent = firing::send(runtime, &thread, schedule, pending).await?;
        if let Ok(run) = sent.run {
            firing::log_failure(runtime, schedule, run);
        }
        sent.settled.map(|()| Next::Now)
    }

    fn warn_if_behind(&mut self, record: &Record, now: u64) {
        let is_behind = record.through() > now.saturating_add(CLOCK_SKEW);
        if is_behind && !self.is_behind {
            tracing::warn!(
                parent: None,
                schedule = self.name(),
                until = timestamp(time_of(record.through())),
                "the clock has gone back, so a schedule rests; rename it to have it fire sooner"
            );
        }
        self.is_behind = is_behind;
    }
}

/// Reads where a firing stands, and has this runtime carry its run on or wake it, if no other does.
/// A host that resumes nothing itself would otherwise lose that run, and every due time after it.
async fn read_and_resume(runtime: &Runtime, stored: &StoredFiring) -> Result<Firing, Error> {
    let mut firing = Firing::read(&runtime.threads(), stored).await?;
    if firing.is_unattended {
        let mut run = runtime.thread(&stored.thread).attach(&stored.run);
        if let Err(Error::Parked { .. }) = run.accepted().await {
            firing.status = FiringStatus::Parked;
        }
    }
    Ok(firing)
}
