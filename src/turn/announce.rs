//! The events that a record stands for.

use serde_json::Value;

use super::conversation::Conversation;
use super::record::{CallResult, Record, Verdict};
use super::rules::parse_arguments;
use super::view;
use crate::id::CallId;
use crate::{Approval, EventKind, Status};

impl Conversation {
    /// Adds to `events` what `record` means for this conversation, which has not folded it yet.
    pub(crate) fn announce(&self, record: &Record, events: &mut Vec<EventKind>) {
        match record {
            Record::Replied { message, usage, .. } => {
                // What a workflow or a middleware says in a model's place was never streamed.
                let unstreamed = || {
                    Some(message.text())
                        .filter(|text| !text.is_empty())
                        .map(|text| EventKind::Text { text })
                };
                events.extend(if usage.model_calls > 0 {
                    Some(EventKind::ModelReplied { usage: *usage })
                } else {
                    unstreamed()
                });
                events.extend(message.calls().map(|call| {
                    EventKind::ToolCalled {
                        call: call.id.clone(),
                        tool: call.tool.clone(),
                        arguments: parse_arguments(&call.arguments)
                            .unwrap_or_else(|_| Value::from(&*call.arguments)),
                    }
                }));
            }
            Record::Corrected { message } => events.push(EventKind::ModelRetry {
                error: message.text(),
                delay_ms: 0,
            }),
            Record::Consulted(expense) => events.push(EventKind::ModelReplied {
                usage: expense.usage,
            }),
            Record::Viewed { view, upto } => {
                let (transcript, before) = (self.transcript(), self.visible().len());
                let chosen = view::render(view, transcript).map_or(0, |view| view.len());
                events.push(EventKind::ViewChanged {
                    before,
                    after: chosen + transcript.len().saturating_sub(*upto),
                });
            }
            Record::ApprovalRequested { .. } => {
                events.extend(
                    record
                        .approval()
                        .map(|approval| EventKind::ApprovalRequested { approval }),
                );
            }
            Record::Decided { call, decision } => events.push(EventKind::ApprovalDecided {
                id: call.to_string(),
                approved: !matches!(decision.verdict, Verdict::Rejected { .. }),
                by: decision.by.clone(),
            }),
            // A transfer's result is not known until the join has chosen among them.
            Record::CallFinished { call, result } if result.transfer.is_none() => {
                events.extend(self.finished(call, &result.text, result.is_error));
            }
            Record::Joined { refused } => {
                let refusal = |id: &CallId| {
                    refused
                        .iter()
                        .find(|(call, _)| call == id)
                        .map(|(_, text)| text)
                };
                for (id, open) in &self.turn.calls {
                    if let Some(CallResult {
                        text,
                        transfer: Some(_),
                        ..
                    }) = &open.result
                    {
                        let refusal = refusal(id);
                        events.extend(self.finished(
                            id,
                            refusal.unwrap_or(text),
                            refusal.is_some(),
                        ));
                    }
                }
            }
            Record::Transferred { to, reason, .. } => {
                events.push(EventKind::Handoff {
                    to: to.to_string(),
                    reason: reason.clone(),
                });
            }
            Record::Reassigned { .. } => {
                events.extend(self.owner().map(|owner| EventKind::OwnerReplaced {
                    previous: owner.to_string(),
                }));
            }
            Record::Delivered { message, .. } => {
                events.push(EventKind::MessageRead {
                    from: message.author().map(Into::into),
                    text: message.text(),
                });
            }
            Record::Paused => events.push(EventKind::AgentFinished {
                status: Status::Waiting,
            }),
            Record::Ended { ending, .. } | Record::Abandoned { ending, .. } => {
                events.push(EventKind::AgentFinished {
                    status: ending.status(),
                })
            }
            _ => {}
        }
    }

    fn finished(&self, id: &CallId, text: &str, is_error: bool) -> Option<EventKind> {
        let tool = self.turn.calls.get(id)?.call.tool.clone();
        Some(EventKind::ToolFinished {
            call: id.to_string(),
            tool,
            text: text.into(),
            is_error,
        })
    }
}

impl Record {
    pub(super) fn approval(&self) -> Option<Approval> {
        let Self::ApprovalRequested {
            call,
            path,
            tool,
            arguments,
            reserved,
            vault,
        } = self.clone()
        else {
            return None;
        };
        Some(Approval {
            id: call.to_string(),
            agent: path.last()?.clone(),
            path,
            tool,
            arguments,
            reserved,
            vault,
        })
    }
}
