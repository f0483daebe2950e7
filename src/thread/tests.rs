//! The scheduler by itself, with a few lines standing in for its actor and the journal.

use std::sync::Arc;

use super::*;
use crate::id::{LogId, RunId, WaitId};
use crate::turn::{
    Ending, Envelope, InboxItem, OpenedWait, Record, Resolution, RunParams, Subject, TurnRequest,
    Verdict,
};
use crate::{Error, Limits, Message, Source, Wait};

struct Node {
    limits: Limits,
}

impl Rules for Node {
    fn thread(&self) -> &str {
        "t"
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn is_clustered(&self) -> bool {
        true
    }

    fn takes_over(&self) -> bool {
        false
    }

    fn owner(&self, _: Option<&Arc<str>>) -> Arc<str> {
        "lead".into()
    }

    fn has_middleware(&self, _: &[String]) -> bool {
        false
    }

    fn now(&self) -> u64 {
        0
    }

    fn revealed(&self, wait: Wait) -> Wait {
        wait
    }

    fn check_edit(&self, _: &OpenedWait, _: &serde_json::Value) -> Result<(), Error> {
        Ok(())
    }

    fn screen_resolution(
        &self,
        _: &[String],
        _: &RunId,
        _: RunParams,
        resolution: Resolution,
    ) -> Result<Resolution, Error> {
        Ok(resolution)
    }
}

struct Harness {
    node: Node,
    view: ThreadView,
    scheduler: Scheduler,
    requests: u64,
}

impl Harness {
    fn follower() -> Self {
        let node = Node {
            limits: Limits::default(),
        };
        Self {
            node,
            view: ThreadView::default(),
            scheduler: Scheduler::default(),
            requests: 0,
        }
    }

    fn holder() -> Self {
        let mut harness = Self::follower();
        assert_eq!(harness.input(Input::Claimed(Vec::new())), "");
        harness
    }

    fn commit(&mut self, record: Record) {
        let source = Arc::new(Source::owner("lead", String::new()));
        let envelope = Envelope::new(LogId::main(), source, record);
        self.view.apply(&Envelope {
            position: self.view.position() + 1,
            ..envelope
        });
    }

    fn open(&mut self, run: &str) {
        self.commit(Record::Opened {
            id: RunId::new(run).into(),
            agent: "lead".into(),
            message: Message::user("Go."),
            params: Some(RunParams::default()),
            output: None,
        });
    }

    fn end(&mut self, run: &str, ending: Ending) {
        self.commit(Record::Ended {
            id: RunId::new(run).into(),
            ending,
        });
    }

    fn wait_for_approval(&mut self, call: &str) {
        self.commit(Record::WaitOpened(Box::new(OpenedWait {
            id: WaitId::new(call),
            path: vec!["lead".into()],
            subject: Subject::Approval {
                tool: "send".into(),
                arguments: serde_json::json!({}),
                reserved: false,
            },
            due: None,
            memo: None,
            vault: Default::default(),
        })));
        self.commit(Record::Paused);
    }

    fn command(&mut self, command: Command) -> String {
        self.requests += 1;
        let caller = Caller {
            request: RequestId(self.requests),
            until_idle: false,
            is_repeat: false,
        };
        self.input(Input::Command(caller, command))
    }

    fn input(&mut self, input: Input) -> String {
        self.scheduler.handle(&self.view, &self.node, input);
        self.effects()
    }

    /// Performs the effects that change the view, and gives the names of all.
    fn effects(&mut self) -> String {
        let mut names = Vec::new();
        while let Some(effect) = self.scheduler.poll(&self.view, &self.node) {
            names.push(match &effect {
                Effect::Holder(HolderEffect::Record(record)) => name(record),
                Effect::Holder(HolderEffect::Admit {
                    solo_tries: Some(_),
                }) => "Probation".into(),
                Effect::Holder(effect) => name(effect),
                Effect::Reply(request, reply) => format!("{}:{}", request.0, name(reply)),
                effect => name(effect),
            });
            match effect {
                Effect::Post(id, item) => self.view.receive(id, item),
                Effect::Reject(rejection) => self.view.note_departure(&Record::Abandoned {
                    id: rejection.run.into(),
                    ending: rejection.ending,
                }),
                Effect::Holder(HolderEffect::Record(record)) => self.commit(record),
                Effect::Holder(HolderEffect::Discard(items)) => {
                    for item in &items {
                        self.view.discard(item);
                    }
                }
                Effect::Holder(HolderEffect::Close(ending)) => {
                    let run = self.view.runs().open().unwrap().to_string();
                    self.end(&run, ending);
                }
                Effect::Holder(HolderEffect::Admit { .. }) => {
                    self.scheduler
                        .handle(&self.view, &self.node, Input::Admitted);
                }
                _ => {}
            }
        }
        names.join(" ")
    }
}

fn name(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}")
        .chars()
        .take_while(char::is_ascii_alphabetic)
        .collect()
}

fn ask(run: &str, if_busy: IfBusy) -> Command {
    let turn = TurnRequest {
        prompt: "Go.".into(),
        replaces: if_busy == IfBusy::Replace,
        own_only: true,
        ..TurnRequest::default()
    };
    let run = RunId::new(run);
    Command::Ask(Box::new(AskCommand {
        run,
        is_keyed: true,
        turn,
        if_busy,
        placement: Placement::Here,
    }))
}

fn decision(by: &str) -> Box<Resolution> {
    Box::new(Resolution {
        by: Some(by.into()),
        ..Resolution::new(Verdict::Approved, 0)
    })
}

fn approve(call: &str) -> Command {
    Command::Resolve(ResolveCommand {
        id: RunId::new("d"),
        wait: WaitId::new(call),
        resolution: decision("kim"),
    })
}

fn attach() -> Command {
    Command::Resume {
        run: None,
        mode: ResumeMode::Attach,
    }
}

#[test]
fn a_first_turn_skips_the_inbox_and_a_repeat_of_it_is_accepted_no_sooner() {
    let mut thread = Harness::holder();

    assert_eq!(
        thread.command(ask("a", IfBusy::Queue)),
        "Attach AcceptOnceOpened Admit Activate StartOwner"
    );
    assert_eq!(
        thread.command(ask("a", IfBusy::Queue)),
        "Attach AcceptOnceOpened"
    );
    thread.open("a");
    assert_eq!(thread.command(ask("a", IfBusy::Queue)), "Attach Accept");
    thread.end("a", Ending::Answered);

    assert_eq!(
        thread.input(Input::OwnerLeft(OwnerExit::Gone)),
        "Deactivate 1:Outcome 2:Outcome 3:Outcome"
    );
    assert!(thread.scheduler.is_idle());
}

#[test]
fn a_turn_that_replaces_drops_the_queue_and_halts_the_run_before_it_begins() {
    let mut thread = Harness::holder();
    thread.command(ask("a", IfBusy::Queue));
    thread.open("a");

    assert_eq!(
        thread.command(ask("b", IfBusy::Queue)),
        "Post Attach Accept"
    );
    assert_eq!(thread.command(ask("c", IfBusy::Refuse)), "3:Status");
    assert_eq!(
        thread.command(ask("d", IfBusy::Replace)),
        "Post Attach Accept Reject HaltOwner Discard"
    );
    thread.end("a", Ending::Superseded);

    assert_eq!(
        thread.input(Input::OwnerLeft(OwnerExit::Gone)),
        "Deactivate Activate StartOwner 1:Outcome"
    );
}

#[test]
fn a_holder_and_a_follower_store_a_decision_alike_and_only_the_holder_acts_on_it() {
    for (mut thread, then) in [
        (Harness::follower(), ""),
        (Harness::holder(), " Admit Activate StartOwner"),
    ] {
        thread.open("a");
        thread.wait_for_approval("a.1");

        assert_eq!(thread.command(approve("a.2")), "1:NotPending");
        assert_eq!(
            thread.command(approve("a.1")),
            format!("Attach Post Accept{then}")
        );
        assert_eq!(thread.command(approve("a.1")), "3:NotPending");
    }
}

#[test]
fn a_decision_that_is_sent_again_after_a_restart_is_accepted_only_if_it_is_the_one_that_stands() {
    for (first, effects) in [("kim", "Attach Accept"), ("lee", "1:Status")] {
        let mut thread = Harness::follower();
        thread.open("a");
        thread.wait_for_approval("a.1");
        thread.view.receive(
            WaitId::new("a.1").into(),
            InboxItem::Resolution(decision(first)),
        );
        let caller = Caller {
            request: RequestId(1),
            until_idle: false,
            is_repeat: true,
        };

        assert_eq!(
            thread.input(Input::Command(caller, approve("a.1"))),
            effects
        );
    }
}

#[test]
fn a_decision_that_is_sent_again_is_not_accepted_if_nothing_shows_that_it_took_effect() {
    let mut thread = Harness::follower();
    thread.open("a");
    thread.end("a", Ending::Answered);
    let caller = Caller {
        request: RequestId(1),
        until_idle: false,
        is_repeat: true,
    };

    assert_eq!(
        thread.input(Input::Command(caller, approve("a.1.1"))),
        "1:NotPending"
    );
}

#[test]
fn a_decision_that_reaches_the_inbox_second_is_refused() {
    let mut thread = Harness::follower();
    thread.open("a");
    thread.wait_for_approval("a.1");
    let caller = Caller {
        request: RequestId(1),
        until_idle: false,
        is_repeat: false,
    };
    thread.scheduler.handle(
        &thread.view,
        &thread.node,
        Input::Command(caller, approve("a.1")),
    );

    thread.view.receive(
        WaitId::new("a.1").into(),
        InboxItem::Resolution(decision("lee")),
    );

    assert_eq!(thread.effects(), "Attach Post 1:Status");
}

#[test]
fn an_owner_that_pauses_before_it_reads_a_decision_is_started_again() {
    let mut thread = Harness::holder();
    thread.command(ask("a", IfBusy::Queue));
    thread.open("a");
    thread.wait_for_approval("a.1");
    assert_eq!(thread.command(approve("a.1")), "Attach Post Accept Forward");

    assert_eq!(
        thread.input(Input::OwnerLeft(OwnerExit::Paused)),
        "StartOwner"
    );
}

#[test]
fn a_follower_that_gets_the_claim_counts_a_try_and_carries_its_callers_run_on() {
    let mut thread = Harness::follower();
    thread.open("a");
    assert_eq!(thread.command(attach()), "Attach Accept");

    assert_eq!(
        thread.input(Input::Claimed(Vec::new())),
        "Admit Recovered Activate StartOwner"
    );
}

#[test]
fn a_cancel_that_a_dead_holder_left_ends_the_run_with_no_agent() {
    let mut thread = Harness::follower();
    thread.open("a");
    assert_eq!(
        thread.command(Command::Cancel(CancelTarget::Thread)),
        "Post"
    );

    assert_eq!(
        thread.input(Input::Claimed(Vec::new())),
        "Activate Close Deactivate Discard 1:Status"
    );
}

#[test]
fn work_that_keeps_crashing_is_tried_alone_and_then_parked() {
    let mut thread = Harness::follower();
    thread.open("a");

    let mut firsts = Vec::new();
    for _ in 0..6 {
        thread.scheduler = Scheduler::default();
        thread.input(Input::Claimed(Vec::new()));
        firsts.push(
            thread
                .command(attach())
                .replace("Attach Accept ", "")
                .replace(" Activate StartOwner", ""),
        );
    }

    let [together, alone] = ["Admit Recovered", "Probation Recovered"];
    assert_eq!(
        firsts,
        [together, together, alone, alone, alone, "Parked 6:Status"]
    );
}
