//! The support desk that `docs/tutorial.md` builds step by step.
//!
//! ```sh
//! cargo run --features otel,server --example tutorial -- ann "Where is order 1042?"
//! ```

use std::time::Duration;

use greenroom::server::{Listener, Server};
use greenroom::store::Sqlite;
use greenroom::telemetry::Otlp;
use greenroom::{Agent, Error, EventKind, Outcome, Run, Runtime, Tool, ToolError, WaitKind, model};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The order's number.
    number: u32,
}

async fn find_order(order: Order) -> Result<&'static str, ToolError> {
    tokio::time::sleep(Duration::from_secs(10)).await;
    match order.number {
        1042 => Ok("200 g of sencha, sent on Monday, due on Friday."),
        _ => Err(ToolError::new("There is no such order.")),
    }
}

async fn refund(order: Order) -> Result<String, ToolError> {
    Ok(format!("Order {} is refunded.", order.number))
}

fn expert(name: &str, subject: &str) -> Agent {
    Agent::new(name)
        .description(format!("Answers questions about {subject}."))
        .instructions(format!("You know about {subject}. Answer in one sentence."))
}

fn desk() -> Agent {
    let find_order = Tool::new("find_order", "Find out where an order is.", find_order);
    Agent::new("desk")
        .instructions("You are the desk of a tea shop. Be brief. Ask your experts about tea.")
        .tool(find_order.idempotent())
        .subagent(expert("brewer", "brewing tea"))
        .subagent(expert("chef", "food that goes with tea"))
}

fn billing() -> Agent {
    let refund = Tool::new("refund", "Refund an order.", refund);
    Agent::new("billing")
        .description("Handles refunds.")
        .instructions("Refund the order. If you do not know its number, call ask_user first.")
        .tools([Tool::ask_user(), refund.needs_approval()])
}

async fn start() -> Result<Runtime, Error> {
    Runtime::builder(model::from_env()?)
        .agents([desk().handoff("billing"), billing()])
        .store(Sqlite::open("desk.db").await?)
        .start()
        .await
}

/// Prints what the agents do, and then the answer.
async fn follow(mut run: Run) -> Result<Outcome, Error> {
    while let Some(event) = run.next().await {
        let agent = event.agent().unwrap_or_default();
        match &event.kind {
            EventKind::ToolCalled { tool, .. } => println!("[{agent} calls {tool}]"),
            EventKind::Handoff { to, .. } => println!("[{agent} hands off to {to}]"),
            _ => {}
        }
    }
    let outcome = run.await?;
    println!("{}", outcome.text);
    Ok(outcome)
}

fn input(prompt: &str) -> std::io::Result<String> {
    println!("{prompt}");
    let line = std::io::stdin().lines().next();
    line.unwrap_or_else(|| Err(std::io::ErrorKind::UnexpectedEof.into()))
}

async fn talk(runtime: &Runtime, words: &[String]) -> Result<(), Box<dyn std::error::Error>> {
    let (name, prompt) = words.split_first().ok_or("name a thread")?;
    let thread = runtime.thread(name);
    let run = match prompt {
        [] => thread.resume(),
        _ => thread.ask(prompt.join(" ")).stream(),
    };
    let mut outcome = follow(run).await?;
    while let Some(wait) = outcome.waits.first() {
        let reply = match &wait.kind {
            WaitKind::Question { question, .. } => thread.answer(&wait.id, input(question)?),
            WaitKind::Approval {
                tool, arguments, ..
            } => match input(&format!("Allow {tool} {arguments}? (y/n)"))?.trim() {
                "y" => thread.approve(&wait.id),
                _ => thread.reject(&wait.id, "The manager has refused."),
            },
            _ => break,
        };
        outcome = follow(reply.stream()).await?;
    }
    Ok(())
}

async fn serve(runtime: &Runtime) -> Result<(), Box<dyn std::error::Error>> {
    let token = std::env::var("DESK_TOKEN").map_err(|_| "set DESK_TOKEN")?;
    Server::check_token(&token)?;
    let server = Server::new(runtime.clone())
        .token(token)
        .jaeger("http://localhost:16686");
    let socket = tokio::net::TcpListener::bind("127.0.0.1:7070").await?;
    runtime.resume_interrupted().await?;
    println!("The console is at http://127.0.0.1:7070");
    let stop = async {
        tokio::signal::ctrl_c().await.ok();
        runtime.drain(Duration::from_secs(25)).await;
    };
    Listener::new(socket).serve(server.router(), stop).await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let otlp = Otlp::install("desk")?;
    let runtime = start().await?;
    let result = if words.is_empty() {
        serve(&runtime).await
    } else {
        talk(&runtime, &words).await
    };
    runtime.shutdown().await;
    if let Err(error) = otlp.shutdown().await {
        eprintln!("{error}");
    }
    result
}
