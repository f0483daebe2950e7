//! Copies a thread's records up to one step. The copy is what a crash at that step would have left.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::commit::Commit;
use super::read::{decode, scan};
use super::retry::retry_store;
use crate::agent::Blob;
use crate::id::{InvocationId, LogId, RunId, RunRenames};
use crate::store::ThreadStatus;
use crate::turn::{Conversation, Envelope, Prompt, Record};
use crate::{Error, Status, Store, StoreError};

pub(crate) struct Copy {
    records: Vec<Envelope>,
    blobs: Vec<Blob>,
    status: ThreadStatus,
}

impl Copy {
    /// `None` if there is no such thread.
    pub(crate) async fn read(
        store: &dyn Store,
        thread: &str,
        at: Option<u64>,
    ) -> Result<Option<Self>, Error> {
        let mut records = Vec::new();
        let mut conversation = Conversation::default();
        let mut last = 0;
        scan(store, thread, None, 0, |entry| {
            let envelope = decode(entry)?;
            last = entry.position;
            let is_past_step = at.is_some_and(|at| last > at);
            if is_past_step
                && !records
                    .last()
                    .is_some_and(|before| completes(before, &envelope))
            {
                return Ok(ControlFlow::Break(()));
            }
            if envelope.log.is_main() {
                conversation.apply(&envelope.record)?;
            }
            records.push(envelope);
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        match at {
            _ if last == 0 => return Ok(None),
            Some(at) if at == 0 || at > last => {
                return Err(Error::Input(format!("thread `{thread}` has no step {at}")));
            }
            _ => {}
        }
        let mut unfinished = unfinished_runs(&conversation, &records);
        let status = match conversation.status() {
            Status::Failed { .. } => ThreadStatus::Failed,
            _ => ThreadStatus::Idle,
        };
        let mut copy = Self {
            blobs: blobs(store, thread, &records).await?,
            records,
            status,
        };
        let is_unfinished = !unfinished.is_empty();
        // A failed run is not parked, but can be resumed as well.
        if conversation.may_reopen() {
            unfinished.extend(conversation.turn_id().map(InvocationId::run));
        }
        copy.detach(unfinished);
        if is_unfinished {
            copy.park();
        }
        Ok(Some(copy))
    }

    /// Gives the runs that can go on ids of their own, or their tools would share idempotency keys
    /// with the original's.
    fn detach(&mut self, unfinished: BTreeSet<RunId>) {
        let renames: RunRenames = unfinished
            .into_iter()
            .map(|run| (run, RunId::generate()))
            .collect();
        for envelope in &mut self.records {
            if let Record::Opened {
                id,
                params: Some(params),
                ..
            } = &mut envelope.record
            {
                params.throwaway = false;
                let is_from_first_release = envelope.source.is_none();
                if is_from_first_release && renames.contains_key(&id.run()) {
                    params.original_id.get_or_insert(id.run());
                }
            }
            // What the original has begun elsewhere is not the copy's to undo.
            if let Record::CleanupSet { value } = &mut envelope.record {
                value.take();
            }
            envelope.rename_runs(&renames);
        }
    }

    fn park(&mut self) {
        if let Some(last) = self.records.last() {
            let parked = Envelope {
                log: LogId::main(),
                worked: 0,
                record: Record::Parked,
                details: None,
                ..last.clone()
            };
            self.records.push(parked);
            self.status = ThreadStatus::Parked;
        }
    }

    /// One commit for all of it, since half a copy would pass for an interrupted thread, and the
    /// status to list the copy under.
    pub(crate) fn into_commit(self) -> (Commit, ThreadStatus) {
        (
            Commit {
                blobs: self.blobs,
                ..Commit::of(self.records)
            },
            self.status,
        )
    }
}

/// The open run, and the runs whose background tasks have not ended.
fn unfinished_runs(conversation: &Conversation, records: &[Envelope]) -> BTreeSet<RunId> {
    let ended: BTreeSet<_> = records
        .iter()
        .filter(|envelope| {
            matches!(
                envelope.record,
                Record::Ended { .. } | Record::Abandoned { .. }
            )
        })
        .map(|envelope| &envelope.log)
        .collect();
    let mut runs = BTreeSet::new();
    for task in conversation.tasks().keys() {
        if !ended.contains(&LogId::from(task.clone())) {
            runs.insert(task.run());
        }
    }
    if conversation.is_open() {
        runs.extend(conversation.turn_id().map(InvocationId::run));
    }
    runs
}

/// Whether `next` only follows from the record before it, so that the two are one step.
fn completes(before: &Envelope, next: &Envelope) -> bool {
    use Record::{
        CallFinished, CallStarted, Ended, Opened, Paused, Resolved, TaskStarted, Transferred,
        Updated,
    };
    // An owner's start belongs to the handoff before it, or to the opening after it, and a
    // signal's mark to the wait that took it.
    if matches!(
        (&before.record, &next.record),
        (Transferred { .. }, Record::Started)
            | (_, Record::SignalTaken { .. })
            | (
                Record::Started,
                Opened {
                    params: Some(_),
                    ..
                }
            )
    ) {
        return true;
    }
    let follows = matches!(
        next.record,
        Updated { .. } | Transferred { .. } | Paused | Ended { .. }
    ) || matches!(
        (&before.record, &next.record),
        (TaskStarted { .. }, CallFinished { .. }) | (Resolved { .. }, CallStarted { .. })
    );
    follows
        && before.log == next.log
        && (before.at, before.worked) == (next.at, next.worked)
        && !matches!(
            (&before.record, &next.record),
            (Opened { .. }, Ended { .. })
        )
}

async fn blobs(
    store: &dyn Store,
    thread: &str,
    records: &[Envelope],
) -> Result<Vec<Blob>, StoreError> {
    let mut hashes = BTreeSet::new();
    for envelope in records {
        hashes.extend(
            envelope
                .record
                .attachments()
                .into_iter()
                .map(|file| &file.hash),
        );
        hashes.extend(envelope.record.prompt().into_iter().flat_map(Prompt::blobs));
    }
    let mut blobs = Vec::new();
    for hash in hashes {
        let body = retry_store(|| store.blob(thread, hash)).await?;
        blobs.extend(body.map(|body| Blob {
            hash: hash.clone(),
            body: String::from_utf8_lossy(&body).into(),
        }));
    }
    Ok(blobs)
}
