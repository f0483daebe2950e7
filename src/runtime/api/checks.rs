//! The checks on a caller's input that need no thread.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::model::{ToolChoice, ToolSpec};
use crate::schema::Schema;
use crate::state::storable;
use crate::turn::{ClientTool, ClientTools, FirstCall};
use crate::util::excerpt;
use crate::{Attachment, Error, Limits};

const MAX_ID_BYTES: usize = 256;
const MAX_CLIENT_TOOLS: usize = 256;

pub(super) fn id(kind: &str, id: &str) -> Result<(), Error> {
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        let rule =
            format!("not blank, at most {MAX_ID_BYTES} bytes long and free of control characters");
        return Err(Error::Input(format!("a {kind} id must be {rule}")));
    }
    Ok(())
}

pub(super) fn size(limits: &Limits, what: &str, bytes: usize) -> Result<(), Error> {
    let limit = limits.prompt_bytes;
    if bytes > limit {
        return Err(Error::Input(format!(
            "{what} has {bytes} bytes, and the limit is {limit}"
        )));
    }
    Ok(())
}

pub(super) fn attachments<'a>(
    limits: &Limits,
    attachments: impl Iterator<Item = &'a Attachment>,
) -> Result<(), Error> {
    let bytes: usize = attachments.map(Attachment::size).sum();
    let limit = limits.attachment_bytes;
    if bytes > limit {
        let why = format!("the attachments have {bytes} bytes, and the limit is {limit}");
        return Err(Error::Input(why));
    }
    Ok(())
}

/// Gives a value that was made [storable](crate::state::storable), if it was and is not too large.
pub(super) fn value(
    limits: &Limits,
    what: &str,
    value: Result<Value, String>,
) -> Result<Value, Error> {
    let value = value.map_err(|fault| Error::Input(format!("{what} cannot be kept: {fault}")))?;
    if !value.is_null() {
        size(limits, what, value.to_string().len())?;
    }
    Ok(value)
}

/// A caller's tools as a run stores them. `None` if none is to be offered.
pub(super) fn client_tools(
    limits: &Limits,
    specs: Vec<ToolSpec>,
    choice: ToolChoice,
) -> Result<Option<ClientTools>, Error> {
    let first_call = match (choice, &specs[..]) {
        (ToolChoice::None, _) | (ToolChoice::Auto, []) => return Ok(None),
        (ToolChoice::Auto, _) => None,
        (ToolChoice::Required, [only]) => Some(FirstCall::Of(only.name.clone())),
        (ToolChoice::Required, [_, ..]) => Some(FirstCall::Any),
        (ToolChoice::Tool(name), _) if specs.iter().any(|spec| spec.name == name) => {
            Some(FirstCall::Of(name))
        }
        _ => {
            let why = "the tool choice forces a call of a tool that the client does not offer";
            return Err(Error::Input(why.into()));
        }
    };
    if specs.len() > MAX_CLIENT_TOOLS {
        let why = format!("a client may offer at most {MAX_CLIENT_TOOLS} tools");
        return Err(Error::Input(why));
    }
    value(
        limits,
        "the list of the client's tools",
        storable(json!(specs)),
    )?;

    let mut names = HashSet::new();
    let mut tools = Vec::new();
    for spec in specs {
        let wrong = |fault: &str| {
            let name = excerpt(&spec.name, 100);
            Error::Input(format!(
                "the client's tool `{}` {fault}",
                name.escape_debug()
            ))
        };
        if !ToolSpec::is_legal_name(&spec.name) {
            return Err(wrong(
                "needs a name of 1 to 64 ASCII letters, digits, `_` and `-`",
            ));
        }
        if !names.insert(spec.name.clone()) {
            return Err(wrong("is offered twice"));
        }
        let parameters = Schema::from(Arc::unwrap_or_clone(spec.parameters));
        if let Err(fault) = parameters.as_parameters() {
            return Err(wrong(&format!("is wrong: {fault}")));
        }
        tools.push(ClientTool {
            name: spec.name,
            description: spec.description,
            parameters,
        });
    }
    Ok(Some(ClientTools { tools, first_call }))
}
