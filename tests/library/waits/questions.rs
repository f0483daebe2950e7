use greenroom::middleware::{Halt, Middleware};
use greenroom::{Context, Error, EventKind, Status, WaitEnd, async_trait};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_subagent_s_question_holds_no_actor_and_is_answered_after_a_restart() {
    let model = Scripted::new()
        .on("lead", asks(&["expert"]))
        .on("expert", question("Какой регион?"))
        .on("expert", "eu it is")
        .on("lead", "done");
    let world = World::new(&model, Agent::new("lead").subagent(waiter("expert")));
    let runtime = world.start().await;

    let waiting = runtime.thread("t").ask("go").await.unwrap();
    quiesce().await;

    assert_eq!(waiting.status, Status::Waiting);
    let id = &waiting.waits[0].id;
    assert_eq!(
        json!(waiting.waits),
        json!([{"id": id, "agent": "expert", "path": ["lead", "expert"], "kind": "question",
                "question": "Какой регион?", "choices": []}])
    );
    assert!(waiting.approvals.is_empty());
    assert!(runtime.actors().is_empty());

    runtime.shutdown().await;
    let runtime = world.start().await;
    assert_eq!(
        runtime.threads().waits().await.unwrap()[0].wait,
        waiting.waits[0]
    );
    let mut run = runtime.thread("t").answer(id, "eu").by("kim").stream();
    let ended = events(&mut run)
        .await
        .into_iter()
        .find_map(|event| match event.kind {
            EventKind::WaitEnded { id, end, by, .. } => Some((id, end, by)),
            _ => None,
        });

    assert_eq!(
        ended,
        Some((id.clone(), WaitEnd::Answered, Some("kim".into())))
    );
    assert_eq!(run.await.unwrap().text, "done");
    assert_eq!(last_results(&model, "expert"), ["eu"]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_answer_is_refused_and_the_question_stays() {
    let choices = json!({"question": "Where?", "choices": ["Москва", "東京"]});
    let model = Scripted::new()
        .on("lead", Reply::call("ask_user", choices))
        .on("lead", "done");
    let runtime = start(&model, [waiter("lead")]).await;
    let thread = runtime.thread("t");
    let waiting = thread.ask("go").user("kim").await.unwrap();
    let id = &waiting.waits[0].id;

    for wrong in [
        json!("Paris"),
        json!(" "),
        json!(7),
        json!(null),
        json!(["東京"]),
    ] {
        let refusal = thread.answer(id, &wrong).await.unwrap_err();
        assert!(matches!(refusal, Error::Input(_)), "{wrong}: {refusal}");
    }
    let typed = thread.ask("Paris").user("kim").await.unwrap_err();
    assert!(
        typed.to_string().contains("one of: Москва, 東京"),
        "{typed}"
    );
    assert!(matches!(thread.approve(id).await, Err(Error::Input(_))));
    assert!(matches!(
        thread.answer(id, "東京").by("lee").await,
        Err(Error::Forbidden(_))
    ));
    assert!(matches!(
        thread.answer("ab.1.w1", "東京").await,
        Err(Error::NotFound(_))
    ));
    assert_eq!(thread.waits().await.unwrap(), waiting.waits);

    thread
        .answer(id, " москва\n")
        .by_operator("lee")
        .await
        .unwrap();

    assert_eq!(last_results(&model, "lead"), ["Москва"]);
    assert!(matches!(
        thread.answer(id, "東京").await,
        Err(Error::Conflict(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_typed_answer_is_checked_and_may_come_as_text() {
    let model = Scripted::new()
        .on(
            "lead",
            Reply::call("ask_count", json!({"question": "How many?"})),
        )
        .on("lead", "done");
    let lead = Agent::new("lead").tool(Tool::ask_user_for::<u8>("ask_count", "Ask for a count."));
    let runtime = start(&model, [lead]).await;
    let thread = runtime.thread("t");
    let id = thread.ask("go").await.unwrap().waits.remove(0).id;

    assert!(matches!(
        thread.answer(&id, "many").await,
        Err(Error::Input(_))
    ));
    assert!(matches!(
        thread.answer(&id, 300).await,
        Err(Error::Input(_))
    ));
    thread.ask("12").await.unwrap();

    assert_eq!(last_results(&model, "lead"), ["12"]);
}

#[tokio::test(start_paused = true)]
async fn a_question_can_be_declined_or_cancelled() {
    let model = Scripted::new()
        .on("lead", question("A?"))
        .on("lead", question("B?"))
        .on("lead", "done");
    let runtime = start(&model, [waiter("lead")]).await;
    let thread = runtime.thread("t");

    let first = thread.ask("go").await.unwrap();
    let second = thread.reject(&first.waits[0].id, "No idea.").await.unwrap();
    thread.cancel_call(&second.waits[0].id).await.unwrap();

    assert_eq!(
        last_results(&model, "lead"),
        [
            "!The person declined to answer. The reason: No idea.",
            "!The call was interrupted because a person cancelled it, and has no result."
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_background_task_asks_after_its_run_has_ended() {
    let model = Scripted::new()
        .on(
            "lead",
            Reply::call("start_expert", json!({"question": "go"})),
        )
        .on("lead", "started")
        .on("expert", after(1, question("Which?")))
        .on("expert", "ok");
    let runtime = start(&model, [Agent::new("lead").background(waiter("expert"))]).await;
    let thread = runtime.thread("t").until_idle();

    let waiting = thread.ask("go").await.unwrap();
    assert_eq!(
        (&waiting.status, kinds(&waiting)),
        (&Status::Waiting, vec!["question"])
    );
    thread.answer(&waiting.waits[0].id, "this").await.unwrap();

    assert_eq!(last_results(&model, "expert"), ["this"]);
}

struct NoPoems;

#[async_trait]
impl Middleware for NoPoems {
    async fn before_run(&self, _: &Context, prompt: String) -> Result<String, Halt> {
        if prompt.contains("poem") {
            return Err(Halt::stop("no_poems", "Only prose."));
        }
        Ok(prompt)
    }
}

#[tokio::test(start_paused = true)]
async fn answers_and_signals_for_a_subagent_pass_the_owner_s_policies() {
    let model = Scripted::new()
        .on("lead", asks(&["expert"]))
        .on("expert", question("Whose?"))
        .on("expert", question("And?"))
        .on("expert", signal("mail"))
        .on("expert", "ok")
        .on("lead", "done");
    let lead = Agent::new("lead")
        .middleware(NoPoems)
        .middleware(pii())
        .subagent(waiter("expert"));
    let runtime = start(&model, [lead]).await;
    let thread = runtime.thread("t");
    let id = thread.ask("go").await.unwrap().waits.remove(0).id;

    let blocked = thread.answer(&id, "a poem").await.unwrap_err();
    assert!(blocked.to_string().contains("Only prose."), "{blocked}");
    assert_eq!(thread.ask("a poem").await.unwrap().text, "Only prose.");
    thread
        .signal("mail", json!({"from": "c@example.com"}))
        .await
        .unwrap();
    thread.answer(&id, "a@example.com").await.unwrap();
    assert_eq!(thread.ask("b@example.com").await.unwrap().text, "done");

    assert_eq!(last_results(&model, "expert").len(), 3);
    let export = runtime.threads().export("t").await.unwrap().to_string();
    assert!(!export.contains("@example.com"), "{export}");
}
