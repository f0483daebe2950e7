//! Export over OTLP, for a program that has no subscriber of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{ExporterBuildError, MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::{Aggregation, Instrument, SdkMeterProvider, Stream};
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData,
};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Subscriber};
use tracing_opentelemetry::MetricsLayer;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::variables::{self, Signal};
use crate::Error;
use crate::environment::variable;

/// The SDK's 2,048 would drop part of a fan-out of a thousand.
const QUEUED_SPANS: usize = 1 << 16;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends spans and metrics to the collector that the standard `OTEL_` variables name, by default
/// `localhost:4318`.
///
/// It exports on threads of its own and drops what a collector does not take, so no run waits for
/// it.
///
/// ```no_run
/// # async fn run(runtime: greenroom::Runtime) -> Result<(), greenroom::Error> {
/// let otlp = greenroom::telemetry::Otlp::install("my-service")?;
/// // …
/// runtime.shutdown().await;
/// otlp.shutdown().await
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Otlp {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    has_lost_spans: Arc<AtomicBool>,
}

/// Remembers a failed export, since the SDK reports only that of its last batch.
#[derive(Debug)]
struct LossTracker {
    exporter: SpanExporter,
    has_lost_spans: Arc<AtomicBool>,
}

impl opentelemetry_sdk::trace::SpanExporter for LossTracker {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        if outcome.is_err() {
            self.has_lost_spans.store(true, Ordering::Relaxed);
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// The spans worth exporting: all from `INFO` up, but not the lifelong ones of ractor and rmcp, nor
/// an exporter's own.
pub fn filter() -> Targets {
    let silent = [
        "ractor",
        "rmcp",
        "h2",
        "hyper",
        "opentelemetry",
        "reqwest",
        "tonic",
        "tower",
    ];
    Targets::new()
        .with_default(Level::INFO)
        .with_targets(silent.map(|target| (target, LevelFilter::OFF)))
}

impl Otlp {
    /// Sets it up as the process's subscriber, which fails if there is one.
    pub fn install(service: &str) -> Result<Self, Error> {
        let otlp = Self::new(service)?;
        let taken = |_| {
            Error::Config(
                "the process has a tracing subscriber already; add `Otlp::layer` to that".into(),
            )
        };
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(otlp.layer()))
            .map_err(taken)?;
        Ok(otlp)
    }

    /// An exporter for what its [layer](Self::layer) sees. Call it inside tokio.
    ///
    /// `service` is the service's name, unless `OTEL_SERVICE_NAME` or `OTEL_RESOURCE_ATTRIBUTES`
    /// gives one.
    pub fn new(service: &str) -> Result<Self, Error> {
        let resource = variables::resource(service);
        let mut otlp = Self {
            traces: None,
            metrics: None,
            has_lost_spans: Arc::default(),
        };
        if Signal::Traces.is_exported()? {
            otlp.traces = Some(tracer_provider(
                resource.clone(),
                otlp.has_lost_spans.clone(),
            )?);
        }
        if Signal::Metrics.is_exported()? {
            otlp.metrics = Some(meter_provider(resource)?);
        }
        Ok(otlp)
    }

    /// The layer to add to a subscriber. It has [`filter`] on it.
    pub fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync,
    {
        let spans = self.traces.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("greenroom"));
            layer
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false)
        });
        let measured = Targets::new().with_target("greenroom::metrics", Level::DEBUG);
        let metrics = self.metrics.clone().map(MetricsLayer::new);
        spans
            .with_filter(filter())
            .and_then(metrics.with_filter(measured))
    }

    /// Sends the spans that have ended, as a process must before it is suspended. It takes at most
    /// five seconds.
    pub async fn flush(&self) -> Result<(), Error> {
        let Some(traces) = self.traces.clone() else {
            return Ok(());
        };
        blocking(move || traces.force_flush()).await
    }

    /// Sends what is left and stops, in at most five seconds. Shut the runtime down first, so that
    /// its spans have ended.
    ///
    /// An error says that spans were lost, now or earlier. Metrics do not count, since many
    /// collectors take none.
    pub async fn shutdown(self) -> Result<(), Error> {
        let Self {
            traces,
            metrics,
            has_lost_spans,
        } = self;
        let metrics = blocking(move || metrics.map_or(Ok(()), |metrics| metrics.shutdown()));
        let traces = blocking(move || {
            traces.map_or(Ok(()), |traces| traces.shutdown_with_timeout(FLUSH_TIMEOUT))
        });
        let (traces, _metrics) = tokio::join!(traces, metrics);
        traces?;
        if has_lost_spans.load(Ordering::Relaxed) {
            Err(lost_spans())
        } else {
            Ok(())
        }
    }
}

fn tracer_provider(
    resource: Resource,
    has_lost_spans: Arc<AtomicBool>,
) -> Result<SdkTracerProvider, Error> {
    let mut batches = BatchConfigBuilder::default();
    if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batches = batches.with_max_queue_size(QUEUED_SPANS);
    }
    if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
        batches = batches.with_scheduled_delay(Duration::from_secs(1));
    }
    let exporter = LossTracker {
        exporter: SpanExporter::builder().build().map_err(unusable)?,
        has_lost_spans,
    };
    let processor = BatchSpanProcessor::builder(exporter)
        .with_batch_config(batches.build())
        .build();
    Ok(SdkTracerProvider::builder()
        .with_resource(resource)
        .with_span_processor(processor)
        .build())
}

fn meter_provider(resource: Resource) -> Result<SdkMeterProvider, Error> {
    let exporter = MetricExporter::builder().build().map_err(unusable)?;
    Ok(SdkMeterProvider::builder()
        .with_resource(resource)
        .with_periodic_exporter(exporter)
        .with_view(buckets)
        .build())
}

fn unusable(error: ExporterBuildError) -> Error {
    Error::Config(format!(
        "cannot export over OTLP: {error}; check the OTEL_EXPORTER_OTLP variables"
    ))
}

/// Replaces the SDK's own error, whose message shows the address and any key in it.
fn lost_spans() -> Error {
    Error::Config("not all spans reached the collector; check OTEL_EXPORTER_OTLP_ENDPOINT".into())
}

async fn blocking(export: impl FnOnce() -> OTelSdkResult + Send + 'static) -> Result<(), Error> {
    match tokio::time::timeout(FLUSH_TIMEOUT, tokio::task::spawn_blocking(export)).await {
        Ok(Ok(Ok(()))) => Ok(()),
        _ => Err(lost_spans()),
    }
}

/// The units and bounds that the conventions give, which `tracing` cannot carry.
fn buckets(instrument: &Instrument) -> Option<Stream> {
    let (unit, first, factor) = match instrument.name() {
        "gen_ai.client.token.usage" => ("{token}", 1.0, 4.0_f64),
        "gen_ai.client.operation.duration" => ("s", 0.01, 2.0),
        _ => return None,
    };
    let boundaries = (0..14).map(|step| first * factor.powi(step)).collect();
    Stream::builder()
        .with_unit(unit)
        .with_aggregation(Aggregation::ExplicitBucketHistogram {
            boundaries,
            record_min_max: true,
        })
        .build()
        .ok()
}
