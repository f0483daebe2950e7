//! Carries a workflow's requests to its actor, and the answers back.
//!
//! The code gets one answer at a time, and is polled after each. So it acts on them in the order in
//! which they were recorded, which is the order that a replay has too.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::panic::Location;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::task::AtomicWaker;
use tokio::task::coop::has_budget_remaining;

use super::context::{in_workflow, is_in_workflow};
use crate::Agent;
use crate::id::CallId;
use crate::turn::{Blocked, CallResult, Deadline, FlowInput};
use crate::util::lock;

/// The way from a workflow's code to its actor.
pub(crate) trait Link: Send + Sync {
    fn send(&self, input: FlowInput);

    /// Gives the definition of the dynamic agent that the ask with this id is for.
    fn define(&self, ask: CallId, agent: Agent);
}

/// The result of the request with this id. `None` if a step has no recorded one.
pub(crate) type Answer = (CallId, Option<CallResult>);

/// Where in the code a timer is made, and for when.
pub(super) type TimerOrder = (&'static Location<'static>, Deadline);

pub(super) struct Channel {
    pub(super) link: Box<dyn Link>,
    /// The requests that have no answer yet. `None` once the workflow has ended.
    requests: Mutex<Option<HashMap<CallId, Request>>>,
    /// The timers that the code has begun, and that have no ids yet.
    new_timers: Mutex<BTreeMap<TimerOrder, VecDeque<oneshot::Sender<()>>>>,
    /// How much of the code can go on without an answer. The run does not pause until that is none.
    working: AtomicIsize,
    /// Whether the code is still acting on its last answer, although it is not being polled.
    is_acting: AtomicBool,
    /// Whether the actor must be told again that the code is blocked.
    has_changed: AtomicBool,
    driver: AtomicWaker,
}

struct Request {
    answer: oneshot::Sender<(Option<CallResult>, Option<Working>)>,
    /// Whether it comes from a task that the code has spawned, which the driver does not poll.
    is_spawned: bool,
}

/// The workflow has ended. Only a task that it spawned lives to see that.
pub(super) struct Ended;

tokio::task_local! {
    /// How many requests and steps the step that is being polled waits for.
    static NESTED: Arc<AtomicUsize>;
}

impl Channel {
    pub(super) fn new(link: Box<dyn Link>) -> Arc<Self> {
        Arc::new(Self {
            link,
            requests: Mutex::new(Some(HashMap::new())),
            new_timers: Mutex::default(),
            working: AtomicIsize::new(0),
            is_acting: AtomicBool::new(false),
            has_changed: AtomicBool::new(false),
            driver: AtomicWaker::new(),
        })
    }

    /// Sends `input`, which has this `id`, and waits for its answer. Dropping the future cancels
    /// what it has started.
    pub(super) async fn request(
        self: &Arc<Self>,
        id: CallId,
        input: FlowInput,
    ) -> Result<Option<CallResult>, Ended> {
        let (sender, answer) = oneshot::channel();
        let request = Request {
            answer: sender,
            is_spawned: !is_in_workflow(),
        };
        lock(&self.requests)
            .as_mut()
            .ok_or(Ended)?
            .insert(id.clone(), request);
        let _nested = Nested::begin(self);
        let _sent = Sent { channel: self, id };
        self.tell(input);
        let (result, _working) = answer.await.map_err(|_| Ended)?;
        Ok(result)
    }

    /// Sends an input that has no answer.
    pub(super) fn tell(&self, input: FlowInput) {
        self.link.send(input);
        self.note_change();
    }

    /// Returns when a new timer may take its id. Timers that begin together take theirs in `order`,
    /// since `select!` polls its branches in a random order.
    pub(super) async fn queue_timer(&self, order: TimerOrder) {
        if is_in_workflow() {
            let (sender, turn) = oneshot::channel();
            lock(&self.new_timers)
                .entry(order)
                .or_default()
                .push_back(sender);
            turn.await.ok();
        }
    }

    /// Lets the first new timer go on. Returns false if there is none.
    fn release_timer(&self) -> bool {
        let mut timers = lock(&self.new_timers);
        while let Some(mut first) = timers.first_entry() {
            if let Some(timer) = first.get_mut().pop_front() {
                timer.send(()).ok();
                return true;
            }
            first.remove();
        }
        false
    }

    /// Runs a step's own `work`, which counts as working whenever it waits for no request.
    pub(super) async fn step<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> T {
        let _nested = Nested::begin(self);
        let _working = Working::begin(self);
        NESTED.scope(Arc::default(), work).await
    }

    /// Awaits `work` as if it were done within one poll: until then the code gets no other answer,
    /// and does not count as blocked.
    #[cfg(feature = "script")]
    pub(super) async fn uninterrupted<T>(&self, work: impl Future<Output = T>) -> T {
        self.is_acting.store(true, SeqCst);
        let output = work.await;
        self.is_acting.store(false, SeqCst);
        output
    }

    /// Runs the workflow's code, and tells the actor whenever that can go no further.
    pub(super) async fn drive<T>(
        self: &Arc<Self>,
        code: impl Future<Output = T>,
        mut answers: mpsc::UnboundedReceiver<Answer>,
    ) -> T {
        let _open = Open(self);
        let mut code = pin!(in_workflow(code));
        let mut delivered = 0;
        std::future::poll_fn(|task| {
            self.driver.register(task.waker());
            loop {
                if let Poll::Ready(output) = code.as_mut().poll(task) {
                    return Poll::Ready(output);
                }
                if self.is_acting.load(SeqCst) {
                    return Poll::Pending;
                }
                // Code that tokio has made yield is not blocked.
                if !has_budget_remaining() {
                    task.waker().wake_by_ref();
                    return Poll::Pending;
                }
                if self.release_timer() {
                    continue;
                }
                let Poll::Ready(Some(answer)) = answers.poll_next_unpin(task) else {
                    break;
                };
                self.deliver(answer);
                delivered += 1;
            }
            if self.has_changed.swap(false, SeqCst) {
                self.link.send(FlowInput::Blocked(Blocked {
                    answers: delivered,
                    is_working: self.working.load(SeqCst) > 0,
                }));
            }
            Poll::Pending
        })
        .await
    }

    fn deliver(self: &Arc<Self>, (id, result): Answer) {
        self.has_changed.store(true, SeqCst);
        if let Some(request) = self.take_request(&id) {
            let working = request.is_spawned.then(|| Working::begin(self));
            request.answer.send((result, working)).ok();
        }
    }

    fn take_request(&self, id: &CallId) -> Option<Request> {
        lock(&self.requests).as_mut()?.remove(id)
    }

    fn add_working(&self, change: isize) {
        self.working.fetch_add(change, SeqCst);
        self.note_change();
    }

    fn note_change(&self) {
        self.has_changed.store(true, SeqCst);
        self.driver.wake();
    }
}

/// Ends the requests that are left when the code ends.
struct Open<'a>(&'a Channel);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        lock(&self.0.requests).take();
    }
}

/// Cancels a request that the code stops waiting for.
struct Sent<'a> {
    channel: &'a Channel,
    id: CallId,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        if self.channel.take_request(&self.id).is_some() {
            self.channel.tell(FlowInput::Drop(self.id.clone()));
        }
    }
}

/// Counts as code that can go on.
struct Working(Arc<Channel>);

impl Working {
    fn begin(channel: &Arc<Channel>) -> Self {
        channel.add_working(1);
        Self(channel.clone())
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.0.add_working(-1);
    }
}

/// Keeps the step around a request or another step from counting as working.
struct Nested<'a> {
    channel: &'a Channel,
    siblings: Option<Arc<AtomicUsize>>,
}

impl<'a> Nested<'a> {
    fn begin(channel: &'a Channel) -> Self {
        let siblings = NESTED.try_with(Arc::clone).ok();
        if let Some(siblings) = &siblings
            && siblings.fetch_add(1, SeqCst) == 0
        {
            channel.add_working(-1);
        }
        Self { channel, siblings }
    }
}

impl Drop for Nested<'_> {
    fn drop(&mut self) {
        if let Some(siblings) = &self.siblings
            && siblings.fetch_sub(1, SeqCst) == 1
        {
            self.channel.add_working(1);
        }
    }
}
