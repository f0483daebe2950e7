//! `serve`, and the export of traces.

use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use greenroom::testing::Gate;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::project::*;
use crate::server::{Server, calls, dead_address, says};

pub(crate) struct Served {
    child: Child,
    client: reqwest::Client,
    pub(crate) url: String,
}

impl Served {
    pub(crate) async fn start(project: &Project, args: &[&str]) -> Self {
        let mut child = project.spawn(&[&["serve", "team.toml", "--listen", "127.0.0.1:0"], args].concat());
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        while let Some(line) = lines.next_line().await.unwrap() {
            if let Some(url) = line.strip_prefix("listening on ") {
                tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
                return Self { child, client: reqwest::Client::builder().no_proxy().build().unwrap(), url: url.into() };
            }
        }
        panic!("it did not listen");
    }

    pub(crate) fn request(&self, path: &str, body: Option<Value>) -> reqwest::RequestBuilder {
        let (client, url) = (&self.client, format!("{}{path}", self.url));
        body.map_or(client.get(&url), |body| {
            client.post(&url).header("content-type", "application/json").body(body.to_string())
        })
    }

    pub(crate) fn process(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub(crate) async fn terminate(mut self) -> Option<i32> {
        Command::new("kill").arg(self.process().to_string()).status().await.unwrap();
        self.child.wait().await.unwrap().code()
    }
}

pub(crate) async fn json_of(request: reqwest::RequestBuilder) -> Value {
    serde_json::from_slice(&request.send().await.unwrap().bytes().await.unwrap()).unwrap_or_default()
}

#[tokio::test]
async fn another_address_than_loopback_needs_a_token() {
    let ran = Project::new("[agents.a]", "").run(&["serve", "team.toml", "--listen", "192.0.2.1:7070"]).await;
    ran.gave(2, "").noted("set GREENROOM_TOKEN");
}

#[tokio::test]
async fn sigterm_drains_and_a_run_that_outlasts_that_goes_on_at_the_next_start() {
    let gate = Gate::new();
    let held = gate.clone();
    let server = Server::start(move |_, _| {
        let gate = held.clone();
        async move { (gate.pass().await, says("Done.")).1 }
    });
    let server = server.await;
    let mut project = Project::new("[agents.a]", &server.url);
    project.env.push(("GREENROOM_TOKEN", KEY.into()));
    let first = Served::start(&project, &["--drain", "100ms"]).await;
    let ask = || first.request("/v1/threads/t/runs", Some(json!({"prompt": "Go."})));
    assert_eq!(ask().send().await.unwrap().status(), 401);
    let run = json_of(ask().bearer_auth(KEY)).await["run"].take();
    gate.reached(1).await;
    assert_eq!(first.terminate().await, Some(0));

    let second = Served::start(&project, &[]).await;
    gate.reached(2).await;
    let follow = second.request(&format!("/v1/threads/t/runs/{}/events", run.as_str().unwrap()), None).bearer_auth(KEY);
    let (events, probe) = (follow.send().await.unwrap(), second.request("/ready", None));
    let open_when_draining = async {
        while probe.try_clone().unwrap().send().await.unwrap().status() != 503 {}
        gate.open();
        events.text().await.unwrap()
    };
    let (code, events) = tokio::join!(second.terminate(), open_when_draining);
    assert!(code == Some(0) && events.contains(r#""status":"answered","agent":"a","text":"Done.""#), "{events}");
}

/// Takes OTLP over HTTP, after it has refused `failures` exports.
async fn collector(failures: usize) -> (String, Arc<Mutex<Vec<(String, String)>>>) {
    let received = Arc::<Mutex<Vec<_>>>::default();
    let (log, left) = (received.clone(), Arc::new(Mutex::new(failures)));
    let take = async move |uri: Uri, body: axum::body::Bytes| {
        let mut left = left.lock().unwrap();
        if let Some(fewer) = left.checked_sub(1) {
            *left = fewer;
            return StatusCode::BAD_REQUEST;
        }
        log.lock().unwrap().push((uri.path().to_owned(), String::from_utf8_lossy(&body).into_owned()));
        StatusCode::OK
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(take)).await });
    (url, received)
}

#[tokio::test]
async fn a_fan_out_of_a_thousand_loses_no_span_and_exit_flushes_spans_and_metrics() {
    let server = Server::replying(|body, number| match number {
        0 => calls(&vec![("ask_x", json!({"question": "secret?"})); 1000]),
        _ => says(if body["tools"].is_array() { "Merged." } else { "secret" }),
    });
    let (server, (url, received)) = (server.await, collector(0).await);
    let mut project = Project::new("[agents.lead]\nsubagents = ['x']\n[agents.x]", &server.url);
    project.env.extend([("OTEL_EXPORTER_OTLP_ENDPOINT", url), ("OTEL_BSP_SCHEDULE_DELAY", "600000".into())]);

    project.run(&["run", "team.toml", "Go.", "--store", "memory"]).await.gave(0, "Merged.\n").noted("trace: ");

    let sent = |path| {
        received.lock().unwrap().iter().filter(|(to, _)| to == path).map(|(_, body)| body.clone()).collect::<String>()
    };
    let (spans, metrics) = (sent("/v1/traces"), sent("/v1/metrics"));
    let names =
        ["invoke_agent x", "execute_tool ask_x", "chat gpt-4o-mini", "invoke_workflow lead", "secret", "ractor"];
    assert_eq!(names.map(|name| spans.matches(name).count()), [1000, 1000, 1002, 1, 0, 0]);
    assert!(
        ["gen_ai.client.token.usage", "{token}", "gen_ai.client.operation.duration"]
            .iter()
            .all(|name| metrics.contains(name))
    );
}

#[tokio::test]
async fn a_collector_that_fails_once_gets_the_rest_and_a_dead_one_costs_only_a_warning() {
    let (server, (url, received)) = (Server::replying(|_, _| says("Hello.")).await, collector(1).await);
    let mut project = Project::new("[agents.a]", &server.url);
    project.env.extend([("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1".into()), ("OTEL_EXPORTER_OTLP_ENDPOINT", url)]);
    project.run(&["run", "team.toml", "Hi."]).await.gave(0, "Hello.\n").noted("not all spans reached the collector");
    assert!(received.lock().unwrap().iter().any(|(_, body)| body.contains("invoke_workflow a")));

    let (dead, _socket) = dead_address();
    project.env.truncate(2);
    project.env.extend([("OTEL_EXPORTER_OTLP_ENDPOINT", dead), ("OTEL_BSP_SCHEDULE_DELAY", "600000".into())]);
    project.run(&["run", "team.toml", "Hi."]).await.gave(0, "Hello.\n").noted("not all spans reached the collector");
}

#[tokio::test]
async fn as_an_mcp_server_for_one_user_it_refuses_anothers_thread() {
    use tokio::io::AsyncWriteExt;

    let server = dutiful_server().await;
    let project = Project::new("[agents.a]", &server.url);
    project.run(&["run", "team.toml", "secret", "--thread", "kims", "--user", "kim"]).await.gave(0, "secret\n");
    let mut child = project.spawn(&["mcp", "team.toml", "--user", "lee"]);
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut request = async |method, params: Value| {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        input.write_all(format!("{message}\n").as_bytes()).await.unwrap();
        serde_json::from_str::<Value>(&output.next_line().await.unwrap().unwrap()).unwrap()["result"].take()
    };
    let client = json!({"name": "test", "version": "1"});
    request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})).await;
    let tool = request("tools/list", json!({})).await["tools"][0]["name"].take();

    for (thread, text) in [("kims", "that thread is not this user's"), ("lees", "hi")] {
        let result =
            request("tools/call", json!({"name": tool, "arguments": {"question": "hi", "thread": thread}})).await;
        assert!(result["content"][0]["text"].as_str().unwrap().starts_with(text), "{result}");
    }
}
