//! The tool `script`, with which a model writes a workflow over its own tools.
//!
//! A call of it starts a subagent named `script`, whose task is the code. That agent has the tools,
//! subagents and middleware of its caller, so its calls are journaled, limited, screened and
//! replayed as any workflow's are. `turn/script.rs` has the machine's side.
//!
//! | file | job |
//! | --- | --- |
//! | `caller.rs` | makes the script's agent from its caller |
//! | `driver.rs` | the workflow, between the journal and the engine |
//! | `engine_thread.rs` | the engine's thread, and its limit on time |
//! | `engine.rs`, `prelude.js` | QuickJS, and what a script finds in it |

mod caller;
#[cfg(feature = "script")]
mod driver;
#[cfg(feature = "script")]
mod engine;
#[cfg(feature = "script")]
mod engine_thread;

use std::time::Duration;

pub(super) use caller::Script;
use futures::future::BoxFuture;

use super::{Flow, ToolError};

/// The name of the tool, and of the agent that serves a call of it.
pub(super) const NAME: &str = "script";

/// Runs the flow's input with the tools of these names, and for at most that computing time.
pub(super) type Interpreter =
    for<'a> fn(&'a Flow, Vec<String>, Option<Duration>) -> BoxFuture<'a, Result<String, ToolError>>;

#[cfg(feature = "script")]
impl super::Tool {
    /// The tool `script`, which takes `code`: the body of an async JavaScript function, in which the
    /// agent's other tools and its subagents are functions. Only what it returns enters the model's
    /// context.
    ///
    /// Each inner call is journaled, limited, screened and approved like any other, so a script can
    /// wait for days and outlives a crash. The tool's [`timeout`](Self::timeout) bounds the time for
    /// which a script computes.
    ///
    /// ```
    /// use greenroom::{Agent, Tool};
    ///
    /// let lead = Agent::new("lead").subagent(Agent::new("reviewer")).tool(Tool::script());
    /// ```
    pub fn script() -> Self {
        let description = "Run JavaScript that loops, filters and fans out over your other tools. \
            You see only what it returns. `await tools.NAME({...})` makes a call, and gives its \
            result as a string or throws. Use Promise.all or Promise.allSettled for calls at once. \
            There are no files, network, timers or modules.";
        let code = serde_json::json!({
            "type": "string",
            "minLength": 1,
            "description": "The body of an async function, which ends with `return`.",
        });
        let schema = serde_json::json!({
            "type": "object",
            "properties": {"code": code},
            "required": ["code"],
        });
        let body = super::tool::Body::Script(|flow, tools, time_limit| {
            Box::pin(driver::run(flow, tools, time_limit))
        });
        Self::of(NAME.into(), description.into(), schema.into(), body)
    }
}
