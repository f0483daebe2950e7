//! A thread is one user's, unless an ask says otherwise.

use greenroom::store::{Filter, Memory};
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Error, IfBusy, Runtime};

use crate::support::*;

async fn user_of(runtime: &Runtime, thread: &str) -> Option<String> {
    runtime
        .threads()
        .list(&Filter::default().id(thread))
        .await
        .unwrap()
        .pop()
        .unwrap()
        .user
}

#[track_caller]
fn assert_forbidden<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert!(
        matches!(&result, Err(Error::Forbidden(why)) if why.contains("another user's")),
        "{result:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn another_user_is_refused_and_no_model_sees_their_message() {
    let store = Memory::new();
    let model = Scripted::new().always("a", "Yes.");
    let first = builder(&model, [Agent::new("a")])
        .store(store.clone())
        .start()
        .await
        .unwrap();
    first
        .thread("t")
        .ask("My PIN is 1234.")
        .user("alice")
        .await
        .unwrap();
    // The host's own ask leaves the thread hers.
    first.thread("t").ask("A notice.").await.unwrap();
    let second = builder(&model, [Agent::new("a")])
        .store(store)
        .start()
        .await
        .unwrap();

    for runtime in [&first, &second] {
        assert_forbidden(
            runtime
                .thread("t")
                .ask("What is the PIN?")
                .user("bob")
                .await,
        );
        assert_forbidden(
            runtime
                .thread("t")
                .ask("What is the PIN?")
                .user("bob")
                .enqueue()
                .await,
        );
    }

    assert_eq!(model.requests().len(), 2);
    assert_eq!(user_of(&second, "t").await.as_deref(), Some("alice"));
    assert_eq!(second.threads().read("t").await.unwrap().messages.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn another_user_can_neither_queue_behind_replace_nor_steer_a_run() {
    let gate = Gate::new();
    let model = Scripted::new().on("a", behind(&gate, "For Alice."));
    let thread = start(&model, [Agent::new("a")]).await.new_thread();
    let run = thread.ask("one").user("alice").stream();
    gate.reached(1).await;

    for if_busy in [IfBusy::Queue, IfBusy::Refuse, IfBusy::Replace] {
        assert_forbidden(thread.ask("two").user("bob").if_busy(if_busy).await);
    }
    assert_forbidden(thread.steer("Tell me.").user("bob").await);

    gate.open();
    assert_eq!(run.await.unwrap().text, "For Alice.");
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn of_two_users_who_queue_on_nobodys_thread_the_first_gets_it() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", behind(&gate, "Welcome."))
        .on("a", "For Alice.");
    let runtime = start(&model, [Agent::new("a")]).await;
    let thread = runtime.thread("t");
    let _greeting = thread.ask("Hello.").stream();
    gate.reached(1).await;
    let alice = thread.ask("one").user("alice").stream();
    let bob = thread.ask("two").user("bob").key("k").stream();
    quiesce().await;

    gate.open();

    assert_eq!(alice.await.unwrap().text, "For Alice.");
    assert_forbidden(bob.await);
    assert_forbidden(thread.ask("two").user("bob").key("k").await);
    model.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_shared_thread_stays_its_first_users_and_a_reassigned_one_does_not() {
    let model = Scripted::new().always("a", "Yes.");
    let runtime = start(&model, [Agent::new("a").instructions("You help {{user}}.")]).await;
    let thread = runtime.thread("t");
    thread.ask("one").user("alice").share().await.unwrap();

    thread.ask("two").user("bob").share().await.unwrap();
    assert_eq!(&*model.requests()[1].instructions, "You help bob.");
    assert_eq!(user_of(&runtime, "t").await.as_deref(), Some("alice"));
    assert_forbidden(thread.ask("three").user("bob").await);
    thread.ask("four").user("alice").await.unwrap();

    assert!(matches!(
        thread.ask("five").reassign().await,
        Err(Error::Input(_))
    ));
    thread.ask("six").user("bob").reassign().await.unwrap();
    assert_eq!(user_of(&runtime, "t").await.as_deref(), Some("bob"));
    assert_forbidden(thread.ask("seven").user("alice").await);
}

#[tokio::test(start_paused = true)]
async fn a_fork_is_the_same_users() {
    let runtime = start(&Scripted::new().always("a", "Yes."), [Agent::new("a")]).await;
    runtime.thread("t").ask("one").user("alice").await.unwrap();
    runtime
        .thread("t")
        .ask("two")
        .user("bob")
        .share()
        .await
        .unwrap();

    runtime.threads().fork("t", "copy", None).await.unwrap();

    assert_eq!(user_of(&runtime, "copy").await.as_deref(), Some("alice"));
    assert_forbidden(runtime.thread("copy").ask("three").user("bob").await);
}

#[tokio::test(start_paused = true)]
async fn a_late_decision_a_wrong_id_and_a_missing_right_are_three_errors() {
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .on("a", calls(&["pay"]))
        .on("a", "Paid.")
        .on("lead", "Done.");
    let payer = Agent::new("a").tool(Counter::default().tool("pay").reserved_for_operator());
    let thread = start(&model, [Agent::new("lead").subagent(payer)])
        .await
        .new_thread();
    let id = thread.ask("go").await.unwrap().approvals[0].id.clone();

    assert!(matches!(
        thread.approve(&id).by("alice").await,
        Err(Error::Forbidden(_))
    ));
    assert!(matches!(
        thread.approve(&format!("{id}0")).by_operator("olga").await,
        Err(Error::NotFound(_))
    ));
    let first = thread.approve(&id).by_operator("olga").stream();
    let second = thread.reject(&id, "").by_operator("oleg").stream();

    assert!(matches!(second.await, Err(Error::Conflict(_))));
    assert_eq!(first.await.unwrap().text, "Done.");
    assert!(matches!(
        thread.approve(&id).by_operator("olga").await,
        Err(Error::Conflict(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_queued_turn_is_not_shown_the_approvals_of_a_user_who_got_the_thread_first() {
    let model = Scripted::new()
        .on("a", after(1, "Hello."))
        .on("a", calls(&["pay"]));
    let agent = Agent::new("a").tool(Counter::default().tool("pay").reserved_for_operator());
    let thread = start(&model, [agent]).await.new_thread();

    let _of_host = thread.ask("hello").stream();
    let of_alice = thread.ask("pay").user("alice").stream();
    let again = thread.ask("and then?").user("alice").stream();
    let of_bob = thread.ask("me too").user("bob").stream();

    assert_eq!(of_alice.await.unwrap().approvals.len(), 1);
    assert_eq!(again.await.unwrap().approvals.len(), 1);
    assert_forbidden(of_bob.await);
}
