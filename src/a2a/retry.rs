//! Makes a request again, with growing pauses, until a deadline.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::failure::Failure;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(super) async fn retry<T, F>(deadline: Instant, request: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    retry_if(deadline, Failure::is_transient, request).await
}

pub(super) async fn retry_if<T, F>(
    deadline: Instant,
    is_worth_it: fn(&Failure) -> bool,
    request: impl Fn() -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut pause = FIRST_PAUSE;
    loop {
        match request().await {
            Err(failure) if is_worth_it(&failure) && Instant::now() + pause < deadline => {}
            result => return result,
        }
        sleep(pause).await;
        pause = longer(pause);
    }
}

pub(super) fn longer(pause: Duration) -> Duration {
    (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE)
}
