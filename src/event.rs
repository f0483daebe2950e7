//! What a run reports while it works.

use std::sync::Arc;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::event_id::{EventId, Part};
use crate::util::{is_zero, milliseconds_of, time_of};
use crate::{Approval, AttachmentInfo, Outcome, Role, Status, Usage, Wait, WaitEnd};

/// One thing that happened in a run. It serializes to one flat JSON object with a `type`.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// The thread's id.
    pub thread: Arc<str>,
    /// The run's id.
    pub run: Arc<str>,
    /// The agent that it happened to, unless it concerns the whole run.
    #[serde(flatten)]
    pub source: Option<Arc<Source>>,
    /// When it happened. In JSON, this is the milliseconds since the Unix epoch.
    #[serde(serialize_with = "as_milliseconds")]
    #[schemars(with = "u64")]
    pub at: SystemTime,
    /// The position of its record in the thread's journal. An event that has no record of its own
    /// has that of the last one before it. Absent only in an outcome that no record stands behind, as
    /// after a refusal or a shutdown. To read on, take the id of the event before that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    /// Its place among the events of its record. Absent if it is transient, as a piece of a reply
    /// is while that is streamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
}

impl Event {
    /// The last event of a run, which follows the record at `position`.
    pub(crate) fn run_finished(outcome: Outcome, position: Option<u64>) -> Self {
        Self {
            thread: outcome.thread.as_str().into(),
            run: outcome.run.as_str().into(),
            kind: EventKind::RunFinished(Box::new(outcome)),
            source: None,
            at: SystemTime::now(),
            position,
            index: None,
        }
    }

    /// The place to [go on from](crate::Thread::events) after this event. That of a committed event
    /// is the same on every node and after any restart.
    pub fn id(&self) -> EventId {
        let part = match (&self.kind, self.index) {
            (_, Some(index)) => Part::Index(index),
            (EventKind::RunFinished(_), None) => Part::End,
            (_, None) => Part::Transient,
        };
        EventId {
            position: self.position.unwrap_or(0),
            part,
        }
    }

    /// The name of the agent that it happened to, unless it concerns the whole run.
    pub fn agent(&self) -> Option<&str> {
        Some(&self.source.as_ref()?.agent)
    }

    /// The text, if it is a piece of what the thread's owner says to the user. Subagents' text
    /// comes in between.
    pub fn owner_text(&self) -> Option<&str> {
        match (&self.kind, &self.source) {
            (EventKind::Text { text }, Some(source)) if source.parent.is_none() => Some(text),
            _ => None,
        }
    }
}

/// Reads an event back from its JSON.
impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Common {
            thread: Arc<str>,
            run: Arc<str>,
            invocation: Option<IgnoredAny>,
            at: u64,
            position: Option<u64>,
            index: Option<u32>,
        }

        // The parts share keys: an outcome has an `agent`, a `thread` and a `run` too.
        let json = Value::deserialize(deserializer)?;
        let read = || {
            let common = Common::deserialize(&json)?;
            let source = common
                .invocation
                .map(|_| Source::deserialize(&json))
                .transpose()?;
            Ok(Self {
                kind: EventKind::deserialize(&json)?,
                thread: common.thread,
                run: common.run,
                source: source.map(Arc::new),
                at: time_of(common.at),
                position: common.position,
                index: common.index,
            })
        };
        read().map_err(|error: serde_json::Error| D::Error::custom(error))
    }
}

fn as_milliseconds<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(milliseconds_of(*time))
}

/// One agent at work: the owner of a turn, or one call of a subagent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Source {
    /// The agent's name.
    pub agent: String,
    /// The agents from the thread's owner down to this one.
    pub path: Vec<String>,
    /// Tells this piece of work from any other by the same agent. A restart keeps it.
    pub invocation: String,
    /// The invocation that called this subagent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The id of that call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_call: Option<String>,
    /// Whether it is a background task, or works for one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub background: bool,
}

impl Source {
    pub(crate) fn owner(agent: &str, invocation: String) -> Self {
        Self {
            agent: agent.into(),
            path: vec![agent.into()],
            invocation,
            parent: None,
            parent_call: None,
            background: false,
        }
    }

    pub(crate) fn child(&self, agent: &str, call: &str) -> Self {
        Self {
            agent: agent.into(),
            path: self.path.iter().cloned().chain([agent.into()]).collect(),
            invocation: call.into(),
            parent: Some(self.invocation.clone()),
            parent_call: Some(call.into()),
            background: self.background,
        }
    }

    pub(crate) fn task(&self, agent: &str, call: &str, task: &str) -> Self {
        Self {
            invocation: task.into(),
            background: true,
            ..self.child(agent, call)
        }
    }
}

/// The kinds of [`Event`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The run began, or was taken up again.
    RunStarted,
    /// An agent began to work, or took its work up again.
    AgentStarted,
    /// The run's prompt joined the conversation.
    #[non_exhaustive]
    Prompted {
        /// The user who asked, if they were named.
        from: Option<String>,
        /// The prompt, as policies left it.
        text: String,
        /// The files that came with it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<AttachmentInfo>,
        /// Whether nobody asked, and the owner takes the turn to read a background task's result.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        for_task: bool,
        /// The trace that the run began in, if it was [traced](crate::telemetry).
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trace_id: Option<String>,
    },
    /// One of the [earlier messages](crate::Ask::earlier) that came with a prompt joined the
    /// conversation.
    #[non_exhaustive]
    MessageImported {
        /// Which side it is from.
        role: Role,
        /// Its text, as policies left it.
        text: String,
        /// The files that came with it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<AttachmentInfo>,
    },
    /// The next piece of a reply.
    #[non_exhaustive]
    Text {
        /// The piece.
        text: String,
    },
    /// The next piece of a model's reasoning, which is no part of its reply. It is transient, so a
    /// reader who comes late or is far behind misses it. Only
    /// [`Thread::events`](crate::Thread::events) begins with the reasoning and the text of a reply
    /// that is still being streamed.
    ///
    /// Unread reasoning has its own room, a quarter of [`event_bytes`](crate::Limits::event_bytes).
    /// What does not fit is left out without a [`Lagged`](Self::Lagged).
    #[non_exhaustive]
    Reasoning {
        /// The piece.
        text: String,
    },
    /// A model call failed, or its answer was blank or not of the type asked for, and it will be
    /// tried again. Discard the text and the reasoning that it sent.
    #[non_exhaustive]
    ModelRetry {
        /// What went wrong.
        error: String,
        /// The wait before the next try.
        delay_ms: u64,
    },
    /// A model's reply is complete.
    #[non_exhaustive]
    ModelReplied {
        /// What the call cost.
        usage: Usage,
        /// How often an agent's call had to be tried again.
        #[serde(default, skip_serializing_if = "is_zero")]
        retries: u64,
        /// Whether it is no reply of the agent's: a judge, a summarizer or a tool made the call, or
        /// its reply was not used.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        aside: bool,
    },
    /// The model called a tool, a subagent or a transfer, or a workflow called a tool.
    #[non_exhaustive]
    ToolCalled {
        /// The call's id.
        call: String,
        /// The tool.
        tool: String,
        /// The arguments, or a string with their text if they are not JSON.
        arguments: Value,
    },
    /// A tool or a workflow [says how far it has come](crate::Context::progress). It is transient,
    /// and a reader who is behind gets only the latest of each call. None comes after its call has
    /// ended. Like [reasoning](Self::Reasoning), unread progress has its own room.
    ///
    /// The message passes the [screens](crate::middleware::Screen) of the agent and of all above
    /// it, both as a result and as a reply.
    #[non_exhaustive]
    Progress {
        /// The id of the call or of the workflow's step. Between steps it is the invocation's.
        call: String,
        /// What it is doing. It may be empty.
        message: String,
        /// How much is done.
        #[serde(skip_serializing_if = "Option::is_none")]
        done: Option<f64>,
        /// How much there is to do in all.
        #[serde(skip_serializing_if = "Option::is_none")]
        total: Option<f64>,
    },
    /// A call has its result.
    #[non_exhaustive]
    ToolFinished {
        /// The call's id.
        call: String,
        /// The tool.
        tool: String,
        /// What the model is told.
        text: String,
        /// Whether the call failed or was refused.
        is_error: bool,
        /// What the model is shown besides.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<AttachmentInfo>,
    },
    /// A workflow's step ended without a result, and so did any wait or subagent of that step. The
    /// workflow dropped it, or it failed and is no call of a tool.
    #[non_exhaustive]
    StepAbandoned {
        /// The step's id.
        call: String,
    },
    /// A call waits for a person.
    #[non_exhaustive]
    ApprovalRequested {
        /// The request.
        approval: Approval,
    },
    /// A person decided, or the approval's deadline passed.
    #[non_exhaustive]
    ApprovalDecided {
        /// The approval's id.
        id: String,
        /// Whether the call may run.
        approved: bool,
        /// Who decided, if they were named.
        by: Option<String>,
        /// Whether nobody decided in time.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        expired: bool,
        /// Why it was rejected, if a reason was given.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        /// The arguments that it was approved with, if they were edited.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arguments: Option<Value>,
    },
    /// A wait other than an approval began.
    #[non_exhaustive]
    WaitStarted {
        /// The wait.
        wait: Wait,
    },
    /// Such a wait ended. One whose call or agent ends first has no such event.
    #[non_exhaustive]
    WaitEnded {
        /// The wait's id.
        id: String,
        /// How.
        end: WaitEnd,
        /// Who answered or signalled, if they were named.
        by: Option<String>,
        /// Why a question was declined, if a reason was given.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        /// A question's answer, as policies left it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answer: Option<Value>,
    },
    /// A background task's result, or a message to a running agent, joined the agent's history.
    #[non_exhaustive]
    MessageRead {
        /// The task, the agent or the user that it is from, if they were named.
        from: Option<String>,
        /// What the model is told.
        text: String,
        /// The files that came with it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<AttachmentInfo>,
        /// The invocation of the background task, if it is a task's result.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<String>,
    },
    /// A middleware changed what the agent sees of its history, as a summary does.
    #[non_exhaustive]
    ViewChanged {
        /// How many messages it saw.
        before: usize,
        /// How many it sees now.
        after: usize,
    },
    /// The agent handed the conversation on.
    #[non_exhaustive]
    Handoff {
        /// The new owner.
        to: String,
        /// Why.
        reason: Option<String>,
    },
    /// This agent took over from an owner that has left the team, or that the thread was
    /// transferred from.
    #[non_exhaustive]
    OwnerReplaced {
        /// That owner.
        previous: String,
    },
    /// The agent died and starts again from its records. Discard the text of its unfinished reply,
    /// and of its subagents'.
    #[non_exhaustive]
    AgentRestarted {
        /// Why it died.
        cause: String,
    },
    /// The agent's work ended, and with it that of any subagents it still had.
    #[non_exhaustive]
    AgentFinished {
        /// How.
        #[serde(flatten)]
        status: Status,
        /// What a guardrail that stopped it says in place of an answer.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },
    /// The reader fell too far behind, and events were dropped here. The last event still arrives,
    /// and [`Threads::events`](crate::Threads::events) has all that were committed.
    #[non_exhaustive]
    Lagged {
        /// How many.
        missed: u64,
    },
    /// The last event of every run.
    #[serde(serialize_with = "without_ids")]
    RunFinished(Box<Outcome>),
}

/// The event has a `thread` and a `run` of its own, and JSON should not have a key twice.
fn without_ids<S: Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
    let mut json = serde_json::to_value(outcome).map_err(serde::ser::Error::custom)?;
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|key, _| key != "thread" && key != "run");
    }
    json.serialize(serializer)
}
