//! Who may reach which thread. A thread is the user's who was last named on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use serde_json::Value;

use super::Server;
use super::fault::Fault;
use crate::store::{Filter, ThreadInfo};
use crate::util::lock;

/// Who sends a request, as the host's [authentication](Server::authenticate) has found.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(super) name: String,
    pub(super) is_operator: bool,
    pub(super) context: Value,
}

impl Caller {
    /// Reaches only their own threads, approvals and notes, and cannot choose a run's context.
    pub fn user(id: impl Into<String>) -> Self {
        Self { name: id.into(), is_operator: false, context: Value::Null }
    }

    /// Reaches everything, asks in any user's name, decides reserved approvals and kills agents.
    pub fn operator(name: impl Into<String>) -> Self {
        Self { is_operator: true, ..Self::user(name) }
    }

    /// The [context](crate::Ask::context) of the runs that they ask for.
    #[must_use]
    pub fn context(self, context: Value) -> Self {
        Self { context, ..self }
    }

    /// The user that they are confined to, if any.
    pub(super) fn only(&self) -> Option<&str> {
        (!self.is_operator).then_some(&self.name)
    }

    /// Whom they ask for, if they name `user`.
    pub(super) fn acting_for(&self, user: Option<String>) -> Result<Option<String>, Fault> {
        match (self.only(), user) {
            (Some(own), Some(user)) if user != own => Err(Fault::forbidden("only an operator may name another user")),
            (own, user) => Ok(own.map(str::to_owned).or(user)),
        }
    }
}

/// Who is asking on each thread right now. A new thread is nobody's in the store until its first run is committed.
#[derive(Default)]
pub(super) struct Claims(Mutex<HashMap<String, Weak<Option<String>>>>);

/// Keeps other users off a thread.
pub(super) type Claim = Arc<Option<String>>;

impl Server {
    /// Another user's thread is answered for as one that does not exist.
    pub(super) async fn reach(&self, caller: &Caller, thread: &str) -> Result<ThreadInfo, Fault> {
        self.find(caller, thread).await?.ok_or_else(|| Fault::missing("thread", thread))
    }

    /// Like [`reach`](Self::reach), for a thread that may be new.
    pub(super) async fn claim(&self, caller: &Caller, thread: &str) -> Result<(Claim, Option<ThreadInfo>), Fault> {
        let (own, claim) = (caller.only().map(str::to_owned), {
            let mut claims = lock(&self.claims.0);
            if claims.len() == claims.capacity() {
                claims.retain(|_, claim| claim.strong_count() > 0);
            }
            let claim = claims
                .get(thread)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Arc::new(caller.only().map(str::to_owned)));
            claims.insert(thread.into(), Arc::downgrade(&claim));
            claim
        });
        match self.find(caller, thread).await? {
            None if own.is_some() && *claim != own => Err(Fault::missing("thread", thread)),
            info => Ok((claim, info)),
        }
    }

    async fn find(&self, caller: &Caller, thread: &str) -> Result<Option<ThreadInfo>, Fault> {
        match self.runtime.threads().list(&Filter::default().id(thread)).await?.pop() {
            Some(info) if caller.only().is_some_and(|own| info.user.as_deref() != Some(own)) => {
                Err(Fault::missing("thread", thread))
            }
            info => Ok(info),
        }
    }
}
