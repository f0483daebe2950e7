//! A chain of models, each standing in for those before it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{Model, Progress, Reply, Request};
use crate::telemetry::chat;
use crate::util::lock;
use crate::{ModelError, ModelErrorKind as Kind};

/// However long a server asks for, it gets another chance after this.
const LONGEST_REST: Duration = Duration::from_hours(1);

/// Asks the next model when one has failed, its retries included. Only a [refusal](Kind::Refused)
/// of the content is final.
///
/// A model that is down goes to the end of the chain for a while, so that not every call waits for
/// it.
///
/// ```
/// use greenroom::model::{Fallback, Provider};
///
/// let model = Fallback::new(Provider::named("anthropic")?.model("claude-haiku-5-5")).or(Provider::named("ollama")?.model("qwen3"));
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Clone)]
pub struct Fallback {
    links: Vec<Arc<Link>>,
    rest: Duration,
}

struct Link {
    model: Box<dyn Model>,
    resting_until: Mutex<Option<Instant>>,
}

impl Fallback {
    /// A chain that begins with `model`, whose name it has.
    pub fn new(model: impl Model) -> Self {
        Self {
            links: Vec::new(),
            rest: Duration::from_secs(30),
        }
        .or(model)
    }

    /// Adds a model to its end.
    #[must_use]
    pub fn or(mut self, model: impl Model) -> Self {
        self.links.push(Arc::new(Link {
            model: Box::new(model),
            resting_until: Mutex::default(),
        }));
        self
    }

    /// How long a model that is down rests, unless its server asks for longer. Then one call tries
    /// it. Default: 30 seconds.
    #[must_use]
    pub fn rest(self, rest: Duration) -> Self {
        Self { rest, ..self }
    }
}

impl Link {
    fn rest(&self, length: Duration) {
        *lock(&self.resting_until) = Some(Instant::now() + length.min(LONGEST_REST));
    }

    /// The first call after a rest renews it, so that only that one waits for a model which is
    /// still down.
    fn is_ready(&self, rest: Duration) -> bool {
        let until = *lock(&self.resting_until);
        until.is_none_or(|until| (until <= Instant::now()).then(|| self.rest(rest)).is_some())
    }
}

#[async_trait]
impl Model for Fallback {
    fn name(&self) -> &str {
        self.links[0].model.name()
    }

    fn provider(&self) -> &str {
        self.links[0].model.provider()
    }

    fn is_priced(&self) -> bool {
        self.links.iter().all(|link| link.model.is_priced())
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        let (mut left, mut errors) = (Vec::from_iter(&self.links), Vec::<ModelError>::new());
        while !left.is_empty() {
            let link = left.remove(
                left.iter()
                    .position(|link| link.is_ready(self.rest))
                    .unwrap_or(0),
            );
            if let Some(error) = errors.last() {
                let note = error
                    .clone()
                    .map_message(|text| format!("{text}; falling back to `{}`", link.model.name()));
                tracing::warn!(parent: None, "{note}");
                progress.retry(&note, Duration::ZERO);
            }
            chat::trying(&*link.model);
            let error = match link.model.reply(request, progress).await {
                Ok(reply) => {
                    lock(&link.resting_until).take();
                    return Ok(reply);
                }
                Err(error) => error,
            };
            chat::failed(&error);
            match error.kind() {
                Kind::Refused => return Err(error),
                Kind::Rejected | Kind::ContextOverflow | Kind::BadReply => {}
                _ => link.rest(self.rest.max(error.retry_after().unwrap_or_default())),
            }
            errors.push(error);
        }
        // An overflow is what a caller can mend.
        let message = errors
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join("; then ");
        let main = errors
            .iter()
            .position(|error| error.kind() == Kind::ContextOverflow)
            .unwrap_or(0);
        Err(errors.swap_remove(main).map_message(|_| message))
    }
}

impl std::fmt::Debug for Fallback {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.links.iter().map(|link| link.model.name()))
            .finish()
    }
}
