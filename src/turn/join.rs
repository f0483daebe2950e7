//! Joins a step's results, and hands the conversation off if one of them asks for that.

use super::io::Exit;
use super::machine::Machine;
use super::record::{Record, TransferRequest};
use super::rules::Rules;
use super::selection::{self, Part};
use crate::id::CallId;
use crate::{Block, Message, Role, StopReason};

impl Machine {
    /// The transfers that the step's results ask for, in call order.
    pub(super) fn requested_transfers(&self) -> impl Iterator<Item = (&CallId, &TransferRequest)> {
        let calls = self.conversation.turn.calls.iter();
        calls.filter_map(|(id, open)| Some((id, open.result.as_ref()?.transfer.as_deref()?)))
    }

    /// Takes the first valid transfer. The result of each other one says why it was refused.
    pub(super) fn join(&mut self, rules: &dyn Rules) {
        if self.conversation.turn.calls.is_empty() {
            return;
        }
        let has_transfer = self.requested_transfers().next().is_some();
        let stop = self.handoff_limit(rules).filter(|_| has_transfer);
        let mut winner: Option<TransferRequest> = None;
        let mut refused = Vec::new();
        for (id, transfer) in self.requested_transfers() {
            let refusal = match (&stop, &winner) {
                (Some(stop), _) => Some(stop.to_string()),
                (None, Some(winner)) => {
                    Some(format!("an earlier call already chose {}", winner.to))
                }
                (None, None) => rules.may_hand_over(&transfer.to).err(),
            };
            match refusal {
                Some(why) => refused.push((id.clone(), format!("Not transferred: {why}."))),
                None => winner = Some(transfer.clone()),
            }
        }
        self.record(Record::Joined { refused });
        if let Some(stop) = stop {
            self.end(stop.into());
        } else if let Some(winner) = winner {
            self.transfer(rules, winner);
        }
    }

    /// The reason to stop, if the turn may have no further handoff.
    pub(super) fn handoff_limit(&self, rules: &dyn Rules) -> Option<StopReason> {
        let owners = &self.conversation.turn.owners;
        let limit = rules.settings().handoffs;
        (owners.len() > limit as usize).then(|| StopReason::Handoffs {
            limit,
            path: owners.iter().map(ToString::to_string).collect(),
        })
    }

    pub(super) fn transfer(&mut self, rules: &dyn Rules, request: TransferRequest) {
        let TransferRequest {
            to,
            reason,
            updates,
        } = request;
        let from = &rules.settings().name;
        let transcript = self.conversation.transcript();
        let mut view = match rules.view(&to, transcript) {
            Ok(selection) => selection.into_parts(transcript),
            Err(message) => return self.fail(rules, message),
        };
        // The transfer's own result tells the receiver why it has the conversation. A view that
        // does not end with that result gets a note in its place.
        let last_seen = selection::render(&view, transcript).and_then(|mut seen| seen.pop());
        let last_result = last_seen.filter(|message| message.role() == Role::Tool);
        if last_result.as_ref() != transcript.last() {
            let note = format!("[{}]", handoff_note(from, &to, reason.as_deref()));
            let message = Message::new(Role::User, Some(from.clone()), vec![Block::Text(note)]);
            view.push(Part::New(message));
        }
        self.update(updates);
        self.record(Record::Transferred { to, reason, view });
        self.exit(Exit::HandedOff);
    }
}

pub(crate) fn handoff_note(from: &str, to: &str, reason: Option<&str>) -> String {
    let reason = reason
        .map(|reason| format!(" Reason: {reason}"))
        .unwrap_or_default();
    format!("Transferred from {from} to {to}, who carries on from here.{reason}")
}
