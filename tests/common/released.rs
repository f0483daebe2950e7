//! Holds today's interface against the lists in each release's folder under `tests/released`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(crate) type Facts = BTreeSet<String>;

pub(crate) fn releases() -> Vec<PathBuf> {
    let entries = std::fs::read_dir("tests/released")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    releases
}

/// Checks that each line of each release's `list` is among `today`, which may have more.
///
/// With `WRITE_RELEASE` set, it first writes this version's list, of the facts that are `promised`.
#[track_caller]
pub(crate) fn assert_kept(list: &str, today: &Facts, promised: impl Fn(&str) -> bool) {
    if std::env::var_os("WRITE_RELEASE").is_some() {
        let lines: String = today
            .iter()
            .filter(|fact| promised(fact))
            .map(|fact| format!("{fact}\n"))
            .collect();
        std::fs::write(
            Path::new("tests/released")
                .join(env!("CARGO_PKG_VERSION"))
                .join(list),
            lines,
        )
        .unwrap();
    }
    for release in releases() {
        let path = release.join(list);
        let released = std::fs::read_to_string(&path).unwrap();
        let lost: Vec<_> = released
            .lines()
            .filter(|fact| !today.contains(*fact))
            .collect();
        assert!(!released.is_empty(), "{} is empty", path.display());
        assert!(
            lost.is_empty(),
            "{} has these, and today's interface lacks them: {lost:#?}",
            path.display()
        );
    }
}
