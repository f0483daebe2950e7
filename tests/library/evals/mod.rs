//! Evals, on a model that does as its prompt says.

mod faults;
mod files;
mod from_thread;
mod reports;
mod running;
mod scorers;
mod world;

use greenroom::eval::{Case, Eval, Report, Trial, Verdict};
use greenroom::model::{Reply, Request};
use greenroom::testing::{Scripted, Step};
use greenroom::{Agent, Handoff, Role, RuntimeBuilder, Tool};
use serde_json::{Value, json};

use crate::support::*;

/// A prompt that has the model make these steps of calls, each a list of `[tool, arguments]`.
fn script(steps: Value) -> String {
    steps.to_string()
}

/// A prompt that has the model call each of these tools in a step of its own.
fn steps(tools: &[&str]) -> String {
    let step = |tool: &&str| match tool.strip_prefix("ask_") {
        Some(agent) => json!([[tool, {"question": format!("{agent}?")}]]),
        None => json!([[tool, {}]]),
    };
    script(tools.iter().map(step).collect())
}

/// Follows a script, and then answers with its results. Any other prompt it says back.
fn obey(request: &Request) -> Reply {
    let is_prompt = |message: &greenroom::Message| message.role() == Role::User;
    let start = request.messages.iter().rposition(is_prompt).unwrap();
    let turn = &request.messages[start..];
    let prompt = turn[0].text();
    let Ok(steps) = serde_json::from_str::<Vec<Vec<(String, Value)>>>(&prompt) else {
        return Reply::text(prompt);
    };
    let done = turn.iter().filter(|it| it.role() == Role::Assistant);
    match steps.get(done.count()) {
        Some(step) => Reply::calls(step.clone()),
        None => {
            let results = turn.iter().flat_map(|message| message.results());
            let results: Vec<_> = results.map(|result| result.text.as_str()).collect();
            Reply::text(results.join(" | "))
        }
    }
}

/// Each call reads 10 tokens, writes 2, and costs 0.01.
fn obedient() -> Scripted {
    let step = Step::with(|request| {
        let mut reply = obey(request).tokens(10, 2);
        reply.cost = Some(0.01);
        reply
    });
    let agents = ["lead", "rust", "go", "billing", "経理"].into_iter();
    agents.fold(Scripted::new(), |model, agent| {
        model.always(agent, step.clone())
    })
}

/// `lead` has the tools `lookup` and `refund`, which count their runs in `ran`.
fn agents(ran: &Counter) -> [Agent; 2] {
    let schema = json!({"type": "object", "properties": {"order": {"type": "integer"}}});
    let lead = Agent::new("lead")
        .tools([ran.tool("lookup"), ran.tool("refund"), Tool::ask_user()])
        .subagents([
            Agent::new("rust").tool(ran.tool("lookup")),
            Agent::new("go"),
        ])
        .handoff(Handoff::to("billing").accepts_schema(schema));
    [lead, Agent::new("billing")]
}

fn team() -> RuntimeBuilder {
    builder(&obedient(), agents(&Counter::default()))
}

fn parse(toml: &str) -> Vec<Case> {
    Case::parse(toml, "cases.toml").unwrap()
}

async fn run(team: RuntimeBuilder, cases: impl IntoIterator<Item = Case>) -> Report {
    Eval::new(team).cases(cases).run().await.unwrap()
}

async fn trial(team: RuntimeBuilder, case: Case) -> Trial {
    run(team, [case]).await.results.remove(0).trials.remove(0)
}

#[track_caller]
fn assert_passed(trial: &Trial) {
    assert_eq!(trial.verdict, Verdict::Passed, "{trial:#?}");
}

/// Each finding as the report words it.
fn findings(trial: &Trial) -> Vec<String> {
    trial.findings.iter().map(ToString::to_string).collect()
}
