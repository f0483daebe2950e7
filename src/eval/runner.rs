//! Runs the trials of all cases, several at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::task::JoinSet;

use super::builder::{Eval, Observer, Progress};
use super::case::Case;
use super::check::{Roster, check_all};
use super::checkpoint::Checkpoint;
use super::expect::Expect;
use super::faults;
use super::judge::Judge;
use super::report::{CaseResult, Trial, Verdict};
use super::score::Scorer;
use super::transcript::Transcript;
use super::trial::{self, Played};
use crate::util::{derived_id, lock, panic_text};
use crate::{Error, RuntimeBuilder, Threads};

const DEFAULT_CONCURRENCY: usize = 16;

/// An eval at work.
pub(super) struct Runner {
    team: RuntimeBuilder,
    roster: Arc<Roster>,
    /// Each with its hash.
    cases: Vec<(Arc<Case>, String)>,
    repeats: usize,
    concurrency: Option<usize>,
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

impl Runner {
    pub(super) async fn start(mut eval: Eval) -> Result<Arc<Self>, Error> {
        let roster = Roster::new(eval.team.members()?);
        let digests = check_all(&eval.cases, &eval.shared_expectations, &roster)?;
        for case in &mut eval.cases {
            case.expect.extend_from_slice(&eval.shared_expectations);
        }
        let model = eval.team.default_model();
        let judge = eval.judge.unwrap_or_else(|| model.clone());
        let (path, version) = eval.checkpoint.unzip();
        let checkpoint = path.map(|path| Checkpoint::open(&path, eval.starts_over));
        let setup = json!([version, roster.members(), model.name(), judge.name()]);
        let passes = if eval.fault_seed.is_some() { 2 } else { 1 };
        let progress = Progress {
            total: eval.cases.len() * eval.repeats * passes,
            ..Progress::default()
        };
        Ok(Arc::new(Self {
            team: eval.team,
            roster: Arc::new(roster),
            cases: eval.cases.into_iter().map(Arc::new).zip(digests).collect(),
            repeats: eval.repeats,
            concurrency: eval.concurrency,
            fault_seed: eval.fault_seed,
            setup: derived_id(&setup),
            checkpoint: checkpoint.transpose()?,
            judge: Judge::start(judge).await?,
            failures: eval.failures,
            observer: eval.observer,
            progress: Mutex::new(progress),
        }))
    }

    pub(super) async fn run(self: &Arc<Self>) -> Result<Vec<CaseResult>, Error> {
        let results = self.all_cases().await;
        self.judge.stop().await;
        results
    }

    pub(super) fn remove_checkpoint(&self) -> Result<(), Error> {
        self.checkpoint.as_ref().map_or(Ok(()), Checkpoint::remove)
    }

    async fn all_cases(self: &Arc<Self>) -> Result<Vec<CaseResult>, Error> {
        self.advance(|_| {});
        let (alone, together) = (0..self.cases.len()).partition(|&index| {
            let mut expectations = self.cases[index].0.all_expectations();
            self.concurrency.is_none() && expectations.any(Expect::has_time_budget)
        });
        let at_once = self.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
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
                let runner = self.clone();
                running.spawn(async move { (job, runner.job(job).await) });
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
                    && !trial.has_error()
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
        let whole = Transcript::join(&played.turns);
        let mut scorer = Scorer::new(&self.judge, !played.faults.is_empty());
        scorer.score_case(case, &played.turns, &whole).await;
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
