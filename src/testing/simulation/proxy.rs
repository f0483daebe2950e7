//! Stands between one simulated process and its store, models and tools. It delays their calls,
//! injects faults, and tells the oracle what happens.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::broadcast;

use super::dice::Dice;
use super::faults::{self, Failure, Site};
use super::oracle::{Call, ToolKind};
use super::process::Process;
use super::world::{THREAD, World};
use crate::journal::inbox;
use crate::middleware::{Halt, Middleware, NextModel, NextTool};
use crate::model::{Reply, Request};
use crate::store::{
    Batch, Claim, Cluster, Due, Entry, Filter, Letter, MemoryNode, Range, Search, Sender, Signal,
    ThreadInfo, ThreadStatus,
};
use crate::{Context, ModelError, ModelErrorKind, Output, Runtime, Store, StoreError, ToolError};

const RELEASE: &str = "release";

#[derive(Clone)]
pub(super) struct Proxy {
    world: Arc<World>,
    process: Arc<Process>,
    /// The process's own end of the store, in a cluster.
    pub(super) node: Option<Arc<MemoryNode>>,
    /// The signals that reach the runtime.
    pub(super) signals: broadcast::Sender<Signal>,
}

/// How much of a release takes effect.
enum Release {
    Whole,
    /// The status and the wake time stay as they were.
    ClaimOnly,
    Lost,
}

impl Proxy {
    pub(super) fn new(world: Arc<World>, process: Arc<Process>) -> Self {
        Self {
            node: world.cluster.as_ref().map(MemoryNode::join).map(Arc::new),
            signals: broadcast::Sender::new(MemoryNode::SIGNAL_CAPACITY),
            world,
            process,
        }
    }

    fn store(&self) -> &dyn Store {
        match &self.node {
            Some(node) => &**node,
            None => &self.world.store,
        }
    }

    fn node(&self) -> Result<&MemoryNode, StoreError> {
        let no_cluster = || StoreError::Failed("the simulation has no nodes".into());
        self.node.as_deref().ok_or_else(no_cluster)
    }

    /// Waits while the process is frozen, and for ever if it is dead.
    async fn runtime(&self) -> Runtime {
        self.process.wait_while_frozen().await;
        match self.process.runtime() {
            Some(runtime) => runtime,
            None => std::future::pending().await,
        }
    }

    pub(super) fn dice(&self) -> &Dice {
        &self.world.dice
    }

    pub(super) async fn delay(&self, purpose: &str, max_ms: u64) {
        let purpose = ("delay", self.process.node, purpose);
        self.world.dice.delay(purpose, max_ms).await;
        self.process.wait_while_frozen().await;
    }

    pub(super) async fn inject_fault(&self, site: Site, purpose: &str) -> Option<Failure> {
        self.process.wait_while_frozen().await;
        let failure = faults::inject(&self.world, &self.process, site, purpose);
        self.process.wait_while_frozen().await;
        failure
    }

    pub(super) fn model_error() -> ModelError {
        ModelError::new(ModelErrorKind::Unavailable, "a simulated fault")
    }

    pub(super) fn model_outage(&self) -> ModelError {
        self.world.state().report.model_failures += 1;
        Self::model_error()
    }

    pub(super) fn panic(&self) -> ! {
        self.world.state().report.kills += 1;
        self.world.state().oracle.claims.disturb(self.process.id);
        // Unlike `panic!`, this prints nothing.
        std::panic::resume_unwind(Box::new("a simulated panic"))
    }

    /// Waits while the process is frozen, and fails if it is dead.
    async fn check_alive(&self) -> Result<(), StoreError> {
        self.process.wait_while_frozen().await;
        if self.process.is_dead() {
            return Err(StoreError::Failed("the process has crashed".into()));
        }
        Ok(())
    }

    /// A store call's way to the store, or its answer's way back. Either takes time and may fail.
    async fn network_hop(&self, purpose: &str) -> Result<(), StoreError> {
        self.delay(purpose, 2).await;
        let failure = self.inject_fault(Site::Store, purpose).await;
        self.check_alive().await?;
        let Some(failure) = failure else {
            return Ok(());
        };
        self.process.state().had_store_failure = true;
        self.process.state().had_work_fail |= purpose != RELEASE;
        let mut state = self.world.state();
        state.report.store_failures += 1;
        state.oracle.claims.disturb(self.process.id);
        let cause = "a simulated fault".into();
        Err(match failure {
            Failure::Permanent => StoreError::Failed(cause),
            Failure::Transient | Failure::Panic => StoreError::Unavailable(cause),
        })
    }

    /// A release that fails still ends the claim. So does a lone process's death, whereas the
    /// claims of a dead node stand until its lease lapses.
    async fn send_release(&self, epoch: u64) -> Release {
        let arrived = self.network_hop(RELEASE).await.is_ok();
        {
            let state = &mut *self.world.state();
            if self.process.is_out_of_time() {
                state.oracle.claims.disturb(self.process.id);
            }
            let was_undisturbed = state.oracle.claims.release(self.process.id, epoch);
            let is_handover = was_undisturbed
                && self.process.draining.is_cancelled()
                && state.oracle.has_working_run();
            state.report.handovers += u64::from(is_handover);
        }
        if self.world.is_cluster() && self.process.is_dead() {
            Release::Lost
        } else if arrived {
            Release::Whole
        } else {
            Release::ClaimOnly
        }
    }

    /// Performs `write`, and tells the oracle if that has added `letter` to the inbox.
    async fn add_to_inbox(
        &self,
        thread: &str,
        letter: Letter,
        write: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<(), StoreError> {
        // The memory store never yields, so nothing comes between these two calls.
        let before = self.world.store.inbox(thread).await?;
        write.await?;
        if thread == THREAD && before.iter().all(|other| other.id != letter.id) {
            let oracle = &mut self.world.state().oracle;
            for (id, item) in inbox::decode(thread, vec![letter])? {
                let checked = oracle
                    .waits
                    .stored(id, item, self.process.node, &self.world.clocks);
                oracle.check(checked);
            }
        }
        Ok(())
    }

    fn describe<'a>(&self, runtime: &Runtime, cx: &'a Context) -> Call<'a> {
        let actors = runtime.actors();
        let sources = actors.iter().filter_map(|actor| actor.source());
        Call {
            process: self.process.id,
            cx,
            live_owners: sources.filter(|source| source.parent.is_none()).count(),
        }
    }
}

#[async_trait]
impl Middleware for Proxy {
    /// Fails as the judge of an answer does in an outage, which is how a model's failure can end a
    /// workflow.
    async fn after_run(&self, cx: &Context, answer: String) -> Result<String, Halt> {
        self.runtime().await;
        let purpose = ("judge", cx.idempotency_key());
        if self.world.dice.one_in(purpose, 3) && self.world.spend_fault() {
            return Err(self.model_outage().into());
        }
        Ok(answer)
    }

    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        let runtime = self.runtime().await;
        if !cx.is_consultation() {
            let call = self.describe(&runtime, cx);
            self.world.state().oracle.model_called(&call, &request);
        }
        let key = cx.idempotency_key();
        self.delay(key, 20).await;
        match self.inject_fault(Site::Model, key).await {
            Some(Failure::Permanent | Failure::Transient) => Err(self.model_outage().into()),
            Some(Failure::Panic) => self.panic(),
            None => self.process.run_unless_frozen(next.run(request)).await,
        }
    }

    async fn tool(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        let runtime = self.runtime().await;
        // A tool that has asked a question is called again with the answer.
        let kind = if runtime.is_idempotent(cx.path(), tool) || cx.resumption().is_some() {
            ToolKind::Idempotent
        } else {
            ToolKind::AtMostOnce
        };
        if !cx.is_received_result() {
            let call = self.describe(&runtime, cx);
            self.world.state().oracle.tool_called(&call, tool, kind);
        }
        let output = self.process.run_unless_frozen(next.run(arguments)).await;
        // The worst moment for a fault: the tool has had its effect, and nothing has recorded that.
        self.inject_fault(Site::Tool, cx.idempotency_key()).await;
        self.delay(cx.idempotency_key(), 20).await;
        output
    }
}

#[async_trait]
impl Store for Proxy {
    async fn claim(&self, thread: &str) -> Result<Claim, StoreError> {
        self.network_hop("claim").await?;
        let claim = self.store().claim(thread).await?;
        if thread == THREAD {
            let claims = &mut self.world.state().oracle.claims;
            claims.grant(self.process.id, claim.epoch);
        }
        Ok(claim)
    }

    async fn release(
        &self,
        thread: &str,
        epoch: u64,
        status: Option<ThreadStatus>,
    ) -> Result<(), StoreError> {
        match self.send_release(epoch).await {
            Release::Whole => self.store().release(thread, epoch, status).await,
            Release::ClaimOnly => self.store().release(thread, epoch, None).await,
            Release::Lost => Ok(()),
        }
    }

    async fn release_until(
        &self,
        thread: &str,
        epoch: u64,
        status: ThreadStatus,
        wake_at: Option<SystemTime>,
    ) -> Result<(), StoreError> {
        match self.send_release(epoch).await {
            Release::Whole => {
                self.store()
                    .release_until(thread, epoch, status, wake_at)
                    .await
            }
            Release::ClaimOnly => {
                self.store().release(thread, epoch, None).await?;
                Err(StoreError::Failed("a simulated fault".into()))
            }
            Release::Lost => Ok(()),
        }
    }

    fn keeps_wake_times(&self) -> bool {
        true
    }

    async fn take_due(
        &self,
        now: SystemTime,
        retry_at: SystemTime,
        limit: usize,
    ) -> Result<Due, StoreError> {
        self.check_alive().await?;
        let due = self.store().take_due(now, retry_at, limit).await?;
        // Only an answer that names threads can be lost, so how often a runtime polls does not
        // change a seed's faults.
        if !due.threads.is_empty() {
            self.network_hop("take due").await?;
        }
        Ok(due)
    }

    async fn append(&self, batch: Arc<Batch>) -> Result<(), StoreError> {
        self.network_hop(&batch.invocation).await?;
        self.store().append(batch.clone()).await?;
        if *batch.thread == *THREAD {
            // The memory store never yields, so these entries are all this batch's.
            let unseen = Range {
                invocation: None,
                after: self.world.state().oracle.position,
                limit: usize::MAX,
            };
            let entries = self.world.store.read(THREAD, unseen).await?;
            let oracle = &mut self.world.state().oracle;
            oracle.committed(self.process.id, batch.epoch, &entries);
        }
        self.network_hop(&batch.invocation).await
    }

    async fn read(&self, thread: &str, range: Range<'_>) -> Result<Vec<Entry>, StoreError> {
        let purpose = format!("read {:?}", range.invocation);
        self.network_hop(&purpose).await?;
        let entries = self.store().read(thread, range).await;
        self.network_hop(&purpose).await?;
        entries
    }

    async fn post(&self, thread: &str, letter: Letter) -> Result<(), StoreError> {
        self.network_hop("post").await?;
        let post = self.store().post(thread, letter.clone());
        self.add_to_inbox(thread, letter, post).await?;
        if thread == THREAD {
            self.world.state().oracle.posted(self.process.id);
        }
        self.network_hop("post").await
    }

    async fn blob(&self, thread: &str, hash: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.process.wait_while_frozen().await;
        self.store().blob(thread, hash).await
    }

    async fn inbox(&self, thread: &str) -> Result<Vec<Letter>, StoreError> {
        self.network_hop("inbox").await?;
        self.store().inbox(thread).await
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, StoreError> {
        self.process.wait_while_frozen().await;
        self.store().list(filter).await
    }

    async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, StoreError> {
        self.process.wait_while_frozen().await;
        self.store().search(search).await
    }

    async fn delete(
        &self,
        thread: &str,
        unchanged_since: Option<SystemTime>,
    ) -> Result<bool, StoreError> {
        self.process.wait_while_frozen().await;
        self.store().delete(thread, unchanged_since).await
    }

    async fn notices(&self, after: &str, limit: usize) -> Result<Vec<Letter>, StoreError> {
        self.process.wait_while_frozen().await;
        self.store().notices(after, limit).await
    }

    async fn acknowledge(&self, notice: &str) -> Result<(), StoreError> {
        self.network_hop("acknowledge").await?;
        self.store().acknowledge(notice).await
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        self.node.as_ref().map(|_| self as &dyn Cluster)
    }
}

/// `offer` and `has_takers` take no time and draw no number, so how often a runtime polls them
/// does not change a seed's faults.
#[async_trait]
impl Cluster for Proxy {
    async fn send(&self, thread: &str, letter: Letter, sender: Sender) -> Result<(), StoreError> {
        self.network_hop("send").await?;
        let send = self.node()?.send(thread, letter.clone(), sender);
        self.add_to_inbox(thread, letter, send).await?;
        self.network_hop("send").await
    }

    async fn collect(&self, thread: &str, epoch: u64) -> Result<Vec<Letter>, StoreError> {
        self.network_hop("collect").await?;
        let letters = self.node()?.collect(thread, epoch).await;
        self.network_hop("collect").await?;
        letters
    }

    async fn offer(&self, room: usize) -> Result<Vec<String>, StoreError> {
        self.check_alive().await?;
        self.node()?.offer(room).await
    }

    async fn has_takers(&self) -> Result<bool, StoreError> {
        self.check_alive().await?;
        self.node()?.has_takers().await
    }

    fn signals(&self) -> broadcast::Receiver<Signal> {
        self.signals.subscribe()
    }
}
