//! Wrong usage, and surroundings that the program must cope with.

mod collectors;
mod dotenv;

use serde_json::json;

use crate::project::*;
use crate::server::{Server, dead_address, refuses};

#[tokio::test]
async fn bad_usage_exits_with_2_and_one_message_before_any_work() {
    let server = dutiful_server().await;
    let project = Project::new(EXPERTS, &server.url);
    project.write("broken.toml", "[agents.a]\nsubagents = ['b']");

    for (args, message) in [
        (&["run", "team.toml", " "][..], "the prompt is empty"),
        (&["run", "team.toml"], "the prompt is empty"),
        (
            &["run", "missing.toml", "hi"],
            "cannot read the team file missing.toml",
        ),
        (&["run", ".", "hi"], "cannot read the team file ."),
        (
            &["run", "broken.toml", "hi"],
            "broken.toml:2: there is no agent `b`",
        ),
        (
            &["check", "broken.toml"],
            "broken.toml:2: there is no agent `b`",
        ),
        (
            &["run", "team.toml", "hi", "--model", "gpt-6-luna"],
            "the model `gpt-6-luna` needs a provider and a name",
        ),
        (
            &["run", "team.toml", "hi", "--context", "{"],
            "invalid value '{' for '--context <JSON>'",
        ),
        (
            &["run", "team.toml", "hi", "--store", "mysql://me:hunter2@db"],
            "a store is the path of a SQLite file",
        ),
        (
            &["threads", "list", "postgres://me:hunter2@db"],
            "unexpected argument 'ADDRESS'",
        ),
        (
            &[
                "run",
                "team.toml",
                "hi",
                "--store",
                "host=db password=hunter2",
            ],
            "a store is the path of a SQLite file",
        ),
        (
            &[
                "run",
                "team.toml",
                "hi",
                "--store",
                "memory",
                "--thread",
                "",
            ],
            "a thread id must be",
        ),
        (
            &["resume", "team.toml", "--store", "memory", "--thread", "t"],
            "thread `t` has no run to resume",
        ),
    ] {
        let ran = project.run(args).await;
        assert_eq!(
            ran.gave(2, "").noted(message).err.matches("error:").count(),
            1
        );
    }
    assert!(server.bodies().is_empty() && !project.path(".greenroom").exists());
}

#[tokio::test]
async fn a_wrong_key_fails_with_advice_and_is_neither_shown_nor_stored() {
    let server = Server::replying(|_, _| {
        refuses(
            401,
            json!({"error": {"message": format!("Incorrect key: {KEY}.")}}),
        )
    })
    .await;
    let project = Project::new(EXPERTS, &server.url);

    let (plain, json) = (
        project.run(&["run", "team.toml", "hi"]).await,
        project.run(&["run", "team.toml", "hi", "--json"]).await,
    );

    plain
        .gave(1, "")
        .noted("HTTP 401 Unauthorized: Incorrect key: [redacted]; check OPENAI_API_KEY\n");
    assert_eq!(
        (json.code, &json.events().pop().unwrap()["status"]),
        (Some(1), &json!("failed"))
    );
    let files = std::fs::read_dir(project.path(".greenroom"))
        .unwrap()
        .filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    let everything = [
        plain.err,
        json.out,
        json.err,
        String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into(),
    ];
    assert!(everything[3].contains("[redacted]") && !everything.concat().contains(KEY));
}

#[tokio::test]
async fn an_unreachable_server_fails_with_advice() {
    let (url, _socket) = dead_address();
    let mut project = Project::new(EXPERTS, &url);
    project.env.push(("OLLAMA_HOST", url));

    let ran = project
        .run(&["run", "team.toml", "hi", "--model", "ollama:m"])
        .await;

    assert_eq!(
        ran.gave(1, "")
            .noted("start the server, or check OLLAMA_HOST")
            .err
            .matches("error: model")
            .count(),
        1
    );
}

#[cfg(unix)]
#[tokio::test]
async fn model_calls_wait_for_file_descriptors_and_spend_no_retry() {
    use tokio::io::{AsyncBufReadExt, BufReader};

    let gate = greenroom::testing::Gate::new();
    let held = gate.clone();
    let server = Server::start(move |body, number| {
        let gate = held.clone();
        async move {
            if number == 0 {
                let questions =
                    (0..100).map(|number| ("ask_x", json!({"question": format!("{number}?")})));
                return crate::server::calls(&Vec::from_iter(questions));
            }
            gate.pass().await;
            dutiful(&body)
        }
    });
    let server = server.await;
    let project = Project::new(
        "providers.openai.retries = 0\n[agents.lead]\nsubagents = ['x']\n[agents.x]",
        &server.url,
    );
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args([
        "-c",
        r#"ulimit -n 40 && exec "$0" run team.toml Go. --store memory"#,
        PROGRAM,
    ]);
    let mut child = project.start(shell);
    drop(child.stdin.take());

    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    while !notes
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .contains("wait, because too many files are open")
    {}
    gate.open();
    while notes.next_line().await.unwrap().is_some() {}

    let answers: String = (0..100).map(|number| format!(" {number}?")).collect();
    Ran::of(child).await.gave(0, &format!("Go.{answers}\n"));
}

#[cfg(feature = "local")]
#[tokio::test]
async fn a_model_that_cannot_be_fetched_says_how_to_use_another() {
    let hub = Server::replying(|_, _| unreachable!("it has no route of the hub's")).await;
    let mut project = Project::new(EXPERTS, "");
    project.env = vec![
        ("HF_ENDPOINT", hub.url.clone()),
        ("GREENROOM_CACHE", "cache".into()),
    ];

    let ran = project.run(&["run", "team.toml", "hi"]).await;

    ran.gave(1, "")
        .noted("model: local:HuggingFaceTB/SmolLM2-1.7B-Instruct")
        .noted("set OPENAI_API_KEY, or run Ollama");
}
