//! How sure a share of passes is.

use serde::{Deserialize, Serialize};

/// The normal quantile for 95% on two sides.
const Z: f64 = 1.959_963_984_540_054;

/// A share from 0 to 1, with its 95% confidence interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// The share that was seen.
    pub share: f64,
    /// The interval's lower end.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
}

impl Rate {
    /// For trials that are independent.
    pub(super) fn of(passed: usize, trials: usize) -> Self {
        Self::wilson(passed as f64 / trials as f64, trials as f64)
    }

    /// For cases of `repeats` trials each, of which these shares passed.
    ///
    /// The trials of one case tend to agree, so each case counts as one. That is on the safe side
    /// however much they do. Only a lone case is measured by its trials.
    pub(super) fn of_cases(shares: &[f64], repeats: usize) -> Self {
        let cases = shares.len();
        let mean = shares.iter().sum::<f64>() / cases as f64;
        Self::wilson(mean, if cases == 1 { repeats } else { cases } as f64)
    }

    /// Wilson's interval, which also holds for few trials and at 0 and 1.
    fn wilson(share: f64, trials: f64) -> Self {
        let weight = Z * Z / trials;
        let centre = (share + weight / 2.0) / (1.0 + weight);
        let spread = (share * (1.0 - share) / trials + weight / (4.0 * trials)).sqrt();
        let margin = Z * spread / (1.0 + weight);
        Self {
            share,
            low: if share == 0.0 { 0.0 } else { centre - margin },
            high: if share == 1.0 { 1.0 } else { centre + margin },
        }
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}

/// The sign test: how likely so uneven a split is if each case is as likely to go either way.
pub(super) fn sign_test(better: usize, worse: usize) -> f64 {
    let changed = better + worse;
    // In logarithms, since 2 to the number of cases soon overflows.
    let mut log_chance = -(changed as f64) * std::f64::consts::LN_2;
    let mut tail = 0.0;
    for count in 0..=better.min(worse) {
        tail += log_chance.exp();
        log_chance += ((changed - count) as f64 / (count + 1) as f64).ln();
    }
    (2.0 * tail).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(rate: Rate) -> [f64; 3] {
        [rate.share, rate.low, rate.high].map(|share| (share * 1e4).round() / 1e4)
    }

    #[test]
    fn intervals_are_wilsons() {
        assert_eq!(rounded(Rate::of(81, 263)), [0.308, 0.2553, 0.3662]);
        assert_eq!(rounded(Rate::of(0, 20)), [0.0, 0.0, 0.1611]);
        assert_eq!(rounded(Rate::of(29, 29)), [1.0, 0.883, 1.0]);
    }

    #[test]
    fn only_the_repeats_of_a_lone_case_narrow_the_interval() {
        assert_eq!(Rate::of_cases(&[1.0, 1.0, 0.0, 1.0], 50), Rate::of(3, 4));
        assert_eq!(Rate::of_cases(&[0.7], 10), Rate::of(7, 10));
        let one_failure = Rate::of_cases(&[1.0, 1.0, 1.0, 0.98], 50);
        assert!(one_failure.low < Rate::of_cases(&[1.0; 4], 50).low);
    }

    #[test]
    fn the_sign_test_is_exact() {
        let close = |one: f64, other: f64| (one - other).abs() < 1e-9;
        assert!(close(sign_test(0, 0), 1.0));
        assert!(close(sign_test(6, 0), 2.0 / 64.0));
        assert!(close(sign_test(2, 8), 2.0 * 56.0 / 1024.0));
        assert!(close(sign_test(5000, 5000), 1.0));
        assert!(sign_test(5200, 4800) < 0.001);
    }
}
