//! Providers whose path and format depend on the model, and the variables of official clients.

use axum::Json;
use axum::response::IntoResponse;
use greenroom::model::{Catalog, Format, Progress, Provider, Request};
use greenroom::{Agent, Model};
use serde_json::{Value, json};

use super::replies::sse;
use super::{KEY, call, image, run_on, text};
use crate::server::{Received, Server, says, streams};
use crate::support::assert_has;

const VERTEX: &str = "/v1/projects/p/locations/global";

async fn speaking(format: Format) -> Server {
    Server::replying(move |body, _| {
        if body["stream"] == true {
            streams(sse(&text("Hello.").events(format, 4)), true)
        } else {
            Json(text("Hello.").whole(format)).into_response()
        }
    })
    .await
}

/// The request that `spec` makes when its provider is at a server of `format`.
async fn request_of(spec: &str, format: Format, more: &'static [&str]) -> (Received, Value) {
    let server = speaking(format).await;
    let origin = server.url.trim_end_matches("/v1").to_owned();
    let mut catalog = Catalog::new(move |name| match name {
        "VERTEX_BASE_URL" => Some(format!("{origin}{VERTEX}")),
        _ if name.ends_with("_URL") || name.ends_with("_ENDPOINT") => Some(origin.clone()),
        _ => more.contains(&name).then(|| name.to_owned()),
    });
    let mut request = Request::new("a", "", "hi");
    request.temperature = Some(0.5);
    let model = catalog.get(spec).unwrap();
    let reply = model.reply(&request, &Progress::default()).await.unwrap();
    assert_eq!(reply.answer().unwrap(), "Hello.");
    (server.received().remove(0), server.bodies().remove(0))
}

#[tokio::test]
async fn bedrock_serves_each_model_in_its_makers_format_with_a_bearer_token() {
    use Format::{Anthropic, Chat, Responses};
    for (spec, format, path) in [
        (
            "bedrock:anthropic.claude-haiku-5-5",
            Anthropic,
            "/anthropic/v1/messages",
        ),
        (
            "bedrock:openai.gpt-6-luna",
            Responses,
            "/openai/v1/responses",
        ),
        (
            "bedrock-chat:openai.gpt-6-luna",
            Chat,
            "/openai/v1/chat/completions",
        ),
        ("bedrock:openai.gpt-oss-120b", Chat, "/v1/chat/completions"),
        (
            "bedrock-responses:openai.gpt-oss-120b",
            Responses,
            "/v1/responses",
        ),
    ] {
        let (request, body) = request_of(spec, format, &["AWS_BEARER_TOKEN_BEDROCK"]).await;
        assert_eq!(request.uri.path(), path);
        assert_eq!(
            request.headers["authorization"],
            "Bearer AWS_BEARER_TOKEN_BEDROCK"
        );
        assert_eq!(body["model"], spec.split_once(':').unwrap().1);
        assert_eq!(body["temperature"].is_null(), format == Anthropic);
    }
}

#[tokio::test]
async fn vertex_has_claudes_name_in_the_path_and_its_version_in_the_body() {
    let token = &["VERTEX_ACCESS_TOKEN"];
    let (request, body) = request_of("vertex:claude-x@1/../y", Format::Anthropic, token).await;
    assert_eq!(
        request.uri.path(),
        format!("{VERTEX}/publishers/anthropic/models/claude-x@1%2F..%2Fy:streamRawPredict")
    );
    assert_eq!(
        request.headers["authorization"],
        "Bearer VERTEX_ACCESS_TOKEN"
    );
    assert_eq!((body.get("model"), &body["stream"]), (None, &json!(true)));
    assert_eq!(body["anthropic_version"], "2026-10-21");

    for spec in ["vertex:gemini-3.8-flash", "vertex:google/gemini-3.8-flash"] {
        let (request, body) = request_of(spec, Format::Chat, token).await;
        let path = format!("{VERTEX}/endpoints/openapi/chat/completions");
        assert_eq!(request.uri.path(), path);
        assert_eq!(body["model"], "google/gemini-3.8-flash");
    }

    let server = speaking(Format::Anthropic).await;
    let vertex = Provider::named_at("vertex", &server.url.replace("/v1", VERTEX)).unwrap();
    let plain = vertex.model("claude-x").body(json!({"stream": null}));
    call(plain.unwrap()).await.unwrap();
    assert!(server.received()[0].uri.path().ends_with(":rawPredict"));
}

#[tokio::test]
async fn an_address_with_a_path_of_its_own_is_taken_as_it_is() {
    for name in ["bedrock", "vertex"] {
        let server = Server::replying(|_, _| says("Hello.")).await;
        let provider = Provider::named_at(name, &server.url).unwrap();
        call(provider.model("claude.anthropic.m")).await.unwrap();
        assert_eq!(server.received()[0].uri.path(), "/v1/chat/completions");
    }
}

#[tokio::test]
async fn a_cloud_says_which_variable_it_lacks_and_its_models_have_prices_and_windows() {
    for (spec, set, words) in [
        ("bedrock:m", "", "needs AWS_REGION"),
        ("bedrock:m", "AWS_REGION", "needs AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex:m", "", "needs GOOGLE_CLOUD_PROJECT"),
        (
            "vertex:m",
            "GOOGLE_CLOUD_PROJECT",
            "needs VERTEX_ACCESS_TOKEN",
        ),
        (
            "vertex:m",
            "ANTHROPIC_VERTEX_PROJECT_ID",
            "needs VERTEX_ACCESS_TOKEN",
        ),
    ] {
        let mut catalog = Catalog::new(move |name| (name == set).then(|| "x".into()));
        assert_has(catalog.get(spec).err().unwrap(), words);
    }
    let bedrock = Provider::bedrock("us-east-1").unwrap();
    let vertex = Provider::vertex("p", "us-east5").unwrap();
    for model in [
        bedrock.model("anthropic.claude-haiku-5-5"),
        bedrock.model("openai.gpt-6-luna"),
        vertex.model("claude-haiku-5-5"),
        vertex.model("google/gemini-3.8-flash"),
    ] {
        assert!(model.is_priced(), "{model:?}");
        assert!(model.context_window().await >= Some(1_000_000), "{model:?}");
    }
}

#[tokio::test]
async fn azure_and_deepseek_serve_anthropics_format_under_a_path_of_its_own() {
    let keys = &["AZURE_OPENAI_API_KEY", "DEEPSEEK_API_KEY"];
    for (spec, header, value) in [
        ("azure-anthropic:m", "x-api-key", "AZURE_OPENAI_API_KEY"),
        (
            "deepseek-anthropic:m",
            "authorization",
            "Bearer DEEPSEEK_API_KEY",
        ),
    ] {
        let (request, _) = request_of(spec, Format::Anthropic, keys).await;
        assert_eq!(request.uri.path(), "/anthropic/v1/messages");
        assert_eq!(request.headers[header], value);
    }
}

#[tokio::test]
async fn the_other_variables_of_the_official_clients_are_read() {
    use Format::{Anthropic, Chat};
    let both: &[&str] = &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];
    let openai: &[&str] = &["OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"];
    for (spec, format, set, header, value) in [
        (
            "anthropic:m",
            Anthropic,
            both,
            "authorization",
            "Bearer ANTHROPIC_API_KEY",
        ),
        (
            "anthropic:m",
            Anthropic,
            &both[1..],
            "authorization",
            "Bearer ANTHROPIC_AUTH_TOKEN",
        ),
        (
            "gemini:m",
            Chat,
            &["GOOGLE_API_KEY"],
            "authorization",
            "Bearer GOOGLE_API_KEY",
        ),
        (
            "openai:m",
            Chat,
            openai,
            "openai-organization",
            "OPENAI_ORG_ID",
        ),
        (
            "openai:m",
            Chat,
            openai,
            "openai-project",
            "OPENAI_PROJECT_ID",
        ),
    ] {
        assert_eq!(request_of(spec, format, set).await.0.headers[header], value);
    }
}

#[tokio::test]
async fn only_deepseeks_flash_models_are_sent_images() {
    let server = Server::replying(|_, _| says("Hello.")).await;
    let deepseek = Provider::named_at("deepseek", &server.url)
        .unwrap()
        .api_key(KEY);
    for (name, takes_images) in [("deepseek-flash", true), ("deepseek-v4-pro", false)] {
        let runtime = run_on(deepseek.model(name), [Agent::new("a")]).await;
        let outcome = runtime.ask("Look.").attach(image()).await;
        assert_eq!(outcome.is_ok(), takes_images, "{name}");
    }
    assert_has(&server.received()[0].body, "image_url");
}

#[tokio::test]
async fn tokens_from_anthropics_cache_do_not_count_towards_the_limit() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 900_000, "output_tokens": 1});
    let mut reply = text("Hello.").whole(Format::Anthropic);
    reply["usage"] = usage;
    let server = Server::replying(move |_, _| Json(reply.clone()).into_response()).await;
    let provider = super::provider(Format::Anthropic, &server.url).tokens_per_minute(100_000);

    // If they counted, each call would hold the next up for a minute.
    let calls = async {
        for _ in 0..3 {
            call(provider.model("m")).await.unwrap();
        }
    };
    let limit = std::time::Duration::from_secs(50);
    tokio::time::timeout(limit, calls).await.unwrap();
}
