//! Encodes a request in its target's format.

use std::borrow::Cow;
use std::collections::HashMap;

use bytes::Bytes;
use serde_json::Value;
use serde_json::value::RawValue;

use super::failure::Failure;
use super::format::Format;
use super::function_tool::FunctionTool;
use super::history::{Entry, History, UserPart, wire_name};
use super::keys::Renames;
use super::preamble::{Preamble, PreambleCache};
use super::quirk::Quirk;
use super::target::{Extras, Target};
use super::text::to_raw;
use super::{anthropic, chat, ollama, responses};
use crate::Block;
use crate::model::request::{Reply, Request, ToolChoice, ToolSpec};

/// A request's body, and what must be remembered of it until the reply comes.
pub(crate) struct Encoded {
    pub(crate) body: Bytes,
    /// The extras that are in the body.
    pub(crate) extras: Extras,
    /// The tools' own names by their names on the wire, where those differ.
    tool_names: HashMap<String, String>,
    /// The same for their arguments.
    argument_names: Renames,
    /// A hash of all that precedes the reply, if the format binds reasoning to that.
    prefix: Option<String>,
}

pub(crate) fn encode<'a>(
    request: &'a Request,
    target: Target<'a>,
    cache: &PreambleCache,
) -> Result<Encoded, Failure> {
    let mut request = Cow::Borrowed(request);
    let renames = if target.format == Format::Anthropic || target.model.contains("claude") {
        Renames::of(&request.tools)
    } else {
        Renames::default()
    };
    if !renames.is_empty() {
        renames.apply_to_request(request.to_mut());
    }
    let demand = demand_in_words(&request, target);
    if demand.is_some() {
        request.to_mut().tool_choice = ToolChoice::Auto;
    }
    let request = &*request;

    let History { mut entries, files } = History::of(request, target)?;
    if let Some(demand) = demand {
        let is_paused = matches!(entries.last(), Some(Entry::Assistant(_)));
        let note = Entry::User(vec![UserPart::Text(demand.into())]);
        entries.insert(entries.len() - usize::from(is_paused), note);
    }
    let schema = enforced_schema(request, target);
    let schema = schema.as_ref();
    let preamble = Preamble::of(request, cache, |tools| declare(tools, target.format));
    let body = match target.format {
        Format::Chat => chat::encode(request, target, &preamble, entries, schema),
        Format::Responses => responses::encode(request, target, &preamble, entries, schema),
        Format::Ollama => ollama::encode(request, target, &preamble, entries, schema),
        Format::Anthropic => anthropic::encode(request, target, &preamble, entries, schema),
    };
    Ok(Encoded {
        body: body.json.into(),
        extras: Extras {
            reasoning: body.has_reasoning,
            encryption: target.format == Format::Responses && target.allowed.encryption,
            schema: schema.is_some(),
            ..files
        },
        tool_names: renamed_tools(request),
        argument_names: renames.reversed(),
        prefix: body.prefix,
    })
}

impl Encoded {
    /// Gives the reply's calls their tools' own names, and marks its opaque data with the origin
    /// and the prefix for which it is valid.
    pub(crate) fn complete_reply(&self, origin: &str, reply: &mut Reply) {
        for block in &mut reply.content {
            match block {
                Block::Call(call) => {
                    if let Some(own_name) = self.tool_names.get(&call.tool) {
                        call.tool.clone_from(own_name);
                    }
                    self.argument_names.apply_to_call(call);
                }
                Block::Opaque { provider, data } => {
                    origin.clone_into(provider);
                    if let Some(prefix) = &self.prefix {
                        data["prefix"] = prefix.as_str().into();
                    }
                }
                _ => {}
            }
        }
    }
}

fn declare(tools: &[ToolSpec], format: Format) -> Box<RawValue> {
    let tools = tools.iter();
    match format {
        Format::Chat | Format::Ollama => to_raw(&Vec::from_iter(tools.map(FunctionTool::from))),
        Format::Responses => to_raw(&Vec::from_iter(tools.map(responses::tool))),
        Format::Anthropic => to_raw(&Vec::from_iter(tools.map(anthropic::tool))),
    }
}

/// What stands in for a forced tool choice, for a model that takes none.
fn demand_in_words(request: &Request, target: Target<'_>) -> Option<String> {
    if !target.settings.forces_in_words {
        return None;
    }
    let tool = match request.explicit_choice()? {
        ToolChoice::Auto | ToolChoice::None => return None,
        ToolChoice::Required => "at least one of your tools".to_owned(),
        ToolChoice::Tool(name) => format!("the tool `{}`", wire_name(name)),
    };
    Some(format!("[Call {tool} now, before you answer.]"))
}

/// The answer's schema in its strict form, if the server can enforce it in this request.
fn enforced_schema(request: &Request, target: Target<'_>) -> Option<Value> {
    let can_enforce = target.allowed.schema
        && !target.quirks.has(Quirk::NoJsonSchema)
        && (request.tools.is_empty() || target.quirks.has(Quirk::SchemaWithTools));
    if !can_enforce {
        return None;
    }
    crate::schema::strict(request.output.as_deref()?)
}

fn renamed_tools(request: &Request) -> HashMap<String, String> {
    let mut own_names = HashMap::new();
    for tool in request.tools.iter() {
        let on_wire = wire_name(&tool.name);
        if on_wire != tool.name {
            own_names.insert(on_wire.into_owned(), tool.name.clone());
        }
    }
    own_names
}
