//! This node's lease, under which it holds all its threads, and the word that it gets from the
//! database.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::broadcast;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::database::{Database, Fault, bigint, only, text};
use super::schema::FORMAT;
use crate::StoreError;
use crate::store::Signal;

/// How often a node renews its lease, looks for expired ones and for letters. It makes up for lost
/// notifications.
const BEAT: Duration = Duration::from_millis(250);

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
    AfterLapse,
}

impl Lease {
    pub(super) async fn take(database: Database) -> Result<Arc<Self>, Fault> {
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

    async fn begin(&self, start: Start) -> Result<(), Fault> {
        let insert = "INSERT INTO @.nodes (lease, format, returned)
                      VALUES (make_interval(secs => $1), $2, CASE WHEN $3 THEN clock_timestamp() \
                      END) RETURNING id";
        let parameters = [
            (&self.database.lease.as_secs_f64() as _, Type::FLOAT8),
            (&bigint(FORMAT) as _, Type::INT8),
            (&(start == Start::AfterLapse) as _, Type::BOOL),
        ];
        let rows = self.database.attempt(insert, &parameters).await?;
        self.node.store(only(&rows)?, Ordering::Relaxed);
        Ok(())
    }

    async fn renew(&self) -> Result<(), Fault> {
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

    pub(super) async fn keep(self: Arc<Self>) {
        let mut was_renewed = true;
        loop {
            tokio::time::sleep(BEAT).await;
            let mut renewed = self.renew().await;
            if let Err(Fault::NoLease) = renewed {
                tracing::warn!(parent: None, "this node's lease ran out, and its threads were freed for the others");
                renewed = self.begin(Start::AfterLapse).await;
                self.signals.send(Signal::All).ok();
            }
            if let (true, Err(fault)) = (
                std::mem::replace(&mut was_renewed, renewed.is_ok()),
                renewed,
            ) {
                tracing::warn!(parent: None, error = %StoreError::from(fault), "this node's lease could not be renewed");
            }
        }
    }

    /// Passes notifications on, and connects again whenever it must.
    pub(super) async fn listen(self: Arc<Self>, config: Config, tls: MakeRustlsConnect) {
        let listen = self.database.qualify("LISTEN @");
        loop {
            let connecting = tokio::time::timeout(self.database.lease, config.connect(tls.clone()));
            if let Ok(Ok((client, mut connection))) = connecting.await {
                let messages = async {
                    let mut messages = stream::poll_fn(|task| connection.poll_message(task));
                    while let Some(Ok(message)) = messages.next().await {
                        if let AsyncMessage::Notification(notification) = message {
                            signal(notification.payload()).map(|signal| self.signals.send(signal));
                        }
                    }
                };
                tokio::join!(client.batch_execute(&listen), messages).0.ok();
            }
            tokio::time::sleep(4 * BEAT).await;
        }
    }
}

fn signal(payload: &str) -> Option<Signal> {
    let byte = |at| u8::from_str_radix(payload.get(at..at + 2)?, 16).ok();
    let thread = String::from_utf8(
        (0..payload.len())
            .step_by(2)
            .map(byte)
            .collect::<Option<_>>()?,
    )
    .ok()?;
    Some(if thread.is_empty() {
        Signal::Work
    } else {
        Signal::Thread(thread.into())
    })
}
