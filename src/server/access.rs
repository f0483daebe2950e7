//! Who may access which thread. A thread belongs to the first user who is named on it, until it is
//! reassigned.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use axum::http::StatusCode;
use serde_json::Value;

use super::Server;
use super::error::ApiError;
use crate::store::{Filter, ThreadInfo};
use crate::util::{excerpt, list, lock};
use crate::{Ask, Budget, Decide, Error};

/// Who sends a request, as the host's [authentication](Server::authenticate) has found.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(super) name: String,
    pub(super) is_operator: bool,
    pub(super) context: Value,
    /// `None` if they may name any model of the runtime.
    models: Option<Vec<String>>,
    budget: Budget,
}

impl Caller {
    /// Reaches only their own threads, approvals and notes, and cannot choose a run's context.
    pub fn user(id: impl Into<String>) -> Self {
        Self {
            name: id.into(),
            is_operator: false,
            context: Value::Null,
            models: None,
            budget: Budget::default(),
        }
    }

    /// Reaches everything, asks in any user's name, decides reserved approvals and kills agents.
    pub fn operator(name: impl Into<String>) -> Self {
        Self {
            is_operator: true,
            ..Self::user(name)
        }
    }

    /// The [context](crate::Ask::context) of the runs that they ask for.
    #[must_use]
    pub fn context(self, context: Value) -> Self {
        Self { context, ..self }
    }

    /// The only [models](crate::Ask::model) that they may name. A run of theirs that names none
    /// gets the first, and with an empty list they can begin no run.
    /// Default: they may name any that the runtime has for them.
    #[must_use]
    pub fn models(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            models: Some(names.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// The [budget](crate::Ask::budget) of each run that they ask for. A request can only lower it.
    #[must_use]
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Gives an ask their budget, and the model that their request names or else their first.
    pub(super) fn apply_to(&self, ask: Ask, model: Option<&str>) -> Result<Ask, ApiError> {
        if let Some(name) = model.filter(|name| !self.may_name(name)) {
            let allowed = self.models.iter().flatten().map(String::as_str);
            return Err(ApiError::forbidden(format!(
                "you may not use the model `{}`; yours are: {}",
                excerpt(name, 128),
                list(allowed)
            )));
        }
        let first = self.models.iter().flatten().next().map(String::as_str);
        let ask = ask.budget(self.budget);
        match model.or(first) {
            Some(name) => Ok(ask.model(name)),
            None if self.models.is_some() => Err(ApiError::forbidden("you may not use any model")),
            None => Ok(ask),
        }
    }

    /// Gives a decision or an answer their name.
    pub(super) fn sign(&self, decision: Decide) -> Decide {
        if self.is_operator {
            decision.by_operator(&self.name)
        } else {
            decision.by(&self.name)
        }
    }

    /// Gives an ask their context, budget and model, and the user that it is for.
    pub(super) fn ask_for(&self, user: Option<&str>, mut ask: Ask) -> Result<Ask, ApiError> {
        if let Some(user) = user {
            ask = ask.user(user);
        }
        self.apply_to(ask.context(&self.context), None)
    }

    pub(super) fn may_name(&self, model: &str) -> bool {
        self.models
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| name == model))
    }

    /// Refuses anyone but an operator, who alone may do `action`.
    pub(super) fn require_operator(&self, action: &str) -> Result<(), ApiError> {
        if self.is_operator {
            Ok(())
        } else {
            Err(ApiError::forbidden(format!(
                "only an operator may {action}"
            )))
        }
    }

    /// Whether they may access what belongs to `user`.
    pub(super) fn may_access(&self, user: Option<&str>) -> bool {
        self.is_operator || user == Some(&self.name)
    }

    /// The user that a request is for, given the one that it names.
    pub(super) fn acting_for(&self, user: Option<String>) -> Result<Option<String>, ApiError> {
        if self.is_operator {
            Ok(user)
        } else if user.is_none_or(|user| user == self.name) {
            Ok(Some(self.name.clone()))
        } else {
            Err(ApiError::forbidden(
                "only an operator may name another user",
            ))
        }
    }
}

/// The user who is asking on each thread right now. The store cannot say whose a new thread is
/// until its first run is committed.
#[derive(Default)]
pub(super) struct Reservations(Mutex<HashMap<String, Weak<Option<String>>>>);

/// Keeps other users off a new thread until it is dropped.
pub(super) struct Reservation {
    /// The user that the request is for.
    pub(super) user: Option<String>,
    _entry: Option<Arc<Option<String>>>,
}

impl Reservation {
    /// A thread that is in the store has its user already, so nothing is held.
    pub(super) fn of_stored(thread: ThreadInfo) -> Self {
        Self {
            user: thread.user,
            _entry: None,
        }
    }
}

impl Reservations {
    /// The user who reserved `thread` first. The entry lasts while any such pointer does.
    fn reserve(&self, thread: &str, user: &Option<String>) -> Arc<Option<String>> {
        let mut entries = lock(&self.0);
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.strong_count() > 0);
        }
        let first_user = entries
            .get(thread)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(user.clone()));
        entries.insert(thread.into(), Arc::downgrade(&first_user));
        first_user
    }
}

impl Server {
    /// `None` if there is no such thread. Another user's thread is an error that says the same.
    pub(super) async fn find_thread(
        &self,
        caller: &Caller,
        thread: &str,
    ) -> Result<Option<ThreadInfo>, ApiError> {
        // No id has a control character, and PostgreSQL refuses a NUL.
        if thread.contains(char::is_control) {
            return Ok(None);
        }
        let filter = Filter::default().id(thread);
        let Some(info) = self.runtime.threads().list(&filter).await?.pop() else {
            return Ok(None);
        };
        if info.id != thread {
            return Err(Error::Config("the store ignores a filter's `id`".into()).into());
        }
        if !caller.may_access(info.user.as_deref()) {
            return Err(ApiError::not_found("thread", thread));
        }
        Ok(Some(info))
    }

    /// Fails unless the thread exists and `caller` may access it.
    pub(super) async fn require_thread(
        &self,
        caller: &Caller,
        thread: &str,
    ) -> Result<ThreadInfo, ApiError> {
        let found = self.find_thread(caller, thread).await?;
        found.ok_or_else(|| ApiError::not_found("thread", thread))
    }

    /// Fails unless `caller` may ask for `user` on a thread, which may be new.
    pub(super) async fn reserve(
        &self,
        caller: &Caller,
        thread: &str,
        user: Option<String>,
    ) -> Result<Reservation, ApiError> {
        let user = caller.acting_for(user)?;
        let first_user = self.reservations.reserve(thread, &user);
        let stored = self.find_thread(caller, thread).await?;
        if stored.is_none() && matches!(thread, "." | "..") {
            return Err(ApiError::input(
                "a thread's id cannot be `.` or `..`, which browsers drop from a path",
            ));
        }
        let is_scheduled =
            !caller.is_operator && self.runtime.schedules().reserves(thread, &caller.name);
        if stored.is_none() && (*first_user != user || is_scheduled) {
            return Err(if caller.is_operator {
                let message = format!("thread `{thread}` is busy with another run");
                ApiError::new(StatusCode::CONFLICT, "busy", message)
            } else {
                ApiError::not_found("thread", thread)
            });
        }
        Ok(Reservation {
            user: user.or(stored.and_then(|info| info.user)),
            _entry: Some(first_user),
        })
    }
}
