//! Publishes a reply while the model writes it.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::invocation::Invocation;
use crate::middleware::{Boundary, Stack, TextFilter};
use crate::model::Listener;
use crate::runtime::events::Unfinished;
use crate::util::lock;
use crate::{Context, ModelError, Source};

/// Reasoning that the filters and screens hold back past this many bytes is never published.
const MAX_HELD_BYTES: usize = 1 << 20;

/// Publishes one request's text and reasoning as they come. The text that its filters hold back, and
/// the reply of a model that does not stream, reach the readers at the commit.
pub(super) struct TextStreamer {
    invocation: Arc<Invocation>,
    cx: Context,
    /// Whether the reply may go unused. Readers then hear only of retries.
    may_be_discarded: bool,
    /// Made when the first text of a try comes.
    stream: Mutex<Option<Stream>>,
    /// Present while the model reasons.
    reasoning: Mutex<Option<ReasoningFilter>>,
    /// All reasoning of this try that has been published, for a reader who comes late.
    published_reasoning: Mutex<String>,
}

struct Stream {
    filters: Vec<Box<dyn TextFilter>>,
    /// All that has been published, for a reader who comes late.
    text: String,
}

impl TextStreamer {
    pub(super) fn new(
        invocation: Arc<Invocation>,
        cx: Context,
        may_be_discarded: bool,
    ) -> Arc<Self> {
        let streamer = Arc::new(Self {
            invocation,
            cx,
            may_be_discarded,
            stream: Mutex::default(),
            reasoning: Mutex::default(),
            published_reasoning: Mutex::default(),
        });
        let topic = &streamer.invocation.run.claim.topic;
        topic.add_unfinished(Arc::<Self>::downgrade(&streamer));
        streamer
    }

    /// Publishes what is held back of the reasoning, since no record will bring it.
    fn end_reasoning(&self) {
        let filter = lock(&self.reasoning).take();
        if let Some(filter) = filter {
            self.publish_reasoning(&filter.finish(&self.invocation.agent.middleware));
        }
    }

    fn publish_reasoning(&self, text: &str) {
        if !text.is_empty() {
            let Invocation { run, source, .. } = &*self.invocation;
            let mut published = lock(&self.published_reasoning);
            published.push_str(text);
            run.claim.topic.publish_reasoning(source, text);
        }
    }
}

impl Unfinished for TextStreamer {
    fn show(&self, show: &mut dyn FnMut(&Arc<Source>, &str, &str)) {
        let reasoning = lock(&self.published_reasoning);
        let stream = lock(&self.stream);
        let text = stream.as_ref().map_or("", |stream| &stream.text);
        show(&self.invocation.source, &reasoning, text);
    }
}

impl Listener for TextStreamer {
    fn text(&self, text: &str) {
        if self.may_be_discarded {
            return;
        }
        // Some servers send blank text in the middle of reasoning.
        if !text.trim().is_empty() {
            self.end_reasoning();
        }
        let Invocation {
            run, agent, source, ..
        } = &*self.invocation;
        let mut stream = lock(&self.stream);
        let stream = stream.get_or_insert_with(|| Stream {
            filters: agent.middleware.text_filters(&self.cx),
            text: String::new(),
        });
        let mut text = Cow::Borrowed(text);
        for filter in &mut stream.filters {
            text = filter.push(&text).into();
        }
        if !text.is_empty() {
            let offset = stream.text.len();
            stream.text.push_str(&text);
            run.claim.topic.publish_text(source, &stream.text, offset);
        }
    }

    fn reasoning(&self, text: &str) {
        if self.may_be_discarded {
            return;
        }
        let middleware = &self.invocation.agent.middleware;
        let mut filter = lock(&self.reasoning);
        let filter = filter.get_or_insert_with(|| ReasoningFilter::new(middleware, &self.cx));
        self.publish_reasoning(&filter.push(middleware, text));
    }

    fn finish(&self) {
        self.end_reasoning();
    }

    fn retry(&self, error: &ModelError, delay: Duration) {
        lock(&self.reasoning).take();
        lock(&self.published_reasoning).clear();
        lock(&self.stream).take();
        self.invocation
            .run
            .claim
            .topic
            .publish_retry(&self.invocation.source, error, delay);
    }
}

/// Passes one stretch of reasoning through the text filters, and then through the screens.
///
/// A reply is screened whole at its commit. Reasoning has none, so the screens see it in whole lines.
struct ReasoningFilter {
    cx: Context,
    filters: Vec<Box<dyn TextFilter>>,
    /// The unfinished line, which has passed the filters.
    line: String,
    /// How many bytes have come since any were let out.
    held_bytes: usize,
    /// Whether the rest is left out, because a screen has blocked it or too much was held back.
    is_withheld: bool,
}

impl ReasoningFilter {
    fn new(middleware: &Stack, cx: &Context) -> Self {
        let (filters, cx) = middleware.transient_filters(cx);
        Self {
            filters,
            cx,
            line: String::new(),
            held_bytes: 0,
            is_withheld: false,
        }
    }

    /// Takes the next piece, and gives what may go out now.
    fn push(&mut self, middleware: &Stack, piece: &str) -> String {
        if self.is_withheld {
            return String::new();
        }
        let mut text = piece.to_owned();
        for filter in &mut self.filters {
            text = filter.push(&text);
        }
        if middleware.has_screens() {
            let lines = self.whole_lines(&text);
            text = self.screened(middleware, lines);
        }
        if text.is_empty() {
            self.held_bytes += piece.len();
            self.is_withheld |= self.held_bytes > MAX_HELD_BYTES;
        } else {
            self.held_bytes = 0;
        }
        text
    }

    /// Gives all that it held back.
    fn finish(mut self, middleware: &Stack) -> String {
        if self.is_withheld {
            return String::new();
        }
        let mut text = String::new();
        for filter in &mut self.filters {
            text = filter.push(&text) + &filter.finish();
        }
        let rest = std::mem::take(&mut self.line) + &text;
        self.screened(middleware, rest)
    }

    /// Adds `text` to the unfinished line, and takes out the lines that it completes.
    fn whole_lines(&mut self, text: &str) -> String {
        let end = text.rfind('\n').map_or(0, |newline| newline + 1);
        let (ended, rest) = text.split_at(end);
        let mut lines = String::new();
        if !ended.is_empty() {
            lines = std::mem::take(&mut self.line) + ended;
        }
        self.line.push_str(rest);
        lines
    }

    fn screened(&mut self, middleware: &Stack, mut text: String) -> String {
        if text.is_empty() {
            return text;
        }
        let verdict = middleware.screen(&self.cx, Boundary::Replies, &mut text);
        self.is_withheld |= verdict.is_err();
        verdict.map(|()| text).unwrap_or_default()
    }
}
