//! `greenroom schedules`, and the schedules of a `serve` that is killed.

use std::time::Duration;

use greenroom::testing::Gate;
use serde_json::{Value, json};

use crate::project::*;
use crate::server::{Server, says};
use crate::serving::{Served, json_of};

fn team(cron: &str) -> String {
    format!("[agents.a]\n[schedules.job]\ncron = '{cron}'\nzone = 'Asia/Tokyo'\nprompt = 'Report.'")
}

/// Lets a schedule that is due each second pass a due time.
async fn let_time_pass() {
    tokio::time::sleep(Duration::from_millis(2100)).await;
}

async fn until_schedule(served: &Served, holds: impl Fn(&Value) -> bool) -> Value {
    let waiting = async {
        loop {
            let schedule = json_of(served.request("/v1/schedules", None)).await[0].take();
            if holds(&schedule) {
                return schedule;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let waiting = tokio::time::timeout(Duration::from_mins(1), waiting);
    waiting.await.expect("it hangs")
}

#[tokio::test]
async fn they_are_listed_paused_and_resumed_without_a_model_and_fired_with_one() {
    let model = dutiful_server().await;
    let mut project = Project::new(&team("0 9 * * *"), &model.url);
    let pause = ["schedules", "pause", "team.toml", "job"];
    project.run(&pause).await.gave(2, "").noted("no store at");

    let fired = project
        .run(&["schedules", "fire", "team.toml", "job"])
        .await;
    fired.gave(0, "Report.\n");

    project.env.clear();
    project.run(&pause).await.gave(0, "paused job\n");
    let table = project.run(&["schedules", "list", "team.toml"]).await.out;
    for part in ["job", "0 9 * * *", "Asia/Tokyo", "paused", "answered"] {
        assert!(table.contains(part), "{table}");
    }
    let resume = ["schedules", "resume", "team.toml", "job", "--json"];
    let resumed = &project.run(&resume).await.events()[0];
    assert!(resumed["next"].as_str().unwrap().ends_with("T00:00:00Z"));
    fired.noted(resumed["last"]["thread"].as_str().unwrap());
    let unknown = project
        .run(&["schedules", "pause", "team.toml", "jbo"])
        .await;
    unknown.gave(2, "").noted("there is no schedule `jbo`");
}

#[tokio::test]
async fn check_shows_a_wrong_line_and_knows_a_zone_that_the_machine_lacks() {
    let mut project = Project::new(&team("0 9 * * *"), "");
    // The smallest zone file: a header, one type of local time, and its name.
    let mut utc = [&b"TZif"[..], &[0; 32], &[0, 0, 0, 1, 0, 0, 0, 4], &[0; 6]].concat();
    utc.extend(b"UTC\0");
    std::fs::create_dir(project.path("zones")).unwrap();
    project.write("zones/UTC", utc);
    let zones = project.path("zones").display().to_string();
    project.env.push(("TZDIR", zones));

    let valid = project.run(&["check", "team.toml"]).await;
    project.write("team.toml", team("0 9 31 4 *"));
    let wrong = project.run(&["check", "team.toml"]).await;

    assert_eq!(valid.code, Some(0), "{}", valid.err);
    wrong.gave(2, "").noted("team.toml:3: the cron line");
}

#[tokio::test]
async fn no_command_but_serve_fires_a_due_time() {
    let model = dutiful_server().await;
    let project = Project::new(&team("* * * * * *"), &model.url);
    let commands = [["chat", "team.toml"], ["mcp", "team.toml"]];
    let mut waiting = commands.map(|command| project.spawn_piped(&command));

    let_time_pass().await;
    let ran = project.run(&["run", "team.toml", "Hi."]).await;
    let_time_pass().await;

    ran.gave(0, "Hi.\n");
    for child in &mut waiting {
        assert_eq!(child.try_wait().unwrap(), None);
    }
    let listed = project
        .run(&["schedules", "list", "team.toml", "--json"])
        .await;
    assert_eq!(listed.events()[0]["last"], Value::Null);
}

#[tokio::test]
async fn a_killed_server_loses_no_run_no_due_time_and_no_pause() {
    survive_kills(&[]).await;
}

/// `store` has the options that name the store.
pub(crate) async fn survive_kills(store: &[&str]) {
    let gate = Gate::new();
    let held = gate.clone();
    let model = Server::start(move |_, _| {
        let gate = held.clone();
        async move {
            gate.pass().await;
            says("Done.")
        }
    });
    let model = model.await;
    let project = Project::new(&team("* * * * * *"), &model.url);
    let threads = async || {
        let list = [&["threads", "list", "--json"], store].concat();
        project.run(&list).await.events().len()
    };

    // The run at work is carried on, and holds the missed due times back.
    let served = Served::start(&project, store).await;
    gate.reached(1).await;
    let first = until_schedule(&served, |it| it["skipped"] != 0).await;
    served.kill().await;
    let served = Served::start(&project, store).await;
    gate.reached(2).await;
    let pause = served.request("/v1/schedules/job/pause", Some(json!({})));
    assert_eq!(json_of(pause).await["paused"], true);
    gate.open();
    let ended = until_schedule(&served, |it| it["last"]["status"] == "answered").await;
    assert_eq!(ended["last"]["run"], first["last"]["run"]);

    // The pause holds.
    served.kill().await;
    let served = Served::start(&project, store).await;
    let_time_pass().await;
    assert_eq!(threads().await, 1);
    served.kill().await;

    // Of two due times that pass while no server runs, one fires. No other is due for a day.
    let resume = [&["schedules", "resume", "team.toml", "job"], store].concat();
    project.run(&resume).await.gave(0, "resumed job\n");
    let_time_pass().await;
    let mut now = jiff::Timestamp::now();
    while now.as_second() % 60 == 0 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        now = jiff::Timestamp::now();
    }
    let tokyo = now.as_second() + 9 * 3600;
    let [second, minute, hour] = [tokyo % 60, tokyo / 60 % 60, tokyo / 3600 % 24];
    let cron = format!("{},{second} {minute} {hour} * * *", second - 1);
    project.write("team.toml", team(&cron));
    let replicas = [
        Served::start(&project, store).await,
        Served::start(&project, store).await,
    ];
    let is_new = |it: &Value| it["last"]["run"] != first["last"]["run"];
    let is_done = |it: &Value| is_new(it) && it["last"]["status"] == "answered";
    let late = until_schedule(&replicas[1], is_done).await;
    let due: jiff::Timestamp = late["last"]["due"].as_str().unwrap().parse().unwrap();
    assert_eq!(due.as_second(), now.as_second());
    assert_eq!(threads().await, 2);
}
