//! Runs a team on the real actors while things go wrong, and checks what must hold regardless.
//!
//! For each seed, `driver` runs a `host` for each node beside the `callers`, the `readers` and
//! those who give `answers`. A runtime reaches its store, models and tools through a `proxy`, which
//! injects `faults` and reports to the `oracle`. That keeps account of `claims` and `waits`. At the
//! end, each reader's `transcript` is compared with the journal.

mod answers;
mod callers;
mod claims;
mod clocks;
mod dice;
mod driver;
mod faults;
mod host;
mod oracle;
mod process;
mod proxy;
mod readers;
mod streaming;
mod transcript;
mod waits;
mod world;

use std::sync::Arc;

use serde_json::Value;

use crate::{Ask, RuntimeBuilder, Thread, Wait};

type Team = Arc<dyn Fn() -> RuntimeBuilder + Send + Sync>;
type Question = Arc<dyn Fn(&Thread) -> Ask + Send + Sync>;
type Answers = Arc<dyn Fn(&Wait) -> Option<Value> + Send + Sync>;
/// An invariant that did not hold, and what happened.
type Broken = (Invariant, String);

/// Runs a conversation with a team once for each seed, while it kills actors, crashes and restarts
/// the runtime, fails model and store calls, makes clocks jump, cancels calls, ends waits and
/// resumes failed runs. Meanwhile readers of its events disconnect and reconnect. The seed chooses
/// what happens when.
///
/// Run it on tokio's paused clock, where it takes no real time and a seed gives the same run each
/// time. Since any call may be made again or never, the model must answer from the request, as
/// [`Scripted::always`](super::Scripted::always) and [`Step::with`](super::Step::with) do. The
/// team's tools really run.
///
/// ```
/// use greenroom::testing::{Scripted, Simulation};
/// use greenroom::{Agent, Runtime};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let model = || Scripted::new().always("greeter", "Hello.");
/// let team = move || Runtime::builder(model()).agent(Agent::new("greeter"));
/// let report = Simulation::new(team).ask("Hi.").ask("Hi again.").run(0..20).await.unwrap();
/// assert!(report.kills > 0);
/// # }
/// ```
///
/// # Readers of events
///
/// Four seeds in five have readers of the whole thread ([`Thread::events`]). Half of those also
/// have a reader for each run, which uses `attach(run).events_after(id)` as the server's stream
/// does. A reader may drop its stream at any event, and may read slowly. It goes on at any live
/// node, also when its process dies or the store fails. [`Report::reconnections`] counts how often.
///
/// Each reader rebuilds the conversation as a client should. At the end it must have the events of
/// [`Threads::events`](crate::Threads::events), and the same text for each committed reply. The
/// reader of one run need not have the events of background tasks, nor those of a run that never
/// began.
///
/// While anyone reads, the replies of the runtime's default model are streamed in up to four
/// pieces, with a pause and perhaps a fault after each. Some calls first stream a draft that is
/// then discarded. What is committed is always the reply of your model.
#[derive(Clone)]
pub struct Simulation {
    team: Team,
    questions: Vec<Question>,
    answers: Option<Answers>,
    signals: Vec<(String, Value)>,
    /// The size of the cluster, if there is one.
    nodes: Option<usize>,
}

/// What a [`Simulation`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Seeds that it ran.
    pub seeds: u64,
    /// Records that were committed.
    pub records: u64,
    /// Runs that ended with an answer.
    pub answers: u64,
    /// Times that it resumed a run which a model's failure had ended.
    pub reopened: u64,
    /// Actors that it killed or made panic.
    pub kills: u64,
    /// Times that it crashed a runtime.
    pub crashes: u64,
    /// Model calls that it failed.
    pub model_failures: u64,
    /// Store calls that it failed, before or after they took effect.
    pub store_failures: u64,
    /// Calls and runs that it cancelled.
    pub cancels: u64,
    /// Times that it froze a node for longer than its lease.
    pub freezes: u64,
    /// Times that a draining node let go of a run that was at work.
    pub handovers: u64,
    /// Signals between nodes that it dropped.
    pub lost_signals: u64,
    /// Times that a reader of events went on from its last event's id.
    pub reconnections: u64,
    /// Those of the reconnections whose last event was a piece of an unfinished reply.
    pub reconnections_in_reply: u64,
    /// Times that it made a node's clock jump ahead or back.
    pub clock_jumps: u64,
    /// What the team waited for, and how that ended.
    pub waits: WaitReport,
}

/// The waits in a [`Report`]. The first five counts divide the resolved waits by their kind, and
/// the next three by who waited.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitReport {
    /// Approvals.
    pub approvals: u64,
    /// Questions.
    pub questions: u64,
    /// Timers.
    pub timers: u64,
    /// Waits for a signal.
    pub signals: u64,
    /// Calls that their tools deferred.
    pub deferred_calls: u64,
    /// Those of the thread's owners.
    pub of_owners: u64,
    /// Those of their subagents.
    pub of_subagents: u64,
    /// Those of background tasks, and of their subagents.
    pub of_tasks: u64,
    /// Those of a workflow's code or of a tool that it called, at any depth.
    pub of_workflows: u64,
    /// Waits other than timers whose deadlines passed.
    pub expired: u64,
    /// Questions that a message answered.
    pub answered_by_message: u64,
    /// Waits that a message or a task's result ended early.
    pub woken: u64,
    /// Signals that were kept, and taken by a later wait.
    pub early_signals: u64,
    /// Times that a signal was sent again after it had been accepted.
    pub repeated_signals: u64,
    /// Times that a caller sent nothing until a wait with a deadline had ended.
    pub left_to_the_clock: u64,
    /// Waits that ended with their call or run, and so were not resolved.
    pub cancelled: u64,
    /// Those of the cancelled waits that a workflow's code dropped, as it does a race's losers.
    pub lost_races: u64,
    /// Runs that the result of a background task started.
    pub task_turns: u64,
}

/// Something that must hold and did not.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("seed {seed} broke \"{invariant}\": {detail}; `run([{seed}])` does it again")]
#[non_exhaustive]
pub struct Violation {
    /// The seed that shows it.
    pub seed: u64,
    /// What did not hold.
    pub invariant: Invariant,
    /// What happened.
    pub detail: String,
}

/// What a [`Simulation`] checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Invariant {
    /// Only the agent that the journal names acts as the thread's owner, and it has one actor.
    #[error("one owner")]
    OneOwner,
    /// Every call and every task gets one result, and no request has a broken pairing.
    #[error("one result per call")]
    OneResultPerCall,
    /// No model call, tool call or workflow step whose result was committed is made again.
    #[error("no committed call repeated")]
    NoCommittedCallRepeated,
    /// A tool that is not idempotent runs at most once for a call.
    #[error("no non-idempotent tool run twice")]
    NoToolRunTwice,
    /// No agent outlives its work, and nothing outlives a shutdown.
    #[error("no leaked actor")]
    NoLeakedActor,
    /// Once the faults stop, every caller gets an outcome and the thread comes to rest.
    #[error("every run ends")]
    EveryRunEnds,
    /// Only the latest claim on the thread commits. No agent works without a claim, and a tool runs
    /// only under a claim that has committed its start.
    #[error("one writer")]
    OneWriter,
    /// A node lets go of the thread while a tool runs only because of a fault.
    #[error("clean handover")]
    CleanHandover,
    /// An accepted caller gets the run's outcome wherever the run goes on, unless the caller's own
    /// node crashes, has a store call fail or does not drain in time.
    #[error("callers follow their runs")]
    CallersFollow,
    /// A run that was accepted begins or is cancelled, and an answer that was given is committed.
    #[error("nothing accepted is lost")]
    NothingAcceptedLost,
    /// A reader that reconnects with its last event's id, after a crash or to another node, gets
    /// every committed event once and is never told to start over. What it has rebuilt equals what
    /// an unbroken reader has.
    #[error("readers miss nothing")]
    ReadersMissNothing,
    /// A run's events begin with its one start. No agent starts before its parent, or has an event
    /// after its end.
    #[error("events in order")]
    EventsInOrder,
    /// A wait is resolved at most once, by the first resolution that was stored. Only one whose call
    /// or run is cancelled or fails is never resolved.
    #[error("waits end once")]
    WaitsEndOnce,
    /// At most one wait takes a signal, however often it is sent under its key. A message answers,
    /// wakes or begins a run, and does only one of these.
    #[error("signals are taken once")]
    SignalsTakenOnce,
    /// An accepted answer or decision resolves its wait, unless that is cancelled. A signal, a
    /// message or a task's result is taken or kept, and a race's loser takes no signal.
    #[error("no answer or signal is lost")]
    NoAnswerLost,
    /// No answer or decision is accepted once the clock of its node has passed the deadline.
    #[error("no late answer")]
    NoAnswerLate,
    /// No timer or deadline fires before the clock of its node has shown its time.
    #[error("no early timer")]
    NoTimerEarly,
    /// A timer or deadline fires although nobody sends a request, unless its thread is parked or
    /// a store's failure has interrupted the work of a lone process.
    #[error("timers fire by themselves")]
    TimersFire,
}

impl Simulation {
    /// `team` is called for each start of the runtime. The simulation supplies the store and the
    /// clock, and fires no schedules.
    pub fn new(team: impl Fn() -> RuntimeBuilder + Send + Sync + 'static) -> Self {
        Self {
            team: Arc::new(team),
            questions: Vec::new(),
            answers: None,
            signals: Vec::new(),
            nodes: None,
        }
    }

    /// Runs the team on `count` nodes that share the store as they would share PostgreSQL.
    ///
    /// Each request goes to any node. Callers also enqueue, leave before the end, and steer with
    /// the message `[Go on.]`. Nodes also freeze for longer than their lease, drain, and lose
    /// signals.
    ///
    /// A lease, the time for which a node keeps its threads without a heartbeat, is two seconds. A
    /// frozen node's store, model and tool calls make no progress. After the freeze it may still
    /// make a model call, or run a tool whose start it had committed. Once it has lost the thread,
    /// it must commit nothing.
    ///
    /// # Panics
    ///
    /// If `count` is 0.
    #[must_use]
    #[track_caller]
    pub fn nodes(mut self, count: usize) -> Self {
        assert!(count > 0, "a simulation needs at least one node");
        self.nodes = Some(count);
        self
    }

    /// Adds a turn to the conversation. Some seeds send it before the turn before it has ended.
    #[must_use]
    pub fn ask(self, prompt: impl Into<String>) -> Self {
        let prompt = prompt.into();
        self.ask_with(move |thread| thread.ask(&prompt))
    }

    /// Adds a turn that needs a user or a context. The simulation sets its key.
    #[must_use]
    pub fn ask_with(mut self, ask: impl Fn(&Thread) -> Ask + Send + Sync + 'static) -> Self {
        self.questions.push(Arc::new(ask));
        self
    }

    /// Supplies the values for questions, signals and deferred calls. Where `answers` gives `None`,
    /// the simulation picks one of the choices or sends the text `An answer.`, so only typed waits
    /// need this.
    #[must_use]
    pub fn answers(
        mut self,
        answers: impl Fn(&Wait) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        self.answers = Some(Arc::new(answers));
        self
    }

    /// Adds a signal that is sent early in the conversation, whether or not anything waits for it.
    /// It has a key, and some seeds send it several times. A wait for a signal gets one without this.
    #[must_use]
    pub fn signal(mut self, name: impl Into<String>, value: Value) -> Self {
        self.signals.push((name.into(), value));
        self
    }

    /// Runs each seed, and stops at the first violation.
    pub async fn run(&self, seeds: impl IntoIterator<Item = u64>) -> Result<Report, Violation> {
        let mut report = Report::default();
        for seed in seeds {
            report = driver::run(self, seed, report).await?;
        }
        Ok(report)
    }
}

impl std::fmt::Debug for Simulation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Simulation")
            .field("turns", &self.questions.len())
            .field("nodes", &self.nodes)
            .finish_non_exhaustive()
    }
}
