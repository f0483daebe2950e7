//! `greenroom mcp`.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::project::*;

struct Client {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    /// The parameters of each notification so far.
    notified: Vec<Value>,
}

impl Client {
    async fn start(project: &Project, args: &[&str]) -> Self {
        let mut child = project.spawn_piped(&[&["mcp"], args].concat());
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut client = Self {
            child,
            output,
            notified: Vec::new(),
        };
        let info = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info});
        client.request("initialize", hello).await;
        client
    }

    async fn request(&mut self, method: &str, params: Value) -> Value {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{message}\n").as_bytes())
            .await
            .unwrap();
        loop {
            let mut message: Value =
                serde_json::from_str(&self.output.next_line().await.unwrap().unwrap()).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
            self.notified.push(message["params"].take());
        }
    }

    async fn ask(&mut self, thread: &str) -> String {
        let call = json!({"name": "ask_a", "arguments": {"question": "hi", "thread": thread}});
        self.request("tools/call", call).await["content"][0]["text"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

#[tokio::test]
async fn for_one_user_it_refuses_anothers_thread() {
    let server = dutiful_server().await;
    let project = Project::new("[agents.a]", &server.url);
    project
        .run(&[
            "run",
            "team.toml",
            "secret",
            "--thread",
            "kims",
            "--user",
            "kim",
        ])
        .await
        .gave(0, "secret\n");
    let mut client = Client::start(&project, &["team.toml", "--user", "lee"]).await;

    assert!(
        client
            .ask("kims")
            .await
            .starts_with("that thread is not this user's")
    );
    assert_eq!(client.ask("lees").await, "hi");
}

#[tokio::test]
async fn its_store_and_its_env_are_beside_the_team_file_and_not_in_the_clients_folder() {
    let server = dutiful_server().await;
    let home = Project::new("[agents.a]", "");
    home.write(
        ".env",
        format!("OPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={}", server.url),
    );
    let mut elsewhere = Project::new("", "");
    elsewhere.env.clear();
    elsewhere.write(".env", "GREENROOM_MODEL=nobody:nothing");
    let team = home.path("team.toml");
    let team = team.to_str().unwrap();

    assert_eq!(
        Client::start(&elsewhere, &[team]).await.ask("t").await,
        "hi"
    );

    assert!(home.run(&["threads", "show", "t"]).await.out.contains("hi"));
    assert!(home.path(".greenroom/.gitignore").exists() && !elsewhere.path(".greenroom").exists());
    Client::start(&elsewhere, &[team, "--store", ".greenroom/store.db"]).await;
    assert!(elsewhere.path(".greenroom/store.db").exists());
}

#[tokio::test]
async fn a_client_that_asks_for_progress_hears_of_each_step() {
    let server = dutiful_server().await;
    let project = Project::new("[agents.a]\nsubagents = ['b']\n[agents.b]", &server.url);
    let mut client = Client::start(&project, &["team.toml"]).await;
    client.ask("unwatched").await;
    assert_eq!(client.notified, [] as [Value; 0]);

    let call =
        json!({"name": "ask_a", "arguments": {"question": "hi"}, "_meta": {"progressToken": "p"}});
    client.request("tools/call", call).await;

    for (index, step) in client.notified.iter().enumerate() {
        assert!(
            step["progressToken"] == "p" && step["progress"].as_f64() == Some(index as f64 + 1.0),
            "{step}"
        );
    }
    let steps: Vec<_> = client
        .notified
        .iter()
        .map(|step| step["message"].as_str().unwrap())
        .collect();
    for step in [
        "a: started",
        "a: replied",
        r#"a: calls ask_b {"question":"ask_b"}"#,
        "a/b: answered",
    ] {
        assert!(steps.contains(&step), "{steps:?}");
    }
}

impl Client {
    /// The result's text, with `!` before an error.
    async fn call(&mut self, arguments: Value) -> String {
        let meta = json!({"progressToken": "p"});
        let call = json!({"name": "ask_a", "arguments": arguments, "_meta": meta});
        let result = self.request("tools/call", call).await;
        let mark = if result["isError"] == true { "!" } else { "" };
        format!("{mark}{}", result["content"][0]["text"].as_str().unwrap())
    }

    async fn have_it_call(&mut self, tool: &str, arguments: Value) -> String {
        let prompt = json!([tool, arguments]).to_string();
        self.call(json!({"question": prompt})).await
    }
}

#[tokio::test]
async fn a_tools_progress_is_passed_on_and_shown_in_a_log() {
    let server = obedient_server().await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/scripted_server.py");
    let team =
        format!("[agents.a]\ntools = ['s']\n[mcp.s]\ncommand = 'python3'\nargs = ['{script}']");
    let project = Project::new(&team, &server.url);
    let tools = json!({"tools": [{"name": "say", "inputSchema": {"type": "object"}}]});
    project.write("list.json", tools.to_string());
    let arguments = json!({"progress": [{"progress": 1, "total": 2, "message": "rea\u{7}ding"}]});
    let mut client = Client::start(&project, &["team.toml"]).await;

    client.have_it_call("s_say", arguments.clone()).await;
    let prompt = json!(["s_say", arguments]).to_string();
    let run = project.run(&["run", "team.toml", &prompt]).await;

    let told = |step: &Value| step["message"] == "a: 1/2 reading";
    assert!(client.notified.iter().any(told), "{:?}", client.notified);
    run.noted("a: 1/2 reading\n");
}

#[tokio::test]
async fn the_caller_answers_a_question_stays_for_a_short_timer_and_is_told_of_other_waits() {
    let server = obedient_server().await;
    let team = "[agents.a]\ntools = ['ask_user', 'sleep', 'wait_for_signal']";
    let project = Project::new(team, &server.url);
    let mut client = Client::start(&project, &["team.toml", "--user", "kim"]).await;

    let slept = client.have_it_call("sleep", json!({"seconds": 0.3})).await;
    assert_eq!(slept, "The time has passed.");
    let threads = project.run(&["threads", "list", "--json"]).await;
    assert!(!threads.out.contains("kim"), "{}", threads.out);

    let question = json!({"question": "Which?", "choices": ["eu", "us"]});
    let asked = client.have_it_call("ask_user", question).await;
    assert!(asked.starts_with("Which?\n["), "{asked}");
    assert!(asked.ends_with(r#"one of ["eu","us"].]"#), "{asked}");
    let place = &asked[asked.find('{').unwrap()..=asked.find('}').unwrap()];
    let mut answer: Value = serde_json::from_str(place).unwrap();
    answer["question"] = "mars".into();
    assert!(client.call(answer.clone()).await.starts_with('!'));
    answer["question"] = "EU".into();
    assert_eq!(client.call(answer).await, "eu");

    let long = client.have_it_call("sleep", json!({"seconds": 999})).await;
    assert!(
        long.starts_with("!The run waits for a timer, for at"),
        "{long}"
    );
    let prompt = json!(["wait_for_signal", {"name": "ci"}]).to_string();
    let signal = client
        .call(json!({"question": prompt, "thread": "t"}))
        .await;
    assert!(
        signal.starts_with("!The run waits for the signal `ci`"),
        "{signal}"
    );
}
