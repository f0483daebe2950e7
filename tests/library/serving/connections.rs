//! Clients that stall. The clock is paused, so the waits take no time.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::get;
use greenroom::Agent;
use greenroom::server::{Listener, Server};
use greenroom::testing::Scripted;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::support::*;

const HEALTH: &str = "GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n";
const ASK: &str = "POST /v1/threads/t/runs HTTP/1.1\r\nhost: localhost\r\ncontent-type: \
                   application/json\r\ncontent-length: 1000\r\n\r\n{";

async fn listen(max_connections: usize) -> SocketAddr {
    let endless = || async {
        Body::from_stream(futures::stream::repeat(Ok::<_, String>(Bytes::from(
            vec![0; 1 << 16],
        ))))
    };
    let agents = Server::new(start(&Scripted::new(), [Agent::new("a")]).await)
        .no_token()
        .router();
    let routes = Router::new().route("/endless", get(endless)).merge(agents);
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(
        Listener::new(socket)
            .max_connections(max_connections)
            .serve(routes, std::future::pending()),
    );
    // A paused clock jumps to the next timer, even past bytes that are on their way. This keeps the
    // jumps short.
    tokio::spawn(async {
        loop {
            sleep(Duration::from_millis(10)).await;
        }
    });
    address
}

async fn connect(address: SocketAddr, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(sent.as_bytes()).await.unwrap();
    stream
}

/// All that the server says before it closes the connection, which it must do within 30 seconds.
async fn last_words(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut bytes = Vec::new();
    // A reset closes it too.
    timeout(Duration::from_secs(30), stream.read_to_end(&mut bytes))
        .await
        .expect("it is still open")
        .ok();
    String::from_utf8(bytes).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_goes_silent_at_any_point_is_closed() {
    let address = listen(10).await;
    for (sent, answer) in [
        ("", ""),
        ("GET /hea", ""),
        (HEALTH, "HTTP/1.1 200"),
        (ASK, "HTTP/1.1 408"),
    ] {
        assert_has(last_words(connect(address, sent).await).await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn headers_or_a_body_that_trickle_in_do_not_keep_a_connection_open() {
    let address = listen(10).await;
    for beginning in ["GET /health HTTP/1.1\r\nx: ", ASK] {
        let (reader, mut writer) = connect(address, beginning).await.into_split();
        tokio::spawn(async move {
            while writer.write_all(b" ").await.is_ok() {
                sleep(Duration::from_secs(3)).await;
            }
        });
        assert!(!last_words(reader).await.contains("HTTP/1.1 2"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_past_the_limit_waits_for_the_place_of_one_that_reads_nothing() {
    let address = listen(1).await;
    let _deaf = connect(address, "GET /endless HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    let mut next = connect(address, HEALTH).await;

    assert!(
        timeout(Duration::from_secs(15), next.read_u8())
            .await
            .is_err()
    );
    let answer = last_words(next).await;
    assert!(
        answer.starts_with("HTTP/1.1 200") && answer.contains("connection: close"),
        "{answer}"
    );
}

#[tokio::test(start_paused = true)]
async fn silent_connections_make_way_soon_when_all_slots_are_taken() {
    let address = listen(2).await;
    let mut silent = Vec::new();
    for _ in 0..5 {
        silent.push(connect(address, "").await);
    }

    let health = connect(
        address,
        "GET /health HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n",
    )
    .await;

    assert_has(last_words(health).await, "HTTP/1.1 200");
}

#[tokio::test(start_paused = true)]
async fn idle_connections_leave_half_of_the_slots_free() {
    let address = listen(10).await;
    let mut kept_alive = Vec::new();
    for _ in 0..10 {
        let mut stream = connect(address, HEALTH).await;
        let mut answer = Vec::new();
        stream.read_buf(&mut answer).await.unwrap();
        if !String::from_utf8(answer)
            .unwrap()
            .contains("connection: close")
        {
            kept_alive.push(stream);
        }
    }

    assert!(
        (1..=5).contains(&kept_alive.len()),
        "{} are kept alive",
        kept_alive.len()
    );
}
