//! Serves a team over HTTP until it is told to stop.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use greenroom::server::{Listener, Origin, Server};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use super::args::TeamArgs;
use super::exit::{Exit, Failure};
use super::interrupts::Interrupts;
use super::logs::collector;
use super::open_files;
use super::session;
use super::terminal::{note, notice};
use super::token::Token;

/// How long clients get to read the last events once the runs have stopped.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How many clients may wait to be accepted. The system lowers it to its own limit.
const BACKLOG: u32 = 65_535;

#[derive(clap::Args)]
pub(super) struct ServeOptions {
    /// An IP address and a port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7070")]
    listen: SocketAddr,
    /// Ask for no token, on a loopback address: every user and program on this machine is an
    /// operator
    #[arg(long)]
    no_token: bool,
    /// Let the pages of this origin, such as http://localhost:5173, use the server; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    #[allow(rustdoc::bare_urls, reason = "this is the text of --help")]
    allow_origin: Vec<Origin>,
    /// The address at which clients reach the server, for the A2A card [default: that of each
    /// request]
    #[arg(long, value_name = "URL")]
    public_url: Option<reqwest::Url>,
    /// Jaeger's pages, for the console's links [default: port 16686 of the collector]
    #[arg(long, value_name = "URL")]
    jaeger: Option<String>,
    /// How long runs may go on after SIGTERM or Ctrl-C; the rest resume at the next start, or on
    /// another node
    #[arg(long, value_name = "TIME", default_value = "25s")]
    #[arg(value_parser = humantime::parse_duration)]
    drain: Duration,
}

pub(super) async fn serve(args: &TeamArgs, options: ServeOptions) -> Result<Exit, Failure> {
    let ServeOptions {
        listen,
        no_token,
        allow_origin,
        public_url,
        jaeger,
        drain,
    } = options;
    let team = args.load()?;
    if no_token && !listen.ip().is_loopback() {
        return Err(Failure::usage(format!(
            "--no-token needs a loopback address, and {listen} is none"
        )));
    }
    let token = if no_token {
        Token::none()?
    } else {
        Token::find()?
    };
    let unbound = |error| Failure::failed(format!("cannot listen on {listen}: {error}"));
    let socket = bind(listen).map_err(unbound)?;
    let address = socket.local_addr().map_err(unbound)?;
    let mut signals = Interrupts::listen().with_sigterm();
    let start = async { Ok(session::builder(&team, args).await?.start().await?) };
    let runtime = signals.or(start).await?;
    match runtime.resume_interrupted().await?.len() {
        0 => {}
        threads => note(&format!(
            "resuming the interrupted work of {threads} threads"
        )),
    }
    let mut server = match &token {
        Token::FromEnvironment(token) | Token::FromFile(token) => {
            Server::new(runtime.clone()).token(token)
        }
        Token::None => Server::new(runtime.clone()).no_token(),
    };
    for origin in allow_origin {
        server = server.allow_origin(origin);
    }
    if let Some(url) = public_url {
        server = server.public_url(url);
    }
    if let Some(url) = jaeger.or_else(collector_ui_url) {
        server = server.jaeger(url);
    }
    // Half of the open files are kept for model calls, stores and tools.
    let listener = Listener::new(socket).max_connections(open_files::limit() / 2);
    let closing = CancellationToken::new();
    let serving = tokio::spawn(listener.serve(server.router(), closing.clone().cancelled_owned()));
    notice(&format!("listening on http://{address}"));
    notice(&token.console_hint(&format!("http://{}/", browsable_address(address))));

    signals.next().await;
    note(&format!(
        "draining for up to {}",
        humantime::format_duration(drain)
    ));
    let is_drained = tokio::select! {
        is_drained = runtime.drain(drain) => is_drained,
        () = signals.next() => {
            runtime.shutdown().await;
            false
        }
    };
    if !is_drained {
        notice(
            "Runs that had not ended go on at the next start or on another node, unless the store \
             is `memory`.",
        );
    }
    closing.cancel();
    tokio::time::timeout(CLOSE_TIMEOUT, serving).await.ok();
    Ok(Exit::Success)
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    // Lets a restart take the port at once. On Windows it would let any program take it.
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A browser cannot open the address that stands for all interfaces.
fn browsable_address(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, address.port()).into()
        }
        SocketAddr::V6(_) if address.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, address.port()).into()
        }
        _ => address,
    }
}

/// Where Jaeger has its pages, if it is the collector.
fn collector_ui_url() -> Option<String> {
    Some(format!(
        "http://{}:16686",
        reqwest::Url::parse(&collector()?).ok()?.host_str()?
    ))
}
