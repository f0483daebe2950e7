//! `bench`: asks a team one thing many times, and measures that.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use greenroom::{Error, Runtime};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::args::{TeamArgs, json};
use super::bench_report::{Sample, Tally};
use super::exit::{Exit, Failure};
use super::interrupts::Interrupts;
use super::stopwatch::{CallTimes, Stopwatch};
use super::terminal::{self, answer};
use super::{prompt, session};

const MEMORY_PERIOD: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(mut_arg("json", |json| json.help("Print the figures as JSON")))]
pub(super) struct BenchArgs {
    #[command(flatten)]
    team: TeamArgs,
    /// The message; what is piped in follows it, or stands alone if this is absent or `-`
    prompt: Option<String>,
    /// How often to ask; tools really run, and a real model is paid each time
    #[arg(long, value_name = "N", default_value = "10")]
    runs: NonZeroUsize,
    /// How many runs are at work at once
    #[arg(long, value_name = "N", default_value = "1")]
    concurrency: NonZeroUsize,
    /// With --replay, how long each model call takes, such as 500ms
    #[arg(long, value_name = "TIME", requires = "replay", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Who asks; notes are kept under it, and instructions can use it as {{user}}
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// A value for each run; instructions can use its keys as {{context.KEY}}
    #[arg(long, value_name = "JSON", value_parser = json)]
    context: Option<Value>,
}

pub(super) async fn bench(args: BenchArgs) -> Result<Exit, Failure> {
    let team = args.team.load()?;
    let prompt = prompt::read(args.prompt.clone()).await?;
    let mut interrupts = Interrupts::listen().with_sigterm();
    let calls = Arc::new(CallTimes::default());
    let stop = CancellationToken::new();
    let stopwatch = Stopwatch {
        calls: calls.clone(),
        delay: args.delay,
        stop: stop.clone(),
    };
    let start = async {
        let builder = session::builder(&team, &args.team).await?;
        Ok(builder
            .middleware(stopwatch)
            .fire_schedules(false)
            .start()
            .await?)
    };
    let bench = Arc::new(Bench {
        runtime: interrupts.or(start).await?,
        calls,
        stop,
        prompt,
        args,
    });

    let tally = bench.measure(&mut interrupts).await;
    bench.runtime.shutdown().await;
    let (report, exit) = tally?.into_report(bench.stop.is_cancelled())?;
    if bench.args.team.json {
        answer(&terminal::json(&report))?;
    } else {
        answer(&report.to_string())?;
    }
    Ok(exit)
}

struct Bench {
    runtime: Runtime,
    calls: Arc<CallTimes>,
    stop: CancellationToken,
    prompt: String,
    args: BenchArgs,
}

impl Bench {
    /// An interrupt stops the runs at work, so that nothing resumes them later, and ends with the
    /// figures so far.
    async fn measure(self: &Arc<Self>, interrupts: &mut Interrupts) -> Result<Tally, Failure> {
        let concurrency = self.args.concurrency.min(self.args.runs).get();
        let mut tally = Tally::new(concurrency);
        let mut left = self.args.runs.get();
        let mut running = JoinSet::new();
        let mut memory_checks = tokio::time::interval(MEMORY_PERIOD);
        let began = Instant::now();
        let cpu = ProcessTime::now();
        loop {
            // A wrong key or a missing recording would fail every run alike.
            let goes_on = !self.stop.is_cancelled() && !tally.has_only_faults();
            while goes_on && left > 0 && running.len() < concurrency {
                left -= 1;
                running.spawn(self.clone().run());
            }
            tokio::select! {
                ended = running.join_next() => match ended {
                    Some(sample) => tally.add(sample.map_err(Failure::failed)?),
                    None => break,
                },
                _ = memory_checks.tick() => tally.check_memory(),
                () = interrupts.next() => {
                    if self.stop.is_cancelled() {
                        return Err(Failure::interrupted());
                    }
                    self.stop.cancel();
                }
            }
        }
        tally.finish(began.elapsed(), cpu.elapsed());
        Ok(tally)
    }

    async fn run(self: Arc<Self>) -> Result<Sample, Error> {
        let thread = self.runtime.new_thread().until_idle();
        let mut ask = thread.ask(&self.prompt).context(&self.args.context);
        if let Some(user) = &self.args.user {
            ask = ask.user(user);
        }
        let began = Instant::now();
        let outcome = ask.await;
        let latency = began.elapsed();
        // Neither its waits nor its work must be left for an operator or a service to take up.
        let deleted = self.runtime.threads().delete(thread.id()).await;
        let outcome = outcome?;
        // A run that was turned away has left no thread.
        if !matches!(deleted, Err(Error::NotFound(_))) {
            deleted?;
        }
        Ok(Sample {
            saved: self.calls.take_overlap(&outcome.run),
            latency,
            outcome,
        })
    }
}
