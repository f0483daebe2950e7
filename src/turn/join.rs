//! Joins a step's results, and moves the conversation if one of them asks for that.

use super::io::Exit;
use super::machine::Machine;
use super::record::{Record, TransferRequest};
use super::rules::Rules;
use super::view::{self, Part, Selection};
use crate::id::CallId;
use crate::{Block, Message, Role, StopReason};

impl Machine {
    /// The transfers that the step's results ask for, in call order.
    pub(super) fn proposals(&self) -> impl Iterator<Item = (&CallId, &TransferRequest)> {
        let calls = self.conversation.turn.calls.iter();
        calls.filter_map(|(id, open)| Some((id, open.result.as_ref()?.transfer.as_deref()?)))
    }

    /// The first valid transfer wins, and each other one is told so.
    pub(super) fn join(&mut self, rules: &dyn Rules) {
        if self.conversation.turn.calls.is_empty() {
            return;
        }
        let stop = self
            .proposals()
            .next()
            .and_then(|_| self.handoff_limit(rules));
        let (mut winner, mut refused) = (None::<TransferRequest>, Vec::new());
        for (id, proposal) in self.proposals() {
            let refusal = match (&stop, &winner) {
                (Some(stop), _) => Some(stop.to_string()),
                (None, Some(winner)) => {
                    Some(format!("an earlier call already chose {}", winner.to))
                }
                (None, None) => rules.may_hand_over(&proposal.to).err(),
            };
            match refusal {
                Some(why) => refused.push((id.clone(), format!("Not transferred: {why}."))),
                None => winner = Some(proposal.clone()),
            }
        }
        self.record(Record::Joined { refused });
        match (stop, winner) {
            (Some(stop), _) => self.end(stop.into()),
            (None, Some(winner)) => self.transfer(rules, winner),
            (None, None) => {}
        }
    }

    pub(super) fn handoff_limit(&self, rules: &dyn Rules) -> Option<StopReason> {
        let (route, limit) = (&self.conversation.turn.route, rules.settings().handoffs);
        let path = || route.iter().map(ToString::to_string).collect();
        (route.len() > limit as usize).then(|| StopReason::Handoffs {
            limit,
            path: path(),
        })
    }

    pub(super) fn transfer(
        &mut self,
        rules: &dyn Rules,
        TransferRequest {
            to,
            reason,
            updates,
        }: TransferRequest,
    ) {
        let (from, transcript) = (&rules.settings().name, self.conversation.transcript());
        let selection: Selection = match rules.view(&to, transcript) {
            Ok(selection) => selection,
            Err(message) => return self.fail(rules, message),
        };
        let mut view = selection.into_parts(transcript);
        let last_seen = view::render(&view, transcript).and_then(|mut seen| seen.pop());
        // Unless the view ends with the transfer's own result, the receiver must be told why it has
        // the floor.
        if last_seen
            .as_ref()
            .filter(|message| message.role() == Role::Tool)
            != transcript.last()
        {
            let note = vec![Block::Text(format!(
                "[{}]",
                handoff_note(from, &to, reason.as_deref())
            ))];
            view.push(Part::New(Message::new(
                Role::User,
                Some(from.clone()),
                note,
            )));
        }
        self.update(updates);
        self.record(Record::Transferred { to, reason, view });
        self.exit(Exit::HandedOff);
    }
}

pub(super) fn handoff_note(from: &str, to: &str, reason: Option<&str>) -> String {
    let reason = reason
        .map(|reason| format!(" Reason: {reason}"))
        .unwrap_or_default();
    format!("Transferred from {from} to {to}, who carries on from here.{reason}")
}
