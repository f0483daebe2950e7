//! What has changed between two reports.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::statistics::{Rate, sign_test};
use super::{CaseResult, Report, Verdict};
use crate::Usage;

/// How a report differs from its baseline. Cases are matched by name, and trials under faults are
/// left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The cases that pass more often.
    pub better: Vec<Change>,
    /// Those that pass less often.
    pub worse: Vec<Change>,
    /// The names that only this report has.
    pub added: Vec<String>,
    /// Those that only the baseline has.
    pub removed: Vec<String>,
    /// How likely noise alone is to make `better` and `worse` so uneven, by the sign test.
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
    /// Whether the two intervals do not even touch.
    pub is_beyond_noise: bool,
    /// Whether a run or a scorer failed in either, which counts as no pass.
    pub has_errors: bool,
}

impl Report {
    /// Sets its [`comparison`](Self::comparison).
    pub fn compare_with(&mut self, baseline: &Self) {
        let earlier = baseline.results.iter();
        let earlier: HashMap<_, _> = earlier.map(|case| (&case.name, case)).collect();
        let mut comparison = Comparison::default();
        let mut shared = Vec::new();
        for after in &self.results {
            let Some(&before) = earlier.get(&after.name) else {
                comparison.added.push(after.name.clone());
                continue;
            };
            shared.push([before, after]);
            if after.rate.share > before.rate.share {
                comparison.better.push(Change::of(before, after));
            } else if after.rate.share < before.rate.share {
                comparison.worse.push(Change::of(before, after));
            }
        }
        let names: HashSet<_> = self.results.iter().map(|case| &case.name).collect();
        let removed = baseline.results.iter().map(|case| &case.name);
        comparison.removed = removed.filter(|it| !names.contains(it)).cloned().collect();
        comparison.p_value = sign_test(comparison.better.len(), comparison.worse.len());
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
    fn of(before: &CaseResult, after: &CaseResult) -> Self {
        let mut trials = before.trials.iter().chain(&after.trials);
        Self {
            name: after.name.clone(),
            before: before.rate,
            after: after.rate,
            is_beyond_noise: !before.rate.overlaps(after.rate),
            has_errors: trials.any(|trial| trial.verdict.is_error()),
        }
    }
}

/// The sums of each case's mean, before and after. A run that failed is left out, since it would
/// pass for a saving.
fn totals(shared: &[[&CaseResult; 2]], measure: fn(Usage) -> Option<f64>) -> Option<[f64; 2]> {
    let mut totals = None;
    for pair in shared {
        let runs = pair.map(|case| {
            let trials = case.trials.iter();
            Vec::from_iter(trials.filter(|trial| trial.verdict != Verdict::RunError))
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
