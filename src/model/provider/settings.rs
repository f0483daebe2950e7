//! Fits an agent's settings to a model, which may not take them all.
//!
//! A name says little about a model behind a gateway or an Azure deployment, so most of this is
//! learnt from refusals.

use std::fmt;

use crate::ModelErrorKind::Rejected;
use crate::model::request::{Effort, Request};
use crate::model::wire::{Complaint, Failure, Format, Quirk, Quirks, Settings, Target};

pub(crate) const DEFAULT_OPENAI_MODEL: &str = "gpt-6-luna";
pub(crate) const DEFAULT_ANTHROPIC_MODEL: &str = "claude-haiku-5-5";

/// Reasoning counts as output, and may use up a cap below this before the answer begins.
const ROOM_TO_REASON: u32 = 16_384;

/// A setting that a model does not take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unsupported {
    /// Some models take a temperature at one effort and not at another.
    Temperature { effort: Option<Effort> },
    /// One level of effort. Never `medium`, which has no other level to fall back to.
    Effort(Effort),
    /// Any effort at all. Only one that the agent has not asked for is given up.
    UnaskedEffort,
    /// The output cap under the name `max_tokens`.
    MaxTokens,
}

impl Unsupported {
    /// The setting of `sent` that `failure` objects to, if the call can do without it.
    pub(super) fn refused_by(failure: &Failure, sent: Target<'_>) -> Option<Self> {
        if failure.error.kind() != Rejected {
            return None;
        }
        let effort = sent.settings.effort;
        if let Some(level) = effort
            && level != Effort::Medium
            && failure.complains_of(Complaint::EffortLevel(level))
        {
            return Some(Self::Effort(level));
        }
        if sent.settings.temperature.is_some() && failure.complains_of(Complaint::Temperature) {
            return Some(Self::Temperature { effort });
        }
        let is_effort_unasked = effort.is_some() && !sent.settings.is_effort_asked;
        if is_effort_unasked && failure.complains_of(Complaint::EffortField) {
            return Some(Self::UnaskedEffort);
        }
        let uses_max_tokens =
            sent.format == Format::Chat && !sent.quirks.has(Quirk::MaxCompletionTokens);
        if uses_max_tokens && failure.complains_of(Complaint::MaxTokens) {
            return Some(Self::MaxTokens);
        }
        None
    }
}

/// Changes `target` so that it sends none of `unsupported`.
pub(super) fn avoid(unsupported: &[Unsupported], target: &mut Target<'_>) {
    let settings = &mut target.settings;
    if !settings.is_effort_asked && unsupported.contains(&Unsupported::UnaskedEffort) {
        settings.effort = None;
    }
    while let Some(level) = settings.effort
        && unsupported.contains(&Unsupported::Effort(level))
    {
        settings.effort = Some(towards_medium(level));
    }
    if unsupported.contains(&Unsupported::Temperature {
        effort: settings.effort,
    }) {
        settings.temperature = None;
    }
    if unsupported.contains(&Unsupported::MaxTokens) {
        target.quirks = target.quirks.with(Quirk::MaxCompletionTokens, true);
    }
}

/// Completes a sentence that begins with "the model".
impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Temperature { .. } => f.write_str("takes no temperature, so none is sent"),
            Self::Effort(level) => {
                write!(
                    f,
                    "has no reasoning effort `{}`, so it gets `{}`",
                    level.name(),
                    towards_medium(*level).name()
                )
            }
            Self::UnaskedEffort => f.write_str("takes no reasoning effort, so none is sent"),
            Self::MaxTokens => {
                f.write_str("takes no `max_tokens`, so it gets `max_completion_tokens`")
            }
        }
    }
}

/// The next level to try. Every model that reasons has `medium`.
fn towards_medium(level: Effort) -> Effort {
    match level {
        Effort::None => Effort::Minimal,
        Effort::Minimal => Effort::Low,
        Effort::Low | Effort::Medium | Effort::High => Effort::Medium,
        Effort::XHigh => Effort::High,
        Effort::Max => Effort::XHigh,
    }
}

/// The settings to ask `model` for, before any is known to be unsupported.
///
/// The default models reason unless they are told not to. If the agent has not asked for reasoning,
/// it is turned off where it conflicts with a setting that the agent has asked for.
pub(super) fn wanted(model: &str, format: Format, quirks: Quirks, request: &Request) -> Settings {
    let has_small_cap = request
        .max_output_tokens
        .is_some_and(|cap| cap < ROOM_TO_REASON);
    let reasoning_interferes = if model.starts_with(DEFAULT_OPENAI_MODEL) {
        let has_temperature = request.temperature.is_some() && !quirks.has(Quirk::NoTemperature);
        let has_tools_in_chat = format == Format::Chat && !request.tools.is_empty();
        has_small_cap || has_temperature || has_tools_in_chat
    } else {
        has_small_cap && model.starts_with(DEFAULT_ANTHROPIC_MODEL)
    };
    let effort = request
        .effort
        .or(reasoning_interferes.then_some(Effort::None));
    Settings {
        temperature: request.temperature,
        effort,
        is_effort_asked: request.effort.is_some(),
    }
}
