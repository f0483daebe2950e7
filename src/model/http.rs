//! One provider's address and key, and the reading of its HTTP responses within limits.

use std::time::{Duration, SystemTime};

use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::timeout;

use super::retry::Failure;
use crate::util::{causes, excerpt};
use crate::{Error, ModelErrorKind as Kind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ERROR_BODY_BYTES: usize = 64 << 10;
/// How servers without a code for it say that a request does not fit.
const OVERFLOWS: [&str; 6] =
    ["context length", "context window", "context size", "prompt is too long", "too many tokens", "input token count"];

#[derive(Clone)]
pub(super) struct Endpoint {
    client: Client,
    url: Url,
    key: Option<SecretString>,
    /// What to do about a refused key, and about a server out of reach.
    pub(super) advice: (&'static str, &'static str),
}

impl Endpoint {
    pub(super) fn new(base_url: &str) -> Result<Self, Error> {
        // The address is not repeated, since it may hold a password.
        let invalid = || Error::Config("the model's address must be a URL such as https://api.openai.com/v1".into());
        let url = Url::parse(base_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(invalid)?;
        let client = http_client()
            .map_err(|error| Error::Config(format!("cannot set up an HTTP client: {}", causes(&error))))?;
        Ok(Self { client, url, key: None, advice: ("check the API key", "check the address") })
    }

    pub(super) fn set_key(&mut self, key: &str) {
        self.key = Some(key.trim()).filter(|key| !key.is_empty()).map(SecretString::from);
    }

    /// The address without the parts that may hold a secret.
    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Sends `body`, and gives the response if its status is a success.
    pub(super) async fn post(&self, path: &str, body: Vec<u8>, patience: Duration) -> Result<Response, Failure> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        let mut request = self.client.post(url).header(CONTENT_TYPE, "application/json").body(body);
        if let Some(key) = &self.key {
            let mut header = HeaderValue::try_from(format!("Bearer {}", key.expose_secret()))
                .map_err(|_| Failure::new(Kind::Auth, "the API key holds a line break or another control character"))?;
            header.set_sensitive(true);
            request = request.header(AUTHORIZATION, header);
        }
        let response = timeout(patience, request.send()).await.map_err(|_| went_quiet(patience))?;
        let response = response.map_err(|error| {
            Failure::new(Kind::Unavailable, format!("no connection ({})", causes(&error.without_url())))
        })?;
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(response).await) }
    }

    async fn refusal(&self, response: Response) -> Failure {
        let (status, headers) = (response.status(), response.headers().clone());
        let body = read_body(response, ERROR_BODY_BYTES, CONNECT_TIMEOUT).await.unwrap_or_default();
        let body = serde_json::from_slice(&body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&body)));
        let mut failure = provider_error(Some(status.as_u16()), &body);
        failure.error = failure.error.map_message(|text| format!("HTTP {status}: {text}"));
        failure.error = failure.error.with_response(Some(status.as_u16()), retry_hint(&headers));
        if let Some(verdict) = header(&headers, "x-should-retry").and_then(|verdict| verdict.parse().ok()) {
            failure.may_pass = verdict;
        }
        failure
    }

    /// Makes a failure fit to show: it names the server, holds no secret, is short and says what to do.
    pub(super) fn explain(&self, model: &str, failure: Failure) -> Failure {
        let advice = match (failure.error.kind(), failure.error.status()) {
            (Kind::Auth, _) => format!("; {}", self.advice.0),
            (Kind::Unavailable, None) => format!("; {}", self.advice.1),
            (_, Some(300..400 | 404)) => "; check the model's name and the address".to_owned(),
            _ => String::new(),
        };
        let error = failure.error.map_message(|text| {
            // Scrubbed before it is cut, or the cut could leave half a key.
            let text = self.scrub(text).split_whitespace().collect::<Vec<_>>().join(" ");
            format!("model `{model}` at {} failed: {}{advice}", self.origin(), excerpt(text.trim_end_matches('.'), 500))
        });
        Failure { error, ..failure }
    }

    fn scrub(&self, text: String) -> String {
        let key = self.key.as_ref().map(|key| key.expose_secret().to_owned());
        let in_query = self.url.query_pairs().map(|(_, value)| value.into_owned()).filter(|value| value.len() >= 12);
        let secrets = key.into_iter().chain(self.url.password().map(str::to_owned)).chain(in_query);
        secrets.fold(text, |text, secret| text.replace(&secret, "[redacted]"))
    }
}

pub(crate) fn http_client() -> reqwest::Result<Client> {
    Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect could take the prompt and the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("greenroom/", env!("CARGO_PKG_VERSION")))
        .build()
}

/// Reads the error that a provider put in a body, under any status.
pub(super) fn provider_error(status: Option<u16>, body: &Value) -> Failure {
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").unwrap_or(body);
    let message = ["message", "detail"].iter().find_map(|field| error[field].as_str()).or(error.as_str());
    let message = message.map_or_else(|| error.to_string(), str::to_owned);
    let labels = format!("{} {}", error["code"], error["type"]);
    let status = status.or_else(|| error["code"].as_u64().and_then(|code| code.try_into().ok()));
    let kind = match status {
        _ if labels.contains("insufficient_quota") => Kind::Quota,
        _ if labels.contains("context_length") || labels.contains("context_size") => Kind::ContextOverflow,
        None | Some(400 | 413 | 422) if OVERFLOWS.iter().any(|words| message.to_lowercase().contains(words)) => {
            Kind::ContextOverflow
        }
        Some(401 | 403) => Kind::Auth,
        Some(402) => Kind::Quota,
        Some(408) => Kind::Timeout,
        Some(429) => Kind::RateLimited,
        Some(409 | 500..) => Kind::Unavailable,
        Some(_) => Kind::Rejected,
        None if labels.contains("invalid_request") => Kind::Rejected,
        None => Kind::Unavailable,
    };
    Failure::new(kind, if message.trim().is_empty() { "no reason was given".to_owned() } else { message })
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn retry_hint(headers: &HeaderMap) -> Option<Duration> {
    let number = |name, unit: f64| Duration::try_from_secs_f64(header(headers, name)?.parse::<f64>().ok()? * unit).ok();
    let date =
        || httpdate::parse_http_date(header(headers, "retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    number("retry-after-ms", 0.001).or_else(|| number("retry-after", 1.0)).or_else(date)
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    header(response.headers(), "content-type").is_some_and(|kind| kind.to_ascii_lowercase().contains("event-stream"))
}

pub(super) fn went_quiet(patience: Duration) -> Failure {
    Failure::new(Kind::Timeout, format!("nothing came for {patience:?}"))
}

/// The body's chunks, and an error once they add up to more than `limit` bytes.
fn chunks(response: Response, limit: usize) -> impl Stream<Item = Result<std::io::Cursor<Vec<u8>>, Cut>> {
    let mut seen = 0usize;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| Cut::Broken(causes(&error.without_url())))?;
        seen = seen.saturating_add(chunk.len());
        if seen > limit { Err(Cut::TooLong(limit)) } else { Ok(std::io::Cursor::new(chunk.into())) }
    })
}

#[derive(Debug, thiserror::Error)]
enum Cut {
    #[error("the reply broke off ({0})")]
    Broken(String),
    #[error("the reply is longer than the limit of {0} bytes")]
    TooLong(usize),
}

impl From<&Cut> for Failure {
    fn from(cut: &Cut) -> Self {
        Self::new(if matches!(cut, Cut::Broken(_)) { Kind::Unavailable } else { Kind::BadReply }, cut.to_string())
    }
}

pub(super) async fn read_body(response: Response, limit: usize, patience: Duration) -> Result<Vec<u8>, Failure> {
    let body = chunks(response, limit).map_ok(std::io::Cursor::into_inner).try_concat();
    timeout(patience, body).await.map_err(|_| went_quiet(patience))?.map_err(|cut| Failure::from(&cut))
}

/// The data of each server-sent event. Keep-alives are left out, so that they do not count as signs of life.
pub(super) fn events(response: Response, limit: usize) -> impl Stream<Item = Result<String, Failure>> {
    let events = sse_stream::SseByteStream::new(chunks(response, limit)).map_err(|error| {
        match std::error::Error::source(&error).and_then(|source| source.downcast_ref::<Cut>()) {
            Some(cut) => Failure::from(cut),
            None => Failure::new(Kind::BadReply, format!("the reply is no event stream: {error}")),
        }
    });
    let is_real = |data: &String| !data.trim().is_empty() && !data.trim_start().starts_with(':');
    events.try_filter_map(move |event| std::future::ready(Ok(event.data.filter(is_real))))
}
