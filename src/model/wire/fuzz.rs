//! What must hold for any bytes that a server sends. The fuzz targets and the property tests share
//! it.

use std::time::Duration;

use bytes::Bytes;

use super::{Bounds, Extras, Format, Quirks, Settings, Target, read};
use crate::model::{Progress, Reply, Request};
use crate::{Block, Message, ModelErrorKind, Role, ToolResult};

/// The reply in `bytes`, when they come in chunks of `size`.
pub(super) fn decode(format: Format, bytes: &[u8], size: usize) -> Result<Reply, ModelErrorKind> {
    thread_local! {
        static TOKIO: tokio::runtime::Runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime starts");
    }
    let chunks = futures::stream::iter(
        bytes
            .chunks(size.max(1))
            .map(|chunk| Ok(Bytes::copy_from_slice(chunk))),
    );
    let bounds = Bounds {
        first: Duration::MAX,
        idle: Duration::MAX,
        bytes: 1 << 20,
    };
    let decoded = TOKIO.with(|tokio| {
        tokio.block_on(async {
            read(
                format,
                chunks,
                bounds,
                tokio::time::Instant::now(),
                &Progress::default(),
            )
            .await
        })
    });
    decoded
        .map(|decoded| decoded.reply)
        .map_err(|failure| failure.error.kind())
}

/// Panics unless the bytes mean the same however they are split, and a reply in them can go back in
/// every format.
pub fn check(format: Format, bytes: &[u8]) {
    let whole = decode(format, bytes, usize::MAX);
    assert_eq!(decode(format, bytes, 1 + bytes.len() % 7), whole);
    let Ok(mut reply) = whole else { return };
    let (quirks, allowed) = (Quirks::default(), Extras::ALL);
    let target = |format| Target {
        format,
        model: "m",
        origin: "o",
        quirks,
        settings: Settings::default(),
        stream: false,
        allowed,
        resumes: false,
    };
    let mut request = Request::new("a", "", "Hello.");
    target(format)
        .encode(&request)
        .expect("a prompt can be sent")
        .1
        .claim("o", &mut reply);
    let said = Message::new(Role::Assistant, None, reply.content);
    let result = |_| {
        Block::Result(ToolResult {
            call: String::new(),
            text: String::new(),
            is_error: true,
            attachments: Vec::new(),
        })
    };
    let results = Message::new(Role::Tool, None, said.calls().map(result).collect());
    request.messages.extend([said, results]);
    for format in [Format::Chat, Format::Responses, Format::Anthropic] {
        let json = target(format)
            .encode(&request)
            .expect("any history can be sent")
            .0
            .into_json(&[]);
        assert!(
            serde_json::from_slice::<serde::de::IgnoredAny>(&json).is_ok(),
            "the request is JSON"
        );
    }
}
