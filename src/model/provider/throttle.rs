//! Holds calls back to a provider's limits, and lets runs take turns.
//!
//! A call waits in its run's lane, and only the head of each lane waits at the turnstile. Both are
//! first come, first served, so a run with a thousand calls gets one turn for each of any other
//! run's.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::settings::Unsupported;
use crate::util::lock;

const MINUTE: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Rates {
    pub(super) in_flight: usize,
    pub(super) requests: Option<u64>,
    pub(super) tokens: Option<u64>,
}

pub(super) struct Throttle {
    pub(super) rates: Rates,
    in_flight: Semaphore,
    lanes: DashMap<Arc<str>, Arc<tokio::sync::Mutex<()>>>,
    turnstile: tokio::sync::Mutex<()>,
    requests: Option<Pace>,
    tokens: Option<Pace>,
    /// A call has used fewer tokens than it was charged.
    refunded: Notify,
    models: DashMap<String, Arc<Standing>>,
}

/// What has been learnt of one model, which has limits of its own at most providers.
#[derive(Default)]
pub(in crate::model) struct Standing {
    /// Until when the server has asked to be left alone.
    quiet_until: Mutex<Option<Instant>>,
    pub(super) successes: AtomicU64,
    pub(super) refuses_encryption: AtomicBool,
    pub(super) unsupported: Mutex<Vec<Unsupported>>,
    pub(super) has_lacked_descriptors: AtomicBool,
}

/// Leave to make one request.
pub(super) struct Pass<'a> {
    throttle: &'a Throttle,
    charged: u64,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Throttle {
    pub(super) fn new(rates: Rates) -> Arc<Self> {
        Arc::new(Self {
            rates,
            in_flight: Semaphore::new(rates.in_flight.clamp(1, Semaphore::MAX_PERMITS)),
            lanes: DashMap::new(),
            turnstile: tokio::sync::Mutex::default(),
            requests: rates.requests.map(Pace::new),
            tokens: rates.tokens.map(Pace::new),
            refunded: Notify::new(),
            models: DashMap::new(),
        })
    }

    pub(super) fn standing(&self, model: &str) -> Arc<Standing> {
        self.models.entry(model.to_owned()).or_default().clone()
    }

    pub(super) async fn admit(&self, run: &Arc<str>, tokens: u64) -> Pass<'_> {
        let is_paced = self.requests.is_some() || self.tokens.is_some();
        if !is_paced
            && let Ok(_nobody_waits) = self.turnstile.try_lock()
            && let Ok(permit) = self.in_flight.try_acquire()
        {
            return Pass {
                throttle: self,
                charged: 0,
                _permit: Some(permit),
            };
        }
        let lane = Lane {
            throttle: self,
            run,
            queue: self.lanes.entry(run.clone()).or_default().clone(),
        };
        let (_head_of_lane, _at_turnstile) = (lane.queue.lock().await, self.turnstile.lock().await);
        let permit = self.in_flight.acquire().await.ok();
        while let Some(due) = self
            .requests
            .iter()
            .chain(&self.tokens)
            .filter_map(Pace::due)
            .max()
        {
            tokio::time::timeout_at(due, self.refunded.notified())
                .await
                .ok();
        }
        self.requests.iter().for_each(|pace| pace.charge(1));
        self.tokens.iter().for_each(|pace| pace.charge(tokens));
        Pass {
            throttle: self,
            charged: tokens,
            _permit: permit,
        }
    }
}

impl Pass<'_> {
    /// Puts what the call used in place of the estimate.
    pub(super) fn settle(self, used: u64) {
        let Some(pace) = &self.throttle.tokens else {
            return;
        };
        pace.correct(self.charged, used);
        self.throttle.refunded.notify_one();
    }
}

impl Standing {
    pub(super) fn keep_quiet(&self, length: Duration) {
        let mut until = lock(&self.quiet_until);
        *until = Instant::now().checked_add(length).max(*until);
    }

    /// The end of the quiet, if that has not come.
    pub(super) fn quiet_until(&self) -> Option<Instant> {
        lock(&self.quiet_until).filter(|until| *until > Instant::now())
    }
}

/// A call's hold on its run's lane, which is forgotten when the last one leaves.
struct Lane<'a> {
    throttle: &'a Throttle,
    run: &'a str,
    queue: Arc<tokio::sync::Mutex<()>>,
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.queue));
        self.throttle
            .lanes
            .remove_if(self.run, |_, queue| Arc::strong_count(queue) == 1);
    }
}

/// Spreads a minute's allowance over the minute. A charge is paid for by the wait of the next call,
/// so one that is larger than the allowance still goes, and can be corrected when its true size is
/// known.
struct Pace {
    /// Seconds for each unit.
    price: f64,
    /// How far ahead of the pace a burst may run.
    credit: Duration,
    paid_until: Mutex<Instant>,
}

impl Pace {
    /// The burst comes out of the rate, so that no minute holds more than `limit`.
    fn new(limit: u64) -> Self {
        let (limit, ahead) = (limit.max(1), (limit / 10).saturating_sub(1));
        let price = MINUTE.as_secs_f64() / (limit - ahead) as f64;
        // The microsecond makes up for rounding, which must not cost the burst its last call.
        let credit = Duration::from_secs_f64(price * ahead as f64) + Duration::from_micros(1);
        Self {
            price,
            credit,
            paid_until: Mutex::new(Instant::now()),
        }
    }

    /// When the next call may go, unless that is now.
    fn due(&self) -> Option<Instant> {
        lock(&self.paid_until)
            .checked_sub(self.credit)
            .filter(|due| *due > Instant::now())
    }

    /// No one call holds the others up for more than a minute, whatever a server claims that it
    /// used.
    fn time_for(&self, units: u64) -> Duration {
        Duration::from_secs_f64((self.price * units as f64).min(MINUTE.as_secs_f64()))
    }

    fn charge(&self, units: u64) {
        let mut paid_until = lock(&self.paid_until);
        *paid_until = Instant::now().max(*paid_until) + self.time_for(units);
    }

    fn correct(&self, charged: u64, used: u64) {
        let (mut paid_until, charged, used) = (
            lock(&self.paid_until),
            self.time_for(charged),
            self.time_for(used),
        );
        *paid_until = match used.checked_sub(charged) {
            Some(more) => Instant::now().max(*paid_until) + more,
            None => paid_until
                .checked_sub(charged - used)
                .unwrap_or(*paid_until),
        };
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_minute_holds_more_requests_than_the_limit_and_a_tenth_go_at_once() {
        let (throttle, run, start) = (
            Throttle::new(Rates {
                in_flight: 9,
                requests: Some(50),
                tokens: None,
            }),
            "r".into(),
            Instant::now(),
        );
        let times = join_all(
            (0..200).map(async |_| (drop(throttle.admit(&run, 0).await), start.elapsed()).1),
        )
        .await;
        assert_eq!(times.iter().filter(|time| time.is_zero()).count(), 5);
        assert!(
            times
                .windows(51)
                .all(|window| window[50] - window[0] >= MINUTE - Duration::from_millis(1))
        );
        assert!(times[199] < 5 * MINUTE && throttle.lanes.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn tokens_count_by_the_estimate_until_the_reply_says() {
        let (throttle, run) = (
            Throttle::new(Rates {
                in_flight: 9,
                requests: None,
                tokens: Some(1000),
            }),
            "r".into(),
        );
        for (estimate, used, seconds) in [
            (550, None, 30),
            (550, Some(10), 0),
            (5000, Some(550), 30),
            (10, Some(550), 30),
            (1, Some(u64::MAX), 53),
        ] {
            tokio::time::sleep(2 * MINUTE).await;
            let (first, start) = (throttle.admit(&run, estimate).await, Instant::now());
            tokio::join!(throttle.admit(&run, 0), async {
                used.map(|used| first.settle(used))
            })
            .0
            .settle(0);
            let waited = if estimate <= 10 {
                (drop(throttle.admit(&run, 0).await), start.elapsed()).1
            } else {
                start.elapsed()
            };
            assert_eq!(waited.as_secs(), seconds, "{estimate} {used:?}");
        }
    }
}
