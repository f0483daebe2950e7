//! The table of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use serde_json::Value;

use super::auth::Auth;
use super::openapi::Api;
use super::{
    Server, a2a, ag_ui, commands, console, error, list, middleware, model_calls, openai, origin,
    probes, runs, schedules, team, thread_events, threads, waits,
};
use crate::{Event, Message, ModelCall, ScheduleInfo, SentRequest};

impl Server {
    /// The routes, to serve or to nest under any path.
    pub fn router(self) -> Router {
        if let Auth::DenyAll(reason) = &self.auth {
            tracing::error!(parent: None, reason, "the server lets nobody in");
        }
        let server = Arc::new(self);
        let mut router = authenticated()
            .route_layer(from_fn_with_state(server.clone(), middleware::authenticate))
            .merge(probes::router())
            .merge(a2a::card_router())
            .merge(console::router())
            .method_not_allowed_fallback(error::wrong_method)
            // Not a fallback, since axum cannot nest one under a path that begins with a parameter.
            .route("/{*unknown}", axum::routing::any(error::unknown_route))
            .layer(from_fn_with_state(server.clone(), middleware::finish));
        if !server.origins.is_empty() {
            router = router.layer(origin::cors(&server.origins));
        }
        router.with_state(server)
    }
}

/// The routes that need credentials.
fn authenticated() -> Router<Arc<Server>> {
    let mut api = Api::new();

    api.get("/v1/team", team::read)
        .named("read_team", "The team")
        .returns::<team::Team>();
    api.get("/v1/team/members", team::members)
        .named("list_members", "All agents, with their links and tools")
        .returns::<team::Members>();
    api.get("/v1/threads/{thread}/actors", team::actors)
        .named("list_actors", "The live actors")
        .returns::<Vec<team::Actor>>();
    api.post("/v1/threads/{thread}/kill", team::kill)
        .named("kill", "Kill an agent, which is restarted")
        .body::<team::KillRequest>();

    api.get("/v1/threads", list::threads)
        .named("list_threads", "Threads, newest first")
        .query::<list::ThreadsQuery>()
        .returns::<Vec<threads::ThreadSummary>>();
    api.get("/v1/threads/{thread}", threads::read)
        .named("read_thread", "A thread")
        .returns::<threads::Thread>();
    api.delete("/v1/threads/{thread}", threads::delete)
        .named("delete_thread", "Delete a thread");
    api.get("/v1/threads/{thread}/events", thread_events::read)
        .named(
            "read_journal",
            "All that is committed, and as a stream all to come",
        )
        .query::<threads::EventsQuery>()
        .returns::<Vec<Event>>()
        .streams::<thread_events::Frame>();
    api.post("/v1/threads/{thread}/fork", threads::fork)
        .named("fork_thread", "Copy a thread up to a step")
        .body::<threads::ForkRequest>();
    api.get("/v1/threads/{thread}/attachments/{id}", threads::attachment)
        .named("read_attachment", "A file that an event names")
        .returns::<threads::AttachmentBody>();
    api.delete("/v1/threads/{thread}/unread/{id}", threads::discard_message)
        .named("discard_message", "Take back a steering message");
    api.get("/v1/threads/{thread}/histories/{id}", threads::history)
        .named("read_history", "A subagent's history, by its invocation")
        .returns::<Vec<Message>>();
    api.get("/v1/threads/{thread}/model-calls", model_calls::list)
        .named("list_model_calls", "The model calls of all its agents")
        .query::<threads::EventsQuery>()
        .returns::<Vec<ModelCall>>();
    api.get("/v1/threads/{thread}/model-calls/{id}", model_calls::read)
        .named("read_model_call", "What was sent, by the call's position")
        .returns::<SentRequest>();

    api.get("/v1/threads/{thread}/runs/{id}", runs::read)
        .named("read_run", "Where a run stands")
        .returns_run();
    api.get("/v1/threads/{thread}/runs/{id}/events", runs::events)
        .named("follow_run", "A run's events, after Last-Event-ID")
        .streams_events();

    api.post("/v1/threads/{thread}/runs", commands::ask)
        .named("ask", "Ask, on a thread that may be new")
        .body::<commands::AskRequest>()
        .returns_run()
        .streams_events();
    api.post("/v1/threads/{thread}/resume", commands::resume)
        .named("resume", "Carry the latest run on")
        .returns_run()
        .streams_events();
    api.post("/v1/threads/{thread}/steer", commands::steer)
        .named("steer", "Tell an agent at work something")
        .body::<commands::SteerRequest>();
    api.post("/v1/threads/{thread}/runs/{id}/cancel", commands::cancel)
        .named("cancel_run", "Cancel a run");
    api.post("/v1/threads/{thread}/cancel", commands::cancel)
        .named("cancel_thread", "Cancel all runs and tasks");

    api.get("/v1/waits", waits::list)
        .named("list_waits", "All that are pending")
        .query::<waits::PendingQuery>()
        .returns::<Vec<waits::ListedWait>>();
    api.get("/v1/approvals", waits::approvals)
        .named("list_approvals", "The approvals among them")
        .query::<waits::PendingQuery>()
        .returns::<Vec<waits::ListedApproval>>();
    api.post("/v1/threads/{thread}/approvals/{id}", waits::decide)
        .named("decide", "Approve or reject")
        .body::<waits::DecisionRequest>()
        .returns_run()
        .streams_events();
    api.post("/v1/threads/{thread}/waits/{id}", waits::answer)
        .named("answer", "Answer a question, or complete a deferred call")
        .body::<waits::AnswerRequest>()
        .returns_run()
        .streams_events();
    api.post("/v1/threads/{thread}/signals/{signal}", waits::signal)
        .named("signal", "Send a signal")
        .body::<waits::SignalRequest>()
        .returns_run()
        .streams_events()
        .or_nothing("It is kept for a later wait, or is a repeat");

    api.get("/v1/schedules", schedules::list)
        .named("list_schedules", "The schedules, with their last runs")
        .returns::<Vec<ScheduleInfo>>();
    api.post("/v1/schedules/{schedule}/pause", schedules::pause)
        .named("pause_schedule", "Keep a schedule from firing")
        .returns::<ScheduleInfo>();
    api.post("/v1/schedules/{schedule}/resume", schedules::resume)
        .named("resume_schedule", "Let it fire again")
        .returns::<ScheduleInfo>();
    api.post("/v1/schedules/{schedule}/fire", schedules::fire)
        .named("fire_schedule", "Run it now")
        .returns_run()
        .streams_events();

    api.get("/v1/models", openai::models)
        .named("list_models", "The agents, as OpenAI's clients read them")
        .returns::<Value>();
    api.get("/v1/models/{model}", openai::model)
        .named("read_model", "One of them")
        .returns::<Value>();
    api.post("/v1/chat/completions", openai::complete)
        .named("complete", "OpenAI's Chat Completions")
        .body::<openai::CompletionRequest>()
        .returns::<Value>();
    api.post("/v1/responses", openai::create_response)
        .named("create_response", "OpenAI's Responses")
        .body::<openai::ResponseRequest>()
        .returns::<Value>();
    api.get("/v1/responses/{response}", openai::read_response)
        .named("read_response", "One that is stored")
        .returns::<Value>();

    api.post("/a2a", a2a::rpc)
        .named("a2a", "A2A 1.0, over JSON-RPC")
        .body::<Value>()
        .returns::<Value>();
    api.post("/ag-ui", ag_ui::run)
        .named("ag_ui", "AG-UI 1.0")
        .body::<ag_ui::RunInput>()
        .streams::<Value>();

    api.finish()
}
