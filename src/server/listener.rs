//! Accepts connections, and closes those whose clients stall.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, Request, header};
use futures::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::Sleep;

use super::CLIENT_TIMEOUT;

const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long a new connection may keep its slot without a request, while all slots are taken.
const IDLE_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(4);

/// Serves routes over HTTP/1.1. Unlike `axum::serve`, it closes a connection whose client takes
/// more than 20 seconds to send a request's headers, or reads nothing of a response for that long.
///
/// ```no_run
/// # async fn run(app: axum::Router) -> std::io::Result<()> {
/// let socket = tokio::net::TcpListener::bind("127.0.0.1:7070").await?;
/// greenroom::server::Listener::new(socket).serve(app, std::future::pending()).await;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a listener accepts nothing until it serves"]
pub struct Listener {
    socket: TcpListener,
    slots: Arc<Semaphore>,
    max_connections: usize,
}

impl Listener {
    /// A listener on `socket`, for any number of connections.
    pub fn new(socket: TcpListener) -> Self {
        let max_connections = Semaphore::MAX_PERMITS;
        Self {
            socket,
            slots: Arc::new(Semaphore::new(max_connections)),
            max_connections,
        }
    }

    /// How many connections are served at once, while further clients wait. Keep it well below the
    /// process's limit on open files, since the runs that these clients wait for need files
    /// too.
    pub fn max_connections(self, connections: usize) -> Self {
        let max_connections = connections.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            slots: Arc::new(Semaphore::new(max_connections)),
            max_connections,
            ..self
        }
    }

    /// Serves `routes` until `shutdown` is ready and the requests at hand are answered. Dropping
    /// this future closes all connections at once.
    pub async fn serve(self, routes: Router, shutdown: impl Future<Output = ()>) {
        let mut shutdown = pin!(shutdown);
        let graceful = GracefulShutdown::new();
        let mut connections = JoinSet::new();
        loop {
            let connection = tokio::select! {
                connection = self.accept() => connection,
                () = &mut shutdown => break,
            };
            connections.spawn(connection.serve(routes.clone(), graceful.watcher()));
            while connections.try_join_next().is_some() {}
        }
        drop(self.socket);
        graceful.shutdown().await;
    }

    /// Retries after any failure, such as too many open files. The client stays in the system's
    /// queue meanwhile.
    async fn accept(&self) -> Connection {
        let slot = self
            .slots
            .clone()
            .acquire_owned()
            .await
            .expect("the semaphore is never closed");
        let mut is_logged = false;
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    return Connection {
                        stream,
                        peer,
                        slot,
                        max_connections: self.max_connections,
                    };
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                    ) => {}
                Err(error) => {
                    if !is_logged {
                        tracing::warn!(
                            parent: None,
                            %error,
                            "new connections wait, since none can be accepted"
                        );
                        is_logged = true;
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    peer: SocketAddr,
    slot: OwnedSemaphorePermit,
    max_connections: usize,
}

impl Connection {
    async fn serve(self, routes: Router, watcher: Watcher) {
        let Self {
            stream,
            peer,
            slot,
            max_connections,
        } = self;
        // Events are small, and must not wait for more to fill a packet.
        stream.set_nodelay(true).ok();
        let routes = TowerToHyperService::new(routes);
        let free_slots = || slot.semaphore().available_permits();
        let has_request = AtomicBool::new(false);
        let service = service_fn(|mut request: Request<Incoming>| {
            has_request.store(true, Relaxed);
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request).map_ok(|mut response| {
                // Idle connections may hold only half of the slots, or new clients would wait for
                // their timeout.
                if free_slots() <= max_connections / 2 {
                    response
                        .headers_mut()
                        .entry(header::CONNECTION)
                        .or_insert(HeaderValue::from_static("close"));
                }
                response
            })
        });
        let io = TokioIo::new(WriteTimeout {
            stream,
            stalled: None,
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(CLIENT_TIMEOUT)
            .serve_connection(io, service);
        let is_idle_while_full = async {
            loop {
                tokio::time::sleep(IDLE_TIMEOUT_WHEN_FULL).await;
                let is_idle = !has_request.load(Relaxed);
                if !is_idle || free_slots() == 0 {
                    return is_idle;
                }
            }
        };
        tokio::select! {
            biased;
            // An error here is the client's: it disconnected, stalled or spoke no HTTP.
            _ = watcher.watch(connection) => {}
            true = is_idle_while_full => {}
        }
    }
}

/// A stream whose writes fail once the peer has taken nothing for [`CLIENT_TIMEOUT`].
struct WriteTimeout {
    stream: TcpStream,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, buffer)
    }
}

impl AsyncWrite for WriteTimeout {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(task, slices);
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let timer = self
            .stalled
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(CLIENT_TIMEOUT)));
        ready!(timer.as_mut().poll(task));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
