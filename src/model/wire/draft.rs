//! The JSON of a request while it is put together. It borrows what a `Value` would copy: every
//! name, message and schema.

use std::borrow::Cow;
use std::ops::Index;

use serde::{Serialize, Serializer};
use serde_json::Value;

#[derive(Clone, Default)]
pub(super) enum Draft<'a> {
    #[default]
    Null,
    Text(Cow<'a, str>),
    List(Vec<Self>),
    /// Its fields go out in this order.
    Object(Vec<(&'static str, Self)>),
    Json(Cow<'a, Value>),
}

/// An object of these fields, without those that are null.
macro_rules! draft {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::model::wire::draft::Draft::object([$(($name, $value.into())),*])
    };
}
pub(super) use draft;

impl Draft<'_> {
    pub(super) fn object<const N: usize>(fields: [(&'static str, Self); N]) -> Self {
        let mut fields = Vec::from(fields);
        fields.retain(|(_, value)| !value.is_null());
        Self::Object(fields)
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// Sets a field of an object, even to null.
    pub(super) fn insert(&mut self, name: &'static str, value: impl Into<Self>) {
        let Self::Object(fields) = self else { return };
        match fields.iter_mut().find(|(own, _)| *own == name) {
            Some((_, field)) => *field = value.into(),
            None => fields.push((name, value.into())),
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(1000);
        serde_json::to_writer(&mut bytes, self).map_or_else(|_| Vec::new(), |()| bytes)
    }
}

impl Index<&str> for Draft<'_> {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        let Self::Object(fields) = self else {
            return &Self::Null;
        };
        fields
            .iter()
            .find(|(own, _)| *own == name)
            .map_or(&Self::Null, |(_, field)| field)
    }
}

impl Serialize for Draft<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => items.serialize(serializer),
            Self::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, value)| (name, value)))
            }
            Self::Json(value) => value.serialize(serializer),
        }
    }
}

macro_rules! conversions {
    ($($value:ident: $type:ty => $draft:expr;)*) => {$(
        impl<'a> From<$type> for Draft<'a> {
            fn from($value: $type) -> Self {
                $draft
            }
        }
    )*};
}

conversions! {
    text: &'a str => Self::Text(text.into());
    text: String => Self::Text(text.into());
    text: Cow<'a, str> => Self::Text(text);
    items: Vec<Draft<'a>> => Self::List(items);
    value: &'a Value => if value.is_null() { Self::Null } else { Self::Json(Cow::Borrowed(value)) };
    value: Value => if value.is_null() { Self::Null } else { Self::Json(Cow::Owned(value)) };
    flag: bool => Value::from(flag).into();
    number: u32 => Value::from(number).into();
    number: f64 => Value::from(number).into();
}

impl<T: Into<Self>> From<Option<T>> for Draft<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl FromIterator<Self> for Draft<'_> {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}
