//! A coordinator has a searcher with tools of its own, and an analyst. Only their final words reach
//! its history.
//!
//! ```sh
//! cargo run --release --features local --example research -- "Why did deliveries slow down?"
//! ```

use greenroom::{Agent, Context, Error, Runtime, Tool, ToolError, model};
use schemars::JsonSchema;
use serde::Deserialize;

/// The documents to search. The host owns them, and tools reach them through their context.
#[derive(Debug)]
pub struct Archive(Vec<&'static str>);

impl Default for Archive {
    fn default() -> Self {
        Self(vec![
            "March report: deliveries took 2.1 days on average, from three warehouses.",
            "April report: the northern warehouse closed for repairs, and deliveries took 3.8 \
             days.",
            "April survey: complaints about late parcels tripled in the north.",
            "May plan: the canteen gets a new coffee machine.",
        ])
    }
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// A few keywords.
    query: String,
}

async fn search(cx: Context, Search { query }: Search) -> Result<Vec<&'static str>, ToolError> {
    let query = query.to_lowercase();
    let keywords: Vec<_> = query
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| word.len() > 3)
        .collect();
    let matches = |document: &&str| {
        keywords
            .iter()
            .any(|word| document.to_lowercase().contains(word))
    };
    Ok(cx
        .state::<Archive>()?
        .0
        .iter()
        .copied()
        .filter(matches)
        .collect())
}

/// The coordinator, with its two subagents.
pub fn coordinator() -> Agent {
    let searcher = Agent::new("searcher")
        .description("Finds facts in the archive.")
        .instructions("Search the archive, then report the facts that you found.")
        .tool(Tool::new("search", "Search the archive.", search).idempotent());
    let analyst = Agent::new("analyst")
        .description("Draws a conclusion from the facts that it is given.")
        .instructions("Draw one conclusion from the facts that you are given, in two sentences.");
    Agent::new("coordinator")
        .instructions(
            "First ask the searcher for facts. Then give those facts to the analyst. Then answer \
             briefly.",
        )
        .subagents([searcher, analyst])
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let question = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "Why did deliveries slow down?".into());
    let runtime = Runtime::builder(model::from_env()?)
        .agent(coordinator())
        .state(Archive::default())
        .start()
        .await?;
    println!("{}", runtime.ask(question).await?);
    Ok(())
}
