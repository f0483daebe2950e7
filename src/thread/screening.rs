//! New messages on their way in. Middleware sees each, in order, before anything of it is stored.

use std::collections::VecDeque;

use super::command::{Caller, Placement, RequestId};
use super::io::{Effect, Effects, Objection, ReadingRun, Screened, Screening};
use super::rules::Rules;
use super::tree::WaitEntry;
use super::view::ThreadView;
use super::work::Work;
use crate::Usage;
use crate::id::{InvocationId, RunId};
use crate::turn::{Resolution, TurnRequest};

#[derive(Debug, Default)]
pub(super) struct ScreeningQueue {
    messages: VecDeque<Incoming>,
    /// Whether middleware is at work on the first of them.
    is_screening: bool,
}

#[derive(Debug)]
pub(super) struct Incoming {
    pub(super) id: RunId,
    pub(super) kind: Kind,
    pub(super) turn: TurnRequest,
    /// The sender, and whoever has repeated its key since.
    pub(super) callers: Vec<Caller>,
}

#[derive(Debug)]
pub(super) enum Kind {
    Turn(Placement),
    /// For the agent with this invocation, or else the owner.
    Steering(Option<InvocationId>),
    /// An answer to a question by its id, with the resolution as it was sent.
    Answer(Box<Resolution>),
}

impl Incoming {
    pub(super) fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.callers.iter().map(|caller| caller.request)
    }

    /// The question that it answers, if that is still pending.
    fn question<'a>(&self, view: &'a ThreadView) -> Option<&'a WaitEntry> {
        view.pending_wait(&self.turn.answers.as_ref()?.wait)
    }

    /// The agents from the owner down to the one that is to read it.
    fn path(&self, view: &ThreadView, rules: &dyn Rules) -> Vec<String> {
        if let Some(question) = self.question(view) {
            return question.opened.path.clone();
        }
        if let Kind::Steering(Some(to)) = &self.kind
            && let Some(path) = path_of(view, to)
        {
            return path;
        }
        let owner = rules.owner(self.turn.params.agent.as_ref().or(view.owner()));
        vec![owner.to_string()]
    }

    /// The run that is to read it, if it is a steering message or an answer.
    fn reader(&self, view: &ThreadView, work: Option<&Work>) -> Option<ReadingRun> {
        let to = match &self.kind {
            Kind::Steering(to) => to.clone(),
            Kind::Turn(_) | Kind::Answer(_) => Some(self.question(view)?.opened.id.clone().into()),
        };
        let current = work.and_then(Work::current_run).or(view.runs().open());
        let run_of = |agent: Option<&InvocationId>| {
            agent.map(InvocationId::run).or_else(|| current.cloned())
        };
        let run = run_of(to.as_ref())?;
        // The view has a run's ledger only after its first commit.
        let (params, mut spent) = match view.runs().ledger(&run) {
            Some(ledger) => (&ledger.params, ledger.spending.total),
            None => (work?.current_params()?, Usage::default()),
        };
        for unread in view.inbox().messages.values() {
            if run_of(unread.to.invocation().as_ref()).as_ref() == Some(&run) {
                for expense in &unread.expenses {
                    spent.add(expense.usage);
                }
            }
        }
        Some(ReadingRun {
            params: params.clone(),
            spent,
        })
    }
}

fn path_of(view: &ThreadView, agent: &InvocationId) -> Option<Vec<String>> {
    if let Some(source) = view.source(agent) {
        return Some(source.path.clone());
    }
    // The records of 0.1.0 have paths only in their approvals.
    let approval = &view.pending_waits_within(agent).next()?.opened;
    let mut path = approval.path.clone();
    let mut caller = InvocationId::new(approval.id.as_str()).parent()?;
    while caller != *agent {
        caller = caller.parent()?;
        path.pop();
    }
    Some(path)
}

impl ScreeningQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub(super) fn enqueue(&mut self, message: Incoming) {
        self.messages.push_back(message);
    }

    pub(super) fn contains(&self, id: &RunId) -> bool {
        self.messages.iter().any(|message| message.id == *id)
    }

    /// Lets a repeat be accepted together with the message that it repeats. Returns false if the
    /// queue has no message with this id.
    pub(super) fn join(&mut self, id: &RunId, caller: Caller) -> bool {
        let Some(message) = self.messages.iter_mut().find(|message| message.id == *id) else {
            return false;
        };
        message.callers.push(caller);
        true
    }

    pub(super) fn run_of(&self, request: RequestId) -> Option<&RunId> {
        let is_its = |message: &&Incoming| message.requests().any(|other| other == request);
        self.messages.iter().find(is_its).map(|message| &message.id)
    }

    /// The message whose screening is about to begin.
    pub(super) fn upcoming(&self) -> Option<&Incoming> {
        self.messages.front().filter(|_| !self.is_screening)
    }

    pub(super) fn take_upcoming(&mut self) -> Option<Incoming> {
        self.messages.pop_front_if(|_| !self.is_screening)
    }

    /// Gives the first message if no middleware needs to see it, and it names no model to check.
    /// Otherwise its screening begins.
    pub(super) fn poll(
        &mut self,
        view: &ThreadView,
        work: Option<&Work>,
        rules: &dyn Rules,
        effects: &mut Effects,
    ) -> Option<Incoming> {
        let message = self.upcoming()?;
        let path = message.path(view, rules);
        if !rules.has_middleware(&path) && message.turn.params.model.is_none() {
            return self.messages.pop_front();
        }
        effects.push(Effect::Screen(Box::new(Screening {
            id: message.id.clone(),
            request: message.requests().next()?,
            is_for_subagent: matches!(message.kind, Kind::Steering(Some(_))) || path.len() > 1,
            is_answer: message.turn.answers.is_some(),
            path,
            reader: message.reader(view, work),
            turn: message.turn.clone(),
        })));
        self.is_screening = true;
        None
    }

    /// Gives the message as middleware left it, with the objection if it did not pass. `None` if it
    /// was cancelled meanwhile.
    pub(super) fn finish(&mut self, screened: Screened) -> Option<(Incoming, Option<Objection>)> {
        let mut message = self
            .messages
            .pop_front_if(|message| message.id == screened.id)?;
        self.is_screening = false;
        let objection = match screened.verdict {
            Ok(turn) => {
                message.turn = turn;
                None
            }
            Err(objection) => Some(objection),
        };
        message.turn.expenses = screened.expenses;
        Some((message, objection))
    }

    /// Takes out the messages that `is_chosen` picks by their ids.
    pub(super) fn remove(
        &mut self,
        is_chosen: impl Fn(&RunId) -> bool,
        effects: &mut Effects,
    ) -> VecDeque<Incoming> {
        if self.is_screening
            && self
                .messages
                .front()
                .is_some_and(|first| is_chosen(&first.id))
        {
            self.is_screening = false;
            effects.push(Effect::StopScreening);
        }
        let (removed, kept) = self
            .messages
            .drain(..)
            .partition(|message| is_chosen(&message.id));
        self.messages = kept;
        removed
    }
}
