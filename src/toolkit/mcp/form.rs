//! A server's forms as one question for a person, and that question's answer as filled forms.

use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Server;
use crate::turn::Question;

const YES: &str = "yes";
const NO: &str = "no";

/// What a server asks for.
#[derive(Clone)]
pub(super) struct Form {
    pub(super) message: String,
    /// The JSON schema of a flat object.
    pub(super) schema: Value,
}

/// How a question stands for its forms. It is stored, so its serde names must not change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Layout {
    /// One form without fields, which is answered with yes or no.
    Confirmation,
    /// One form with this boolean field alone, which is answered with yes or no.
    Boolean(String),
    /// One form with this field alone, whose value is the answer.
    Field(String),
    /// One form, which is the answer.
    Form,
    /// Several forms, which the answer holds under these keys.
    Forms(Vec<String>),
}

impl Form {
    /// `None` if the server wants a person to open an address, which greenroom does not offer.
    pub(super) fn of(request: ElicitRequestParams) -> Option<Self> {
        match request {
            ElicitRequestParams::FormElicitationParams {
                message,
                requested_schema,
                ..
            } => Some(Self {
                message,
                schema: json!(requested_schema),
            }),
            _ => None,
        }
    }
}

/// The question for `forms`, each with its key, without the server's secrets. It names the server,
/// so that nobody takes it for the agent's own.
pub(super) fn question(server: &Server, forms: &[(String, Form)]) -> (Question, Layout) {
    let (mut schema, layout) = match forms {
        [(_, form)] => schema_of_one(form),
        _ => schema_of_several(forms),
    };
    server.scrub_form(&mut schema);
    let (choices, schema) = match layout {
        Layout::Confirmation | Layout::Boolean(_) => (vec![YES.into(), NO.into()], None),
        _ => (choices(&schema), Some(schema.into())),
    };
    let messages = Vec::from_iter(forms.iter().map(|(_, form)| form.message.as_str()));
    let text = server.scrub(&messages.join("\n"));
    let question = Question {
        text: format!("The MCP server `{}` asks: {text}", server.name),
        choices,
        schema,
    };
    (question, layout)
}

fn schema_of_one(form: &Form) -> (Value, Layout) {
    let mut fields = form.schema["properties"].as_object().into_iter().flatten();
    match (fields.next(), fields.next()) {
        (None, _) => (Value::Null, Layout::Confirmation),
        (Some((name, field)), None) if field["type"] == "boolean" => {
            (Value::Null, Layout::Boolean(name.clone()))
        }
        (Some((name, field)), None) => (field.clone(), Layout::Field(name.clone())),
        _ => (form.schema.clone(), Layout::Form),
    }
}

fn schema_of_several(forms: &[(String, Form)]) -> (Value, Layout) {
    let mut properties = Map::new();
    for (key, form) in forms {
        let mut schema = form.schema.clone();
        schema["description"] = form.message.as_str().into();
        properties.insert(key.clone(), schema);
    }
    let keys = Vec::from_iter(forms.iter().map(|(key, _)| key.clone()));
    let schema = json!({"type": "object", "properties": properties, "required": keys});
    (schema, Layout::Forms(keys))
}

/// The values of a field that is one of several strings, with titles or without.
fn choices(field: &Value) -> Vec<String> {
    let plain = field["enum"].as_array().into_iter().flatten();
    let titled = field["oneOf"].as_array().into_iter().flatten();
    plain
        .chain(titled.map(|choice| &choice["const"]))
        .filter_map(|choice| choice.as_str().map(str::to_owned))
        .collect()
}

impl Layout {
    /// The result for each form, from the answer to `question`.
    pub(super) fn results(&self, question: &Question, answer: &Value) -> Vec<ElicitResult> {
        let schema = question.schema.clone().map(Value::from).unwrap_or_default();
        match self {
            Self::Confirmation if answer == YES => vec![accepted(&schema, &json!({}))],
            Self::Confirmation => vec![ElicitResult::new(ElicitationAction::Decline)],
            Self::Boolean(name) => vec![accepted(&Value::Null, &json!({name: answer == YES}))],
            Self::Field(name) => vec![accepted(&Value::Null, &json!({name: answer}))],
            Self::Form => vec![accepted(&schema, answer)],
            Self::Forms(keys) => keys
                .iter()
                .map(|key| accepted(&schema["properties"][key], &answer[key]))
                .collect(),
        }
    }

    /// The same result, without values, for each form.
    pub(super) fn refusals(&self, action: ElicitationAction) -> Vec<ElicitResult> {
        let count = match self {
            Self::Forms(keys) => keys.len(),
            _ => 1,
        };
        vec![ElicitResult::new(action); count]
    }
}

/// The form with this `schema`, filled with `values`. A field that they leave out gets its default.
pub(super) fn accepted(schema: &Value, values: &Value) -> ElicitResult {
    let mut filled = values.as_object().cloned().unwrap_or_default();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(default) = field.get("default") {
            filled.entry(name).or_insert_with(|| default.clone());
        }
    }
    ElicitResult::new(ElicitationAction::Accept).with_content(filled.into())
}
