//! Writes a case as a person would: in one table, with a line for each turn, answer and result.

use serde_json::{Map, Value, json};

use super::case::Case;
use crate::Error;

/// The keys of a case, in the order in which a reader wants them.
const KEYS: [&str; 13] = [
    "name",
    "user",
    "context",
    "agent",
    "prompt",
    "attachments",
    "output_schema",
    "client_tools",
    "turns",
    "answers",
    "results",
    "real_tools",
    "expect",
];

impl Case {
    /// It as a `[[cases]]` table to append to a file, without its functions. All its strings are in
    /// double quotes. TOML has no null and no integer from 2⁶³ on, so a case with one must be
    /// serialized as JSON.
    pub fn to_toml(&self) -> Result<String, Error> {
        let case = json!(self);
        let mut lines = vec!["[[cases]]".to_owned()];
        for name in KEYS {
            match &case[name] {
                Value::Null => {}
                Value::Object(results) if name == "results" => {
                    for (tool, stubs) in results {
                        lines.push(format!("results.{} = {}", key(tool), by_lines(stubs)?));
                    }
                }
                Value::Array(all) if name == "expect" && all.len() == 1 => {
                    lines.push(format!("expect = {}", inline(&all[0])?));
                }
                value => lines.push(format!("{name} = {}", by_lines(value)?)),
            }
        }
        Ok(lines.join("\n") + "\n")
    }
}

/// A list of several items with one on each line, and any other value on one line.
fn by_lines(value: &Value) -> Result<String, Error> {
    let Some(items) = value.as_array().filter(|items| items.len() > 1) else {
        return inline(value);
    };
    let items: Vec<_> = items.iter().map(inline).collect::<Result<_, _>>()?;
    Ok(format!("[\n  {},\n]", items.join(",\n  ")))
}

fn inline(value: &Value) -> Result<String, Error> {
    let unfit = || Error::Input(format!("the case has a {value}, which TOML cannot hold"));
    Ok(match value {
        Value::Null => return Err(unfit()),
        Value::Number(number) if number.is_u64() && !number.is_i64() => return Err(unfit()),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::String(text) => string(text),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(inline).collect::<Result<_, _>>()?;
            format!("[{}]", items.join(", "))
        }
        Value::Object(fields) => table(fields)?,
    })
}

fn table(fields: &Map<String, Value>) -> Result<String, Error> {
    let mut pairs = Vec::new();
    for (name, value) in fields {
        pairs.push(format!(" {} = {}", key(name), inline(value)?));
    }
    Ok(format!("{{{} }}", pairs.join(",")))
}

fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !name.is_empty() && name.chars().all(is_bare) {
        name.into()
    } else {
        string(name)
    }
}

/// JSON's strings are TOML's, but for the one control character that JSON need not escape.
fn string(text: &str) -> String {
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}
