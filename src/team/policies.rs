//! The keys `pii`, `guardrails` and `summarize`, at the top of a file or in an agent's table.

use std::num::NonZeroUsize;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::build::Builder;
use super::file::Name;
use crate::Error;
use crate::middleware::{Boundary, Middleware};
use crate::policy::{Action, Guardrail, Kind, Pii, Stage, Summarize};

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
    #[serde(default, deserialize_with = "super::file::chain")]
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
    #[serde(default, deserialize_with = "super::file::chain")]
    pub(super) model: Option<Name>,
}

impl PiiTable {
    pub(super) fn finds_nothing(&self) -> bool {
        [self.email, self.phone, self.card, self.ip]
            .iter()
            .all(Option::is_none)
            && self.patterns.is_empty()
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
    ) -> Result<Vec<Arc<dyn Middleware>>, Error> {
        let mut policies: Vec<Arc<dyn Middleware>> = Vec::new();
        if let Some(table) = pii {
            policies.push(Arc::new(self.pii(table)?));
        }
        for table in guardrails {
            policies.push(Arc::new(self.guardrail(table)?));
        }
        if let Some(table) = summarize {
            policies.push(Arc::new(self.summarize(table)?));
        }
        Ok(policies)
    }

    /// The team's policy acts first, and leaves an agent's nothing to do but block.
    pub(super) fn check_own_pii(&self, own: Option<&Spanned<PiiTable>>) -> Result<(), Error> {
        let Some((own, team)) = own.zip(self.file.pii.as_ref()) else {
            return Ok(());
        };
        let actions = |table: &PiiTable| {
            [
                ("email", table.email),
                ("phone", table.phone),
                ("card", table.card),
                ("ip", table.ip),
            ]
        };
        for ((kind, action), (_, first)) in actions(own.get_ref())
            .into_iter()
            .zip(actions(team.get_ref()))
        {
            if action
                .zip(first)
                .is_some_and(|(action, first)| action != first && action != Action::Block)
            {
                return Err(self.source.at(
                    own,
                    format!(
                        "the team's `pii` already acts on `{kind}`, so an agent can only \
                         \"block\" it"
                    ),
                ));
            }
        }
        Ok(())
    }

    fn pii(&self, place: &Spanned<PiiTable>) -> Result<Pii, Error> {
        let PiiTable {
            email,
            phone,
            card,
            ip,
            patterns,
            except,
        } = place.get_ref();
        let kinds = [
            (Kind::Email, email),
            (Kind::Phone, phone),
            (Kind::Card, card),
            (Kind::Ip, ip),
        ];
        let mut kinds = kinds
            .into_iter()
            .filter_map(|(kind, action)| Some((kind, (*action)?)));
        let mut actions = kinds
            .clone()
            .map(|(_, action)| action)
            .chain(patterns.values().map(|table| table.action));
        let pii = match &self.catalog {
            _ if !actions.any(|action| matches!(action, Action::Hash | Action::Placeholder)) => {
                Pii::new()
            }
            Some(catalog) => Pii::with_key(catalog.variable(KEY_VARIABLE).unwrap_or_default())
                .map_err(|_| {
                    let advice = "set it to a random secret of at least 16 bytes, such as \
                                  `openssl rand -hex 32` gives, and keep it";
                    self.source.at(
                        place,
                        format!("hashes and placeholders need {KEY_VARIABLE}; {advice}"),
                    )
                })?,
            None => Pii::with_key("this one is only checked, and never run")?,
        };
        let mut pii = kinds.try_fold(pii, |pii, (kind, action)| pii.find(kind, action))?;
        for (name, PatternTable { pattern, action }) in patterns {
            pii = pii
                .pattern(name.get_ref(), pattern, *action)
                .map_err(|error| self.source.at(name, error))?;
        }
        Ok(except.iter().copied().fold(pii, Pii::except))
    }

    fn guardrail(&mut self, place: &Spanned<GuardrailTable>) -> Result<Guardrail, Error> {
        let GuardrailTable {
            name,
            keywords,
            judge,
            model,
            on,
            reply,
        } = place.get_ref();
        let guardrail = match (keywords, judge, model) {
            _ if on.as_ref().is_some_and(Vec::is_empty) => {
                Err("`on` is empty, so this guardrail would check nothing".to_owned())
            }
            (Some(keywords), None, None) => {
                Guardrail::keywords(name.as_deref().unwrap_or("keywords"), keywords)
                    .map_err(|error| error.to_string())
            }
            (None, Some(rule), _) if !rule.trim().is_empty() => {
                Ok(Guardrail::judge(name.as_deref().unwrap_or("judge"), rule))
            }
            _ => Err(
                "a guardrail takes either `keywords`, or a rule as `judge` and perhaps a `model`"
                    .to_owned(),
            ),
        };
        let guardrail = guardrail.map_err(|fault| self.source.at(place, fault))?;
        let guardrail = self
            .model(model.as_ref())?
            .into_iter()
            .fold(guardrail, Guardrail::model);
        Ok(reply.iter().fold(
            on.iter().cloned().fold(guardrail, Guardrail::on),
            Guardrail::reply,
        ))
    }

    fn summarize(&mut self, table: &SummarizeTable) -> Result<Summarize, Error> {
        let mut summarize = self
            .model(table.model.as_ref())?
            .into_iter()
            .fold(Summarize::new(), Summarize::model);
        summarize = table
            .tokens
            .map(Into::into)
            .into_iter()
            .fold(summarize, Summarize::after_tokens);
        summarize = table
            .messages
            .map(Into::into)
            .into_iter()
            .fold(summarize, Summarize::after_messages);
        summarize = table.keep.into_iter().fold(summarize, Summarize::keep);
        Ok(table
            .instructions
            .iter()
            .fold(summarize, Summarize::instructions))
    }
}
