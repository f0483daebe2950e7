//! A view of a JSON value that counts the validator's work on it, and stops the validator at a
//! budget.
//!
//! What a check costs depends on the value as well as the schema: a recursive union can double the
//! work at each level of the value. The validator has no limit of its own, but it reads the value
//! through these types at every step.

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp, unique};
use serde_json::{Map, Number, Value};

use super::shape::values_in;

/// Steps cannot tell how long a pattern backtracks, so matching has a time limit too.
const MAX_MATCHING_TIME: Duration = Duration::from_secs(5);
/// This many bytes of text take one step to read.
pub(super) const BYTES_PER_STEP: usize = 64;

/// What one pass of the validator may use, and what each thing costs.
#[derive(Clone, Copy, Default)]
pub(super) struct Budget {
    pub(super) steps: usize,
    /// The steps for each item or field that the validator enters, for the rules that it applies
    /// without a look.
    pub(super) per_part: usize,
    /// The steps for each error that it builds, which stand for that error's memory.
    pub(super) per_error: usize,
    /// How many times as long a text takes to match as to read.
    pub(super) pattern_width: usize,
    /// How deep into the value it may go before the stack is at risk.
    pub(super) depth: usize,
}

/// The validator was stopped.
pub(super) struct OverBudget;

thread_local! {
    /// What is left for the pass on this thread. The validator makes nodes of its own, so they
    /// cannot carry it.
    static BUDGET: Cell<Budget> = Cell::default();
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

impl Budget {
    pub(super) fn run<'a, T>(
        self,
        value: &'a Value,
        pass: impl FnOnce(Part<'a>) -> T,
    ) -> Result<T, OverBudget> {
        BUDGET.set(self);
        DEADLINE.set((self.pattern_width > 0).then(|| Instant::now() + MAX_MATCHING_TIME));
        match catch_unwind(AssertUnwindSafe(|| pass(Part::root(value)))) {
            Ok(result) => Ok(result),
            Err(payload) if payload.is::<OverBudget>() => Err(OverBudget),
            Err(panic) => resume_unwind(panic),
        }
    }
}

/// Unwinding is the only way out of the validator. Unlike a panic, this prints nothing.
fn stop() {
    if cfg!(panic = "unwind") {
        resume_unwind(Box::new(OverBudget));
    }
}

fn spend(steps: usize) {
    let budget = BUDGET.get();
    match budget.steps.checked_sub(steps) {
        Some(steps) => BUDGET.set(Budget { steps, ..budget }),
        None => stop(),
    }
}

/// Pays for a text that may be matched against a pattern.
fn spend_on_text(text: &str) {
    spend(1 + text.len().saturating_mul(1 + BUDGET.get().pattern_width) / BYTES_PER_STEP);
    if DEADLINE
        .get()
        .is_some_and(|deadline| Instant::now() > deadline)
    {
        stop();
    }
}

/// The steps that it takes to read all of `value`.
pub(super) fn weight(value: &Value) -> usize {
    let own = |value: &Value| match value {
        Value::String(text) => 1 + text.len() / BYTES_PER_STEP,
        Value::Object(fields) => {
            1 + fields
                .keys()
                .map(|name| name.len() / BYTES_PER_STEP)
                .sum::<usize>()
        }
        _ => 1,
    };
    values_in(value).map(own).sum()
}

/// Names this view for the validator.
pub(super) struct Metered;

impl Json for Metered {
    type Node<'a> = Part<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const KEYS_PER_LOOKUP: usize = SerdeJson::KEYS_PER_LOOKUP;
    const SORTED_MEMBERS: bool = SerdeJson::SORTED_MEMBERS;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), string: &str, check: impl FnOnce(Part<'_>) -> T) -> T {
        check(Part::root(&Value::from(string)))
    }
}

/// A value, an object or an array, and where it lies in the whole.
pub(super) struct Located<'a, T> {
    inner: &'a T,
    place: Place,
}

pub(super) type Part<'a> = Located<'a, Value>;

#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    /// The length of its path, which each error holds a copy of.
    path_bytes: usize,
}

impl Place {
    fn enter<'a>(self, name: &str, value: &'a Value) -> Part<'a> {
        let budget = BUDGET.get();
        spend(budget.per_part);
        if self.depth >= budget.depth {
            stop();
        }
        Part {
            inner: value,
            place: Self {
                depth: self.depth + 1,
                path_bytes: self.path_bytes + name.len() + 1,
            },
        }
    }
}

impl<'a> Part<'a> {
    fn root(value: &'a Value) -> Self {
        Self {
            inner: value,
            place: Place::default(),
        }
    }

    fn look(&self) -> &'a Value {
        spend(1);
        self.inner
    }
}

impl Clone for Part<'_> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner,
            place: self.place,
        }
    }
}

impl<'a> Node<'a, Metered> for Part<'a> {
    type Object = Located<'a, Map<String, Value>>;
    type Array = Located<'a, Vec<Value>>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        Some(Located {
            inner: self.look().as_object()?,
            place: self.place,
        })
    }

    fn as_array(&self) -> Option<Self::Array> {
        Some(Located {
            inner: self.look().as_array()?,
            place: self.place,
        })
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        spend_on_text(text);
        Some(text.into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn string_length(&self) -> Option<u64> {
        let text = self.look().as_str()?;
        spend(text.len() / BYTES_PER_STEP);
        Some(text.chars().count() as u64)
    }

    fn equals_value(&self, expected: &Value) -> bool {
        spend(weight(expected));
        cmp::equal(self.inner, expected)
    }

    /// The validator asks for this to put it in an error.
    fn to_value(&self) -> Cow<'a, Value> {
        spend(BUDGET.get().per_error + self.place.path_bytes);
        Cow::Borrowed(self.inner)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.look())
    }
}

impl<'a> Object<'a, Metered> for Located<'a, Map<String, Value>> {
    type Node = Part<'a>;
    type MemberName = &'a str;
    type MembersIter = Box<dyn Iterator<Item = (&'a str, Part<'a>)> + 'a>;

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn get(&self, name: &String) -> Option<Part<'a>> {
        spend(1);
        Some(self.place.enter(name, self.inner.get(name)?))
    }

    fn members(&self) -> Self::MembersIter {
        let place = self.place;
        Box::new(self.inner.iter().map(move |(name, value)| {
            spend_on_text(name);
            (name.as_str(), place.enter(name, value))
        }))
    }
}

impl<'a> Array<'a, Metered> for Located<'a, Vec<Value>> {
    type Node = Part<'a>;
    type ElementsIter = Box<dyn Iterator<Item = Part<'a>> + 'a>;

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        let place = self.place;
        Box::new(self.inner.iter().map(move |item| place.enter("", item)))
    }

    fn is_unique(&self) -> bool {
        spend(self.inner.iter().map(weight).sum());
        unique::is_unique(self.inner)
    }
}
