//! The calls in flight in one session, and which of them a server's message is for.
//!
//! It sees each message as it passes the transport. rmcp would hand each to a task of its own, and
//! so lose their order.
//!
//! Progress names its call. A question of an older server does not, and only HTTP tells on which
//! call's stream it came. Otherwise any call that the server has yet to answer may have asked it:
//!
//! - If those are not all of one user in one thread, nobody is asked.
//! - If they are, it goes to one of them once there is a question for each, which is when none can
//!   go on. The answer reaches the right call anyway, since it names the question.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::ErrorData;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ElicitResult, GetExtensions, GetMeta,
    ProgressNotificationParam, ProgressToken, RequestId, ServerJsonRpcMessage, ServerNotification,
    ServerRequest,
};
use rmcp::service::InboundStreamOrigin;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::form::Form;
use crate::Context;
use crate::util::lock;

/// The key in a call's `_meta` for its number. It is taken out before the call is sent.
pub(super) const NUMBER: &str = "greenroom/number";
const MAX_QUESTIONS: usize = 1024;

pub(super) type Answer = Result<ElicitResult, ErrorData>;

#[derive(Clone)]
pub(super) struct Calls(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The last number of a call or a question.
    last_number: u64,
    calls: BTreeMap<u64, Entry>,
    by_token: HashMap<ProgressToken, u64>,
    /// By the text of the id, since some servers quote a number.
    by_request: HashMap<String, u64>,
    /// The requests that were given up, oldest first. A server may ignore that, and still ask.
    abandoned: VecDeque<Abandoned>,
    /// How long a request may be at work after it was given up.
    call_timeout: Duration,
    questions: BTreeMap<u64, OpenQuestion>,
}

/// Whose a call is.
#[derive(PartialEq, Eq)]
struct Party {
    thread: String,
    user: Option<String>,
}

struct Entry {
    party: Arc<Party>,
    /// The request that the server has yet to answer.
    request: Option<(String, ProgressToken)>,
    progress: watch::Sender<Option<ProgressNotificationParam>>,
    /// The question that it was given, and that question's number.
    question: watch::Sender<Option<(u64, Form)>>,
}

struct Abandoned {
    request: String,
    party: Arc<Party>,
    since: Instant,
}

/// Who may have asked a question.
#[derive(Clone)]
pub(super) struct Asker {
    question: u64,
    party: Arc<Party>,
    calls: RangeInclusive<u64>,
}

struct OpenQuestion {
    asker: Asker,
    form: Form,
    answer: oneshot::Sender<Answer>,
    /// The call that it was given to.
    call: Option<u64>,
}

/// Receives what the server sends for one call, until it is dropped.
pub(super) struct Inbox {
    calls: Calls,
    pub(super) number: u64,
    /// Only the latest is kept.
    pub(super) progress: watch::Receiver<Option<ProgressNotificationParam>>,
    /// The next comes only when this one is [answered](Self::answer).
    pub(super) question: watch::Receiver<Option<(u64, Form)>>,
}

impl Calls {
    pub(super) fn new(call_timeout: Duration) -> Self {
        Self(Arc::new(Mutex::new(State {
            call_timeout,
            ..State::default()
        })))
    }

    pub(super) fn count(&self) -> usize {
        lock(&self.0).calls.len()
    }

    pub(super) fn register(&self, cx: &Context) -> Inbox {
        let entry = Entry {
            party: Arc::new(Party {
                thread: cx.thread().to_owned(),
                user: cx.user().map(str::to_owned),
            }),
            request: None,
            progress: watch::Sender::new(None),
            question: watch::Sender::new(None),
        };
        let mut state = lock(&self.0);
        let inbox = Inbox {
            calls: self.clone(),
            number: state.next_number(),
            progress: entry.progress.subscribe(),
            question: entry.question.subscribe(),
        };
        state.calls.insert(inbox.number, entry);
        inbox
    }

    /// Notes the id and the token that rmcp has given to a call's request.
    pub(super) fn on_send(&self, message: &mut ClientJsonRpcMessage) {
        let ClientJsonRpcMessage::Request(message) = message else {
            return;
        };
        let token = message.request.get_meta().get_progress_token();
        let ClientRequest::CallToolRequest(request) = &mut message.request else {
            return;
        };
        let meta = request.params.meta.as_mut();
        let number = meta.and_then(|meta| meta.remove(NUMBER)?.as_u64());
        let Some((number, token)) = number.zip(token) else {
            return;
        };
        let id = message.id.to_string();
        let state = &mut *lock(&self.0);
        state.end_request(number);
        if let Some(entry) = state.calls.get_mut(&number) {
            entry.request = Some((id.clone(), token.clone()));
            state.by_request.insert(id, number);
            state.by_token.insert(token, number);
        } else {
            // The call was given up while its request was queued, so whose it is is not known.
            let nobody = Party {
                thread: String::new(),
                user: None,
            };
            state.abandon(id, Arc::new(nobody));
        }
    }

    /// Delivers progress. Gives back any other message, a question with its [`Asker`] if it has one.
    pub(super) fn on_receive(
        &self,
        mut message: ServerJsonRpcMessage,
    ) -> Option<ServerJsonRpcMessage> {
        let mut state = lock(&self.0);
        match &mut message {
            ServerJsonRpcMessage::Notification(message) => {
                if let ServerNotification::ProgressNotification(progress) = &message.notification {
                    let number = state.by_token.get(&progress.params.progress_token)?;
                    let entry = state.calls.get(number)?;
                    entry.progress.send_replace(Some(progress.params.clone()));
                    return None;
                }
            }
            ServerJsonRpcMessage::Request(message) => {
                if let ServerRequest::ElicitRequest(request) = &mut message.request
                    && let Some(asker) = state.asker(request.extensions().get())
                {
                    request.extensions_mut().insert(asker);
                }
            }
            ServerJsonRpcMessage::Response(response) => state.on_reply(&response.id),
            ServerJsonRpcMessage::Error(error) => {
                if let Some(id) = &error.id {
                    state.on_reply(id);
                }
            }
        }
        Some(message)
    }

    /// Gives a question to a call, and waits for its answer. `None` if no call will give one.
    pub(super) async fn ask(&self, asker: Asker, form: Form) -> Option<Answer> {
        let (sender, answer) = oneshot::channel();
        let question = OpenQuestion {
            asker,
            form,
            answer: sender,
            call: None,
        };
        {
            let mut state = lock(&self.0);
            if state.questions.len() < MAX_QUESTIONS {
                state.questions.insert(question.asker.question, question);
            } else {
                drop(question);
            }
            state.assign();
        }
        answer.await.ok()
    }
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn asker(&mut self, origin: Option<&InboundStreamOrigin>) -> Option<Asker> {
        let question = self.next_number();
        if let Some(InboundStreamOrigin::OutboundRequest(id)) = origin {
            let number = *self.by_request.get(&id.to_string())?;
            return Some(Asker {
                question,
                party: self.calls.get(&number)?.party.clone(),
                calls: number..=number,
            });
        }
        self.forget_old_requests();
        let in_flight = self.calls.values().filter(|call| call.request.is_some());
        let mut parties = in_flight.map(|call| &call.party);
        let party = parties.next()?;
        let mut others = parties.chain(self.abandoned.iter().map(|request| &request.party));
        others.all(|other| other == party).then(|| Asker {
            question,
            party: party.clone(),
            calls: 0..=question,
        })
    }

    fn on_reply(&mut self, id: &RequestId) {
        let id = id.to_string();
        match self.by_request.get(&id) {
            Some(&number) => {
                self.end_request(number);
                self.assign();
            }
            None => self.abandoned.retain(|abandoned| abandoned.request != id),
        }
    }

    /// Forgets a call's request, and returns its id. A question that the call still has may be
    /// another's.
    fn end_request(&mut self, number: u64) -> Option<String> {
        let (id, token) = self.calls.get_mut(&number)?.request.take()?;
        self.by_request.remove(&id);
        self.by_token.remove(&token);
        for question in self.questions.values_mut() {
            question.call.take_if(|call| *call == number);
        }
        Some(id)
    }

    fn abandon(&mut self, request: String, party: Arc<Party>) {
        self.forget_old_requests();
        self.abandoned.push_back(Abandoned {
            request,
            party,
            since: Instant::now(),
        });
    }

    fn forget_old_requests(&mut self) {
        let is_old = |request: &Abandoned| request.since.elapsed() > self.call_timeout;
        let old = self.abandoned.partition_point(is_old);
        self.abandoned.drain(..old);
    }

    /// Gives out the questions that can be given, and drops those that no call can have asked.
    fn assign(&mut self) {
        self.questions.retain(|_, question| {
            !question.answer.is_closed() && question.asker.among(&self.calls).next().is_some()
        });
        let mut waiting = Vec::from_iter(self.questions.values_mut());
        waiting.retain(|question| question.call.is_none());
        for index in 0..waiting.len() {
            let Asker { party, .. } = &waiting[index].asker;
            let rest = waiting[index..].iter();
            let count = rest.filter(|other| other.asker.party == *party).count();
            let question = &mut waiting[index];
            let mut free = question
                .asker
                .among(&self.calls)
                .filter(|(_, call)| call.question.borrow().is_none());
            if let Some((number, call)) = free.next()
                && free.count() < count
            {
                question.call = Some(number);
                let given = (question.asker.question, question.form.clone());
                call.question.send_replace(Some(given));
            }
        }
    }
}

impl Asker {
    /// The calls that may have asked, and that the server has yet to answer.
    fn among<'a>(
        &self,
        calls: &'a BTreeMap<u64, Entry>,
    ) -> impl Iterator<Item = (u64, &'a Entry)> + use<'a> {
        let party = self.party.clone();
        calls
            .range(self.calls.clone())
            .filter(move |(_, call)| call.request.is_some() && call.party == party)
            .map(|(number, call)| (*number, call))
    }
}

impl Inbox {
    /// Answers the question that this call was given. Returns false if the server no longer waits
    /// for that.
    pub(super) fn answer(&self, answer: Answer) -> bool {
        let state = &mut *lock(&self.calls.0);
        let call = state.calls.get(&self.number);
        let given = call.and_then(|call| call.question.send_replace(None));
        let question = given.and_then(|(number, _)| state.questions.remove(&number));
        let was_awaited = question.is_some_and(|question| question.answer.send(answer).is_ok());
        state.assign();
        was_awaited
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let mut state = lock(&self.calls.0);
        let request = state.end_request(self.number);
        if let Some((request, entry)) = request.zip(state.calls.remove(&self.number)) {
            state.abandon(request, entry.party);
            state.assign();
        }
    }
}
