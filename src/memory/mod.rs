//! Long-term memory: JSON values by namespace and key, which outlive threads and are found by
//! keywords and by meaning.

use std::sync::Arc;
use std::time::SystemTime;

use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::Embedder;
use crate::state::storable;
use crate::store::terms::{self, text_of};
use crate::store::{Item, ItemStore, Vector};
use crate::{Error, ModelError, ModelErrorKind, Store};

const MAX_NAME_BYTES: usize = 512;
const MAX_VALUE_BYTES: usize = 256 << 10;
/// Small embedding models take little more. Keywords cover the rest.
const EMBEDDED_BYTES: usize = 1500;
/// How many vectors one search makes anew, and how many in one request.
const MAX_REEMBEDDED: usize = 256;
const BATCH: usize = 32;
/// Reciprocal rank fusion's constant: the larger, the less a first place counts against two
/// middling ones.
const RANK_OFFSET: f32 = 60.0;

/// The long-term memory of a runtime, which all its threads share. It is cheap to clone.
///
/// A change takes effect at once, whatever becomes of the call that made it.
///
/// ```
/// # async fn run(runtime: greenroom::Runtime) -> Result<(), greenroom::Error> {
/// runtime.memories().put("handbook", "refunds", "Refunds take five days.").await?;
/// let found = runtime.memories().search("handbook", "how long does a refund take", 3).await?;
/// assert_eq!(found[0].key, "refunds");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Memories {
    store: Arc<dyn Store>,
    embedder: Option<Arc<dyn Embedder>>,
}

impl Memories {
    pub(crate) fn of(store: Arc<dyn Store>, embedder: Option<Arc<dyn Embedder>>) -> Self {
        Self { store, embedder }
    }

    /// Keeps `value`, of up to 256 KiB, in place of any under `key`. If the embedder fails,
    /// keywords find it until a later search has embedded it.
    pub async fn put(
        &self,
        namespace: &str,
        key: &str,
        value: impl Serialize,
    ) -> Result<(), Error> {
        let items = self.items(namespace)?;
        check_name("key", key)?;
        let value = storable(value)
            .map_err(|fault| Error::Input(format!("the value cannot be kept: {fault}")))?;
        let bytes = value.to_string().len();
        if bytes > MAX_VALUE_BYTES {
            return Err(Error::Input(format!(
                "the value has {bytes} bytes, and the limit is {MAX_VALUE_BYTES}"
            )));
        }
        let item = Item::new(key.into(), value, SystemTime::now());
        let text = text_of(&item.key, &item.value);
        let vector = self.embed(&[&text]).await.pop();
        Ok(items
            .put(namespace, item, terms::of_text(&text), vector)
            .await?)
    }

    /// The value under `key`, or an error if it is not a `T`.
    pub async fn get<T: DeserializeOwned>(
        &self,
        namespace: &str,
        key: &str,
    ) -> Result<Option<T>, Error> {
        let wrong_type = |error| {
            Error::Input(format!(
                "the memory has another type under `{key}`: {error}"
            ))
        };
        let item = self.items(namespace)?.get(namespace, key).await?;
        item.map(|item| serde_json::from_value(item.value).map_err(wrong_type))
            .transpose()
    }

    /// Up to `limit` items whose keys sort after `after`, in that order. The empty string is before
    /// all keys.
    pub async fn list(
        &self,
        namespace: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Item>, Error> {
        Ok(self.items(namespace)?.list(namespace, after, limit).await?)
    }

    /// Returns whether there was a value to remove.
    pub async fn remove(&self, namespace: &str, key: &str) -> Result<bool, Error> {
        Ok(self.items(namespace)?.remove(namespace, key).await?)
    }

    /// Up to `limit` items whose key or strings share a word with `query` or are near it in
    /// meaning, the best first.
    ///
    /// Vectors of another embedding model are never compared. A search logs that it found some, and
    /// replaces up to 256.
    pub async fn search(
        &self,
        namespace: &str,
        query: &str,
        limit: usize,
    ) -> Result<Vec<Item>, Error> {
        let items = self.items(namespace)?;
        let candidates = limit.saturating_mul(4);
        let by_words = by_keywords(items, namespace, query, candidates).await?;
        let mut by_meaning = Vec::new();
        if let Some((embedder, vector)) =
            self.embedder.as_ref().zip(self.embed(&[query]).await.pop())
        {
            self.reembed(items, namespace, &vector.space).await?;
            let near = items
                .nearest(namespace, vector, candidates)
                .await?
                .into_iter();
            by_meaning.extend(
                near.filter(|(_, similarity)| *similarity >= embedder.threshold())
                    .map(|(item, _)| item),
            );
        }
        let mut fused = IndexMap::<String, (Item, f32)>::new();
        for (rank, item) in by_meaning
            .into_iter()
            .enumerate()
            .chain(by_words.into_iter().enumerate())
        {
            fused.entry(item.key.clone()).or_insert((item, 0.0)).1 +=
                1.0 / (RANK_OFFSET + rank as f32);
        }
        let best_first = fused.sorted_by(|_, (_, one), _, (_, other)| other.total_cmp(one));
        Ok(best_first.take(limit).map(|(_, (item, _))| item).collect())
    }

    /// Embeds items again whose vectors are missing or come from another model.
    async fn reembed(
        &self,
        items: &dyn ItemStore,
        namespace: &str,
        space: &str,
    ) -> Result<(), Error> {
        let stale = items.outside(namespace, space, MAX_REEMBEDDED).await?;
        if !stale.is_empty() {
            tracing::warn!(parent: None,
                count = stale.len(),
                space,
                "memories of another embedding model, or of none, are embedded anew"
            );
        }
        for batch in stale.chunks(BATCH) {
            let texts: Vec<_> = batch
                .iter()
                .map(|item| text_of(&item.key, &item.value))
                .collect();
            let vectors = self
                .embed(&texts.iter().map(String::as_str).collect::<Vec<_>>())
                .await;
            if vectors.is_empty() {
                break;
            }
            let writes = batch
                .iter()
                .zip(vectors)
                .map(|(item, vector)| items.set_vector(namespace, item.clone(), vector));
            futures::future::try_join_all(writes).await?;
        }
        Ok(())
    }

    /// A vector for each text, or none: memory goes on by keywords while its embedder fails.
    async fn embed(&self, texts: &[&str]) -> Vec<Vector> {
        let Some(embedder) = self
            .embedder
            .as_ref()
            .filter(|_| texts.iter().all(|text| !text.trim().is_empty()))
        else {
            return Vec::new();
        };
        let texts: Vec<_> = texts
            .iter()
            .map(|text| &text[..text.floor_char_boundary(EMBEDDED_BYTES)])
            .collect();
        let vectors = embedder.embed(&texts).await.and_then(|vectors| {
            let units: Option<Vec<_>> = vectors
                .into_iter()
                .map(|values| unit(embedder.name(), values))
                .collect();
            let unusable = || {
                ModelError::new(
                    ModelErrorKind::BadReply,
                    "it gave no usable vector for each text",
                )
            };
            units
                .filter(|units| units.len() == texts.len())
                .ok_or_else(unusable)
        });
        vectors.unwrap_or_else(|error| {
            tracing::warn!(
                parent: None,
                embedder = embedder.name(),
                %error,
                "the embedder failed, so memory is searched by keywords"
            );
            Vec::new()
        })
    }

    fn items(&self, namespace: &str) -> Result<&dyn ItemStore, Error> {
        check_name("namespace", namespace)?;
        self.store
            .items()
            .ok_or_else(|| Error::Config("the runtime's store has no long-term memory".into()))
    }
}

impl std::fmt::Debug for Memories {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let embedder = self.embedder.as_ref().map(|embedder| embedder.name());
        f.debug_struct("Memories")
            .field("embedder", &embedder)
            .finish_non_exhaustive()
    }
}

/// Where a user's notes are kept.
pub(crate) fn notes_namespace(user: &str) -> String {
    format!("notes/{user}")
}

/// A Han character is a word by itself or half of one. It is taken for a half if an item has it
/// with the same neighbour as the query, and otherwise it is searched for alone too.
async fn by_keywords(
    items: &dyn ItemStore,
    namespace: &str,
    query: &str,
    limit: usize,
) -> Result<Vec<Item>, Error> {
    let mut terms = terms::of_query(query);
    let found = items.matching(namespace, terms.clone(), limit).await?;
    let characters = terms::lone_characters(
        &terms,
        found.iter().map(|item| text_of(&item.key, &item.value)),
    );
    if characters.is_empty() {
        return Ok(found);
    }
    terms.extend(characters);
    Ok(items.matching(namespace, terms, limit).await?)
}

fn check_name(kind: &str, name: &str) -> Result<(), Error> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let rule = format!(
            "not blank, at most {MAX_NAME_BYTES} bytes long and free of control characters"
        );
        return Err(Error::Input(format!("a {kind} must be {rule}")));
    }
    Ok(())
}

/// `values` scaled to length 1. `None` if they have no direction.
fn unit(model: &str, mut values: Vec<f32>) -> Option<Vector> {
    let length = Some(values.iter().map(|value| value * value).sum::<f32>().sqrt())
        .filter(|length| length.is_normal())?;
    for value in &mut values {
        *value /= length;
    }
    Some(Vector {
        space: format!("{model}/{}", values.len()).into(),
        values,
    })
}
