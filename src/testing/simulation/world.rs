//! What outlives the simulated processes: the store, the clocks, the dice, the oracle and the counts.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use indexmap::IndexSet;
use tokio::sync::Notify;

use super::clocks::Clocks;
use super::dice::Dice;
use super::oracle::Oracle;
use super::process::Process;
use super::{Answers, Report, Simulation};
use crate::store::{Filter, Memory, MemoryCluster, ThreadStatus};
use crate::util::lock;
use crate::{Event, Runtime, Store, Thread};

pub(super) const THREAD: &str = "simulation";
/// Short, since every heartbeat during a failover costs real time.
pub(super) const LEASE: Duration = Duration::from_secs(2);

pub(super) struct World {
    pub(super) dice: Dice,
    pub(super) clocks: Arc<Clocks>,
    pub(super) answers: Option<Answers>,
    /// The data, for the simulation itself to read without faults.
    pub(super) store: Memory,
    /// Present if the store is shared by nodes.
    pub(super) cluster: Option<MemoryCluster>,
    pub(super) nodes: usize,
    /// How far apart this seed's faults are.
    pub(super) fault_spacing: u64,
    /// Notified when a run is added to the known ones.
    pub(super) run_added: Notify,
    state: Mutex<State>,
    started: Notify,
    finished: Notify,
}

/// The simulated thread, as one node serves it.
pub(super) struct Connection {
    pub(super) node: usize,
    pub(super) thread: Thread,
}

pub(super) struct State {
    pub(super) oracle: Oracle,
    pub(super) report: Report,
    /// The runs that a client has heard of, in that order.
    pub(super) known_runs: IndexSet<String>,
    faults_left: u64,
    counters: HashMap<&'static str, u64>,
    final_events: Option<Arc<[Event]>>,
    /// Every process so far, in the order of their ids.
    processes: Vec<Arc<Process>>,
}

impl World {
    pub(super) fn new(seed: u64, simulation: &Simulation, report: Report) -> Self {
        let nodes = simulation.nodes;
        let dice = Dice::new(seed);
        let store = Memory::new();
        let mut oracle = Oracle::default();
        oracle.waits.report = report.waits.clone();
        let state = State {
            oracle,
            counters: HashMap::new(),
            report,
            faults_left: dice.roll("faults", 16),
            known_runs: IndexSet::new(),
            final_events: None,
            processes: Vec::new(),
        };
        Self {
            cluster: nodes.map(|_| MemoryCluster::new(store.clone(), LEASE)),
            nodes: nodes.unwrap_or(1),
            fault_spacing: 1 << dice.roll("fault spacing", 6),
            clocks: Arc::new(Clocks::new(&dice, nodes.unwrap_or(1))),
            answers: simulation.answers.clone(),
            dice,
            store,
            run_added: Notify::new(),
            state: Mutex::new(state),
            started: Notify::new(),
            finished: Notify::new(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    /// Uses up one of the seed's faults. Returns false if none is left.
    pub(super) fn spend_fault(&self) -> bool {
        let mut state = self.state();
        let had_one = state.faults_left > 0;
        state.faults_left -= u64::from(had_one);
        had_one
    }

    /// Counts from 0 for each `purpose`.
    pub(super) fn next_number(&self, purpose: &'static str) -> u64 {
        let mut state = self.state();
        let counter = state.counters.entry(purpose).or_default();
        *counter += 1;
        *counter - 1
    }

    /// The status that the store lists the thread under.
    pub(super) async fn status(&self) -> ThreadStatus {
        let listed = self.store.list(&Filter::default().id(THREAD)).await;
        let status = listed.unwrap_or_default().first().map(|info| info.status);
        status.unwrap_or(ThreadStatus::Idle)
    }

    /// Notes a run that a caller was told is accepted. Returns false if the store does not have it.
    pub(super) async fn note_if_stored(&self, run: &str) -> bool {
        let inbox = self.store.inbox(THREAD).await.unwrap_or_default();
        let is_dequeued = self.state().oracle.is_dequeued(run);
        let is_stored = is_dequeued || inbox.iter().any(|letter| *letter.id == *run);
        if is_stored {
            self.state().oracle.accepted(run);
            self.add_known_run(run);
        }
        is_stored
    }

    pub(super) fn add_process(&self, node: usize) -> Arc<Process> {
        let processes = &mut self.state().processes;
        let process = Arc::new(Process::new(processes.len() as u64, node));
        processes.push(process.clone());
        process
    }

    pub(super) fn processes(&self) -> Vec<Arc<Process>> {
        self.state().processes.clone()
    }

    pub(super) fn add_known_run(&self, run: &str) {
        if self.state().known_runs.insert(run.into()) {
            self.run_added.notify_one();
        }
    }

    pub(super) async fn wait_for_final_events(&self) -> Arc<[Event]> {
        loop {
            let finished = self.finished.notified();
            if let Some(events) = self.final_events() {
                return events;
            }
            finished.await;
        }
    }

    /// All committed events, once the thread has come to rest.
    pub(super) fn final_events(&self) -> Option<Arc<[Event]>> {
        self.state().final_events.clone()
    }

    pub(super) fn set_final_events(&self, events: Vec<Event>) {
        self.state().final_events = Some(events.into());
        self.finished.notify_waiters();
    }

    /// Lets callers reach a process.
    pub(super) fn publish(&self, process: &Process, runtime: Runtime) {
        process.state().runtime = Some(runtime);
        self.started.notify_waiters();
    }

    /// Connects to one of the live processes.
    pub(super) async fn connect(&self, purpose: impl Hash) -> Connection {
        let (process, runtime) = self.pick_process(purpose).await;
        Connection {
            node: process.node,
            thread: runtime.thread(THREAD),
        }
    }

    /// One of the live processes, which may be frozen or draining. Waits if there is none.
    pub(super) async fn pick_process(&self, purpose: impl Hash) -> (Arc<Process>, Runtime) {
        loop {
            let started = self.started.notified();
            let mut live: Vec<_> = self
                .processes()
                .into_iter()
                .filter_map(|process| process.runtime().map(|runtime| (process, runtime)))
                .collect();
            live.sort_by_key(|(process, _)| process.node);
            if let Some(picked) = self.dice.pick(("node", &purpose), live) {
                return picked;
            }
            started.await;
        }
    }
}
