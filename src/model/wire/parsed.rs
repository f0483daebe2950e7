//! The JSON of a reply while it is read. It borrows from the bytes, where a `Value` would copy
//! every name and string.
//!
//! Looking up a field reads them all, so what outlives its event is kept as a `Value`.

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Parsed<'a> {
    Null,
    Bool(bool),
    Number(Number),
    String(Cow<'a, str>),
    Array(Vec<Self>),
    Object(Vec<(Cow<'a, str>, Self)>),
}

impl Parsed<'_> {
    pub(super) fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub(super) fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    pub(super) fn is_array(&self) -> bool {
        matches!(self, Self::Array(_))
    }

    pub(super) fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => number.clone().into(),
            Self::String(text) => (**text).into(),
            Self::Array(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(fields) => fields
                .iter()
                .map(|(name, value)| (&**name, value.to_value()))
                .collect(),
        }
    }
}

impl<'a> From<&'a Value> for Parsed<'a> {
    fn from(value: &'a Value) -> Self {
        Self::deserialize(value).unwrap_or(Self::Null)
    }
}

/// Null unless it is an object with that field. Of two, the last counts.
impl Index<&str> for Parsed<'_> {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        let Self::Object(fields) = self else {
            return &Self::Null;
        };
        fields
            .iter()
            .rfind(|(own, _)| own == name)
            .map_or(&Self::Null, |(_, field)| field)
    }
}

impl PartialEq<&str> for Parsed<'_> {
    fn eq(&self, text: &&str) -> bool {
        self.as_str() == Some(text)
    }
}

impl<'de> Deserialize<'de> for Parsed<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Reader;

macro_rules! scalars {
    ($($visit:ident($($value:ident: $type:ty)?) => $parsed:expr;)*) => {$(
        fn $visit<E>(self, $($value: $type)?) -> Result<Self::Value, E> {
            Ok($parsed)
        }
    )*};
}

impl<'de> Visitor<'de> for Reader {
    type Value = Parsed<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! {
        visit_unit() => Parsed::Null;
        visit_bool(flag: bool) => Parsed::Bool(flag);
        visit_u64(number: u64) => Parsed::Number(number.into());
        visit_i64(number: i64) => Parsed::Number(number.into());
        visit_f64(number: f64) => Number::from_f64(number).map_or(Parsed::Null, Parsed::Number);
        visit_borrowed_str(text: &'de str) => Parsed::String(text.into());
        visit_str(text: &str) => Parsed::String(text.to_owned().into());
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Parsed::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((Name(name), value)) = entries.next_entry()? {
            fields.push((name, value));
        }
        Ok(Parsed::Object(fields))
    }
}
