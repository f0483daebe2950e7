//! The events that a committed record stands for.
//!
//! [`project`] needs nothing but the record, so an event and its id are the same whether the record
//! was just committed, or is read back after a restart or on another node.

use std::sync::Arc;

use serde_json::Value;

use super::{legacy, read};
use crate::id::{InvocationId, WaitId};
use crate::turn::{
    Details, Ending, Envelope, Record, Resolution, RunParams, Verdict, parse_arguments,
};
use crate::util::{time_of, trace_id};
use crate::{
    AttachmentInfo, Event, EventKind, Message, Status, Store, StoreError, Usage, Wait, WaitEnd,
};

/// The next records past the position `after`, each with all that [`project`] needs. There are none
/// at the end of the journal. `needed` is how many the caller knows that it needs, if it does.
pub(crate) async fn page(
    store: &dyn Store,
    thread: &str,
    after: u64,
    needed: Option<u64>,
) -> Result<Vec<Envelope>, StoreError> {
    let limit = needed.map_or(read::PAGE, |count| count.min(read::PAGE as u64) as usize);
    let mut records = Vec::new();
    for entry in read::page(store, thread, None, after, limit).await? {
        let damaged = |fault: String| read::damaged(thread, entry.position, &fault);
        let envelope = read::decode(&entry).map_err(damaged)?;
        if envelope.source.is_none() {
            return legacy::upgrade(store, thread, after).await;
        }
        records.push(envelope);
    }
    Ok(records)
}

/// The events of a record, each with its place among them as its index.
pub(crate) fn project(thread: &Arc<str>, envelope: &Envelope) -> Vec<Event> {
    let Some(source) = &envelope.source else {
        return Vec::new();
    };
    let invocation = InvocationId::new(source.invocation.as_str());
    let run: Arc<str> = invocation.run().into();
    let events = kinds(envelope, &invocation)
        .into_iter()
        .zip(0..)
        .map(|(kind, index)| Event {
            source: (kind != EventKind::RunStarted).then(|| source.clone()),
            kind,
            thread: thread.clone(),
            run: run.clone(),
            at: time_of(envelope.at),
            position: Some(envelope.position),
            index: Some(index),
        });
    events.collect()
}

fn kinds(envelope: &Envelope, invocation: &InvocationId) -> Vec<EventKind> {
    let kind = match (&envelope.record, &envelope.details) {
        (Record::Started, _) if invocation.handoffs() == Some(0) => {
            return vec![EventKind::RunStarted, EventKind::AgentStarted];
        }
        (Record::Started | Record::Resumed | Record::Reopened, _) => EventKind::AgentStarted,
        (
            Record::Opened {
                message, params, ..
            },
            details,
        ) => {
            let is_start = matches!(details, Some(Details::Start));
            let started = is_start.then_some(EventKind::AgentStarted);
            // A subagent's task stays out of the events: a wide fan-out of long tasks would fill its
            // readers' buffers.
            let prompted = params.as_ref().map(|params| prompted(message, params));
            return started.into_iter().chain(prompted).collect();
        }
        (Record::Imported { message }, _) => EventKind::MessageImported {
            role: message.role(),
            text: message.text(),
            attachments: AttachmentInfo::of_all(message.attachments()),
        },
        (Record::Restarted { cause }, _) => EventKind::AgentRestarted {
            cause: cause.clone(),
        },
        (
            Record::Replied {
                message,
                usage,
                prompt,
            },
            _,
        ) => {
            let text = envelope.reply_text().unwrap_or_default();
            let retries = prompt.as_ref().map_or(0, |prompt| prompt.retries);
            return reply(text, message, *usage, retries);
        }
        (Record::Corrected { message }, _) => EventKind::ModelRetry {
            error: message.text(),
            delay_ms: 0,
        },
        (Record::Consulted(expense), _) => EventKind::ModelReplied {
            usage: expense.usage,
            retries: 0,
            aside: true,
        },
        (Record::Viewed { .. } | Record::Summarized(_), &Some(Details::View { before, after })) => {
            EventKind::ViewChanged { before, after }
        }
        (Record::WaitOpened(opened), _) => wait_started(opened.to_wait()),
        (Record::Resolved { wait, resolution }, _) if wait.is_approval() => {
            decided(wait, resolution)
        }
        (Record::Resolved { wait, resolution }, details) => {
            // A signal's value may be for a workflow's code alone, and a deferred call's result has yet to
            // pass the guardrails.
            let is_question = matches!(details, Some(Details::Question));
            let told = is_question.then_some(&resolution.verdict);
            EventKind::WaitEnded {
                id: wait.to_string(),
                end: resolution.verdict.end(),
                by: resolution.by.clone(),
                reason: told.and_then(Verdict::reason).map(Into::into),
                answer: told.and_then(Verdict::value).cloned(),
            }
        }
        (
            Record::StepCalled {
                step,
                tool,
                arguments,
            },
            _,
        ) => EventKind::ToolCalled {
            call: step.to_string(),
            tool: tool.clone(),
            arguments: arguments.clone(),
        },
        (
            Record::CallFinished { call, result } | Record::StepFinished { step: call, result },
            Some(Details::Tool(tool)),
        ) => EventKind::ToolFinished {
            call: call.to_string(),
            tool: tool.clone(),
            text: result.text.clone(),
            is_error: result.is_error,
            attachments: AttachmentInfo::of_all(&result.attachments),
        },
        (Record::StepFinished { step, result }, _) if result.is_error => EventKind::StepAbandoned {
            call: step.to_string(),
        },
        (Record::StepDropped { step }, _) => EventKind::StepAbandoned {
            call: step.to_string(),
        },
        (Record::Joined { .. }, Some(Details::Transfers(transfers))) => {
            let finished = transfers.iter().map(|transfer| EventKind::ToolFinished {
                call: transfer.call.to_string(),
                tool: transfer.tool.clone(),
                text: transfer.text.clone(),
                is_error: transfer.is_error,
                attachments: Vec::new(),
            });
            return finished.collect();
        }
        (Record::Transferred { to, reason, .. }, _) => EventKind::Handoff {
            to: to.to_string(),
            reason: reason.clone(),
        },
        (Record::Reassigned { .. }, Some(Details::PreviousOwner(previous))) => {
            EventKind::OwnerReplaced {
                previous: previous.to_string(),
            }
        }
        (Record::Delivered { item, message, .. }, _) => EventKind::MessageRead {
            from: message.author().map(Into::into),
            text: message.text(),
            attachments: AttachmentInfo::of_all(message.attachments()),
            task: InvocationId::new(item.as_str())
                .task()
                .map(|task| task.to_string()),
        },
        (
            Record::Abandoned {
                ending: Ending::Merged(_),
                ..
            },
            _,
        ) => return Vec::new(),
        (Record::Paused, _) => EventKind::AgentFinished {
            status: Status::Waiting,
            text: None,
        },
        (
            Record::Ended { ending, .. }
            | Record::Abandoned { ending, .. }
            | Record::Aborted { ending },
            _,
        ) => EventKind::AgentFinished {
            status: ending.status(),
            text: ending.text().map(Into::into),
        },
        _ => return Vec::new(),
    };
    vec![kind]
}

fn prompted(message: &Message, params: &RunParams) -> EventKind {
    EventKind::Prompted {
        from: message.author().map(Into::into),
        text: message.text(),
        attachments: AttachmentInfo::of_all(message.attachments()),
        for_task: params.task_turns > 0,
        trace_id: params.trace.as_deref().and_then(trace_id),
    }
}

/// Approvals have events of their own.
pub(crate) fn wait_started(wait: Wait) -> EventKind {
    match wait.approval() {
        Some(approval) => EventKind::ApprovalRequested { approval },
        None => EventKind::WaitStarted { wait },
    }
}

fn decided(approval: &WaitId, Resolution { verdict, by, .. }: &Resolution) -> EventKind {
    EventKind::ApprovalDecided {
        id: approval.to_string(),
        approved: verdict.end() == WaitEnd::Answered,
        by: by.clone(),
        expired: verdict.end() == WaitEnd::Due,
        reason: verdict.reason().map(Into::into),
        arguments: verdict.value().cloned(),
    }
}

fn reply(text: String, message: &Message, usage: Usage, retries: u64) -> Vec<EventKind> {
    let mut kinds = Vec::new();

    if !text.is_empty() {
        kinds.push(EventKind::Text { text });
    }
    // What a workflow or a middleware says in a model's place has cost no call.
    if usage.model_calls > 0 {
        kinds.push(EventKind::ModelReplied {
            usage,
            retries,
            aside: false,
        });
    }
    for call in message.calls() {
        let arguments = parse_arguments(&call.arguments);
        kinds.push(EventKind::ToolCalled {
            call: call.id.clone(),
            tool: call.tool.clone(),
            arguments: arguments.unwrap_or_else(|_| Value::from(call.arguments.as_str())),
        });
    }
    kinds
}
