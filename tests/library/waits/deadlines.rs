use greenroom::{Error, EventKind, ToolError};

use super::*;

fn needs_operator() -> World {
    let send = Tool::new("send", "Sends.", || async { Ok::<_, ToolError>("sent") });
    let send = send.reserved_for_operator().approval_timeout(secs(900));
    let model = Scripted::new()
        .on("lead", calls(&["send"]))
        .on("lead", "first")
        .on("lead", "second");
    World::new(&model, Agent::new("lead").tool(send))
}

const EXPIRED: &str = "!Not run: nobody approved this call before its deadline.";

#[tokio::test(start_paused = true)]
async fn an_approval_expires_and_the_model_is_told_why() {
    let world = needs_operator();
    let runtime = world.start().await;
    let due = world.clock.now() + secs(900);

    let waiting = runtime.thread("t").ask("go").await.unwrap();
    assert_eq!(
        (kinds(&waiting), waiting.approvals[0].due),
        (vec!["approval"], Some(due))
    );
    pass(900).await;

    assert_eq!(last_results(&world.model, "lead"), [EXPIRED]);
    let events = runtime.threads().events("t", 0).await.unwrap();
    assert!(events.iter().any(|event| matches!(
        event.kind,
        EventKind::ApprovalDecided {
            approved: false,
            expired: true,
            ..
        }
    )));
}

#[tokio::test(start_paused = true)]
async fn an_overdue_approval_cannot_be_given_after_downtime_and_blocks_no_message() {
    let world = needs_operator();
    let first = world.start().await;
    let id = first
        .thread("t")
        .ask("go")
        .await
        .unwrap()
        .waits
        .remove(0)
        .id;
    first.shutdown().await;
    pass(901).await;
    let thread = world.start().await.thread("t");

    let late = thread.approve(&id).by_operator("kim").await.unwrap_err();

    assert!(
        matches!(&late, Error::Conflict(why) if why.contains("expired")),
        "{late}"
    );
    assert_eq!(thread.ask("and now?").await.unwrap().text, "second");
    assert_eq!(last_results(&world.model, "lead"), [EXPIRED]);
}

#[tokio::test(start_paused = true)]
async fn a_question_expires() {
    let model = Scripted::new()
        .on("lead", question("Region?"))
        .on("lead", "done");
    let world = World::new(&model, waiter("lead").question_timeout(secs(60)));
    let runtime = world.start().await;

    runtime.ask("go").await.unwrap();
    pass(60).await;

    assert_eq!(last_results(&model, "lead"), ["No answer came in time."]);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_of_centuries_keeps_the_runtime_from_starting() {
    let lead = waiter("lead").question_timeout(Duration::MAX);

    let refusal = builder(&Scripted::new(), [lead]).start().await.unwrap_err();

    assert!(refusal.to_string().contains("longest wait"), "{refusal}");
}
