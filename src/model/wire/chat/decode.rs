//! Reads a reply, whole or in chunks.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::wire::failure::error_in;
use crate::model::wire::json::{
    count, items, kept_word, object, opaque, recount, spoil_cut_call, text, word,
};
use crate::model::wire::{Decoded, Decoder, Failure, Parsed, Sign};
use crate::model::{Progress, Reply};
use crate::{Block, ModelErrorKind as Kind, ToolCall};

/// How often a call's arguments are parsed in vain, to see whether they are complete. Each time
/// reads them all.
const MAX_GUESSES: u8 = 16;

#[derive(Default)]
pub(in crate::model::wire) struct Assembler {
    text: String,
    reasoning: String,
    /// OpenRouter's form of the reasoning, which may be signed.
    details: Vec<Value>,
    /// A signature that came beside the calls, not in one.
    extra: Value,
    calls: Vec<Call>,
    /// The call that each of the server's indexes last meant.
    by_index: HashMap<u64, usize>,
    by_id: HashMap<String, usize>,
    saw_choice: bool,
    finish_reason: Option<String>,
    /// Held back until the end, since the usage follows it.
    refusal: Option<Failure>,
    /// It went on after a finish reason, so only the end marker counts.
    finishes_falsely: bool,
    total_tokens: Option<u64>,
    reply: Reply,
}

struct Call {
    call: ToolCall,
    extra: Value,
    guesses: u8,
}

impl Decoder for Assembler {
    fn whole(&mut self, body: &Parsed<'_>) -> Result<(), Failure> {
        let message = &self.choice(body)?["message"];
        self.saw_choice = message.is_object();
        self.add_text(message, &Progress::default());
        self.calls.extend(calls_of(message).map(Call::of));
        Ok(())
    }

    fn event(&mut self, chunk: &Parsed<'_>, progress: &Progress) -> Result<Sign, Failure> {
        let had_finished = self.finish_reason.is_some();
        let (choice, before) = (
            self.choice(chunk)?,
            (self.saw_choice, self.text.len(), self.reasoning.len()),
        );
        // Some servers put all of the message in one chunk, and some repeat it in the last.
        let is_first = self.text.is_empty() && self.calls.is_empty();
        let delta = if is_first && !choice["delta"].is_object() {
            &choice["message"]
        } else {
            &choice["delta"]
        };
        self.saw_choice |= choice.is_object();
        self.add_text(delta, progress);
        calls_of(delta).for_each(|call| self.add_fragment(count(&call["index"]), Call::of(call)));
        let has_grown = before != (self.saw_choice, self.text.len(), self.reasoning.len());
        let is_news = has_grown
            || calls_of(delta).next().is_some()
            || !items(&delta["reasoning_details"]).is_empty();
        self.finishes_falsely |= had_finished && is_news;
        let finishes = self.finish_reason.is_some() && !had_finished;
        Ok(match (finishes, is_news) {
            (true, _) => Sign::Finished,
            (false, true) => Sign::Progress,
            (false, false) => Sign::KeepAlive,
        })
    }

    fn finish(&mut self, is_marked: bool) -> Result<Decoded, Failure> {
        self.count_hidden_reasoning();
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal.billed_as(std::mem::take(&mut self.reply)));
        }
        if !is_marked && (self.finish_reason.is_none() || self.finishes_falsely) {
            return Err(Failure::broke_off());
        }
        if !self.saw_choice {
            return Err(Failure::no_message());
        }
        let Self {
            text,
            reasoning,
            details,
            extra,
            mut calls,
            mut reply,
            finish_reason,
            ..
        } = std::mem::take(self);
        if !reasoning.is_empty() || !details.is_empty() {
            let (reasoning, details) = (
                (!reasoning.is_empty()).then_some(reasoning),
                (!details.is_empty()).then_some(details),
            );
            reply.content.push(opaque(
                object!("reasoning_content": reasoning, "reasoning_details": details),
            ));
        }
        reply
            .content
            .extend((!text.is_empty()).then_some(Block::Text(text)));
        if let Some(first) = calls.first_mut().filter(|first| first.extra.is_null()) {
            first.extra = extra;
        }
        let is_only_announced = finish_reason.is_none()
            && calls
                .last()
                .is_some_and(|last| last.call.arguments.is_empty());
        for Call { call, extra, .. } in calls {
            reply
                .content
                .extend((!extra.is_null()).then(|| opaque(object!("extra_content": extra))));
            reply.content.push(Block::Call(call));
        }
        if reply.truncated || is_only_announced {
            spoil_cut_call(&mut reply.content);
        }
        Ok(Decoded {
            reply,
            paused: false,
        })
    }
}

impl Assembler {
    /// Reads what whole replies and chunks have in common.
    fn choice<'a, 'b>(&mut self, body: &'a Parsed<'b>) -> Result<&'a Parsed<'b>, Failure> {
        let choice = items(&body["choices"]).first().unwrap_or(&Parsed::Null);
        error_in(choice)?;
        for usage in [&choice["usage"], &body["x_groq"]["usage"], &body["usage"]]
            .into_iter()
            .filter(|usage| usage.is_object())
        {
            recount(&mut self.reply.input_tokens, &usage["prompt_tokens"]);
            recount(&mut self.reply.output_tokens, &usage["completion_tokens"]);
            recount(&mut self.total_tokens, &usage["total_tokens"]);
            recount(
                &mut self.reply.cached_tokens,
                &usage["prompt_cache_hit_tokens"],
            );
            recount(
                &mut self.reply.cached_tokens,
                &usage["prompt_tokens_details"]["cached_tokens"],
            );
            recount(
                &mut self.reply.cache_write_tokens,
                &usage["prompt_tokens_details"]["cache_write_tokens"],
            );
            recount(
                &mut self.reply.reasoning_tokens,
                &usage["completion_tokens_details"]["reasoning_tokens"],
            );
        }
        if let Some(reason) = word(&choice["finish_reason"]).filter(|reason| *reason != "null") {
            let reason = reason.to_ascii_lowercase();
            match is_cut_off(&reason) {
                Ok(is_cut_off) => self.reply.truncated = is_cut_off,
                Err(failure) if failure.error.kind() == Kind::Refused => {
                    self.refusal = Some(failure)
                }
                Err(failure) => return Err(failure),
            }
            self.finish_reason = Some(reason);
        }
        Ok(choice)
    }

    /// Some servers count reasoning only in the total, though it is billed as output.
    fn count_hidden_reasoning(&mut self) {
        let Reply {
            input_tokens: Some(input),
            output_tokens: Some(output),
            reasoning_tokens,
            ..
        } = &mut self.reply
        else {
            return;
        };
        let hidden = self
            .total_tokens
            .unwrap_or(0)
            .saturating_sub(input.saturating_add(*output));
        if hidden > 0 {
            *output += hidden;
            reasoning_tokens.get_or_insert(hidden);
        }
    }

    fn add_text(&mut self, message: &Parsed<'_>, progress: &Progress) {
        for part in items(&message["content"])
            .iter()
            .chain(items(&message["refusal"]))
        {
            if part["type"] == "thinking" || part["type"] == "reasoning" {
                let thoughts = items(&part["thinking"]).iter().chain([part]);
                self.reasoning.extend(
                    thoughts.filter_map(|thought| thought.as_str().or(thought["text"].as_str())),
                );
            } else if let Some(said) = [part, &part["text"], &part["refusal"]]
                .into_iter()
                .find(|said| matches!(said, Parsed::String(_) | Parsed::Number(_)))
            {
                let said = text(said);
                progress.text(&said);
                self.text.push_str(&said);
            }
        }
        self.reasoning
            .extend(word(&message["reasoning_content"]).or(word(&message["reasoning"])));
        items(&message["reasoning_details"])
            .iter()
            .for_each(|detail| self.add_detail(&detail.to_value()));
        if message["extra_content"].is_object() {
            self.extra = message["extra_content"].to_value();
        }
    }

    /// Text comes in pieces, and its signature last.
    fn add_detail(&mut self, detail: &Value) {
        let Some(fields) = detail.as_object() else {
            return;
        };
        let goes_on = |last: &&mut Value| {
            ["type", "index"]
                .iter()
                .all(|field| last[field] == detail[field])
                && kept_word(&last["signature"])
                    .or(kept_word(&last["data"]))
                    .is_none()
        };
        let Some(last) = self.details.last_mut().filter(goes_on) else {
            return self.details.push(detail.clone());
        };
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match (&mut last[name], value) {
                (Value::String(so_far), Value::String(more))
                    if name == "text" || name == "summary" =>
                {
                    so_far.push_str(more)
                }
                (field, _) => *field = value.clone(),
            }
        }
    }

    fn add_fragment(&mut self, index: Option<u64>, part: Call) {
        let (
            ToolCall {
                provider_id: id,
                tool,
                arguments,
                ..
            },
            last,
        ) = (&part.call, self.calls.len().checked_sub(1));
        let by_id = self.by_id.get(id).copied();
        let at = match index.map(|index| self.by_index.get(&index).copied()) {
            // Calls that share an index may still take turns.
            Some(Some(at)) if self.calls[at].call.provider_id != *id => by_id.or(Some(at)),
            Some(Some(at)) => Some(at),
            // A fragment with no name can start nothing, whatever its index says.
            Some(None) => by_id
                .or(last.filter(|_| id.is_empty()))
                .filter(|_| tool.is_empty()),
            None => by_id.or(last),
        };
        if at.is_some_and(|at| self.calls[at].take(&part))
            || id.is_empty() && tool.is_empty() && arguments.is_empty()
        {
            return;
        }
        self.by_index
            .extend(index.map(|index| (index, self.calls.len())));
        self.by_id
            .extend((!id.is_empty()).then(|| (id.clone(), self.calls.len())));
        self.calls.push(part);
    }
}

impl Call {
    fn of(call: &Parsed<'_>) -> Self {
        let function = if call["function"].is_object() {
            &call["function"]
        } else {
            call
        };
        let extra = Some(&call["extra_content"])
            .filter(|extra| extra.is_object())
            .map(Parsed::to_value)
            .unwrap_or_default();
        Self {
            call: ToolCall::new(
                text(&call["id"]),
                text(&function["name"]),
                text(&function["arguments"]),
            ),
            extra,
            guesses: 0,
        }
    }

    /// Adds `part` unless that is another call. Blank means unchanged, and some servers give every
    /// call the same id.
    fn take(
        &mut self,
        Self {
            call: part, extra, ..
        }: &Self,
    ) -> bool {
        let agrees = |old: &str, new: &str| old.is_empty() || new.is_empty() || old == new;
        let call = &mut self.call;
        let is_rest_of_name = part.provider_id.is_empty()
            && !call.provider_id.is_empty()
            && call.arguments.is_empty();
        if !agrees(&call.provider_id, &part.provider_id)
            || !agrees(&call.tool, &part.tool) && !is_rest_of_name
        {
            return false;
        }
        let may_start_over = part.arguments.starts_with('{')
            && call.arguments.ends_with('}')
            && self.guesses < MAX_GUESSES;
        let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
        match may_start_over.then(|| parse(&call.arguments)).flatten() {
            None => self.guesses += u8::from(may_start_over),
            Some(_) if !part.tool.is_empty() && part.provider_id.is_empty() => return false,
            // Running a tool twice is worse than running it once for two calls that are the same in
            // everything.
            Some(so_far)
                if call.arguments == "{}"
                    || parse(&part.arguments).is_some_and(|again| again == so_far) =>
            {
                call.arguments.clear()
            }
            Some(_) if !part.tool.is_empty() => return false,
            Some(_) => {}
        }
        call.arguments.push_str(&part.arguments);
        if call.tool != part.tool {
            call.tool.push_str(&part.tool);
        }
        if call.provider_id.is_empty() {
            call.provider_id.clone_from(&part.provider_id);
        }
        if !extra.is_null() {
            self.extra = extra.clone();
        }
        true
    }
}

fn calls_of<'a, 'b>(message: &'a Parsed<'b>) -> impl Iterator<Item = &'a Parsed<'b>> {
    let legacy = Some(&message["function_call"])
        .filter(|call| word(&call["name"]).or(word(&call["arguments"])).is_some());
    let calls = items(&message["tool_calls"]);
    calls
        .iter()
        .filter(|call| call.is_object())
        .chain(legacy.filter(|_| calls.is_empty()))
}

/// Servers have many words for each way to end. One that is unknown counts as an answer.
fn is_cut_off(reason: &str) -> Result<bool, Failure> {
    let has = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    let message = || format!("the reply ended with `{reason}`");
    match reason {
        "" | "stop" | "tool_calls" => Ok(false),
        _ if has(&["malformed", "unexpected_tool"]) => Err(Failure::botched(message())),
        _ if has(&[
            "filter",
            "safety",
            "recitation",
            "prohibited",
            "blocklist",
            "sensitive",
            "refusal",
        ]) =>
        {
            Err(Failure::new(Kind::Refused, message()))
        }
        _ if has(&[
            "error",
            "abort",
            "fail",
            "insufficient",
            "cancel",
            "timeout",
        ]) =>
        {
            Err(Failure::new(Kind::Unavailable, message()))
        }
        _ => Ok(has(&["length", "max_tokens", "context_window"])),
    }
}
