//! All three formats against real servers and a real model.

use greenroom::model;
use greenroom::{Agent, Tool, ToolError};

use super::run_on;
use crate::support::{events, streamed};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    /// City name
    city: String,
}

#[tokio::test]
#[ignore = "needs the model servers that .ci/providers starts"]
async fn each_format_runs_a_tool_call_plain_and_streamed() {
    for (spec, streams) in ["ollama", "llamacpp"]
        .into_iter()
        .flat_map(|server| {
            ["chat", "responses", "anthropic"].map(|format| format!("{server}-{format}:smol"))
        })
        .flat_map(|spec| [(spec.clone(), false), (spec, true)])
    {
        let weather = |Place { city }| async move {
            Ok::<_, ToolError>(format!("It is 18 degrees in {city}."))
        };
        let agent = Agent::new("a").temperature(0.0).max_output_tokens(80);
        let agent = agent.tool(Tool::new(
            "get_weather",
            "Get the current weather in a city",
            weather,
        ));
        let ask = run_on(model::from_spec(&spec).unwrap(), [agent])
            .await
            .ask("What is the weather in Paris?");

        let (text, outcome) = if streams {
            let mut run = ask.stream();
            (streamed(&events(&mut run).await), run.await.unwrap())
        } else {
            let outcome = ask.await.unwrap();
            (outcome.text.clone(), outcome)
        };

        println!("{spec}, streamed: {streams}: {text:?}, {:?}", outcome.usage);
        assert!(
            text.contains("18")
                && outcome.usage.model_calls == 2
                && outcome.usage.unmetered_calls == 0,
            "{outcome:?}"
        );
    }
}
