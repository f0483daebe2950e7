//! A support desk as an axum service: the runtime stands under the service's own supervisor,
//! clients stream its events, a person approves each refund, and every request is a trace.
//!
//! ```sh
//! export GREENROOM_TOKEN=$(openssl rand -hex 32)
//! cargo run --release --features local,otel,server --example service
//! curl -N localhost:7070/v1/threads/t/runs -H "authorization: Bearer $GREENROOM_TOKEN" \
//!     -H 'accept: text/event-stream' --json '{"prompt": "Refund order 7."}'
//! ```
//!
//! The console at <http://localhost:7070> takes the same token. It decides approvals and kills agents.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use greenroom::ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use greenroom::server::{Listener, Server};
use greenroom::store::Sqlite;
use greenroom::telemetry::Otlp;
use greenroom::{Agent, Context, Runtime, RuntimeBuilder, Tool, ToolError, model};
use tokio::sync::watch;
use tower_service::Service;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    order: u32,
}

async fn refund(cx: Context, Refund { order }: Refund) -> Result<String, ToolError> {
    Ok(format!(
        "Order {order} is refunded, under the reference {}.",
        cx.idempotency_key()
    ))
}

/// The one agent at the desk.
pub fn clerk() -> Agent {
    let refund = Tool::new("refund", "Refund an order.", refund)
        .needs_approval()
        .idempotent();
    Agent::new("clerk")
        .instructions("Help the customer. Refund an order if they ask for that.")
        .tool(refund)
}

/// Keeps a runtime alive, and publishes each one with its routes.
#[allow(missing_debug_implementations, reason = "it holds the token")]
pub struct Supervisor<F> {
    /// Makes the same team on the same store each time.
    pub team: F,
    /// Whoever has it is an operator.
    pub token: String,
    /// The runtime at work, once there is one.
    pub current: watch::Sender<Option<(Runtime, Router)>>,
}

impl<F: Fn() -> RuntimeBuilder> Supervisor<F> {
    async fn start_runtime(&self, myself: ActorRef<()>) -> Result<(), ActorProcessingErr> {
        let runtime = (self.team)().start_linked(myself).await?;
        runtime.resume_interrupted().await?;
        let routes = Server::new(runtime.clone())
            .token(&self.token)
            .jaeger("http://localhost:16686")
            .router();
        self.current.send_replace(Some((runtime, routes)));
        Ok(())
    }
}

impl<F: Fn() -> RuntimeBuilder + Send + Sync + 'static> Actor for Supervisor<F> {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        self.start_runtime(myself).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        // The runtime stops without a reason only when it was told to.
        if let SupervisionEvent::ActorTerminated(_, _, Some(_))
        | SupervisionEvent::ActorFailed(..) = event
        {
            let dead = self.current.borrow().clone();
            if let Some((dead, _)) = dead {
                dead.shutdown().await;
            }
            self.start_runtime(myself).await?;
        }
        Ok(())
    }
}

/// Sends each request to the runtime that is at work when it comes.
pub fn app(current: watch::Receiver<Option<(Runtime, Router)>>) -> Router {
    Router::new().fallback(async move |request: Request| {
        let routes = current.borrow().as_ref().map(|(_, routes)| routes.clone());
        routes.unwrap_or_default().call(request).await
    })
}

async fn terminated() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        let mut terminations =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        tokio::select! {
            _ = terminations.recv() => Ok(()),
            interrupt = tokio::signal::ctrl_c() => interrupt,
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let token = std::env::var("GREENROOM_TOKEN")
        .map_err(|_| "set GREENROOM_TOKEN to a long random secret")?;
    Server::check_token(&token)?;
    let otlp = Otlp::install("support-desk")?;
    let (model, store) = (
        model::from_env()?,
        Sqlite::open(".greenroom/service.db").await?,
    );
    let team = move || {
        Runtime::builder(model.clone())
            .agent(clerk())
            .store(store.clone())
    };
    let (publisher, current) = watch::channel(None);
    let (supervisor, _) = Actor::spawn(
        None,
        Supervisor {
            team,
            token,
            current: publisher,
        },
        (),
    )
    .await?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:7070").await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let serving =
        tokio::spawn(Listener::new(listener).serve(app(current.clone()), std::future::pending()));

    terminated().await?;
    let running = current.borrow().clone();
    if let Some((runtime, _)) = running {
        runtime.drain(Duration::from_secs(25)).await;
    }
    // Clients get a moment to read the last events.
    tokio::time::timeout(Duration::from_secs(1), serving)
        .await
        .ok();
    supervisor.stop(None);
    Ok(otlp.shutdown().await?)
}
