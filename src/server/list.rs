//! A page of threads.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::ApiError;
use super::extract::{Query, parse_time};
use super::threads::ThreadSummary;
use super::{Caller, ServerState};
use crate::Threads;
use crate::store::{Filter, Search, ThreadInfo, ThreadStatus};

const MAX_PAGE: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ThreadsQuery {
    /// Words that the title must have.
    text: Option<String>,
    /// Only the thread with this id, whatever else is asked for.
    id: Option<String>,
    user: Option<String>,
    owner: Option<String>,
    status: Option<ThreadStatus>,
    /// The earliest time of creation, in RFC 3339.
    since: Option<String>,
    /// Only threads created before this time, in RFC 3339.
    before: Option<String>,
    #[serde(default)]
    order: Order,
    /// The last id of the page before.
    #[serde(default)]
    after: String,
    /// Default: 100. At most 1,000.
    limit: Option<usize>,
}

/// The newest first, which is the default, or in the order of their ids.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Order {
    #[default]
    Newest,
    Id,
}

pub(super) async fn threads(
    State(server): ServerState,
    Extension(caller): Extension<Caller>,
    Query(query): Query<ThreadsQuery>,
) -> Result<Json<Vec<ThreadSummary>>, ApiError> {
    let threads = server.runtime.threads();
    let page = match (&query.id, query.order) {
        (Some(id), _) => match server.find_thread(&caller, id).await {
            Err(refusal) if refusal.status() == StatusCode::NOT_FOUND => Vec::new(),
            found => found?.into_iter().collect(),
        },
        (None, Order::Newest) => newest(&threads, &caller, query).await?,
        (None, Order::Id) => by_id(&threads, &caller, query).await?,
    };
    let listed = threads.with_waits(page).await?.into_iter();
    Ok(Json(
        listed
            .map(|(info, waits)| ThreadSummary::new(info, waits))
            .collect(),
    ))
}

async fn newest(
    threads: &Threads,
    caller: &Caller,
    query: ThreadsQuery,
) -> Result<Vec<ThreadInfo>, ApiError> {
    let mut search = Search::default().limit(query.page_size());
    search.text = query.text.unwrap_or_default();
    search.user = caller.acting_for(query.user)?;
    search.owner = query.owner;
    search.status = query.status;
    search.since = parse_time("since", query.since)?;
    search.before = parse_time("before", query.before)?;
    if !query.after.is_empty() {
        let last = threads
            .list(&Filter::default().id(query.after))
            .await?
            .pop();
        // Another user's thread gets the same answer as none.
        let Some(last) = last.filter(|last| caller.may_access(last.user.as_deref())) else {
            return Err(ApiError::input(
                "`after` names no thread; name the last one that still exists, or list with \
                 `order=id`",
            ));
        };
        search = search.after(&last);
    }
    Ok(threads.search(&search).await?)
}

async fn by_id(
    threads: &Threads,
    caller: &Caller,
    query: ThreadsQuery,
) -> Result<Vec<ThreadInfo>, ApiError> {
    if query.text.is_some() || query.since.is_some() || query.before.is_some() {
        return Err(ApiError::input(
            "`order=id` cannot be used with `text`, `since` or `before`",
        ));
    }
    let mut filter = Filter::default().limit(query.page_size());
    filter.after = query.after;
    filter.user = caller.acting_for(query.user)?;
    filter.owner = query.owner;
    filter.status = query.status;
    Ok(threads.list(&filter).await?)
}

impl ThreadsQuery {
    fn page_size(&self) -> usize {
        self.limit.unwrap_or(100).min(MAX_PAGE)
    }
}
