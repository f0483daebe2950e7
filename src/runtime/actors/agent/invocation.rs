//! An agent's place in a run, which stays the same when its actor is restarted.

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::agent::{Child, CompiledAgent};
use crate::id::{CallId, InvocationId, LogId};
use crate::journal::{Commit, Journal};
use crate::runtime::run_context::RunContext;
use crate::state::Updates;
use crate::turn::{Envelope, Expense, Opening, Record, Recorded, TaskInput, TaskSpec};
use crate::util::{lock, milliseconds, now_in_milliseconds};
use crate::{Error, Message, Model, Source, Usage};

pub(in crate::runtime::actors) struct Invocation {
    pub(in crate::runtime::actors) run: Arc<RunContext>,
    pub(in crate::runtime::actors) agent: Arc<CompiledAgent>,
    pub(in crate::runtime::actors) source: Arc<Source>,
    /// Its turn: the run for an owner, and otherwise the task or the call.
    pub(super) turn: InvocationId,
    pub(super) log: LogId,
    /// The model that it names, or inherits from an agent that does. `None` if it uses the run's.
    pub(super) own_model: Option<Arc<dyn Model>>,
    pub(super) may_transfer: bool,
    /// The span of its call, or else of its run or workflow.
    pub(super) parent_span: Span,
    /// What its own model calls have cost that no record has yet.
    unrecorded: Mutex<Usage>,
}

impl Invocation {
    pub(in crate::runtime::actors) fn owner(
        run: Arc<RunContext>,
        agent: Arc<CompiledAgent>,
        id: &InvocationId,
    ) -> Arc<Self> {
        Arc::new(Self {
            source: Arc::new(Source::owner(agent.name(), id.to_string())),
            turn: run.id().clone().into(),
            log: LogId::main(),
            own_model: agent.model().cloned(),
            may_transfer: true,
            parent_span: run.span(),
            unrecorded: Mutex::default(),
            run,
            agent,
        })
    }

    pub(in crate::runtime::actors) fn task(
        run: Arc<RunContext>,
        task: &TaskSpec,
        agent: Arc<CompiledAgent>,
    ) -> Arc<Self> {
        let runtime = run.runtime();
        let inherited = runtime
            .team
            .named(&task.starter)
            .and_then(|starter| starter.model());
        Arc::new(Self {
            source: Arc::new(task.source(agent.name())),
            turn: task.id.clone().into(),
            log: task.id.clone().into(),
            own_model: agent.model().or(inherited).cloned(),
            may_transfer: false,
            parent_span: run.span(),
            unrecorded: Mutex::default(),
            run,
            agent,
        })
    }

    /// The invocation of a task that it starts. `None` if the team no longer has the task's agent.
    pub(super) fn of_task(&self, task: &TaskSpec) -> Option<Arc<Self>> {
        let child = self.run.runtime().team.background(task)?;
        Some(Self::task(self.run.clone(), task, child.agent))
    }

    pub(super) fn child(&self, child: Child, call: &CallId, parent_span: Span) -> Arc<Self> {
        Arc::new(Self {
            run: self.run.clone(),
            source: Arc::new(self.source.child(child.agent.name(), call.as_str())),
            turn: call.clone().into(),
            log: call.clone().into(),
            own_model: child.agent.model().or(self.own_model.as_ref()).cloned(),
            may_transfer: child.may_transfer && self.may_transfer,
            parent_span,
            unrecorded: Mutex::default(),
            agent: child.agent,
        })
    }

    /// The model of its steps. The host may have to be asked for it.
    pub(super) async fn model(&self) -> Result<&Arc<dyn Model>, Error> {
        match &self.own_model {
            Some(model) => Ok(model),
            None => self.run.info.model().await,
        }
    }

    /// Who serves its model, for traces.
    pub(super) fn provider(&self) -> &str {
        let model = self.own_model.as_ref().or(self.run.info.known_model());
        model.map_or("_OTHER", |model| model.provider())
    }

    pub(super) fn is_owner(&self) -> bool {
        self.source.parent.is_none()
    }

    /// Whether another agent supervises it, and not the thread.
    pub(super) fn is_subagent(&self) -> bool {
        self.source.parent_call.as_ref() == Some(&self.source.invocation)
    }

    pub(super) fn journal(&self) -> &Arc<Journal> {
        &self.run.claim.journal
    }

    pub(super) fn opening(&self, task: TaskInput, updates: Updates) -> Opening {
        Opening {
            id: self.turn.clone(),
            earlier: Vec::new(),
            message: Message::asking(None, task.text, task.attachments),
            params: None,
            output: task.output,
            updates,
            expenses: Vec::new(),
        }
    }

    /// Puts a reply of its own model on the run's bill. Its record follows later.
    pub(super) fn charge(&self, usage: Usage) {
        self.run.charge(self.agent.name(), usage);
        lock(&self.unrecorded).add(usage);
    }

    pub(super) fn take_unrecorded(&self) -> Usage {
        std::mem::take(&mut lock(&self.unrecorded))
    }

    /// The cost of a reply that will never be committed, because a guardrail has blocked it or the
    /// agent was stopped while it was checked.
    pub(super) fn unused_reply(&self) -> Option<Expense> {
        let usage = self.take_unrecorded();
        (usage != Usage::default()).then(|| Expense {
            by: self.agent.name().clone(),
            usage,
        })
    }

    /// A record for its log.
    pub(in crate::runtime::actors) fn envelope(&self, record: Record) -> Envelope {
        let worked = milliseconds(self.run.worked());
        Envelope {
            worked,
            ..Envelope::new(self.log.clone(), self.source.clone(), record)
        }
    }

    /// The records of one step, with the start of each owner that they lead to, and the mark of each
    /// signal that they take.
    pub(in crate::runtime::actors) fn envelopes(&self, records: Vec<Recorded>) -> Vec<Envelope> {
        let mut envelopes = Vec::with_capacity(records.len());
        if records.is_empty() {
            return envelopes;
        }
        let at = now_in_milliseconds();
        let worked = milliseconds(self.run.worked());
        let envelope = |log, source, record, details| Envelope {
            position: 0,
            log,
            source: Some(source),
            at,
            worked,
            record,
            details,
        };
        if self.is_owner()
            && records
                .iter()
                .any(|it| matches!(it.record, Record::Opened { .. }))
        {
            let log = self.run.id().clone().into();
            envelopes.push(envelope(log, self.source.clone(), Record::Started, None));
        }
        for Recorded { record, details } in records {
            let companion = self.companion(&record);
            envelopes.push(envelope(
                self.log.clone(),
                self.source.clone(),
                record,
                details,
            ));
            if let Some((log, source, record)) = companion {
                envelopes.push(envelope(log, source, record, None));
            }
        }
        envelopes
    }

    /// The record that goes into another log together with `record`.
    fn companion(&self, record: &Record) -> Option<(LogId, Arc<Source>, Record)> {
        match record {
            Record::Transferred { to, .. } => {
                let handoffs = InvocationId::new(self.source.invocation.as_str()).handoffs();
                let id = self.run.id().owner(handoffs.unwrap_or_default() + 1);
                let source = Source::owner(to, id.to_string());
                Some((id.into(), Arc::new(source), Record::Started))
            }
            Record::Resolved { resolution, .. } => {
                let signal = resolution.signal().or(resolution.key())?.clone();
                let log = signal.clone().into();
                Some((log, self.source.clone(), Record::SignalTaken { signal }))
            }
            _ => None,
        }
    }

    /// Writes a record for it on behalf of its supervisor, who waits for nothing.
    pub(super) fn record(&self, supervisor: &CancellationToken, record: Record) {
        let commit = Commit::of(vec![self.envelope(record)]);
        if let Some(write) = self.journal().stage(supervisor, commit) {
            self.journal().flush(write);
        }
    }
}
