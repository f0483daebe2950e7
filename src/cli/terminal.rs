//! All that the program prints goes through here, so that no one else's control characters reach a
//! terminal.

use std::io::{ErrorKind, Write, stderr, stdout};

use console::style;
use serde::Serialize;

use super::exit::{Exit, Failure};

/// Control characters, and the marks that reverse the direction of text, which could disguise what
/// a person approves.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Removes the unsafe characters, but for line breaks and tabs.
pub(super) fn clean(text: &str) -> String {
    text.chars()
        .filter(|&c| !is_unsafe(c) || c == '\n' || c == '\t')
        .collect()
}

/// One line of at most `width` columns.
pub(super) fn brief(text: &str, width: usize) -> String {
    let line = clean(&text[..text.floor_char_boundary(width * 8)])
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    console::truncate_str(&line, width, "…").into_owned()
}

/// One line of JSON that holds every character, the unsafe ones as escapes.
pub(super) fn json(value: &impl Serialize) -> String {
    escaped(&serde_json::to_string(value).unwrap_or_default())
}

/// JSON or TOML with escapes in place of the unsafe characters in its double-quoted strings.
pub(super) fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        if is_unsafe(c) && c != '\n' {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)))
        } else {
            safe.push(c)
        }
    }
    safe
}

/// Writes to standard output. A reader that closes the pipe, as `head` does, is no failure.
pub(super) fn write(text: &str) -> Result<(), Failure> {
    let mut out = stdout().lock();
    match out
        .write_all(clean(text).as_bytes())
        .and_then(|()| out.flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes whole lines to standard output.
pub(super) fn answer(text: &str) -> Result<Exit, Failure> {
    write(text)?;
    if !text.is_empty() && !text.ends_with('\n') {
        write("\n")?;
    }
    Ok(Exit::Success)
}

pub(super) fn note(text: &str) {
    styled(&style(clean(text)).for_stderr().dim().to_string());
}

pub(super) fn notice(text: &str) {
    styled(&style(clean(text)).for_stderr().yellow().to_string());
}

pub(super) fn error(text: &str) {
    styled(&format!(
        "{} {}",
        style("error:").for_stderr().red().bold(),
        clean(text)
    ));
}

/// For text whose parts were cleaned before they were given colours.
fn styled(text: &str) {
    writeln!(stderr(), "{text}").ok();
}
