//! One provider's address and secrets, and the HTTP exchange with it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use reqwest::header::{
    AUTHORIZATION, AsHeaderName, DATE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER,
};
use reqwest::{Client, Method, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::timeout;

use super::descriptors;
use super::token::TokenSource;
use super::transport::{Address, CONNECT_TIMEOUT, Response, Transport, TransportError, chunks};
use crate::model::wire::{Deadline, Failure, error_body, provider_error};
use crate::util::{causes, excerpt, lock};
use crate::{Error, ModelError, ModelErrorKind as Kind, clear_text};

static REQUEST_IDS: [HeaderName; 3] = [
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("apim-request-id"),
];
static RETRY_AFTER_MS: HeaderName = HeaderName::from_static("retry-after-ms");
const ERROR_BODY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Endpoint {
    url: Url,
    key: Option<SecretString>,
    /// Takes the place of `key`.
    tokens: Option<Arc<TokenSource>>,
    key_header: Option<&'static str>,
    headers: HeaderMap,
    proxy: Option<Url>,
    connect_timeout: Duration,
    /// The client that the host program has supplied, if any.
    custom_client: Option<Client>,
    /// Made at the first call, when all settings are known, and at the next if that failed.
    transport: Arc<Mutex<Option<Transport>>>,
    has_answered: Arc<AtomicBool>,
    pub(crate) allows_http: bool,
    pub(super) advice: Advice,
}

/// What an error's message tells the user to do.
#[derive(Clone)]
pub(super) struct Advice {
    pub(super) refused_key: String,
    pub(super) unreachable: String,
    pub(super) not_found: &'static str,
}

/// What is the same in every request of one model.
#[derive(Clone)]
pub(super) struct Route {
    address: Address,
    /// An error if the key cannot be sent, with which each call then fails.
    headers: Result<HeaderMap, ModelError>,
}

/// A response's status and headers, kept for any error that its body turns out to hold.
pub(super) struct ResponseInfo {
    status: StatusCode,
    headers: HeaderMap,
}

impl Endpoint {
    pub(super) fn new(url: &str) -> Result<Self, Error> {
        Ok(Self {
            url: parse(
                url,
                "the address must be a URL such as https://api.openai.com/v1",
            )?,
            key: None,
            tokens: None,
            key_header: None,
            headers: HeaderMap::new(),
            proxy: None,
            connect_timeout: CONNECT_TIMEOUT,
            custom_client: None,
            transport: Arc::default(),
            has_answered: Arc::default(),
            allows_http: false,
            advice: Advice {
                refused_key: "check the API key".into(),
                unreachable: "check the address".into(),
                not_found: "check the model's name, and that the address ends in the API's version, \
                            such as /v1",
            },
        })
    }

    /// Applies a known provider's path, if the address has none, and its header for the key.
    pub(super) fn apply_defaults(&mut self, path: &str, key_header: Option<&'static str>) {
        if self.url.path() == "/" {
            self.url.set_path(path);
        }
        self.key_header = key_header;
    }

    pub(super) fn set_key(&mut self, key: &str) {
        self.key = Some(key.trim())
            .filter(|key| !key.is_empty())
            .map(SecretString::from);
        self.tokens = None;
    }

    pub(super) fn set_tokens(&mut self, tokens: TokenSource) {
        self.key = None;
        self.tokens = Some(Arc::new(tokens));
    }

    /// Has no effect with the host's own client: see [`set_client`](Self::set_client).
    pub(super) fn set_key_header(&mut self, name: &'static str) {
        if self.custom_client.is_none() {
            self.key_header = Some(name);
        }
    }

    /// Whether the address is that of Claude in Azure's AI Foundry.
    pub(super) fn is_at_foundry(&self) -> bool {
        self.host().ends_with(".services.ai.azure.com")
    }

    /// Whether a success or an error in JSON has come from this address. Any other response may be
    /// the page of a proxy that cannot find the host.
    pub(super) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    pub(super) fn set_header(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let (Ok(header), Some(value)) = (HeaderName::try_from(name), sensitive(value.trim()))
        else {
            return Err(Error::Config(format!(
                "the name or the value of the header `{}` has a character that HTTP forbids",
                excerpt(name, 64).escape_debug()
            )));
        };
        self.headers.insert(header, value);
        Ok(())
    }

    pub(super) fn set_proxy(&mut self, url: &str) -> Result<(), Error> {
        let proxy = parse(url, "the proxy must be a URL such as http://proxy:3128")?;
        self.proxy = Some(proxy);
        self.transport = Arc::default();
        Ok(())
    }

    pub(super) fn set_connect_timeout(&mut self, timeout: Duration) {
        self.connect_timeout = timeout;
        self.transport = Arc::default();
    }

    pub(super) fn set_client(&mut self, client: Client) {
        self.custom_client = Some(client);
        // The client may follow redirects, and reqwest guards only `Authorization` across origins.
        self.key_header = None;
    }

    pub(super) fn base_path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    pub(super) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    /// Refuses an address, or a proxy in front of it, at which a secret could be read on its way.
    pub(crate) fn check_encryption(&self) -> Result<(), Error> {
        let url_has_secret = self.url.password().is_some() || self.url.query().is_some();
        let has_key = self.key.is_some() || self.tokens.is_some();
        let has_secret = has_key || !self.headers.is_empty() || url_has_secret;
        if self.url.scheme() == "https" || !has_secret || self.allows_http {
            return Ok(());
        }
        clear_text::require_encryption(&self.url)?;
        self.proxy
            .as_ref()
            .map_or(Ok(()), clear_text::require_encryption)
    }

    /// The address without the parts that may hold a secret.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn transport(&self) -> Result<Transport, Failure> {
        if let Some(client) = &self.custom_client {
            return Ok(Transport::Reqwest(client.clone()));
        }
        let mut kept = lock(&self.transport);
        if let Some(transport) = &*kept {
            return Ok(transport.clone());
        }
        let made = Transport::new(&self.url, self.proxy.as_ref(), self.connect_timeout);
        let transport = made.map_err(|error| Failure {
            lacks_descriptors: descriptors::is_shortage(&*error),
            ..Failure::new(
                Kind::Unavailable,
                format!("there is no HTTP client: {}", causes(&*error)),
            )
        })?;
        Ok(kept.insert(transport).clone())
    }

    /// A route whose `path` follows that of the address.
    pub(super) fn route(&self, path: &str) -> Route {
        self.route_at(&format!("{}/{path}", self.base_path()), &[])
    }

    /// A route whose `path` starts before the address's `/v1`.
    pub(super) fn route_from_root(&self, path: &str) -> Route {
        let root = self.base_path().trim_end_matches("/v1");
        self.route_at(&format!("{root}/{path}"), &[])
    }

    /// A route whose `path` takes the place of that of the address.
    pub(super) fn route_at(&self, path: &str, fixed: &[(&'static str, &'static str)]) -> Route {
        let mut url = self.url.clone();
        url.set_path(path);
        Route {
            address: url.into(),
            headers: self.request_headers(fixed),
        }
    }

    fn request_headers(
        &self,
        fixed: &[(&'static str, &'static str)],
    ) -> Result<HeaderMap, ModelError> {
        self.check_encryption()
            .map_err(|error| ModelError::new(Kind::Rejected, error.to_string()))?;
        let fixed = [("content-type", "application/json")].iter().chain(fixed);
        let mut headers: HeaderMap = fixed
            .map(|(name, value)| {
                (
                    HeaderName::from_static(name),
                    HeaderValue::from_static(value),
                )
            })
            .collect();
        if let Some(key) = self.key.as_ref().map(ExposeSecret::expose_secret) {
            let (name, value) = match self.key_header {
                Some(name) => (HeaderName::from_static(name), sensitive(key)),
                None => (AUTHORIZATION, sensitive(&format!("Bearer {key}"))),
            };
            let Some(value) = value else {
                let message = "the API key holds a line break or another control character";
                return Err(ModelError::new(Kind::Auth, message));
            };
            headers.insert(name, value);
        }
        headers.extend(self.headers.clone());
        Ok(headers)
    }

    /// Sends `body`, and gives the response if its status is a success.
    pub(super) async fn post(
        &self,
        route: &Route,
        body: bytes::Bytes,
        deadline: &mut Deadline,
    ) -> Result<(Response, ResponseInfo), Failure> {
        self.send(Method::POST, route, body, deadline).await
    }

    pub(super) async fn get(
        &self,
        route: &Route,
        deadline: &mut Deadline,
    ) -> Result<(Response, ResponseInfo), Failure> {
        self.send(Method::GET, route, bytes::Bytes::new(), deadline)
            .await
    }

    /// Sends the request once more with a new token, if the server refuses the one that was kept.
    async fn send(
        &self,
        method: Method,
        route: &Route,
        body: bytes::Bytes,
        deadline: &mut Deadline,
    ) -> Result<(Response, ResponseInfo), Failure> {
        let headers = route.headers.as_ref().map_err(ModelError::clone)?;
        let Some(tokens) = &self.tokens else {
            return self.exchange(method, route, headers, body, deadline).await;
        };
        let mut headers = headers.clone();
        let mut may_renew = true;
        loop {
            let token = deadline.wait(tokens.get()).await??;
            let Some(value) = sensitive(&format!("Bearer {}", token.secret())) else {
                tokens.discard(&token);
                let message = "the token holds a line break or another control character";
                return Err(Failure::new(Kind::Auth, message));
            };
            headers.insert(AUTHORIZATION, value);
            let sent = self.exchange(method.clone(), route, &headers, body.clone(), deadline);
            match sent.await {
                // This covers a 403, which is how AWS answers a token that has expired.
                Err(failure) if may_renew && failure.error.kind() == Kind::Auth => {
                    tokens.discard(&token);
                    may_renew = false;
                }
                outcome => return outcome,
            }
        }
    }

    async fn exchange(
        &self,
        method: Method,
        route: &Route,
        headers: &HeaderMap,
        body: bytes::Bytes,
        deadline: &mut Deadline,
    ) -> Result<(Response, ResponseInfo), Failure> {
        let transport = self.transport()?;
        let mut response = deadline
            .wait(transport.send(method, &route.address, headers, body))
            .await?
            .map_err(|error| self.connection_failure(error))?;
        let info = ResponseInfo {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
        };
        if info.status.is_success() {
            self.has_answered.store(true, Relaxed);
            return Ok((response, info));
        }
        let body = read_error_body(response).await;
        if body.is_object() || body.is_array() {
            self.has_answered.store(true, Relaxed);
        }
        Err(info.attach_to(classify(&body, &info)))
    }

    fn connection_failure(&self, error: TransportError) -> Failure {
        let TransportError {
            cause,
            is_timeout,
            lacks_descriptors,
        } = error;
        let kind = if is_timeout {
            Kind::Timeout
        } else {
            Kind::Unavailable
        };
        // A client that was made while descriptors were short has only those certificates that it
        // could read.
        if cause.contains("UnknownIssuer") {
            *lock(&self.transport) = None;
        }
        Failure {
            lacks_descriptors,
            ..Failure::new(kind, format!("no connection ({cause})"))
        }
    }

    /// Makes an error fit to show: it names the server, holds no secret, is short and says what to
    /// do.
    pub(super) fn explain(&self, model: &str, error: ModelError) -> ModelError {
        let advice = match (error.kind(), error.status()) {
            (Kind::Auth, _) if self.tokens.is_some() => "; check the token's source".to_owned(),
            (Kind::Auth, _) if self.key.is_none() => {
                format!("; no key was sent, so {}", self.advice.refused_key)
            }
            (Kind::Auth, _) => format!("; {}", self.advice.refused_key),
            (Kind::Unavailable, None) => format!("; {}", self.advice.unreachable),
            (_, Some(300..400)) => "; redirects are not followed, so check the address".to_owned(),
            (_, Some(404)) => format!("; {}", self.advice.not_found),
            _ => String::new(),
        };
        let request_id = error.request_id().map(|id| self.sanitize(id, 100));
        let note = match &request_id {
            Some(id) => format!(" (request {id})"),
            None => String::new(),
        };
        let origin = self.origin();
        let error = error.with_response(None, None, request_id.as_deref());
        error.map_message(|text| {
            let text = self.sanitize(&text, 500);
            format!("model `{model}` at {origin} failed: {text}{note}{advice}")
        })
    }

    /// A server's `text` without secrets, on one line and in at most `bytes`.
    fn sanitize(&self, text: &str, bytes: usize) -> String {
        // Redact before cutting, or the cut could leave half a key.
        let mut text = text.to_owned();
        for secret in self.secrets() {
            text = text.replace(&secret, "[redacted]");
        }
        let words: Vec<_> = text.split_whitespace().take(bytes).collect();
        excerpt(words.join(" ").trim_end_matches('.'), bytes)
    }

    fn secrets(&self) -> Vec<String> {
        let mut secrets = Vec::from_iter(self.tokens.iter().flat_map(|tokens| tokens.secrets()));
        // A short key, such as `x` or `ollama`, is a placeholder for servers that need none.
        if let Some(key) = &self.key
            && key.expose_secret().len() >= 8
        {
            secrets.push(key.expose_secret().to_owned());
        }
        for url in std::iter::once(&self.url).chain(&self.proxy) {
            secrets.extend(url.password().map(str::to_owned));
        }
        // Any long value in the query, or at the end of a header, may be a key.
        let in_query = self.url.query_pairs().map(|(_, value)| value.into_owned());
        let in_headers = self
            .headers
            .values()
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next().map(str::to_owned));
        secrets.extend(in_query.chain(in_headers).filter(|value| value.len() >= 12));
        secrets
    }
}

impl ResponseInfo {
    pub(super) fn attach_to(&self, failure: Failure) -> Failure {
        let headers = &self.headers;
        let status = Some(self.status.as_u16());
        let request_id = REQUEST_IDS.iter().find_map(|name| header(headers, name));
        failure.map_error(|error| error.with_response(status, retry_after(headers), request_id))
    }
}

/// Fails with `rule` alone, because `url` may hold a password.
fn parse(url: &str, rule: &str) -> Result<Url, Error> {
    Url::parse(url.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::Config(rule.into()))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

async fn read_error_body(response: Response) -> Value {
    let mut chunks = std::pin::pin!(chunks(response));
    let mut body = Vec::new();
    let read_start = async {
        while body.len() < ERROR_BODY_BYTES
            && let Some(Ok(chunk)) = chunks.next().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    timeout(CONNECT_TIMEOUT, read_start).await.ok();
    error_body(&body)
}

/// Classifies a response whose status is not a success.
fn classify(body: &Value, info: &ResponseInfo) -> Failure {
    let status = info.status;
    let should_retry = header(&info.headers, "x-should-retry").and_then(|text| text.parse().ok());
    let mut failure = provider_error(Some(status.as_u16()), body);
    failure.retryable = should_retry.unwrap_or(failure.retryable);
    let heading = format!(
        "HTTP {} {}",
        status.as_u16(),
        status.canonical_reason().unwrap_or_default()
    );
    failure.map_message(|text| format!("{}: {text}", heading.trim_end()))
}

fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &HeaderName, unit: f64| {
        let number: f64 = header(headers, name)?.parse().ok()?;
        (number >= 0.0).then(|| Duration::try_from_secs_f64(number * unit).unwrap_or(Duration::MAX))
    };
    // A date is compared with the server's own clock, if the response gives that.
    let date = |name| httpdate::parse_http_date(header(headers, name)?).ok();
    let until = || {
        date(RETRY_AFTER)?
            .duration_since(date(DATE).unwrap_or_else(SystemTime::now))
            .ok()
    };
    number(&RETRY_AFTER_MS, 0.001)
        .or_else(|| number(&RETRY_AFTER, 1.0))
        .or_else(until)
}
