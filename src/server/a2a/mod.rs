//! A2A 1.0 over JSON-RPC. A context is a thread, a task is a run, and a message's id is its key.

mod card;
mod error;
mod list;
mod send;
mod task;
mod updates;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
pub(super) use card::router as card_router;
use error::RpcError;
use futures::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use task::{Detail, TaskId, Tasks};
use updates::Updates;

use super::extract::{header, read_json};
use super::follow::FollowedRun;
use super::{Caller, Server, ServerState, sse};
use crate::a2a::wire::{self, VERSION, VERSION_HEADER};

#[derive(Deserialize)]
struct Call {
    jsonrpc: String,
    method: String,
    #[serde(default)]
    params: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskParams {
    id: String,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
}

/// What a method gives.
enum Answer {
    Result(Value),
    Stream(Box<Updates>),
}

pub(super) async fn rpc(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Response {
    let version = version_of(&request);
    let (id, call) = match read_call(request, &server).await {
        Ok(call) => call,
        Err(error) => return error.respond(&Value::Null),
    };
    let answer = async { dispatch(server, caller, call?, &version).await };
    match answer.await {
        Ok(Answer::Result(result)) => Json(reply(&id, Ok(result))).into_response(),
        Ok(Answer::Stream(updates)) => {
            sse::stream_json(updates.into_stream().map(move |update| reply(&id, update)))
        }
        Err(error) => error.respond(&id),
    }
}

fn reply(id: &Value, result: Result<Value, RpcError>) -> Value {
    match result {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => error.to_json(id),
    }
}

/// A request that names no version is one of 0.3.
fn version_of(request: &Request) -> String {
    let mut query = request.uri().query().unwrap_or_default().split('&');
    let in_query = query.find_map(|pair| {
        let (name, value) = pair.split_once('=')?;
        name.eq_ignore_ascii_case(VERSION_HEADER).then_some(value)
    });
    let named = header(request.headers(), VERSION_HEADER).or(in_query);
    named.unwrap_or("0.3").trim().to_owned()
}

/// The request's id, and the call unless that is malformed.
async fn read_call(
    request: Request,
    server: &Server,
) -> Result<(Value, Result<Call, RpcError>), RpcError> {
    let body = read_json(request, server).await;
    let body = body.map_err(RpcError::of_body)?;
    let json: Value = serde_json::from_slice(&body).map_err(RpcError::not_json)?;
    let id = json["id"].clone();
    if !id.is_string() && !id.is_number() {
        let why = "a request must be one object, whose `id` is a string or a number";
        return Err(RpcError::invalid_request(why));
    }
    let call = match serde_json::from_value::<Call>(json) {
        Ok(call) if call.jsonrpc == "2.0" => Ok(call),
        Ok(_) => Err(RpcError::invalid_request("`jsonrpc` must be \"2.0\"")),
        Err(error) => Err(RpcError::invalid_request(error)),
    };
    Ok((id, call))
}

async fn dispatch(
    server: Arc<Server>,
    caller: Caller,
    call: Call,
    version: &str,
) -> Result<Answer, RpcError> {
    if version != VERSION && !version.starts_with("1.0.") {
        return Err(RpcError::wrong_version(version));
    }
    let tasks = Tasks { server, caller };
    let Call { method, params, .. } = call;
    let result = match method.as_str() {
        "SendMessage" => json!({"task": send::send(tasks, parse(params)?).await?}),
        "SendStreamingMessage" => {
            let updates = send::begin(tasks, parse(params)?).await?;
            return Ok(Answer::Stream(Box::new(updates)));
        }
        "SubscribeToTask" => {
            let updates = subscribe(tasks, parse(params)?).await?;
            return Ok(Answer::Stream(Box::new(updates)));
        }
        "GetTask" => {
            let TaskParams { id, history_length } = parse(params)?;
            let detail = Detail::with_history(history_length);
            json!(tasks.read(&id.parse()?, &detail).await?)
        }
        "ListTasks" => list::list(&tasks, parse(params)?).await?,
        "CancelTask" => json!(cancel(&tasks, parse(params)?).await?),
        "CreateTaskPushNotificationConfig"
        | "GetTaskPushNotificationConfig"
        | "ListTaskPushNotificationConfigs"
        | "DeleteTaskPushNotificationConfig" => return Err(RpcError::no_push()),
        "GetExtendedAgentCard" => return Err(RpcError::unsupported("there is no extended card")),
        _ => return Err(RpcError::unknown_method(&method)),
    };
    Ok(Answer::Result(result))
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, RpcError> {
    let params = if params.is_null() { json!({}) } else { params };
    serde_path_to_error::deserialize(params).map_err(RpcError::invalid_params)
}

async fn subscribe(tasks: Tasks, params: TaskParams) -> Result<Updates, RpcError> {
    let id: TaskId = params.id.parse()?;
    let detail = Detail::with_history(None);
    let task = tasks.read(&id, &detail).await?;
    if task.status.state.has_ended() {
        return Err(RpcError::unsupported("the task has ended"));
    }
    let run = tasks.server.runtime.thread(&id.thread).attach(&id.run);
    let run = FollowedRun::accepted(run, tasks.server.health.clone()).await?;
    Ok(Updates::new(tasks, id, detail, task, run))
}

async fn cancel(tasks: &Tasks, params: TaskParams) -> Result<wire::Task, RpcError> {
    let id: TaskId = params.id.parse()?;
    if !tasks.phase(&id).await?.state(&tasks.caller).has_ended() {
        let thread = tasks.server.runtime.thread(&id.thread);
        thread.cancel_run(&id.run).await?;
    }
    let task = tasks.read(&id, &Detail::with_history(None)).await?;
    match task.status.state {
        wire::State::Canceled => Ok(task),
        _ => Err(RpcError::not_cancelable()),
    }
}
