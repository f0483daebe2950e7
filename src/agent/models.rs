//! Finds the model of a run by the name that its caller gave. Only the name is ever stored.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::ToolError;
use super::context::context_as;
use crate::turn::RunParams;
use crate::util::{excerpt, suggest};
use crate::{Error, Model, ModelError, ModelErrorKind};

const HOOK_TIMEOUT: Duration = Duration::from_mins(1);

type HookResult = Result<Option<Arc<dyn Model>>, ToolError>;
pub(crate) type ModelHook =
    Arc<dyn Fn(ModelChoice) -> BoxFuture<'static, HookResult> + Send + Sync>;

/// The model that a run asks for, and who asks. See
/// [`RuntimeBuilder::resolve_models`](crate::RuntimeBuilder::resolve_models).
#[derive(Debug, Clone)]
pub struct ModelChoice {
    name: Arc<str>,
    user: Option<Arc<str>>,
    context: Arc<Value>,
}

impl ModelChoice {
    /// The name that the caller gave to [`Ask::model`](crate::Ask::model).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The user id that the caller gave to [`Ask::user`](crate::Ask::user).
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The value that the caller gave to [`Ask::context`](crate::Ask::context), or null, as a `T`.
    pub fn context<T: DeserializeOwned>(&self) -> Result<T, Error> {
        context_as(&self.context)
    }
}

/// The models that a runtime's runs can have.
#[derive(Clone)]
pub(crate) struct Models {
    /// For the runs that name none.
    pub(crate) default: Arc<dyn Model>,
    pub(crate) named: IndexMap<String, Arc<dyn Model>>,
    /// Asked for the names that `named` lacks.
    pub(crate) hook: Option<ModelHook>,
}

impl Models {
    pub(crate) fn new(default: Arc<dyn Model>) -> Self {
        Self {
            default,
            named: IndexMap::new(),
            hook: None,
        }
    }

    /// `None` if the host has no such model for this run.
    async fn ask_hook(&self, choice: &ModelChoice) -> Result<Option<Arc<dyn Model>>, ModelError> {
        let Some(hook) = &self.hook else {
            return Ok(None);
        };
        let call = AssertUnwindSafe(async { hook(choice.clone()).await }).catch_unwind();
        let cause = match tokio::time::timeout(HOOK_TIMEOUT, call).await {
            Ok(Ok(Ok(model))) => return Ok(model),
            Ok(Ok(Err(error))) => error.to_string(),
            // The message of a panic could quote a key.
            Ok(Err(_)) => "the host's hook panicked".to_owned(),
            Err(_) => format!("the host's hook gave no answer in {HOOK_TIMEOUT:?}"),
        };
        let name = &choice.name;
        let message = format!("the run's model `{name}` could not be looked up: {cause}");
        Err(ModelError::new(ModelErrorKind::Unavailable, message))
    }

    fn unknown(&self, name: &str) -> Error {
        let name = excerpt(name, 128);
        Error::Input(if self.hook.is_some() {
            format!("there is no model `{name}` for this run")
        } else {
            let hint = suggest(&name, self.named.keys().map(String::as_str));
            format!("there is no model `{name}`; {hint}")
        })
    }
}

/// The model of one run. The hook's answer is kept for as long as the run is at work here, and a
/// failure is not kept.
pub(super) enum RunModel {
    Known(Arc<dyn Model>),
    FromHook(ModelChoice, OnceCell<Arc<dyn Model>>),
}

impl RunModel {
    pub(super) fn new(models: &Models, params: &RunParams) -> Self {
        let Some(name) = &params.model else {
            return Self::Known(models.default.clone());
        };
        if let Some(model) = models.named.get(&**name) {
            return Self::Known(model.clone());
        }
        let choice = ModelChoice {
            name: name.clone(),
            user: params.user.clone(),
            context: params.context.clone(),
        };
        Self::FromHook(choice, OnceCell::new())
    }

    /// The model, unless the hook has yet to give it.
    pub(super) fn known(&self) -> Option<&Arc<dyn Model>> {
        match self {
            Self::Known(model) => Some(model),
            Self::FromHook(_, model) => model.get(),
        }
    }

    /// The model of a run that has begun. Its loss is a failure of the model, so that the run can
    /// be resumed once the host has it again.
    pub(super) async fn get(&self, models: &Models) -> Result<&Arc<dyn Model>, Error> {
        self.get_or(models, |name| {
            let message = format!(
                "the host no longer has the run's model `{name}`; restore it, and resume the run"
            );
            ModelError::new(ModelErrorKind::Auth, message).into()
        })
        .await
    }

    /// Refuses a run that has not begun if the host does not have its model.
    pub(super) async fn check(&self, models: &Models) -> Result<(), Error> {
        self.get_or(models, |name| models.unknown(name)).await?;
        Ok(())
    }

    async fn get_or(
        &self,
        models: &Models,
        missing: impl FnOnce(&str) -> Error,
    ) -> Result<&Arc<dyn Model>, Error> {
        match self {
            Self::Known(model) => Ok(model),
            Self::FromHook(choice, model) => {
                let look_up = async || {
                    let found = models.ask_hook(choice).await?;
                    found.ok_or_else(|| missing(&choice.name))
                };
                // Boxed, or every model call would carry room for it.
                Box::pin(model.get_or_try_init(look_up)).await
            }
        }
    }
}
