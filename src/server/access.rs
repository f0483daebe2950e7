//! Who may reach which thread. A thread belongs to the first user who is named on it, until it is
//! reassigned.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use serde_json::Value;

use super::Server;
use super::fault::Fault;
use crate::Error;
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
        Self {
            name: id.into(),
            is_operator: false,
            context: Value::Null,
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

    /// The user that they are confined to, if any.
    fn only(&self) -> Option<&str> {
        (!self.is_operator).then_some(&self.name)
    }

    pub(super) fn may_reach(&self, user: Option<&str>) -> bool {
        self.only().is_none_or(|own| user == Some(own))
    }

    /// Whom they ask for, if they name `user`.
    pub(super) fn acting_for(&self, user: Option<String>) -> Result<Option<String>, Fault> {
        match (self.only(), user) {
            (Some(own), Some(user)) if user != own => {
                Err(Fault::forbidden("only an operator may name another user"))
            }
            (own, user) => Ok(own.map(str::to_owned).or(user)),
        }
    }
}

/// Who is asking on each thread right now. A new thread is nobody's in the store until its first
/// run is committed.
#[derive(Default)]
pub(super) struct Claims(Mutex<HashMap<String, Weak<Option<String>>>>);

/// Keeps other users off a thread, and says whom the request is for.
#[derive(Default)]
pub(super) struct Claim {
    pub(super) user: Option<String>,
    _held: Arc<Option<String>>,
}

impl From<ThreadInfo> for Claim {
    fn from(thread: ThreadInfo) -> Self {
        Self {
            user: thread.user,
            ..Self::default()
        }
    }
}

impl Claims {
    /// Gives the user who came first.
    fn hold(&self, thread: &str, user: &Option<String>) -> Arc<Option<String>> {
        let mut claims = lock(&self.0);
        if claims.len() == claims.capacity() {
            claims.retain(|_, claim| claim.strong_count() > 0);
        }
        let held = claims
            .get(thread)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(user.clone()));
        claims.insert(thread.into(), Arc::downgrade(&held));
        held
    }
}

impl Server {
    /// Another user's thread is answered for as one that does not exist.
    pub(super) async fn reach(&self, caller: &Caller, thread: &str) -> Result<ThreadInfo, Fault> {
        self.find(caller, thread)
            .await?
            .ok_or_else(|| Fault::missing("thread", thread))
    }

    /// Like [`reach`](Self::reach), for a thread that may be new.
    pub(super) async fn claim(
        &self,
        caller: &Caller,
        thread: &str,
        user: Option<String>,
    ) -> Result<Claim, Fault> {
        let user = caller.acting_for(user)?;
        let held = self.claims.hold(thread, &user);
        match self.find(caller, thread).await? {
            None if *held != user && caller.is_operator => Err(Error::Busy {
                thread: thread.into(),
            }
            .into()),
            None if *held != user => Err(Fault::missing("thread", thread)),
            known => Ok(Claim {
                user: user.or(known.and_then(|thread| thread.user)),
                _held: held,
            }),
        }
    }

    /// `None` if nobody has such a thread.
    pub(super) async fn find(
        &self,
        caller: &Caller,
        thread: &str,
    ) -> Result<Option<ThreadInfo>, Fault> {
        match self
            .runtime
            .threads()
            .list(&Filter::default().id(thread))
            .await?
            .pop()
        {
            Some(info) if info.id != thread => {
                Err(Error::Config("the store ignores a filter's `id`".into()).into())
            }
            Some(info) if !caller.may_reach(info.user.as_deref()) => {
                Err(Fault::missing("thread", thread))
            }
            info => Ok(info),
        }
    }
}
