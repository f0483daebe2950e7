//! What has changed between two reports.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::statistics::{Rate, sign_test};
use super::{CaseResult, Report, Trial, Verdict, count_passed};
use crate::Usage;

/// How a report differs from its baseline. Cases are matched by name, and trials under faults are
/// left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// How many trials of each case are compared: as many as both reports have. With more on one
    /// side, a case that seldom fails would more often look worse there than better.
    pub repeats: usize,
    /// The cases that pass more often.
    pub better: Vec<Change>,
    /// Those that pass less often.
    pub worse: Vec<Change>,
    /// The names that only this report has.
    pub added: Vec<String>,
    /// Those that only the baseline has.
    pub removed: Vec<String>,
    /// How likely noise alone is to make `better` and `worse` so uneven, by the sign test. Cases
    /// with errors do not count.
    pub p_value: f64,
    /// The tokens that it took and takes to try each shared case once, if they are known.
    pub tokens: Option<[f64; 2]>,
    /// The same for the cost.
    pub cost: Option<[f64; 2]>,
}

/// A case that passes more or less often than in the baseline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The case's name.
    pub name: String,
    /// The share of its trials that passed.
    pub before: Rate,
    /// The share that passes now.
    pub after: Rate,
    /// Whether the two intervals do not even touch, and no error explains that.
    pub is_beyond_noise: bool,
    /// Whether a run or a scorer failed in either, which counts as no pass.
    pub has_errors: bool,
}

impl Report {
    /// Sets its [`comparison`](Self::comparison).
    pub fn compare_with(&mut self, baseline: &Self) {
        let earlier = baseline.results.iter();
        let earlier: HashMap<_, _> = earlier.map(|case| (&case.name, case)).collect();
        let repeats = self.summary.repeats.min(baseline.summary.repeats);
        let mut comparison = Comparison {
            repeats,
            ..Comparison::default()
        };
        let mut shared = Vec::new();
        for after in &self.results {
            let Some(&before) = earlier.get(&after.name) else {
                comparison.added.push(after.name.clone());
                continue;
            };
            shared.push([before, after]);
            let change = Change::of(before, after, repeats);
            if change.after.share > change.before.share {
                comparison.better.push(change);
            } else if change.after.share < change.before.share {
                comparison.worse.push(change);
            }
        }
        let names: HashSet<_> = self.results.iter().map(|case| &case.name).collect();
        let removed = baseline.results.iter().map(|case| &case.name);
        comparison.removed = removed.filter(|it| !names.contains(it)).cloned().collect();
        let count = |changes: &[Change]| changes.iter().filter(|it| !it.has_errors).count();
        comparison.p_value = sign_test(count(&comparison.better), count(&comparison.worse));
        comparison.tokens = totals(&shared, |usage| {
            (usage.unmetered_calls == 0).then(|| usage.tokens() as f64)
        });
        comparison.cost = totals(&shared, |usage| match usage.model_calls {
            0 => Some(0.0),
            _ => usage.cost(),
        });
        self.comparison = Some(comparison);
    }
}

impl Change {
    fn of(before: &CaseResult, after: &CaseResult, repeats: usize) -> Self {
        let sides = [before, after].map(|case| &case.trials[..repeats.min(case.trials.len())]);
        let rates = sides.map(|trials| Rate::of(count_passed(trials), trials.len()));
        let has_errors = sides.into_iter().flatten().any(|it| it.verdict.is_error());
        Self {
            name: after.name.clone(),
            before: rates[0],
            after: rates[1],
            is_beyond_noise: !has_errors && !rates[0].overlaps(rates[1]),
            has_errors,
        }
    }
}

/// The sums of each case's mean, before and after. A run that failed is left out, since it would
/// pass for a saving.
fn totals(shared: &[[&CaseResult; 2]], measure: fn(Usage) -> Option<f64>) -> Option<[f64; 2]> {
    let has_run = |trial: &&Trial| {
        let mut findings = trial.findings.iter();
        findings.all(|finding| finding.verdict != Verdict::RunError)
    };
    let mut totals = None;
    for pair in shared {
        let runs = pair.map(|case| {
            let trials = case.trials.iter();
            Vec::from_iter(trials.filter(has_run))
        });
        if runs.iter().any(Vec::is_empty) {
            continue;
        }
        for (total, runs) in totals.get_or_insert([0.0; 2]).iter_mut().zip(runs) {
            let sum: Option<f64> = runs.iter().map(|trial| measure(trial.usage)).sum();
            *total += sum? / runs.len() as f64;
        }
    }
    totals
}
