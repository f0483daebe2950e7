//! Checks a server's certificate as libpq does.
//!
//! rustls checks all that it can. It refuses three things that PostgreSQL's manual tells users to
//! make, which are checked here: a certificate of version 1, a self-signed one that is marked as an
//! authority, and a host that is named only in the common name.

use std::error::Error as StdError;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;

/// Bounds the work that a server's chain can cause.
const MAX_INTERMEDIATES: usize = 6;

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without any, every certificate is taken, as `sslmode=prefer` and `require` do.
    pub(super) roots: Option<Roots>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Roots {
    standard: Arc<WebPkiServerVerifier>,
    certificates: Vec<Certificate>,
    has_revocations: bool,
    checks_name: bool,
}

impl Roots {
    pub(super) fn new(
        certificates: Vec<CertificateDer<'static>>,
        revocations: Option<Vec<CertificateRevocationListDer<'static>>>,
        checks_name: bool,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, Box<dyn StdError>> {
        let mut store = RootCertStore::empty();
        for certificate in &certificates {
            store
                .add(certificate.clone())
                .map_err(|error| format!("`sslrootcert`: {error}"))?;
        }
        let has_revocations = revocations.is_some();
        let standard = WebPkiServerVerifier::builder_with_provider(store.into(), provider)
            .with_crls(revocations.unwrap_or_default())
            .enforce_revocation_expiration()
            .build()?;
        Ok(Self {
            standard,
            certificates: parse_all(&certificates),
            has_revocations,
            checks_name,
        })
    }

    /// Follows the issuers of a certificate that rustls cannot check, up to a root.
    fn check_chain(
        &self,
        server: &Certificate,
        intermediates: &[Certificate],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        if self.has_revocations {
            return Err(CertificateError::UnknownRevocationStatus.into());
        }
        server.check_time(now)?;
        if self.certificates.contains(server) {
            return Ok(());
        }
        let mut subject = server;
        for depth in 0..=MAX_INTERMEDIATES {
            let is_issuer = |issuer: &Certificate| {
                issuer.may_issue(depth)
                    && issuer.check_time(now).is_ok()
                    && issuer.has_signed(subject, algorithms)
            };
            if self.certificates.iter().any(is_issuer) {
                return Ok(());
            }
            // Only a root may be an authority without saying so.
            match intermediates
                .iter()
                .find(|issuer| !issuer.is_version_1() && is_issuer(issuer))
            {
                Some(issuer) => subject = issuer,
                None => break,
            }
        }
        Err(CertificateError::UnknownIssuer.into())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verified = Ok(ServerCertVerified::assertion());
        let Some(roots) = &self.roots else {
            return verified;
        };
        let Err(refusal) =
            roots
                .standard
                .verify_server_cert(end_entity, intermediates, host, ocsp, now)
        else {
            return verified;
        };
        let server = Certificate::parse(end_entity)?;
        let issuers = parse_all(&intermediates[..intermediates.len().min(MAX_INTERMEDIATES)]);
        // rustls looks at the name last, so after this error the chain is known to be good.
        let is_chain_good = matches!(
            refusal,
            Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
            )
        );
        if !is_chain_good {
            if !server.is_version_1() && !roots.certificates.contains(&server) {
                return Err(refusal);
            }
            roots.check_chain(&server, &issuers, now, &self.algorithms)?;
        }
        let has_alternative_name = ParsedCertificate::try_from(end_entity)
            .is_ok_and(|parsed| verify_server_name(&parsed, host).is_ok());
        // Nothing has checked the common name against an authority's constraints.
        let is_constrained = roots
            .certificates
            .iter()
            .chain(&issuers)
            .any(Certificate::constrains_names)
            || issuers.len() < intermediates.len();
        if !roots.checks_name
            || has_alternative_name
            || !is_constrained && server.has_common_name(host)
        {
            return verified;
        }
        if is_chain_good {
            return Err(refusal);
        }
        Err(CertificateError::NotValidForNameContext {
            expected: host.to_owned(),
            presented: Vec::new(),
        }
        .into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls12_signature(
                message,
                certificate,
                signature,
                &self.algorithms,
            );
        }
        let server = Certificate::parse(certificate)?;
        let of_scheme = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter());
        if algorithms.any(|algorithm| server.verifies(*algorithm, message, signature.signature())) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls13_signature(
                message,
                certificate,
                signature,
                &self.algorithms,
            );
        }
        let key = Certificate::parse(certificate)?.public_key()?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Leaves out those that cannot be read, which then vouch for nothing.
fn parse_all(certificates: &[CertificateDer<'_>]) -> Vec<Certificate> {
    certificates
        .iter()
        .filter_map(|certificate| Certificate::parse(certificate).ok())
        .collect()
}
