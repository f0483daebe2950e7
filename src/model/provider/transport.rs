//! The HTTP clients that carry a provider's requests.
//!
//! reqwest formats and parses the address twice for each request, so a server that is reached
//! directly is called through hyper, on which reqwest is built. Proxies, credentials in the address
//! and a host's own client are left to reqwest.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Uri};
use http_body_util::{BodyDataStream, Full};
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use reqwest::{Body, ClientBuilder, Proxy, Url};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tower::timeout::Timeout;
use tower::timeout::error::Elapsed;
use tower::util::BoxCloneSyncService;

use super::descriptors;
use crate::clear_text;
use crate::util::{causes, error_chain};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Probes find a connection that has died while a model thinks. These are reqwest's settings.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;
/// How often a request that the server has not read is sent again at once.
const MAX_RESENDS: usize = 2;
const PRODUCT: &str = concat!("greenroom/", env!("CARGO_PKG_VERSION"));

pub(super) type Response = http::Response<Body>;
type BoxError = Box<dyn Error + Send + Sync>;
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type DirectClient = legacy::Client<Connector, Full<Bytes>>;

#[derive(Clone)]
pub(super) enum Transport {
    Direct(Arc<DirectClient>),
    Reqwest(reqwest::Client),
}

/// A request's address, in the form of each client.
#[derive(Clone)]
pub(super) struct Address {
    url: Url,
    uri: Result<Uri, String>,
}

/// Why a request got no response. Its text holds no address, since that may hold a secret.
pub(super) struct TransportError {
    pub(super) cause: String,
    pub(super) is_timeout: bool,
    pub(super) lacks_descriptors: bool,
}

impl From<Url> for Address {
    fn from(url: Url) -> Self {
        let uri = Uri::try_from(url.as_str()).map_err(|error| error.to_string());
        Self { url, uri }
    }
}

impl Transport {
    pub(super) fn new(
        url: &Url,
        proxy: Option<&Url>,
        connect_timeout: Duration,
    ) -> Result<Self, BoxError> {
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        let builder = http_client().connect_timeout(connect_timeout);
        let builder = match proxy {
            Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?),
            None if is_behind_system_proxy(url) => builder,
            None if has_credentials => builder.no_proxy(),
            None => return Ok(Self::Direct(direct_client(url, connect_timeout)?.into())),
        };
        Ok(Self::Reqwest(builder.build()?))
    }

    pub(super) async fn send(
        &self,
        method: Method,
        address: &Address,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Response, TransportError> {
        match self {
            Self::Direct(client) => {
                let mut resends = 0;
                loop {
                    let request = direct_request(&method, address, headers, &body)?;
                    match client.request(request).await {
                        Ok(response) => return Ok(response.map(Body::wrap)),
                        Err(error) if resends < MAX_RESENDS && was_not_read(&error) => resends += 1,
                        Err(error) => return Err(TransportError::new(&error, error.is_connect())),
                    }
                }
            }
            Self::Reqwest(client) => {
                let request = client.request(method, address.url.clone());
                // Boxed, or every call would carry room for it.
                let sent = Box::pin(request.headers(headers.clone()).body(body).send()).await;
                sent.map(Into::into).map_err(TransportError::from)
            }
        }
    }
}

fn direct_request(
    method: &Method,
    address: &Address,
    headers: &HeaderMap,
    body: &Bytes,
) -> Result<http::Request<Full<Bytes>>, TransportError> {
    let mut request = http::Request::new(Full::new(body.clone()));
    *request.method_mut() = method.clone();
    *request.uri_mut() = address.uri.clone().map_err(TransportError::other)?;
    *request.headers_mut() = headers.clone();
    for (name, value) in [(ACCEPT, "*/*"), (USER_AGENT, PRODUCT)] {
        let header = request.headers_mut().entry(name);
        header.or_insert(HeaderValue::from_static(value));
    }
    Ok(request)
}

/// Whether an HTTP/2 server has turned the request down unread, as it does when it retires a
/// connection (RFC 9113, section 8.7).
fn was_not_read(error: &legacy::Error) -> bool {
    let mut refusals = error_chain(error).filter_map(|cause| cause.downcast_ref::<h2::Error>());
    refusals.any(|refusal| {
        let unread = if refusal.is_go_away() {
            h2::Reason::NO_ERROR
        } else {
            h2::Reason::REFUSED_STREAM
        };
        refusal.is_remote() && refusal.reason() == Some(unread)
    })
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let is_timeout = error.is_timeout();
        Self {
            is_timeout,
            ..Self::new(&error, error.is_connect() && !is_timeout)
        }
    }
}

impl TransportError {
    fn new(error: &(dyn Error + 'static), is_connect: bool) -> Self {
        let is_timeout = error_chain(error).any(|cause| {
            let io_kind = cause.downcast_ref().map(std::io::Error::kind);
            cause.is::<Elapsed>() || io_kind == Some(std::io::ErrorKind::TimedOut)
        });
        Self {
            cause: causes(error),
            is_timeout,
            lacks_descriptors: is_connect && !is_timeout && descriptors::is_shortage(error),
        }
    }

    fn other(cause: String) -> Self {
        Self {
            cause,
            is_timeout: false,
            lacks_descriptors: false,
        }
    }
}

/// The environment's proxy is not used for this machine, since it would take the key off it,
/// unencrypted.
fn is_behind_system_proxy(url: &Url) -> bool {
    let is_intercepted = |uri| Matcher::from_system().intercept(&uri).is_some();
    !clear_text::is_this_machine(url) && url.as_str().parse().map_or(true, is_intercepted)
}

fn direct_client(url: &Url, connect_timeout: Duration) -> Result<DirectClient, rustls::Error> {
    let installed = CryptoProvider::get_default().cloned();
    let provider = installed.unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    // The system's certificates take some milliseconds to read.
    let tls = match url.scheme() {
        "https" => tls.with_platform_verifier()?,
        _ => tls.with_root_certificates(RootCertStore::empty()),
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // It divides this among a host's addresses. The outer limit also covers the name and TLS.
    tcp.set_connect_timeout(Some(connect_timeout));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls.with_no_client_auth())
        .https_or_http()
        .enable_all_versions()
        .wrap_connector(tcp);
    Ok(legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .build(Connector::new(Timeout::new(connector, connect_timeout))))
}

pub(crate) fn http_client() -> ClientBuilder {
    reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect could take the prompt and the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(PRODUCT)
}

pub(super) fn chunks(response: Response) -> impl Stream<Item = Result<Bytes, String>> + Send {
    BodyDataStream::new(response.into_body()).map_err(|error| causes(&error.without_url()))
}
