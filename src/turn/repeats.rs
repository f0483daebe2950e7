//! Detects a model that makes the same call step after step, and learns nothing from it.
//!
//! The third such step's call is refused, and the fourth ends the turn. This is worked out from the
//! transcript alone, so a restart comes to the same verdict.

use std::collections::HashSet;
use std::sync::Arc;

use ahash::HashMap;
use serde_json::Value;

use super::machine::Machine;
use super::record::CallResult;
use super::rules::{Rules, parse_arguments};
use crate::id::CallId;
use crate::{Message, Role, StopReason, ToolCall};

/// A tool with its arguments, however they are spaced and ordered.
type Call<'a> = (&'a str, Value);
/// A result's text, whether it is an error, and the hashes of its attachments.
type Answer<'a> = (&'a str, bool, Vec<&'a Arc<str>>);
/// What each call of one step gave. Equal calls within a step are a fan-out, and count as one.
type Results<'a> = HashMap<Call<'a>, HashSet<Answer<'a>>>;

impl Machine {
    /// Refuses each open call that repeats the last two steps in vain. One more repeat ends the
    /// turn.
    pub(super) fn refuse_repeats(&mut self, rules: &dyn Rules) {
        let agent = &rules.settings().name;
        let earlier = earlier_steps(self.conversation.transcript(), agent);
        if earlier.len() < 2 {
            return;
        }
        let earlier: Vec<_> = earlier.into_iter().map(results).collect();
        let mut refused: Vec<CallId> = Vec::new();
        for (id, open) in &self.conversation.turn.calls {
            let is_untouched = open.progress.is_untouched() && open.result.is_none();
            if !is_untouched || rules.is_repeatable(&open.call.tool) {
                continue;
            }
            let call = identify(&open.call);
            let past_results: Vec<_> = earlier.iter().map_while(|step| step.get(&call)).collect();
            match past_results[..] {
                [_, second, first] if first == second => {
                    let reason = StopReason::RepeatedCall {
                        agent: agent.to_string(),
                        tool: open.call.tool.clone(),
                    };
                    return self.end(reason.into());
                }
                [second, first, ..] if first == second => refused.push(id.clone()),
                _ => {}
            }
        }
        for id in refused {
            let text = "Not run: you made this very call in each of your last two steps, and its \
                        result did not change. Use that result, or do something else. Making it \
                        again ends your turn.";
            self.finish_call(rules, &id, CallResult::error(text));
        }
    }
}

/// Up to three steps of `agent` right before the transcript's last message, latest first. Any
/// other message between them is new information, and ends the series.
fn earlier_steps<'a>(transcript: &'a [Message], agent: &str) -> Vec<&'a [Message; 2]> {
    let before = transcript
        .split_last()
        .map_or(&[][..], |(_, before)| before);
    let is_step = |[reply, results]: &&[Message; 2]| {
        reply.author() == Some(agent) && results.role() == Role::Tool
    };
    before
        .as_rchunks()
        .1
        .iter()
        .rev()
        .take(3)
        .take_while(is_step)
        .collect()
}

fn results([reply, results]: &[Message; 2]) -> Results<'_> {
    let mut by_call = Results::default();
    for (call, result) in reply.calls().zip(results.results()) {
        let files = result.attachments.iter().map(|file| &file.hash).collect();
        by_call
            .entry(identify(call))
            .or_default()
            .insert((&result.text, result.is_error, files));
    }
    by_call
}

fn identify(call: &ToolCall) -> Call<'_> {
    (
        &call.tool,
        parse_arguments(&call.arguments).unwrap_or_else(|_| call.arguments.as_str().into()),
    )
}
