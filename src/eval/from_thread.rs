//! Makes a case of a stored thread.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::answer::{ANY_QUESTION, Answer};
use super::case::{Case, Earlier, File, Turn};
use super::expect::{Ending, Expect};
use super::lists::List;
use super::stub::Stub;
use super::world::{as_arguments, step_name};
use crate::{
    AttachmentInfo, Error, Event, EventKind, Message, Received, ReceivedKind, RunSummary, Source,
    State, Status, Threads, Wait, WaitEnd, WaitKind,
};

/// A skill is part of the team that is scored, so a case must read it anew.
const SKILL_TOOLS: [&str; 2] = ["load_skill", "read_skill_file"];

impl Case {
    /// A case that asks what was asked in this thread, answers its waits as they were answered, and
    /// gives its tools' results again. It is named after the thread, and expects the same tools to be
    /// called, the same approvals and the same owner at the end. Add what else makes its answer a
    /// good one.
    ///
    /// Its texts are as policies left them, so personal data that was hidden stays so. Made-up values
    /// take the place of placeholders.
    pub async fn from_thread(threads: &Threads, thread: &str) -> Result<Self, Error> {
        let events = threads.events(thread, 0).await?;
        let runs = threads.runs(thread).await?;
        let mut maker = Maker {
            threads,
            thread,
            runs: runs.iter().map(|run| (run.id.as_str(), run)).collect(),
            case: Self::new(thread),
            earlier: Vec::new(),
            owner: None,
            calls: HashMap::new(),
            approvals: HashMap::new(),
            answers: IndexMap::new(),
        };
        for event in &events {
            maker.read(event).await?;
        }
        maker.add_results(&events).await?;
        let approvals: BTreeSet<_> = maker.approvals.into_values().collect();
        let mut case = maker.case;
        case.answers.extend(maker.answers.into_values().flatten());
        if case.turns.is_empty() {
            let problem = format!("thread `{thread}` has no prompt to make a case of");
            return Err(Error::Input(problem));
        }
        hoist(&mut case);

        let snapshot = threads.read(thread).await?;
        let waits = threads.waits_of(thread).await?;
        let mut expect = Expect::new().owner(snapshot.owner);
        expect.calls = tools_that_worked(&events, &case).into_iter().collect();
        let is_expected = |tool: &&str| expect.calls.iter().any(|call| call.tool == *tool);
        expect.approvals = approvals.into_iter().filter(is_expected).collect();
        if waits.iter().any(|pending| stays_open(&pending.wait)) {
            expect.status = Some(Ending::Waiting);
        }
        with_made_up_values(case.expect(expect), &snapshot.state)
    }
}

/// Whether a trial would stop at it too. It skips a timer, and does not run a tool that defers.
fn stays_open(wait: &Wait) -> bool {
    wait.needs_person() || matches!(wait.kind, WaitKind::Signal { .. }) && wait.due.is_none()
}

/// A placeholder stands for nothing outside its thread, and a call that has one is refused there.
fn with_made_up_values(case: Case, state: &State) -> Result<Case, Error> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("<[^<>]{1,100}>").expect("the pattern is valid"));
    let mut values = HashMap::new();
    for (placeholder, number) in state.placeholders().zip(1..) {
        let name = placeholder.trim_matches(['<', '>']);
        let value = match name.rsplit_once('_').map_or(name, |(kind, _)| kind) {
            "email" => format!("person{number}@example.com"),
            kind => format!("{kind}-{number}"),
        };
        values.insert(placeholder, value);
    }
    let json = json!(case).to_string();
    let json = TAG.replace_all(&json, |tag: &Captures<'_>| {
        let value = values.get(&tag[0]);
        value.cloned().unwrap_or_else(|| tag[0].to_owned())
    });
    serde_json::from_str(&json).map_err(|error| Error::Input(error.to_string()))
}

struct Maker<'a> {
    threads: &'a Threads,
    thread: &'a str,
    runs: HashMap<&'a str, &'a RunSummary>,
    case: Case,
    /// The messages that the next prompt has brought.
    earlier: Vec<Earlier>,
    /// The agent that would take the next turn unasked.
    owner: Option<&'a str>,
    /// The tool of each call, and the arguments that it ran with.
    calls: HashMap<&'a str, (&'a str, &'a Value)>,
    /// The tool of each approval.
    approvals: HashMap<&'a str, &'a str>,
    /// By the id of the wait, in the order in which a trial meets them, whichever was ended first.
    answers: IndexMap<&'a str, Option<Answer>>,
}

impl<'a> Maker<'a> {
    async fn read(&mut self, event: &'a Event) -> Result<(), Error> {
        let Some(source) = &event.source else {
            return Ok(());
        };
        match &event.kind {
            EventKind::MessageImported {
                role,
                text,
                attachments,
                ..
            } => {
                let attachments = self.files(attachments).await?;
                self.earlier.push(Earlier {
                    role: *role,
                    text: text.clone(),
                    attachments,
                });
            }
            EventKind::Prompted {
                from,
                text,
                attachments,
                for_task: false,
                ..
            } => {
                let mut turn = self.turn(event, from, text, attachments).await?;
                // An operator may have given the thread to another agent in between.
                if self.owner.is_some_and(|owner| owner != source.agent) {
                    turn.agent = Some(source.agent.clone());
                }
                self.owner = Some(&source.agent);
                self.case.turns.push(turn);
            }
            // No case can hit the moment at which a message reached a running agent. It follows.
            EventKind::MessageRead {
                from,
                text,
                attachments,
                task: None,
                ..
            } if source.parent.is_none() => {
                let mut turn = self.turn(event, from, text, attachments).await?;
                turn.agent = None;
                self.case.turns.push(turn);
            }
            EventKind::Handoff { to, .. } => self.owner = Some(to),
            EventKind::ToolCalled {
                call,
                tool,
                arguments,
                ..
            } => {
                self.calls.insert(call, (tool, arguments));
            }
            kind => self.read_wait(kind),
        }
        Ok(())
    }

    fn read_wait(&mut self, event: &'a EventKind) {
        match event {
            EventKind::WaitStarted { wait, .. } if wait.needs_person() => {
                self.answers.insert(&wait.id, None);
            }
            EventKind::ApprovalRequested { approval, .. } => {
                self.approvals.insert(&approval.id, &approval.tool);
                self.answers.insert(&approval.id, None);
            }
            EventKind::WaitEnded {
                id,
                end,
                reason,
                answer,
                ..
            } if self.answers.contains_key(id.as_str()) => {
                let answer = match (answer, end) {
                    (Some(answer), _) => Answer::reply(answer.clone()),
                    (None, WaitEnd::Due) => Answer::expire(ANY_QUESTION),
                    (None, _) => Answer::decline(reason.clone().unwrap_or_default()),
                };
                self.answers.insert(id, Some(answer));
            }
            EventKind::ApprovalDecided {
                id,
                approved,
                expired,
                reason,
                arguments,
                ..
            } => {
                let Some(&tool) = self.approvals.get(id.as_str()) else {
                    return;
                };
                let decision = match arguments {
                    Some(edit) => {
                        self.calls.insert(id, (tool, edit));
                        Answer::approve_with(tool, edit.clone())
                    }
                    None if *approved => Answer::approve(tool),
                    None if *expired => Answer::expire(tool),
                    None => Answer::reject(tool, reason.clone().unwrap_or_default()),
                };
                self.answers.insert(id, Some(decision));
            }
            _ => {}
        }
    }

    async fn turn(
        &mut self,
        event: &Event,
        user: &Option<String>,
        prompt: &str,
        attachments: &[AttachmentInfo],
    ) -> Result<Turn, Error> {
        let mut turn = Turn::new(prompt);
        turn.user.clone_from(user);
        turn.attachments = self.files(attachments).await?;
        turn.earlier = self.earlier.drain(..).collect();
        if let Some(run) = self.runs.get(&*event.run) {
            turn.context = Some(Value::clone(&run.context)).filter(|it| !it.is_null());
            turn.agent.clone_from(&run.agent);
            turn.model.clone_from(&run.model);
            turn.output_schema = run.output_schema.as_deref().cloned();
            turn.client_tools = run.client_tools.iter().cloned().collect();
            if let Some(Status::Stopped { .. }) = run.status {
                turn = turn.expect(Expect::new().status(Ending::Stopped));
            }
        }
        Ok(turn)
    }

    async fn files(&self, attachments: &[AttachmentInfo]) -> Result<List<File>, Error> {
        let mut files = List::default();
        for info in attachments {
            let attachment = self.threads.attachment(self.thread, &info.id).await?;
            files.push(File::from(match &info.name {
                Some(name) => attachment.named(name),
                None => attachment,
            }));
        }
        Ok(files)
    }

    async fn add_results(&mut self, events: &[Event]) -> Result<(), Error> {
        let users_of_team = users_of_team(events);
        let mut to_replace = HashMap::<_, Vec<_>>::new();
        for event in events {
            if let Some(source) = &event.source {
                to_replace
                    .entry(&source.invocation)
                    .or_default()
                    .push(event);
            }
        }
        for received in self.threads.received(self.thread).await? {
            let source = &received.source;
            let mut stub = stub_of(&received);
            let name = match &received.kind {
                ReceivedKind::Tool { call, .. } => {
                    let Some(&(tool, arguments)) = self.calls.get(call.as_str()) else {
                        continue;
                    };
                    if SKILL_TOOLS.contains(&tool) {
                        continue;
                    }
                    let arguments = without_nulls(arguments.clone());
                    stub.all_arguments = Some(arguments).filter(Value::is_object);
                    tool.to_owned()
                }
                // Its steps are its only work, as those of a remote agent are, which also does more
                // than they record. So its answer stands for all of it.
                ReceivedKind::Step { .. }
                    if !users_of_team.contains(source.invocation.as_str()) =>
                {
                    let Some(own_events) = to_replace.remove(&source.invocation) else {
                        continue;
                    };
                    stub = self.answer_of(source, &own_events).await?;
                    source.agent.clone()
                }
                ReceivedKind::Step { digest, .. } => {
                    stub.result = as_json(&received);
                    step_name(&source.agent, digest)
                }
                ReceivedKind::Signal { name, .. } => {
                    let value = as_json(&received).unwrap_or_default();
                    self.case.answers.push(Answer::signal(name, value));
                    continue;
                }
                #[allow(unreachable_patterns, reason = "it is reachable outside the library")]
                _ => continue,
            };
            self.case.results.entry(name).or_default().push(stub);
        }
        Ok(())
    }

    /// What one invocation of a workflow ended with.
    async fn answer_of(&self, source: &Source, events: &[&Event]) -> Result<Stub, Error> {
        let mut stub = Stub::error("It had not answered.");
        for event in events {
            match &event.kind {
                EventKind::Text { text, .. } => stub = Stub::result(text.as_str()),
                EventKind::Handoff { to, reason, .. } => {
                    stub.error = None;
                    stub.transfer = Some(to.clone());
                    stub.reason.clone_from(reason);
                }
                EventKind::AgentFinished {
                    status: Status::Failed { error },
                    ..
                } => {
                    stub = match error {
                        Error::Agent { message, .. } => Stub::error(message),
                        error => Stub::error(error.to_string()),
                    }
                }
                _ => {}
            }
        }
        if source.parent.is_some() {
            let history = self
                .threads
                .history(self.thread, &source.invocation)
                .await?;
            // Calls that run in parallel must each get their own answer.
            let input = history.first().map(Message::text);
            stub.all_arguments = input.map(|input| without_nulls(as_arguments(&input)));
            let files = history.iter().skip(1).flat_map(Message::attachments);
            stub.attachments = files.cloned().collect();
        }
        Ok(stub)
    }
}

fn stub_of(received: &Received) -> Stub {
    if received.is_error {
        return Stub::error(&received.text);
    }
    Stub {
        attachments: received.attachments.iter().cloned().collect(),
        state: received.state.clone(),
        transfer: received.transfer.clone(),
        reason: received.reason.clone(),
        ..Stub::result(received.text.as_str())
    }
}

/// `None` for a failure and for null.
fn as_json(received: &Received) -> Option<Value> {
    let value = serde_json::from_str(&received.text).ok();
    value.filter(|value: &Value| !received.is_error && !value.is_null())
}

/// The invocations that have called a tool or asked an agent.
fn users_of_team(events: &[Event]) -> HashSet<&str> {
    let mut users = HashSet::new();
    for event in events {
        let Some(source) = &event.source else {
            continue;
        };
        users.extend(source.parent.as_deref());
        if matches!(event.kind, EventKind::ToolCalled { .. }) {
            users.insert(&source.invocation);
        }
    }
    users
}

/// Each once. A call that failed may have been of a tool that does not exist. One below a workflow
/// with steps may have been made within a step, which the case skips.
fn tools_that_worked<'a>(events: &'a [Event], case: &Case) -> IndexSet<&'a str> {
    let steps = case
        .results
        .keys()
        .filter_map(|name| name.rsplit_once("/#"));
    let with_steps: HashSet<_> = steps.map(|(workflow, _)| workflow).collect();
    let mut tools = IndexSet::new();
    for event in events {
        let mut path = event.source.iter().flat_map(|source| &source.path);
        if path.any(|agent| with_steps.contains(agent.as_str())) {
            continue;
        }
        tools.extend(match &event.kind {
            EventKind::ToolFinished { tool, is_error, .. } if !is_error => Some(tool.as_str()),
            EventKind::ApprovalRequested { approval, .. } => Some(approval.tool.as_str()),
            _ => None,
        });
    }
    tools
}

/// Arguments that match the same calls, and that TOML can hold.
fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| !field.is_null());
    }
    let inner: Vec<_> = match &mut value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    for inner in inner {
        *inner = without_nulls(inner.take());
    }
    value
}

/// Moves the user and the context up into the case, if all turns have the same.
fn hoist(case: &mut Case) {
    let first = case.turns[0].clone();
    if case.turns.iter().all(|turn| turn.user == first.user) {
        case.user = first.user;
        for turn in case.turns.iter_mut() {
            turn.user = None;
        }
    }
    if case.turns.iter().all(|turn| turn.context == first.context) {
        case.context = first.context;
        for turn in case.turns.iter_mut() {
            turn.context = None;
        }
    }
}
