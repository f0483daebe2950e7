//! What must hold for any bytes that a server sends. The fuzz targets and the property tests share
//! it.

use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::{Builder, Runtime};

use super::deadline::Deadline;
use super::encode::encode;
use super::format::Format;
use super::quirk::Quirks;
use super::read::{ReadLimits, read};
use super::target::{Extras, LeftOut, Settings, Target};
use crate::model::progress::Progress;
use crate::model::request::{Reply, Request};
use crate::{Block, Message, ModelErrorKind, Role, ToolResult};

thread_local! {
    static TOKIO: Runtime = Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime starts");
}

/// The reply in `bytes`, when they come in chunks of `size`.
pub(super) fn decode(format: Format, bytes: &[u8], size: usize) -> Result<Reply, ModelErrorKind> {
    let chunks = bytes.chunks(size.max(1));
    let chunks = futures::stream::iter(chunks.map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
    let limits = ReadLimits {
        first: Duration::MAX,
        idle: Duration::MAX,
        bytes: 1 << 20,
    };
    let progress = Progress::default();
    let reading = async {
        let deadline = Deadline::after(limits.first);
        read(format, chunks, limits, deadline, &progress).await
    };
    match TOKIO.with(|tokio| tokio.block_on(reading)) {
        Ok(decoded) => Ok(decoded.reply),
        Err(failure) => Err(failure.error.kind()),
    }
}

/// A model without quirks.
pub(super) fn target(format: Format) -> Target<'static> {
    Target {
        format,
        model: "m",
        origin: "o",
        quirks: Quirks::default(),
        settings: Settings::default(),
        patches: &[],
        stream: false,
        allowed: Extras::ALL,
        left_out: LeftOut::default(),
        resumes: false,
    }
}

/// Panics unless the bytes mean the same however they are split, and a reply in them can be sent
/// back in every format.
pub fn check(format: Format, bytes: &[u8]) {
    let whole = decode(format, bytes, usize::MAX);
    assert_eq!(decode(format, bytes, 1 + bytes.len() % 7), whole);
    let Ok(mut reply) = whole else { return };

    let mut request = Request::new("a", "", "Hello.");
    let first =
        encode(&request, target(format), &Default::default()).expect("a prompt can be sent");
    first.complete_reply("o", &mut reply);
    let reply = Message::new(Role::Assistant, None, reply.content);
    let result = Block::Result(ToolResult {
        call: String::new(),
        text: String::new(),
        is_error: true,
        attachments: Vec::new(),
    });
    let results = Message::new(Role::Tool, None, vec![result; reply.calls().count()]);
    request.messages.extend([reply, results]);
    for format in [
        Format::Chat,
        Format::Responses,
        Format::Anthropic,
        Format::Ollama,
    ] {
        let second =
            encode(&request, target(format), &Default::default()).expect("any history can be sent");
        assert!(
            serde_json::from_slice::<serde::de::IgnoredAny>(&second.body).is_ok(),
            "the request is JSON"
        );
    }
}
