//! An agent's place in a run, which stays the same when its actor is restarted.

use std::sync::{Arc, Mutex};

use tracing::Span;

use crate::agent::{Child, CompiledAgent};
use crate::runtime::journal::MAIN;
use crate::runtime::scope::RunContext;
use crate::runtime::untyped::{Id, Retype};
use crate::state::Updates;
use crate::turn::{Opening, TaskInput, TaskSpec};
use crate::util::lock;
use crate::{Message, Model, Source, Usage};

pub(in crate::runtime) struct Invocation {
    pub(in crate::runtime) scope: Arc<RunContext>,
    pub(in crate::runtime) plan: Arc<CompiledAgent>,
    pub(in crate::runtime) source: Arc<Source>,
    /// The invocation that its records are kept under.
    pub(in crate::runtime) log: Id,
    pub(super) model: Arc<dyn Model>,
    pub(super) may_transfer: bool,
    /// The span of its call, or else of its run or workflow.
    pub(super) above: Span,
    /// What its own model calls have cost that no record has yet.
    pub(super) unrecorded: Mutex<Usage>,
}

impl Invocation {
    pub(in crate::runtime) fn owner(
        scope: Arc<RunContext>,
        plan: Arc<CompiledAgent>,
        invocation: String,
    ) -> Arc<Self> {
        let model = plan.model().unwrap_or(&scope.shared().model).clone();
        let source = Arc::new(Source::owner(plan.name(), invocation));
        Arc::new(Self {
            above: scope.span(),
            scope,
            plan,
            source,
            log: MAIN.into(),
            model,
            may_transfer: true,
            unrecorded: Mutex::default(),
        })
    }

    pub(in crate::runtime) fn task(
        scope: Arc<RunContext>,
        assignment: &TaskSpec,
        Child { agent: plan, .. }: Child,
    ) -> Arc<Self> {
        let TaskSpec {
            id,
            call,
            starter,
            invocation,
            ..
        } = assignment;
        let inherited = scope
            .shared()
            .team
            .named(starter)
            .and_then(|starter| starter.model());
        let model = plan
            .model()
            .or(inherited)
            .unwrap_or(&scope.shared().model)
            .clone();
        let source =
            Arc::new(Source::owner(starter, invocation.retype()).task(plan.name(), call, id));
        Arc::new(Self {
            above: scope.span(),
            scope,
            plan,
            source,
            log: id.retype(),
            model,
            may_transfer: false,
            unrecorded: Mutex::default(),
        })
    }

    pub(super) fn child(
        &self,
        Child {
            agent: plan,
            may_transfer,
            ..
        }: Child,
        call: &Id,
        above: Span,
    ) -> Arc<Self> {
        Arc::new(Self {
            above,
            scope: self.scope.clone(),
            source: Arc::new(self.source.child(plan.name(), call)),
            log: call.clone(),
            model: plan.model().unwrap_or(&self.model).clone(),
            may_transfer: may_transfer && self.may_transfer,
            plan,
            unrecorded: Mutex::default(),
        })
    }

    /// The id of its turn: the run's for an owner, and the call's for a subagent.
    pub(super) fn turn(&self) -> &Id {
        if self.is_owner() {
            self.scope.run()
        } else {
            &self.log
        }
    }

    pub(super) fn take_unrecorded(&self) -> Usage {
        std::mem::take(&mut lock(&self.unrecorded))
    }

    pub(super) fn is_owner(&self) -> bool {
        self.source.parent.is_none()
    }

    pub(super) fn opening(&self, task: TaskInput, updates: Updates) -> Opening {
        Opening {
            id: self.log.retype(),
            earlier: Vec::new(),
            message: Message::asking(None, task.text, task.attachments),
            params: None,
            updates,
            expenses: Vec::new(),
        }
    }
}
