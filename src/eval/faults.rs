//! Kills agents and restarts the runtime at steps that a seed chooses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot};

use crate::middleware::{Halt, Middleware, NextModel, NextTool};
use crate::model::{Reply, Request};
use crate::{Context, Output, ToolError, async_trait};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FaultKind {
    /// The agent that takes the step is killed.
    KillAgent,
    /// An agent above it is, or itself if it is the owner.
    KillAncestor,
    RestartRuntime,
}

/// A fault that is due. The step that it interrupts does not go on.
pub(super) struct Fault {
    pub(super) kind: FaultKind,
    pub(super) path: Vec<String>,
    /// What the step was, as in `before a model call`.
    pub(super) moment: String,
    step: oneshot::Sender<()>,
}

/// Counts a trial's steps, which are its agents' model calls and their tools' successes.
#[derive(Clone)]
pub(super) struct Injector {
    plan: Arc<BTreeMap<u64, FaultKind>>,
    steps: Arc<AtomicU64>,
    due: mpsc::UnboundedSender<Fault>,
}

/// Which step each fault strikes at. `steps` is how many the same trial took without faults.
pub(super) fn plan(seed: u64, case: &str, repeat: usize, steps: u64) -> BTreeMap<u64, FaultKind> {
    // Unlike the standard library's hasher, this gives the same numbers in every release.
    let hash = Sha256::digest(json!([seed, case, repeat]).to_string());
    let (numbers, _) = hash.as_chunks::<8>();
    let roll = |index: usize, sides: u64| u64::from_le_bytes(numbers[index]) % sides.max(1);

    let mut kinds = [
        FaultKind::KillAgent,
        FaultKind::RestartRuntime,
        FaultKind::KillAncestor,
    ];
    kinds.rotate_left(roll(3, 3) as usize);
    let mut places = [0, 1, 2].map(|index| roll(index, steps));
    places.sort_unstable();
    // Each fault has a step taken again, which moves the later ones back.
    let places = places
        .into_iter()
        .zip(0..)
        .map(|(step, shift)| step + shift);
    places.zip(kinds).collect()
}

impl Fault {
    /// Whether the step has been cancelled meanwhile.
    pub(super) fn is_stale(&self) -> bool {
        self.step.is_closed()
    }
}

impl Injector {
    pub(super) fn new(plan: BTreeMap<u64, FaultKind>) -> (Self, mpsc::UnboundedReceiver<Fault>) {
        let (due, faults) = mpsc::unbounded_channel();
        let injector = Self {
            plan: Arc::new(plan),
            steps: Arc::default(),
            due,
        };
        (injector, faults)
    }

    pub(super) fn steps(&self) -> u64 {
        self.steps.load(Ordering::Relaxed)
    }

    async fn step(&self, cx: &Context, moment: impl FnOnce() -> String) {
        let number = self.steps.fetch_add(1, Ordering::Relaxed);
        let Some(&kind) = self.plan.get(&number) else {
            return;
        };
        let (step, _alive) = oneshot::channel();
        let fault = Fault {
            kind,
            path: cx.path().to_vec(),
            moment: moment(),
            step,
        };
        if self.due.send(fault).is_ok() {
            // The fault ends the task that this runs in.
            std::future::pending::<()>().await;
        }
    }
}

#[async_trait]
impl Middleware for Injector {
    /// Strikes before the call, which leaves the same journal as a kill within it, and costs nothing.
    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        // A guardrail consults its judge before the turn is stored, and in no agent's actor.
        if !cx.is_consultation() {
            self.step(cx, || "before a model call".into()).await;
        }
        next.run(request).await
    }

    /// Strikes at the worst moment: the tool has had its effect, and its result is not committed.
    async fn tool(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        let output = next.run(arguments).await?;
        if !cx.is_received_result() {
            self.step(cx, || format!("in a call of `{tool}`")).await;
        }
        Ok(output)
    }
}
