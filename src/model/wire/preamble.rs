//! An agent's instructions and tools, which are serialized once for each model.

use std::sync::{Arc, Mutex, Weak};

use ahash::HashMap;
use serde_json::value::RawValue;

use super::text::{Text, is_worth_keeping, to_raw};
use crate::model::request::{Request, ToolSpec};
use crate::util::lock;

/// What precedes the messages of a request.
pub(super) struct Preamble<'a> {
    request: &'a Request,
    instructions: Option<Arc<RawValue>>,
    tools: Option<Arc<RawValue>>,
}

impl<'a> Preamble<'a> {
    pub(super) fn of(
        request: &'a Request,
        cache: &PreambleCache,
        declare: impl FnOnce(&[ToolSpec]) -> Box<RawValue>,
    ) -> Self {
        let instructions = is_worth_keeping(&request.instructions)
            .then(|| cache.instructions.get(&request.instructions, to_raw));
        let tools = (!request.tools.is_empty()).then(|| cache.tools.get(&request.tools, declare));
        Self {
            request,
            instructions,
            tools,
        }
    }

    pub(super) fn instructions(&self) -> Text<'_> {
        Text::new(&self.request.instructions, self.instructions.as_deref())
    }

    /// The instructions, unless they are blank.
    pub(super) fn system_prompt(&self) -> Option<Text<'_>> {
        Some(self.instructions()).filter(|text| !text.trim().is_empty())
    }

    /// The list of tools, unless it is empty.
    pub(super) fn tools(&self) -> Option<&RawValue> {
        self.tools.as_deref()
    }
}

/// It serves one format.
#[derive(Default)]
pub(crate) struct PreambleCache {
    instructions: Memo<str>,
    tools: Memo<[ToolSpec]>,
}

/// The JSON of shared values, by their addresses. The weak reference keeps an address from being
/// used again, and its value from being changed in place.
struct Memo<T: ?Sized>(Mutex<HashMap<usize, Entry<T>>>);

type Entry<T> = (Weak<T>, Arc<RawValue>);

impl<T: ?Sized> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: ?Sized> Memo<T> {
    fn get(&self, value: &Arc<T>, serialize: impl FnOnce(&T) -> Box<RawValue>) -> Arc<RawValue> {
        let address = Arc::as_ptr(value).addr();
        if let Some((_, json)) = lock(&self.0).get(&address) {
            return json.clone();
        }
        let json = Arc::from(serialize(value));
        let mut entries = lock(&self.0);
        if entries.len() == entries.capacity() {
            entries.retain(|_, (value, _)| value.strong_count() > 0);
            // Room for as many again, so that the next sweep is paid for.
            let live = entries.len();
            entries.reserve(live);
        }
        entries.insert(address, (Arc::downgrade(value), Arc::clone(&json)));
        json
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_serialized_once_and_forgotten_when_it_is_gone() {
        let memo = Memo::<str>::default();
        let lasting: Arc<str> = "lasting".into();
        memo.get(&lasting, to_raw);

        for number in 0..1000 {
            let passing: Arc<str> = number.to_string().into();
            assert_eq!(memo.get(&passing, to_raw).get(), format!("\"{number}\""));
        }

        assert_eq!(memo.get(&lasting, |_| unreachable!()).get(), "\"lasting\"");
        assert!(lock(&memo.0).len() < 16);
    }
}
