//! A coordinator asks three experts in one step, and merges their replies.
//!
//! ```sh
//! cargo run --release --features local --example experts -- "How are errors handled?"
//! ```

use greenroom::{Agent, Error, Runtime, model};

fn expert(language: &str) -> Agent {
    Agent::new(language.to_lowercase())
        .description(format!("Answers questions about {language}."))
        .instructions(format!(
            "You are a {language} expert. Answer for {language} only, in one sentence, without \
             code."
        ))
}

/// Each expert becomes a tool of the lead, and each call of one an actor with a history of its own.
pub fn lead() -> Agent {
    Agent::new("lead")
        .instructions(
            "You lead three experts. Ask all three at once, each about its own language. Then \
             compare their answers in one short paragraph.",
        )
        .subagents(["Python", "Rust", "Go"].map(expert))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let question = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "Compare error handling in Python, Rust and Go".into());
    let runtime = Runtime::builder(model::from_env()?)
        .agent(lead())
        .start()
        .await?;
    println!("{}", runtime.ask(question).await?);
    Ok(())
}
