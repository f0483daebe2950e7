//! A thread's title: the start of its first prompt.

use unicode_segmentation::UnicodeSegmentation;

use crate::turn::{Envelope, Record};
use crate::writing::is_blank;

const MAX_GRAPHEMES: usize = 100;
/// One grapheme can have any number of combining marks.
const MAX_BYTES: usize = 1000;

/// The title that this record gives a thread which has none yet.
pub(crate) fn of_record(envelope: &Envelope) -> Option<String> {
    match &envelope.record {
        Record::Opened { message, .. } if envelope.log.is_main() => of_prompt(&message.text()),
        _ => None,
    }
}

/// Reads an entry of the main log, for a migration. A damaged one is skipped, so that it cannot
/// keep the store from opening.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(in crate::store) fn decode(body: &[u8]) -> Option<Envelope> {
    Envelope::decode(0, crate::id::LogId::main(), body).ok()
}

fn of_prompt(prompt: &str) -> Option<String> {
    let words = prompt
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !is_blank(word));
    let mut line = String::new();
    for word in words {
        if line.len() > MAX_BYTES {
            break;
        }
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(&word[..word.ceil_char_boundary(MAX_BYTES + 1)]);
    }
    let end = line
        .grapheme_indices(true)
        .take(MAX_GRAPHEMES)
        .map(|(start, grapheme)| start + grapheme.len())
        .take_while(|&end| end <= MAX_BYTES)
        .last()?;
    if end < line.len() {
        line.truncate(line[..end].trim_end().len());
        line.push('…');
    }
    Some(line)
}
