//! The settings of an eval.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::Instant;

use super::case::Case;
use super::check::{Roster, check_all};
use super::expect::Expect;
use super::report::{self, Report};
use super::runner::Runner;
use crate::{Error, Model, RuntimeBuilder, Threads};

/// Keeps a mistyped number of repeats from filling the memory.
const MAX_TRIALS: usize = 10_000_000;

pub(super) type Observer = Box<dyn Fn(Progress) + Send + Sync>;

/// A team, its cases, and how to run them.
#[must_use = "an eval does nothing until it is run"]
pub struct Eval {
    pub(super) team: RuntimeBuilder,
    pub(super) cases: Vec<Case>,
    pub(super) shared_expectations: Vec<Expect>,
    pub(super) repeats: usize,
    pub(super) concurrency: Option<usize>,
    pub(super) judge: Option<Arc<dyn Model>>,
    pub(super) fault_seed: Option<u64>,
    baseline: Option<Report>,
    reports: Vec<PathBuf>,
    pub(super) checkpoint: Option<(PathBuf, String)>,
    pub(super) starts_over: bool,
    pub(super) failures: Option<Threads>,
    pub(super) observer: Option<Observer>,
}

/// How far an [`Eval`] has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The trials that it has in all.
    pub total: usize,
    /// Those that are finished.
    pub done: usize,
    /// Those of them that passed.
    pub passed: usize,
    /// Those of them that were taken from the [checkpoint](Eval::checkpoint).
    pub resumed: usize,
}

impl Eval {
    /// An eval of this team. Its store, clock, schedules and hooks are not used.
    pub fn new(team: RuntimeBuilder) -> Self {
        Self {
            team,
            cases: Vec::new(),
            shared_expectations: Vec::new(),
            repeats: 1,
            concurrency: None,
            judge: None,
            fault_seed: None,
            baseline: None,
            reports: Vec::new(),
            checkpoint: None,
            starts_over: false,
            failures: None,
            observer: None,
        }
    }

    /// Adds a case.
    pub fn case(self, case: Case) -> Self {
        self.cases([case])
    }

    /// Adds several.
    pub fn cases(mut self, cases: impl IntoIterator<Item = Case>) -> Self {
        self.cases.extend(cases);
        self
    }

    /// Adds what must hold of every case, such as a function for cases from a file.
    pub fn expect(mut self, expect: Expect) -> Self {
        self.shared_expectations.push(expect);
        self
    }

    /// How often each case is tried. It passes only if all its trials do. Default: once.
    pub fn repeat(mut self, times: usize) -> Self {
        self.repeats = times;
        self
    }

    /// How many trials are at work at once. They share the models' rate limits. Default: 16, but a
    /// case with a [budget of time](Expect::max_time) runs alone, so that it queues behind no other.
    pub fn concurrency(mut self, trials: usize) -> Self {
        self.concurrency = Some(trials);
        self
    }

    /// The model that grades [rubrics](Expect::judge). Default: the team's.
    pub fn judge(mut self, model: impl Model) -> Self {
        self.judge = Some(Arc::new(model));
        self
    }

    /// Follows each trial with a second one, in which agents are killed and the runtime restarts at
    /// steps that `seed` chooses. The report names the cases whose verdicts differ.
    pub fn faults(mut self, seed: u64) -> Self {
        self.fault_seed = Some(seed);
        self
    }

    /// Has the report [compare](Report::comparison) the cases with those of an earlier one.
    pub fn baseline(mut self, baseline: Report) -> Self {
        self.baseline = Some(baseline);
        self
    }

    /// Adds a file to write the report to: JUnit XML if its name ends in `.xml`, and otherwise JSON.
    pub fn report_to(mut self, path: impl Into<PathBuf>) -> Self {
        self.reports.push(path.into());
        self
    }

    /// Notes each finished trial in this file, so that an eval which is killed does not pay for it
    /// again. The file is deleted at the end.
    ///
    /// A trial is taken up only if it was no error, and its case, the team's members and models and
    /// `version` are the same. Give a `version` that changes with the team's instructions, and
    /// with its code and that of your scorers.
    pub fn checkpoint(mut self, path: impl Into<PathBuf>, version: impl Into<String>) -> Self {
        self.checkpoint = Some((path.into(), version.into()));
        self
    }

    /// Empties the [checkpoint](Self::checkpoint) first, so that every trial is made anew.
    pub fn start_over(mut self) -> Self {
        self.starts_over = true;
        self
    }

    /// Copies the thread of each trial that does not pass into this store, to be looked into.
    pub fn keep_failures(mut self, threads: Threads) -> Self {
        self.failures = Some(threads);
        self
    }

    /// Calls `observer` at the start and after each trial.
    pub fn on_progress(mut self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// Finds what is wrong with the team, the cases and the settings, and calls no model.
    /// [`run`](Self::run) begins with this.
    pub fn check(&self) -> Result<(), Error> {
        self.check_settings()?;
        let roster = Roster::new(self.team.members()?);
        check_all(&self.cases, &self.shared_expectations, &roster)?;
        Ok(())
    }

    /// Checks the cases against the team, runs them and scores them.
    ///
    /// An error means that the eval itself is wrong, or could not write its files. What goes wrong in
    /// a case is in the report.
    pub async fn run(mut self) -> Result<Report, Error> {
        let began = Instant::now();
        let reports = std::mem::take(&mut self.reports);
        let baseline = self.baseline.take();
        self.check_settings()?;
        for path in &reports {
            report::check_writable(path)?;
        }
        let fault_seed = self.fault_seed;
        let runner = Runner::start(self).await?;
        let results = runner.run().await?;

        let mut report = Report::new(results, fault_seed, began.elapsed());
        if let Some(baseline) = &baseline {
            report.compare_with(baseline);
        }
        for path in &reports {
            report.write(path)?;
        }
        // Only now, so that a report which could not be written costs nothing to make again.
        runner.remove_checkpoint()?;
        Ok(report)
    }

    fn check_settings(&self) -> Result<(), Error> {
        let problem = if self.cases.is_empty() {
            "an eval needs at least one case".to_owned()
        } else if self.repeats == 0 || self.concurrency == Some(0) {
            "an eval's repeats and concurrency must be at least 1".to_owned()
        } else if self.cases.len().saturating_mul(self.repeats) > MAX_TRIALS {
            format!("an eval may have at most {MAX_TRIALS} trials")
        } else {
            return Ok(());
        };
        Err(Error::Config(problem))
    }
}

impl fmt::Debug for Eval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Eval")
            .field("cases", &self.cases.len())
            .field("repeats", &self.repeats)
            .finish_non_exhaustive()
    }
}
