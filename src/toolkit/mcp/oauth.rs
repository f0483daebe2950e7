//! Signs in to an HTTP server with OAuth 2.1, when it asks for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::Url;
use rmcp::transport::auth::WWWAuthenticateParams;
use rmcp::transport::{
    AuthClient, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    ClientCredentialsConfig,
};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::http::Http;
use crate::ToolError;

/// Long enough for a person to sign in.
const SIGN_IN_TIMEOUT: Duration = Duration::from_mins(5);

type ConsentCallback =
    Arc<dyn Fn(String) -> BoxFuture<'static, Result<String, ToolError>> + Send + Sync>;

/// How to sign in to a [`Server`](super::Server). All threads share the one identity. Tokens are
/// kept in memory alone, and are renewed when they run out or a call needs a wider scope.
#[derive(Clone)]
pub struct OAuth {
    /// The redirect URI and the host's callback, unless the client acts for itself.
    consent: Option<(String, ConsentCallback)>,
    client_id: Option<String>,
    client_secret: Option<SecretString>,
    metadata_url: Option<String>,
}

impl OAuth {
    /// As a service, with the client credentials grant.
    pub fn client_credentials(id: impl Into<String>, secret: impl AsRef<str>) -> Self {
        Self {
            consent: None,
            client_id: None,
            client_secret: None,
            metadata_url: None,
        }
        .client(id, Some(secret.as_ref()))
    }

    /// With a person's consent. `visit` sends them to the URL that it is given, and gives the whole
    /// URL under `redirect_uri` that they come back to. The client registers itself unless it
    /// is told who it is.
    pub fn consent<F>(
        redirect_uri: impl Into<String>,
        visit: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, ToolError>> + Send + 'static,
    {
        let visit: ConsentCallback = Arc::new(move |url| visit(url).boxed());
        Self {
            consent: Some((redirect_uri.into(), visit)),
            client_id: None,
            client_secret: None,
            metadata_url: None,
        }
    }

    /// The id, and the secret if any, of a client that was registered beforehand.
    #[must_use]
    pub fn client(self, id: impl Into<String>, secret: Option<&str>) -> Self {
        Self {
            client_id: Some(id.into()),
            client_secret: secret.map(Into::into),
            ..self
        }
    }

    /// Where the client's metadata document is published, for servers that take that in place of a
    /// registration.
    #[must_use]
    pub fn client_metadata_url(self, url: impl Into<String>) -> Self {
        Self {
            metadata_url: Some(url.into()),
            ..self
        }
    }

    pub(super) fn secret(&self) -> Option<String> {
        self.client_secret
            .as_ref()
            .map(|secret| secret.expose_secret().to_owned())
    }
}

impl std::fmt::Debug for OAuth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OAuth")
            .field("client_id", &self.client_id)
            .finish_non_exhaustive()
    }
}

/// The tokens for one server, which outlast its sessions.
pub(super) struct Authorizer {
    oauth: OAuth,
    url: Url,
    client: AuthClient<Http>,
    sign_ins: AtomicU64,
    signing_in: Mutex<()>,
}

impl Authorizer {
    pub(super) async fn new(oauth: OAuth, url: &str, client: Http) -> Result<Self, String> {
        let url = Url::parse(url).map_err(|error| error.to_string())?;
        let manager = AuthorizationManager::new(url.clone())
            .await
            .map_err(|error| format!("cannot be signed in to: {error}"))?;
        Ok(Self {
            oauth,
            url,
            client: AuthClient::new(client, manager),
            sign_ins: AtomicU64::new(0),
            signing_in: Mutex::new(()),
        })
    }

    pub(super) fn client(&self) -> AuthClient<Http> {
        self.client.clone()
    }

    pub(super) fn sign_ins(&self) -> u64 {
        self.sign_ins.load(SeqCst)
    }

    /// Does nothing if another call has signed in since the count was `sign_ins`.
    pub(super) async fn sign_in(&self, challenge: &str, sign_ins: u64) -> Result<(), String> {
        let _guard = self.signing_in.lock().await;
        if self.sign_ins() == sign_ins {
            let manager = tokio::time::timeout(SIGN_IN_TIMEOUT, self.grant(challenge)).await;
            let manager = manager
                .unwrap_or_else(|_| Err(format!("that took more than {SIGN_IN_TIMEOUT:?}").into()));
            *self.client.auth_manager.lock().await =
                manager.map_err(|error| format!("cannot be signed in to: {error}"))?;
            self.sign_ins.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    async fn grant(&self, challenge: &str) -> Result<AuthorizationManager, ToolError> {
        let mut manager = AuthorizationManager::new(self.url.clone()).await?;
        manager.set_metadata(
            manager
                .resolve_metadata_from_challenge(Some(challenge))
                .await?
                .metadata,
        );
        // What was granted before is asked for again, or two tools could take turns to lose each
        // other's scope.
        let mut scopes = self
            .client
            .auth_manager
            .lock()
            .await
            .get_current_scopes()
            .await;
        let asked = WWWAuthenticateParams::parse(challenge, &self.url)
            .scope
            .unwrap_or_default();
        scopes.extend(asked.split_whitespace().map(str::to_owned));
        scopes.sort();
        scopes.dedup();
        let OAuth {
            consent,
            client_id,
            metadata_url,
            ..
        } = self.oauth.clone();
        let Some((redirect_uri, visit)) = consent else {
            let config = ClientCredentialsConfig::ClientSecret {
                client_id: client_id.unwrap_or_default(),
                client_secret: self.oauth.secret().unwrap_or_default(),
                scopes,
                resource: Some(self.url.to_string()),
            };
            manager.validate_client_credentials_metadata(&config)?;
            manager.configure_client_credentials(&config)?;
            manager.exchange_client_credentials(&config).await?;
            return Ok(manager);
        };
        let mut request = AuthorizationRequest::new(redirect_uri)
            .with_client_name("greenroom")
            .with_scopes(scopes);
        request.client_id = client_id;
        request.client_secret = self.oauth.secret();
        request.client_metadata_url = metadata_url;
        let session = AuthorizationSession::new(manager, request)
            .await
            .map_err(|(_, error)| error)?;
        session
            .handle_callback_url(&visit(session.get_authorization_url().to_owned()).await?)
            .await?;
        Ok(session.auth_manager)
    }
}
