//! A whole team, checked and ready to run.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Agent;
use super::compiled::{AgentsByName, Child, CompiledAgent};
use super::compiler::Compiler;
use super::middleware::{Middleware, Stack};
use super::service::Service;
use super::team_screens::TeamStandIns;
use crate::turn::TaskSpec;
use crate::util::{excerpt, suggest};
use crate::{Error, Limits, Wait};

/// The agents that can own a thread.
pub(crate) struct CompiledTeam {
    pub(crate) entry: Arc<CompiledAgent>,
    pub(super) owners: AgentsByName,
    /// The servers behind the team's tools.
    pub(crate) services: Vec<Arc<dyn Service>>,
    /// The runtime's middleware, which covers every agent.
    middleware: Stack,
    stand_ins: Option<Arc<dyn Middleware>>,
    limits: Limits,
}

impl CompiledTeam {
    /// Checks and compiles a team, whose first agent is the entry. An error names the offender.
    pub(crate) fn new(
        agents: &[Agent],
        middleware: &[Arc<dyn Middleware>],
        limits: &Limits,
    ) -> Result<Self, Error> {
        let stand_ins = TeamStandIns::of(agents);
        let mut compiler = Compiler::new(agents, middleware, stand_ins.clone(), limits);
        let names: Arc<[_]> = agents.iter().map(|agent| agent.0.name.clone()).collect();
        let mut owners = IndexMap::new();
        for agent in agents {
            let compiled = compiler
                .compile_owner(agent, names.clone())
                .map_err(Error::Config)?;
            if owners.insert(agent.0.name.clone(), compiled).is_some() {
                return Err(Error::Config(format!(
                    "two agents are named `{}`",
                    agent.name()
                )));
            }
        }
        let entry = owners
            .values()
            .next()
            .cloned()
            .ok_or_else(|| Error::Config("the team has no agent".into()))?;
        Ok(Self {
            entry,
            owners,
            services: compiler.services,
            middleware: Stack(middleware.into()),
            stand_ins,
            limits: limits.clone(),
        })
    }

    /// Compiles a subagent that `caller` defined during a run, `depth` levels below the owner.
    pub(crate) fn dynamic_agent(
        &self,
        agent: &Agent,
        caller: &CompiledAgent,
        depth: usize,
    ) -> Result<Child, String> {
        if depth > self.limits.depth {
            return Err(format!(
                "the subagent `{}` nests deeper than the limit of {}",
                agent.name(),
                self.limits.depth
            ));
        }
        let mut compiler = Compiler::new(
            &[],
            &self.middleware.0,
            self.stand_ins.clone(),
            &self.limits,
        );
        Ok(compiler
            .compile_dynamic(agent, &caller.agent, depth)?
            .into())
    }

    /// The middleware of the agent at `path`, or the runtime's if the team has none there.
    pub(crate) fn middleware_at(&self, path: &[String]) -> &Stack {
        self.at_path(path)
            .map_or(&self.middleware, |compiled| &compiled.middleware)
    }

    /// The agent that takes a thread with this owner, which is the entry if there is none or it has
    /// left the team.
    pub(crate) fn owner(&self, name: Option<&Arc<str>>) -> &Arc<CompiledAgent> {
        name.and_then(|name| self.owners.get(name))
            .unwrap_or(&self.entry)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Arc<CompiledAgent>> {
        self.owners.get(name)
    }

    /// The agent of a background task. `None` if the team no longer has it.
    pub(crate) fn background(&self, task: &TaskSpec) -> Option<Child> {
        self.named(&task.starter)?.background(&task.tool)
    }

    /// The middleware of all agents from the owner down to the one at `path`, each once. What comes
    /// from outside for that agent passes it, as its task did on the way down.
    pub(crate) fn middleware_along(&self, path: &[String]) -> Stack {
        let stacks = (1..=path.len()).map(|depth| self.middleware_at(&path[..depth]));
        stacks.fold(self.middleware.clone(), Stack::with)
    }

    /// The wait with the real values in it, for whoever resolves it.
    pub(crate) fn revealed(&self, mut wait: Wait) -> Wait {
        if !wait.vault.is_empty() {
            self.middleware_at(&wait.path).reveal_wait(&mut wait);
        }
        wait
    }

    pub(crate) fn check_name(&self, agent: &str) -> Result<(), Error> {
        if self.named(agent).is_some() {
            return Ok(());
        }
        Err(Error::Input(format!(
            "there is no agent `{}`; {}",
            excerpt(agent, 64),
            suggest(agent, self.names())
        )))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.owners.keys().map(|name| &**name)
    }

    pub(crate) fn described(&self) -> impl Iterator<Item = (&str, &str)> {
        self.owners
            .iter()
            .map(|(name, compiled)| (&**name, &*compiled.agent.0.description))
    }

    pub(crate) fn at_path(&self, path: &[String]) -> Option<&Arc<CompiledAgent>> {
        let (owner, below) = path.split_first()?;
        below
            .iter()
            .try_fold(self.owners.get(owner.as_str())?, |compiled, name| {
                compiled.children.get(name.as_str())
            })
    }
}
