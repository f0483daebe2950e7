//! The loop itself: open the turn, call the model, wait for its calls, join, and again.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::conversation::Conversation;
use super::io::{CallCommand, Effect, Exit, Input, JobKind, ModelReply, Opening, Step};
use super::letter::InboxMessage;
use super::record::{CallResult, Ending, Record};
use super::rules::Rules;
use super::view::Selection;
use super::work::Work;
use crate::id::{CallId, InboxId, InvocationId};
use crate::state::Updates;
use crate::{Block, EventKind, Message, Role, Source, StopReason};

/// One agent's hold on one conversation.
#[derive(Debug)]
pub(crate) struct Machine {
    pub(super) conversation: Conversation,
    /// Absent unless an agent holds it.
    pub(super) source: Option<Arc<Source>>,
    pub(super) work: Work,
    /// Orders that came before the call that they concern was looked at.
    pub(super) orders: HashMap<InvocationId, CallCommand>,
    /// Calls that must ask for approval again.
    pub(super) withdrawn: Vec<CallId>,
    pub(super) mail: IndexMap<InboxId, InboxMessage>,
    pub(super) resumed: bool,
    /// How many things the workflow's code last said that it waits for.
    pub(super) blocked: Option<usize>,
    pub(super) out: Step,
    phase: Phase,
    announcing: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    Acting,
    Thinking,
    Exited,
}

impl Machine {
    pub(crate) fn new(conversation: Conversation, source: Option<Arc<Source>>) -> Self {
        let (work, orders, mail, out) = Default::default();
        Self {
            conversation,
            source,
            work,
            orders,
            withdrawn: Vec::new(),
            mail,
            resumed: false,
            blocked: None,
            out,
            phase: Phase::New,
            announcing: false,
        }
    }

    /// Takes one input. Events are made only if `announcing`.
    pub(crate) fn step(&mut self, rules: &dyn Rules, input: Input, announcing: bool) -> Step {
        self.announcing = announcing;
        match (input, self.phase) {
            (_, Phase::Exited) => {}
            (
                Input::Start {
                    opening,
                    resumed,
                    orders,
                    withdrawn,
                },
                Phase::New,
            ) => {
                (self.resumed, self.phase) = (resumed, Phase::Acting);
                self.orders.extend(orders);
                self.withdrawn = withdrawn;
                self.start(rules, opening);
            }
            (_, Phase::New) | (Input::Start { .. }, _) => {}
            (Input::Replied(thought), Phase::Thinking)
                if thought.is_last == self.conversation.winding_up().is_some() =>
            {
                self.take_reply(rules, thought);
            }
            (Input::Viewed { messages, upto }, Phase::Thinking) => {
                let view = Selection::These(messages).into_parts(self.conversation.transcript());
                self.record(Record::Viewed { view, upto });
                self.out.commit = true;
            }
            (Input::Replied(_) | Input::Viewed { .. }, _) => {}
            (Input::Consulted(expense), _) => {
                self.record(Record::Consulted(expense));
                self.out.commit = true;
            }
            (Input::JobHalted { id, result, ending }, _) if self.work.is_running(&id) => {
                self.job_ended(rules, &id, result, false);
                self.halt(rules, ending);
            }
            (Input::JobHalted { .. }, _) => {}
            (
                Input::JobEnded {
                    id,
                    result,
                    journaled,
                },
                _,
            ) => self.job_ended(rules, &id, result, journaled),
            (Input::JobPaused(id), _) => self.work.pause(&id),
            (Input::Ordered(call, order), _) => self.ordered(rules, call, order),
            (Input::Flow(input), _) => self.flow(rules, input),
            (Input::Halt(ending), _) => self.halt(rules, ending),
        }
        self.advance(rules);
        std::mem::take(&mut self.out)
    }

    /// Ends a turn in a conversation that no agent holds, opening it first if it has not begun.
    /// `finished` has the results that only the subagents' own records hold.
    pub(crate) fn close(
        conversation: Conversation,
        rules: &dyn Rules,
        opening: Option<Opening>,
        finished: Vec<(CallId, CallResult)>,
        ending: Ending,
    ) -> (Conversation, Step) {
        let mut machine = Self {
            announcing: true,
            ..Self::new(conversation, None)
        };
        if let Some(opening) =
            opening.filter(|opening| machine.conversation.turn_id() != Some(&opening.id))
        {
            machine.open(&rules.settings().name, opening);
        }
        finished
            .into_iter()
            .for_each(|(call, result)| machine.finish_call(rules, &call, result));
        machine.end(ending);
        (machine.conversation, machine.out)
    }

    pub(crate) fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub(crate) fn into_conversation(self) -> Conversation {
        self.conversation
    }

    /// Whether an effect that waited for a commit is still wanted.
    pub(crate) fn wants(&self, effect: &Effect) -> bool {
        match effect {
            Effect::Run(job) => self.work.is_running(&job.id),
            Effect::Manage { call, .. } => self.work.is_running(call),
            Effect::CallModel | Effect::PassOn(_) | Effect::RunWorkflow | Effect::Answer(..) => {
                !self.has_exited()
            }
            Effect::Abort(_) | Effect::Forward { .. } | Effect::Start(_) | Effect::Exit(_) => true,
        }
    }

    pub(crate) fn is_thinking(&self) -> bool {
        self.phase == Phase::Thinking
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.phase == Phase::Exited
    }

    fn start(&mut self, rules: &dyn Rules, opening: Option<Opening>) {
        let name = &rules.settings().name;
        let opening = opening.filter(|opening| self.conversation.turn_id() != Some(&opening.id));
        if opening.is_none() && !self.conversation.is_open() {
            return self.exit(Exit::Ended);
        }
        if self.conversation.owner().is_some_and(|owner| owner != name) {
            self.record(Record::Reassigned { to: name.clone() });
            self.out.commit = true;
        }
        if let Some(opening) = opening {
            // What came between two runs is read first, so that the user has the last word.
            if opening.origin.is_some() {
                self.read_mail();
            }
            self.open(name, opening);
        } else if self.conversation.is_paused() {
            // Or a crash from here on would leave the work looking as if it only waited.
            self.out.commit = true;
            self.record(Record::Resumed);
        }
        if rules.settings().is_workflow {
            // Calls are open only if a model owned this turn before the team changed.
            self.abandon_calls(&Ending::Superseded);
            self.out.effects.push(Effect::RunWorkflow);
        } else {
            self.admit_all(rules, self.resumed);
        }
    }

    fn open(
        &mut self,
        agent: &Arc<str>,
        Opening {
            id,
            earlier,
            message,
            origin,
            updates,
            expenses,
        }: Opening,
    ) {
        earlier
            .into_iter()
            .for_each(|message| self.record(Record::Imported { message }));
        // A subagent's task is in its parent's records already, but not what it cost to check it.
        self.out.commit |= origin.is_some() || !expenses.is_empty();
        self.record(Record::Opened {
            id,
            agent: agent.clone(),
            message,
            origin,
        });
        self.update(updates);
        expenses
            .into_iter()
            .for_each(|expense| self.record(Record::Consulted(expense)));
    }

    fn take_reply(&mut self, rules: &dyn Rules, thought: ModelReply) {
        let ModelReply {
            mut content,
            usage,
            truncated,
            prompt,
            updates,
            ..
        } = thought;
        self.update(updates);
        let (turn, name) = (&self.conversation.turn, &rules.settings().name);
        let last = turn.winding_up.clone();
        content.retain(|block| {
            !matches!(
                (block, &last),
                (Block::Result(_), _) | (Block::Call(_), Some(_))
            )
        });
        let mut number = turn.calls_made;
        for block in &mut content {
            if let Block::Call(call) = block {
                number += 1;
                call.id = turn.id.call(number).to_string();
            }
        }
        let is_answer = number == turn.calls_made && last.is_none() && !truncated;
        let fault = is_answer
            .then(|| self.check_answer(rules, &mut content).err())
            .flatten();
        let message = Message::new(Role::Assistant, Some(name.clone()), content);
        self.record(Record::Replied {
            message,
            usage,
            prompt,
        });
        (self.phase, self.out.commit) = (Phase::Acting, true);
        match last {
            Some(reason) => self.end(reason.into()),
            None if !self.conversation.turn.calls.is_empty() => self.admit_all(rules, false),
            None if self.has_urgent_mail() => {}
            None if truncated => self.end(
                StopReason::OutputTokens {
                    agent: name.to_string(),
                }
                .into(),
            ),
            None => match fault {
                Some(fault) => self.correct(rules, &fault),
                None if self.conversation.turn.blank_replies > 0 => self.ask_again(rules),
                None => self.end(Ending::Answered),
            },
        }
    }

    /// Ends the turn, or at a limit lets the agent give a last answer first, if it is to.
    fn halt(&mut self, rules: &dyn Rules, ending: Ending) {
        use StopReason::{Cost, ModelCalls, Time, Tokens};
        let (settings, is_owner) = (rules.settings(), self.conversation.origin().is_some());
        match (ending, self.conversation.turn.winding_up.clone()) {
            // A last answer that fails leaves the run stopped at its limit.
            (Ending::Failed(_) | Ending::Stopped { text: None, .. }, Some(reason)) => {
                self.end(reason.into())
            }
            (
                Ending::Stopped {
                    reason: reason @ (ModelCalls { .. } | Tokens { .. } | Cost { .. } | Time { .. }),
                    ..
                },
                None,
            ) if settings.last_answer && is_owner && !settings.is_workflow => {
                if self.phase == Phase::Thinking && self.announcing {
                    self.out.events.push(EventKind::ModelRetry {
                        error: reason.to_string(),
                        delay_ms: 0,
                    });
                }
                self.abandon_calls(&reason.clone().into());
                self.wind_up(reason);
            }
            (ending, _) => self.end(ending),
        }
    }

    fn wind_up(&mut self, reason: StopReason) {
        self.record(Record::WindingUp { reason });
        (self.phase, self.out.commit) = (Phase::Acting, true);
    }

    /// Does whatever is due.
    fn advance(&mut self, rules: &dyn Rules) {
        if self.phase != Phase::Acting {
            return;
        }
        let settings = rules.settings();
        while let Some(job) = self.work.launch(settings.concurrency) {
            let Some(job) = self.serve_task_call(rules, job) else {
                continue;
            };
            if let JobKind::Tool { .. } = *job.kind {
                self.record(Record::CallStarted {
                    call: job.id.clone(),
                });
                self.out.commit = true;
            }
            self.out.effects.push(Effect::Run(job));
        }
        if settings.is_workflow {
            if self.work.is_still()
                && self.work.paused() > 0
                && self.blocked == Some(self.work.paused())
            {
                self.pause();
            }
        } else if self.conversation.turn.unfinished == 0 {
            self.join(rules);
            self.think(rules);
        } else if self.work.is_still() {
            self.pause();
        }
    }

    fn think(&mut self, rules: &dyn Rules) {
        if self.has_exited() {
            return;
        }
        if let Some(answer) = self.answer_to_pass_on(rules) {
            self.phase = Phase::Thinking;
            return self.out.effects.push(Effect::PassOn(answer));
        }
        let (name, limit) = (&rules.settings().name, rules.settings().model_calls);
        let left = limit.saturating_sub(self.conversation.model_calls_of(name));
        let reason = || StopReason::AgentModelCalls {
            agent: name.to_string(),
            limit,
        };
        if left == 0 {
            return self.end(reason().into());
        }
        if left == 1
            && limit > 1
            && rules.settings().last_answer
            && self.conversation.turn.winding_up.is_none()
        {
            self.wind_up(reason());
        }
        self.read_mail();
        self.phase = Phase::Thinking;
        self.out.effects.push(Effect::CallModel);
    }

    fn pause(&mut self) {
        self.record(Record::Paused);
        self.exit(Exit::Paused);
    }

    pub(super) fn end(&mut self, ending: Ending) {
        if self.conversation.is_open() {
            self.abandon_calls(&ending);
            self.record(Record::Ended {
                id: self.conversation.turn.id.clone(),
                ending,
            });
        }
        self.exit(Exit::Ended);
    }

    pub(super) fn exit(&mut self, exit: Exit) {
        for id in self.work.ids() {
            self.abort(&id);
        }
        (self.phase, self.out.commit) = (Phase::Exited, true);
        self.out.effects.push(Effect::Exit(exit));
    }

    pub(super) fn abort(&mut self, id: &CallId) {
        if self.work.is_running(id) {
            self.out.effects.push(Effect::Abort(id.clone()));
        }
        self.work.remove(id);
    }

    pub(super) fn update(&mut self, updates: Updates) {
        if !updates.is_empty() {
            self.record(Record::Updated { updates });
        }
    }

    /// The only way in which the conversation changes.
    pub(super) fn record(&mut self, record: Record) {
        if self.announcing {
            self.conversation.announce(&record, &mut self.out.events);
        }
        // A bug, never an input. Crashing the actor keeps the record out of the journal.
        if let Err(fault) = self.conversation.apply(&record) {
            panic!("the machine made a record that does not fit: {fault}");
        }
        self.out.records.push(record);
    }
}
