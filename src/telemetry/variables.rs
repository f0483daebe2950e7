//! Those of OpenTelemetry's variables that its SDK for Rust does not read, or reads against the
//! specification.

use opentelemetry::Key;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};

use crate::Error;
use crate::clear_text::{ALLOW_HTTP, require_encryption};
use crate::environment::{is_on, variable};

/// What can be exported.
#[derive(Debug, Clone, Copy)]
pub(super) enum Signal {
    Traces,
    Metrics,
}

/// `OTEL_SERVICE_NAME`, or else the name in `OTEL_RESOURCE_ATTRIBUTES`, or else `default_name`.
pub(super) fn resource(default_name: &str) -> Resource {
    let attribute = || {
        EnvResourceDetector::new()
            .detect()
            .get(&Key::new("service.name"))
            .map(|name| name.to_string())
    };
    let name = variable("OTEL_SERVICE_NAME")
        .or_else(attribute)
        .unwrap_or_else(|| default_name.to_owned());
    Resource::builder().with_service_name(name).build()
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    /// The signal's own value of an exporter's option, or else the one for all signals.
    fn option(self, option: &str) -> Option<String> {
        variable(&format!("OTEL_EXPORTER_OTLP_{}_{option}", self.name()))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{option}")))
    }

    /// Whether the signal is to be exported over OTLP. Fails if its variables are wrong.
    pub(super) fn is_exported(self) -> Result<bool, Error> {
        let is_disabled = is_on("OTEL_SDK_DISABLED");
        let exporters = variable(&format!("OTEL_{}_EXPORTER", self.name()))
            .unwrap_or_else(|| "otlp".to_owned());
        let is_chosen = exporters
            .split(',')
            .any(|exporter| exporter.trim().eq_ignore_ascii_case("otlp"));
        // Whoever names a collector for the other signal alone has none on localhost.
        let uses_localhost =
            Self::Traces.option("ENDPOINT").is_none() && Self::Metrics.option("ENDPOINT").is_none();
        let has_collector = uses_localhost || self.option("ENDPOINT").is_some();
        if is_disabled || !is_chosen || !has_collector {
            return Ok(false);
        }
        self.check_protocol()?;
        self.check_encryption()?;
        Ok(true)
    }

    /// Refuses an unknown protocol, for which the SDK would silently use another.
    fn check_protocol(self) -> Result<(), Error> {
        match self
            .option("PROTOCOL")
            .map(|protocol| protocol.to_ascii_lowercase())
            .as_deref()
        {
            None | Some("grpc" | "http/protobuf") => Ok(()),
            Some(_) => Err(Error::Config(
                "OTEL_EXPORTER_OTLP_PROTOCOL must be `http/protobuf` or `grpc`".into(),
            )),
        }
    }

    /// Refuses to send headers unencrypted, since they hold the collector's key.
    fn check_encryption(self) -> Result<(), Error> {
        if self.option("HEADERS").is_none() || is_on(ALLOW_HTTP) {
            return Ok(());
        }
        let mut endpoint = self.option("ENDPOINT").unwrap_or_default();
        // gRPC takes an endpoint without a scheme.
        if !endpoint.contains("://")
            && self
                .option("INSECURE")
                .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        {
            endpoint.insert_str(0, "http://");
        }
        endpoint
            .parse()
            .map_or(Ok(()), |url| require_encryption(&url))
    }
}
