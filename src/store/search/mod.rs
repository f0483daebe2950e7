//! Finding threads, newest first.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) mod scan;
pub(crate) mod title;
pub(super) mod words;

use std::time::SystemTime;

use words::Query;

use super::listing::{ThreadInfo, ThreadStatus, setters};

/// Which threads to find. They come newest first, by the time of their creation and then by their
/// ids, 100 at a time unless a limit is set.
///
/// ```
/// use greenroom::store::{Search, ThreadStatus};
/// let search = Search::default().text("refund").status(ThreadStatus::Waiting);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Search {
    /// Only those whose title has each of these words, in any case and form. In scripts without
    /// spaces, such as Chinese, any part of the title counts as a word. A blank text is no filter.
    pub text: String,
    /// Only those with this user.
    pub user: Option<String>,
    /// Only those with this owner.
    pub owner: Option<String>,
    /// Only those with this status.
    pub status: Option<ThreadStatus>,
    /// Only those created at this time or later.
    pub since: Option<SystemTime>,
    /// Only those created before this time.
    pub before: Option<SystemTime>,
    /// Only those that come after the thread with this time of creation and this id.
    pub after: Option<(SystemTime, String)>,
    /// At most this many.
    pub limit: usize,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            text: String::new(),
            user: None,
            owner: None,
            status: None,
            since: None,
            before: None,
            after: None,
            limit: 100,
        }
    }
}

impl Search {
    setters! {
        text: impl Into<String> => text.into();
        user: impl Into<String> => Some(user.into());
        owner: impl Into<String> => Some(owner.into());
        status: ThreadStatus => Some(status);
        since: SystemTime => Some(since);
        before: SystemTime => Some(before);
        limit: usize => limit;
    }

    /// Asks for the page that follows `last`, even if that thread has been deleted meanwhile.
    #[must_use]
    pub fn after(self, last: &ThreadInfo) -> Self {
        Self {
            after: Some((last.created, last.id.clone())),
            ..self
        }
    }

    /// The first page of those `threads` that pass.
    pub(super) fn page_of(&self, threads: impl IntoIterator<Item = ThreadInfo>) -> Vec<ThreadInfo> {
        let matcher = Matcher::new(self);
        let mut threads: Vec<_> = threads.into_iter().collect();
        sort_newest_first(&mut threads);
        let found = threads.into_iter().filter(|thread| matcher.matches(thread));
        found.take(self.limit).collect()
    }
}

/// A search whose text has been split into words.
pub(super) struct Matcher<'a> {
    search: &'a Search,
    query: Option<Query>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(search: &'a Search) -> Self {
        Self {
            search,
            query: Query::parse(&search.text),
        }
    }

    /// Whether `thread` passes all but the limit.
    pub(super) fn matches(&self, thread: &ThreadInfo) -> bool {
        let search = self.search;
        let title = thread.title.as_deref().unwrap_or_default();
        (search.user.is_none() || search.user == thread.user)
            && search
                .owner
                .as_ref()
                .is_none_or(|owner| *owner == thread.owner)
            && search.status.is_none_or(|status| status == thread.status)
            && search.since.is_none_or(|since| thread.created >= since)
            && search.before.is_none_or(|before| thread.created < before)
            && search
                .after
                .as_ref()
                .is_none_or(|(created, id)| place(thread) < (*created, id))
            && self.query.as_ref().is_none_or(|query| query.matches(title))
    }
}

fn place(thread: &ThreadInfo) -> (SystemTime, &str) {
    (thread.created, &thread.id)
}

pub(super) fn sort_newest_first(threads: &mut [ThreadInfo]) {
    threads.sort_by(|one, other| place(other).cmp(&place(one)));
}
