//! Work in a folder: the shell, scripts, `--root` and the shipped teams.

use std::collections::HashSet;
use std::fs::{self, File};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::crashes::dice;
use crate::project::*;
use crate::server::{Server, calls, says};
use crate::serving::Served;

const SHELL: &str = "files = { root = '.', writable = true }\n[agents.a]\ntools = ['shell']\n";

fn call(tool: &str, arguments: Value) -> String {
    json!([tool, arguments]).to_string()
}

fn command(line: &str) -> String {
    call("shell", json!({"command": line}))
}

/// A project that finds the machine's programs.
fn with_path(team: &str, url: &str) -> Project {
    let mut project = Project::new(team, url);
    project.env.push(("PATH", std::env::var("PATH").unwrap()));
    project
}

/// The id of the one approval that is pending.
async fn approval(project: &Project) -> String {
    let listed = project.run(&["approvals", "--json"]).await.events();
    listed[0]["id"].as_str().unwrap().into()
}

fn last_text(body: &Value) -> &str {
    let last = body["messages"].as_array().unwrap().last().unwrap();
    last["content"].as_str().unwrap()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn without_a_sandbox_nothing_runs_unless_the_file_says_unconfined() {
    let server = obedient_server().await;
    let project = Project::new(SHELL, &server.url);
    let run = ["run", "team.toml", &command("echo ran$OPENAI_API_KEY")];

    let refused = project.run(&run).await;
    let checked = project.run(&["check", "team.toml"]).await;

    refused.gave(2, "").noted("apt install bubblewrap");
    assert_eq!(checked.noted("apt install bubblewrap").code, Some(0));
    assert!(server.received().is_empty());
    project.write("team.toml", format!("{SHELL}[shell]\nunconfined = true"));
    let ran = project.run(&run).await;
    ran.gave(0, "ran\n").noted("the shell is `unconfined`");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn confined_a_command_sees_no_key_store_or_team_file() {
    let server = obedient_server().await;
    let team = format!("{SHELL}[shell]\nenv = {{ CI = '1', NPM_TOKEN = '${{NPM}}' }}");
    let project = with_path(&team, &server.url);
    project.write(".env", "NPM=npm-0123456789");
    let look = command("cat .env team.toml .greenroom/* /proc/*/environ; env");

    let ran = project.run(&["run", "team.toml", &look]).await;

    assert!(
        ran.out.contains("CI=1\n") && ran.out.contains("NPM_TOKEN=[secret]"),
        "{ran:?}"
    );
    for hidden in [KEY, "npm-0123456789", "[agents.a]", "SQLite"] {
        assert!(
            !ran.out.contains(hidden) && !ran.err.contains(hidden),
            "{ran:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn confined_or_not_a_commands_processes_end_with_the_program_and_it_is_not_run_again() {
    for (table, start) in [("", "setsid"), ("[shell]\nunconfined = true", "")] {
        let server = obedient_server().await;
        let project = with_path(&format!("{SHELL}{table}"), &server.url);
        let line = format!("exec 9>lock; flock 9; {start} sleep 600 & echo >> runs; sleep 600");
        let mut child = project.spawn(&["run", "team.toml", &command(&line), "--thread", "t"]);
        while !fs::read(project.path("runs")).is_ok_and(|runs| runs == b"\n") {
            assert!(child.try_wait().unwrap().is_none());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }

        child.kill().await.unwrap();

        let lock = File::open(project.path("lock")).unwrap();
        let released = tokio::task::spawn_blocking(move || lock.lock().unwrap());
        let released = tokio::time::timeout(Duration::from_secs(30), released);
        released.await.unwrap().unwrap();
        let resumed = project.run(&["resume", "team.toml", "--thread", "t"]).await;
        assert!(resumed.out.contains("unknown"), "{resumed:?}");
        assert_eq!(fs::read(project.path("runs")).unwrap(), b"\n");
    }
}

/// The models of `review.toml`, which do as their instructions say.
fn reviewing(body: &Value) -> axum::response::Response {
    let instructions = body["messages"][0]["content"].as_str().unwrap();
    let step = body["messages"].as_array().unwrap().len() / 2;
    let last = last_text(body);
    if instructions.starts_with("Read the file") {
        return match last.strip_prefix("Review ") {
            Some(task) => calls(&[("files_read", json!({"path": task.split(". ").next()}))]),
            None if last.contains("$1 - $2") => says("BUG at 1: it subtracts"),
            None => says("OK"),
        };
    }
    if instructions.starts_with("Find out") {
        return match step {
            1 => calls(&[(
                "shell",
                json!({"command": "{ echo >> add.sh; } 2>/dev/null; sh test.sh"}),
            )]),
            _ => says(last),
        };
    }
    match step {
        1 => {
            let (_, code) = instructions.split_once("LINES\" };").unwrap();
            let (code, _) = code.split_once("2. Ask").unwrap();
            let changed = last.lines().filter_map(|line| line.strip_prefix("+++ b/"));
            let changes = Value::from_iter(changed.map(|path| (path, "line 1")));
            calls(&[(
                "script",
                json!({"code": format!("const changes = {changes};{code}")}),
            )])
        }
        2 => calls(&[("ask_tester", json!({"question": "Test."}))]),
        3 => calls(&[(
            "files_edit",
            json!({"path": "add.sh", "old": "-", "new": "+"}),
        )]),
        _ => {
            let results = [3, 5].map(|at| body["messages"][at]["content"].as_str().unwrap());
            says(&results.join("\n"))
        }
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn confined_the_review_team_fans_out_runs_the_tests_and_asks_before_a_fix() {
    let server = Server::replying(|body, _| reviewing(body)).await;
    let project = with_path("", &server.url);
    fs::create_dir(project.path("repo")).unwrap();
    project.write("repo/add.sh", "echo $(($1 - $2))");
    project.write("repo/test.sh", "echo 2 and 2 is $(sh add.sh 2 2); exit 1");
    project
        .run(&["init", "review.toml", "--template", "review"])
        .await
        .gave(0, "");
    let diff = "+++ b/add.sh\n+++ b/test.sh\n";
    let run = [
        "run",
        "review.toml",
        "--root",
        "repo",
        "--thread",
        "t",
        "Review this",
    ];

    let waiting = project.pipe(diff, &run).await;

    waiting.gave(3, "").noted("files_edit");
    let added = || fs::read_to_string(project.path("repo/add.sh")).unwrap();
    assert_eq!(added(), "echo $(($1 - $2))");
    let id = approval(&project).await;
    let approved = project
        .run(&["approve", "review.toml", "--thread", "t", &id])
        .await;
    approved.gave(
        0,
        "[\"add.sh: BUG at 1: it subtracts\"]\nError: 2 and 2 is 0\n[Exit code 1.]\n",
    );
    assert_eq!(added(), "echo $(($1 + $2))");
}

#[tokio::test]
async fn root_points_a_team_at_another_folder_and_a_thread_keeps_it() {
    let server = obedient_server().await;
    let team = "files = { root = 'missing', writable = true }
        agents.a = { tools = ['files'], approve = ['files_write'] }";
    let project = Project::new(team, &server.url);
    fs::create_dir(project.path("{{user}} 名")).unwrap();
    let write = call("files_write", json!({"path": "a", "text": "a\n\tb\u{1b}"}));
    let run = |root| ["run", "team.toml", &write, "--thread", "t", "--root", root];

    project
        .run(&run("nowhere"))
        .await
        .gave(2, "")
        .noted("the root nowhere is no folder");
    project
        .run(&run("{{user}} 名"))
        .await
        .gave(3, "")
        .noted("\"(below)\"}\n    \"text\":\n    | a\n    | \tb\\u001b\n");
    let id = approval(&project).await;
    let approved = project
        .run(&["approve", "team.toml", "--thread", "t", &id])
        .await;

    assert_eq!(approved.code, Some(0), "{approved:?}");
    assert_eq!(
        fs::read(project.path("{{user}} 名/a")).unwrap(),
        b"a\n\tb\x1b"
    );
}

#[tokio::test]
async fn a_fork_keeps_the_root_and_a_server_with_another_writes_nothing() {
    let server = obedient_server().await;
    let team = "files = { root = '.', writable = true }\nagents.a = { tools = ['files'] }";
    let project = Project::new(team, &server.url);
    fs::create_dir(project.path("repo")).unwrap();
    let write = |path| call("files_write", json!({"path": path, "text": "x"}));
    let begin = [
        "run",
        "team.toml",
        "hello",
        "--thread",
        "t",
        "--root",
        "repo",
    ];
    project.run(&begin).await.gave(0, "hello\n");

    project
        .run(&["threads", "fork", "t", "--to", "f"])
        .await
        .gave(0, "f\n");
    project
        .run(&["run", "team.toml", &write("forked"), "--thread", "f"])
        .await;
    assert!(project.path("repo/forked").exists());

    for (options, is_its_root) in [(&[][..], false), (&["--root", "repo"], true)] {
        let served = Served::start(&project, options).await;
        let body = json!({"prompt": write("served")});
        let request = served.request("/v1/threads/t/runs?wait=true", Some(body));
        let answer = request.send().await.unwrap().text().await.unwrap();

        assert_eq!(answer.contains("another --root"), !is_its_root, "{answer}");
        assert_eq!(project.path("repo/served").exists(), is_its_root);
        assert!(!project.path("served").exists());
    }
}

#[tokio::test]
async fn each_shipped_team_is_a_template_that_is_valid_where_it_is_written() {
    let project = Project::new("", "");
    let shipped = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/teams")).unwrap();
    let names = shipped.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names =
        Vec::from_iter(names.filter_map(|name| Some(name.strip_suffix(".toml")?.to_owned())));
    assert!(names.contains(&"review".into()));
    for name in names {
        let path = format!("{name}/team.toml");
        let init = ["init", &path, "--template", &name];

        let written = project.run(&init).await;

        written
            .gave(0, "")
            .noted("Try:\n  ")
            .noted(&format!(" {path}"));
        assert!(!written.err.contains("examples/"), "{written:?}");
        let checked = project.run(&["check", &path]).await;
        assert_eq!(checked.code, Some(0), "{checked:?}");
        project.run(&init).await.gave(2, "").noted("exists already");
    }
}

const FAN_OUT: &str = "
    const paths = Array.from({length: 200}, (_, n) => `file ${n} of ${Date.now()} ${Math.random()}`);
    const order = [];
    const review = async question => order.push(await tools.ask_reviewer({question}));
    await Promise.all(paths.slice(0, 150).map(review));
    await tools.files_write({path: 'report', text: order.join('\\n')});
    const reported = order.join('\\n');
    await Promise.all(paths.slice(150).map(review));
    await tools.ask_reviewer({question: reported});
    return order.length;";

/// What the reviewers have answered, as far as the journal has it.
async fn committed_reviews(project: &Project) -> HashSet<String> {
    let export = project
        .run(&["threads", "export", "t"])
        .await
        .events()
        .pop();
    let export = export.unwrap_or_default();
    let events = export["events"].as_array().into_iter().flatten();
    let replies = events.filter(|it| it["type"] == "text" && it["agent"] == "reviewer");
    replies
        .map(|it| it["text"].as_str().unwrap().into())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_over_200_subagents_outlives_sigkill_and_an_approval_and_repeats_no_finished_call()
{
    let team = "limits = { recoveries = 100 }
        files = { root = '.', writable = true }
        agents.lead = { tools = ['script', 'files_write'], subagents = ['reviewer'], approve = ['files_write'], idempotent = ['files_write'] }
        agents.reviewer = {}";
    let prompt = call("script", json!({"code": FAN_OUT}));
    let mut interruptions = 0;
    for seed in 0..3 {
        let (counter, mut replies) = watch::channel(0);
        let server = Server::start(move |body, number| {
            let counter = counter.clone();
            async move {
                tokio::time::sleep(Duration::from_millis(dice((seed, number), 300))).await;
                counter.send_modify(|replies| *replies += 1);
                obedient(&body)
            }
        })
        .await;
        let project = Project::new(team, &server.url);
        let run = ["run", "team.toml", &prompt, "--thread", "t", "--key", "k"];
        let mut pending: Option<String> = None;
        for life in 0.. {
            let done = committed_reviews(&project).await;
            let sent = server.bodies().len();
            let mut child = match pending.take() {
                Some(id) => project.spawn(&["approve", "team.toml", "--thread", "t", &id]),
                None => project.spawn(&run),
            };
            let last_reply = *replies.borrow() + 1 + dice((seed, life), 60);
            let moment = async {
                replies
                    .wait_for(|count| *count >= last_reply)
                    .await
                    .unwrap();
                tokio::time::sleep(Duration::from_millis(dice((life, seed), 30))).await;
            };
            tokio::select! {
                () = moment, if life < 8 => child.kill().await.unwrap(),
                _ = child.wait() => {}
            }
            let ran = Ran::of(child).await;
            for body in &server.bodies()[sent..] {
                assert!(
                    !done.contains(last_text(body)),
                    "seed {seed} repeated {body}"
                );
            }
            match ran.code {
                None => interruptions += 1,
                Some(3) => pending = Some(approval(&project).await),
                Some(_) => {
                    ran.gave(0, "200\n");
                    break;
                }
            }
        }
        let reviews = committed_reviews(&project).await;
        assert_eq!(reviews.len(), 201);
        assert!(reviews.contains(&fs::read_to_string(project.path("report")).unwrap()));
    }
    assert!(interruptions >= 9, "only {interruptions} kills");
}
