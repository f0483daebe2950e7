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

use super::extract::{Body, Path};
use super::fault::Fault;
use super::runs::attachment;
use super::{App, Caller};
use crate::{Ask, Block, Event, EventKind, Message, Outcome, Role, Run, Status, StopReason};

/// Each passes the guardrails, which may be a model's call.
const MAX_MESSAGES: usize = 1000;

/// Settings for sampling are ignored, since the agents have their own.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Completion {
    /// An agent's name.
    model: String,
    messages: Vec<Said>,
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
struct Said {
    role: String,
    #[serde(default)]
    content: Value,
}

pub(super) async fn models(State(server): App) -> Json<Value> {
    Json(
        json!({"object": "list", "data": server.runtime.agents().map(|(name, _)| listed(name)).collect::<Value>()}),
    )
}

#[derive(Deserialize)]
pub(super) struct Named {
    model: String,
}

pub(super) async fn model(
    State(server): App,
    Path(Named { model }): Path<Named>,
) -> Result<Json<Value>, Fault> {
    let agent = server.runtime.agents().find(|(name, _)| *name == model);
    agent
        .map(|(name, _)| Json(listed(name)))
        .ok_or_else(|| Fault::missing("agent", &model))
}

fn listed(agent: &str) -> Value {
    json!({"id": agent, "object": "model", "created": 0, "owned_by": "greenroom"})
}

pub(super) async fn complete(
    State(server): App,
    Extension(caller): Extension<Caller>,
    Body(request): Body<Completion>,
) -> Result<Response, Fault> {
    if server
        .runtime
        .agents()
        .all(|(name, _)| name != request.model)
    {
        return Err(Fault::missing("agent", &request.model));
    }
    if request.tools.is_some_and(|tools| !tools.is_empty()) {
        return Err(Fault::input(
            "an agent runs its own tools, so leave `tools` out",
        ));
    }
    if request.n.is_some_and(|n| n != 1) {
        return Err(Fault::input("an agent gives one choice, so `n` must be 1"));
    }
    if request.messages.len() > MAX_MESSAGES {
        return Err(Fault::input(format!(
            "there are more than {MAX_MESSAGES} `messages`"
        )));
    }
    if request
        .messages
        .last()
        .is_none_or(|last| last.role != "user")
    {
        return Err(Fault::input("the last of `messages` must be the user's"));
    }
    let mut earlier = request
        .messages
        .iter()
        .map(Said::message)
        .collect::<Result<Vec<_>, _>>()?;
    let last = earlier.pop().unwrap_or_else(|| Message::user(""));
    let ask = last
        .attachments()
        .cloned()
        .fold(server.runtime.ask(last.text()), Ask::attach)
        .agent(&request.model)
        .earlier(earlier);
    let ask = caller
        .acting_for(request.user)?
        .into_iter()
        .fold(ask, Ask::user)
        .context(caller.context);
    let schema = match request.response_format["type"].as_str() {
        Some("json_schema") => Some(request.response_format["json_schema"]["schema"].clone()),
        Some("json_object") => Some(json!({"type": "object"})),
        _ => None,
    };
    let (is_typed, ask) = (
        schema.is_some(),
        schema.into_iter().fold(ask, Ask::output_schema),
    );
    let created = crate::util::now_in_milliseconds() / 1000;
    let mut frame = json!({"id": format!("chatcmpl-{}", crate::util::new_id()), "created": created, "model": request.model});
    let mut run = ask.stream();
    run.accepted().await?;
    if request.stream != Some(true) {
        let outcome = run.await.map_err(Fault::midway)?;
        let message = json!({"role": "assistant", "content": last_words(&outcome)});
        frame["choices"] =
            json!([{"index": 0, "message": message, "finish_reason": finish_reason(&outcome)}]);
        (frame["object"], frame["usage"]) = ("chat.completion".into(), usage(&outcome));
        return Ok(Json(frame).into_response());
    }
    frame["object"] = "chat.completion.chunk".into();
    Ok(Chunks {
        frame,
        is_typed,
        wants_usage: request.stream_options["include_usage"] == true,
        reply: String::new(),
        gap: "",
    }
    .stream(run))
}

impl Said {
    /// A client's instructions have a user's standing, below the agent's own.
    fn message(&self) -> Result<Message, Fault> {
        let (role, heading) = match &*self.role {
            "user" => (Role::User, ""),
            "assistant" => (Role::Assistant, ""),
            "system" | "developer" => (Role::User, "[Instructions from the user's program:]\n"),
            other => {
                return Err(Fault::input(format!(
                    "a message cannot have the role `{other}`"
                )));
            }
        };
        let (mut texts, mut files) = (Vec::new(), Vec::new());
        for part in self
            .content
            .as_array()
            .map_or(std::slice::from_ref(&self.content), Vec::as_slice)
            .iter()
            .filter(|part| !part.is_null())
        {
            let data = part["image_url"]["url"]
                .as_str()
                .or(part["file"]["file_data"].as_str());
            match (
                part.as_str().or(part["text"].as_str()),
                data.and_then(|url| url.strip_prefix("data:")?.split_once(";base64,")),
            ) {
                (Some(text), _) => texts.push(text),
                (_, Some((_, base64))) => files.push(Block::Attachment(attachment(base64)?)),
                _ => {
                    return Err(Fault::input(
                        "a message's content must be text, or an image or a PDF in a `data:` URL",
                    ));
                }
            }
        }
        Ok(Message::new(
            role,
            None,
            [Block::Text(heading.to_owned() + &texts.join("\n"))]
                .into_iter()
                .chain(files)
                .collect(),
        ))
    }
}

/// Turns what the owners say into one stream of text.
struct Chunks {
    frame: Value,
    /// A typed answer goes out whole, once it has been checked.
    is_typed: bool,
    wants_usage: bool,
    /// What was sent of the latest reply.
    reply: String,
    /// What must stand before more text, which then begins a new reply.
    gap: &'static str,
}

impl Chunks {
    fn stream(mut self, run: Run) -> Response {
        let first = self.chunk(json!({"role": "assistant", "content": ""}), None);
        let chunks =
            stream::iter([first]).chain(run.flat_map(move |event| stream::iter(self.of(event))));
        let events = chunks
            .map(|chunk| chunk.to_string())
            .chain(stream::iter(["[DONE]".to_owned()]));
        Sse::new(events.map(|data| Ok::<_, Infallible>(sse::Event::default().data(data))))
            .keep_alive(KeepAlive::default())
            .into_response()
    }

    fn of(&mut self, Event { kind, source, .. }: Event) -> Vec<Value> {
        let is_owner = source.is_some_and(|source| source.parent.is_none());
        match kind {
            EventKind::Text { text } if is_owner && !self.is_typed => return vec![self.say(&text)],
            // The format cannot take text back.
            EventKind::ModelRetry { .. } | EventKind::AgentRestarted { .. }
                if is_owner && self.gap.is_empty() =>
            {
                self.gap = "\n\n[Starting over.]\n\n"
            }
            EventKind::ModelReplied { .. } | EventKind::Handoff { .. }
                if is_owner && self.gap.is_empty() =>
            {
                self.gap = "\n\n"
            }
            EventKind::RunFinished(outcome) => return self.finish(&outcome),
            _ => {}
        }
        Vec::new()
    }

    fn say(&mut self, text: &str) -> Value {
        let gap = std::mem::take(&mut self.gap);
        let gap = if gap.is_empty() || std::mem::take(&mut self.reply).is_empty() {
            ""
        } else {
            gap
        };
        self.reply.push_str(text);
        self.chunk(json!({"content": format!("{gap}{text}")}), None)
    }

    fn finish(&mut self, outcome: &Outcome) -> Vec<Value> {
        if let Status::Failed { error } = &outcome.status {
            tracing::warn!(parent: None, thread = outcome.thread, %error, "a run failed");
            return vec![json!(Fault::from(error.clone()))];
        }
        let (words, mut chunks) = (last_words(outcome), Vec::new());
        if words != self.reply {
            self.gap = "\n\n";
            chunks.push(self.say(&words));
        }
        chunks.push(self.chunk(json!({}), Some(finish_reason(outcome))));
        if self.wants_usage {
            (self.frame["choices"], self.frame["usage"]) = (json!([]), usage(outcome));
            chunks.push(self.frame.take());
        }
        chunks
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        let mut chunk = self.frame.clone();
        chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
        chunk
    }
}

fn last_words(outcome: &Outcome) -> String {
    match (&outcome.status, outcome.approvals.first()) {
        (Status::Waiting, Some(approval)) => {
            format!(
                "[A call of `{}` waits for a person's approval, in thread {}.]",
                approval.tool, outcome.thread
            )
        }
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

fn usage(Outcome { usage, .. }: &Outcome) -> Value {
    json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": usage.tokens()})
}
