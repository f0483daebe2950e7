//! Erasing a user, on any store.

use greenroom::model::{Reply, Request};
use greenroom::store::{Filter, Memory, Sqlite};
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, Error, Store, ToolError, json};

use super::scratch;
use crate::support::*;

/// Erases `kim`, who says "kimword" in every way that there is, and leaves what `lee` said alone.
pub(crate) async fn check_erasing(store: impl Store + Clone) {
    let gate = Gate::new();
    let obey = Step::with(
        |request: &Request| match request.messages.last().unwrap().text() {
            prompt if prompt.starts_with("approve") => calls(&["gated"]),
            prompt if prompt.starts_with("hang") => calls(&["hang"]),
            prompt if prompt.starts_with("delegate") => {
                Reply::call("start_worker", json!({"question": "work"}))
            }
            prompt => Reply::text(format!("You said: {prompt}")),
        },
    );
    let model = Scripted::new().always("a", obey).always("worker", "worked");
    let tools = [
        Counter::default().tool("gated").needs_approval(),
        Counter::default().tool_behind("hang", &gate),
    ];
    let team = builder(
        &model,
        [Agent::new("a")
            .tools(tools)
            .background(Agent::new("worker"))],
    )
    .store(store.clone());
    let runtime = team
        .on_finished(async |_| Err(ToolError::new("later")))
        .start()
        .await
        .unwrap();
    let threads = runtime.threads();
    let ask = |thread: &str, user: &str, verb: &str| {
        runtime
            .thread(thread)
            .ask(format!("{verb} {user}word"))
            .user(user)
    };

    ask("own", "kim", "say").await.unwrap();
    ask("waiting", "kim", "approve").await.unwrap();
    ask("shared by kim", "kim", "say").await.unwrap();
    ask("shared by kim", "lee", "say").share().await.unwrap();
    ask("shared by lee", "lee", "say").await.unwrap();
    ask("shared by lee", "kim", "say").share().await.unwrap();
    ask("reassigned", "kim", "say").await.unwrap();
    ask("reassigned", "lee", "say").reassign().await.unwrap();
    runtime
        .ask("a throw-away kimword")
        .user("kim")
        .await
        .unwrap();
    threads.fork("own", "fork", None).await.unwrap();
    runtime
        .thread("lee's")
        .until_idle()
        .ask("delegate leeword")
        .user("lee")
        .await
        .unwrap();
    ask("lee's", "lee", "say").await.unwrap();
    let read = ask("steered and read", "lee", "approve")
        .await
        .unwrap()
        .approvals
        .remove(0);
    runtime
        .thread("steered and read")
        .steer("kimword")
        .user("kim")
        .share()
        .await
        .unwrap();
    runtime
        .thread("steered and read")
        .approve(&read.id)
        .by("lee")
        .await
        .unwrap();
    let _steered = ask("steered", "lee", "hang").stream();
    let _running = ask("running", "kim", "hang").stream();
    let _queued_behind = ask("queued", "lee", "hang").stream();
    gate.reached(3).await;
    runtime
        .thread("steered")
        .steer("kimword")
        .user("kim")
        .share()
        .await
        .unwrap();
    ask("queued", "kim", "say").share().enqueue().await.unwrap();
    for user in ["kim", "lee"] {
        for key in 0..300 {
            runtime
                .memories()
                .put(
                    &format!("notes/{user}"),
                    &key.to_string(),
                    format!("{user}word"),
                )
                .await
                .unwrap();
        }
    }
    runtime.shutdown().await;
    let listed = async || {
        let threads = threads.list(&Filter::default()).await.unwrap();
        threads
            .into_iter()
            .map(|thread| thread.id)
            .collect::<Vec<_>>()
    };

    assert_eq!(
        threads.erase_user("task-1").await.unwrap().threads,
        [""; 0],
        "a task is no user"
    );
    let claim = store.claim("running").await.unwrap();
    assert!(
        matches!(threads.erase_user("kim").await, Err(Error::Busy { thread, .. }) if thread == "running")
    );
    assert_eq!(listed().await, ["lee's", "running"]);
    assert_eq!(
        runtime.memories().list("notes/kim", "", 999).await.unwrap(),
        []
    );

    runtime
        .memories()
        .put("notes/kim", "late", "kimword")
        .await
        .unwrap();
    store.release("running", claim.epoch, None).await.unwrap();
    let erased = threads.erase_user("kim").await.unwrap();

    assert_eq!(
        (erased.threads, erased.notes),
        (vec!["running".to_owned()], 1)
    );
    assert_eq!(listed().await, ["lee's"]);
    assert_eq!(
        runtime
            .memories()
            .list("notes/lee", "", 999)
            .await
            .unwrap()
            .len(),
        300
    );
    let notices = store.notices("", 999).await.unwrap();
    let notices: String = notices
        .iter()
        .map(|notice| String::from_utf8_lossy(&notice.body))
        .collect();
    assert!(
        notices.contains("leeword") && !notices.contains("kimword"),
        "{notices}"
    );
}

#[tokio::test]
async fn a_user_is_erased_from_memory() {
    check_erasing(Memory::new()).await;
}

#[tokio::test]
async fn a_user_is_erased_from_the_files_of_sqlite() {
    let (folder, path) = scratch();

    check_erasing(Sqlite::open(path).await.unwrap()).await;

    super::files::until_gone(folder.path(), "kim").await;
    assert!(stored(folder.path()).contains("leeword"));
}
