use greenroom::{Error, Limits, Status};

use super::*;

#[tokio::test(start_paused = true)]
async fn each_signal_is_taken_by_one_wait_in_order_even_if_it_comes_early() {
    let model = Scripted::new()
        .on("lead", "ready")
        .on("lead", signal("ci"))
        .on("lead", signal("ci"))
        .on("lead", signal("ci"))
        .on("lead", "done");
    let runtime = start(&model, [waiter("lead")]).await;
    let thread = runtime.thread("t");
    thread.ask("hello").await.unwrap();

    for (name, value) in [
        ("ci", json!("first")),
        ("other", json!(0)),
        ("ci", json!({"n": 2})),
    ] {
        assert!(thread.signal(name, value).await.unwrap().is_none());
    }
    let waiting = thread.ask("go").await.unwrap();
    assert_eq!(json!(waiting.waits[0])["name"], "ci");
    let run = thread.signal("ci", ()).await.unwrap().unwrap();

    assert_eq!(run.await.unwrap().text, "done");
    assert_eq!(
        last_results(&model, "lead"),
        [
            "first",
            r#"{"n":2}"#,
            "The signal `ci` came, without a value."
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_repeat_of_a_keyed_signal_is_harmless_long_after_a_subagent_took_it() {
    let model = Scripted::new()
        .on("lead", asks(&["expert"]))
        .on("expert", signal("ci"))
        .on("expert", "built")
        .on("lead", "done")
        .on("lead", "idle talk")
        .on("lead", signal("ci"));
    let world = World::new(&model, waiter("lead").subagent(waiter("expert")));
    let runtime = world.start().await;
    let thread = runtime.thread("t");
    thread.ask("go").await.unwrap();
    thread
        .signal("ci", 1)
        .key("k")
        .await
        .unwrap()
        .unwrap()
        .await
        .unwrap();
    thread.ask("hi").await.unwrap();
    runtime.shutdown().await;

    let thread = world.start().await.thread("t");
    thread.ask("again").await.unwrap();

    assert!(thread.signal("ci", 1).key("k").await.unwrap().is_none());
    assert_eq!(thread.resume().await.unwrap().status, Status::Waiting);
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_refused_and_does_not_keep_the_awaited_signal_out() {
    let model = Scripted::new().on("lead", signal("ci")).on("lead", "done");
    let limits = Limits::default().signals(2);
    let runtime = builder(&model, [waiter("lead")])
        .limits(limits)
        .start()
        .await
        .unwrap();
    let thread = runtime.thread("t");
    assert!(matches!(
        thread.signal("ci", ()).await,
        Err(Error::NotFound(_))
    ));
    let waiting = thread.ask("go").user("kim").await.unwrap();

    for key in ["a", "a", "b", "b"] {
        thread.signal("noise", ()).key(key).await.unwrap();
    }
    let flood = thread.signal("noise", ()).await.unwrap_err();
    assert!(flood.to_string().contains("limit of 2 signals"), "{flood}");
    assert!(matches!(thread.signal(" ", ()).await, Err(Error::Input(_))));
    assert!(matches!(
        thread.signal("ci", ()).by("lee").await,
        Err(Error::Forbidden(_))
    ));
    assert_eq!(thread.waits().await.unwrap(), waiting.waits);

    let run = thread.signal("ci", ()).by("kim").await.unwrap().unwrap();
    assert_eq!(run.await.unwrap().text, "done");
}

#[tokio::test(start_paused = true)]
async fn a_signal_that_comes_after_the_deadline_is_kept_for_the_next_wait() {
    let brief = Reply::call("wait_for_signal", json!({"name": "ci", "seconds": 60}));
    let model = Scripted::new()
        .on("lead", brief)
        .on("lead", signal("ci"))
        .on("lead", "done");
    let world = World::new(&model, waiter("lead"));
    let first = world.start().await;
    first.thread("t").ask("go").await.unwrap();
    first.shutdown().await;
    pass(61).await;

    let runtime = world.start().await;
    runtime.thread("t").signal("ci", "late").await.unwrap();
    pass(1).await;

    assert_eq!(
        last_results(&model, "lead"),
        ["No signal `ci` came in time.", "late"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_guardrail_on_results_sees_a_signal() {
    let model = Scripted::new()
        .on("lead", signal("ci"))
        .on("lead", signal("ci"))
        .on("lead", "done");
    let runtime = start(&model, [waiter("lead").middleware(no_secrets())]).await;
    let thread = runtime.thread("t");
    thread.ask("go").await.unwrap();

    for value in ["a secret", "green"] {
        let run = thread.signal("ci", value).await.unwrap();
        run.unwrap().await.unwrap();
    }

    let results = last_results(&model, "lead");
    assert_has(&results[0], "its result is withheld");
    assert_eq!(results[1], "green");
}

#[tokio::test(start_paused = true)]
async fn a_name_with_personal_data_is_refused_on_both_sides() {
    let model = Scripted::new()
        .on("lead", signal("reply of a@example.com"))
        .on("lead", "done");
    let runtime = start(&model, [waiter("lead").middleware(pii())]).await;
    let thread = runtime.thread("t");

    thread.ask("go").await.unwrap();
    let refusal = thread
        .signal("reply of a@example.com", 1)
        .await
        .unwrap_err();

    assert_has(
        &last_results(&model, "lead")[0],
        "a signal's name may hold no data",
    );
    assert_has(refusal, "a signal's name may hold no data");
}

#[tokio::test(start_paused = true)]
async fn erasing_a_user_finds_their_answers_and_signals_but_not_an_operator_s() {
    let model = Scripted::new().always("lead", question("Which?"));
    let runtime = start(&model, [waiter("lead")]).await;
    let mut ids = Vec::new();
    for thread in ["answered", "signalled", "operated"] {
        let mut waiting = runtime.thread(thread).ask("go").await.unwrap();
        ids.push(waiting.waits.remove(0).id);
    }
    let thread = |id| runtime.thread(id);
    thread("answered")
        .answer(&ids[0], "a")
        .by("kim")
        .await
        .unwrap();
    thread("signalled").signal("ci", 1).by("kim").await.unwrap();
    thread("operated")
        .answer(&ids[2], "a")
        .by_operator("kim")
        .await
        .unwrap();

    let erased = runtime.threads().erase_user("kim").await.unwrap();

    assert_eq!(erased.threads, ["answered", "signalled"]);
}
