//! The syntax of `.env`, which is python-dotenv's, since the file is often shared with Python programs.
//!
//! The crates for this read the same lines differently and in silence: dotenvy and dotenv-ng take backslashes out of an
//! unquoted value, and either fill `$name` too or do not fill `${NAME}`.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// One statement, from its first character that is no space to the end of its last line. It may be only a comment, or a
/// name without a value.
static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?xm)
        \A (?: export [^\S\n]+ )?
        (?:
            (?: ' (?<quoted_name> [^'\n]+ ) ' | (?<name> [^=\#\s'] [^=\#\s]* ) ) [^\S\n]*
            (?: = [^\S\n]* ' (?<single> (?s: \\. | [^'\\] )* ) '
              | = [^\S\n]* " (?<double> (?s: \\. | [^"\\] )* ) "
              | = (?<plain> [^\S\n]* (?: [^'"\s] .* )? ) $
            )?
        )?
        [^\S\n]* (?: \# .* )? $"#,
    )
});
static COMMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"\s#.*"));
static SINGLE_QUOTED_ESCAPE: LazyLock<Regex> = LazyLock::new(|| regex(r"\\([\\'])"));
static DOUBLE_QUOTED_ESCAPE: LazyLock<Regex> = LazyLock::new(|| regex(r#"\\([\\'"abfnrtv])"#));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| regex(r"\$\{(?<name>[^}:]*)(?::-(?<default>[^}]*))?\}"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

pub(super) enum Statement<'a> {
    /// The value's `${NAME}` are not [filled](fill) yet.
    Assignment { name: &'a str, value: String },
    /// A line that is not understood, by its number.
    Malformed(usize),
}

/// The statements of `text`, whose lines end in `\n`.
pub(super) fn statements(text: &str) -> Vec<Statement<'_>> {
    let mut statements = Vec::new();
    let mut line = 1;
    let mut rest = text;
    while !rest.is_empty() {
        let start = rest.trim_start();
        line += rest[..rest.len() - start.len()].matches('\n').count();
        let length = match STATEMENT.captures(start) {
            Some(statement) => {
                statements.extend(assignment(&statement));
                statement[0].len()
            }
            None => {
                statements.push(Statement::Malformed(line));
                start.find('\n').unwrap_or(start.len())
            }
        };
        line += start[..length].matches('\n').count();
        rest = &start[length..];
    }
    statements
}

fn assignment<'a>(statement: &Captures<'a>) -> Option<Statement<'a>> {
    let part = |name| statement.name(name).map(|part| part.as_str());
    let name = part("name").or(part("quoted_name"))?;
    let value = if let Some(text) = part("single") {
        SINGLE_QUOTED_ESCAPE.replace_all(text, "$1").into_owned()
    } else if let Some(text) = part("double") {
        DOUBLE_QUOTED_ESCAPE.replace_all(text, unescape).into_owned()
    } else {
        COMMENT.replace(part("plain")?, "").trim().to_owned()
    };
    Some(Statement::Assignment { name, value })
}

fn unescape(escape: &Captures<'_>) -> String {
    let character = match &escape[1] {
        "a" => "\x07",
        "b" => "\x08",
        "f" => "\x0c",
        "n" => "\n",
        "r" => "\r",
        "t" => "\t",
        "v" => "\x0b",
        itself => itself,
    };
    character.to_owned()
}

/// Fills `${NAME}` and `${NAME:-default}`. Gives nothing if the result would be longer than `limit` bytes.
pub(super) fn fill(value: &str, limit: usize, mut variable: impl FnMut(&str) -> Option<String>) -> Option<String> {
    let mut filled = String::new();
    let mut end = 0;
    for reference in REFERENCE.captures_iter(value) {
        let whole = reference.get_match();
        let default = reference.name("default").map_or("", |default| default.as_str());
        filled.push_str(&value[end..whole.start()]);
        filled.push_str(variable(&reference["name"]).as_deref().unwrap_or(default));
        end = whole.end();
        if filled.len() > limit {
            return None;
        }
    }
    filled.push_str(&value[end..]);
    (filled.len() <= limit).then_some(filled)
}
