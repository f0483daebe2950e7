//! The starts and ends of subagents.

use serde_json::{Value, json};

use super::Translator;
use crate::Status;
use crate::server::ag_ui::agents::Index;

impl Translator {
    /// Tells the client of a subagent at work, unless it knows. Gives its `subagentRunId`.
    pub(super) fn announce(&mut self, index: Index) -> Option<String> {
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
    pub(super) fn on_end(&mut self, agent: Index, status: &Status) {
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

    pub(super) fn close(&mut self, agent: Index, end: Value) {
        self.end_reply(agent);
        if std::mem::take(&mut self.agents[agent].is_open) {
            self.emit(agent, end);
        }
    }
}
