//! Turns a run's events into AG-UI's.
//!
//! It begins *behind*, unless the run is new: events that the client has had are only noted. At the
//! first that the client lacks, any message that no event has borne out is taken back, and from then on
//! every event is sent.

mod calls;
mod finish;
mod replies;
mod subagents;

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::agents::{Agents, Index};
use super::messages::Messages;
use super::wire::without_nulls;
use crate::{Event, EventKind, Usage};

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
        if !std::mem::take(&mut self.is_behind) {
            return;
        }
        let prefix = format!("{}:", self.run.as_deref().unwrap_or_default());
        if self.messages.drop_unconfirmed(&prefix) {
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
