//! Chat Completions. The client keeps the conversation, so a request has a thread of its own, unless
//! it carries on a run that waits for it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::chunks::{ChunkEncoder, finish_reason, text_of, tool_calls, usage};
use super::models::require_agent;
use super::options::{Options, output_schema};
use super::paused::{Continuation, Started};
use super::reply::{NOT_TAKEN, Reply};
use crate::server::chat_messages::{Chat, ChatMessage};
use crate::server::error::ApiError;
use crate::server::extract::Body;
use crate::server::pending::{ClientTry, Unstreamed};
use crate::server::{Caller, Server, ServerState};
use crate::util::{new_id, now_in_milliseconds};

/// Other fields, such as `temperature`, `max_tokens` and `stop`, are ignored, since the agents have
/// their own settings.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(in crate::server) struct CompletionRequest {
    /// An agent's name.
    model: String,
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
    #[serde(default)]
    response_format: Value,
    #[serde(flatten)]
    options: Options,
    /// Refused if it forces a call. Use `tools` and `tool_choice`.
    #[serde(default)]
    function_call: Value,
    n: Option<u32>,
}

pub(in crate::server) async fn complete(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Body(request): Body<CompletionRequest>,
) -> Result<Response, ApiError> {
    require_agent(&server.runtime, &request.model)?;
    request.check()?;
    let is_typed = output_schema(&request.response_format).is_some();
    let mut body = json!({
        "id": format!("chatcmpl-{}", new_id()),
        "created": now_in_milliseconds() / 1000,
        "model": request.model,
    });
    if request.stream == Some(true) {
        body["object"] = "chat.completion.chunk".into();
        let wants_usage = request.stream_options["include_usage"] == true;
        let Started { run, before, .. } = request.start(&server, &caller).await?;
        return Ok(ChunkEncoder::new(body, before, is_typed, wants_usage).respond(run));
    }

    let attempt = ClientTry::of(&headers, &caller, &request);
    let starter = Arc::clone(&server);
    let start = async move {
        let Started { run, before, .. } = request.start(&starter, &caller).await?;
        Ok(Unstreamed::new(run, move |outcome| {
            completion(body, &Reply::of(outcome, &before, is_typed))
        }))
    };
    Ok(Json(server.pending.body(start, attempt).await?).into_response())
}

impl CompletionRequest {
    fn check(&self) -> Result<(), ApiError> {
        let choice = &self.function_call;
        if !(choice.is_null() || choice == "auto" || choice == "none") {
            return Err(ApiError::input(
                "`function_call` cannot force a call; use `tools` and `tool_choice`",
            ));
        }
        if self.n.is_some_and(|n| n != 1) {
            return Err(ApiError::input(
                "an agent gives one choice, so `n` must be 1",
            ));
        }
        Ok(())
    }

    /// Whether the user has already given one answer that did not fit. A second means that they
    /// want to say something else.
    fn was_asked_again(&self) -> bool {
        let question = self.messages.iter().rfind(|it| it.role == "assistant");
        question.is_some_and(|it| it.text().contains(NOT_TAKEN))
    }

    /// Takes the request, which may hold large files, while the run may be long.
    async fn start(self, server: &Server, caller: &Caller) -> Result<Started, ApiError> {
        let user = self.options.user_for(caller);
        if let Some(continuation) = Continuation::find(&self.messages)
            && let Some(paused) = continuation.find_run(server, caller, user).await?
        {
            let is_answer = matches!(continuation, Continuation::Answer { .. });
            return match paused.carry_on(caller, &continuation).await {
                // After an error, the chat's next message would no longer follow the question.
                Err(fault) if is_answer && fault.status() == StatusCode::BAD_REQUEST => {
                    if self.was_asked_again() {
                        paused.decline(caller, &continuation).await
                    } else {
                        paused.ask_again(fault.message()).await
                    }
                }
                started => started,
            };
        }
        let ask = Chat::read(&self.messages)?
            .into_ask(|prompt| server.runtime.ask(prompt).keep_after_wait());
        let mut ask = self.options.offer_tools(ask.agent(&self.model))?;
        if let Some(schema) = output_schema(&self.response_format) {
            ask = ask.output_schema(schema);
        }
        Ok(Started::ask(caller.ask_for(user, ask)?).await?)
    }
}

fn completion(mut body: Value, reply: &Reply) -> Value {
    let mut message = json!({"role": "assistant", "content": null});
    if reply.is_refusal {
        message["refusal"] = text_of(reply).into();
    } else if reply.calls.is_empty() || !reply.text.is_empty() {
        message["content"] = text_of(reply).into();
    }
    if !reply.calls.is_empty() {
        message["tool_calls"] = tool_calls(reply).collect();
    }
    body["object"] = "chat.completion".into();
    body["choices"] = json!([{
        "index": 0,
        "message": message,
        "finish_reason": finish_reason(reply),
    }]);
    body["usage"] = usage(reply);
    body
}
