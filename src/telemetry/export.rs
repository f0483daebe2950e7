//! Export over OTLP, for a program that has no subscriber of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::{Aggregation, Instrument, SdkMeterProvider, Stream};
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Subscriber};
use tracing_opentelemetry::MetricsLayer;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use crate::Error;

/// The SDK's 2,048 would drop part of a fan-out of a thousand.
const QUEUED_SPANS: usize = 1 << 16;
const FLUSH: Duration = Duration::from_secs(5);

/// Sends spans and metrics to the collector that the standard `OTEL_` variables name, by default `localhost:4318`.
///
/// It exports on threads of its own and drops what a collector does not take, so no run waits for it.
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
    traces: SdkTracerProvider,
    metrics: Option<SdkMeterProvider>,
    has_lost_spans: Arc<AtomicBool>,
}

/// Remembers a failed export, since the SDK reports only that of its last batch.
#[derive(Debug)]
struct Watched(SpanExporter, Arc<AtomicBool>);

impl opentelemetry_sdk::trace::SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(batch).await.inspect_err(|_| self.1.store(true, Ordering::Relaxed))
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// The spans worth exporting: all from `INFO` up, but not the lifelong ones of ractor and rmcp, nor an exporter's own.
pub fn filter() -> Targets {
    let silent = ["ractor", "rmcp", "h2", "hyper", "opentelemetry", "reqwest", "tonic", "tower"];
    Targets::new().with_default(Level::INFO).with_targets(silent.map(|target| (target, LevelFilter::OFF)))
}

impl Otlp {
    /// Sets it up as the process's subscriber, which fails if there is one.
    pub fn install(service: &str) -> Result<Self, Error> {
        let otlp = Self::new(service)?;
        let taken = |_| Error::Config("the process has a tracing subscriber already; add `Otlp::layer` to that".into());
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(otlp.layer())).map_err(taken)?;
        Ok(otlp)
    }

    /// One that exports what its [layer](Self::layer) sees. `OTEL_SERVICE_NAME` overrides `service`. Call it inside tokio.
    pub fn new(service: &str) -> Result<Self, Error> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let wrong =
            |error| Error::Config(format!("cannot export over OTLP: {error}; check the OTEL_EXPORTER_OTLP variables"));
        if variable("OTEL_EXPORTER_OTLP_PROTOCOL").is_some_and(|name| !["grpc", "http/protobuf"].contains(&name.trim()))
        {
            return Err(Error::Config("OTEL_EXPORTER_OTLP_PROTOCOL must be `http/protobuf` or `grpc`".into()));
        }
        let resource = Resource::builder()
            .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or_else(|| service.into()))
            .build();
        let mut batches = BatchConfigBuilder::default();
        if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
            batches = batches.with_max_queue_size(QUEUED_SPANS);
        }
        if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
            batches = batches.with_scheduled_delay(Duration::from_secs(1));
        }
        let has_lost_spans = Arc::<AtomicBool>::default();
        let exporter = Watched(SpanExporter::builder().build().map_err(wrong)?, has_lost_spans.clone());
        let spans = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build());
        let traces =
            SdkTracerProvider::builder().with_resource(resource.clone()).with_span_processor(spans.build()).build();
        let wants_metrics = variable("OTEL_METRICS_EXPORTER").is_none_or(|exporter| exporter != "none")
            && (variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").is_none()
                || variable("OTEL_EXPORTER_OTLP_ENDPOINT").is_some());
        let metrics =
            wants_metrics.then(|| MetricExporter::builder().build()).transpose().map_err(wrong)?.map(|exporter| {
                SdkMeterProvider::builder()
                    .with_resource(resource)
                    .with_periodic_exporter(exporter)
                    .with_view(buckets)
                    .build()
            });
        Ok(Self { traces, metrics, has_lost_spans })
    }

    /// The layer to add to a subscriber. It has [`filter`] on it.
    pub fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync,
    {
        let spans = tracing_opentelemetry::layer().with_tracer(self.traces.tracer("greenroom"));
        let spans = spans.with_location(false).with_threads(false).with_tracked_inactivity(false);
        let measured = Targets::new().with_target("greenroom::metrics", Level::DEBUG);
        let metrics = self.metrics.clone().map(|provider| MetricsLayer::new(provider).with_filter(measured));
        spans.with_filter(filter()).and_then(metrics)
    }

    /// Sends the spans that have ended, as a process must before it is suspended. It takes at most five seconds.
    pub async fn flush(&self) -> Result<(), Error> {
        let traces = self.traces.clone();
        blocking(move || traces.force_flush()).await
    }

    /// Sends what is left and stops, in at most five seconds. Shut the runtime down first, so that its spans have ended.
    ///
    /// An error says that spans were lost, now or earlier. Metrics do not count, since many collectors take none.
    pub async fn shutdown(self) -> Result<(), Error> {
        let Self { traces, metrics, has_lost_spans } = self;
        let metrics = blocking(move || metrics.map_or(Ok(()), |metrics| metrics.shutdown()));
        tokio::join!(blocking(move || traces.shutdown_with_timeout(FLUSH)), metrics).0?;
        if has_lost_spans.load(Ordering::Relaxed) { Err(lost_spans()) } else { Ok(()) }
    }
}

/// The SDK's own message would show the address, and with it any key in that.
fn lost_spans() -> Error {
    Error::Config("not all spans reached the collector; check OTEL_EXPORTER_OTLP_ENDPOINT".into())
}

async fn blocking(export: impl FnOnce() -> OTelSdkResult + Send + 'static) -> Result<(), Error> {
    match tokio::time::timeout(FLUSH, tokio::task::spawn_blocking(export)).await {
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
        .with_aggregation(Aggregation::ExplicitBucketHistogram { boundaries, record_min_max: true })
        .build()
        .ok()
}
