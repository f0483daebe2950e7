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

const VERSION: &str = "0.46.0";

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

fn document_tool() -> Result<DynamicTool> {
    let document = document();
    let name = ToolName::new(DOCUMENT_TOOL)?;
    Ok(DynamicTool::new(
        name,
        DOCUMENT_DESCRIPTION,
        empty_schema(),
        move |_| Box::pin(std::future::ready(Ok(ToolOutput::text(document.clone())))),
    ))
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse()?;
    let Args {
        experts,
        stream,
        turns,
        ..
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
    let mut tools = args.tool_names().map(tool).collect::<Result<Vec<_>>>()?;
    if turns > 1 {
        tools.push(document_tool()?);
    }
    let coordinator = Arc::new(agent(COORDINATOR_PROMPT).dynamic_tools(tools).build());

    measure("rig", VERSION, &args, move || {
        let coordinator = coordinator.clone();
        async move {
            let runner = || {
                coordinator
                    .prompt(TASK)
                    .max_turns(3)
                    .tool_concurrency(experts + 1)
            };
            if stream {
                return read_stream(runner()).await;
            }
            let mut history = Vec::new();
            let mut answer = String::new();
            for _ in 0..turns {
                let response = runner().history(history.clone()).await?;
                answer = response.output().to_string();
                history.extend(response.messages);
            }
            Ok(answer)
        }
    })
    .await
}
