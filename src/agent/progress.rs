//! How a tool or a workflow tells the run's readers how far it has come.

use std::fmt::Display;

use super::Context;
use super::middleware::Boundary;
use crate::EventKind;
use crate::util::excerpt;

const MAX_MESSAGE_BYTES: usize = 1024;

impl Context {
    /// Tells those who read the run's events what this tool or workflow step is doing, in a
    /// [`Progress`](EventKind::Progress) event. It is not stored, and no model sees it.
    ///
    /// It does nothing, and does not even format `message`, if nobody reads, if the call has ended,
    /// or outside a tool or a workflow.
    pub fn progress(&self, message: impl Display) {
        self.report_progress(&message, None, None);
    }

    /// Like [`progress`](Self::progress), with how much is done, and of how much if that is known.
    pub fn progress_with(&self, message: impl Display, done: f64, total: Option<f64>) {
        self.report_progress(&message, Some(done), total);
    }

    fn report_progress(&self, message: &dyn Display, done: Option<f64>, total: Option<f64>) {
        if !self.host().wants_progress() {
            return;
        }
        let message = self.screened_progress(message).unwrap_or_default();
        let done = done.filter(|done| done.is_finite());
        if message.is_empty() && done.is_none() {
            return;
        }
        self.host().publish_progress(EventKind::Progress {
            call: self.idempotency_key().to_owned(),
            message,
            done,
            total: total.filter(|total| done.is_some() && total.is_finite()),
        });
    }

    /// The message as readers may see it. `None` if a middleware withholds it.
    fn screened_progress(&self, message: &dyn Display) -> Option<String> {
        let middleware = self.host().middleware_from_owner();
        if !middleware.shows_progress() {
            return None;
        }
        let mut message = message.to_string();
        if middleware.has_screens() {
            // Progress is not stored, so neither are the placeholders that it would add.
            let cx = self.scratch();
            // A caller's screen takes what its subagent says for a result, and sees it as a reply.
            for boundary in [Boundary::Results, Boundary::Replies] {
                middleware.screen(&cx, boundary, &mut message).ok()?;
            }
        }
        // Cut last: a screen would not recognize half a value.
        Some(excerpt(&message, MAX_MESSAGE_BYTES))
    }
}
