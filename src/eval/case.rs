//! What a team is asked, what the world answers, and what is expected of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::answer::Answer;
use super::expect::{Ending, Expect};
use super::lists::{Item, List};
use super::stub::Stub;
use crate::model::ToolSpec;
use crate::source::Source;
use crate::{Ask, Attachment, Block, Error, Message, Role, Thread};

/// One conversation to score. Build it, [load](Self::load) it from a file, or
/// [make it of a stored thread](Self::from_thread).
///
/// ```
/// use greenroom::eval::{Answer, Case, Expect};
///
/// let case = Case::new("late parcel")
///     .user("kim")
///     .ask("Where is order 1042?")
///     .ask("Then refund it.")
///     .result("find_order", "Lost in transit.")
///     .result("refund", "Refunded.")
///     .answer(Answer::approve("refund"))
///     .expect(Expect::new().calls_in_order(["find_order", "refund"]));
/// ```
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Case {
    pub(super) name: String,
    // A file may write a case's only turn into the case itself, with these keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prompt: Option<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) attachments: List<File>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) output_schema: Option<Value>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) client_tools: List<ClientTool>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) context: Option<Value>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) turns: List<Turn>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) answers: List<Answer>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) results: BTreeMap<String, List<Stub>>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) real_tools: List<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) expect: List<Expect>,
    #[serde(skip)]
    pub(super) location: Option<Location>,
}

/// Where in a file a case stands.
#[derive(Debug, Clone)]
pub(super) struct Location {
    pub(super) source: Arc<Source>,
    pub(super) place: Place,
    /// The `real_tools` at the top of the file.
    pub(super) real_tools: Arc<[String]>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    /// Its index among the `cases` of a TOML file.
    Table(usize),
    /// The offset of its line in a file of JSON lines.
    Line(usize),
}

/// One message of the user's. A text converts into one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Turn {
    pub(super) prompt: String,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) attachments: List<File>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) output_schema: Option<Value>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) client_tools: List<ClientTool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) context: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) model: Option<String>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) earlier: List<Earlier>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub(super) expect: List<Expect>,
}

/// A message that was [said elsewhere](Ask::earlier).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Earlier {
    pub(super) role: Role,
    pub(super) text: String,
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub(super) attachments: List<File>,
}

/// A [tool of the caller's](Ask::client_tools).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientTool {
    pub(super) name: String,
    #[serde(default)]
    description: String,
    pub(super) parameters: Value,
}

/// An attachment, by its path or by its bytes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

impl Case {
    /// A case without turns. Its name must differ from every other's.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds a turn.
    pub fn ask(mut self, turn: impl Into<Turn>) -> Self {
        self.turns.push(turn.into());
        self
    }

    /// The [user](Ask::user) of every turn that names none.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// The [context](Ask::context) of every turn that has none.
    pub fn context(mut self, context: Value) -> Self {
        self.context = Some(context);
        self
    }

    /// Adds an answer for a question, an approval or a wait for a signal.
    pub fn answer(mut self, answer: impl Into<Answer>) -> Self {
        self.answers.push(answer.into());
        self
    }

    /// Adds a result for the tool, the workflow or the remote agent of this name, which then does
    /// not run. A workflow's step is named `WORKFLOW/KEY`.
    ///
    /// A call takes the results that name the most of its [arguments](Stub::arguments): the first
    /// that is unused, or else the last.
    pub fn result(mut self, name: impl Into<String>, result: impl Into<Stub>) -> Self {
        let results = self.results.entry(name.into()).or_default();
        results.push(result.into());
        self
    }

    /// Lets these really run when the case has no result for them: tools, MCP servers, remote
    /// agents, and the steps of workflows. A name may end in `*`.
    pub fn real_tools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.real_tools.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds what must hold at its end.
    pub fn expect(mut self, expect: Expect) -> Self {
        self.expect.push(expect);
        self
    }

    /// Its turns, in whichever form they were given.
    pub(super) fn all_turns(&self) -> impl Iterator<Item = Turn> {
        let only = self.prompt.clone().map(|prompt| Turn {
            prompt,
            attachments: self.attachments.clone(),
            agent: self.agent.clone(),
            output_schema: self.output_schema.clone(),
            client_tools: self.client_tools.clone(),
            ..Turn::default()
        });
        only.into_iter().chain(self.turns.iter().cloned())
    }

    /// Its own expectations, and those of its turns.
    pub(super) fn all_expectations(&self) -> impl Iterator<Item = &Expect> {
        let of_turns = self.turns.iter().flat_map(|turn| turn.expect.iter());
        self.expect.iter().chain(of_turns)
    }

    /// The status that it or its last turn expects.
    pub(super) fn final_status(&self) -> Option<Ending> {
        let of_last_turn = self
            .turns
            .last()
            .into_iter()
            .flat_map(|it| it.expect.iter());
        let mut at_the_end = self.expect.iter().chain(of_last_turn);
        at_the_end.find_map(|expect| expect.status)
    }

    /// Its own `real_tools`, and those of its file.
    pub(super) fn all_real_tools(&self) -> impl Iterator<Item = &str> {
        let of_file = self.location.iter().flat_map(|it| it.real_tools.iter());
        self.real_tools.iter().chain(of_file).map(String::as_str)
    }

    /// Reads one of its attachments, whose path is relative to the case's file.
    pub(super) fn read(&self, file: &File) -> Result<Attachment, Error> {
        let attachment = match (&file.path, &file.base64) {
            (Some(path), None) => match &self.location {
                Some(location) => Attachment::read(location.source.resolve(path))?,
                None => Attachment::read(path)?,
            },
            (None, Some(base64)) => {
                let wrong = |error| Error::Input(format!("the attachment is not base64: {error}"));
                Attachment::new(STANDARD.decode(base64).map_err(wrong)?)?
            }
            _ => {
                let problem = "an attachment takes either `path` or `base64`";
                return Err(Error::Input(problem.into()));
            }
        };
        Ok(match &file.name {
            Some(name) => attachment.named(name),
            None => attachment,
        })
    }

    /// The ask that stands for one of its turns.
    pub(super) fn to_ask(&self, turn: &Turn, thread: &Thread) -> Result<Ask, Error> {
        let mut earlier = Vec::new();
        for said in turn.earlier.iter() {
            let message = match said.role {
                Role::Assistant => Message::assistant(&said.text),
                _ => Message::user(&said.text),
            };
            let mut content = message.content().to_vec();
            for file in said.attachments.iter() {
                content.push(Block::Attachment(self.read(file)?));
            }
            earlier.push(message.with_content(content));
        }
        let mut ask = thread
            .ask(&turn.prompt)
            .earlier(earlier)
            .context(turn.context.as_ref().or(self.context.as_ref()))
            .client_tools(turn.client_tools.iter().map(ClientTool::to_spec));
        if let Some(user) = turn.user.as_ref().or(self.user.as_ref()) {
            ask = ask.user(user);
        }
        // A turn with a user of its own joins the thread of the case's.
        if turn.user.is_some() {
            ask = ask.share();
        }
        if let Some(agent) = &turn.agent {
            ask = ask.agent(agent);
        }
        if let Some(model) = &turn.model {
            ask = ask.model(model);
        }
        if let Some(schema) = &turn.output_schema {
            ask = ask.output_schema(schema.clone());
        }
        for file in turn.attachments.iter() {
            ask = ask.attach(self.read(file)?);
        }
        Ok(ask)
    }
}

impl Turn {
    /// A turn with this prompt.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self {
            prompt: prompt.into(),
            ..Self::default()
        }
    }

    /// Adds an image or a PDF.
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment.into());
        self
    }

    /// Makes this [agent](Ask::agent) take the turn.
    pub fn agent(mut self, agent: impl Into<String>) -> Self {
        self.agent = Some(agent.into());
        self
    }

    /// Who asks, in place of the case's user.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Its context, in place of the case's.
    pub fn context(mut self, context: Value) -> Self {
        self.context = Some(context);
        self
    }

    /// Runs it on the host's [model of this name](Ask::model).
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.model = Some(name.into());
        self
    }

    /// Asks for an answer in this [JSON schema](Ask::output_schema).
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.output_schema = Some(schema);
        self
    }

    /// Offers [tools of the caller's](Ask::client_tools). The case gives their results.
    pub fn client_tools(mut self, tools: impl IntoIterator<Item = ToolSpec>) -> Self {
        self.client_tools.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Adds what must hold of this turn alone.
    pub fn expect(mut self, expect: Expect) -> Self {
        self.expect.push(expect);
        self
    }
}

impl From<&str> for Turn {
    fn from(prompt: &str) -> Self {
        Self::new(prompt)
    }
}

impl From<String> for Turn {
    fn from(prompt: String) -> Self {
        Self::new(prompt)
    }
}

impl Item for Turn {
    fn from_text(prompt: &str) -> Option<Self> {
        Some(Self::new(prompt))
    }

    fn as_text(&self) -> Option<&str> {
        let is_plain = self.attachments.is_empty()
            && self.agent.is_none()
            && self.output_schema.is_none()
            && self.client_tools.is_empty()
            && self.user.is_none()
            && self.context.is_none()
            && self.model.is_none()
            && self.earlier.is_empty()
            && self.expect.is_empty();
        is_plain.then_some(&self.prompt)
    }
}

impl Item for Earlier {
    const EXPECTED: &str = "a table with a `role` and a `text`, or a list of them";
}

impl ClientTool {
    fn to_spec(&self) -> ToolSpec {
        ToolSpec::new(&self.name, &self.description, self.parameters.clone())
    }
}

impl From<ToolSpec> for ClientTool {
    fn from(tool: ToolSpec) -> Self {
        Self {
            name: tool.name,
            description: tool.description,
            parameters: Arc::unwrap_or_clone(tool.parameters),
        }
    }
}

impl Item for ClientTool {
    const EXPECTED: &str = "a table with a `name` and `parameters`, or a list of them";
}

impl From<Attachment> for File {
    fn from(attachment: Attachment) -> Self {
        Self {
            path: None,
            name: attachment.name().map(Into::into),
            base64: Some(attachment.base64().into()),
        }
    }
}

impl Item for File {
    fn from_text(path: &str) -> Option<Self> {
        Some(Self {
            path: Some(path.into()),
            ..Self::default()
        })
    }
}
