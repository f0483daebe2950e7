//! The actor itself: moves between its modes, and runs the scheduler in each.
//!
//! Every message goes to `on_message`, which gives the scheduler its inputs, and then to `settle`,
//! which polls the scheduler and performs its effects.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{Instrument, Span};

use super::claim::{ClaimKind, ReleaseMode};
use super::context::ThreadContext;
use super::follower::Follower;
use super::holder::Holder;
use super::mode::Mode;
use super::requests::Requests;
use super::screening;
use crate::journal::replay;
use crate::runtime::actors::waker;
use crate::runtime::protocol::{Eviction, ShardMessage, ThreadMessage};
use crate::runtime::registry::{Activity, Registration, Role};
use crate::runtime::request::Request;
use crate::runtime::supervise::{ChildExit, Link};
use crate::runtime::timer::Timer;
use crate::spawner::OwnedTask;
use crate::store::ThreadStatus;
use crate::thread::{Effect, Input, Rules, Scheduler, Screening};
use crate::{Error, StoreError};

/// How often a follower reads the store if no signal comes, and a store that is down is tried.
const FOLLOWER_PERIOD: Duration = Duration::from_secs(1);
/// How often a holder looks whether it can hand over, or whether its probation is over.
const HOLDER_PERIOD: Duration = Duration::from_millis(20);

pub(in crate::runtime::actors) async fn spawn(
    thread: Arc<ThreadContext>,
    link: Link,
) -> Result<ActorCell, SpawnErr> {
    let actor = ThreadActor {
        _running: thread.runtime.spawner.token(),
    };
    let supervisor = link.supervisor.clone();
    let (actor, _) = Actor::spawn_linked(None, actor, (thread, link), supervisor).await?;
    Ok(actor.get_cell())
}

struct ThreadActor {
    /// Keeps a shutdown waiting until the actor has ended.
    _running: TaskTrackerToken,
}

// The handlers' futures are boxed, or an idle thread would keep room for all that it might ever do.
#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for ThreadActor {
    type Msg = ThreadMessage;
    type State = Box<ThreadState>;
    type Arguments = (Arc<ThreadContext>, Link);

    async fn pre_start(
        &self,
        myself: ActorRef<ThreadMessage>,
        (thread, link): Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        let role = Role::Thread(thread.id.clone());
        Ok(Box::new(ThreadState {
            registration: thread
                .runtime
                .registry
                .register(myself.get_cell(), role, &link),
            mode: Mode::Idle(None),
            scheduler: Scheduler::default(),
            requests: Requests::default(),
            deferred: Vec::new(),
            screening: None,
            timer: Timer::new(&myself),
            last_refresh: None,
            served: 0,
            is_closing: false,
            thread,
            myself,
        }))
    }

    /// Waits until the claim of an actor that crashed is released, so that the thread is not
    /// evicted and woken again before.
    async fn post_start(
        &self,
        _: ActorRef<ThreadMessage>,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        drop(state.thread.claim_lock.lock().await);
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<ThreadMessage>,
        message: ThreadMessage,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let result = Box::pin(state.on_message(message)).await;
        Box::pin(state.settle(result)).await;
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<ThreadMessage>,
        event: SupervisionEvent,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let (Some(exit), Mode::Holding(holder)) = (ChildExit::from_event(event), &mut state.mode)
        {
            let result = Box::pin(holder.on_exit(exit)).await;
            Box::pin(state.settle(result.map_err(Error::from))).await;
        }
        Ok(())
    }
}

struct ThreadState {
    thread: Arc<ThreadContext>,
    myself: ActorRef<ThreadMessage>,
    mode: Mode,
    scheduler: Scheduler,
    requests: Requests,
    /// Requests that have outlived a claim or a fault of the store, and are served again shortly.
    deferred: Vec<Arc<Request>>,
    /// The middleware at work on a new message.
    screening: Option<OwnedTask>,
    timer: Timer,
    /// When it last began to read what other nodes have done.
    last_refresh: Option<Instant>,
    /// How many requests its shard has sent it.
    served: u64,
    is_closing: bool,
    registration: Registration,
}

/// Messages. An error is a fault of the store; a refusal is a request's outcome.
impl ThreadState {
    async fn on_message(&mut self, message: ThreadMessage) -> Result<(), Error> {
        match message {
            ThreadMessage::Serve(request) => {
                self.served += 1;
                // It must not overtake those that came before it.
                if self.deferred.is_empty() {
                    self.serve(request).await?;
                } else {
                    self.deferred.push(request);
                    Box::pin(self.serve_deferred()).await?;
                }
            }
            ThreadMessage::Screened(screened) => self.handle(Input::Screened(screened)),
            ThreadMessage::UnderClaim(epoch, message) => match &mut self.mode {
                Mode::Holding(holder) if holder.claim.epoch == epoch => {
                    holder.on_message(message)?
                }
                _ => {}
            },
            // Signals come in bursts, and one refresh serves all that came before it.
            ThreadMessage::Changed(at) if self.last_refresh.is_some_and(|last| at < last) => {}
            ThreadMessage::Changed(_) => Box::pin(self.refresh()).await?,
            ThreadMessage::Tick => Box::pin(self.on_tick()).await?,
            ThreadMessage::ShutDown => {
                self.is_closing = true;
                self.handle(Input::ShutDown);
            }
        }
        Ok(())
    }

    async fn serve(&mut self, request: Arc<Request>) -> Result<(), Error> {
        self.requests.add(request.clone());
        let is_for_others =
            request.is_for_any_node() || self.thread.hands_over() && !request.is_throwaway();
        let kind = if request.opens_new_thread() {
            ClaimKind::New
        } else {
            ClaimKind::Any
        };
        match &mut self.mode {
            // What other nodes have accepted comes first.
            Mode::Holding(holder) => holder.collect().await?,
            _ if is_for_others => Box::pin(self.follow()).await?,
            _ => match self.claim(kind).await {
                Err(Error::Busy { .. }) if self.thread.is_clustered() => {
                    Box::pin(self.follow()).await?
                }
                Err(busy @ Error::Busy { .. }) => {
                    return Box::pin(self.serve_from_journal(request, busy)).await;
                }
                claimed => claimed?,
            },
        }
        self.run_scheduler().await?;
        if let Some(run) = request.named_run() {
            self.mode.look_up(&self.thread, run).await?;
        }
        let (caller, command) = request.command();
        self.handle(Input::Command(caller, command));
        Ok(())
    }

    /// Another process has the thread and takes no requests, but a run that has ended can be read.
    async fn serve_from_journal(
        &mut self,
        request: Arc<Request>,
        busy: Error,
    ) -> Result<(), Error> {
        let outcome = match request.run() {
            Some(run) => replay::ended_run(self.thread.store(), &self.thread.id, run).await?,
            None => None,
        };
        match outcome {
            Some(outcome) => self.requests.answer(request.id, outcome, None),
            None => self.requests.refuse(request, busy),
        }
        Ok(())
    }

    async fn serve_deferred(&mut self) -> Result<(), Error> {
        // Cancels go first, or their runs would be carried on until they were served.
        self.deferred
            .sort_by_key(|request| !request.cancels_stored_run());
        while !self.deferred.is_empty() {
            let request = self.deferred.remove(0);
            self.serve(request).await?;
            self.run_scheduler().await?;
        }
        Ok(())
    }

    async fn on_tick(&mut self) -> Result<(), Error> {
        self.timer.clear();
        let Mode::Holding(holder) = &mut self.mode else {
            return self.refresh().await;
        };
        holder.on_tick().await?;
        self.run_scheduler().await?;
        if self.thread.hands_over() && self.try_close_for_handover() {
            return Err(StoreError::Fenced(self.thread.id.to_string()).into());
        }
        Ok(())
    }

    /// Not while a tool is at work, whose outcome would be unknown, nor before all that was asked
    /// for is stored. A throw-away thread is deleted with its answer, so its caller could not follow.
    fn try_close_for_handover(&self) -> bool {
        let Mode::Holding(holder) = &self.mode else {
            return false;
        };
        let can_follow =
            |request: &Arc<Request>| request.response().is_accepted() && !request.is_throwaway();
        self.requests.iter().all(can_follow)
            && !self.scheduler.is_cancelling()
            && holder.claim.journal.try_close()
    }

    /// Reads what other nodes have done, and claims the thread if callers wait and nobody has it.
    async fn refresh(&mut self) -> Result<(), Error> {
        self.last_refresh = Some(Instant::now());
        match &mut self.mode {
            Mode::Holding(holder) => holder.collect().await?,
            Mode::Following(follower) => {
                follower.refresh().await?;
                self.run_scheduler().await?;
                if self.scheduler.has_waiters() && !self.thread.hands_over() {
                    match self.claim(ClaimKind::Any).await {
                        Err(Error::Busy { .. }) => {}
                        claimed => claimed?,
                    }
                }
            }
            Mode::Idle(_) => {}
        }
        self.serve_deferred().await
    }
}

/// Changes of mode.
impl ThreadState {
    async fn claim(&mut self, kind: ClaimKind) -> Result<(), Error> {
        let cache = match &mut self.mode {
            Mode::Idle(cache) => cache.take(),
            _ => None,
        };
        let holder = Holder::claim(&self.thread, &self.myself, kind, cache).await?;
        let last = std::mem::replace(&mut self.mode, Mode::Holding(holder));
        if let Mode::Following(_) = last {
            // Callers who followed the last holder get the rest of its events from the store.
            self.thread
                .topic
                .announce(self.mode.with_view(|view| view.position()));
            let runs: Vec<_> = self.requests.runs().cloned().collect();
            for run in runs {
                self.mode.look_up(&self.thread, &run).await?;
            }
        }
        Ok(())
    }

    async fn follow(&mut self) -> Result<(), StoreError> {
        match &mut self.mode {
            Mode::Following(follower) => follower.refresh().await?,
            _ => self.mode = Mode::Following(Follower::new(&self.thread).await?),
        }
        Ok(())
    }

    /// Lets go of a thread on which nothing is left to do.
    async fn release(&mut self) {
        self.scheduler = Scheduler::default();
        let Mode::Holding(holder) = std::mem::replace(&mut self.mode, Mode::Idle(None)) else {
            return;
        };
        let (status, due, is_throwaway, has_runs) = {
            let view = holder.claim.journal.view();
            (
                view.status(&*self.thread),
                view.next_due(),
                view.runs().is_throwaway(),
                view.runs().latest().is_some(),
            )
        };
        if status.is_at_rest() && is_throwaway {
            // Nobody will ask on it again, so its caller need not wait for the deletion.
            let releasing = holder.release(ReleaseMode::Delete);
            self.requests.send_outcomes();
            releasing.await;
        } else {
            let cache = holder
                .release(ReleaseMode::Keep(
                    status,
                    due.filter(|_| status != ThreadStatus::Parked),
                ))
                .await;
            self.mode = Mode::Idle(cache.filter(|_| status.is_at_rest() && has_runs));
        }
    }

    /// Gives up the claim or the view after a fault, or to hand over. What was committed can be
    /// resumed. Among several nodes it will be, so there the callers of stored requests wait on.
    async fn start_over(&mut self, error: &Error) {
        self.scheduler = Scheduler::default();
        self.screening = None;
        if let Mode::Holding(holder) = std::mem::replace(&mut self.mode, Mode::Idle(None)) {
            holder.release(ReleaseMode::KeepAsItIs).await;
        }
        let is_fenced = matches!(error, Error::Store(StoreError::Fenced(_)));
        let is_transient = is_fenced || matches!(error, Error::Store(StoreError::Unavailable(_)));
        let deferred = std::mem::take(&mut self.deferred);
        for request in self.requests.take_all().into_iter().chain(deferred) {
            if is_transient && self.thread.is_clustered() && request.can_follow() {
                self.deferred.push(request);
            } else {
                self.requests.refuse(request, error.clone());
            }
        }
        if is_fenced {
            self.timer.tick_by(Instant::now());
        }
    }

    /// Ends every handler: does all that is due, lets go of the thread if that was all, and then
    /// tells the callers.
    async fn settle(&mut self, result: Result<(), Error>) {
        let result = match result {
            Ok(()) => self.run_scheduler().await,
            fault => fault,
        };
        if let Err(error) = result {
            Box::pin(self.start_over(&error)).await;
        }
        let is_idle = self.scheduler.is_idle() && !self.scheduler.has_waiters();
        if is_idle && !matches!(self.mode, Mode::Idle(_)) {
            self.release().await;
        }
        self.requests.send_outcomes();
        let period = match &mut self.mode {
            Mode::Holding(holder) => {
                holder.forget_runs(&self.requests);
                (holder.permit.review_probation() || self.thread.hands_over())
                    .then_some(HOLDER_PERIOD)
            }
            Mode::Following(follower) => {
                self.thread.topic.announce(follower.view.position());
                Some(FOLLOWER_PERIOD)
            }
            Mode::Idle(_) => (!self.deferred.is_empty()).then_some(FOLLOWER_PERIOD),
        };
        if let Some(period) = period {
            self.timer.tick_by(Instant::now() + period);
        }
        if let Mode::Holding(holder) = &self.mode
            && let Some(due) = self.scheduler.next_due(&holder.claim.journal.view())
        {
            self.timer
                .tick_by(waker::instant_of(&self.thread.runtime, due));
        }
        self.report(is_idle && self.deferred.is_empty());
    }

    fn report(&mut self, is_idle: bool) {
        let is_working = !self.scheduler.is_idle();
        self.registration.show(if is_working {
            Activity::Working
        } else {
            Activity::Idle
        });
        if self.is_closing && !self.scheduler.is_cancelling() {
            self.myself.stop(None);
        }
        if is_idle {
            let eviction = match self.mode {
                Mode::Idle(Some(_)) => Eviction::Later,
                _ => Eviction::Now,
            };
            let idle = ShardMessage::Idle {
                actor: self.myself.get_id(),
                served: self.served,
                eviction,
            };
            self.thread.shard.cast(idle).ok();
        }
    }
}

/// The scheduler's inputs and effects.
impl ThreadState {
    fn handle(&mut self, input: Input) {
        self.mode
            .with_view(|view| self.scheduler.handle(view, &*self.thread, input));
    }

    /// Performs effects until the scheduler has none.
    async fn run_scheduler(&mut self) -> Result<(), Error> {
        loop {
            while let Mode::Holding(holder) = &mut self.mode
                && let Some(input) = holder.inputs.pop_front()
            {
                self.handle(input);
            }
            match self
                .mode
                .with_view(|view| self.scheduler.poll(view, &*self.thread))
            {
                Some(effect) => self.perform(effect).await?,
                None => return Ok(()),
            }
        }
    }

    async fn perform(&mut self, effect: Effect) -> Result<(), Error> {
        let Self {
            thread,
            mode,
            requests,
            ..
        } = self;
        match effect {
            Effect::Screen(screening) => self.screen(*screening),
            Effect::StopScreening => self.screening = None,
            Effect::Post(id, item) => Box::pin(mode.post(id, item)).await?,
            Effect::Reject(rejection) => {
                Box::pin(mode.reject(thread, *rejection, requests)).await?
            }
            Effect::Attach(request, run) => {
                mode.with_view(|view| requests.attach(request, run, view, &thread.topic));
            }
            Effect::Accept(request) => {
                if let Some(request) = requests.get(request) {
                    request.accept();
                }
            }
            Effect::AcceptOnceOpened(request) => {
                if let (Mode::Holding(holder), Some(request)) = (mode, requests.get(request)) {
                    holder.accept_once_opened(request.clone());
                }
            }
            Effect::Reply(request, reply) => mode.reply(thread, request, reply, requests).await?,
            Effect::Holder(effect) => {
                if let Mode::Holding(holder) = mode {
                    holder.perform(effect, requests).await?;
                }
            }
        }
        Ok(())
    }

    fn screen(&mut self, screening: Screening) {
        let span = self
            .requests
            .get(screening.request)
            .map_or_else(Span::none, |it| it.span());
        let state = match &self.mode {
            Mode::Holding(holder) => Some(holder.owner.state()),
            _ => None,
        };
        let runtime = &self.thread.runtime;
        let actor = self.myself.clone();
        let screened =
            screening::message(runtime.clone(), self.thread.id.clone(), screening, state);
        let screened = screened.instrument(span).map(move |screened| {
            actor.cast(ThreadMessage::Screened(Box::new(screened))).ok();
        });
        self.screening = Some(runtime.spawner.spawn_owned(screened));
    }
}
