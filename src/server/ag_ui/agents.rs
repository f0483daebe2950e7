//! The agents that a stream has met, and what the client has been told of each.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::Source;

/// By their invocations, each after its caller.
#[derive(Default)]
pub(super) struct Agents(IndexMap<String, Agent>);

/// An agent's place among the [`Agents`].
pub(super) type Index = usize;

pub(super) struct Agent {
    pub(super) source: Arc<Source>,
    /// Its caller, unless that is the thread's owner.
    pub(super) parent: Option<Index>,
    /// Those that end with it.
    pub(super) children: Vec<Index>,
    pub(super) reply: Reply,
    /// The last that it has said.
    pub(super) answer: String,
    /// Its `subagentRunId`, once the client knows of it.
    pub(super) run: Option<String>,
    /// Whether the client takes it to be at work.
    pub(super) is_open: bool,
    /// How often it has been announced. An id cannot be used again once it has ended.
    pub(super) runs: usize,
}

/// The text and the calls of one reply are one message.
#[derive(Default)]
pub(super) struct Reply {
    /// It is made of the position of the event before the reply, so it is the same in every stream.
    pub(super) id: String,
    pub(super) is_writing: bool,
    pub(super) is_reasoning: bool,
    /// Whether the client has text of it that a crash would void.
    pub(super) is_tentative: bool,
}

impl Agents {
    /// `first_reply` gives the id of its next reply, if it is new.
    pub(super) fn enter(
        &mut self,
        source: &Arc<Source>,
        first_reply: impl FnOnce() -> String,
    ) -> Index {
        if let Some(index) = self.find(&source.invocation) {
            return index;
        }
        let index = self.0.len();
        let caller = source
            .parent
            .as_deref()
            .and_then(|parent| self.find(parent));
        // A background task outlives the agent that has started it.
        if let Some(caller) = caller
            && source.parent_call.as_ref() == Some(&source.invocation)
        {
            self[caller].children.push(index);
        }
        let agent = Agent {
            source: source.clone(),
            parent: caller.filter(|&caller| self[caller].is_subagent()),
            children: Vec::new(),
            reply: Reply {
                id: first_reply(),
                ..Reply::default()
            },
            answer: String::new(),
            run: None,
            is_open: false,
            runs: 0,
        };
        self.0.insert(source.invocation.clone(), agent);
        index
    }

    pub(super) fn find(&self, invocation: &str) -> Option<Index> {
        self.0.get_index_of(invocation)
    }

    /// All of them, each before its caller.
    pub(super) fn deepest_first(&self) -> impl Iterator<Item = Index> + use<> {
        (0..self.0.len()).rev()
    }

    /// Those that end with `root`, each before its caller, and then `root`.
    pub(super) fn subtree(&self, root: Index) -> Vec<Index> {
        let mut found = vec![root];
        let mut visited = 0;
        while let Some(&next) = found.get(visited) {
            found.extend(&self[next].children);
            visited += 1;
        }
        found.reverse();
        found
    }
}

impl Agent {
    pub(super) fn is_subagent(&self) -> bool {
        self.source.parent.is_some()
    }
}

impl std::ops::Index<Index> for Agents {
    type Output = Agent;

    fn index(&self, index: Index) -> &Agent {
        &self.0[index]
    }
}

impl std::ops::IndexMut<Index> for Agents {
    fn index_mut(&mut self, index: Index) -> &mut Agent {
        &mut self.0[index]
    }
}
