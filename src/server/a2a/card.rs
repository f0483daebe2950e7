//! The agent card, which needs no token. Its skills are the agents that can own a thread.

use std::sync::Arc;

use axum::extract::{OriginalUri, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::a2a::wire::{BINDING, CARD_PATH, VERSION};
use crate::server::auth::{Auth, host};
use crate::server::extract::header;
use crate::server::{Server, ServerState};

const MEDIA_TYPES: [&str; 7] = [
    "text/plain",
    "application/json",
    "application/pdf",
    "image/gif",
    "image/jpeg",
    "image/png",
    "image/webp",
];

pub(in crate::server) fn router() -> Router<Arc<Server>> {
    Router::new().route(CARD_PATH, get(card))
}

async fn card(
    State(server): ServerState,
    OriginalUri(uri): OriginalUri,
    request: Parts,
) -> impl IntoResponse {
    let base = match &server.public_url {
        Some(url) => url.trim_end_matches('/').to_owned(),
        None => {
            let proxied = header(&request.headers, "x-forwarded-proto");
            let is_secure = proxied.is_some_and(|scheme| scheme.starts_with("https"));
            let scheme = if is_secure { "https" } else { "http" };
            let prefix = uri.path().strip_suffix(CARD_PATH).unwrap_or_default();
            format!("{scheme}://{}{prefix}", host(&request))
        }
    };
    let skills = Vec::from_iter(server.runtime.agents().map(skill));
    let entry = skills.first().unwrap_or(&Value::Null);
    let mut card = json!({
        "name": entry["name"],
        "description": entry["description"],
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{
            "url": format!("{base}/a2a"),
            "protocolBinding": BINDING,
            "protocolVersion": VERSION,
        }],
        "capabilities": {"streaming": true, "pushNotifications": false},
        "defaultInputModes": MEDIA_TYPES,
        "defaultOutputModes": MEDIA_TYPES,
        "skills": skills,
    });
    if !matches!(server.auth, Auth::LocalOnly) {
        let bearer = json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}});
        card["securitySchemes"] = json!({"token": bearer});
        card["securityRequirements"] = json!([{"schemes": {"token": {"list": []}}}]);
    }
    // Its address comes from the request, so a shared cache must not give it to others.
    ([(CACHE_CONTROL, "private, max-age=300")], Json(card))
}

fn skill((name, description): (&str, &str)) -> Value {
    let description = match description {
        "" => &format!("The agent {name}."),
        description => description,
    };
    json!({"id": name, "name": name, "description": description, "tags": ["agent"]})
}
