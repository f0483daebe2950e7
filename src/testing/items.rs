//! The tests that every long-term memory passes.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::StoreError;
use crate::store::{Item, ItemStore, Vector};

fn item(key: &str, text: &str) -> Item {
    Item::new(
        key.into(),
        json!({"text": text}),
        SystemTime::UNIX_EPOCH + Duration::from_micros(1_000_000_007),
    )
}

fn terms(text: &str) -> Vec<String> {
    text.split(' ').map(Into::into).collect()
}

fn vector(space: &str, values: [f32; 2]) -> Vector {
    Vector {
        space: space.into(),
        values: values.into(),
    }
}

fn keys(items: impl IntoIterator<Item = Item>) -> Vec<String> {
    items.into_iter().map(|item| item.key).collect()
}

pub(super) async fn check(items: &dyn ItemStore) -> Result<(), StoreError> {
    let own = "n \"1\" OR *";
    let other = "n \"1\"";
    for (key, text, values) in [
        ("b", "red fox", [1.0, 0.0]),
        ("a", "red 猫", [0.6, 0.8]),
        ("c", "old", [0.0, 1.0]),
    ] {
        items
            .put(own, item(key, text), terms(text), Some(vector("s", values)))
            .await?;
    }
    items
        .put(
            other,
            item("a", "red fox \0"),
            terms("red fox"),
            Some(vector("s", [1.0, 0.0])),
        )
        .await?;
    items.put(own, item("c", "new"), terms("new"), None).await?;

    assert_eq!(items.get(other, "a").await?, Some(item("a", "red fox \0")));
    assert_eq!(items.get(other, "b").await?, None, "namespaces are apart");
    assert_eq!(keys(items.list(own, "", 2).await?), ["a", "b"]);
    assert_eq!(
        items.list(own, "b", usize::MAX).await?,
        [item("c", "new")],
        "a put replaces"
    );

    assert_eq!(
        keys(items.matching(own, terms("red fox and"), 9).await?),
        ["b", "a"],
        "more terms make a better match"
    );
    assert_eq!(keys(items.matching(own, terms("猫"), 9).await?), ["a"]);
    assert_eq!(items.matching(own, terms("red"), 1).await?.len(), 1);
    assert_eq!(
        items.matching(own, terms("old"), 9).await?,
        [],
        "a put replaces the terms"
    );
    assert_eq!(items.matching(own, Vec::new(), 9).await?, []);

    let near = items.nearest(own, vector("s", [0.0, 1.0]), 9).await?;
    assert!((near[0].1 - 0.8).abs() < 1e-4, "similarity is the cosine");
    assert_eq!(
        keys(near.into_iter().map(|(item, _)| item)),
        ["a", "b"],
        "a put replaces the vector"
    );
    assert_eq!(
        items.nearest(own, vector("t", [0.0, 1.0]), 9).await?,
        [],
        "spaces are apart"
    );
    assert_eq!(keys(items.outside(own, "s", 9).await?), ["c"]);
    items
        .set_vector(own, item("c", "old"), vector("t", [0.0, 1.0]))
        .await?;
    items
        .set_vector(own, item("b", "red fox"), vector("t", [0.0, 1.0]))
        .await?;
    let mut outside = keys(items.outside(own, "t", 9).await?);
    outside.sort();
    assert_eq!(outside, ["a", "c"], "a vector of an old value is not kept");

    assert_eq!(
        [items.remove(own, "a").await?, items.remove(own, "a").await?],
        [true, false]
    );
    assert_eq!(keys(items.matching(own, terms("red"), 9).await?), ["b"]);
    assert_eq!(keys(items.matching(other, terms("red"), 9).await?), ["a"]);
    Ok(())
}
