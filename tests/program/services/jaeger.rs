//! A real Jaeger, which keeps its traces in memory.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::installed;
use crate::project::Project;
use crate::serving::json_of;

pub(super) struct Jaeger {
    /// The address for OTLP over HTTP.
    pub(super) collector: String,
    pub(super) grpc_collector: String,
    query: String,
    _process: Child,
    _home: Project,
}

impl Jaeger {
    pub(super) async fn start() -> Self {
        let [collector, grpc_collector, query, query_grpc] = [(); 4]
            .map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().to_string());
        let config = json!({
            "service": {
                "extensions": ["jaeger_storage", "jaeger_query"],
                "telemetry": {"metrics": {"level": "none"}},
                "pipelines": {
                    "traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]},
                },
            },
            "extensions": {
                "jaeger_storage": {"backends": {"m": {"memory": {"max_traces": 100}}}},
                "jaeger_query": {
                    "storage": {"traces": "m"},
                    "http": {"endpoint": query},
                    "grpc": {"endpoint": query_grpc},
                },
            },
            "receivers": {"otlp": {"protocols": {
                "http": {"endpoint": collector},
                "grpc": {"endpoint": grpc_collector},
            }}},
            "exporters": {"jaeger_storage_exporter": {"trace_storage": "m"}},
        });
        let home = Project::new("", "");
        home.write("jaeger.json", config.to_string());
        let mut process = Command::new(installed("JAEGER"))
            .arg("--config")
            .arg(home.path("jaeger.json"))
            .env("OTEL_TRACES_SAMPLER", "always_off")
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        while tokio::net::TcpStream::connect(&collector).await.is_err() {
            assert_eq!(process.try_wait().unwrap(), None, "Jaeger did not listen");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Self {
            collector,
            grpc_collector,
            query,
            _process: process,
            _home: home,
        }
    }

    pub(super) async fn trace(&self, id: &str) -> Value {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = format!("http://{}/api/v3/traces/{id}", self.query);
        json_of(client.get(url)).await["result"].take()
    }
}
