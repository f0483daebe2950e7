//! Notes in long-term memory, each user's apart.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::store::Item;
use crate::util::excerpt;
use crate::{Context, Tool, ToolError};

const FOUND: usize = 5;
const FOUND_BYTES: usize = 4000;
const LISTED: usize = 100;
const LISTED_BYTES: usize = 80;

/// The tools `notes_save`, `notes_get`, `notes_list`, `notes_search` and `notes_forget`.
///
/// They work on the namespace `notes/USER` of the runtime's [`Memories`](crate::Memories), where `USER` is the run's
/// [user](crate::Ask::user). No argument leads to another's, and in a run without a user they fail.
pub fn notes() -> Vec<Tool> {
    let tools = [
        Tool::new(
            "notes_save",
            "Save a note for later conversations with this user. It replaces one with the same key.",
            save,
        ),
        Tool::new("notes_get", "Read the note with this key.", get),
        Tool::new("notes_list", "List the keys of the notes.", list),
        Tool::new("notes_search", "Find notes by their words or their meaning.", search),
        Tool::new("notes_forget", "Delete the note with this key.", forget),
    ];
    tools.map(|tool| tool.idempotent().keeps_placeholders()).into()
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
    let user = cx.user().ok_or("Notes are kept for each user, and this run has no user id. Go on without them.")?;
    Ok(format!("notes/{user}"))
}

async fn save(cx: Context, Note { key, text }: Note) -> Result<String, ToolError> {
    cx.memories().put(&namespace(&cx)?, key.trim(), text).await?;
    Ok(format!("Saved `{}`.", key.trim()))
}

async fn get(cx: Context, Key { key }: Key) -> Result<serde_json::Value, ToolError> {
    let note = cx.memories().get(&namespace(&cx)?, key.trim()).await?;
    note.ok_or_else(|| format!("There is no note `{}`. Try notes_search.", excerpt(&key, 100)).into())
}

async fn list(cx: Context, Page { after }: Page) -> Result<String, ToolError> {
    let notes = cx.memories().list(&namespace(&cx)?, &after, LISTED + 1).await?;
    let mut lines: Vec<_> = notes.iter().take(LISTED).map(|note| show(note, LISTED_BYTES).replace('\n', " ")).collect();
    lines.extend((notes.len() > LISTED).then(|| "[There are more. Give the last key as `after`.]".to_owned()));
    Ok(if lines.is_empty() { "There are no notes.".into() } else { lines.join("\n") })
}

async fn search(cx: Context, Query { query }: Query) -> Result<String, ToolError> {
    let notes = cx.memories().search(&namespace(&cx)?, &query, FOUND).await?;
    let found: Vec<_> = notes.iter().map(|note| show(note, FOUND_BYTES)).collect();
    Ok(if found.is_empty() { "No note matches.".into() } else { found.join("\n\n") })
}

async fn forget(cx: Context, Key { key }: Key) -> Result<String, ToolError> {
    let was_there = cx.memories().remove(&namespace(&cx)?, key.trim()).await?;
    Ok(format!("{} `{}`.", if was_there { "Deleted" } else { "There is no note" }, excerpt(&key, 100)))
}

fn show(Item { key, value, updated, .. }: &Item, bytes: usize) -> String {
    let text = value.as_str().map_or_else(|| excerpt(&value.to_string(), bytes), |text| excerpt(text, bytes));
    format!("`{key}` ({:.10}): {text}", crate::util::timestamp(*updated))
}
