//! How to reach one server.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use secrecy::SecretString;
use serde_json::Value;

use super::OAuth;
use crate::agent::template;
use crate::model::ToolSpec;
use crate::util::excerpt;
use crate::{Error, Limits};

pub(super) type QuestionHandler =
    Arc<dyn Fn(String, Value) -> BoxFuture<'static, Option<Value>> + Send + Sync>;

/// The settings of an MCP server. The secrets among them appear in no error and no `Debug` output.
#[derive(Clone)]
#[must_use = "a server does nothing until it is connected"]
pub struct Server {
    pub(super) name: String,
    pub(super) target: Target,
    pub(super) args: Vec<OsString>,
    pub(super) folder: Option<PathBuf>,
    pub(super) env: Vec<(String, SecretString)>,
    pub(super) headers: Vec<(String, SecretString)>,
    pub(super) oauth: Option<OAuth>,
    pub(super) bound: IndexMap<String, Value>,
    pub(super) on_question: Option<QuestionHandler>,
    pub(super) timeout: Option<Duration>,
    pub(super) connect_timeout: Duration,
}

#[derive(Clone)]
pub(super) enum Target {
    Program(PathBuf),
    Url(SecretString),
}

impl Server {
    /// A program that speaks on its standard input and output. It runs in a process group of its
    /// own, and of this process's environment gets only such basics as `PATH`, `HOME` and
    /// `LANG`.
    pub fn stdio(name: impl Into<String>, program: impl Into<PathBuf>) -> Self {
        Self::at(name.into(), Target::Program(program.into()))
    }

    /// A server that speaks Streamable HTTP at `url`. Redirects are not followed.
    pub fn http(name: impl Into<String>, url: impl AsRef<str>) -> Self {
        Self::at(name.into(), Target::Url(url.as_ref().trim().into()))
    }

    fn at(name: String, target: Target) -> Self {
        Self {
            name,
            target,
            args: Vec::new(),
            folder: None,
            env: Vec::new(),
            headers: Vec::new(),
            oauth: None,
            bound: IndexMap::new(),
            on_question: None,
            timeout: None,
            connect_timeout: Duration::from_secs(30),
        }
    }

    /// Adds arguments for the program.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// The folder that the program runs in, and that a relative path to it starts from.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: Some(folder.into()),
            ..self
        }
    }

    /// Adds a variable to the program's environment.
    pub fn env(mut self, name: impl Into<String>, value: impl AsRef<str>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Adds a header to every HTTP request.
    pub fn header(mut self, name: impl Into<String>, value: impl AsRef<str>) -> Self {
        self.headers
            .push((name.into(), value.as_ref().trim().into()));
        self
    }

    /// Signs in when the HTTP server asks for that.
    pub fn oauth(self, oauth: OAuth) -> Self {
        Self {
            oauth: Some(oauth),
            ..self
        }
    }

    /// Fills `argument` in every tool that has it, and hides it from the model. A string may use
    /// `{{user}}`, `{{context.KEY}}` and `{{state.KEY}}`, and a call fails if such a value is
    /// missing.
    pub fn bind(mut self, argument: impl Into<String>, value: impl Into<Value>) -> Self {
        self.bound.insert(argument.into(), value.into());
        self
    }

    /// Answers the server's questions in code. Without this, each is a question of the run, which
    /// waits for a person.
    ///
    /// `answer` gets the server's message and the JSON schema of a form, and gives the filled form
    /// or declines. A field that it leaves out gets its default.
    pub fn on_question<F>(self, answer: impl Fn(String, Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Value>> + Send + 'static,
    {
        Self {
            on_question: Some(Arc::new(move |message, form| answer(message, form).boxed())),
            ..self
        }
    }

    /// How long one call may take before it is cancelled. Default: [as for any
    /// tool](crate::Limits::tool_timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// How long it may take to start, and to list its tools. Default: 30 seconds.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self {
            connect_timeout,
            ..self
        }
    }

    /// Checks the settings as [`connect`](Self::connect) does, without starting or reaching the
    /// server.
    pub fn check(&self) -> Result<(), Error> {
        self.check_settings()
            .map_err(|problem| Error::Config(self.error_text(&problem)))
    }

    /// An error is the end of a sentence about the server.
    fn check_settings(&self) -> Result<(), String> {
        if self.name.len() > 32 || !ToolSpec::is_legal_name(&self.name) {
            return Err(
                "needs a name of 1 to 32 ASCII letters, digits, underscores and hyphens".into(),
            );
        }
        for (argument, value) in &self.bound {
            template::check(value.as_str().unwrap_or_default())
                .map_err(|fault| format!("cannot bind `{argument}`: {fault}"))?;
        }
        match self.target {
            Target::Program(_) if !self.headers.is_empty() || self.oauth.is_some() => {
                Err("is a program, which takes no headers and no OAuth".into())
            }
            Target::Url(_) if !self.args.is_empty() || !self.env.is_empty() => {
                Err("is reached by a URL, which takes no arguments and no environment".into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn call_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Limits::default().tool_timeout)
    }

    /// A sentence with the server as the subject of `predicate`, and without its secrets.
    pub(super) fn error_text(&self, predicate: &str) -> String {
        // Scrub before cutting, or the cut could leave half a secret.
        let predicate = self
            .scrub(predicate)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        format!(
            "the MCP server `{}` {}",
            self.name.escape_debug(),
            excerpt(&predicate, 1000)
        )
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
