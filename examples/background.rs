//! A lead starts long tasks and goes on talking. Each result reaches it as a message, once.
//!
//! ```sh
//! cargo run --release --features local --example background
//! ```

use std::time::Duration;

use greenroom::{Agent, Error, Runtime, Tool, ToolError, model};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Survey {
    /// The city to ask people in.
    city: String,
}

/// Stands for any slow job. It only reads, so it may run again after a crash.
async fn survey(Survey { city }: Survey) -> Result<String, ToolError> {
    tokio::time::sleep(Duration::from_secs(20)).await;
    Ok(format!(
        "{} people in {city} would visit a new café.",
        city.len() * 17
    ))
}

/// The lead gets `start_researcher`, and with it `check_task`, `message_task`, `wait_for_task` and
/// `cancel_task`.
pub fn lead() -> Agent {
    let researcher = Agent::new("researcher")
        .description("Researches one city.")
        .instructions(
            "Run a survey in the city that you are asked about, then report in one sentence.",
        )
        .tool(Tool::new("survey", "Ask people in a city.", survey).idempotent());
    Agent::new("lead")
        .instructions(
            "Start one task for each city to research. Never wait for a task unless you are asked \
             to.",
        )
        .background(researcher)
}

/// What the user says.
pub const TURNS: [&str; 3] = [
    "Research Oslo, Lima and Pune as places for a café.",
    "Check on task-1, tell task-2 to mention prices, and cancel task-3.",
    "Wait for task-1 and task-2, then sum up.",
];

#[tokio::main]
async fn main() -> Result<(), Error> {
    let thread = Runtime::builder(model::from_env()?)
        .agent(lead())
        .start()
        .await?
        .new_thread();
    for turn in TURNS {
        println!("> {turn}\n{}\n", thread.ask(turn).await?);
    }
    Ok(())
}
