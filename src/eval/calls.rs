//! Compares the calls that were expected with those that were made.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::lists::Item;
use super::transcript::MadeCall;
use crate::check_against_schema;
use crate::util::{excerpt, list};

/// A call that is [expected](super::Expect::calls). A tool's name converts into one.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Call {
    pub(super) tool: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) arguments: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) schema: Option<Value>,
}

impl Call {
    /// Any call of this tool, of a subagent as `ask_NAME`, or of a handoff as `transfer_to_NAME`.
    pub fn to(tool: impl Into<String>) -> Self {
        Self {
            tool: tool.into(),
            arguments: None,
            schema: None,
        }
    }

    /// It has these arguments, among others.
    pub fn arguments(mut self, arguments: Value) -> Self {
        self.arguments = Some(arguments);
        self
    }

    /// Its arguments match this JSON schema, which can give patterns, ranges and choices, and forbid
    /// further keys.
    pub fn schema(mut self, schema: Value) -> Self {
        self.schema = Some(schema);
        self
    }

    fn matches(&self, made: &MadeCall) -> bool {
        made.refusal.is_none() && self.matches_try(made)
    }

    fn matches_try(&self, made: &MadeCall) -> bool {
        let fits = |arguments: &Value| {
            let has_them = |wanted| is_part_of(wanted, arguments);
            let fits_schema = |schema| check_against_schema(schema, arguments).is_ok();
            self.arguments.as_ref().is_none_or(has_them)
                && self.schema.as_ref().is_none_or(fits_schema)
        };
        let other_form = made.tool_arguments.as_ref();
        let other_form = other_form.filter(|&it| *it != made.arguments);
        made.is_of(&self.tool) && (fits(&made.arguments) || other_form.is_some_and(fits))
    }

    /// Says that this call is missing, and what was called in its place.
    fn missing(&self, made: &[MadeCall], place: &str) -> String {
        let namesakes: Vec<_> = made.iter().filter(|it| it.is_of(&self.tool)).collect();
        let Some(first) = namesakes.first() else {
            return format!("{self} was not called; the calls were: {}", names(made));
        };
        if namesakes.iter().any(|made| self.matches(made)) {
            return format!(
                "{self} was not called {place}; the calls were: {}",
                names(made)
            );
        }
        let mut tries = namesakes.iter().filter(|made| self.matches_try(made));
        if let Some(refusal) = tries.find_map(|made| made.refusal.as_ref()) {
            return format!("{self} was tried, but refused: {}", excerpt(refusal, 300));
        }
        let fault = self.schema.as_ref().and_then(|schema| {
            let fault = check_against_schema(schema, &first.stored_arguments).err()?;
            Some(format!(" ({})", excerpt(&fault.to_string(), 300)))
        });
        let shown: Vec<_> = namesakes.iter().take(3).map(|it| it.to_string()).collect();
        format!(
            "{self} was called only with other arguments: {}{}",
            shown.join(", "),
            fault.unwrap_or_default()
        )
    }
}

/// Whether `actual` is `wanted`, but for further keys in its objects. A number is the same with and
/// without a fraction.
pub(super) fn is_part_of(wanted: &Value, actual: &Value) -> bool {
    match (wanted, actual) {
        (Value::Object(wanted), Value::Object(actual)) => wanted
            .iter()
            .all(|(key, value)| is_part_of(value, actual.get(key).unwrap_or(&Value::Null))),
        (Value::Array(wanted), Value::Array(actual)) => {
            let mut pairs = wanted.iter().zip(actual);
            wanted.len() == actual.len() && pairs.all(|(one, other)| is_part_of(one, other))
        }
        (Value::Number(wanted), Value::Number(actual)) if wanted.is_f64() || actual.is_f64() => {
            wanted.as_f64() == actual.as_f64()
        }
        (Value::String(wanted), Value::String(actual)) => wanted.nfc().eq(actual.nfc()),
        _ => wanted == actual,
    }
}

/// Each expected call needs a call of its own.
pub(super) fn in_any_order(expected: &[Call], made: &[MadeCall]) -> Result<(), String> {
    let fitting = |call: &Call| -> Vec<usize> {
        let indexes = 0..made.len();
        indexes.filter(|&it| call.matches(&made[it])).collect()
    };
    let candidates: Vec<_> = expected.iter().map(fitting).collect();
    let mut taken_by = vec![None; made.len()];
    for (index, call) in expected.iter().enumerate() {
        let mut is_tried = vec![false; made.len()];
        if !assign(index, &candidates, &mut taken_by, &mut is_tried) {
            return Err(call.missing(made, "often enough"));
        }
    }
    Ok(())
}

/// Gives an expected call one of its candidates, if need be by moving another to its next. Taking
/// the first that fits could leave a stricter one without any.
fn assign(
    expected: usize,
    candidates: &[Vec<usize>],
    taken_by: &mut [Option<usize>],
    is_tried: &mut [bool],
) -> bool {
    let own = &candidates[expected];
    if let Some(&free) = own.iter().find(|&&made| taken_by[made].is_none()) {
        taken_by[free] = Some(expected);
        return true;
    }
    for &made in own {
        if !std::mem::replace(&mut is_tried[made], true)
            && taken_by[made].is_some_and(|other| assign(other, candidates, taken_by, is_tried))
        {
            taken_by[made] = Some(expected);
            return true;
        }
    }
    false
}

pub(super) fn in_order(expected: &[Call], made: &[MadeCall]) -> Result<(), String> {
    let mut rest = made.iter();
    for call in expected {
        if !rest.any(|made| call.matches(made)) {
            return Err(call.missing(made, "in its place"));
        }
    }
    Ok(())
}

pub(super) fn exactly(expected: &[Call], made: &[MadeCall]) -> Result<(), String> {
    for (index, call) in expected.iter().enumerate() {
        if !made.get(index).is_some_and(|made| call.matches(made)) {
            return Err(call.missing(made, &format!("as call {}", index + 1)));
        }
    }
    match made.get(expected.len()) {
        Some(further) => Err(format!("a further call was made: {further}")),
        None => Ok(()),
    }
}

pub(super) fn never(forbidden: &[Call], made: &[MadeCall]) -> Result<(), String> {
    let is_forbidden = |made: &&MadeCall| forbidden.iter().any(|call| call.matches_try(made));
    match made.iter().find(is_forbidden) {
        Some(made) => Err(format!("`{}` called {made}", made.agent)),
        None => Ok(()),
    }
}

pub(super) fn approvals(expected: &[Call], made: &[MadeCall]) -> Result<(), String> {
    if expected.is_empty() {
        return Ok(());
    }
    let gated: Vec<_> = made
        .iter()
        .filter(|it| it.needed_approval)
        .cloned()
        .collect();
    in_any_order(expected, &gated)
        .map_err(|reason| format!("of the calls that needed one, {reason}"))
}

fn names(made: &[MadeCall]) -> String {
    list(made.iter().map(|call| call.tool.as_str()))
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.tool)?;
        match &self.arguments {
            Some(arguments) => write!(f, " with {}", excerpt(&arguments.to_string(), 300)),
            None => Ok(()),
        }
    }
}

impl From<&str> for Call {
    fn from(tool: &str) -> Self {
        Self::to(tool)
    }
}

impl From<String> for Call {
    fn from(tool: String) -> Self {
        Self::to(tool)
    }
}

impl Item for Call {
    fn from_text(tool: &str) -> Option<Self> {
        Some(tool.into())
    }

    fn as_text(&self) -> Option<&str> {
        (self.arguments.is_none() && self.schema.is_none()).then_some(&self.tool)
    }
}
