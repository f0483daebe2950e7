//! What a script saves its lead in tokens, and how its CPU grows with its calls.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use greenroom::model::{Progress, Reply, Request};
use greenroom::{Agent, Model, ModelError, Runtime, Tool, ToolError, async_trait};
use serde_json::json;

use crate::process::cpu_seconds;
use crate::{REPEATS, medians, quantile};

/// Has `files` files reviewed, of which one in twenty has a bug.
struct Reviewing {
    files: usize,
    by_script: bool,
    /// The tokens of all the lead's requests.
    read: Arc<AtomicUsize>,
}

#[async_trait]
impl Model for Reviewing {
    fn name(&self) -> &str {
        "reviewing"
    }

    async fn reply(&self, request: &Request, _: &Progress) -> Result<Reply, ModelError> {
        let prompt = request.messages[0].text();
        if &*request.agent == "reviewer" {
            let has_bug = prompt.ends_with("0.rs") && prompt.contains("/a/");
            let verdict = if has_bug { "BUG" } else { "OK" };
            let reasons = "The change keeps the function's contract, and its test covers it. ";
            return Ok(Reply::text(format!("{verdict}. {}", reasons.repeat(6))));
        }
        self.read.fetch_add(tokens(request), Ordering::Relaxed);
        let paths = Vec::from_iter(prompt.lines().skip(1));
        assert_eq!(paths.len(), self.files);
        Ok(if let Some(last) = request.messages.get(2) {
            assert!(last.results().all(|result| !result.is_error), "{last:?}");
            Reply::text("Done.")
        } else if self.by_script {
            let code = format!(
                "const paths = {};
                const reviews = await Promise.all(paths.map(async path =>
                    `${{path}}: ${{await tools.ask_reviewer({{question: path}})}}`));
                return reviews.filter(review => review.includes('BUG'));",
                json!(paths)
            );
            Reply::call("script", json!({"code": code}))
        } else {
            Reply::calls(
                paths
                    .iter()
                    .map(|path| ("ask_reviewer", json!({"question": path}))),
            )
        })
    }
}

/// The request's texts in OpenAI's `o200k_base`, without what a provider puts around them.
fn tokens(request: &Request) -> usize {
    let mut texts = vec![request.instructions.to_string()];
    for tool in request.tools.iter() {
        texts.push(format!(
            "{} {} {}",
            tool.name, tool.description, tool.parameters
        ));
    }
    for message in &request.messages {
        texts.push(message.text());
        texts.extend(
            message
                .calls()
                .map(|call| format!("{} {}", call.tool, call.arguments)),
        );
        texts.extend(message.results().map(|result| result.text.to_string()));
    }
    let tokenizer = tiktoken_rs::o200k_base_singleton();
    tokenizer.encode_ordinary(&texts.join("\n")).len()
}

pub(crate) async fn compare(few: usize, many: usize) {
    let by_script = lead_tokens(200, true).await;
    let by_calls = lead_tokens(200, false).await;
    println!(
        "scripts: for 200 reviews the lead reads {by_script} tokens by script, and {by_calls} by \
         plain calls, which is {:.1}× as many",
        by_calls as f64 / by_script as f64
    );
    let nowhere = Path::new("");
    let [little, much] = medians::<2, 3>("scripts", [(few, nowhere), (many, nowhere)]);
    let kinds = ["subagents at once", "tools at once", "tools in turn"];
    for ((kind, little), much) in kinds.iter().zip(little).zip(much) {
        println!(
            "scripts, {kind}: {many} calls take {:.1}× the CPU of {few}, which take {little:.1} ms",
            much / little
        );
    }
}

async fn lead_tokens(files: usize, by_script: bool) -> usize {
    let read = Arc::new(AtomicUsize::new(0));
    let model = Reviewing {
        files,
        by_script,
        read: read.clone(),
    };
    let mut lead = Agent::new("lead").subagent(Agent::new("reviewer"));
    if by_script {
        lead = lead.tool(Tool::script());
    }
    let runtime = Runtime::builder(model).agent(lead).start().await.unwrap();
    let path = |number| {
        format!(
            "\nsrc/{}/{number}.rs",
            if number < files / 2 { "a" } else { "b" }
        )
    };
    let prompt = format!("Review these.{}", String::from_iter((0..files).map(path)));

    let outcome = runtime.ask(prompt).await.unwrap();

    assert_eq!(outcome.usage.model_calls, files as u64 + 2);
    read.load(Ordering::Relaxed)
}

/// The lead runs its prompt as a script, and answers with the result.
struct Obedient;

#[async_trait]
impl Model for Obedient {
    fn name(&self) -> &str {
        "obedient"
    }

    async fn reply(&self, request: &Request, _: &Progress) -> Result<Reply, ModelError> {
        let mut results = request
            .messages
            .iter()
            .flat_map(|message| message.results());
        Ok(match results.next() {
            Some(result) => Reply::text(&result.text),
            None if &*request.agent == "expert" => Reply::text("Fine."),
            None => Reply::call("script", json!({"code": request.messages[0].text()})),
        })
    }
}

/// Milliseconds of CPU for a script with `count` calls of each kind, after one to warm up.
pub(crate) async fn cpu(count: usize) -> Vec<f64> {
    let work = Tool::new("work", "", async || Ok::<_, ToolError>("Fine."));
    let lead = Agent::new("lead")
        .subagent(Agent::new("expert"))
        .tools([Tool::script(), work]);
    let team = Runtime::builder(Obedient).agent(lead);
    let runtime = team.start().await.unwrap();
    let at_once = |call| {
        format!("return (await Promise.all(Array.from({{length: {count}}}, () => {call}))).length")
    };
    let mut figures = Vec::new();
    for code in [
        at_once("tools.ask_expert({question: 'Why?'})"),
        at_once("tools.work()"),
        format!("let n = 0; for (; n < {count}; n++) await tools.work(); return n"),
    ] {
        let mut times = Vec::new();
        for _ in 0..=REPEATS {
            let before = cpu_seconds();
            assert_eq!(runtime.ask(&code).await.unwrap().text, count.to_string());
            times.push((cpu_seconds() - before) * 1e3);
        }
        figures.push(quantile(&times[1..], 0.5));
    }
    figures
}
