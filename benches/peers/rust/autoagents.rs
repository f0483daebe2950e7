//! AutoAgents: a direct ReAct coordinator whose tools run direct expert agents.
//! Its executor runs tool calls one after another and has no setting for that.

use std::sync::Arc;

use autoagents::async_trait;
use autoagents::core::agent::memory::SlidingWindowMemory;
use autoagents::core::agent::prebuilt::executor::ReActAgent;
use autoagents::core::agent::task::Task;
use autoagents::core::agent::{AgentBuilder, AgentDeriveT, AgentHooks, BaseAgent, DirectAgent};
use autoagents::core::tool::{ToolCallError, ToolRuntime, ToolT};
use autoagents::llm::backends::openai::{OpenAI, OpenAIApiMode};
use autoagents::llm::builder::LLMBuilder;
use peers::peer::*;
use serde_json::Value;

const VERSION: &str = "0.4.0";

/// Written out by hand because the `#[agent]` macro needs a fixed list of tools.
#[derive(Clone, Debug)]
struct Role {
    prompt: &'static str,
    tools: Arc<[AskExpert]>,
}

impl AgentHooks for Role {}

impl AgentDeriveT for Role {
    type Output = String;

    fn name(&self) -> &str {
        "agent"
    }
    fn description(&self) -> &str {
        self.prompt
    }
    fn output_schema(&self) -> Option<Value> {
        None
    }
    fn tools(&self) -> Vec<Box<dyn ToolT>> {
        self.tools
            .iter()
            .map(|tool| Box::new(tool.clone()) as _)
            .collect()
    }
}

#[derive(Clone, Debug)]
struct AskExpert {
    name: String,
    expert: Arc<BaseAgent<ReActAgent<Role>, DirectAgent>>,
}

impl ToolT for AskExpert {
    fn name(&self) -> &str {
        &self.name
    }
    fn description(&self) -> &str {
        TOOL_DESCRIPTION
    }
    fn args_schema(&self) -> Value {
        question_schema()
    }
}

#[async_trait]
impl ToolRuntime for AskExpert {
    async fn execute(&self, args: Value) -> std::result::Result<Value, ToolCallError> {
        let task = Task::new(args["question"].as_str().unwrap_or_default());
        let reply = self.expert.run(task).await;
        reply
            .map(Value::from)
            .map_err(|e| ToolCallError::RuntimeError(e.into()))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse()?;
    let llm = LLMBuilder::<OpenAI>::new()
        .api_key(API_KEY)
        .base_url(format!("{}/", args.url))
        .model(MODEL)
        .api_mode(OpenAIApiMode::ChatCompletions)
        .build()?;
    let builder =
        move |role| AgentBuilder::<_, DirectAgent>::new(ReActAgent::new(role)).llm(llm.clone());

    // Only `.agent` is kept: an event receiver that nobody reads would fill up and block.
    let mut tools = Vec::new();
    for name in args.tool_names() {
        let expert = builder(Role {
            prompt: EXPERT_PROMPT,
            tools: [].into(),
        })
        .build()
        .await?
        .agent;
        tools.push(AskExpert {
            name,
            expert: Arc::new(expert),
        });
    }
    let role = Role {
        prompt: COORDINATOR_PROMPT,
        tools: tools.into(),
    };

    // Memory belongs to the agent, so each conversation needs its own coordinator.
    measure("autoagents", VERSION, &args, move || {
        let builder = builder(role.clone()).memory(Box::new(SlidingWindowMemory::new(10)));
        async move {
            let coordinator = builder.build().await?.agent;
            Ok(coordinator.run(Task::new(TASK)).await?)
        }
    })
    .await
}
