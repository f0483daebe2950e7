//! The sealed values behind the placeholders that a screen writes in place of personal data.

use std::collections::BTreeMap;

const MAX_PLACEHOLDER_BYTES: usize = 96;

/// Sealed values by placeholder. A vault travels with a thread's state, but is never shown.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Vault(BTreeMap<String, String>);

/// A short name in angle brackets that was found in a text.
pub(crate) struct Placeholder<'a> {
    /// The byte offset of the opening bracket.
    pub(crate) start: usize,
    /// The name with its brackets.
    pub(crate) text: &'a str,
    /// `None` if the vault has no value for it.
    pub(crate) sealed: Option<&'a str>,
}

impl Vault {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains(&self, placeholder: &str) -> bool {
        self.0.contains_key(placeholder)
    }

    pub(crate) fn insert(&mut self, placeholder: String, sealed: String) {
        self.0.insert(placeholder, sealed);
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// Each placeholder with its sealed value.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(placeholder, sealed)| (placeholder.as_str(), sealed.as_str()))
    }

    /// Everything in `text` that has the form of a placeholder.
    pub(crate) fn placeholders<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = Placeholder<'a>> {
        text.match_indices('<').filter_map(|(start, _)| {
            let window = &text[start..text.floor_char_boundary(start + MAX_PLACEHOLDER_BYTES)];
            let candidate = &window[..=window.find('>')?];
            is_placeholder(candidate).then(|| Placeholder {
                start,
                text: candidate,
                sealed: self.0.get(candidate).map(String::as_str),
            })
        })
    }

    /// Finds one of this vault's placeholders in `text`, with or without its brackets.
    pub(crate) fn find_name<'a>(&'a self, text: &'a str) -> Option<&'a str> {
        if let Some(found) = self.placeholders(text).find(|found| found.sealed.is_some()) {
            return Some(found.text);
        }
        // Without an underscore, a name could be an ordinary word.
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .find(|word| word.contains('_') && self.contains(&format!("<{word}>")))
    }

    /// The entries whose placeholders occur in `text`.
    pub(crate) fn subset_for(&self, text: &str) -> Self {
        let entries = self
            .placeholders(text)
            .filter_map(|found| Some((found.text.to_owned(), found.sealed?.to_owned())));
        Self(entries.collect())
    }
}

/// Whether `text` is a short name in angle brackets.
pub(crate) fn is_placeholder(text: &str) -> bool {
    let name = text
        .strip_prefix('<')
        .and_then(|rest| rest.strip_suffix('>'));
    text.len() <= MAX_PLACEHOLDER_BYTES && name.is_some_and(|name| !name.contains(['<', '>']))
}
