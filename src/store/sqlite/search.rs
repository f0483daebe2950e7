//! Finds threads, newest first.
//!
//! Those that nobody holds come from the indexes. Those with a holder are all read, since they may
//! not be indexed yet, and only their holder's lock file tells their status.

use rusqlite::{Connection, ToSql};

use super::error::QueryError;
use super::holder::Holder;
use super::listing::{COLUMNS, thread_info};
use super::queries::microseconds;
use super::search_index;
use crate::store::search::scan::{Bounds, Scan, Source};
use crate::store::search::{Matcher, sort_newest_first};
use crate::store::{Search, ThreadInfo};

// Parameters 1 to 3 are the bounds. SQLite uses a partial index only for a query that repeats the
// index's condition.
const HELD: &str = "
    threads INDEXED BY active_threads
    WHERE (holder IS NOT NULL OR status != 'idle') AND holder > ''
    AND (?4 IS NULL OR user = ?4) AND (?5 IS NULL OR owner = ?5)";
const BY_STATUS: &str = "threads INDEXED BY newest_by_status WHERE holder IS NULL AND status = ?4";
const BY_OWNER: &str =
    "threads INDEXED BY newest_by_owner WHERE is_indexed AND holder IS NULL AND owner = ?4";
const BY_USER: &str =
    "threads INDEXED BY newest_by_user WHERE is_indexed AND holder IS NULL AND user = ?4";
const BY_TERMS: &str = "
    title_terms CROSS JOIN threads ON key = thread
    WHERE title_terms MATCH ?4 AND title_terms.rowid BETWEEN ?3 AND ?1 AND holder IS NULL";

const NEWEST_FIRST: &str = "created_us DESC, id DESC";
const NEWEST_TERMS_FIRST: &str = "title_terms.rowid DESC";

pub(super) fn search(
    db: &Connection,
    search: &Search,
    me: &Holder,
) -> Result<Vec<ThreadInfo>, QueryError> {
    let mut scan = Scan::new(search);
    while let Some((source, bounds, limit)) = scan.next_read() {
        let page = Page {
            db,
            me,
            bounds,
            limit,
        }
        .of(source, search)?;
        scan.receive(page);
    }
    let mut threads = scan.into_found();

    let matcher = Matcher::new(search);
    let page = Page {
        db,
        me,
        bounds: &Bounds::of(search),
        limit: search.limit,
    };
    let is_wanted = |thread: &ThreadInfo| matcher.matches(thread);
    threads.extend(page.read(
        HELD,
        NEWEST_FIRST,
        &[&search.user, &search.owner],
        is_wanted,
    )?);
    sort_newest_first(&mut threads);
    threads.truncate(search.limit);
    Ok(threads)
}

struct Page<'a> {
    db: &'a Connection,
    me: &'a Holder,
    bounds: &'a Bounds,
    limit: usize,
}

impl Page<'_> {
    fn of(&self, source: &Source, search: &Search) -> rusqlite::Result<Vec<ThreadInfo>> {
        let read = |from, order, value: &dyn ToSql| self.read(from, order, &[value], |_| true);
        match source {
            Source::Terms(terms) => read(
                BY_TERMS,
                NEWEST_TERMS_FIRST,
                &search_index::join(terms, " OR "),
            ),
            Source::User => read(BY_USER, NEWEST_FIRST, &search.user),
            Source::Owner => read(BY_OWNER, NEWEST_FIRST, &search.owner),
            Source::Statuses(statuses) => {
                let mut threads = Vec::new();
                for status in statuses {
                    threads.extend(read(BY_STATUS, NEWEST_FIRST, &status.as_str())?);
                }
                sort_newest_first(&mut threads);
                threads.truncate(self.limit);
                Ok(threads)
            }
        }
    }

    fn read(
        &self,
        from: &str,
        order: &str,
        values: &[&dyn ToSql],
        is_wanted: impl Fn(&ThreadInfo) -> bool,
    ) -> rusqlite::Result<Vec<ThreadInfo>> {
        let Bounds { created, id, since } = self.bounds;
        let bounds: [&dyn ToSql; 3] = [&microseconds(*created), id, &microseconds(*since)];
        let mut select = self.db.prepare_cached(&page_sql(from, order))?;
        let mut rows = select.query(&*[&bounds, values].concat())?;
        let mut threads = Vec::new();
        while threads.len() < self.limit
            && let Some(row) = rows.next()?
        {
            let thread = thread_info(row, self.me)?;
            if is_wanted(&thread) {
                threads.push(thread);
            }
        }
        Ok(threads)
    }
}

fn page_sql(from: &str, order: &str) -> String {
    format!(
        "SELECT {COLUMNS} FROM {from} AND head > 0
         AND created_us BETWEEN ?3 AND ?1 AND (created_us < ?1 OR id < ?2) ORDER BY {order}"
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::sqlite::schema;

    #[test]
    fn each_source_is_a_range_of_its_index_and_needs_no_sort_but_of_ties() {
        let folder = tempfile::tempdir().unwrap();
        let db = schema::open(&folder.path().join("store.db"), Duration::ZERO).unwrap();
        let plan = |from, order| {
            let sql = format!("EXPLAIN QUERY PLAN {}", page_sql(from, order));
            let mut explain = db.prepare(&sql).unwrap();
            let steps = explain.raw_query().mapped(|row| row.get::<_, String>(3));
            steps.map(Result::unwrap).collect::<Vec<_>>()
        };

        for (from, column) in [
            (BY_STATUS, "status"),
            (BY_OWNER, "owner"),
            (BY_USER, "user"),
        ] {
            let seek = format!(
                "SEARCH threads USING INDEX newest_by_{column} \
                 ({column}=? AND created_us>? AND created_us<?)"
            );
            let ties = "USE TEMP B-TREE FOR LAST TERM OF ORDER BY";
            assert_eq!(plan(from, NEWEST_FIRST), [&seek, ties]);
        }
        let [terms, thread] = plan(BY_TERMS, NEWEST_TERMS_FIRST).try_into().unwrap();
        // FTS5 names the constraints that it applies itself: the match, and both ends of the range.
        assert!(terms.contains("VIRTUAL TABLE INDEX"), "{terms}");
        assert!(
            ['M', '<', '>'].iter().all(|&c| terms.contains(c)),
            "{terms}"
        );
        assert_eq!(thread, "SEARCH threads USING INTEGER PRIMARY KEY (rowid=?)");
        let held = plan(HELD, NEWEST_FIRST);
        assert_eq!(
            held[0],
            "SEARCH threads USING INDEX active_threads (holder>?)"
        );
    }
}
