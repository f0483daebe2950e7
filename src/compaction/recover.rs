//! Changes a request that a provider has refused, so that no message makes a thread unusable.
//!
//! | the refusal | what is tried, in order |
//! | --- | --- |
//! | too large | the window that it names; half the size, and so on; with compaction off, without suspect messages |
//! | a bad request | a smaller one, in case the wording is only new; without suspect messages |
//! | by a content filter | without suspect messages |
//!
//! All but a named window are guesses. A guess is recorded only once the provider has taken the
//! request, so a wrong one leaves no trace.

use std::collections::VecDeque;
use std::ops::Range;

use super::compactor::Compactor;
use super::measure::{Calibration, MIN_SUMMARIZED_TOKENS, Measure};
use crate::middleware::Halt;
use crate::turn::{LearnedWindow, Record, Size, WorkingContext};
use crate::{Message, ModelError, ModelErrorKind as Kind, Role};

/// How often a request is fitted to a named window, each time by the count that came with it.
const MAX_REFITS: u32 = 3;
const MAX_HALVINGS: usize = 8;
/// No model has a smaller window, so a smaller request was refused for another reason.
const MIN_SUSPECT_TOKENS: u64 = 2000;

/// Why a provider may have refused a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Size,
    Content,
    /// Its size, its content, or something that no change to the messages can mend.
    Unknown,
}

impl Cause {
    /// `None` if the failure is not about the messages.
    pub(super) fn of(halt: &Halt) -> Option<Self> {
        let error = halt.model_error()?;
        let is_about_request = matches!(error.status(), None | Some(..300 | 400 | 413 | 422));
        match error.kind() {
            Kind::ContextOverflow => Some(Self::Size),
            Kind::Refused => Some(Self::Content),
            Kind::Rejected if is_about_request => Some(Self::Unknown),
            _ => None,
        }
    }
}

enum Guess {
    /// The window is smaller by this divisor.
    Smaller(u64),
    /// The messages at these positions are at fault.
    Omit(Range<usize>),
}

/// What is left to try in one step.
pub(super) struct Recovery {
    /// The error to report if nothing helps.
    error: Halt,
    refits: u32,
    guesses: VecDeque<Guess>,
}

impl Compactor<'_> {
    /// Prepares another try after `halt`, or gives the error to end the turn with. `refused_by`
    /// names the model that got the request.
    pub(crate) async fn recover(&mut self, halt: Halt, refused_by: &str) -> Result<(), Halt> {
        let (Some(cause), Some(error)) = (Cause::of(&halt), halt.model_error()) else {
            return Err(halt);
        };
        if cause == Cause::Size {
            self.learn_from(error, refused_by).await;
        }
        let refused = self.measure();
        let mut recovery = match self.recovery.take() {
            Some(recovery) => *recovery,
            None => self.plan(cause, error, &refused),
        };

        let mut has_changed = false;
        if error.context_window().is_some() && recovery.refits < MAX_REFITS {
            recovery.refits += 1;
            self.fit_window().await?;
            has_changed = self.measure().total() < refused.total();
        }
        while !has_changed && let Some(guess) = recovery.guesses.pop_front() {
            self.is_tentative = true;
            has_changed = match guess {
                Guess::Smaller(divisor) => self.try_smaller(&refused, divisor, refused_by).await?,
                Guess::Omit(positions) => self.try_without(positions),
            };
        }
        if !has_changed {
            return Err(recovery.error);
        }
        self.recovery = Some(Box::new(recovery));
        Ok(())
    }

    fn plan(&self, cause: Cause, error: &ModelError, refused: &Measure) -> Recovery {
        let may_be_too_large = self.can_compact() && refused.total() >= MIN_SUSPECT_TOKENS;
        let divisors: &[u64] = match cause {
            Cause::Size if self.can_compact() => &[2; MAX_HALVINGS],
            Cause::Unknown if may_be_too_large => &[2, 8],
            Cause::Size | Cause::Unknown | Cause::Content => &[],
        };
        let mut guesses: VecDeque<_> = divisors.iter().copied().map(Guess::Smaller).collect();
        if cause != Cause::Size || !self.can_compact() {
            guesses.extend(suspects(&self.context).into_iter().map(Guess::Omit));
        }
        let window = error.context_window().unwrap_or(refused.total() / 2);
        let error = if cause == Cause::Size && refused.essential > window {
            self.prompt_too_large(refused.essential, Some(error))
        } else {
            error.clone()
        };
        Recovery {
            error: error.into(),
            refits: 0,
            guesses,
        }
    }

    /// Takes in the sizes that an overflow names.
    async fn learn_from(&mut self, overflow: &ModelError, refused_by: &str) {
        // A chain of fallbacks may have moved on to a model with another window.
        self.window.stated = self.model.context_window().await;
        let mut size = self.measure().size;
        let window = overflow.context_window().filter(|tokens| *tokens > 0);
        // It was too large, whatever the estimate says.
        let at_least = window.map_or(0, |window| window.saturating_add(window / 8));
        let counted = overflow.input_tokens();
        size.counted = counted.unwrap_or(size.counted.max(at_least));
        self.calibration = Calibration::of(size);
        if let Some(tokens) = window {
            self.window.learned = Some(tokens);
            let window = self.learned_window(tokens, refused_by);
            self.named_window = Some(Box::new(Record::Overflowed { window, size }));
        }
    }

    /// Fits the request to a guessed window. Returns whether that has made it smaller.
    async fn try_smaller(
        &mut self,
        refused: &Measure,
        divisor: u64,
        refused_by: &str,
    ) -> Result<bool, Halt> {
        let tokens = match &self.guessed_window {
            Some((last, _)) => last.tokens.min(refused.total()) / divisor,
            // The request before this one was taken.
            None => match self.context.last_request {
                Some(Size { counted, .. }) if counted < refused.total() => {
                    counted.max(refused.total() / divisor)
                }
                _ => refused.total() / divisor,
            },
        };
        let tokens = tokens.max(refused.essential + MIN_SUMMARIZED_TOKENS);
        let window = LearnedWindow {
            is_guess: true,
            ..self.learned_window(tokens, refused_by)
        };
        self.guessed_window = Some((Box::new(window), refused.size));
        self.fit_window().await?;
        Ok(self.measure().total() < refused.total())
    }

    /// Undoes the guesses so far, and leaves out the messages at `positions` instead.
    fn try_without(&mut self, positions: Range<usize>) -> bool {
        self.guessed_window = None;
        self.context.compacted = self.recorded.clone();
        let before = self.context.messages();
        let omitted = &mut self.context.compacted.trim.omitted;
        omitted.retain(|earlier| earlier.start < positions.start);
        omitted.push(positions);
        self.context.messages() != before
    }

    fn learned_window(&self, tokens: u64, refused_by: &str) -> LearnedWindow {
        let is_own_model = refused_by == self.model.name();
        LearnedWindow {
            model: self.model.name().to_owned(),
            agent: (!is_own_model).then(|| self.agent.name().clone()),
            tokens,
            stated: self.window.stated,
            is_guess: false,
        }
    }
}

/// The stretches before this turn's prompt that a provider may have refused, the smallest first.
fn suspects(context: &WorkingContext) -> Vec<Range<usize>> {
    // A view may have rewritten the prompt, and then its place is not known.
    let Some(prompt) = context.entries.iter().find(|it| context.is_prompt(it)) else {
        return Vec::new();
    };
    let prompt = prompt.at;
    // No model has taken what follows its last reply. Results cannot go without their calls.
    let mut earlier = context.entries.iter().rev().filter(|it| it.at < prompt);
    let last_reply = earlier.find(|entry| entry.message.role() == Role::Assistant);
    let unanswered = last_reply.map_or(0, |reply| match reply.message.calls().next() {
        Some(_) => reply.at,
        None => reply.at + 1,
    });
    // An answer that ignores a client's instructions is the last resort.
    let entries = context.entries.iter();
    let instructions =
        entries.take_while(|it| it.message.text().starts_with(Message::INSTRUCTIONS));
    let first = instructions.last().map_or(0, |entry| entry.at + 1);
    let unanswered = unanswered.max(first);
    let mut suspects = match &context.refused_turns {
        Some(turns) => vec![
            unanswered..turns.end.min(prompt),
            unanswered..prompt,
            turns.start.clamp(first, unanswered)..prompt,
            first..prompt,
            0..prompt,
        ],
        None => Vec::from_iter(Some(unanswered..prompt)),
    };
    suspects.dedup();
    suspects.retain(|positions| !positions.is_empty());
    suspects
}
