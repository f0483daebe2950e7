use serde_json::json;

use crate::project::*;

#[tokio::test]
async fn a_team_is_measured_on_its_model_and_on_a_recording() {
    let server = dutiful_server().await;
    let mut project = Project::new(EXPERTS, &server.url);
    let bench = ["bench", "team.toml", "hi"];

    let live = ["--runs", "3", "--concurrency", "8", "--record", "run.jsonl"];
    let ran = project.run(&[&bench[..], &live].concat()).await;

    assert_eq!(ran.code, Some(0), "{}", ran.err);
    assert!(
        ran.out.starts_with("runs     3 of 3 answered, 3 at once\n"),
        "{}",
        ran.out
    );
    assert!(ran.out.contains("in 5.0 model calls"), "{}", ran.out);
    assert_eq!(server.bodies().len(), 15);

    project.env.clear();
    let replayed = [
        "--replay",
        "run.jsonl",
        "--delay",
        "50ms",
        "--runs",
        "4",
        "--json",
    ];
    let report = &project
        .run(&[&bench[..], &replayed].concat())
        .await
        .events()[0];

    assert_eq!(
        [&report["answered"], &report["model_calls"]],
        [&json!(4), &json!(20)]
    );
    // These bounds hold on a machine of any speed: three calls follow each other, of five in all.
    assert!(
        report["latency_ms"]["p50"].as_f64().unwrap() >= 150.0,
        "{report}"
    );
    assert!(report["in_turn_ms"].as_f64().unwrap() >= 250.0, "{report}");
    assert!(
        report["peak_memory_bytes"].as_u64().unwrap() > 1 << 20,
        "{report}"
    );
    assert_eq!(server.bodies().len(), 15);
    assert_eq!(project.run(&["threads", "list", "--json"]).await.out, "");

    let other = ["bench", "team.toml", "other", "--replay", "run.jsonl"];
    let ran = project.run(&other).await;
    ran.gave(1, "")
        .noted("no run was answered")
        .noted("no such call of `lead`");
}

#[tokio::test]
async fn a_team_that_waits_is_asked_once_and_leaves_no_wait_behind() {
    let server = dutiful_server().await;
    let team = "[agents.a]\nsubagents = ['b']\napprove = ['ask_b']\n[agents.b]\ndescription = 'B.'";
    let project = Project::new(team, &server.url);

    let ran = project.run(&["bench", "team.toml", "hi"]).await;

    ran.gave(3, "").noted("no run was answered: it waits");
    assert_eq!(server.bodies().len(), 1);
    assert_eq!(project.run(&["waits", "--json"]).await.out, "");
}

#[tokio::test]
async fn bad_options_are_refused_before_any_call() {
    let server = dutiful_server().await;
    let project = Project::new(EXPERTS, &server.url);
    for (option, value, fault) in [
        ("--runs", "0", "--runs"),
        ("--concurrency", "0", "--concurrency"),
        ("--delay", "1s", "--replay"),
        ("--delay", "soon", "--delay"),
    ] {
        let ran = project
            .run(&["bench", "team.toml", "hi", option, value])
            .await;
        ran.gave(2, "").noted(fault);
    }
    assert!(server.bodies().is_empty());
}
