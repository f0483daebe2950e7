//! Begins the run of a response, or carries it on.

use axum::http::StatusCode;

use super::id::{ResponseId, Start};
use super::request::ResponseRequest;
use super::stored::StoredResponse;
use crate::server::chat_messages::{Chat, ChatMessage};
use crate::server::error::ApiError;
use crate::server::openai::paused::{Continuation, Paused, Started, no_such_call, reference};
use crate::server::{Caller, Server};
use crate::{Ask, IfBusy, Thread};

pub(super) async fn start(
    server: &Server,
    caller: &Caller,
    request: &ResponseRequest,
) -> Result<(ResponseId, Started), ApiError> {
    let starter = Starter {
        server,
        caller,
        request,
        messages: request.messages()?,
    };
    let previous = request.previous_response_id.as_deref();
    let (after, mut started) = match previous.map(str::parse::<ResponseId>).transpose()? {
        Some(previous) if !previous.has_no_thread() => starter.follow_on(&previous).await?,
        _ => (0, starter.begin().await?),
    };
    let start = match &started.wait {
        Some(wait) => Start::wait(wait),
        None if started.run.was_turned_away() => Start::unstored(),
        None => Start::Run,
    };
    let id = ResponseId::new(&started.thread, after, start, &request.model);
    Ok((id, started))
}

struct Starter<'a> {
    server: &'a Server,
    caller: &'a Caller,
    request: &'a ResponseRequest,
    messages: Vec<ChatMessage>,
}

impl Starter<'_> {
    fn user(&self) -> Option<&str> {
        self.request.options.user_for(self.caller)
    }

    /// For a client that sends the whole conversation.
    async fn begin(&self) -> Result<Started, ApiError> {
        let Self { server, caller, .. } = *self;
        if let Some(continuation) = Continuation::find(&self.messages)
            && let Some(paused) = continuation.find_run(server, caller, self.user()).await?
        {
            return paused.carry_on(caller, &continuation).await;
        }
        let ask = Chat::read(&self.messages)?.into_ask(|prompt| {
            if self.request.is_stored() {
                server.runtime.new_thread().ask(prompt)
            } else {
                server.runtime.ask(prompt).keep_after_wait()
            }
        });
        self.send(ask.agent(&self.request.model), self.user()).await
    }

    /// Goes on from a stored response, in a fork if its thread has gone on without this request. Gives
    /// the position past which the new response lies.
    async fn follow_on(&self, id: &ResponseId) -> Result<(u64, Started), ApiError> {
        let mut previous = StoredResponse::read(self.server, self.caller, id).await?;
        if self
            .user()
            .is_some_and(|user| previous.user.as_deref().is_some_and(|it| it != user))
        {
            return Err(ApiError::forbidden(
                "the previous response is another user's",
            ));
        }
        let Some(end) = previous.end else {
            let why = "the previous response is still in progress";
            return Err(ApiError::new(StatusCode::CONFLICT, "busy", why));
        };
        let runtime = &self.server.runtime;
        let thread = runtime.thread(&id.thread);
        // A turn for a task's result may have begun since the thread was read.
        for _ in 0..2 {
            if !previous.is_latest {
                break;
            }
            match self.continue_in(thread.clone(), id, &previous).await {
                Err(error) if error.kind() == "busy" && !previous.waits() => {}
                started => return Ok((previous.head, started?)),
            }
            previous = StoredResponse::read(self.server, self.caller, id).await?;
        }
        let fork = runtime.new_thread();
        runtime
            .threads()
            .fork(&id.thread, fork.id(), Some(end))
            .await?;
        let started = self.continue_in(fork.clone(), id, &previous).await;
        if started.is_err() {
            runtime.threads().delete(fork.id()).await.ok();
        }
        Ok((end, started?))
    }

    async fn continue_in(
        &self,
        thread: Thread,
        id: &ResponseId,
        previous: &StoredResponse,
    ) -> Result<Started, ApiError> {
        // A fork's run has another id than the one that the client's references were made of.
        let as_known =
            |wait: &str, run: &str| reference(&id.thread, &wait.replacen(run, &previous.run, 1));
        let paused = Paused::find(self.server, thread.id(), as_known).await?;
        let user = self.user().or(previous.user.as_deref());
        if self.messages.iter().any(|it| it.role == "tool") {
            let paused = paused.ok_or_else(no_such_call)?;
            let results = Continuation::results(&self.messages);
            return paused.carry_on(self.caller, &results).await;
        }
        if let Some(paused) = &paused
            && let Some(question) = paused.question()
            && let Some(text) = self.said()?
        {
            let question = question.into();
            let answer = Continuation::Answer { question, text };
            return paused.carry_on(self.caller, &answer).await;
        }

        let mut ask = Chat::merge(&self.messages)?.into_ask(|prompt| thread.ask(prompt));
        // A conversation stays with the agent that it was handed to, until the client names another.
        if !id.was_asked_of(&self.request.model) {
            ask = ask.agent(&self.request.model);
        }
        // Any other run that is at work is another request's, which has gone on from the same response.
        let if_busy = if previous.is_task_turn_at_work {
            IfBusy::Queue
        } else {
            IfBusy::Refuse
        };
        self.send(ask.if_busy(if_busy), user).await
    }

    /// What the user says to a run that waits, if anything.
    fn said(&self) -> Result<Option<String>, ApiError> {
        let said = self.messages.iter().filter(|it| it.role == "user");
        if !said.clone().all(ChatMessage::is_only_text) {
            return Err(ApiError::input(
                "the answer to a question can have only text",
            ));
        }
        let texts = Vec::from_iter(said.map(ChatMessage::text));
        Ok((!texts.is_empty()).then(|| texts.join("\n")))
    }

    async fn send(&self, ask: Ask, user: Option<&str>) -> Result<Started, ApiError> {
        let mut ask = self.request.options.offer_tools(ask)?;
        if let Some(schema) = self.request.output_schema() {
            ask = ask.output_schema(schema);
        }
        Ok(Started::ask(self.caller.ask_for(user, ask)?).await?)
    }
}
