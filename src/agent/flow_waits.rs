//! A workflow's questions, signals and timers.

use std::marker::PhantomData;
use std::panic::Location;
use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::flow_task::parse;
use super::middleware::Boundary;
use super::waiting::{answer_schema, check_signal_name};
use super::{Flow, Task};
use crate::Error;
use crate::id::CallId;
use crate::schema::Schema;
use crate::turn::{
    Deadline, FELL_DUE, FlowCall, Question, SCREENED_SIGNAL_NAME, Subject, WaitRequest,
};
use crate::util::milliseconds_of;

impl Flow {
    /// Asks the user, whose answer must be a `T`. A replay knows the question by its text.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn code(flow: greenroom::Flow) -> Result<(), greenroom::Error> {
    /// let region: String = flow.ask_user("Which region?").await?;
    /// let nodes: Option<u32> = flow.ask_user("How many nodes?").timeout(Duration::from_hours(1)).await?;
    /// # Ok(()) }
    /// ```
    pub fn ask_user<T>(&self, question: impl Into<String>) -> FlowWait<T>
    where
        T: DeserializeOwned + JsonSchema,
    {
        self.question(Question {
            text: question.into(),
            choices: Vec::new(),
            schema: answer_schema::<T>(),
        })
    }

    /// Has the user choose one of `choices`.
    pub fn ask_user_to_choose(
        &self,
        question: impl Into<String>,
        choices: impl IntoIterator<Item = impl Into<String>>,
    ) -> FlowWait<String> {
        let choices: Vec<_> = choices.into_iter().map(Into::into).collect();
        let wait = self.question(Question {
            text: question.into(),
            choices: choices.clone(),
            schema: None,
        });
        FlowWait { choices, ..wait }
    }

    /// Waits for the next [signal](crate::Thread::signal) with this name, whose value must be a
    /// `T`. Any value is a [`serde_json::Value`].
    pub fn signal<T>(&self, name: impl Into<String>) -> FlowWait<T>
    where
        T: DeserializeOwned + JsonSchema,
    {
        let name = name.into();
        let id = self.scoped_id("signal", &name);
        let schema = Some(Schema::of::<T>());
        let subject = if self.passes_screens(&name)
            && self.thread_state().vault().find_name(&name).is_none()
        {
            check_signal_name(&name).map(|()| Subject::Signal { name, schema })
        } else {
            Err(SCREENED_SIGNAL_NAME.into())
        };
        FlowWait::new(self, id, subject)
    }

    /// Waits for this long, counted from when it is first awaited. A replay knows a sleep by its
    /// place among the others, so the time may be computed or random.
    #[track_caller]
    pub fn sleep(&self, time: Duration) -> Task<()> {
        self.timer(Deadline::After(time))
    }

    /// Like [`sleep`](Self::sleep), until this time of day.
    #[track_caller]
    pub fn sleep_until(&self, time: SystemTime) -> Task<()> {
        let rounded_up = time.checked_add(Duration::from_nanos(999_999));
        self.timer(Deadline::At(milliseconds_of(rounded_up.unwrap_or(time))))
    }

    #[track_caller]
    fn timer(&self, deadline: Deadline) -> Task<()> {
        let flow = self.clone();
        let order = (Location::caller(), deadline);
        Task::new(None, async move {
            flow.channel().queue_timer(order).await;
            let id = flow.scoped_id("sleep", "");
            flow.wait(id, Ok(Subject::Timer {}), Some(deadline)).await?;
            Ok(())
        })
    }

    fn question<T>(&self, mut question: Question) -> FlowWait<T> {
        let key = format!("{}\n{}", question.text, question.choices.join("\n"));
        let id = self.scoped_id("question", &key);
        let middleware = self.host().middleware();
        let screened = middleware.screen_question(self, Boundary::Replies, &mut question);
        let subject = screened.map(|()| Subject::Question(question));
        FlowWait::new(self, id, subject.map_err(|halt| halt.0.objection()))
    }

    /// Its text is the value as JSON, or [`FELL_DUE`].
    fn wait(
        &self,
        id: CallId,
        subject: Result<Subject, String>,
        deadline: Option<Deadline>,
    ) -> Task {
        let call = subject.map(|subject| {
            FlowCall::Wait(Box::new(WaitRequest {
                subject,
                deadline,
                memo: None,
            }))
        });
        self.call_task(id, call)
    }
}

/// A workflow's wait for an answer or a signal. Await it for a `T`, or give it a
/// [`timeout`](Self::timeout).
#[must_use = "a wait does nothing until it is awaited"]
pub struct FlowWait<T> {
    flow: Flow,
    id: CallId,
    subject: Result<Subject, String>,
    /// The choices as the code gave them. Those in `subject` have passed the screens.
    choices: Vec<String>,
    value: PhantomData<fn() -> T>,
}

impl<T> FlowWait<T> {
    fn new(flow: &Flow, id: CallId, subject: Result<Subject, String>) -> Self {
        Self {
            flow: flow.clone(),
            id,
            subject,
            choices: Vec::new(),
            value: PhantomData,
        }
    }
}

impl<T: DeserializeOwned + 'static> FlowWait<T> {
    /// Gives `None` if nothing has come after this long.
    pub fn timeout(self, timeout: Duration) -> Task<Option<T>> {
        self.until(Some(Deadline::After(timeout)))
    }

    fn until(self, deadline: Option<Deadline>) -> Task<Option<T>> {
        let shown = match &self.subject {
            Ok(Subject::Question(question)) => question.choices.clone(),
            _ => Vec::new(),
        };
        let wait = self.flow.wait(self.id, self.subject, deadline);
        wait.and_then(move |json| {
            if json == FELL_DUE {
                return Ok(None);
            }
            let answer: Value = parse(&json)?;
            match shown.iter().position(|choice| answer == *choice) {
                Some(chosen) => parse(&json!(self.choices.get(chosen)).to_string()).map(Some),
                None => parse(&json).map(Some),
            }
        })
    }
}

/// It fails if the agent's [`question_timeout`](crate::Agent::question_timeout) passes.
impl<T: DeserializeOwned + 'static> IntoFuture for FlowWait<T> {
    type Output = Result<T, Error>;
    type IntoFuture = Task<T>;

    fn into_future(self) -> Task<T> {
        let too_late = Error::Agent {
            agent: self.flow.agent().into(),
            message: "no answer came in time".into(),
        };
        self.until(None).and_then(|value| value.ok_or(too_late))
    }
}

impl<T> std::fmt::Debug for FlowWait<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("FlowWait").field(&self.id).finish()
    }
}
