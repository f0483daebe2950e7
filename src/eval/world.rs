//! Stands between a trial and the world: it gives the case's results, and lets only those things
//! run that the case allows.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;
use serde_json::Value;

use super::case::Case;
use super::check::Roster;
use super::stub::Stub;
use crate::middleware::{Halt, Middleware, NextModel};
use crate::model::{Reply, Request};
use crate::testing::{Effect, Stubs};
use crate::util::{excerpt, lock};
use crate::{Block, Context, Output, ToolError, Transfer, async_trait};

/// Its clones share what has happened, so it outlasts a restart of the runtime.
#[derive(Clone)]
pub(super) struct World {
    case: Arc<Case>,
    roster: Arc<Roster>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    /// The results that have been given, each as its name and its index.
    used: HashSet<(String, usize)>,
    /// By idempotency key, so that work which runs again after a kill gets the same result.
    given: HashMap<String, usize>,
    /// The arguments that each call has reached its tool with.
    arguments: HashMap<String, Value>,
    /// The arguments that had placeholders, each with its real values.
    revealed: HashMap<Value, Value>,
    /// What was neither given a result nor allowed to run.
    refused: IndexSet<String>,
}

impl World {
    pub(super) fn new(case: Arc<Case>, roster: Arc<Roster>) -> Self {
        Self {
            case,
            roster,
            seen: Arc::default(),
        }
    }

    pub(super) fn tool_arguments(&self, call: &str) -> Option<Value> {
        lock(&self.seen).arguments.get(call).cloned()
    }

    /// The stored arguments of a model's call, with real values in place of their placeholders.
    pub(super) fn revealed(&self, stored: &Value) -> Value {
        let seen = lock(&self.seen);
        seen.revealed.get(stored).unwrap_or(stored).clone()
    }

    pub(super) fn refused(&self) -> Vec<String> {
        lock(&self.seen).refused.iter().cloned().collect()
    }

    fn allows(&self, name: &str) -> bool {
        let mut patterns = self.case.all_real_tools();
        patterns.any(|pattern| is_named_by(pattern, name))
    }

    /// The case's result under `name` for the work with this context.
    fn choose(&self, cx: &Context, name: &str, arguments: &Value) -> Option<&Stub> {
        let stubs = self.case.results.get(name)?;
        let mut seen = lock(&self.seen);
        let key = format!("{name} {}", cx.idempotency_key());
        if let Some(&index) = seen.given.get(&key) {
            return Some(&stubs[index]);
        }
        let fits: Vec<_> = stubs.iter().map(|stub| stub.fit(arguments)).collect();
        let best = fits.iter().max().filter(|best| best.is_some())?;
        let fitting: Vec<_> = (0..stubs.len()).filter(|&it| fits[it] == *best).collect();
        let is_unused = |&&index: &&usize| !seen.used.contains(&(name.to_owned(), index));
        let &index = fitting.iter().find(is_unused).or(fitting.last())?;
        seen.used.insert((name.to_owned(), index));
        seen.given.insert(key, index);
        Some(&stubs[index])
    }

    fn give(&self, cx: &Context, stub: &Stub, text: String) -> Result<Output, ToolError> {
        if let Some(error) = &stub.error {
            return Err(ToolError::new(error));
        }
        for (key, value) in &stub.state {
            cx.set(key, value)?;
        }
        let mut output = match (&stub.transfer, &stub.reason) {
            (Some(agent), Some(reason)) => Transfer::to(agent).reason(reason).text(text).into(),
            (Some(agent), None) => Transfer::to(agent).text(text).into(),
            (None, _) => Output::text(text),
        };
        for file in stub.attachments.iter() {
            output = output.attach(self.case.read(file)?);
        }
        Ok(output)
    }

    fn refuse(&self, what: String) -> Option<Result<Output, ToolError>> {
        let error = ToolError::new(format!("Not run: no result is available for {what}."));
        lock(&self.seen).refused.insert(what);
        Some(Err(error))
    }

    fn call(&self, cx: &Context, tool: &str, arguments: &Value) -> Option<&Stub> {
        let call = cx.idempotency_key().to_owned();
        lock(&self.seen).arguments.insert(call, arguments.clone());
        // Only its workflow can name the tool of an agent that is defined during the run.
        let by_workflow = cx.path().iter().map(|agent| format!("{agent}/{tool}"));
        let mut names = by_workflow.chain([tool.to_owned()]);
        names.find_map(|name| self.choose(cx, &name, arguments))
    }
}

impl Stubs for World {
    fn result(&self, cx: &Context, effect: Effect<'_>) -> Option<Result<Output, ToolError>> {
        match effect {
            Effect::Tool {
                name,
                arguments,
                server,
                is_internal,
                ..
            } => {
                if let Some(stub) = self.call(cx, name, arguments) {
                    return Some(self.give(cx, stub, as_text(stub)));
                }
                if is_internal || self.allows(name) || server.is_some_and(|it| self.allows(it)) {
                    return None;
                }
                if self.case.results.contains_key(name) {
                    return self.refuse(format!("`{name}` with such arguments"));
                }
                self.refuse(format!("`{name}`"))
            }
            Effect::Step { key, digest, .. } => {
                let workflow = cx.agent();
                let names = [format!("{workflow}/{key}"), step_name(workflow, digest)];
                if let Some(stub) = names
                    .iter()
                    .find_map(|it| self.choose(cx, it, &Value::Null))
                {
                    let json = stub.result.as_ref().unwrap_or(&Value::Null).to_string();
                    return Some(self.give(cx, stub, json));
                }
                if self.allows(workflow) || self.allows(&names[0]) {
                    return None;
                }
                self.refuse(format!("`{workflow}` at its step `{}`", excerpt(key, 100)))
            }
            Effect::Workflow { input, .. } => {
                let stub = self.choose(cx, cx.agent(), &as_arguments(input))?;
                Some(self.give(cx, stub, as_text(stub)))
            }
            #[allow(unreachable_patterns, reason = "it is reachable outside the library")]
            _ => self.refuse(format!("`{}`", cx.agent())),
        }
    }

    fn allows_cleanup(&self, workflow: &str) -> bool {
        self.allows(workflow)
    }

    fn allows_server(&self, server: &str) -> bool {
        self.allows(server) || self.roster.tools_of(server).any(|tool| self.allows(tool))
    }
}

/// Notes the real values in each call, since one that is refused or rejected reaches no tool.
#[async_trait]
impl Middleware for World {
    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        let reply = next.run(request).await?;
        for block in &reply.content {
            if let Block::Call(call) = block
                && let Ok(stored) = serde_json::from_str::<Value>(&call.arguments)
            {
                let real = reveal(cx, &stored);
                if real != stored {
                    lock(&self.seen).revealed.insert(stored, real);
                }
            }
        }
        Ok(reply)
    }
}

fn reveal(cx: &Context, value: &Value) -> Value {
    match value {
        Value::String(text) => cx.reveal(text).map_or_else(|_| value.clone(), Value::from),
        Value::Array(items) => items.iter().map(|item| reveal(cx, item)).collect(),
        Value::Object(fields) => {
            let fields = fields.iter();
            fields.map(|(key, it)| (key, reveal(cx, it))).collect()
        }
        _ => value.clone(),
    }
}

/// A workflow's input, as the `arguments` of a result are compared with it.
pub(super) fn as_arguments(input: &str) -> Value {
    serde_json::from_str(input).unwrap_or_else(|_| input.into())
}

/// How a case that was made from a thread names a step, whose key no thread has.
pub(super) fn step_name(workflow: &str, digest: &str) -> String {
    format!("{workflow}/#{digest}")
}

/// Whether an entry of `real_tools` stands for `name`.
pub(super) fn is_named_by(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => pattern == name,
    }
}

fn as_text(stub: &Stub) -> String {
    match &stub.result {
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
        None => String::new(),
    }
}
