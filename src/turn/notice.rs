//! What waits in the store for one of the host's hooks. The serde names in this file are part of the
//! storage format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::finished::FinishedRun;
use super::record::{decode, encode};
use super::wait::OpenedWait;
use crate::id::RunId;
use crate::util::new_id;

/// The id of a notice of waits begins with this, and that of a finished run never does.
const WAITS_PREFIX: &str = "waits-";

#[derive(Debug, Clone)]
pub(crate) enum Notice {
    Finished(Box<FinishedRun>),
    Waits(NewWaits),
}

/// The waits that one batch has opened. They share a notice, since a batch has room for one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NewWaits {
    pub(crate) id: Arc<str>,
    pub(crate) thread: Arc<str>,
    pub(crate) waits: Vec<NewWait>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NewWait {
    /// Who asked, so that erasing a user finds this even if its thread is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<Arc<str>>,
    pub(crate) run: RunId,
    /// In milliseconds since the Unix epoch.
    pub(crate) since: u64,
    pub(crate) wait: OpenedWait,
}

impl Notice {
    /// `None` if there are no waits.
    pub(crate) fn of_waits(thread: &Arc<str>, waits: Vec<NewWait>) -> Option<Self> {
        (!waits.is_empty()).then(|| {
            Self::Waits(NewWaits {
                id: format!("{WAITS_PREFIX}{}", new_id()).into(),
                thread: thread.clone(),
                waits,
            })
        })
    }

    pub(crate) fn is_id_of_waits(id: &str) -> bool {
        id.starts_with(WAITS_PREFIX)
    }

    pub(crate) fn id(&self) -> &Arc<str> {
        match self {
            Self::Finished(run) => &run.id,
            Self::Waits(waits) => &waits.id,
        }
    }

    pub(crate) fn thread(&self) -> &str {
        match self {
            Self::Finished(run) => &run.thread,
            Self::Waits(waits) => &waits.thread,
        }
    }

    /// Whether it is about a run of this user's.
    pub(crate) fn concerns(&self, user: &str) -> bool {
        let is_theirs = |asker: &Option<Arc<str>>| asker.as_deref() == Some(user);
        match self {
            Self::Finished(run) => is_theirs(&run.user),
            Self::Waits(new) => new.waits.iter().any(|wait| is_theirs(&wait.user)),
        }
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::Finished(run) => encode(run),
            Self::Waits(waits) => encode(waits),
        }
    }

    pub(crate) fn decode(id: &str, bytes: &[u8]) -> Result<Self, String> {
        if Self::is_id_of_waits(id) {
            decode(bytes).map(Self::Waits)
        } else {
            decode(bytes).map(Self::Finished)
        }
    }
}
