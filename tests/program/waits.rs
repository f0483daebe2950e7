//! The commands for waits, and a server that is killed while each kind waits.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::project::*;
use crate::server::{Server, calls, says};
use crate::serving::{Served, json_of};

const TEAM: &str = "
    [agents.a]
    tools = ['ask_user', 'sleep', 'wait_for_signal']
    subagents = ['b', 'c']
    approve = ['ask_b']
    reserved = ['ask_c']
    [agents.b]
    [agents.c]";

/// The prompt that makes an obedient model call `tool`.
fn call(tool: &str, arguments: Value) -> String {
    json!([tool, arguments]).to_string()
}

fn question() -> String {
    call(
        "ask_user",
        json!({"question": "Где?\u{1b}[2J\nerror: no", "choices": ["eu", "us"]}),
    )
}

async fn project() -> (Project, Server) {
    let model = obedient_server().await;
    (Project::new(TEAM, &model.url), model)
}

async fn on_thread(project: &Project, command: &str, rest: &[&str]) -> Ran {
    project
        .run(&[&[command, "team.toml", "--thread", "t"], rest].concat())
        .await
}

#[tokio::test]
async fn a_question_is_shown_listed_and_answered() {
    let (project, _model) = project().await;

    on_thread(&project, "run", &[&question()])
        .await
        .gave(3, "")
        .noted("a asks: Где?[2J\n    error: no\n    - eu\n    - us\n  greenroom answer team.toml --thread t ");
    let wait = project.run(&["waits", "--json"]).await.events().remove(0);
    let id = wait["id"].as_str().unwrap();
    let table = project.run(&["waits"]).await.out;
    assert!(
        table.ends_with("question  Где?[2J error: no [\"eu\",\"us\"]\n"),
        "{table}"
    );
    let listed = project.run(&["threads", "list", "--json"]).await.events();
    assert_eq!(listed[0]["waits"][0]["id"], id);

    on_thread(&project, "answer", &[id, "-1"])
        .await
        .gave(2, "")
        .noted("one of: eu, us");
    on_thread(&project, "answer", &["none", "eu"])
        .await
        .gave(2, "")
        .noted(id);
    on_thread(&project, "answer", &[id, "EU"])
        .await
        .gave(0, "eu\n");
    on_thread(&project, "answer", &[id, "us"])
        .await
        .gave(2, "")
        .noted("ended already");
}

#[tokio::test]
async fn a_signal_is_kept_or_carries_the_run_on() {
    let (project, _model) = project().await;
    let wait = call("wait_for_signal", json!({"name": "ci done"}));
    on_thread(&project, "signal", &["ci done"])
        .await
        .gave(2, "")
        .noted("there is no thread");

    on_thread(&project, "run", &[&wait])
        .await
        .gave(3, "")
        .noted("signal team.toml --thread t 'ci done'");
    on_thread(&project, "signal", &["ci done", "{"])
        .await
        .gave(2, "");
    on_thread(&project, "signal", &["ci done", "[1]"])
        .await
        .gave(0, "[1]\n");
    for value in ["2", "3"] {
        on_thread(&project, "signal", &["ci done", value, "--key", "k"])
            .await
            .gave(0, "")
            .noted("is kept");
    }

    on_thread(&project, "run", &[&wait]).await.gave(0, "2\n");
    on_thread(&project, "run", &[&wait]).await.gave(3, "");
}

#[tokio::test]
async fn a_command_stays_for_a_short_timer_and_leaves_a_long_one() {
    let (project, _model) = project().await;
    let sleep = |seconds: f64| call("sleep", json!({"seconds": seconds}));

    let events = on_thread(&project, "run", &[&sleep(1.0), "--json"])
        .await
        .events();
    let count = |kind: &str| events.iter().filter(|event| event["type"] == kind).count();
    assert_eq!(
        ["wait_started", "wait_ended", "run_finished"].map(count),
        [1; 3]
    );
    assert_eq!(events.last().unwrap()["text"], "The time has passed.");

    on_thread(&project, "run", &[&sleep(3600.0)])
        .await
        .gave(3, "")
        .noted("a sleeps for ");
    on_thread(&project, "resume", &[]).await.gave(3, "");
    on_thread(&project, "run", &["Wake up."])
        .await
        .gave(0, "Wake up.\n");
}

#[tokio::test]
async fn ctrl_c_cancels_a_run_that_a_command_stays_for() {
    let (project, _model) = project().await;
    let child = project.spawn(&["run", "team.toml", &call("sleep", json!({"seconds": 59}))]);
    while !project
        .run(&["threads", "list"])
        .await
        .out
        .contains("waiting")
    {}

    let mut kill = tokio::process::Command::new("kill");
    kill.args(["-INT", &child.id().unwrap().to_string()])
        .status()
        .await
        .unwrap();

    Ran::of(child).await.gave(130, "");
    project.run(&["waits"]).await.gave(0, "");
}

#[tokio::test]
async fn chat_asks_a_question_in_place_and_leaves_a_reserved_approval_to_an_operator() {
    let (project, _model) = project().await;
    let reserved = call("ask_c", json!({"question": "?"}));
    let lines = format!("{}\nmars\nUS\n{reserved}\nyes\n", question());

    project
        .pipe(&lines, &["chat", "team.toml"])
        .await
        .gave(3, "us\n")
        .noted("a asks: Где?")
        .noted("it must be one of")
        .noted("an operator has yet to decide")
        .noted("greenroom approve");
}

#[tokio::test]
async fn the_turn_that_a_task_starts_is_shown() {
    let model = Server::start(async |body: Value, _| {
        let messages = body["messages"].to_string();
        if body["tools"].is_null() {
            tokio::time::sleep(Duration::from_millis(500)).await;
            says("Found.")
        } else if messages.contains("Found.") {
            says("It was found.")
        } else if messages.contains("start_b") {
            says("Started.")
        } else {
            calls(&[("start_b", json!({"question": "Look."}))])
        }
    })
    .await;
    let team = "[agents.a]\nbackground = ['b']\nwake_on_tasks = true\n[agents.b]";
    let project = Project::new(team, &model.url);

    for ran in [
        project.run(&["run", "team.toml", "go"]).await,
        project.pipe("go\n", &["chat", "team.toml"]).await,
    ] {
        assert_eq!(ran.code, Some(0), "{ran:?}");
        assert_eq!(ran.out.matches("It was found.\n").count(), 1, "{ran:?}");
    }
}

#[tokio::test]
async fn each_kind_of_wait_outlasts_kill_9() {
    survive_kills(&[]).await;
}

/// `store` has the options that name the store.
pub(crate) async fn survive_kills(store: &[&str]) {
    let (project, model) = project().await;
    let expiring = "\n[agents.d]\ntools = ['sleep']\napprove = ['sleep']\napproval_seconds = 3";
    project.write(
        "team.toml",
        TEAM.replace("[agents.b]", "handoffs = ['d']\n[agents.b]") + expiring,
    );
    let served = Served::start(&project, store).await;
    let post = async |served: &Served, route: &str, body: Value| {
        json_of(served.request(&format!("/v1/threads/{route}?wait=true"), Some(body))).await
    };
    let mut waits = json!({});
    for (thread, agent, prompt) in [
        (
            "approval",
            "a",
            call("ask_b", json!({"question": "approved"})),
        ),
        ("question", "a", question()),
        (
            "signal",
            "a",
            call("wait_for_signal", json!({"name": "ci"})),
        ),
        ("timer", "a", call("sleep", json!({"seconds": 3}))),
        ("deadline", "d", call("sleep", json!({"seconds": 0}))),
    ] {
        let ask = json!({"prompt": prompt, "agent": agent});
        waits[thread] = post(&served, &format!("{thread}/runs"), ask).await["waits"][0].take();
    }
    post(&served, "question/signals/early", json!({"value": "kept"})).await;
    let id = |thread: &str| waits[thread]["id"].as_str().unwrap();

    served.kill().await;
    let due = Duration::from_millis(waits["deadline"]["due"].as_u64().unwrap());
    let downtime = (SystemTime::UNIX_EPOCH + due).duration_since(SystemTime::now());
    tokio::time::sleep(downtime.unwrap_or_default()).await;
    let served = Served::start(&project, store).await;

    let approved = json!({"approved": true});
    let late = post(
        &served,
        &format!("deadline/approvals/{}", id("deadline")),
        approved.clone(),
    )
    .await;
    assert_eq!(late["error"]["type"], "conflict");
    let early = json!({"prompt": call("wait_for_signal", json!({"name": "early"}))});
    for (route, body, answer) in [
        (
            format!("approval/approvals/{}", id("approval")),
            approved,
            "approved",
        ),
        (
            format!("question/waits/{}", id("question")),
            json!({"value": "eu"}),
            "eu",
        ),
        ("signal/signals/ci".into(), json!({"value": 41}), "41"),
        ("question/runs".into(), early, "kept"),
    ] {
        assert_eq!(post(&served, &route, body).await["text"], answer, "{route}");
    }
    for (thread, answer) in [
        ("timer", "The time has passed."),
        ("deadline", "before its deadline"),
    ] {
        let read = async || json_of(served.request(&format!("/v1/threads/{thread}"), None)).await;
        while read().await["status"] != "idle" {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let last = read().await["messages"][3].to_string();
        assert!(last.contains(answer), "{last}");
    }
    let completions = model
        .bodies()
        .into_iter()
        .filter(|body| body["messages"].is_array());
    assert_eq!(completions.count(), 6 * 2 + 1);
}
