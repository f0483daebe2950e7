//! The machine's side of a script, which is a workflow that a model has written.
//!
//! A script has a log of its own, but works within its caller's limits. So it is told how much of
//! those is used, and its result says how much it has used.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::conversation::{Conversation, OpenStep};
use super::machine::Machine;
use super::record::{CallResult, Ending};
use super::rules::{Callee, Rules};
use crate::Error;
use crate::id::CallId;

/// The name of the tool, and of the agent that serves a call of it.
pub(crate) const SCRIPT: &str = "script";

/// A number of calls for each tool.
pub(crate) type CallCounts = BTreeMap<String, u32>;

/// What a script fails with if a replay does not lead to the calls in its records.
pub(super) const DIVERGED: &str = "The script failed: when it was run again after a wait or a \
    restart, it made other calls than before. The earlier calls may have taken effect.";

/// What a script's caller may not do any more, or not now.
#[derive(Debug)]
pub(crate) struct ScriptScope {
    /// The caller's calls in this turn, those of its finished scripts included.
    pub(crate) earlier_calls: CallCounts,
    /// The tools that middleware has taken off the caller's offer.
    pub(crate) withheld: Vec<String>,
    /// The limits on its tools. A script that is ended from outside has used them up, since nobody
    /// knows how many calls it has made.
    pub(crate) limits: CallCounts,
    /// How much of its caller's concurrency it takes.
    pub(super) slots: usize,
}

/// The part of a turn's fold that only a script has.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ScriptLog {
    /// A note for each call whose arguments a person has changed.
    edits: IndexMap<CallId, String>,
}

impl Conversation {
    /// Notes what a finished call means for the script's own result.
    pub(super) fn note_script_step(
        &mut self,
        id: &CallId,
        open: Option<&OpenStep>,
        result: &CallResult,
    ) {
        let log = self.turn.script.get_or_insert_default();
        if let Some(open) = open
            && let Some((tool, _)) = &open.tool
            && let Some(arguments) = open.progress.edited_arguments()
        {
            let note =
                format!("\n[A person changed the arguments of a call of {tool} to {arguments}.]");
            log.edits.insert(id.clone(), note);
        }
        self.turn.updates.extend(&result.updates);
    }

    /// Adds what a script's calls have done, which stands even if the script has failed.
    pub(super) fn with_script_calls(&self, mut result: CallResult) -> CallResult {
        if let Some(log) = &self.turn.script {
            result.text.extend(log.edits.values().map(String::as_str));
            result.updates.clone_from(&self.turn.updates);
            result.calls = self.call_counts();
        }
        result
    }

    /// The calls that its owner has made in the latest turn.
    fn call_counts(&self) -> CallCounts {
        let counts = self.turn.tool_calls.iter();
        let own = counts.filter(|((agent, _), _)| Some(agent) == self.owner());
        own.map(|((_, tool), count)| (tool.clone(), *count))
            .collect()
    }

    /// Changes its owner's count of calls of each tool by that of a script.
    pub(super) fn count_script_calls(&mut self, calls: &CallCounts, change: fn(u32, u32) -> u32) {
        for (tool, by_script) in calls {
            let owner = self.owner().cloned().unwrap_or_default();
            let count = self.turn.tool_calls.entry((owner, tool.clone()));
            let count = count.or_default();
            *count = change(*count, *by_script);
        }
    }

    /// How a script has ended, if that ends its caller's turn too, as a tool's hook or a limit of
    /// the run does.
    pub(crate) fn halt_of_script(&self) -> Option<Ending> {
        self.turn.script.as_ref()?;
        match self.turn.ending.as_ref()? {
            Ending::Failed(Error::Agent { .. } | Error::Model(_)) => None,
            ending @ (Ending::Stopped { .. } | Ending::Failed(_)) => Some(ending.clone()),
            _ => None,
        }
    }
}

impl Machine {
    /// `None` unless the open call `id` is of a script.
    pub(super) fn script_scope(&self, rules: &dyn Rules, id: &CallId) -> Option<Arc<ScriptScope>> {
        if rules.callee(self.conversation.tool_of(id)?) != Callee::Script {
            return None;
        }
        let settings = rules.settings();
        // A script may make as many calls at once as its caller, so then nothing runs beside it.
        let is_limited = settings.concurrency < settings.calls_per_step;
        Some(Arc::new(ScriptScope {
            earlier_calls: self.conversation.call_counts(),
            withheld: self.conversation.withheld_tools().to_vec(),
            limits: rules.call_limits(),
            slots: if is_limited { settings.concurrency } else { 1 },
        }))
    }

    /// Whether the step's call at `position` is of a script, and follows as many as may run.
    pub(super) fn is_surplus_script(&self, rules: &dyn Rules, position: usize) -> bool {
        let calls = &self.conversation.turn.calls;
        let tool = &calls[position].call.tool;
        let earlier = calls.values().take(position);
        rules.callee(tool) == Callee::Script
            && earlier.filter(|open| open.call.tool == *tool).count()
                >= rules.settings().scripts_per_step
    }
}
