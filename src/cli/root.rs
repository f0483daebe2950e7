//! `--root`, and the store's note of it for each thread. Without that note, a write that waited for
//! approval would go to another folder if `approve` were given no `--root`.

use std::path::{Path, PathBuf};

use greenroom::middleware::{Middleware, NextTool};
use greenroom::team::{Code, Team};
use greenroom::{Context, Error, Output, Threads, ToolError, async_trait};
use serde_json::Value;

use super::shell::quote;
use super::store::StoreLocation;

const NAMESPACE: &str = "cli/roots";

#[derive(clap::Args)]
pub(super) struct RootArg {
    /// The folder of the team's files, in place of its [files] root; a thread keeps it
    #[arg(long, value_name = "FOLDER")]
    pub(super) root: Option<PathBuf>,
}

impl RootArg {
    pub(super) fn load(&self, team: &Path) -> Result<Team, Error> {
        let mut code = Code::new();
        if let Some(root) = &self.root {
            code = code.root(root);
        }
        Team::load_with(team, code)
    }

    /// The option as a further command has it.
    pub(super) fn option(&self) -> String {
        let option = |root: &PathBuf| format!(" --root {}", quote(&root.to_string_lossy()));
        self.root.as_ref().map(option).unwrap_or_default()
    }

    /// Takes the thread's root, unless one is given.
    pub(super) async fn recall(
        &mut self,
        store: &StoreLocation,
        thread: &str,
    ) -> Result<(), Error> {
        if self.root.is_some() {
            return Ok(());
        }
        // The command reports a store that cannot be opened, once it has checked the team.
        let Ok(store) = store.open_existing().await else {
            return Ok(());
        };
        let threads = store.threads();
        let Some(root) = threads.memories().get(NAMESPACE, &key(thread)).await? else {
            return Ok(());
        };
        match threads.read(thread).await {
            // The note is of a deleted thread that had this id.
            Err(Error::NotFound(_)) => {
                threads.memories().remove(NAMESPACE, &key(thread)).await?;
            }
            _ => self.root = Some(root),
        }
        Ok(())
    }

    pub(super) async fn remember(&self, threads: &Threads, thread: &str) -> Result<(), Error> {
        match self.absolute() {
            Some(root) => threads.memories().put(NAMESPACE, &key(thread), root).await,
            None => Ok(()),
        }
    }

    pub(super) fn guard(&self) -> RootGuard {
        RootGuard(self.absolute())
    }

    fn absolute(&self) -> Option<PathBuf> {
        let root = self.root.as_ref()?;
        Some(root.canonicalize().unwrap_or_else(|_| root.clone()))
    }
}

/// Gives a fork the root of its original.
pub(super) async fn copy_to_fork(
    threads: &Threads,
    original: &str,
    fork: &str,
) -> Result<(), Error> {
    let root = threads.memories().get(NAMESPACE, &key(original)).await?;
    RootArg { root }.remember(threads, fork).await
}

/// Refuses the file tools and the shell to a thread that has another root than this process.
/// `serve` has one root for all threads, and takes up those that `run` has begun.
pub(super) struct RootGuard(Option<PathBuf>);

#[async_trait]
impl Middleware for RootGuard {
    async fn tool(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        if tool == "shell" || tool.starts_with("files_") {
            let root: Option<PathBuf> = cx.memories().get(NAMESPACE, &key(cx.thread())).await?;
            if root.is_some() && root != self.0 {
                return Err(
                    "Not run: this thread was begun with another --root than this process has."
                        .into(),
                );
            }
        }
        next.run(arguments).await
    }
}

/// A thread's id may be anything, and a key may not.
fn key(thread: &str) -> String {
    use base64::Engine;
    use sha2::Digest;
    base64::prelude::BASE64_STANDARD.encode(sha2::Sha256::digest(thread))
}
