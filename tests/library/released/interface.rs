//! Snapshots of the interface. A change may add to them, and may take nothing away.

use expect_test::expect_file;
use serde_json::Value;

/// The order of an object's keys depends on the build.
fn pretty(mut json: Value) -> String {
    json.sort_all_objects();
    format!("{json:#}\n")
}

#[test]
fn the_events_json_is_as_released() {
    let schema = schemars::generate::SchemaSettings::default().for_serialize().into_generator();
    let schema = schema.into_root_schema_for::<greenroom::Event>().to_value();
    expect_file!["../../released/events.json"].assert_eq(&pretty(schema));
}

#[cfg(feature = "server")]
#[tokio::test]
async fn the_routes_are_as_released() {
    use crate::serving::{Client, send};

    let runtime = crate::support::start(&Default::default(), [greenroom::Agent::new("a")]).await;
    let client = Client::of(greenroom::server::Server::new(runtime).router()).await;
    let (_, mut routes) = send(client.get("/openapi.json")).await;
    routes["info"]["version"].take();
    expect_file!["../../released/routes.json"].assert_eq(&pretty(routes));
}

#[test]
#[ignore = "needs rustdoc's JSON, which `.ci/api` makes"]
fn the_rust_api_is_as_released() {
    let json = std::env::var("API_JSON").expect("set API_JSON to rustdoc's JSON of the crate");
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build().unwrap();
    let is_kept = |item: &String| !["UnwindSafe", "Freeze", "Unpin"].iter().any(|noise| item.contains(noise));
    let items: Vec<_> = api.items().map(|item| format!("{item}\n")).filter(is_kept).collect();
    expect_file!["../../released/api.txt"].assert_eq(&items.concat());
}
