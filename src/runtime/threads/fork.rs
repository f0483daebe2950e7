//! Copies a thread's records up to one step. The copy is what a crash at that step would have left.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use crate::agent::Blob;
use crate::id::{InvocationId, LogId, RunId, RunRenames};
use crate::runtime::journal::{Journal, retry_store};
use crate::runtime::replay;

use crate::store::ThreadStatus;
use crate::turn::{Conversation, Envelope, Record};
use crate::{Error, Store, StoreError};

pub(super) struct Copy {
    /// Each record with the log that it belongs to.
    records: Vec<(LogId, Envelope)>,
    blobs: Vec<Blob>,
    status: ThreadStatus,
}

impl Copy {
    /// `None` if there is no such thread.
    pub(super) async fn read(
        store: &dyn Store,
        thread: &str,
        at: Option<u64>,
    ) -> Result<Option<Self>, Error> {
        let mut records = Vec::new();
        let mut conversation = Conversation::default();
        let mut last = 0;
        replay::scan(store, thread, None, 0, |entry| {
            let envelope = Envelope::decode(&entry.body)?;
            let log = LogId::new(entry.invocation.clone());
            last = entry.position;
            let is_past_step = at.is_some_and(|at| last > at);
            if is_past_step
                && !records
                    .last()
                    .is_some_and(|before| completes(before, &log, &envelope))
            {
                return Ok(ControlFlow::Break(()));
            }
            if log.is_main() {
                conversation.apply(&envelope.record)?;
            }
            records.push((log, envelope));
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
        let unfinished = unfinished_runs(&conversation, &records);
        let mut copy = Self {
            blobs: blobs(store, thread, &records).await?,
            records,
            status: ThreadStatus::Idle,
        };
        copy.detach(unfinished);
        Ok(Some(copy))
    }

    /// Parks the unfinished runs and gives them ids of their own, or their tools would share
    /// idempotency keys with the original's.
    fn detach(&mut self, unfinished: BTreeSet<RunId>) {
        let renames: RunRenames = unfinished
            .into_iter()
            .map(|run| (run, RunId::generate()))
            .collect();
        for (log, envelope) in &mut self.records {
            log.rename_run(&renames);
            envelope.record.rename_runs(&renames);
            if let Record::Opened {
                params: Some(params),
                ..
            } = &mut envelope.record
            {
                params.throwaway = false;
            }
        }
        if !renames.is_empty()
            && let Some((_, last)) = self.records.last()
        {
            let parked = Envelope {
                at: last.at,
                worked: 0,
                record: Record::Parked,
            };
            self.records.push((LogId::main(), parked));
            self.status = ThreadStatus::Parked;
        }
    }

    /// In one commit, since half a copy would pass for an interrupted thread.
    pub(super) async fn write(self, journal: &Journal) -> Result<ThreadStatus, StoreError> {
        let records: Vec<_> = self
            .records
            .into_iter()
            .map(|(log, envelope)| (log.into(), envelope))
            .collect();
        journal.copy(&records, self.blobs).await?;
        Ok(self.status)
    }
}

/// The open run, and the runs whose background tasks have not ended.
fn unfinished_runs(conversation: &Conversation, records: &[(LogId, Envelope)]) -> BTreeSet<RunId> {
    let ended: BTreeSet<_> = records
        .iter()
        .filter(|(_, envelope)| {
            matches!(
                envelope.record,
                Record::Ended { .. } | Record::Abandoned { .. }
            )
        })
        .map(|(log, _)| log)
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
fn completes((log, before): &(LogId, Envelope), next_log: &LogId, next: &Envelope) -> bool {
    use Record::{
        CallFinished, CallStarted, Decided, Ended, Opened, Paused, TaskStarted, Transferred,
        Updated,
    };
    let follows = matches!(
        next.record,
        Updated { .. } | Transferred { .. } | Paused | Ended { .. }
    ) || matches!(
        (&before.record, &next.record),
        (TaskStarted { .. }, CallFinished { .. }) | (Decided { .. }, CallStarted { .. })
    );
    follows
        && log == next_log
        && (before.at, before.worked) == (next.at, next.worked)
        && !matches!(
            (&before.record, &next.record),
            (Opened { .. }, Ended { .. })
        )
}

async fn blobs(
    store: &dyn Store,
    thread: &str,
    records: &[(LogId, Envelope)],
) -> Result<Vec<Blob>, StoreError> {
    let mut hashes = BTreeSet::new();
    for (_, envelope) in records {
        hashes.extend(
            envelope
                .record
                .attachments()
                .into_iter()
                .map(|file| &file.hash),
        );
        if let Record::Replied {
            prompt: Some(prompt),
            ..
        } = &envelope.record
        {
            hashes.extend([&prompt.instructions, &prompt.tools]);
        }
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
