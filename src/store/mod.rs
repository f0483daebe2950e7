//! Where threads and long-term memory are kept: the [`Store`] trait and the stores that come with
//! greenroom.

mod cluster;
mod due;
mod interface;
mod items;
mod listing;
mod log;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod schedules;
mod search;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(crate) mod terms;

pub(crate) use cluster::{Cluster, Sender, Signal};
pub use due::Due;
pub use interface::Store;
pub use items::{Item, ItemStore, Vector};
pub use listing::{Filter, ThreadInfo, ThreadStatus};
pub use log::{Batch, Claim, Entry, Letter, Range};
pub use memory::Memory;
pub(crate) use memory::{MemoryCluster, MemoryNode};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub use schedules::ScheduleStore;
pub use search::Search;
pub(crate) use search::title;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
