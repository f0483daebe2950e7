//! The four wire formats. Nothing here knows of addresses, keys or retries.
//!
//! To send, [`encode`] turns a request into a `History` that every provider accepts, and the
//! format's `encode.rs` fills the structs of its `request.rs` from that. What is sent again and again
//! is serialized once: a message's texts (`text.rs`), and the instructions and tools (`preamble.rs`).
//!
//! To receive, [`read`] splits the bytes into a whole reply or into events, and the format's
//! `decode.rs` assembles a reply from the structs of its `reply.rs`.

mod anthropic;
mod body;
mod chat;
mod choice;
mod citations;
mod complaint;
mod deadline;
mod decoder;
mod encode;
mod failure;
mod format;
mod function_tool;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub))]
pub mod fuzz;
mod history;
mod keys;
mod lenient;
mod lines;
mod markup;
mod ollama;
mod overflow;
mod preamble;
mod quirk;
mod read;
mod responses;
mod surrogates;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod value;

pub(super) use anthropic::MODEST_CAP;
pub(super) use complaint::Complaint;
pub(super) use deadline::Deadline;
pub(super) use decoder::Decoded;
pub(super) use encode::encode;
pub(super) use failure::{Failure, provider_error};
pub(super) use format::ANTHROPIC_VERSION;
pub use format::Format;
pub(super) use markup::{filter_markup, resolve_markup};
pub(super) use preamble::PreambleCache;
pub use quirk::Quirk;
pub(super) use quirk::Quirks;
pub(super) use read::{ReadLimits, error_body, read, read_json};
pub(super) use target::{Extras, LeftOut, Settings, Target};
