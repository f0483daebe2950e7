//! One model of a provider.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::Value;
use tokio::time::Instant;

use super::settings::{self, Unsupported};
use super::{Errand, Provider, Route, Standing, chunks, extras};
use crate::model::wire::{self, Decoded, Extras, Failure, Target};
use crate::model::{Format, Model, Price, Progress, Quirk, Reply, Request};
use crate::telemetry::chat;
use crate::util::lock;
use crate::{Error, Message, ModelError, Role};

/// How often a reply that the provider pauses is sent back, before it counts as cut off.
const MAX_PAUSES: usize = 8;

/// A model that a [`Provider`] serves. It streams when someone reads the run's events.
#[derive(Clone)]
pub struct Remote {
    provider: Provider,
    name: String,
    /// The provider and the model, as they are stored with its reasoning.
    origin: String,
    route: Route,
    standing: Arc<Standing>,
    price: Option<Price>,
}

impl Remote {
    pub(super) fn new(provider: Provider, name: String) -> Self {
        let (origin, standing) = (
            format!("{}:{name}", provider.name),
            provider.standing(&name),
        );
        let route = provider
            .endpoint
            .route(provider.format.path(), provider.format.headers());
        Self {
            provider,
            name,
            origin,
            route,
            standing,
            price: None,
        }
    }

    /// What its tokens cost, for [`Usage::cost`](crate::Usage::cost) and
    /// [`Limits::cost`](crate::Limits::cost).
    #[must_use]
    pub fn price(self, price: Price) -> Self {
        Self {
            price: Some(price),
            ..self
        }
    }

    /// Like [`Provider::body`], for this model alone.
    pub fn body(self, fields: Value) -> Result<Self, Error> {
        Ok(Self {
            provider: self.provider.body(fields)?,
            ..self
        })
    }

    /// Remembers a setting that the model does not take, and says so the first time.
    fn learn(&self, setting: Unsupported) {
        let mut known = lock(&self.standing.unsupported);
        if !known.contains(&setting) {
            known.push(setting);
            tracing::warn!(parent: None, "the model `{}` {setting}", self.name);
        }
    }

    /// Makes the call, and again without any setting or extra that the server turns out to refuse.
    async fn call(
        &self,
        request: &Request,
        mut target: Target<'_>,
        progress: &Progress,
    ) -> Result<Decoded, ModelError> {
        if target.quirks.has(Quirk::NoTemperature) && target.settings.temperature.take().is_some() {
            self.learn(Unsupported::Temperature { effort: None });
        }
        let mut unsupported = lock(&self.standing.unsupported).clone();
        let known = unsupported.len();
        loop {
            settings::avoid(&unsupported, &mut target);
            let explain =
                |failure: Failure| self.provider.endpoint.explain(&self.name, failure.error);
            let (body, encoded) = target.encode(request).map_err(explain)?;
            let body = Bytes::from(body.into_json(&self.provider.patches));
            let tokens = if self.provider.throttle.rates.tokens.is_some() {
                request.estimate_tokens()
            } else {
                0
            };
            let errand = Errand {
                model: &self.name,
                standing: &self.standing,
                run: &request.run,
                tokens,
                progress,
            };
            let error = match self
                .provider
                .persist(errand, || self.attempt(body.clone(), progress))
                .await
            {
                Ok(mut decoded) => {
                    // Only a call that works without a setting shows that the setting was at fault.
                    for setting in &unsupported[known..] {
                        self.learn(*setting);
                    }
                    encoded.claim(&self.origin, &mut decoded.reply);
                    self.standing
                        .refuses_encryption
                        .store(!target.allowed.encryption, Relaxed);
                    return Ok(decoded);
                }
                Err(error) => error,
            };
            if let Some(setting) = Unsupported::named_by(&error, target) {
                unsupported.push(setting);
            } else if let Some(extra) =
                extras::give_up_one(&mut target.allowed, encoded.carries, &error)
            {
                tracing::warn!(parent: None, "{error}; trying without {extra}");
            } else {
                return Err(error);
            }
            progress.retry(&error, std::time::Duration::ZERO);
        }
    }

    async fn attempt(
        &self,
        body: Bytes,
        progress: &Progress,
    ) -> Result<(Decoded, Option<u64>), Failure> {
        let (
            Provider {
                format,
                endpoint,
                bounds,
                ..
            },
            started,
        ) = (&self.provider, Instant::now());
        let (response, receipt) = endpoint.post(&self.route, body, bounds.first).await?;
        let decoded = wire::read(*format, chunks(response), *bounds, started, progress).await;
        let decoded = decoded.map_err(|failure| self.bill(receipt.stamp(failure)))?;
        let used = decoded
            .reply
            .input_tokens
            .zip(decoded.reply.output_tokens)
            .map(|(read, written)| read.saturating_add(written));
        Ok((decoded, used))
    }

    /// Notes in the error what a refused reply has cost.
    fn bill(&self, mut failure: Failure) -> Failure {
        let Some(mut reply) = failure.billed.take() else {
            return failure;
        };
        reply.cost = self.price.and_then(|price| price.of(&reply));
        failure.map(|error| error.with_usage(reply.usage()))
    }
}

#[async_trait]
impl Model for Remote {
    fn name(&self) -> &str {
        &self.name
    }

    /// By the name that OpenTelemetry has for it, if any. A server without a name counts as the
    /// maker of its format.
    fn provider(&self) -> &str {
        match self.provider.label.as_deref() {
            Some("azure") => "azure.ai.openai",
            Some("gemini") => "gcp.gemini",
            Some("mistral") => "mistral_ai",
            Some(label) => label,
            None if self.provider.format == Format::Anthropic => "anthropic",
            None => "openai",
        }
    }

    fn is_priced(&self) -> bool {
        self.price.is_some()
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        chat::served_at(self.provider.endpoint.url());
        let Provider { format, quirks, .. } = self.provider;
        let allowed = Extras {
            encryption: !self.standing.refuses_encryption.load(Relaxed),
            ..Extras::ALL
        };
        let target = Target {
            format,
            model: &self.name,
            origin: &self.origin,
            quirks,
            settings: settings::wanted(&self.name, format, quirks, request),
            stream: progress.is_watched(),
            allowed,
            resumes: false,
        };
        let Decoded {
            mut reply,
            mut paused,
        } = self.call(request, target, progress).await?;
        for _ in 0..MAX_PAUSES {
            if !paused {
                break;
            }
            let mut longer = request.clone();
            longer
                .messages
                .push(Message::new(Role::Assistant, None, reply.content.clone()));
            let rest = self
                .call(
                    &longer,
                    Target {
                        resumes: true,
                        ..target
                    },
                    progress,
                )
                .await?;
            paused = rest.paused;
            reply.extend(rest.reply);
        }
        reply.truncated |= paused;
        reply.cost = self.price.and_then(|price| price.of(&reply));
        Ok(reply)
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
