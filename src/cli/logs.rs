//! Shows the library's warnings, which are all that it says of trouble that a run survives, and
//! exports its traces.

use greenroom::telemetry::Otlp;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::dotenv;
use super::exit::Failure;
use super::terminal::{brief, notice};
use crate::environment::{is_on, variable};

/// The address that traces go to, if they go anywhere.
pub(super) fn collector() -> Option<String> {
    variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"))
        .filter(|_| !is_on("OTEL_SDK_DISABLED"))
        .filter(|_| {
            variable("OTEL_TRACES_EXPORTER")
                .is_none_or(|names| names.to_ascii_lowercase().contains("otlp"))
        })
}

/// Sets up the export, if a collector is named.
fn export() -> Result<Option<Otlp>, Failure> {
    let names = |option| {
        ["", "TRACES_", "METRICS_"].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{option}"))
    };
    let endpoints = names("ENDPOINT");
    if is_on("OTEL_SDK_DISABLED") || endpoints.iter().all(|name| variable(name).is_none()) {
        return Ok(None);
    }
    dotenv::check_keys(&[endpoints, names("INSECURE")].concat(), &names("HEADERS"))?;
    Ok(Some(Otlp::new("greenroom")?))
}

/// Whether a command's spans go to the collector, if one is named.
#[derive(Clone, Copy)]
pub(super) enum Traces {
    Export,
    Skip,
}

/// Runs a command with its warnings shown, and then sends the last of its spans.
pub(super) async fn observed<T>(
    traces: Traces,
    command: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let otlp = match traces {
        Traces::Export => export()?,
        Traces::Skip => None,
    };
    // An agent's death and a fallback are events, and are shown as such.
    let ours = Targets::new()
        .with_target("greenroom", Level::WARN)
        .with_target("greenroom::model::fallback", Level::ERROR)
        .with_target("greenroom::runtime::actors::agent", Level::ERROR);
    let subscriber = tracing_subscriber::registry()
        .with(Warnings.with_filter(ours))
        .with(otlp.as_ref().map(Otlp::layer));
    tracing::subscriber::set_global_default(subscriber).ok();
    let result = command.await;
    if let Some(otlp) = otlp
        && let Err(error) = otlp.shutdown().await
    {
        notice(&format!("warning: {error}"));
    }
    result
}

struct Warnings;

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::from("warning:");
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            line += &match field.name() {
                "message" => format!(" {value:?}"),
                name => format!("; {name}: {value:?}"),
            };
        });
        notice(&brief(&line, 1000));
    }
}
