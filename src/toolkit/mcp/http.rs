//! The HTTP client under rmcp's transport. It reads the replies about tools itself, to
//! [prepare](incoming) them.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures::{StreamExt, TryStream, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode, Url};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, RequestId, ServerJsonRpcMessage};
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, InsufficientScopeError, SseError, StreamableHttpClient,
    StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
};
use secrecy::ExposeSecret;
use sse_stream::SseByteStream;

use super::Connector;
use super::incoming::{self, MAX_MESSAGE_BYTES};
use super::listing::Changes;
use crate::response::read_at_most;
use crate::util::causes;

/// rmcp's default of 16 would queue a fan-out.
const MAX_POSTS: usize = 256;

type Failure = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
/// rmcp's event, which is of another release of `sse-stream` than ours.
type Event = <BoxedSseResponse as TryStream>::Ok;

#[derive(Clone)]
pub(super) struct Http {
    client: Client,
    changes: Changes,
}

impl Http {
    pub(super) fn new(
        connector: &Connector,
        url: &str,
    ) -> Result<(Self, StreamableHttpClientTransportConfig), String> {
        if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err("needs a URL such as https://example.com/mcp".into());
        }
        let mut headers = HashMap::new();
        for (name, value) in &connector.server.headers {
            let illegal = || {
                let name = name.escape_debug();
                format!(
                    "cannot be sent the header `{name}`, whose name or value has a character that \
                     HTTP forbids"
                )
            };
            let mut value = HeaderValue::try_from(value.expose_secret()).map_err(|_| illegal())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| illegal())?, value);
        }
        let client = crate::model::http_client()
            .build()
            .map_err(|error| format!("has no HTTP client: {}", causes(&error)))?;
        let config = StreamableHttpClientTransportConfig::with_uri(url)
            .custom_headers(headers)
            .max_concurrent_requests(MAX_POSTS)
            .reinit_on_expired_session(true);
        Ok((
            Self {
                client,
                changes: connector.changes.clone(),
            },
            config,
        ))
    }

    /// rmcp makes a new session when one has expired, and that one may have other tools.
    fn note_expiry(&self, failure: &Failure) {
        if matches!(failure, Failure::SessionExpired) {
            self.changes.note();
        }
    }
}

impl StreamableHttpClient for Http {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let Some(id) = id_of_request_about_tools(&message) else {
            return self
                .client
                .post_message(uri, message, session, token, headers)
                .await;
        };
        let mut request = self
            .client
            .post(&*uri)
            .header(ACCEPT, "text/event-stream, application/json");
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if let Some(session) = &session {
            request = request.header(HEADER_SESSION_ID, &**session);
        }
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let response = request.json(&message).send().await?;
        let challenge = header(&response, WWW_AUTHENTICATE.as_str());
        let failure = match (response.status(), challenge) {
            (StatusCode::UNAUTHORIZED, Some(challenge)) => {
                Failure::AuthRequired(AuthRequiredError::new(challenge))
            }
            (StatusCode::FORBIDDEN, Some(challenge)) => {
                Failure::InsufficientScope(InsufficientScopeError::new(challenge, None))
            }
            (StatusCode::NOT_FOUND, _) if session.is_some() => Failure::SessionExpired,
            (StatusCode::ACCEPTED | StatusCode::NO_CONTENT, _) => {
                return Ok(StreamableHttpPostResponse::Accepted);
            }
            _ => return reply(response, id).await,
        };
        self.note_expiry(&failure);
        Err(failure)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, Failure> {
        let events = self
            .client
            .get_stream(uri, session, last_event, token, headers)
            .await;
        let events = events.inspect_err(|failure| self.note_expiry(failure))?;
        Ok(events.map_ok(|event| prepare_event(event, None)).boxed())
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        self.client
            .delete_session(uri, session, token, headers)
            .await
    }
}

fn id_of_request_about_tools(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    let ClientJsonRpcMessage::Request(request) = message else {
        return None;
    };
    match request.request {
        ClientRequest::CallToolRequest(_) | ClientRequest::ListToolsRequest(_) => {
            Some(request.id.clone())
        }
        _ => None,
    }
}

fn header(response: &Response, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(response.headers().get(name)?.as_bytes()).into_owned())
}

async fn reply(response: Response, id: RequestId) -> Result<StreamableHttpPostResponse, Failure> {
    let status = response.status();
    let media_type = header(&response, CONTENT_TYPE.as_str())
        .unwrap_or_default()
        .to_ascii_lowercase();
    if status.is_success() && media_type.starts_with("text/event-stream") {
        return Ok(StreamableHttpPostResponse::Sse(events(response, id), None));
    }
    let Some(body) = read_at_most(response, MAX_MESSAGE_BYTES).await? else {
        return Err(Failure::ResponseBodyTooLarge {
            max_size: MAX_MESSAGE_BYTES,
        });
    };
    // With a status of failure, an error without the request's id is a gateway's, or is about the
    // session.
    let prepared = incoming::prepare(&body, status.is_success().then_some(&id));
    let message = match prepared.and_then(|message| serde_json::from_str(&message).ok()) {
        Some(ServerJsonRpcMessage::Error(error)) if error.id.as_ref() == Some(&id) => {
            ServerJsonRpcMessage::Error(error)
        }
        _ if !status.is_success() => {
            // The body is not cut here, since the cut could leave half a secret.
            let problem = format!("HTTP {status}: {}", String::from_utf8_lossy(&body));
            return Err(Failure::UnexpectedServerResponse(problem.into()));
        }
        Some(response @ ServerJsonRpcMessage::Response(_)) => response,
        _ => serde_json::from_str(&incoming::unreadable(&id, &"it is no reply of JSON-RPC"))?,
    };
    Ok(StreamableHttpPostResponse::Json(message, None))
}

/// The events that answer the request `id`.
fn events(response: Response, id: RequestId) -> BoxedSseResponse {
    let event_bytes = Arc::new(AtomicUsize::new(0));
    let counted = event_bytes.clone();
    let mut decoder = encoding_rs::UTF_8.new_decoder_with_bom_removal();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        if counted.fetch_add(chunk.len(), Relaxed) > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("an event is too long"));
        }
        let mut text = String::with_capacity(
            decoder
                .max_utf8_buffer_length(chunk.len())
                .unwrap_or_default(),
        );
        // With that much room the decoder takes the whole chunk.
        let _ = decoder.decode_to_string(&chunk, &mut text, false);
        Ok(Bytes::from(text))
    });
    let events = SseByteStream::new(chunks).map(move |event| {
        let is_too_long = event_bytes.swap(0, Relaxed) > MAX_MESSAGE_BYTES;
        match event {
            Ok(event) => Ok(prepare_event(convert(event, Event::default()), Some(&id))),
            Err(_) if is_too_long => {
                let fault = format!("it is longer than the limit of {MAX_MESSAGE_BYTES} bytes");
                Ok(Event::default().data(incoming::unreadable(&id, &fault)))
            }
            Err(error) => Err(SseError::Body(error.into())),
        }
    });
    events.boxed()
}

fn convert(ours: sse_stream::Sse, mut theirs: Event) -> Event {
    theirs.event = ours.event;
    theirs.data = ours.data;
    theirs.id = ours.id;
    theirs.retry = ours.retry;
    theirs
}

fn prepare_event(mut event: Event, request: Option<&RequestId>) -> Event {
    event.data = event
        .data
        .and_then(|data| incoming::prepare(data.as_bytes(), request));
    event
}
