//! The fold of an invocation's records. It consults no definition, since teams change between
//! deployments.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::record::{CallResult, Decision, Ending, Prompt, Record, RunParams};
use super::{FinishedRun, TaskSpec, view};
use crate::id::{CallId, InboxId, InvocationId, TaskId};
use crate::script::is_blank;
use crate::state::Updates;
use crate::{Block, Message, Role, State, Status, StopReason, ToolCall, ToolResult};

/// A transcript and its state. It is not `Clone`: whoever holds it is its one owner, and alone adds
/// to its records.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Conversation {
    transcript: Vec<Message>,
    /// What the owner sees in place of the first `viewed` messages.
    view: Vec<Message>,
    viewed: usize,
    state: State,
    owner: Option<Arc<str>>,
    /// The user whose thread it is.
    user: Option<Arc<str>>,
    /// The background tasks whose results have not been read.
    pub(super) tasks: IndexMap<TaskId, TaskSpec>,
    pub(super) tasks_started: usize,
    /// The ids of the letters that have been read.
    read: HashSet<InboxId>,
    parked: bool,
    abandoned: Option<Ending>,
    /// The latest turn, ended or not.
    pub(super) turn: Turn,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Turn {
    pub(super) id: InvocationId,
    origin: Option<RunParams>,
    /// Where its first message is in the transcript.
    start: usize,
    /// Its owners, in order.
    pub(super) route: Vec<Arc<str>>,
    pub(super) calls_made: usize,
    pub(super) corrections: u32,
    /// How many of its latest replies had neither text nor calls.
    pub(super) blank_replies: u32,
    pub(super) model_calls: HashMap<Arc<str>, u32>,
    tool_calls: HashMap<(Arc<str>, String), u32>,
    /// The calls of the last reply, until they are joined.
    pub(super) calls: IndexMap<CallId, OpenCall>,
    pub(super) unfinished: usize,
    /// The finished steps of the workflow that owns the turn.
    pub(super) steps: HashMap<CallId, CallResult>,
    updates: Updates,
    pub(super) paused: bool,
    pub(super) winding_up: Option<StopReason>,
    ending: Option<Ending>,
    ended_by: Option<Arc<str>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct OpenCall {
    pub(super) call: ToolCall,
    /// How often the agent has called this tool in this turn, this call included.
    pub(super) ordinal: u32,
    pub(super) withheld: bool,
    pub(super) requested: bool,
    pub(super) decision: Option<Decision>,
    pub(super) started: bool,
    pub(super) result: Option<CallResult>,
}

impl OpenCall {
    pub(super) fn awaits_decision(&self) -> bool {
        self.requested && self.decision.is_none() && self.result.is_none()
    }
}

impl Conversation {
    /// A subagent's history before its first record.
    pub(crate) fn with_state(state: State) -> Self {
        Self {
            state,
            ..Self::default()
        }
    }

    /// Folds one record in. An error means that the record cannot follow the ones before it.
    pub(crate) fn apply(&mut self, record: &Record) -> Result<(), &'static str> {
        self.parked = matches!(record, Record::Parked);
        match record {
            Record::Opened {
                id,
                agent,
                message,
                origin,
            } => {
                if self.is_open() {
                    return Err("a turn begins before the last one ended");
                }
                let (start, route) = (self.transcript.len(), vec![agent.clone()]);
                self.turn = Turn {
                    id: id.clone(),
                    origin: origin.clone(),
                    start,
                    route,
                    ..Turn::default()
                };
                self.owner = Some(agent.clone());
                if let Some(user) = origin.as_ref().and_then(RunParams::thread_user) {
                    self.user = Some(user.clone());
                }
                self.transcript.push(message.clone());
            }
            Record::Reassigned { to } => self.change_owner(to),
            Record::Imported { message } if !self.is_open() => {
                self.transcript.push(message.clone())
            }
            Record::Imported { .. } => return Err("a message is imported into an open turn"),
            Record::Recovered | Record::Parked | Record::Consulted(_) => {}
            Record::Abandoned { ending, .. } => self.abandoned = Some(ending.clone()),
            Record::Reopened if self.may_reopen() => self.turn.ending = None,
            Record::Reopened => return Err("a turn is reopened that no model failed"),
            Record::Delivered { .. } | Record::Corrected { .. } if !self.turn.calls.is_empty() => {
                return Err("a message comes between calls and their results");
            }
            Record::Delivered {
                letter,
                message,
                updates,
            } => {
                self.read.insert(letter.clone());
                self.tasks.shift_remove(letter.as_str());
                self.update(updates);
                self.transcript.push(message.clone());
            }
            _ if !self.is_open() => return Err("a record stands outside any turn"),
            Record::Updated { updates } => self.update(updates),
            Record::Replied {
                message, prompt, ..
            } => self.reply(message, prompt.as_ref())?,
            Record::Corrected { message } => {
                self.turn.corrections += 1;
                self.transcript.push(message.clone());
            }
            Record::Viewed { view, upto } => self.look_through(view, *upto)?,
            Record::ApprovalRequested { call, .. } => self.unfinished_call(call)?.requested = true,
            Record::Decided { call, decision } => {
                self.unfinished_call(call)?.decision = Some(decision.clone());
                self.update(&decision.vault);
            }
            Record::CallStarted { call } => self.unfinished_call(call)?.started = true,
            Record::CallFinished { call, result } => {
                self.unfinished_call(call)?.result = Some(result.clone());
                self.turn.unfinished -= 1;
            }
            Record::Joined { refused } => self.join(refused)?,
            Record::Transferred { to, view, .. } => {
                self.look_through(view, self.transcript.len())?;
                self.turn.route.push(to.clone());
                self.change_owner(to);
            }
            Record::StepFinished { step, result } => {
                drop(self.turn.steps.insert(step.clone(), result.clone()))
            }
            Record::TaskStarted {
                task,
                call,
                tool,
                text,
            } => self.assign(task, call, tool, text),
            Record::WindingUp { reason } => self.turn.winding_up = Some(reason.clone()),
            Record::StepDropped { .. } => {}
            Record::Paused => self.turn.paused = true,
            Record::Resumed => self.turn.paused = false,
            Record::Ended { .. } if !self.turn.calls.is_empty() => {
                return Err("a turn ends with calls open");
            }
            Record::Ended { id, ending } => {
                for task in self
                    .tasks
                    .values_mut()
                    .filter(|task| InvocationId::from(task.id.run()) == *id)
                {
                    task.cancelled = *ending == Ending::Cancelled;
                }
                (self.turn.ending, self.turn.ended_by) = (Some(ending.clone()), self.owner.clone());
                self.turn.paused = false;
                // A reopened workflow runs from its start, and must find the steps that it has
                // finished.
                if !self.may_reopen() {
                    self.turn.steps = HashMap::new();
                }
            }
        }
        Ok(())
    }

    fn assign(&mut self, task: &TaskId, call: &CallId, tool: &str, text: &str) {
        let assignment = TaskSpec {
            id: task.clone(),
            call: call.clone(),
            starter: self.owner.clone().unwrap_or_default(),
            invocation: self.invocation(&self.turn.id),
            tool: tool.into(),
            text: text.into(),
            state: self.state.clone(),
            origin: self.turn.origin.clone().unwrap_or_default(),
            cancelled: false,
        };
        self.tasks.insert(task.clone(), assignment);
        self.tasks_started += 1;
    }

    fn look_through(&mut self, view: &[view::Part], upto: usize) -> Result<(), &'static str> {
        self.view =
            view::render(view, &self.transcript).ok_or("a view points outside the transcript")?;
        self.viewed = upto;
        Ok(())
    }

    fn change_owner(&mut self, to: &Arc<str>) {
        self.owner = Some(to.clone());
        self.turn.steps.clear();
    }

    fn update(&mut self, updates: &Updates) {
        self.state.apply(updates);
        self.turn.updates.extend(updates.clone());
    }

    fn reply(&mut self, message: &Message, prompt: Option<&Prompt>) -> Result<(), &'static str> {
        let (turn, owner) = (&mut self.turn, self.owner.clone().unwrap_or_default());
        if !turn.calls.is_empty() {
            return Err("a reply follows calls that have no results");
        }
        for call in message.calls() {
            let ordinal = turn
                .tool_calls
                .entry((owner.clone(), call.tool.clone()))
                .or_default();
            *ordinal += 1;
            let (call, ordinal) = (call.clone(), *ordinal);
            let withheld = prompt.is_some_and(|prompt| prompt.withheld.contains(&call.tool));
            let open = OpenCall {
                call,
                ordinal,
                withheld,
                requested: false,
                decision: None,
                started: false,
                result: None,
            };
            turn.calls.insert(CallId::new(open.call.id.as_str()), open);
        }
        let is_blank = turn.calls.is_empty() && message.content().iter().all(has_no_text);
        turn.blank_replies = if is_blank { turn.blank_replies + 1 } else { 0 };
        turn.unfinished = turn.calls.len();
        turn.calls_made += turn.calls.len();
        *turn.model_calls.entry(owner).or_default() += u32::from(prompt.is_some());
        self.transcript.push(message.clone());
        Ok(())
    }

    fn unfinished_call(&mut self, id: &CallId) -> Result<&mut OpenCall, &'static str> {
        self.turn
            .calls
            .get_mut(id)
            .filter(|open| open.result.is_none())
            .ok_or("a record names no open call")
    }

    fn join(&mut self, refused: &[(CallId, String)]) -> Result<(), &'static str> {
        if self.turn.unfinished > 0 || self.turn.calls.is_empty() {
            return Err("a step is joined without one result for each call");
        }
        let refused: HashMap<_, _> = refused.iter().map(|(id, text)| (id, text)).collect();
        let mut results = Vec::with_capacity(self.turn.calls.len());
        for (id, open) in std::mem::take(&mut self.turn.calls) {
            let CallResult {
                text,
                is_error,
                updates,
                attachments,
                ..
            } = open.result.unwrap_or_default();
            let (text, is_error) = refused
                .get(&id)
                .map_or((text, is_error), |&text| (text.clone(), true));
            self.update(&updates);
            results.push(Block::Result(ToolResult {
                call: open.call.id,
                text,
                is_error,
                attachments,
            }));
        }
        self.transcript
            .push(Message::new(Role::Tool, self.owner.clone(), results));
        Ok(())
    }

    /// The calls of the last reply that have no result yet.
    pub(crate) fn unfinished_calls(&self) -> Vec<CallId> {
        self.turn
            .calls
            .iter()
            .filter(|(_, open)| open.result.is_none())
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Every message, whoever may see it.
    pub(crate) fn transcript(&self) -> &[Message] {
        &self.transcript
    }

    /// The messages that the owner sees.
    pub(crate) fn visible(&self) -> Vec<Message> {
        self.view
            .iter()
            .chain(self.transcript.iter().skip(self.viewed))
            .cloned()
            .collect()
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn owner(&self) -> Option<&Arc<str>> {
        self.owner.as_ref()
    }

    pub(crate) fn user(&self) -> Option<&Arc<str>> {
        self.user.as_ref()
    }

    /// The id of the latest turn.
    pub(crate) fn turn_id(&self) -> Option<&InvocationId> {
        (!self.turn.route.is_empty()).then_some(&self.turn.id)
    }

    pub(crate) fn origin(&self) -> Option<&RunParams> {
        self.turn.origin.as_ref()
    }

    /// Whether the latest turn has begun and not ended.
    pub(crate) fn is_open(&self) -> bool {
        self.turn_id().is_some() && self.turn.ending.is_none()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.turn.paused
    }

    /// Whether the latest turn only needs its model to answer in order to go on.
    pub(crate) fn may_reopen(&self) -> bool {
        matches!(
            self.turn.ending,
            Some(Ending::Failed(crate::Error::Model(_)))
        )
    }

    /// How it was ended from outside, if it was.
    pub(crate) fn abandoned(&self) -> Option<&Ending> {
        self.abandoned.as_ref()
    }

    /// A subagent's result, unless it has work left.
    pub(crate) fn final_result(&self) -> Option<CallResult> {
        self.abandoned
            .as_ref()
            .map(Ending::refusal)
            .or_else(|| self.turn.ending.as_ref().map(|_| self.result()))
    }

    /// The agent that has the latest turn, or had it at its end.
    pub(crate) fn speaker(&self) -> Option<&Arc<str>> {
        self.turn
            .ended_by
            .as_ref()
            .filter(|_| !self.is_open())
            .or(self.owner.as_ref())
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.parked
    }

    /// The limit that the next reply is to be the last answer at.
    pub(crate) fn winding_up(&self) -> Option<&StopReason> {
        self.turn.winding_up.as_ref()
    }

    pub(crate) fn tasks(&self) -> &IndexMap<TaskId, TaskSpec> {
        &self.tasks
    }

    pub(crate) fn has_read(&self, letter: &InboxId) -> bool {
        self.read.contains(letter)
    }

    /// The end of the latest turn, if it has ended, in the form that the host is told of it.
    pub(crate) fn notice(&self, thread: &Arc<str>) -> Option<FinishedRun> {
        let (ending, agent) = (self.turn.ending.clone()?, self.owner.clone()?);
        Some(FinishedRun::new(
            thread.clone(),
            self.turn.id.run(),
            self.origin()?,
            agent,
            self.text(),
            ending,
        ))
    }

    /// The invocation of whoever owns turn `id`. Each handoff begins a new one.
    pub(crate) fn invocation(&self, id: &InvocationId) -> InvocationId {
        match self.turn.route.len() {
            owners @ 2.. if self.turn.id == *id => id.run().owner(owners - 1),
            _ => id.clone(),
        }
    }

    /// How many steps `agent` has taken in the latest turn.
    pub(crate) fn model_calls_of(&self, agent: &str) -> u32 {
        self.turn.model_calls.get(agent).copied().unwrap_or(0)
    }

    /// Names the next model call. A call that is made again has the same name.
    pub(crate) fn step_key(&self) -> Arc<str> {
        let made: u32 = self.turn.model_calls.values().sum();
        self.turn.id.model_call_key(made + 1)
    }

    /// The message that opened the latest turn.
    pub(crate) fn input(&self) -> Option<&Message> {
        self.transcript.get(self.turn.start)
    }

    /// The answer of the latest turn, or the last thing said in it.
    pub(crate) fn text(&self) -> String {
        let replies = self
            .transcript
            .iter()
            .skip(self.turn.start)
            .filter(|message| message.role() == Role::Assistant);
        let mut texts = replies.rev().map(Message::text);
        match &self.turn.ending {
            Some(Ending::Stopped {
                text: Some(text), ..
            }) => text.clone(),
            Some(Ending::Answered | Ending::Proposed(_)) => texts.next().unwrap_or_default(),
            _ => texts.find(|text| !is_blank(text)).unwrap_or_default(),
        }
    }

    /// How the latest turn ended; one that has not is waiting.
    pub(crate) fn status(&self) -> Status {
        self.turn
            .ending
            .as_ref()
            .map_or(Status::Waiting, Ending::status)
    }

    /// All that crosses back from a subagent to its caller.
    pub(crate) fn result(&self) -> CallResult {
        let answer = |text| CallResult {
            text,
            updates: self.turn.updates.clone(),
            ..CallResult::default()
        };
        match &self.turn.ending {
            Some(Ending::Answered) => answer(self.text()),
            Some(Ending::Proposed(proposal)) => CallResult {
                transfer: Some(proposal.clone()),
                ..answer(self.text())
            },
            Some(Ending::Stopped {
                reason: StopReason::OutputTokens { .. },
                ..
            }) if self.turn.blank_replies == 0 => answer(format!(
                "{}\n[Cut off at the limit on output tokens.]",
                self.text()
            )),
            Some(Ending::Stopped { reason, text: None })
                if self.turn.winding_up.is_some() && !self.text().is_empty() =>
            {
                answer(format!("{}\n[Unfinished: {reason}.]", self.text()))
            }
            Some(ending) => ending.refusal(),
            None => Ending::Cancelled.refusal(),
        }
    }
}

fn has_no_text(block: &Block) -> bool {
    !matches!(block, Block::Text(text) if !is_blank(text))
}
