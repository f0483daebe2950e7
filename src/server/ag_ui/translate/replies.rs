//! Text, reasoning and progress, and taking back a reply that was not committed.

use serde_json::{Value, json};

use super::Translator;
use crate::server::ag_ui::agents::{Index, Reply};
use crate::server::ag_ui::wire::without_nulls;

impl Translator {
    pub(super) fn on_text(&mut self, agent: Index, text: &str, is_committed: bool) {
        let id = self.agents[agent].reply.id.clone();
        let is_whole = is_committed && !self.agents[agent].reply.is_writing;
        if is_whole && self.messages.confirm_text(&id, text) {
            return text.clone_into(&mut self.agents[agent].answer);
        }
        if text.is_empty() {
            return;
        }
        self.catch_up();
        let run = self.announce(agent);
        self.end_reasoning(agent);
        if !std::mem::replace(&mut self.agents[agent].reply.is_writing, true) {
            let name = self.agents[agent].source.agent.clone();
            self.agents[agent].answer.clear();
            self.messages
                .begin(&id, "assistant", Some(&name), run.as_deref());
            let start = json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant", "name": name});
            self.emit(agent, start);
        }
        self.agents[agent].reply.is_tentative = !is_committed;
        self.agents[agent].answer += text;
        self.messages.append(&id, text);
        self.emit(
            agent,
            json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}),
        );
    }

    /// No record brings reasoning again, so its id is this stream's own.
    fn reasoning_id(&self, agent: Index) -> String {
        format!("{}:reasoning:{}", self.agents[agent].reply.id, self.stream)
    }

    pub(super) fn on_reasoning(&mut self, agent: Index, text: &str) {
        if text.is_empty() {
            return;
        }
        self.catch_up();
        let run = self.announce(agent);
        let id = self.reasoning_id(agent);
        if !std::mem::replace(&mut self.agents[agent].reply.is_reasoning, true) {
            self.messages.begin(&id, "reasoning", None, run.as_deref());
            self.emit(agent, json!({"type": "REASONING_START", "messageId": id}));
            self.emit(
                agent,
                json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}),
            );
        }
        self.agents[agent].reply.is_tentative = true;
        self.messages.append(&id, text);
        self.emit(
            agent,
            json!({"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": text}),
        );
    }

    fn end_reasoning(&mut self, agent: Index) {
        if std::mem::take(&mut self.agents[agent].reply.is_reasoning) {
            let id = self.reasoning_id(agent);
            for kind in ["REASONING_MESSAGE_END", "REASONING_END"] {
                self.emit(agent, json!({"type": kind, "messageId": id}));
            }
        }
    }

    pub(super) fn end_text(&mut self, agent: Index) {
        self.end_reasoning(agent);
        let Reply { id, is_writing, .. } = &mut self.agents[agent].reply;
        if std::mem::take(is_writing) {
            let end = json!({"type": "TEXT_MESSAGE_END", "messageId": id});
            self.emit(agent, end);
        }
    }

    /// Ends the agent's reply, and takes it back unless it was committed.
    pub(super) fn end_reply(&mut self, agent: Index) {
        if self.agents[agent].reply.is_tentative {
            self.discard_reply(agent);
        }
        self.end_text(agent);
    }

    pub(super) fn discard_reply(&mut self, agent: Index) {
        if self.is_behind {
            return;
        }
        let has_text = self.agents[agent].reply.is_writing;
        self.end_text(agent);
        self.agents[agent].reply.is_tentative = false;
        self.agents[agent].answer.clear();
        let had_reasoning = self.messages.clear(&self.reasoning_id(agent));
        let had_text = has_text && self.messages.remove(&self.agents[agent].reply.id);
        self.needs_snapshot |= had_text || had_reasoning;
    }

    pub(super) fn on_progress(&mut self, agent: Index, id: String, content: Value) {
        self.catch_up();
        self.announce(agent);
        let activity = json!({
            "type": "ACTIVITY_SNAPSHOT",
            "messageId": id,
            "activityType": "progress",
            "content": without_nulls(content),
        });
        self.emit(agent, activity);
    }
}
