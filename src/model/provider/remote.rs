//! One model of a provider.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::Value;
use tokio::time::Instant;

use super::{Errand, Provider, Route, Standing, chunks};
use crate::model::wire::{self, Decoded, Extras, Failure, Target};
use crate::model::{Model, Price, Progress, Reply, Request};
use crate::{Error, Message, ModelError, ModelErrorKind as Kind, Role};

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
        let (origin, standing) = (format!("{}:{name}", provider.name), provider.standing(&name));
        let route = provider.endpoint.route(provider.format.path(), provider.format.headers());
        Self { provider, name, origin, route, standing, price: None }
    }

    /// What its tokens cost, for [`Usage::cost`](crate::Usage::cost) and [`Limits::cost`](crate::Limits::cost).
    #[must_use]
    pub fn price(self, price: Price) -> Self {
        Self { price: Some(price), ..self }
    }

    /// Like [`Provider::body`], for this model alone.
    pub fn body(self, fields: Value) -> Result<Self, Error> {
        Ok(Self { provider: self.provider.body(fields)?, ..self })
    }

    /// Makes the call, and again without any extra that the server turns out to refuse. Otherwise one signature that it
    /// no longer accepts, or one picture for a model without eyes, would end the thread for good.
    async fn bargain(
        &self,
        request: &Request,
        mut target: Target<'_>,
        progress: &Progress,
    ) -> Result<Decoded, ModelError> {
        loop {
            let explain = |failure: Failure| self.provider.endpoint.explain(&self.name, failure.error);
            let (body, encoded) = target.encode(request).map_err(explain)?;
            let body = Bytes::from(body.into_json(&self.provider.patches));
            let tokens = if self.provider.throttle.rates.tokens.is_some() { request.estimate_tokens() } else { 0 };
            let errand = Errand { model: &self.name, standing: &self.standing, run: &request.run, tokens, progress };
            let error = match self.provider.persist(errand, || self.attempt(body.clone(), progress)).await {
                Ok(mut decoded) => {
                    encoded.claim(&self.origin, &mut decoded.reply);
                    self.standing.refuses_encryption.store(!target.allowed.encryption, Relaxed);
                    return Ok(decoded);
                }
                Err(error) => error,
            };
            let Some(what) = concede(&mut target.allowed, encoded.carries, &error) else { return Err(error) };
            tracing::warn!(parent: None, "{error}; trying without {what}");
            progress.retry(&error, std::time::Duration::ZERO);
        }
    }

    async fn attempt(&self, body: Bytes, progress: &Progress) -> Result<(Decoded, Option<u64>), Failure> {
        let (Provider { format, endpoint, bounds, .. }, started) = (&self.provider, Instant::now());
        let (response, receipt) = endpoint.post(&self.route, body, bounds.first).await?;
        let decoded = wire::read(*format, chunks(response), *bounds, started, progress).await;
        let decoded = decoded.map_err(|failure| receipt.stamp(failure))?;
        let used = decoded
            .reply
            .input_tokens
            .zip(decoded.reply.output_tokens)
            .map(|(read, written)| read.saturating_add(written));
        Ok((decoded, used))
    }
}

/// Gives up one extra that `error` complains of, and names it.
fn concede(allowed: &mut Extras, sent: Extras, error: &ModelError) -> Option<&'static str> {
    let message = error.to_string().to_lowercase();
    let words: Vec<_> = message.split_once(" failed: ")?.1.split(|c: char| !c.is_alphabetic()).collect();
    let is_rejected = error.kind() == Kind::Rejected;
    // llama.cpp and Ollama report what a model cannot take as their own failure.
    let names = |subjects: &str| {
        (is_rejected || error.status() == Some(500)) && subjects.split(' ').any(|word| words.contains(&word))
    };
    let blames_files = matches!(error.kind(), Kind::ContextOverflow | Kind::Refused)
        || error.status() == Some(413)
        || names("image images multimodal vision file files pdf document");
    let extras = [
        (
            sent.reasoning && names("thinking signature reasoning encrypted"),
            &mut allowed.reasoning,
            "its earlier reasoning",
        ),
        (sent.encryption && is_rejected && names("encrypted include"), &mut allowed.encryption, "encrypted reasoning"),
        (
            sent.schema && names("schema format structured grammar"),
            &mut allowed.schema,
            "enforcing the answer's schema",
        ),
        (sent.older_files && blames_files, &mut allowed.older_files, "earlier attachments"),
        (sent.latest_files && blames_files, &mut allowed.latest_files, "the latest attachments"),
    ];
    let (_, is_allowed, what) = extras.into_iter().find(|(is_blamed, ..)| *is_blamed)?;
    *is_allowed = false;
    Some(what)
}

#[async_trait]
impl Model for Remote {
    fn name(&self) -> &str {
        &self.name
    }

    /// By the name that OpenTelemetry has for it, if any.
    fn provider(&self) -> &str {
        match &*self.provider.name {
            "azure" => "azure.ai.openai",
            "gemini" => "gcp.gemini",
            "mistral" => "mistral_ai",
            name => name,
        }
    }

    fn is_priced(&self) -> bool {
        self.price.is_some()
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        let Provider { format, quirks, .. } = self.provider;
        let allowed = Extras { encryption: !self.standing.refuses_encryption.load(Relaxed), ..Extras::ALL };
        let target = Target {
            format,
            model: &self.name,
            origin: &self.origin,
            quirks,
            stream: progress.is_watched(),
            allowed,
            resumes: false,
        };
        let Decoded { mut reply, mut paused } = self.bargain(request, target, progress).await?;
        for _ in 0..MAX_PAUSES {
            if !paused {
                break;
            }
            let mut longer = request.clone();
            longer.messages.push(Message::new(Role::Assistant, None, reply.content.clone()));
            let rest = self.bargain(&longer, Target { resumes: true, ..target }, progress).await?;
            paused = rest.paused;
            reply.extend(rest.reply);
        }
        crate::telemetry::spans::answered_by(&self.name);
        reply.truncated |= paused;
        reply.cost = self.price.and_then(|price| price.of(&reply));
        Ok(reply)
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Remote").field("name", &self.name).field("provider", &self.provider).finish_non_exhaustive()
    }
}
