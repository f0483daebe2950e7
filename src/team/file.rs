//! The keys of a team file.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::compaction::CompactionTable;
use super::files::FilesTable;
use super::imported_agents::ImportedAgent;
use super::limits::{AgentLimits, Seconds, TeamLimits};
use super::policies::{GuardrailTable, PiiTable, SummarizeTable};
use super::providers::{ModelTable, ProviderTable};
use super::remote::Headers;
use super::schedules::ScheduleTable;
use super::servers::ServerTable;
use super::shell::ShellTable;
use super::source;
use crate::model::Effort;
use crate::source::Source;
use crate::{Compaction, Error};

pub(super) type Name = Spanned<String>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TeamFile {
    pub(super) entry: Option<Name>,
    #[serde(default, deserialize_with = "model_specs")]
    pub(super) model: Option<Name>,
    #[serde(default, deserialize_with = "in_file_order")]
    pub(super) named_models: IndexMap<Name, NamedModel>,
    #[serde(default)]
    pub(super) providers: IndexMap<Name, ProviderTable>,
    #[serde(default)]
    pub(super) models: IndexMap<Name, ModelTable>,
    #[serde(default)]
    pub(super) limits: TeamLimits,
    #[serde(default, deserialize_with = "in_file_order")]
    pub(super) agents: IndexMap<Name, AgentTable>,
    #[serde(default)]
    pub(super) agents_from: Vec<Name>,
    #[serde(default, deserialize_with = "in_file_order")]
    pub(super) mcp: IndexMap<Name, ServerTable>,
    #[serde(default)]
    pub(super) mcp_from: Vec<Name>,
    #[serde(default, deserialize_with = "in_file_order")]
    pub(super) schedules: IndexMap<Name, ScheduleTable>,
    pub(super) files: Option<FilesTable>,
    pub(super) shell: Option<Spanned<ShellTable>>,
    #[serde(default)]
    pub(super) notes: NotesTable,
    pub(super) pii: Option<Spanned<PiiTable>>,
    #[serde(default)]
    pub(super) guardrails: Vec<Spanned<GuardrailTable>>,
    pub(super) summarize: Option<SummarizeTable>,
    #[serde(default)]
    pub(super) compaction: CompactionTable,
}

/// The spec of a model that a run can ask for by name.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct NamedModel(#[serde(deserialize_with = "joined_specs")] pub(super) Name);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings for notes")]
pub(super) struct NotesTable {
    pub(super) embeddings: Option<Name>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an agent's table")]
pub(super) struct AgentTable {
    pub(super) description: String,
    pub(super) instructions: Option<Spanned<String>>,
    pub(super) instructions_file: Option<Name>,
    #[serde(deserialize_with = "model_specs")]
    pub(super) model: Option<Name>,
    pub(super) tool_choice: Option<Name>,
    pub(super) reasoning_effort: Option<Effort>,
    pub(super) temperature: Option<Spanned<f64>>,
    pub(super) max_output_tokens: Option<NonZeroU32>,
    pub(super) subagents: Vec<Name>,
    pub(super) delegates: Vec<Name>,
    pub(super) background: Vec<Name>,
    pub(super) wake_on_tasks: bool,
    pub(super) handoffs: Vec<Name>,
    #[serde(deserialize_with = "in_file_order")]
    pub(super) accepts: IndexMap<Name, String>,
    pub(super) sees: Sees,
    /// An empty list takes an imported agent's tools away, and a missing one does not.
    pub(super) tools: Option<Vec<Name>>,
    pub(super) files: Option<FilesTable>,
    pub(super) skills: Vec<Name>,
    pub(super) approve: Vec<Name>,
    pub(super) reserved: Vec<Name>,
    pub(super) approval_seconds: Option<Seconds>,
    pub(super) question_seconds: Option<Seconds>,
    pub(super) idempotent: Vec<Name>,
    pub(super) repeatable: Vec<Name>,
    pub(super) keeps_placeholders: Vec<Name>,
    pub(super) output: Option<Spanned<serde_json::Value>>,
    pub(super) verbatim: bool,
    pub(super) on_demand: bool,
    pub(super) sequence: Option<Spanned<Vec<Name>>>,
    pub(super) parallel: Option<Spanned<Vec<Name>>>,
    pub(super) workflow: Option<Name>,
    pub(super) a2a: Option<Name>,
    pub(super) headers: Headers,
    pub(super) pii: Option<Spanned<PiiTable>>,
    pub(super) guardrails: Vec<Spanned<GuardrailTable>>,
    pub(super) summarize: Option<SummarizeTable>,
    pub(super) compaction: Option<CompactionTable>,
    pub(super) fail_fast: bool,
    pub(super) limits: AgentLimits,
    #[serde(skip)]
    pub(super) imported: Option<ImportedAgent>,
}

/// What an agent is shown of a conversation that it is handed.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sees {
    #[default]
    Everything,
    Text,
}

pub(super) fn model_specs<'de, D: serde::Deserializer<'de>>(
    value: D,
) -> Result<Option<Name>, D::Error> {
    joined_specs(value).map(Some)
}

/// Reads a spec, or a list of specs that fall back on each other, as one spec.
fn joined_specs<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Name, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "expected a model such as \"ollama:llama3.2\", or a list of them"
    )]
    enum Specs {
        One(String),
        Many(Vec<String>),
    }
    let specs = Spanned::<Specs>::deserialize(value)?;
    let span = specs.span();
    let spec = match specs.into_inner() {
        Specs::One(spec) => spec,
        Specs::Many(specs) => specs.join(", "),
    };
    Ok(Spanned::new(span, spec))
}

/// Reads a table in the order of the file. TOML has no order, but the first agent is the entry.
pub(super) fn in_file_order<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    table: D,
) -> Result<IndexMap<Name, T>, D::Error> {
    let mut table = IndexMap::<Name, T>::deserialize(table)?;
    table.sort_by_cached_key(|name, _| name.span().start);
    Ok(table)
}

impl AgentTable {
    pub(super) fn tools(&self) -> &[Name] {
        self.tools.as_deref().unwrap_or_default()
    }

    pub(super) fn is_workflow(&self) -> bool {
        self.is_pattern() || self.workflow.is_some()
    }

    /// Whether it is a built-in workflow, which calls no tools.
    pub(super) fn is_pattern(&self) -> bool {
        self.sequence.is_some() || self.parallel.is_some() || self.a2a.is_some()
    }

    /// The agents that work for it, in whichever way.
    pub(super) fn called(&self) -> impl Iterator<Item = &Name> {
        let members = self
            .sequence
            .iter()
            .chain(&self.parallel)
            .flat_map(Spanned::get_ref);
        self.subagents
            .iter()
            .chain(&self.delegates)
            .chain(&self.background)
            .chain(members)
    }

    /// Each toolkit or server that a name in its `tools` could belong to: `a`, `a_b` and `a_b_c`
    /// for `a_b_c`.
    pub(super) fn toolkits(&self) -> impl Iterator<Item = &str> {
        let names = self.tools().iter().map(|name| name.get_ref().as_str());
        names.flat_map(|name| {
            name.match_indices('_')
                .map(|(at, _)| &name[..at])
                .chain([name])
        })
    }

    /// The first key that it has which only an agent with a model can use.
    pub(super) fn model_key(&self) -> Option<&'static str> {
        let keys = [
            ("instructions", self.instructions.is_some()),
            ("temperature", self.temperature.is_some()),
            ("max_output_tokens", self.max_output_tokens.is_some()),
            ("tool_choice", self.tool_choice.is_some()),
            ("reasoning_effort", self.reasoning_effort.is_some()),
            ("fail_fast", self.fail_fast),
            ("delegates", !self.delegates.is_empty()),
            ("background", !self.background.is_empty()),
            ("tools", self.is_pattern() && !self.tools().is_empty()),
            ("skills", !self.skills.is_empty()),
            ("approve", self.is_pattern() && !self.approve.is_empty()),
            ("reserved", self.is_pattern() && !self.reserved.is_empty()),
            ("on_demand", self.on_demand),
            ("summarize", self.summarize.is_some()),
            ("compaction", self.compaction.is_some()),
        ];
        keys.into_iter()
            .find(|(_, is_set)| *is_set)
            .map(|(key, _)| key)
    }
}

impl TeamFile {
    pub(super) fn compaction(&self) -> Compaction {
        self.compaction.apply(Compaction::default())
    }

    pub(super) fn entry(&self) -> &str {
        self.entry
            .as_ref()
            .or(self.agents.keys().next())
            .map_or("", |name| name.get_ref())
    }

    /// Puts the text of each `instructions_file` into `instructions`.
    pub(super) fn read_instructions(&mut self, source: &Source) -> Result<(), Error> {
        for agent in self.agents.values_mut() {
            let Some(file) = agent.instructions_file.clone() else {
                continue;
            };
            if agent.instructions.is_some() {
                return Err(source.at(
                    &file,
                    "an agent takes `instructions` or `instructions_file`, not both",
                ));
            }
            let path = source.resolve(file.get_ref());
            let unreadable =
                |fault| source.at(&file, format!("cannot read {}: {fault}", path.display()));
            let text = crate::util::trim_lines(&source::read(&path).map_err(unreadable)?);
            agent.instructions = Some(Spanned::new(file.span(), text));
        }
        Ok(())
    }
}
