//! What user code can reach while an agent works.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Output, ToolError};
use crate::state::{Updates, storable};
use crate::turn::{CallResult, Id, Origin};
use crate::util::lock;
use crate::{Error, Source, State};

pub(crate) type HostState = HashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// What every agent of a run shares.
pub(crate) struct RunInfo {
    pub(crate) thread: Arc<str>,
    pub(crate) run: Id,
    pub(crate) origin: Origin,
    pub(crate) host: Arc<HostState>,
}

/// What a tool, a workflow, a middleware or computed instructions can reach. It is cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    run: Arc<RunInfo>,
    source: Arc<Source>,
    call: Option<Id>,
    draft: Mutex<Draft>,
}

/// The thread's state as this call sees it, and the changes that will be committed with its result.
struct Draft {
    state: State,
    updates: Updates,
}

impl Context {
    pub(crate) fn new(run: Arc<RunInfo>, source: Arc<Source>, call: Option<Id>, state: State) -> Self {
        Self(Arc::new(Inner { run, source, call, draft: Mutex::new(Draft { state, updates: Updates::new() }) }))
    }

    /// The value of this type that the host gave to [`RuntimeBuilder::state`](crate::RuntimeBuilder::state).
    pub fn state<T: Any>(&self) -> Result<&T, Error> {
        let state = self.0.run.host.get(&TypeId::of::<T>()).and_then(|state| state.downcast_ref());
        state.ok_or_else(|| Error::Config(format!("the runtime was given no state of type `{}`", type_name::<T>())))
    }

    /// The user id that the caller gave to [`Ask::user`](crate::Ask::user).
    pub fn user(&self) -> Option<&str> {
        self.0.run.origin.user.as_deref()
    }

    /// The value that the caller gave to [`Ask::context`](crate::Ask::context), or null, as a `T`.
    pub fn context<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let wrong_type = |error| Error::Input(format!("the run's context is no `{}`: {error}", type_name::<T>()));
        T::deserialize(self.context_value()).map_err(wrong_type)
    }

    /// The value under `key` in the thread's state, or an error if it is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.thread_state().get(key)
    }

    /// Sets `key` in the thread's state.
    ///
    /// The change is committed with this call's result, so one that fails changes nothing. The changes of one step
    /// apply in call order, and a subagent's apply when it answers.
    pub fn set(&self, key: impl Into<String>, value: impl Serialize) -> Result<(), Error> {
        let key = key.into();
        let value =
            storable(value).map_err(|fault| Error::Input(format!("the value for `{key}` cannot be kept: {fault}")))?;
        self.apply(Updates::from([(key, value)]));
        Ok(())
    }

    /// All of the thread's state, with this call's own changes.
    pub fn thread_state(&self) -> State {
        lock(&self.0.draft).state.clone()
    }

    /// The thread's id.
    pub fn thread(&self) -> &str {
        &self.0.run.thread
    }

    /// The run's id.
    pub fn run(&self) -> &str {
        &self.0.run.run
    }

    /// The name of the agent at work.
    pub fn agent(&self) -> &str {
        &self.0.source.agent
    }

    /// The agents from the thread's owner down to the one at work.
    pub fn path(&self) -> &[String] {
        &self.0.source.path
    }

    /// A key that is the same whenever this call runs again, and differs from every other call's.
    pub fn idempotency_key(&self) -> &str {
        self.0.call.as_deref().unwrap_or(&self.0.source.invocation)
    }

    pub(super) fn context_value(&self) -> &Value {
        &self.0.run.origin.context
    }

    pub(super) fn apply(&self, updates: Updates) {
        let mut draft = lock(&self.0.draft);
        draft.state.apply(&updates);
        draft.updates.extend(updates);
    }

    pub(crate) fn updates(&self) -> Updates {
        lock(&self.0.draft).updates.clone()
    }

    /// What to record for code that ran in this context.
    pub(crate) fn result(&self, output: Result<Output, ToolError>) -> CallResult {
        super::output::into_result(output, self.updates())
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Context");
        fields
            .field("thread", &self.thread())
            .field("run", &self.run())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
