//! The keys `pii`, `guardrails` and `summarize`, at the top of a file or in an agent's table.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::build::Builder;
use super::file::Name;
use crate::middleware::Boundary;
use crate::policy::{Action, Guardrail, Kind, Pii, Stage, Summarize};
use crate::{Agent, Error, RuntimeBuilder};

const KEY_VARIABLE: &str = "GREENROOM_PII_KEY";

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { email = \"redact\" }"
)]
pub(super) struct PiiTable {
    email: Option<Action>,
    phone: Option<Action>,
    card: Option<Action>,
    ip: Option<Action>,
    #[serde(deserialize_with = "super::file::in_file_order")]
    patterns: IndexMap<Name, PatternTable>,
    except: Vec<Boundary>,
    reply: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table with a `pattern` and an `action`"
)]
struct PatternTable {
    pattern: String,
    action: Action,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a guardrail's table")]
pub(super) struct GuardrailTable {
    name: Option<String>,
    keywords: Option<Vec<String>>,
    judge: Option<String>,
    #[serde(default, deserialize_with = "super::file::model_specs")]
    pub(super) model: Option<Name>,
    on: Option<Vec<Stage>>,
    reply: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { tokens = 50_000 }"
)]
pub(super) struct SummarizeTable {
    tokens: Option<NonZeroUsize>,
    messages: Option<NonZeroUsize>,
    keep: Option<usize>,
    instructions: Option<String>,
    #[serde(default, deserialize_with = "super::file::model_specs")]
    pub(super) model: Option<Name>,
}

pub(super) enum Policy {
    Pii(Pii),
    Guardrail(Guardrail),
    Summarize(Summarize),
}

impl Policy {
    pub(super) fn add_to_agent(self, agent: Agent) -> Agent {
        match self {
            Self::Pii(pii) => agent.middleware(pii),
            Self::Guardrail(guardrail) => agent.middleware(guardrail),
            Self::Summarize(summarize) => agent.middleware(summarize),
        }
    }

    pub(super) fn add_to_runtime(self, builder: RuntimeBuilder) -> RuntimeBuilder {
        match self {
            Self::Pii(pii) => builder.middleware(pii),
            Self::Guardrail(guardrail) => builder.middleware(guardrail),
            Self::Summarize(summarize) => builder.middleware(summarize),
        }
    }
}

impl PiiTable {
    /// Each built-in kind, with its key and its action.
    fn kinds(&self) -> [(&'static str, Kind, Option<Action>); 4] {
        [
            ("email", Kind::Email, self.email),
            ("phone", Kind::Phone, self.phone),
            ("card", Kind::Card, self.card),
            ("ip", Kind::Ip, self.ip),
        ]
    }

    fn actions(&self) -> impl Iterator<Item = Action> {
        let built_in = self.kinds().into_iter().filter_map(|(.., action)| action);
        built_in.chain(self.patterns.values().map(|table| table.action))
    }

    fn needs_key(&self) -> bool {
        self.actions()
            .any(|action| matches!(action, Action::Hash | Action::Placeholder))
    }

    pub(super) fn finds_nothing(&self) -> bool {
        self.actions().next().is_none()
    }
}

impl GuardrailTable {
    pub(super) fn is_only_for_tools(&self) -> bool {
        let is_for_tools = |stage: &Stage| matches!(stage, Stage::ToolCalls | Stage::ToolResults);
        self.on
            .as_ref()
            .is_some_and(|stages| stages.iter().all(is_for_tools))
    }
}

impl Builder<'_> {
    pub(super) fn policies(
        &mut self,
        pii: Option<&Spanned<PiiTable>>,
        guardrails: &[Spanned<GuardrailTable>],
        summarize: Option<&SummarizeTable>,
    ) -> Result<Vec<Policy>, Error> {
        let mut policies = Vec::new();
        if let Some(table) = pii {
            policies.push(Policy::Pii(self.pii(table)?));
        }
        for table in guardrails {
            policies.push(Policy::Guardrail(self.guardrail(table)?));
        }
        if let Some(table) = summarize {
            policies.push(Policy::Summarize(self.summarize(table)?));
        }
        Ok(policies)
    }

    /// The team's policy acts first, so on the same kind an agent's can only agree or block.
    pub(super) fn check_own_pii(&self, own: Option<&Spanned<PiiTable>>) -> Result<(), Error> {
        let Some((own, team)) = own.zip(self.file.pii.as_ref()) else {
            return Ok(());
        };
        let pairs = std::iter::zip(own.get_ref().kinds(), team.get_ref().kinds());
        for ((key, _, action), (.., team_action)) in pairs {
            if action.is_some_and(|action| action != Action::Block)
                && team_action.is_some()
                && action != team_action
            {
                let problem = format!(
                    "the team's `pii` already acts on `{key}`, so an agent can only \"block\" it"
                );
                return Err(self.source.at(own, problem));
            }
        }
        Ok(())
    }

    fn pii(&self, place: &Spanned<PiiTable>) -> Result<Pii, Error> {
        let table = place.get_ref();
        let mut pii = if table.needs_key() {
            self.keyed_pii(place)?
        } else {
            Pii::new()
        };
        for (_, kind, action) in table.kinds() {
            if let Some(action) = action {
                pii = pii.find(kind, action)?;
            }
        }
        for (name, PatternTable { pattern, action }) in &table.patterns {
            pii = pii
                .pattern(name.get_ref(), pattern, *action)
                .map_err(|error| self.source.at(name, error))?;
        }
        for boundary in &table.except {
            pii = pii.except(*boundary);
        }
        if let Some(reply) = &table.reply {
            pii = pii.reply(reply);
        }
        Ok(pii)
    }

    fn keyed_pii(&self, place: &Spanned<PiiTable>) -> Result<Pii, Error> {
        let Some(catalog) = &self.catalog else {
            return Pii::with_key("this one is only checked, and never run");
        };
        let key = catalog.variable(KEY_VARIABLE).unwrap_or_default();
        Pii::with_key(key).map_err(|_| {
            let problem = format!(
                "hashes and placeholders need {KEY_VARIABLE}; set it to a random secret of at \
                 least 16 bytes, such as `openssl rand -hex 32` gives, and keep it"
            );
            self.source.at(place, problem)
        })
    }

    fn guardrail(&mut self, place: &Spanned<GuardrailTable>) -> Result<Guardrail, Error> {
        let table = place.get_ref();
        if table.on.as_ref().is_some_and(Vec::is_empty) {
            let problem = "`on` is empty, so this guardrail would check nothing";
            return Err(self.source.at(place, problem));
        }
        let name = table.name.as_deref();
        let mut guardrail = match (&table.keywords, &table.judge, &table.model) {
            (Some(keywords), None, None) => {
                Guardrail::keywords(name.unwrap_or("keywords"), keywords)
                    .map_err(|error| self.source.at(place, error))?
            }
            (None, Some(rule), _) if !rule.trim().is_empty() => {
                Guardrail::judge(name.unwrap_or("judge"), rule)
            }
            _ => {
                let problem = "a guardrail takes either `keywords`, or a rule as `judge` and \
                               perhaps a `model`";
                return Err(self.source.at(place, problem));
            }
        };
        if let Some(model) = self.model(table.model.as_ref())? {
            guardrail = guardrail.model(model);
        }
        if let Some(stages) = &table.on {
            guardrail = guardrail.on(stages.clone());
        }
        if let Some(reply) = &table.reply {
            guardrail = guardrail.reply(reply);
        }
        Ok(guardrail)
    }

    fn summarize(&mut self, table: &SummarizeTable) -> Result<Summarize, Error> {
        let mut summarize = Summarize::new();
        if let Some(model) = self.model(table.model.as_ref())? {
            summarize = summarize.model(model);
        }
        if let Some(tokens) = table.tokens {
            summarize = summarize.after_tokens(tokens.get());
        }
        if let Some(messages) = table.messages {
            summarize = summarize.after_messages(messages.get());
        }
        if let Some(messages) = table.keep {
            summarize = summarize.keep(messages);
        }
        if let Some(instructions) = &table.instructions {
            summarize = summarize.instructions(instructions);
        }
        Ok(summarize)
    }
}
