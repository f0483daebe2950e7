//! Collects a team and its settings, checks them and starts the tree.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::SystemTime;

use ractor::ActorCell;
use tokio::runtime::Handle;

use super::runtime::Runtime;
use super::schedules::{self, Schedule};
use super::thread::RuntimeHandle;
use crate::agent::service::ConnectionStates;
use crate::agent::{CompiledTeam, HostState, Models, Services, Stubs};
use crate::clock::Clock;
use crate::memory::Memories;
use crate::middleware::Middleware;
use crate::model::Embedder;
use crate::runtime::actors::root;
use crate::runtime::admission::Admission;
use crate::runtime::context::RuntimeContext;
use crate::runtime::events::Topics;
use crate::runtime::notifier::{Hooks, Notifier};
use crate::spawner::Spawner;
use crate::store::Memory;
use crate::{
    Agent, Compaction, Error, Limits, Member, Model, Outcome, PendingWait, Store, ToolError,
};

/// The settings of a [`Runtime`] that has not started. Its clones share their models, store,
/// middleware and state.
#[derive(Clone)]
#[must_use = "a builder does nothing until it is started"]
pub struct RuntimeBuilder {
    pub(super) models: Models,
    agents: Vec<Agent>,
    middleware: Vec<Arc<dyn Middleware>>,
    store: Arc<dyn Store>,
    limits: Limits,
    compaction: Compaction,
    clock: Clock,
    host: HostState,
    embedder: Option<Arc<dyn Embedder>>,
    hooks: Hooks,
    stubs: Option<Arc<dyn Stubs>>,
    traces_content: bool,
    is_simulated: bool,
    schedules: Vec<Schedule>,
    fires_schedules: bool,
}

impl Runtime {
    /// Begins a runtime whose agents use `model` unless they or their [run](crate::Ask::model) name another.
    pub fn builder(model: impl Model) -> RuntimeBuilder {
        RuntimeBuilder {
            models: Models::new(Arc::new(model)),
            agents: Vec::new(),
            middleware: Vec::new(),
            store: Arc::new(Memory::new()),
            limits: Limits::default(),
            compaction: Compaction::default(),
            clock: Clock::default(),
            host: HostState::default(),
            embedder: None,
            hooks: Hooks::default(),
            stubs: None,
            traces_content: false,
            is_simulated: false,
            schedules: Vec::new(),
            fires_schedules: true,
        }
    }
}

impl RuntimeBuilder {
    /// Adds an agent that can own a thread. The first one owns every new thread.
    pub fn agent(self, agent: Agent) -> Self {
        self.agents([agent])
    }

    /// Adds several such agents.
    pub fn agents(mut self, agents: impl IntoIterator<Item = Agent>) -> Self {
        self.agents.extend(agents);
        self
    }

    /// Adds a value, such as a database client, that [`Context::state`](crate::Context::state)
    /// finds by its type. It is never stored.
    pub fn state<T: Any + Send + Sync>(mut self, state: T) -> Self {
        self.host.insert(TypeId::of::<T>(), Arc::new(state));
        self
    }

    /// Where threads and long-term memory are kept. Default: [in memory](Memory).
    pub fn store(self, store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            ..self
        }
    }

    /// Lets [long-term memory](Memories) be searched by meaning. Without one it is searched by
    /// keywords alone.
    pub fn embedder(self, embedder: impl Embedder) -> Self {
        Self {
            embedder: Some(Arc::new(embedder)),
            ..self
        }
    }

    /// Adds middleware that covers every agent and subagent.
    pub fn middleware(self, middleware: impl Middleware) -> Self {
        self.shared_middleware(Arc::new(middleware))
    }

    pub(crate) fn shared_middleware(mut self, middleware: Arc<dyn Middleware>) -> Self {
        self.middleware.push(middleware);
        self
    }

    /// Wraps the default model.
    pub(crate) fn map_model<M: Model>(mut self, wrap: impl FnOnce(Arc<dyn Model>) -> M) -> Self {
        self.models.default = Arc::new(wrap(self.models.default));
        self
    }

    /// Replaces the default limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// How requests are kept within the models' windows, for agents that have no settings of their
    /// own.
    pub fn compaction(self, compaction: Compaction) -> Self {
        Self { compaction, ..self }
    }

    /// The time of day by which timers, deadlines and schedules fall due, for a test that needs a
    /// given date or a clock that jumps. Default: the system's, which skips ahead with tokio's
    /// paused clock.
    pub fn clock(self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self {
            clock: Clock::new(now),
            ..self
        }
    }

    pub(crate) fn simulated(self) -> Self {
        Self {
            is_simulated: true,
            ..self
        }
    }

    /// Adds a prompt to ask at the times of a cron line, from [`start`](Self::start) until the
    /// runtime drains, stops or is dropped. Among the runtimes on one store, each due time fires
    /// once.
    ///
    /// The store keeps one record for the schedule, apart from threads and long-term memory. The
    /// runtime reads it when it starts and at each due time, and does not poll.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedules.push(schedule);
        self
    }

    /// Whether its schedules fire when they are due. If not, they can still be
    /// [listed, paused and fired by hand](Runtime::schedules). Default: yes.
    pub fn fire_schedules(self, fires_schedules: bool) -> Self {
        Self {
            fires_schedules,
            ..self
        }
    }

    /// Calls `hook` for every run that ends, at least once, and across restarts if the store is
    /// durable. A run that waits has not ended. The outcome is committed for the hook together with
    /// the run's end, and is kept until the hook returns `Ok`, even if the thread is deleted.
    ///
    /// A call that fails, panics or takes more than a minute is made again about a minute later.
    pub fn on_finished<F>(mut self, hook: impl Fn(Outcome) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), ToolError>> + Send + 'static,
    {
        self.hooks.on_finished = Some(Arc::new(move |outcome| Box::pin(hook(outcome))));
        self
    }

    /// Calls `hook` for every wait of any kind and at any depth, as soon as it is committed: at
    /// least once, and across restarts if the store is durable. The wait may have ended by then.
    ///
    /// A call that fails, panics or takes more than a minute is made again about a minute later,
    /// for that wait alone.
    ///
    /// - The hook gets real values in place of placeholders. The store keeps the placeholders.
    /// - If a process without the hook carries the run on, as the `greenroom` program may, this
    ///   runtime is called for the new waits within about a minute.
    /// - It is not called for a fork's copies of waits. It is called again for a wait that is
    ///   opened again, as when a failed run is resumed.
    pub fn on_wait<F>(mut self, hook: impl Fn(PendingWait) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), ToolError>> + Send + 'static,
    {
        self.hooks.on_wait = Some(Arc::new(move |wait| Box::pin(hook(wait))));
        self
    }

    /// Cuts the team off from the world, as for a test. Tools, workflow steps and remote agents run
    /// only as `stubs` allows. Its schedules and the hooks for [runs](Self::on_finished) and
    /// [waits](Self::on_wait) are dropped.
    pub fn stubs(self, stubs: impl Stubs) -> Self {
        Self {
            stubs: Some(Arc::new(stubs)),
            hooks: Hooks::default(),
            schedules: Vec::new(),
            ..self
        }
    }

    /// Whether spans show prompts, replies, arguments, results and the text of errors, as policies
    /// have left them. Default: no.
    pub fn trace_content(self, traces_content: bool) -> Self {
        Self {
            traces_content,
            ..self
        }
    }

    /// Checks the team, and gives its [members](Runtime::members) without starting anything.
    pub fn members(&self) -> Result<Vec<Member>, Error> {
        Ok(CompiledTeam::new(&self.agents, &self.middleware, &self.limits)?.members())
    }

    /// Checks the whole team and starts the runtime. An error names the offender.
    pub async fn start(self) -> Result<Runtime, Error> {
        self.start_under(None).await
    }

    /// Like [`start`](Self::start), with the tree under one of the host's actors, which hears of
    /// its end as that of [`Runtime::cell`] and takes it along when it ends itself.
    ///
    /// To start it again on the same store, first await the old one's
    /// [`shutdown`](Runtime::shutdown), which frees its threads.
    pub async fn start_linked(self, supervisor: impl Into<ActorCell>) -> Result<Runtime, Error> {
        self.start_under(Some(supervisor.into())).await
    }

    async fn start_under(mut self, supervisor: Option<ActorCell>) -> Result<Runtime, Error> {
        let schedules = schedules::compile(std::mem::take(&mut self.schedules))?;
        let fires_schedules = self.fires_schedules;
        let context = Arc::new(self.into_context()?);
        for schedule in &*schedules {
            schedule.check_for(&context)?;
        }
        if fires_schedules {
            schedules::register(&context, &schedules).await?;
        }
        let root = root::spawn(context.clone(), supervisor).await;
        let root = root.map_err(|error| Error::Config(error.to_string()))?;
        let runtime = Runtime {
            handle: Arc::new(RuntimeHandle {
                context,
                root,
                schedules,
            }),
        };
        if fires_schedules {
            schedules::spawn_tickers(&runtime);
        }
        Ok(runtime)
    }

    fn into_context(self) -> Result<RuntimeContext, Error> {
        let Self {
            models,
            store,
            limits,
            ..
        } = self;
        if limits
            .cost
            .is_some_and(|cost| !(0.0..f64::INFINITY).contains(&cost))
        {
            return Err(Error::Config(
                "the limit on cost must be a number, 0 or more".into(),
            ));
        }
        let checked = self.compaction.check();
        checked.map_err(|fault| Error::Config(format!("the runtime {fault}")))?;
        let team = Arc::new(CompiledTeam::new(&self.agents, &self.middleware, &limits)?);
        if team.entry.model().is_none() {
            limits.check_price(&*models.default)?;
        }
        for model in models.named.values() {
            limits.check_price(&**model)?;
        }
        let Ok(tokio) = Handle::try_current() else {
            return Err(Error::Config(
                "a runtime must be started inside a tokio runtime".into(),
            ));
        };
        let spawner = Spawner::new(tokio);
        let mut servers = team.services.clone();
        if let Some(stubs) = &self.stubs {
            servers.retain(|server| stubs.allows_server(server.name()));
        }
        let services = Services {
            state: self.host,
            models,
            memories: Memories::of(store.clone(), self.embedder),
            connections: ConnectionStates::new(&servers),
            stubs: self.stubs,
            limits: limits.clone(),
            compaction: self.compaction,
            clock: self.clock,
            traces_content: self.traces_content,
            is_simulated: self.is_simulated,
        };
        let notifier = Notifier::new(
            self.hooks,
            team.clone(),
            store.clone(),
            spawner.clone(),
            limits.runs,
        );
        Ok(RuntimeContext {
            notifier,
            admission: Admission::new(limits.runs),
            topics: Topics::new(team.clone()),
            services: Arc::new(services),
            registry: Default::default(),
            shards: Default::default(),
            wakeups: Default::default(),
            mode: Default::default(),
            stopped: Default::default(),
            requests: Default::default(),
            team,
            store,
            limits,
            spawner,
        })
    }
}

impl std::fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RuntimeBuilder")
            .field("agents", &self.agents)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
