//! What sleeping runs cost, and how punctually they wake.

use std::path::Path;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, stream};
use greenroom::store::Sqlite;
use greenroom::{Agent, Flow, Runtime, json};
use tokio::sync::mpsc;

use crate::process::cpu_seconds;
use crate::team::{self, Script, is_full};
use crate::{measure, medians, quantile, resident};

/// Prints the figures, each of which one of the probes below measures in a process of its own.
pub(crate) fn compare(divisor: usize) {
    let folder = team::folder();
    let few = 1000 / divisor;
    let many = 100_000 / divisor;
    let small = folder.path().join("small.db");
    let large = folder.path().join("large.db");

    let [base] = measure("fall asleep", few, &small);
    let [grown] = measure("fall asleep", many, &large);
    println!(
        "timers, in the process that began them: {many} sleeping runs take {:.2}× the {base:.1} MB \
         of {few}",
        grown / base
    );
    let [[base, base_cpu], [grown, cpu]] = medians("rest", [(few, &small), (many, &large)]);
    println!(
        "timers, after a restart: {many} sleeping runs take {:.2}× the {base:.1} MB of {few}, and \
         {cpu:.2} ms of CPU a second against {base_cpu:.2}",
        grown / base
    );
    let [[median, worst]] = medians("wake in turn", [(few, &large)]);
    println!(
        "timers, {few} that fall due one by one among those: {median:.1} ms late at the median, \
         and {worst:.1} ms at the 99th percentile"
    );
    let together = 10_000 / divisor;
    let [[seconds]] = medians("wake together", [(together, &large)]);
    println!("timers, {together} that fall due together: the last runs after {seconds:.2} s");
}

/// A service whose runs sleep until the time in their prompts, and then say how late they are.
struct Sleepers {
    runtime: Runtime,
    lateness: mpsc::UnboundedReceiver<Duration>,
}

impl Sleepers {
    async fn start(path: &Path) -> Self {
        let (sender, lateness) = mpsc::unbounded_channel();
        let sleeper = Agent::workflow("sleeper", move |flow: Flow| {
            let sender = sender.clone();
            async move {
                let due: SystemTime = flow.input_as()?;
                flow.sleep_until(due).await?;
                sender.send(due.elapsed().expect("no timer fires early"))?;
                Ok("Awake.")
            }
        });
        let store = Sqlite::open(path).await.unwrap();
        let team = Runtime::builder(Script::instant(0)).agent(sleeper);
        let runtime = team.store(store).start().await.unwrap();
        runtime.resume_interrupted().await.unwrap();
        Self { runtime, lateness }
    }

    async fn put_to_sleep(&self, times: impl Iterator<Item = SystemTime>) {
        let sleep = async |due| {
            let outcome = self.runtime.new_thread().ask(json!(due).to_string()).await;
            let is_asleep = !outcome.unwrap().waits.is_empty();
            assert!(is_asleep || !is_full(), "it was due before it slept");
        };
        stream::iter(times).for_each_concurrent(100, sleep).await;
    }

    /// Has `count` runs fall due, `gap` apart, and gives how many seconds late each was.
    async fn wake(mut self, count: usize, gap: Duration) -> Vec<f64> {
        let first = SystemTime::now() + Duration::from_millis(200 + count as u64);
        self.put_to_sleep((0..count as u32).map(|number| first + gap * number))
            .await;
        let mut seconds = Vec::new();
        for _ in 0..count {
            seconds.push(self.lateness.recv().await.unwrap().as_secs_f64());
        }
        self.runtime.drain(Duration::from_mins(1)).await;
        seconds
    }
}

/// The memory once `count` runs sleep for a year.
pub(crate) async fn fall_asleep(count: usize, path: &Path) -> Vec<f64> {
    let sleepers = Sleepers::start(path).await;
    let next_year = SystemTime::now() + Duration::from_hours(365 * 24);
    sleepers
        .put_to_sleep(std::iter::repeat_n(next_year, count))
        .await;
    let memory = resident();
    sleepers.runtime.shutdown().await;
    vec![memory]
}

/// The memory, and the milliseconds of CPU for each second, while nothing is due.
pub(crate) async fn rest(path: &Path) -> Vec<f64> {
    let time = Duration::from_millis(if is_full() { 5000 } else { 10 });
    let sleepers = Sleepers::start(path).await;
    tokio::time::sleep(time / 10).await;
    let before = cpu_seconds();
    tokio::time::sleep(time).await;
    let cpu = (cpu_seconds() - before) * 1e3 / time.as_secs_f64();
    let memory = resident();
    sleepers.runtime.shutdown().await;
    vec![memory, cpu]
}

/// The median and the 99th percentile of the lateness, in milliseconds, at 200 timers a second.
pub(crate) async fn wake_in_turn(count: usize, path: &Path) -> Vec<f64> {
    let sleepers = Sleepers::start(path).await;
    let seconds = sleepers.wake(count, Duration::from_millis(5)).await;
    [0.5, 0.99]
        .map(|share| quantile(&seconds[..], share) * 1e3)
        .into()
}

/// The seconds until the last of `count` runs has woken.
pub(crate) async fn wake_together(count: usize, path: &Path) -> Vec<f64> {
    let sleepers = Sleepers::start(path).await;
    let seconds = sleepers.wake(count, Duration::ZERO).await;
    vec![seconds.into_iter().fold(0.0, f64::max)]
}
