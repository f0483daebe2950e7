//! The ids of runs and of the work in them. Only this module knows how they are spelled.
//!
//! | id | spelling |
//! | --- | --- |
//! | a run, and its first owner | `RUN`, in hexadecimal |
//! | its owner after `N` handoffs | `RUN.hN` |
//! | the `N`th call of a turn, and the subagent that serves it | `TURN.N` |
//! | a workflow's ask or step | `INVOCATION.HASH-N` |
//! | the `N`th wait of a call, ask or step, unless it is the approval | `CALL.wN` |
//! | the `N`th background task of a thread | `RUN-tN` |
//!
//! A dot means "called by". A task has a hyphen, since it outlives the run that started it. The
//! spelling is part of the storage format.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::util::{digest, new_id};

/// New ids for runs, by their old ones.
pub(crate) type RunRenames = HashMap<RunId, RunId>;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident $(from $($source:ident),+)?) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub(crate) struct $name(Arc<str>);

        impl $name {
            /// Wraps an id that comes from a caller or from the store.
            pub(crate) fn new(text: impl Into<Arc<str>>) -> Self {
                Self(text.into())
            }

            pub(crate) fn as_str(&self) -> &str {
                &self.0
            }

            /// Moves this id to the run that `renames` has for its own, if any.
            pub(crate) fn rename_run(&mut self, renames: &RunRenames) {
                let old = run_part(&self.0);
                if let Some(new) = renames.get(old) {
                    self.0 = format!("{new}{}", &self.0[old.len()..]).into();
                }
            }
        }

        impl From<$name> for Arc<str> {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl AsRef<Arc<str>> for $name {
            fn as_ref(&self) -> &Arc<str> {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        $($(impl From<$source> for $name {
            fn from(id: $source) -> Self {
                Self(id.0)
            }
        })+)?
    };
}

id_type! {
    /// One turn of a thread.
    RunId
}

id_type! {
    /// A model's call of a tool or subagent, or a workflow's ask or step.
    CallId
}

id_type! {
    /// A background task.
    TaskId
}

id_type! {
    /// Something that a run waits for. An approval has the id of its call.
    WaitId from CallId
}

id_type! {
    /// A node in a run's tree of work: the run itself, one of its owners, a call or a task.
    InvocationId from RunId, CallId, TaskId, WaitId
}

id_type! {
    /// An item in a thread's inbox. It has the id of the run, wait or task that it concerns, if
    /// there can be only one such item, so that storing it twice does no harm.
    InboxId from RunId, CallId, TaskId, WaitId
}

id_type! {
    /// One log in a thread's journal. All owners share [`LogId::main`], and each subagent and task
    /// has its own. A run's log only marks that the run began, or left the queue otherwise, and a
    /// signal's that it was taken.
    LogId from RunId, CallId, TaskId, InvocationId, InboxId
}

impl RunId {
    pub(crate) fn generate() -> Self {
        Self::new(new_id())
    }

    /// Whether a caller's text could be a run's id at all, and not that of another log.
    pub(crate) fn is_well_formed(&self) -> bool {
        !self.0.is_empty() && self.0.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// The invocation that owns this run after `handoffs` handoffs.
    pub(crate) fn owner(&self, handoffs: usize) -> InvocationId {
        match handoffs {
            0 => self.clone().into(),
            _ => InvocationId::new(format!("{self}.h{handoffs}")),
        }
    }

    /// The id of the thread's task `number`, counted from 1, if this run starts it.
    pub(crate) fn task(&self, number: usize) -> TaskId {
        TaskId::new(format!("{self}-t{number}"))
    }
}

impl TaskId {
    /// The run that started the task.
    pub(crate) fn run(&self) -> RunId {
        RunId::new(run_part(&self.0))
    }

    /// The run that its result starts, if it starts one.
    pub(crate) fn next_run(&self) -> RunId {
        RunId::new(format!("{:.32}", digest(self.0.as_bytes())))
    }

    /// What a model calls the task.
    pub(crate) fn label(&self) -> String {
        let (_, number) = self.0.rsplit_once("-t").unwrap_or_default();
        format!("task-{number}")
    }

    /// The number in a [label](Self::label) that a model gave.
    pub(crate) fn number_in_label(label: &str) -> Option<usize> {
        label.strip_prefix("task-")?.parse().ok()
    }
}

impl CallId {
    /// The node that stands for this call in the run's tree.
    pub(crate) fn invocation(&self) -> InvocationId {
        self.clone().into()
    }

    /// The id of its wait `number`, counted from 1, unless that is its approval.
    pub(crate) fn wait(&self, number: usize) -> WaitId {
        WaitId::new(format!("{self}.w{number}"))
    }

    /// Whether a workflow's code made it, and not a model.
    pub(crate) fn is_step(&self) -> bool {
        self.local_part().contains('-')
    }

    /// What tells this call from the others of its caller. Renaming the run does not change it.
    pub(crate) fn local_part(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    /// The hash of a workflow step's key, which all uses of that key share.
    pub(crate) fn step_digest(&self) -> &str {
        self.local_part().split('-').next().unwrap_or_default()
    }
}

impl WaitId {
    /// The call that waits.
    pub(crate) fn call(&self) -> CallId {
        match self.0.rsplit_once(".w") {
            Some((call, _)) => CallId::new(call),
            None => CallId(self.0.clone()),
        }
    }

    pub(crate) fn is_approval(&self) -> bool {
        !self.0.contains(".w")
    }
}

impl InvocationId {
    /// The call that this names, if a caller meant one by it.
    pub(crate) fn as_call(&self) -> CallId {
        CallId(self.0.clone())
    }

    /// The id of this workflow's ask or step with this `hash`, at its use `number`, counted from 1.
    pub(crate) fn step(&self, hash: &str, number: u64) -> CallId {
        CallId::new(format!("{self}.{hash}-{number}"))
    }

    /// The idempotency key of model call `number` in the turn with this id, counted from 1.
    pub(crate) fn model_call_key(&self, number: u32) -> Arc<str> {
        format!("{self}#{number}").into()
    }

    /// The id of call `number` in the turn with this id, counted from 1.
    pub(crate) fn call(&self, number: usize) -> CallId {
        CallId::new(format!("{self}.{number}"))
    }

    /// The run that this belongs to, or that started the task that this belongs to.
    pub(crate) fn run(&self) -> RunId {
        RunId::new(run_part(&self.0))
    }

    /// The background task that this is, or works for.
    pub(crate) fn task(&self) -> Option<TaskId> {
        let root = self.0.split('.').next()?;
        root.contains('-').then(|| TaskId::new(root))
    }

    /// The turn or invocation that made this call.
    pub(crate) fn parent(&self) -> Option<Self> {
        let (parent, _) = self.0.rsplit_once('.')?;
        Some(Self::new(parent))
    }

    /// Whether this is `ancestor`, or was called by it at any depth.
    pub(crate) fn is_within(&self, ancestor: &Self) -> bool {
        self.0
            .strip_prefix(ancestor.as_str())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// The entries of `map` for this and all that it has called.
    pub(crate) fn subtree<'a, V>(
        &self,
        map: &'a BTreeMap<Self, V>,
    ) -> impl Iterator<Item = (&'a Self, &'a V)> + use<'a, V> {
        // The ids that go on with a dot sort before those that go on with a digit or a letter.
        let root = self.clone();
        let last = self.clone();
        map.range::<Self, _>(self..)
            .take_while(move |(id, _)| {
                let rest = id.0.strip_prefix(last.as_str());
                rest.is_some_and(|rest| rest < "/")
            })
            .filter(move |(id, _)| id.is_within(&root))
    }

    pub(crate) fn remove_subtree<V>(&self, map: &mut BTreeMap<Self, V>) {
        let ids: Vec<_> = self.subtree(map).map(|(id, _)| id.clone()).collect();
        for id in ids {
            map.remove(&id);
        }
    }

    /// Whether `invocation`, as a public type holds it, is a call that `parent` made.
    pub(crate) fn is_call_of(invocation: &str, parent: &str) -> bool {
        invocation
            .rsplit_once('.')
            .is_some_and(|(caller, _)| caller == parent)
    }

    /// Whether `invocation`, as a public type holds it, belongs to `run`.
    pub(crate) fn belongs_to(invocation: &str, run: &RunId) -> bool {
        run_part(invocation) == run.as_str()
    }

    /// How many handoffs led to this owner. `None` if it is a call or a task.
    pub(crate) fn handoffs(&self) -> Option<usize> {
        match &self.0[run_part(&self.0).len()..] {
            "" => Some(0),
            rest => rest.strip_prefix(".h")?.parse().ok(),
        }
    }

    pub(crate) fn is_owner(&self) -> bool {
        self.handoffs().is_some()
    }

    /// The log that holds this invocation's conversation.
    pub(crate) fn log(&self) -> LogId {
        if self.is_owner() {
            LogId::main()
        } else {
            self.clone().into()
        }
    }
}

impl InboxId {
    pub(crate) fn generate() -> Self {
        Self::new(new_id())
    }

    /// The id of the message that the queued turn `run` becomes, if it wakes an agent.
    pub(crate) fn message_of(run: &RunId) -> Self {
        Self::new(format!("{run}m"))
    }

    /// Whether the item is a person's, as opposed to a task's result or an agent's message.
    pub(crate) fn is_from_user(&self) -> bool {
        run_part(&self.0) == self.as_str()
    }
}

impl LogId {
    const MAIN: &str = "main";

    pub(crate) fn main() -> Self {
        Self::new(Self::MAIN)
    }

    pub(crate) fn is_main(&self) -> bool {
        self.as_str() == Self::MAIN
    }

    /// The subagent, task or run whose log this is. `None` for the main log.
    pub(crate) fn invocation(&self) -> Option<InvocationId> {
        (!self.is_main()).then(|| InvocationId(self.0.clone()))
    }
}

fn run_part(id: &str) -> &str {
    let end = id.bytes().position(|byte| matches!(byte, b'.' | b'-'));
    &id[..end.unwrap_or(id.len())]
}
