//! Team files: agents written in TOML, and built through the same API as those in Rust.
//!
//! ```no_run
//! # async fn run() -> Result<(), greenroom::Error> {
//! let team = greenroom::team::Team::load("team.toml")?;
//! let runtime = team.builder(greenroom::model::from_env()?)?.start().await?;
//! # Ok(())
//! # }
//! ```

mod build;
mod file;
mod source;

use std::path::Path;

use build::Builder;
use file::TeamFile;
use source::Source;

use crate::agent::Roster;
use crate::model::Catalog;
use crate::{Error, Limits, Model, Runtime, RuntimeBuilder};

/// A team file that has been read and checked.
#[derive(Debug)]
pub struct Team {
    source: Source,
    file: TeamFile,
    mermaid: String,
}

impl Team {
    /// Reads a file of up to 1 MiB. An error shows the file, the line and the nearest valid name.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let unreadable = |fault| Error::Config(format!("cannot read the team file {}: {fault}", path.display()));
        Self::parse(source::read(path).map_err(unreadable)?, path)
    }

    /// Reads `text`, of any size, as if it were the file at `path`, which the paths in it are relative to.
    pub fn parse(text: impl Into<String>, path: impl AsRef<Path>) -> Result<Self, Error> {
        let source = Source::new(path.as_ref().into(), text.into());
        let mut file: TeamFile = source.parse()?;
        file.read_instructions(&source)?;
        let agents = Builder::new(&source, &file, None).agents()?;
        let roster = Roster::new(&agents, &[], &file.limits.to_limits()).map_err(|error| source.error(None, error))?;
        Ok(Self { mermaid: roster.mermaid(), source, file })
    }

    /// The names of its agents, in the order of the file.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        self.file.agents.keys().map(|name| name.get_ref().as_str())
    }

    /// The model that it asks for: its `model`, or else its entry's, if no turn can reach an agent without one.
    pub fn model(&self) -> Option<&str> {
        let own = |name: &str| self.model_of(name);
        let mut receivers = self.file.agents.values().flat_map(|agent| &agent.handoffs);
        let entry = own(self.file.entry()).filter(|_| receivers.all(|name| own(name.get_ref()).is_some()));
        self.file.model.as_ref().map(|spec| spec.get_ref().as_str()).or(entry)
    }

    /// The model that an agent names for itself.
    pub fn model_of(&self, agent: &str) -> Option<&str> {
        self.file.agents.get(agent)?.model.as_ref().map(|spec| spec.get_ref().as_str())
    }

    /// Its limits, for a host that wants to change some.
    pub fn limits(&self) -> Limits {
        self.file.limits.to_limits()
    }

    /// The team as a Mermaid flowchart.
    pub fn mermaid(&self) -> &str {
        &self.mermaid
    }

    /// A runtime with its agents and limits. Agents that name no model use `model`, and the others get theirs from
    /// the environment.
    pub fn builder(&self, model: impl Model) -> Result<RuntimeBuilder, Error> {
        self.builder_with(model, &mut Catalog::from_env())
    }

    /// Like [`builder`](Self::builder), with the agents' own models from `catalog`.
    pub fn builder_with(&self, model: impl Model, catalog: &mut Catalog) -> Result<RuntimeBuilder, Error> {
        let agents = Builder::new(&self.source, &self.file, Some(catalog)).agents()?;
        Ok(Runtime::builder(model).agents(agents).limits(self.limits()))
    }
}
