//! `tool_choice` in OpenAI's two formats, which differ only in how they name a tool.

use std::borrow::Cow;

use serde::Serialize;

use super::history::wire_name;
use crate::model::request::ToolChoice;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Choice<T> {
    Auto,
    None,
    Required,
    #[serde(untagged)]
    Tool(T),
}

impl<T> Choice<T> {
    pub(super) fn new<'a>(choice: &'a ToolChoice, named: impl FnOnce(Cow<'a, str>) -> T) -> Self {
        match choice {
            ToolChoice::Auto => Self::Auto,
            ToolChoice::None => Self::None,
            ToolChoice::Required => Self::Required,
            ToolChoice::Tool(name) => Self::Tool(named(wire_name(name))),
        }
    }
}
