//! Reads the front matter of a skill or an agent, also where it is not quite YAML, since other
//! programs accept such files.

use indexmap::IndexMap;
use yaml_serde::{Mapping, Value};

/// More than this is not given to the YAML parser, whose time can grow faster than its input.
const MAX_YAML_BYTES: usize = 16 << 10;

pub(crate) struct FrontMatter {
    /// Empty unless all of it is YAML.
    parsed: Mapping,
    /// What follows each key, as it is written.
    written: IndexMap<String, String>,
}

impl FrontMatter {
    /// The front matter and the body. `None` unless `text` begins with two lines of `---`.
    pub(crate) fn parse(text: &str) -> Option<(Self, &str)> {
        let (yaml, body) = split(text)?;
        let front_matter = Self {
            parsed: from_yaml(yaml).unwrap_or_default(),
            written: entries(yaml),
        };
        Some((front_matter, body))
    }

    #[cfg(feature = "team")]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.written.keys().map(String::as_str)
    }

    /// The value of one key, whatever is wrong with the others. If it is no YAML itself, as `Use
    /// when: asked` is not, it is taken as it is written.
    pub(crate) fn value(&self, key: &str) -> Option<Value> {
        if let Some(value) = self.parsed.get(key) {
            return Some(value.clone());
        }
        let written = self.written.get(key)?;
        let alone: Option<Mapping> = from_yaml(&format!("value: {written}\n"));
        let parsed = alone.filter(|alone| alone.len() == 1);
        let parsed = parsed.and_then(|mut alone| alone.remove("value"));
        Some(parsed.unwrap_or_else(|| written.as_str().into()))
    }

    /// That value on one line. Empty if it is missing.
    pub(crate) fn text(&self, key: &str) -> String {
        let text = match self.value(key) {
            None | Some(Value::Null) => None,
            Some(value) => scalar(&value).or_else(|| self.written.get(key).cloned()),
        };
        Vec::from_iter(text.unwrap_or_default().split_whitespace()).join(" ")
    }

    pub(crate) fn is_true(&self, key: &str) -> bool {
        matches!(&*self.text(key).to_lowercase(), "true" | "yes" | "on" | "1")
    }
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

pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(truth) => Some(truth.to_string()),
        _ => None,
    }
}

/// Splits `yaml` at each line that begins with a key. Of two equal keys the first counts.
fn entries(yaml: &str) -> IndexMap<String, String> {
    let lines = Vec::from_iter(yaml.lines());
    let mut entries: Vec<(&str, String)> = Vec::new();
    for (line, is_in_example) in lines.iter().zip(within_examples(&lines)) {
        match (key_and_rest(line), entries.last_mut()) {
            (Some((key, rest)), _) if !is_in_example => entries.push((key, rest.into())),
            (_, Some((_, value))) if !line.starts_with('#') => value.extend(["\n", line]),
            _ => {}
        }
    }
    let mut by_key = IndexMap::new();
    for (key, value) in entries {
        by_key.entry(key.to_owned()).or_insert(value);
    }
    by_key
}

/// For each line, whether it begins between the tags of an `<example>`. Those hold lines such as
/// `user: "Hello"`, which are no keys.
fn within_examples(lines: &[&str]) -> Vec<bool> {
    let mut within = vec![false; lines.len()];
    let mut opened = None;
    for (number, line) in lines.iter().enumerate() {
        let closing = line.rfind("</example>");
        if closing.is_some()
            && let Some(first) = opened.take()
        {
            within[first..=number].fill(true);
        }
        if line.rfind("<example>") > closing {
            opened = Some(number + 1);
        }
    }
    within
}

fn key_and_rest(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_once([':', '：'])?;
    let key = key.trim_end().trim_matches(['"', '\'']);
    let is_key_character = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let is_key = key.starts_with(char::is_alphabetic) && key.chars().all(is_key_character);
    is_key.then_some((key, rest))
}
