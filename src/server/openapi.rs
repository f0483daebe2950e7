//! Builds a router and its OpenAPI document together.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{self, MethodRouter};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::Server;
use super::error::ApiError;
use super::run_state::{RunState, WaitQuery};
use crate::Event;
use crate::a2a::wire::CARD_PATH;

const JSON: &str = "application/json";

pub(super) struct Api {
    router: Router<Arc<Server>>,
    paths: Value,
    requests: SchemaGenerator,
    responses: SchemaGenerator,
}

/// One route's part of the document. It answers 204 until it is given another response.
pub(super) struct Operation<'a> {
    json: &'a mut Value,
    requests: &'a mut SchemaGenerator,
    responses: &'a mut SchemaGenerator,
}

impl Api {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        let requests = settings
            .clone()
            .with(|settings| settings.inline_subschemas = true)
            .into_generator();
        Self {
            router: Router::new(),
            paths: json!({}),
            requests,
            responses: settings.for_serialize().into_generator(),
        }
    }

    pub(super) fn get<T: 'static>(
        &mut self,
        path: &str,
        handler: impl Handler<T, Arc<Server>>,
    ) -> Operation<'_> {
        self.add("get", path, routing::get(handler))
    }

    pub(super) fn post<T: 'static>(
        &mut self,
        path: &str,
        handler: impl Handler<T, Arc<Server>>,
    ) -> Operation<'_> {
        self.add("post", path, routing::post(handler))
    }

    pub(super) fn delete<T: 'static>(
        &mut self,
        path: &str,
        handler: impl Handler<T, Arc<Server>>,
    ) -> Operation<'_> {
        self.add("delete", path, routing::delete(handler))
    }

    fn add(&mut self, method: &str, path: &str, route: MethodRouter<Arc<Server>>) -> Operation<'_> {
        self.router = std::mem::take(&mut self.router).route(path, route);
        let parameters: Value = path
            .split('/')
            .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
            .map(|name| {
                json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})
            })
            .collect();
        let error = self.responses.subschema_for::<ApiError>();
        let json = &mut self.paths[path][method];
        *json = json!({
            "parameters": parameters,
            "responses": {
                "204": {"description": "Done"},
                "default": {"description": "A refusal", "content": {JSON: {"schema": error}}},
            },
        });
        Operation {
            json,
            requests: &mut self.requests,
            responses: &mut self.responses,
        }
    }

    /// The router, with the document at `/openapi.json`.
    pub(super) fn finish(mut self) -> Router<Arc<Server>> {
        for (path, summary) in [
            ("/health", "Whether the process is alive"),
            ("/ready", "Whether it takes new runs"),
            (CARD_PATH, "The A2A card"),
        ] {
            self.paths[path]["get"] = json!({
                "summary": summary,
                "security": [],
                "responses": {"200": {"description": "Yes"}},
            });
        }
        let document = Arc::new(json!({
            "openapi": "3.1.0",
            "info": {"title": "greenroom", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.responses.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }));
        let serve_document = routing::get(async move || Json(document));
        self.router.route("/openapi.json", serve_document)
    }
}

impl Operation<'_> {
    pub(super) fn named(self, id: &str, summary: &str) -> Self {
        self.json["operationId"] = id.into();
        self.json["summary"] = summary.into();
        self
    }

    pub(super) fn body<T: JsonSchema>(self) -> Self {
        let schema = self.requests.subschema_for::<T>();
        self.json["requestBody"] = json!({"required": true, "content": {JSON: {"schema": schema}}});
        self
    }

    pub(super) fn query<T: JsonSchema>(self) -> Self {
        let schema = self.requests.subschema_for::<T>();
        if let Some(Value::Object(fields)) = schema.get("properties")
            && let Value::Array(parameters) = &mut self.json["parameters"]
        {
            for (name, schema) in fields {
                parameters.push(json!({"name": name, "in": "query", "schema": schema}));
            }
        }
        self
    }

    pub(super) fn returns<T: JsonSchema>(self) -> Self {
        self.response::<T>("200", "Done", JSON)
    }

    pub(super) fn returns_run(self) -> Self {
        self.query::<WaitQuery>()
            .returns::<RunState>()
            .response::<RunState>("202", "It is stored, and at work or queued", JSON)
    }

    pub(super) fn streams_events(self) -> Self {
        self.streams::<Event>()
    }

    pub(super) fn streams<T: JsonSchema>(self) -> Self {
        self.response::<T>("200", "Done", "text/event-stream")
    }

    /// Adds 204 to its other responses.
    pub(super) fn or_nothing(self, description: &str) -> Self {
        self.json["responses"]["204"] = json!({"description": description});
        self
    }

    fn response<T: JsonSchema>(self, status: &str, description: &str, media_type: &str) -> Self {
        if let Value::Object(responses) = &mut self.json["responses"] {
            responses.remove("204");
        }
        let response = &mut self.json["responses"][status];
        response["description"] = description.into();
        response["content"][media_type]["schema"] = self.responses.subschema_for::<T>().into();
        self
    }
}
