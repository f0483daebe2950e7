//! greenroom as a peer of the fan-out benchmark in `benches/peers`: a coordinator asks N experts at
//! once.

#[path = "../benches/common/mod.rs"]
#[allow(dead_code, unreachable_pub, reason = "it is the other peers' library")]
mod common;

use common::peer::{
    API_KEY, Args, COORDINATOR_PROMPT, DOCUMENT_DESCRIPTION, DOCUMENT_TOOL, EXPERT_PROMPT, MODEL,
    Result, TASK, TOOL_DESCRIPTION, document, measure,
};
use greenroom::model::{Format, Provider};
use greenroom::store::Sqlite;
use greenroom::telemetry::Otlp;
use greenroom::{Agent, Limits, Runtime, Tool, ToolError};

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse()?;
    let otlp = args.trace.then(|| Otlp::install("bench")).transpose()?;
    let expert = |number| {
        Agent::new(format!("expert_{number}"))
            .description(TOOL_DESCRIPTION)
            .instructions(EXPERT_PROMPT)
    };
    let mut coordinator = Agent::new("coordinator")
        .instructions(COORDINATOR_PROMPT)
        .subagents((0..args.experts).map(expert));
    if args.turns > 1 {
        let document = document();
        let read = move || std::future::ready(Ok::<_, ToolError>(document.clone()));
        coordinator = coordinator.tool(Tool::new(DOCUMENT_TOOL, DOCUMENT_DESCRIPTION, read));
    }

    // The other peers have no limit on calls in flight either.
    let model = Provider::new(Format::Chat, &args.url)?
        .api_key(API_KEY)
        .max_in_flight(usize::MAX)
        .model(MODEL);
    let mut builder = Runtime::builder(model).agent(coordinator).limits(
        Limits::default()
            .calls_per_step(args.experts + 1)
            .model_calls(u64::MAX),
    );
    builder = match &args.store {
        #[cfg(feature = "postgres")]
        Some(address) if address.contains("://") => {
            builder.store(greenroom::store::Postgres::connect(address).await?)
        }
        Some(address) if address.contains("://") => {
            return Err("an address needs the feature `postgres`".into());
        }
        Some(path) => builder.store(Sqlite::open(path).await?),
        None => builder,
    };
    let runtime = builder.start().await?;

    let team = runtime.clone();
    let Args { stream, turns, .. } = args;
    measure("greenroom", env!("CARGO_PKG_VERSION"), &args, move || {
        run(team.clone(), stream, turns)
    })
    .await?;
    runtime.shutdown().await;
    if let Some(otlp) = otlp {
        // Whether the spans have arrived is for the collector to say.
        otlp.shutdown().await.ok();
    }
    Ok(())
}

async fn run(runtime: Runtime, stream: bool, turns: usize) -> Result<String> {
    if turns > 1 {
        let thread = runtime.new_thread();
        for _ in 1..turns {
            thread.ask(TASK).await?;
        }
        return Ok(thread.ask(TASK).await?.text);
    }
    if !stream {
        return Ok(runtime.ask(TASK).await?.text);
    }
    let (mut run, mut answer) = (runtime.ask(TASK).stream(), String::new());
    while let Some(event) = run.next().await {
        answer.extend(event.owner_text());
    }
    run.await?;
    Ok(answer)
}
