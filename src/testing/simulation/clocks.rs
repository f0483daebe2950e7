//! The time of day on each node. It goes with tokio's clock, so a seed always reads the same times.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use tokio::time::Instant;

use super::dice::Dice;
use crate::util::{lock, milliseconds};

/// The time of day at which every seed starts, in milliseconds since the Unix epoch.
const START: u64 = 1_800_000_000_000;
const MAX_SKEW_MS: u64 = 3000;

pub(super) struct Clocks {
    /// For each node, the settings that its clock has had, oldest first.
    settings: Mutex<Vec<Vec<Setting>>>,
}

/// A clock was set to `time` at the instant `at`, and has run from there.
#[derive(Clone, Copy)]
struct Setting {
    at: Instant,
    time: u64,
}

impl Setting {
    fn time_at(self, instant: Instant) -> u64 {
        self.time + milliseconds(instant - self.at)
    }
}

impl Clocks {
    /// In half of the seeds the nodes' clocks differ from the start.
    pub(super) fn new(dice: &Dice, nodes: usize) -> Self {
        let start = Instant::now();
        let max_skew = MAX_SKEW_MS * dice.roll("skewed", 2);
        let first_setting = |node| {
            let time = START + dice.roll(("skew", node), max_skew);
            vec![Setting { at: start, time }]
        };
        Self {
            settings: Mutex::new((0..nodes).map(first_setting).collect()),
        }
    }

    pub(super) fn now(&self, node: usize) -> u64 {
        let last = lock(&self.settings)[node].last().copied();
        last.map_or(START, |setting| setting.time_at(Instant::now()))
    }

    /// From the clock that is furthest behind to the one that is furthest ahead.
    pub(super) fn spread(&self) -> RangeInclusive<u64> {
        let nodes = lock(&self.settings).len();
        range_of((0..nodes).map(|node| self.now(node)).collect())
    }

    /// From the earliest to the latest time that the clock of `node` has shown since `since`.
    pub(super) fn shown(&self, node: usize, since: Instant) -> RangeInclusive<u64> {
        let mut times = Vec::new();
        let mut until = Instant::now();
        for setting in lock(&self.settings)[node].iter().rev() {
            times.push(setting.time_at(until));
            times.push(setting.time_at(setting.at.max(since)));
            if setting.at < since {
                break;
            }
            until = setting.at;
        }
        range_of(times)
    }

    pub(super) fn jump(&self, node: usize, by_ms: i64) {
        tracing::trace!(parent: None, node, by_ms, "clock");
        let setting = Setting {
            at: Instant::now(),
            time: self.now(node).saturating_add_signed(by_ms),
        };
        lock(&self.settings)[node].push(setting);
    }
}

fn range_of(times: Vec<u64>) -> RangeInclusive<u64> {
    let earliest = times.iter().min().copied().unwrap_or(START);
    let latest = times.iter().max().copied().unwrap_or(START);
    earliest..=latest
}
