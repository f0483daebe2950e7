//! The clock of one trial.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio::time::Instant;

use crate::util::lock;

/// The time of day, which jumps ahead when a run has nothing to do but wait for it.
#[derive(Clone)]
pub(super) struct SkippingClock(Arc<Mutex<(SystemTime, Instant)>>);

impl SkippingClock {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new((SystemTime::now(), Instant::now()))))
    }

    fn now(&self) -> SystemTime {
        let (time, set_at) = *lock(&self.0);
        time + set_at.elapsed()
    }

    pub(super) fn reader(&self) -> impl Fn() -> SystemTime + Send + Sync + 'static {
        let clock = self.clone();
        move || clock.now()
    }

    pub(super) fn skip_to(&self, time: SystemTime) {
        let time = time.max(self.now());
        *lock(&self.0) = (time, Instant::now());
    }
}
