//! Writes several replies at once. A step reads a few tokens for each of them in one pass over the
//! weights, so the subagents of a fan-out take little longer than one of them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::mpsc;

use super::BoxError;
use super::generation::Generation;
use super::llama::{Llama, WINDOW};
use super::logits::Logits;
use super::prefixes::Prefixes;
use super::vocabulary::Vocabulary;
use crate::model::request::{Reply, Request};
use crate::util::panic_text;

/// Where a call's output goes. The call is cancelled when the receiver is dropped.
pub(super) type Caller = mpsc::UnboundedSender<Output>;

pub(super) enum Output {
    Text(String),
    Done(Result<Reply, BoxError>),
}

pub(super) struct Batch {
    model: Llama,
    vocabulary: Vocabulary,
    prefixes: Prefixes,
    running: Vec<(Generation, Caller)>,
    /// The next call, while those that are running leave no memory for it.
    waiting: Option<(Generation, Caller)>,
}

impl Batch {
    pub(super) fn new(model: Llama, vocabulary: Vocabulary) -> Self {
        Self {
            model,
            vocabulary,
            prefixes: Prefixes::default(),
            running: Vec::new(),
            waiting: None,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting.is_some()
    }

    /// Takes a call. The batch must not be full.
    pub(super) fn add(&mut self, request: Request, caller: Caller) {
        debug_assert!(!self.is_full());
        match guarded(|| Generation::new(request, &self.vocabulary)) {
            Ok(generation) => {
                self.waiting = Some((generation, caller));
                self.admit();
            }
            Err(error) => finish(&caller, Err(error)),
        }
    }

    /// Reads the next tokens of every running call, and answers those that are complete.
    pub(super) fn step(&mut self) {
        let mut running = std::mem::take(&mut self.running);
        for (cancelled, _) in running.extract_if(.., |(_, caller)| caller.is_closed()) {
            self.prefixes.keep(cancelled.sequence);
        }
        match guarded(|| read(&self.model, &mut running)) {
            Ok(logits) => {
                for ((generation, caller), logits) in running.into_iter().zip(logits) {
                    self.advance(generation, caller, logits);
                }
            }
            Err(error) => {
                for (_, caller) in running {
                    finish(&caller, Err(error.to_string().into()));
                }
            }
        }
        self.admit();
        let in_use = self.running.iter().map(|(running, _)| {
            running
                .sequence
                .capacity()
                .max(running.draft.tokens().len())
        });
        self.prefixes.make_room(in_use.sum());
    }

    fn advance(&mut self, mut generation: Generation, caller: Caller, logits: Vec<Logits>) {
        let stream = |text: &str| drop(caller.send(Output::Text(text.into())));
        match guarded(|| generation.advance(logits, &self.vocabulary, &stream)) {
            Ok(None) => self.running.push((generation, caller)),
            Ok(Some(reply)) => {
                self.prefixes.keep(generation.sequence);
                finish(&caller, Ok(reply));
            }
            Err(error) => finish(&caller, Err(error)),
        }
    }

    /// Starts the waiting call, unless it and the running ones could outgrow one full window.
    fn admit(&mut self) {
        self.waiting.take_if(|(_, caller)| caller.is_closed());
        let running = || self.running.iter().map(|(running, _)| running);
        let reserved = running().map(|running| running.draft.most_tokens());
        let free = WINDOW.saturating_sub(reserved.sum());
        let fits = |(next, _): &mut (Generation, Caller)| next.draft.most_tokens() <= free;
        let Some((mut generation, caller)) = self.waiting.take_if(fits) else {
            return;
        };
        let in_use = running().map(|running| &running.sequence);
        generation.sequence = self.prefixes.take(generation.draft.tokens(), in_use);
        self.running.push((generation, caller));
    }
}

fn read(model: &Llama, running: &mut [(Generation, Caller)]) -> Result<Vec<Vec<Logits>>, BoxError> {
    if running.is_empty() {
        return Ok(Vec::new());
    }
    let inputs = running.iter_mut().map(|(running, _)| running.next_input());
    Ok(model.read(&mut inputs.collect::<Vec<_>>())?)
}

fn finish(caller: &Caller, reply: Result<Reply, BoxError>) {
    caller.send(Output::Done(reply)).ok();
}

/// Runs `work` on candle's own thread pool, and catches the panic that a damaged file can cause.
pub(super) fn guarded<T: Send>(
    work: impl FnOnce() -> Result<T, BoxError> + Send,
) -> Result<T, BoxError> {
    let work = AssertUnwindSafe(|| candle_core::utils::with_threadpool(work));
    catch_unwind(work).unwrap_or_else(|panic| Err(panic_text(panic).into()))
}
