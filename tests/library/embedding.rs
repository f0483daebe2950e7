//! The runtime under a host's own actors.

use std::time::Duration;

use greenroom::ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Activity, Agent, Error, EventKind, Limits};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::support::*;

/// Passes on what it is sent, and the ends of its children.
struct Host(UnboundedSender<String>);

impl Actor for Host {
    type Msg = String;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<String>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<String>,
        message: String,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        Ok(self.0.send(message)?)
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<String>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorTerminated(cell, _, reason) = event {
            self.0.send(format!("{} {reason:?}", cell.get_id()))?;
        }
        Ok(())
    }
}

async fn host() -> (ActorRef<String>, UnboundedReceiver<String>) {
    let (sender, heard) = unbounded_channel();
    (Actor::spawn(None, Host(sender), ()).await.unwrap().0, heard)
}

#[tokio::test(start_paused = true)]
async fn the_host_hears_of_the_runtimes_death_and_starts_it_again_on_the_same_store() {
    let ((host, mut heard), store, work) = (host().await, Memory::new(), Counter::default());
    let model = Scripted::new()
        .on("a", calls(&["work"]))
        .on("a", hangs())
        .on("a", "Done.");
    let team = || {
        builder(&model, [Agent::new("a").tool(work.tool("work"))])
            .store(store.clone())
            .on_finished(async |_| Ok(()))
    };
    let first = team().start_linked(host.clone()).await.unwrap();
    let run = first.thread("t").ask("Go.").stream();
    quiesce().await;

    first.cell().kill();

    assert_eq!(
        heard.recv().await.unwrap(),
        format!("{} Some(\"killed\")", first.cell().get_id())
    );
    first.shutdown().await;
    assert_eq!(
        (run.await, first.is_ready(), first.actors().len()),
        (Err(Error::ShutDown), false, 0)
    );
    let second = team().start_linked(host.clone()).await.unwrap();
    assert_eq!(
        (
            second
                .resume_interrupted()
                .await
                .unwrap()
                .remove(0)
                .await
                .unwrap()
                .text,
            work.count()
        ),
        ("Done.".into(), 1)
    );

    host.stop(None);
    quiesce().await;
    assert_eq!(second.ask("Still there?").await, Err(Error::ShutDown));
}

#[tokio::test]
async fn a_hosts_actor_gets_an_outcome_or_events_as_messages() {
    let (host, mut heard) = host().await;
    let runtime = start(&Scripted::new().always("a", "Hello."), [Agent::new("a")]).await;

    runtime
        .thread("t")
        .ask("Hi.")
        .reply_to(host.clone(), |outcome| outcome.unwrap().text);
    assert_eq!(heard.recv().await.unwrap(), "Hello.");

    runtime.ask("Hi.").stream().send_to(host, |event| {
        matches!(event.kind, EventKind::RunFinished(_)).then(|| "end".into())
    });
    assert_eq!(heard.recv().await.unwrap(), "end");
}

#[tokio::test(start_paused = true)]
async fn two_runtimes_with_the_same_names_have_their_own_trees_and_restart_policies() {
    let team = async |limits| {
        let model = Scripted::new()
            .on("lead", asks(&["x"]))
            .always("x", hangs())
            .always("lead", "Without x.");
        builder(&model, [lead(&["x"])])
            .limits(limits)
            .start()
            .await
            .unwrap()
    };
    let (patient, strict) = (
        team(Limits::default().restart_backoff(Duration::from_secs(9))).await,
        team(Limits::default().restarts(0)).await,
    );
    let (_running, doomed) = (
        patient.thread("t").ask("Go.").stream(),
        strict.thread("t").ask("Go.").stream(),
    );
    let tree = || {
        patient
            .actors()
            .iter()
            .map(|actor| {
                (
                    actor.agent().map(String::from),
                    actor.activity(),
                    actor.restarts(),
                )
            })
            .collect::<Vec<_>>()
    };
    quiesce().await;

    assert_eq!(
        [
            strict.kill("t", "x"),
            strict.kill("other", "x"),
            strict.kill("t", "y")
        ],
        [1, 0, 0]
    );
    assert_eq!(doomed.await.unwrap().text, "Without x.");
    assert_eq!(
        tree(),
        [
            (None, Activity::Working, 0),
            (Some("lead".into()), Activity::Working, 0),
            (Some("x".into()), Activity::Thinking, 0)
        ]
    );

    for _ in 0..2 {
        patient.kill("t", "x");
        tokio::time::sleep(Duration::from_secs(8)).await;
    }
    assert_eq!(tree().len(), 2);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(tree()[2], (Some("x".into()), Activity::Thinking, 2));
}

#[tokio::test(start_paused = true)]
async fn a_drain_refuses_new_runs_lets_short_ones_end_and_leaves_long_ones_to_resume() {
    let (store, gate) = (Memory::new(), Gate::new());
    let model = Scripted::new()
        .on("a", after(5, "Short."))
        .on("a", behind(&gate, "lost"))
        .on("a", after(5, "Long."));
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .start()
            .await
            .unwrap()
    };
    let first = open().await;
    let short = first.thread("short").ask("Go.").stream();
    quiesce().await;
    let long = first.thread("long").ask("Go.").stream();
    gate.reached(1).await;

    let (is_drained, refused) = tokio::join!(biased; first.drain(Duration::from_secs(10)), async { first.ask("More?").await });

    assert_eq!(
        (is_drained, refused, &*short.await.unwrap().text, long.await),
        (false, Err(Error::ShutDown), "Short.", Err(Error::ShutDown))
    );
    let second = open().await;
    let resumed = second.resume_interrupted().await.unwrap().remove(0);
    assert!(second.drain(Duration::from_secs(6)).await);
    assert_eq!(resumed.await.unwrap().text, "Long.");
}

#[tokio::test(start_paused = true)]
async fn a_run_is_accepted_once_it_is_stored_and_can_be_cancelled_by_its_id() {
    let model = Scripted::new().on("b", hangs()).on("b", "Second.");
    let runtime = start(&model, [Agent::new("a"), Agent::new("b")]).await;
    let thread = runtime.thread("t");
    let (mut first, mut queued) = (
        thread.ask("One.").agent("b").stream(),
        thread.ask("Two.").stream(),
    );

    let id = first.accepted().await.unwrap().to_owned();
    assert_eq!(
        runtime.threads().read(thread.id()).await.unwrap().owner,
        "b"
    );
    queued.accepted().await.unwrap();
    assert_has(
        thread
            .ask("Three.")
            .agent("c")
            .stream()
            .accepted()
            .await
            .unwrap_err(),
        "there is no agent `c`",
    );

    quiesce().await;
    thread.cancel_run(&id).await.unwrap();
    assert_eq!(
        (first.await.unwrap().status, &*queued.await.unwrap().text),
        (greenroom::Status::Cancelled, "Second.")
    );
}
