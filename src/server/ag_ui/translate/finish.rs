//! The end of a stream: its interrupts, or the calls that the front end is to make.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Translator;
use crate::server::ag_ui::agents::Index;
use crate::server::ag_ui::interrupts::interrupt;
use crate::server::ag_ui::wire::without_nulls;
use crate::{Outcome, Status, Wait, WaitKind};

impl Translator {
    /// Closes all that is open, and gives the `outcome` for `RUN_FINISHED`.
    pub(in crate::server::ag_ui) fn finish(&mut self, outcome: &Outcome) -> Value {
        self.run.get_or_insert_with(|| outcome.run.clone());
        self.catch_up();
        let waits = match outcome.status {
            Status::Waiting => &outcome.waits[..],
            _ => &[],
        };
        let (calls, mut interrupting): (Vec<_>, Vec<_>) =
            waits.iter().partition(|wait| wait.is_client_call());
        // The front end cannot end a timer or bring a signal, so its calls do not wait for those.
        if !calls.is_empty() {
            interrupting.retain(|wait| wait.needs_person());
        }

        let mut interrupts = Vec::new();
        let mut by_agent = HashMap::<Index, Vec<&str>>::new();
        for wait in interrupting {
            // An agent's own tool may have the name of one of the front end's.
            self.release(wait, None);
            let agent = self.waiters.get(&wait.id).copied();
            let run = agent.and_then(|agent| self.announce(agent));
            interrupts.push(interrupt(wait, run.as_deref()));
            if let Some(agent) = agent {
                by_agent.entry(agent).or_default().push(&wait.id);
            }
        }
        for agent in self.agents.deepest_first() {
            let suspended = json!({"type": "suspended", "interruptIds": by_agent.get(&agent)});
            self.close(
                agent,
                json!({"type": "SUBAGENT_FINISHED", "outcome": without_nulls(suspended)}),
            );
        }
        if let Status::Stopped { reason } = &outcome.status {
            self.take_back_replies();
            self.say_why(&outcome.text, &format!("[Stopped: {reason}.]"));
        }

        if outcome.status == Status::Cancelled {
            json!({"type": "cancelled"})
        } else if !interrupts.is_empty() {
            // The front end's own calls come once these are answered: an outcome cannot have both.
            json!({"type": "interrupt", "interrupts": interrupts})
        } else if !calls.is_empty() {
            for wait in &calls {
                if let WaitKind::Tool { arguments, .. } = &wait.kind {
                    self.release(wait, Some(arguments));
                }
            }
            let calls = Vec::from_iter(calls.iter().map(|wait| wait.call()));
            json!({"type": "success", "pendingToolCallIds": calls})
        } else {
            json!({"type": "success"})
        }
    }

    /// Sends the call of `wait` if it was held. The wait's `arguments` have the real values in place of
    /// placeholders.
    fn release(&mut self, wait: &Wait, arguments: Option<&Value>) {
        let id = wait.call();
        if let Some(mut call) = self.held.shift_remove(&id) {
            call.arguments = arguments.cloned().unwrap_or(call.arguments);
            self.send_call(&id, &call);
        }
    }

    /// Says why a run was stopped: by a guardrail's own `text`, or else by `note`.
    fn say_why(&mut self, text: &str, note: &str) {
        let mut agents = self.agents.deepest_first().map(|agent| &self.agents[agent]);
        let is_said = text.is_empty() || agents.any(|it| !it.is_subagent() && it.answer == text);
        let delta = if is_said { note } else { text };
        let id = format!("{}:stopped", self.run.as_deref().unwrap_or_default());
        self.out.extend([
            json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}),
            json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": delta}),
            json!({"type": "TEXT_MESSAGE_END", "messageId": id}),
        ]);
    }
}
