//! Calls of tools, and their results.

use serde_json::{Value, json};

use super::{Call, Translator};
use crate::Status;
use crate::server::ag_ui::agents::Index;

impl Translator {
    pub(super) fn on_call(&mut self, agent: Index, id: &str, tool: &str, arguments: &Value) {
        if self.messages.confirm_call(id) {
            return;
        }
        self.agents[agent].reply.is_tentative = false;
        self.end_text(agent);
        let call = Call {
            agent,
            message: self.agents[agent].reply.id.clone(),
            tool: tool.into(),
            arguments: arguments.clone(),
        };
        if !self.agents[agent].is_subagent() && self.client_tools.contains(tool) {
            self.held.insert(id.into(), call);
        } else {
            self.send_call(id, &call);
        }
    }

    pub(super) fn send_call(&mut self, id: &str, call: &Call) {
        self.catch_up();
        let run = self.announce(call.agent);
        let arguments = call.arguments.to_string();
        self.messages
            .begin(&call.message, "assistant", None, run.as_deref());
        self.messages
            .add_call(&call.message, id, &call.tool, &arguments);
        for event in [
            json!({
                "type": "TOOL_CALL_START",
                "toolCallId": id,
                "toolCallName": call.tool,
                "parentMessageId": call.message,
            }),
            json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments}),
            json!({"type": "TOOL_CALL_END", "toolCallId": id}),
        ] {
            self.emit(call.agent, event);
        }
    }

    pub(super) fn on_result(&mut self, agent: Index, call: &str, text: &str) {
        // A subagent that is stopped while it waits has no end of its own.
        if let Some(callee) = self.agents.find(call) {
            self.on_end(callee, &Status::Cancelled);
        }
        if self.is_behind && self.messages.confirm_result(call) {
            return;
        }
        self.catch_up();
        if let Some(held) = self.held.shift_remove(call) {
            self.send_call(call, &held);
        }
        let id = format!("{}:result:{call}", self.run.as_deref().unwrap_or_default());
        let is_clients_own = self.messages.result_of(call).is_some_and(|it| it != id);
        if is_clients_own || !self.messages.has_call(call) {
            return;
        }
        let run = self.announce(agent);
        self.messages.set_result(&id, call, text, run.as_deref());
        let result = json!({"type": "TOOL_CALL_RESULT", "messageId": id, "toolCallId": call, "content": text});
        self.emit(agent, result);
    }
}
