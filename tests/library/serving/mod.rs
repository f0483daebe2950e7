//! The HTTP server, over the loopback interface.

mod a2a;
mod access;
mod ag_ui;
mod chat;
mod chat_waits;
mod connections;
mod console;
mod deletion;
#[cfg(feature = "otel")]
#[allow(
    dead_code,
    unreachable_pub,
    reason = "the example has a `main`, and is a crate of its own"
)]
#[path = "../../../examples/service.rs"]
mod example;
mod incident;
mod leaving;
mod listing;
mod model_calls;
mod origins;
mod reading;
mod remote;
mod responses;
mod runs;
mod waits;
mod watching;

use axum::Router;
use greenroom::Runtime;
use greenroom::server::{Caller, Listener, Server};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

const TOKEN: &str = "a secret that is long enough";

pub(crate) struct Client {
    url: String,
    http: reqwest::Client,
    _task: AbortOnDropHandle<()>,
}

impl Client {
    pub(crate) async fn of(router: Router) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task = AbortOnDropHandle::new(tokio::spawn(
            Listener::new(listener).serve(router, std::future::pending()),
        ));
        Self {
            url,
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            _task: task,
        }
    }

    /// Its caller is the user that the header `x-user` names, and without that an operator.
    async fn by_header(runtime: &Runtime) -> Self {
        let server = Server::new(runtime.clone()).authenticate(async |headers| {
            let user = headers.get("x-user").and_then(|name| name.to_str().ok());
            Some(user.map_or(Caller::operator("boss"), Caller::user))
        });
        Self::of(server.router()).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> RequestBuilder {
        self.request(Method::POST, path)
            .header("content-type", "application/json")
            .body(body.to_string())
    }
}

pub(crate) async fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (
        response.status().as_u16(),
        serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default(),
    )
}

/// Reads events with their ids, up to one of the type `last` or the end.
async fn read_until(mut response: Response, last: &str) -> Vec<(String, Value)> {
    let (mut text, mut events) = (String::new(), Vec::<(String, Value)>::new());
    while events.last().is_none_or(|(_, event)| event["type"] != last) {
        match text.split_once("\n\n") {
            Some((event, rest)) => {
                let field = |name| {
                    event
                        .lines()
                        .find_map(|line| line.strip_prefix(name))
                        .unwrap_or_default()
                };
                events.push((
                    field("id: ").into(),
                    serde_json::from_str(field("data: ")).unwrap_or_default(),
                ));
                text = rest.to_owned();
            }
            None => match response.chunk().await.unwrap() {
                Some(chunk) => text += std::str::from_utf8(&chunk).unwrap(),
                None => break,
            },
        }
    }
    events
}

fn types(events: &[(String, Value)]) -> String {
    events
        .iter()
        .map(|(_, event)| event["type"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

/// The data of all events of a stream.
async fn read_all(request: RequestBuilder) -> Vec<Value> {
    let events = read_until(request.send().await.unwrap(), "").await;
    let data = events.into_iter().map(|(_, event)| event);
    data.filter(|event| !event.is_null()).collect()
}

/// `base`, with these fields added or replaced.
fn merged(mut base: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().unwrap() {
        base[name] = value.clone();
    }
    base
}
