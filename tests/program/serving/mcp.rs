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
