//! New messages on their way in. Middleware sees each, in order, before anything of it is stored.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tracing::{Instrument, Span};

use super::{ThreadMessage, ThreadState, Turn};
use crate::agent::{CompiledAgent, ContextHost};
use crate::middleware::{Halt, Stack};
use crate::runtime::journal::MAIN;
use crate::runtime::shared::OwnedTask;
use crate::runtime::ticket::{Command, Purpose, Request};
use crate::runtime::untyped::{Id, Retype, is_owner};
use crate::store::Sender;
use crate::turn::{Ending, Expense, InboxItem, InboxMessage, RunParams, TurnRequest};
use crate::util::panic_text;
use crate::{Approval, Block, Context, Error, IfBusy, State, Status};

pub(super) const OPERATOR_FIRST: &str =
    "an operator has yet to decide on this thread's last run; the message was not taken";

#[derive(Default)]
pub(super) struct ScreeningQueue {
    waiting: VecDeque<(Turn, Purpose)>,
    /// At work on the first of them.
    screening: Option<OwnedTask>,
}

pub(in crate::runtime) struct Screened {
    run: Id,
    agent: Arc<str>,
    expenses: Vec<Expense>,
    verdict: Result<TurnRequest, Halt>,
}

impl ScreeningQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.waiting.iter().map(|(turn, _)| turn)
    }

    pub(super) fn turns_mut(&mut self) -> impl Iterator<Item = &mut Turn> {
        self.waiting.iter_mut().map(|(turn, _)| turn)
    }

    pub(super) fn is_steering(&self, id: &Id) -> bool {
        self.waiting
            .iter()
            .any(|(turn, purpose)| turn.run == *id && matches!(purpose, Purpose::Steer(_)))
    }

    pub(super) fn remove(&mut self, run: &Id) -> Option<Turn> {
        let position = self.turns().position(|turn| turn.run == *run)?;
        if position == 0 {
            self.screening = None;
        }
        self.waiting.remove(position).map(|(turn, _)| turn)
    }
}

impl ThreadState {
    pub(super) fn enqueue(&mut self, ticket: &Arc<Request>) {
        let Command::Say {
            prompt,
            attachments,
            earlier,
            params,
            purpose,
            own_only,
            ..
        } = &ticket.command
        else {
            return;
        };
        let question = TurnRequest {
            prompt: prompt.clone(),
            attachments: attachments.clone(),
            earlier: earlier.clone(),
            params: params.clone(),
            updates: Default::default(),
            expenses: Vec::new(),
            replaces: matches!(purpose, Purpose::Turn(IfBusy::Replace)),
            own_only: *own_only,
        };
        let run = ticket.run();
        match self
            .door
            .waiting
            .iter_mut()
            .find(|(turn, _)| turn.run == run)
        {
            Some((turn, _)) => turn.tickets.push(ticket.clone()),
            None => self.door.waiting.push_back((
                Turn {
                    run,
                    question,
                    tickets: vec![ticket.clone()],
                },
                purpose.clone(),
            )),
        }
    }

    /// Lets messages in until one has to wait for middleware.
    pub(super) async fn open_door(&mut self) -> Result<(), Error> {
        while let (None, Some((turn, purpose))) = (&self.door.screening, self.door.waiting.front())
        {
            let (plan, state) = self.listener();
            let owner = || {
                vec![
                    turn.question
                        .params
                        .agent
                        .as_ref()
                        .unwrap_or(plan.name())
                        .to_string(),
                ]
            };
            let (path, state) = match purpose {
                // A subagent that is steered may not have what the owner's vault has.
                Purpose::Steer(Some(to)) => (
                    self.path_of(to).unwrap_or_else(owner),
                    state.without_vault(),
                ),
                _ => (owner(), state),
            };
            if self.seat.shared.team.middleware_at(&path).is_empty() {
                self.let_in().await?;
            } else {
                self.door.screening = Some(self.screen(&path, state, turn));
            }
        }
        Ok(())
    }

    /// The agent that has the conversation now, and the state as it was given it.
    pub(super) fn listener(&self) -> (Arc<CompiledAgent>, State) {
        let conversation = self
            .guest
            .as_ref()
            .map_or(&self.history.conversation, |guest| {
                guest.view.conversation()
            });
        let at_rest = || {
            (
                self.seat.shared.team.owner(conversation.owner()).clone(),
                conversation.state().clone(),
            )
        };
        self.active.as_ref().map_or_else(at_rest, |active| {
            (active.post.plan.clone(), active.state.clone())
        })
    }

    /// The path of a subagent that is at work, or that waits for an approval.
    fn path_of(&self, invocation: &str) -> Option<Vec<String>> {
        let above = |mut approval: Approval| {
            let levels = approval
                .id
                .strip_prefix(invocation)?
                .strip_prefix('.')?
                .matches('.')
                .count();
            approval
                .path
                .truncate(approval.path.len().saturating_sub(levels));
            Some(approval.path)
        };
        let elsewhere = || self.guest.as_ref()?.view.journal.path_of(invocation);
        self.seat
            .shared
            .registry
            .path_of(invocation)
            .or_else(elsewhere)
            .or_else(|| self.approvals().into_iter().find_map(above))
    }

    fn screen(&self, path: &[String], state: State, turn: &Turn) -> OwnedTask {
        let (run, question) = (turn.run.clone(), turn.question.clone());
        let (cx, porter) = self.porter(path, &run, question.params.clone(), state);
        let agent: Arc<str> = cx.agent().into();
        let span = turn
            .tickets
            .first()
            .map_or_else(Span::none, |ticket| ticket.span());
        let screening = async move {
            let passed = AssertUnwindSafe(pass(porter.middleware(), &cx, question))
                .catch_unwind()
                .await;
            let verdict = passed.unwrap_or_else(|panic| {
                let message = format!("a middleware panicked: {}", panic_text(panic));
                Err(Error::Agent {
                    agent: agent.to_string(),
                    message,
                }
                .into())
            });
            ThreadMessage::Screened(Box::new(Screened {
                run,
                agent,
                expenses: porter.expenses(),
                verdict,
            }))
        };
        self.seat
            .shared
            .delegate(&self.myself, screening.instrument(span))
    }

    pub(super) async fn screened(
        &mut self,
        Screened {
            run,
            agent,
            expenses,
            verdict,
        }: Screened,
    ) -> Result<(), Error> {
        let Some((turn, purpose)) = self
            .door
            .waiting
            .front_mut()
            .filter(|(turn, _)| turn.run == run)
        else {
            return Ok(());
        };
        match (verdict, purpose) {
            (Ok(question), _) => {
                turn.question = TurnRequest {
                    expenses,
                    ..question
                };
                return self.let_in().await;
            }
            (Err(Halt(ending)), Purpose::Steer(_)) => {
                if let Some(active) = &self.active {
                    active.charge(&expenses);
                }
                self.finish_unstarted(
                    &run,
                    Status::Failed {
                        error: Error::Input(ending.refusal().text),
                    },
                )
            }
            (Err(Halt(ending)), Purpose::Turn(_)) => {
                let mut turn = turn.clone();
                turn.question.expenses = expenses;
                self.reject_turn(turn, agent, *ending).await?;
                self.door.remove(&run);
            }
        }
        Ok(())
    }

    /// Takes a message from the door that starts no run.
    pub(super) fn finish_unstarted(&mut self, run: &Id, status: Status) {
        for ticket in self
            .door
            .remove(run)
            .into_iter()
            .flat_map(|turn| turn.tickets)
        {
            self.conclude(&ticket, ticket.outcome(status.clone()));
        }
    }

    async fn let_in(&mut self) -> Result<(), Error> {
        let Some((turn, purpose)) = self.door.waiting.front() else {
            return Ok(());
        };
        match purpose.clone() {
            // The thread may have become someone's while the message waited here.
            _ if self.intrudes(&turn.question) => {
                self.finish_unstarted(
                    &turn.run.clone(),
                    Status::Failed {
                        error: self.foreign_thread(),
                    },
                );
                Ok(())
            }
            Purpose::Turn(_) if self.hold.is_none() => {
                Box::pin(self.send_turn(turn.run.clone())).await
            }
            Purpose::Turn(_) => {
                self.let_turn_in(turn.run.clone(), turn.question.replaces)
                    .await
            }
            Purpose::Steer(to) => {
                self.let_steering_in(turn.run.clone(), turn.question.clone(), to)
                    .await
            }
        }
    }

    /// Begins the turn if nothing is before it. Otherwise it is stored, and then it queues.
    async fn let_turn_in(&mut self, run: Id, replaces: bool) -> Result<(), Error> {
        if (self.active.is_none() || replaces) && self.waits_for_operator() {
            self.finish_unstarted(
                &run,
                Status::Failed {
                    error: Error::Input(OPERATOR_FIRST.into()),
                },
            );
            return Ok(());
        }
        if replaces {
            self.drop_turns(&|_| true, false).await?;
        }
        // Like a parked run, they give way to the message, which must not bring back what kept
        // crashing.
        if self.history.conversation.is_parked() {
            self.stop_dormant_tasks().await?;
        }
        self.driving = true;
        if self.active.is_none() && self.queue.is_empty() {
            self.supersede().await?;
            let turn = self.door.remove(&run);
            return if let Some(turn) = turn {
                self.begin(turn).await
            } else {
                Ok(())
            };
        }
        let Some(question) = self.door.turns().next().map(|turn| turn.question.clone()) else {
            return Ok(());
        };
        self.post(run.clone(), InboxItem::Ask(question)).await?;
        let turn = self.door.remove(&run);
        turn.iter()
            .flat_map(|turn| &turn.tickets)
            .for_each(|ticket| ticket.accept());
        self.queue.extend(turn);
        if replaces {
            self.halt(Ending::Superseded).await
        } else {
            Ok(())
        }
    }

    pub(super) fn intrudes(&self, question: &TurnRequest) -> bool {
        question.own_only && self.is_foreign_to(&question.params)
    }

    /// Whether the thread is another user's than the one that `params` names. An ask that names
    /// none is the host's own.
    pub(super) fn is_foreign_to(&self, params: &RunParams) -> bool {
        let user = match (&self.active, &self.guest) {
            (Some(active), _) => active.user.as_ref(),
            (None, Some(guest)) if self.hold.is_none() => guest.view.conversation().user(),
            (None, _) => self.history.conversation.user(),
        };
        user.zip(params.user.as_ref())
            .is_some_and(|(user, asker)| user != asker)
    }

    pub(super) fn foreign_thread(&self) -> Error {
        Error::Forbidden(format!(
            "thread `{}` is another user's; choose another, or ask to share or reassign it",
            self.seat.id
        ))
    }

    pub(super) async fn turn_intruder_away(&mut self, turn: Turn) -> Result<(), Error> {
        let run = turn.run.clone();
        let error = self.foreign_thread();
        self.reject_turn(
            turn,
            self.listener().0.name().clone(),
            Ending::Failed(error),
        )
        .await?;
        self.queue.retain(|turn| turn.run != run);
        Ok(())
    }

    async fn let_steering_in(
        &mut self,
        id: Id,
        TurnRequest {
            prompt,
            params,
            updates,
            expenses,
            ..
        }: TurnRequest,
        to: Option<Id>,
    ) -> Result<(), Error> {
        let (class, nobody, advice): (fn(String) -> Error, _, _) = match to {
            Some(_) => (
                Error::NotFound,
                "no such agent",
                "name it by its invocation",
            ),
            None => (Error::Input, "no agent", "ask instead"),
        };
        let to = match self.guest.as_ref().map(|guest| &guest.view) {
            Some(view) => to
                .or_else(|| view.open_run().cloned())
                .filter(|to| view.host_of(to).is_some()),
            None => to
                .or_else(|| Some(self.open_run()?.run().clone()))
                .filter(|to| self.host_of(to).is_some()),
        };
        let Some(to) = to else {
            let error = class(format!(
                "{nobody} is at work in thread `{}`; {advice}",
                self.seat.id
            ));
            self.finish_unstarted(&id, Status::Failed { error });
            return Ok(());
        };
        if let Some(refusal) = self.mail_refusal()? {
            self.finish_unstarted(
                &id,
                Status::Failed {
                    error: Error::Input(refusal),
                },
            );
            return Ok(());
        }
        self.active
            .iter()
            .for_each(|active| active.charge(&expenses));
        let to = if is_owner(&to) { MAIN.into() } else { to };
        let letter = InboxItem::Message(InboxMessage {
            to: to.retype(),
            from: params.user,
            text: prompt,
            updates,
            is_result: false,
        });
        match self.hold {
            Some(_) => self.post(id.clone(), letter).await?,
            None => self.send(&id, letter, Sender::default()).await?,
        }
        self.finish_unstarted(&id, Status::Answered);
        Ok(())
    }

    pub(super) fn mail_refusal(&self) -> Result<Option<String>, Error> {
        let limit = self.seat.shared.limits.messages;
        let unread = match &self.guest {
            Some(guest) => guest.view.unread_messages(),
            None => self.hold()?.journal.unread_messages(),
        };
        Ok((unread >= limit)
            .then(|| format!("the thread is at its limit of {limit} unread messages")))
    }
}

/// A client sends a blocked message again with every later one, which must not be blocked for it.
async fn pass(
    middleware: &Stack,
    cx: &Context,
    question: TurnRequest,
) -> Result<TurnRequest, Halt> {
    let (prompt, mut earlier) = (
        middleware.before_run(cx, question.prompt).await?,
        Vec::new(),
    );
    for message in &question.earlier {
        match middleware.before_run(cx, message.text()).await {
            Ok(text) => earlier.push(
                message.with_content(
                    [Block::Text(text)]
                        .into_iter()
                        .chain(message.attachments().cloned().map(Block::Attachment))
                        .collect(),
                ),
            ),
            Err(halt) if halt.0.text().is_some() => {}
            Err(halt) => return Err(halt),
        }
    }
    Ok(TurnRequest {
        prompt,
        earlier,
        updates: cx.updates(),
        ..question
    })
}
