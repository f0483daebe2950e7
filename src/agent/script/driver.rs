//! The workflow that stands for a script: it makes the calls that the engine asks for, and gives the
//! engine their results, one at a time.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use indexmap::IndexMap;

use super::engine::{Call, Reaction, Returned, Settled, Setup, Start};
use super::engine_thread::EngineThread;
use crate::agent::{Flow, ToolError};
use crate::turn::{CallResult, parse_arguments};
use crate::util::list;
use crate::writing::is_blank;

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
            tally.unstarted = count(calls.iter().map(|call| &call.tool));
            break end;
        }
        for call in calls {
            tally.running.insert(call.number, call.tool.clone());
            running.push(make(flow, call));
        }
        let Some(settled) = running.next().await else {
            break Err("it waits for a promise that nothing will settle".into());
        };
        tally.finish(settled.call);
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

/// What came of a script's calls. The model sees none of them, and must not take one for done that
/// is not, or repeat one that is.
#[derive(Default)]
struct Tally {
    finished: Counts,
    /// The tool of each call, by its number.
    running: IndexMap<usize, String>,
    unstarted: Counts,
}

/// How many calls there are of each tool.
type Counts = IndexMap<String, usize>;

impl Tally {
    fn finish(&mut self, call: usize) {
        if let Some(tool) = self.running.swap_remove(&call) {
            *self.finished.entry(tool).or_default() += 1;
        }
    }

    fn answer(&self, returned: Returned) -> String {
        let mut text = match returned.text {
            None => "The script returned nothing. Only what it returns is shown.".into(),
            Some(text) if is_blank(&text) => format!("{text:?}"),
            Some(text) => text,
        };
        if returned.unhandled > 0 {
            let count = returned.unhandled;
            text += &format!("\n[Failures that the script did not await: {count}.]");
        }
        text + &self.unfinished()
    }

    fn failure(&self, fault: &str) -> String {
        let finished = note("Calls that it had finished", &self.finished);
        format!("The script failed: {fault}{finished}{}", self.unfinished())
    }

    fn unfinished(&self) -> String {
        let stopped = "Calls that were stopped when it ended, and may or may not have taken effect";
        let unstarted = "Calls that were not made, since it ended without awaiting them";
        note(stopped, &count(self.running.values())) + &note(unstarted, &self.unstarted)
    }
}

fn count<'a>(tools: impl Iterator<Item = &'a String>) -> Counts {
    let mut counts = Counts::new();
    for tool in tools {
        *counts.entry(tool.clone()).or_default() += 1;
    }
    counts
}

/// Empty if there are no such calls.
fn note(what: &str, counts: &Counts) -> String {
    if counts.is_empty() {
        return String::new();
    }
    let each = counts.iter().map(|(tool, n)| format!("{n} of {tool}"));
    let each: Vec<_> = each.collect();
    format!("\n[{what}: {}.]", list(each.iter().map(String::as_str)))
}
