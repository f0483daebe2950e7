//! What goes into and comes out of a thread's log and its inbox.

use std::sync::Arc;

use super::listing::ThreadStatus;
use crate::turn::Envelope;

/// The right to append to a thread.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// A number that the store has never given out before, for any thread.
    pub epoch: u64,
    /// The epoch of the claim before this one, unless the store had nothing on the thread.
    pub previous: Option<u64>,
    /// The status that the thread had.
    pub status: ThreadStatus,
    /// The thread's letters, oldest first.
    pub inbox: Vec<Letter>,
}

impl Claim {
    /// A claim with these fields.
    pub fn new(
        epoch: u64,
        previous: Option<u64>,
        status: ThreadStatus,
        inbox: Vec<Letter>,
    ) -> Self {
        Self {
            epoch,
            previous,
            status,
            inbox,
        }
    }
}

/// One commit by one invocation.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Batch {
    /// The thread's id.
    pub thread: Arc<str>,
    /// The epoch of the claim that it is made under.
    pub epoch: u64,
    /// Unique among the batches of that epoch, and greater than that of the invocation's last.
    pub id: u64,
    /// Who commits. Unless the batch has no records, one of them has this invocation.
    pub invocation: Arc<str>,
    /// The invocation and the body of each new entry.
    pub records: Vec<(Arc<str>, Vec<u8>)>,
    /// Bodies to keep by hash, once for each thread.
    pub blobs: Vec<(Arc<str>, Arc<str>)>,
    /// The ids of letters to take out of the inbox, if they are there.
    pub consumed: Vec<Arc<str>>,
    /// The notice of a finished run or of new waits, to keep until it is acknowledged. Its id is new,
    /// unless the batch is sent again.
    pub notice: Option<Letter>,
    /// The owner to list the thread under from now on.
    pub owner: Option<Arc<str>>,
    /// The user to list the thread under from now on.
    pub user: Option<Arc<str>>,
    /// The title to list the thread under, unless it has one.
    pub title: Option<Arc<str>>,
    /// The records before their encoding. A store that [keeps values](super::Store::keeps_values)
    /// may be given these alone.
    pub(crate) values: Arc<[Envelope]>,
}

/// Which entries to read.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Range<'a> {
    /// Only those of this invocation.
    pub invocation: Option<&'a str>,
    /// Only those past this position.
    pub after: u64,
    /// At most this many.
    pub limit: usize,
}

/// One record in a thread's log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its place in the thread's log, counted from 1.
    pub position: u64,
    /// Whose record it is.
    pub invocation: Arc<str>,
    /// The record.
    pub body: Vec<u8>,
}

impl Entry {
    /// An entry with these fields.
    pub fn new(position: u64, invocation: impl Into<Arc<str>>, body: Vec<u8>) -> Self {
        Self {
            position,
            invocation: invocation.into(),
            body,
        }
    }
}

/// An input that waits in a thread's inbox, or a notice that waits for the host.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Letter {
    /// Unique in its inbox.
    pub id: Arc<str>,
    /// The input.
    pub body: Vec<u8>,
}

impl Letter {
    /// A letter with these fields.
    pub fn new(id: impl Into<Arc<str>>, body: Vec<u8>) -> Self {
        Self {
            id: id.into(),
            body,
        }
    }
}
