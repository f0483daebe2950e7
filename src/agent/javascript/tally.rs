//! What came of a script's calls. The model sees none of them, and must not take one for done that
//! is not, or repeat one that is.

use indexmap::IndexMap;

use super::engine::{Call, Returned, Settled};
use crate::util::list;
use crate::writing::is_blank;

#[derive(Default)]
pub(super) struct Tally {
    succeeded: Counts,
    failed: Counts,
    /// The tool of each call, by its number.
    running: IndexMap<usize, String>,
    unstarted: Counts,
}

/// How many calls there are of each tool.
type Counts = IndexMap<String, usize>;

impl Tally {
    pub(super) fn start(&mut self, call: &Call) {
        self.running.insert(call.number, call.tool.clone());
    }

    pub(super) fn skip(&mut self, calls: &[Call]) {
        self.unstarted = count(calls.iter().map(|call| &call.tool));
    }

    pub(super) fn finish(&mut self, settled: &Settled) {
        let counts = if settled.is_error {
            &mut self.failed
        } else {
            &mut self.succeeded
        };
        if let Some(tool) = self.running.swap_remove(&settled.call) {
            *counts.entry(tool).or_default() += 1;
        }
    }

    pub(super) fn answer(&self, returned: Returned) -> String {
        let mut text = match returned.text {
            None => "The script returned nothing. Only what it returns is shown.".into(),
            Some(text) if is_blank(&text) => format!("{text:?}"),
            Some(text) => text,
        };
        if returned.unhandled > 0 {
            let count = returned.unhandled;
            text += &format!("\n[Failures that the script did not await: {count}.]");
        }
        text + &self.unfinished()
    }

    pub(super) fn failure(&self, fault: &str) -> String {
        let succeeded = note("Calls that had succeeded", &self.succeeded);
        let failed = note("Calls that had failed", &self.failed);
        format!(
            "The script failed: {fault}{succeeded}{failed}{}",
            self.unfinished()
        )
    }

    fn unfinished(&self) -> String {
        let stopped = "Calls that were stopped when it ended, and may or may not have taken effect";
        let unstarted = "Calls that were not made, since it ended without awaiting them";
        note(stopped, &count(self.running.values())) + &note(unstarted, &self.unstarted)
    }
}

fn count<'a>(tools: impl Iterator<Item = &'a String>) -> Counts {
    let mut counts = Counts::new();
    for tool in tools {
        *counts.entry(tool.clone()).or_default() += 1;
    }
    counts
}

/// Empty if there are no such calls.
fn note(what: &str, counts: &Counts) -> String {
    if counts.is_empty() {
        return String::new();
    }
    let each = counts.iter().map(|(tool, n)| format!("{n} of {tool}"));
    let each: Vec<_> = each.collect();
    format!("\n[{what}: {}.]", list(each.iter().map(String::as_str)))
}
