//! The keys `a2a` and `headers` of an agent's table.

use indexmap::IndexMap;
use serde::Deserialize;

use super::file::{AgentTable, Name};
use super::variables::{check_destination, expand, names_in};
use crate::a2a::RemoteAgent;
use crate::model::Catalog;
use crate::source::Source;
use crate::{Agent, Error};

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Headers(IndexMap<String, Name>);

impl std::fmt::Debug for Headers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl AgentTable {
    /// The remote agent that the table names, if it names one. Without a catalog the variables are
    /// not looked up, and the agent is good only for checks.
    pub(super) fn remote(
        &self,
        name: &Name,
        source: &Source,
        catalog: Option<&Catalog>,
    ) -> Result<Option<Agent>, Error> {
        // Errors give these lines' numbers and not their text, which may hold a secret.
        let headers = &self.headers.0;
        let Some(url) = &self.a2a else {
            return match headers.values().next() {
                Some(header) => Err(source.on_line_of(header, "`headers` needs `a2a`")),
                None => Ok(None),
            };
        };
        if let Some(key) = self.key_unfit_for_remote() {
            let why = format!("the agent `{name}` is remote, so it has no use for `{key}`");
            return Err(source.on_line_of(name, why));
        }
        let fill = |text: &Name| {
            expand(text.get_ref(), catalog).map_err(|fault| source.on_line_of(text, fault))
        };
        let mut address = fill(url)?;
        if catalog.is_none() && !names_in([url]).is_empty() {
            address = "https://unknown.invalid".into();
        }
        let mut remote =
            RemoteAgent::new(&address).map_err(|error| source.on_line_of(url, error))?;
        for (header, value) in headers {
            remote = remote
                .header(header, fill(value)?)
                .map_err(|error| source.on_line_of(value, error))?;
        }
        if let Some(catalog) = catalog {
            check_destination(url, &Vec::from_iter(headers.values()), catalog)
                .map_err(|error| source.on_line_of(url, error))?;
        }
        Ok(Some(remote.into_agent(name.get_ref())))
    }

    fn key_unfit_for_remote(&self) -> Option<&'static str> {
        let keys = [
            ("sequence", self.sequence.is_some()),
            ("parallel", self.parallel.is_some()),
            ("workflow", self.workflow.is_some()),
            ("subagents", !self.subagents.is_empty()),
            ("handoffs", !self.handoffs.is_empty()),
        ];
        let set = keys.into_iter().find(|(_, is_set)| *is_set);
        set.map(|(key, _)| key).or(self.model_key())
    }
}
