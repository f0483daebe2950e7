//! The client's messages, as its request and the events since have left them. The only way to take a
//! message back is to send it all the others.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::wire::without_nulls;

pub(super) struct Messages {
    by_id: IndexMap<String, Value>,
    /// For each call, the id of the message that makes it.
    calls: HashMap<String, String>,
    /// For each call, the id of the message that has its result.
    results: HashMap<String, String>,
    /// Those of the request that the run's events have borne out.
    confirmed: HashSet<String>,
}

impl Messages {
    pub(super) fn new(messages: Vec<Value>) -> Self {
        let id = |message: &Value| message["id"].as_str().unwrap_or_default().to_owned();
        let mut messages = Self {
            by_id: messages.into_iter().map(|it| (id(&it), it)).collect(),
            calls: HashMap::new(),
            results: HashMap::new(),
            confirmed: HashSet::new(),
        };
        messages.index();
        messages
    }

    fn index(&mut self) {
        self.calls.clear();
        self.results.clear();
        for (id, message) in &self.by_id {
            for call in message["toolCalls"].as_array().into_iter().flatten() {
                self.calls
                    .extend(call["id"].as_str().map(|call| (call.into(), id.clone())));
            }
            let answered = message["toolCallId"].as_str();
            self.results
                .extend(answered.map(|call| (call.into(), id.clone())));
        }
    }

    pub(super) fn has_call(&self, call: &str) -> bool {
        self.calls.contains_key(call)
    }

    pub(super) fn result_of(&self, call: &str) -> Option<&str> {
        self.results.get(call).map(String::as_str)
    }

    /// Whether the message with this id has this text, in which case it is confirmed.
    pub(super) fn confirm_text(&mut self, id: &str, text: &str) -> bool {
        let has_text = self.by_id.get(id).is_some_and(|it| it["content"] == text);
        self.confirmed.extend(has_text.then(|| id.into()));
        has_text
    }

    pub(super) fn confirm_call(&mut self, call: &str) -> bool {
        self.confirmed.extend(self.calls.get(call).cloned());
        self.has_call(call)
    }

    pub(super) fn confirm_result(&mut self, call: &str) -> bool {
        self.confirmed.extend(self.results.get(call).cloned());
        self.results.contains_key(call)
    }

    /// Drops the messages whose ids have this prefix and that are not confirmed, such as half a reply.
    /// Returns whether there were any. Reasoning stays, since no record confirms it.
    pub(super) fn drop_unconfirmed(&mut self, prefix: &str) -> bool {
        // Sent again, a call that the front end has made would be made again.
        for (call, result) in &self.results {
            if !result.starts_with(prefix) {
                self.confirmed.extend(self.calls.get(call).cloned());
            }
        }
        let count = self.by_id.len();
        self.by_id.retain(|id, message| {
            !id.starts_with(prefix) || self.confirmed.contains(id) || message["role"] == "reasoning"
        });
        self.index();
        self.by_id.len() < count
    }

    /// Adds a message without content, unless there is one with its id.
    pub(super) fn begin(
        &mut self,
        id: &str,
        role: &str,
        name: Option<&str>,
        subagent: Option<&str>,
    ) {
        self.by_id.entry(id.into()).or_insert_with(|| {
            without_nulls(json!({"id": id, "role": role, "name": name, "subagentRunId": subagent}))
        });
    }

    pub(super) fn append(&mut self, id: &str, text: &str) {
        match self
            .by_id
            .get_mut(id)
            .map(|message| &mut message["content"])
        {
            Some(Value::String(content)) => content.push_str(text),
            Some(content) => *content = text.into(),
            None => {}
        }
    }

    pub(super) fn add_call(&mut self, id: &str, call: &str, tool: &str, arguments: &str) {
        let function = json!({"name": tool, "arguments": arguments});
        let added = json!({"id": call, "type": "function", "function": function});
        match self
            .by_id
            .get_mut(id)
            .map(|message| &mut message["toolCalls"])
        {
            Some(Value::Array(calls)) => calls.push(added),
            Some(calls) => *calls = json!([added]),
            None => {}
        }
        self.calls.insert(call.into(), id.into());
    }

    pub(super) fn set_result(&mut self, id: &str, call: &str, text: &str, subagent: Option<&str>) {
        let message = json!({
            "id": id,
            "role": "tool",
            "toolCallId": call,
            "content": text,
            "subagentRunId": subagent,
        });
        self.by_id.insert(id.into(), without_nulls(message));
        self.results.insert(call.into(), id.into());
    }

    /// Returns whether there was such a message.
    pub(super) fn remove(&mut self, id: &str) -> bool {
        self.by_id.shift_remove(id).is_some()
    }

    /// Empties a message, and returns whether it had any text. A snapshot that has no reasoning leaves
    /// the client's as it is, so reasoning cannot be removed.
    pub(super) fn clear(&mut self, id: &str) -> bool {
        let content = self
            .by_id
            .get_mut(id)
            .map(|message| &mut message["content"]);
        content.is_some_and(|content| std::mem::replace(content, "".into()) != "")
    }

    pub(super) fn snapshot(&self) -> Value {
        let messages = Vec::from_iter(self.by_id.values());
        json!({"type": "MESSAGES_SNAPSHOT", "messages": messages})
    }
}
