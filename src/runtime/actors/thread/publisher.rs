//! Tells all who care of each write, without waking the thread's actor.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ractor::ActorRef;

use super::context::ThreadContext;
use crate::StoreError;
use crate::journal::Observer;
use crate::runtime::protocol::{ClaimMessage, ThreadMessage};
use crate::runtime::request::Request;
use crate::thread::PendingCleanup;
use crate::turn::{Envelope, Notice, Record};
use crate::util::lock;

/// A shutdown waits for cleanups, so they must be short.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Publisher {
    thread: Arc<ThreadContext>,
    actor: ActorRef<ThreadMessage>,
    epoch: u64,
    /// The requests for the active run, while that has no record yet.
    unaccepted: Mutex<Vec<Arc<Request>>>,
}

impl Publisher {
    pub(super) fn new(
        thread: Arc<ThreadContext>,
        actor: ActorRef<ThreadMessage>,
        epoch: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            thread,
            actor,
            epoch,
            unaccepted: Mutex::default(),
        })
    }

    /// Accepts `request` with the commit that opens its run.
    pub(super) fn accept_once_opened(&self, request: Arc<Request>) {
        lock(&self.unaccepted).push(request);
    }
}

impl Observer for Publisher {
    fn on_committed(&self, records: &[Envelope], notice: Option<Notice>) {
        self.thread.topic.publish(records);
        // What the wait is for may have come already, and its deadline needs a tick.
        if records
            .iter()
            .any(|envelope| envelope.record.wait().is_some())
        {
            self.actor.cast(ThreadMessage::Tick).ok();
        }
        for failure in records.iter().filter_map(Envelope::failed_subagent) {
            let thread = &*self.thread.id;
            let agent = failure.path.join("/");
            tracing::warn!(parent: None, thread, agent, error = %failure.error, "a subagent failed");
        }
        for envelope in records.iter().filter(|envelope| envelope.log.is_main()) {
            if let Record::Opened { id, .. } = &envelope.record {
                let run = id.run();
                let is_its = |request: &mut Arc<Request>| request.run() == Some(&run);
                for request in lock(&self.unaccepted).extract_if(.., is_its) {
                    request.accept();
                }
            }
        }
        let runtime = &self.thread.runtime;
        for ended in records.iter().filter_map(|it| it.record.closes()) {
            runtime.services.connections.release(&ended);
        }
        if let Some(notice) = notice {
            runtime.notifier.notify(notice);
        }
    }

    fn on_cleanup_due(&self, PendingCleanup { source, value, .. }: PendingCleanup) {
        let runtime = &self.thread.runtime;
        let agent = runtime.team.at_path(&source.path);
        let Some(cleanup) = agent.and_then(|agent| agent.cleanup()).cloned() else {
            return;
        };
        if let Some(stubs) = &runtime.services.stubs
            && !stubs.allows_cleanup(&source.agent)
        {
            return;
        }
        let thread = self.thread.id.clone();
        runtime.spawner.spawn(async move {
            let error = match tokio::time::timeout(CLEANUP_TIMEOUT, cleanup(value)).await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("it timed out after {CLEANUP_TIMEOUT:?}"),
            };
            let agent = &source.agent;
            tracing::warn!(parent: None, thread = &*thread, agent, error, "a cleanup failed");
        });
    }

    fn on_failed(&self, error: &StoreError) {
        let failed = ClaimMessage::StoreFailed(error.clone());
        self.actor
            .cast(ThreadMessage::UnderClaim(self.epoch, failed))
            .ok();
    }
}
