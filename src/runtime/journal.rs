//! Writes to one thread's log under one claim.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;
use indexmap::IndexMap;

use crate::agent::Blob;
use crate::runtime::untyped::{Id, Retype, is_within};
use crate::store::{self, Batch};
use crate::turn::{Envelope, FinishedRun, InboxItem, InboxMessage, Record};
use crate::util::{lock, milliseconds, now_in_milliseconds, panic_text};
use crate::{Store, StoreError};

/// The invocation under which the conversation of the thread's owners is kept.
pub(crate) const MAIN: &str = "main";
/// The invocation of batches without records. Under an agent's, one would pass for a batch that it
/// is trying again.
pub(super) const INBOX: &str = "inbox";

pub(super) struct Journal {
    store: Arc<dyn Store>,
    thread: Arc<str>,
    epoch: u64,
    batches: AtomicU64,
    /// The hashes of blobs that are known to be stored.
    stored: Mutex<HashSet<Arc<str>>>,
    /// The mail in the inbox. Agents look here before they think, so it needs no route to them.
    mail: Mutex<IndexMap<Id, InboxMessage>>,
    /// Kept only if the thread could be handed to another node.
    tools: Option<Mutex<Tools>>,
}

#[derive(Default)]
struct Tools {
    /// The calls whose starts were sent under this claim, and whose ends are not committed.
    running: HashSet<Id>,
    sealed: bool,
}

/// What one commit holds.
#[derive(Default)]
pub(super) struct Commit {
    pub(super) records: Vec<Record>,
    pub(super) blobs: Vec<Blob>,
    pub(super) notice: Option<Box<FinishedRun>>,
    /// Letters that nothing will apply.
    pub(super) discarded: Vec<Id>,
}

impl Commit {
    pub(super) fn of(records: Vec<Record>) -> Self {
        Self {
            records,
            ..Self::default()
        }
    }
}

impl Journal {
    pub(super) fn new(store: Arc<dyn Store>, thread: Arc<str>, epoch: u64) -> Self {
        let (batches, tools) = (AtomicU64::new(1), store.cluster().map(|_| Mutex::default()));
        Self {
            store,
            thread,
            epoch,
            batches,
            stored: Mutex::default(),
            mail: Mutex::default(),
            tools,
        }
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Unless a tool is at work, keeps any from starting, and says so.
    pub(super) fn seal(&self) -> bool {
        self.tools.as_ref().map(lock).is_some_and(|mut tools| {
            tools.sealed = tools.running.is_empty();
            tools.sealed
        })
    }

    fn start_tools(&self, records: &[Record]) -> Result<(), StoreError> {
        let Some(mut tools) = self.tools.as_ref().map(lock) else {
            return Ok(());
        };
        for record in records {
            match record {
                Record::CallStarted { .. } if tools.sealed => {
                    return Err(StoreError::Fenced(self.thread.to_string()));
                }
                Record::CallStarted { call } => drop(tools.running.insert(call.retype())),
                _ => {}
            }
        }
        Ok(())
    }

    /// Commits records to the log of one invocation, and gives them back as they were stored.
    pub(super) async fn append(
        &self,
        log: &Id,
        writing: Commit,
        worked: Duration,
    ) -> Result<Vec<Envelope>, StoreError> {
        let (at, worked) = (now_in_milliseconds(), milliseconds(worked));
        let Commit {
            records,
            blobs,
            notice,
            mut discarded,
        } = writing;
        self.start_tools(&records)?;
        discarded.extend(records.iter().filter_map(Record::consumes).map(Id::from));
        let envelopes: Vec<_> = records
            .into_iter()
            .map(|record| Envelope { at, worked, record })
            .collect();
        let notice =
            notice.map(|notice| Ok(store::Letter::new(notice.id.clone(), notice.encode()?)));
        let notice = notice.transpose().map_err(StoreError::Failed)?;
        self.commit(Batch {
            consumed: discarded,
            notice,
            ..self.batch(log, envelopes.iter().map(|envelope| (log, envelope)), blobs)?
        })
        .await?;
        if let Some(mut tools) = self.tools.as_ref().map(lock) {
            for id in envelopes
                .iter()
                .filter_map(|envelope| envelope.record.closes())
            {
                tools.running.retain(|call| !is_within(call, &id));
            }
        }
        Ok(envelopes)
    }

    /// Commits the records of any logs at once, with the times that they have.
    pub(super) async fn copy(
        &self,
        records: &[(Id, Envelope)],
        blobs: Vec<Blob>,
    ) -> Result<(), StoreError> {
        self.commit(self.batch(
            &MAIN.into(),
            records.iter().map(|(log, envelope)| (log, envelope)),
            blobs,
        )?)
        .await
    }

    pub(super) async fn post(&self, id: &Id, letter: InboxItem) -> Result<(), StoreError> {
        let stored = store::Letter::new(id.clone(), letter.encode().map_err(StoreError::Failed)?);
        retry_store(|| self.store.post(&self.thread, stored.clone())).await?;
        if let InboxItem::Message(mail) = letter {
            self.hold_mail(id.clone(), mail);
        }
        Ok(())
    }

    pub(super) fn hold_mail(&self, id: Id, mail: InboxMessage) {
        lock(&self.mail).entry(id).or_insert(mail);
    }

    pub(super) fn has_mail(&self, id: &str) -> bool {
        lock(&self.mail).contains_key(id)
    }

    /// How many messages, as opposed to results, have not been read.
    pub(super) fn unread_messages(&self) -> usize {
        lock(&self.mail)
            .values()
            .filter(|mail| !mail.is_result)
            .count()
    }

    pub(super) fn show_mail(&self, log: &str, mut show: impl FnMut(&Id, &InboxMessage)) {
        lock(&self.mail)
            .iter()
            .filter(|(_, mail)| *mail.to == *log)
            .for_each(|(id, mail)| show(id, mail));
    }

    fn batch<'a>(
        &self,
        log: &Id,
        records: impl Iterator<Item = (&'a Id, &'a Envelope)>,
        blobs: Vec<Blob>,
    ) -> Result<Batch, StoreError> {
        let is_new = |blob: &Blob| !lock(&self.stored).contains(&blob.hash);
        let mut batch = Batch {
            thread: self.thread.clone(),
            epoch: self.epoch,
            id: self.batches.fetch_add(1, Ordering::Relaxed),
            invocation: log.clone(),
            blobs: blobs
                .into_iter()
                .filter(is_new)
                .map(|blob| (blob.hash, blob.body))
                .collect(),
            ..Batch::default()
        };
        for (log, envelope) in records {
            batch
                .records
                .push((log.clone(), envelope.encode().map_err(StoreError::Failed)?));
            let files = envelope.record.attachments().into_iter();
            let files = files.filter_map(|file| {
                Some(Blob {
                    hash: file.hash.clone(),
                    body: file.body.get()?.clone(),
                })
            });
            batch
                .blobs
                .extend(files.filter(is_new).map(|blob| (blob.hash, blob.body)));
            match &envelope.record {
                _ if &**log != MAIN => {}
                Record::Opened { agent, params, .. } => {
                    batch.owner = Some(agent.clone());
                    batch.user = params
                        .as_ref()
                        .and_then(|params| params.thread_user().cloned())
                        .or(batch.user);
                }
                Record::Transferred { to, .. } | Record::Reassigned { to } => {
                    batch.owner = Some(to.clone())
                }
                _ => {}
            }
        }
        Ok(batch)
    }

    async fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        let batch = Arc::new(batch);
        retry_store(|| self.store.append(batch.clone())).await?;
        lock(&self.stored).extend(batch.blobs.iter().map(|(hash, _)| hash.clone()));
        lock(&self.mail).retain(|id, _| !batch.consumed.contains(id));
        Ok(())
    }
}

/// Tries a store operation again while its fault may pass. A store's panic is an error like any
/// other.
pub(super) async fn retry_store<T, F>(mut operation: impl FnMut() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let mut delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_times(4)
        .build();
    loop {
        let result = AssertUnwindSafe(async { operation().await })
            .catch_unwind()
            .await;
        let result = result.unwrap_or_else(|panic| {
            Err(StoreError::Failed(format!(
                "a panic: {}",
                panic_text(panic)
            )))
        });
        match (result, delays.next()) {
            (Err(StoreError::Unavailable(_)), Some(delay)) => tokio::time::sleep(delay).await,
            (result, _) => return result,
        }
    }
}
