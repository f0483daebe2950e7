//! A coordinator looks in the user's notes, and otherwise has four agents search, analyse, report
//! and check the facts. The search is an MCP server, which needs `python3`.
//!
//! Each command is a new process that continues the same thread:
//!
//! ```sh
//! cargo run --release --features local,mcp --example analyst -- "How efficient is a heat pump?"
//! ```

use greenroom::model::Catalog;
use greenroom::policy::{Action, Guardrail, Kind, Pii, Summarize};
use greenroom::store::Sqlite;
use greenroom::toolkit::{mcp, notes};
use greenroom::{Agent, Error, Model, Runtime, RuntimeBuilder};

/// The runtime takes the server's connection over when it starts.
pub async fn team(model: impl Model) -> Result<RuntimeBuilder, Error> {
    let documents = mcp::Server::stdio("documents", "python3")
        .args(["search_server.py", "documents"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/teams"))
        .connect()
        .await?;
    let search = documents.tool("search")?.idempotent();

    let steps = [
        Agent::new("search")
            .instructions(
                "Search the documents. Repeat the question, then list the passages that you \
                 found, with their files.",
            )
            .tool(search.clone()),
        Agent::new("analysis").instructions(
            "You get a question and passages. Repeat the question, then say what the passages \
             show. Add no facts.",
        ),
        Agent::new("report").instructions(
            "Turn this analysis into a report of at most five sentences that answers its question.",
        ),
        Agent::new("fact_check")
            .instructions(
                "Check this report by searching the documents. Give the report again, without \
                 what they do not support.",
            )
            .tool(search),
    ];
    let coordinator = Agent::new("coordinator")
        .instructions(
            "First call notes_search with the question. If a note answers it, answer from that \
             note.\nOtherwise call ask_research with the question, save its report with \
             notes_save, and then answer.",
        )
        .tools(notes())
        .subagent(
            Agent::sequence("research", steps)
                .description("Researches a question, and gives a checked report."),
        )
        .middleware(
            Guardrail::keywords("topics", ["gambling", "casino*"])?
                .reply("I do not research that topic."),
        )
        .middleware(Summarize::new().after_messages(40).keep(10))
        .max_model_calls(15);

    // On the runtime, it covers every agent.
    Ok(Runtime::builder(model)
        .agent(coordinator)
        .middleware(Pii::new().find(Kind::Email, Action::Redact)?))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let question = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "How efficient is a heat pump?".into());
    let mut team = team(greenroom::model::from_env()?)
        .await?
        .store(Sqlite::open(".greenroom/analyst.db").await?);
    if let Some(embedder) = Catalog::from_env().embedder(None)? {
        team = team.embedder(embedder);
    }
    let runtime = team.start().await?;
    println!(
        "{}",
        runtime.thread("house").ask(question).user("kim").await?
    );
    runtime.shutdown().await;
    Ok(())
}
