//! One `task` tool over a roster. Each subagent has its own model, tools, skills and limits, and
//! inherits only the run's context. `WRITER_MODEL` can give the writer another model.
//!
//! ```sh
//! cargo run --release --features files,local --example delegate -- "Where is my order 1042?"
//! ```

use greenroom::toolkit::Skills;
use greenroom::{Agent, Context, Error, Flow, Model, Runtime, Tool, ToolError, model};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    number: u32,
}

/// The model chooses the order, but not whose it is.
async fn track(cx: Context, Order { number }: Order) -> Result<String, ToolError> {
    let user = cx.user().ok_or("nobody is signed in")?;
    Ok(format!(
        "Order {number} of {user} arrives on Friday. Looked up by {}.",
        cx.agent()
    ))
}

/// The subagents that name no model use the lead's.
pub fn lead(writers_model: impl Model) -> Result<Agent, Error> {
    let track = Tool::new("track", "Say where an order is.", track);
    let clerk = Agent::new("clerk")
        .description("Tracks orders.")
        .tool(track.clone().max_calls(3));
    let writer = Agent::new("writer")
        .description("Writes release notes and other short texts.")
        .model(writers_model)
        .tools(
            Skills::load([concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/examples/teams/skills"
            )])?
            .tools(),
        )
        .verbatim();
    let polish = Agent::workflow("polish", |flow: Flow| async move {
        let short = flow.ask("shorten", flow.input()).await?;
        Ok(flow.ask("proofread", short).await?)
    })
    .description("Shortens a text, and then proofreads it.")
    .subagent(Agent::new("shorten").instructions("Give this text again at half its length."))
    .subagent(Agent::new("proofread").instructions("Give this text again without its mistakes."));
    let helper = Agent::new("helper")
        .description("Does anything else.")
        .tool(track)
        .on_demand();

    Ok(Agent::new("lead")
        .instructions(
            "Give each piece of work to the subagent that suits it, with the task tool. Then \
             answer.",
        )
        .tool(Tool::task([clerk, writer, polish, helper])))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let request = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "Where is my order 1042?".into());
    let model = model::from_env()?;
    let writers_model =
        std::env::var("WRITER_MODEL").map_or(Ok(model.clone()), |spec| model::from_spec(&spec))?;
    let runtime = Runtime::builder(model)
        .agent(lead(writers_model)?)
        .start()
        .await?;
    println!("{}", runtime.ask(request).user("kim").await?);
    Ok(())
}
