//! The live actors of one runtime. ractor's own registry is shared by the whole process.

use std::sync::Arc;

use dashmap::DashMap;
use ractor::{ActorCell, ActorId};

use crate::Source;

/// The actor of a thread, an agent or an MCP connection, as it was when it was listed.
#[derive(Debug, Clone)]
pub struct LiveActor {
    pub(super) cell: ActorCell,
    pub(super) thread: Arc<str>,
    pub(super) source: Option<Arc<Source>>,
    pub(super) server: Option<Arc<str>>,
    pub(super) restarts: usize,
    pub(super) activity: Activity,
}

/// What a [`LiveActor`] was doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// It reads its records, or reaches its server.
    Starting,
    /// An agent waits for its model.
    Thinking,
    /// An agent waits for tools, subagents or its workflow's code, or a thread for its agents.
    Working,
    /// A thread has nothing to do, or a connection is open.
    Idle,
}

impl LiveActor {
    /// The id of the thread that it works for, which is empty for a connection.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// The server's name, if it is a connection.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// The agent's name, if it is one.
    pub fn agent(&self) -> Option<&str> {
        self.source().map(|source| source.agent.as_str())
    }

    /// The agent's place in its run, if it is one.
    pub fn source(&self) -> Option<&Source> {
        self.source.as_deref()
    }

    /// What it was doing.
    pub fn activity(&self) -> Activity {
        self.activity
    }

    /// How often its supervisor has restarted it.
    pub fn restarts(&self) -> usize {
        self.restarts
    }

    /// Kills it and its children, as a crash would. Its supervisor restarts it from the journal.
    pub fn kill(&self) {
        self.cell.kill();
    }
}

#[derive(Default, Clone)]
pub(super) struct Registry(Arc<DashMap<ActorId, LiveActor>>);

/// Keeps an actor listed.
pub(super) struct Registration(Registry, ActorId, Activity);

impl Registry {
    pub(super) fn list(&self, actor: LiveActor) -> Registration {
        let id = actor.cell.get_id();
        self.0.insert(id, actor);
        Registration(self.clone(), id, Activity::Starting)
    }

    /// The path of the agent that has this invocation.
    pub(super) fn path_of(&self, invocation: &str) -> Option<Vec<String>> {
        self.0.iter().find_map(|actor| {
            actor
                .source()
                .filter(|source| source.invocation == invocation)
                .map(|source| source.path.clone())
        })
    }

    pub(super) fn snapshot(&self) -> Vec<LiveActor> {
        let mut actors: Vec<_> = self.0.iter().map(|entry| entry.value().clone()).collect();
        actors.sort_by_cached_key(|actor| {
            (
                actor.thread.clone(),
                actor.source().map(|source| source.invocation.clone()),
            )
        });
        actors
    }
}

impl Registration {
    pub(super) fn show(&mut self, activity: Activity) {
        if std::mem::replace(&mut self.2, activity) != activity {
            self.0
                .0
                .get_mut(&self.1)
                .into_iter()
                .for_each(|mut actor| actor.activity = activity);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.0.remove(&self.1);
    }
}
