//! Schemas and values that would take without end to compile or to check.

use greenroom::store::Sqlite;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Error, Limits, Tool, ToolError};
use serde_json::{Map, Value, json};

use crate::support::*;

/// `levels` definitions, each of which `level` makes from a reference to the next. The last is an
/// integer.
fn chained(levels: usize, level: impl Fn(Value) -> Value) -> Value {
    let reference = |number: usize| json!({"$ref": format!("#/$defs/d{number}")});
    let mut definitions: Map<_, _> = (0..levels)
        .map(|n| (format!("d{n}"), level(reference(n + 1))))
        .collect();
    definitions.insert(format!("d{levels}"), json!({"type": "integer"}));
    json!({"$ref": "#/$defs/d0", "$defs": definitions})
}

fn doubling(levels: usize) -> Value {
    chained(levels, |next| json!({"anyOf": [next, next]}))
}

fn nested(levels: usize, innermost: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..levels).fold(innermost, |inner, _| wrap(inner))
}

/// What a run with this schema makes of this answer.
async fn check(schema: Value, answer: &Value) -> Result<(), Error> {
    let model = Scripted::new().always("a", answer.to_string().as_str());
    let runtime = builder(&model, [Agent::new("a")])
        .limits(Limits::default().output_retries(0))
        .start()
        .await
        .unwrap();
    runtime.ask("Go.").output_schema(schema).await.map(drop)
}

#[tokio::test]
async fn a_schema_that_cannot_be_checked_quickly_is_refused_before_any_model_call() {
    let by_anchor: Map<_, _> = (0..30)
        .map(|n| {
            let next = json!({"$ref": format!("#a{}", n + 1)});
            (
                format!("d{n}"),
                json!({"$anchor": format!("a{n}"), "allOf": [next, next]}),
            )
        })
        .chain([("last".to_owned(), json!({"$anchor": "a30"}))])
        .collect();
    let mut embedded = doubling(30);
    embedded["$id"] = "urn:inner".into();
    let patterns: Vec<_> = (0..600)
        .map(|n| json!({"pattern": format!("^{n}+$")}))
        .collect();

    for (schema, fault) in [
        (doubling(30), "references multiply"),
        (
            json!({"$ref": "#a0", "$defs": by_anchor}),
            "references multiply",
        ),
        (
            json!({"properties": {"a": embedded}}),
            "references multiply",
        ),
        (chained(1000, |next| next), "nest more than 64 deep"),
        (
            json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}),
            "form a cycle",
        ),
        (
            json!({"description": "x".repeat(2 << 20)}),
            "the limit is 1048576",
        ),
        (
            json!({"enum": (0..60_000).collect::<Vec<_>>()}),
            "more than 50000 values",
        ),
        (
            chained(5000, |next| json!({"items": next})),
            "more than 4096 definitions",
        ),
        (
            json!({"properties": {"k".repeat(100_000): {"anyOf": vec![true; 1000]}}}),
            "names and ids are so long",
        ),
        (
            json!({"$id": format!("urn:{}", "k".repeat(100_000)), "anyOf": vec![true; 1000]}),
            "names and ids are so long",
        ),
        (
            json!({"pattern": format!("(?i){}", r"\p{Any}".repeat(1000))}),
            "that ignore case",
        ),
        (json!({"anyOf": patterns}), "more than 512 patterns"),
        (
            json!({"pattern": "((a{1000}){1000}){1000}"}),
            "its schema is invalid",
        ),
        (
            json!({"$dynamicAnchor": "a", "items": {"$dynamicAnchor": "b"}}),
            "more than one dynamic anchor",
        ),
        (json!({"$ref": "other.json"}), "other.json"),
    ] {
        let error = check(schema, &json!(1)).await.unwrap_err();
        assert!(
            matches!(&error, Error::Input(text) if text.contains(fault)),
            "expected {fault:?} in {error}"
        );
    }
}

#[tokio::test]
async fn a_tool_with_such_a_schema_is_refused_at_the_start() {
    let schema = json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": doubling(30)["$defs"]});
    let tool = Tool::with_schema("work", "Works.", schema, async |_, _| {
        Ok::<_, ToolError>("Done.")
    });

    let refusal = builder(&Scripted::new(), [Agent::new("a").tool(tool)])
        .start()
        .await
        .unwrap_err();

    assert_has(refusal, "references multiply");
}

#[tokio::test]
async fn a_value_that_multiplies_the_work_of_a_small_schema_is_turned_down() {
    let list = json!({"type": "array", "items": {"$ref": "#"}});
    let deep = nested(60, json!("x"), |inner| json!([inner]));
    let each_item = json!({"items": {"$ref": "#/$defs/d0"}, "$defs": doubling(12)["$defs"]});
    let mut long_chain = chained(
        30,
        |next| json!({"anyOf": [next], "unevaluatedItems": false}),
    );
    long_chain["$defs"]["d30"] = list.clone();

    for (schema, value) in [
        (json!({"anyOf": [list, list]}), deep.clone()),
        (
            json!({"oneOf": [list, list], "unevaluatedItems": false}),
            deep.clone(),
        ),
        (long_chain.clone(), deep),
        (long_chain, nested(8, json!("x"), |inner| json!([inner]))),
        (each_item, json!(vec!["x"; 10_000])),
        (
            json!({"items": {"enum": (0..40_000).collect::<Vec<_>>()}}),
            json!(vec![-1; 20_000]),
        ),
        (
            nested(
                30,
                json!(false),
                |inner| json!({"allOf": [inner], "unevaluatedProperties": false}),
            ),
            json!({"a": 1}),
        ),
        (
            json!({"pattern": "^[ab]*a[ab]{20000}c"}),
            json!("ab".repeat(100_000)),
        ),
        (
            json!({"pattern": "^(?=a)(a|a?)+\\1b$"}),
            json!("a".repeat(100)),
        ),
    ] {
        assert_has(
            check(schema, &value).await.unwrap_err(),
            "no answer of the type asked for",
        );
    }
}

#[tokio::test]
async fn large_and_recursive_schemas_of_an_ordinary_kind_are_checked_in_full() {
    let operation = |name: &str| {
        let properties =
            json!({"op": {"const": name}, "left": {"$ref": "Term"}, "right": {"$ref": "Term"}});
        json!({"type": "object", "properties": properties, "required": ["op"], "additionalProperties": false})
    };
    let term = json!({"$id": "Term", "anyOf": [{"type": "number"}, operation("add"), operation("mul"), operation("sub")]});
    let sum = |leaf| {
        nested(
            40,
            leaf,
            |inner| json!({"op": "sub", "left": inner, "right": 1}),
        )
    };
    let mail = json!({"items": {"pattern": "^(?!\\.)(?!.*\\.\\.)[\\p{L}0-9.]{1,64}@[a-z.]+$"}});
    let mails = |last| json!([vec!["иван@example.org"; 2000], vec![last]].concat());
    let takes_a_schema = json!({"$ref": "https://json-schema.org/draft/2020-12/schema"});

    for (schema, right, wrong) in [
        (term, sum(json!(1)), sum(json!("x"))),
        (
            chained(
                2000,
                |next| json!({"properties": {"a": next}, "type": "object"}),
            ),
            json!({"a": {}}),
            json!({"a": 1}),
        ),
        (
            json!({"items": {"type": "integer"}}),
            json!(vec![1; 100_000]),
            json!(vec!["x"; 100_000]),
        ),
        (
            chained(20, |next| {
                nested(60, next, |inner| json!({"type": "array", "items": inner}))
            }),
            json!([[]]),
            json!([1]),
        ),
        (mail, mails("a@example.org"), mails("a..b@example.org")),
        (
            takes_a_schema,
            json!({"items": {"type": "string"}}),
            json!({"items": {"type": 1}}),
        ),
    ] {
        check(schema.clone(), &right).await.unwrap();
        let fault = check(schema, &wrong).await.unwrap_err().to_string();
        assert!(
            fault.contains("no answer of the type") && !fault.contains("too large"),
            "{fault}"
        );
    }
}

#[tokio::test]
async fn a_costly_schema_that_is_in_the_store_already_fails_only_its_own_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", behind(&gate, "lost"))
        .always("a", r#""x""#);
    let open = async || {
        builder(&model, [Agent::new("a")])
            .store(Sqlite::open(&path).await.unwrap())
            .start()
            .await
    };
    let harmless = json!({"title": "harmless"});
    let first = open().await.unwrap();
    let run = first
        .thread("t")
        .ask("Go.")
        .output_schema(harmless.clone())
        .stream();
    gate.reached(1).await;
    first.shutdown().await;
    drop((run, first));
    // No ask can store it any more, but 0.1.0 took any schema.
    edit_records(&path, |_, _, _, body| {
        body.replace(&harmless.to_string(), &doubling(30).to_string())
    });

    let second = open().await.unwrap();
    let resumed = second.resume_interrupted().await.unwrap().pop().unwrap();

    assert_has(resumed.await.unwrap_err(), "references multiply");
    assert_eq!(
        second.thread("t").ask("Again.").await.unwrap().text,
        r#""x""#
    );
}
