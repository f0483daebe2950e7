//! Stands between one simulated process and its store, models and tools, to watch them and to fail
//! them.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use serde_json::Value;

use super::world::{THREAD, World};
use crate::middleware::{Halt, Middleware, NextModel, NextTool};
use crate::model::{Reply, Request};
use crate::store::{Batch, Claim, Entry, Filter, Letter, Range, ThreadInfo, ThreadStatus};
use crate::{Context, ModelError, ModelErrorKind, Output, Runtime, Store, StoreError, ToolError};

#[derive(Clone)]
pub(super) struct Faults {
    pub(super) world: Arc<World>,
    pub(super) process: u64,
}

impl Faults {
    /// A process that has crashed does nothing more.
    async fn runtime(&self) -> Runtime {
        match self.world.runtime_of(self.process) {
            Some(runtime) => runtime,
            None => std::future::pending().await,
        }
    }

    fn outage(&self) -> Halt {
        self.world.facts().report.model_failures += 1;
        ModelError::new(ModelErrorKind::Unavailable, "a simulated fault").into()
    }

    /// One side of a store call: the way there or the way back.
    async fn cross(&self, purpose: &str) -> Result<(), StoreError> {
        self.world.linger(purpose, 2).await;
        let failure = self.world.tempt(self.process, purpose, 6);
        self.world.facts().report.store_failures += u64::from(failure.is_some());
        match failure {
            _ if self.world.runtime_of(self.process).is_none() => {
                Err(StoreError::Failed("the process has crashed".into()))
            }
            Some(0) => Err(StoreError::Failed("a simulated fault".into())),
            Some(_) => Err(StoreError::Unavailable("a simulated fault".into())),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Middleware for Faults {
    /// Fails as the judge of an answer does in an outage, which is how a model's failure can end a
    /// workflow.
    async fn after_run(&self, cx: &Context, answer: String) -> Result<String, Halt> {
        self.runtime().await;
        if self
            .world
            .takes_fault(&format!("judge {}", cx.idempotency_key()), 5)
        {
            Err(self.outage())
        } else {
            Ok(answer)
        }
    }

    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        let (runtime, key) = (self.runtime().await, cx.idempotency_key());
        if !cx.is_consultation() {
            self.world.facts().oracle.model_call(&runtime, cx, &request);
        }
        self.world.linger(key, 20).await;
        match self.world.tempt(self.process, key, 1) {
            Some(0 | 1) => Err(self.outage()),
            Some(_) => {
                self.world.facts().report.kills += 1;
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new("a simulated panic"))
            }
            None => next.run(request).await,
        }
    }

    async fn tool(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        let (runtime, key) = (self.runtime().await, cx.idempotency_key());
        self.world.facts().oracle.tool_call(&runtime, cx, tool);
        let output = next.run(arguments).await;
        // The effect has taken place, and nothing has recorded it.
        self.world.tempt(self.process, key, 1);
        self.world.linger(key, 20).await;
        output
    }
}

#[async_trait]
impl Store for Faults {
    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        self.cross("claim").await?;
        self.world.store.claim(thread).await
    }

    /// A dead process's claims end too, but with no word on the thread's status.
    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        let is_alive = self.cross("release").await.is_ok();
        self.world
            .store
            .release(thread, epoch, status.filter(|_| is_alive))
            .await
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        self.cross(&batch.invocation).await?;
        self.world.store.append(batch.clone()).await?;
        let after = self.world.facts().oracle.position;
        for entry in self
            .world
            .store
            .read(
                THREAD,
                Range {
                    invocation: None,
                    after,
                    limit: usize::MAX,
                },
            )
            .await?
        {
            self.world.facts().oracle.commit(&entry);
        }
        self.cross(&batch.invocation).await
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        let purpose = format!("read {:?}", range.invocation);
        self.cross(&purpose).await?;
        let entries = self.world.store.read(thread, range).await;
        self.cross(&purpose).await.and(entries)
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        self.cross("post").await?;
        self.world.store.post(thread, letter).await?;
        self.cross("post").await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.world.store.blob(thread, hash).await
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        self.world.store.inbox(thread).await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        self.world.store.list(filter).await
    }

    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        self.world.store.delete(thread, unchanged_since).await
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        self.world.store.notices(after, limit).await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        self.cross("acknowledge").await?;
        self.world.store.acknowledge(notice).await
    }
}
