//! The fold of an invocation's records. It consults no definition, since teams change between
//! deployments.

use std::collections::HashSet;
use std::sync::Arc;

use ahash::HashMap;
use indexmap::IndexMap;

use super::background::TaskSpec;
use super::compaction::Compacted;
use super::context::{Entry, WorkingContext};
use super::failed_asks::ForgottenAsks;
use super::params::RunParams;
use super::progress::{Progress, ToolState};
use super::prompt::Prompt;
use super::record::{CallResult, Ending, Record};
use super::retry::Retries;
use super::script::ScriptLog;
use super::view::View;
use super::wait::OpenedWait;
use crate::id::{CallId, InboxId, InvocationId, RunId, TaskId};
use crate::schema::Schema;
use crate::state::Updates;
use crate::writing::is_blank;
use crate::{Block, Message, Role, Source, State, StopReason, ToolCall, ToolResult};

/// A transcript and its state. It is not `Clone`: whoever holds it is its one owner, and alone adds
/// to its records.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Conversation {
    transcript: Vec<Message>,
    pub(super) view: View,
    state: State,
    owner: Option<Arc<str>>,

    /// The background tasks whose results have not been read.
    pub(super) tasks: IndexMap<TaskId, TaskSpec>,
    pub(super) tasks_started: usize,
    /// The inbox messages that have been read.
    read: HashSet<InboxId>,
    parked: bool,
    /// Whether the last record reopened the turn.
    pub(super) was_reopened: bool,
    pub(super) abandoned: Option<Ending>,
    /// The latest turn, ended or not.
    pub(super) turn: Turn,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Turn {
    pub(super) id: InvocationId,
    params: Option<RunParams>,
    pub(super) output: Option<Schema>,
    /// The index of the turn's first message in the transcript.
    pub(super) start: usize,
    /// The agents that have owned the turn, in order.
    pub(super) owners: Vec<Arc<str>>,
    pub(super) calls_made: usize,
    pub(super) corrections: u32,
    /// How many of the latest replies had neither text nor calls.
    pub(super) blank_replies: u32,
    pub(super) model_calls: HashMap<Arc<str>, u32>,
    pub(super) tool_calls: HashMap<(Arc<str>, String), u32>,
    /// The calls of the last reply, until they are joined.
    pub(super) calls: OpenCalls,
    /// The tools that middleware had taken off the offer, as far as `calls` need to know.
    withheld: Vec<String>,
    /// How many of `calls` have no result.
    pub(super) unfinished: usize,
    /// Whether a person edited the arguments of a call in the step that was joined last.
    pub(super) last_step_was_edited: bool,
    /// The finished steps of the workflow that owns the turn, in the order in which they finished.
    pub(super) steps: IndexMap<CallId, CallResult, ahash::RandomState>,
    /// Its calls and waits that have no result, the dropped ones included.
    pub(super) open_steps: HashMap<CallId, OpenStep>,
    /// Whether any ask or step of a workflow in this turn may have had an effect.
    pub(super) has_workflow_acted: bool,
    pub(super) retries: Retries,
    /// How often a model's step has been taken apart, to make some of its calls again.
    pub(super) retried_steps: u32,
    pub(super) forgotten: ForgottenAsks,
    pub(super) script: Option<ScriptLog>,
    /// All changes to the state in this turn, which a subagent returns to its caller.
    pub(super) updates: Updates,
    pub(super) winding_up: Option<StopReason>,
    pub(super) ending: Option<Ending>,
    ended_by: Option<Arc<str>>,
}

impl Turn {
    /// Counts a call of `tool` by `agent`, and says how many it has made.
    fn count_call(&mut self, agent: &Arc<str>, tool: &str) -> u32 {
        let count = self
            .tool_calls
            .entry((agent.clone(), tool.into()))
            .or_default();
        *count += 1;
        *count
    }

    /// Forgets all that a workflow has done.
    fn forget_steps(&mut self) {
        self.steps = IndexMap::default();
        self.open_steps = HashMap::default();
        self.end_retries();
    }

    /// Ends the chance to ask failed subagents again.
    fn end_retries(&mut self) {
        self.retries.clear();
        self.forgotten = ForgottenAsks::default();
    }
}

pub(super) type OpenCalls = IndexMap<CallId, OpenCall, ahash::RandomState>;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct OpenCall {
    pub(super) call: ToolCall,
    /// How often the agent has called this tool in this turn, this call included.
    pub(super) ordinal: u32,
    pub(super) progress: Progress,
    pub(super) result: Option<CallResult>,
}

/// A workflow's call or wait.
#[derive(Debug, Default, PartialEq)]
pub(super) struct OpenStep {
    /// The tool of a call, and how often the workflow has called it, this call included.
    pub(super) tool: Option<(String, u32)>,
    pub(super) progress: Progress,
}

impl Conversation {
    /// A subagent's history before its first record.
    pub(crate) fn with_state(state: State) -> Self {
        Self {
            state,
            ..Self::default()
        }
    }

    /// Folds in a record of one run, without the runs before it. Views point into their messages,
    /// so they are left out, which changes nothing about the run's [outcome](Self::outcome).
    pub(crate) fn apply_out_of_context(&mut self, mut record: Record) -> Result<(), &'static str> {
        if let Record::Viewed { view, .. } | Record::Transferred { view, .. } = &mut record {
            view.clear();
        }
        self.apply(&record)
    }

    /// Folds one record in. An error means that the record cannot follow the ones before it.
    pub(crate) fn apply(&mut self, record: &Record) -> Result<(), &'static str> {
        self.parked = matches!(record, Record::Parked);
        self.was_reopened = matches!(record, Record::Reopened);
        self.view
            .apply(record, self.owner.as_ref(), &self.transcript)?;
        match record {
            Record::Opened {
                id,
                agent,
                message,
                params,
                output,
            } => {
                if self.is_open() {
                    return Err("a turn begins before the last one ended");
                }
                self.turn = Turn {
                    id: id.clone(),
                    params: params.clone(),
                    output: output.clone(),
                    start: self.transcript.len(),
                    owners: vec![agent.clone()],
                    ..Turn::default()
                };
                self.owner = Some(agent.clone());

                self.transcript.push(message.clone());
            }
            Record::Reassigned { to } => self.change_owner(to),
            Record::Imported { message } if !self.is_open() => {
                self.transcript.push(message.clone())
            }
            Record::Imported { .. } => return Err("a message is imported into an open turn"),
            Record::Started
            | Record::Restarted { .. }
            | Record::Aborted { .. }
            | Record::Recovered
            | Record::Parked
            | Record::SignalTaken { .. }
            | Record::Consulted(_) => {}
            Record::Abandoned { ending, .. } => self.abandoned = Some(ending.clone()),
            Record::Reopened if self.may_reopen() => {
                self.turn.ending = None;
                self.turn.retries.on_reopened();
                self.turn.forgotten.outage = None;
            }
            // The subagent failed while its task was screened, and begins anew.
            Record::Reopened if self.turn_id().is_none() => {}
            Record::Reopened => return Err("a turn is reopened that no model failed"),
            Record::Delivered { .. } | Record::Corrected { .. } if !self.turn.calls.is_empty() => {
                return Err("a message comes between calls and their results");
            }
            Record::Delivered {
                item,
                message,
                updates,
            } => {
                self.read.insert(item.clone());
                match self.tasks.shift_remove(item.as_str()) {
                    Some(_) => self.view.add_task_result(self.transcript.len()),
                    None => self.view.add_request(self.transcript.len()),
                }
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
            Record::Viewed { .. }
            | Record::Unanswered(_)
            | Record::Overflowed { .. }
            | Record::Trimmed(_)
            | Record::Summarized(_) => {}
            Record::WaitOpened(wait) => self.progress_mut(&wait.id.call())?.open(wait),
            Record::Resolved { wait, resolution } => {
                self.progress_mut(&wait.call())?.resolve(wait, resolution)?;
                self.update(&resolution.vault.clone().into());
            }
            Record::CallStarted { call } => self.progress_mut(call)?.tool = ToolState::Running,
            Record::CallSuspended { call, updates } => {
                let progress = self.progress_mut(call)?;
                progress.tool = ToolState::Suspended;
                progress.updates.extend(updates);
            }
            Record::CallFinished { call, result } => {
                self.unfinished_call(call)?.result = Some(result.clone());
                self.turn.unfinished -= 1;
                self.count_script_calls(&result.calls, u32::saturating_add);
            }
            Record::Joined { refused } => self.join(refused)?,
            Record::Retried { calls } => self.retry(calls)?,
            Record::Forgotten { asks } => self.forget(asks)?,
            Record::Transferred { to, .. } => {
                self.turn.owners.push(to.clone());
                self.change_owner(to);
            }
            // A call that is made again after an outage has been counted.
            Record::StepCalled { step, .. } if self.tool_of(step).is_some() => {}
            Record::StepCalled { step, tool, .. } => {
                let owner = self.owner.clone().unwrap_or_default();
                let ordinal = self.turn.count_call(&owner, tool);
                let open = self.turn.open_steps.entry(step.clone()).or_default();
                open.tool = Some((tool.clone(), ordinal));
            }
            Record::StepFinished { step, result } => self.finish_step(step, result),
            Record::TaskStarted {
                task,
                call,
                tool,
                text,
            } => self.add_task(task, call, tool, text),
            Record::WindingUp { reason } => self.turn.winding_up = Some(reason.clone()),
            Record::StepDropped { .. } => self.turn.has_workflow_acted = true,
            Record::CleanupSet { .. } | Record::Paused | Record::Resumed => {}

            Record::Ended { .. } if !self.turn.calls.is_empty() => {
                return Err("a turn ends with calls open");
            }
            Record::Ended { ending, .. } => self.end_turn(ending),
        }
        Ok(())
    }

    fn finish_step(&mut self, step: &CallId, result: &CallResult) {
        let open = self.turn.open_steps.remove(step);
        // Only a script's results have a time.
        if result.at.is_some() {
            self.note_script_step(step, open.as_ref(), result);
        }
        if let Some(open) = open.filter(|_| result.outage.is_some()) {
            self.turn.forgotten.failed_calls.insert(step.clone(), open);
        }
        self.turn.has_workflow_acted |= result.may_have_acted();
        self.turn.steps.insert(step.clone(), result.clone());
    }

    fn end_turn(&mut self, ending: &Ending) {
        self.turn.ending = Some(ending.clone());
        self.turn.ended_by = self.owner.clone();

        // A reopened workflow runs from its start, and must find the steps that it has finished.
        if !self.may_reopen() {
            self.turn.forget_steps();
        }
    }

    fn add_task(&mut self, task: &TaskId, call: &CallId, tool: &str, text: &str) {
        let spec = TaskSpec {
            id: task.clone(),
            call: call.clone(),
            starter: self.owner.clone().unwrap_or_default(),
            invocation: self.owner_invocation().unwrap_or_default(),
            tool: tool.into(),
            text: text.into(),
            state: self.state.clone(),
        };
        self.tasks.insert(task.clone(), spec);
        self.tasks_started += 1;
    }

    fn change_owner(&mut self, to: &Arc<str>) {
        self.owner = Some(to.clone());
        self.turn.forget_steps();
    }

    fn update(&mut self, updates: &Updates) {
        self.state.apply(updates);
        self.turn.updates.extend(updates);
    }

    fn reply(&mut self, message: &Message, prompt: Option<&Prompt>) -> Result<(), &'static str> {
        let turn = &mut self.turn;
        let owner = self.owner.clone().unwrap_or_default();
        if !turn.calls.is_empty() {
            return Err("a reply follows calls that have no results");
        }
        turn.withheld = prompt.map(|it| it.withheld.clone()).unwrap_or_default();
        turn.end_retries();
        for call in message.calls() {
            let open = OpenCall {
                call: call.clone(),
                ordinal: turn.count_call(&owner, &call.tool),
                progress: Progress::default(),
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

    fn progress_mut(&mut self, id: &CallId) -> Result<&mut Progress, &'static str> {
        if !id.is_step() {
            return Ok(&mut self.unfinished_call(id)?.progress);
        }
        if self.turn.steps.contains_key(id) {
            return Err("a record names a step that has finished");
        }
        Ok(&mut self.turn.open_steps.entry(id.clone()).or_default().progress)
    }

    /// How far a model's or a workflow's call has got, unless it has a result.
    pub(super) fn progress(&self, id: &CallId) -> Option<&Progress> {
        match self.turn.calls.get(id) {
            Some(open) => open.result.is_none().then_some(&open.progress),
            None => self.turn.open_steps.get(id).map(|open| &open.progress),
        }
    }

    /// The tool of a model's or a workflow's open call.
    pub(super) fn tool_of(&self, id: &CallId) -> Option<&str> {
        match self.turn.calls.get(id) {
            Some(open) => Some(&open.call.tool),
            None => Some(&self.turn.open_steps.get(id)?.tool.as_ref()?.0),
        }
    }

    fn join(&mut self, refused: &[(CallId, String)]) -> Result<(), &'static str> {
        if self.turn.unfinished > 0 || self.turn.calls.is_empty() {
            return Err("a step is joined without one result for each call");
        }
        let refused: HashMap<_, _> = refused.iter().map(|(id, text)| (id, text)).collect();
        let replaced = self.turn.retries.replaces.take();
        self.keep_for_retry(replaced.unwrap_or(self.transcript.len()));
        let mut results = Vec::with_capacity(self.turn.calls.len());
        self.turn.last_step_was_edited = self
            .turn
            .calls
            .values()
            .any(|open| open.progress.edited_arguments().is_some());
        for (id, open) in std::mem::take(&mut self.turn.calls) {
            let mut result = open.result.unwrap_or_default();
            if let Some(&refusal) = refused.get(&id) {
                result.text.clone_from(refusal);
                result.is_error = true;
            }
            self.update(&result.updates);
            results.push(Block::Result(ToolResult {
                call: open.call.id,
                text: result.text,
                is_error: result.is_error,
                attachments: result.attachments,
            }));
        }
        let message = Message::new(Role::Tool, self.owner.clone(), results);
        match replaced.and_then(|at| self.transcript.get_mut(at)) {
            Some(earlier) => *earlier = message,
            None => self.transcript.push(message),
        }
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

    /// The messages that the owner may see, whole.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.view.entries(&self.transcript, 0)
    }

    pub(crate) fn visible(&self) -> Vec<Message> {
        self.entries().map(|entry| entry.message).collect()
    }

    pub(crate) fn compacted(&self) -> Compacted {
        self.view
            .compacted(self.owner.as_deref().unwrap_or_default())
    }

    /// What the owner's next request is made from.
    pub(crate) fn working_context(&self) -> WorkingContext {
        let owner = self.owner.as_deref().unwrap_or_default();
        let is_last_answer = self.winding_up().is_some();
        self.view
            .working_context(owner, &self.transcript, is_last_answer)
    }

    /// The tools that middleware had taken off the offer, as far as the open calls need to know.
    pub(crate) fn withheld_tools(&self) -> &[String] {
        &self.turn.withheld
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn owner(&self) -> Option<&Arc<str>> {
        self.owner.as_ref()
    }

    /// The id of the latest turn.
    pub(crate) fn turn_id(&self) -> Option<&InvocationId> {
        (!self.turn.owners.is_empty()).then_some(&self.turn.id)
    }

    pub(crate) fn params(&self) -> Option<&RunParams> {
        self.turn.params.as_ref()
    }

    /// Whether the latest turn is a run, as opposed to a subagent's task.
    pub(super) fn is_run(&self) -> bool {
        self.turn.params.is_some()
    }

    /// Whether the latest turn has begun and not ended.
    pub(crate) fn is_open(&self) -> bool {
        self.turn_id().is_some() && self.turn.ending.is_none()
    }

    /// Whether a model's failure ended the latest turn, or left a subagent's answer without some
    /// results, so that it can be resumed.
    pub(crate) fn may_reopen(&self) -> bool {
        match self.turn.ending {
            Some(Ending::Failed(crate::Error::Model(_))) => true,
            Some(_) => self.turn.forgotten.outage.is_some(),
            None => false,
        }
    }

    /// Whether it is a task that was ended from outside, because nobody wants it any more.
    pub(crate) fn was_cancelled(&self) -> bool {
        matches!(self.abandoned, Some(Ending::Cancelled | Ending::Superseded))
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

    /// The limit that was reached, if the next reply is to be the turn's last.
    pub(crate) fn winding_up(&self) -> Option<&StopReason> {
        self.turn.winding_up.as_ref()
    }

    pub(crate) fn tasks(&self) -> &IndexMap<TaskId, TaskSpec> {
        &self.tasks
    }

    pub(crate) fn has_read(&self, item: &InboxId) -> bool {
        self.read.contains(item)
    }

    /// Whether the latest turn is `run`.
    pub(crate) fn is_turn_of(&self, run: &RunId) -> bool {
        self.turn_id()
            .is_some_and(|turn| turn.as_str() == run.as_str())
    }

    /// The invocation that owns the latest run, or owned it last. Each handoff begins a new one.
    pub(crate) fn owner_invocation(&self) -> Option<InvocationId> {
        Some(self.turn_id()?.run().owner(self.turn.owners.len() - 1))
    }

    /// The source of a record that concerns the thread as a whole: its owner in the latest run.
    pub(crate) fn source(&self) -> Arc<Source> {
        let invocation = self.owner_invocation().unwrap_or_default();
        Arc::new(Source::owner(
            self.owner.as_deref().unwrap_or_default(),
            invocation.to_string(),
        ))
    }

    /// The waits of its own calls that have no resolution.
    pub(super) fn pending_waits(&self) -> impl Iterator<Item = &OpenedWait> {
        let calls = self.turn.calls.keys().chain(self.turn.open_steps.keys());
        calls.filter_map(|call| self.progress(call)?.pending())
    }

    /// How many steps `agent` has taken in the latest turn.
    pub(crate) fn model_calls_of(&self, agent: &str) -> u32 {
        self.turn.model_calls.get(agent).copied().unwrap_or(0)
    }

    /// The idempotency key of the next model call. After a retry its request has other results, so
    /// it has another key.
    pub(crate) fn step_key(&self) -> Arc<str> {
        let made: u32 = self.turn.model_calls.values().sum();
        self.turn
            .id
            .model_call_key(made + self.turn.retried_steps + 1)
    }

    /// The message that opened the latest turn.
    pub(crate) fn input(&self) -> Option<&Message> {
        self.transcript.get(self.turn.start)
    }
}

fn has_no_text(block: &Block) -> bool {
    !matches!(block, Block::Text(text) if !is_blank(text))
}
