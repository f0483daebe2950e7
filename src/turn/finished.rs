//! A finished run that waits in the store for the host's hook. It holds the whole outcome, since
//! the thread may be deleted before the hook runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::params::RunParams;
use super::record::Ending;
use super::stored;
use crate::id::RunId;
use crate::util::new_id;
use crate::{Citation, Error, FailedSubagent, Outcome, Usage};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FinishedRun {
    /// Differs from the run's id, since a failed run that is resumed ends twice.
    pub(crate) id: Arc<str>,
    /// Who asked, so that erasing a user finds this even if its thread is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<Arc<str>>,
    pub(super) thread: Arc<str>,
    run: RunId,
    agent: Arc<str>,
    text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    citations: Vec<StoredCitation>,
    ending: Ending,
    usage: BTreeMap<String, StoredUsage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    failed_subagents: Vec<StoredFailure>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct StoredFailure {
    path: Vec<String>,
    invocation: String,
    #[serde(with = "stored::failure")]
    error: Error,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct StoredUsage(#[serde(with = "stored::StoredUsage")] Usage);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct StoredCitation(#[serde(with = "stored::StoredCitation")] Citation);

impl FinishedRun {
    pub(crate) fn new(
        thread: Arc<str>,
        run: RunId,
        params: &RunParams,
        agent: Arc<str>,
        text: String,
        ending: Ending,
    ) -> Self {
        Self {
            id: new_id().into(),
            user: params.user.clone(),
            thread,
            run,
            agent,
            text,
            citations: Vec::new(),
            ending,
            usage: BTreeMap::new(),
            failed_subagents: Vec::new(),
        }
    }

    pub(super) fn with_citations(self, citations: Vec<Citation>) -> Self {
        Self {
            citations: citations.into_iter().map(StoredCitation).collect(),
            ..self
        }
    }

    pub(crate) fn set_usage(&mut self, by_agent: &BTreeMap<String, Usage>) {
        self.usage = by_agent
            .iter()
            .map(|(agent, usage)| (agent.clone(), StoredUsage(*usage)))
            .collect();
    }

    pub(crate) fn set_failed_subagents(&mut self, failures: Vec<FailedSubagent>) {
        let stored = failures.into_iter().map(|failure| StoredFailure {
            path: failure.path,
            invocation: failure.invocation,
            error: failure.error,
        });
        self.failed_subagents = stored.collect();
    }

    pub(crate) fn into_outcome(self) -> Outcome {
        let blank = Outcome::blank(&self.thread, self.run.as_str(), self.ending.status());
        let mut outcome = Outcome {
            agent: self.agent.to_string(),
            text: self.text,
            citations: self.citations.into_iter().map(|stored| stored.0).collect(),
            ..blank
        };
        for (agent, StoredUsage(usage)) in self.usage {
            outcome.usage.add(usage);
            outcome.usage_by_agent.insert(agent, usage);
        }
        for failure in self.failed_subagents {
            outcome.failed_subagents.push(FailedSubagent {
                agent: failure.path.last().cloned().unwrap_or_default(),
                path: failure.path,
                invocation: failure.invocation,
                error: failure.error,
            });
        }
        outcome
    }
}
