//! A wait in words, for the protocols whose clients show text.

use crate::util::timestamp;
use crate::{Wait, WaitKind};

pub(super) fn describe(wait: &Wait) -> String {
    let agent = &wait.agent;
    match &wait.kind {
        WaitKind::Question {
            question, choices, ..
        } => {
            let choices = choices.iter().map(|choice| format!("\n- {choice}"));
            format!("{question}{}", String::from_iter(choices))
        }
        WaitKind::Approval {
            tool,
            arguments,
            reserved,
            ..
        } => {
            let whose = if *reserved { "an operator's " } else { "" };
            format!("{agent} needs {whose}approval to call `{tool}` with {arguments}.")
        }
        WaitKind::Signal { name, .. } => format!("{agent} waits for the signal `{name}`."),
        WaitKind::Tool { tool, .. } => format!("{agent} waits for the result of `{tool}`."),
        _ => {
            let until = wait.due.map(|due| format!(" until {}", timestamp(due)));
            format!("{agent} waits{}.", until.unwrap_or_default())
        }
    }
}
