//! Tells when a transport ends.

use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use tokio_util::sync::{CancellationToken, DropGuard};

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
    lost: DropGuard,
    _gone: DropGuard,
}

impl TransportEnd {
    pub(super) fn watch<T>(&self, inner: T) -> Watched<T> {
        Watched {
            inner,
            lost: self.lost.clone().drop_guard(),
            _gone: self.gone.clone().drop_guard(),
        }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        let message = self.inner.receive().await;
        if message.is_none() {
            self.lost.token().cancel();
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.lost.token().cancel();
        self.inner.close().await
    }
}
