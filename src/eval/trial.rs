//! Plays one case once, on a runtime and a store of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::answer::{Answer, Answers, Kind};
use super::case::{Case, Turn};
use super::check::Roster;
use super::clock::SkippingClock;
use super::faults::{Fault, FaultKind, Injector};
use super::transcript::Transcript;
use super::turn_reader::TurnReader;
use super::world::World;
use crate::store::Memory;
use crate::util::{excerpt, new_id};
use crate::{Error, EventKind, Outcome, Runtime, RuntimeBuilder, Status, Thread, Threads, Wait};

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
    team: RuntimeBuilder,
    runtime: Runtime,
    thread: &'a str,
    clock: SkippingClock,
    answers: Answers<'a>,
    due_faults: mpsc::UnboundedReceiver<Fault>,
    faults: Vec<String>,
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
        .middleware(world.clone())
        .middleware(injector.clone())
        .clock(clock.reader());
    let thread = new_id();
    let threads = Threads::new(store);
    let reader = TurnReader {
        threads: &threads,
        thread: &thread,
        roster,
        world: &world,
        position: 0,
    };
    let mut player = Player {
        case,
        runtime: team.clone().start().await?,
        team,
        thread: &thread,
        clock,
        answers: Answers::new(case, &roster.written_names),
        due_faults,
        faults: Vec::new(),
    };
    let turns = player.play_turns(reader).await;
    player.runtime.shutdown().await;
    let turns = turns?;
    Ok(Played {
        notes: notes(&world, &player.answers, &turns),
        faults: player.faults,
        steps: injector.steps(),
        thread,
        threads,
        turns,
    })
}

impl Player<'_> {
    async fn play_turns(
        &mut self,
        mut reader: TurnReader<'_>,
    ) -> Result<Vec<Arc<Transcript>>, Error> {
        let mut turns = Vec::new();
        for turn in self.case.all_turns() {
            let began = Instant::now();
            let result = self.play_turn(&turn).await;
            let transcript = reader.read(result, began.elapsed()).await?;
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
                request = self.send(wait, answer);
            } else if let Some(due) = next_timer(&outcome.waits) {
                skips += 1;
                request = self.skip_to(due);
            } else {
                return Ok(outcome);
            }
        }
        Err(Error::Input(format!(
            "one turn waited for more than {MAX_SKIPS} timers or {MAX_ANSWERS} answers"
        )))
    }

    fn send(&self, wait: &Wait, Answer(answer): &Answer) -> Request {
        let thread = self.thread();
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
            Kind::Expire { .. } => return self.skip_to(wait.due.unwrap_or(UNIX_EPOCH)),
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

    fn skip_to(&self, time: SystemTime) -> Request {
        self.clock.skip_to(time);
        self.thread().resume().into_future()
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
        self.runtime.kill(self.thread, agent);
        format!("killed {agent}")
    }

    fn thread(&self) -> Thread {
        self.runtime.thread(self.thread).until_idle()
    }
}

/// The deadline of a question or an approval does not count: a case says how those end.
fn next_timer(waits: &[Wait]) -> Option<SystemTime> {
    let timers = waits.iter().filter(|wait| !wait.needs_person());
    timers.filter_map(|wait| wait.due).min()
}

/// What may explain a result, and is no fault of the team's answer.
fn notes(world: &World, answers: &Answers<'_>, turns: &[Arc<Transcript>]) -> Vec<String> {
    let mut notes = Vec::new();
    for what in world.refused() {
        notes.push(format!(
            "{what} did not run: the case has no result for it, and it is not in `real_tools`"
        ));
    }
    for answer in answers.unused() {
        let answer = excerpt(&serde_json::json!(answer).to_string(), 200);
        notes.push(format!("nothing waited for the answer {answer}"));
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
