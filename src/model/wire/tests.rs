//! Properties of the three decoders.

#[path = "../../../tests/common/replies.rs"]
mod replies;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use replies::{FORMATS, Say, sse};
use serde_json::{Value, json};

use super::Format;
use super::fuzz::{check, decode};
use crate::{Message, Role};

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
fn spoil(value: &mut Value, countdown: &mut usize, new: &Value) {
    match (countdown.checked_sub(1), value) {
        (None, value) => (*value, *countdown) = (new.clone(), usize::MAX),
        (Some(left), value) => {
            *countdown = left;
            value
                .as_array_mut()
                .into_iter()
                .flatten()
                .for_each(|item| spoil(item, countdown, new));
            value
                .as_object_mut()
                .into_iter()
                .flatten()
                .for_each(|(_, field)| spoil(field, countdown, new));
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_stream_says_what_the_plain_reply_does_however_it_is_framed(
        say in says(),
        format in select(&FORMATS[..]),
        (piece, chunk) in (1..6usize, 1..40usize),
        gap in select(&["\n\n", "\r\n\r\n", "\r\r", "\n\n: waiting\n\n:\n\ndata: \n\ndata: : keepalive\n\n"][..]),
        start in select(&["", "\u{feff}", "\n\n", ": hello\n\n"][..]),
    ) {
        let plain = decode(format, format!("\n {}", say.whole(format)).as_bytes(), chunk).unwrap();
        let stream = format!("{start}{}", sse(&say.events(format, piece)).replace("\n\n", gap));
        prop_assert_eq!(&decode(format, stream.trim_end().as_bytes(), chunk).unwrap(), &plain);

        let tokens = [plain.input_tokens, plain.cached_tokens, plain.output_tokens, plain.reasoning_tokens];
        prop_assert_eq!(tokens, [100, 60, 20, 5].map(Some));
        let message = Message::new(Role::Assistant, None, plain.content);
        let calls: Vec<_> = message.calls().map(|call| (call.tool.clone(), serde_json::from_str(&call.arguments).unwrap())).collect();
        prop_assert_eq!((message.text(), calls), (say.text, say.calls));
    }

    #[test]
    fn a_reply_that_breaks_off_is_tried_again_or_was_complete(say in says(), format in select(&FORMATS[..]), streams: bool, cut: Index) {
        let bytes = if streams { sse(&say.events(format, 3)) } else { say.whole(format).to_string() }.into_bytes();
        match decode(format, &bytes[..cut.index(bytes.len())], 5) {
            Ok(reply) => prop_assert_eq!(reply.content, decode(format, &bytes, 5).unwrap().content),
            Err(kind) => prop_assert_eq!(kind, crate::ModelErrorKind::Unavailable),
        }
    }

    #[test]
    fn an_error_at_any_point_of_a_stream_fails_it(say in says(), format in select(&FORMATS[..]), at: Index, error in select(vec![
        json!({"error": {"message": "x"}}), json!({"error": "x"}), json!({"type": "error", "message": "x"}), json!({"object": "error"}),
    ])) {
        let mut events = say.events(format, 3);
        events.insert(at.index(events.len()), error);
        prop_assert!(decode(format, sse(&events).as_bytes(), 9).is_err());
    }

    #[test]
    fn no_field_that_is_nulled_retyped_or_repeated_does_harm(
        say in says(),
        format in select(&FORMATS[..]),
        changes in prop::collection::vec((0..150usize, select(vec![json!(null), json!(""), json!(-1), json!(1e99), json!("7"), json!([[]]), json!({}), json!(true)])), 1..6),
        repeated: Index,
    ) {
        let (mut whole, mut events) = (say.whole(format), say.events(format, 4));
        events.insert(repeated.index(events.len()), repeated.get(&events).clone());
        let mut events = Value::from(events);
        for (at, new) in changes {
            spoil(&mut whole, &mut (at % 40), &new);
            spoil(&mut events, &mut (at + 1), &new);
        }
        check(format, whole.to_string().as_bytes());
        check(format, sse(events.as_array().unwrap()).as_bytes());
    }
}
