//! An incident service that spends most of its time waiting: for the on-call engineer, for an
//! approval, for a webhook, and for nine o'clock. Kill it at any point, and it goes on from there.
//!
//! ```sh
//! export GREENROOM_TOKEN=$(openssl rand -hex 32)
//! cargo run --release --features local,server --example incident
//! post() { curl "localhost:7070$1" -H "authorization: Bearer $GREENROOM_TOKEN" --json "$2"; }
//! post /alerts '{"id": "inc-1", "service": "checkout", "summary": "5xx since the 14:02 release"}'
//! post /v1/threads/inc-1/signals/recovered '{}'
//! ```
//!
//! The engineer answers and approves in the console at <http://localhost:7070>, with the same token.

use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing};
use greenroom::server::{Listener, Server};
use greenroom::store::{Search, Sqlite};
use greenroom::{
    Agent, Context, Flow, Runtime, RuntimeBuilder, Schedule, Threads, Tool, ToolError,
};
use greenroom::{Model, json, model};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use subtle::ConstantTimeEq;

const INVESTIGATORS: [&str; 3] = ["releases", "traffic", "dependencies"];

#[derive(Serialize, Deserialize)]
struct Alert {
    id: String,
    service: String,
    summary: String,
}

#[derive(Deserialize, JsonSchema)]
struct Finding {
    /// The likeliest cause, in one sentence.
    cause: String,
    is_likely: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Rollback {
    service: String,
}

async fn respond(flow: Flow) -> Result<String, ToolError> {
    let alert: Alert = flow.input_as()?;
    let asks = INVESTIGATORS.map(|name| flow.ask_typed::<Finding>(name, &alert));
    let mut question = format!("{}: {}", alert.service, alert.summary);
    for finding in flow.all(asks).await {
        match finding {
            Ok(Finding { cause, is_likely }) if is_likely => question += &format!("\n{cause}"),
            Ok(_) => {}
            Err(error) => question += &format!("\nNot investigated: {error}"),
        }
    }

    if flow
        .ask_user_to_choose(question, ["roll back", "watch"])
        .await?
        == "roll back"
    {
        let rollback = flow.call("roll_back", json!({"service": alert.service}));
        if let Err(refusal) = rollback.await {
            return Ok(format!("{} was not rolled back: {refusal}", alert.service));
        }
    }

    let recovered = flow.signal::<Value>("recovered");
    Ok(match recovered.timeout(Duration::from_mins(30)).await? {
        Some(_) => format!("{} has recovered.", alert.service),
        None => format!("{} is still down after 30 minutes.", alert.service),
    })
}

async fn roll_back(Rollback { service }: Rollback) -> Result<String, ToolError> {
    Ok(format!("{service} runs its previous release."))
}

/// The last day's incidents, each with its alert and its latest message.
async fn incidents(cx: Context) -> Result<Vec<Value>, ToolError> {
    let threads = cx.state::<Threads>()?;
    let yesterday = SystemTime::now() - Duration::from_hours(24);
    let search = Search::default().owner("responder").since(yesterday);
    let mut incidents = Vec::new();
    for thread in threads.search(&search).await? {
        let latest = threads.read(&thread.id).await?.messages.pop();
        let latest = latest.map(|message| message.text());
        incidents.push(json!({"alert": thread.title, "status": thread.status, "latest": latest}));
    }
    Ok(incidents)
}

/// The responder with its investigators, and the daily digest.
pub fn team(model: impl Model, store: Sqlite) -> RuntimeBuilder {
    let investigator = |name| {
        Agent::new(name).instructions(format!("Say whether {name} could explain this alert."))
    };
    let roll_back = Tool::new("roll_back", "Roll a service back.", roll_back)
        .approval_timeout(Duration::from_mins(15))
        .idempotent();
    let responder = Agent::workflow("responder", respond)
        .subagents(INVESTIGATORS.map(investigator))
        .tool(roll_back);
    let reporter = Agent::new("reporter")
        .instructions("Sum up the incidents in a few lines.")
        .tool(Tool::new("incidents", "The last day's.", incidents));
    let digest = Schedule::new("digest", "0 9 * * *", "Write the daily digest.")
        .zone("Europe/Berlin")
        .agent("reporter");
    Runtime::builder(model)
        .agents([responder, reporter])
        .schedule(digest)
        .state(Threads::new(store.clone()))
        .store(store)
}

/// The server's routes, and the monitor's webhook. An alert that is sent twice is one incident.
pub fn app(runtime: Runtime, token: &str) -> Router {
    let routes = Server::new(runtime.clone()).token(token).router();
    let expected = format!("Bearer {token}");
    let on_alert = async move |headers: HeaderMap, Json(alert): Json<Alert>| {
        let given = headers.get("authorization").map(|value| value.as_bytes());
        if !bool::from(given.unwrap_or_default().ct_eq(expected.as_bytes())) {
            return (StatusCode::UNAUTHORIZED, "The token is wrong.".into());
        }
        let thread = runtime.thread(&alert.id);
        let mut run = thread.ask(json!(alert).to_string()).key("alert").stream();
        match run.accepted().await {
            Ok(id) => (StatusCode::ACCEPTED, id.to_owned()),
            Err(refusal) => (StatusCode::SERVICE_UNAVAILABLE, refusal.to_string()),
        }
    };
    routes.route("/alerts", routing::post(on_alert))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let token = std::env::var("GREENROOM_TOKEN")
        .map_err(|_| "set GREENROOM_TOKEN to a long random secret")?;
    Server::check_token(&token)?;
    let store = Sqlite::open(".greenroom/incident.db").await?;
    let runtime = team(model::from_env()?, store)
        .on_wait(async |pending| {
            if pending.wait.needs_person() {
                let kind = pending.wait.kind.as_str();
                println!("page: {kind} on thread {:?}", pending.thread);
            }
            Ok(())
        })
        .on_finished(async |outcome| {
            println!("{}: {:?}", outcome.agent, outcome.text);
            Ok(())
        })
        .start()
        .await?;
    runtime.resume_interrupted().await?;

    let socket = tokio::net::TcpListener::bind("127.0.0.1:7070").await?;
    eprintln!("listening on http://{}", socket.local_addr()?);
    let routes = app(runtime.clone(), &token);
    let stop = async move {
        tokio::signal::ctrl_c().await.ok();
        runtime.drain(Duration::from_secs(25)).await;
    };
    Listener::new(socket).serve(routes, stop).await;
    Ok(())
}
