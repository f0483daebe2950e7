//! What user code can reach while an agent works.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use elsa::sync::FrozenMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::consult::HookState;
use super::host::{ContextHost, RunInfo, Services};
use super::{Output, ToolError};
use crate::id::CallId;
use crate::memory::Memories;
use crate::state::{Updates, storable};
use crate::turn::CallResult;
use crate::util::lock;
use crate::vault::{Vault, is_placeholder};
use crate::{Attachment, Error, Message, Source, State};

/// How many entries one piece of work may add to the vault.
const MAX_NEW_VAULT_ENTRIES: usize = 1000;

/// What a tool, a workflow, a middleware or computed instructions can reach. It is cheap to clone.
#[derive(Clone)]
pub struct Context {
    inner: Arc<Inner>,
    pub(super) hooks: HookState,
}

struct Inner {
    run: Arc<RunInfo>,
    source: Arc<Source>,
    /// The idempotency key of the tool call or model call that this context is for.
    call: Option<Arc<str>>,
    draft: Mutex<Draft>,
    host: Arc<dyn ContextHost>,
    /// Owns the keys of workflow steps, so that `idempotency_key` can return a reference.
    step_keys: FrozenMap<CallId, Arc<str>>,
}

tokio::task_local! {
    /// The workflow steps that are being polled, outermost first. Not set outside the workflow's
    /// own task.
    static STEPS: Vec<CallId>;
}

/// Runs a workflow's code, which is in no step to begin with.
pub(super) fn in_workflow<F: Future>(code: F) -> impl Future<Output = F::Output> {
    STEPS.scope(Vec::new(), code)
}

/// Whether this is a workflow's own task, and not one that its code has spawned.
pub(super) fn is_in_workflow() -> bool {
    STEPS.try_with(|_| ()).is_ok()
}

/// The innermost workflow step that is being polled.
pub(super) fn current_step() -> Option<CallId> {
    STEPS.try_with(|steps| steps.last().cloned()).ok()?
}

/// The thread's state as this call sees it, and the changes that will be committed with its result.
struct Draft {
    state: State,
    updates: Updates,
    /// The part of `updates` that each running workflow step has made.
    by_step: HashMap<CallId, Updates>,
}

impl Draft {
    fn apply(&mut self, updates: &Updates) {
        self.state.apply(updates);
        self.updates.extend(updates);
        for (step, own) in &mut self.by_step {
            // A task that the workflow spawned could belong to any running step.
            if STEPS.try_with(|steps| steps.contains(step)).unwrap_or(true) {
                own.extend(updates);
            }
        }
    }
}

/// Collects a workflow step's changes until it is dropped.
struct StepGuard<'a> {
    draft: &'a Mutex<Draft>,
    id: CallId,
}

impl<'a> StepGuard<'a> {
    fn new(draft: &'a Mutex<Draft>, id: CallId) -> Self {
        lock(draft).by_step.insert(id.clone(), Updates::default());
        Self { draft, id }
    }

    fn take_updates(&self) -> Updates {
        lock(self.draft)
            .by_step
            .remove(&self.id)
            .unwrap_or_default()
    }
}

impl Drop for StepGuard<'_> {
    fn drop(&mut self) {
        self.take_updates();
    }
}

impl Context {
    pub(crate) fn new(
        run: Arc<RunInfo>,
        source: Arc<Source>,
        call: Option<Arc<str>>,
        state: State,
        host: Arc<dyn ContextHost>,
    ) -> Self {
        let draft = Mutex::new(Draft {
            state,
            updates: Updates::default(),
            by_step: HashMap::new(),
        });
        let inner = Inner {
            run,
            source,
            call,
            draft,
            host,
            step_keys: FrozenMap::new(),
        };
        Self {
            inner: Arc::new(inner),
            hooks: HookState::default(),
        }
    }

    pub(crate) fn run_info(&self) -> &RunInfo {
        &self.inner.run
    }

    /// The value of this type that the host gave to
    /// [`RuntimeBuilder::state`](crate::RuntimeBuilder::state).
    pub fn state<T: Any>(&self) -> Result<&T, Error> {
        let state = self
            .services()
            .state
            .get(&TypeId::of::<T>())
            .and_then(|state| state.downcast_ref());
        state.ok_or_else(|| {
            Error::Config(format!(
                "the runtime was given no state of type `{}`",
                type_name::<T>()
            ))
        })
    }

    /// The user id that the caller gave to [`Ask::user`](crate::Ask::user).
    pub fn user(&self) -> Option<&str> {
        self.inner.run.params.user.as_deref()
    }

    /// The value that the caller gave to [`Ask::context`](crate::Ask::context), or null, as a `T`.
    pub fn context<T: DeserializeOwned>(&self) -> Result<T, Error> {
        context_as(self.context_value())
    }

    /// The value under `key` in the thread's state, or an error if it is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.thread_state().get(key)
    }

    /// Sets `key` in the thread's state.
    ///
    /// The change is committed with this call's result, so one that fails changes nothing. The
    /// changes of one step apply in call order, and a subagent's apply when it answers.
    pub fn set(&self, key: impl Into<String>, value: impl Serialize) -> Result<(), Error> {
        let key = key.into();
        let value = storable(value).map_err(|fault| {
            Error::Input(format!("the value for `{key}` cannot be kept: {fault}"))
        })?;
        self.apply(Updates::from_iter([(key, value)]));
        Ok(())
    }

    /// All of the thread's state, with this call's own changes.
    pub fn thread_state(&self) -> State {
        lock(&self.inner.draft).state.clone()
    }

    /// The thread's id.
    pub fn thread(&self) -> &str {
        &self.inner.run.thread
    }

    /// The run's id.
    pub fn run(&self) -> &str {
        self.inner.run.run.as_str()
    }

    /// The name of the agent at work.
    pub fn agent(&self) -> &str {
        &self.inner.source.agent
    }

    /// The agents from the thread's owner down to the one at work.
    pub fn path(&self) -> &[String] {
        &self.inner.source.path
    }

    /// A key that is the same whenever this call or [workflow step](super::Flow::step) runs again,
    /// and differs from every other's.
    pub fn idempotency_key(&self) -> &str {
        if let Some(key) = self.hooks.consultation_key().or(self.inner.call.as_deref()) {
            return key;
        }
        match current_step() {
            Some(step) => self.inner.step_keys.insert(step.clone(), step.into()),
            None => self.invocation(),
        }
    }

    /// The long-term memory, which all threads share.
    pub fn memories(&self) -> &Memories {
        &self.services().memories
    }

    /// From its next step on, the agent sees `messages` in place of all that it has seen so far.
    /// The stored history stays whole. Only the [`model`](super::middleware::Middleware::model)
    /// hook can do this, and it is committed at once.
    /// Around a [consultation](Self::is_consultation) it does nothing, since those messages are not
    /// the agent's.
    pub fn set_view(&self, messages: Vec<Message>) -> Result<(), Error> {
        if self.is_consultation() || self.inner.host.set_view(messages) {
            return Ok(());
        }
        Err(Error::Config(
            "only a middleware's `model` hook can set a view".into(),
        ))
    }

    /// Keeps `sealed` in the thread's vault as the value of `placeholder`, a short name in angle
    /// brackets. The vault is committed with this work, copied by a fork and deleted with the
    /// thread.
    ///
    /// Returns false if the placeholder has another form, or this work has added 1,000 already.
    pub fn add_to_vault(&self, placeholder: &str, sealed: String) -> bool {
        if !is_placeholder(placeholder) {
            return false;
        }
        let mut draft = lock(&self.inner.draft);
        if draft.state.vault().contains(placeholder) {
            return true;
        }
        if draft.updates.vault.len() >= MAX_NEW_VAULT_ENTRIES {
            return false;
        }
        let mut entry = Vault::default();
        entry.insert(placeholder.to_owned(), sealed);
        draft.apply(&entry.into());
        true
    }

    /// `text` with real values in place of its placeholders. A tool's arguments come that way
    /// already.
    pub fn reveal(&self, text: &str) -> Result<String, Error> {
        self.inner
            .host
            .middleware()
            .reveal_text(&self.thread_state(), text)
            .map_err(Error::Config)
    }

    /// A stand-in in `text` that [`reveal`](Self::reveal) cannot turn back into its value.
    pub(crate) fn find_lost_value(&self, text: &str) -> Option<String> {
        let revealed = self.reveal(text);
        self.inner
            .host
            .middleware()
            .find_stand_in(&self.thread_state(), revealed.as_deref().unwrap_or(text))
    }

    /// A copy of this context whose changes are never committed.
    pub(super) fn scratch(&self) -> Self {
        let Inner {
            run,
            source,
            call,
            host,
            ..
        } = &*self.inner;
        Self::new(
            run.clone(),
            source.clone(),
            call.clone(),
            self.thread_state(),
            host.clone(),
        )
    }

    /// Runs `work` as the workflow step `id`, which is then its idempotency key. Also returns the
    /// changes that it made, without those of steps that ran beside it.
    pub(super) async fn in_step<F: Future>(&self, id: CallId, work: F) -> (F::Output, Updates) {
        let guard = StepGuard::new(&self.inner.draft, id.clone());
        let mut steps = STEPS.try_with(Vec::clone).unwrap_or_default();
        steps.push(id);
        let output = STEPS.scope(steps, work).await;
        (output, guard.take_updates())
    }

    pub(super) fn invocation(&self) -> &str {
        &self.inner.source.invocation
    }

    pub(super) fn host(&self) -> &dyn ContextHost {
        &*self.inner.host
    }

    pub(crate) fn services(&self) -> &Services {
        &self.inner.run.services
    }

    pub(super) fn context_value(&self) -> &Value {
        &self.inner.run.params.context
    }

    pub(super) fn apply(&self, updates: Updates) {
        lock(&self.inner.draft).apply(&updates);
    }

    pub(crate) fn updates(&self) -> Updates {
        lock(&self.inner.draft).updates.clone()
    }

    /// What to record for code that ran in this context.
    pub(crate) fn result(&self, output: Result<Output, ToolError>) -> CallResult {
        let mut result = super::output::into_result(output, self.updates());
        let size: usize = result.attachments.iter().map(Attachment::size).sum();
        let limit = self.services().limits.attachment_bytes;
        if size > limit {
            result.attachments.clear();
            result.text += &format!(
                "\n[Left out: its attachments have {size} bytes, and the limit is {limit}.]"
            );
        }
        result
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

/// A run's context as a `T`.
pub(super) fn context_as<T: DeserializeOwned>(context: &Value) -> Result<T, Error> {
    T::deserialize(context).map_err(|error| {
        Error::Input(format!(
            "the run's context is no `{}`: {error}",
            type_name::<T>()
        ))
    })
}
