//! Reads a reply from its bytes, however they are split, within limits on time and size.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, timeout};

use super::failure::{error_in, title};
use super::json::items;
use super::surrogates::{self, Joiner};
use super::{Decoded, Decoder, Failure, Format, Parsed, Sign};
use crate::model::Progress;
use crate::{ModelError, ModelErrorKind as Kind};

/// How long to wait for the usage and the end marker once a stream has said that it is finished.
const TAIL: Duration = Duration::from_secs(2);
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Clone, Copy)]
pub(in crate::model) struct Bounds {
    /// For a stream's first event, or for all of a plain reply.
    pub(in crate::model) first: Duration,
    pub(in crate::model) idle: Duration,
    pub(in crate::model) bytes: usize,
}

/// The chunks of a body, or why it broke off.
pub(in crate::model) trait Chunks:
    Stream<Item = Result<Bytes, String>> + Send
{
}

impl<S: Stream<Item = Result<Bytes, String>> + Send> Chunks for S {}

/// What is left of a stretch of time.
struct Patience {
    since: Instant,
    length: Duration,
}

impl Patience {
    fn of(length: Duration) -> Self {
        Self {
            since: Instant::now(),
            length,
        }
    }

    /// Also gives up on a server that is never silent, if the time is over.
    async fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let left = self
            .length
            .checked_sub(self.since.elapsed())
            .ok_or_else(|| Failure::went_quiet(self.length))?;
        timeout(left, work)
            .await
            .map_err(|_| Failure::went_quiet(self.length))
    }
}

/// Text that is no valid Unicode is read lossily, since the rest of the reply has been paid for.
pub(in crate::model) async fn read(
    format: Format,
    chunks: impl Chunks,
    bounds: Bounds,
    since: Instant,
    progress: &Progress,
) -> Result<Decoded, Failure> {
    let joiner = Joiner::new(progress);
    let mut decoded =
        match read_marked(format, chunks, bounds, since, &Progress::to(joiner.clone())).await {
            Ok(decoded) => decoded,
            Err(failure) => {
                return Err(failure
                    .map(|error| error.map_message(|text| surrogates::resolve(&text).into())));
            }
        };
    joiner.finish();
    surrogates::resolve_reply(&mut decoded.reply);
    Ok(decoded)
}

/// What the server sent counts, not what it was asked for or what it calls it.
async fn read_marked(
    format: Format,
    chunks: impl Chunks,
    bounds: Bounds,
    since: Instant,
    progress: &Progress,
) -> Result<Decoded, Failure> {
    let (mut chunks, patience, mut decoder) = (
        pin!(bounded(chunks, bounds.bytes).fuse()),
        Patience {
            since,
            length: bounds.first,
        },
        format.decoder(),
    );
    let is_content = |byte: &u8| !byte.is_ascii_whitespace() && !BYTE_ORDER_MARK.contains(byte);
    let mut head = Vec::new();
    while let Some(chunk) = patience.wait(chunks.next()).await?.transpose()? {
        head.extend(
            chunk
                .iter()
                .position(is_content)
                .map_or(&[][..], |start| &chunk[start..]),
        );
        if !head.is_empty() {
            break;
        }
    }
    match head.first() {
        None => Err(Failure::broke_off()),
        // A comment, or one of the fields of an event.
        Some(b':' | b'd' | b'e' | b'i' | b'r') => {
            let chunks = valid_utf8(stream::iter([Ok(head.into())]).chain(chunks));
            read_events(&mut *decoder, chunks, patience, bounds.idle, progress).await
        }
        Some(_) => {
            let bytes = collect(chunks, head, &patience).await?;
            let text = String::from_utf8_lossy(&bytes);
            let json = surrogates::mark(&text);
            let body = parse(&json)?;
            // A list is how Google wraps its errors.
            error_in(items(&body).first().unwrap_or(&body))?;
            decoder.whole(&body)?;
            decoder.finish(true)
        }
    }
}

pub(in crate::model) async fn read_all(
    chunks: impl Chunks,
    bounds: Bounds,
) -> Result<Value, Failure> {
    let bytes = collect(
        bounded(chunks, bounds.bytes),
        Vec::new(),
        &Patience::of(bounds.first),
    )
    .await?;
    let json = lossy_json(&bytes);
    let body = parse(&json)?;
    error_in(&body).map(|()| body.to_value())
}

/// The body of a response with an error's status: its JSON, or else its text.
pub(in crate::model) fn error_body(bytes: &[u8]) -> Value {
    let text = lossy_json(bytes);
    serde_json::from_str(&text).unwrap_or(Value::String(text))
}

fn lossy_json(bytes: &[u8]) -> String {
    surrogates::resolve(&surrogates::mark(&String::from_utf8_lossy(bytes))).into_owned()
}

/// Puts U+FFFD in place of bytes that are no UTF-8. A character may span two chunks.
fn valid_utf8(
    chunks: impl Stream<Item = Result<Bytes, ModelError>>,
) -> impl Stream<Item = Result<Bytes, ModelError>> {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    chunks.map_ok(move |chunk| {
        let mut text = String::with_capacity(
            decoder
                .max_utf8_buffer_length(chunk.len())
                .unwrap_or_default(),
        );
        // With that capacity the decoder always reads the whole chunk.
        let _ = decoder.decode_to_string(&chunk, &mut text, false);
        Bytes::from(text)
    })
}

async fn collect(
    chunks: impl Stream<Item = Result<Bytes, ModelError>>,
    mut body: Vec<u8>,
    patience: &Patience,
) -> Result<Vec<u8>, Failure> {
    let mut chunks = pin!(chunks);
    while let Some(chunk) = patience.wait(chunks.next()).await?.transpose()? {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn read_events(
    decoder: &mut dyn Decoder,
    chunks: impl Stream<Item = Result<Bytes, ModelError>>,
    mut patience: Patience,
    idle: Duration,
    progress: &Progress,
) -> Result<Decoded, Failure> {
    // Some servers close the stream without the blank line that ends their last event.
    let has_ended = AtomicBool::new(false);
    let ending = stream::once(async {
        has_ended.store(true, Relaxed);
        Ok(Bytes::from_static(b"\n\n"))
    });
    let (mut events, mut is_finished) = (pin!(SseByteStream::new(chunks.chain(ending))), false);
    loop {
        let next = patience
            .wait(events.next())
            .await
            .and_then(|event| event.transpose().map_err(unreadable));
        let mut sse;
        let event = match next {
            Ok(Some(next)) => {
                sse = next;
                if let Some(Cow::Owned(marked)) = sse.data.as_deref().map(surrogates::mark) {
                    sse.data = Some(marked);
                }
                Event::of(&sse).map(Some)
            }
            other => other.map(|_| None),
        };
        let event = match event {
            Ok(Some(event)) => event,
            Err(failure) if !is_finished && !has_ended.load(Relaxed) => return Err(failure),
            Ok(None) | Err(_) => return decoder.finish(false),
        };
        let sign = match event {
            Event::KeepAlive => Sign::KeepAlive,
            Event::Done => Sign::End,
            Event::Data(data) => error_in(&data).and_then(|()| decoder.event(&data, progress))?,
        };
        match sign {
            Sign::End => return decoder.finish(true),
            Sign::Finished => (patience, is_finished) = (Patience::of(TAIL), true),
            Sign::Progress => (patience, is_finished) = (Patience::of(idle), false),
            Sign::KeepAlive => {}
        }
    }
}

enum Event<'a> {
    KeepAlive,
    Done,
    Data(Parsed<'a>),
}

impl<'a> Event<'a> {
    fn of(
        Sse {
            event: name, data, ..
        }: &'a Sse,
    ) -> Result<Self, Failure> {
        let data = data.as_deref().unwrap_or_default().trim();
        Ok(match (name.as_deref(), data) {
            (Some("error"), _) => Self::Data(match serde_json::from_str::<Parsed<'_>>(data) {
                Ok(error) if error_in(&error).is_err() => error,
                error => {
                    let error = error.unwrap_or(Parsed::String(data.into()));
                    Parsed::Object(vec![
                        ("type".into(), Parsed::String("error".into())),
                        ("error".into(), error),
                    ])
                }
            }),
            (Some("ping"), _) | (_, "" | "null") => Self::KeepAlive,
            _ if data.starts_with(':') => Self::KeepAlive,
            (_, "[DONE]") => Self::Done,
            _ => match parse(data)? {
                event if event["type"].as_str().is_some() => Self::Data(event),
                Parsed::Object(mut fields) => {
                    fields.extend(
                        name.as_ref()
                            .map(|name| ("type".into(), Parsed::String(name.into()))),
                    );
                    Self::Data(Parsed::Object(fields))
                }
                _ => {
                    return Err(Failure::new(
                        Kind::BadReply,
                        format!("an event is no object: {data}"),
                    ));
                }
            },
        })
    }
}

fn parse(text: &str) -> Result<Parsed<'_>, Failure> {
    serde_json::from_str(text).map_err(|error| match title(text) {
        _ if error.is_eof() => Failure::broke_off(),
        Some(title) => Failure::new(Kind::BadReply, format!("the reply is a web page: {title}")),
        None => Failure::new(
            Kind::BadReply,
            format!("the reply is not JSON ({error}): {text}"),
        ),
    })
}

fn bounded(chunks: impl Chunks, limit: usize) -> impl Stream<Item = Result<Bytes, ModelError>> {
    let mut seen = 0usize;
    chunks.map(move |chunk| {
        let chunk = chunk.map_err(|cause| {
            ModelError::new(Kind::Unavailable, format!("the reply broke off ({cause})"))
        })?;
        seen = seen.saturating_add(chunk.len());
        let too_long = || {
            ModelError::new(
                Kind::BadReply,
                format!("the reply is longer than the limit of {limit} bytes"),
            )
        };
        if seen > limit {
            Err(too_long())
        } else {
            Ok(chunk)
        }
    })
}

fn unreadable(error: sse_stream::Error) -> Failure {
    match std::error::Error::source(&error).and_then(|source| source.downcast_ref::<ModelError>()) {
        Some(cause) => cause.clone().into(),
        None => Failure::new(
            Kind::BadReply,
            format!("the reply is no event stream: {error}"),
        ),
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}
