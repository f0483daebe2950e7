//! The models that a run can ask for by name.

use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};

use super::builder::RuntimeBuilder;
use super::runtime::Runtime;
use crate::{Model, ModelChoice, ToolError};

impl RuntimeBuilder {
    /// The model that it was begun with.
    pub fn default_model(&self) -> Arc<dyn Model> {
        self.models.default.clone()
    }

    /// Adds a model that any run can [ask for](crate::Ask::model) by `name`.
    pub fn named_model(mut self, name: impl Into<String>, model: impl Model) -> Self {
        self.models.named.insert(name.into(), Arc::new(model));
        self
    }

    /// Calls `hook` for the [model of a run](crate::Ask::model) whose name is that of no
    /// [named model](Self::named_model). It sees the run's user and context, so each tenant can
    /// have their own key. `None` means that this run cannot have such a model.
    ///
    /// It is called before a run is stored, and again whenever the run is taken up, on any node.
    /// So keep the models that it makes, which also lets runs share their connections and rate
    /// limits. It has a minute. The text of its error is stored, and must hold no secret.
    pub fn resolve_models<M, F>(
        mut self,
        hook: impl Fn(ModelChoice) -> F + Send + Sync + 'static,
    ) -> Self
    where
        M: Model,
        F: Future<Output = Result<Option<M>, ToolError>> + Send + 'static,
    {
        let share = |model: M| -> Arc<dyn Model> { Arc::new(model) };
        self.models.hook = Some(Arc::new(move |choice| {
            hook(choice).map_ok(move |model| model.map(share)).boxed()
        }));
        self
    }
}

impl Runtime {
    /// The names of its [named models](RuntimeBuilder::named_model).
    pub fn named_models(&self) -> impl Iterator<Item = &str> {
        let models = &self.handle.context.services.models;
        models.named.keys().map(String::as_str)
    }
}
