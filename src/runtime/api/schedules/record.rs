//! What the store keeps of a schedule. All times are milliseconds since the Unix epoch.

use serde::{Deserialize, Serialize};

use super::timing::TimingSpec;
use crate::id::RunId;
use crate::journal::{replay, retry_store};
use crate::store::ScheduleStore;
use crate::{Error, Store, StoreError};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// That of the last runtime which started to fire it, if one has.
    pub(super) timing: Option<TimingSpec>,
    /// No due time up to this one fires any more. It only grows.
    through: u64,
    pub(super) paused: bool,
    /// How many due times were skipped since the last firing.
    pub(super) skipped: u64,
    pub(super) last: Option<StoredFiring>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredFiring {
    /// The key of its ask.
    pub(super) key: String,
    /// `None` if it was fired by hand.
    pub(super) due: Option<u64>,
    pub(super) at: u64,
    pub(super) thread: String,
    pub(super) run: String,
    pub(super) stage: Stage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Pending,
    Sent,
    Refused(String),
}

impl Record {
    pub(super) fn through(&self) -> u64 {
        self.through
    }

    /// Puts all due times up to `time` into the past.
    pub(super) fn pass(&mut self, time: u64) {
        self.through = self.through.max(time);
    }

    pub(super) fn pending(&self) -> Option<&StoredFiring> {
        self.last.as_ref().filter(|it| it.stage == Stage::Pending)
    }

    pub(super) fn begin(&mut self, firing: StoredFiring) {
        self.last = Some(firing);
        self.skipped = 0;
    }
}

/// A record as it was read, to be changed and written back.
pub(super) struct Loaded<'a> {
    pub(super) record: Record,
    store: &'a dyn ScheduleStore,
    name: &'a str,
    bytes: Option<Vec<u8>>,
}

impl Loaded<'_> {
    /// Returns false if the stored record has changed since it was read.
    pub(super) async fn save(self) -> Result<bool, StoreError> {
        let new = serde_json::to_vec(&self.record)
            .map_err(|fault| StoreError::Failed(fault.to_string()))?;
        let old = self.bytes.as_deref();
        if old == Some(&new) {
            return Ok(true);
        }
        retry_store(|| self.store.replace(self.name, old, &new)).await
    }
}

pub(super) async fn load<'a>(store: &'a dyn Store, name: &'a str) -> Result<Loaded<'a>, Error> {
    let Some(store) = store.schedules() else {
        return Err(Error::Config(format!(
            "schedule `{name}`: the store cannot keep schedules; implement `ScheduleStore` for it"
        )));
    };
    let bytes = retry_store(|| store.get(name)).await?;
    let record = match &bytes {
        Some(bytes) => serde_json::from_slice(bytes)
            .map_err(|fault| StoreError::Damaged(format!("schedule `{name}`: {fault}")))?,
        None => Record::default(),
    };
    Ok(Loaded {
        record,
        store,
        name,
        bytes,
    })
}

/// Applies `change` to the stored record. It is applied again if another change came in between.
pub(super) async fn update(
    store: &dyn Store,
    name: &str,
    change: impl Fn(&mut Record),
) -> Result<(), Error> {
    loop {
        let mut loaded = load(store, name).await?;
        change(&mut loaded.record);
        if loaded.save().await? {
            return Ok(());
        }
    }
}

/// Settles a pending firing if its run is stored, and says whether it is.
pub(super) async fn settle_if_stored(
    store: &dyn Store,
    name: &str,
    firing: &StoredFiring,
) -> Result<bool, Error> {
    if !is_stored(store, firing).await? {
        return Ok(false);
    }
    update(store, name, |record| {
        if let Some(last) = record.last.as_mut().filter(|last| last.key == firing.key) {
            last.stage = Stage::Sent;
        }
    })
    .await?;
    Ok(true)
}

async fn is_stored(store: &dyn Store, firing: &StoredFiring) -> Result<bool, StoreError> {
    // The inbox comes first, since its items move from there to the journal.
    let inbox = retry_store(|| store.inbox(&firing.thread)).await?;
    if inbox.iter().any(|letter| *letter.id == firing.run) {
        return Ok(true);
    }
    match replay::find_run(store, &firing.thread, &RunId::new(firing.run.as_str())).await {
        Ok(found) => Ok(found.is_some()),
        // The ask would fail on this thread anyway.
        Err(StoreError::Damaged(_)) => Ok(true),
        Err(error) => Err(error),
    }
}

/// Must come before threads are deleted. After a crash, a thread may be the only proof that a
/// pending firing has run.
pub(in crate::runtime::api) async fn settle_stored_firings(store: &dyn Store) -> Result<(), Error> {
    let Some(schedules) = store.schedules() else {
        return Ok(());
    };
    for (name, bytes) in retry_store(|| schedules.list()).await? {
        if let Ok(record) = serde_json::from_slice::<Record>(&bytes)
            && let Some(firing) = record.pending()
        {
            settle_if_stored(store, &name, firing).await?;
        }
    }
    Ok(())
}
