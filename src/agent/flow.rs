//! What a workflow's code holds: its input, and keyed asks, calls and steps that a replay answers
//! from the records.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::channel::mpsc;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::current_step;
use super::flow_channel::{Answer, Channel, Link};
use super::middleware::Halt;
use super::{Agent, Context, Effect, Task, ToolError};
use crate::id::{CallId, InvocationId, RunRenames};
use crate::schema::Schema;
use crate::state::storable;
use crate::turn::{CallResult, Ending, FlowCall, FlowInput, TaskInput};
use crate::util::{digest, list, lock};
use crate::{Attachment, Error, Message};

/// A [workflow](super::Agent::workflow)'s handle on its run. It is cheap to clone, and dereferences
/// to [`Context`].
///
/// # Attachments
///
/// A workflow that returns an [`Output`](crate::Output) can answer with attachments, but it cannot
/// hand off with any. [`ask`](Self::ask) gives only text, which names the subagent's files as left
/// out.
///
/// # Outages
///
/// If a workflow fails after a model's outage has failed some of its asks, its error is
/// [`Error::Model`], and resuming the run makes those asks again.
///
/// A failure that the code has acted on stays, since with another result the code could repeat an
/// effect. The code has acted on a failure if it has gone on to a step, a call, a wait, a race, a
/// keyed ask, or another ask that may have had an effect. The only ask that has had no effect is
/// one that an outage failed before its first call.
///
/// If the workflow is a subagent and answers without some results, as [`Agent::parallel`] does, its
/// caller asks it again, as it would ask a subagent that the outage has failed.
#[derive(Clone)]
pub struct Flow(Arc<Inner>);

struct Inner {
    cx: Context,
    input: String,
    attachments: Vec<Attachment>,
    history: Vec<Message>,
    output: Option<Schema>,
    channel: Arc<Channel>,
    /// How often each key has been used.
    uses: Mutex<HashMap<String, u64>>,
    /// How the latest ask ended, if a guardrail stopped it.
    block: Mutex<Option<Box<Ending>>>,
}

enum AskKind {
    Plain,
    Keyed,
    /// Of an agent that the code has just defined.
    Dynamic(Agent),
}

impl Flow {
    pub(crate) fn new(
        cx: Context,
        opening: Option<&Message>,
        history: Vec<Message>,
        output: Option<Schema>,
        link: Box<dyn Link>,
    ) -> Self {
        let attachments = opening
            .into_iter()
            .flat_map(Message::attachments)
            .cloned()
            .collect();
        Self(Arc::new(Inner {
            cx,
            input: opening.map(Message::text).unwrap_or_default(),
            attachments,
            history,
            output,
            channel: Channel::new(link),
            uses: Mutex::default(),
            block: Mutex::default(),
        }))
    }

    /// The prompt of this turn, or the task of this call.
    pub fn input(&self) -> &str {
        &self.0.input
    }

    /// What came with the input.
    pub fn attachments(&self) -> &[Attachment] {
        &self.0.attachments
    }

    /// The input as JSON, for a workflow that was made [a tool](super::Agent::into_tool).
    pub fn input_as<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(self.input())
            .map_err(|error| Error::Input(format!("the input has another type: {error}")))
    }

    /// The JSON schema that the answer must match, if its caller or its agent names one.
    pub fn output_schema(&self) -> Option<&Value> {
        self.0.output.as_ref().map(|schema| &*schema.json)
    }

    /// The conversation as this agent sees it.
    pub fn history(&self) -> &[Message] {
        &self.0.history
    }

    /// Asks one of this workflow's subagents, as a supervised child with a history of its own.
    ///
    /// A replay knows the ask by its agent and input. If the input can differ between runs of the
    /// code, use [`ask_keyed`](Self::ask_keyed).
    pub fn ask(&self, agent: &str, input: impl Into<String>) -> Task {
        self.ask_with(agent, input, &[])
    }

    /// Like [`ask`](Self::ask), with attachments.
    pub fn ask_with(
        &self,
        agent: &str,
        input: impl Into<String>,
        attachments: &[Attachment],
    ) -> Task {
        let task = TaskInput {
            text: input.into(),
            attachments: attachments.into(),
            output: None,
        };
        let hashes: String = attachments.iter().map(|file| &*file.hash).collect();
        let id = self.id("ask", &format!("{agent}\n{}{hashes}", task.text));
        self.task(id, agent, task, AskKind::Plain)
    }

    /// Like [`ask`](Self::ask), with an input that the subagent gets as JSON unless it is a string,
    /// and an answer that must be a `T`. A model that answers otherwise is told so, and tries again.
    pub fn ask_typed<T>(&self, agent: &str, input: impl Serialize) -> Task<T>
    where
        T: DeserializeOwned + JsonSchema + 'static,
    {
        let text = match canonical(input) {
            Ok(Value::String(text)) => text,
            Ok(input) => input.to_string(),
            Err(fault) => {
                let fault =
                    Error::Input(format!("the input for `{agent}` cannot be kept: {fault}"));
                return Task::new(None, async { Err(fault) });
            }
        };
        let id = self.scoped_id("typed", &format!("{agent}\n{text}"));
        let task = TaskInput {
            output: Some(Schema::of::<T>()),
            ..text.into()
        };
        self.task(id, agent, task, AskKind::Plain).json()
    }

    /// Calls one of this workflow's [tools](Agent::tool) as a model would: its arguments are checked,
    /// it waits for approval if it needs that, and it passes the middleware. It gives the tool's text,
    /// which [`Task::json`] can read.
    ///
    /// A call that a crash interrupted runs again only if the tool is
    /// [idempotent](crate::Tool::idempotent).
    ///
    /// A replay knows the call by its tool and arguments, so work out in a [`step`](Self::step) any
    /// that can differ between runs of the code.
    pub fn call(&self, tool: &str, arguments: impl Serialize) -> Task {
        let (id, call) = self.tool_call(tool, arguments);
        self.call_task(id, call)
    }

    /// The id of a call of `tool`, and the call as it is stored or else its refusal.
    pub(super) fn tool_call(
        &self,
        tool: &str,
        arguments: impl Serialize,
    ) -> (CallId, Result<FlowCall, String>) {
        let arguments = canonical(arguments);
        let key = format!("{tool}\n{}", arguments.as_ref().unwrap_or(&Value::Null));
        let id = self.scoped_id("call", &key);
        let call = arguments.and_then(|arguments| {
            Ok(FlowCall::Tool {
                tool: tool.into(),
                arguments: self.host().middleware().screen_arguments(self, arguments)?,
            })
        });
        let refusal = |fault| format!("Not run: the arguments for `{tool}` are wrong: {fault}");
        (id, call.map_err(refusal))
    }

    /// Like [`ask`](Self::ask), but a replay knows it by `key`. A key that is used again counts its
    /// uses.
    pub fn ask_keyed(&self, key: &str, agent: &str, input: impl Into<String>) -> Task {
        self.task(
            self.id("keyed", key),
            agent,
            input.into().into(),
            AskKind::Keyed,
        )
    }

    /// Like [`ask`](Self::ask), of a subagent that the code has just defined. A replay knows it by
    /// its name and input, and must define it again. A fault in the definition is the task's
    /// error.
    ///
    /// It can use only those MCP servers that some agent of the team uses. A message that steers
    /// it, and a decision on one of its approvals, pass only the runtime's middleware.
    pub fn ask_agent(&self, agent: Agent, input: impl Into<String>) -> Task {
        let name = agent.name().to_owned();
        let input = input.into();
        // The kind is part of the stored id, so it keeps its old name.
        self.task(
            self.id("guest", &format!("{name}\n{input}")),
            &name,
            input.into(),
            AskKind::Dynamic(agent),
        )
    }

    /// Runs the tasks at once, and gives their results in the same order.
    pub fn all<T>(
        &self,
        tasks: impl IntoIterator<Item = Task<T>>,
    ) -> impl Future<Output = Vec<Result<T, Error>>> {
        join_all(tasks.into_iter().collect::<Vec<_>>())
    }

    /// Runs the tasks at once, gives the first answer and cancels the rest. A replay has the same
    /// winner.
    pub fn first(
        &self,
        tasks: impl IntoIterator<Item = Task>,
    ) -> impl Future<Output = Result<String, Error>> {
        let tasks: Vec<_> = tasks.into_iter().collect();
        // A fork renames the run, so the race's id must not depend on the run's.
        let ids: Vec<_> = tasks.iter().filter_map(|task| task.id.clone()).collect();
        let local_parts: String = ids.iter().map(CallId::local_part).collect();
        let id = self.id("first", &local_parts);
        let former_id = self.former_race_id(ids);
        let race = async move {
            let mut running = FuturesUnordered::from_iter(tasks);
            let mut failures = Vec::new();
            while let Some(result) = running.next().await {
                match result {
                    Ok(answer) => return CallResult::ok(answer),
                    Err(error) => failures.push(error.to_string()),
                }
            }
            CallResult::error(format!(
                "no task gave an answer: {}",
                list(failures.iter().map(String::as_str))
            ))
        };
        async move { answer(self.once(id, Some(former_id), race).await?, self.agent()) }
    }

    /// Runs `work` once and records its result, which a replay returns without running it. Work
    /// that a crash interrupted runs again. A key that is used again counts its uses.
    ///
    /// A step is recorded with the state that it has set, and not with that of a step that ran
    /// beside it.
    ///
    /// While `work` runs, [`idempotency_key`](Context::idempotency_key) gives a key of this step's
    /// own.
    pub fn step<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> impl Future<Output = Result<T, ToolError>> {
        let id = self.id("step", key);
        let digest = id.step_digest().to_owned();
        let work = async move {
            let digest = &digest;
            let json = match self.stub(Effect::Step { key, digest }) {
                Some(result) => result.map(|mut output| std::mem::take(output.text_mut())),
                None => work
                    .await
                    .and_then(|value| Ok(storable(value)?.to_string())),
            };
            json.map_or_else(|error| CallResult::error(error.to_string()), CallResult::ok)
        };
        self.once(id, None, work).map(|result| match result? {
            CallResult {
                text,
                is_error: true,
                ..
            } => Err(ToolError::new(text)),
            CallResult { text, .. } => Ok(serde_json::from_str(&text)?),
        })
    }

    /// Turns the failure of the latest ask into this workflow's. If a guardrail stopped the ask, it
    /// stops the workflow too.
    pub(super) fn pass_up(&self, error: Error) -> ToolError {
        lock(&self.0.block)
            .take()
            .map_or_else(|| error.into(), |ending| Halt(ending).into())
    }

    /// The id of the next ask or step with this kind and key, which is the same in a replay.
    pub(super) fn id(&self, kind: &str, key: &str) -> CallId {
        let mut hash = digest(format!("{kind}\n{key}").as_bytes());
        hash.truncate(20);
        let mut uses = lock(&self.0.uses);
        let used = uses.entry(hash.clone()).or_default();
        *used += 1;
        InvocationId::new(self.invocation()).step(&hash, *used)
    }

    /// Like [`id`](Self::id), but counted apart within each step. A replay skips a finished step's
    /// code, and so does not count what that used.
    pub(super) fn scoped_id(&self, kind: &str, key: &str) -> CallId {
        let step = current_step();
        let scope = step.as_ref().map_or("", CallId::local_part);
        self.id(kind, &format!("{scope}\n{key}"))
    }

    /// The id under which 0.1.0 recorded a race of `tasks`. Its open runs must find their winners.
    fn former_race_id(&self, tasks: Vec<CallId>) -> CallId {
        let run = self.run_info();
        let original = run.params.original_id.as_ref().unwrap_or(&run.run);
        let renames = RunRenames::from([(run.run.clone(), original.clone())]);
        let mut key = String::new();
        for mut id in tasks {
            id.rename_run(&renames);
            key += id.as_str();
        }
        self.id("race", &key)
    }

    fn task(&self, id: CallId, agent: &str, task: TaskInput, kind: AskKind) -> Task {
        let flow = self.clone();
        let agent = agent.to_owned();
        Task::new(Some(id.clone()), async move {
            let is_keyed = matches!(kind, AskKind::Keyed);
            if let AskKind::Dynamic(definition) = kind {
                flow.0.channel.link.define(id.clone(), definition);
            }
            let is_text = task.output.is_none();
            let ask = FlowInput::Ask {
                id: id.clone(),
                agent: agent.clone(),
                task,
                state: flow.thread_state(),
                is_keyed,
            };
            let mut result = flow.take_result(id, ask).await?;
            *lock(&flow.0.block) = result.block.take();
            if is_text {
                result.leave_out_attachments();
            }
            answer(result, &agent)
        })
    }

    /// A call or a wait, or the refusal of one.
    pub(super) fn call_task(&self, id: CallId, call: Result<FlowCall, String>) -> Task {
        let flow = self.clone();
        Task::new(Some(id.clone()), async move {
            answer(flow.call_result(id, call).await?, flow.agent())
        })
    }

    pub(super) async fn call_result(
        &self,
        id: CallId,
        call: Result<FlowCall, String>,
    ) -> Result<CallResult, Error> {
        let input = match call {
            Ok(call) => FlowInput::Call {
                id: id.clone(),
                call,
                state: self.thread_state(),
            },
            Err(refusal) => return Ok(CallResult::error(refusal)),
        };
        self.take_result(id, input).await
    }

    /// Waits for the result of an ask or a call, and applies its changes to the state.
    async fn take_result(&self, id: CallId, input: FlowInput) -> Result<CallResult, Error> {
        let mut result = self.request(id.clone(), input).await?.unwrap_or_default();
        if let Some(error) = result.outage_error() {
            let received = FlowInput::ReceivedOutage(id, error.clone());
            self.0.channel.link.send(received);
        }
        self.apply(std::mem::take(&mut result.updates));
        Ok(result)
    }

    /// The recorded result under `id` or `former_id`, whose changes to the state are applied again.
    /// If there is none, that of `work`, recorded with the state that it changed.
    pub(super) async fn once(
        &self,
        id: CallId,
        former_id: Option<CallId>,
        work: impl Future<Output = CallResult>,
    ) -> Result<CallResult, Error> {
        let recall = FlowInput::Recall {
            id: id.clone(),
            former_id,
        };
        if let Some(recorded) = self.request(id.clone(), recall).await? {
            self.apply(recorded.updates.clone());
            return Ok(recorded);
        }
        let step = self.in_step(id.clone(), work);
        let (result, updates) = self.0.channel.step(step).await;
        let record = FlowInput::Record(id.clone(), CallResult { updates, ..result });
        Ok(self.request(id, record).await?.unwrap_or_default())
    }

    async fn request(&self, id: CallId, input: FlowInput) -> Result<Option<CallResult>, Error> {
        let answer = self.0.channel.request(id, input).await;
        answer.map_err(|_| Error::Agent {
            agent: self.agent().into(),
            message: "the workflow has ended".into(),
        })
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.0.channel
    }

    /// Runs the workflow's `code`, and gives it the actor's `answers`.
    pub(crate) async fn drive<T>(
        &self,
        code: impl Future<Output = T>,
        answers: mpsc::UnboundedReceiver<Answer>,
    ) -> T {
        self.0.channel.drive(code, answers).await
    }
}

/// `value` as JSON that is the same in a replay, whatever the order of a hash map's keys.
fn canonical(value: impl Serialize) -> Result<Value, String> {
    let mut value = storable(value)?;
    value.sort_all_objects();
    Ok(value)
}

fn answer(result: CallResult, agent: &str) -> Result<String, Error> {
    if result.is_error {
        Err(Error::Agent {
            agent: agent.into(),
            message: result.text,
        })
    } else {
        Ok(result.text)
    }
}

impl std::ops::Deref for Flow {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.0.cx
    }
}

impl std::fmt::Debug for Flow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Flow").field(&self.0.cx).finish()
    }
}
