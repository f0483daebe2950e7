//! A message begins a task, or settles what its task waits for.

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::RpcError;
use super::task::{Detail, Phase, TaskId, Tasks};
use super::updates::Updates;
use crate::a2a::wire::{Content, Message, Part, Role, Task};
use crate::server::chat_messages::ONLY_ATTACHMENTS;
use crate::server::commands::accept;
use crate::server::follow::{FollowedRun, turned_away};
use crate::util::derived_id;
use crate::{Attachment, Decide, Error, Thread, Wait};

const APPROVALS: [&str; 9] = [
    "approve", "approved", "yes", "y", "да", "是", "同意", "はい", "承認",
];
const REJECTIONS: [&str; 9] = [
    "reject",
    "rejected",
    "no",
    "n",
    "нет",
    "否",
    "拒绝",
    "いいえ",
    "却下",
];

#[derive(Deserialize)]
pub(super) struct SendParams {
    message: Message,
    configuration: Option<Configuration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    #[serde(alias = "return_immediately")]
    return_immediately: bool,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
    #[serde(alias = "accepted_output_modes")]
    accepted_output_modes: Vec<String>,
    task_push_notification_config: Option<Value>,
}

/// The keys of a message's `metadata` that mean something here.
#[derive(Default, Deserialize)]
struct Options {
    /// The agent that is to take the turn.
    agent: Option<String>,
    /// Whom an operator asks for.
    user: Option<String>,
    /// The JSON schema that the answer must match.
    output: Option<Value>,
}

#[derive(Deserialize)]
struct Verdict {
    approved: bool,
    arguments: Option<Value>,
    #[serde(default)]
    reason: String,
}

pub(super) async fn send(tasks: Tasks, params: SendParams) -> Result<Task, RpcError> {
    let configuration = params.configuration.as_ref();
    let returns_at_once = configuration.is_some_and(|it| it.return_immediately);
    let updates = begin(tasks, params).await?;
    if returns_at_once {
        Ok(updates.into_task())
    } else {
        updates.into_last_task().await
    }
}

/// Returns once the message is stored.
pub(super) async fn begin(tasks: Tasks, params: SendParams) -> Result<Updates, RpcError> {
    let message = params.message;
    let configuration = params.configuration.unwrap_or_default();
    if configuration.task_push_notification_config.is_some() {
        return Err(RpcError::no_push());
    }
    if message.message_id.trim().is_empty()
        || message.role != Role::User
        || message.parts.is_empty()
    {
        let why = "a message needs a `messageId`, the `role` ROLE_USER and `parts`";
        return Err(RpcError::invalid_params(why));
    }
    let (id, mut run) = if message.task_id.is_empty() {
        ask(&tasks, message).await?
    } else {
        settle(&tasks, message).await?
    };

    let modes = &configuration.accepted_output_modes;
    let takes_json = |mode: &String| mode == "application/json" || mode == "*/*";
    let detail = Detail {
        takes_data: modes.is_empty() || modes.iter().any(takes_json),
        ..Detail::with_history(configuration.history_length)
    };
    let phase = match run.finished_at_once().and_then(turned_away) {
        Some(outcome) => Phase::Finished(Box::new(outcome.clone())),
        None => tasks.phase(&id).await?,
    };
    let task = tasks.describe(&id, &phase, &detail).await?;
    Ok(Updates::new(tasks, id, detail, task, run))
}

async fn ask(tasks: &Tasks, message: Message) -> Result<(TaskId, FollowedRun), RpcError> {
    let Tasks { server, caller } = tasks;
    let options: Options = super::parse(message.metadata.map_or(Value::Null, Value::Object))?;
    let (mut prompt, files) = read_parts(&message.parts)?;
    if prompt.trim().is_empty() && !files.is_empty() {
        prompt = ONLY_ATTACHMENTS.into();
    }
    let user = caller.acting_for(options.user)?;
    let has_context = !message.context_id.is_empty();
    let thread = if has_context {
        message.context_id
    } else {
        // A repeat of the message must find the same thread.
        derived_id(&json!([user, message.message_id]))
    };
    let reservation = server.reserve(caller, &thread, user.clone()).await?;
    if !has_context && reservation.user != user {
        let why = "the context for this `messageId` is another user's; send it with a new one";
        return Err(RpcError::invalid_params(why));
    }
    let mut ask = server.runtime.thread(&thread).ask(prompt);
    for file in files {
        ask = ask.attach(file);
    }
    if let Some(agent) = &options.agent {
        ask = ask.agent(agent);
    }
    if let Some(schema) = options.output {
        ask = ask.output_schema(schema);
    }
    let ask = ask.message_id(&message.message_id);
    let ask = caller.ask_for(reservation.user.as_deref(), ask.key(message.message_id))?;

    let run = accept(server.clone(), ask.stream(), reservation).await?;
    let id = TaskId {
        thread,
        run: run.id().into(),
    };
    Ok((id, run))
}

async fn settle(tasks: &Tasks, message: Message) -> Result<(TaskId, FollowedRun), RpcError> {
    let id: TaskId = message.task_id.parse()?;
    let phase = tasks.phase(&id).await?;
    if !message.context_id.is_empty() && message.context_id != id.thread {
        return Err(RpcError::invalid_params(
            "the `contextId` is not the task's",
        ));
    }
    let thread = tasks.server.runtime.thread(&id.thread);
    let decision = phase
        .wait_for(&tasks.caller)
        .map(|wait| decide(&thread, wait, &message.parts));
    let (decision, refusal) = match decision {
        Some(Ok(decision)) => (decision, None),
        // This names no wait, so it passes only if its key shows it to be a repeat.
        Some(Err(refusal)) => (thread.approve(&id.run), Some(refusal)),
        None => {
            let why =
                "the task waits for no message; without its `taskId`, this one begins a new task";
            (thread.approve(&id.run), Some(RpcError::unsupported(why)))
        }
    };
    let run = tasks.caller.sign(decision).key(message.message_id).stream();
    match (
        FollowedRun::accepted(run, tasks.server.health.clone()).await,
        refusal,
    ) {
        (Ok(run), _) => Ok((id, run)),
        (Err(Error::NotFound(_) | Error::Conflict(_)), Some(refusal)) => Err(refusal),
        (Err(error), _) => Err(error.into()),
    }
}

fn decide(thread: &Thread, wait: &Wait, parts: &[Part]) -> Result<Decide, RpcError> {
    let (text, files) = read_parts(parts)?;
    if !files.is_empty() {
        return Err(RpcError::wrong_content("an image or a PDF as an answer"));
    }
    let data = parts.iter().find_map(|part| part.data.as_ref());
    if wait.approval().is_none() {
        // An answer of another type may be given as the text of its JSON.
        let typed = data.filter(|data| data.is_string() && parts.len() == 1);
        return Ok(thread.answer(&wait.id, typed.cloned().unwrap_or(text.into())));
    }
    let verdict = match data {
        Some(data) => Verdict::deserialize(data).ok(),
        None => verdict_in(&text),
    };
    let Some(verdict) = verdict else {
        let why = r#"the task waits for `approve` or `reject`, or data such as {"approved": true}"#;
        return Err(RpcError::invalid_params(why));
    };
    Ok(match (verdict.approved, verdict.arguments) {
        (true, Some(arguments)) => thread.approve(&wait.id).arguments(arguments),
        (true, None) => thread.approve(&wait.id),
        (false, _) => thread.reject(&wait.id, &verdict.reason),
    })
}

/// Only a whole word counts: "yes, but not today" is neither.
fn verdict_in(text: &str) -> Option<Verdict> {
    let word = text
        .trim()
        .trim_end_matches(['.', '!', '。', '！'])
        .to_lowercase();
    let approved = APPROVALS.contains(&word.as_str());
    (approved || REJECTIONS.contains(&word.as_str())).then_some(Verdict {
        approved,
        arguments: None,
        reason: String::new(),
    })
}

fn read_parts(parts: &[Part]) -> Result<(String, Vec<Attachment>), RpcError> {
    let mut lines = Vec::new();
    let mut files = Vec::new();
    for part in parts {
        match part.content() {
            Ok(Content::Text(text)) => lines.push(text),
            Ok(Content::File(file)) => files.push(file),
            Err(what) if part.raw.is_none() && part.url.is_none() => {
                return Err(RpcError::invalid_params(format!("the message has {what}")));
            }
            Err(what) => return Err(RpcError::wrong_content(&what)),
        }
    }
    Ok((lines.join("\n"), files))
}
