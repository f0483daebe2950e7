//! OpenTelemetry's variables, as its specification defines them.

use crate::project::*;
use crate::server::{Server, says};

/// What a collector gets from one run, as each request's path and body. `{}` in a value stands for
/// its address.
async fn exported(variables: &[(&'static str, &str)]) -> Vec<(String, String)> {
    let model = dutiful_server().await;
    let collector = Server::replying(|_, _| says("")).await;
    let mut project = Project::new("[agents.a]", &model.url);
    let address = collector.url.trim_end_matches("/v1");
    project.env.extend(
        variables
            .iter()
            .map(|(name, value)| (*name, value.replace("{}", address))),
    );

    project
        .run(&["run", "team.toml", "hi", "--store", "memory"])
        .await
        .gave(0, "hi\n");

    collector
        .received()
        .into_iter()
        .map(|request| (request.uri.path().to_owned(), request.body))
        .collect()
}

const ALL: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "{}");
const TRACES: (&str, &str) = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "{}/t");
const METRICS: (&str, &str) = ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "{}/m");

#[tokio::test]
async fn each_signal_goes_to_its_own_endpoint_unless_it_is_turned_off() {
    for (variables, expected) in [
        (&[ALL][..], &["/v1/metrics", "/v1/traces"][..]),
        (&[ALL, ("OTEL_TRACES_EXPORTER", "none")], &["/v1/metrics"]),
        (&[ALL, ("OTEL_METRICS_EXPORTER", "NONE")], &["/v1/traces"]),
        (&[ALL, ("OTEL_SDK_DISABLED", "true")], &[]),
        (&[TRACES, METRICS], &["/m", "/t"]),
        (&[TRACES], &["/t"]),
        (&[METRICS], &["/m"]),
    ] {
        let mut paths: Vec<_> = exported(variables)
            .await
            .into_iter()
            .map(|(path, _)| path)
            .collect();
        paths.sort();
        paths.dedup();
        assert_eq!(paths, expected, "{variables:?}");
    }
}

#[tokio::test]
async fn the_services_name_is_its_variable_or_else_its_resource_attribute() {
    let attribute = (
        "OTEL_RESOURCE_ATTRIBUTES",
        "service.name=from-attribute,team=blue",
    );
    for (variables, name) in [
        (&[ALL, attribute][..], "from-attribute"),
        (
            &[ALL, attribute, ("OTEL_SERVICE_NAME", "from-variable")],
            "from-variable",
        ),
    ] {
        let requests = exported(variables).await;
        assert!(requests.len() >= 2);
        for (path, body) in requests {
            assert!(
                body.contains(name) && body.contains("blue") && body.matches("from-").count() == 1,
                "{path}"
            );
        }
    }
}

#[tokio::test]
async fn a_collectors_key_does_not_go_over_plain_http_to_a_public_host() {
    let mut project = Project::new("", "");
    project.env.push((
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "http://collector.example".into(),
    ));
    project
        .env
        .push(("OTEL_EXPORTER_OTLP_HEADERS", format!("x-key={KEY}")));

    // This command makes no span and no measurement, so nothing would be sent without the refusal
    // either.
    let ran = project.run(&["approvals"]).await;

    ran.gave(2, "")
        .noted("a key would go unencrypted to http://collector.example");
}
