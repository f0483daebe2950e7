//! The tools with which an agent looks after its background tasks.

use serde_json::{Value, json};

use super::tool::{Body, Tool};
use crate::State;
use crate::schema::{self, Schema};
use crate::turn::{JobKind, TaskCommand};

#[derive(Clone, Copy)]
pub(super) enum TaskTool {
    Check,
    Message,
    Wait,
    Cancel,
}

pub(super) fn tools() -> [Tool; 4] {
    let tool = |name: &str, description: &str, kind| {
        let mut schema = json!({
            "type": "object",
            "properties": {"task": {"type": "string", "description": "Such as task-1."}},
            "required": ["task"],
        });
        if let TaskTool::Message = kind {
            schema["properties"]["message"] = json!({"type": "string", "minLength": 1});
            schema["required"] = json!(["task", "message"]);
        }
        Tool::of(
            name.into(),
            description.into(),
            Schema::from(schema),
            Body::TaskTool(kind),
        )
    };
    [
        tool(
            "check_task",
            "See how a background task is doing.",
            TaskTool::Check,
        )
        .repeatable(),
        tool(
            "message_task",
            "Send a background task further instructions.",
            TaskTool::Message,
        ),
        tool(
            "wait_for_task",
            "Wait until a background task has ended.",
            TaskTool::Wait,
        )
        .repeatable(),
        tool("cancel_task", "Stop a background task.", TaskTool::Cancel),
    ]
}

impl TaskTool {
    pub(super) fn job(self, arguments: &Value, state: &State) -> Result<JobKind, String> {
        let command = match self {
            Self::Check => TaskCommand::Check,
            Self::Message => {
                let text: String = schema::typed(&arguments["message"])?;
                let vault = state.vault().subset_for(&text);
                TaskCommand::Message(text, vault.into())
            }
            Self::Wait => TaskCommand::Wait,
            Self::Cancel => TaskCommand::Cancel,
        };
        Ok(JobKind::Manage {
            task: schema::typed(&arguments["task"])?,
            command,
        })
    }
}
