//! The short forms of a cases file: one item for a list, and a text for a table.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An item that may be written as a text.
pub(super) trait Item: Sized {
    /// What an error says that a list of them should be.
    const EXPECTED: &str = "a text, a table or a list of them";

    /// The item that `text` stands for, if a text can.
    fn from_text(_text: &str) -> Option<Self> {
        None
    }

    /// The text that stands for this item, if one does.
    fn as_text(&self) -> Option<&str> {
        None
    }
}

impl Item for String {
    const EXPECTED: &str = "a text or a list of texts";

    fn from_text(text: &str) -> Option<Self> {
        Some(text.into())
    }
}

/// A list that may be written as its only item. Serde's untagged enums could read that too, but
/// their errors say neither what is wrong nor where.
#[derive(Debug, Clone)]
pub(super) struct List<T>(pub(super) Vec<T>);

impl<T> List<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> std::ops::Deref for List<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> std::ops::DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<T, I: Into<T>> FromIterator<I> for List<T> {
    fn from_iter<Items: IntoIterator<Item = I>>(items: Items) -> Self {
        Self(items.into_iter().map(Into::into).collect())
    }
}

impl<'de, T: Item + Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

impl<T: Item + Serialize> Serialize for List<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Short))
    }
}

/// One item, as a text where that is enough.
struct Short<T>(T);

impl<'de, T: Item + Deserialize<'de>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let item = deserializer.deserialize_any(ItemVisitor(PhantomData))?;
        Ok(Self(item))
    }
}

impl<T: Item + Serialize> Serialize for Short<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_text() {
            Some(text) => serializer.serialize_str(text),
            None => self.0.serialize(serializer),
        }
    }
}

struct ItemVisitor<T>(PhantomData<T>);

impl<'de, T: Item + Deserialize<'de>> Visitor<'de> for ItemVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text).ok_or_else(|| E::custom(format_args!("expected {}", T::EXPECTED)))
    }

    fn visit_map<M: MapAccess<'de>>(self, table: M) -> Result<T, M::Error> {
        T::deserialize(MapAccessDeserializer::new(table))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Item + Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_unit<E: Error>(self) -> Result<List<T>, E> {
        Ok(List::default())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<List<T>, E> {
        Ok(List(vec![ItemVisitor(PhantomData).visit_str(text)?]))
    }

    fn visit_map<M: MapAccess<'de>>(self, table: M) -> Result<List<T>, M::Error> {
        Ok(List(vec![ItemVisitor(PhantomData).visit_map(table)?]))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<List<T>, S::Error> {
        let mut list = Vec::new();
        while let Some(Short(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(List(list))
    }
}
