//! What is written to the journal at once, and its form for the store.

use std::sync::Arc;

use ahash::HashSet;

use super::retry::retry_store;
use crate::agent::Blob;
use crate::id::{InboxId, LogId, RunId};
use crate::store::{Batch, Letter, title};
use crate::thread::ThreadView;
use crate::turn::{Ending, Envelope, FinishedRun, NewWait, Notice, Record};
use crate::{Source, Store, StoreError};

/// The invocation of a batch without records. Under an agent's, the store would take the batch for
/// one that the agent sends again.
const NO_LOG: &str = "inbox";

/// Things that are committed together, or not at all.
#[derive(Debug, Default)]
pub(crate) struct Commit {
    pub(crate) records: Vec<Envelope>,
    /// Instructions and tool schemas that the records name by their hashes.
    pub(crate) blobs: Vec<Blob>,
    /// A run's end, to keep until the host's hook has heard of it.
    pub(crate) finished: Option<Box<FinishedRun>>,
    /// The waits that the records open, to keep until the host's hook has heard of them.
    pub(crate) waits: Vec<NewWait>,
    /// Items in the inbox that nothing will apply.
    pub(crate) discarded: Vec<InboxId>,
}

impl Commit {
    pub(crate) fn of(records: Vec<Envelope>) -> Self {
        Self {
            records,
            ..Self::default()
        }
    }

    /// Takes a turn out of the queue, and leaves a record, so that its key does not run it after all.
    pub(crate) fn dropping_turn(run: &RunId, agent: &str, ending: Ending) -> Self {
        let source = Arc::new(Source::owner(agent, run.to_string()));
        let abandoned = Record::Abandoned {
            id: run.clone().into(),
            ending,
        };
        Self {
            discarded: vec![run.clone().into()],
            ..Self::of(vec![Envelope::new(run.clone().into(), source, abandoned)])
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.finished.is_none() && self.discarded.is_empty()
    }

    /// A batch has room for one notice: of one finished run, or of any number of waits.
    pub(super) fn can_merge(&self, later: &Self) -> bool {
        match (&self.finished, &later.finished) {
            (None, None) => true,
            (Some(_), None) => later.waits.is_empty(),
            (None, Some(_)) => self.waits.is_empty(),
            (Some(_), Some(_)) => false,
        }
    }

    /// A wait that is opened in the step that ends its run was never pending, so it needs none.
    pub(super) fn take_notice(&mut self, thread: &Arc<str>) -> Option<Notice> {
        match self.finished.take() {
            Some(finished) => Some(Notice::Finished(finished)),
            None => Notice::of_waits(thread, std::mem::take(&mut self.waits)),
        }
    }

    pub(super) fn merge(&mut self, mut later: Self) {
        self.records.append(&mut later.records);
        self.blobs.append(&mut later.blobs);
        self.waits.append(&mut later.waits);
        self.discarded.append(&mut later.discarded);
        self.finished = self.finished.take().or(later.finished);
    }

    /// Drops a supervisor's record that it aborted or restarted an agent which had ended by then.
    /// The supervisor hears of an end only after its commit, so it cannot know.
    pub(super) fn drop_late_reports(&mut self, view: &ThreadView) {
        for index in (0..self.records.len()).rev() {
            let Envelope { log, record, .. } = &self.records[index];
            if matches!(record, Record::Aborted { .. } | Record::Restarted { .. })
                && has_ended(log, view, &self.records[..index])
            {
                self.records.remove(index);
            }
        }
    }

    /// Writes the only commit that is made under the claim with this epoch.
    pub(crate) async fn write_alone(
        mut self,
        store: &dyn Store,
        thread: Arc<str>,
        epoch: u64,
    ) -> Result<(), StoreError> {
        let notice = self.take_notice(&thread);
        let mut encoder = Encoder::new(thread, epoch, Encoding::Eager);
        let batch = Arc::new(encoder.batch(self, notice.as_ref())?);
        retry_store(|| store.append(batch.clone())).await
    }
}

/// Whether `log` is that of a subagent or task which has ended, once `later` follows the view.
fn has_ended(log: &LogId, view: &ThreadView, later: &[Envelope]) -> bool {
    let Some(agent) = log.invocation() else {
        return false;
    };
    for envelope in later.iter().rev().filter(|envelope| envelope.log == *log) {
        match envelope.record {
            Record::Ended { .. } => return true,
            Record::Started | Record::Resumed => return false,
            _ => {}
        }
    }
    view.source(&agent).is_none()
}

/// When records become bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Eager,
    /// Only for a reader, which a throw-away thread hardly ever has. Values take more room than
    /// bytes, so this is not for a thread that stays. The store must keep values.
    Lazy,
}

/// Makes the batches of one claim, in order. None may follow one that failed.
pub(super) struct Encoder {
    thread: Arc<str>,
    epoch: u64,
    encoding: Encoding,
    batches: u64,
    /// The hashes of the blobs that earlier batches have stored.
    stored_blobs: HashSet<Arc<str>>,
}

impl Encoder {
    pub(super) fn new(thread: Arc<str>, epoch: u64, encoding: Encoding) -> Self {
        Self {
            thread,
            epoch,
            encoding,
            batches: 0,
            stored_blobs: HashSet::default(),
        }
    }

    pub(super) fn batch(
        &mut self,
        commit: Commit,
        notice: Option<&Notice>,
    ) -> Result<Batch, StoreError> {
        self.batches += 1;
        let mut batch = Batch {
            thread: self.thread.clone(),
            epoch: self.epoch,
            id: self.batches,
            invocation: commit
                .records
                .first()
                .map_or_else(|| NO_LOG.into(), |it| it.log.clone().into()),
            consumed: commit.discarded.into_iter().map(Into::into).collect(),
            ..Batch::default()
        };
        if let Some(notice) = notice {
            let body = notice.encode().map_err(StoreError::Failed)?;
            batch.notice = Some(Letter::new(notice.id().clone(), body));
        }
        for blob in &commit.blobs {
            self.add_blob(&mut batch, &blob.hash, &blob.body);
        }
        for envelope in &commit.records {
            self.add_record(&mut batch, envelope)?;
        }
        batch.values = commit.records.into();
        Ok(batch)
    }

    fn add_blob(&mut self, batch: &mut Batch, hash: &Arc<str>, body: &Arc<str>) {
        if self.stored_blobs.insert(hash.clone()) {
            batch.blobs.push((hash.clone(), body.clone()));
        }
    }

    fn add_record(&mut self, batch: &mut Batch, envelope: &Envelope) -> Result<(), StoreError> {
        if self.encoding == Encoding::Eager {
            let body = envelope.encode().map_err(StoreError::Failed)?;
            batch.records.push((envelope.log.clone().into(), body));
        }
        batch
            .consumed
            .extend(envelope.record.consumes().map(Into::into));
        for file in envelope.record.attachments() {
            if let Some(body) = file.body.get() {
                self.add_blob(batch, &file.hash, body);
            }
        }
        // The store lists a thread with its title, owner and user, without reading its records.
        if batch.title.is_none() {
            batch.title = title::of_record(envelope).map(Into::into);
        }
        match &envelope.record {
            _ if !envelope.log.is_main() => {}
            Record::Opened { agent, params, .. } => {
                batch.owner = Some(agent.clone());
                if let Some(user) = params.as_ref().and_then(|params| params.thread_user()) {
                    batch.user = Some(user.clone());
                }
            }
            Record::Transferred { to, .. } | Record::Reassigned { to } => {
                batch.owner = Some(to.clone());
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::InvocationId;

    fn of_subagent(record: Record) -> Envelope {
        let source = Source::owner("lead", "ab".into()).child("expert", "ab.1");
        Envelope::new(LogId::new("ab.1"), Arc::new(source), record)
    }

    /// How many of `staged` are written after `committed`.
    fn written(committed: Vec<Record>, staged: Vec<Record>) -> usize {
        let mut view = ThreadView::default();
        for (record, position) in committed.into_iter().zip(1..) {
            view.apply(&Envelope {
                position,
                ..of_subagent(record)
            });
        }
        let mut commit = Commit::of(staged.into_iter().map(of_subagent).collect());
        commit.drop_late_reports(&view);
        commit.records.len()
    }

    #[test]
    fn a_subagent_is_aborted_or_restarted_only_before_its_end() {
        let ended = || Record::Ended {
            id: InvocationId::new("ab.1"),
            ending: Ending::Answered,
        };
        let aborted = Record::Aborted {
            ending: Ending::Cancelled,
        };
        let restarted = Record::Restarted {
            cause: "killed".into(),
        };
        for report in [aborted, restarted] {
            assert_eq!(written(vec![Record::Started], vec![report.clone()]), 1);
            assert_eq!(written(vec![], vec![Record::Started, report.clone()]), 2);
            assert_eq!(
                written(vec![Record::Started], vec![ended(), report.clone()]),
                1
            );
            assert_eq!(written(vec![Record::Started, ended()], vec![report]), 0);
        }
    }
}
