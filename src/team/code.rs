//! What a host adds to a team file.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::toolkit::Sandbox;
use crate::{Agent, Flow, IntoOutput, Tool, ToolError};

type Workflow = Arc<dyn Fn(&str) -> Agent + Send + Sync>;

/// What a host adds to a team file: tools and workflows for it to name, a sandbox, or another root.
///
/// ```
/// use greenroom::team::{Code, Team};
/// use greenroom::{Flow, Tool, ToolError};
///
/// let code = Code::new()
///     .tool(Tool::new("dice", "Roll a die.", || async { Ok::<_, ToolError>(4) }))
///     .workflow("twice", |flow: Flow| async move {
///         let first = flow.ask("player", flow.input()).await?;
///         Ok(flow.ask("player", first).await?)
///     });
/// let file = r#"
///     agents.game = { workflow = "twice", subagents = ["player"] }
///     agents.player = { tools = ["dice"] }
/// "#;
/// let team = Team::parse_with(file, "team.toml", code)?;
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Code {
    pub(super) tools: IndexMap<String, Tool>,
    pub(super) workflows: IndexMap<String, Workflow>,
    pub(super) sandbox: Option<Arc<dyn Sandbox>>,
    pub(super) root: Option<PathBuf>,
}

impl Code {
    /// No tools and no workflows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool, which an agent gets by having its name among its `tools`. It replaces one of
    /// the same name.
    #[must_use]
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.insert(tool.name().into(), tool);
        self
    }

    /// Runs the team's `shell` in `sandbox`, whatever the file says.
    #[must_use]
    pub fn sandbox(mut self, sandbox: impl Sandbox) -> Self {
        self.sandbox = Some(Arc::new(sandbox));
        self
    }

    /// Puts `folder` in the place of the `root` in the file's `[files]`. A relative path starts at
    /// the current folder, and nothing is filled in.
    #[must_use]
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.root = Some(folder.into());
        self
    }

    /// Adds the code of a [workflow](Agent::workflow), which drives each agent that has `workflow =
    /// "NAME"`.
    #[must_use]
    pub fn workflow<F, O>(
        mut self,
        name: impl Into<String>,
        workflow: impl Fn(Flow) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoOutput,
    {
        let workflow = Arc::new(workflow);
        let agent = move |agent: &str| {
            let workflow = workflow.clone();
            Agent::workflow(agent, move |flow| workflow(flow))
        };
        self.workflows.insert(name.into(), Arc::new(agent));
        self
    }
}

impl std::fmt::Debug for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Code")
            .field("tools", &self.tools.keys())
            .field("workflows", &self.workflows.keys())
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}
