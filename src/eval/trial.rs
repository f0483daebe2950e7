//! Plays one case once, on a runtime and a store of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::answer::{Answer, Answers, Kind};
use super::case::{Case, Turn};
use super::check::Roster;
use super::faults::{Fault, FaultKind, Injector};
use super::transcript::{End, MadeCall, Task, Transcript, usage_in};
use super::world::World;
use crate::store::Memory;
use crate::util::{excerpt, lock, new_id};
use crate::{
    Error, Event, EventKind, Message, Outcome, Role, RunStatus, Runtime, RuntimeBuilder, State,
    Status, Thread, Threads, Usage, Wait,
};

/// These end a workflow that waits over and over, which no limit on model calls would.
const MAX_ANSWERS: usize = 1000;
const MAX_SKIPS: usize = 100;
const MAX_NOTES: usize = 10;
/// Who the journal says has decided and answered.
const OPERATOR: &str = "eval";

type Request = BoxFuture<'static, Result<Outcome, Error>>;

/// What came of playing a case.
pub(super) struct Played {
    pub(super) thread: String,
    pub(super) threads: Threads,
    /// One for each turn that was begun.
    pub(super) turns: Vec<Arc<Transcript>>,
    pub(super) faults: Vec<String>,
    pub(super) notes: Vec<String>,
    pub(super) steps: u64,
}

struct Player<'a> {
    case: &'a Case,
    roster: &'a Roster,
    team: RuntimeBuilder,
    runtime: Runtime,
    thread: String,
    world: World,
    clock: SkippingClock,
    answers: Answers<'a>,
    due_faults: mpsc::UnboundedReceiver<Fault>,
    faults: Vec<String>,
    /// The position in the journal up to which the turns so far reach.
    position: u64,
}

/// Stops after a turn whose run fails. An error is one of the eval's own.
pub(super) async fn play(
    team: &RuntimeBuilder,
    roster: &Arc<Roster>,
    case: &Arc<Case>,
    faults: BTreeMap<u64, FaultKind>,
) -> Result<Played, Error> {
    let world = World::new(case.clone(), roster.clone());
    let (injector, due_faults) = Injector::new(faults);
    let clock = SkippingClock::new();
    let store = Memory::new();
    let team = team
        .clone()
        .store(store.clone())
        .stubs(world.clone())
        .middleware(injector.clone())
        .clock(clock.reader());
    let mut player = Player {
        case,
        roster,
        runtime: team.clone().start().await?,
        team,
        thread: new_id(),
        world,
        clock,
        answers: Answers::new(&case.answers, &roster.written_names),
        due_faults,
        faults: Vec::new(),
        position: 0,
    };
    let turns = player.play_turns().await;
    player.runtime.shutdown().await;
    let turns = turns?;
    Ok(Played {
        notes: notes(&player.world, &turns),
        thread: player.thread,
        threads: Threads::new(store),
        turns,
        faults: player.faults,
        steps: injector.steps(),
    })
}

impl Player<'_> {
    async fn play_turns(&mut self) -> Result<Vec<Arc<Transcript>>, Error> {
        let mut turns = Vec::new();
        for turn in self.case.all_turns() {
            let began = Instant::now();
            let result = self.play_turn(&turn).await;
            let transcript = self.read_turn(result, began.elapsed()).await?;
            let has_failed = transcript.failure().is_some();
            turns.push(Arc::new(transcript));
            if has_failed {
                break;
            }
        }
        Ok(turns)
    }

    /// Asks, and then answers the run's waits and skips to its timers for as long as that goes.
    async fn play_turn(&mut self, turn: &Turn) -> Result<Outcome, Error> {
        let mut request = self.case.to_ask(turn, &self.thread())?.into_future();
        let mut answers = 0;
        let mut skips = 0;
        while answers <= MAX_ANSWERS && skips <= MAX_SKIPS {
            let outcome = self.await_with_faults(request).await?;
            if outcome.status != Status::Waiting {
                return Ok(outcome);
            }
            let mut waits = outcome.waits.iter();
            let answerable = waits.find_map(|wait| Some((wait, self.answers.take(wait)?)));
            if let Some((wait, answer)) = answerable {
                answers += 1;
                request = send(self.thread(), wait, answer);
            } else if let Some(due) = next_timer(&outcome.waits) {
                skips += 1;
                self.clock.skip_to(due);
                request = self.thread().resume().into_future();
            } else {
                return Ok(outcome);
            }
        }
        Err(Error::Input(format!(
            "one turn waited for more than {MAX_SKIPS} timers or {MAX_ANSWERS} answers"
        )))
    }

    async fn await_with_faults(&mut self, mut request: Request) -> Result<Outcome, Error> {
        loop {
            let fault = tokio::select! {
                result = &mut request => return result,
                Some(fault) = self.due_faults.recv() => fault,
            };
            if fault.is_stale() {
                continue;
            }
            let agent = fault.path.join("/");
            let what = match (fault.kind, fault.path.as_slice()) {
                (FaultKind::KillAgent, [.., victim]) => self.kill(victim),
                // A background task outlives the owner that started it, and so must die too.
                (FaultKind::KillAncestor, [.., ancestor, own]) => {
                    let what = self.kill(ancestor);
                    self.kill(own);
                    what
                }
                (FaultKind::KillAncestor, [owner]) => self.kill(owner),
                _ => {
                    self.runtime.cell().kill();
                    self.runtime.shutdown().await;
                    self.runtime = self.team.clone().start().await?;
                    request = self.thread().resume().into_future();
                    "restarted the runtime".to_owned()
                }
            };
            self.faults
                .push(format!("{what}, with {agent} {}", fault.moment));
        }
    }

    fn kill(&self, agent: &str) -> String {
        self.runtime.kill(&self.thread, agent);
        format!("killed {agent}")
    }

    fn thread(&self) -> Thread {
        self.runtime.thread(&self.thread).until_idle()
    }

    /// Reads what the journal has gained since the last turn.
    async fn read_turn(
        &mut self,
        result: Result<Outcome, Error>,
        time: Duration,
    ) -> Result<Transcript, Error> {
        let threads = self.runtime.threads();
        let events = found(threads.events(&self.thread, self.position).await)?;
        let events = events.unwrap_or_default();
        let snapshot = found(threads.read(&self.thread).await)?;
        if let Some(position) = events.last().and_then(|event| event.position) {
            self.position = position;
        }
        let mut usage = usage_in(&events);
        let result = match result {
            // A prompt that a guardrail has stopped is not stored, and neither is its judge's usage.
            Ok(outcome) if events.is_empty() => {
                usage = outcome.usage;
                Ok(outcome)
            }
            Ok(outcome) => Ok(self.last_outcome(outcome, &events).await?),
            Err(error) => Err(error),
        };
        let (end, waits, agent) = match result {
            Ok(Outcome {
                status,
                text,
                waits,
                agent,
                ..
            }) => (End { status, text }, waits, agent),
            Err(error) => {
                let status = Status::Failed { error };
                let text = String::new();
                (End { status, text }, Vec::new(), String::new())
            }
        };
        let (owner, state) = snapshot.map_or((agent, State::default()), |it| (it.owner, it.state));
        Ok(Transcript {
            calls: events.iter().filter_map(|it| self.made_call(it)).collect(),
            tasks: Arc::new(self.read_tasks(&events).await?),
            ends: vec![end],
            events,
            owner,
            state,
            waits,
            usage,
            time,
        })
    }

    /// The user hears last from a turn that a background task has started, if there is one.
    async fn last_outcome(&self, asked: Outcome, events: &[Event]) -> Result<Outcome, Error> {
        let is_for_task =
            |it: &&Event| matches!(it.kind, EventKind::Prompted { for_task: true, .. });
        let Some(last) = events.iter().rfind(is_for_task) else {
            return Ok(asked);
        };
        if asked.status == Status::Waiting {
            return Ok(asked);
        }
        let threads = self.runtime.threads();
        Ok(match threads.run_status(&self.thread, &last.run).await? {
            RunStatus::Finished(outcome) => *outcome,
            _ => asked,
        })
    }

    fn made_call(&self, event: &Event) -> Option<MadeCall> {
        let source = event.source.as_ref()?;
        let EventKind::ToolCalled {
            call,
            tool,
            arguments,
            ..
        } = &event.kind
        else {
            return None;
        };
        let real_arguments = self.world.arguments_of(call);
        Some(MadeCall {
            id: call.clone(),
            agent: source.agent.clone(),
            tool: self.roster.written_names.get(tool).unwrap_or(tool).clone(),
            arguments: real_arguments.unwrap_or_else(|| arguments.clone()),
            offered_name: tool.clone(),
            stored_arguments: arguments.clone(),
            path: source.path.clone(),
        })
    }

    async fn read_tasks(&self, events: &[Event]) -> Result<HashMap<String, Task>, Error> {
        let threads = self.runtime.threads();
        let mut tasks = HashMap::new();
        for source in events.iter().filter_map(|event| event.source.as_ref()) {
            if source.parent.is_some() && !tasks.contains_key(&source.invocation) {
                let history = threads.history(&self.thread, &source.invocation).await?;
                let answer = history.last().filter(|it| it.role() == Role::Assistant);
                let task = Task {
                    input: history.first().map(Message::text).unwrap_or_default(),
                    answer: answer.map(Message::text).unwrap_or_default(),
                };
                tasks.insert(source.invocation.clone(), task);
            }
        }
        Ok(tasks)
    }
}

/// The deadline of a question or an approval does not count: a case says how those end.
fn next_timer(waits: &[Wait]) -> Option<SystemTime> {
    let timers = waits.iter().filter(|wait| !wait.needs_person());
    timers.filter_map(|wait| wait.due).min()
}

fn send(thread: Thread, wait: &Wait, Answer(answer): &Answer) -> Request {
    let decision = match answer {
        Kind::Reply {
            value: Ok(value), ..
        } => thread.answer(&wait.id, value),
        Kind::Reply {
            value: Err(reason), ..
        }
        | Kind::Reject { reason, .. } => thread.reject(&wait.id, reason),
        Kind::Approve {
            arguments: Some(arguments),
            ..
        } => thread.approve(&wait.id).arguments(arguments),
        Kind::Approve { .. } => thread.approve(&wait.id),
        Kind::Signal { name, value } => {
            let signal = thread.signal(name, value).key(&wait.id);
            let sending = async move {
                let run = signal.by_operator(OPERATOR).await?;
                run.unwrap_or_else(|| thread.resume()).await
            };
            return sending.boxed();
        }
    };
    let sending = async move {
        match decision.by_operator(OPERATOR).await {
            // A short timer has ended the wait first.
            Err(Error::Conflict(_)) => thread.resume().await,
            result => result,
        }
    };
    sending.boxed()
}

fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// What may explain a result, and is no fault of the team's answer.
fn notes(world: &World, turns: &[Arc<Transcript>]) -> Vec<String> {
    let mut notes = Vec::new();
    for what in world.refused() {
        notes.push(format!(
            "{what} did not run, since it is in neither `results` nor `real_tools`"
        ));
    }
    for event in turns.iter().flat_map(|turn| &turn.events) {
        if let Some(source) = event.source.as_ref().filter(|it| it.parent.is_some())
            && let EventKind::AgentFinished {
                status: Status::Failed { error },
                ..
            } = &event.kind
        {
            let error = excerpt(&error.to_string(), 1000);
            notes.push(format!("{} failed: {error}", source.path.join("/")));
        }
    }
    notes.truncate(MAX_NOTES);
    notes
}

impl Played {
    /// All turns as one, which ends as the last does.
    pub(super) fn whole(&self) -> Arc<Transcript> {
        let (last, earlier) = self.turns.split_last().expect("a checked case has a turn");
        if earlier.is_empty() {
            return last.clone();
        }
        let mut whole = Transcript {
            events: Vec::new(),
            calls: Vec::new(),
            usage: Usage::default(),
            time: Duration::ZERO,
            ..Transcript::clone(last)
        };
        let mut tasks = HashMap::new();
        for turn in &self.turns {
            whole.events.extend_from_slice(&turn.events);
            whole.calls.extend_from_slice(&turn.calls);
            whole.usage.add(turn.usage);
            whole.time += turn.time;
            tasks.extend((*turn.tasks).clone());
        }
        whole.tasks = Arc::new(tasks);
        Arc::new(whole)
    }
}

/// The time of day, which jumps ahead when a run has nothing to do but wait for it.
#[derive(Clone)]
struct SkippingClock(Arc<Mutex<(SystemTime, Instant)>>);

impl SkippingClock {
    fn new() -> Self {
        Self(Arc::new(Mutex::new((SystemTime::now(), Instant::now()))))
    }

    fn now(&self) -> SystemTime {
        let (time, set_at) = *lock(&self.0);
        time + set_at.elapsed()
    }

    fn reader(&self) -> impl Fn() -> SystemTime + Send + Sync + 'static {
        let clock = self.clone();
        move || clock.now()
    }

    fn skip_to(&self, time: SystemTime) {
        let time = time.max(self.now());
        *lock(&self.0) = (time, Instant::now());
    }
}
