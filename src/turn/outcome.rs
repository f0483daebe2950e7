//! What a conversation's latest turn has come to: its outcome for the host, or its result for a caller.

use std::sync::Arc;

use super::conversation::Conversation;
use super::finished::FinishedRun;
use super::record::{CallResult, Ending};
use crate::id::RunId;
use crate::util::trace_id;
use crate::writing::is_blank;
use crate::{Citation, Message, Outcome, Role, Status, StopReason};

impl Conversation {
    /// How the latest turn, which is `run`, stands. It lacks the usage and the waits.
    pub(crate) fn outcome(&self, thread: &str, run: &RunId) -> Outcome {
        Outcome {
            agent: self.speaker().map(ToString::to_string).unwrap_or_default(),
            text: self.text(),
            citations: self.citations(),
            trace_id: self
                .params()
                .and_then(|params| trace_id(params.trace.as_ref()?)),
            ..Outcome::blank(thread, run.as_str(), self.status())
        }
    }

    /// The end of the latest turn, if it has ended, in the form that the host is told of it.
    pub(crate) fn finished_run(&self, thread: &Arc<str>) -> Option<FinishedRun> {
        let ending = self.turn.ending.clone()?;
        let agent = self.owner()?.clone();
        let finished = FinishedRun::new(
            thread.clone(),
            self.turn.id.run(),
            self.params()?,
            agent,
            self.text(),
            ending,
        );
        Some(finished.with_citations(self.citations()))
    }

    /// A subagent's result, unless it has work left.
    pub(crate) fn final_result(&self) -> Option<CallResult> {
        self.abandoned
            .as_ref()
            .map(Ending::refusal)
            .or_else(|| self.turn.ending.as_ref().map(|_| self.result()))
    }

    /// What a subagent returns to its caller.
    pub(crate) fn result(&self) -> CallResult {
        let answer = |text| CallResult {
            text,
            updates: self.turn.updates.clone(),
            outage: self.turn.forgotten.outage.clone(),
            ..CallResult::default()
        };
        let result = match &self.turn.ending {
            Some(Ending::Answered) => {
                let files = self.transcript().last().into_iter();
                CallResult {
                    attachments: files.flat_map(Message::attachments).cloned().collect(),
                    ..answer(self.text())
                }
            }
            Some(Ending::TransferRequested(transfer)) => CallResult {
                transfer: Some(transfer.clone()),
                ..answer(self.text())
            },
            Some(Ending::Stopped {
                reason: StopReason::OutputTokens { .. },
                ..
            }) if self.turn.blank_replies == 0 => answer(format!(
                "{}\n[Cut off at the limit on output tokens.]",
                self.text()
            )),
            Some(Ending::Stopped { reason, text: None })
                if self.turn.winding_up.is_some() && !self.text().is_empty() =>
            {
                answer(format!("{}\n[Unfinished: {reason}.]", self.text()))
            }
            Some(ending) => {
                let mut refusal = ending.refusal();
                if let Some(outage) = &mut refusal.outage {
                    outage.has_acted = self.turn.calls_made > 0 || self.turn.has_workflow_acted;
                }
                refusal
            }
            None => Ending::Cancelled.refusal(),
        };
        self.with_script_calls(result)
    }

    /// How the latest turn ended; one that has not is waiting.
    pub(crate) fn status(&self) -> Status {
        self.turn
            .ending
            .as_ref()
            .map_or(Status::Waiting, Ending::status)
    }

    /// The answer of the latest turn, or the last thing said in it.
    pub(crate) fn text(&self) -> String {
        let replies = self
            .transcript()
            .iter()
            .skip(self.turn.start)
            .filter(|message| message.role() == Role::Assistant);
        let mut texts = replies.rev().map(Message::text);
        match &self.turn.ending {
            Some(Ending::Stopped {
                text: Some(text), ..
            }) => text.clone(),
            Some(Ending::Answered | Ending::TransferRequested(_)) => {
                texts.next().unwrap_or_default()
            }
            _ => texts.find(|text| !is_blank(text)).unwrap_or_default(),
        }
    }

    /// What the latest turn's answer cites.
    fn citations(&self) -> Vec<Citation> {
        let has_answered = matches!(self.turn.ending, Some(Ending::Answered));
        let answer = self.transcript().last().filter(|_| has_answered);
        answer
            .into_iter()
            .flat_map(Message::citations)
            .cloned()
            .collect()
    }
}
