//! Reads a reply, whole or as events. A stream says each item three times, and servers leave out
//! any of them.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::wire::failure::{error_in, provider_error};
use crate::model::wire::json::{
    count, items, kept_text, kept_word, object, opaque, recount, spoil_cut_call, text, word,
};
use crate::model::wire::{Decoded, Decoder, Failure, Parsed, Sign};
use crate::model::{Progress, Reply};
use crate::{Block, ModelErrorKind as Kind, ToolCall};

const MESSAGE: &str = "message";
const CALL: &str = "function_call";
/// Stands between the texts of two messages.
const GAP: &str = "\n\n";

#[derive(Default)]
pub(in crate::model::wire) struct Assembler {
    items: Vec<Item>,
    /// The item that each id and index last meant.
    by_key: HashMap<String, usize>,
    /// The item whose text was last streamed.
    speaking: Option<usize>,
    is_finished: bool,
    reply: Reply,
}

struct Item {
    value: Value,
    /// A message's text or a call's arguments.
    text: String,
    is_done: bool,
}

impl Decoder for Assembler {
    fn whole(&mut self, body: &Parsed<'_>) -> Result<(), Failure> {
        match word(&body["status"]) {
            None if !body["output"].is_array() => Err(Failure::no_message()),
            status => self.end(body, status.unwrap_or("completed")),
        }
    }

    fn event(&mut self, event: &Parsed<'_>, progress: &Progress) -> Result<Sign, Failure> {
        let Some(kind) = event["type"]
            .as_str()
            .and_then(|kind| kind.strip_prefix("response."))
        else {
            return Ok(Sign::KeepAlive);
        };
        match kind {
            "output_item.added" | "output_item.done" if event["item"].is_object() => {
                self.announce(event, kind.ends_with("done"))
            }
            "output_text.delta" | "refusal.delta" => {
                let (at, delta) = (self.open_item(event, MESSAGE), text(&event["delta"]));
                if !delta.is_empty() && self.speaking.replace(at).is_some_and(|last| last != at) {
                    progress.text(GAP);
                }
                progress.text(&delta);
                self.items[at].text.push_str(&delta);
            }
            "function_call_arguments.delta" => {
                let at = self.open_item(event, CALL);
                self.items[at].text.push_str(&text(&event["delta"]));
            }
            "function_call_arguments.done" if word(&event["arguments"]).is_some() => {
                let at = self.open_item(event, CALL);
                self.items[at].text = text(&event["arguments"]).into();
            }
            "completed" | "done" | "incomplete" | "failed" | "cancelled" => {
                let stated = word(&event["response"]["status"])
                    .filter(|_| matches!(kind, "completed" | "done"));
                return self
                    .end(&event["response"], stated.unwrap_or(kind))
                    .map(|()| Sign::End);
            }
            "error" => {
                return Err(provider_error(
                    None,
                    &object!("type": "error", "error": event.to_value()),
                ));
            }
            _ => {}
        }
        Ok(Sign::Progress)
    }

    fn finish(&mut self, _: bool) -> Result<Decoded, Failure> {
        let Self {
            items,
            mut reply,
            is_finished: true,
            ..
        } = std::mem::take(self)
        else {
            return Err(Failure::broke_off());
        };
        let mut gap = "";
        for Item {
            value, text: said, ..
        } in items
        {
            match kind_of(&value) {
                MESSAGE if !said.is_empty() => {
                    reply.content.extend(
                        kept_word(&value["phase"]).map(|phase| opaque(object!("phase": phase))),
                    );
                    reply.content.push(Block::Text(
                        std::mem::replace(&mut gap, GAP).to_owned() + &said,
                    ));
                }
                CALL => {
                    let id = kept_word(&value["call_id"])
                        .or(kept_word(&value["id"]))
                        .unwrap_or_default();
                    reply.content.push(Block::Call(ToolCall::new(
                        id,
                        kept_text(&value["name"]),
                        said,
                    )));
                }
                "reasoning" => reply
                    .content
                    .extend(replayable(value).map(|item| opaque(object!("item": item)))),
                _ => {}
            }
        }
        if reply.truncated {
            spoil_cut_call(&mut reply.content);
        }
        Ok(Decoded {
            reply,
            paused: false,
        })
    }
}

impl Assembler {
    fn end(&mut self, response: &Parsed<'_>, status: &str) -> Result<(), Failure> {
        error_in(response)?;
        let (usage, reply) = (&response["usage"], &mut self.reply);
        recount(&mut reply.input_tokens, &usage["input_tokens"]);
        recount(&mut reply.output_tokens, &usage["output_tokens"]);
        recount(
            &mut reply.cached_tokens,
            &usage["input_tokens_details"]["cached_tokens"],
        );
        recount(
            &mut reply.cache_write_tokens,
            &usage["input_tokens_details"]["cache_write_tokens"],
        );
        recount(
            &mut reply.reasoning_tokens,
            &usage["output_tokens_details"]["reasoning_tokens"],
        );
        let reason = word(&response["incomplete_details"]["reason"]);
        let message = || {
            format!(
                "the reply is {status}{}",
                reason
                    .map(|reason| format!(" ({reason})"))
                    .unwrap_or_default()
            )
        };
        self.reply.truncated = match (status, reason) {
            (_, Some("content_filter")) => {
                return Err(Failure::new(Kind::Refused, message()).billed_as(self.reply.clone()));
            }
            ("completed" | "done", None) => false,
            (
                "completed" | "done" | "incomplete",
                None | Some("max_output_tokens" | "max_tokens" | "length"),
            ) => true,
            _ => return Err(Failure::new(Kind::Unavailable, message())),
        };
        // What was streamed to its end counts, since only that has the reasoning in full.
        let output: Vec<_> = items(&response["output"])
            .iter()
            .map(|value| Item::of(value, true))
            .collect();
        if output.len() > self.items.len() {
            self.items.clear();
        }
        if self.items.is_empty() {
            self.items = output;
        } else if output.len() == self.items.len() {
            let pairs = self
                .items
                .iter_mut()
                .zip(output)
                .filter(|(item, last)| kind_of(&item.value) == kind_of(&last.value));
            pairs
                .filter(|(item, _)| {
                    !item.is_done || item.text.is_empty() && kind_of(&item.value) != "reasoning"
                })
                .for_each(|(item, last)| item.update(last));
        }
        self.is_finished = true;
        Ok(())
    }

    fn announce(&mut self, event: &Parsed<'_>, is_done: bool) {
        let new = Item::of(&event["item"], is_done);
        let is_repeated = |at: &usize| {
            self.items[*at].value == new.value
                && keys(event).all(|key| self.by_key.contains_key(&key))
        };
        let known = self
            .find(event, kind_of(&new.value))
            .filter(|at| is_done || is_repeated(at));
        let at = match known.map(|at| (at, &mut self.items[at])) {
            Some((at, item)) if !item.is_done || item.is_same(&new) => {
                item.update(new);
                at
            }
            _ => {
                self.items.push(new);
                self.items.len() - 1
            }
        };
        self.by_key.extend(keys(event).map(|key| (key, at)));
    }

    fn find(&self, event: &Parsed<'_>, kind: &str) -> Option<usize> {
        let by_key = keys(event).find_map(|key| self.by_key.get(&key).copied());
        let last = self
            .items
            .len()
            .checked_sub(1)
            .filter(|at| !self.items[*at].is_done || keys(event).next().is_none());
        by_key
            .into_iter()
            .chain(last)
            .find(|at| kind_of(&self.items[*at].value) == kind)
    }

    /// The item that a delta is for, which a server may not have announced.
    fn open_item(&mut self, event: &Parsed<'_>, kind: &'static str) -> usize {
        self.find(event, kind).unwrap_or_else(|| {
            self.by_key
                .extend(keys(event).map(|key| (key, self.items.len())));
            self.items.push(Item {
                value: object!("type": kind),
                text: String::new(),
                is_done: false,
            });
            self.items.len() - 1
        })
    }
}

impl Item {
    fn of(value: &Parsed<'_>, is_done: bool) -> Self {
        let parts = items(&value["content"]).iter();
        let said = parts.filter_map(|part| {
            [part, &part["text"], &part["refusal"]]
                .into_iter()
                .find_map(Parsed::as_str)
        });
        let kept = value.to_value();
        let text = match kind_of(&kept) {
            MESSAGE => said.collect(),
            // An announcement's arguments are a stand-in for the deltas.
            CALL => Some(text(&value["arguments"]).into_owned())
                .filter(|text| is_done || text != "{}")
                .unwrap_or_default(),
            _ => String::new(),
        };
        Self {
            value: kept,
            text,
            is_done,
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        self.text == other.text
            && ["id", "call_id", "name"]
                .iter()
                .all(|field| self.value[field] == other.value[field])
    }

    /// Blank and null mean unchanged.
    fn update(&mut self, newer: Self) {
        if let (Value::Object(fields), Value::Object(newer)) = (&mut self.value, newer.value) {
            fields.extend(
                newer
                    .into_iter()
                    .filter(|(_, value)| !value.is_null() && value != ""),
            );
        }
        if !newer.text.is_empty() {
            self.text = newer.text;
        }
        self.is_done = newer.is_done;
    }
}

fn kind_of(item: &Value) -> &str {
    kept_word(&item["type"]).unwrap_or(if item["name"].is_string() {
        CALL
    } else {
        MESSAGE
    })
}

/// What an event calls its item, the surest first.
fn keys(event: &Parsed<'_>) -> impl Iterator<Item = String> {
    let ids = [
        &event["item_id"],
        &event["item"]["id"],
        &event["item"]["call_id"],
    ]
    .into_iter()
    .filter_map(word);
    ids.map(str::to_owned)
        .chain(count(&event["output_index"]).map(|index| format!("#{index}")))
}

/// Without its content an item could only be looked up, and the provider has stored nothing.
fn replayable(mut item: Value) -> Option<Value> {
    let has_content = kept_word(&item["encrypted_content"]).is_some()
        || !items(&(&item["content"]).into()).is_empty();
    let fields = item.as_object_mut().filter(|_| has_content)?;
    fields.retain(|name, value| name != "status" && !value.is_null());
    fields
        .entry("summary")
        .or_insert_with(|| Value::Array(Vec::new()));
    Some(item)
}
