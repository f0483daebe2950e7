//! The machine alone, under random inputs and crashes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::id::{CallId, InboxId, InvocationId, LogId, RunId};
use crate::{Block, Message, ToolCall};

/// An agent whose tools behave as their names say.
struct Team(Settings);

const TOOLS: [&str; 7] = [
    "start",
    "plain",
    "idempotent",
    "gated",
    "child",
    "transfer",
    "unknown",
];

impl Rules for Team {
    fn settings(&self) -> &Settings {
        &self.0
    }

    fn call_limits(&self) -> CallCounts {
        CallCounts::new()
    }

    fn callee(&self, _: &str) -> Callee {
        Callee::Other
    }

    fn is_verbatim(&self, _: &ToolCall) -> bool {
        false
    }

    fn has_middleware(&self) -> bool {
        false
    }

    fn is_repeatable(&self, _: &str) -> bool {
        false
    }

    fn route(&self, tool: &str, _: &str, _: u32, _: &crate::State) -> Result<Route, String> {
        let name = tool.to_owned();
        let arguments = json!({});
        let job = match tool {
            "unknown" => return Err("no such tool".into()),
            "transfer" => {
                return Ok(Route::Transfer(TransferRequest {
                    to: "a".into(),
                    reason: None,
                    updates: [("k".into(), json!(1))].into_iter().collect(),
                }));
            }
            "start" => JobKind::Start {
                tool: name,
                arguments,
                task: String::new(),
            },
            "child" => JobKind::Delegate {
                tool: name,
                arguments,
                task: String::new(),
            },
            _ => JobKind::Tool {
                tool: name,
                arguments,
            },
        };
        Ok(Route::Run {
            job,
            gate: (tool == "gated").then(Gate::default),
            idempotent: tool == "idempotent",
        })
    }

    fn may_hand_over(&self, _: &str) -> Result<(), String> {
        Ok(())
    }

    fn view(&self, _: &str, transcript: &[Message]) -> Result<Selection, String> {
        Ok(Selection::These(
            transcript.iter().step_by(2).cloned().collect(),
        ))
    }
}

#[derive(Debug, Clone)]
enum Move {
    Reply(Vec<usize>),
    Finish(usize, bool),
    Decide(usize, bool),
    CancelCall(usize),
    InboxMessage(u8),
    OutOfTime,
    Cancel,
    Crash,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let one = prop_oneof![
        6 => prop::collection::vec(0..TOOLS.len(), 0..5).prop_map(Move::Reply),
        8 => (0..4usize, any::<bool>()).prop_map(|(job, fails)| Move::Finish(job, fails)),
        3 => (0..4usize, any::<bool>()).prop_map(|(call, yes)| Move::Decide(call, yes)),
        1 => (0..4usize).prop_map(Move::CancelCall),
        2 => (0..4u8).prop_map(Move::InboxMessage),
        1 => Just(Move::OutOfTime),
        1 => Just(Move::Cancel),
        2 => Just(Move::Crash),
    ];
    prop::collection::vec(one, 0..60)
}

/// Stands in for the actor: commits records, performs effects and checks the invariants.
struct Harness {
    team: Team,
    machine: Machine,
    journal: Vec<Vec<u8>>,
    committed: usize,
    running: Vec<CallId>,
    requested: Vec<CallId>,
    approved: Vec<CallId>,
    ran_once: Vec<CallId>,
}

impl Harness {
    fn replay(&self) -> Conversation {
        let mut conversation = Conversation::default();
        for bytes in &self.journal {
            let record = Envelope::decode(0, LogId::main(), bytes).unwrap().record;
            conversation.apply(&record).unwrap();
        }
        conversation
    }

    fn restart(&mut self, commands: Vec<(InvocationId, CallCommand)>) {
        self.journal.truncate(self.committed);
        self.running.clear();
        let conversation = self.replay();
        let request = TurnRequest {
            prompt: "go".into(),
            ..TurnRequest::default()
        };
        let opening = (!conversation.is_open())
            .then(|| request.into_opening(RunId::new(format!("r{}", self.committed))));
        let open_waits = conversation
            .pending_waits()
            .map(|wait| wait.id.clone())
            .collect();
        self.machine = Machine::new(
            conversation,
            Some(crate::Source::owner("a", "r".into()).into()),
        );
        self.step(Input::Start {
            opening,
            attempt: Attempt::Resumed,
            commands,
            open_waits,
            waiting: Default::default(),
        });
    }

    fn step(&mut self, input: Input) {
        let step = self.machine.step(&self.team, 0, input);
        self.requested.extend(
            step.records
                .iter()
                .filter_map(|recorded| recorded.record.wait())
                .map(|wait| wait.id.call()),
        );
        let is_started = |call: &CallId| {
            let started = Record::CallStarted { call: call.clone() };
            step.records
                .iter()
                .any(|recorded| recorded.record == started)
        };
        for recorded in &step.records {
            let source = self.machine.conversation().source();
            let envelope = Envelope::new(LogId::main(), source, recorded.record.clone());
            self.journal.push(envelope.encode().unwrap());
        }
        // A step that has no effect may be lost in a crash.
        if !step.effects.is_empty() {
            self.committed = self.journal.len();
        }
        assert_eq!(
            &self.replay(),
            self.machine.conversation(),
            "a replay rebuilds the live state"
        );
        for effect in step.effects {
            match effect {
                Effect::CallModel => {
                    let visible = self.machine.conversation().visible();
                    assert_eq!(
                        paired(visible.clone()),
                        visible,
                        "no request has a broken pairing"
                    );
                }
                Effect::Run(Job { id, kind, .. }) => {
                    if matches!(&*kind, JobKind::Tool { tool, .. } if tool != "idempotent") {
                        assert!(
                            is_started(&id) && !self.ran_once.contains(&id),
                            "a start is committed, and happens once"
                        );
                        self.ran_once.push(id.clone());
                    }
                    assert!(
                        !matches!(&*kind, JobKind::Tool { tool, .. } if tool == "gated")
                            || self.approved.contains(&id)
                    );
                    self.running.push(id);
                }
                Effect::Abort(id) => self.running.retain(|other| *other != id),
                Effect::Exit(Exit::Ended | Exit::HandedOff) => self.restart(Vec::new()),
                _ => {}
            }
        }
    }

    fn play(&mut self, next: Move) {
        match next {
            Move::Reply(tools) => {
                let content = tools
                    .into_iter()
                    .map(|tool| Block::Call(ToolCall::new("same", TOOLS[tool], "{}")))
                    .collect();
                let prompt = Some(Prompt {
                    instructions: "i".into(),
                    tools: "t".into(),
                    ..Prompt::default()
                });
                let is_last = self.machine.conversation().winding_up().is_some();
                self.step(Input::Replied(ModelReply {
                    content,
                    is_last,
                    prompt,
                    ..ModelReply::default()
                }));
            }
            Move::Finish(job, is_error) if !self.running.is_empty() => {
                let id = self.running.remove(job % self.running.len());
                let result = CallResult {
                    is_error,
                    ..CallResult::ok("x".repeat(job * 10))
                };
                self.step(Input::JobEnded { id, result });
            }
            Move::Decide(call, approves) if !self.requested.is_empty() => {
                let id = self.requested.remove(call % self.requested.len());
                let verdict = if approves {
                    self.approved.push(id.clone());
                    Verdict::Approved
                } else {
                    Verdict::Rejected { reason: None }
                };
                let command = CallCommand::Resolve(Resolution::new(verdict, 0).into());
                if self.machine.has_exited() {
                    self.restart(vec![(id.into(), command)])
                } else {
                    self.step(Input::Command(id.into(), command))
                }
            }
            Move::CancelCall(job) if !self.running.is_empty() => {
                self.step(Input::Command(
                    self.running[job % self.running.len()].invocation(),
                    CallCommand::Cancel,
                ));
            }
            Move::InboxMessage(number) => {
                let text = format!("message {number}");
                self.machine.receive(
                    &InboxId::new(text.as_str()),
                    &InboxMessage {
                        to: LogId::main(),
                        text,
                        is_result: number < 2,
                        ..InboxMessage::default()
                    },
                );
            }
            Move::OutOfTime => self.step(Input::Halt(
                crate::StopReason::Time { milliseconds: 1 }.into(),
            )),
            Move::Cancel => self.step(Input::Halt(Ending::Cancelled)),
            Move::Crash => self.restart(Vec::new()),
            Move::Finish(..) | Move::Decide(..) | Move::CancelCall(_) => {}
        }
    }
}

fn settings() -> impl Strategy<Value = Settings> {
    let choices = (any::<bool>(), any::<bool>(), 1..4usize);
    choices.prop_map(|(fail_fast, last_answer, concurrency)| Settings {
        name: "a".into(),
        driver: Driver::Model,
        fail_fast,
        last_answer,
        tasks: 2,
        model_calls: 4,
        output: None,
        output_retries: 0,
        handoffs: 2,
        calls_per_step: 3,
        scripts_per_step: 0,
        concurrency,
        result_bytes: 15,
        approval_timeout: None,
        question_timeout: None,
        longest_wait: std::time::Duration::MAX,
    })
}

fn check_invariants(settings: Settings, moves: Vec<Move>) {
    let mut harness = Harness {
        team: Team(settings),
        machine: Machine::new(Conversation::default(), None),
        journal: Vec::new(),
        committed: 0,
        running: Vec::new(),
        requested: Vec::new(),
        approved: Vec::new(),
        ran_once: Vec::new(),
    };
    harness.restart(Vec::new());
    for next in moves {
        harness.play(next);
    }

    let (closed, _) = Machine::close(
        harness.replay(),
        &harness.team,
        None,
        Vec::new(),
        Ending::Superseded,
    );
    assert_eq!(paired(closed.transcript().to_vec()), closed.transcript());
    let read: Vec<_> = closed
        .transcript()
        .iter()
        .map(Message::text)
        .filter(|text| text.starts_with("message"))
        .collect();
    let distinct: std::collections::HashSet<_> = read.iter().collect();
    assert_eq!(read.len(), distinct.len(), "a message is read once");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn replay_pairing_and_single_runs_hold_under_any_inputs(
        moves in moves(),
        settings in settings(),
    ) {
        check_invariants(settings, moves);
    }
}

#[test]
fn records_keep_their_stored_form() {
    for record in [
        r#"{"opened":{"id":"r","agent":"a","message":{"role":"user","author":"u","content":[{"text":"hi"}]},"origin":{"user":"u","context":1}}}"#,
        r#"{"replied":{"message":{"role":"assistant","content":[{"call":{"id":"r.1","provider_id":"c","tool":"t","arguments":"{"}},{"opaque":{"provider":"p","data":"[1]"}},{"attachment":{"media_type":"image/png","hash":"h"}}]},"usage":{"calls":1,"input":2,"output":3},"prompt":{"instructions":"i","tools":"t"}}}"#,
        r#"{"wait_opened":{"call":"r.1","path":["a"],"tool":"t","arguments":{},"reserved":true}}"#,
        r#"{"decided":{"call":"r.1","decision":{"verdict":{"edited":{"arguments":{}}},"by":"u","operator":false}}}"#,
        r#"{"call_started":{"call":"r.1"}}"#,
        r#"{"call_finished":{"call":"r.1","result":{"text":"x","updates":{"k":1},"transfer":{"to":"b","reason":null,"updates":{}}}}}"#,
        r#"{"joined":{"refused":[["r.1","no"]]}}"#,
        r#"{"transferred":{"to":"b","reason":"why","view":[{"whole":[0,1]},{"text":[1,2]}]}}"#,
        r#"{"step_finished":{"step":"r.s","result":{"text":"x","is_error":true}}}"#,
        r#"{"task_started":{"task":"r-t1","call":"r.1","tool":"start_a","text":"x"}}"#,
        r#"{"delivered":{"letter":"r-t1","message":{"role":"user","content":[{"text":"x"}]},"updates":{"k":1}}}"#,
        r#"{"winding_up":{"reason":{"tokens":{"agent":"a","limit":5}}}}"#,
        r#"{"abandoned":{"id":"r-t1","ending":"cancelled"}}"#,
        r#""reopened""#,
        r#""recovered""#,
        r#""parked""#,
        r#""paused""#,
        r#"{"ended":{"id":"r","ending":{"stopped":{"reason":{"time":{"milliseconds":5}},"text":null}}}}"#,
        r#"{"ended":{"id":"r","ending":{"failed":{"model":{"kind":"auth","message":"no","status":401}}}}}"#,
    ] {
        let stored = format!(r#"[1,{{"at":5,"worked":6,"record":{record}}}]"#);
        assert_eq!(
            String::from_utf8(
                Envelope::decode(0, LogId::main(), stored.as_bytes())
                    .unwrap()
                    .encode()
                    .unwrap()
            )
            .unwrap(),
            stored
        );
    }
    assert!(
        Envelope::decode(0, LogId::main(), b"[2,{}]")
            .unwrap_err()
            .contains("it has format 2")
    );
}
