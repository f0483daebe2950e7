//! Reads a reply, whole or as events.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::wire::json::{
    count, items, kept_text, kept_word, object, opaque, recount, spoil_cut_call, text, word,
};
use crate::model::wire::{Decoded, Decoder, Failure, Parsed, Sign};
use crate::model::{Progress, Reply};
use crate::{Block, ModelErrorKind as Kind, ToolCall};

#[derive(Default)]
pub(in crate::model::wire) struct Assembler {
    pieces: Vec<Piece>,
    /// The piece that each of the server's indexes last meant.
    by_index: HashMap<u64, usize>,
    saw_message: bool,
    stop_reason: Option<String>,
    /// Its input tokens are, as on the wire, only those that were neither read from the cache nor
    /// written to it.
    reply: Reply,
}

struct Piece {
    block: Value,
    /// The input of a call, as far as it was streamed.
    json: String,
}

impl Decoder for Assembler {
    fn whole(&mut self, body: &Parsed<'_>) -> Result<(), Failure> {
        self.saw_message = body["content"].is_array()
            || word(&body["content"])
                .or(word(&body["stop_reason"]))
                .is_some();
        self.add_message(body, &Progress::default());
        Ok(())
    }

    fn event(&mut self, event: &Parsed<'_>, progress: &Progress) -> Result<Sign, Failure> {
        let index = count(&event["index"]);
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.add_message(&event["message"], progress),
            "content_block_start" => self.start(index, &event["content_block"], progress),
            "content_block_delta" => self.extend(index, &event["delta"], progress),
            "content_block_stop" => {}
            "message_delta" => self.add_facts(&event["delta"], &event["usage"]),
            "message_stop" => return Ok(Sign::End),
            _ => return Ok(Sign::KeepAlive),
        }
        self.saw_message = true;
        Ok(
            if self.stop_reason.is_some() && event["type"] == "message_delta" {
                Sign::Finished
            } else {
                Sign::Progress
            },
        )
    }

    fn finish(&mut self, is_marked: bool) -> Result<Decoded, Failure> {
        let Self {
            pieces,
            saw_message,
            stop_reason,
            mut reply,
            ..
        } = std::mem::take(self);
        let read = [
            reply.input_tokens,
            reply.cached_tokens,
            reply.cache_write_tokens,
        ];
        reply.input_tokens = read.into_iter().flatten().reduce(u64::saturating_add);
        let message = || {
            format!(
                "the reply ended with `{}`",
                stop_reason.as_deref().unwrap_or_default()
            )
        };
        match stop_reason.as_deref() {
            None if !is_marked => return Err(Failure::broke_off()),
            _ if !saw_message => return Err(Failure::no_message()),
            Some("refusal") => return Err(Failure::new(Kind::Refused, message()).billed_as(reply)),
            Some("schema_enforcement_failed") => return Err(Failure::botched(message())),
            Some("model_context_window_exceeded") => {
                return Err(Failure::new(Kind::ContextOverflow, message()));
            }
            Some(reason) if reason.contains("error") => {
                return Err(Failure::new(Kind::Unavailable, message()));
            }
            reason => reply.truncated = matches!(reason, Some("max_tokens" | "length")),
        }
        reply.content = pieces.into_iter().filter_map(Piece::into_block).collect();
        if reply.truncated {
            spoil_cut_call(&mut reply.content);
        }
        Ok(Decoded {
            reply,
            paused: stop_reason.is_some_and(|reason| reason == "pause_turn"),
        })
    }
}

impl Assembler {
    fn add_message(&mut self, message: &Parsed<'_>, progress: &Progress) {
        items(&message["content"])
            .iter()
            .for_each(|block| self.start(None, block, progress));
        self.add_facts(message, &message["usage"]);
    }

    fn add_facts(&mut self, ending: &Parsed<'_>, usage: &Parsed<'_>) {
        self.stop_reason = word(&ending["stop_reason"])
            .map(str::to_owned)
            .or(self.stop_reason.take());
        recount(&mut self.reply.input_tokens, &usage["input_tokens"]);
        recount(&mut self.reply.output_tokens, &usage["output_tokens"]);
        recount(
            &mut self.reply.cached_tokens,
            &usage["cache_read_input_tokens"],
        );
        recount(
            &mut self.reply.cache_write_tokens,
            &usage["cache_creation_input_tokens"],
        );
        recount(
            &mut self.reply.reasoning_tokens,
            &usage["output_tokens_details"]["thinking_tokens"],
        );
    }

    fn start(&mut self, index: Option<u64>, block: &Parsed<'_>, progress: &Progress) {
        let mut block = match block {
            Parsed::Object(_) => block.to_value(),
            Parsed::String(text) => object!("text": &**text),
            _ => return,
        };
        // A start that is only repeated must not become a second call.
        let known = index
            .and_then(|index| self.by_index.get(&index))
            .map(|at| &self.pieces[*at]);
        if known.is_some_and(|known| known.block == block && known.json.is_empty()) {
            return;
        }
        if kept_word(&block["type"]).is_none() {
            block["type"] = if block["name"].is_string() {
                "tool_use"
            } else {
                "text"
            }
            .into();
        }
        if block["type"] == "text" {
            progress.text(&kept_text(&block["text"]));
        }
        self.by_index
            .extend(index.map(|index| (index, self.pieces.len())));
        self.pieces.push(Piece {
            block,
            json: String::new(),
        });
    }

    fn extend(&mut self, index: Option<u64>, delta: &Parsed<'_>, progress: &Progress) {
        for (field, kind) in [
            ("text", "text"),
            ("thinking", "thinking"),
            ("signature", "thinking"),
            ("partial_json", "tool_use"),
        ] {
            let more = text(&delta[field]);
            if more.is_empty() {
                continue;
            }
            let known = index
                .and_then(|index| self.by_index.get(&index).copied())
                .or(self.pieces.len().checked_sub(1));
            // A server's own tools have other types, which end alike.
            let known = known.filter(|at| {
                self.pieces[*at].block["type"]
                    .as_str()
                    .is_some_and(|own| own.ends_with(kind))
            });
            let at = known.unwrap_or_else(|| {
                self.start(index, &Parsed::from(&object!("type": kind)), progress);
                self.pieces.len() - 1
            });
            progress.text(if field == "text" { &more } else { "" });
            let Piece { block, json } = &mut self.pieces[at];
            match field {
                "partial_json" => json.push_str(&more),
                "signature" => block[field] = more.into(),
                _ => match &mut block[field] {
                    Value::String(so_far) => so_far.push_str(&more),
                    empty => *empty = more.into(),
                },
            }
        }
    }
}

impl Piece {
    fn into_block(self) -> Option<Block> {
        let Self { mut block, json } = self;
        match block["type"].as_str().unwrap_or_default() {
            "text" => Some(kept_text(&block["text"]))
                .filter(|text| !text.is_empty())
                .map(Block::Text),
            "tool_use" => {
                let arguments = if json.trim().is_empty() {
                    kept_text(&block["input"])
                } else {
                    json
                };
                Some(Block::Call(ToolCall::new(
                    kept_text(&block["id"]),
                    kept_text(&block["name"]),
                    arguments,
                )))
            }
            _ => {
                if let Ok(input) = serde_json::from_str(&json) {
                    block["input"] = input;
                }
                Some(opaque(object!("block": block)))
            }
        }
    }
}
