//! The tickets that follow a thread's work.

use std::sync::{Arc, Mutex};

use tracing::Span;

use super::ticket::Request;
use crate::Event;
use crate::runtime::untyped::Id;
use crate::util::lock;

#[derive(Default)]
pub(super) struct Subscribers(Mutex<Vec<Arc<Request>>>);

impl Subscribers {
    /// Sends the events of the ticket's run to it from now on, and those of all background tasks.
    pub(super) fn admit(&self, ticket: Arc<Request>) {
        let mut tickets = lock(&self.0);
        ticket.announce();
        tickets.push(ticket);
    }

    pub(super) fn tickets(&self) -> Vec<Arc<Request>> {
        lock(&self.0).clone()
    }

    pub(super) fn accept(&self, run: &Id) {
        lock(&self.0)
            .iter()
            .filter(|ticket| ticket.run.get() == Some(run))
            .for_each(|ticket| ticket.accept());
    }

    /// Takes the span that work on `run` is to go under, and says whether that is the run's own.
    pub(super) fn take_span(&self, run: &Id) -> Option<(Span, bool)> {
        let tickets = lock(&self.0);
        let spans = tickets
            .iter()
            .filter(|ticket| ticket.run.get() == Some(run))
            .map(|ticket| (ticket.swap_span(Span::none()), ticket.is_turn()));
        spans.into_iter().find(|(span, _)| !span.is_disabled())
    }

    pub(super) fn forget_finished(&self) {
        lock(&self.0).retain(|ticket| !ticket.feed.is_finished());
    }

    /// Whether anyone reads events. If not, none need be made.
    pub(super) fn is_listening(&self) -> bool {
        lock(&self.0)
            .iter()
            .any(|ticket| ticket.feed.is_listening())
    }

    pub(super) fn send(&self, event: Event) {
        let (tickets, run) = (lock(&self.0), event.run.clone());
        let is_for_all = event
            .source
            .as_ref()
            .is_some_and(|source| source.background);
        let mut readers = tickets
            .iter()
            .filter(|ticket| is_for_all || ticket.run.get() == Some(&run));
        if let Some(first) = readers.next() {
            readers.for_each(|other| other.feed.push(event.clone()));
            first.feed.push(event);
        }
    }
}
