//! Joins the fragments of a stream into tool calls.
//!
//! Each fragment should have the index of its call. But servers leave the index out, give all calls
//! the same index or the same id, split names, and repeat a call that is already complete.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::Value;

use super::reply::CallFragment;
use crate::ToolCall;

/// How often a call's arguments may be parsed and found incomplete. Each check reads them all.
const MAX_FAILED_CHECKS: u8 = 16;

#[derive(Default)]
pub(super) struct Calls {
    calls: Vec<PartialCall>,
    /// The position in `calls` that each of the server's indexes last meant.
    by_index: HashMap<u64, usize>,
    by_id: HashMap<String, usize>,
}

pub(super) struct PartialCall {
    pub(super) call: ToolCall,
    /// Holds Gemini's thought signature.
    pub(super) extra_content: Option<Value>,
    failed_checks: u8,
}

/// The fields of a [`CallFragment`] as text, which is empty where they are absent.
struct Fields<'a> {
    id: Cow<'a, str>,
    name: Cow<'a, str>,
    arguments: Cow<'a, str>,
    extra_content: Option<&'a Value>,
}

impl Calls {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn into_vec(self) -> Vec<PartialCall> {
        self.calls
    }

    /// Adds a call of a whole reply.
    pub(super) fn add_whole(&mut self, call: &CallFragment<'_>) {
        self.calls.push(PartialCall::new(Fields::of(call)));
    }

    /// Adds a stream's fragment to the call that it continues, or else starts a call with it.
    pub(super) fn add_fragment(&mut self, fragment: &CallFragment<'_>) {
        let index = fragment.index.0;
        let fields = Fields::of(fragment);
        if let Some(position) = self.find(index, &fields)
            && self.calls[position].try_extend(&fields)
        {
            return;
        }
        if fields.id.is_empty() && fields.name.is_empty() && fields.arguments.is_empty() {
            return;
        }
        let position = self.calls.len();
        if let Some(index) = index {
            self.by_index.insert(index, position);
        }
        if !fields.id.is_empty() {
            self.by_id.insert(fields.id.to_string(), position);
        }
        self.calls.push(PartialCall::new(fields));
    }

    /// The call that a fragment most likely continues.
    fn find(&self, index: Option<u64>, fields: &Fields<'_>) -> Option<usize> {
        let by_id = self.by_id.get(&*fields.id).copied();
        let last = self.calls.len().checked_sub(1);
        let Some(index) = index else {
            return by_id.or(last);
        };
        match self.by_index.get(&index) {
            Some(&position) if self.calls[position].call.provider_id == fields.id => Some(position),
            // Calls that share an index may still take turns.
            Some(&position) => by_id.or(Some(position)),
            None if !fields.name.is_empty() => None,
            // A fragment without a name can start no call, even under a new index.
            None if fields.id.is_empty() => last,
            None => by_id,
        }
    }
}

impl<'a> Fields<'a> {
    fn of(fragment: &'a CallFragment<'_>) -> Self {
        let (name, arguments) = if fragment.function.is_present() {
            (&fragment.function.name, &fragment.function.arguments)
        } else {
            (&fragment.name, &fragment.arguments)
        };
        Self {
            id: fragment.id.to_text(),
            name: name.to_text(),
            arguments: arguments.to_text(),
            extra_content: Some(&fragment.extra_content).filter(|extra| extra.is_object()),
        }
    }
}

impl PartialCall {
    fn new(fields: Fields<'_>) -> Self {
        Self {
            call: ToolCall::new(fields.id, fields.name, fields.arguments),
            extra_content: fields.extra_content.cloned(),
            failed_checks: 0,
        }
    }

    /// Appends a fragment. Returns false, and appends nothing, if it belongs to another call.
    fn try_extend(&mut self, fragment: &Fields<'_>) -> bool {
        if !self.has_id_and_name_of(fragment) {
            return false;
        }
        // A second object after complete arguments is either another call or this one again.
        if fragment.arguments.starts_with('{')
            && let Some(complete) = self.complete_arguments()
        {
            let has_name = !fragment.name.is_empty();
            if has_name && fragment.id.is_empty() {
                return false;
            }
            // Running a tool twice is worse than running it once for two identical calls.
            let replaces = self.call.arguments == "{}"
                || serde_json::from_str(&fragment.arguments).ok() == Some(complete);
            if replaces {
                self.call.arguments.clear();
            } else if has_name {
                return false;
            }
        }
        self.call.arguments.push_str(&fragment.arguments);
        if self.call.tool != fragment.name {
            self.call.tool.push_str(&fragment.name);
        }
        if self.call.provider_id.is_empty() {
            self.call.provider_id.push_str(&fragment.id);
        }
        if let Some(extra_content) = fragment.extra_content {
            self.extra_content = Some(extra_content.clone());
        }
        true
    }

    /// An empty id or name on either side matches any other.
    fn has_id_and_name_of(&self, fragment: &Fields<'_>) -> bool {
        let matches = |old: &str, new: &str| old.is_empty() || new.is_empty() || old == new;
        let call = &self.call;
        let is_rest_of_name =
            fragment.id.is_empty() && !call.provider_id.is_empty() && call.arguments.is_empty();
        matches(&call.provider_id, &fragment.id)
            && (matches(&call.tool, &fragment.name) || is_rest_of_name)
    }

    fn complete_arguments(&mut self) -> Option<Value> {
        if !self.call.arguments.ends_with('}') || self.failed_checks >= MAX_FAILED_CHECKS {
            return None;
        }
        let arguments = serde_json::from_str(&self.call.arguments).ok();
        if arguments.is_none() {
            self.failed_checks += 1;
        }
        arguments
    }
}
