//! Moves records to other runs, as a fork does. Only ids change, never what was said.

use super::record::Record;
use super::view::Part;
use crate::id::{CallId, RunRenames};
use crate::{Block, Message, ToolCall, ToolResult};

impl Record {
    pub(crate) fn rename_runs(&mut self, renames: &RunRenames) {
        match self {
            Self::Opened { id, .. } | Self::Abandoned { id, .. } | Self::Ended { id, .. } => {
                id.rename_run(renames);
            }
            Self::ApprovalRequested { call, .. }
            | Self::Decided { call, .. }
            | Self::CallStarted { call }
            | Self::CallFinished { call, .. }
            | Self::StepFinished { step: call, .. }
            | Self::StepDropped { step: call } => call.rename_run(renames),
            Self::Joined { refused } => {
                for (call, _) in refused {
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
            Self::Updated { .. }
            | Self::Corrected { .. }
            | Self::Consulted(_)
            | Self::Reassigned { .. }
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
            let mut call = CallId::new(id.as_str());
            call.rename_run(renames);
            *id = call.to_string();
        }
    }
    *message = message.with_content(content);
}
