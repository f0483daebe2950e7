//! Stores or rejects a prompt, an answer or a steering message, once middleware has screened it.

use std::sync::Arc;

use super::Scheduling;
use crate::id::{InvocationId, LogId, RunId};
use crate::thread::check;
use crate::thread::command::{Caller, Placement};
use crate::thread::io::{Effect, HolderEffect, Objection, Rejection, Reply, Screened};
use crate::thread::screening::{Incoming, Kind};
use crate::turn::{Ending, InboxItem, InboxMessage, TurnRequest};
use crate::{Error, Status};

impl Scheduling<'_> {
    pub(super) fn on_screened(&mut self, screened: Screened) {
        let agent = screened.agent.clone();
        match self.scheduler.screening.finish(screened) {
            Some((message, None)) => self.start_or_store(message),
            Some((message, Some(Objection::Ended(ending)))) => self.reject(message, agent, ending),
            Some((message, Some(Objection::Refused(error)))) => {
                self.refuse(&message.callers, &error)
            }
            None => {}
        }
    }

    pub(super) fn start_or_store(&mut self, message: Incoming) {
        let Incoming {
            id,
            kind,
            turn,
            callers,
        } = message;
        // The thread may have become someone's while the message waited.
        let stored = self.check_user(&turn).and_then(|()| match kind {
            Kind::Turn(placement) => self.accept_turn(id, turn, placement, &callers),
            Kind::Steering(to) => self.accept_steering(id, turn, to, &callers),
            Kind::Answer(sent) => {
                for &caller in &callers {
                    self.accept_answer(caller, (*sent).clone(), turn.clone());
                }
                Ok(())
            }
        });
        if let Err(refusal) = stored {
            self.refuse(&callers, &refusal);
        }
    }

    fn refuse(&mut self, callers: &[Caller], refusal: &Error) {
        for caller in callers {
            self.push(Effect::Reply(caller.request, refusal.clone().into()));
        }
    }

    fn accept_turn(
        &mut self,
        run: RunId,
        mut turn: TurnRequest,
        placement: Placement,
        callers: &[Caller],
    ) -> Result<(), Error> {
        turn.came_in_sleep = !turn.replaces && self.view.is_sleeping();
        if turn.replaces || !turn.leaves_run_open() && !self.progress().is_busy() {
            check::operator(self.view, self.rules)?;
        }
        let is_holder = self.scheduler.work.is_some();
        let queued = match &mut self.scheduler.work {
            Some(work) => work.offer_turn(
                self.view,
                self.rules,
                &run,
                turn,
                &mut self.scheduler.effects,
            ),
            None => Some(turn),
        };
        let Some(turn) = queued else {
            for &caller in callers {
                self.attach(caller, run.clone());
            }
            return Ok(());
        };
        self.push(Effect::Post(run.clone().into(), InboxItem::Ask(turn)));
        for (index, &caller) in callers.iter().enumerate() {
            // The placement is that of the first caller, and not of those who repeated its key.
            if index == 0 && placement == Placement::AnyNode && !is_holder {
                self.acknowledge(caller, run.clone());
            } else {
                self.wait_for_run(caller, run.clone());
                self.push(Effect::Accept(caller.request));
            }
        }
        Ok(())
    }

    /// The log of the agent that is to read a steering message, or why the thread cannot take one.
    fn reader_log(&self, to: Option<&InvocationId>) -> Result<LogId, Error> {
        let log = match to {
            Some(agent) => self.is_open(agent).then(|| agent.log()),
            None => self
                .current_run()
                .or(self.view.runs().open())
                .map(|_| LogId::main()),
        };
        let log = log.ok_or_else(|| check::no_reader(self.rules, to))?;
        check::room_for_message(self.view, self.rules)?;
        Ok(log)
    }

    /// Refuses the upcoming message if it steers and the thread cannot take it, before any judge is
    /// paid to see it.
    pub(super) fn refuse_unwanted_steering(&mut self) {
        if let Some(message) = self.scheduler.screening.upcoming()
            && let Kind::Steering(to) = &message.kind
            && let Err(refusal) = self.reader_log(to.as_ref())
            && let Some(message) = self.scheduler.screening.take_upcoming()
        {
            self.refuse(&message.callers, &refusal);
        }
    }

    fn accept_steering(
        &mut self,
        id: RunId,
        message: TurnRequest,
        to: Option<InvocationId>,
        callers: &[Caller],
    ) -> Result<(), Error> {
        let log = self.reader_log(to.as_ref())?;
        let message = InboxMessage {
            to: log,
            from: message.params.user,
            text: message.prompt,
            attachments: message.attachments,
            updates: message.updates,
            expenses: message.expenses,
            ..InboxMessage::default()
        };
        self.push(Effect::Post(id.into(), InboxItem::Message(message)));
        self.attend_to_waits();
        for caller in callers {
            self.push(Effect::Reply(caller.request, Reply::Stored));
        }
        Ok(())
    }

    /// Ends a message that middleware has stopped, or that was cancelled on its way in.
    pub(super) fn reject(&mut self, message: Incoming, agent: Arc<str>, ending: Ending) {
        let requests: Vec<_> = message.requests().collect();
        let to = match &message.kind {
            Kind::Steering(to) => to.clone(),
            Kind::Answer(_) => message.turn.answers.map(|it| it.wait.into()),
            Kind::Turn(_) => {
                return self.push(Effect::Reject(Box::new(Rejection {
                    run: message.id,
                    turn: message.turn,
                    agent,
                    ending,
                    was_queued: false,
                    requests,
                })));
            }
        };
        let task = to.as_ref().and_then(InvocationId::task);
        let work = self.scheduler.work.as_ref();
        if work.is_some_and(|work| task.as_ref().is_none_or(|task| work.tasks.is_running(task))) {
            self.push(HolderEffect::Charge(task, message.turn.expenses));
        }
        let status = match ending {
            Ending::Cancelled => Status::Cancelled,
            ending => Status::Failed {
                error: Error::Input(ending.objection()),
            },
        };
        for request in requests {
            self.push(Effect::Reply(request, Reply::Status(status.clone())));
        }
    }
}
