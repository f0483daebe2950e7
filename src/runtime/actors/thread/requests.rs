//! The requests that a thread's actor has been sent, until they have their outcomes.

use std::sync::Arc;

use indexmap::IndexMap;
use tracing::Span;

use crate::id::RunId;
use crate::runtime::admission::RunPermit;
use crate::runtime::events::{RunAnchor, Topic};
use crate::runtime::request::Request;
use crate::runtime::run_context::CallerSpan;
use crate::thread::{RequestId, ThreadView};
use crate::{Error, Outcome, Status};

#[derive(Default)]
pub(super) struct Requests {
    /// In the order of their arrival.
    open: IndexMap<RequestId, Arc<Request>>,
    /// Outcomes that go out at the end of the handler, each with the end of its run's events.
    answered: Vec<(Arc<Request>, Outcome, Option<u64>)>,
}

impl Requests {
    pub(super) fn add(&mut self, request: Arc<Request>) {
        self.open.insert(request.id, request);
    }

    pub(super) fn get(&self, request: RequestId) -> Option<&Arc<Request>> {
        self.open.get(&request)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Request>> {
        self.open.values()
    }

    pub(super) fn take_all(&mut self) -> Vec<Arc<Request>> {
        std::mem::take(&mut self.open).into_values().collect()
    }

    fn of_run(&self, run: &RunId) -> impl Iterator<Item = &Arc<Request>> {
        self.iter()
            .filter(move |request| request.run() == Some(run))
    }

    /// The runs that callers wait for. A steering message has an id like a run's, but is none.
    pub(super) fn runs(&self) -> impl Iterator<Item = &RunId> {
        let waiting = self.iter().filter(|request| !request.is_steering());
        waiting.filter_map(|request| request.run())
    }

    /// Ties a request to `run`, whose events its caller gets from the view's position on.
    pub(super) fn attach(&self, request: RequestId, run: RunId, view: &ThreadView, topic: &Topic) {
        let Some(request) = self.get(request) else {
            return;
        };
        if request.tie(run.clone())
            && let Some(subscription) = request.subscription()
        {
            let extent = view.runs().extent(&run);
            let start = extent.map_or(view.position(), |extent| extent.start);
            let anchor = RunAnchor {
                run,
                start,
                has_begun: extent.is_some(),
            };
            subscription.follow(anchor, view.position());
            topic.subscribe(&subscription);
        }
    }

    /// Logs the failure of a run that no caller will hear of.
    pub(super) fn log_if_unheard(&self, run: &RunId, outcome: &Outcome) {
        if let Status::Failed { error } = &outcome.status
            && !self.of_run(run).any(|request| request.has_caller())
        {
            let Outcome { thread, run, .. } = outcome;
            tracing::warn!(parent: None, thread, run, %error, "a run failed");
        }
    }

    pub(super) fn permit_of(&self, run: &RunId) -> Option<RunPermit> {
        self.of_run(run).find_map(|request| request.run_permit())
    }

    pub(super) fn any_permit(&self) -> Option<RunPermit> {
        self.iter().find_map(|request| request.run_permit())
    }

    /// Takes the span that work on `run` is to go under.
    pub(super) fn take_span(&self, run: &RunId) -> CallerSpan {
        for request in self.of_run(run) {
            match request.replace_span(Span::none()) {
                span if span.is_disabled() => {}
                span if request.is_turn() => return CallerSpan::Turn(span),
                span => return CallerSpan::Other(span),
            }
        }
        CallerSpan::Other(Span::none())
    }

    pub(super) fn answer(&mut self, request: RequestId, outcome: Outcome, end: Option<u64>) {
        if let Some(request) = self.open.shift_remove(&request) {
            self.answered.push((request, outcome, end));
        }
    }

    pub(super) fn refuse(&mut self, request: Arc<Request>, error: Error) {
        self.open.shift_remove(&request.id);
        let outcome = request.outcome(Status::Failed { error });
        self.answered.push((request, outcome, None));
    }

    pub(super) fn send_outcomes(&mut self) {
        for (request, outcome, end) in std::mem::take(&mut self.answered) {
            request.finish(outcome, end);
        }
    }
}
