//! The one policy for a store's passing faults.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;

use crate::StoreError;
use crate::util::panic_text;

/// Tries a store operation again while its fault may pass. A store's panic is an error like any
/// other.
pub(crate) async fn retry_store<T, F>(mut operation: impl FnMut() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let mut delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_times(4)
        .build();
    loop {
        let result = match AssertUnwindSafe(async { operation().await })
            .catch_unwind()
            .await
        {
            Ok(result) => result,
            Err(panic) => Err(StoreError::Failed(format!(
                "a panic: {}",
                panic_text(panic)
            ))),
        };
        if let Err(StoreError::Unavailable(_)) = result
            && let Some(delay) = delays.next()
        {
            tokio::time::sleep(delay).await;
        } else {
            return result;
        }
    }
}
