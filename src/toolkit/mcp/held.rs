//! What a session keeps in memory for the calls that wait for a person's answer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::call::Request;
use crate::id::InvocationId;
use crate::util::lock;

/// Half of the requests that an HTTP session may have open, so that other calls still get through.
const MAX_CALLS: usize = 128;
const MAX_TIME: Duration = Duration::from_hours(1);

pub(super) enum Held {
    /// The request of an older server, which has asked while that is in flight. Dropping it cancels it.
    Request(Request),
    /// A request state that may not be stored.
    State(String),
}

#[derive(Default)]
pub(super) struct HeldCalls {
    /// By call, each with the time at which it is given up.
    calls: Mutex<BTreeMap<InvocationId, (Instant, Held)>>,
    has_grown: Notify,
}

impl HeldCalls {
    /// Keeps `held` for `call`, or gives it back if there is no room.
    pub(super) fn hold(&self, call: &str, held: Held) -> Result<(), Held> {
        let mut calls = lock(&self.calls);
        if calls.len() >= MAX_CALLS {
            return Err(held);
        }
        calls.insert(InvocationId::new(call), (Instant::now() + MAX_TIME, held));
        self.has_grown.notify_one();
        Ok(())
    }

    /// How many of them are requests in flight.
    pub(super) fn requests(&self) -> usize {
        let calls = lock(&self.calls);
        calls
            .values()
            .filter(|(_, held)| matches!(held, Held::Request(_)))
            .count()
    }

    pub(super) fn take(&self, call: &str) -> Option<Held> {
        lock(&self.calls).remove(call).map(|(_, held)| held)
    }

    /// Gives up the call with this id, or all the calls within the invocation.
    pub(super) fn release(&self, ended: &InvocationId) {
        ended.remove_subtree(&mut lock(&self.calls));
    }

    /// Gives up each call when its time is over, for as long as it is polled.
    pub(super) async fn expire(&self) -> Infallible {
        loop {
            let first = lock(&self.calls).values().map(|(until, _)| *until).min();
            match first {
                Some(until) => sleep_until(until).await,
                None => self.has_grown.notified().await,
            }
            lock(&self.calls).retain(|_, (until, _)| *until > Instant::now());
        }
    }
}
