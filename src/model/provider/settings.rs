//! Fits an agent's settings to a model, which may not take them all.
//!
//! A name says little about a model behind a gateway or an Azure deployment, so most of this is
//! learnt from refusals.

use std::fmt;

use crate::ModelError;
use crate::ModelErrorKind::Rejected;
use crate::model::catalog::{DEFAULT_ANTHROPIC_MODEL, DEFAULT_OPENAI_MODEL};
use crate::model::wire::{Quirks, Settings, Target};
use crate::model::{Effort, Format, Quirk, Request};

/// Reasoning counts as output, and may use up a cap below this before the answer begins.
const ROOM_TO_REASON: u32 = 16_384;

/// Words with which servers say that they do not take a field.
const NOT_TAKEN: [&str; 7] = [
    "support",
    "deprecated",
    "removed",
    "not permitted",
    "unknown",
    "unrecognized",
    "only 1",
];

/// A setting that a model does not take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unsupported {
    /// Some models take a temperature at one effort and not at another.
    Temperature { effort: Option<Effort> },
    /// Never `medium`, which has no level to fall to.
    Effort(Effort),
    /// Any effort at all. Only one that the agent has not asked for is given up.
    UnaskedEffort,
    /// The output cap under the name `max_tokens`.
    MaxTokens,
}

impl Unsupported {
    /// The setting of `sent` that `error` refuses, if the call can do without it.
    pub(super) fn named_by(error: &ModelError, sent: Target<'_>) -> Option<Self> {
        if error.kind() != Rejected || error.status().is_none() {
            return None;
        }
        let message = error.to_string().to_lowercase();
        let Settings {
            temperature,
            effort,
            is_effort_asked,
        } = sent.settings;
        // The refusal goes on to list the values that are supported.
        let complaint = message.split("supported values").next().unwrap_or_default();
        if let Some(level) = effort.filter(|level| *level != Effort::Medium)
            && complaint.contains("unsupported value")
            && complaint.contains(&format!("'{}'", level.name()))
        {
            return Some(Self::Effort(level));
        }
        let words: Vec<_> = message
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .collect();
        let is_not_taken =
            |field| words.contains(&field) && NOT_TAKEN.iter().any(|word| message.contains(word));
        let is_out_of_range = words.contains(&"range") || words.contains(&"between");
        if temperature.is_some() && is_not_taken("temperature") && !is_out_of_range {
            return Some(Self::Temperature { effort });
        }
        if effort.is_some() && !is_effort_asked && is_not_taken("reasoning_effort") {
            return Some(Self::UnaskedEffort);
        }
        let has_old_cap =
            sent.format == Format::Chat && !sent.quirks.has(Quirk::MaxCompletionTokens);
        (has_old_cap && message.contains("use 'max_completion_tokens'")).then_some(Self::MaxTokens)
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

/// Goes on from "the model".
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
/// The default models reason unless they are told not to. Where the agent has not asked for
/// reasoning, it gives way to what the agent has asked for.
pub(super) fn wanted(model: &str, format: Format, quirks: Quirks, request: &Request) -> Settings {
    let is_tight = request
        .max_output_tokens
        .is_some_and(|cap| cap < ROOM_TO_REASON);
    let reasoning_interferes = if model.starts_with(DEFAULT_OPENAI_MODEL) {
        let has_temperature = request.temperature.is_some() && !quirks.has(Quirk::NoTemperature);
        let has_tools_in_chat = format == Format::Chat && !request.tools.is_empty();
        is_tight || has_temperature || has_tools_in_chat
    } else {
        is_tight && model.starts_with(DEFAULT_ANTHROPIC_MODEL)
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
