//! Plans the reads of a search, for a store that has an index for each filter.
//!
//! Each filter's index has every thread that is wanted, newest first, among others. So a page of any
//! of them settles the whole stretch of time that it covers, and the next read can begin where that
//! ends. The indexes take turns. A search with several filters thus costs about as much as its
//! rarest filter allows, and no statistics are needed to tell which one that is.

use std::time::{Duration, SystemTime};

use super::words::terms::{self, Term};
use super::{Matcher, Search};
use crate::store::{ThreadInfo, ThreadStatus};

const MAX_PAGE: usize = 4096;
/// Further words of a text are only checked against the titles that these lead to.
const MAX_WORDS: usize = 16;
/// The statuses of the threads that nobody holds.
const STORED_STATUSES: [ThreadStatus; 5] = [
    ThreadStatus::Idle,
    ThreadStatus::Waiting,
    ThreadStatus::Interrupted,
    ThreadStatus::Parked,
    ThreadStatus::Failed,
];

/// A part of an index. Indexes need not have the threads that are held, which a store reads apart.
pub(in crate::store) enum Source {
    /// The threads whose title has any of these.
    Terms(Vec<Term>),
    /// The threads of the search's user.
    User,
    /// The threads of the search's owner.
    Owner,
    /// The threads with any of these.
    Statuses(Vec<ThreadStatus>),
}

/// The stretch of the order that is left to read.
pub(in crate::store) struct Bounds {
    /// With `id`, the place that all the rest comes after.
    pub(in crate::store) created: SystemTime,
    pub(in crate::store) id: String,
    /// The earliest time of creation.
    pub(in crate::store) since: SystemTime,
}

pub(in crate::store) struct Scan<'a> {
    matcher: Matcher<'a>,
    /// Empty once nothing more can be found.
    sources: Vec<Source>,
    bounds: Bounds,
    reads: usize,
    page_size: usize,
    found: Vec<ThreadInfo>,
}

impl Bounds {
    pub(in crate::store) fn of(search: &Search) -> Self {
        let far_future = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 38);
        let start = (search.before.unwrap_or(far_future), String::new());
        let (created, id) = match &search.after {
            Some(after) => start.min(after.clone()),
            None => start,
        };
        Self {
            created,
            id,
            since: search.since.unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }
}

impl<'a> Scan<'a> {
    pub(in crate::store) fn new(search: &'a Search) -> Self {
        let matcher = Matcher::new(search);
        Self {
            sources: sources(&matcher),
            matcher,
            bounds: Bounds::of(search),
            reads: 0,
            page_size: search.limit.min(MAX_PAGE),
            found: Vec::new(),
        }
    }

    /// What to read next, and how many threads of it.
    pub(in crate::store) fn next_read(&self) -> Option<(&Source, &Bounds, usize)> {
        if self.sources.is_empty() || self.found.len() >= self.matcher.search.limit {
            return None;
        }
        let source = &self.sources[self.reads % self.sources.len()];
        Some((source, &self.bounds, self.page_size))
    }

    /// Takes the result of that read, newest first.
    pub(in crate::store) fn receive(&mut self, page: Vec<ThreadInfo>) {
        match page.last() {
            Some(last) if page.len() >= self.page_size => {
                self.bounds.created = last.created;
                self.bounds.id.clone_from(&last.id);
            }
            _ => self.sources.clear(),
        }
        self.reads += 1;
        if self.reads.is_multiple_of(self.sources.len()) {
            self.page_size = MAX_PAGE.min(self.page_size * 2);
        }
        let room = self.matcher.search.limit - self.found.len();
        let found = page
            .into_iter()
            .filter(|thread| self.matcher.matches(thread));
        self.found.extend(found.take(room));
    }

    pub(in crate::store) fn into_found(self) -> Vec<ThreadInfo> {
        self.found
    }
}

fn sources(matcher: &Matcher<'_>) -> Vec<Source> {
    let search = matcher.search;
    let mut sources = Vec::new();
    if let Some(query) = &matcher.query {
        let words = terms::of_query(query).into_iter().take(MAX_WORDS);
        sources.extend(words.map(Source::Terms));
        if sources.is_empty() {
            return sources;
        }
    }
    sources.extend(search.user.is_some().then_some(Source::User));
    sources.extend(search.owner.is_some().then_some(Source::Owner));
    match search.status {
        Some(status) => sources.push(Source::Statuses(vec![status])),
        None if sources.is_empty() => sources.push(Source::Statuses(STORED_STATUSES.into())),
        None => {}
    }
    sources
}
