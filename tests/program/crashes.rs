//! The program is killed, or its disk lets it down.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use greenroom::testing::Gate;
use serde_json::Value;
use tokio::process::Command;

use crate::project::*;
use crate::server::Server;

const NESTED: &str = "
    limits = { recoveries = 100 }
    [agents.lead]
    instructions = 'lead'
    subagents = ['a', 'middle']
    handoffs = ['closer']
    [agents.middle]
    instructions = 'middle'
    subagents = ['b', 'c']
    [agents.a]
    instructions = 'a'
    [agents.b]
    instructions = 'b'
    [agents.c]
    instructions = 'c'
    [agents.closer]
    instructions = 'closer'";

const ANSWER: &str =
    "go ask_a ask_middle ask_b ask_c Transferred from lead to closer, who carries on from here.\n";
const RUN: &[&str] = &["run", "team.toml", "go", "--thread", "t", "--key", "k"];

fn agent(body: &Value) -> String {
    body["messages"][0]["content"].as_str().unwrap().to_owned()
}

/// Holds the calls of `held` back until `gate` opens.
async fn holding(held: &'static str, gate: &Gate) -> Server {
    let gate = gate.clone();
    Server::start(move |body, _| {
        let gate = gate.clone();
        async move {
            if agent(&body) == held {
                gate.pass().await;
            }
            dutiful(&body)
        }
    })
    .await
}

/// The model calls whose replies are in the journal, as the agent's name and the number of its
/// call.
async fn committed(project: &Project) -> HashSet<(String, usize)> {
    let mut calls = HashSet::new();
    let export = project
        .run(&["threads", "export", "t"])
        .await
        .events()
        .pop()
        .unwrap_or_default();
    for event in export["events"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|event| event["type"] == "model_replied")
    {
        let agent = event["agent"].as_str().unwrap();
        assert!(calls.insert((agent.into(), 0)) || calls.insert((agent.into(), 1)));
    }
    calls
}

#[tokio::test]
async fn after_kill_9_in_a_fan_out_resume_repeats_only_the_call_in_flight() {
    let gate = Gate::new();
    let server = holding("c", &gate).await;
    let project = Project::new(NESTED, &server.url);
    let mut child = project.spawn(RUN);
    gate.reached(1).await;
    while committed(&project).await.len() < 4 {}

    let busy = project
        .run(&["run", "team.toml", "me too", "--thread", "t"])
        .await;
    busy.gave(1, "")
        .noted("thread `t` is busy with another run");
    assert!(
        project
            .run(&["threads", "list"])
            .await
            .out
            .contains("running")
    );
    child.kill().await.unwrap();
    gate.open();

    assert!(
        project
            .run(&["threads", "list"])
            .await
            .out
            .contains("interrupted")
    );
    project
        .run(&["resume", "team.toml", "--thread", "t"])
        .await
        .gave(0, ANSWER);
    project
        .run(&["resume", "team.toml", "--thread", "t"])
        .await
        .gave(0, ANSWER);
    assert_eq!(
        server.bodies()[5..].iter().map(agent).collect::<Vec<_>>(),
        ["c", "middle", "closer"]
    );
}

#[tokio::test]
async fn after_kill_9_a_new_message_is_taken() {
    let gate = Gate::new();
    let server = holding("c", &gate).await;
    let project = Project::new(NESTED, &server.url);
    let mut child = project.spawn(RUN);
    gate.reached(1).await;
    child.kill().await.unwrap();
    gate.open();

    let ran = project
        .run(&["run", "team.toml", "hello", "--thread", "t"])
        .await;

    assert!(
        ran.code == Some(0)
            && ran.out.contains("a new message superseded the run")
            && ran.out.contains(" hello "),
        "{ran:?}"
    );
}

pub(crate) fn dice(seed: impl Hash, sides: u64) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() % sides
}

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_at_random_moments_loses_nothing_and_repeats_nothing_committed() {
    let mut interruptions = 0;
    for seed in 0..12 {
        let (arrivals, tempo) = (Gate::new(), move |number| {
            Duration::from_millis(dice((seed, "reply", number), 15))
        });
        arrivals.open();
        let counted = arrivals.clone();
        let server = Server::start(move |body, number| {
            let counted = counted.clone();
            async move {
                counted.pass().await;
                tokio::time::sleep(tempo(number)).await;
                dutiful(&body)
            }
        })
        .await;
        let project = Project::new(NESTED, &server.url);
        for life in 0..=4 {
            let (done, sent) = (committed(&project).await, server.bodies().len());
            let mut child = project.spawn(RUN);
            // Counted from one of its requests or from its start, so that the moments spread on any
            // machine.
            let moment = async {
                arrivals
                    .reached(sent + dice((seed, "request", life), 4) as usize)
                    .await;
                tokio::time::sleep(Duration::from_micros(dice((seed, "delay", life), 20_000)))
                    .await;
            };
            tokio::select! {
                () = moment, if life < 4 => child.kill().await.unwrap(),
                _ = child.wait() => {}
            }
            let ran = Ran::of(child).await;
            if ran.code.is_some() {
                ran.gave(0, ANSWER);
            }
            interruptions += usize::from(ran.code.is_none() && server.bodies().len() > sent);
            for body in &server.bodies()[sent..] {
                let is_second =
                    agent(body) == "middle" && body["messages"].as_array().unwrap().len() > 2;
                assert!(
                    !done.contains(&(agent(body), is_second.into())),
                    "seed {seed} repeated {body}"
                );
            }
        }
        assert_eq!(committed(&project).await.len(), 7);
    }
    assert!(
        interruptions >= 12,
        "only {interruptions} kills came in the middle of a run"
    );
}

#[tokio::test]
async fn a_full_disk_is_a_clear_error_and_what_was_stored_is_kept() {
    let server = dutiful_server().await;
    let project = Project::new("[agents.a]", &server.url);
    project
        .run(&["run", "team.toml", "one", "--thread", "t"])
        .await
        .gave(0, "one\n");
    project.write("long.txt", "x".repeat(4 << 20));

    // With the signal ignored, a write past the limit on file size fails as one to a full disk
    // does.
    let mut limited = Command::new("/bin/sh");
    limited.args([
        "-c",
        r#"trap '' XFSZ; ulimit -f 2048; exec "$0" run team.toml --thread t < long.txt"#,
        PROGRAM,
    ]);

    Ran::of(project.start(limited))
        .await
        .gave(1, "")
        .noted("the store failed: ")
        .noted("is the disk full?");
    assert_eq!(server.bodies().len(), 1);
    project
        .run(&["run", "team.toml", "two", "--thread", "t"])
        .await
        .gave(0, "one two\n");
}

#[tokio::test]
async fn a_read_only_folder_is_a_clear_error_and_changes_nothing() {
    let server = dutiful_server().await;
    let project = Project::new("[agents.a]", &server.url);
    project
        .run(&[
            "run",
            "team.toml",
            "one",
            "--thread",
            "t",
            "--store",
            "kept/store.db",
        ])
        .await
        .gave(0, "one\n");
    let permit = |file: &str, mode| {
        std::fs::set_permissions(project.path(file), PermissionsExt::from_mode(mode)).unwrap()
    };
    // A copy that anyone can run, since permissions do not bind root.
    let copied = Command::new("cp")
        .args([PROGRAM.as_ref(), project.path("greenroom").as_os_str()])
        .status()
        .await;
    assert!(copied.unwrap().success());
    permit(".", 0o755);
    permit("kept/store.db", 0o444);
    permit("kept", 0o555);
    let before = std::fs::read(project.path("kept/store.db")).unwrap();

    for store in ["kept/store.db", "kept/new.db", "kept/folder/new.db"] {
        let mut command = Command::new(project.path("greenroom"));
        command.args(["run", "team.toml", "two", "--thread", "t", "--store", store]);
        if project.path("team.toml").metadata().unwrap().uid() == 0 {
            command.uid(65534).gid(65534);
        }
        Ran::of(project.start(command))
            .await
            .gave(1, "")
            .noted(&format!("cannot open {store}: "))
            .noted("writable");
    }

    assert_eq!(
        std::fs::read(project.path("kept/store.db")).unwrap(),
        before
    );
    permit("kept", 0o755);
}
