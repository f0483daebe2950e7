//! What the runtime's own steps take, on a model that answers at once.

#[path = "common/team.rs"]
#[allow(dead_code, unreachable_pub, reason = "the benchmarks share it")]
mod team;

use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};
use greenroom::{Limits, Runtime};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use team::{Place, Script, Wait, answered, is_full};
use tokio::runtime::Runtime as Tokio;
use tokio::sync::mpsc;
use tracing::{Dispatch, Level};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

fn main() {
    let (warm_up, measurement) = (Duration::from_millis(500), Duration::from_secs(2));
    let criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(warm_up)
        .measurement_time(measurement);
    let (mut criterion, tokio) = (criterion.configure_from_args(), Tokio::new().unwrap());
    for (name, place) in Place::both() {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        let mut bench = Bench {
            group,
            tokio: &tokio,
            place,
        };
        bench.fan_out();
        bench.handoff();
        bench.restart();
        bench.turns();
    }
    tracing(&mut criterion);
    criterion.final_summary();
}

struct Bench<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    tokio: &'a Tokio,
    place: Place,
}

impl Bench<'_> {
    /// `step` says how much of its time counts. It runs on a worker, as a service's handler would.
    fn measure<F>(
        &mut self,
        name: &str,
        script: Script,
        limits: Limits,
        step: impl Fn(Runtime) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Duration> + Send,
    {
        let runtime = self.tokio.block_on(self.place.start(script.team(limits)));
        self.group.bench_function(name, |bencher| {
            bencher.iter_custom(|steps| {
                let (runtime, step) = (runtime.clone(), step.clone());
                let all = self.tokio.spawn(async move {
                    let mut total = Duration::ZERO;
                    for _ in 0..steps {
                        total += step(runtime.clone()).await;
                    }
                    total
                });
                self.tokio.block_on(all).unwrap()
            });
        });
        self.tokio.block_on(runtime.shutdown());
    }

    fn fan_out(&mut self) {
        for width in sizes([1, 10, 100, 1000, 10_000]) {
            let run = move |runtime: Runtime| timed(answered(runtime.ask("Go."), width + 2));
            self.measure(
                &format!("fan-out/{width}"),
                Script::instant(width),
                Limits::default(),
                run,
            );
        }
    }

    /// A handoff costs the difference between the two.
    fn handoff(&mut self) {
        for (name, prompt, calls) in [
            ("handoff/without", "Go.", 1),
            ("handoff/with", "transfer_to_deputy", 2),
        ] {
            let run = move |runtime: Runtime| timed(answered(runtime.ask(prompt), calls));
            self.measure(name, Script::instant(0), Limits::default(), run);
        }
    }

    /// From the kill of a subagent to its next model call.
    fn restart(&mut self) {
        let (sender, calls) = mpsc::unbounded_channel();
        let calls = std::sync::Arc::new(tokio::sync::Mutex::new(calls));
        let script = Script {
            width: 1,
            wait: Wait::ForEver(sender),
        };
        self.measure("restart", script, Limits::default(), move |runtime| {
            let calls = calls.clone();
            async move {
                let (mut calls, run) = (calls.lock().await, runtime.ask("Go.").stream());
                calls.recv().await;
                let killed = Instant::now();
                assert_eq!(runtime.kill(run.thread().id(), "expert"), 1);
                let time = calls.recv().await.unwrap() - killed;
                run.cancel();
                run.await.unwrap();
                time
            }
        });
    }

    /// A turn on a thread whose actor is awake, and on one that must be read from the store first.
    fn turns(&mut self) {
        for (length, is_awake) in
            sizes([1, 100, 1000]).flat_map(|length| [(length, true), (length, false)])
        {
            let name = format!("{}/{length}", if is_awake { "turn" } else { "wake" });
            self.measure(
                &name,
                Script::instant(0),
                Limits::default(),
                move |runtime| async move {
                    let (original, thread) = (
                        runtime.thread(format!("of {length} turns")),
                        runtime.new_thread(),
                    );
                    if runtime.threads().read(original.id()).await.is_err() {
                        for _ in 0..length {
                            answered(original.ask("Go."), 1).await;
                        }
                    }
                    // A copy for each turn, so that the length stays what it is said to be.
                    runtime
                        .threads()
                        .fork(original.id(), thread.id(), None)
                        .await
                        .unwrap();
                    if is_awake {
                        answered(thread.ask("Go."), 1).await;
                    }
                    let time = timed(answered(thread.ask("Go."), 1)).await;
                    runtime.threads().delete(thread.id()).await.unwrap();
                    time
                },
            );
        }
    }
}

/// `cargo test` leaves out the large ones, which take minutes in a debug build.
fn sizes(all: impl IntoIterator<Item = usize>) -> impl Iterator<Item = usize> {
    all.into_iter().filter(|&size| is_full() || size <= 100)
}

async fn timed(work: impl Future<Output = ()>) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

#[derive(Debug)]
struct Discard;

impl SpanExporter for Discard {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        Ok(())
    }
}

/// A fan-out of three with no subscriber, and with every span built and handed to OpenTelemetry's
/// batch exporter.
fn tracing(criterion: &mut Criterion) {
    for is_on in [false, true] {
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(Discard)
            .build();
        if is_on {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("bench"));
            let layer = layer.with_filter(Targets::new().with_target("greenroom", Level::INFO));
            tracing::dispatcher::set_global_default(Dispatch::new(
                tracing_subscriber::registry().with(layer),
            ))
            .unwrap();
        }
        let (tokio, mut group) = (Tokio::new().unwrap(), criterion.benchmark_group("tracing"));
        group.sampling_mode(SamplingMode::Flat);
        let run = |runtime: Runtime| timed(answered(runtime.ask("Go."), 5));
        let mut bench = Bench {
            group,
            tokio: &tokio,
            place: Place::Memory,
        };
        bench.measure(
            if is_on { "on" } else { "off" },
            Script::instant(3),
            Limits::default(),
            run,
        );
    }
}
