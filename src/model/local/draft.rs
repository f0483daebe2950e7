//! A prompt, and the tokens that have been written after it.

use candle_transformers::generation::LogitsProcessor;
use llguidance::Matcher;

use super::BoxError;
use super::llama::WINDOW;
use super::logits::{self, Logits};
use super::vocabulary::Vocabulary;
use crate::model::request::Request;

const DEFAULT_OUTPUT_TOKENS: usize = 1024;
/// A stretch of this many tokens that comes for the third time is a loop.
const LOOP: usize = 24;

pub(super) struct Draft {
    tokens: Vec<u32>,
    prompt_tokens: usize,
    most_tokens: usize,
    sampler: LogitsProcessor,
    grammar: Option<Matcher>,
    /// What was written, without the opening.
    bytes: Vec<u8>,
    is_complete: bool,
}

impl Draft {
    pub(super) fn new(prompt: Vec<u32>, request: &Request) -> Self {
        let cap = request.max_output_tokens;
        let cap = cap.map_or(DEFAULT_OUTPUT_TOKENS, |cap| cap as usize);
        Self {
            prompt_tokens: prompt.len(),
            most_tokens: WINDOW.min(prompt.len().saturating_add(cap)),
            tokens: prompt,
            sampler: logits::sampler(request.temperature),
            grammar: None,
            bytes: Vec::new(),
            is_complete: false,
        }
    }

    pub(super) fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// How many tokens it can come to have.
    pub(super) fn most_tokens(&self) -> usize {
        self.most_tokens
    }

    pub(super) fn prompt(&self) -> &[u32] {
        &self.tokens[..self.prompt_tokens]
    }

    pub(super) fn written(&self) -> &[u32] {
        &self.tokens[self.prompt_tokens..]
    }

    /// What was written, without a last character that the next token has yet to complete.
    pub(super) fn text(&self) -> &[u8] {
        let last = self.bytes.utf8_chunks().last();
        let tail = last.map_or(&[][..], |chunk| chunk.invalid());
        match str::from_utf8(tail) {
            Err(error) if error.error_len().is_none() => {
                &self.bytes[..self.bytes.len() - tail.len()]
            }
            _ => &self.bytes,
        }
    }

    /// Whether the model has ended its turn, or its grammar allows nothing more.
    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Whether it is complete, full or looping.
    pub(super) fn is_over(&self) -> bool {
        self.is_complete || self.room() == 0 || is_looping(self.written())
    }

    /// Holds all that follows to `grammar`.
    pub(super) fn constrain(&mut self, grammar: Matcher) {
        self.grammar = Some(grammar);
    }

    /// Writes tokens that are no part of the text, and what the grammar must begin with.
    pub(super) fn open(
        &mut self,
        opening: &[u32],
        vocabulary: &Vocabulary,
    ) -> Result<(), BoxError> {
        self.tokens.extend(opening.iter().take(self.room()));
        self.write_forced(vocabulary)
    }

    /// Writes one token of the model's choice, and all that the grammar then forces.
    pub(super) fn write(
        &mut self,
        mut logits: Logits,
        vocabulary: &Vocabulary,
    ) -> Result<(), BoxError> {
        if self.is_over() {
            return Ok(());
        }
        if let Some(grammar) = &mut self.grammar {
            let mask = grammar.compute_mask()?;
            logits.allow_only(|token| (token as usize) < mask.len() && mask.is_allowed(token));
        }
        let token = logits.sample(&mut self.sampler)?;
        if vocabulary.piece(token).is_none() {
            self.is_complete = true;
            return Ok(());
        }
        self.push(token, vocabulary)?;
        self.write_forced(vocabulary)
    }

    fn write_forced(&mut self, vocabulary: &Vocabulary) -> Result<(), BoxError> {
        let Some(grammar) = self.grammar.as_mut().filter(|_| !self.is_complete) else {
            return Ok(());
        };
        for token in grammar.compute_ff_tokens().into_iter().take(self.room()) {
            self.push(token, vocabulary)?;
        }
        Ok(())
    }

    fn push(&mut self, token: u32, vocabulary: &Vocabulary) -> Result<(), BoxError> {
        if let Some(grammar) = &mut self.grammar {
            grammar.consume_token(token)?;
            self.is_complete = grammar.is_stopped();
        }
        self.tokens.push(token);
        self.bytes
            .extend(vocabulary.piece(token).unwrap_or_default());
        Ok(())
    }

    fn room(&self) -> usize {
        self.most_tokens - self.tokens.len()
    }
}

fn is_looping(written: &[u32]) -> bool {
    written.last_chunk::<LOOP>().is_some_and(|tail| {
        let stretches = written.windows(LOOP);
        stretches.filter(|stretch| stretch == tail).count() >= 3
    })
}
