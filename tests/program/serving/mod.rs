//! `serve`, and the export of traces.

mod limits;
mod mcp;
pub(crate) mod recovery;
mod token;

use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use greenroom::testing::Gate;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::project::*;
use crate::server::{Server, calls, dead_address, says};

pub(crate) struct Served {
    child: Child,
    client: reqwest::Client,
    pub(crate) url: String,
    /// The console's link, as it was printed.
    pub(crate) link: String,
    token: Option<String>,
    /// All of its standard error.
    log: JoinHandle<String>,
}

impl Served {
    pub(crate) async fn start(project: &Project, args: &[&str]) -> Self {
        Self::of(
            project,
            project.spawn(&[&["serve", "team.toml", "--listen", "127.0.0.1:0"], args].concat()),
        )
        .await
    }

    /// Starts it from a shell that first runs `limits`.
    async fn start_under(project: &Project, limits: &str) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args([
            "-c",
            &format!(r#"{limits}; exec "$0" serve team.toml --listen 127.0.0.1:0"#),
            PROGRAM,
        ]);
        Self::of(project, project.start(shell)).await
    }

    async fn of(project: &Project, mut child: Child) -> Self {
        let mut errors = BufReader::new(child.stderr.take().unwrap());
        let mut log = String::new();
        while !log.contains("\nconsole: ") {
            assert_ne!(
                errors.read_line(&mut log).await.unwrap(),
                0,
                "it did not listen: {log}"
            );
        }
        let word_after = |label| {
            log.split(label)
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .to_owned()
        };
        let url = word_after("listening on ");
        let link = word_after("\nconsole: ");
        let given = project
            .env
            .iter()
            .find(|(name, _)| *name == "GREENROOM_TOKEN")
            .map(|(_, token)| token.as_str());
        let token = given.or(link.split("#token=").nth(1)).map(str::to_owned);
        let log = tokio::spawn(async move {
            errors.read_to_string(&mut log).await.unwrap();
            log
        });
        Self {
            child,
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            url,
            link,
            token,
            log,
        }
    }

    /// A request with the server's token.
    pub(crate) fn request(&self, path: &str, body: Option<Value>) -> reqwest::RequestBuilder {
        match &self.token {
            Some(token) => self.anonymous(path, body).bearer_auth(token),
            None => self.anonymous(path, body),
        }
    }

    fn anonymous(&self, path: &str, body: Option<Value>) -> reqwest::RequestBuilder {
        let url = format!("{}{path}", self.url);
        match body {
            Some(body) => self
                .client
                .post(url)
                .header("content-type", "application/json")
                .body(body.to_string()),
            None => self.client.get(url),
        }
    }

    /// As `kill -9` does.
    pub(crate) async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    /// Kills it, and gives all of its standard error.
    async fn log(mut self) -> String {
        self.child.kill().await.unwrap();
        self.log.await.unwrap()
    }

    pub(crate) fn process(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub(crate) async fn terminate(mut self) -> Option<i32> {
        Command::new("kill")
            .arg(self.process().to_string())
            .status()
            .await
            .unwrap();
        self.child.wait().await.unwrap().code()
    }
}

pub(crate) async fn json_of(request: reqwest::RequestBuilder) -> Value {
    serde_json::from_slice(&request.send().await.unwrap().bytes().await.unwrap())
        .unwrap_or_default()
}

async fn status_of(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_killed_agent_is_an_event_and_no_warning() {
    let gate = Gate::new();
    let held = gate.clone();
    let server = Server::start(move |_, _| {
        let gate = held.clone();
        async move {
            gate.pass().await;
            says("Done.")
        }
    });
    let server = server.await;
    let project = Project::new("[agents.a]", &server.url);
    let served = Served::start(&project, &[]).await;
    let ask = served.request("/v1/threads/t/runs", Some(json!({"prompt": "Go."})));
    assert_eq!(status_of(ask).await, 202);
    gate.reached(1).await;

    let kill = served.request("/v1/threads/t/kill", Some(json!({"agent": "a"})));
    assert_eq!(status_of(kill).await, 204);
    gate.reached(2).await;

    let log = served.log().await;
    assert!(!log.contains("warning"), "{log}");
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
    let ask = || first.anonymous("/v1/threads/t/runs", Some(json!({"prompt": "Go."})));
    assert_eq!(ask().send().await.unwrap().status(), 401);
    let run = json_of(ask().bearer_auth(KEY)).await["run"].take();
    gate.reached(1).await;
    assert_eq!(first.terminate().await, Some(0));

    let second = Served::start(&project, &[]).await;
    gate.reached(2).await;
    let follow = second.request(
        &format!("/v1/threads/t/runs/{}/events", run.as_str().unwrap()),
        None,
    );
    let (events, probe) = (follow.send().await.unwrap(), second.request("/ready", None));
    let open_when_draining = async {
        while probe.try_clone().unwrap().send().await.unwrap().status() != 503 {}
        gate.open();
        events.text().await.unwrap()
    };
    let (code, events) = tokio::join!(second.terminate(), open_when_draining);
    assert!(
        code == Some(0) && events.contains(r#""status":"answered","agent":"a","text":"Done.""#),
        "{events}"
    );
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
        log.lock().unwrap().push((
            uri.path().to_owned(),
            String::from_utf8_lossy(&body).into_owned(),
        ));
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
        _ => says(if body["tools"].is_array() {
            "Merged."
        } else {
            "secret"
        }),
    });
    let (server, (url, received)) = (server.await, collector(0).await);
    let mut project = Project::new("[agents.lead]\nsubagents = ['x']\n[agents.x]", &server.url);
    project.env.extend([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url),
        ("OTEL_BSP_SCHEDULE_DELAY", "600000".into()),
    ]);

    project
        .run(&["run", "team.toml", "Go.", "--store", "memory"])
        .await
        .gave(0, "Merged.\n")
        .noted("trace: ");

    let sent = |path| {
        received
            .lock()
            .unwrap()
            .iter()
            .filter(|(to, _)| to == path)
            .map(|(_, body)| body.clone())
            .collect::<String>()
    };
    let (spans, metrics) = (sent("/v1/traces"), sent("/v1/metrics"));
    let names = [
        "invoke_agent x",
        "execute_tool ask_x",
        "chat gpt-6-luna",
        "invoke_workflow lead",
        "secret",
        "ractor",
    ];
    assert_eq!(
        names.map(|name| spans.matches(name).count()),
        [1000, 1000, 1002, 1, 0, 0]
    );
    assert!(
        [
            "gen_ai.client.token.usage",
            "{token}",
            "gen_ai.client.operation.duration"
        ]
        .iter()
        .all(|name| metrics.contains(name))
    );
}

#[tokio::test]
async fn a_collector_that_fails_once_gets_the_rest_and_a_dead_one_costs_only_a_warning() {
    let (server, (url, received)) = (
        Server::replying(|_, _| says("Hello.")).await,
        collector(1).await,
    );
    let mut project = Project::new("[agents.a]", &server.url);
    project.env.extend([
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1".into()),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url),
    ]);
    project
        .run(&["run", "team.toml", "Hi."])
        .await
        .gave(0, "Hello.\n")
        .noted("not all spans reached the collector");
    assert!(
        received
            .lock()
            .unwrap()
            .iter()
            .any(|(_, body)| body.contains("invoke_workflow a"))
    );

    let (dead, _socket) = dead_address();
    project.env.truncate(2);
    project.env.extend([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", dead),
        ("OTEL_BSP_SCHEDULE_DELAY", "600000".into()),
    ]);
    project
        .run(&["run", "team.toml", "Hi."])
        .await
        .gave(0, "Hello.\n")
        .noted("not all spans reached the collector");
}

#[tokio::test]
async fn a_run_that_fails_is_logged_once_also_if_a_timer_has_woken_it() {
    let model = Server::replying(
        |body, _| match body["messages"].as_array().unwrap().last() {
            Some(last) if last["content"] == "Sleep." => {
                calls(&[("sleep", json!({"seconds": 0.2}))])
            }
            _ => crate::server::refuses(401, json!({})),
        },
    );
    let model = model.await;
    let project = Project::new("[agents.a]\ntools = ['sleep']", &model.url);
    let served = Served::start(&project, &[]).await;

    for (thread, prompt) in [("direct", "Fail."), ("woken", "Sleep.")] {
        let thread = format!("/v1/threads/{thread}");
        let body = json!({"prompt": prompt});
        json_of(served.request(&format!("{thread}/runs?wait=true"), Some(body))).await;
        while json_of(served.request(&thread, None)).await["status"] != "failed" {}
    }

    let log = served.log().await;
    assert_eq!(log.matches("a run failed").count(), 2, "{log}");
}
