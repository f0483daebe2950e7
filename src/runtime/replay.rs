//! Rebuilds state from a thread's log, a page at a time.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::journal::{MAIN, retry_store};
use crate::id::InvocationId;
use crate::runtime::untyped::{Id, Retype, is_owner, run_of};
use crate::store::{Entry, Range};
use crate::turn::{Conversation, Envelope, Ledger, Record};
use crate::{Attachment, Outcome, State, Store, StoreError};

const PAGE: usize = 512;

/// What the records of a thread's owners add up to.
#[derive(Default)]
pub(super) struct History {
    pub(super) conversation: Conversation,
    /// For each run, a position that all its records lie past.
    pub(super) runs: HashMap<Id, u64>,
    /// The position of the last record that was read.
    pub(super) position: u64,
}

/// Reads no subagent's records.
pub(super) async fn thread(store: &dyn Store, thread: &str) -> Result<History, StoreError> {
    fold(store, thread, MAIN, Conversation::default(), None).await
}

pub(super) async fn subagent(
    store: &dyn Store,
    thread: &str,
    id: &str,
    state: State,
) -> Result<Conversation, StoreError> {
    Ok(
        fold(store, thread, id, Conversation::with_state(state), None)
            .await?
            .conversation,
    )
}

/// How `run` ended if it was queued and never began.
pub(super) async fn abandoned(
    store: &dyn Store,
    thread: &str,
    run: &str,
) -> Result<Option<Outcome>, StoreError> {
    let log = subagent(store, thread, run, State::default()).await?;
    Ok(log
        .abandoned()
        .filter(|_| run_of(run) == run)
        .map(|ending| Outcome::blank(thread, run, ending.status())))
}

/// How `run` ended or where it stands, unless the journal knows nothing of it.
pub(super) async fn outcome(
    store: &dyn Store,
    thread: &str,
    run: &str,
) -> Result<Option<Outcome>, StoreError> {
    let history = fold(store, thread, MAIN, Conversation::default(), Some(run)).await?;
    let Some(&after) = history.runs.get(run) else {
        return abandoned(store, thread, run).await;
    };
    Ok(Some(ledger(store, thread, run, after).await?.outcome(
        thread,
        &run.retype(),
        &history.conversation,
    )))
}

/// Whether `call` has ever waited for approval.
pub(super) async fn asked_for_approval(
    store: &dyn Store,
    thread: &str,
    call: &str,
) -> Result<bool, StoreError> {
    let Some(caller) = InvocationId::new(call).parent() else {
        return Ok(false);
    };
    // No id has a control character, and PostgreSQL refuses a NUL.
    if caller.contains(char::is_control) {
        return Ok(false);
    }
    let log = if is_owner(&caller) { MAIN } else { &caller };
    let mut found = false;
    scan(store, thread, Some(log), 0, |entry| {
        let record = Envelope::decode(&entry.body)?.record;
        found = matches!(record, Record::ApprovalRequested { call: requested, .. } if *requested == *call);
        Ok(if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })
    .await?;
    Ok(found)
}

/// Folds the records of all invocations and tasks of `run`, which lie past `after`.
pub(super) async fn ledger(
    store: &dyn Store,
    thread: &str,
    run: &str,
    after: u64,
) -> Result<Ledger, StoreError> {
    let (mut ledger, mut is_latest, mut has_tasks) = (Ledger::default(), false, false);
    scan(store, thread, None, after, |entry| {
        let is_main = &*entry.invocation == MAIN;
        // A damaged record fails the agent that needs it. Here it would only keep the run from
        // being closed.
        let Some(Ok(envelope)) =
            (is_main || run_of(&entry.invocation) == run).then(|| Envelope::decode(&entry.body))
        else {
            return Ok(ControlFlow::Continue(()));
        };
        let record = &envelope.record;
        if let (true, Record::Opened { id, .. }) = (is_main, record)
            && std::mem::replace(&mut is_latest, **id == *run)
            && !has_tasks
        {
            return Ok(ControlFlow::Break(()));
        }
        has_tasks |= is_latest && matches!(record, Record::TaskStarted { .. });
        if is_latest
            || !is_main
            || has_tasks && matches!(record, Record::Recovered | Record::Parked)
        {
            ledger.replay(&envelope);
        }
        Ok(ControlFlow::Continue(()))
    })
    .await?;
    Ok(ledger)
}

async fn fold(
    store: &dyn Store,
    thread: &str,
    invocation: &str,
    conversation: Conversation,
    last_run: Option<&str>,
) -> Result<History, StoreError> {
    let (mut history, mut files) = (
        History {
            conversation,
            ..History::default()
        },
        Vec::new(),
    );
    scan(store, thread, Some(invocation), 0, |entry| {
        let record = Envelope::decode(&entry.body)?.record;
        if matches!(record, Record::Opened { .. })
            && last_run.is_some_and(|run| history.runs.contains_key(run))
        {
            return Ok(ControlFlow::Break(()));
        }
        history.conversation.apply(&record)?;
        history.position = entry.position;
        files.extend(record.attachments().into_iter().cloned());
        if let Record::Opened { id, .. } = &record {
            history
                .runs
                .insert(id.retype(), entry.position.saturating_sub(1));
        }
        Ok(ControlFlow::Continue(()))
    })
    .await?;
    // Only an outcome is read up to a certain run, and that shows no attachment.
    if last_run.is_none() {
        load(store, thread, &files).await?;
    }
    Ok(history)
}

/// Gives attachments that were read from records their bytes, which all their clones share.
pub(super) async fn load(
    store: &dyn Store,
    thread: &str,
    files: &[Attachment],
) -> Result<(), StoreError> {
    let mut bodies = HashMap::<_, Arc<str>>::new();
    for file in files {
        if !bodies.contains_key(&file.hash) {
            let body = retry_store(|| store.blob(thread, &file.hash))
                .await?
                .and_then(|body| String::from_utf8(body).ok());
            let lost = || {
                StoreError::Damaged(format!(
                    "attachment {} of thread `{thread}` is lost",
                    file.hash
                ))
            };
            bodies.insert(&file.hash, body.ok_or_else(lost)?.into());
        }
        file.body.get_or_init(|| bodies[&file.hash].clone());
    }
    Ok(())
}

/// An error from `visit` says what is wrong with the entry.
pub(super) async fn scan(
    store: &dyn Store,
    thread: &str,
    invocation: Option<&str>,
    mut after: u64,
    mut visit: impl FnMut(&Entry) -> Result<ControlFlow<()>, String>,
) -> Result<(), StoreError> {
    loop {
        let page = retry_store(|| {
            store.read(
                thread,
                Range {
                    invocation,
                    after,
                    limit: PAGE,
                },
            )
        })
        .await?;
        for entry in &page {
            after = entry.position;
            let damaged = |fault| {
                StoreError::Damaged(format!(
                    "record {after} of thread `{thread}` is unreadable: {fault}"
                ))
            };
            if visit(entry).map_err(damaged)?.is_break() {
                return Ok(());
            }
        }
        if page.len() < PAGE {
            return Ok(());
        }
    }
}
