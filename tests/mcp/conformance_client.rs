//! The client that the official MCP conformance suite drives: an agent that calls each tool of the
//! server once.

use greenroom::model::{Reply, Request};
use greenroom::testing::{Scripted, Step};
use greenroom::toolkit::mcp::{OAuth, Server};
use greenroom::{Agent, Runtime, ToolError};
use serde_json::{Value, json};

/// The suite's sign-in page redirects at once.
async fn visit(url: String) -> Result<String, ToolError> {
    let page = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .build()?
        .get(url)
        .send()
        .await?;
    Ok(page
        .headers()
        .get("location")
        .ok_or("the page did not redirect")?
        .to_str()?
        .to_owned())
}

fn oauth(scenario: &str, given: &Value) -> OAuth {
    let consent = OAuth::consent("http://localhost:3000/callback", visit)
        .client_metadata_url("https://conformance-test.local/client-metadata.json");
    match (given["client_id"].as_str(), given["client_secret"].as_str()) {
        (Some(id), Some(secret)) if scenario.contains("client-credentials") => {
            OAuth::client_credentials(id, secret)
        }
        (Some(id), secret) => consent.client(id, secret),
        (None, _) => consent,
    }
}

fn call_each_tool(request: &Request) -> Reply {
    request.tools.iter().fold(Reply::default(), |reply, tool| {
        reply.and_call(
            &tool.name,
            if tool.name.ends_with("add_numbers") {
                json!({"a": 2, "b": 3})
            } else {
                json!({})
            },
        )
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, scenario) = (
        std::env::args().next_back().unwrap_or_default(),
        std::env::var("MCP_CONFORMANCE_SCENARIO")?,
    );
    let given = std::env::var("MCP_CONFORMANCE_CONTEXT")
        .map_or(Ok(Value::Null), |json| serde_json::from_str(&json))?;
    let mut server = Server::http("suite", url).on_question(|_, _| async { Some(json!({})) });
    if scenario.starts_with("auth/") {
        server = server.oauth(oauth(&scenario, &given));
    }
    let model = Scripted::new()
        .on("client", Step::with(call_each_tool))
        .always("client", "Done.");
    let client = Agent::new("client").tools(server.connect().await?.tools());
    let runtime = Runtime::builder(model).agent(client).start().await?;
    let thread = runtime.thread("conformance");
    thread.ask("Call each tool.").await?;
    let messages = runtime.threads().read(thread.id()).await?.messages;
    runtime.shutdown().await;
    match messages
        .iter()
        .flat_map(|message| message.results())
        .find(|result| result.is_error)
    {
        Some(failure) => Err(failure.text.clone().into()),
        None => Ok(()),
    }
}
