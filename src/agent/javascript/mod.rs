//! The tool `script`, and the engine that runs its JavaScript. `script.rs` has the agent around it.
//!
//! | file | job |
//! | --- | --- |
//! | `driver.rs` | the workflow, between the journal and the engine |
//! | `tally.rs` | tells the model what came of a script's calls |
//! | `engine_thread.rs` | the engine's thread, and its limit on time |
//! | `engine.rs`, `prelude.js` | QuickJS, and what a script finds in it |

mod driver;
mod engine;
mod engine_thread;
mod tally;

use super::Tool;
use super::tool::Body;
use crate::turn::SCRIPT;

impl Tool {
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
        let body =
            Body::Script(|flow, tools, time_limit| Box::pin(driver::run(flow, tools, time_limit)));
        Self::of(SCRIPT.into(), description.into(), schema.into(), body)
    }
}
