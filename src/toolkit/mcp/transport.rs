//! Tells when a transport ends, and shows its messages to the calls in flight.

use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::calls::Calls;

/// Tokens that are cancelled as a transport ends.
#[derive(Clone, Default)]
pub(super) struct TransportEnd {
    /// No more answers will come.
    pub(super) lost: CancellationToken,
    /// Nothing is left of the transport or its processes.
    pub(super) gone: CancellationToken,
}

pub(super) struct Watched<T> {
    inner: T,
    calls: Calls,
    lost: DropGuard,
    _gone: DropGuard,
}

impl TransportEnd {
    pub(super) fn watch<T>(&self, inner: T, calls: Calls) -> Watched<T> {
        Watched {
            inner,
            calls,
            lost: self.lost.clone().drop_guard(),
            _gone: self.gone.clone().drop_guard(),
        }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        mut message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.calls.on_send(&mut message);
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        while let Some(message) = self.inner.receive().await {
            if let Some(message) = self.calls.on_receive(message) {
                return Some(message);
            }
        }
        self.lost.token().cancel();
        None
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.lost.token().cancel();
        self.inner.close().await
    }
}
