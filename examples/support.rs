//! `intake` collects a customer's name and problem, then hands the conversation to `resolver`, who
//! keeps it.
//!
//! Each command is a new process that continues the same thread:
//!
//! ```sh
//! cargo run --release --features local --example support -- "I am Kim, and my router drops the connection."
//! cargo run --release --features local --example support -- "That did not help."
//! ```

use greenroom::store::Sqlite;
use greenroom::{Agent, Context, Error, Handoff, Runtime, Tool, ToolError, model};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What `intake` must supply to hand over. Each field becomes a key of the thread's state.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Case {
    /// The customer's name.
    customer: String,
    /// What is wrong, in one sentence.
    problem: String,
}

async fn escalate(cx: Context) -> Result<String, ToolError> {
    let customer: String = cx.get("customer")?.ok_or("there is no case to escalate")?;
    cx.set("escalated", true)?;
    Ok(format!("A technician will call {customer}."))
}

/// The first agent owns every new thread.
pub fn agents() -> [Agent; 2] {
    let intake = Agent::new("intake")
        .instructions(
            "Find out the customer's name and problem. When you know both, transfer to the \
             resolver.",
        )
        .handoff(Handoff::to("resolver").accepts::<Case>());
    let resolver = Agent::new("resolver")
        .description("Solves a customer's problem.")
        .instructions(
            "You are helping {{state.customer}} with this problem: {{state.problem}}\nSuggest one \
             fix. Escalate only if they say that it did not help.",
        )
        .tool(Tool::new(
            "escalate",
            "Have a technician call the customer.",
            escalate,
        ));
    [intake, resolver]
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let message = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "I am Kim, and my router drops the connection.".into());
    let store = Sqlite::open(".greenroom/support.db").await?;
    let runtime = Runtime::builder(model::from_env()?)
        .agents(agents())
        .store(store)
        .start()
        .await?;
    let outcome = runtime.thread("customer-42").ask(message).await?;
    println!("{}: {outcome}", outcome.agent);
    Ok(())
}
