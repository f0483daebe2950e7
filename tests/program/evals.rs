//! `eval` and `threads case`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::project::{Project, Ran, obedient_server};
use crate::server::{Server, refuses, says};

const PLAIN: &str = "[agents.a]";
const WRITER: &str = "files = { root = 'work', writable = true }\nagents.a.tools = ['files']";
const EVAL: [&str; 3] = ["eval", "team.toml", "cases.toml"];

/// Cases that each expect their own prompt back.
fn echoes(prompts: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let case = |it| format!("[[cases]]\nname = '{it}'\nprompt = '{it}'\nexpect.equals = '{it}'\n");
    prompts.into_iter().map(case).collect()
}

fn prompt(body: &Value) -> Option<String> {
    Some(
        body["messages"].as_array()?.last()?["content"]
            .as_str()?
            .into(),
    )
}

fn prompts(server: &Server) -> Vec<String> {
    let bodies = server.received().into_iter();
    let bodies = bodies.filter_map(|it| serde_json::from_str(&it.body).ok());
    bodies.filter_map(|body| prompt(&body)).collect()
}

async fn eval(project: &Project, options: &[&str]) -> Ran {
    project.run(&[&EVAL, options].concat()).await
}

async fn moody_server() -> Server {
    Server::replying(|body, _| match prompt(body).as_deref() {
        Some("wrong") => says("no\u{1b}[2J"),
        Some("refused") | None => refuses(400, json!({"error": {"message": "Not today."}})),
        Some(prompt) => says(prompt),
    })
    .await
}

#[tokio::test]
async fn the_exit_code_and_the_last_line_say_how_many_passed() {
    let server = moody_server().await;
    let project = Project::new(PLAIN, &server.url);
    project.write("cases.toml", echoes(["right", "wrong", "refused"]));

    let ran = eval(
        &project,
        &["--json", "--report", "r.json", "--report", "r.xml"],
    )
    .await;

    assert_eq!(ran.code, Some(5), "{}", ran.err);
    let last = ran.events().pop().unwrap();
    let fields = ["type", "cases", "passed", "failed", "errors"].map(|key| &last[key]);
    assert_eq!(json!(fields), json!(["eval_finished", 3, 1, 1, 1]));
    assert!(
        std::fs::read_to_string(project.path("r.xml"))
            .unwrap()
            .contains("Not today")
    );
    assert!(!project.path(".greenroom/store.db").exists());

    let thread = ran.events()[1]["trials"][0]["thread"]
        .as_str()
        .unwrap()
        .to_owned();
    let command = ["threads", "show", &thread, "--store", ".greenroom/evals.db"];
    ran.noted(&command.join(" "));
    assert!(project.run(&command).await.out.contains("wrong"));

    for (share, code) in [("0.33", 0), ("0.34", 5), ("90", 2)] {
        assert_eq!(
            eval(&project, &["--min-pass", share]).await.code,
            Some(code)
        );
    }
    let options = [
        "--only",
        "right",
        "--faults",
        "--repeat",
        "2",
        "--baseline",
        "r.json",
    ];
    let ran = eval(&project, &options).await;
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    for part in [
        "no result differs",
        "gone: wrong, refused",
        "1 of 1 cases passed all 2",
    ] {
        assert!(ran.out.contains(part), "{}", ran.out);
    }
}

#[tokio::test]
async fn bad_input_costs_no_model_call_and_leaves_no_file() {
    let server = moody_server().await;
    let project = Project::new(PLAIN, &server.url);
    project.write("cases.toml", echoes(["a"]) + "expect.calls = ['pay']");

    eval(&project, &[])
        .await
        .gave(2, "")
        .noted("cases.toml:5: the team has no tool `pay`");
    assert!(!project.path(".greenroom").exists());

    project.write("cases.toml", echoes(["a"]));
    for (options, problem) in [
        (
            ["--baseline", "missing.json"],
            "cannot read the report missing.json",
        ),
        (["--baseline", "team.toml"], "no JSON report"),
        (["--report", "./cases.toml"], "would overwrite"),
        (["--report", "."], "cannot write the report"),
        (["--only", "b"], "no case's name contains `b`"),
        (["--judge", "nobody:x"], "nobody"),
        (["--repeat", "0"], "--repeat"),
    ] {
        eval(&project, &options).await.gave(2, "").noted(problem);
    }
    assert_eq!(prompts(&server), [""; 0]);
}

#[tokio::test]
async fn an_eval_that_is_killed_goes_on_where_it_stopped() {
    let hung = Arc::new(AtomicUsize::new(0));
    let hangs = hung.clone();
    let server = Server::start(move |body, _| {
        let prompt = prompt(&body).unwrap_or_default();
        let is_hung = prompt == "c" && hangs.fetch_add(1, Ordering::SeqCst).is_multiple_of(2);
        async move {
            if is_hung {
                std::future::pending::<()>().await;
            }
            says(&prompt)
        }
    })
    .await;
    let project = Project::new(PLAIN, &server.url);
    project.write("cases.toml", echoes(["a", "b", "c", "d"]));
    let serial = ["--concurrency", "1"];
    let kill_in_third_case = async || {
        let before = hung.load(Ordering::SeqCst);
        let mut child = project.spawn(&[&EVAL[..], &serial].concat());
        while hung.load(Ordering::SeqCst) == before {
            assert!(child.try_wait().unwrap().is_none());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        child.kill().await.unwrap();
    };

    kill_in_third_case().await;
    let recording = eval(&project, &["--record", "calls.jsonl"]).await;
    recording.gave(2, "").noted("add --fresh");
    let ran = eval(&project, &serial).await;
    assert!(
        ran.noted("2 trials are from before")
            .out
            .contains("4 of 4 cases passed")
    );
    assert_eq!(prompts(&server).concat(), "abccd");

    // A team that has changed since is scored anew.
    kill_in_third_case().await;
    project.write("team.toml", "agents.a.instructions = 'Be brief.'");
    eval(&project, &serial).await;
    assert_eq!(prompts(&server).concat(), "abccd abc abcd".replace(' ', ""));
}

#[tokio::test]
async fn cases_run_at_once_within_the_providers_limit() {
    let counts = Arc::new([0, 0].map(AtomicUsize::new));
    let seen = counts.clone();
    let server = Server::start(move |body, _| {
        let counts = seen.clone();
        async move {
            let Some(prompt) = prompt(&body) else {
                return refuses(404, Value::Null);
            };
            let [now, most] = &*counts;
            most.fetch_max(now.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            // No call ends until three have been in flight together.
            while most.load(Ordering::SeqCst) < 3 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            now.fetch_sub(1, Ordering::SeqCst);
            says(&prompt)
        }
    })
    .await;
    let project = Project::new("providers.openai.in_flight = 3\n[agents.a]", &server.url);
    project.write("cases.toml", echoes(0..20));

    let ran = eval(&project, &[]).await;

    assert_eq!(ran.noted("20 of 20 trials, 20 passed").code, Some(0));
    assert_eq!(counts[1].load(Ordering::SeqCst), 3);
}

#[tokio::test]
async fn a_thread_becomes_a_case_whose_tools_run_only_if_the_file_says_so() {
    let server = obedient_server().await;
    let project = Project::new(WRITER, &server.url);
    std::fs::create_dir(project.path("work")).unwrap();
    let write = json!(["files_write", {"path": "a.txt", "text": "тест\u{202e}"}]).to_string();
    let ran = project
        .run(&["run", "team.toml", "--thread", "t", &write])
        .await;
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    std::fs::remove_file(project.path("work/a.txt")).unwrap();

    let case = project.run(&["threads", "case", "t"]).await.out;
    project.write("cases.toml", &case);
    project.write(
        "cases.jsonl",
        project.run(&["threads", "case", "t", "--json"]).await.out,
    );
    for file in ["cases.toml", "cases.jsonl"] {
        let replayed = project.run(&["eval", "team.toml", file, "--json"]).await;
        assert_eq!(
            replayed.events()[0]["trials"][0]["text"],
            ran.out.trim(),
            "{case}"
        );
        assert_eq!(replayed.code, Some(0));
    }
    let lines = case.lines().filter(|line| !line.starts_with("results."));
    let without_results = lines.collect::<Vec<_>>().join("\n");
    project.write("cases.toml", &without_results);
    assert!(
        eval(&project, &[])
            .await
            .out
            .contains("`files_write` did not run")
    );
    assert!(!project.path("work/a.txt").exists());

    project.write(
        "cases.toml",
        format!("real_tools = ['files']{without_results}"),
    );
    eval(&project, &[])
        .await
        .gave(2, "")
        .noted("write `files_*`");
    project.write(
        "cases.toml",
        format!("real_tools = ['files_*']{without_results}"),
    );
    assert_eq!(eval(&project, &[]).await.code, Some(0));
    assert_eq!(
        std::fs::read_to_string(project.path("work/a.txt")).unwrap(),
        "тест\u{202e}"
    );
    assert_eq!(
        project
            .run(&["threads", "list", "--json"])
            .await
            .events()
            .len(),
        1
    );
}

#[tokio::test]
async fn an_eval_runs_where_it_can_keep_nothing() {
    let server = moody_server().await;
    let project = Project::new(PLAIN, &server.url);
    project.write("cases.toml", echoes(["wrong"]));
    // Unlike a folder without permissions, this stops root too.
    project.write(".greenroom", "");

    let ran = eval(&project, &[]).await;

    assert_eq!(ran.noted("no progress and no thread is kept").code, Some(5));
    assert!(!ran.err.contains("threads show"));
}
