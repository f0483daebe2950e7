//! Turns a run's events into AG-UI's.
//!
//! It begins *behind*, unless the run is new: events that the client has had are only noted. At the
//! first that the client lacks, any message that no event has borne out is taken back, and from then on
//! every event is sent.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::agents::{Agents, Index, Reply};
use super::interrupts::interrupt;
use super::messages::Messages;
use super::without_nulls;
use crate::{Event, EventKind, Outcome, Status, Usage, Wait, WaitKind};

pub(super) struct Translator {
    messages: Messages,
    agents: Agents,
    /// The client's id for this stream.
    stream: String,
    /// The id of the run, as its first event gives it. Those of its messages begin with it.
    run: Option<String>,
    is_behind: bool,
    /// The waits that the request has ended, so that the client can have nothing of what follows.
    resolved: HashSet<String>,
    /// The names of the front end's tools.
    client_tools: HashSet<String>,
    /// Calls of those that are not sent yet, since they may be refused, and the front end would make
    /// them all the same.
    held: IndexMap<String, Call>,
    /// The agent of each wait.
    waiters: HashMap<String, Index>,
    /// What the events that were sent have cost.
    pub(super) usage: Usage,
    /// Whether replies have been taken back. One snapshot does for a whole fan-out's.
    needs_snapshot: bool,
    out: Vec<Value>,
}

struct Call {
    agent: Index,
    message: String,
    tool: String,
    arguments: Value,
}

impl Translator {
    pub(super) fn new(
        messages: Vec<Value>,
        stream: String,
        client_tools: HashSet<String>,
        resolved: HashSet<String>,
        is_new: bool,
    ) -> Self {
        Self {
            messages: Messages::new(messages),
            agents: Agents::default(),
            stream,
            run: None,
            is_behind: !is_new,
            resolved,
            client_tools,
            held: IndexMap::new(),
            waiters: HashMap::new(),
            usage: Usage::default(),
            needs_snapshot: false,
            out: Vec::new(),
        }
    }

    pub(super) fn take_events(&mut self) -> Vec<Value> {
        self.take_back_replies();
        std::mem::take(&mut self.out)
    }

    fn take_back_replies(&mut self) {
        if std::mem::take(&mut self.needs_snapshot) {
            self.out.push(self.messages.snapshot());
        }
    }

    pub(super) fn translate(&mut self, event: &Event) {
        let run = self
            .run
            .get_or_insert_with(|| event.run.to_string())
            .clone();
        let Some(source) = &event.source else { return };
        let agent = self
            .agents
            .enter(source, || format!("{run}:{}", source.invocation));
        let is_committed = event.index.is_some();
        match &event.kind {
            EventKind::Text { text, .. } => return self.on_text(agent, text, is_committed),
            EventKind::Reasoning { text, .. } => return self.on_reasoning(agent, text),
            EventKind::ModelReplied { usage, .. } => {
                self.agents[agent].reply.is_tentative = false;
                if !self.is_behind {
                    self.usage.add(*usage);
                }
                return;
            }
            EventKind::ToolCalled {
                call,
                tool,
                arguments,
                ..
            } => {
                return self.on_call(agent, call, tool, arguments);
            }
            EventKind::Progress {
                call,
                message,
                done,
                total,
                ..
            } => {
                let content =
                    json!({"toolCallId": call, "message": message, "done": done, "total": total});
                return self.on_progress(agent, format!("{run}:progress:{call}"), content);
            }
            EventKind::ViewChanged { .. } => return,
            EventKind::ModelRetry { .. } => self.discard_reply(agent),
            _ => {}
        }
        if let Some(position) = event.position.filter(|_| is_committed) {
            self.end_reply(agent);
            self.agents[agent].reply.id = format!("{run}:{position}");
            self.on_step(agent, &event.kind);
        }
    }

    /// Takes a committed event that is no part of a reply.
    fn on_step(&mut self, agent: Index, kind: &EventKind) {
        match kind {
            EventKind::AgentStarted if !self.is_behind => {
                self.announce(agent);
            }
            EventKind::ToolFinished { call, text, .. } => self.on_result(agent, call, text),
            EventKind::ApprovalRequested { approval, .. } => {
                self.waiters.insert(approval.id.clone(), agent);
            }
            EventKind::WaitStarted { wait, .. } => {
                self.waiters.insert(wait.id.clone(), agent);
            }
            EventKind::ApprovalDecided { id, .. } | EventKind::WaitEnded { id, .. }
                if self.resolved.contains(id) =>
            {
                self.catch_up();
                self.announce(agent);
            }
            EventKind::Handoff { to, reason, .. } => {
                let from = &self.agents[agent].source.agent;
                let value = json!({"from": from, "to": to, "reason": reason});
                self.custom(agent, "handoff", value);
            }
            EventKind::AgentRestarted { cause, .. } => {
                for within in self.agents.subtree(agent) {
                    self.end_reply(within);
                }
                let value = json!({"agent": self.agents[agent].source.agent, "cause": cause});
                self.custom(agent, "agent_restarted", value);
            }
            EventKind::AgentFinished { status, .. } => self.on_end(agent, status),
            _ => {}
        }
    }

    fn catch_up(&mut self) {
        let prefix = format!("{}:", self.run.as_deref().unwrap_or_default());
        if std::mem::take(&mut self.is_behind) && self.messages.drop_unconfirmed(&prefix) {
            self.out.push(self.messages.snapshot());
        }
    }

    fn emit(&mut self, agent: Index, mut event: Value) {
        event["subagentRunId"] = json!(self.agents[agent].run);
        self.out.push(without_nulls(event));
    }

    fn custom(&mut self, agent: Index, name: &str, value: Value) {
        if !self.is_behind {
            self.emit(
                agent,
                json!({"type": "CUSTOM", "name": name, "value": without_nulls(value)}),
            );
        }
    }
}

/// Replies.
impl Translator {
    fn on_text(&mut self, agent: Index, text: &str, is_committed: bool) {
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

    fn on_reasoning(&mut self, agent: Index, text: &str) {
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

    fn end_text(&mut self, agent: Index) {
        self.end_reasoning(agent);
        let Reply { id, is_writing, .. } = &mut self.agents[agent].reply;
        if std::mem::take(is_writing) {
            let end = json!({"type": "TEXT_MESSAGE_END", "messageId": id});
            self.emit(agent, end);
        }
    }

    /// Ends the agent's reply, and takes it back unless it was committed.
    fn end_reply(&mut self, agent: Index) {
        if self.agents[agent].reply.is_tentative {
            self.discard_reply(agent);
        }
        self.end_text(agent);
    }

    fn discard_reply(&mut self, agent: Index) {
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

    fn on_progress(&mut self, agent: Index, id: String, content: Value) {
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

/// Calls.
impl Translator {
    fn on_call(&mut self, agent: Index, id: &str, tool: &str, arguments: &Value) {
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

    fn send_call(&mut self, id: &str, call: &Call) {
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

    fn on_result(&mut self, agent: Index, call: &str, text: &str) {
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

/// Subagents.
impl Translator {
    /// Tells the client of a subagent at work, unless it knows. Gives its `subagentRunId`.
    fn announce(&mut self, index: Index) -> Option<String> {
        let agent = &self.agents[index];
        if agent.is_subagent() && !agent.is_open {
            let parent = agent.parent.and_then(|parent| self.announce(parent));
            let agent = &mut self.agents[index];
            let source = agent.source.clone();
            agent.is_open = true;
            agent.runs += 1;
            agent.run = Some(match agent.runs {
                1 => source.invocation.clone(),
                runs => format!("{}~{runs}", source.invocation),
            });
            let call = source
                .parent_call
                .as_ref()
                .filter(|it| self.messages.has_call(it));
            let started = json!({
                "type": "SUBAGENT_STARTED",
                "name": source.agent,
                "parentSubagentRunId": parent,
                "parentToolCallId": call,
            });
            self.emit(index, started);
        }
        self.agents[index].run.clone()
    }

    /// One that waits stays open, since it may go on in this stream.
    fn on_end(&mut self, agent: Index, status: &Status) {
        if *status == Status::Waiting {
            return;
        }
        for within in self.agents.subtree(agent) {
            let error = |code: &str, message: String| json!({"type": "SUBAGENT_ERROR", "code": code, "message": message});
            let end = match status {
                _ if within != agent => error("cancelled", "its caller has ended".into()),
                Status::Answered => {
                    json!({"type": "SUBAGENT_FINISHED", "result": self.agents[agent].answer})
                }
                Status::Failed { error: failure } => error(failure.code(), failure.to_string()),
                Status::Stopped { reason } => error("stopped", reason.to_string()),
                _ => error("cancelled", "it was cancelled".into()),
            };
            self.close(within, end);
        }
    }

    fn close(&mut self, agent: Index, end: Value) {
        self.end_reply(agent);
        if std::mem::take(&mut self.agents[agent].is_open) {
            self.emit(agent, end);
        }
    }
}

/// The end of the stream.
impl Translator {
    /// Closes all that is open, and gives the `outcome` for `RUN_FINISHED`.
    pub(super) fn finish(&mut self, outcome: &Outcome) -> Value {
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
