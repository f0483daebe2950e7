//! How memory and CPU grow with the load. Linux only.
//!
//! `cargo bench --bench scale -- NAME` runs one part. `cargo test --bench scale` runs all at a
//! small size. The part `serve` runs the program, and so needs the feature `cli`. The parts `evals`
//! and `scripts` need the features `eval` and `script`.

#[cfg(feature = "cli")]
#[path = "common/burst.rs"]
mod burst;
#[cfg(feature = "eval")]
#[path = "common/evals.rs"]
mod evals;
#[path = "common/process.rs"]
#[allow(unreachable_pub, reason = "the benchmarks share it")]
mod process;
#[cfg(feature = "script")]
#[path = "common/scripts.rs"]
mod scripts;
#[path = "common/search.rs"]
mod search;
#[path = "common/team.rs"]
#[allow(dead_code, unreachable_pub, reason = "the benchmarks share it")]
mod team;
#[path = "common/timers.rs"]
mod timers;
#[path = "common/turns.rs"]
mod turns;

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};
use greenroom::store::Sqlite;
use greenroom::{Compaction, Error, Limits};
use process::cpu_seconds;
use team::{Place, Script, Wait, answered, is_full};
use tokio::sync::Barrier;

const REPEATS: usize = 7;
/// Makes the program one measurement, since a process never gives all its memory back.
const PROBE: &str = "--probe";

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, name, size, path, ..] = &arguments[..]
        && flag == PROBE
    {
        let (name, size, path) = (name.clone(), size.parse().unwrap(), path.clone());
        let figures = tokio::spawn(async move { probe(&name, size, path.as_ref()).await })
            .await
            .unwrap();
        return println!("{}", serde_json::json!(figures));
    }
    let divisor = if is_full() { 1 } else { 1000 };
    let chosen = arguments.iter().find(|argument| !argument.starts_with('-'));
    let is_chosen = |name: &str| chosen.is_none_or(|chosen| name.contains(chosen));
    let nowhere = Path::new("");

    if is_chosen("alive") {
        let width = 100_000 / divisor;
        let [[bytes]] = medians("alive", [(width, nowhere)]);
        println!(
            "alive: {width} subagents at once take {:.1} KB each",
            bytes / 1e3
        );
    }
    if is_chosen("turns") {
        compare_turns().await;
    }
    if is_chosen("width") {
        let (narrow, wide) = (1000 / divisor, 10_000 / divisor);
        let [[little], [much]] = medians("width", [(narrow, nowhere), (wide, nowhere)]);
        println!(
            "width: a fan-out of {wide} takes {:.1}× the CPU of {narrow}, which takes {little:.1} \
             ms",
            much / little
        );
    }
    if is_chosen("sleepers") {
        sleepers(1000 / divisor, 1_000_000 / divisor).await;
    }
    if is_chosen("timers") {
        timers::compare(divisor);
    }
    if is_chosen("search") {
        let folder = team::folder();
        let small = Sqlite::open(folder.path().join("small.db")).await.unwrap();
        let large = Sqlite::open(folder.path().join("large.db")).await.unwrap();
        search::compare("sqlite", [&small, &large], is_full()).await;
    }
    if is_chosen("endurance") {
        let (runs, folder) = (1_000_000 / divisor, team::folder());
        for (store, path) in [
            ("memory", nowhere),
            ("sqlite", &folder.path().join("store.db")),
        ] {
            let [early, late] = measure("endurance", runs, path);
            println!(
                "endurance, {store}: {early:.1} MB in the second tenth of {runs} runs, and \
                 {late:.1} MB in the last"
            );
        }
    }
    if is_chosen("overload") {
        let [[_, usual, _], [refused, memory, refusal]] =
            medians("overload", [(1, nowhere), (10, nowhere)]);
        println!(
            "overload: at ten times the limit, {refused:.0}% are refused, 99% of those within \
             {refusal:.1} µs, and all others are answered, in {:.2}× the memory at the limit",
            memory / usual
        );
    }
    #[cfg(feature = "eval")]
    if is_chosen("evals") {
        evals::compare(1000 / divisor, 10_000 / divisor);
    }
    #[cfg(feature = "script")]
    if is_chosen("scripts") {
        let few = if is_full() { 100 } else { 1 };
        scripts::compare(few, 10 * few).await;
    }
    #[cfg(feature = "cli")]
    if is_chosen("serve") {
        let (runs, files) = if is_full() { (5000, 1024) } else { (400, 256) };
        for limit in [burst::Limit::Soft, burst::Limit::Hard] {
            let seconds = burst::burst(runs, limit, files, team::folder().path())
                .await
                .as_secs_f64();
            println!(
                "serve, {limit:?} limit of {files} files: all {runs} runs at once are answered, \
                 in {seconds:.1} s"
            );
        }
    }
}

async fn sleepers(few: usize, many: usize) {
    let folder = team::folder();
    let (small, large) = (
        folder.path().join("small.db"),
        folder.path().join("large.db"),
    );
    for (count, path) in [(few, &small), (many, &large)] {
        let team = Script::instant(0)
            .team(Limits::default().idle_threads(0))
            .store(Sqlite::open(path).await.unwrap());
        let runtime = team.start().await.unwrap();
        let turn = |number| answered(runtime.thread(sleeper(number)).ask("Go."), 1);
        stream::iter(0..count).for_each_concurrent(2000, turn).await;
        runtime.shutdown().await;
    }
    let [base, grown] = medians::<2, 3>("sleepers", [(few, &small), (many, &large)]);
    for (((what, unit), base), grown) in [("start", "ms"), ("wake", "ms"), ("memory", "MB")]
        .iter()
        .zip(base)
        .zip(grown)
    {
        println!(
            "sleepers, {what}: {many} threads take {:.2}× the {base:.2} {unit} of {few}",
            grown / base
        );
    }
}

fn sleeper(number: usize) -> String {
    format!("customer-{number}")
}

/// For each case, the median of each figure. The cases take turns.
fn medians<const CASES: usize, const N: usize>(
    name: &str,
    cases: [(usize, &Path); CASES],
) -> [[f64; N]; CASES] {
    let rounds = [(); REPEATS].map(|()| cases.map(|(size, path)| measure::<N>(name, size, path)));
    std::array::from_fn(|case| {
        std::array::from_fn(|figure| quantile(rounds.map(|round| round[case][figure]), 0.5))
    })
}

fn measure<const N: usize>(name: &str, size: usize, path: &Path) -> [f64; N] {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([PROBE, name, &size.to_string()])
        .arg(path)
        .args(is_full().then_some("--bench"));
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "`{name}` failed");
    serde_json::from_slice::<Vec<f64>>(&output.stdout)
        .unwrap()
        .try_into()
        .unwrap()
}

fn quantile(values: impl Into<Vec<f64>>, share: f64) -> f64 {
    let mut values = values.into();
    values.sort_by(f64::total_cmp);
    values
        .get((values.len() as f64 * share) as usize)
        .copied()
        .unwrap_or_default()
}

fn resident() -> f64 {
    process::megabytes("VmRSS").unwrap()
}

async fn probe(name: &str, size: usize, path: &Path) -> Vec<f64> {
    match name {
        "alive" => alive(size).await,
        "width" => width(size).await,
        "sleepers" => start_and_wake(size, path).await,
        "fall asleep" => timers::fall_asleep(size, path).await,
        "rest" => timers::rest(path).await,
        "wake in turn" => timers::wake_in_turn(size, path).await,
        "wake together" => timers::wake_together(size, path).await,
        "endurance" => endurance(size, path).await,
        "overload" => overload(size).await,
        #[cfg(feature = "eval")]
        "evals" => evals::score(size).await,
        #[cfg(feature = "script")]
        "scripts" => scripts::cpu(size).await,
        _ => panic!("there is no probe `{name}`"),
    }
}

async fn all_at_once(width: usize) -> greenroom::Runtime {
    let script = Script {
        width,
        wait: Wait::Others(Arc::new(Barrier::new(width))),
    };
    Place::Memory.start(script.team(Limits::default())).await
}

/// The most bytes that the whole run ever took, for each subagent.
async fn alive(width: usize) -> Vec<f64> {
    let (runtime, before) = (all_at_once(width).await, resident());
    answered(runtime.ask("Go."), width + 2).await;
    vec![(process::megabytes("VmHWM").unwrap() - before) * f64::from(1 << 20) / width as f64]
}

/// Milliseconds of CPU for a run, after one to warm up.
async fn width(width: usize) -> Vec<f64> {
    let (runtime, mut times) = (all_at_once(width).await, Vec::new());
    for _ in 0..=REPEATS {
        let before = cpu_seconds();
        answered(runtime.ask("Go."), width + 2).await;
        times.push((cpu_seconds() - before) * 1e3);
    }
    vec![quantile(&times[1..], 0.5)]
}

/// Starting includes the look for interrupted work, as it does in a service.
async fn start_and_wake(count: usize, path: &Path) -> Vec<f64> {
    let start = Instant::now();
    let team = Script::instant(0)
        .team(Limits::default())
        .store(Sqlite::open(path).await.unwrap());
    let runtime = team.start().await.unwrap();
    assert!(runtime.resume_interrupted().await.unwrap().is_empty());
    let (started, mut wakes) = (start.elapsed(), Vec::new());
    for ninth in 0..9 {
        let start = Instant::now();
        // Other threads in each process, or the earlier ones would have lengthened them.
        let number = (count / 9 * ninth + std::process::id() as usize) % count;
        answered(runtime.thread(sleeper(number)).ask("Go."), 1).await;
        wakes.push(start.elapsed().as_secs_f64() * 1e3);
    }
    let figures = vec![
        started.as_secs_f64() * 1e3,
        quantile(wakes, 0.5),
        resident(),
    ];
    runtime.shutdown().await;
    figures
}

/// The median of ten readings in the second tenth of the runs, and in the last.
async fn endurance(runs: usize, path: &Path) -> Vec<f64> {
    let team = Script::instant(1).team(Limits::default());
    let team = if path.as_os_str().is_empty() {
        team
    } else {
        team.store(Sqlite::open(path).await.unwrap())
    };
    let (runtime, mut readings) = (team.start().await.unwrap(), Vec::new());
    for _ in 0..100 {
        stream::iter(0..runs / 100)
            .for_each_concurrent(500, |_| answered(runtime.ask("Go."), 3))
            .await;
        readings.push(resident());
    }
    vec![
        quantile(&readings[10..20], 0.5),
        quantile(&readings[90..], 0.5),
    ]
}

/// Sends waves of `factor` times the limit. Gives the share of refusals, the peak memory and the
/// time of a refusal.
async fn overload(factor: usize) -> Vec<f64> {
    let (limit, waves) = if is_full() { (1000, 10) } else { (10, 2) };
    let script = Script {
        width: 3,
        wait: Wait::Time(Duration::from_millis(200)),
    };
    let (runtime, mut refusals) = (
        Place::Memory
            .start(script.team(Limits::default().runs(limit)))
            .await,
        Vec::new(),
    );
    for _ in 0..waves {
        let mut admitted = Vec::new();
        for _ in 0..limit * factor {
            let (start, mut run) = (Instant::now(), runtime.ask("Go.").into_future());
            match (&mut run).now_or_never() {
                Some(Err(Error::Overloaded { .. })) => {
                    refusals.push(start.elapsed().as_secs_f64() * 1e6)
                }
                Some(outcome) => admitted.push(std::future::ready(outcome).boxed()),
                None => admitted.push(run),
            }
        }
        for run in admitted {
            assert_eq!(run.await.unwrap().usage.model_calls, 5);
        }
    }
    let refused = 100.0 * refusals.len() as f64 / (waves * limit * factor) as f64;
    vec![
        refused,
        process::megabytes("VmHWM").unwrap(),
        quantile(refusals, 0.99),
    ]
}

/// Prints the CPU for a turn on threads of three lengths, with compaction and without.
async fn compare_turns() {
    let lengths = if is_full() {
        [10, 100, 1000]
    } else {
        [2, 30, 60]
    };
    let repeats = if is_full() { REPEATS } else { 1 };
    for (name, compaction) in [("on", Compaction::default()), ("off", Compaction::off())] {
        let mut runs = Vec::new();
        for _ in 0..repeats {
            runs.push(turns::cpu_per_turn(lengths, compaction).await);
        }
        let medians = [0, 1, 2].map(|column| {
            runs.sort_by_key(|run| run[column]);
            runs[repeats / 2][column]
        });
        println!(
            "turns: with compaction {name}, one after {lengths:?} turns takes {medians:.0?} of \
             CPU; the last is {:.2} times the second",
            medians[2].div_duration_f64(medians[1])
        );
    }
}
