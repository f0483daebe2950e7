//! Sends an actor a [`Tick`] when it is time for it to look at its deadlines.
//!
//! Every agent with subagents has a timer, and hardly any expires, so a timer takes no task: its
//! waker sends the message. A tick is only a hint. It may be early or repeated, so the actor must
//! compare its deadlines with the clock.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use ractor::{ActorCell, ActorRef, Message};
use tokio::task::{Unconstrained, unconstrained};
use tokio::time::{Instant, Sleep};

pub(super) struct Tick;

pub(super) struct Timer {
    waker: TimerWaker,
    armed: Option<(Instant, Pin<Box<Unconstrained<Sleep>>>)>,
}

#[derive(Clone)]
struct TimerWaker {
    actor: ActorCell,
    send_tick: fn(&ActorCell),
}

impl Timer {
    pub(super) fn new<M: Message + From<Tick>>(actor: &ActorRef<M>) -> Self {
        let send_tick = |actor: &ActorCell| {
            actor.send_message(M::from(Tick)).ok();
        };
        Self {
            waker: TimerWaker {
                actor: actor.get_cell(),
                send_tick,
            },
            armed: None,
        }
    }

    /// Has a tick sent at `deadline`, unless an earlier one is still to be handled.
    pub(super) fn tick_by(&mut self, deadline: Instant) {
        if self
            .armed
            .as_ref()
            .is_some_and(|(armed, _)| *armed <= deadline)
        {
            return;
        }
        let waker = Waker::from(Arc::new(self.waker.clone()));
        // A task that has used up its budget would have the waker called at once.
        let mut sleep = Box::pin(unconstrained(tokio::time::sleep_until(deadline)));
        let is_due = deadline <= Instant::now()
            || sleep
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_ready();
        if is_due {
            waker.wake();
        }
        self.armed = Some((deadline, sleep));
    }

    /// Forgets the deadline. An actor does so on each tick, and then sets the next.
    pub(super) fn clear(&mut self) {
        self.armed = None;
    }
}

impl Wake for TimerWaker {
    fn wake(self: Arc<Self>) {
        (self.send_tick)(&self.actor);
    }
}
