//! Rewrites the text inside JSON, where escapes would hide a value or be taken for part of it.

use serde::de::IgnoredAny;
use serde_json::{Number, Value};

/// Follows a placeholder in a string that was a number, so that it can become one again.
pub(super) const WAS_NUMBER: &str = ":number";

/// Passes each key, string and number of `text` through `rewrite` if it is a JSON object or array,
/// and otherwise all of it. What `rewrite` leaves alone stays byte for byte, and `None` means that
/// nothing changed.
pub(super) fn rewrite<E>(
    text: &str,
    mut rewrite: impl FnMut(&str) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    if !is_json(text) {
        return rewrite(text);
    }
    let mut rewritten = String::new();
    let mut copied = 0;
    let mut at = 0;
    while let Some(offset) = text[at..].find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let start = at + offset;
        let token = token(&text[start..]);
        at = start + token.len();
        // A lone surrogate is valid JSON that no string can hold.
        let decoded = token
            .contains('\\')
            .then(|| serde_json::from_str::<String>(token).ok())
            .flatten();
        let plain = token
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or(token);
        if let Some(new) = rewrite(decoded.as_deref().unwrap_or(plain))? {
            rewritten.push_str(&text[copied..start]);
            rewritten.push_str(&replacement(token, new));
            copied = at;
        }
    }
    Ok((copied > 0).then(|| rewritten + &text[copied..]))
}

/// The JSON that takes the place of `token`, whose text is now `new`.
fn replacement(token: &str, mut new: String) -> String {
    let is_string = token.starts_with('"');
    if is_string
        && token.trim_end_matches('"').ends_with(WAS_NUMBER)
        && new.parse::<Number>().is_ok()
    {
        return new;
    }
    if !is_string && new.starts_with('<') && new.ends_with('>') {
        new.push_str(WAS_NUMBER);
    }
    Value::from(new).to_string()
}

/// Whether `text` is a JSON object or array.
pub(super) fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The string or the number that `json` begins with.
fn token(json: &str) -> &str {
    if !json.starts_with('"') {
        return json
            .split(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c))
            .next()
            .unwrap_or(json);
    }
    let mut is_escaped = false;
    let ends = |byte| {
        let ends = !is_escaped && byte == b'"';
        is_escaped = !is_escaped && byte == b'\\';
        ends
    };
    json.bytes()
        .skip(1)
        .position(ends)
        .map_or(json, |length| &json[..length + 2])
}

#[cfg(test)]
mod tests {
    fn hide(text: &str) -> Option<String> {
        let hide = |text: &str| Ok::<_, ()>(text.contains("42").then(|| text.replace("42", "\"")));
        super::rewrite(text, hide).unwrap()
    }

    #[test]
    fn keys_strings_and_numbers_are_rewritten_and_all_else_stays() {
        let json = r#"{"z": [1.50, true, 42, "\\", "a\n\u00342"],  "42": "\ud800"}"#;
        assert_eq!(
            hide(json).unwrap(),
            r#"{"z": [1.50, true, "\"", "\\", "a\n\""],  "\"": "\ud800"}"#
        );
        assert_eq!(hide(r#"{"a": "\u0042"}"#), None);
        assert_eq!(hide(r#"{"a": "42"#).unwrap(), r#"{"a": """#);
    }
}
