//! Something that a workflow's code can await, race or drop.

use std::any::type_name;
use std::pin::Pin;
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::id::CallId;
use crate::util::excerpt;

/// A workflow's ask of a subagent, call of a tool, or wait. It starts when it is awaited, and
/// dropping it cancels it.
///
/// Tasks can race each other, as in `tokio::select!`. A replay has the same winner.
#[must_use = "a task does nothing until it is awaited"]
pub struct Task<T = String> {
    /// `None` for one that has no id before it starts.
    pub(super) id: Option<CallId>,
    future: BoxFuture<'static, Result<T, Error>>,
}

impl<T: 'static> Task<T> {
    pub(super) fn new(
        id: Option<CallId>,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Self {
        Self {
            id,
            future: future.boxed(),
        }
    }

    pub(super) fn and_then<U: 'static>(
        self,
        convert: impl FnOnce(T) -> Result<U, Error> + Send + 'static,
    ) -> Task<U> {
        let future = self.future.map(|result| result.and_then(convert));
        Task::new(self.id, future)
    }
}

impl Task {
    /// Reads the result as JSON, as that of a tool which returns a struct.
    pub fn json<T: DeserializeOwned + 'static>(self) -> Task<T> {
        self.and_then(|text| parse(&text))
    }
}

pub(super) fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| {
        let fault = excerpt(&error.to_string(), 300);
        Error::Input(format!("the value is no `{}`: {fault}", type_name::<T>()))
    })
}

impl<T> Future for Task<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, task: &mut std::task::Context<'_>) -> Poll<Self::Output> {
        self.future.poll_unpin(task)
    }
}

impl<T> std::fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Task").field(&self.id).finish()
    }
}
