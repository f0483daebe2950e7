//! Tools for the files in one folder, which nothing that a model says can lead out of.

mod folder;
mod guard;
mod lines;
mod list;
mod read;
mod root;
mod search;
mod secrets;
#[cfg(feature = "shell")]
mod survey;
mod walk;
mod write;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub(super) use folder::Folder;
pub(super) use guard::{Access, Protection};
pub(super) use read::Read;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
#[cfg(feature = "shell")]
pub(super) use survey::{KeylessFiles, Survey};

use crate::agent::template;
use crate::util::{excerpt, list, lock};
use crate::{Context, Error, Tool};

/// The tools `files_list`, `files_read` and `files_search`, and if asked `files_write` and
/// `files_edit`.
///
/// No path leaves the root, by `..`, by being absolute or by a symbolic link. No tool reaches a
/// store, and none reaches `.env`, `.git`, a private key or a usual file of credentials unless you
/// [`allow`](Self::allow) it.
///
/// ```
/// use greenroom::toolkit::Files;
///
/// let files = Files::new("memory/{{user}}")?.writable();
/// let agent = greenroom::Agent::new("archivist").tools(files.tools());
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Clone)]
pub struct Files {
    base: PathBuf,
    /// A template of the path from `base` to the root.
    root: String,
    writable: bool,
    protection: Protection,
    /// Locked during each change, so that two edits of one step do not undo each other.
    write_lock: Arc<Mutex<()>>,
}

impl Files {
    /// The files under `root`, which may use `{{user}}`, `{{context.KEY}}` and `{{state.KEY}}`. A
    /// call fails if such a value is missing, or could name any folder but one of its own.
    pub fn new(root: impl Into<String>) -> Result<Self, Error> {
        Self::under(PathBuf::new(), root)
    }

    /// Like [`new`](Self::new), with a relative `root` that starts at `base`. Nothing is filled in
    /// in `base`, so it may be any path.
    pub fn under(base: impl Into<PathBuf>, root: impl Into<String>) -> Result<Self, Error> {
        let base = base.into();
        let root = root.into();
        template::check(&root)
            .map_err(|fault| Error::Config(format!("the root of the files is wrong: {fault}")))?;
        Ok(Self {
            base,
            root,
            writable: false,
            protection: Protection::default(),
            write_lock: Arc::default(),
        })
    }

    /// Adds the tools that change files. They make the root if it is missing.
    #[must_use]
    pub fn writable(self) -> Self {
        Self {
            writable: true,
            ..self
        }
    }

    /// Lifts the protection of the files that match `patterns`, which are written as in a
    /// `.gitignore` at the root. A store stays out of reach.
    ///
    /// ```
    /// let files = greenroom::toolkit::Files::new(".")?.allow([".env.example", "tests/**/*.pem"])?;
    /// # Ok::<(), greenroom::Error>(())
    /// ```
    pub fn allow(
        mut self,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Error> {
        for pattern in patterns {
            let pattern = pattern.as_ref();
            let wrong =
                |fault| Error::Config(format!("cannot allow `{}`: {fault}", excerpt(pattern, 200)));
            self.protection.allow(pattern).map_err(wrong)?;
        }
        Ok(self)
    }

    /// Puts more files and folders out of reach, such as the host's settings. A relative path
    /// starts at the current folder, not at the root.
    #[must_use]
    pub fn protect(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.protection
            .hidden
            .extend(paths.into_iter().map(Into::into));
        self
    }

    /// Like [`protect`](Self::protect), for files and folders that may be read but not changed,
    /// such as skills.
    #[must_use]
    pub fn protect_from_changes(
        mut self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        self.protection
            .read_only
            .extend(paths.into_iter().map(Into::into));
        self
    }

    /// The tools, to give to an agent.
    pub fn tools(&self) -> Vec<Tool> {
        let mut tools = vec![
            self.make_tool(
                "files_list",
                "List the files in a folder and below it, with their sizes and dates.",
                Access::Read,
                Folder::list,
            )
            .idempotent(),
            self.make_tool(
                "files_read",
                "Read a text file, or a range of its lines.",
                Access::Read,
                Folder::read,
            )
            .idempotent(),
            self.make_tool(
                "files_search",
                "Find the lines that hold a text, in any case.",
                Access::Read,
                Folder::search,
            )
            .idempotent(),
        ];
        if self.writable {
            tools.push(self.make_tool(
                "files_write",
                "Write a text file, in place of any at that path.",
                Access::Write,
                Folder::write,
            ));
            tools.push(self.make_tool(
                "files_edit",
                "Replace a passage of a text file.",
                Access::Write,
                Folder::edit,
            ));
        }
        tools
    }

    /// One of the [tools](Self::tools), such as `files_read`.
    pub fn tool(&self, name: &str) -> Result<Tool, Error> {
        let tools = self.tools();
        let found = tools.iter().find(|tool| tool.name() == name);
        found.cloned().ok_or_else(|| {
            let names = list(tools.iter().map(Tool::name));
            Error::Config(format!("these files have no tool `{name}`, only {names}"))
        })
    }

    pub(super) fn root(&self, cx: &Context) -> Result<PathBuf, String> {
        root::fill(&self.base, &self.root, cx)
    }

    #[cfg(feature = "shell")]
    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    #[cfg(feature = "shell")]
    pub(super) fn protection(&self) -> &Protection {
        &self.protection
    }

    fn make_tool<A>(
        &self,
        name: &str,
        about: &str,
        access: Access,
        work: fn(&Folder, A) -> Result<String, String>,
    ) -> Tool
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
    {
        let files = self.clone();
        Tool::new(name, about, move |cx: Context, arguments: A| {
            let root = files.root(&cx);
            let Self {
                protection,
                write_lock,
                ..
            } = files.clone();
            async move {
                Folder::run(root?, protection, access, move |folder| {
                    let _guard = match access {
                        Access::Write => Some(lock(&write_lock)),
                        Access::Read => None,
                    };
                    work(folder, arguments)
                })
                .await
            }
        })
    }
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Files")
            .field("writable", &self.writable)
            .finish_non_exhaustive()
    }
}
