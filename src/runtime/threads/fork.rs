//! Copies a thread's records up to one step. The copy is what a crash at that step would have left.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use crate::agent::Blob;
use crate::runtime::journal::{Journal, MAIN, retry_store};
use crate::runtime::replay;
use crate::runtime::untyped::{Id, run_of};
use crate::store::ThreadStatus;
use crate::turn::{Conversation, Envelope, Record};
use crate::util::new_id;
use crate::{Error, Store, StoreError};

pub(super) struct Copy {
    /// Each record with the log that it belongs to.
    records: Vec<(Id, Envelope)>,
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
        let (mut records, mut conversation, mut last) =
            (Vec::<(Id, Envelope)>::new(), Conversation::default(), 0);
        replay::scan(store, thread, None, 0, |entry| {
            let envelope = Envelope::decode(&entry.body)?;
            last = entry.position;
            if at.is_some_and(|at| last > at)
                && !records
                    .last()
                    .is_some_and(|before| completes(before, &entry.invocation, &envelope))
            {
                return Ok(ControlFlow::Break(()));
            }
            if &*entry.invocation == MAIN {
                conversation.apply(&envelope.record)?;
            }
            records.push((entry.invocation.clone(), envelope));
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
        let open = conversation.turn_id().filter(|_| conversation.is_open());
        let ended = records.iter().filter(|(_, envelope)| {
            matches!(
                envelope.record,
                Record::Ended { .. } | Record::Abandoned { .. }
            )
        });
        let ended: BTreeSet<_> = ended.map(|(log, _)| log).collect();
        let at_work = conversation
            .tasks()
            .keys()
            .map(AsRef::<Id>::as_ref)
            .filter(|task| !ended.contains(task));
        let unfinished: BTreeSet<_> = at_work
            .chain(open.map(AsRef::as_ref))
            .map(|id| run_of(id))
            .collect();
        let mut copy = Self {
            blobs: blobs(store, thread, &records).await?,
            records,
            status: ThreadStatus::Idle,
        };
        copy.detach(&unfinished).map_err(StoreError::Damaged)?;
        Ok(Some(copy))
    }

    /// Parks the unfinished runs and gives them ids of their own, or their tools would share
    /// idempotency keys with the original's.
    fn detach(&mut self, unfinished: &BTreeSet<&str>) -> Result<(), String> {
        let ids: HashMap<_, _> = unfinished.iter().map(|&run| (run, new_id())).collect();
        let rename = |text: &str| {
            ids.iter()
                .fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
        };
        for (log, envelope) in &mut self.records {
            (*log, *envelope) = (
                rename(log).into(),
                Envelope::decode(rename(&String::from_utf8_lossy(&envelope.encode()?)).as_bytes())?,
            );
            if let Record::Opened {
                origin: Some(origin),
                ..
            } = &mut envelope.record
            {
                origin.throwaway = false;
            }
        }
        if let Some((_, Envelope { at, .. })) = self.records.last().filter(|_| !ids.is_empty()) {
            self.records.push((
                MAIN.into(),
                Envelope {
                    at: *at,
                    worked: 0,
                    record: Record::Parked,
                },
            ));
            self.status = ThreadStatus::Parked;
        }
        Ok(())
    }

    /// In one commit, since half a copy would pass for an interrupted thread.
    pub(super) async fn write(self, journal: &Journal) -> Result<ThreadStatus, StoreError> {
        journal
            .copy(&self.records, self.blobs)
            .await
            .map(|()| self.status)
    }
}

/// Whether `next` only follows from the record before it, so that the two are one step.
fn completes((log, before): &(Id, Envelope), next_log: &Id, next: &Envelope) -> bool {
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
    records: &[(Id, Envelope)],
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
