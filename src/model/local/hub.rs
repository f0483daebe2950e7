//! The two requests that a download makes of the Hugging Face hub.

use std::path::PathBuf;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{CONTENT_RANGE, HeaderName, LOCATION, RANGE};
use reqwest::{Client, Response, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::BoxError;
use crate::clear_text::{ALLOW_HTTP, require_encryption};
use crate::environment::{is_on, variable};
use crate::model::provider::http_client;
use crate::response::read_at_most;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// The longest silence before a request fails.
const TIMEOUT: Duration = Duration::from_mins(1);
const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: usize = 16 << 20;

pub(super) struct Hub {
    client: Client,
    endpoint: Url,
    token: Option<SecretString>,
}

/// A repository as it is now.
#[derive(Deserialize)]
pub(super) struct Listing {
    #[serde(rename = "sha")]
    pub(super) revision: String,
    #[serde(rename = "siblings")]
    pub(super) files: Vec<ListedFile>,
}

#[derive(Deserialize)]
pub(super) struct ListedFile {
    #[serde(rename = "rfilename")]
    pub(super) name: String,
}

/// What the hub sends of a file.
pub(super) struct FilePart {
    /// `None` if nothing is left to send.
    pub(super) response: Option<Response>,
    pub(super) start: u64,
    /// The length of the whole file.
    pub(super) total: Option<u64>,
}

impl Hub {
    /// The hub and the token that Hugging Face's own clients would use.
    pub(super) fn from_env() -> Result<Self, BoxError> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        let endpoint =
            Url::parse(&endpoint).map_err(|error| format!("HF_ENDPOINT is no URL: {error}"))?;
        if !is_on(ALLOW_HTTP) {
            require_encryption(&endpoint)?;
        }
        Self::new(endpoint, token())
    }

    pub(super) fn new(endpoint: Url, token: Option<SecretString>) -> Result<Self, BoxError> {
        Ok(Self {
            client: http_client().read_timeout(TIMEOUT).build()?,
            endpoint,
            token,
        })
    }

    pub(super) async fn listing(&self, repository: &str) -> Result<Listing, BoxError> {
        let path = format!("api/models/{repository}");
        let attempt = || async {
            let response = self.get(&path, 0).await?;
            let status = response.status();
            if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                return Err(refusal(status));
            }
            Ok(response)
        };
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
        let response = attempt.retry(backoff).sleep(tokio::time::sleep).await?;
        if response.status() != StatusCode::OK {
            return Err(refusal(response.status()));
        }
        let json = read_at_most(response, MAX_LISTING_BYTES)
            .await
            .map_err(reqwest::Error::without_url)?
            .ok_or("the hub's list of files is too long")?;
        serde_json::from_slice(&json)
            .map_err(|error| format!("the hub's list of files cannot be read: {error}").into())
    }

    /// Asks for a file from `offset` on. The hub may send all of it instead.
    pub(super) async fn file(&self, path: &str, offset: u64) -> Result<FilePart, BoxError> {
        let mut response = self.get(path, offset).await?;
        let (start, total) = content_range(&response);
        match response.status() {
            StatusCode::PARTIAL_CONTENT if start == Some(offset) => {
                let response = Some(response);
                return Ok(FilePart {
                    response,
                    start: offset,
                    total,
                });
            }
            StatusCode::RANGE_NOT_SATISFIABLE if total == Some(offset) => {
                return Ok(FilePart {
                    response: None,
                    start: offset,
                    total,
                });
            }
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                response = self.get(path, 0).await?;
            }
            _ => {}
        }
        if response.status() != StatusCode::OK {
            return Err(refusal(response.status()));
        }
        Ok(FilePart {
            total: response.content_length(),
            response: Some(response),
            start: 0,
        })
    }

    /// Follows redirects itself. Large files are on another host, and reqwest would give that host
    /// the token if it redirected once more.
    async fn get(&self, path: &str, offset: u64) -> Result<Response, BoxError> {
        let endpoint = self.endpoint.as_str().trim_end_matches('/');
        let mut url = Url::parse(&format!("{endpoint}/{path}"))?;
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.client.get(url.clone());
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            if let Some(token) = &self.token
                && url.origin() == self.endpoint.origin()
            {
                request = request.bearer_auth(token.expose_secret());
            }
            // After a redirect, the URL holds a signature.
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            match header(&response, LOCATION) {
                Some(location) if response.status().is_redirection() => url = url.join(location)?,
                _ => return Ok(response),
            }
            if url.scheme() != "https" && self.endpoint.scheme() == "https" {
                return Err("the hub redirected to an address that is not encrypted".into());
            }
        }
        Err("the hub redirected too often".into())
    }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// The start and the total of `bytes START-END/TOTAL`.
fn content_range(response: &Response) -> (Option<u64>, Option<u64>) {
    let range = header(response, CONTENT_RANGE).unwrap_or_default();
    let mut numbers = range.split([' ', '-', '/']).map(|part| part.parse().ok());
    (numbers.nth(1).flatten(), numbers.next_back().flatten())
}

fn refusal(status: StatusCode) -> BoxError {
    let advice = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
            "; check the name, and set HF_TOKEN if the repository is private or gated"
        }
        _ => "",
    };
    format!("the hub answered {status}{advice}").into()
}

fn token() -> Option<SecretString> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some() {
        return None;
    }
    let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(token_file()?).ok())?;
    let token = token.trim();
    (!token.is_empty()).then(|| token.into())
}

/// Where `hf auth login` saves the token.
fn token_file() -> Option<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from);
    let cache = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))
}
