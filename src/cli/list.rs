//! `greenroom threads list`.

use std::time::SystemTime;

use greenroom::store::{Filter, Search, ThreadInfo, ThreadStatus};
use greenroom::{Threads, Wait};
use indexmap::IndexSet;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::exit::{Exit, Failure};
use super::shell::quote;
use super::terminal::{brief, note};
use super::threads::{StoreArgs, ago, or_dash, timestamp};

const TITLE_COLUMNS: usize = 60;

#[derive(clap::Args)]
pub(super) struct ListArgs {
    /// Only those whose title has these words
    #[arg(long, value_name = "WORDS")]
    text: Option<String>,
    /// Only those of this user
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// Only those that this agent owns
    #[arg(long, value_name = "AGENT")]
    owner: Option<String>,
    /// Only those that are idle, running, waiting, interrupted, parked or failed
    #[arg(long)]
    status: Option<ThreadStatus>,
    /// Only those created since then: an age such as 7d, or a date with an optional time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Only those created before then
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before: Option<SystemTime>,
    /// The order to list them in
    #[arg(long, value_enum, default_value_t = Order::Newest)]
    order: Order,
    /// Begin after this id
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    after: String,
    /// How many to list
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Newest,
    Id,
}

pub(super) async fn list(
    threads: &Threads,
    which: ListArgs,
    args: &StoreArgs,
) -> Result<Exit, Failure> {
    let limit = which.limit as usize;
    // One more tells whether there is a next page.
    let mut page = match which.order {
        Order::Newest => newest(threads, which, limit.saturating_add(1)).await?,
        Order::Id => by_id(threads, which, limit.saturating_add(1)).await?,
    };
    let has_more = page.len() > limit;
    page.truncate(limit);
    let header = ["THREAD", "STATUS", "OWNER", "USER", "AGE", "WAITS", "TITLE"];
    let page = threads.with_waits(page).await?;
    let exit = args.print(&page, header, row, object)?;
    if let Some((last, _)) = page.last().filter(|_| has_more) {
        note(&format!("There are more: add --after {}", quote(&last.id)));
    }
    Ok(exit)
}

async fn newest(
    threads: &Threads,
    which: ListArgs,
    limit: usize,
) -> Result<Vec<ThreadInfo>, Failure> {
    let mut search = Search::default()
        .text(which.text.unwrap_or_default())
        .limit(limit);
    search.user = which.user;
    search.owner = which.owner;
    search.status = which.status;
    search.since = which.since;
    search.before = which.before;
    if !which.after.is_empty() {
        let Some(last) = threads
            .list(&Filter::default().id(&which.after))
            .await?
            .pop()
        else {
            return Err(Failure::usage(format!(
                "there is no thread {} to begin after; name the last one that still exists, or \
                 list with --order id",
                quote(&which.after)
            )));
        };
        search = search.after(&last);
    }
    Ok(threads.search(&search).await?)
}

async fn by_id(
    threads: &Threads,
    which: ListArgs,
    limit: usize,
) -> Result<Vec<ThreadInfo>, Failure> {
    if which.text.is_some() || which.since.is_some() || which.before.is_some() {
        return Err(Failure::usage(
            "--order id cannot be used with --text, --since or --before",
        ));
    }
    let mut filter = Filter::default().after(which.after).limit(limit);
    filter.user = which.user;
    filter.owner = which.owner;
    filter.status = which.status;
    Ok(threads.list(&filter).await?)
}

fn row((thread, waits): &(ThreadInfo, Vec<Wait>)) -> [String; 7] {
    let kinds = IndexSet::<_>::from_iter(waits.iter().map(|wait| wait.kind.as_str()));
    let kinds = (!kinds.is_empty()).then(|| Vec::from_iter(kinds).join(","));
    [
        thread.id.clone(),
        thread.status.as_str().into(),
        thread.owner.clone(),
        or_dash(&thread.user),
        ago(thread.updated),
        or_dash(&kinds),
        brief(&or_dash(&thread.title), TITLE_COLUMNS),
    ]
}

fn object((thread, waits): &(ThreadInfo, Vec<Wait>)) -> Value {
    json!({
        "thread": thread.id,
        "status": thread.status,
        "owner": thread.owner,
        "user": thread.user,
        "title": thread.title,
        "created": timestamp(thread.created),
        "updated": timestamp(thread.updated),
        "waits": waits,
    })
}

/// A date or time without an offset is in the machine's time zone.
fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = if let Ok(age) = humantime::parse_duration(text) {
        SystemTime::now().checked_sub(age)
    } else if let Ok(time) = text.parse::<Timestamp>() {
        time.try_into().ok()
    } else {
        text.parse::<DateTime>()
            .and_then(|time| time.to_zoned_datetime(TimeZone::system()))
            .ok()
            .and_then(|time| time.try_into().ok())
    };
    time.ok_or("write an age such as 7d, or a date such as 2026-03-01 or 2026-03-01T09:00")
}
