//! Code that wraps an agent's turn, its model calls and its tool calls.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

pub use super::screen::{Boundary, Screen};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;

use super::tool::{Function, Placeholders};
use super::{Context, Output, Summarize, ToolError};
use crate::model::{Reply, Request};
use crate::turn::Ending;
use crate::util::panic_text;
use crate::{Error, Model, ModelError, StopReason};

/// Hooks for one agent, or for every agent of a runtime. The first one added is the outermost.
///
/// Hooks run when the work is done, never when it is replayed. What they [set](Context::set) is
/// committed with that work. A subagent's call is a turn of its own, so it passes the run hooks
/// rather than [`tool`](Self::tool).
///
/// ```
/// use greenroom::middleware::{Halt, Middleware};
/// use greenroom::{Context, async_trait};
///
/// struct NoPoetry;
///
/// #[async_trait]
/// impl Middleware for NoPoetry {
///     async fn before_run(&self, _cx: &Context, prompt: String) -> Result<String, Halt> {
///         if prompt.contains("poem") {
///             return Err(Halt::stop("no_poetry", "I only do prose."));
///         }
///         Ok(prompt)
///     }
/// }
/// ```
#[async_trait]
#[allow(unused_variables)]
pub trait Middleware: Send + Sync + 'static {
    /// Sees a prompt, or a subagent's task, before anything of the turn is stored.
    async fn before_run(&self, cx: &Context, prompt: String) -> Result<String, Halt> {
        Ok(prompt)
    }

    /// Sees an answer before it is stored.
    async fn after_run(&self, cx: &Context, answer: String) -> Result<String, Halt> {
        Ok(answer)
    }

    /// Wraps every model call: the agent's own, and each
    /// [consultation](Context::is_consultation) that is made for it, as by a judge or a
    /// summarizer. A tool that it takes out of the request is refused if the model calls it anyway.
    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        next.run(request).await
    }

    /// Wraps the call of a tool function, after its arguments were checked and approved. To
    /// end the turn, fail with a [`Halt`].
    ///
    /// It also wraps what comes from outside as a call's result: a signal, and the result of a
    /// [deferred](Context::defer) call, which so passes it twice. [`Context::is_received_result`]
    /// tells the two apart. A script passes it only as such a result, once it has run, and each of
    /// the script's calls passes it as usual.
    async fn tool(
        &self,
        cx: &Context,
        tool: &str,
        arguments: Value,
        next: NextTool<'_>,
    ) -> Result<Output, ToolError> {
        next.run(arguments).await
    }

    /// A filter for the streamed text of one model call. It changes events, not the conversation.
    /// What it gives is kept for later readers, after the screens.
    fn text_filter(&self, cx: &Context) -> Option<Box<dyn TextFilter>> {
        None
    }

    /// Whether text may go out while the model writes it. If not, each reply's goes out whole when
    /// it has passed every hook, and never if one halts.
    fn streams(&self) -> bool {
        true
    }

    /// Whether the messages of [progress](Context::progress) may go out, which pass the screens but
    /// no hook. If not, only their numbers do.
    fn shows_progress(&self) -> bool {
        self.streams()
    }

    /// Its screen, if it keeps data out of the thread.
    fn screen(&self) -> Option<&dyn Screen> {
        None
    }

    /// Its settings for the agent's summaries, if it has any. The innermost are used.
    fn summaries(&self) -> Option<&Summarize> {
        None
    }
}

/// Rewrites streamed text. It may hold some back until it has seen enough.
pub trait TextFilter: Send {
    /// Takes the next piece, and gives what may go out now.
    fn push(&mut self, text: &str) -> String;

    /// Gives what it held back, at the end of the reply.
    fn finish(&mut self) -> String {
        String::new()
    }
}

/// Ends an agent's turn. `?` makes one that fails it from an [`Error`] or a [`ModelError`].
#[derive(Debug, Clone, PartialEq)]
pub struct Halt(pub(crate) Box<Ending>);

impl Halt {
    /// Stops the turn in the name of `guardrail`, with `text` in place of an answer.
    pub fn stop(guardrail: impl Into<String>, text: impl Into<String>) -> Self {
        let reason = StopReason::Guardrail {
            name: guardrail.into(),
        };
        Self(Box::new(Ending::Stopped {
            reason,
            text: Some(text.into()),
        }))
    }

    /// The model's error, if that is what it is.
    pub fn model_error(&self) -> Option<&ModelError> {
        match &*self.0 {
            Ending::Failed(Error::Model(error)) => Some(error),
            _ => None,
        }
    }
}

impl std::fmt::Display for Halt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.refusal().text)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self(Box::new(Ending::Failed(error)))
    }
}

impl From<ModelError> for Halt {
    fn from(error: ModelError) -> Self {
        Error::Model(error).into()
    }
}

/// The runtime's end of a model call, where it is budgeted, streamed and counted.
pub(crate) trait Caller: Sync {
    fn call<'a>(
        &'a self,
        model: &'a dyn Model,
        request: Request,
    ) -> BoxFuture<'a, Result<Reply, Halt>>;
}

/// The rest of a model call. It can be run more than once, and each time counts as a call.
#[derive(Clone, Copy)]
pub struct NextModel<'a> {
    cx: &'a Context,
    stack: &'a Stack,
    /// The index in `stack` of the first hook that has not run.
    first: usize,
    model: &'a dyn Model,
    caller: &'a dyn Caller,
}

impl<'a> NextModel<'a> {
    /// The model that the call goes to, unless a later hook chooses another.
    pub fn model(&self) -> &'a dyn Model {
        self.model
    }

    /// Sends the call to another model.
    #[must_use]
    pub fn with_model(self, model: &'a dyn Model) -> Self {
        Self { model, ..self }
    }

    /// Runs the remaining middleware and the model.
    pub async fn run(self, request: Request) -> Result<Reply, Halt> {
        let skipped = self.cx.hooks.skipped();
        match (self.first..self.stack.0.len()).find(|index| !skipped.contains(index)) {
            Some(index) => {
                let next = Self {
                    first: index + 1,
                    ..self
                };
                self.stack.0[index]
                    .model(&self.cx.for_hook(index), request, next)
                    .await
            }
            None => self.caller.call(self.model, request).await,
        }
    }
}

/// The rest of a tool call.
#[derive(Clone, Copy)]
pub struct NextTool<'a> {
    cx: &'a Context,
    stack: &'a Stack,
    rest: &'a [Arc<dyn Middleware>],
    tool: &'a str,
    function: &'a Function,
    placeholders: Placeholders,
}

impl NextTool<'_> {
    /// Runs the remaining middleware and the tool.
    pub async fn run(self, mut arguments: Value) -> Result<Output, ToolError> {
        if let Some((first, rest)) = self.rest.split_first() {
            return first
                .tool(self.cx, self.tool, arguments, Self { rest, ..self })
                .await;
        }
        if self.placeholders == Placeholders::Reveal {
            arguments = self
                .stack
                .reveal(&self.cx.thread_state(), &arguments)?
                .unwrap_or(arguments);
        }
        // Caught here, so that the screens see what a panic says.
        let output = AssertUnwindSafe(async { (self.function)(self.cx.clone(), arguments).await })
            .catch_unwind()
            .await;
        let output = output.unwrap_or_else(|panic| {
            Err(format!("The tool panicked: {}", panic_text(panic)).into())
        });
        self.stack.screen_output(self.cx, output)
    }
}

impl std::fmt::Debug for NextModel<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NextModel")
            .field(&self.model.name())
            .finish()
    }
}

impl std::fmt::Debug for NextTool<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NextTool").field(&self.tool).finish()
    }
}

/// The middleware of one agent, outermost first.
#[derive(Clone, Default)]
pub(crate) struct Stack(pub(crate) Vec<Arc<dyn Middleware>>);

impl Stack {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds those of `inner` that it lacks.
    pub(crate) fn with(mut self, inner: &Self) -> Self {
        for middleware in &inner.0 {
            if !self.0.iter().any(|other| Arc::ptr_eq(other, middleware)) {
                self.0.push(middleware.clone());
            }
        }
        self
    }

    pub(crate) async fn before_run(
        &self,
        cx: &Context,
        mut prompt: String,
    ) -> Result<String, Halt> {
        self.screen(cx, Boundary::Prompts, &mut prompt)?;
        for middleware in &self.0 {
            prompt = middleware.before_run(cx, prompt).await?;
        }
        Ok(prompt)
    }

    pub(crate) async fn after_run(&self, cx: &Context, mut answer: String) -> Result<String, Halt> {
        self.screen(cx, Boundary::Replies, &mut answer)?;
        for middleware in self.0.iter().rev() {
            answer = middleware.after_run(cx, answer).await?;
        }
        Ok(answer)
    }

    pub(crate) fn model<'a>(
        &'a self,
        cx: &'a Context,
        model: &'a dyn Model,
        caller: &'a dyn Caller,
    ) -> NextModel<'a> {
        NextModel {
            cx,
            stack: self,
            first: 0,
            model,
            caller,
        }
    }

    pub(super) fn tool<'a>(
        &'a self,
        cx: &'a Context,
        tool: &'a str,
        function: &'a Function,
        placeholders: Placeholders,
    ) -> NextTool<'a> {
        NextTool {
            cx,
            stack: self,
            rest: &self.0,
            tool,
            function,
            placeholders,
        }
    }

    pub(crate) fn summaries(&self) -> Option<&Summarize> {
        let mut innermost_first = self.0.iter().rev();
        innermost_first.find_map(|middleware| middleware.summaries())
    }

    pub(crate) fn streams(&self) -> bool {
        self.0.iter().all(|middleware| middleware.streams())
    }

    pub(super) fn shows_progress(&self) -> bool {
        self.0.iter().all(|middleware| middleware.shows_progress())
    }

    /// In the order in which text passes them.
    pub(crate) fn text_filters(&self, cx: &Context) -> Vec<Box<dyn TextFilter>> {
        self.0
            .iter()
            .rev()
            .filter_map(|middleware| middleware.text_filter(cx))
            .collect()
    }
}
