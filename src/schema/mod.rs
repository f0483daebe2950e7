//! Derives JSON schemas from types, and checks values against them.

mod compiled;
mod convert;
mod metered;
mod patterns;
mod plain;
mod portable;
mod shape;
mod strict;

use std::sync::{Arc, OnceLock};

use compiled::Compiled;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use strict::strict;

use crate::util::{excerpt, guarded};

/// Fails if `schema` is no JSON schema that values can be checked against. Starting a runtime
/// checks every schema too; this is for a host that wants to say where a wrong one came from.
pub fn check_schema(schema: &Value) -> Result<(), crate::Error> {
    Schema::from(schema.clone())
        .validator()
        .map_err(crate::Error::Config)?;
    Ok(())
}

/// Fails with [`Error::Input`](crate::Error::Input), which says why, unless `value` matches
/// `schema`. The work is bounded, as it is for a tool's arguments.
pub fn check_against_schema(schema: &Value, value: &Value) -> Result<(), crate::Error> {
    let schema = Schema::from(schema.clone());
    schema.validator().map_err(crate::Error::Config)?;
    schema.check(value).map_err(crate::Error::Input)
}

/// What a tool or a transfer takes, or what an answer must be. Its clones share the compiled
/// schema.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub(crate) struct Schema {
    pub(crate) json: Arc<Value>,
    validator: Arc<OnceLock<Result<Compiled, String>>>,
    /// A type can refuse what its schema allows.
    parses: fn(&Value) -> Result<(), String>,
}

impl Schema {
    pub(crate) fn of<T: DeserializeOwned + JsonSchema>() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        schema.remove("title");
        Self {
            parses: |value| typed::<T>(value).map(drop),
            ..schema.to_value().into()
        }
    }

    pub(crate) fn no_arguments() -> Self {
        json!({"type": "object", "properties": {}}).into()
    }

    /// Says what is wrong with the schema itself, if anything.
    pub(crate) fn validator(&self) -> Result<&Compiled, String> {
        self.validator
            .get_or_init(|| Compiled::new(&self.json))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The form in which a model is offered it as a tool's arguments, or why it cannot be.
    pub(crate) fn as_parameters(&self) -> Result<Value, String> {
        match self.json.get("type") {
            _ if !self.json.is_object() => Err("its schema must be a JSON object".to_owned()),
            Some(kind) if kind != "object" => Err(format!(
                "its arguments must be a struct with named fields, not {kind}"
            )),
            _ => self.validator().map(|_| portable::parameters(&self.json)),
        }
    }

    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        self.validator()?
            .check(value, |fault| match fault.instance_path().as_str() {
                "" => excerpt(&fault.to_string(), 200),
                path => format!(
                    "at {}, {}",
                    excerpt(path, 100),
                    excerpt(&fault.to_string(), 200)
                ),
            })?;
        guarded(|| (self.parses)(value))
    }

    /// `value` with what a model has written as strings converted, where the schema leaves no doubt.
    /// A value that is valid stays as it is.
    pub(crate) fn converted(&self, value: Value) -> Value {
        if self.validator().is_ok_and(|it| it.refuses(&value)) {
            convert::convert(&self.json, &value).unwrap_or(value)
        } else {
            value
        }
    }

    /// Like [`check`](Self::check), with an error that quotes nothing of `value`, not even a key.
    pub(crate) fn check_secret(&self, value: &Value) -> Result<(), String> {
        self.validator()?.check(value, |fault| {
            match excerpt(fault.schema_path().as_str(), 200) {
                rule if rule.ends_with("/required") => excerpt(&fault.masked().to_string(), 200),
                rule => format!("they break the schema's rule at {rule}"),
            }
        })?;
        guarded(|| (self.parses)(value))
            .map_err(|_| "a value is not of the form that the tool takes".to_owned())
    }

    /// The JSON in a model's answer, without the code fence or the words that it may have put
    /// around it.
    pub(crate) fn find_in<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        let fenced = answer
            .split("```")
            .nth(1)
            .map(|block| block.trim_start_matches("json"));
        let bracketed = || answer.get(answer.find(['{', '['])?..=answer.rfind(['}', ']'])?);
        let mut candidates = [Some(answer), fenced, bracketed()]
            .into_iter()
            .flatten()
            .map(str::trim);
        match candidates.find_map(|text| Some((text, serde_json::from_str(text).ok()?))) {
            Some((text, value)) => self.check(&value).map(|()| text),
            None => {
                let fault = serde_json::from_str::<Value>(fenced.unwrap_or(answer)).err();
                Err(format!(
                    "it is not JSON ({})",
                    fault.map(|fault| fault.to_string()).unwrap_or_default()
                ))
            }
        }
    }
}

impl From<Value> for Schema {
    fn from(json: Value) -> Self {
        Self {
            json: Arc::new(json),
            validator: Arc::default(),
            parses: |_| Ok(()),
        }
    }
}

impl From<Schema> for Value {
    fn from(schema: Schema) -> Self {
        Arc::unwrap_or_clone(schema.json)
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Schema").field(&self.json).finish()
    }
}

pub(crate) fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| excerpt(&error.to_string(), 300))
}
