//! Shorthand for the tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use greenroom::model::{Embedder, Progress, Reply, Request};
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{
    Agent, Event, EventKind, Model, ModelError, Role, Run, Runtime, RuntimeBuilder, Store, Tool,
    ToolError, async_trait,
};
use serde_json::{Value, json};

pub(crate) fn builder(model: &Scripted, agents: impl IntoIterator<Item = Agent>) -> RuntimeBuilder {
    Runtime::builder(model.clone()).agents(agents)
}

pub(crate) async fn start(model: &Scripted, agents: impl IntoIterator<Item = Agent>) -> Runtime {
    builder(model, agents).start().await.unwrap()
}

/// `lead`, with plain subagents of these names.
pub(crate) fn lead(subagents: &[&str]) -> Agent {
    Agent::new("lead").subagents(subagents.iter().map(Agent::new))
}

/// A reply that asks each of these subagents a question.
pub(crate) fn asks(subagents: &[&str]) -> Reply {
    Reply::calls(subagents.iter().map(|name| {
        (
            format!("ask_{name}"),
            json!({"question": format!("{name}?")}),
        )
    }))
}

/// A reply that calls each of these tools without arguments.
pub(crate) fn calls(tools: &[&str]) -> Reply {
    Reply::calls(tools.iter().map(|tool| (*tool, json!({}))))
}

/// A reply that calls this tool with arguments that no earlier call had, as a model does that loops
/// without repeating itself.
pub(crate) fn calls_anew(tool: &str) -> Reply {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    Reply::call(tool, json!({"try": CALLS.fetch_add(1, Ordering::Relaxed)}))
}

pub(crate) fn behind(gate: &Gate, step: impl Into<Step>) -> Step {
    step.into().behind(gate)
}

pub(crate) fn after(seconds: u64, step: impl Into<Step>) -> Step {
    step.into().after(Duration::from_secs(seconds))
}

/// A reply that asks the user.
pub(crate) fn asks_user(question: &str, choices: &[&str]) -> Reply {
    Reply::call(
        "ask_user",
        json!({"question": question, "choices": choices}),
    )
}

/// A step that answers with the results that its model has been given.
pub(crate) fn tells_results() -> Step {
    Step::with(|request| Reply::text(results(request).join(" | ")))
}

/// Waits, on the real clock, for what nothing announces.
pub(crate) async fn eventually(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait)
        .await
        .unwrap();
}

pub(crate) const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

/// A model call that never returns.
pub(crate) fn hangs() -> Step {
    behind(&Gate::new(), "never")
}

/// Every result in a request, with `!` before an error. Also checks that calls and results pair up.
pub(crate) fn results(request: &Request) -> Vec<String> {
    for (at, message) in request.messages.iter().enumerate() {
        let answers = request
            .messages
            .get(at + 1)
            .into_iter()
            .flat_map(|next| next.results());
        assert!(
            message
                .calls()
                .map(|call| &call.id)
                .eq(answers.map(|result| &result.call)),
            "unpaired: {request:#?}"
        );
    }
    let results = request
        .messages
        .iter()
        .flat_map(|message| message.results());
    results
        .map(|result| format!("{}{}", if result.is_error { "!" } else { "" }, result.text))
        .collect()
}

pub(crate) fn last_results(model: &Scripted, agent: &str) -> Vec<String> {
    results(model.requests_of(agent).last().unwrap())
}

/// The texts of a request's user and assistant messages.
pub(crate) fn said(request: &Request) -> Vec<String> {
    let spoken = request
        .messages
        .iter()
        .filter(|message| message.role() != Role::Tool);
    spoken
        .map(|message| message.text())
        .filter(|text| !text.is_empty())
        .collect()
}

pub(crate) async fn events(run: &mut Run) -> Vec<Event> {
    futures::StreamExt::collect(run).await
}

/// With the clock paused, time moves on only when nothing else can.
pub(crate) async fn quiesce() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Kills the live agent of this name, or the thread's own actor for `None`.
pub(crate) fn kill(runtime: &Runtime, agent: Option<&str>) {
    runtime
        .actors()
        .iter()
        .find(|actor| actor.agent() == agent)
        .unwrap()
        .kill();
}

/// Takes a car for an automobile.
pub(crate) struct Synonyms;

#[async_trait]
impl Embedder for Synonyms {
    fn name(&self) -> &str {
        "synonyms"
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, ModelError> {
        let is_car = |text: &str| text.contains("car") || text.contains("automobile");
        Ok(texts
            .iter()
            .map(|text| {
                if is_car(text) {
                    vec![1.0, 0.0]
                } else {
                    vec![0.0, 1.0]
                }
            })
            .collect())
    }
}

/// Counts the calls of a tool.
#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub(crate) fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    /// A tool that answers "NAME done".
    pub(crate) fn tool(&self, name: &'static str) -> Tool {
        let open = Gate::new();
        open.open();
        self.tool_behind(name, &open)
    }

    pub(crate) fn tool_behind(&self, name: &'static str, gate: &Gate) -> Tool {
        let (counter, gate) = (self.clone(), gate.clone());
        Tool::new(name, "", move || {
            let gate = gate.clone();
            counter.add();
            async move {
                gate.pass().await;
                Ok::<_, ToolError>(format!("{name} done"))
            }
        })
    }
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}

/// The text that a run streamed.
pub(crate) fn streamed(events: &[Event]) -> String {
    let texts = events.iter().map(|event| {
        if let EventKind::Text { text, .. } = &event.kind {
            text.as_str()
        } else {
            ""
        }
    });
    texts.collect()
}

/// All bytes of the files in a store's folder, as text.
pub(crate) fn stored(folder: &std::path::Path) -> String {
    let files = std::fs::read_dir(folder)
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
    files
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .collect()
}

/// Calls an agent's tools through a real runtime, one run for each call.
pub(crate) struct Bench {
    pub(crate) runtime: Runtime,
    pub(crate) model: Scripted,
}

impl Bench {
    pub(crate) async fn new(tools: Vec<Tool>) -> Self {
        Self::with(tools, |builder| builder).await
    }

    pub(crate) async fn with(
        tools: Vec<Tool>,
        set_up: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder,
    ) -> Self {
        let obey = |request: &Request| match results(request).pop() {
            Some(result) => Reply::text(result),
            None => {
                let (tool, arguments): (String, Value) =
                    serde_json::from_str(&request.messages[0].text()).unwrap();
                Reply::call(tool, arguments)
            }
        };
        let model = Scripted::new().always("a", Step::with(obey));
        Self {
            runtime: set_up(builder(&model, [Agent::new("a").tools(tools)]))
                .start()
                .await
                .unwrap(),
            model,
        }
    }

    /// The result, with `!` before an error.
    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> String {
        self.call_as("kim", tool, arguments).await
    }

    pub(crate) async fn call_as(&self, user: &str, tool: &str, arguments: Value) -> String {
        self.ask(tool, arguments).user(user).await.unwrap().text
    }

    pub(crate) fn ask(&self, tool: &str, arguments: Value) -> greenroom::Ask {
        self.runtime.ask(json!([tool, arguments]).to_string())
    }
}

/// Starts a team on a store that the test keeps a handle of.
pub(crate) async fn start_on(
    store: &(impl Store + Clone),
    model: &Scripted,
    agent: Agent,
) -> Runtime {
    let team = builder(model, [agent]).store(store.clone());
    team.start().await.unwrap()
}

/// What a reader shows who appends each piece of text, and discards half a reply when told to.
pub(crate) fn shown(events: &[Event]) -> String {
    let mut text = String::new();
    let mut settled = 0;
    for event in events {
        match &event.kind {
            EventKind::Text { text: piece, .. } => text += piece,
            EventKind::ModelReplied { .. } => settled = text.len(),
            EventKind::ModelRetry { .. } | EventKind::AgentRestarted { .. } => {
                text.truncate(settled);
            }
            _ => {}
        }
    }
    text
}

/// A model that streams "THE ANS", waits for the gate, and then streams "WER".
#[derive(Clone, Default)]
pub(crate) struct Halting(pub(crate) Gate);

#[async_trait]
impl Model for Halting {
    fn name(&self) -> &str {
        "halting"
    }

    async fn reply(&self, _: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        progress.text("THE ANS");
        self.0.pass().await;
        progress.text("WER");
        Ok(Reply::text("THE ANSWER"))
    }
}

/// Edits a SQLite store behind its back. `edit` is given each record's thread, position, invocation
/// and text. Gives how many it changed.
#[cfg(feature = "sqlite")]
pub(crate) fn edit_records(
    path: &std::path::Path,
    edit: impl Fn(&str, usize, &str, &str) -> String,
) -> usize {
    let db = rusqlite::Connection::open(path).unwrap();
    let select = "SELECT batches.rowid, id, last, layout, CAST(bodies AS TEXT)
                  FROM batches JOIN threads ON key = thread";
    let rows: Vec<(i64, String, usize, String, String)> = db
        .prepare(select)
        .unwrap()
        .query_map([], |row| row.try_into())
        .unwrap()
        .map(Result::unwrap)
        .collect();
    let mut changed = 0;
    for (rowid, thread, last, layout, bodies) in rows {
        let mut layout: Vec<(String, usize)> = serde_json::from_str(&layout).unwrap();
        let first = last + 1 - layout.len();
        let mut rest = bodies.as_str();
        let mut edited = String::new();
        for ((invocation, length), position) in layout.iter_mut().zip(first..) {
            let (body, later) = rest.split_at(*length);
            let new = edit(&thread, position, invocation, body);
            changed += usize::from(new != body);
            *length = new.len();
            edited += &new;
            rest = later;
        }
        let layout = serde_json::to_string(&layout).unwrap();
        let update = "UPDATE batches SET layout = ?, bodies = ? WHERE rowid = ?";
        db.execute(update, (layout, edited.as_bytes(), rowid))
            .unwrap();
    }
    changed
}

pub(crate) async fn thread_count(runtime: &Runtime) -> usize {
    let threads = runtime
        .threads()
        .list(&greenroom::store::Filter::default())
        .await;
    threads.unwrap().len()
}
