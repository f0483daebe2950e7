//! An assistant leaves remembering to a subagent, which can read one folder of dated notes and
//! nothing else. What the files say stays in the subagent's history.
//!
//! ```sh
//! cargo run --release --features files,local --example recall -- "Which restaurant did I book last time?"
//! ```

use greenroom::toolkit::Files;
use greenroom::{Agent, Error, Runtime, model};

/// `folder` holds the notes.
pub fn assistant(folder: &str) -> Result<Agent, Error> {
    let memory = Agent::new("memory")
        .description("Looks things up in the user's dated notes.")
        .instructions(
            "List the notes, read the ones that may matter, newest first, and answer in one \
             sentence with the date.",
        )
        .tools(Files::new(folder)?.tools());
    Ok(Agent::new("assistant")
        .instructions(
            "You are a personal assistant. You remember nothing yourself: for anything about the \
             past, ask memory.",
        )
        .subagent(memory))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let question = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "Which restaurant did I book last time?".into());
    let assistant = assistant(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/examples/teams/memory"
    ))?;
    let runtime = Runtime::builder(model::from_env()?)
        .agent(assistant)
        .start()
        .await?;
    println!("{}", runtime.ask(question).await?);
    Ok(())
}
