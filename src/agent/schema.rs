//! Derives the schemas of arguments, and checks arguments against them.

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::util::excerpt;

/// What a tool or a transfer takes. Its clones share the compiled schema.
#[derive(Clone)]
pub(super) struct Arguments {
    pub(super) schema: Arc<Value>,
    validator: Arc<OnceLock<Result<Validator, String>>>,
    /// A type can refuse what its schema allows.
    parses: fn(&Value) -> Result<(), String>,
}

impl Arguments {
    pub(super) fn of<T: DeserializeOwned + JsonSchema>() -> Self {
        // Inlined, because several providers refuse references.
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        schema.remove("title");
        Self { parses: |value| typed::<T>(value).map(drop), ..Self::from_schema(schema.to_value()) }
    }

    pub(super) fn from_schema(mut schema: Value) -> Self {
        if let Some(fields) = schema.as_object_mut().filter(|fields| fields.get("type") == Some(&json!("object"))) {
            fields.entry("properties").or_insert_with(|| json!({}));
        }
        Self { schema: Arc::new(schema), validator: Arc::default(), parses: |_| Ok(()) }
    }

    pub(super) fn none() -> Self {
        Self::from_schema(json!({"type": "object"}))
    }

    /// Says what is wrong with the schema itself, if anything.
    pub(super) fn validator(&self) -> Result<&Validator, String> {
        let compile = || match self.schema.get("type") {
            _ if !self.schema.is_object() => Err("its schema must be a JSON object".to_owned()),
            Some(kind) if kind != "object" => {
                Err(format!("its arguments must be a struct with named fields, not {kind}"))
            }
            _ => jsonschema::validator_for(&self.schema).map_err(|error| format!("its schema is invalid: {error}")),
        };
        self.validator.get_or_init(compile).as_ref().map_err(Clone::clone)
    }

    pub(super) fn check(&self, arguments: &Value) -> Result<(), String> {
        let validator = self.validator()?;
        if validator.is_valid(arguments) {
            return (self.parses)(arguments);
        }
        let faults = validator.iter_errors(arguments).take(5).map(|fault| match fault.instance_path().as_str() {
            "" => excerpt(&fault.to_string(), 200),
            path => format!("at {}, {}", excerpt(path, 100), excerpt(&fault.to_string(), 200)),
        });
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}

pub(super) fn typed<T: DeserializeOwned>(arguments: &Value) -> Result<T, String> {
    T::deserialize(arguments).map_err(|error| excerpt(&error.to_string(), 300))
}
