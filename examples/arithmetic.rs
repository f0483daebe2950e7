//! One expert can only add and the other only multiply, so they hand "(3 + 5) * 12" back and forth.
//!
//! First a model makes the handoffs, through transfer tools. Then code does, with no model call.
//!
//! ```sh
//! cargo run --release --features local --example arithmetic
//! ```

use greenroom::{
    Agent, Error, EventKind, Flow, Handoff, Output, Runtime, Tool, ToolError, Transfer, model,
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Pair {
    a: i64,
    b: i64,
}

async fn add(Pair { a, b }: Pair) -> Result<i64, ToolError> {
    Ok(a.checked_add(b).ok_or("the sum is too large")?)
}

async fn multiply(Pair { a, b }: Pair) -> Result<i64, ToolError> {
    Ok(a.checked_mul(b).ok_or("the product is too large")?)
}

/// Each expert's model decides when to call `transfer_to_…`.
pub fn by_model() -> [Agent; 2] {
    let expert = |name: &str, tool: Tool, other: &str| {
        Agent::new(name)
            .description(format!("Does {name}."))
            .instructions(format!(
                "You do {name} only, with `{}`. Do the {name} that can be done now, then transfer \
                 if {other} is left. Give the result when nothing is left.",
                tool.name()
            ))
            .tool(tool)
            .handoff(other)
    };
    [
        expert(
            "addition",
            Tool::new("add", "Add two numbers.", add),
            "multiplication",
        ),
        expert(
            "multiplication",
            Tool::new("multiply", "Multiply two numbers.", multiply),
            "addition",
        ),
    ]
}

/// Each expert is a workflow, which returns a [`Transfer`] when the next step is not its own.
pub fn by_code() -> [Agent; 2] {
    let expert = |name, sign, operation, other| {
        Agent::workflow(name, move |flow| work(flow, sign, operation, other))
            .handoff(Handoff::to(other).code_only())
    };
    [
        expert(
            "multiplication",
            "*",
            i64::checked_mul as Operation,
            "addition",
        ),
        expert("addition", "+", i64::checked_add, "multiplication"),
    ]
}

type Operation = fn(i64, i64) -> Option<i64>;

async fn work(
    flow: Flow,
    sign: &str,
    operation: Operation,
    other: &str,
) -> Result<Output, ToolError> {
    // What is left to work out is the last thing that was said.
    let mut left = flow
        .history()
        .iter()
        .rev()
        .map(|message| message.text())
        .find(|text| !text.starts_with('['))
        .unwrap_or_default();
    loop {
        let start = left.rfind('(').unwrap_or(0);
        let end = left[start..]
            .find(')')
            .map_or(left.len(), |length| start + length + 1);
        let next: Vec<_> = left[start..end]
            .trim_matches(['(', ')'])
            .split_whitespace()
            .collect();
        let value = match next[..] {
            [_] => return Ok(Output::text(left)),
            [a, found, b] if found == sign => {
                operation(a.parse()?, b.parse()?).ok_or("the result is too large")?
            }
            [_, _, _] => return Ok(Transfer::to(other).text(left).into()),
            _ => return Err("put brackets around each step".into()),
        };
        left.replace_range(start..end, &value.to_string());
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let model = model::from_env()?;
    for team in [by_model(), by_code()] {
        let runtime = Runtime::builder(model.clone()).agents(team).start().await?;
        println!("{}", runtime.mermaid());
        let mut run = runtime.ask("(3 + 5) * 12").stream();
        while let Some(event) = run.next().await {
            let Some(source) = event.source else { continue };
            match event.kind {
                EventKind::ToolCalled {
                    tool, arguments, ..
                } => println!("{} calls {tool} {arguments}", source.agent),
                EventKind::Handoff { to, .. } => println!("{} hands off to {to}", source.agent),
                _ => {}
            }
        }
        let outcome = run.await?;
        println!(
            "{} after {} model calls: {outcome}\n",
            outcome.agent, outcome.usage.model_calls
        );
    }
    Ok(())
}
