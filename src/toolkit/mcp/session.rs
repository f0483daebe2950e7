//! One session with a server, from its handshake to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, ClientRequest, ListToolsRequest, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError,
};
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use super::client::Client;
use super::http::Http;
use super::listing::Listing;
use super::oauth::Authorizer;
use super::process::{self, LastWords};
use super::server::Place;
use super::transport::Signs;
use super::{Dialer, bind, incoming, output};
use crate::agent::service::Session;
use crate::telemetry::{link, spans};
use crate::turn::OUTCOME_UNKNOWN;
use crate::util::causes;
use crate::{Context, Limits, Output, ToolError};

/// More than it takes to close standard input, wait, send TERM, wait and send KILL.
const CLOSING: Duration = Duration::from_secs(15);

pub(super) struct Link {
    pub(super) dialer: Arc<Dialer>,
    pub(super) service: RunningService<RoleClient, Client>,
    pub(super) listing: Mutex<Arc<Listing>>,
    signs: Signs,
    last_words: Option<LastWords>,
    calls: AtomicUsize,
    /// A call was given up or a list failed, so the server may be stuck.
    pub(super) doubt: Notify,
}

/// Why a handshake failed, and what to try next.
enum Failure {
    Final(String),
    /// An old server may die of being asked for its revision.
    Refused(String),
    Challenged(String),
}

impl Link {
    /// Every session lists the tools, since rmcp learns from that list which headers a call needs.
    pub(super) async fn open(dialer: Arc<Dialer>) -> Result<Arc<Self>, String> {
        let link = Self::negotiate(dialer).await?;
        if let Err(fault) = link.listing().await {
            link.close().await;
            return Err(fault);
        }
        Ok(link)
    }

    async fn negotiate(dialer: Arc<Dialer>) -> Result<Arc<Self>, String> {
        let (mut is_old, mut has_signed_in) = (dialer.is_old.load(SeqCst), false);
        loop {
            let sign_ins = dialer.authorizer.get().map_or(0, Authorizer::sign_ins);
            match (Self::dial(&dialer, is_old).await, dialer.authorizer.get()) {
                (Ok(link), _) => {
                    let is_old = link
                        .service
                        .peer_info()
                        .is_some_and(|info| info.protocol_version.has_initialize());
                    dialer.is_old.store(is_old, SeqCst);
                    return Ok(Arc::new(link));
                }
                (Err(Failure::Challenged(challenge)), Some(authorizer)) if !has_signed_in => {
                    authorizer
                        .sign_in(&challenge, sign_ins)
                        .await
                        .map_err(|fault| dialer.server.blame(&fault))?;
                    has_signed_in = true;
                }
                (Err(Failure::Challenged(_)), _) => return Err(dialer.server.blame(UNAUTHORIZED)),
                (Err(Failure::Refused(_)), _) if !is_old => is_old = true,
                (Err(Failure::Refused(fault) | Failure::Final(fault)), _) => {
                    // Its successor may be of another revision.
                    dialer.is_old.store(false, SeqCst);
                    return Err(dialer.server.blame(&fault));
                }
            }
        }
    }

    async fn dial(dialer: &Arc<Dialer>, is_old: bool) -> Result<Self, Failure> {
        let url = match &dialer.server.place {
            Place::Url(url) => url.expose_secret(),
            Place::Program(program) => {
                let (process, last_words) =
                    process::spawn(dialer, program).map_err(Failure::Final)?;
                return Self::greet(dialer, process, Some(last_words), is_old).await;
            }
        };
        let (client, config) = Http::new(dialer, url).map_err(Failure::Final)?;
        let Some(oauth) = &dialer.server.oauth else {
            return Self::greet(
                dialer,
                StreamableHttpClientTransport::with_client(client, config),
                None,
                is_old,
            )
            .await;
        };
        let authorizer = dialer
            .authorizer
            .get_or_try_init(|| Authorizer::new(oauth.clone(), url, client))
            .await;
        let transport = StreamableHttpClientTransport::with_client(
            authorizer.map_err(Failure::Final)?.client(),
            config,
        );
        Self::greet(dialer, transport, None, is_old).await
    }

    async fn greet(
        dialer: &Arc<Dialer>,
        transport: impl Transport<RoleClient> + 'static,
        last_words: Option<LastWords>,
        is_old: bool,
    ) -> Result<Self, Failure> {
        let (server, signs) = (&dialer.server, Signs::default());
        let mode = match is_old {
            true => ClientLifecycleMode::Initialize,
            false => ClientLifecycleMode::Auto {
                preferred_versions: vec![ProtocolVersion::LATEST],
                legacy_version: None,
            },
        };
        let client = Client {
            answerer: server.answerer.clone(),
            changes: dialer.changes.clone(),
        };
        let handshake = client.serve_with_lifecycle(signs.watch(transport), mode);
        let (failure, fault): (fn(_) -> _, _) =
            match timeout(server.connect_timeout, handshake).await {
                Ok(Ok(service)) => {
                    return Ok(Self {
                        dialer: dialer.clone(),
                        service,
                        listing: Mutex::default(),
                        signs,
                        last_words,
                        calls: AtomicUsize::new(0),
                        doubt: Notify::new(),
                    });
                }
                Ok(Err(error)) => match (error.auth_challenge(), &error) {
                    (Some(challenge), _) => return Err(Failure::Challenged(challenge.into())),
                    (_, ClientInitializeError::ConnectionClosed(_)) if last_words.is_some() => {
                        (Failure::Refused, "exited as it started".into())
                    }
                    (_, ClientInitializeError::TransportError { error, .. }) => (
                        Failure::Refused,
                        format!("cannot be reached: {}", causes(&*error.error)),
                    ),
                    _ => (
                        Failure::Refused,
                        format!("failed the handshake: {}", causes(&error)),
                    ),
                },
                Err(_) => (
                    Failure::Final,
                    format!(
                        "did not answer within {:?} of its start",
                        server.connect_timeout
                    ),
                ),
            };
        Err(failure(fault + &quote(last_words.as_ref()).await))
    }

    /// What the server says about using its tools.
    pub(super) fn instructions(&self) -> String {
        self.service
            .peer_info()
            .and_then(|info| info.instructions.clone())
            .unwrap_or_default()
    }

    /// Returns when the server has ignored a probe for as long as a call may take. One that does a
    /// single thing at a time may be busy for that long. The probe is a list, because the
    /// stateless revision has no ping.
    async fn stuck(&self) {
        let server = &self.dialer.server;
        let patience = server
            .timeout
            .unwrap_or(Limits::default().tool_timeout)
            .max(server.connect_timeout);
        loop {
            self.doubt.notified().await;
            let probe = ClientRequest::ListToolsRequest(ListToolsRequest::default());
            if timeout(patience, self.service.send_request(probe))
                .await
                .is_err()
            {
                return;
            }
        }
    }

    /// Makes a request, and once more after signing in if the server asks for that, in which case
    /// it had not acted.
    pub(super) async fn authorized<T, F>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<Result<T, ServiceError>, String>
    where
        F: Future<Output = Result<T, ServiceError>>,
    {
        let Dialer {
            server, authorizer, ..
        } = &*self.dialer;
        let sign_ins = authorizer.get().map_or(0, Authorizer::sign_ins);
        let mut result = request().await;
        if let Some((authorizer, challenge)) = authorizer
            .get()
            .zip(result.as_ref().err().and_then(ServiceError::auth_challenge))
        {
            authorizer
                .sign_in(challenge, sign_ins)
                .await
                .map_err(|fault| server.blame(&fault))?;
            result = request().await;
        }
        if result
            .as_ref()
            .is_err_and(|error| error.auth_challenge().is_some())
        {
            Err(server.blame(UNAUTHORIZED))
        } else {
            Ok(result)
        }
    }
}

const UNAUTHORIZED: &str = "refuses this client; check its headers or its OAuth settings";

#[async_trait]
impl Session for Link {
    async fn call(
        &self,
        cx: &Context,
        tool: &str,
        mut arguments: Value,
    ) -> Result<Output, ToolError> {
        let schema = self
            .schema_of(tool)
            .await
            .map_err(|fault| format!("Not run: {fault}"))?;
        bind::fill(cx, &self.dialer.server.bound, schema, &mut arguments)?;
        let mut meta = json!({"greenroom/thread": cx.thread(), "greenroom/idempotency-key": cx.idempotency_key()});
        if let Some(user) = cx.user() {
            meta["greenroom/user"] = user.into();
        }
        spans::calls_mcp(&tracing::Span::current());
        if let Some(headers) = link::headers(&tracing::Span::current()) {
            meta["traceparent"] = headers.traceparent.into();
            if let Some(tracestate) = headers.tracestate {
                meta["tracestate"] = tracestate.into();
            }
        }
        let params: CallToolRequestParams =
            serde_json::from_value(json!({"name": tool, "arguments": arguments, "_meta": meta}))?;
        let (server, mut call) = (&self.dialer.server, InFlight::count(self));
        // Dropping the request, as a timeout or a cancel does, tells the server.
        let result = tokio::select! {
            biased;
            result = self.authorized(|| self.service.call_tool(params.clone())) => result?,
            () = self.signs.lost.cancelled() => Err(ServiceError::TransportClosed),
        };
        call.has_ended = true;
        let fault = match result {
            Ok(result) => {
                let output = output::output(&incoming::original(json!(result)));
                return output.map_err(|error| server.scrub(&error.to_string()).into());
            }
            Err(ServiceError::McpError(error)) if incoming::is_unreadable(&error) => {
                format!(
                    "sent a reply that cannot be read, and may have acted on the call: {}",
                    error.message
                )
            }
            Err(ServiceError::McpError(error)) => format!("refused the call: {}", error.message),
            Err(ServiceError::TransportClosed) => {
                format!(
                    "went away during the call, and {OUTCOME_UNKNOWN}{}",
                    quote(self.last_words.as_ref()).await
                )
            }
            Err(error) => {
                // A server that has restarted may not say that the session is unknown, so a new one
                // is the safe guess.
                if matches!(error, ServiceError::TransportSend(_)) && call.is_alone() {
                    self.signs.lost.cancel();
                }
                format!(
                    "gave no answer ({}), and {OUTCOME_UNKNOWN}",
                    explain(&error)
                )
            }
        };
        Err(ToolError::new(server.blame(&fault)))
    }

    fn is_lost(&self) -> bool {
        self.signs.lost.is_cancelled()
    }

    async fn lost(&self) -> String {
        let fault = tokio::select! {
            () = self.signs.lost.cancelled() => "has gone away",
            () = self.stuck() => "has stopped answering",
            never = self.follow_changes() => match never {},
        };
        self.signs.lost.cancel();
        self.dialer
            .server
            .blame(&format!("{fault}, and is being reached again"))
    }

    async fn close(&self) {
        self.service.cancellation_token().cancel();
        timeout(CLOSING, self.signs.gone.cancelled()).await.ok();
    }
}

struct InFlight<'a> {
    link: &'a Link,
    has_ended: bool,
}

impl<'a> InFlight<'a> {
    fn count(link: &'a Link) -> Self {
        link.calls.fetch_add(1, SeqCst);
        Self {
            link,
            has_ended: false,
        }
    }

    fn is_alone(&self) -> bool {
        self.link.calls.load(SeqCst) == 1
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.link.calls.fetch_sub(1, SeqCst);
        if !self.has_ended {
            self.link.doubt.notify_one();
        }
    }
}

async fn quote(last_words: Option<&LastWords>) -> String {
    if let Some(last_words) = last_words {
        last_words.quote().await
    } else {
        String::new()
    }
}

pub(super) fn explain(error: &ServiceError) -> String {
    match error {
        ServiceError::TransportSend(error) => causes(&*error.error),
        ServiceError::McpError(error) => error.message.to_string(),
        ServiceError::Timeout { timeout } => format!("nothing came for {timeout:?}"),
        ServiceError::ResponseTooLarge { max_line_length } => {
            format!("it is longer than the limit of {max_line_length} bytes")
        }
        other => causes(other),
    }
}
