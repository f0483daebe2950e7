//! The time of day, by which timers, deadlines and schedules fall due.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::util::milliseconds_of;

#[derive(Clone)]
pub(crate) struct Clock(Arc<dyn Fn() -> SystemTime + Send + Sync>);

impl Clock {
    pub(crate) fn new(now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// In milliseconds since the Unix epoch, rounded down.
    pub(crate) fn now(&self) -> u64 {
        milliseconds_of((self.0)())
    }

    /// The time to count a wait from. It is rounded up, so that no timer fires early.
    pub(crate) fn now_rounded_up(&self) -> u64 {
        milliseconds_of((self.0)() + Duration::from_nanos(999_999))
    }
}

/// The system's time. In a test that pauses tokio's clock, the time that tokio skips is added.
impl Default for Clock {
    fn default() -> Self {
        Self::new(|| {
            let tokio_now = tokio::time::Instant::now().into_std();
            let skipped = tokio_now.saturating_duration_since(Instant::now());
            SystemTime::now() + skipped
        })
    }
}
