//! The floor: the same N+2 HTTP calls with tokio, reqwest and serde alone.

use std::sync::Arc;

use peers::peer::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: &'a [Message],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tools: &'a [Value],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stream: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Message {
    role: String,
    content: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct ToolCall {
    id: String,
    r#type: String,
    function: Function,
}

#[derive(Serialize, Deserialize)]
struct Function {
    #[serde(default)]
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
struct Arguments {
    question: String,
}

#[derive(Deserialize)]
struct Response {
    choices: [Choice; 1],
}

#[derive(Deserialize)]
struct Choice {
    message: Message,
}

#[derive(Deserialize)]
struct Chunk {
    choices: [ChunkChoice; 1],
}

#[derive(Deserialize)]
struct ChunkChoice {
    delta: Delta,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    #[serde(default)]
    tool_calls: Vec<CallDelta>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: usize,
    id: Option<String>,
    function: Function,
}

impl Message {
    fn add(&mut self, delta: Delta) -> Result<()> {
        self.content.get_or_insert_default().extend(delta.content);
        for CallDelta {
            index,
            id,
            function,
        } in delta.tool_calls
        {
            match id {
                Some(id) => self.tool_calls.push(ToolCall {
                    id,
                    r#type: "function".into(),
                    function,
                }),
                None => {
                    self.tool_calls
                        .get_mut(index)
                        .ok_or("no such call")?
                        .function
                        .arguments += &function.arguments
                }
            }
        }
        Ok(())
    }
}

/// Parses each event when it has come, as a client that shows the text must.
async fn read_events(mut response: reqwest::Response) -> Result<Message> {
    let (mut message, mut unread) = (
        Message {
            role: "assistant".into(),
            ..Message::default()
        },
        Vec::new(),
    );
    while let Some(bytes) = response.chunk().await? {
        unread.extend_from_slice(&bytes);
        let complete = unread
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |last| last + 1);
        let lines = std::str::from_utf8(&unread[..complete])?.lines();
        for data in lines
            .filter_map(|line| line.strip_prefix("data: "))
            .filter(|data| *data != "[DONE]")
        {
            let Chunk { choices: [choice] } = serde_json::from_str(data)?;
            message.add(choice.delta)?;
        }
        unread.drain(..complete);
    }
    Ok(message)
}

fn text(role: &str, content: &str) -> Message {
    Message {
        role: role.into(),
        content: Some(content.into()),
        ..Message::default()
    }
}

struct Floor {
    http: reqwest::Client,
    url: reqwest::Url,
    tools: Vec<Value>,
    stream: bool,
    turns: usize,
    document: String,
}

impl Floor {
    async fn chat(&self, messages: &[Message], tools: &[Value]) -> Result<Message> {
        let request = self.http.post(self.url.clone()).bearer_auth(API_KEY);
        let response = request
            .json(&Request {
                model: MODEL,
                messages,
                tools,
                stream: self.stream,
            })
            .send()
            .await?;
        let response = response.error_for_status()?;
        if self.stream {
            return read_events(response).await;
        }
        let Response { choices: [choice] } = response.json().await?;
        Ok(choice.message)
    }

    async fn call(&self, call: &ToolCall) -> Result<Message> {
        let reply = if call.function.name == DOCUMENT_TOOL {
            text("tool", &self.document)
        } else {
            let Arguments { question } = serde_json::from_str(&call.function.arguments)?;
            self.chat(
                &[text("system", EXPERT_PROMPT), text("user", &question)],
                &[],
            )
            .await?
        };
        Ok(Message {
            role: "tool".into(),
            tool_call_id: Some(call.id.clone()),
            ..reply
        })
    }

    async fn run(self: Arc<Self>) -> Result<String> {
        let mut messages = vec![text("system", COORDINATOR_PROMPT)];
        for _ in 0..self.turns {
            messages.push(text("user", TASK));
            let plan = self.chat(&messages, &self.tools).await?;
            let calls = plan.tool_calls.iter().map(|call| self.call(call));
            let results = futures::future::try_join_all(calls).await?;
            messages.push(plan);
            messages.extend(results);
            messages.push(self.chat(&messages, &self.tools).await?);
        }
        Ok(messages
            .pop()
            .and_then(|last| last.content)
            .unwrap_or_default())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse()?;
    let tool = |name: &str, description: &str, parameters: Value| {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        json!({"type": "function", "function": function})
    };
    let experts = args
        .tool_names()
        .map(|name| tool(&name, TOOL_DESCRIPTION, question_schema()));
    let reader =
        (args.turns > 1).then(|| tool(DOCUMENT_TOOL, DOCUMENT_DESCRIPTION, empty_schema()));
    let floor = Arc::new(Floor {
        http: reqwest::Client::new(),
        url: format!("{}/chat/completions", args.url).parse()?,
        tools: experts.chain(reader).collect(),
        stream: args.stream,
        turns: args.turns,
        document: document(),
    });
    measure("floor", "reqwest 0.13", &args, move || floor.clone().run()).await
}
