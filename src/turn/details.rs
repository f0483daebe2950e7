//! What a record's events need to know of the conversation before it. It is stored with the record,
//! so that no reader has to replay anything. The serde names are part of the storage format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::conversation::Conversation;
use super::record::Record;
use super::selection;
use super::wait::Subject;
use crate::id::CallId;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Details {
    /// The tool of a call that has finished. Absent if it asks for a transfer.
    Tool(String),
    /// The results of a step's transfers, which are not known until the join has chosen among them.
    Transfers(Vec<TransferResult>),
    /// How many messages the agent saw before its view changed, and sees now.
    View {
        before: usize,
        after: usize,
    },
    PreviousOwner(Arc<str>),
    Shown(Shown),
    /// The wait that is resolved is a question.
    Question,
    /// An opening of 0.1.0, which also stands for its agent's start. It is never stored.
    #[serde(skip)]
    Start,
}

/// What readers are shown of a reply, if that is not the text of its message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shown {
    pub(crate) text: String,
    /// The text for live readers, if a filter has put something in that must not be stored.
    #[serde(skip)]
    pub(crate) unscreened: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TransferResult {
    pub(crate) call: CallId,
    pub(crate) tool: String,
    pub(crate) text: String,
    pub(crate) is_error: bool,
}

impl Conversation {
    /// The details of `record`, which this conversation has not folded yet.
    pub(crate) fn details(&self, record: &Record) -> Option<Details> {
        match record {
            Record::CallFinished { call, result } if result.transfer.is_none() => {
                Some(Details::Tool(self.turn.calls.get(call)?.call.tool.clone()))
            }
            Record::StepFinished { step, .. } => {
                let tool = self.turn.open_steps.get(step)?.tool.as_ref();
                tool.map(|(tool, _)| Details::Tool(tool.clone()))
            }
            Record::Resolved { wait, .. } => {
                let subject = &self.progress(&wait.call())?.pending()?.subject;
                matches!(subject, Subject::Question(_)).then_some(Details::Question)
            }
            Record::Joined { refused } => {
                let transfers = self.transfer_results(refused);
                (!transfers.is_empty()).then_some(Details::Transfers(transfers))
            }
            Record::Viewed { view, upto } => {
                let transcript = self.transcript();
                let chosen = selection::render(view, transcript).map_or(0, |view| view.len());
                let after = chosen + transcript.len().saturating_sub(*upto);
                Some(Details::View {
                    before: self.working_context().messages().len(),
                    after,
                })
            }
            Record::Summarized(summary) => {
                let mut context = self.working_context();
                let before = context.messages().len();
                context.compacted.summary = Some(summary.clone());
                let after = context.messages().len();
                Some(Details::View { before, after })
            }
            Record::Reassigned { .. } => self.owner().cloned().map(Details::PreviousOwner),
            _ => None,
        }
    }

    fn transfer_results(&self, refused: &[(CallId, String)]) -> Vec<TransferResult> {
        let mut transfers = Vec::new();
        for (call, open) in &self.turn.calls {
            if let Some(result) = open
                .result
                .as_ref()
                .filter(|result| result.transfer.is_some())
            {
                let refusal = refused
                    .iter()
                    .find(|(other, _)| other == call)
                    .map(|(_, text)| text);
                transfers.push(TransferResult {
                    call: call.clone(),
                    tool: open.call.tool.clone(),
                    text: refusal.unwrap_or(&result.text).clone(),
                    is_error: refusal.is_some(),
                });
            }
        }
        transfers
    }
}
