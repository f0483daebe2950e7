//! Encrypts connections, and checks the server's certificate if the options ask for that.

mod certificate;
mod settings;
mod verifier;

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls_platform_verifier::BuilderVerifierExt;
use settings::Identity;
pub(super) use settings::{Settings, Trust};
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres_rustls::MakeRustlsConnect;
use verifier::{Roots, Verifier};

pub(super) fn connector(
    settings: &Settings,
    config: &Config,
) -> Result<MakeRustlsConnect, Box<dyn Error>> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = |roots| {
        Arc::new(Verifier {
            roots,
            algorithms: provider.signature_verification_algorithms,
        })
    };
    // The driver wants a connector even where it uses none, and then no file needs to be there.
    let is_used = config.get_ssl_mode() != SslMode::Disable;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&settings.versions)?;
    let builder = match &settings.trust {
        Trust::System if is_used => builder.with_platform_verifier()?,
        Trust::File {
            roots,
            revocations,
            checks_name,
        } if is_used => {
            let certificates = read_pem("sslrootcert", roots, "certificate")?;
            let revocations = revocations
                .as_ref()
                .map(|file| read_pem("sslcrl", file, "revocation list"));
            let roots = Roots::new(
                certificates,
                revocations.transpose()?,
                *checks_name,
                provider.clone(),
            )?;
            builder
                .dangerous()
                .with_custom_certificate_verifier(verifier(Some(roots)))
        }
        _ => builder
            .dangerous()
            .with_custom_certificate_verifier(verifier(None)),
    };
    let mut client = match &settings.identity {
        Some(identity) if is_used => {
            builder.with_client_cert_resolver(Arc::new(load(identity, &provider)?))
        }
        _ => builder.with_no_client_auth(),
    };
    client.enable_sni = settings.sends_name;
    if config.get_ssl_negotiation() == SslNegotiation::Direct {
        client.alpn_protocols = vec![b"postgresql".to_vec()];
    }
    Ok(MakeRustlsConnect::new(client))
}

/// rustls's usual way parses the certificate, and would refuse one of version 1.
fn load(
    identity: &Identity,
    provider: &CryptoProvider,
) -> Result<SingleCertAndKey, Box<dyn Error>> {
    let chain = read_pem("sslcert", &identity.certificate, "certificate")?;
    let key = read_pem::<PrivateKeyDer<'_>>("sslkey", &identity.key, "unencrypted key")?.remove(0);
    Ok(CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?).into())
}

/// Gives at least one object.
fn read_pem<T: PemObject>(option: &str, file: &Path, kind: &str) -> Result<Vec<T>, String> {
    let fault = match T::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(objects) if !objects.is_empty() => return Ok(objects),
        Ok(_) => format!("it holds no {kind}"),
        Err(rustls::pki_types::pem::Error::Io(error)) => error.to_string(),
        // The other errors quote the file, which may be a key.
        Err(_) => "it is not PEM".into(),
    };
    Err(format!("`{option}` {}: {fault}", file.display()))
}
