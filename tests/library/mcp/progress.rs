//! A server's notifications of progress.

use serde_json::json;

use super::{SECRET, bench, scripted};
use crate::progress::reports;
use crate::support::*;

#[tokio::test]
async fn each_call_gets_its_own_progress_without_the_servers_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let tools = json!({"tools": [{"name": "say", "inputSchema": {"type": "object"}}]});
    let bench = bench(scripted(&folder, tools).env("KEY", SECRET)).await;
    let call = async |progress| {
        let mut run = bench.ask("s_say", json!({"progress": progress})).stream();
        reports(&events(&mut run).await)
    };

    let (first, second) = tokio::join!(
        call(json!([
            {"progress": 1, "total": 2, "message": format!("signing in with {SECRET}")},
            {"progress": 9, "progressToken": "unknown"},
            {"progress": "most"},
        ])),
        call(json!(Vec::from_iter(
            (1..=2000).map(|done| json!({"progress": done}))
        ))),
    );

    assert_eq!(first, ["signing in with [redacted] 1/2"]);
    let counts = Vec::from_iter(second.iter().map(|it| it.trim().parse::<u32>().unwrap()));
    assert!(counts.is_sorted(), "{counts:?}");
    assert_eq!(counts.last(), Some(&2000));
}
