//! Lists threads in the order of their ids.
//!
//! No column says that a thread is running, since that depends on whether its holder is alive. The
//! index `active_threads` therefore groups threads by holder and stored status, each group in the
//! order of its ids. A listing by status reads only the groups that can have that status.

use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::error::QueryError;
use super::holder::Holder;
use super::queries::time;
use crate::store::{Filter, ThreadInfo, ThreadStatus};

pub(super) const COLUMNS: &str =
    "id, status, owner, user, title, created_us, updated_us, holder, epoch";

// SQLite uses a partial index only for a query that repeats the index's condition.
const NEXT_HOLDER: &str = "
    SELECT holder FROM threads INDEXED BY active_threads
    WHERE (holder IS NOT NULL OR status != 'idle') AND holder > ? ORDER BY holder LIMIT 1";
const NEXT_STATUS: &str = "
    SELECT status FROM threads INDEXED BY active_threads
    WHERE (holder IS NOT NULL OR status != 'idle') AND holder IS ? AND status > ?
    ORDER BY status LIMIT 1";
const FROM_GROUP: &str = "
    FROM threads INDEXED BY active_threads
    WHERE (holder IS NOT NULL OR status != 'idle') AND holder IS ?2 AND status = ?3";

/// The threads with one holder, or none, and one stored status.
struct Group {
    holder: Option<String>,
    status: String,
}

pub(super) fn list(
    db: &Connection,
    filter: &Filter,
    me: &Holder,
) -> Result<Vec<ThreadInfo>, QueryError> {
    let listing = Listing { db, filter, me };
    let threads = if let Some(id) = &filter.id {
        listing.page("FROM threads WHERE id = ?2", [&filter.after, id])
    } else if let Some(user) = &filter.user {
        listing.page("FROM threads WHERE user = ?2", [&filter.after, user])
    } else {
        match filter.status {
            None | Some(ThreadStatus::Idle) => {
                listing.page("FROM threads WHERE true", [&filter.after])
            }
            Some(status) => listing.with_status(status),
        }
    };
    Ok(threads?)
}

struct Listing<'a> {
    db: &'a Connection,
    filter: &'a Filter,
    me: &'a Holder,
}

impl Listing<'_> {
    fn with_status(&self, status: ThreadStatus) -> rusqlite::Result<Vec<ThreadInfo>> {
        let mut threads = Vec::new();
        for group in self.groups()? {
            if self.may_have(&group, status) {
                let parameters = params![self.filter.after, group.holder, group.status];
                threads.extend(self.page(FROM_GROUP, parameters)?);
            }
        }
        threads.sort_by(|a, b| a.id.cmp(&b.id));
        threads.truncate(self.filter.limit);
        Ok(threads)
    }

    fn may_have(&self, group: &Group, status: ThreadStatus) -> bool {
        let is_stored = ThreadStatus::stored(&group.status) == status;
        match group.holder.as_deref() {
            // A row still names this holder if the write of its release has failed.
            Some(holder) if holder == self.me.id() => status == ThreadStatus::Running || is_stored,
            Some(peer) if self.me.is_peer_alive(peer) => status == ThreadStatus::Running,
            _ => is_stored,
        }
    }

    /// Finds each group with one seek in the index, however many threads it has.
    fn groups(&self) -> rusqlite::Result<Vec<Group>> {
        let mut next_holder = self.db.prepare_cached(NEXT_HOLDER)?;
        let mut next_status = self.db.prepare_cached(NEXT_STATUS)?;
        let first_column = |row: &Row<'_>| row.get::<_, String>(0);

        let mut groups = Vec::new();
        let mut holder: Option<String> = None;
        loop {
            let mut status = String::new();
            while let Some(next) = next_status
                .query_row(params![holder, status], first_column)
                .optional()?
            {
                status = next;
                groups.push(Group {
                    holder: holder.clone(),
                    status: status.clone(),
                });
            }
            holder = next_holder
                .query_row([holder.unwrap_or_default()], first_column)
                .optional()?;
            if holder.is_none() {
                return Ok(groups);
            }
        }
    }

    /// The first rows of `source` that pass the filter. Parameter 1 is the id to start after.
    fn page(&self, source: &str, parameters: impl Params) -> rusqlite::Result<Vec<ThreadInfo>> {
        let mut select = self.db.prepare_cached(&page_sql(source))?;
        let mut rows = select.query(parameters)?;
        let mut threads = Vec::new();
        while threads.len() < self.filter.limit
            && let Some(row) = rows.next()?
        {
            let thread = thread_info(row, self.me)?;
            if self.filter.matches(&thread) {
                threads.push(thread);
            }
        }
        Ok(threads)
    }
}

/// Reads a row of [`COLUMNS`].
pub(super) fn thread_info(row: &Row<'_>, me: &Holder) -> rusqlite::Result<ThreadInfo> {
    let status = match row.get_ref(7)?.as_str_or_null()? {
        Some(holder) if me.is_claim_live(holder, row.get(8)?) => ThreadStatus::Running,
        _ => ThreadStatus::stored(row.get_ref(1)?.as_str()?),
    };
    Ok(ThreadInfo {
        id: row.get(0)?,
        status,
        owner: row.get(2)?,
        user: row.get(3)?,
        title: row.get(4)?,
        created: time(row.get(5)?),
        updated: time(row.get(6)?),
    })
}

fn page_sql(source: &str) -> String {
    format!("SELECT {COLUMNS} {source} AND id > ?1 AND head > 0 ORDER BY id")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rusqlite::StatementStatus;

    use super::*;
    use crate::store::sqlite::schema;

    const STATUSES: [ThreadStatus; 4] = [
        ThreadStatus::Running,
        ThreadStatus::Interrupted,
        ThreadStatus::Waiting,
        ThreadStatus::Parked,
    ];

    struct Fixture {
        db: Connection,
        me: Holder,
        peer: Holder,
        _folder: tempfile::TempDir,
    }

    impl Fixture {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("store.db");
            Self {
                db: schema::open(&path, Duration::ZERO).unwrap(),
                me: Holder::register(&path).unwrap(),
                peer: Holder::register(&path).unwrap(),
                _folder: folder,
            }
        }

        fn add(&self, prefix: &str, count: u32, holder: Option<&str>, status: &str, epoch: u64) {
            let insert = "
                WITH RECURSIVE numbers (n) AS (
                    SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?2
                )
                INSERT INTO threads (id, holder, status, epoch, head)
                SELECT ?1 || n, ?3, ?4, ?5, 1 FROM numbers";
            let parameters = params![prefix, count, holder, status, epoch];
            self.db.execute(insert, parameters).unwrap();
        }

        fn ids(&self, filter: &Filter) -> Vec<String> {
            let threads = list(&self.db, filter, &self.me).unwrap();
            threads.into_iter().map(|thread| thread.id).collect()
        }

        /// The instructions that SQLite's virtual machine runs for a listing.
        fn steps(&self, filter: &Filter) -> i32 {
            assert_eq!(self.ids(filter).len(), filter.limit);
            let steps_of = |sql: &str| {
                let statement = self.db.prepare_cached(sql).unwrap();
                let steps = statement.reset_status(StatementStatus::VmStep);
                assert!(steps > 0, "{sql}");
                steps
            };
            steps_of(NEXT_HOLDER) + steps_of(NEXT_STATUS) + steps_of(&page_sql(FROM_GROUP))
        }
    }

    #[test]
    fn a_listing_by_status_merges_the_threads_of_all_holders_in_order() {
        let store = Fixture::new();
        store.me.add_claim(1);
        store.add("a", 1, Some(store.peer.id()), "interrupted", 2);
        store.add("b", 1, Some("dead"), "interrupted", 3);
        store.add("c", 1, Some(store.me.id()), "idle", 1);
        store.add("d", 1, None, "interrupted", 4);
        store.add("e", 1, Some(store.me.id()), "interrupted", 5);
        store.add("f", 1, Some(store.peer.id()), "waiting", 6);
        store.add("g", 1, Some("dead"), "waiting", 7);
        store.add("h", 1, None, "parked", 8);
        store.add("i", 1, None, "unknown", 9);
        store.add("j", 1, Some("dead"), "idle", 10);
        let with = |status| Filter::default().status(status);

        assert_eq!(store.ids(&with(ThreadStatus::Running)), ["a1", "c1", "f1"]);
        assert_eq!(store.ids(&with(ThreadStatus::Waiting)), ["g1"]);
        assert_eq!(store.ids(&with(ThreadStatus::Parked)), ["h1"]);
        assert_eq!(store.ids(&with(ThreadStatus::Idle)), ["j1"]);
        let interrupted = with(ThreadStatus::Interrupted);
        assert_eq!(store.ids(&interrupted), ["b1", "d1", "e1", "i1"]);
        assert_eq!(store.ids(&interrupted.after("b1").limit(2)), ["d1", "e1"]);
    }

    #[test]
    fn a_page_by_status_takes_no_more_work_in_a_larger_store() {
        let store = Fixture::new();
        let fill = |prefix: &str, count| {
            let groups = [
                (None, "idle"),
                (None, "interrupted"),
                (None, "parked"),
                (None, "waiting"),
                (Some("dead"), "interrupted"),
                (Some(store.peer.id()), "interrupted"),
            ];
            for (number, (holder, status)) in groups.into_iter().enumerate() {
                store.add(&format!("{prefix}{number}-"), count, holder, status, 1);
            }
        };
        let steps =
            || STATUSES.map(|status| store.steps(&Filter::default().status(status).limit(5)));
        fill("b", 10);
        let small = steps();

        fill("a", 2000);

        assert_eq!(steps(), small);
    }
}
