//! The lease under which this node holds all its threads, and the database's notifications.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::broadcast;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::database::{Database, QueryError, bigint, scalar, text};
use super::schema::FORMAT;
use crate::StoreError;
use crate::store::Signal;

/// How often a node renews its lease and ends expired ones. Each renewal also looks for letters, in
/// case a notification was lost.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Lease {
    /// A connection of its own, so that no load can keep it from being renewed.
    database: Database,
    node: AtomicI64,
    pub(super) signals: broadcast::Sender<Signal>,
}

#[derive(PartialEq)]
enum Start {
    Fresh,
    /// The node was away for longer than its lease, and so must give the others time to come back
    /// too.
    AfterExpiry,
}

impl Lease {
    pub(super) async fn take(database: Database) -> Result<Arc<Self>, QueryError> {
        let lease = Self {
            database,
            node: AtomicI64::new(0),
            signals: broadcast::Sender::new(4096),
        };
        lease.begin(Start::Fresh).await?;
        lease.renew().await?;
        Ok(Arc::new(lease))
    }

    pub(super) fn node(&self) -> i64 {
        self.node.load(Ordering::Relaxed)
    }

    async fn begin(&self, start: Start) -> Result<(), QueryError> {
        let insert = "INSERT INTO @.nodes (lease, format, returned) VALUES (
                          make_interval(secs => $1), $2, CASE WHEN $3 THEN clock_timestamp() END
                      ) RETURNING id";
        let parameters = [
            (&self.database.lease.as_secs_f64() as _, Type::FLOAT8),
            (&bigint(FORMAT) as _, Type::INT8),
            (&(start == Start::AfterExpiry) as _, Type::BOOL),
        ];
        let rows = self.database.attempt(insert, &parameters).await?;
        self.node.store(scalar(&rows)?, Ordering::Relaxed);
        Ok(())
    }

    async fn renew(&self) -> Result<(), QueryError> {
        for row in self
            .database
            .attempt("SELECT @.renew($1)", &[(&self.node(), Type::INT8)])
            .await?
        {
            self.signals
                .send(Signal::Thread(text(&row, 0)?.into()))
                .ok();
        }
        Ok(())
    }

    pub(super) async fn keep_renewing(self: Arc<Self>) {
        let mut was_renewed = true;
        loop {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            let mut renewed = self.renew().await;
            if let Err(QueryError::NoLease) = renewed {
                tracing::warn!(
                    parent: None,
                    "this node's lease ran out, and its threads were freed for the others"
                );
                renewed = self.begin(Start::AfterExpiry).await;
                self.signals.send(Signal::All).ok();
            }
            let is_renewed = renewed.is_ok();
            // Only the first failure in a row is logged.
            if was_renewed && let Err(error) = renewed {
                let error = StoreError::from(error);
                tracing::warn!(parent: None, %error, "this node's lease could not be renewed");
            }
            was_renewed = is_renewed;
        }
    }

    /// Turns the database's notifications into signals, and reconnects when the connection ends.
    pub(super) async fn listen(self: Arc<Self>, config: Config, tls: MakeRustlsConnect) {
        let listen = self.database.qualify("LISTEN @");
        loop {
            let connecting = tokio::time::timeout(self.database.lease, config.connect(tls.clone()));
            if let Ok(Ok((client, mut connection))) = connecting.await {
                let forward = async {
                    let mut messages = stream::poll_fn(|task| connection.poll_message(task));
                    while let Some(Ok(message)) = messages.next().await {
                        if let AsyncMessage::Notification(notification) = message
                            && let Some(signal) = decode_signal(notification.payload())
                        {
                            self.signals.send(signal).ok();
                        }
                    }
                };
                // The statement makes progress only while the connection is polled.
                let (_listening, ()) = tokio::join!(client.batch_execute(&listen), forward);
            }
            tokio::time::sleep(4 * HEARTBEAT_INTERVAL).await;
        }
    }
}

/// A payload is a thread's id in hexadecimal, or empty if there is work for any node.
fn decode_signal(payload: &str) -> Option<Signal> {
    if payload.is_empty() {
        return Some(Signal::Work);
    }
    let mut bytes = Vec::new();
    for start in (0..payload.len()).step_by(2) {
        bytes.push(u8::from_str_radix(payload.get(start..start + 2)?, 16).ok()?);
    }
    Some(Signal::Thread(String::from_utf8(bytes).ok()?.into()))
}
