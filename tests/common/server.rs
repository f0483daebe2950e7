//! A model server on the loopback interface, whose replies a test decides.

#![allow(
    dead_code,
    reason = "two test binaries share this file, and neither needs all of it"
)]

use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Server {
    pub(crate) url: String,
    received: Arc<Mutex<Vec<Received>>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Server {
    /// `respond` gets each request's body and its number, counted from 0.
    pub(crate) async fn start<F>(
        respond: impl Fn(Value, usize) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let (received, respond) = (Arc::new(Mutex::new(Vec::new())), Arc::new(respond));
        let log = received.clone();
        let handler = move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let body = String::from_utf8_lossy(&body).into_owned();
            let (mut log, json) = (
                log.lock().unwrap(),
                serde_json::from_str(&body).unwrap_or_default(),
            );
            log.push(Received { uri, headers, body });
            respond(json, log.len() - 1)
        };
        let routes = Router::new().fallback(handler);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let task = AbortOnDropHandle::new(tokio::spawn(async {
            axum::serve(listener, routes).await.unwrap()
        }));
        Self {
            url,
            received,
            _task: task,
        }
    }

    pub(crate) async fn replying(
        respond: impl Fn(&Value, usize) -> Response + Send + Sync + 'static,
    ) -> Self {
        Self::start(move |body, number| std::future::ready(respond(&body, number))).await
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub(crate) fn bodies(&self) -> Vec<Value> {
        self.received()
            .iter()
            .map(|request| serde_json::from_str(&request.body).unwrap())
            .collect()
    }

    pub(crate) fn authorization(&self) -> String {
        self.received()[0].headers["authorization"]
            .to_str()
            .unwrap()
            .to_owned()
    }
}

/// An address on this machine that refuses connections for as long as the socket is kept.
pub(crate) fn dead_address() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (
        format!("http://{}/v1", socket.local_addr().unwrap()),
        socket,
    )
}

fn completion(message: Value) -> Response {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2});
    Json(json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}))
        .into_response()
}

pub(crate) fn says(text: &str) -> Response {
    completion(json!({"role": "assistant", "content": text}))
}

/// Every call has the same id, as some servers send them.
pub(crate) fn calls(calls: &[(&str, Value)]) -> Response {
    let call = |(name, arguments): &(&str, Value)| json!({"id": "call_0", "function": {"name": name, "arguments": arguments.to_string()}});
    completion(
        json!({"role": "assistant", "content": null, "tool_calls": calls.iter().map(call).collect::<Vec<_>>()}),
    )
}

pub(crate) fn refuses(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

/// An event stream that ends after `events`, or else stays open and silent.
pub(crate) fn streams(events: impl Into<String>, ends: bool) -> Response {
    let events = stream::iter([Ok::<_, std::io::Error>(events.into())]);
    let body = if ends {
        Body::from_stream(events)
    } else {
        Body::from_stream(events.chain(stream::pending()))
    };
    ([("content-type", "text/event-stream")], body).into_response()
}

pub(crate) fn delta(delta: Value) -> String {
    format!(
        "data: {}\n\n",
        json!({"choices": [{"index": 0, "delta": delta}]})
    )
}

pub(crate) const FINISH: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
