//! Traces and metrics, after OpenTelemetry's conventions for generative AI.
//!
//! They go through `tracing`, so they join the host's subscriber, under the span that is current
//! where a run is asked for. The feature `otel` adds `traceparent` and `tracestate`, links between
//! the halves of a run, and export over OTLP. It also makes `gen_ai.response.finish_reasons` a
//! list. Without the feature, that attribute is the list's JSON text.

pub(crate) mod chat;
mod content;
#[cfg(feature = "otel")]
mod export;
pub(crate) mod link;
pub(crate) mod spans;
#[cfg(feature = "otel")]
mod variables;

#[cfg(feature = "otel")]
pub use export::{Otlp, filter};
pub use link::trace_headers;
#[cfg(feature = "otel")]
pub use link::{continue_trace, continue_trace_with_state};
