//! Properties of the three decoders, and what stored threads rely on in the encoders.

#[path = "../../../tests/common/replies.rs"]
mod replies;

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use replies::{FORMATS, Say, sse};
use serde_json::{Value, json};

use super::decoder::opaque;
use super::encode::encode;
use super::format::Format;
use super::fuzz::{check, decode, target};
use crate::model::request::{Reply, Request, ToolSpec};
use crate::{Attachment, Block, Message, Role, ToolResult};

fn says() -> impl Strategy<Value = Say> {
    let text = || "[a-z \n\"\\\\{}é中😀]{0,12}";
    let call = ("[a-z]{1,3}", prop::option::of(text()))
        .prop_map(|(name, text)| (name, text.map_or(json!({}), |text| json!({"x": text}))));
    (
        text(),
        prop::collection::vec(call, 0..4),
        prop::option::of("[A-Z]{4}"),
    )
        .prop_map(|(text, calls, signature)| Say {
            text,
            calls,
            signature,
        })
}

/// Puts `new` in place of one of the values within `value`, counted depth first.
fn replace_nth(value: &mut Value, countdown: &mut usize, new: &Value) {
    if *countdown == 0 {
        *value = new.clone();
        *countdown = usize::MAX;
        return;
    }
    *countdown -= 1;
    let children = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    for child in children {
        replace_nth(child, countdown, new);
    }
}

/// What servers put between two events.
const GAPS: &[&str] = &[
    "\n\n",
    "\r\n\r\n",
    "\r\r",
    "\n\n: waiting\n\n:\n\ndata: \n\ndata: : keepalive\n\n",
];

fn errors() -> impl Strategy<Value = Value> {
    select(vec![
        json!({"error": {"message": "x"}}),
        json!({"error": "x"}),
        json!({"type": "error", "message": "x"}),
        json!({"object": "error"}),
    ])
}

fn odd_values() -> impl Strategy<Value = Value> {
    select(vec![
        json!(null),
        json!(""),
        json!(-1),
        json!(1e99),
        json!("7"),
        json!([[]]),
        json!({}),
        json!(true),
    ])
}

fn config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_stream_says_what_the_plain_reply_does_however_it_is_framed(
        say in says(),
        format in select(&FORMATS[..]),
        piece in 1..6usize,
        chunk in 1..40usize,
        gap in select(GAPS),
        start in select(&["", "\u{feff}", "\n\n", ": hello\n\n"][..]),
    ) {
        let plain = decode(format, format!("\n {}", say.whole(format)).as_bytes(), chunk).unwrap();
        let stream = format!("{start}{}", sse(&say.events(format, piece)).replace("\n\n", gap));
        prop_assert_eq!(&decode(format, stream.trim_end().as_bytes(), chunk).unwrap(), &plain);

        prop_assert_eq!([plain.input_tokens, plain.cached_tokens], [Some(100), Some(60)]);
        prop_assert_eq!([plain.output_tokens, plain.reasoning_tokens], [Some(20), Some(5)]);
        let message = Message::new(Role::Assistant, None, plain.content);
        let calls: Vec<_> = message
            .calls()
            .map(|call| (call.tool.clone(), serde_json::from_str(&call.arguments).unwrap()))
            .collect();
        prop_assert_eq!((message.text(), calls), (say.text, say.calls));
    }

    #[test]
    fn a_reply_that_breaks_off_is_tried_again_or_was_complete(
        say in says(),
        format in select(&FORMATS[..]),
        streams: bool,
        cut: Index,
    ) {
        let body = if streams {
            sse(&say.events(format, 3))
        } else {
            say.whole(format).to_string()
        };
        let bytes = body.as_bytes();
        match decode(format, &bytes[..cut.index(bytes.len())], 5) {
            Ok(reply) => prop_assert_eq!(reply.content, decode(format, bytes, 5).unwrap().content),
            Err(kind) => prop_assert_eq!(kind, crate::ModelErrorKind::Unavailable),
        }
    }

    #[test]
    fn an_error_at_any_point_of_a_stream_fails_it(
        say in says(),
        format in select(&FORMATS[..]),
        at: Index,
        error in errors(),
    ) {
        let mut events = say.events(format, 3);
        events.insert(at.index(events.len()), error);
        prop_assert!(decode(format, sse(&events).as_bytes(), 9).is_err());
    }

    #[test]
    fn no_field_that_is_nulled_retyped_or_repeated_does_harm(
        say in says(),
        format in select(&FORMATS[..]),
        changes in prop::collection::vec((0..150usize, odd_values()), 1..6),
        repeated: Index,
    ) {
        let mut whole = say.whole(format);
        let mut events = say.events(format, 4);
        events.insert(repeated.index(events.len()), repeated.get(&events).clone());
        let mut events = Value::from(events);
        for (at, new) in changes {
            replace_nth(&mut whole, &mut (at % 40), &new);
            replace_nth(&mut events, &mut (at + 1), &new);
        }
        check(format, whole.to_string().as_bytes());
        check(format, sse(events.as_array().unwrap()).as_bytes());
    }
}

#[test]
fn the_last_of_two_fields_with_one_name_counts() {
    let body = r#"{"choices": [{"message": {"content": "old", "content": "new"}}]}"#;
    assert_eq!(
        decode(Format::Chat, body.as_bytes(), 9)
            .unwrap()
            .answer()
            .unwrap(),
        "new"
    );
}

/// Stored thinking holds this hash, so it must not change from one release to the next.
#[test]
fn the_prefix_of_an_anthropic_request_has_the_hash_that_stored_threads_hold() {
    let image = Attachment::new(b"\x89PNG\r\n\x1a\n a picture").unwrap();
    let pdf = Attachment::new(b"%PDF-1.7 a report").unwrap();
    let result = |text: &str, is_error, attachments| {
        Block::Result(ToolResult {
            call: String::new(),
            text: text.into(),
            is_error,
            attachments,
        })
    };
    let calls = Reply::text("Wait.")
        .and_call("f", json!({"x": 1}))
        .and_call("f", json!({}));
    let results = vec![
        result("Seen.", false, vec![image, pdf]),
        result("", true, Vec::new()),
    ];
    let mut request = Request::new("a", "Be brief.", "Hello.");
    request
        .messages
        .push(Message::new(Role::Assistant, None, calls.content));
    request
        .messages
        .push(Message::new(Role::Tool, None, results));
    request.tools = Arc::new([ToolSpec {
        name: "f".into(),
        description: "Works.".into(),
        parameters: json!({"type": "object"}).into(),
    }]);

    let mut reply = Reply::default();
    reply.content.push(opaque(json!({})));
    encode(&request, target(Format::Anthropic), &Default::default())
        .unwrap()
        .complete_reply("o", &mut reply);

    assert_eq!(
        json!(reply.content[0])["opaque"]["data"]["prefix"],
        "022d037dc1aa5a5ebd783ec7dcc0f357"
    );
}

/// Where a format joins or flags a long text, the JSON that its message keeps must not be used.
#[test]
fn long_texts_are_sent_whole_each_time() {
    let long = |name: &str| format!("{name} \"引用\"\n").repeat(40);
    let arguments = json!({"x": long("argument")}).to_string();
    let reply = vec![
        Block::Text(long("first")),
        Block::Text(long("second")),
        Block::Call(crate::ToolCall::new("id", "f", arguments)),
    ];
    let result = Block::Result(ToolResult {
        call: String::new(),
        text: long("result"),
        is_error: true,
        attachments: Vec::new(),
    });
    let mut request = Request::new("a", &long("instructions"), long("prompt"));
    request.messages.extend([
        Message::new(Role::Assistant, None, reply),
        Message::new(Role::Tool, None, vec![result]),
    ]);
    request.tools = Arc::new([ToolSpec {
        name: "f".into(),
        description: "Works.".into(),
        parameters: json!({"type": "object"}).into(),
    }]);
    let escaped = |text: String| json!(text).to_string().trim_matches('"').to_owned();

    for format in [
        Format::Chat,
        Format::Responses,
        Format::Ollama,
        Format::Anthropic,
    ] {
        let cache = Default::default();
        let body = || encode(&request, target(format), &cache).unwrap().body;
        let sent = String::from_utf8(body().into()).unwrap();

        assert_eq!(body(), sent);
        for name in ["instructions", "prompt", "first", "second", "result"] {
            assert_eq!(
                sent.matches(&escaped(long(name))).count(),
                1,
                "{format:?}: {name}"
            );
        }
        assert_eq!(sent.matches("argument ").count(), 40, "{format:?}");
        assert_eq!(sent.contains("Error: result"), format != Format::Anthropic);
    }
}
