//! Rebuilds conversations, views and outcomes from a thread's records.

use std::ops::ControlFlow::{Break, Continue};

use super::inbox;
use super::read::{self, SHORT_PAGE, decode, scan, scan_in_pages};
use crate::id::{InboxId, LogId, RunId, WaitId};
use crate::store::Entry;
use crate::thread::ThreadView;
use crate::turn::{Conversation, Ending, Envelope, InboxItem, Record};
use crate::{Attachment, Outcome, State, Store, StoreError};

/// The conversation in one log, which begins with `state`.
pub(crate) async fn conversation(
    store: &dyn Store,
    thread: &str,
    log: &LogId,
    state: State,
) -> Result<Conversation, StoreError> {
    let mut conversation = Conversation::with_state(state);
    let mut files = Vec::new();
    scan(store, thread, Some(log), 0, |entry| {
        let record = decode(entry)?.record;
        conversation.apply(&record)?;
        files.extend(record.attachments().into_iter().cloned());
        Ok(Continue(()))
    })
    .await?;
    read::attachments(store, thread, &files).await?;
    Ok(conversation)
}

/// The owners' conversation and the view, without the inbox, for a node that holds the thread.
pub(crate) async fn thread(
    store: &dyn Store,
    thread: &str,
) -> Result<(Conversation, ThreadView), StoreError> {
    let mut files = Vec::new();
    let loaded = load(store, thread, &mut files).await?;
    read::attachments(store, thread, &files).await?;
    Ok(loaded)
}

/// The view with its inbox, for a node that does not hold the thread.
pub(crate) async fn view(store: &dyn Store, thread: &str) -> Result<ThreadView, StoreError> {
    let items = inbox::read(store, thread).await?;
    let (_, mut view) = load(store, thread, &mut Vec::new()).await?;
    receive(&mut view, items);
    Ok(view)
}

/// Brings such a view up to date. The inbox is read first, so that an item which has left it is in
/// the journal.
pub(crate) async fn refresh(
    store: &dyn Store,
    thread: &str,
    view: &mut ThreadView,
) -> Result<(), StoreError> {
    let items = inbox::read(store, thread).await?;
    catch_up(store, thread, view).await?;
    receive(view, items);
    Ok(())
}

fn receive(view: &mut ThreadView, items: Vec<(InboxId, InboxItem)>) {
    view.clear_inbox();
    for (id, item) in items {
        view.receive(id, item);
    }
}

/// Reads the main log whole, and the other logs only from the oldest run that can still go on.
async fn load(
    store: &dyn Store,
    thread: &str,
    files: &mut Vec<Attachment>,
) -> Result<(Conversation, ThreadView), StoreError> {
    let mut conversation = Conversation::default();
    let mut view = ThreadView::default();
    // The main log's records since the last moment at which all earlier work was over.
    let mut unsettled = Vec::new();
    let mut settle = |unsettled: &mut Vec<Envelope>| {
        for envelope in unsettled.drain(..) {
            view.apply(&envelope);
        }
    };
    scan(store, thread, Some(&LogId::main()), 0, |entry| {
        let envelope = decode(entry)?;
        if matches!(envelope.record, Record::Opened { .. }) && conversation.tasks().is_empty() {
            settle(&mut unsettled);
        }
        conversation.apply(&envelope.record)?;
        files.extend(envelope.record.attachments().into_iter().cloned());
        unsettled.push(envelope);
        Ok(Continue(()))
    })
    .await?;
    let is_over =
        !conversation.is_open() && !conversation.may_reopen() && conversation.tasks().is_empty();
    // A subagent's wait may be what has kept a throw-away thread.
    let may_be_kept = conversation
        .params()
        .is_some_and(|params| params.kept_after_wait);
    if is_over && !may_be_kept {
        settle(&mut unsettled);
    }
    drop(unsettled);
    catch_up(store, thread, &mut view).await?;
    Ok((conversation, view))
}

async fn catch_up(
    store: &dyn Store,
    thread: &str,
    view: &mut ThreadView,
) -> Result<(), StoreError> {
    scan(store, thread, None, view.position(), |entry| {
        apply(view, entry).map(Continue)
    })
    .await
}

/// Only a damaged record of the main log is an error.
fn apply(view: &mut ThreadView, entry: &Entry) -> Result<(), String> {
    match decode(entry) {
        Ok(envelope) => view.apply(&envelope),
        Err(fault) => {
            let log = LogId::new(entry.invocation.clone());
            if log.is_main() {
                return Err(fault);
            }
            view.skip_damaged(entry.position, &log);
        }
    }
    Ok(())
}

/// The first record in a run's own log, which says whether the run began or was dropped.
async fn run_marker(
    store: &dyn Store,
    thread: &str,
    run: &RunId,
) -> Result<Option<Envelope>, StoreError> {
    let mut marker = None;
    if run.is_well_formed() {
        scan(store, thread, Some(&run.clone().into()), 0, |entry| {
            marker = Some(decode(entry)?);
            Ok(Break(()))
        })
        .await?;
    }
    Ok(marker)
}

/// The record that says what became of the turn or signal with this id, if it left the inbox
/// without beginning a run.
pub(crate) async fn departure(
    store: &dyn Store,
    thread: &str,
    id: &RunId,
) -> Result<Option<Record>, StoreError> {
    let marker = run_marker(store, thread, id).await?;
    Ok(marker.map(|marker| marker.record).filter(|record| {
        matches!(
            record,
            Record::Abandoned { .. } | Record::SignalTaken { .. }
        )
    }))
}

/// How `run` stands now, with a view that knows only this run. `None` unless it has left the queue.
pub(crate) async fn find_run(
    store: &dyn Store,
    thread: &str,
    run: &RunId,
) -> Result<Option<(Outcome, ThreadView)>, StoreError> {
    let start = match run_marker(store, thread, run).await? {
        Some(Envelope {
            record:
                Record::Abandoned {
                    ending: Ending::Merged(into),
                    ..
                },
            ..
        }) => return Box::pin(find_run(store, thread, &into)).await,
        Some(Envelope {
            record: Record::Abandoned { ending, .. },
            ..
        }) => {
            let outcome = Outcome::blank(thread, run.as_str(), ending.status());
            return Ok(Some((outcome, ThreadView::default())));
        }
        Some(marker) => Some(marker.position),
        // A run of 0.1.0 has no marker.
        None => find_opening(store, thread, run).await?,
    };
    match start {
        Some(start) => self::run(store, thread, run, start - 1, u64::MAX)
            .await
            .map(Some),
        None => Ok(None),
    }
}

/// The outcome of `run`, if it has ended.
pub(crate) async fn ended_run(
    store: &dyn Store,
    thread: &str,
    run: &RunId,
) -> Result<Option<Outcome>, StoreError> {
    let found = find_run(store, thread, run).await?;
    Ok(found
        .filter(|(_, view)| view.runs().open().is_none())
        .map(|(outcome, _)| outcome))
}

/// Looks only among the records of 0.1.0, which have no source and stand before all others.
async fn find_opening(
    store: &dyn Store,
    thread: &str,
    run: &RunId,
) -> Result<Option<u64>, StoreError> {
    let mut position = None;
    let main = LogId::main();
    scan_in_pages(store, thread, Some(&main), 0, SHORT_PAGE, |entry| {
        let envelope = decode(entry)?;
        match envelope.record {
            _ if envelope.source.is_some() => Ok(Break(())),
            Record::Opened { id, .. } if id.run() == *run => {
                position = Some(entry.position);
                Ok(Break(()))
            }
            _ => Ok(Continue(())),
        }
    })
    .await?;
    Ok(position)
}

/// How `run` stands at the position `end`, with a view that knows only this run. This reads the
/// run's own records, which lie past `start`.
pub(crate) async fn run(
    store: &dyn Store,
    thread: &str,
    run: &RunId,
    start: u64,
    end: u64,
) -> Result<(Outcome, ThreadView), StoreError> {
    let mut conversation = Conversation::default();
    let mut view = ThreadView::default();
    let mut owns_main_log = false;
    scan_in_pages(store, thread, None, start, SHORT_PAGE, |entry| {
        let is_over = view.runs().has_begun(run) && !owns_main_log;
        if entry.position > end || is_over && view.open_tasks().next().is_none() {
            return Ok(Break(()));
        }
        match LogId::new(entry.invocation.clone()).invocation() {
            Some(invocation) if invocation.run() == *run => {
                apply(&mut view, entry)?;
            }
            Some(_) => {}
            None => {
                let envelope = decode(entry)?;
                if let Record::Opened { id, .. } = &envelope.record {
                    owns_main_log = id.run() == *run;
                }
                if owns_main_log {
                    view.apply(&envelope);
                    conversation.apply_out_of_context(envelope.record)?;
                }
            }
        }
        Ok(Continue(()))
    })
    .await?;
    let mut outcome = conversation.outcome(thread, run);
    if let Some(ledger) = view.runs().ledger(run) {
        ledger.spending.bill(&mut outcome);
        outcome.failed_subagents = ledger.failed_subagents();
    }
    Ok((outcome, view))
}

/// Whether a wait with this id was ever opened.
pub(crate) async fn was_opened(
    store: &dyn Store,
    thread: &str,
    wait: &WaitId,
) -> Result<bool, StoreError> {
    // No id has a control character, and PostgreSQL refuses a NUL.
    let caller = wait
        .call()
        .invocation()
        .parent()
        .filter(|caller| !caller.as_str().contains(char::is_control));
    let Some(caller) = caller else {
        return Ok(false);
    };
    let mut found = false;
    scan(store, thread, Some(&caller.log()), 0, |entry| {
        found = decode(entry)?
            .record
            .wait()
            .is_some_and(|opened| opened.id == *wait);
        Ok(if found { Break(()) } else { Continue(()) })
    })
    .await?;
    Ok(found)
}
