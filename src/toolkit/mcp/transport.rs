//! Makes a transport for a server, and tells when it ends.

use std::collections::HashMap;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, Url};
use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use secrecy::ExposeSecret;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Server;
use super::process::Group;
use crate::util::causes;

/// rmcp's default of 16 would queue a fan-out.
const MAX_POSTS: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Signs {
    /// No more answers will come.
    pub(super) lost: CancellationToken,
    /// Nothing is left of the transport or its processes.
    pub(super) gone: CancellationToken,
}

pub(super) struct Watched<T> {
    // First, so that the group is killed while its leader, not yet reaped, still holds its id.
    group: Group,
    inner: T,
    lost: DropGuard,
    _gone: DropGuard,
}

impl Signs {
    pub(super) fn watch<T>(&self, inner: T, leader: Option<u32>) -> Watched<T> {
        Watched {
            group: Group(leader),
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
        let message = tokio::select! {
            biased;
            message = self.inner.receive() => message,
            () = self.group.leader_exits() => None,
        };
        if message.is_none() {
            self.lost.token().cancel();
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.lost.token().cancel();
        self.inner.close().await.inspect(|()| self.group.0 = None)
    }
}

pub(super) fn http(server: &Server, url: &str) -> Result<(Client, StreamableHttpClientTransportConfig), String> {
    if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err("needs a URL such as https://example.com/mcp".into());
    }
    let mut headers = HashMap::new();
    for (name, value) in &server.headers {
        let illegal = || {
            format!(
                "cannot be sent the header `{}`, whose name or value has a character that HTTP forbids",
                name.escape_debug()
            )
        };
        let mut value = HeaderValue::try_from(value.expose_secret()).map_err(|_| illegal())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| illegal())?, value);
    }
    let client =
        crate::model::http_client().build().map_err(|error| format!("has no HTTP client: {}", causes(&error)))?;
    let config = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
    Ok((client, config.max_concurrent_requests(MAX_POSTS).reinit_on_expired_session(true)))
}
