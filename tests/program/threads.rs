use serde_json::json;

use crate::project::*;
use crate::server::{Server, calls, refuses, says};

#[tokio::test]
async fn threads_are_listed_newest_first_and_found_by_title_and_time() {
    let server = dutiful_server().await;
    let project = Project::new("[agents.a]", &server.url);
    let list = async |args: &[&str]| project.run(&[&["threads", "list"], args].concat()).await;
    for (id, prompt) in [
        ("b", "Refund\norder 7"),
        ("c", "查询订单"),
        ("a", "My orders"),
    ] {
        project
            .run(&["run", "team.toml", prompt, "--thread", id])
            .await;
    }

    for (args, expected) in [
        (&[][..], "acb"),
        (&["--after", "a", "--limit", "1"], "c"),
        (&["--text", "ORDER"], "ab"),
        (&["--text", "订单"], "c"),
        (&["--since", "1h", "--before", "2999-01-01"], "acb"),
        (&["--before", "1h"], ""),
        (&["--since", "2999-01-01T00:00:00Z"], ""),
        (&["--order", "id", "--after", "aa"], "bc"),
    ] {
        let listed = list(&[args, &["--json"]].concat()).await.events();
        let ids = listed.iter().map(|it| it["thread"].as_str().unwrap());
        assert_eq!(ids.collect::<String>(), expected, "{args:?}");
    }
    let table = list(&["--text", "refund"]).await.out;
    let [header, row] = table.lines().collect::<Vec<_>>().try_into().unwrap();
    assert!(row.starts_with("b       idle    a      -     "), "{table}");
    assert_eq!(&row[header.find("TITLE").unwrap()..], "Refund order 7");
    list(&["--after", "gone"])
        .await
        .gave(2, "")
        .noted("--order id");
    list(&["--since", "soon"])
        .await
        .gave(2, "")
        .noted("such as 7d");
    list(&["--order", "id", "--text", "x"])
        .await
        .gave(2, "")
        .noted("cannot be used with");
}

#[tokio::test]
async fn threads_are_listed_shown_forked_transferred_deleted_and_pruned() {
    let server = dutiful_server().await;
    let project = Project::new("[agents.a]\n[agents.b]", &server.url);
    let threads = async |args: &[&str]| project.run(&[&["threads"], args].concat()).await;
    threads(&["list"]).await.gave(0, "");
    threads(&["list", "--store", "typo.db"])
        .await
        .gave(2, "")
        .noted("there is no store at typo.db");
    assert!(!project.path(".greenroom").exists() && !project.path("typo.db").exists());
    for prompt in ["one", "two"] {
        project
            .run(&["run", "team.toml", prompt, "--thread", "t", "--user", "u"])
            .await;
    }

    threads(&["fork", "t", "--at", "3", "--to", "copy"])
        .await
        .gave(0, "copy\n");
    threads(&["transfer", "copy", "c", "--team", "team.toml"])
        .await
        .gave(2, "")
        .noted("the team has: a, b");
    threads(&["transfer", "copy", "b"])
        .await
        .gave(0, "b owns copy\n");
    threads(&["show", "copy"]).await.gave(
        0,
        "owner: b\nstate: {}\n\n[2] user (u)\n    one\n\n[3] a\n    one\n",
    );
    project
        .run(&["run", "team.toml", "three", "--thread", "copy"])
        .await
        .gave(0, "one three\n")
        .noted("b answered");

    let page = threads(&["list", "--limit", "1"]).await;
    assert!(
        page.noted("--after copy")
            .out
            .starts_with("THREAD  STATUS  OWNER  USER  AGE")
    );
    let listed = threads(&[
        "list", "--json", "--owner", "a", "--user", "u", "--status", "idle",
    ])
    .await
    .events();
    assert_eq!(
        listed
            .iter()
            .map(|thread| &thread["thread"])
            .collect::<Vec<_>>(),
        ["t"]
    );
    assert_eq!(
        threads(&["export", "t"]).await.events()[0]["messages"][3]["content"],
        json!([{"text": "one two"}])
    );

    threads(&["delete", "t"]).await.gave(0, "deleted t\n");
    threads(&["show", "t"])
        .await
        .gave(2, "")
        .noted("there is no thread `t`");
    threads(&["prune", "--older-than", "1d"])
        .await
        .gave(0, "threads deleted: 0\n");
    threads(&["prune", "--older-than", "0s"])
        .await
        .gave(0, "threads deleted: 1\n");
}

#[tokio::test]
async fn the_program_waits_for_background_tasks_and_reports_their_approvals() {
    let server = Server::replying(|body, _| {
        let messages = body["messages"].as_array().unwrap();
        match (messages[0]["content"].as_str().unwrap(), messages.len()) {
            ("lead", 2) => calls(&[("start_worker", json!({"question": "work"}))]),
            ("lead", 4) => says("started"),
            ("lead", _) => says(messages[5]["content"].as_str().unwrap()),
            _ => dutiful(body),
        }
    })
    .await;
    let team = "[agents.lead]\ninstructions = 'lead'\nbackground = \
                ['worker']\n[agents.worker]\nsubagents = ['dear']\napprove = \
                ['ask_dear']\n[agents.dear]";
    let project = Project::new(team, &server.url);

    project
        .run(&["run", "team.toml", "go", "--thread", "t", "--user", "u"])
        .await
        .gave(3, "started\n")
        .noted("worker waits to call ask_dear");

    let [pending] = &project.run(&["approvals", "--json"]).await.events()[..] else {
        panic!()
    };
    assert_eq!(
        json!([pending["thread"], pending["user"], pending["path"]]),
        json!(["t", "u", ["lead", "worker"]])
    );
    assert!(
        project
            .run(&["approvals"])
            .await
            .out
            .ends_with("lead/worker  ask_dear  {\"question\":\"ask_dear\"}\n")
    );
    let last = project
        .run(&[
            "approve",
            "team.toml",
            "--thread",
            "t",
            pending["id"].as_str().unwrap(),
            "--json",
        ])
        .await
        .events()
        .pop()
        .unwrap();
    assert_eq!(
        json!([
            last["status"],
            last["usage"]["model_calls"],
            last["approvals"]
        ]),
        json!(["answered", 5, []])
    );

    project.run(&["approvals"]).await.gave(0, "");
    let told = "[task-1 (start_worker) has finished]\nwork ask_dear\n";
    project
        .run(&["run", "team.toml", "news?", "--thread", "t"])
        .await
        .gave(0, told);
}

#[tokio::test]
async fn chat_asks_about_what_an_earlier_process_left_pending() {
    let server = dutiful_server().await;
    let project = Project::new(
        "[agents.a]\nsubagents = ['b']\napprove = ['ask_b']\n[agents.b]",
        &server.url,
    );
    project
        .pipe("hi\n", &["chat", "team.toml", "--thread", "t"])
        .await
        .gave(3, "")
        .noted("greenroom approve team.toml --thread t ");

    project
        .pipe("yes\n", &["chat", "team.toml", "--thread", "t"])
        .await
        .gave(0, "hi ask_b\n");
}

#[tokio::test]
async fn one_command_erases_a_user_from_the_files_and_every_command_leaves_all_in_the_main_one() {
    let server = dutiful_server().await;
    let project = Project::new("[agents.a]", &server.url);
    let main_file = || {
        String::from_utf8_lossy(&std::fs::read(project.path(".greenroom/store.db")).unwrap())
            .into_owned()
    };
    project
        .run(&["threads", "erase", "--user", "kim"])
        .await
        .gave(2, "")
        .noted("there is no store");
    for user in ["kim", "lee"] {
        project
            .run(&[
                "run",
                "team.toml",
                &format!("said by {user}"),
                "--thread",
                user,
                "--user",
                user,
            ])
            .await;
        assert!(main_file().contains(&format!("said by {user}")));
        assert!(!project.path(".greenroom/store.db-wal").exists());
    }

    project
        .run(&["threads", "erase", "--user", "kim"])
        .await
        .gave(0, "threads deleted: 1\nnotes deleted: 0\n");

    assert!(!main_file().contains("said by kim") && main_file().contains("said by lee"));
    assert!(!project.path(".greenroom/store.db-wal").exists());
    let again = project
        .run(&["threads", "erase", "--user", "kim", "--json"])
        .await;
    assert_eq!(again.events(), [json!({"threads": [], "notes": 0})]);
    project
        .run(&["threads", "erase", "--user", " "])
        .await
        .gave(2, "")
        .noted("a user id must be not blank");
    assert!(!project.path(".greenroom/store.db-wal").exists());
}

#[tokio::test]
async fn show_has_the_subagents_the_model_calls_and_what_each_was_sent() {
    let server = Server::replying(|_, number| match number {
        0 => calls(&[("ask_b", json!({"question": "Почему?"}))]),
        1 => says("Потому.\u{1b}[31m"),
        _ => says("Done."),
    })
    .await;
    let team = "[agents.a]\nsubagents = ['b']\n[agents.b]\ninstructions = 'Be brief.'";
    let project = Project::new(team, &server.url);
    project
        .run(&["run", "team.toml", "Go.", "--thread", "t"])
        .await;
    let show = async |args: &[&str]| {
        project
            .run(&[&["threads", "show", "t"], args].concat())
            .await
    };

    let all = show(&["--subagents"]).await.out;
    let (_, history) = all.split_once("\n== a/b (").unwrap();
    assert!(history.contains("\nuser\n    Почему?\n\nb\n    Потому.") && !all.contains('\u{1b}'));
    let json = show(&["--subagents", "--json"]).await.events();
    assert_eq!(
        json[0]["subagents"][0]["messages"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    let table = show(&["--calls"]).await.out;
    let row: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!(row[1..4], ["a/b", "10", "2"]);
    let sent = show(&["--sent", row[0]]).await.out;
    let start = "agent: a/b\n\ninstructions\n    Be brief.\n\nuser\n    Почему?\n\nreply of b\n";
    assert!(sent.starts_with(start), "{sent}");
    assert!(show(&["--sent", "3"]).await.out.contains("\ntool ask_b\n"));
    show(&["--sent", "1"])
        .await
        .gave(2, "")
        .noted("no model call at position 1");
}

#[tokio::test]
async fn a_failed_run_names_its_failed_subagents_and_is_listed_until_it_is_resumed() {
    let server = Server::replying(|body, number| match number {
        0 => calls(&[("ask_x", json!({"question": "Well?"}))]),
        1 | 2 => refuses(401, json!({"error": {"message": "The key was revoked."}})),
        3 => says("x!"),
        _ => dutiful(body),
    })
    .await;
    let project = Project::new("agents.lead.subagents = ['x']\nagents.x = {}", &server.url);
    let failed = async || {
        let args = ["threads", "list", "--json", "--status", "failed"];
        project.run(&args).await.events()
    };

    project
        .run(&["run", "team.toml", "go", "--thread", "t"])
        .await
        .gave(1, "")
        .noted("warning: a subagent failed")
        .noted("failed subagents: lead/x");

    assert_eq!(failed().await[0]["thread"], "t");
    let resumed = project.run(&["resume", "team.toml", "--thread", "t"]).await;
    assert!(!resumed.gave(0, "go x!\n").err.contains("failed"));
    assert_eq!(failed().await.len(), 0);
}
