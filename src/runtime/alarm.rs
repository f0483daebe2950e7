//! A message that an actor is sent after a while, unless the alarm is dropped first.
//!
//! Every subagent has one, and hardly any rings, so it takes no task: the timer's waker sends the
//! message.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use ractor::{ActorRef, Message};
use tokio::task::{Unconstrained, unconstrained};
use tokio::time::Sleep;

use crate::util::lock;

pub(super) struct Timer {
    _timer: Pin<Box<Unconstrained<Sleep>>>,
}

struct TimerWaker<M>(ActorRef<M>, Mutex<Option<M>>);

impl Timer {
    pub(super) fn set<M: Message>(actor: &ActorRef<M>, delay: Duration, message: M) -> Self {
        let bell = Waker::from(Arc::new(TimerWaker(
            actor.clone(),
            Mutex::new(Some(message)),
        )));
        // A task that has used up its budget would have the waker called at once.
        let mut timer = Box::pin(unconstrained(tokio::time::sleep(delay)));
        if timer
            .as_mut()
            .poll(&mut Context::from_waker(&bell))
            .is_ready()
        {
            bell.wake();
        }
        Self { _timer: timer }
    }
}

impl<M: Message> Wake for TimerWaker<M> {
    fn wake(self: Arc<Self>) {
        lock(&self.1).take().map(|message| self.0.cast(message));
    }
}
