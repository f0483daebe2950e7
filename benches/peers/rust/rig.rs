//! Rig: experts become tools with `Agent::into_tool`; concurrent tool calls are switched on.

use std::sync::Arc;

use futures::StreamExt;
use peers::peer::*;
use rig::agent::MultiTurnStreamItem;
use rig::message::ToolName;
use rig::providers::openai::OpenAIConfig;
use rig::streaming::{Item, StreamEvent};
use rig::tool::{DynamicTool, ToolExecutionError, ToolOutput};
use rig::{Agent, AgentBuilder, AgentRunner};

const VERSION: &str = "0.44.0";

async fn read_stream(runner: AgentRunner) -> Result<String> {
    let (mut items, mut answer) = (runner.stream(), String::new());
    while let Some(item) = items.next().await {
        if let MultiTurnStreamItem::StreamAssistantItem(Item::Event(StreamEvent::Text {
            text,
            ..
        })) = item?
        {
            answer.push_str(&text);
        }
    }
    Ok(answer)
}

/// The expert behind `into_tool` never streams.
fn streaming_tool(name: String, expert: Agent) -> Result<DynamicTool> {
    let expert = Arc::new(expert);
    Ok(DynamicTool::new(
        ToolName::new(name)?,
        TOOL_DESCRIPTION,
        question_schema(),
        move |arguments| {
            let runner = expert.prompt(arguments["question"].as_str().unwrap_or_default());
            Box::pin(async move {
                let answer = read_stream(runner).await;
                answer
                    .map(ToolOutput::text)
                    .map_err(|error| ToolExecutionError::invalid_args(error.to_string()))
            })
        },
    ))
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse()?;
    let Args {
        experts, stream, ..
    } = args;
    let client = OpenAIConfig::new(API_KEY).with_base_url(&args.url).client();
    let agent = |prompt: &str| AgentBuilder::new(client.chat(MODEL)).preamble(prompt);

    let tool = |name: String| {
        let expert = agent(EXPERT_PROMPT)
            .name(&name)
            .description(TOOL_DESCRIPTION)
            .build();
        if stream {
            streaming_tool(name, expert)
        } else {
            Ok(expert.into_tool()?)
        }
    };
    let tools = args.tool_names().map(tool).collect::<Result<_>>()?;
    let coordinator = agent(COORDINATOR_PROMPT).dynamic_tools(tools).build();

    measure("rig", VERSION, &args, move || {
        let runner = coordinator
            .prompt(TASK)
            .max_turns(3)
            .tool_concurrency(experts);
        async move {
            if stream {
                read_stream(runner).await
            } else {
                Ok(runner.await?.output().to_string())
            }
        }
    })
    .await
}
