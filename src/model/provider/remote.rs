//! One model of a provider.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::Value;

use super::endpoint::Route;
use super::extras::Extra;
use super::facts::{Facts, Stated, entry_for_spec};
use super::retry::{CallInfo, Success};
use super::settings::{self, Unsupported};
use super::throttle::ModelLimits;
use super::transport::chunks;
use super::{Provider, extras, ollama};
use crate::model::price::Price;
use crate::model::progress::Progress;
use crate::model::request::{Reply, Request};
use crate::model::traits::Model;
use crate::model::wire::{
    self, Deadline, Decoded, Extras, Failure, Format, LeftOut, PreambleCache, Quirk, Target,
};
use crate::telemetry::chat;
use crate::{Error, Message, ModelError, ModelErrorKind, Role};

/// How often a reply that the provider pauses is sent back, before it counts as cut off.
const MAX_PAUSES: usize = 8;

/// How often one call may be made again with less. A server could name a lower cap each time.
const MAX_DOWNGRADES: usize = 16;

/// The most that Anthropic takes in one request. It may drop the connection during a larger upload,
/// which would look like an outage.
const ANTHROPIC_REQUEST_BYTES: usize = 32 << 20;

/// A model that a [`Provider`] serves. It streams when someone reads the run's events.
///
/// # Settings that a model refuses
///
/// When the model refuses a setting in this table, the call is made again with the replacement. If
/// that works, one warning is logged, and the provider and its clones use the replacement for all
/// later calls of this model. If the same refusal comes again, the change had no effect, and the
/// next call has the original setting.
///
/// | the model refuses | it gets |
/// | --- | --- |
/// | any temperature, as OpenAI's do while they reason | no temperature |
/// | a level of effort, in OpenAI's or Anthropic's words | the next level towards `medium` |
/// | an effort that the agent did not ask for, as an unknown field | no effort |
/// | `max_tokens`, in favour of `max_completion_tokens` | the cap under that name |
/// | a forced call, as the newest Claude models and DeepSeek do | `auto`, and a request in words |
/// | to disable thinking | `between_tools` if it has that, or else the effort `low` |
/// | adaptive thinking, as Claude 4.5 does | a budget of tokens for thinking |
/// | summaries of its reasoning | no request for them |
/// | the default cap on output, as above its highest | its highest |
/// | the default cap, as too much for its window beside the input | a lower cap |
///
/// The budget for thinking is 1,024 to 48,000 tokens by the effort, and at most three quarters of
/// the cap. The lower cap is what the input leaves free, less a margin, and at least an eighth of
/// the window.
///
/// # Asking for the window
///
/// A server of Ollama, llama.cpp or vLLM is asked once for the model's context window, and has
/// three seconds for each answer. If it gives none, calls go on, and it is asked again after 30
/// seconds. Ollama is also asked again before each call, and then has 30 seconds.
#[derive(Clone)]
pub struct Remote {
    provider: Provider,
    name: String,
    /// The provider and the model, as they are stored with its reasoning.
    origin: String,
    route: Route,
    limits: Arc<ModelLimits>,
    stated: Stated,
    preambles: Arc<PreambleCache>,
}

impl Remote {
    pub(super) fn new(provider: Provider, name: String) -> Self {
        Self {
            origin: format!("{}:{name}", provider.name),
            route: provider.route_to(&name),
            limits: provider.throttle.model_limits(&name),
            stated: Stated::default(),
            preambles: Arc::default(),
            provider,
            name,
        }
    }

    /// What its tokens cost, for [`Usage::cost`](crate::Usage::cost) and
    /// [`Limits::cost`](crate::Limits::cost), in place of the built-in price.
    #[must_use]
    pub fn price(mut self, price: Price) -> Self {
        self.stated.price = Some(price);
        self
    }

    /// Its [context window](Model::context_window) in tokens, in place of what its server or the
    /// built-in list says. Ollama loads the model with it.
    #[must_use]
    pub fn window(mut self, tokens: u64) -> Self {
        self.stated.window = Some(tokens.max(1));
        self
    }

    /// Gives it the price and the window that the built-in list has for `spec`, such as
    /// `openai:gpt-6-luna`. It is for a model behind a gateway, or under a deployment's name.
    pub fn same_as(mut self, spec: &str) -> Result<Self, Error> {
        self.stated.same_as = Some(entry_for_spec(spec)?);
        Ok(self)
    }

    /// Like [`Provider::body`], for this model alone.
    pub fn body(self, fields: Value) -> Result<Self, Error> {
        let provider = self.provider.body(fields)?;
        Ok(Self {
            route: provider.route_to(&self.name),
            provider,
            ..self
        })
    }

    fn facts(&self) -> Facts<'_> {
        Facts {
            provider: &self.provider,
            model: &self.name,
            stated: &self.stated,
            found: &self.limits.found,
        }
    }

    fn target(&self, request: &Request, progress: &Progress) -> Target<'_> {
        let Provider { format, quirks, .. } = self.provider;
        Target {
            format,
            model: &self.name,
            origin: &self.origin,
            quirks,
            settings: settings::wanted(&self.provider, &self.name, request, progress.is_watched()),
            patches: &self.provider.patches,
            stream: progress.is_watched(),
            allowed: Extras::ALL,
            left_out: LeftOut::default(),
            resumes: false,
        }
    }

    /// Makes the call, and again without any setting or extra that the server turns out to refuse.
    async fn call_with_downgrades(
        &self,
        request: &Request,
        mut target: Target<'_>,
        progress: &Progress,
    ) -> Result<Decoded, ModelError> {
        let refusals = &self.limits.refusals;
        if target.quirks.has(Quirk::NoTemperature) && target.settings.temperature.is_some() {
            target.settings.temperature = None;
            refusals.remember_setting(&self.name, Unsupported::Temperature { effort: None });
        }
        refusals.avoid_extras(request, &mut target);
        let first = target;
        let mut unsupported = refusals.settings();
        // Each downgrade with the failure that led to it, unless that failure came again.
        let mut helpful: Vec<(Downgrade, Failure)> = Vec::new();
        let mut downgrades = 0;
        loop {
            let mut sent = target;
            settings::avoid(&unsupported, request, &mut sent);
            let encoded = wire::encode(request, sent, &self.preambles)
                .map_err(|failure| self.provider.endpoint.explain(&self.name, failure.error))?;
            let failure = match self.send(request, &encoded.body, progress).await {
                Ok(mut decoded) => {
                    // Only a call that works without something shows that it was at fault.
                    let helpful = helpful.into_iter().map(|(downgrade, _)| downgrade);
                    self.remember(request, first, helpful);
                    encoded.complete_reply(&self.origin, &mut decoded.reply);
                    return Ok(decoded);
                }
                Err(failure) => failure,
            };
            helpful.pop_if(|(_, cause)| cause.is_like(&failure));
            if let Some(window) = settings::window_that_counts_cap(&failure, sent) {
                // The server has named it, so it holds even if this request does not fit at all.
                refusals.remember_setting(&self.name, Unsupported::CapInWindow(window));
            }
            let downgrade = Downgrade::after(&failure, request, sent, encoded.extras);
            let Some(downgrade) = downgrade.filter(|_| downgrades < MAX_DOWNGRADES) else {
                return Err(failure.error);
            };
            match downgrade {
                Downgrade::Setting(setting) => unsupported.push(setting),
                Downgrade::Extra(extra) => {
                    extra.remove_from(&mut target.allowed);
                    tracing::warn!(parent: None, "{}; trying without {extra}", failure.error);
                }
            }
            downgrades += 1;
            progress.retry(&failure.error, Duration::ZERO);
            helpful.push((downgrade, failure));
        }
    }

    /// Notes that `request` was refused for the target `first`, and has needed `downgrades`.
    fn remember(
        &self,
        request: &Request,
        first: Target<'_>,
        downgrades: impl Iterator<Item = Downgrade>,
    ) {
        let refusals = &self.limits.refusals;
        let mut needed = first;
        for downgrade in downgrades {
            match downgrade {
                Downgrade::Setting(Unsupported::CapBesideInput(_)) => {}
                Downgrade::Setting(setting) => refusals.remember_setting(&self.name, setting),
                Downgrade::Extra(extra) => extra.remove_from(&mut needed.allowed),
            }
        }
        if needed.allowed != first.allowed {
            refusals.remember_extras(request, first.allowed, needed);
        }
    }

    async fn send(
        &self,
        request: &Request,
        body: &Bytes,
        progress: &Progress,
    ) -> Result<Decoded, Failure> {
        let is_anthropic = self.provider.label.as_deref() == Some("anthropic");
        if is_anthropic && body.len() > ANTHROPIC_REQUEST_BYTES {
            let failure = Failure::too_large(body.len(), ANTHROPIC_REQUEST_BYTES);
            let endpoint = &self.provider.endpoint;
            return Err(failure.map_error(|error| endpoint.explain(&self.name, error)));
        }
        // The estimate serializes the tools, so it is made only where it is used.
        let estimated_tokens = match self.provider.throttle.rates.tokens {
            Some(_) => request.estimate_tokens(),
            None => 0,
        };
        let call = CallInfo {
            model: &self.name,
            limits: &self.limits,
            run: &request.run,
            estimated_tokens,
            progress,
        };
        let attempt = || self.attempt(request, body.clone(), progress);
        self.provider.with_retries(call, attempt).await
    }

    async fn attempt(
        &self,
        request: &Request,
        body: Bytes,
        progress: &Progress,
    ) -> Result<Success<Decoded>, Failure> {
        let provider = &self.provider;
        let limits = provider.read_limits;
        let mut deadline = Deadline::after(limits.first);
        let (response, info) = provider
            .endpoint
            .post(&self.route, body, &mut deadline)
            .await?;
        let read = wire::read(
            provider.format,
            chunks(response),
            limits,
            deadline,
            &wire::filter_markup(request, provider.quirks, progress),
        )
        .await;
        let mut decoded = match read {
            Ok(decoded) => decoded,
            Err(failure) => return Err(self.with_cost(info.attach_to(failure)).await),
        };
        wire::resolve_markup(request, provider.quirks, &mut decoded.reply, progress);
        decoded.reply.cost = self.facts().cost(&decoded.reply).await;
        // After a few tasks have woken each other, as those of an HTTP exchange do, tokio wakes a
        // second worker for the next. Yielding resets that count, which saves about 2% of the CPU
        // of a plain run.
        tokio::task::yield_now().await;
        Ok(Success {
            used_tokens: self.limited_tokens(&decoded.reply),
            value: decoded,
        })
    }

    /// The tokens of `reply` that count towards the provider's rate limit. Anthropic leaves out
    /// those that come from its cache.
    fn limited_tokens(&self, reply: &Reply) -> Option<u64> {
        let exempt = match self.provider.format {
            Format::Anthropic => reply.cached_tokens.unwrap_or(0),
            _ => 0,
        };
        let input = reply.input_tokens?.saturating_sub(exempt);
        Some(input.saturating_add(reply.output_tokens?))
    }

    /// Notes in the error what a refused reply has cost.
    async fn with_cost(&self, mut failure: Failure) -> Failure {
        let Some(mut reply) = failure.billed.take() else {
            return failure;
        };
        reply.cost = self.facts().cost(&reply).await;
        failure.map_error(|error| error.with_usage(reply.usage()))
    }
}

#[async_trait]
impl Model for Remote {
    fn name(&self) -> &str {
        &self.name
    }

    /// OpenTelemetry's name for the provider, if it has one. A server without a name counts as the
    /// maker of its format.
    fn provider(&self) -> &str {
        match self.provider.label.as_deref() {
            Some("azure") => "azure.ai.openai",
            Some("bedrock") => "aws.bedrock",
            Some("vertex") => "gcp.vertex_ai",
            Some("gemini") => "gcp.gemini",
            Some("mistral") => "mistral_ai",
            Some(label) => label,
            None if self.provider.format == Format::Anthropic => "anthropic",
            None if self.provider.format == Format::Ollama => "ollama",
            None => "openai",
        }
    }

    fn is_priced(&self) -> bool {
        self.facts().is_priced()
    }

    async fn context_window(&self) -> Option<u64> {
        self.facts().window().await
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        chat::served_at(self.provider.endpoint.url());
        let mut target = self.target(request, progress);
        if target.format == Format::Ollama {
            let window = ollama::prepare(self.facts(), &mut target).await;
            let called = self.call_with_downgrades(request, target, progress).await;
            let outcome = called.map(|decoded| decoded.reply);
            return ollama::check_window(window, &self.name, outcome);
        }
        let first = self.call_with_downgrades(request, target, progress).await?;
        let mut reply = first.reply;
        let mut paused = first.paused;
        target.resumes = true;
        for _ in 0..MAX_PAUSES {
            if !paused {
                break;
            }
            let mut resumed = request.clone();
            let so_far = Message::new(Role::Assistant, None, reply.content.clone());
            resumed.messages.push(so_far);
            let rest = self
                .call_with_downgrades(&resumed, target, progress)
                .await
                .map_err(|error| with_usage_of(&reply, error))?;
            paused = rest.paused;
            reply.extend(rest.reply);
        }
        reply.truncated |= paused;
        Ok(reply)
    }
}

/// Adds to `error` what the first parts of its reply have used.
fn with_usage_of(parts: &Reply, error: ModelError) -> ModelError {
    let mut usage = parts.usage();
    if let Some(last_part) = error.usage() {
        usage.add(last_part);
        usage.model_calls = 1;
    }
    error.with_usage(usage)
}

/// What a call gives up after a refusal.
#[derive(Clone, Copy)]
enum Downgrade {
    Setting(Unsupported),
    Extra(Extra),
}

impl Downgrade {
    fn after(
        failure: &Failure,
        request: &Request,
        sent: Target<'_>,
        sent_extras: Extras,
    ) -> Option<Self> {
        let setting = Unsupported::refused_by(failure, request, sent, sent_extras);
        // Nobody has asked for summaries, so they must not fail a call in any wording.
        let may_be_summaries =
            sent.settings.summaries && failure.error.kind() == ModelErrorKind::Rejected;
        match (setting, extras::next_downgrade(failure, sent_extras)) {
            (_, Some(extra @ Extra::Schema)) | (None, Some(extra)) => Some(Self::Extra(extra)),
            (Some(setting), _) => Some(Self::Setting(setting)),
            (None, None) => may_be_summaries.then_some(Self::Setting(Unsupported::Summaries)),
        }
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Remote")
            .field("name", &self.name)
            .field("provider", &self.provider)
            .finish_non_exhaustive()
    }
}
