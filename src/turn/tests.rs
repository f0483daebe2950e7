//! The machine alone, under random inputs and crashes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::id::{CallId, InboxId, InvocationId, LogId, RunId};
use crate::{Block, Message, ToolCall};

/// What a tool's name says about it is all that there is to know.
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

    fn is_verbatim(&self, _: &ToolCall) -> bool {
        false
    }

    fn is_repeatable(&self, _: &str) -> bool {
        false
    }

    fn route(&self, tool: &str, _: &str, _: u32, _: &crate::State) -> Result<Route, String> {
        let (name, arguments) = (tool.to_owned(), json!({}));
        let job = match tool {
            "unknown" => return Err("no such tool".into()),
            "transfer" => {
                return Ok(Route::Transfer(TransferRequest {
                    to: "a".into(),
                    reason: None,
                    updates: [("k".into(), json!(1))].into(),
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
            gate: if tool == "gated" {
                Gate::Anyone
            } else {
                Gate::Nobody
            },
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

/// Does an actor's part.
struct Driver {
    team: Team,
    machine: Machine,
    journal: Vec<Vec<u8>>,
    committed: usize,
    running: Vec<CallId>,
    requested: Vec<CallId>,
    approved: Vec<CallId>,
    ran_once: Vec<CallId>,
}

impl Driver {
    fn replay(&self) -> Conversation {
        let mut conversation = Conversation::default();
        self.journal.iter().for_each(|bytes| {
            conversation
                .apply(&Envelope::decode(bytes).unwrap().record)
                .unwrap()
        });
        conversation
    }

    fn restart(&mut self, orders: Vec<(InvocationId, CallCommand)>) {
        self.journal.truncate(self.committed);
        self.running.clear();
        let conversation = self.replay();
        let question = TurnRequest {
            prompt: "go".into(),
            attachments: Vec::new(),
            earlier: Vec::new(),
            origin: RunParams::default(),
            updates: Default::default(),
            expenses: Vec::new(),
            replaces: false,
            own_only: false,
        };
        let opening = (!conversation.is_open())
            .then(|| question.into_opening(RunId::new(format!("r{}", self.committed))));
        self.machine = Machine::new(
            conversation,
            Some(crate::Source::owner("a", "r".into()).into()),
        );
        self.step(Input::Start {
            opening,
            resumed: true,
            orders,
            withdrawn: Vec::new(),
        });
    }

    fn step(&mut self, input: Input) {
        let step = self.machine.step(&self.team, input, true);
        self.requested.extend(
            step.records
                .iter()
                .filter_map(Record::approval)
                .map(|approval| CallId::new(approval.id)),
        );
        self.journal.extend(step.records.into_iter().map(|record| {
            Envelope {
                at: 0,
                worked: 0,
                record,
            }
            .encode()
            .unwrap()
        }));
        if step.commit {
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
                            step.commit && !self.ran_once.contains(&id),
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
                    withheld: Vec::new(),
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
                self.step(Input::JobEnded {
                    id,
                    result,
                    journaled: job % 2 == 0,
                });
            }
            Move::Decide(call, approves) if !self.requested.is_empty() => {
                let id = self.requested.remove(call % self.requested.len());
                self.approved.extend(approves.then(|| id.clone()));
                let verdict = if approves {
                    Verdict::Approved
                } else {
                    Verdict::Rejected { reason: None }
                };
                let order = CallCommand::Decide(Decision {
                    verdict,
                    by: None,
                    operator: false,
                    vault: Default::default(),
                });
                if self.machine.has_exited() {
                    self.restart(vec![(id.into(), order)])
                } else {
                    self.step(Input::Ordered(id.into(), order))
                }
            }
            Move::CancelCall(job) if !self.running.is_empty() => {
                self.step(Input::Ordered(
                    self.running[job % self.running.len()].invocation(),
                    CallCommand::Cancel,
                ));
            }
            Move::InboxMessage(number) => {
                let (text, updates) = (format!("mail {number}"), Default::default());
                self.machine.receive(
                    &InboxId::new(text.as_str()),
                    &InboxMessage {
                        to: LogId::main(),
                        from: None,
                        text,
                        updates,
                        is_result: number < 2,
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

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn replay_pairing_and_single_runs_hold_under_any_inputs(moves in moves(), fail_fast: bool, last_answer: bool, concurrency in 1..4usize) {
        let settings = Settings {
            name: "a".into(), is_workflow: false, fail_fast, last_answer, tasks: 2, model_calls: 4, output: None, output_retries: 0, handoffs: 2, calls_per_step: 3, concurrency, result_bytes: 15,
        };
        let (journal, running, requested, approved, ran_once) = Default::default();
        let machine = Machine::new(Conversation::default(), None);
        let mut driver = Driver { team: Team(settings), machine, journal, committed: 0, running, requested, approved, ran_once };
        driver.restart(Vec::new());
        moves.into_iter().for_each(|next| driver.play(next));

        let (closed, _) = Machine::close(driver.replay(), &driver.team, None, Vec::new(), Ending::Superseded);
        prop_assert_eq!(paired(closed.transcript().to_vec()), closed.transcript());
        let mail: Vec<_> = closed.transcript().iter().map(Message::text).filter(|text| text.starts_with("mail")).collect();
        prop_assert_eq!(mail.len(), mail.iter().collect::<std::collections::HashSet<_>>().len(), "mail is read once");
    }
}

#[test]
fn records_keep_their_stored_form() {
    for record in [
        r#"{"opened":{"id":"r","agent":"a","message":{"role":"user","author":"u","content":[{"text":"hi"}]},"origin":{"user":"u","context":1}}}"#,
        r#"{"replied":{"message":{"role":"assistant","content":[{"call":{"id":"r.1","provider_id":"c","tool":"t","arguments":"{"}},{"opaque":{"provider":"p","data":"[1]"}},{"attachment":{"media_type":"image/png","hash":"h"}}]},"usage":{"calls":1,"input":2,"output":3},"prompt":{"instructions":"i","tools":"t"}}}"#,
        r#"{"approval_requested":{"call":"r.1","path":["a"],"tool":"t","arguments":{},"reserved":true}}"#,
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
                Envelope::decode(stored.as_bytes())
                    .unwrap()
                    .encode()
                    .unwrap()
            )
            .unwrap(),
            stored
        );
    }
    assert!(
        Envelope::decode(b"[2,{}]")
            .unwrap_err()
            .contains("it has format 2")
    );
}
