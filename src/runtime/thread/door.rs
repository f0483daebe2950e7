//! New messages on their way in. Middleware sees each, in order, before anything of it is stored.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;

use super::{ThreadMessage, ThreadState, Turn};
use crate::agent::{Plan, RunInfo};
use crate::middleware::Halt;
use crate::runtime::shared::OwnedTask;
use crate::runtime::ticket::Ticket;
use crate::turn::{Id, Letter, Question};
use crate::util::panic_text;
use crate::{Context, Error, Outcome, Source, State};

#[derive(Default)]
pub(super) struct Door {
    waiting: VecDeque<Turn>,
    /// At work on the first of them.
    screening: Option<OwnedTask>,
}

pub(in crate::runtime) struct Screened {
    run: Id,
    agent: Arc<str>,
    verdict: Result<Question, Halt>,
}

impl Door {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn push(&mut self, turn: Turn) {
        self.waiting.push_back(turn);
    }

    pub(super) fn turns(&mut self) -> impl Iterator<Item = &mut Turn> {
        self.waiting.iter_mut()
    }

    /// Takes out the turns that `chosen` picks, and gives their tickets.
    pub(super) fn drain(&mut self, chosen: impl Fn(&Turn) -> bool) -> Vec<Arc<Ticket>> {
        if self.waiting.front().is_some_and(&chosen) {
            self.screening = None;
        }
        let (taken, kept): (VecDeque<_>, _) = self.waiting.drain(..).partition(chosen);
        self.waiting = kept;
        taken.into_iter().flat_map(|turn| turn.tickets).collect()
    }
}

impl ThreadState {
    /// Lets messages in until one has to wait for middleware.
    pub(super) async fn open_door(&mut self) -> Result<(), Error> {
        while let (None, Some(turn)) = (&self.door.screening, self.door.waiting.front()) {
            let (plan, state) = self.listener();
            if plan.middleware.is_empty() {
                self.let_in().await?;
            } else {
                self.door.screening = Some(self.screen(plan, state, turn));
            }
        }
        Ok(())
    }

    /// The agent that has the conversation now, and the state as it was given it.
    fn listener(&self) -> (Arc<Plan>, State) {
        let conversation = &self.history.conversation;
        let at_rest = || (self.seat.shared.roster.owner(conversation.owner()).clone(), conversation.state().clone());
        self.active.as_ref().map_or_else(at_rest, |active| (active.post.plan.clone(), active.state.clone()))
    }

    fn screen(&self, plan: Arc<Plan>, state: State, turn: &Turn) -> OwnedTask {
        let (run, question, agent) = (turn.run.clone(), turn.question.clone(), plan.name().clone());
        let source = Arc::new(Source::owner(&agent, run.to_string()));
        let cx = Context::new(Arc::new(self.run_info(run.clone(), &question)), source, None, state);
        self.seat.shared.delegate(&self.myself, async move {
            let prompt = AssertUnwindSafe(plan.middleware.before_run(&cx, question.prompt)).catch_unwind().await;
            let prompt = prompt.unwrap_or_else(|panic| {
                let message = format!("a middleware panicked: {}", panic_text(panic));
                Err(Error::Agent { agent: agent.to_string(), message }.into())
            });
            let verdict = prompt.map(|prompt| Question { prompt, updates: cx.updates(), ..question });
            ThreadMessage::Screened(Screened { run, agent, verdict })
        })
    }

    pub(super) async fn screened(&mut self, Screened { run, agent, verdict }: Screened) -> Result<(), Error> {
        let Some(turn) = self.door.waiting.front_mut().filter(|turn| turn.run == run) else { return Ok(()) };
        self.door.screening = None;
        match verdict {
            Ok(question) => {
                turn.question = question;
                self.let_in().await
            }
            Err(Halt(ending)) => {
                for ticket in self.door.drain(|turn| turn.run == run) {
                    let (agent, text) = (agent.to_string(), ending.text().unwrap_or_default().to_owned());
                    let outcome = Outcome { agent, text, ..ticket.outcome(ending.status()) };
                    self.outcomes.push((ticket, outcome));
                }
                Ok(())
            }
        }
    }

    /// Begins the first turn at the door if nothing is before it. Otherwise it is stored, and then it queues.
    async fn let_in(&mut self) -> Result<(), Error> {
        let is_free = self.active.is_none() && (self.queue.is_empty() || self.history.conversation.is_open());
        if is_free && !self.make_way().await? {
            let reason = "an operator has yet to decide on this thread's last run; the message was not taken";
            for ticket in self.door.waiting.pop_front().into_iter().flat_map(|turn| turn.tickets) {
                self.refuse(&ticket, Error::Input(reason.into()));
            }
            return Ok(());
        }
        self.driving = true;
        if self.active.is_none() && self.queue.is_empty() {
            return match self.door.waiting.pop_front() {
                Some(turn) => self.begin(turn).await,
                None => Ok(()),
            };
        }
        if let Some(turn) = self.door.waiting.front() {
            let (run, letter) = (turn.run.clone(), Letter::Ask(turn.question.clone()));
            self.write(|journal| async move { journal.post(&run, &letter).await }).await?;
        }
        self.queue.extend(self.door.waiting.pop_front());
        Ok(())
    }

    pub(super) fn run_info(&self, run: Id, question: &Question) -> RunInfo {
        RunInfo {
            thread: self.seat.id.clone(),
            run,
            origin: question.origin.clone(),
            host: self.seat.shared.host.clone(),
        }
    }
}
