//! The table of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{get, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::fault::Fault;
use super::runs::{self, Decision, NewRun, Patience, Standing, Steering};
use super::threads::{self, ApprovalsPage, Page, Pending, Since, Summary, Thread};
use super::tree::{self, Actor, Team, Victim};
use super::{Server, openai};
use crate::{Event, Message};

pub(super) fn routes() -> Router<Arc<Server>> {
    let (delete, get, post) = (&Method::DELETE, &Method::GET, &Method::POST);
    let mut api = Api::new();
    api.add(get, "/v1/team", tree::team, "read_team", "The team")
        .gives::<Team>();
    api.add(
        get,
        "/v1/threads",
        threads::list,
        "list_threads",
        "Threads, in the order of their ids",
    )
    .query::<Page>()
    .gives::<Vec<Summary>>();
    api.add(
        get,
        "/v1/threads/{thread}",
        threads::read,
        "read_thread",
        "A thread",
    )
    .gives::<Thread>();
    api.add(
        delete,
        "/v1/threads/{thread}",
        threads::delete,
        "delete_thread",
        "Delete a thread",
    );
    api.add(
        get,
        "/v1/threads/{thread}/events",
        threads::events,
        "read_journal",
        "All that is committed",
    )
    .query::<Since>()
    .gives::<Vec<Event>>();
    api.add(
        get,
        "/v1/threads/{thread}/histories/{id}",
        threads::history,
        "read_history",
        "A subagent's history, by its invocation",
    )
    .gives::<Vec<Message>>();
    api.add(
        post,
        "/v1/threads/{thread}/runs",
        runs::start,
        "ask",
        "Ask, on a thread that may be new",
    )
    .takes::<NewRun>()
    .gives_run()
    .streams();
    api.add(
        get,
        "/v1/threads/{thread}/runs/{id}",
        runs::read,
        "read_run",
        "Where a run stands",
    )
    .gives_run();
    api.add(
        get,
        "/v1/threads/{thread}/runs/{id}/events",
        runs::events,
        "follow_run",
        "A run's events, after Last-Event-ID",
    )
    .streams();
    api.add(
        post,
        "/v1/threads/{thread}/runs/{id}/cancel",
        runs::cancel,
        "cancel_run",
        "Cancel a run",
    );
    api.add(
        post,
        "/v1/threads/{thread}/cancel",
        runs::cancel,
        "cancel_thread",
        "Cancel all runs and tasks",
    );
    api.add(
        post,
        "/v1/threads/{thread}/resume",
        runs::resume,
        "resume",
        "Carry the latest run on",
    )
    .gives_run()
    .streams();
    api.add(
        post,
        "/v1/threads/{thread}/steer",
        runs::steer,
        "steer",
        "Tell an agent at work something",
    )
    .takes::<Steering>();
    api.add(
        post,
        "/v1/threads/{thread}/approvals/{id}",
        runs::decide,
        "decide",
        "Approve or reject",
    )
    .takes::<Decision>()
    .gives_run()
    .streams();
    api.add(
        get,
        "/v1/approvals",
        threads::approvals,
        "list_approvals",
        "All that are pending",
    )
    .query::<ApprovalsPage>()
    .gives::<Vec<Pending>>();
    api.add(
        get,
        "/v1/threads/{thread}/actors",
        tree::actors,
        "list_actors",
        "The live actors",
    )
    .gives::<Vec<Actor>>();
    api.add(
        post,
        "/v1/threads/{thread}/kill",
        tree::kill,
        "kill",
        "Kill an agent, which is restarted",
    )
    .takes::<Victim>();
    api.add(
        get,
        "/v1/models",
        openai::models,
        "list_models",
        "The agents, as OpenAI's clients read them",
    )
    .gives::<Value>();
    api.add(
        get,
        "/v1/models/{model}",
        openai::model,
        "read_model",
        "One of them",
    )
    .gives::<Value>();
    api.add(
        post,
        "/v1/chat/completions",
        openai::complete,
        "complete",
        "OpenAI's Chat Completions",
    )
    .takes::<openai::Completion>()
    .gives::<Value>();
    api.finish()
}

struct Api {
    router: Router<Arc<Server>>,
    paths: Value,
    requests: SchemaGenerator,
    responses: SchemaGenerator,
}

struct Operation<'a> {
    json: &'a mut Value,
    requests: &'a mut SchemaGenerator,
    responses: &'a mut SchemaGenerator,
}

impl Api {
    fn new() -> Self {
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

    fn add<T: 'static>(
        &mut self,
        method: &Method,
        path: &str,
        handler: impl Handler<T, Arc<Server>>,
        id: &str,
        summary: &str,
    ) -> Operation<'_> {
        let filter = method
            .clone()
            .try_into()
            .expect("the table has only common methods");
        self.router = std::mem::take(&mut self.router).route(path, on(filter, handler));
        let names = path
            .split('/')
            .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Value = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        let refusal = json!({"description": "A refusal", "content": {"application/json": {"schema": self.responses.subschema_for::<Fault>()}}});
        let json = &mut self.paths[path][method.as_str().to_lowercase()];
        *json = json!({"operationId": id, "summary": summary, "parameters": parameters, "responses": {"204": {"description": "Done"}, "default": refusal}});
        Operation {
            json,
            requests: &mut self.requests,
            responses: &mut self.responses,
        }
    }

    fn finish(mut self) -> Router<Arc<Server>> {
        for (path, summary) in [
            ("/health", "Whether the process is alive"),
            ("/ready", "Whether it takes new runs"),
        ] {
            self.paths[path] = json!({"get": {"summary": summary, "security": [], "responses": {"200": {"description": "Yes"}}}});
        }
        let components = json!({"schemas": self.responses.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}});
        let info = json!({"title": "greenroom", "version": env!("CARGO_PKG_VERSION")});
        let document = Arc::new(
            json!({"openapi": "3.1.0", "info": info, "security": [{"token": []}], "paths": self.paths, "components": components}),
        );
        self.router
            .route("/openapi.json", get(async move || Json(document)))
    }
}

impl Operation<'_> {
    fn takes<T: JsonSchema>(self) -> Self {
        self.json["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": self.requests.subschema_for::<T>()}}});
        self
    }

    fn query<T: JsonSchema>(self) -> Self {
        let schema = self.requests.subschema_for::<T>();
        let fields = schema
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        if let Value::Array(parameters) = &mut self.json["parameters"] {
            parameters.extend(
                fields.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})),
            );
        }
        self
    }

    fn gives<T: JsonSchema>(self) -> Self {
        self.respond::<T>("200", "application/json")
    }

    fn gives_run(self) -> Self {
        self.query::<Patience>()
            .gives::<Standing>()
            .respond::<Standing>("202", "application/json")
    }

    fn streams(self) -> Self {
        self.respond::<Event>("200", "text/event-stream")
    }

    fn respond<T: JsonSchema>(self, status: &str, kind: &str) -> Self {
        self.json["responses"]
            .as_object_mut()
            .map(|responses| Map::remove(responses, "204"));
        let response = &mut self.json["responses"][status];
        response["description"] = if status == "202" {
            "It is stored, and at work or queued"
        } else {
            "Done"
        }
        .into();
        response["content"][kind]["schema"] = self.responses.subschema_for::<T>().into();
        self
    }
}
