//! What a new message does to a run that waits.

use greenroom::{Error, EventKind, IfBusy, RunStatus, Status};

use super::*;

#[tokio::test(start_paused = true)]
async fn the_next_message_answers_the_only_question_once() {
    let model = Scripted::new()
        .on("lead", question("Region?"))
        .on("lead", question("Zone?"))
        .on("lead", "done");
    let runtime = start(&model, [waiter("lead")]).await;
    let thread = runtime.thread("t");
    let first = thread.ask("go").await.unwrap();

    let mut run = thread.ask("eu").key("k").stream();
    let id = run.id().unwrap().to_owned();
    let seen = events(&mut run).await;
    let repeated = thread.ask("eu").key("k").await.unwrap();

    assert_eq!(seen[0].kind, EventKind::RunStarted);
    assert!(seen.iter().all(|event| *event.run == first.run));
    assert!(
        seen.iter()
            .any(|event| matches!(event.kind, EventKind::WaitStarted { .. }))
    );
    assert_eq!(repeated.waits, run.await.unwrap().waits);
    assert_eq!(last_results(&model, "lead"), ["eu"]);

    let done = thread.ask("b").await.unwrap();
    assert_eq!((&*done.text, &done.run), ("done", &first.run));
    assert_eq!(thread.attach(&id).await.unwrap().text, "done");
    let status = runtime.threads().run_status("t", &id).await.unwrap();
    assert!(matches!(status, RunStatus::Finished(outcome) if outcome.text == "done"));
}

#[tokio::test(start_paused = true)]
async fn with_two_questions_a_message_takes_the_run_s_place() {
    let two = Reply::calls(["A?", "B?"].map(|text| ("ask_user", json!({"question": text}))));
    let model = Scripted::new().on("lead", two).on("lead", "new");
    let runtime = start(&model, [waiter("lead")]).await;
    let first = runtime.thread("t").ask("go").await.unwrap();

    let second = runtime.thread("t").ask("never mind").await.unwrap();

    assert_ne!(second.run, first.run);
    assert_eq!((&*second.text, second.waits.len()), ("new", 0));
}

#[tokio::test(start_paused = true)]
async fn a_message_wakes_the_owner_whenever_it_was_sent() {
    let model = Scripted::new()
        .on("lead", after(5, sleep(3600)))
        .on("lead", signal("ci"))
        .on("lead", sleep(3600))
        .on("lead", "done");
    let runtime = start(&model, [waiter("lead")]).await;
    let thread = runtime.thread("t");
    let first = thread.ask("go").stream();

    let early = thread.ask("one").await.unwrap();
    assert_eq!(kinds(&early), ["signal"]);
    assert_eq!(
        kinds(&thread.ask("two").if_busy(IfBusy::Refuse).await.unwrap()),
        ["timer"]
    );
    thread.steer("three").await.unwrap();
    pass(1).await;

    assert_eq!(first.await.unwrap().run, early.run);
    assert_eq!(said(&model.requests()[3]), ["go", "one", "two", "three"]);
    assert_eq!(
        last_results(&model, "lead"),
        ["Woken early by a message, which follows."; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_queues_behind_a_subagent_s_timer() {
    let model = Scripted::new()
        .on("lead", asks(&["expert"]))
        .on("expert", sleep(60))
        .on("expert", "awake")
        .on("lead", "first")
        .on("lead", "second");
    let world = World::new(&model, Agent::new("lead").subagent(waiter("expert")));
    let runtime = world.start().await;
    let thread = runtime.thread("t");
    let waiting = thread.ask("go").await.unwrap();

    let refused = thread.ask("now").if_busy(IfBusy::Refuse).await;
    let queued = thread.ask("later").await.unwrap();

    assert!(matches!(refused, Err(Error::Busy { .. })));
    assert_eq!(
        (queued.status, queued.waits),
        (Status::Waiting, waiting.waits)
    );
    runtime.shutdown().await;
    let _runtime = world.serve().await;
    pass(61).await;
    assert_eq!(world.answers(), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_deferred_message_leaves_any_wait_alone_and_a_replacing_one_ends_it() {
    let model = Scripted::new()
        .on("lead", question("Region?"))
        .on("lead", "first")
        .on("lead", sleep(60))
        .on("lead", "replaced");
    let runtime = start(&model, [waiter("lead")]).await;
    let thread = runtime.thread("t");
    let waiting = thread.ask("go").await.unwrap();

    let deferred = thread.ask("digest").if_busy(IfBusy::Defer).await.unwrap();
    assert_eq!(deferred.waits, waiting.waits);
    assert_eq!(thread.ask("eu").await.unwrap().text, "first");
    assert_eq!(
        kinds(&thread.attach(&deferred.run).await.unwrap()),
        ["timer"]
    );

    let replacing = thread.ask("stop").if_busy(IfBusy::Replace).await.unwrap();
    assert_eq!((&*replacing.text, replacing.waits.len()), ("replaced", 0));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_queued_behind_a_timer_neither_answers_nor_ends_a_later_question() {
    let model = Scripted::new()
        .on("lead", asks(&["expert"]))
        .on("expert", sleep(60))
        .on("expert", question("Region?"))
        .on("expert", "ok")
        .on("lead", "first")
        .on("lead", "second");
    let world = World::new(&model, Agent::new("lead").subagent(waiter("expert")));
    let runtime = world.start().await;
    let thread = runtime.thread("t");
    thread.ask("go").await.unwrap();
    thread.ask("later").await.unwrap();
    pass(61).await;

    thread.ask("eu").await.unwrap();
    pass(1).await;

    assert_eq!(last_results(&model, "expert")[1], "eu");
    assert_eq!(world.answers(), ["first", "second"]);
}
