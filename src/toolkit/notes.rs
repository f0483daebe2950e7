//! Notes in long-term memory, each user's apart.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::memory::notes_namespace;
use crate::store::Item;
use crate::store::terms::SEALED_FIELD;
use crate::util::excerpt;
use crate::{Context, Tool, ToolError};

const MAX_FOUND: usize = 5;
const MAX_FOUND_BYTES: usize = 4000;
const MAX_LISTED: usize = 100;
const MAX_LISTED_BYTES: usize = 80;

/// The tools `notes_save`, `notes_get`, `notes_list`, `notes_search` and `notes_forget`.
///
/// They work on the namespace `notes/USER` of the runtime's [`Memories`](crate::Memories), where
/// `USER` is the run's [user](crate::Ask::user). No argument leads to another's, and in a run
/// without a user they fail.
///
/// A note with [placeholders](crate::policy::Pii) keeps their values encrypted, for the user's
/// other threads.
pub fn notes() -> Vec<Tool> {
    let tools = [
        Tool::new(
            "notes_save",
            "Save a note for later conversations with this user. It replaces one with the same \
             key.",
            save,
        ),
        Tool::new("notes_get", "Read the note with this key.", get),
        Tool::new("notes_list", "List the keys of the notes.", list),
        Tool::new(
            "notes_search",
            "Find notes by their words or their meaning.",
            search,
        ),
        Tool::new("notes_forget", "Delete the note with this key.", forget),
    ];
    tools
        .map(|tool| tool.idempotent().keeps_placeholders().internal())
        .into()
}

#[derive(Deserialize, JsonSchema)]
struct Note {
    /// A short title.
    key: String,
    /// The note, complete in itself.
    #[schemars(length(min = 1))]
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Key {
    key: String,
}

#[derive(Deserialize, JsonSchema)]
struct Page {
    /// The last key of the page before.
    #[serde(default)]
    after: String,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    query: String,
}

fn namespace(cx: &Context) -> Result<String, ToolError> {
    let user = cx
        .user()
        .ok_or("Notes are kept for each user, and this run has no user id. Go on without them.")?;
    Ok(notes_namespace(user))
}

async fn save(cx: Context, Note { key, text }: Note) -> Result<String, ToolError> {
    let namespace = namespace(&cx)?;
    let key = key.trim();
    let whole = format!("{key}\n{text}");
    cx.reveal(&whole)
        .map_err(|fault| format!("Not saved: {fault}."))?;
    let value = with_sealed_values(&cx, &whole, text);
    // A note that already has this value was saved by this same call, before a crash.
    if let Some(stand_in) = cx.find_lost_value(&whole)
        && cx
            .memories()
            .get::<Value>(&namespace, key)
            .await?
            .is_some_and(|old| old != value)
    {
        let advice = "Leave that note as it is, and save what is new under another key.";
        let danger =
            "stands for personal data that is hidden, and could replace the real value in the note";
        return Err(format!("Not saved: `{stand_in}` {danger} `{key}`. {advice}").into());
    }
    cx.memories().put(&namespace, key, value).await?;
    Ok(format!("Saved `{key}`."))
}

/// What to store: the text, and beside it the sealed values of the placeholders in `whole`, if
/// there are any.
fn with_sealed_values(cx: &Context, whole: &str, text: String) -> Value {
    let state = cx.thread_state();
    let sealed: Map<_, _> = state
        .vault()
        .placeholders(whole)
        .filter_map(|found| Some((found.text.to_owned(), found.sealed?.into())))
        .collect();
    if sealed.is_empty() {
        text.into()
    } else {
        json!({"text": text, SEALED_FIELD: sealed})
    }
}

/// A stored value without its sealed values.
fn content(value: &Value) -> &Value {
    if value[SEALED_FIELD].is_object() {
        &value["text"]
    } else {
        value
    }
}

/// Puts the sealed values of the placeholders that the model is `shown` into this thread's vault.
fn add_sealed_values_to_vault(cx: &Context, value: &Value, shown: &str) {
    for placeholder in cx.thread_state().vault().placeholders(shown) {
        if let Some(sealed) = value[SEALED_FIELD][placeholder.text].as_str() {
            cx.add_to_vault(placeholder.text, sealed.to_owned());
        }
    }
}

async fn get(cx: Context, Key { key }: Key) -> Result<Value, ToolError> {
    let value = cx.memories().get(&namespace(&cx)?, key.trim()).await?;
    let value = value.ok_or_else(|| {
        format!(
            "There is no note `{}`. Try notes_search.",
            excerpt(&key, 100)
        )
    })?;
    add_sealed_values_to_vault(&cx, &value, &format!("{key}\n{}", content(&value)));
    Ok(content(&value).clone())
}

async fn list(cx: Context, Page { after }: Page) -> Result<String, ToolError> {
    let notes = cx
        .memories()
        .list(&namespace(&cx)?, &after, MAX_LISTED + 1)
        .await?;
    let mut lines: Vec<_> = notes
        .iter()
        .take(MAX_LISTED)
        .map(|note| show(&cx, note, MAX_LISTED_BYTES).replace('\n', " "))
        .collect();
    if notes.len() > MAX_LISTED {
        lines.push("[There are more. Give the last key as `after`.]".to_owned());
    }
    Ok(if lines.is_empty() {
        "There are no notes.".into()
    } else {
        lines.join("\n")
    })
}

async fn search(cx: Context, Query { query }: Query) -> Result<String, ToolError> {
    let notes = cx
        .memories()
        .search(&namespace(&cx)?, &query, MAX_FOUND)
        .await?;
    let found: Vec<_> = notes
        .iter()
        .map(|note| show(&cx, note, MAX_FOUND_BYTES))
        .collect();
    Ok(if found.is_empty() {
        "No note matches.".into()
    } else {
        found.join("\n\n")
    })
}

async fn forget(cx: Context, Key { key }: Key) -> Result<String, ToolError> {
    let was_there = cx.memories().remove(&namespace(&cx)?, key.trim()).await?;
    let key = excerpt(&key, 100);
    Ok(if was_there {
        format!("Deleted `{key}`.")
    } else {
        format!("There is no note `{key}`.")
    })
}

fn show(cx: &Context, note: &Item, bytes: usize) -> String {
    let Item {
        key,
        value,
        updated,
        ..
    } = note;
    let text = match content(value) {
        Value::String(text) => excerpt(text, bytes),
        other => excerpt(&other.to_string(), bytes),
    };
    let shown = format!("`{key}` ({:.10}): {text}", crate::util::timestamp(*updated));
    add_sealed_values_to_vault(cx, value, &shown);
    shown
}
