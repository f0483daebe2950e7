//! Keeps whatever opens a path that a user or a model chose away from the files of SQLite stores.

mod detect;
mod identity;
mod open;

pub use detect::open_unless_store;
#[cfg(feature = "files")]
pub(crate) use detect::{StoreFiles, refusal};
#[cfg(feature = "files")]
pub(crate) use identity::{FileId, Identity, folded, real_path};
#[cfg(feature = "shell")]
pub(crate) use open::open_store_paths;
#[cfg(feature = "sqlite")]
pub(crate) use open::{LOCK_FOLDER, REGISTRY, Registration, store_paths};
