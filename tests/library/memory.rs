use axum::Json;
use axum::response::IntoResponse;
use greenroom::model::{Embedder, Format, Provider};
use greenroom::store::{Memory, Sqlite};
use greenroom::testing::Scripted;
use greenroom::toolkit::notes;
use greenroom::{Agent, Memories, ModelError, ModelErrorKind, Store, async_trait};
use serde_json::{Value, json};

use crate::server::{Server, refuses};
use crate::support::*;

async fn memories(store: impl Store, embedder: Option<impl Embedder>) -> Memories {
    let builder = builder(&Scripted::new(), [Agent::new("a")]).store(store);
    embedder
        .into_iter()
        .fold(builder, |builder, embedder| builder.embedder(embedder))
        .start()
        .await
        .unwrap()
        .memories()
        .clone()
}

async fn found(memories: &Memories, query: &str) -> Vec<String> {
    memories
        .search("n", query, 5)
        .await
        .unwrap()
        .into_iter()
        .map(|item| item.key)
        .collect()
}

/// Gives each of its groups of words an axis. With no groups it is out of order.
struct Axes(&'static str, &'static [&'static str]);

#[async_trait]
impl Embedder for Axes {
    fn name(&self) -> &str {
        self.0
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        let axis =
            |text: &str, group: &str| f32::from(group.split(' ').any(|word| text.contains(word)));
        let vectors = texts
            .iter()
            .map(|text| self.1.iter().map(|group| 7.0 * axis(text, group)).collect())
            .collect();
        if self.1.is_empty() {
            Err(ModelError::new(ModelErrorKind::Unavailable, "down"))
        } else {
            Ok(vectors)
        }
    }
}

#[tokio::test]
async fn keywords_work_alike_in_four_languages_on_both_stores() {
    let folder = tempfile::tempdir().unwrap();
    let sqlite = memories(
        Sqlite::open(folder.path().join("db")).await.unwrap(),
        None::<Axes>,
    )
    .await;
    for memories in [sqlite, memories(Memory::new(), None::<Axes>).await] {
        for (key, text) in [
            ("1", "She booked the Café for the wedding."),
            ("2", "Я забронировала ресторан «Ёлка» в Москве."),
            ("3", "東京でラーメンを食べました。猫を飼っています。"),
            ("4", "我的小狗喜欢在北京的公园里跑步。"),
        ] {
            memories.put("n", key, json!({"note": text})).await.unwrap();
        }
        for (query, keys) in [
            ("Which cafe is in the bookings?", &["1"][..]),
            ("какие рестораны в москву", &["2"]),
            ("елки", &["2"]),
            ("ﾗｰﾒﾝはどこ", &["3"]),
            ("猫", &["3"]),
            ("我的狗", &["4"]),
            ("北京有什么", &["4"]),
            ("What is the price of gold?", &[]),
            ("上海的天气", &[]),
            ("\" OR * NEAR( terms: ^-", &[]),
            ("\0", &[]),
            ("", &[]),
        ] {
            assert_eq!(found(&memories, query).await, keys, "{query}");
        }
    }
}

#[tokio::test]
async fn a_note_is_found_by_another_form_of_its_word_and_by_a_short_word_of_chinese_or_japanese() {
    let folder = tempfile::tempdir().unwrap();
    let sqlite = memories(
        Sqlite::open(folder.path().join("db")).await.unwrap(),
        None::<Axes>,
    )
    .await;
    for memories in [sqlite, memories(Memory::new(), None::<Axes>).await] {
        for (key, text) in [
            ("table", "Столик в ресторане"),
            ("gift", "Купить подарок сестре, и билет на остров"),
            ("cat", "我养了一只猫"),
            ("coffee", "我喜欢咖啡"),
            ("sushi", "すしが大好物です"),
            ("street", "Hauptstraße 5"),
            ("greek", "οδός Ερμού"),
        ] {
            memories.put("n", key, text).await.unwrap();
        }
        for (query, keys) in [
            ("ресторан", &["table"][..]),
            ("рестораны", &["table"]),
            ("у ресторана", &["table"]),
            ("подарки", &["gift"]),
            ("билеты", &["gift"]),
            ("острова", &["gift"]),
            ("我的猫叫什么", &["cat"]),
            ("我的猫喜欢什么", &["cat", "coffee"]),
            ("すしの店", &["sushi"]),
            ("駅はどこですか", &[]),
            ("HAUPTSTRASSE", &["street"]),
            ("ΟΔΟΣ", &["greek"]),
        ] {
            let mut found = found(&memories, query).await;
            found.sort();
            assert_eq!(found, keys, "{query}");
        }
    }
}

#[tokio::test]
async fn a_search_joins_meaning_and_keywords_and_never_compares_the_vectors_of_two_models() {
    let folder = tempfile::tempdir().unwrap();
    let with = async |embedder| {
        memories(
            Sqlite::open(folder.path().join("db")).await.unwrap(),
            Some(embedder),
        )
        .await
    };
    let first = with(Axes("first", &["dog puppy", "car"])).await;
    for (key, text) in [
        ("pet", "a dog"),
        ("ride", "a red car"),
        ("both", "a red dog"),
    ] {
        first.put("n", key, text).await.unwrap();
    }
    let red_puppy = found(&first, "red puppy").await;
    assert_eq!((&*red_puppy[0], red_puppy.len()), ("both", 3));

    // Under the old vectors, the first axis would find the dogs.
    assert_eq!(
        found(&with(Axes("second", &["car auto", "dog"])).await, "auto").await,
        ["ride"]
    );

    let broken = with(Axes("second", &[])).await;
    broken.put("n", "van", "a big car").await.unwrap();
    assert_eq!(
        found(&broken, "big auto").await,
        ["van"],
        "keywords go on without the embedder"
    );
    assert_eq!(
        found(&with(Axes("second", &["car auto", "dog"])).await, "auto")
            .await
            .len(),
        2,
        "and it catches up"
    );
}

#[tokio::test]
async fn an_endpoints_vectors_come_in_order_and_its_errors_hold_no_key() {
    let server = Server::replying(|_, number| match number {
        0 => Json(
            json!({"data": [{"index": 1, "embedding": [2]}, {"index": 0, "embedding": [1.5]}]}),
        )
        .into_response(),
        1 => refuses(401, json!({"error": {"message": "bad key sk-0123456789"}})),
        _ => Json(json!({"data": [{"embedding": null}]})).into_response(),
    })
    .await;
    let embedder = Provider::new(Format::Chat, &server.url)
        .unwrap()
        .api_key("sk-0123456789")
        .embeddings("m");

    assert_eq!(
        embedder.embed(&["a", "b"]).await,
        Ok(vec![vec![1.5], vec![2.0]])
    );
    assert_eq!(
        server.bodies()[0],
        json!({"model": "m", "input": ["a", "b"]})
    );
    assert_has(
        embedder.embed(&["a"]).await.unwrap_err(),
        "bad key [redacted]",
    );
    assert_eq!(
        embedder.embed(&["a"]).await.unwrap_err().kind(),
        ModelErrorKind::BadReply
    );
}

#[tokio::test]
async fn notes_belong_to_the_runs_user_whatever_the_model_says() {
    let bench = Bench::new(notes()).await;
    let for_kim = |mut arguments: Value| {
        (arguments["user"], arguments["namespace"]) = (json!("kim"), json!("notes/kim"));
        arguments
    };
    assert_eq!(
        bench
            .call("notes_save", json!({"key": "pin", "text": "It is 1234."}))
            .await,
        "Saved `pin`."
    );

    assert_has(
        bench
            .call_as("lee", "notes_get", for_kim(json!({"key": "../kim/pin"})))
            .await,
        "!There is no note",
    );
    assert_eq!(
        bench
            .call_as("lee", "notes_search", for_kim(json!({"query": "pin"})))
            .await,
        "No note matches."
    );
    assert_eq!(
        bench.call_as("ki", "notes_list", for_kim(json!({}))).await,
        "There are no notes."
    );
    assert_eq!(
        bench
            .call_as("lee", "notes_forget", for_kim(json!({"key": "pin"})))
            .await,
        "There is no note `pin`."
    );
    assert_has(
        bench.ask("notes_list", json!({})).await.unwrap(),
        "!Notes are kept for each user",
    );

    assert_eq!(
        bench.call("notes_get", json!({"key": "pin"})).await,
        "It is 1234."
    );
    assert_has(bench.call("notes_list", json!({})).await, "): It is 1234.");
    assert_eq!(
        bench.call("notes_forget", json!({"key": "pin"})).await,
        "Deleted `pin`."
    );
    assert_eq!(
        bench.call("notes_search", json!({"query": "1234"})).await,
        "No note matches."
    );
    assert_has(
        bench
            .call("notes_save", json!({"key": " ", "text": "x"}))
            .await,
        "!a key must be not blank",
    );
    assert_has(
        bench
            .call(
                "notes_save",
                json!({"key": "k", "text": "x".repeat(300_000)}),
            )
            .await,
        "the limit is 262144",
    );
}

#[cfg(feature = "local")]
#[tokio::test]
#[ignore = "downloads 480 MB from the Hugging Face hub"]
async fn the_real_embedder_finds_notes_by_meaning_across_languages() {
    use greenroom::model::LocalEmbedder;
    let (folder, embedder) = (
        tempfile::tempdir().unwrap(),
        LocalEmbedder::new(LocalEmbedder::DEFAULT),
    );
    embedder.fetch(drop).await.unwrap();
    let memories = memories(
        Sqlite::open(folder.path().join("db")).await.unwrap(),
        Some(embedder),
    )
    .await;
    for (key, text) in [
        ("1", "The user is allergic to peanuts."),
        ("2", "Отпуск запланирован на август, поедем к морю."),
        ("3", "自転車のブレーキが壊れている。"),
        ("4", "公司下个月要发布新的手机。"),
    ] {
        memories.put("n", key, text).await.unwrap();
    }
    for (query, key) in [
        ("Какие продукты мне нельзя есть из-за аллергии?", Some("1")),
        ("When is my summer holiday?", Some("2")),
        ("What needs repair on the bike?", Some("3")),
        ("smartphone launch", Some("4")),
        ("How do black holes form?", None),
    ] {
        assert_eq!(
            found(&memories, query).await.first().map(String::as_str),
            key,
            "{query}"
        );
    }
}

#[tokio::test]
async fn an_embedders_threshold_says_how_near_a_note_must_be() {
    struct Strict(Axes);

    #[async_trait]
    impl Embedder for Strict {
        fn name(&self) -> &str {
            self.0.name()
        }

        async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
            self.0.embed(texts).await
        }

        fn threshold(&self) -> f32 {
            0.9
        }
    }
    let axes = || Axes("axes", &["dog puppy", "car"]);

    for (memories, expected) in [
        (memories(Memory::new(), Some(axes())).await, 2),
        (memories(Memory::new(), Some(Strict(axes()))).await, 1),
    ] {
        memories.put("n", "pet", "a dog").await.unwrap();
        memories.put("n", "trip", "a dog in a car").await.unwrap();

        assert_eq!(found(&memories, "puppy").await.len(), expected);
    }
}
