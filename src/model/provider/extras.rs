//! What a call gives up when a server refuses it. Otherwise one signature that the server does not
//! accept any more, or one old picture for a model without vision, would end a thread for good.

use crate::model::wire::Extras;
use crate::{ModelError, ModelErrorKind as Kind};

const REASONING: &[&str] = &["thinking", "signature", "reasoning", "encrypted"];
const SCHEMA: &[&str] = &["schema", "format", "structured", "grammar"];
const MEDIA: &[&str] = &["image", "images", "multimodal", "vision", "pdf"];
const FILES: &[&str] = &["file", "files", "document"];

/// Gives up one of the extras that were `sent` and that `error` complains of, and names it.
pub(super) fn give_up_one(
    allowed: &mut Extras,
    sent: Extras,
    error: &ModelError,
) -> Option<&'static str> {
    // An error without a status never came from the server.
    let status = error.status()?;
    let message = error.to_string().to_lowercase();
    let words: Vec<_> = message
        .split_once(" failed: ")?
        .1
        .split(|c: char| !c.is_alphabetic())
        .collect();
    let mentions = |subjects: &[&str]| subjects.iter().any(|word| words.contains(word));
    let is_rejected = error.kind() == Kind::Rejected;
    // llama.cpp and Ollama report what a model cannot take as their own failure.
    let blames = |subjects| (is_rejected || status == 500) && mentions(subjects);
    // A server's own failure that mentions files, such as "too many open files", is not about
    // attachments.
    let takes_no_files = blames(MEDIA) || is_rejected && mentions(FILES);
    let is_too_large = error.kind() == Kind::ContextOverflow || status == 413;
    let may_be_files = takes_no_files || is_too_large || error.kind() == Kind::Refused;

    let (is_allowed, name) = if sent.reasoning && blames(REASONING) {
        (&mut allowed.reasoning, "its earlier reasoning")
    } else if sent.encryption && is_rejected && mentions(&["encrypted", "include"]) {
        (&mut allowed.encryption, "encrypted reasoning")
    } else if sent.schema && blames(SCHEMA) {
        (&mut allowed.schema, "enforcing the answer's schema")
    } else if sent.older_files && may_be_files {
        (
            &mut allowed.older_files,
            "older attachments of earlier turns and of tools",
        )
    } else if sent.latest_files && may_be_files {
        (
            &mut allowed.latest_files,
            "the attachments of earlier turns and of tools",
        )
    } else {
        return None;
    };
    *is_allowed = false;
    Some(name)
}
