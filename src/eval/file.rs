//! Reads cases from TOML and from JSON lines, and points at their mistakes.

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value};
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::case::{Case, Location, Place};
use super::lists::List;
use crate::source::{Source, reword};
use crate::toolkit::open_unless_store;
use crate::util::excerpt;
use crate::{Error, text};

const MAX_BYTES: usize = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CasesFile {
    real_tools: List<String>,
    cases: Vec<Case>,
}

/// Something wrong, and the keys and indexes that lead to it.
pub(super) struct Mistake {
    pub(super) keys: Vec<String>,
    pub(super) problem: String,
}

impl Mistake {
    pub(super) fn new(problem: impl ToString) -> Self {
        Self {
            keys: Vec::new(),
            problem: problem.to_string(),
        }
    }

    /// The same mistake, as seen from the table or the list that has it under `key`.
    pub(super) fn under(mut self, key: impl ToString) -> Self {
        self.keys.insert(0, key.to_string());
        self
    }
}

impl Case {
    /// Reads a TOML file of `[[cases]]`, or a `.jsonl` file with one case a line, of up to 64 MiB.
    /// An error shows the line, and so does one that an [eval](super::Eval::run) finds later.
    pub fn load(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        let path = path.as_ref();
        let text = read_text(path, MAX_BYTES).map_err(|mistake| {
            let path = path.display();
            Error::Config(format!("cannot read the cases file {path}: {mistake}"))
        })?;
        Self::parse(text, path)
    }

    /// Reads `text` as if it were the file at `path`, which its attachments are relative to.
    pub fn parse(text: impl Into<String>, path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        let path = path.as_ref();
        let source = Arc::new(Source::new(path.into(), text.into()));
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let cases = match extension.to_str() {
            Some("jsonl" | "ndjson") => parse_lines(&source)?,
            Some("json" | "yaml" | "yml" | "csv") => {
                let problem = "cases are TOML, or a .jsonl file with one JSON object a line";
                return Err(source.error(None, problem));
            }
            _ => parse_toml(&source)?,
        };
        if cases.is_empty() {
            return Err(source.error(None, "it has no cases"));
        }
        Ok(cases)
    }

    /// An error that points at the mistake's line, or else names the case.
    pub(super) fn error(&self, mistake: Mistake) -> Error {
        let name = excerpt(&self.name, 100);
        match &self.location {
            Some(Location { source, place, .. }) => match *place {
                Place::Table(index) => at_keys(source, mistake.under(index).under("cases")),
                Place::Line(offset) => on_line(source, offset, mistake),
            },
            None => Error::Config(format!("the case `{name}`: {}", with_keys(mistake))),
        }
    }
}

pub(super) fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    let file = open_unless_store(path).map_err(|error| error.to_string())?;
    text::read(file, limit)
}

fn parse_toml(source: &Arc<Source>) -> Result<Vec<Case>, Error> {
    let table: toml::Value = toml::from_str(source.text())
        .map_err(|error| source.error(error.span(), reword(error.message())))?;
    // By way of JSON, so that a date among a tool's arguments is the text that a model would write.
    // Texts are copied: moved ones would lie scattered in the freed trees, and slow the allocator.
    let file: CasesFile = to_json(&table)
        .and_then(|json| deserialize(&json))
        .map_err(|mistake| at_keys(source, mistake))?;
    let real_tools: Arc<[String]> = file.real_tools.0.into();
    let mut cases = file.cases;
    for (index, case) in cases.iter_mut().enumerate() {
        case.location = Some(Location {
            source: source.clone(),
            place: Place::Table(index),
            real_tools: real_tools.clone(),
        });
    }
    Ok(cases)
}

fn parse_lines(source: &Arc<Source>) -> Result<Vec<Case>, Error> {
    let mut cases = Vec::new();
    let mut offset = 0;
    for line in source.text().split_inclusive('\n') {
        // Files that were joined keep their byte-order marks.
        let json = line.trim_start_matches('\u{feff}').trim();
        if !json.is_empty() {
            let mut case = parse_line(json).map_err(|mistake| on_line(source, offset, mistake))?;
            case.location = Some(Location {
                source: source.clone(),
                place: Place::Line(offset),
                real_tools: Arc::default(),
            });
            cases.push(case);
        }
        offset += line.len();
    }
    Ok(cases)
}

fn parse_line(json: &str) -> Result<Case, Mistake> {
    let not_one_object = || Mistake::new("expected one whole JSON object on each line");
    if !json.starts_with('{') || !json.ends_with('}') {
        return Err(not_one_object());
    }
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let case = deserialize(&mut deserializer)?;
    match deserializer.end() {
        Ok(()) => Ok(case),
        Err(_) => Err(not_one_object()),
    }
}

fn deserialize<'de, T: DeserializeOwned>(from: impl Deserializer<'de>) -> Result<T, Mistake> {
    serde_path_to_error::deserialize(from).map_err(|error| {
        let keys = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        Mistake {
            keys: keys.collect(),
            // To serde_json each line is the first.
            problem: reword(&error.inner().to_string()).replace(" at line 1 column", " at column"),
        }
    })
}

fn to_json(value: &toml::Value) -> Result<Value, Mistake> {
    Ok(match value {
        toml::Value::String(text) => text.as_str().into(),
        &toml::Value::Integer(number) => number.into(),
        &toml::Value::Float(number) => Number::from_f64(number)
            .ok_or_else(|| Mistake::new("expected a finite number"))?
            .into(),
        &toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => {
            let items = items.iter().enumerate();
            let items = items.map(|(index, item)| to_json(item).map_err(|it| it.under(index)));
            items.collect::<Result<_, _>>()?
        }
        toml::Value::Table(table) => {
            let fields = table.iter().map(|(key, value)| {
                let value = to_json(value).map_err(|mistake| mistake.under(key))?;
                Ok((key, value))
            });
            fields.collect::<Result<_, _>>()?
        }
    })
}

/// An error at the deepest place in a TOML file that the mistake's keys lead to.
pub(super) fn at_keys(source: &Source, mistake: Mistake) -> Error {
    let root = DeTable::parse(source.text()).ok();
    let root = root.map(|root| Spanned::new(root.span(), DeValue::Table(root.into_inner())));
    let mut span = None;
    if let Some(mut value) = root.as_ref() {
        // A key that leads nowhere is skipped: it may be the index in a list of one bare item.
        for key in &mistake.keys {
            let inner = match value.get_ref() {
                DeValue::Array(items) => {
                    let item = key.parse().ok().and_then(|index: usize| items.get(index));
                    item.map(|item| (item.span(), item))
                }
                DeValue::Table(table) => {
                    let field = table.iter().find(|(name, _)| name.get_ref() == key);
                    field.map(|(name, value)| (name.span(), value))
                }
                _ => None,
            };
            if let Some((place, inner)) = inner {
                span = Some(place);
                value = inner;
            }
        }
    }
    source.error(span, mistake.problem)
}

fn on_line(source: &Source, offset: usize, mistake: Mistake) -> Error {
    Error::Config(source.locate(offset, with_keys(mistake)))
}

fn with_keys(Mistake { mut keys, problem }: Mistake) -> String {
    keys.retain(|key| key.parse::<usize>().is_err());
    let text = match keys.join(".") {
        path if path.is_empty() => problem,
        path => format!("{}: {problem}", excerpt(&path, 200)),
    };
    excerpt(&text, 1000)
}
