//! The workflow that stands for a script: it makes the calls that the engine asks for, and gives the
//! engine their results, one at a time.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::engine::{Call, Reaction, Settled, Setup, Start};
use super::engine_thread::EngineThread;
use super::tally::Tally;
use crate::agent::{Flow, ToolError};
use crate::turn::{CallResult, parse_arguments};

/// Runs the flow's input as a script with these tools.
pub(super) async fn run(
    flow: &Flow,
    tools: Vec<String>,
    time_limit: Option<Duration>,
) -> Result<String, ToolError> {
    let limits = &flow.services().limits;
    let setup = Setup {
        code: flow.input().into(),
        tools,
        start: recorded_start(flow).await?,
        max_calls: limits.script_calls,
        max_bytes: limits.script_bytes,
    };
    let engine = EngineThread::spawn(setup, time_limit.unwrap_or(limits.tool_timeout))?;
    let mut running = FuturesUnordered::new();
    let mut tally = Tally::default();
    let end = loop {
        let Reaction { calls, log, end } = reaction(flow, &engine).await;
        for line in log {
            flow.progress(line);
        }
        if let Some(end) = end {
            tally.skip(&calls);
            break end;
        }
        for call in calls {
            tally.start(&call);
            running.push(make(flow, call));
        }
        let Some(settled) = running.next().await else {
            break Err("it waits for a promise that nothing will settle".into());
        };
        tally.finish(&settled);
        engine.give(settled);
    };
    match end {
        Ok(returned) => Ok(tally.answer(returned)),
        Err(fault) => Err(tally.failure(&fault).into()),
    }
}

async fn recorded_start(flow: &Flow) -> Result<Start, ToolError> {
    let draw = async {
        let time = flow.services().clock.now();
        let seed = if flow.services().is_simulated {
            time
        } else {
            uuid::Uuid::now_v7().as_u64_pair().1
        };
        CallResult::ok(serde_json::json!(Start { time, seed }).to_string())
    };
    let recorded = flow.once(flow.id("script", "start"), None, draw).await?;
    Ok(serde_json::from_str(&recorded.text)?)
}

async fn reaction(flow: &Flow, engine: &EngineThread) -> Reaction {
    if flow.services().is_simulated {
        engine.blocking_reaction()
    } else {
        flow.channel().uninterrupted(engine.reaction()).await
    }
}

async fn make(flow: &Flow, call: Call) -> Settled {
    let result = match parse_arguments(&call.arguments) {
        Ok(arguments) => {
            let (id, checked) = flow.tool_call(&call.tool, arguments);
            let result = flow.call_result(id, checked).await;
            result.unwrap_or_else(|error| CallResult::error(error.to_string()))
        }
        Err(fault) => CallResult::error(format!("Not run: the arguments are wrong: {fault}")),
    };
    Settled {
        call: call.number,
        text: result.text,
        is_error: result.is_error,
        at: result.at,
    }
}
