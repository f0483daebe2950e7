//! `serve` under the system's limits on open files and on disk space.

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Served, json_of, status_of};
use crate::project::*;

const TEAM: &str = "[agents.a]";

#[tokio::test]
async fn it_holds_more_connections_than_the_soft_limit_that_it_was_started_with() {
    let project = Project::new(TEAM, "http://127.0.0.1:1/v1");
    let served = Served::start_under(&project, "ulimit -Sn 40").await;
    let mut connections = Vec::new();
    for _ in 0..80 {
        connections.push(
            TcpStream::connect(served.url.trim_start_matches("http://"))
                .await
                .unwrap(),
        );
    }

    // Twice, which only a connection that stayed open can answer.
    for _ in 0..2 {
        for connection in &mut connections {
            connection
                .write_all(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
                .await
                .unwrap();
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(connection.read_u8().await.unwrap());
            }
            assert!(head.starts_with(b"HTTP/1.1 200"));
        }
    }
}

#[tokio::test]
async fn more_clients_than_it_has_files_for_wait_their_turn() {
    let server = dutiful_server().await;
    let project = Project::new(TEAM, &server.url);
    let served = Served::start_under(&project, "ulimit -n 64").await;
    let ask = |number| {
        served.request(
            &format!("/v1/threads/{number}/runs?wait=true"),
            Some(json!({"prompt": "hi"})),
        )
    };

    for outcome in join_all((0..100).map(ask).map(json_of)).await {
        assert_eq!(outcome["status"], "answered", "{outcome}");
    }
}

#[tokio::test]
async fn on_a_full_disk_requests_and_ready_get_503_and_each_is_logged() {
    let server = dutiful_server().await;
    let project = Project::new(TEAM, &server.url);
    // With the signal ignored, a write past the limit on file size fails as one to a full disk
    // does.
    let served = Served::start_under(&project, "trap '' XFSZ; ulimit -f 2048").await;
    assert_eq!(status_of(served.anonymous("/ready", None)).await, 200);

    for thread in ["one", "two", "three"] {
        let ask = served.request(
            &format!("/v1/threads/{thread}/runs"),
            Some(json!({"prompt": "x".repeat(3 << 20)})),
        );
        assert_eq!(status_of(ask).await, 503);
    }

    let unready = json_of(served.anonymous("/ready", None)).await;
    assert_eq!(
        unready["error"],
        json!({"type": "store", "message": "it takes no new runs now"})
    );
    assert_eq!(status_of(served.anonymous("/health", None)).await, 200);
    let log = served.log().await;
    let logged = |route| {
        let parts = ["a request failed", "503", route, "is the disk full?"];
        log.lines()
            .filter(|line| parts.iter().all(|part| line.contains(part)))
            .count()
    };
    assert_eq!([logged("/runs"), logged("/ready")], [3, 1], "{log}");
}

#[tokio::test]
async fn a_store_that_can_be_read_but_takes_no_write_is_not_ready() {
    let project = Project::new(TEAM, "http://127.0.0.1:1/v1");
    let served = Served::start(&project, &[]).await;
    let other = rusqlite::Connection::open(project.path(".greenroom/store.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert_eq!(status_of(served.request("/v1/threads", None)).await, 200);
    assert_eq!(status_of(served.anonymous("/ready", None)).await, 503);

    other.execute_batch("ROLLBACK").unwrap();
    while status_of(served.anonymous("/ready", None)).await != 200 {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}
