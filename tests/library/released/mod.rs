//! What a release has promised, held against the files in `tests/released`. CONTRIBUTING.md says how to change those.

mod interface;
mod stores;
