//! What an eval has found. The serde names in this folder are a file format: users keep reports as
//! baselines.

mod compare;
mod junit;
mod statistics;
mod text;

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;
use std::time::Duration;

pub use compare::{Change, Comparison};
use serde::{Deserialize, Serialize};
pub use statistics::Rate;

use super::file::read_text;
use super::transcript::Transcript;
use crate::toolkit::open_unless_store;
use crate::util::{excerpt, new_id};
use crate::{Error, Usage};

const FORMAT: u32 = 1;
const MAX_BYTES: usize = 1 << 30;
/// How much of its conversation a trial that did not pass keeps.
const MAX_LINES: usize = 40;
const MAX_LINE_BYTES: usize = 1000;

/// The result of an [`Eval`](super::Eval). It displays as text for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    format: u32,
    /// The totals.
    #[serde(flatten)]
    pub summary: Summary,
    /// The cases whose verdicts differ under [faults](super::Eval::faults).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
    /// What has changed since the [baseline](super::Eval::baseline).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// Every case, in the order given.
    pub results: Vec<CaseResult>,
}

/// The totals of a [`Report`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// How many cases there are.
    pub cases: usize,
    /// Those whose trials all passed.
    pub passed: usize,
    /// Those with a wrong answer.
    pub failed: usize,
    /// The others, in which a run or a scorer failed.
    pub errors: usize,
    /// Those among the errors in which no run failed, but a scorer did.
    pub scorer_errors: usize,
    /// How often each case was tried.
    pub repeats: usize,
    /// The share of the cases that passed.
    pub case_rate: Rate,
    /// The share of the trials without faults that passed.
    pub trial_rate: Rate,
    /// The seed of the faults, if there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault_seed: Option<u64>,
    /// What the team spent in all trials.
    pub usage: Usage,
    /// What the judge spent besides.
    pub judge_usage: Usage,
    /// How long the eval took since it was last started.
    pub seconds: f64,
}

/// All trials of one case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// The case's name.
    pub name: String,
    /// The worst among its trials, with or without faults.
    pub verdict: Verdict,
    /// The share of its trials without faults that passed.
    pub rate: Rate,
    /// One for each repeat.
    pub trials: Vec<Trial>,
    /// The same under faults, if there were any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fault_trials: Vec<Trial>,
}

/// One run of one case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// The worst among its findings.
    pub verdict: Verdict,
    /// Its thread, which outlasts the trial only if it is [kept](super::Eval::keep_failures). A
    /// first prompt that was refused leaves none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The start of its last answer.
    pub text: String,
    /// What is wrong with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// What may explain that, such as a tool that the case has no result for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The kills and restarts that it met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
    /// The last lines of its [conversation](Transcript::conversation), unless it passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conversation: Vec<String>,
    /// What the team spent.
    pub usage: Usage,
    /// What the judge spent.
    #[serde(default, skip_serializing_if = "is_unused")]
    pub judge_usage: Usage,
    /// How long the team worked.
    pub seconds: f64,
    /// At how many places a fault could have struck.
    #[serde(default)]
    pub(super) steps: u64,
}

/// One thing that is wrong with a [`Trial`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind, which is never `Passed`.
    pub verdict: Verdict,
    /// The key of the scorer, the name of a function, or `run`.
    pub scorer: String,
    /// The turn that it is about, counted from 1, unless it is about the whole case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<usize>,
    /// The agent that it is about, unless it is about the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// What is wrong.
    pub reason: String,
}

/// How a trial or a case came out, from the best to the worst. A wrong answer is the worst, since it
/// stays one whatever else has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// All that was expected holds.
    Passed,
    /// A scorer could not tell, as when the judge fails.
    ScorerError,
    /// The run or the model of one of its subagents failed, so there was nothing to score.
    RunError,
    /// Something that was expected does not hold.
    Failed,
}

/// A repeat of a case whose verdict is another under faults.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    /// The case's name.
    pub name: String,
    /// The repeat, counted from 1.
    pub repeat: usize,
    /// Its verdict without faults.
    pub without: Verdict,
    /// Its verdict with them.
    pub with: Verdict,
    /// The faults.
    pub faults: Vec<String>,
}

impl Report {
    pub(super) fn new(results: Vec<CaseResult>, fault_seed: Option<u64>, time: Duration) -> Self {
        let count = |verdict| results.iter().filter(|it| it.verdict == verdict).count();
        let mut usage = Usage::default();
        let mut judge_usage = Usage::default();
        for trial in results.iter().flat_map(CaseResult::all_trials) {
            usage.add(trial.usage);
            judge_usage.add(trial.judge_usage);
        }
        let repeats = results.first().map_or(0, |case| case.trials.len());
        let shares: Vec<_> = results.iter().map(|case| case.rate.share).collect();
        let summary = Summary {
            cases: results.len(),
            passed: count(Verdict::Passed),
            failed: count(Verdict::Failed),
            errors: count(Verdict::RunError) + count(Verdict::ScorerError),
            scorer_errors: count(Verdict::ScorerError),
            repeats,
            case_rate: Rate::of(count(Verdict::Passed), results.len()),
            trial_rate: Rate::of_cases(&shares, repeats),
            fault_seed,
            usage,
            judge_usage,
            seconds: seconds(time),
        };
        Self {
            format: FORMAT,
            summary,
            differences: results.iter().flat_map(CaseResult::differences).collect(),
            comparison: None,
            results,
        }
    }

    /// Reads a report that was written as JSON.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }

        let path = path.as_ref();
        let unreadable = |fault: String| {
            let path = path.display();
            Error::Config(format!("cannot read the report {path}: {fault}"))
        };
        let no_report = |error| unreadable(format!("it is no JSON report of an eval ({error})"));
        let text = read_text(path, MAX_BYTES).map_err(unreadable)?;
        let Header { format } = serde_json::from_str(&text).map_err(no_report)?;
        if format > FORMAT {
            return Err(unreadable("a later release of greenroom wrote it".into()));
        }
        serde_json::from_str(&text).map_err(no_report)
    }

    /// Writes it as JUnit XML if the file's name ends in `.xml`, and otherwise as JSON.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default();
        let bytes = if extension.eq_ignore_ascii_case("xml") {
            junit::write(self)
        } else {
            serde_json::to_vec_pretty(self).map_err(io::Error::from)
        };
        let written = bytes.and_then(|mut bytes| {
            bytes.push(b'\n');
            create_folder_of(path)?;
            replace(path, &bytes)
        });
        written.map_err(|error| unwritable(path, &error))
    }

    /// Checks that every case has passed.
    ///
    /// # Panics
    ///
    /// With the report's text, if one has not.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.summary.passed == self.summary.cases, "\n{self}");
    }
}

/// Fails now if writing to `path` would fail after all the trials. It changes no file.
pub(super) fn check_writable(path: &Path) -> Result<(), Error> {
    let check = || {
        create_folder_of(path)?;
        if path.is_file() {
            open_unless_store(path)?;
        }
        let is_new = fs::symlink_metadata(path).is_err();
        OpenOptions::new().append(true).create(true).open(path)?;
        if is_new {
            fs::remove_file(path)?;
        }
        Ok(())
    };
    check().map_err(|error| unwritable(path, &error))
}

/// Leaves an older file whole if the new one cannot be written, since that may be the baseline.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let Some(old) = fs::symlink_metadata(path).ok().filter(|it| it.is_file()) else {
        return fs::write(path, bytes);
    };
    open_unless_store(path)?;
    let draft = path.with_added_extension(new_id());
    let replaced = fs::write(&draft, bytes)
        .and_then(|()| fs::set_permissions(&draft, old.permissions()))
        .and_then(|()| fs::rename(&draft, path));
    if replaced.is_err() {
        fs::remove_file(&draft).ok();
    }
    replaced
}

fn create_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    let path = path.display();
    Error::Config(format!("cannot write the report {path}: {error}"))
}

impl CaseResult {
    pub(super) fn new(name: &str, trials: Vec<Trial>, fault_trials: Vec<Trial>) -> Self {
        let verdicts = trials.iter().chain(&fault_trials).map(|it| it.verdict);
        Self {
            name: name.into(),
            verdict: verdicts.max().unwrap_or(Verdict::Passed),
            rate: Rate::of(count_passed(&trials), trials.len()),
            trials,
            fault_trials,
        }
    }

    fn all_trials(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().chain(&self.fault_trials)
    }

    fn differences(&self) -> impl Iterator<Item = Difference> {
        let pairs = self.trials.iter().zip(&self.fault_trials).zip(1..);
        let different = pairs.filter(|((plain, faulted), _)| plain.verdict != faulted.verdict);
        different.map(|((plain, faulted), repeat)| Difference {
            name: self.name.clone(),
            repeat,
            without: plain.verdict,
            with: faulted.verdict,
            faults: faulted.faults.clone(),
        })
    }
}

fn count_passed(trials: &[Trial]) -> usize {
    let trials = trials.iter();
    trials.filter(|it| it.verdict == Verdict::Passed).count()
}

impl Trial {
    /// One without a thread, notes or faults.
    pub(super) fn new(whole: &Transcript, findings: Vec<Finding>, judge_usage: Usage) -> Self {
        let verdict = findings.iter().map(|finding| finding.verdict).max();
        let conversation = verdict.map(|_| whole.conversation()).unwrap_or_default();
        let last_lines = &conversation[conversation.len().saturating_sub(MAX_LINES)..];
        let short = |line: &String| excerpt(line, MAX_LINE_BYTES);
        Self {
            verdict: verdict.unwrap_or(Verdict::Passed),
            thread: None,
            text: excerpt(whole.text(), MAX_LINE_BYTES),
            findings,
            notes: Vec::new(),
            faults: Vec::new(),
            conversation: last_lines.iter().map(short).collect(),
            usage: whole.usage(),
            judge_usage,
            seconds: seconds(whole.time()),
            steps: 0,
        }
    }

    /// Whether its run or a scorer has failed, be its answer wrong besides.
    pub(super) fn has_error(&self) -> bool {
        self.findings.iter().any(|it| it.verdict.is_error())
    }
}

impl Finding {
    pub(super) fn new(verdict: Verdict, scorer: &str, reason: &str) -> Self {
        Self {
            verdict,
            scorer: scorer.into(),
            turn: None,
            agent: None,
            reason: excerpt(reason, 2 * MAX_LINE_BYTES),
        }
    }
}

impl Verdict {
    /// Whether a run or a scorer failed, so that nothing is known of the answer.
    fn is_error(self) -> bool {
        matches!(self, Self::RunError | Self::ScorerError)
    }
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

fn is_unused(usage: &Usage) -> bool {
    usage.model_calls == 0
}
