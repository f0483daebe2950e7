//! Tools for the files in one folder, which nothing that a model says can lead out of.

mod folder;
mod lines;
mod list;
mod read;
mod search;
mod write;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub(super) use folder::Folder;
pub(super) use read::Read;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::agent::template;
use crate::util::{excerpt, lock};
use crate::{Context, Error, Tool, ToolError};

type Root = Arc<dyn Fn(&Context) -> Result<PathBuf, ToolError> + Send + Sync>;

/// The tools `files_list`, `files_read` and `files_search`, and if asked `files_write` and `files_edit`.
///
/// No path leaves the root, by `..`, by being absolute or by a symbolic link.
///
/// ```
/// use greenroom::toolkit::Files;
///
/// let agent = greenroom::Agent::new("archivist").tools(Files::new("memory/{{user}}")?.writable().tools());
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Clone)]
pub struct Files {
    root: Root,
    writable: bool,
    /// Held by a change, so that two edits of one step do not undo each other.
    changing: Arc<Mutex<()>>,
}

impl Files {
    /// The files under `root`, which may use `{{user}}`, `{{context.KEY}}` and `{{state.KEY}}`. A call fails if such a
    /// value is missing, or could name any folder but one of its own.
    pub fn new(root: impl Into<String>) -> Result<Self, Error> {
        Self::under(PathBuf::new(), root.into())
    }

    /// `base` is never read as a template.
    pub(crate) fn under(base: PathBuf, root: String) -> Result<Self, Error> {
        template::check(&root).map_err(|fault| Error::Config(format!("the root of the files is wrong: {fault}")))?;
        Ok(Self::with_root(move |cx| Ok(base.join(template::fill_with(&root, cx, folder_name)?))))
    }

    /// The files under the folder that `root` gives for each call. It must not trust what it puts into the path.
    pub fn with_root(root: impl Fn(&Context) -> Result<PathBuf, ToolError> + Send + Sync + 'static) -> Self {
        Self { root: Arc::new(root), writable: false, changing: Arc::default() }
    }

    /// Adds the tools that change files. They make the root if it is missing.
    #[must_use]
    pub fn writable(self) -> Self {
        Self { writable: true, ..self }
    }

    /// The tools, to give to an agent.
    pub fn tools(&self) -> Vec<Tool> {
        let mut tools = vec![
            self.tool(
                "files_list",
                "List the files in a folder and below it, with their sizes and dates.",
                false,
                Folder::list,
            )
            .idempotent(),
            self.tool("files_read", "Read a text file, or a range of its lines.", false, Folder::read).idempotent(),
            self.tool("files_search", "Find the lines that hold a text, in any case.", false, Folder::search)
                .idempotent(),
        ];
        if self.writable {
            tools.push(self.tool(
                "files_write",
                "Write a text file, in place of any at that path.",
                true,
                Folder::write,
            ));
            tools.push(self.tool("files_edit", "Replace a passage of a text file.", true, Folder::edit));
        }
        tools
    }

    fn tool<A>(&self, name: &str, about: &str, changes: bool, work: fn(&Folder, A) -> Result<String, String>) -> Tool
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
    {
        let files = self.clone();
        Tool::new(name, about, move |cx: Context, arguments: A| {
            let (root, changing) = ((files.root)(&cx), files.changing.clone());
            async move {
                Folder::visit(root?, changes, move |folder| {
                    let _alone = changes.then(|| lock(&changing));
                    work(folder, arguments)
                })
                .await
            }
        })
    }
}

/// Windows reads a colon as a drive and ignores dots and spaces at the end.
fn folder_name(name: &str, value: serde_json::Value) -> Result<String, String> {
    let value = template::text(template::required(name, value)?);
    if value.contains(['/', '\\'])
        || cfg!(windows) && value.contains(':')
        || value.contains(char::is_control)
        || value.ends_with(['.', ' '])
    {
        return Err(format!(
            "{{{{{name}}}}} is `{}`, which cannot be a folder's name",
            excerpt(&value, 100).escape_debug()
        ));
    }
    Ok(value)
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Files").field("writable", &self.writable).finish_non_exhaustive()
    }
}
