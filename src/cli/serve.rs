//! Serves a team over HTTP until it is told to stop.

use std::net::SocketAddr;
use std::time::Duration;

use greenroom::server::Server;
use greenroom::team::Team;
use tokio_util::sync::CancellationToken;

use super::args::TeamArgs;
use super::exit::{Exit, Failure};
use super::logs::{collector, variable};
use super::session::{self, Interrupts};
use super::terminal::{note, notice};

/// How long clients get to read the last events once the runs have stopped.
const LAST_READS: Duration = Duration::from_secs(2);

pub(super) async fn serve(
    args: &TeamArgs,
    address: SocketAddr,
    jaeger: Option<String>,
    drain: Duration,
) -> Result<Exit, Failure> {
    let (team, token) = (Team::load(&args.path)?, variable("GREENROOM_TOKEN"));
    if token.is_none() && !address.ip().is_loopback() {
        return Err(Failure::usage(format!(
            "{address} is no loopback address, so set GREENROOM_TOKEN to a long random secret"
        )));
    }
    let listener =
        tokio::net::TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) =
        listener.map_err(|error| Failure::failed(format!("cannot listen on {address}: {error}")))?;
    let mut signals = Interrupts::listen().and_terminations();
    let runtime = signals.or(session::start(&team, args)).await?;
    match runtime.resume_interrupted().await?.len() {
        0 => {}
        threads => note(&format!("resuming the interrupted work of {threads} threads")),
    }
    let server = token.into_iter().fold(Server::new(runtime.clone()), Server::token);
    let router = jaeger.or_else(collectors_pages).into_iter().fold(server, Server::jaeger).router();
    let closing = CancellationToken::new();
    let serving = tokio::spawn(
        axum::serve(listener, router).with_graceful_shutdown(closing.clone().cancelled_owned()).into_future(),
    );
    notice(&format!("listening on http://{address}"));

    signals.next().await;
    note(&format!("draining for up to {}", humantime::format_duration(drain)));
    let is_drained = tokio::select! {
        is_drained = runtime.drain(drain) => is_drained,
        () = signals.next() => (runtime.shutdown().await, false).1,
    };
    if !is_drained {
        notice("Runs that had not ended go on at the next start or on another node, unless the store is `memory`.");
    }
    closing.cancel();
    tokio::time::timeout(LAST_READS, serving).await.ok();
    Ok(Exit::Success)
}

/// Where Jaeger has its pages, if it is the collector.
fn collectors_pages() -> Option<String> {
    Some(format!("http://{}:16686", reqwest::Url::parse(&collector()?).ok()?.host_str()?))
}
