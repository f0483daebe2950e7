//! A2A's JSON-RPC binding over HTTP. All that it reads is bounded, and cleared of our secrets.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use sse_stream::SseByteStream;
use tokio::time::Instant;

use super::RemoteAgent;
use super::failure::{Failure, is_outage};
use super::wire::{BINDING, Message, Status, Task, VERSION, VERSION_HEADER};
use crate::clear_text::is_this_machine;
use crate::response::read_at_most;
use crate::telemetry::trace_headers;
use crate::util::{causes, count_json_values, excerpt, lock};

const MAX_REPLY_BYTES: usize = 64 << 20;
/// A parsed value takes many times the bytes of its text.
const MAX_REPLY_VALUES: usize = 500_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CARD_TTL: Duration = Duration::from_mins(5);
/// A stream may die unnoticed, so the task is read again this often.
const LONGEST_WATCH: Duration = Duration::from_mins(1);
/// A header whose name has one of these holds a secret.
const SECRET_WORDS: [&str; 6] = ["auth", "cookie", "key", "pass", "secret", "token"];
/// A shorter secret could be a part of any word.
const MIN_SECRET_BYTES: usize = 8;

pub(super) struct Client {
    pub(super) remote: RemoteAgent,
    /// Made at the first call, since that reads the system's certificates.
    http: OnceLock<Result<reqwest::Client, String>>,
    endpoint: Mutex<Option<(Instant, Arc<Endpoint>)>>,
    secrets: Vec<String>,
}

/// What the card says of how to call the agent.
struct Endpoint {
    url: Url,
    tenant: String,
    streams: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Card {
    #[serde(default)]
    supported_interfaces: Vec<Interface>,
    #[serde(default)]
    capabilities: Capabilities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    url: String,
    protocol_binding: String,
    protocol_version: String,
    tenant: String,
}

#[derive(Default, Deserialize)]
struct Capabilities {
    streaming: Option<bool>,
}

#[derive(Deserialize)]
struct RpcReply<T> {
    result: Option<T>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct RpcError {
    code: i64,
    #[serde(default)]
    message: String,
}

/// What a message is answered with.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sent {
    Task(Task),
    Message(Message),
}

#[derive(Deserialize)]
struct TaskList {
    #[serde(default)]
    tasks: Vec<Task>,
}

/// An event of a task's stream, as far as it tells the task's status.
#[derive(Deserialize)]
struct Update {
    #[serde(alias = "statusUpdate")]
    task: Option<HasStatus>,
}

#[derive(Deserialize)]
struct HasStatus {
    status: Status,
}

impl Client {
    pub(super) fn new(remote: RemoteAgent) -> Self {
        let mut secrets = Vec::new();
        for (name, value) in &remote.headers {
            if SECRET_WORDS.iter().any(|word| name.as_str().contains(word))
                && let Ok(value) = value.to_str()
            {
                // The credentials come after the scheme, if there is one.
                let credentials = value.split_once(' ').map_or(value, |(_, rest)| rest);
                secrets.push(credentials.to_owned());
                let cookies = value.split(';').filter_map(|pair| pair.split_once('='));
                secrets.extend(cookies.map(|(_, cookie)| cookie.trim().to_owned()));
            }
        }
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        Self {
            remote,
            http: OnceLock::new(),
            endpoint: Mutex::default(),
            secrets,
        }
    }

    /// Fails unless the agent's card can be read, and says how to call it.
    pub(super) async fn connect(&self) -> Result<(), Failure> {
        self.endpoint().await.map(drop)
    }

    /// Asks the remote to reply as soon as it has taken the message. One that makes no task replies
    /// only with its answer, so this has no timeout but the call's.
    pub(super) async fn send(&self, message: &Message) -> Result<Sent, Failure> {
        let configuration = json!({"returnImmediately": true, "historyLength": 0});
        let params = json!({"message": message, "configuration": configuration});
        let endpoint = self.endpoint().await?;
        self.result(self.rpc(&endpoint, "SendMessage", params)?)
            .await
    }

    pub(super) async fn get(&self, task: &str, history_length: usize) -> Result<Task, Failure> {
        let params = json!({"id": task, "historyLength": history_length});
        self.call("GetTask", params).await
    }

    /// The newest tasks of a context. A remote that cannot list them has none.
    pub(super) async fn tasks_in(&self, context: &str) -> Result<Vec<Task>, Failure> {
        let params = json!({"contextId": context, "pageSize": 5});
        let mut tasks = match self.call("ListTasks", params).await {
            Ok(TaskList { tasks }) => tasks,
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(_) => Vec::new(),
        };
        tasks.retain(|task| task.context_id == context);
        Ok(tasks)
    }

    pub(super) async fn cancel(&self, task: &str) -> Result<(), Failure> {
        let IgnoredAny = self.call("CancelTask", json!({"id": task})).await?;
        Ok(())
    }

    /// Returns when it is worth reading the task again, which is at once if the remote cannot stream.
    /// Nothing that the stream says is relied on, so any fault only ends it.
    pub(super) async fn watch(&self, task: &str, on_status: impl Fn(&Status)) -> Option<()> {
        let endpoint = self.endpoint().await.ok().filter(|it| it.streams)?;
        let request = self.rpc(&endpoint, "SubscribeToTask", json!({"id": task}));
        let request = request.ok()?.header(ACCEPT, "text/event-stream");
        let response = request.timeout(LONGEST_WATCH).send().await.ok()?;

        let event_bytes = AtomicUsize::new(0);
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(io::Error::other)?;
            if event_bytes.fetch_add(chunk.len(), Relaxed) > MAX_REPLY_BYTES {
                return Err(io::Error::other("an event is too long"));
            }
            Ok(chunk)
        });
        let mut events = std::pin::pin!(SseByteStream::new(chunks));
        loop {
            let event = events.next().await?.ok()?;
            event_bytes.store(0, Relaxed);
            let Some(data) = event.data else { continue };
            let update: RpcReply<Update> = self.parse(data.as_bytes()).ok()?;
            match update.result?.task {
                Some(task) if task.status.state.is_at_work() => on_status(&task.status),
                Some(_) => return Some(()),
                None => {}
            }
        }
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, Failure> {
        let endpoint = self.endpoint().await?;
        let request = self.rpc(&endpoint, method, params)?;
        self.result(request.timeout(self.remote.request_timeout))
            .await
    }

    async fn result<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Failure> {
        let response = self.execute(request).await?;
        let status = response.status();
        if is_outage(status) {
            return Err(Failure::Status(status));
        }
        match self.parse::<RpcReply<T>>(&self.read(response).await?) {
            Ok(RpcReply {
                error: Some(error), ..
            }) => Err(Failure::of_rpc(error.code, &error.message)),
            _ if !status.is_success() => Err(Failure::Status(status)),
            reply => {
                let empty = || Failure::Unusable("its reply has no result".into());
                reply?.result.ok_or_else(empty)
            }
        }
    }

    async fn endpoint(&self) -> Result<Arc<Endpoint>, Failure> {
        if let Some((fetched, endpoint)) = &*lock(&self.endpoint)
            && fetched.elapsed() < CARD_TTL
        {
            return Ok(endpoint.clone());
        }
        let request = self.request(Method::GET, &self.remote.card)?;
        let request = request.timeout(self.remote.request_timeout);
        let response = self.execute(request).await?;
        match response.status() {
            status if status.is_success() => {}
            status if status == 404 => {
                return Err(Failure::Unusable("it has no agent card there".into()));
            }
            status => return Err(Failure::Status(status)),
        }
        let card = self.parse(&self.read(response).await?)?;
        let endpoint = Arc::new(self.choose(card).map_err(Failure::Unusable)?);
        *lock(&self.endpoint) = Some((Instant::now(), endpoint.clone()));
        Ok(endpoint)
    }

    /// The card is not trusted to send our headers, or any request, to another origin.
    fn choose(&self, card: Card) -> Result<Endpoint, String> {
        let mut fault = format!("its card offers no {BINDING} interface of A2A {VERSION}");
        for interface in card.supported_interfaces {
            if interface.protocol_binding == BINDING
                && interface.protocol_version.starts_with("1.")
                && let Ok(url) = self.remote.card.join(&interface.url)
            {
                if url.origin() == self.remote.card.origin() {
                    return Ok(Endpoint {
                        url,
                        tenant: interface.tenant,
                        streams: card.capabilities.streaming == Some(true),
                    });
                }
                let other = excerpt(&url.origin().ascii_serialization(), 200);
                fault = format!(
                    "its card names another origin, {other}; if you trust that, use it as the \
                     agent's address"
                );
            }
        }
        Err(fault)
    }

    fn rpc(
        &self,
        endpoint: &Endpoint,
        method: &str,
        mut params: Value,
    ) -> Result<RequestBuilder, Failure> {
        if !endpoint.tenant.is_empty() {
            params["tenant"] = endpoint.tenant.as_str().into();
        }
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let request = self.request(Method::POST, &endpoint.url)?;
        Ok(request
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string()))
    }

    fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, Failure> {
        let http = self.http.get_or_init(|| {
            let mut builder = reqwest::Client::builder()
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(reqwest::redirect::Policy::none())
                .user_agent(concat!("greenroom/", env!("CARGO_PKG_VERSION")));
            if is_this_machine(&self.remote.card) {
                builder = builder.no_proxy();
            }
            builder.build().map_err(|error| causes(&error))
        });
        let http = http.clone().map_err(Failure::Unusable)?;
        let mut request = http
            .request(method, url.clone())
            .headers(self.remote.headers.clone())
            .header(VERSION_HEADER, VERSION);
        for (name, value) in trace_headers() {
            request = request.header(name, value);
        }
        Ok(request)
    }

    async fn execute(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let sent = request.send().await;
        sent.map_err(|error| Failure::of_transport(error, self.remote.request_timeout))
    }

    async fn read(&self, response: Response) -> Result<Vec<u8>, Failure> {
        match read_at_most(response, MAX_REPLY_BYTES).await {
            Ok(Some(body)) => Ok(body),
            Ok(None) => {
                let why = format!("its reply is longer than the limit of {MAX_REPLY_BYTES} bytes");
                Err(Failure::Unusable(why))
            }
            Err(error) => Err(Failure::of_transport(error, self.remote.request_timeout)),
        }
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Failure> {
        if count_json_values(body) > MAX_REPLY_VALUES {
            let why = format!("its reply has more than {MAX_REPLY_VALUES} JSON values");
            return Err(Failure::Unusable(why));
        }
        let mut text = encoding_rs::UTF_8.decode_with_bom_removal(body).0;
        for secret in &self.secrets {
            if text.contains(secret) {
                text = text.replace(secret, "[redacted]").into();
            }
        }
        serde_json::from_str(&text).map_err(|error| {
            let fault = excerpt(&error.to_string(), 300);
            Failure::Unusable(format!("its reply is not one of A2A {VERSION}: {fault}"))
        })
    }
}
