//! Team files: agents written in TOML, and built through the same API as those in Rust.
//!
//! ```no_run
//! # async fn run() -> Result<(), greenroom::Error> {
//! let team = greenroom::team::Team::load("team.toml")?;
//! let mut catalog = greenroom::model::Catalog::from_env();
//! let model = team.default_model(&mut catalog)?;
//! let runtime = team.builder_with(model, &mut catalog).await?.start().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Reading a format of your own
//!
//! This module uses only the crate's public API, so a host can read another format in the same way.
//! These items help with that:
//!
//! - [`draw_team`] checks and draws agents without starting a runtime.
//! - [`check_schema`](crate::check_schema), [`Schedule::check`], [`Schedule::check_cron`],
//!   [`Spec::parse`](crate::model::Spec::parse) and
//!   [`Server::check`](crate::toolkit::mcp::Server::check) each check one setting, so that an error
//!   can say where the setting came from.
//! - [`Catalog::add_lazily`], with [`Catalog::variable`] and [`Catalog::known_provider`], defines a
//!   provider whose key is needed only if the provider is used.
//! - [`Catalog::check_sources`] and [`Catalog::check_encryption`] apply the rules for providers'
//!   keys to another server.
//! - [`Files::protect`](crate::toolkit::Files::protect) and
//!   [`Skills::protect`](crate::toolkit::Skills::protect) keep tools from the team's own files.
//!   [`Skills::paths_in`](crate::toolkit::Skills::paths_in) and [`Catalog::recordings`] name some
//!   of those files.
//! - [`open_unless_store`](crate::toolkit::open_unless_store) opens a file that the format names.

mod agent_file;
mod build;
mod code;
mod compaction;
mod file;
mod files;
mod imported_agents;
mod imported_servers;
mod imports;
mod key_command;
mod limits;
mod output;
mod policies;
mod providers;
mod remote;
mod schedules;
mod servers;
mod shell;
mod source;
mod tools;
mod variables;
mod warnings;

use std::path::Path;
use std::sync::Arc;

use build::Builder;
pub use code::Code;
use file::TeamFile;
use imports::Imports;
use indexmap::IndexSet;
use serde_json::json;
use tokio::sync::OnceCell;
use toml::Spanned;

use crate::model::Catalog;
use crate::source::Source;
use crate::toolkit::mcp::Connection;
use crate::util::derived_id;
use crate::{Error, Model, Runtime, RuntimeBuilder, Schedule, draw_team};

/// A team file that has been read and checked.
#[derive(Debug)]
pub struct Team {
    source: Source,
    file: TeamFile,
    code: Code,
    mermaid: String,
    imports: Imports,
    uses_notes: bool,
    uses_shell: bool,
    schedules: Vec<Schedule>,
    warnings: Vec<String>,
    connections: OnceCell<Vec<Connection>>,
}

impl Team {
    /// Reads a file of up to 1 MiB. An error shows the file and the line. The
    /// [`warnings`](Self::warnings) are logged.
    ///
    /// No MCP server is started, so the names of their tools are checked only when a runtime is
    /// built.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, Code::new())
    }

    /// Like [`load`](Self::load), for a file that names tools or workflows of `code`.
    pub fn load_with(path: impl AsRef<Path>, code: Code) -> Result<Self, Error> {
        let path = path.as_ref();
        let unreadable = |fault| {
            Error::Config(format!(
                "cannot read the team file {}: {fault}",
                path.display()
            ))
        };
        Self::parse_with(source::read(path).map_err(unreadable)?, path, code)
    }

    /// Reads `text`, of any size, as if it were the file at `path`, which the paths in it are
    /// relative to.
    pub fn parse(text: impl Into<String>, path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::parse_with(text, path, Code::new())
    }

    /// Like [`parse`](Self::parse), for text that names tools or workflows of `code`.
    pub fn parse_with(
        text: impl Into<String>,
        path: impl AsRef<Path>,
        code: Code,
    ) -> Result<Self, Error> {
        let source = Source::new(path.as_ref().into(), text.into());
        let mut file: TeamFile = source.parse()?;
        file.read_instructions(&source)?;
        if let Some(folder) = &code.root {
            file.replace_root(folder)?;
        }
        file.share_root();
        let imports = Imports::add_to(&mut file, &source)?;
        // They are logged now, since what was left out may be why the team cannot be built.
        log(&imports.warnings);
        let mut team = Self {
            source,
            file,
            code,
            mermaid: String::new(),
            imports,
            uses_notes: false,
            uses_shell: false,
            schedules: Vec::new(),
            warnings: Vec::new(),
            connections: OnceCell::new(),
        };
        let built = Builder::new(&team, None, &[]).build()?;
        team.mermaid = draw_team(&built.agents, &team.file.limits.to_limits())
            .map_err(|error| team.source.error(None, error))?;
        let mut warnings =
            IndexSet::<String>::from_iter(warnings::find(&team.file, &team.code, &team.source));
        warnings.extend(built.warnings);
        log(&warnings);
        team.uses_notes = built.uses_notes;
        team.uses_shell = built.uses_shell;
        team.schedules = built.schedules;
        team.warnings.clone_from(&team.imports.warnings);
        team.warnings.extend(warnings);
        Ok(team)
    }

    /// What the file says to no effect, such as an agent that nothing leads to, and what was left
    /// out of the team.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether any agent has the notes toolkit, which needs each run to have a user.
    pub fn uses_notes(&self) -> bool {
        self.uses_notes
    }

    /// Whether it has a `[files]` table, or a root in place of one.
    pub fn has_files(&self) -> bool {
        self.file.files.is_some()
    }

    /// Fails if an agent has the shell and no sandbox works here, as building a runtime does.
    pub async fn check_sandbox(&self) -> Result<(), Error> {
        self.find_sandbox().await.map(drop)
    }

    /// Whether a background task of any agent can start a turn.
    pub fn wakes_on_tasks(&self) -> bool {
        self.file.agents.values().any(|agent| agent.wake_on_tasks)
    }

    /// Its schedules, in the order of the file.
    pub fn schedules(&self) -> &[Schedule] {
        &self.schedules
    }

    /// Starts or reaches its MCP servers, all at once, unless that has been done. `${NAME}` is
    /// filled from `catalog`'s variables.
    pub async fn connect(&self, catalog: &Catalog) -> Result<&[Connection], Error> {
        let connections = self
            .connections
            .get_or_try_init(|| self.connect_all(catalog))
            .await?;
        Ok(connections)
    }

    async fn connect_all(&self, catalog: &Catalog) -> Result<Vec<Connection>, Error> {
        let mut connecting = Vec::new();
        for (name, table) in &self.file.mcp {
            let server = table.server(name, &self.source, Some(catalog))?;
            connecting.push(async move {
                let connection = server.connect().await;
                connection.map_err(|error| self.source.on_line_of(name, error))
            });
        }
        let connections = futures::future::try_join_all(connecting).await?;
        // Building checks the names of the servers' tools, which were not known before.
        Builder::new(self, None, &connections).build()?;
        Ok(connections)
    }

    /// The names of its agents, in the order of the file.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        self.file.agents.keys().map(|name| name.get_ref().as_str())
    }

    /// The model that it asks for: its `model`, or else its entry's, if no turn can reach an agent
    /// without one.
    pub fn model(&self) -> Option<&str> {
        if let Some(spec) = &self.file.model {
            return Some(spec.get_ref());
        }
        let mut receivers = self.file.agents.values().flat_map(|agent| &agent.handoffs);
        if receivers.all(|name| self.model_of(name.get_ref()).is_some()) {
            self.model_of(self.file.entry())
        } else {
            None
        }
    }

    /// The model that an agent names for itself.
    pub fn model_of(&self, agent: &str) -> Option<&str> {
        self.file
            .agents
            .get(agent)?
            .model
            .as_ref()
            .map(|spec| spec.get_ref().as_str())
    }

    /// A hash of the file and of the instructions and agents that it names, which changes when they
    /// do.
    pub fn digest(&self) -> String {
        let agents = self.file.agents.values();
        let texts = agents.map(|agent| {
            let instructions = agent.instructions.as_ref().map(Spanned::get_ref);
            let imported = agent.imported.as_ref().map(|it| &it.instructions);
            json!([instructions.or(imported), agent.description, agent.tools])
        });
        derived_id(&json!([self.source.text(), Vec::from_iter(texts)]))
    }

    /// The team as a Mermaid flowchart.
    pub fn mermaid(&self) -> &str {
        &self.mermaid
    }

    /// Adds its providers, prices and settings for models to `catalog`, as building a runtime does.
    pub fn configure(&self, catalog: &mut Catalog) -> Result<(), Error> {
        self.file.configure(catalog, &self.source)
    }

    /// The model for agents that name none: [`Catalog::default_spec`] of its own, with its
    /// providers and prices.
    pub fn default_model(&self, catalog: &mut Catalog) -> Result<Arc<dyn Model>, Error> {
        self.configure(catalog)?;
        catalog.get(&catalog.default_spec(self.model())?)
    }

    /// A runtime with its agents, policies, limits and schedules, once its MCP servers have
    /// answered. Agents that name no model use `model`. Other models, the embedder and the keys come
    /// from the environment.
    pub async fn builder(&self, model: impl Model) -> Result<RuntimeBuilder, Error> {
        self.builder_with(model, &mut Catalog::from_env()).await
    }

    /// Like [`builder`](Self::builder), with `catalog` in place of the environment.
    pub async fn builder_with(
        &self,
        model: impl Model,
        catalog: &mut Catalog,
    ) -> Result<RuntimeBuilder, Error> {
        self.configure(catalog)?;
        let sandbox = self.find_sandbox().await?;
        let connections = self.connect(catalog).await?;
        let mut agents = Builder::new(self, Some(catalog), connections);
        agents.sandbox = sandbox;
        agents.provider = model.provider();
        let built = agents.build()?;
        let mut builder = Runtime::builder(model)
            .agents(built.agents)
            .limits(self.file.limits.to_limits())
            .compaction(self.file.compaction());
        for (name, model) in built.named_models {
            builder = builder.named_model(name, model);
        }
        for schedule in built.schedules {
            builder = builder.schedule(schedule);
        }
        for policy in built.policies {
            builder = policy.add_to_runtime(builder);
        }
        if self.uses_notes {
            let spec = self.file.notes.embeddings.as_ref();
            if let Some(embedder) = catalog.embedder(spec.map(|spec| spec.get_ref().as_str()))? {
                builder = builder.embedder(embedder);
            }
        }
        Ok(builder)
    }
}

fn log<'a>(warnings: impl IntoIterator<Item = &'a String>) {
    for warning in warnings {
        tracing::warn!(parent: None, "{warning}");
    }
}
