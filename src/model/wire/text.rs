//! A text in a request. To escape it for JSON is most of what a long request costs, so that is done
//! once.

use std::borrow::Cow;
use std::ops::{AddAssign, Deref};

use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

/// A shorter text is escaped as quickly as it is looked up.
const SHORTEST_KEPT: usize = 128;

#[derive(Default, Clone)]
pub(super) struct Text<'a> {
    plain: Cow<'a, str>,
    /// What it serializes as: a JSON string, or the object that a call's arguments spell.
    json: Option<&'a RawValue>,
}

impl<'a> Text<'a> {
    pub(super) fn new(plain: &'a str, json: Option<&'a RawValue>) -> Self {
        Self {
            plain: plain.into(),
            json,
        }
    }

    pub(super) fn to_mut(&mut self) -> &mut String {
        self.json = None;
        self.plain.to_mut()
    }
}

pub(super) fn is_worth_keeping(text: &str) -> bool {
    text.len() >= SHORTEST_KEPT
}

pub(super) fn to_raw(part: &(impl Serialize + ?Sized)) -> Box<RawValue> {
    to_raw_value(part).expect("every key in a request is a string")
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.json {
            Some(json) => json.serialize(serializer),
            None => self.plain.serialize(serializer),
        }
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.plain
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(plain: &'a str) -> Self {
        Self::new(plain, None)
    }
}

impl From<String> for Text<'_> {
    fn from(plain: String) -> Self {
        Self {
            plain: plain.into(),
            json: None,
        }
    }
}

impl AddAssign for Text<'_> {
    fn add_assign(&mut self, more: Self) {
        if self.is_empty() {
            *self = more;
        } else {
            self.to_mut().push_str(&more);
        }
    }
}
