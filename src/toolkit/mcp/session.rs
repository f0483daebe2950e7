//! One session with a server, from its handshake to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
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

use super::call::Call;
use super::calls::Calls;
use super::client::Client;
use super::held::HeldCalls;
use super::http::Http;
use super::listing::Listing;
use super::oauth::Authorizer;
use super::process::{self, StderrTail};
use super::server::Target;
use super::transport::TransportEnd;
use super::{Connector, bind, incoming};
use crate::agent::service::Session;
use crate::id::InvocationId;
use crate::telemetry::{link, spans};
use crate::turn::OUTCOME_UNKNOWN;
use crate::util::causes;
use crate::{Context, Output, ToolError};

/// Longer than it takes to close standard input, wait, send TERM, wait and send KILL.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct McpSession {
    pub(super) connector: Arc<Connector>,
    pub(super) service: RunningService<RoleClient, Client>,
    pub(super) listing: Mutex<Arc<Listing>>,
    pub(super) end: TransportEnd,
    stderr: Option<StderrTail>,
    pub(super) calls: Calls,
    pub(super) held: HeldCalls,
    /// Notified when a call is dropped or a listing fails, since the server may then be stuck.
    pub(super) needs_probe: Notify,
}

/// How a session begins.
#[derive(Clone, Copy, PartialEq)]
enum Handshake {
    /// Asks the server for its revision, and falls back to `initialize`.
    Auto,
    /// Sends `initialize` at once.
    Legacy,
}

/// Why a handshake failed, which decides what to try next.
enum Failure {
    Fatal(String),
    /// Worth a try with the legacy handshake: an old server may exit when asked for its revision.
    Refused(String),
    /// The server wants a sign-in. It holds the `WWW-Authenticate` header.
    Challenged(String),
}

impl McpSession {
    /// Every session lists the tools, since rmcp learns from that list which headers a call needs.
    pub(super) async fn open(connector: Arc<Connector>) -> Result<Arc<Self>, String> {
        let session = Self::negotiate(connector).await?;
        if let Err(fault) = session.listing().await {
            session.close().await;
            return Err(fault);
        }
        Ok(session)
    }

    async fn negotiate(connector: Arc<Connector>) -> Result<Arc<Self>, String> {
        let mut handshake = if connector.is_legacy.load(SeqCst) {
            Handshake::Legacy
        } else {
            Handshake::Auto
        };
        let mut has_signed_in = false;
        loop {
            let sign_ins = connector.authorizer.get().map_or(0, Authorizer::sign_ins);
            match (
                Self::connect(&connector, handshake).await,
                connector.authorizer.get(),
            ) {
                (Ok(session), _) => {
                    let is_legacy = session
                        .service
                        .peer_info()
                        .is_some_and(|info| info.protocol_version.has_initialize());
                    connector.is_legacy.store(is_legacy, SeqCst);
                    return Ok(Arc::new(session));
                }
                (Err(Failure::Challenged(challenge)), Some(authorizer)) if !has_signed_in => {
                    authorizer
                        .sign_in(&challenge, sign_ins)
                        .await
                        .map_err(|fault| connector.server.error_text(&fault))?;
                    has_signed_in = true;
                }
                (Err(Failure::Challenged(_)), _) => {
                    return Err(connector.server.error_text(UNAUTHORIZED));
                }
                (Err(Failure::Refused(_)), _) if handshake == Handshake::Auto => {
                    handshake = Handshake::Legacy;
                }
                (Err(Failure::Refused(fault) | Failure::Fatal(fault)), _) => {
                    // The server may be replaced by one of another revision before the next try.
                    connector.is_legacy.store(false, SeqCst);
                    return Err(connector.server.error_text(&fault));
                }
            }
        }
    }

    async fn connect(connector: &Arc<Connector>, handshake: Handshake) -> Result<Self, Failure> {
        let url = match &connector.server.target {
            Target::Url(url) => url.expose_secret(),
            Target::Program(program) => {
                let (process, stderr) =
                    process::spawn(connector, program).map_err(Failure::Fatal)?;
                return Self::shake_hands(connector, process, Some(stderr), handshake).await;
            }
        };
        let (client, config) = Http::new(connector, url).map_err(Failure::Fatal)?;
        let Some(oauth) = &connector.server.oauth else {
            return Self::shake_hands(
                connector,
                StreamableHttpClientTransport::with_client(client, config),
                None,
                handshake,
            )
            .await;
        };
        let authorizer = connector
            .authorizer
            .get_or_try_init(|| Authorizer::new(oauth.clone(), url, client))
            .await;
        let transport = StreamableHttpClientTransport::with_client(
            authorizer.map_err(Failure::Fatal)?.client(),
            config,
        );
        Self::shake_hands(connector, transport, None, handshake).await
    }

    async fn shake_hands(
        connector: &Arc<Connector>,
        transport: impl Transport<RoleClient> + 'static,
        stderr: Option<StderrTail>,
        handshake: Handshake,
    ) -> Result<Self, Failure> {
        let server = &connector.server;
        let end = TransportEnd::default();
        let mode = match handshake {
            Handshake::Legacy => ClientLifecycleMode::Initialize,
            Handshake::Auto => ClientLifecycleMode::Auto {
                preferred_versions: vec![ProtocolVersion::LATEST],
                legacy_version: None,
            },
        };
        let calls = Calls::new(server.call_timeout());
        let client = Client {
            on_question: server.on_question.clone(),
            changes: connector.changes.clone(),
            calls: calls.clone(),
        };
        let serving = client.serve_with_lifecycle(end.watch(transport, calls.clone()), mode);
        let error = match timeout(server.connect_timeout, serving).await {
            Ok(Ok(service)) => {
                return Ok(Self {
                    connector: connector.clone(),
                    service,
                    listing: Mutex::default(),
                    end,
                    stderr,
                    calls,
                    held: HeldCalls::default(),
                    needs_probe: Notify::new(),
                });
            }
            Ok(Err(error)) => error,
            Err(_) => {
                let waited = server.connect_timeout;
                let problem = format!("did not answer within {waited:?} of its start");
                return Err(Failure::Fatal(problem + &quote(stderr.as_ref()).await));
            }
        };
        if let Some(challenge) = error.auth_challenge() {
            return Err(Failure::Challenged(challenge.into()));
        }
        let problem = match &error {
            ClientInitializeError::ConnectionClosed(_) if stderr.is_some() => {
                "exited as it started".into()
            }
            ClientInitializeError::TransportError { error, .. } => {
                format!("cannot be reached: {}", causes(&*error.error))
            }
            _ => format!("failed the handshake: {}", causes(&error)),
        };
        Err(Failure::Refused(problem + &quote(stderr.as_ref()).await))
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
    async fn wait_until_stuck(&self) {
        let server = &self.connector.server;
        let probe_timeout = server.call_timeout().max(server.connect_timeout);
        loop {
            self.needs_probe.notified().await;
            let probe = ClientRequest::ListToolsRequest(ListToolsRequest::default());
            if timeout(probe_timeout, self.service.send_request(probe))
                .await
                .is_err()
            {
                return;
            }
        }
    }

    pub(super) fn probe_if_dropped(&self) -> ProbeGuard<'_> {
        ProbeGuard(Some(&self.needs_probe))
    }

    /// What a model is told of a call that ended with `error`, and still counts as in flight.
    pub(super) async fn call_failed(&self, error: ServiceError) -> String {
        let fault = match error {
            ServiceError::McpError(error) if incoming::is_unreadable(&error) => {
                format!(
                    "sent a reply that cannot be read, and may have acted on the call: {}",
                    error.message
                )
            }
            ServiceError::McpError(error) => format!("refused the call: {}", error.message),
            ServiceError::TransportClosed => {
                format!(
                    "went away during the call, and {OUTCOME_UNKNOWN}{}",
                    quote(self.stderr.as_ref()).await
                )
            }
            error => {
                // A server that has restarted may not say that the session is unknown, so a new one
                // is the safe guess.
                let is_only_call = self.calls.count() <= self.held.requests() + 1;
                if matches!(error, ServiceError::TransportSend(_)) && is_only_call {
                    self.end.lost.cancel();
                }
                format!(
                    "gave no answer ({}), and {OUTCOME_UNKNOWN}",
                    explain(&error)
                )
            }
        };
        self.connector.server.error_text(&fault)
    }
}

impl Connector {
    /// Makes a request. If the server asks for a sign-in, it has not acted, so this signs in and
    /// makes the request once more.
    pub(super) async fn authorized<T, F>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<Result<T, ServiceError>, String>
    where
        F: Future<Output = Result<T, ServiceError>>,
    {
        let Self {
            server, authorizer, ..
        } = self;
        let sign_ins = authorizer.get().map_or(0, Authorizer::sign_ins);
        let mut result = request().await;
        if let Some((authorizer, challenge)) = authorizer
            .get()
            .zip(result.as_ref().err().and_then(ServiceError::auth_challenge))
        {
            authorizer
                .sign_in(challenge, sign_ins)
                .await
                .map_err(|fault| server.error_text(&fault))?;
            result = request().await;
        }
        if result
            .as_ref()
            .is_err_and(|error| error.auth_challenge().is_some())
        {
            Err(server.error_text(UNAUTHORIZED))
        } else {
            Ok(result)
        }
    }
}

const UNAUTHORIZED: &str = "refuses this client; check its headers or its OAuth settings";

#[async_trait]
impl Session for McpSession {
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
        bind::fill(cx, &self.connector.server.bound, schema, &mut arguments)?;
        let mut meta = json!({
            "greenroom/thread": cx.thread(),
            "greenroom/idempotency-key": cx.idempotency_key(),
        });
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
        Call::new(self, cx, params).run().await
    }

    fn release(&self, ended: &InvocationId) {
        self.held.release(ended);
    }

    fn is_lost(&self) -> bool {
        self.end.lost.is_cancelled()
    }

    async fn lost(&self) -> String {
        let fault = tokio::select! {
            () = self.end.lost.cancelled() => "has gone away",
            () = self.wait_until_stuck() => "has stopped answering",
            never = self.follow_changes() => match never {},
            never = self.held.expire() => match never {},
        };
        self.end.lost.cancel();
        self.connector
            .server
            .error_text(&format!("{fault}, and is being reached again"))
    }

    async fn close(&self) {
        self.service.cancellation_token().cancel();
        timeout(CLOSE_TIMEOUT, self.end.gone.cancelled()).await.ok();
    }
}

/// Has the server probed if it is dropped, as it is when a call is given up.
pub(super) struct ProbeGuard<'a>(Option<&'a Notify>);

impl ProbeGuard<'_> {
    pub(super) fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for ProbeGuard<'_> {
    fn drop(&mut self) {
        if let Some(needs_probe) = self.0 {
            needs_probe.notify_one();
        }
    }
}

async fn quote(stderr: Option<&StderrTail>) -> String {
    if let Some(stderr) = stderr {
        stderr.quote().await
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
