//! A report for a person to read. The totals come last, where a terminal leaves them in view.

use std::fmt::{self, Display, Formatter};

use indexmap::IndexSet;

use super::{CaseResult, Change, Comparison, Finding, Rate, Report, Trial, Verdict, count_passed};
use crate::Usage;
use crate::util::{excerpt, list};

/// Of how many cases the end of the conversation is shown, and how much of it.
const CASES_IN_FULL: usize = 10;
const LAST_LINES: usize = 6;
/// How many trials of one case are shown.
const TRIALS: usize = 3;
/// Below this chance, a change is not put down to noise.
const SIGNIFICANCE: f64 = 0.05;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let failures = self.results.iter();
        let failures = failures.filter(|case| case.verdict != Verdict::Passed);
        for (index, case) in failures.enumerate() {
            let lines = if index < CASES_IN_FULL { LAST_LINES } else { 0 };
            write_case(f, case, lines)?;
        }
        self.write_notes(f)?;
        self.write_differences(f)?;
        if let Some(comparison) = &self.comparison {
            if comparison.repeats < self.summary.repeats {
                let repeats = comparison.repeats;
                writeln!(
                    f,
                    "The baseline has {repeats} repeats, so only as many are compared."
                )?;
            }
            writeln!(f, "{comparison}")?;
        }
        self.write_totals(f)
    }
}

impl Report {
    /// A pass is worth less if a tool or a subagent was missing from it.
    fn write_notes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut notes = IndexSet::new();
        for case in self
            .results
            .iter()
            .filter(|it| it.verdict == Verdict::Passed)
        {
            let own = case.all_trials().flat_map(|trial| &trial.notes);
            notes.extend(own.map(|note| (&case.name, note)));
        }
        for (name, note) in notes.iter().take(CASES_IN_FULL) {
            writeln!(f, "note: {} passed, but {}", one_line(name), one_line(note))?;
        }
        if notes.len() > CASES_IN_FULL {
            writeln!(f, "note: and {} more", notes.len() - CASES_IN_FULL)?;
        }
        if !notes.is_empty() {
            writeln!(f)?;
        }
        Ok(())
    }

    fn write_differences(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(seed) = self.summary.fault_seed else {
            return Ok(());
        };
        let trials = self.results.iter().flat_map(|case| &case.fault_trials);
        let faults: usize = trials.map(|trial| trial.faults.len()).sum();
        write!(f, "With {faults} kills and restarts from seed {seed}, ")?;
        if self.differences.is_empty() {
            return writeln!(f, "no result differs.\n");
        }
        writeln!(f, "these results differ:")?;
        for it in &self.differences {
            write!(f, "  {}", one_line(&it.name))?;
            if self.summary.repeats > 1 {
                write!(f, ", repeat {}", it.repeat)?;
            }
            writeln!(f, ": {} → {}", it.without, it.with)?;
        }
        writeln!(
            f,
            "After a fault in a call, a tool runs again only if it is idempotent. Otherwise the \
             model is told that the outcome is unknown."
        )?;
        writeln!(f)
    }

    fn write_totals(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let summary = &self.summary;
        let run_errors = summary.errors.saturating_sub(summary.scorer_errors);
        write!(f, "{} of {} cases passed", summary.passed, summary.cases)?;
        if summary.repeats > 1 {
            write!(f, " all {} repeats", summary.repeats)?;
        }
        writeln!(f, ": {}", summary.case_rate)?;
        if summary.repeats > 1 {
            let cases = self.results.iter();
            let passed: usize = cases.map(|case| count_passed(&case.trials)).sum();
            let trials = summary.cases * summary.repeats;
            write!(f, "{passed} of {trials} trials")?;
            if summary.fault_seed.is_some() {
                write!(f, " without faults")?;
            }
            writeln!(f, " passed: {}", summary.trial_rate)?;
        }
        writeln!(
            f,
            "wrong answers: {}, failed runs: {run_errors}, failed scorers: {}",
            summary.failed, summary.scorer_errors
        )?;
        write!(f, "{}, {:.1} s", spending(summary.usage), summary.seconds)?;
        if summary.judge_usage.model_calls > 0 {
            write!(f, "; the judge: {}", spending(summary.judge_usage))?;
        }
        Ok(())
    }
}

fn write_case(f: &mut Formatter<'_>, case: &CaseResult, lines: usize) -> fmt::Result {
    write!(f, "{}: {}", case.verdict, one_line(&case.name))?;
    let passed = |trials| format!("{} of {} passed", count_passed(trials), case.trials.len());
    if case.trials.len() > 1 {
        write!(f, " ({}: {})", passed(&case.trials), case.rate)?;
    }
    if !case.fault_trials.is_empty() {
        write!(f, " (under faults, {})", passed(&case.fault_trials))?;
    }
    writeln!(f)?;
    write_trials(f, case, TRIALS, lines)?;
    writeln!(f)
}

/// Describes the worst `trials` of a case, and shows the last `lines` of the very worst.
pub(super) fn write_trials(
    out: &mut impl fmt::Write,
    case: &CaseResult,
    trials: usize,
    mut lines: usize,
) -> fmt::Result {
    let mut failures: Vec<&Trial> = case.all_trials().collect();
    failures.retain(|trial| trial.verdict != Verdict::Passed);
    failures.sort_by_key(|trial| std::cmp::Reverse(trial.verdict));
    for (index, trial) in failures.iter().take(trials).enumerate() {
        if index > 0 {
            writeln!(out, "  ---")?;
        }
        for finding in &trial.findings {
            writeln!(out, "  {finding}")?;
        }
        for note in &trial.notes {
            writeln!(out, "  note: {}", one_line(note))?;
        }
        for fault in &trial.faults {
            writeln!(out, "  fault: {}", one_line(fault))?;
        }
        if let Some(thread) = &trial.thread {
            writeln!(out, "  thread: {thread}")?;
        }
        let skipped = trial.conversation.len().saturating_sub(lines);
        for line in &trial.conversation[skipped..] {
            writeln!(out, "    │ {}", excerpt(&one_line(line), 300))?;
        }
        lines = 0;
    }
    match failures.len().saturating_sub(trials) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more"),
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let better = self.better.len();
        let worse = self.worse.len();
        write!(f, "Against the baseline: {better} better, {worse} worse")?;
        match self.p_value {
            _ if better + worse == 0 => writeln!(f)?,
            p if p < SIGNIFICANCE => writeln!(f, ", which is more than noise (p = {p:.3})")?,
            p => writeln!(f, ", which in sum could be noise (p = {p:.2})")?,
        }
        for (label, changes) in [("better", &self.better), ("worse", &self.worse)] {
            for change in changes {
                writeln!(f, "  {label}: {change}")?;
            }
        }
        for (label, names) in [("new", &self.added), ("gone", &self.removed)] {
            if !names.is_empty() {
                let names = list(names.iter().map(String::as_str));
                writeln!(f, "  {label}: {}", one_line(&names))?;
            }
        }
        for (label, totals, digits) in [("tokens", self.tokens, 0), ("cost", self.cost, 6)] {
            match totals {
                Some([before, after]) if before > 0.0 => {
                    let change = (after / before - 1.0) * 100.0;
                    writeln!(
                        f,
                        "  {label}: {before:.digits$} → {after:.digits$} ({change:+.1}%)"
                    )?;
                }
                Some([_, after]) => writeln!(f, "  {label}: 0 → {after:.digits$}")?,
                None => writeln!(f, "  {label}: unknown")?,
            }
        }
        Ok(())
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [before, after] = [self.before, self.after].map(|rate| percent(rate.share));
        write!(f, "{}: {before} → {after}", one_line(&self.name))?;
        if self.is_beyond_noise {
            write!(f, ", more than noise")?;
        }
        if self.has_errors {
            write!(f, ", with errors")?;
        }
        Ok(())
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(turn) = self.turn {
            write!(f, "turn {turn}, ")?;
        }
        if let Some(agent) = &self.agent {
            write!(f, "{}, ", one_line(agent))?;
        }
        write!(f, "{}", one_line(&self.scorer))?;
        if self.verdict == Verdict::ScorerError {
            write!(f, " could not score")?;
        }
        write!(f, ": {}", one_line(&self.reason))
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::Failed => "wrong answer",
            Self::RunError => "failed run",
            Self::ScorerError => "failed scorer",
        })
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [share, low, high] = [self.share, self.low, self.high].map(percent);
        write!(f, "{share}, 95% interval {low} to {high}")
    }
}

/// Never rounded to all or to none.
fn percent(share: f64) -> String {
    let percent = share * 100.0;
    if share > 0.0 && share < 1.0 {
        format!("{:.1}%", percent.clamp(0.1, 99.9))
    } else {
        format!("{percent:.0}%")
    }
}

fn spending(usage: Usage) -> String {
    let mut text = format!("{} model calls", usage.model_calls);
    if usage.unmetered_calls == 0 {
        text += &format!(", {} tokens", usage.tokens());
    }
    if let Some(cost) = usage.cost() {
        text += &format!(", cost {cost:.6}");
    }
    text
}

/// A model's or a user's text must neither steer a terminal nor pass for a line of the report.
pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_control() || c.is_whitespace() && c != '\u{3000}');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ")
}
