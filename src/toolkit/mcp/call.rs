//! One call of a server's tool, through any questions that the server asks.
//!
//! A question makes the call wait, and the tool's function runs again with the answer.
//!
//! - A server of the stateless revision has ended the request to ask. It is sent the call again,
//!   with the answer and its own request state.
//! - An older server asks while the request is in flight, so that is [held](super::held).
//!
//! If the server can no longer take the answer, the call starts over where that is safe, and the
//! same question gets the same answer.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rmcp::ErrorData;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ElicitResult, ElicitationAction, ErrorCode,
    InputRequest, InputRequiredResult, InputResponses,
};
use rmcp::service::ServiceError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::{self, Inbox};
use super::form::{self, Form, Layout};
use super::held::Held;
use super::scrub::REDACTED;
use super::session::McpSession;
use super::{incoming, output};
use crate::turn::{OUTCOME_UNKNOWN, Question, Resumption, Verdict};
use crate::util::excerpt;
use crate::{Context, Output, ToolError};

/// How often a server may ask for more in one call.
const MAX_ROUNDS: u32 = 32;
/// The pause before a call is sent again to a server that has asked for nothing but that.
const ROUND_PAUSE: Duration = Duration::from_millis(250);
/// For the JSON of a question, and for a request state that is stored.
const MAX_BYTES: usize = 64 << 10;

type Reply = Result<CallToolResponse, ServiceError>;

/// A request in flight. Dropping it tells the server.
pub(super) struct Request {
    /// An error is about signing in.
    reply: BoxFuture<'static, Result<Reply, String>>,
    inbox: Inbox,
}

enum Heard {
    Question(Form),
    Reply(Reply),
}

/// What is stored with a question. Its serde names must not change.
#[derive(Serialize, Deserialize)]
struct Memo {
    /// How often the server has asked, with this question.
    round: u32,
    layout: Layout,
    /// Absent if the server asked while the request was in flight.
    retry: Option<Retry>,
}

/// What to send the call again with.
#[derive(Serialize, Deserialize)]
struct Retry {
    /// The server's name for each form.
    keys: Vec<String>,
    state: RequestState,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RequestState {
    None,
    Stored(String),
    Held,
}

/// A question that has ended.
struct Answered {
    question: Question,
    layout: Layout,
    /// One for each form.
    results: Vec<ElicitResult>,
    /// Whether the call may start over, to be asked this again.
    may_start_over: bool,
    /// What was asked and answered, for the model.
    summary: String,
}

pub(super) struct Call<'a> {
    session: &'a McpSession,
    cx: &'a Context,
    params: CallToolRequestParams,
    round: u32,
    /// Kept while the server may still refuse it.
    sent_answer: Option<Answered>,
    /// Kept while the call has started over, and the server may ask the same again.
    unsent_answer: Option<Answered>,
    /// What the model must know beside the result.
    note: String,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        session: &'a McpSession,
        cx: &'a Context,
        params: CallToolRequestParams,
    ) -> Self {
        Self {
            session,
            cx,
            params,
            round: 0,
            sent_answer: None,
            unsent_answer: None,
            note: String::new(),
        }
    }

    pub(super) async fn run(mut self) -> Result<Output, ToolError> {
        let mut request = self.begin()?;
        loop {
            let reply = match self.listen(&mut request).await? {
                Heard::Reply(reply) => reply,
                Heard::Question(form) => {
                    let (question, layout) = self.question(&[(String::new(), form)])?;
                    if let Some(mut results) = self.known_answer(&question, &layout) {
                        request.inbox.answer(Ok(results.remove(0)));
                        continue;
                    }
                    let Err(Held::Request(refused)) = self.hold(Held::Request(request)) else {
                        return Ok(self.ask(question, layout, None));
                    };
                    request = refused;
                    let full = "too many questions wait for a person already; try again later";
                    let full = ErrorData::internal_error(full, None);
                    request.inbox.answer(Err(full));
                    continue;
                }
            };
            let sent_answer = self.sent_answer.take();
            request = match (reply, sent_answer) {
                (Ok(CallToolResponse::Complete(result)), _) => return self.output(json!(result)),
                (Ok(CallToolResponse::InputRequired(needs)), _) => {
                    match self.on_input_required(needs).await? {
                        Next::Listen(request) => request,
                        Next::Wait(question) => return Ok(question),
                    }
                }
                // A state expires, and may not outlast the server's process.
                (Err(ServiceError::McpError(error)), Some(answer))
                    if error.code == ErrorCode::INVALID_PARAMS && answer.may_start_over =>
                {
                    self.start_over(answer)?
                }
                (reply, answer) => {
                    let error = reply.err().unwrap_or(ServiceError::UnexpectedResponse);
                    let fault = self.session.call_failed(error).await;
                    let summary = answer.map(|answer| format!("\n{}", answer.summary));
                    return Err((fault + &summary.unwrap_or_default() + &self.note).into());
                }
            };
        }
    }

    /// Sends the call, or goes on from the question that it has waited for.
    fn begin(&mut self) -> Result<Request, ToolError> {
        let held = self.session.held.take(self.cx.idempotency_key());
        let Some(resumption) = self.cx.resumption() else {
            return Ok(self.send(InputResponses::new(), None));
        };
        let memo = Memo::deserialize(&resumption.memo)?;
        self.round = memo.round;
        // A stateless server cannot count on a first answer ever coming, so it has not acted yet.
        let is_safe = self.cx.is_idempotent() || memo.retry.is_some() && memo.round == 1;
        let answer = Answered::new(self.cx, resumption, memo.layout, is_safe)?;
        match (memo.retry, held) {
            (None, Some(Held::Request(request))) => {
                if request.inbox.answer(Ok(answer.results[0].clone())) {
                    Ok(request)
                } else if answer.may_start_over {
                    self.start_over(answer)
                } else {
                    let late = "By then the server had stopped waiting for that.";
                    self.note = format!("\n[{} {late}]", answer.summary);
                    Ok(request)
                }
            }
            (None, _) => self.start_over(answer),
            (Some(Retry { keys, state }), held) => {
                let state = match (state, held) {
                    (RequestState::None, _) => None,
                    (RequestState::Stored(state), _) | (_, Some(Held::State(state))) => Some(state),
                    (RequestState::Held, _) => return self.start_over(answer),
                };
                let request = self.send(responses(keys, &answer.results), state.clone());
                self.sent_answer = state.map(|_| answer);
                Ok(request)
            }
        }
    }

    fn start_over(&mut self, answer: Answered) -> Result<Request, ToolError> {
        if !answer.may_start_over {
            let fault =
                format!("no longer had the call when its question ended, and {OUTCOME_UNKNOWN}");
            return Err(format!("{}.\n{}", self.fault(&fault), answer.summary).into());
        }
        self.unsent_answer = Some(answer);
        Ok(self.send(InputResponses::new(), None))
    }

    fn send(&self, responses: InputResponses, state: Option<String>) -> Request {
        let inbox = self.session.calls.register(self.cx);
        let mut params = self.params.clone();
        let meta = params.meta.get_or_insert_default();
        meta.insert(calls::NUMBER.into(), inbox.number.into());
        params.input_responses = (!responses.is_empty()).then_some(responses);
        params.request_state = state;
        let connector = self.session.connector.clone();
        let peer = self.session.service.peer().clone();
        let reply = async move {
            let request = || peer.call_tool_once(params.clone());
            connector.authorized(request).await
        };
        Request {
            reply: reply.boxed(),
            inbox,
        }
    }

    /// Passes progress on until the server asks or replies.
    async fn listen(&self, request: &mut Request) -> Result<Heard, String> {
        let Request { reply, inbox } = request;
        let probe = self.session.probe_if_dropped();
        let heard = loop {
            tokio::select! {
                biased;
                reply = &mut *reply => break reply.map(Heard::Reply),
                () = self.session.end.lost.cancelled() => {
                    break Ok(Heard::Reply(Err(ServiceError::TransportClosed)));
                }
                Ok(()) = inbox.question.changed() => {
                    if let Some((_, form)) = inbox.question.borrow_and_update().clone() {
                        break Ok(Heard::Question(form));
                    }
                }
                Ok(()) = inbox.progress.changed() => self.pass_on_progress(inbox),
            }
        };
        probe.disarm();
        if inbox.progress.has_changed().unwrap_or(false) {
            self.pass_on_progress(inbox);
        }
        heard
    }

    fn pass_on_progress(&self, inbox: &mut Inbox) {
        let Some(latest) = inbox.progress.borrow_and_update().clone() else {
            return;
        };
        let server = &self.session.connector.server;
        let message = latest.message.unwrap_or_default();
        // Scrubbed only if someone reads it.
        let message = std::fmt::from_fn(|f| f.write_str(&server.scrub(&message)));
        self.cx
            .progress_with(message, latest.progress, latest.total);
    }

    async fn on_input_required(&mut self, needs: InputRequiredResult) -> Result<Next, ToolError> {
        let mut forms = Vec::new();
        for (key, request) in needs.input_requests.unwrap_or_default() {
            let form = match request {
                InputRequest::Elicitation(request) => Form::of(request.params),
                _ => None,
            };
            let unsupported =
                || self.fault("needs more than a form, which greenroom does not offer");
            forms.push((key, form.ok_or_else(unsupported)?));
        }
        let keys = Vec::from_iter(forms.iter().map(|(key, _)| key.clone()));
        let mut results = Vec::new();
        if forms.is_empty() {
            self.count_round()?;
            tokio::time::sleep(ROUND_PAUSE).await;
        } else if let Some(handler) = &self.session.connector.server.on_question {
            self.count_round()?;
            for (_, form) in forms {
                results.push(super::client::ask_host(handler, form).await);
            }
        } else {
            let (question, layout) = self.question(&forms)?;
            let Some(known) = self.known_answer(&question, &layout) else {
                let state = self.keep_state(needs.request_state);
                let retry = Some(Retry { keys, state });
                return Ok(Next::Wait(self.ask(question, layout, retry)));
            };
            results = known;
        }
        let request = self.send(responses(keys, &results), needs.request_state);
        Ok(Next::Listen(request))
    }

    fn count_round(&mut self) -> Result<(), ToolError> {
        self.round += 1;
        if self.round > MAX_ROUNDS {
            let fault = format!("has asked for more {MAX_ROUNDS} times, and {OUTCOME_UNKNOWN}");
            return Err(self.fault(&fault).into());
        }
        Ok(())
    }

    fn question(&mut self, forms: &[(String, Form)]) -> Result<(Question, Layout), ToolError> {
        self.count_round()?;
        let size = |(key, form): &(String, Form)| {
            key.len() + form.message.len() + form.schema.to_string().len()
        };
        if forms.iter().map(size).sum::<usize>() > MAX_BYTES {
            let fault =
                format!("has asked a question of over {MAX_BYTES} bytes, which was not shown");
            return Err(self.fault(&fault).into());
        }
        let (question, layout) = form::question(&self.session.connector.server, forms);
        let keys = Vec::from_iter(forms.iter().map(|(key, _)| key));
        if !self.may_be_stored(&json!([keys, layout]).to_string()) {
            let fault = "has asked a question whose fields have names that may not be stored";
            return Err(self.fault(fault).into());
        }
        Ok((question, layout))
    }

    /// Whether `text` shows no secret, and nothing that a screen would conceal.
    fn may_be_stored(&self, text: &str) -> bool {
        self.session.connector.server.scrub(text) == text && self.cx.passes_screens(text)
    }

    /// The answer that was given before the call started over, if this is the same question.
    fn known_answer(&mut self, question: &Question, layout: &Layout) -> Option<Vec<ElicitResult>> {
        let answer = self.unsent_answer.take()?;
        (answer.question == *question && answer.layout == *layout).then_some(answer.results)
    }

    fn keep_state(&self, state: Option<String>) -> RequestState {
        let Some(state) = state else {
            return RequestState::None;
        };
        if state.len() <= MAX_BYTES && self.may_be_stored(&state) {
            return RequestState::Stored(state);
        }
        // Without room it is as if the process had ended.
        self.hold(Held::State(state)).ok();
        RequestState::Held
    }

    fn hold(&self, held: Held) -> Result<(), Held> {
        self.session.held.hold(self.cx.idempotency_key(), held)
    }

    fn ask(&self, question: Question, layout: Layout, retry: Option<Retry>) -> Output {
        let memo = Memo {
            round: self.round,
            layout,
            retry,
        };
        Output::question(question, json!(memo))
    }

    fn output(&self, result: Value) -> Result<Output, ToolError> {
        let server = &self.session.connector.server;
        match output::output(&incoming::original(result)) {
            Ok(mut output) => {
                output.text_mut().push_str(&self.note);
                Ok(output)
            }
            Err(error) => Err((server.scrub(&error.to_string()) + &self.note).into()),
        }
    }

    fn fault(&self, predicate: &str) -> String {
        self.session.connector.server.error_text(predicate)
    }
}

enum Next {
    Listen(Request),
    Wait(Output),
}

impl Answered {
    fn new(
        cx: &Context,
        resumption: &Resumption,
        layout: Layout,
        is_safe: bool,
    ) -> Result<Self, ToolError> {
        let question: Question =
            serde_json::from_value(cx.reveal_json(json!(resumption.question))?)?;
        let verdict = &resumption.verdict;
        let (results, end) = match verdict {
            Verdict::Answered { value } => (
                layout.results(&question, &cx.reveal_json(value.clone())?),
                format!("The answer was {}.", excerpt(&value.to_string(), 4096)),
            ),
            Verdict::Rejected { .. } => (
                layout.refusals(ElicitationAction::Decline),
                "The person declined.".into(),
            ),
            _ => (
                layout.refusals(ElicitationAction::Cancel),
                "No answer came in time.".into(),
            ),
        };
        let sent = json!(results).to_string();
        let redacted = sent.contains(REDACTED).then(|| REDACTED.to_owned());
        if let Some(stand_in) = cx.find_lost_value(&sent).or(redacted) {
            return Err(format!(
                "The call was given up at its question: the server would get `{stand_in}` in place \
                 of data that is hidden. Tell the user so."
            )
            .into());
        }
        Ok(Self {
            summary: format!("{}\n{end}", excerpt(&resumption.question.text, 4096)),
            may_start_over: is_safe && matches!(verdict, Verdict::Answered { .. }),
            question,
            layout,
            results,
        })
    }
}

fn responses(keys: Vec<String>, results: &[ElicitResult]) -> InputResponses {
    let results = results.iter().map(|result| json!(result));
    keys.into_iter().zip(results).collect()
}
