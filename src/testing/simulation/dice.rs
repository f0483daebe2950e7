//! The random choices of one seed.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::time::Duration;

use crate::util::lock;

/// Each purpose has its own sequence of numbers, so that the order in which two things happen at
/// one instant does not change what is chosen for either.
pub(super) struct Dice {
    seed: u64,
    /// How many numbers were drawn, by the hash of their purpose.
    drawn: Mutex<HashMap<u64, u64>>,
}

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            drawn: Mutex::default(),
        }
    }

    /// A number below `sides`.
    pub(super) fn roll(&self, purpose: impl Hash, sides: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, purpose).hash(&mut hasher);
        let mut drawn = lock(&self.drawn);
        let count = drawn.entry(hasher.finish()).or_default();
        *count += 1;
        count.hash(&mut hasher);
        hasher.finish() % sides.max(1)
    }

    pub(super) fn one_in(&self, purpose: impl Hash, times: u64) -> bool {
        self.roll(purpose, times) == 0
    }

    pub(super) fn pick<T>(&self, purpose: impl Hash, choices: Vec<T>) -> Option<T> {
        let index = self.roll(purpose, choices.len() as u64);
        choices.into_iter().nth(index as usize)
    }

    pub(super) fn duration(&self, purpose: impl Hash, max_ms: u64) -> Duration {
        Duration::from_millis(self.roll(purpose, max_ms + 1))
    }

    /// Sleeps for up to `max_ms`.
    pub(super) async fn delay(&self, purpose: impl Hash, max_ms: u64) {
        let delay = self.duration(purpose, max_ms);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }
}
