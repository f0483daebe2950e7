//! The figures of a benchmark.

use std::fmt;
use std::time::Duration;

use greenroom::{Error, Outcome, Status, Usage};
use serde::Serialize;

use super::exit::{Exit, Failure};
use super::terminal::{brief, notice};

/// One run that has ended or waits.
pub(super) struct Sample {
    pub(super) outcome: Outcome,
    pub(super) latency: Duration,
    /// How much longer it would have taken, had its calls been made one after another.
    pub(super) saved: Duration,
}

/// What the runs have come to so far.
#[derive(Default)]
pub(super) struct Tally {
    report: Report,
    /// Those of the runs that were answered.
    latencies: Vec<Duration>,
    saved: Duration,
    has_unpriced_calls: bool,
    first_fault: Option<(Exit, String)>,
}

/// Times and rates count the runs that were answered. What was spent counts all.
#[derive(Default, Serialize)]
pub(super) struct Report {
    runs: usize,
    answered: usize,
    /// Answered runs in which a subagent failed.
    with_failed_subagents: usize,
    concurrency: usize,
    seconds: f64,
    runs_per_second: f64,
    latency_ms: Latency,
    /// The mean latency, had each run made its calls one after another.
    in_turn_ms: f64,
    cpu_seconds: f64,
    peak_memory_bytes: Option<usize>,
    model_calls: u64,
    unmetered_calls: u64,
    input_tokens: u64,
    output_tokens: u64,
    /// Absent unless that of every call is known.
    cost: Option<f64>,
}

#[derive(Default, Serialize)]
struct Latency {
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

impl Tally {
    pub(super) fn new(concurrency: usize) -> Self {
        let mut tally = Self::default();
        tally.report.concurrency = concurrency;
        tally
    }

    pub(super) fn add(&mut self, sample: Result<Sample, Error>) {
        self.report.runs += 1;
        let sample = match sample {
            Ok(sample) => sample,
            Err(error) => return self.add_fault(&Status::Failed { error }),
        };
        self.add_usage(&sample.outcome.usage);
        if sample.outcome.status != Status::Answered {
            return self.add_fault(&sample.outcome.status);
        }
        self.latencies.push(sample.latency);
        self.saved += sample.saved;
        if !sample.outcome.failed_subagents.is_empty() {
            self.report.with_failed_subagents += 1;
        }
    }

    fn add_usage(&mut self, usage: &Usage) {
        let report = &mut self.report;
        report.model_calls += usage.model_calls;
        report.unmetered_calls += usage.unmetered_calls;
        report.input_tokens = report.input_tokens.saturating_add(usage.input_tokens);
        report.output_tokens = report.output_tokens.saturating_add(usage.output_tokens);
        *report.cost.get_or_insert(0.0) += usage.cost_at_least();
        self.has_unpriced_calls |= usage.model_calls > 0 && usage.cost().is_none();
    }

    fn add_fault(&mut self, status: &Status) {
        let cause = match status {
            Status::Failed { error } => error.to_string(),
            Status::Stopped { reason } => reason.to_string(),
            Status::Waiting => "it waits, and a benchmark answers nothing".to_owned(),
            _ => "it was cancelled".to_owned(),
        };
        self.first_fault.get_or_insert((Exit::from(status), cause));
    }

    pub(super) fn has_only_faults(&self) -> bool {
        self.first_fault.is_some() && self.latencies.is_empty()
    }

    pub(super) fn check_memory(&mut self) {
        let resident = memory_stats::memory_stats().map(|stats| stats.physical_mem);
        self.report.peak_memory_bytes = self.report.peak_memory_bytes.max(resident);
    }

    pub(super) fn finish(&mut self, elapsed: Duration, cpu: Duration) {
        self.check_memory();
        self.report.seconds = elapsed.as_secs_f64();
        self.report.cpu_seconds = cpu.as_secs_f64();
    }

    /// Fails if no run was answered.
    pub(super) fn into_report(mut self, is_interrupted: bool) -> Result<(Report, Exit), Failure> {
        let answered = self.latencies.len();
        if is_interrupted && answered == 0 {
            return Err(Failure::interrupted());
        }
        let mut exit = Exit::Success;
        if is_interrupted {
            exit = Exit::Cancelled;
        } else if let Some((fault, cause)) = self.first_fault {
            if answered == 0 {
                return Err(Failure::new(fault, format!("no run was answered: {cause}")));
            }
            notice(&brief(
                &format!("the first run that was not answered: {cause}"),
                1000,
            ));
            exit = fault;
        }
        self.latencies.sort();
        let percentile = |percent: usize| {
            let rank = (answered * percent).div_ceil(100);
            milliseconds(self.latencies[rank - 1])
        };
        let mean = milliseconds(self.latencies.iter().sum()) / answered as f64;
        let report = Report {
            answered,
            runs_per_second: answered as f64 / self.report.seconds,
            latency_ms: Latency {
                mean,
                p50: percentile(50),
                p90: percentile(90),
                p99: percentile(99),
                max: percentile(100),
            },
            in_turn_ms: mean + milliseconds(self.saved) / answered as f64,
            cost: self.report.cost.filter(|_| !self.has_unpriced_calls),
            ..self.report
        };
        Ok((report, exit))
    }
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Milliseconds, shown in a unit that suits them.
struct Time(f64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..10.0 => write!(f, "{:.2} ms", self.0),
            ..1000.0 => write!(f, "{:.0} ms", self.0),
            _ => write!(f, "{:.2} s", self.0 / 1e3),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            runs,
            answered,
            concurrency,
            latency_ms,
            ..
        } = self;
        let per_run = |total: f64| total / *runs as f64;
        write!(
            f,
            "runs     {answered} of {runs} answered, {concurrency} at once"
        )?;
        if self.with_failed_subagents > 0 {
            write!(f, ", {} with failed subagents", self.with_failed_subagents)?;
        }
        let [p50, p90, p99, max] = [
            latency_ms.p50,
            latency_ms.p90,
            latency_ms.p99,
            latency_ms.max,
        ]
        .map(Time);
        writeln!(f, "\nlatency  p50 {p50}, p90 {p90}, p99 {p99}, max {max}")?;
        writeln!(f, "rate     {:.2} runs a second", self.runs_per_second)?;
        writeln!(
            f,
            "fan-out  saved {} a run, {:.1}× as fast as asking in turn",
            Time(self.in_turn_ms - latency_ms.mean),
            self.in_turn_ms / latency_ms.mean
        )?;
        writeln!(
            f,
            "CPU      {} a run",
            Time(per_run(self.cpu_seconds * 1e3))
        )?;
        if let Some(bytes) = self.peak_memory_bytes {
            writeln!(f, "memory   {:.0} MB at most", bytes as f64 / 1e6)?;
        }
        write!(
            f,
            "tokens   {:.0} in and {:.0} out a run, in {:.1} model calls",
            per_run(self.input_tokens as f64),
            per_run(self.output_tokens as f64),
            per_run(self.model_calls as f64)
        )?;
        if self.unmetered_calls > 0 {
            write!(f, "; {} calls in all gave no count", self.unmetered_calls)?;
        }
        match self.cost {
            Some(cost) => write!(f, "\ncost     {:.4} a run, {cost:.4} in all", per_run(cost)),
            None => write!(f, "\ncost     unknown"),
        }
    }
}
