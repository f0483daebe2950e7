//! Field types for replies, which deserialize from any JSON value.
//!
//! Servers omit fields, send null for them, and send one type in place of another. A reply has been
//! paid for by then, so a value that makes no sense for its field counts as absent. Unlike serde's
//! untagged enums, these types buffer nothing.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};

use super::value;

/// A field that should be a string. It borrows from the reply unless the string has escapes.
#[derive(Default)]
pub(super) enum Text<'a> {
    #[default]
    Absent,
    String(Cow<'a, str>),
    Number(Number),
    /// Any other value, written out as JSON.
    Json(String),
}

/// A field that should be a whole number. It may also be a float, or a number in a string.
#[derive(Default, Clone, Copy)]
pub(super) struct Count(pub(super) Option<u64>);

/// A field that should be an object. If it is not, it dereferences to a `T` with no field set.
#[derive(Default)]
pub(super) struct Object<T> {
    fields: T,
    is_present: bool,
}

/// An [`Object`] on the heap. Deserializing copies a struct at each level that holds it, so large
/// and rare ones would cost every event of a stream more than the allocation does.
pub(super) struct Boxed<T>(Option<Box<T>>);

/// A field that should be an array. A single value stands for an array of that value.
#[derive(Default)]
pub(super) enum List<T> {
    #[default]
    Absent,
    One(T),
    Array(Vec<T>),
}

/// The first item of a [`List`], without an allocation.
#[derive(Default)]
pub(super) struct First<T>(pub(super) T);

impl Text<'_> {
    /// The value, if it is a string.
    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The value, if it is a string and not empty.
    pub(super) fn non_empty(&self) -> Option<&str> {
        self.as_str().filter(|text| !text.is_empty())
    }

    /// A string as it is, nothing if the value is absent, and any other value as JSON.
    pub(super) fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Absent => "".into(),
            Self::String(text) => text.as_ref().into(),
            Self::Number(number) => number.to_string().into(),
            Self::Json(json) => json.into(),
        }
    }
}

impl Count {
    /// Overwrites `total` if there is a count. Some servers send running totals, so the last wins.
    pub(super) fn update(self, total: &mut Option<u64>) {
        *total = self.0.or(*total);
    }
}

impl<T> Object<T> {
    pub(super) fn is_present(&self) -> bool {
        self.is_present
    }

    pub(super) fn into_inner(self) -> T {
        self.fields
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fields
    }
}

impl<T> Default for Boxed<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Boxed<T> {
    pub(super) fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }
}

impl<T> List<T> {
    pub(super) fn into_vec(self) -> Vec<T> {
        match self {
            Self::Absent => Vec::new(),
            Self::One(item) => vec![item],
            Self::Array(items) => items,
        }
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Absent => &[],
            Self::One(item) => std::slice::from_ref(item),
            Self::Array(items) => items,
        }
    }
}

/// How a type is made from each kind of JSON value. Null, and any kind whose method is not
/// overridden, give the default.
pub(super) trait Lenient<'de>: Default {
    fn from_string(_text: Cow<'de, str>) -> Self {
        Self::default()
    }

    /// From a number or a boolean.
    fn from_scalar(_scalar: Value) -> Self {
        Self::default()
    }

    fn from_array<A: SeqAccess<'de>>(items: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(items)?;
        Ok(Self::default())
    }

    fn from_object<A: MapAccess<'de>>(fields: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(fields)?;
        Ok(Self::default())
    }
}

impl<'de: 'a, 'a> Lenient<'de> for Text<'a> {
    fn from_string(text: Cow<'de, str>) -> Self {
        Self::String(text)
    }

    fn from_scalar(scalar: Value) -> Self {
        match scalar {
            Value::Number(number) => Self::Number(number),
            other => Self::Json(other.to_string()),
        }
    }

    fn from_array<A: SeqAccess<'de>>(items: A) -> Result<Self, A::Error> {
        Ok(Self::Json(Value::from_array(items)?.to_string()))
    }

    fn from_object<A: MapAccess<'de>>(fields: A) -> Result<Self, A::Error> {
        Ok(Self::Json(Value::from_object(fields)?.to_string()))
    }
}

impl<'de> Lenient<'de> for Count {
    fn from_string(text: Cow<'de, str>) -> Self {
        Self(value::count(&text.into()))
    }

    fn from_scalar(scalar: Value) -> Self {
        Self(value::count(&scalar))
    }
}

impl<'de, T: Deserialize<'de> + Default> Lenient<'de> for Object<T> {
    fn from_object<A: MapAccess<'de>>(fields: A) -> Result<Self, A::Error> {
        Ok(Self {
            fields: T::deserialize(MapAccessDeserializer::new(fields))?,
            is_present: true,
        })
    }
}

impl<'de, T: Deserialize<'de>> Lenient<'de> for Boxed<T> {
    fn from_object<A: MapAccess<'de>>(fields: A) -> Result<Self, A::Error> {
        let fields = Box::deserialize(MapAccessDeserializer::new(fields))?;
        Ok(Self(Some(fields)))
    }
}

impl<'de, T: Lenient<'de> + Deserialize<'de>> Lenient<'de> for List<T> {
    fn from_string(text: Cow<'de, str>) -> Self {
        Self::One(T::from_string(text))
    }

    fn from_scalar(scalar: Value) -> Self {
        Self::One(T::from_scalar(scalar))
    }

    fn from_array<A: SeqAccess<'de>>(items: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Self::Array)
    }

    fn from_object<A: MapAccess<'de>>(fields: A) -> Result<Self, A::Error> {
        T::from_object(fields).map(Self::One)
    }
}

impl<'de, T: Deserialize<'de> + Default> Lenient<'de> for First<Object<T>> {
    fn from_array<A: SeqAccess<'de>>(mut items: A) -> Result<Self, A::Error> {
        let Some(first) = items.next_element()? else {
            return Ok(Self::default());
        };
        IgnoredAny.visit_seq(items)?;
        Ok(Self(first))
    }

    fn from_object<A: MapAccess<'de>>(fields: A) -> Result<Self, A::Error> {
        Object::from_object(fields).map(Self)
    }
}

impl<'de> Lenient<'de> for Value {
    fn from_string(text: Cow<'de, str>) -> Self {
        text.into()
    }

    fn from_scalar(scalar: Value) -> Self {
        scalar
    }

    fn from_array<A: SeqAccess<'de>>(items: A) -> Result<Self, A::Error> {
        Self::deserialize(SeqAccessDeserializer::new(items))
    }

    fn from_object<A: MapAccess<'de>>(fields: A) -> Result<Self, A::Error> {
        Self::deserialize(MapAccessDeserializer::new(fields))
    }
}

/// The body of `Deserialize::deserialize` for a [`Lenient`] type.
pub(super) fn deserialize<'de, T: Lenient<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserializer.deserialize_any(LenientVisitor(PhantomData))
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Boxed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

impl<'de, T: Lenient<'de> + Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for First<Object<T>> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

struct LenientVisitor<T>(PhantomData<T>);

impl<'de, T: Lenient<'de>> Visitor<'de> for LenientVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<T, E> {
        Ok(T::from_scalar(flag.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(T::from_scalar(number.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<T, E> {
        Ok(T::from_scalar(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<T, E> {
        Ok(T::from_scalar(number.into()))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<T, E> {
        Ok(T::from_string(Cow::Borrowed(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(T::from_string(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
        T::from_array(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
        T::from_object(fields)
    }
}
