//! One provider's address and secrets, and the HTTP exchange with it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Proxy, Response, Url};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use super::{clear_text, descriptors};
use crate::model::wire::{Failure, error_body, provider_error};
use crate::util::{causes, excerpt, lock};
use crate::{Error, ModelError, ModelErrorKind as Kind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ERROR_BODY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(in crate::model) struct Endpoint {
    url: Url,
    key: Option<SecretString>,
    key_header: Option<&'static str>,
    headers: HeaderMap,
    proxy: Option<Url>,
    connect_timeout: Duration,
    hosts_client: Option<Client>,
    /// Made at the first call, when all settings are known, and at the next if that failed.
    client: Arc<Mutex<Option<Client>>>,
    pub(in crate::model) allows_http: bool,
    /// What to do about a refused key, and about a server out of reach.
    pub(super) advice: [String; 2],
}

/// What is the same in every request of one model.
#[derive(Clone)]
pub(in crate::model) struct Route {
    url: Url,
    /// Absent if the key cannot stand in a header.
    headers: Option<HeaderMap>,
}

/// What a response says of itself, for any error that its body turns out to hold.
pub(in crate::model) struct Receipt {
    status: u16,
    request_id: Option<String>,
    hint: Option<Duration>,
}

impl Endpoint {
    pub(super) fn new(url: &str) -> Result<Self, Error> {
        Ok(Self {
            url: parse(
                url,
                "the address must be a URL such as https://api.openai.com/v1",
            )?,
            key: None,
            key_header: None,
            headers: HeaderMap::new(),
            proxy: None,
            connect_timeout: CONNECT_TIMEOUT,
            hosts_client: None,
            client: Arc::default(),
            allows_http: false,
            advice: ["check the API key", "check the address"].map(String::from),
        })
    }

    pub(super) fn complete(&mut self, path: &str, key_header: Option<&'static str>) {
        if self.url.path() == "/" {
            self.url.set_path(path);
        }
        self.key_header = key_header;
    }

    pub(super) fn set_key(&mut self, key: &str) {
        self.key = Some(key.trim())
            .filter(|key| !key.is_empty())
            .map(SecretString::from);
    }

    pub(super) fn set_header(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let header = HeaderName::try_from(name).ok().zip(sensitive(value.trim()));
        let illegal = || {
            format!(
                "the name or the value of the header `{}` has a character that HTTP forbids",
                excerpt(name, 64).escape_debug()
            )
        };
        header
            .map(|(name, value)| drop(self.headers.insert(name, value)))
            .ok_or_else(|| Error::Config(illegal()))
    }

    pub(super) fn set_proxy(&mut self, url: &str) -> Result<(), Error> {
        (self.proxy, self.client) = (
            Some(parse(
                url,
                "the proxy must be a URL such as http://proxy:3128",
            )?),
            Arc::default(),
        );
        Ok(())
    }

    pub(super) fn set_connect_timeout(&mut self, timeout: Duration) {
        (self.connect_timeout, self.client) = (timeout, Arc::default());
    }

    pub(super) fn set_client(&mut self, client: Client) {
        (self.hosts_client, self.key_header) = (Some(client), None);
    }

    pub(super) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    /// Refuses an address, or a proxy in front of it, at which a secret could be read on its way.
    pub(in crate::model) fn check_encryption(&self) -> Result<(), Error> {
        let url_has_secret = self.url.password().is_some() || self.url.query().is_some();
        let has_secret = self.key.is_some() || !self.headers.is_empty() || url_has_secret;
        if self.url.scheme() == "https" || !has_secret || self.allows_http {
            return Ok(());
        }
        clear_text::require_encryption(&self.url)?;
        self.proxy
            .as_ref()
            .map_or(Ok(()), clear_text::require_encryption)
    }

    /// The address without the parts that may hold a secret.
    pub(in crate::model) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn client(&self) -> Result<Client, Failure> {
        if let Some(client) = &self.hosts_client {
            return Ok(client.clone());
        }
        let mut kept = lock(&self.client);
        if let Some(client) = &*kept {
            return Ok(client.clone());
        }
        let client = self.new_client().map_err(|error| Failure {
            lacks_descriptors: descriptors::caused(&error),
            ..Failure::new(
                Kind::Unavailable,
                format!("there is no HTTP client: {}", causes(&error)),
            )
        })?;
        Ok(kept.insert(client).clone())
    }

    fn new_client(&self) -> reqwest::Result<Client> {
        let builder = http_client().connect_timeout(self.connect_timeout);
        match &self.proxy {
            Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?).build(),
            // The environment's proxy would take the key off this machine, unencrypted.
            None if clear_text::is_this_machine(&self.url) => builder.no_proxy().build(),
            None => builder.build(),
        }
    }

    pub(in crate::model) fn route(
        &self,
        path: &str,
        fixed: &[(&'static str, &'static str)],
    ) -> Route {
        let (mut url, base) = (self.url.clone(), self.url.path().trim_end_matches('/'));
        // Anthropic's clients are given the address without its version.
        let version = if path == "messages" && !base.ends_with("/v1") {
            "/v1"
        } else {
            ""
        };
        url.set_path(&format!("{base}{version}/{path}"));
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
            let (name, scheme) = self.key_header.map_or((AUTHORIZATION, "Bearer "), |name| {
                (HeaderName::from_static(name), "")
            });
            let Some(value) = sensitive(&format!("{scheme}{key}")) else {
                return Route { url, headers: None };
            };
            headers.insert(name, value);
        }
        headers.extend(self.headers.clone());
        Route {
            url,
            headers: Some(headers),
        }
    }

    /// Sends `body`, and gives the response if its status is a success.
    pub(in crate::model) async fn post(
        &self,
        Route { url, headers }: &Route,
        body: bytes::Bytes,
        patience: Duration,
    ) -> Result<(Response, Receipt), Failure> {
        self.check_encryption()
            .map_err(|error| Failure::new(Kind::Rejected, error.to_string()))?;
        let illegal = || {
            Failure::new(
                Kind::Auth,
                "the API key holds a line break or another control character",
            )
        };
        let request = self
            .client()?
            .post(url.clone())
            .headers(headers.clone().ok_or_else(illegal)?)
            .body(body);
        let response = timeout(patience, request.send()).await;
        let response = response
            .map_err(|_| Failure::went_quiet(patience))?
            .map_err(|error| self.not_sent(error))?;
        let receipt = Receipt::of(&response);
        if response.status().is_success() {
            Ok((response, receipt))
        } else {
            Err(receipt.stamp(refusal(response).await))
        }
    }

    fn not_sent(&self, error: reqwest::Error) -> Failure {
        let kind = if error.is_timeout() {
            Kind::Timeout
        } else {
            Kind::Unavailable
        };
        let lacks_descriptors =
            error.is_connect() && !error.is_timeout() && descriptors::caused(&error);
        let cause = causes(&error.without_url());
        // A client that was made while descriptors were short has only those certificates that it
        // could read.
        if cause.contains("UnknownIssuer") {
            lock(&self.client).take();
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
            (Kind::Auth, _) if self.key.is_none() => {
                format!("; no key was sent, so {}", self.advice[0])
            }
            (Kind::Auth, _) => format!("; {}", self.advice[0]),
            (Kind::Unavailable, None) => format!("; {}", self.advice[1]),
            (_, Some(300..400)) => "; redirects are not followed, so check the address".to_owned(),
            (_, Some(404)) => "; check the model's name, and that the address ends in the API's \
                               version, such as /v1"
                .to_owned(),
            _ => String::new(),
        };
        // Scrubbed before it is cut, or the cut could leave half a key.
        let tidy = |text: &str, bytes| {
            let text = self.scrub(text);
            excerpt(
                text.split_whitespace()
                    .take(bytes)
                    .collect::<Vec<_>>()
                    .join(" ")
                    .trim_end_matches('.'),
                bytes,
            )
        };
        let id = error.request_id().map(|id| tidy(id, 100));
        let note = id
            .as_ref()
            .map(|id| format!(" (request {id})"))
            .unwrap_or_default();
        let error = error.with_response(None, None, id.as_deref());
        error.map_message(|text| {
            format!(
                "model `{model}` at {} failed: {}{note}{advice}",
                self.origin(),
                tidy(&text, 500)
            )
        })
    }

    fn scrub(&self, text: &str) -> String {
        let headers = self
            .headers
            .values()
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next().map(str::to_owned));
        let maybe = self
            .url
            .query_pairs()
            .map(|(_, value)| value.into_owned())
            .chain(headers)
            .filter(|value| value.len() >= 12);
        let passwords = [Some(&self.url), self.proxy.as_ref()]
            .into_iter()
            .filter_map(|url| url?.password());
        // A key such as `x` or `ollama` is a stand-in for servers that need none.
        let key = self
            .key
            .as_ref()
            .map(ExposeSecret::expose_secret)
            .filter(|key| key.len() >= 8);
        let secrets = key
            .into_iter()
            .chain(passwords)
            .map(str::to_owned)
            .chain(maybe);
        secrets.fold(text.to_owned(), |text, secret| {
            text.replace(&secret, "[redacted]")
        })
    }
}

impl Receipt {
    fn of(response: &Response) -> Self {
        let headers = response.headers();
        let request_id = ["x-request-id", "request-id", "apim-request-id"]
            .into_iter()
            .find_map(|name| header(headers, name));
        Self {
            status: response.status().as_u16(),
            request_id: request_id.map(str::to_owned),
            hint: retry_hint(headers),
        }
    }

    pub(in crate::model) fn stamp(&self, failure: Failure) -> Failure {
        failure.map(|error| {
            error.with_response(Some(self.status), self.hint, self.request_id.as_deref())
        })
    }
}

pub(crate) fn http_client() -> ClientBuilder {
    Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect could take the prompt and the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("greenroom/", env!("CARGO_PKG_VERSION")))
}

pub(in crate::model) fn chunks(
    response: Response,
) -> impl Stream<Item = Result<bytes::Bytes, String>> + Send {
    response
        .bytes_stream()
        .map_err(|error| causes(&error.without_url()))
}

/// The text is not repeated, since it may hold a password.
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

async fn refusal(response: Response) -> Failure {
    let (status, verdict) = (
        response.status(),
        header(response.headers(), "x-should-retry").and_then(|word| word.parse().ok()),
    );
    let (mut chunks, mut body) = (std::pin::pin!(chunks(response)), Vec::new());
    let read_start = async {
        while let Some(Ok(chunk)) = chunks
            .next()
            .await
            .filter(|_| body.len() < ERROR_BODY_BYTES)
        {
            body.extend_from_slice(&chunk);
        }
    };
    timeout(CONNECT_TIMEOUT, read_start).await.ok();
    let mut failure = provider_error(Some(status.as_u16()), &error_body(&body));
    failure.may_pass = verdict.unwrap_or(failure.may_pass);
    let heading = format!(
        "HTTP {} {}",
        status.as_u16(),
        status.canonical_reason().unwrap_or_default()
    );
    failure.map(|error| error.map_message(|text| format!("{}: {text}", heading.trim_end())))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn retry_hint(headers: &HeaderMap) -> Option<Duration> {
    let number = |name, unit: f64| {
        let seconds = header(headers, name)?
            .parse::<f64>()
            .ok()
            .filter(|number| *number >= 0.0)?
            * unit;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    // Measured by the server's own clock, if it gives that.
    let date = |name| httpdate::parse_http_date(header(headers, name)?).ok();
    let until = || {
        date("retry-after")?
            .duration_since(date("date").unwrap_or_else(SystemTime::now))
            .ok()
    };
    number("retry-after-ms", 0.001)
        .or_else(|| number("retry-after", 1.0))
        .or_else(until)
}
