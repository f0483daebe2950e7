//! Finding threads without reading them.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// What a store knows of a thread without reading its records.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadInfo {
    /// Its id.
    pub id: String,
    /// Where it stands.
    pub status: ThreadStatus,
    /// The agent that takes its next turn.
    pub owner: String,
    /// The user whom it belongs to.
    pub user: Option<String>,
    /// The start of its first prompt as that was stored, on one line. A thread has none until its
    /// first run begins.
    pub title: Option<String>,
    /// When it was made. For a fork, that is when it was forked.
    pub created: SystemTime,
    /// When it last changed. While it is at work, and after a crash, this may be a second behind.
    pub updated: SystemTime,
}

/// Where a thread stands.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ThreadStatus {
    /// Nothing is left to do.
    #[default]
    Idle,
    /// A live runtime works on it.
    Running,
    /// It waits for a person, a time or a signal.
    Waiting,
    /// Its runtime stopped in the middle of work, which can be resumed.
    Interrupted,
    /// Like interrupted, but left alone until someone resumes it by name: it kept crashing, or it
    /// is a fork.
    Parked,
    /// Nothing is left to do, and its latest run has failed. If a model's failure ended that run,
    /// it can be resumed.
    Failed,
}

/// Which threads to list. They come in the order of their ids, 100 at a time unless a limit is set.
/// For the newest first, there is [`Search`](super::Search).
///
/// ```
/// use greenroom::store::{Filter, ThreadStatus};
/// let filter = Filter::default().user("u7").status(ThreadStatus::Waiting);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Only the one with this id.
    pub id: Option<String>,
    /// Only those with this user.
    pub user: Option<String>,
    /// Only those with this owner.
    pub owner: Option<String>,
    /// Only those with this status.
    pub status: Option<ThreadStatus>,
    /// Only those that have not changed since.
    pub unchanged_since: Option<SystemTime>,
    /// Only those whose id sorts after this one, by its bytes. The last id of a page leads to the
    /// next.
    pub after: String,
    /// At most this many.
    pub limit: usize,
}

impl ThreadInfo {
    /// An entry with these fields, without a title, and created when it was updated.
    pub fn new(
        id: String,
        status: ThreadStatus,
        owner: String,
        user: Option<String>,
        updated: SystemTime,
    ) -> Self {
        Self {
            id,
            status,
            owner,
            user,
            title: None,
            created: updated,
            updated,
        }
    }
}

impl ThreadStatus {
    /// Whether no work is open on it.
    pub(crate) fn is_at_rest(self) -> bool {
        matches!(self, Self::Idle | Self::Failed)
    }

    /// Reads a stored status. An unknown one counts as interrupted, so that it is not overlooked.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn stored(name: &str) -> Self {
        name.parse().unwrap_or(Self::Interrupted)
    }

    /// Its name, as it serializes.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Interrupted => "interrupted",
            Self::Parked => "parked",
            Self::Failed => "failed",
        }
    }
}

impl std::str::FromStr for ThreadStatus {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            id: None,
            user: None,
            owner: None,
            status: None,
            unchanged_since: None,
            after: String::new(),
            limit: 100,
        }
    }
}

macro_rules! setters {
    ($($name:ident: $type:ty => $value:expr;)*) => {$(
        #[doc = concat!("Sets [`", stringify!($name), "`](#structfield.", stringify!($name), ").")]
        #[must_use]
        pub fn $name(self, $name: $type) -> Self {
            Self { $name: $value, ..self }
        }
    )*};
}
pub(super) use setters;

impl Filter {
    setters! {
        id: impl Into<String> => Some(id.into());
        user: impl Into<String> => Some(user.into());
        owner: impl Into<String> => Some(owner.into());
        status: ThreadStatus => Some(status);
        unchanged_since: SystemTime => Some(unchanged_since);
        after: impl Into<String> => after.into();
        limit: usize => limit;
    }

    /// Whether `thread` passes all but the limit.
    pub fn matches(&self, thread: &ThreadInfo) -> bool {
        thread.id > self.after
            && self.id.as_ref().is_none_or(|id| *id == thread.id)
            && (self.user.is_none() || self.user == thread.user)
            && self
                .owner
                .as_ref()
                .is_none_or(|owner| *owner == thread.owner)
            && self.status.is_none_or(|status| status == thread.status)
            && self
                .unchanged_since
                .is_none_or(|since| thread.updated <= since)
    }
}
