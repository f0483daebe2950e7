//! Chat Completions, with an agent's name as the model. The client keeps the conversation, so each
//! request has a thread of its own.

use std::convert::Infallible;

use axum::extract::State;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::extract::{Body, Path, attachment};
use super::{Caller, ServerState};
use crate::util::{new_id, now_in_milliseconds};
use crate::{Ask, Block, Event, EventKind, Message, Outcome, Run, Runtime, Status, StopReason};

/// Each message passes the guardrails, which may cost a model call.
const MAX_MESSAGES: usize = 1000;

/// Settings for sampling are ignored, since the agents have their own.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CompletionRequest {
    /// An agent's name.
    model: String,
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
    #[serde(default)]
    response_format: Value,
    /// Whom an operator asks for.
    user: Option<String>,
    /// Refused: the agents run their own tools.
    tools: Option<Vec<Value>>,
    n: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct ChatMessage {
    role: String,
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize)]
pub(super) struct ModelPath {
    model: String,
}

pub(super) async fn models(State(server): ServerState) -> Json<Value> {
    let models = server.runtime.agents().map(|(name, _)| model_json(name));
    Json(json!({"object": "list", "data": models.collect::<Value>()}))
}

pub(super) async fn model(
    State(server): ServerState,
    Path(ModelPath { model }): Path<ModelPath>,
) -> Result<Json<Value>, ApiError> {
    require_agent(&server.runtime, &model)?;
    Ok(Json(model_json(&model)))
}

pub(super) async fn complete(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Body(request): Body<CompletionRequest>,
) -> Result<Response, ApiError> {
    require_agent(&server.runtime, &request.model)?;
    request.check()?;
    let mut run = request.to_ask(&server.runtime, caller)?.stream();
    run.accepted().await?;

    let mut body = json!({
        "id": format!("chatcmpl-{}", new_id()),
        "created": now_in_milliseconds() / 1000,
        "model": request.model,
    });
    if request.stream == Some(true) {
        body["object"] = "chat.completion.chunk".into();
        let encoder = ChunkEncoder {
            template: body,
            is_typed: request.output_schema().is_some(),
            wants_usage: request.stream_options["include_usage"] == true,
            reply: String::new(),
            separator: None,
        };
        return Ok(encoder.respond(run));
    }
    let outcome = run.await.map_err(ApiError::after_start)?;
    body["object"] = "chat.completion".into();
    body["choices"] = json!([{
        "index": 0,
        "message": {"role": "assistant", "content": final_text(&outcome)},
        "finish_reason": finish_reason(&outcome),
    }]);
    body["usage"] = usage(&outcome);
    Ok(Json(body).into_response())
}

fn require_agent(runtime: &Runtime, agent: &str) -> Result<(), ApiError> {
    if runtime.agents().any(|(name, _)| name == agent) {
        Ok(())
    } else {
        Err(ApiError::not_found("agent", agent))
    }
}

fn model_json(agent: &str) -> Value {
    json!({"id": agent, "object": "model", "created": 0, "owned_by": "greenroom"})
}

impl CompletionRequest {
    fn check(&self) -> Result<(), ApiError> {
        if self.tools.as_ref().is_some_and(|tools| !tools.is_empty()) {
            return Err(ApiError::input(
                "an agent runs its own tools, so leave `tools` out",
            ));
        }
        if self.n.is_some_and(|n| n != 1) {
            return Err(ApiError::input(
                "an agent gives one choice, so `n` must be 1",
            ));
        }
        if self.messages.len() > MAX_MESSAGES {
            return Err(ApiError::input(format!(
                "there are more than {MAX_MESSAGES} `messages`"
            )));
        }
        if self.messages.last().is_none_or(|last| last.role != "user") {
            return Err(ApiError::input("the last of `messages` must be the user's"));
        }
        Ok(())
    }

    fn to_ask(&self, runtime: &Runtime, caller: Caller) -> Result<Ask, ApiError> {
        let messages = self.messages.iter().map(ChatMessage::to_message);
        let mut earlier = messages.collect::<Result<Vec<_>, _>>()?;
        let last = earlier.pop().unwrap_or_else(|| Message::user(""));
        let mut ask = runtime.ask(last.text()).agent(&self.model).earlier(earlier);
        for file in last.attachments() {
            ask = ask.attach(file.clone());
        }
        if let Some(user) = caller.acting_for(self.user.clone())? {
            ask = ask.user(user);
        }
        if let Some(schema) = self.output_schema() {
            ask = ask.output_schema(schema);
        }
        Ok(ask.context(caller.context))
    }

    fn output_schema(&self) -> Option<Value> {
        match self.response_format["type"].as_str()? {
            "json_schema" => Some(self.response_format["json_schema"]["schema"].clone()),
            "json_object" => Some(json!({"type": "object"})),
            _ => None,
        }
    }
}

impl ChatMessage {
    fn to_message(&self) -> Result<Message, ApiError> {
        let (blank, heading) = match self.role.as_str() {
            "user" => (Message::user(""), ""),
            "assistant" => (Message::assistant(""), ""),
            // A client's instructions rank as a user's message, below the agent's own.
            "system" | "developer" => (
                Message::user(""),
                "[Instructions from the user's program:]\n",
            ),
            other => {
                return Err(ApiError::input(format!(
                    "a message cannot have the role `{other}`"
                )));
            }
        };
        let parts = match &self.content {
            Value::Array(parts) => parts,
            part => std::slice::from_ref(part),
        };
        let mut texts = Vec::new();
        let mut files = Vec::new();
        for part in parts.iter().filter(|part| !part.is_null()) {
            if let Some(text) = part.as_str().or(part["text"].as_str()) {
                texts.push(text);
            } else if let Some(base64) = inline_data(part) {
                files.push(Block::Attachment(attachment(base64)?));
            } else {
                return Err(ApiError::input(
                    "a message's content must be text, or an image or a PDF in a `data:` URL",
                ));
            }
        }
        let mut content = vec![Block::Text(format!("{heading}{}", texts.join("\n")))];
        content.extend(files);
        Ok(blank.with_content(content))
    }
}

/// The base64 of an image or a file that is given as a `data:` URL.
fn inline_data(part: &Value) -> Option<&str> {
    let image = part["image_url"]["url"].as_str();
    let url = image.or(part["file"]["file_data"].as_str())?;
    let (_, base64) = url.strip_prefix("data:")?.split_once(";base64,")?;
    Some(base64)
}

/// Turns the replies of a run's owners into one stream of text.
struct ChunkEncoder {
    /// The fields that every chunk has.
    template: Value,
    /// A typed answer goes out whole, once it has been checked.
    is_typed: bool,
    wants_usage: bool,
    /// What was sent of the latest reply.
    reply: String,
    /// Set once the latest reply is over, to what must stand between it and the next.
    separator: Option<&'static str>,
}

impl ChunkEncoder {
    fn respond(mut self, run: Run) -> Response {
        let first = self.chunk(json!({"role": "assistant", "content": ""}), None);
        let rest = run.flat_map(move |event| stream::iter(self.encode(event)));
        let events = stream::iter([first])
            .chain(rest)
            .map(|chunk| chunk.to_string())
            .chain(stream::iter(["[DONE]".to_owned()]))
            .map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
        Sse::new(events)
            .keep_alive(KeepAlive::default())
            .into_response()
    }

    fn encode(&mut self, event: Event) -> Vec<Value> {
        let is_owner = event.source.is_some_and(|source| source.parent.is_none());
        match event.kind {
            EventKind::RunFinished(outcome) => return self.finish(&outcome),
            _ if !is_owner => {}
            EventKind::Text { text, .. } if !self.is_typed => return vec![self.text_chunk(&text)],
            // The format cannot take text back.
            EventKind::ModelRetry { .. } | EventKind::AgentRestarted { .. } => {
                self.separator.get_or_insert("\n\n[Starting over.]\n\n");
            }
            EventKind::ModelReplied { .. } | EventKind::Handoff { .. } => {
                self.separator.get_or_insert("\n\n");
            }
            _ => {}
        }
        Vec::new()
    }

    fn text_chunk(&mut self, text: &str) -> Value {
        let mut prefix = "";
        if let Some(separator) = self.separator.take()
            && !self.reply.is_empty()
        {
            prefix = separator;
            self.reply.clear();
        }
        self.reply.push_str(text);
        self.chunk(json!({"content": format!("{prefix}{text}")}), None)
    }

    fn finish(&mut self, outcome: &Outcome) -> Vec<Value> {
        if let Status::Failed { error } = &outcome.status {
            tracing::warn!(parent: None, thread = outcome.thread, %error, "a run failed");
            return vec![json!(ApiError::from(error.clone()))];
        }
        let mut chunks = Vec::new();
        let text = final_text(outcome);
        if text != self.reply {
            self.separator = Some("\n\n");
            chunks.push(self.text_chunk(&text));
        }
        chunks.push(self.chunk(json!({}), Some(finish_reason(outcome))));
        if self.wants_usage {
            let mut chunk = self.template.clone();
            chunk["choices"] = json!([]);
            chunk["usage"] = usage(outcome);
            chunks.push(chunk);
        }
        chunks
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        let mut chunk = self.template.clone();
        chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
        chunk
    }
}

/// The answer, or a note of why there is none.
fn final_text(outcome: &Outcome) -> String {
    match (&outcome.status, outcome.approvals.first()) {
        (Status::Waiting, Some(approval)) => format!(
            "[A call of `{}` waits for a person's approval, in thread {}.]",
            approval.tool, outcome.thread
        ),
        (Status::Stopped { reason }, _) if outcome.text.is_empty() => {
            format!("[Stopped: {reason}.]")
        }
        (Status::Cancelled, _) => "[Cancelled.]".into(),
        _ => outcome.text.clone(),
    }
}

fn finish_reason(outcome: &Outcome) -> &'static str {
    match outcome.status {
        Status::Stopped {
            reason: StopReason::Guardrail { .. },
        } => "content_filter",
        Status::Stopped { .. } => "length",
        _ => "stop",
    }
}

fn usage(outcome: &Outcome) -> Value {
    json!({
        "prompt_tokens": outcome.usage.input_tokens,
        "completion_tokens": outcome.usage.output_tokens,
        "total_tokens": outcome.usage.tokens(),
    })
}
