//! Reads a skill's front matter, also where it is not quite YAML, since other clients accept such
//! files.

use serde::Deserialize;
use yaml_serde::Value;

/// More than this is not given to the YAML parser, whose time can grow faster than its input.
const MAX_YAML_BYTES: usize = 16 << 10;

/// Each value is on one line, and is empty if it is missing.
pub(super) struct FrontMatter {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) is_hidden_from_models: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Keys {
    name: Value,
    description: Value,
    disable_model_invocation: Value,
}

/// The front matter and the body. `None` unless `text` begins with two lines of `---`.
pub(super) fn parse(text: &str) -> Option<(FrontMatter, &str)> {
    let (yaml, body) = split(text)?;
    let keys: Keys = from_yaml(yaml).unwrap_or_default();
    let field = |key: &str, parsed: &Value| {
        let text = scalar(parsed)
            .or_else(|| entry(yaml, key))
            .unwrap_or_default();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let opt_out = field("disable-model-invocation", &keys.disable_model_invocation).to_lowercase();
    let front_matter = FrontMatter {
        name: field("name", &keys.name),
        description: field("description", &keys.description),
        is_hidden_from_models: matches!(opt_out.as_str(), "true" | "yes" | "on" | "1"),
    };
    Some((front_matter, body))
}

fn split(text: &str) -> Option<(&str, &str)> {
    let (first_line, rest) = text.trim_start().split_once('\n')?;
    if first_line.trim_end() != "---" {
        return None;
    }
    let mut start = 0;
    for line in rest.split_inclusive('\n') {
        if line.trim_end() == "---" {
            return Some((&rest[..start], &rest[start + line.len()..]));
        }
        start += line.len();
    }
    None
}

fn from_yaml<T: serde::de::DeserializeOwned>(yaml: &str) -> Option<T> {
    if yaml.len() > MAX_YAML_BYTES {
        None
    } else {
        yaml_serde::from_str(yaml).ok()
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(truth) => Some(truth.to_string()),
        _ => None,
    }
}

/// The value of one key, whatever is wrong with the others. If it is no YAML itself, as `Use when:
/// asked` is not, it is taken as it is written.
fn entry(yaml: &str, key: &str) -> Option<String> {
    let value_on = |line: &str| {
        Some(
            line.strip_prefix(key)?
                .trim_start()
                .strip_prefix(':')?
                .to_owned(),
        )
    };
    let mut lines = yaml.lines();
    let mut written = lines.find_map(value_on)?;
    for line in lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t'])) {
        written.extend(["\n", line]);
    }
    match from_yaml::<Value>(&format!("value: {written}\n"))
        .as_ref()
        .map(|entry| &entry["value"])
    {
        Some(Value::Null) => None,
        parsed => parsed.and_then(scalar).or(Some(written)),
    }
}
