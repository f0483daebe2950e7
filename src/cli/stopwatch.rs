//! How much of a run's model and tool calls took place at the same time.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use greenroom::middleware::{Halt, Middleware, NextModel, NextTool};
use greenroom::model::{Reply, Request};
use greenroom::{Context, Output, ToolError, async_trait};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

/// The calls of each run.
#[derive(Default)]
pub(super) struct CallTimes(DashMap<String, Vec<Range<Instant>>>);

impl CallTimes {
    async fn time<T>(&self, run: &str, call: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let result = call.await;
        let times = began..Instant::now();
        self.0.entry(run.to_owned()).or_default().push(times);
        result
    }

    pub(super) fn take_overlap(&self, run: &str) -> Duration {
        let calls = self.0.remove(run);
        calls.map_or(Duration::ZERO, |(_, calls)| overlap(calls))
    }
}

/// The sum of the calls' lengths, less the time in which any was at work.
fn overlap(mut calls: Vec<Range<Instant>>) -> Duration {
    calls.sort_by_key(|call| call.start);
    let mut overlap = Duration::ZERO;
    let mut latest_end = None;
    for call in calls {
        if let Some(end) = latest_end {
            overlap += call.end.min(end).saturating_duration_since(call.start);
        }
        latest_end = latest_end.max(Some(call.end));
    }
    overlap
}

/// Times each call, and makes a model's last `delay` longer.
pub(super) struct Stopwatch {
    pub(super) calls: Arc<CallTimes>,
    pub(super) delay: Option<Duration>,
    /// Ends each run at its present or next model call.
    pub(super) stop: CancellationToken,
}

#[async_trait]
impl Middleware for Stopwatch {
    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        let call = async {
            if let Some(delay) = self.delay {
                tokio::time::sleep(delay).await;
            }
            next.run(request).await
        };
        let call = async {
            let reply = self.stop.run_until_cancelled(call).await;
            reply.unwrap_or_else(|| Err(Halt::stop("bench", "The benchmark was interrupted.")))
        };
        // A judge's call may lie within another call, which is no fan-out.
        if cx.is_consultation() {
            call.await
        } else {
            self.calls.time(cx.run(), call).await
        }
    }

    async fn tool(
        &self,
        cx: &Context,
        _: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        self.calls.time(cx.run(), next.run(arguments)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_at_the_same_time_overlap() {
        let zero = Instant::now();
        let seconds = |calls: &[(u64, u64)]| {
            let at = |second| zero + Duration::from_secs(second);
            let calls = calls.iter().map(|&(start, end)| at(start)..at(end));
            overlap(calls.collect()).as_secs()
        };

        assert_eq!(seconds(&[(0, 1), (1, 2), (5, 6)]), 0);
        assert_eq!(seconds(&[(0, 1), (1, 3), (1, 3), (1, 3), (3, 4)]), 4);
        assert_eq!(seconds(&[(8, 12), (0, 10), (1, 2), (3, 4)]), 4);
    }
}
