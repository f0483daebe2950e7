//! Runs the trials of all cases, several at once, and makes the report of them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::case::Case;
use super::check::{Roster, check_all};
use super::checkpoint::Checkpoint;
use super::expect::Expect;
use super::faults;
use super::judge::Judge;
use super::report::{self, CaseResult, Finding, Report, Trial, Verdict};
use super::score::Scorer;
use super::trial::{self, Played};
use crate::util::{derived_id, lock, panic_text};
use crate::{Error, Model, RuntimeBuilder, Threads};

const DEFAULT_CONCURRENCY: usize = 16;
/// Keeps a mistyped number of repeats from filling the memory.
const MAX_TRIALS: usize = 10_000_000;

type Observer = Box<dyn Fn(Progress) + Send + Sync>;

/// A team, its cases, and how to run them.
#[must_use = "an eval does nothing until it is run"]
pub struct Eval {
    team: RuntimeBuilder,
    cases: Vec<Case>,
    shared_expectations: Vec<Expect>,
    repeats: usize,
    concurrency: Option<usize>,
    judge: Option<Arc<dyn Model>>,
    fault_seed: Option<u64>,
    baseline: Option<Report>,
    reports: Vec<PathBuf>,
    checkpoint: Option<(PathBuf, String)>,
    failures: Option<Threads>,
    observer: Option<Observer>,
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
    /// `version` are the same. Give a `version` that changes with the team's instructions and code.
    pub fn checkpoint(mut self, path: impl Into<PathBuf>, version: impl Into<String>) -> Self {
        self.checkpoint = Some((path.into(), version.into()));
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

    /// Finds the faults in the team, the cases and the settings, and calls no model.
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
        let concurrency = self.concurrency;
        self.check_settings()?;
        for path in &reports {
            report::check_writable(path)?;
        }
        let run = Arc::new(self.prepare().await?);
        let results = run.all_cases(concurrency).await;
        run.judge.stop().await;

        let mut report = Report::new(results?, run.fault_seed, began.elapsed());
        if let Some(baseline) = &baseline {
            report.compare_with(baseline);
        }
        for path in &reports {
            report.write(path)?;
        }
        // Only now, so that a report which could not be written costs nothing to make again.
        if let Some(checkpoint) = &run.checkpoint {
            checkpoint.remove()?;
        }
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

    async fn prepare(mut self) -> Result<Run, Error> {
        let roster = Roster::new(self.team.members()?);
        let digests = check_all(&self.cases, &self.shared_expectations, &roster)?;
        for case in &mut self.cases {
            case.expect.extend_from_slice(&self.shared_expectations);
        }
        let model = self.team.default_model();
        let judge = self.judge.unwrap_or_else(|| model.clone());
        let (path, version) = self.checkpoint.unzip();
        let setup = json!([
            version,
            roster.members(),
            model.name(),
            judge.name(),
            self.shared_expectations
        ]);
        let passes = if self.fault_seed.is_some() { 2 } else { 1 };
        let progress = Progress {
            total: self.cases.len() * self.repeats * passes,
            ..Progress::default()
        };
        Ok(Run {
            team: self.team,
            roster: Arc::new(roster),
            cases: self.cases.into_iter().map(Arc::new).zip(digests).collect(),
            repeats: self.repeats,
            fault_seed: self.fault_seed,
            setup: derived_id(&setup),
            checkpoint: path.as_deref().map(Checkpoint::open).transpose()?,
            judge: Judge::start(judge).await?,
            failures: self.failures,
            observer: self.observer,
            progress: Mutex::new(progress),
        })
    }
}

/// An eval at work.
struct Run {
    team: RuntimeBuilder,
    roster: Arc<Roster>,
    /// Each with its hash.
    cases: Vec<(Arc<Case>, String)>,
    repeats: usize,
    fault_seed: Option<u64>,
    /// A hash of all that a trial depends on, but for its case.
    setup: String,
    checkpoint: Option<Checkpoint>,
    judge: Judge,
    failures: Option<Threads>,
    observer: Option<Observer>,
    progress: Mutex<Progress>,
}

/// One repeat of one case, by their indexes.
type Job = (usize, usize);

impl Run {
    async fn all_cases(
        self: &Arc<Self>,
        concurrency: Option<usize>,
    ) -> Result<Vec<CaseResult>, Error> {
        self.advance(|_| {});
        let (alone, together) = (0..self.cases.len()).partition(|&index| {
            let mut expectations = self.cases[index].0.all_expectations();
            concurrency.is_none() && expectations.any(Expect::has_time_budget)
        });
        let at_once = concurrency.unwrap_or(DEFAULT_CONCURRENCY);
        let mut finished = self.some_cases(together, at_once).await?;
        finished.append(&mut self.some_cases(alone, 1).await?);

        let mut finished = finished.into_values();
        let results = self.cases.iter().map(|(case, _)| {
            let (trials, faulted): (_, Vec<_>) = finished.by_ref().take(self.repeats).unzip();
            CaseResult::new(&case.name, trials, faulted.into_iter().flatten().collect())
        });
        Ok(results.collect())
    }

    async fn some_cases(
        self: &Arc<Self>,
        cases: Vec<usize>,
        at_once: usize,
    ) -> Result<BTreeMap<Job, (Trial, Option<Trial>)>, Error> {
        let repeats = self.repeats;
        let mut jobs = cases
            .into_iter()
            .flat_map(|case| (0..repeats).map(move |repeat| (case, repeat)));
        let mut running = JoinSet::new();
        let mut finished = BTreeMap::new();
        loop {
            for job in jobs.by_ref().take(at_once - running.len()) {
                let run = self.clone();
                running.spawn(async move { (job, run.job(job).await) });
            }
            match running.join_next().await {
                Some(Ok((job, trials))) => finished.insert(job, trials?),
                Some(Err(error)) => {
                    let cause = error.try_into_panic().map_err(|_| Error::ShutDown)?;
                    let cause = panic_text(cause);
                    return Err(Error::Config(format!("the eval panicked: {cause}")));
                }
                None => return Ok(finished),
            };
        }
    }

    async fn job(&self, job: Job) -> Result<(Trial, Option<Trial>), Error> {
        let plain = self.trial(job, None).await?;
        let faulted = match self.fault_seed {
            Some(seed) => Some(self.trial(job, Some((seed, plain.steps))).await?),
            None => None,
        };
        Ok((plain, faulted))
    }

    /// `faults` has their seed, and the steps that the trial took without them.
    async fn trial(
        &self,
        (index, repeat): Job,
        faults: Option<(u64, u64)>,
    ) -> Result<Trial, Error> {
        let (case, digest) = &self.cases[index];
        let key = derived_id(&json!([self.setup, digest, repeat, faults]));
        let kept = self.checkpoint.as_ref().and_then(|it| it.take(&key));
        let is_resumed = kept.is_some();
        let trial = match kept {
            Some(trial) => trial,
            None => {
                let plan =
                    faults.map(|(seed, steps)| faults::plan(seed, &case.name, repeat, steps));
                let played = trial::play(&self.team, &self.roster, case, plan.unwrap_or_default());
                let trial = self.score(case, played.await?).await;
                // An error may come of a wrong key or an outage, which the next start has mended.
                if let Some(checkpoint) = &self.checkpoint
                    && !trial.verdict.is_error()
                {
                    checkpoint.add(key, &trial)?;
                }
                trial
            }
        };
        self.advance(|progress| {
            progress.done += 1;
            progress.passed += usize::from(trial.verdict == Verdict::Passed);
            progress.resumed += usize::from(is_resumed);
        });
        Ok(trial)
    }

    async fn score(&self, case: &Case, played: Played) -> Trial {
        let whole = played.whole();
        let mut scorer = Scorer::new(&self.judge);
        if let Some(error) = whole.failure() {
            scorer.findings.push(Finding {
                turn: (case.turns.len() > 1).then_some(played.turns.len()),
                ..Finding::new(Verdict::RunError, "run", &error.to_string())
            });
        } else {
            scorer.score_case(case, &played.turns, &whole).await;
        }
        let mut trial = Trial {
            thread: (!whole.events().is_empty()).then_some(played.thread),
            notes: played.notes,
            faults: played.faults,
            steps: played.steps,
            ..Trial::new(&whole, scorer.findings, scorer.judge_usage)
        };
        if let Some(failures) = &self.failures
            && trial.verdict != Verdict::Passed
            && let Some(thread) = &trial.thread
            && let Err(error) = played.threads.copy_to(thread, failures).await
        {
            let note = format!("its thread could not be kept: {error}");
            trial.notes.push(note);
        }
        trial
    }

    fn advance(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = lock(&self.progress);
        change(&mut progress);
        if let Some(observer) = &self.observer {
            observer(*progress);
        }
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
