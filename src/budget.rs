//! What one run may spend.

use std::time::Duration;

use crate::util::milliseconds;
use crate::{Error, Limits};

/// What one run may spend, with its subagents, tasks, judges and summarizers. See
/// [`Ask::budget`](crate::Ask::budget).
///
/// A budget only lowers the runtime's [`Limits`](crate::Limits), and is counted as they are. What
/// it leaves unset is up to them.
///
/// ```
/// let budget = greenroom::Budget::default().model_calls(20).cost(0.50);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Budget {
    pub(crate) model_calls: Option<u64>,
    pub(crate) tokens: Option<u64>,
    pub(crate) cost: Option<f64>,
    pub(crate) milliseconds: Option<u64>,
}

impl Budget {
    /// Model calls.
    #[must_use]
    pub fn model_calls(mut self, limit: u64) -> Self {
        self.model_calls = Some(limit);
        self
    }

    /// Tokens, read and written. Calls in flight may overshoot it.
    #[must_use]
    pub fn tokens(mut self, limit: u64) -> Self {
        self.tokens = Some(limit);
        self
    }

    /// Cost, in the currency of the models' [prices](crate::model::Price). Calls in flight may
    /// overshoot it, and a reply whose cost is unknown fails its agent.
    #[must_use]
    pub fn cost(mut self, limit: f64) -> Self {
        self.cost = Some(limit);
        self
    }

    /// Working time. Waits and downtime do not count.
    #[must_use]
    pub fn time(mut self, limit: Duration) -> Self {
        self.milliseconds = Some(milliseconds(limit));
        self
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.cost {
            Some(cost) if !(0.0..f64::INFINITY).contains(&cost) => Err(Error::Input(
                "the budget's cost must be a number, 0 or more".into(),
            )),
            _ => Ok(()),
        }
    }

    /// The lower of the two for each limit.
    pub(crate) fn min(self, other: Self) -> Self {
        Self {
            model_calls: lower(self.model_calls, other.model_calls),
            tokens: lower(self.tokens, other.tokens),
            cost: lower(self.cost, other.cost),
            milliseconds: lower(self.milliseconds, other.milliseconds),
        }
    }
}

impl Limits {
    /// The limits of a run that has `budget`.
    pub(crate) fn within(&self, budget: Budget) -> Self {
        Self {
            model_calls: self.model_calls.min(budget.model_calls.unwrap_or(u64::MAX)),
            tokens: lower(self.tokens, budget.tokens),
            cost: lower(self.cost, budget.cost),
            time: lower(self.time, budget.milliseconds.map(Duration::from_millis)),
            ..self.clone()
        }
    }
}

fn lower<T: PartialOrd>(first: Option<T>, second: Option<T>) -> Option<T> {
    match (first, second) {
        (Some(first), Some(second)) if second < first => Some(second),
        (first, second) => first.or(second),
    }
}
