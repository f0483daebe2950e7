//! Moves records to other runs, as a fork does. Only ids change, never what was said.

use std::sync::Arc;

use super::details::Details;
use super::envelope::Envelope;
use super::record::{Ending, Record};
use super::selection::Part;
use crate::id::{InvocationId, RunRenames};
use crate::{Block, Message, Source, ToolCall, ToolResult};

impl Envelope {
    pub(crate) fn rename_runs(&mut self, renames: &RunRenames) {
        self.log.rename_run(renames);
        self.record.rename_runs(renames);
        if let Some(Details::Transfers(transfers)) = &mut self.details {
            for transfer in transfers {
                transfer.call.rename_run(renames);
            }
        }
        if let Some(source) = &mut self.source {
            let Source {
                invocation,
                parent,
                parent_call,
                ..
            } = Arc::make_mut(source);
            for id in [Some(invocation), parent.as_mut(), parent_call.as_mut()]
                .into_iter()
                .flatten()
            {
                rename_id(id, renames);
            }
        }
    }
}

impl Record {
    fn rename_runs(&mut self, renames: &RunRenames) {
        match self {
            Self::Abandoned {
                ending: Ending::Merged(into),
                ..
            } => into.rename_run(renames),
            Self::Opened { id, .. } | Self::Abandoned { id, .. } | Self::Ended { id, .. } => {
                id.rename_run(renames);
            }
            Self::WaitOpened(wait) => wait.id.rename_run(renames),
            Self::Resolved { wait, .. } => wait.rename_run(renames),
            Self::CallStarted { call }
            | Self::CallSuspended { call, .. }
            | Self::StepCalled { step: call, .. }
            | Self::CallFinished { call, .. }
            | Self::StepFinished { step: call, .. }
            | Self::StepDropped { step: call } => call.rename_run(renames),
            Self::Joined { refused } => {
                for (call, _) in refused {
                    call.rename_run(renames);
                }
            }
            Self::Retried { calls } | Self::Forgotten { asks: calls } => {
                for call in calls {
                    call.rename_run(renames);
                }
            }
            Self::TaskStarted { task, call, .. } => {
                task.rename_run(renames);
                call.rename_run(renames);
            }
            Self::Delivered { item, .. } => item.rename_run(renames),
            Self::Imported { message } | Self::Replied { message, .. } => {
                rename_calls(message, renames);
            }
            Self::Viewed { view, .. } | Self::Transferred { view, .. } => {
                for part in view {
                    if let Part::New(message) = part {
                        rename_calls(message, renames);
                    }
                }
            }
            Self::Started
            | Self::CleanupSet { .. }
            | Self::Restarted { .. }
            | Self::Aborted { .. }
            | Self::Updated { .. }
            | Self::Corrected { .. }
            | Self::Consulted(_)
            | Self::Unanswered(_)
            | Self::Overflowed { .. }
            | Self::Trimmed(_)
            | Self::Summarized(_)
            | Self::Reassigned { .. }
            | Self::SignalTaken { .. }
            | Self::Reopened
            | Self::WindingUp { .. }
            | Self::Recovered
            | Self::Parked
            | Self::Paused
            | Self::Resumed => {}
        }
    }
}

fn rename_calls(message: &mut Message, renames: &RunRenames) {
    let mut content = message.content().to_vec();
    for block in &mut content {
        if let Block::Call(ToolCall { id, .. }) | Block::Result(ToolResult { call: id, .. }) = block
        {
            rename_id(id, renames);
        }
    }
    *message = message.with_content(content);
}

/// Renames an id that a public type holds as text.
fn rename_id(text: &mut String, renames: &RunRenames) {
    let mut id = InvocationId::new(text.as_str());
    id.rename_run(renames);
    *text = id.to_string();
}
