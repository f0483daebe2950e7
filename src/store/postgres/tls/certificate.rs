//! Reads an X.509 certificate of any version. Whatever cannot be read counts against it.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{CertificateError, Error};
use x509_cert::Version;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::spki::AlgorithmIdentifierOwned;

#[derive(Debug, PartialEq)]
pub(super) struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Result<Self, Error> {
        x509_cert::Certificate::from_der(der)
            .map(Self)
            .map_err(|_| CertificateError::BadEncoding.into())
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.0.tbs_certificate.version == Version::V1 && self.extensions().is_empty()
    }

    pub(super) fn check_time(&self, now: UnixTime) -> Result<(), Error> {
        let validity = &self.0.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        Ok(())
    }

    /// Whether it may vouch for a server through `depth` further authorities.
    pub(super) fn may_issue(&self, depth: usize) -> bool {
        let allows = |extension: &Extension| {
            let value = extension.extn_value.as_bytes();
            match extension.extn_id {
                BasicConstraints::OID => {
                    BasicConstraints::from_der(value).is_ok_and(|constraints| {
                        constraints.ca
                            && constraints
                                .path_len_constraint
                                .is_none_or(|most| depth <= most.into())
                    })
                }
                KeyUsage::OID => KeyUsage::from_der(value).is_ok_and(|usage| usage.key_cert_sign()),
                ExtendedKeyUsage::OID => ExtendedKeyUsage::from_der(value)
                    .is_ok_and(|usage| usage.0.contains(&ID_KP_SERVER_AUTH)),
                NameConstraints::OID => false,
                _ => !extension.critical,
            }
        };
        self.is_version_1()
            || self.has::<BasicConstraints>() && self.extensions().iter().all(allows)
    }

    pub(super) fn constrains_names(&self) -> bool {
        self.has::<NameConstraints>()
    }

    pub(super) fn has_signed(
        &self,
        subject: &Self,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> bool {
        let signed = &subject.0.tbs_certificate;
        let Ok(message) = signed.to_der() else {
            return false;
        };
        signed.issuer == self.0.tbs_certificate.subject
            && algorithms.all.iter().any(|algorithm| {
                is_algorithm(&signed.signature, &algorithm.signature_alg_id())
                    && self.verifies(*algorithm, &message, subject.0.signature.raw_bytes())
            })
    }

    /// Whether its key made `signature`.
    pub(super) fn verifies(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
            && algorithm
                .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
    }

    pub(super) fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        let key = self.0.tbs_certificate.subject_public_key_info.to_der();
        key.map(Into::into)
            .map_err(|_| CertificateError::BadEncoding.into())
    }

    /// Whether its first common name is `host`. That counts only if it has no alternative name of
    /// the host's kind.
    pub(super) fn has_common_name(&self, host: &ServerName<'_>) -> bool {
        let Ok(alternatives) = self.0.tbs_certificate.get::<SubjectAltName>() else {
            return false;
        };
        let is_of_same_kind = |name: &GeneralName| match host {
            ServerName::DnsName(_) => matches!(name, GeneralName::DnsName(_)),
            _ => matches!(name, GeneralName::IpAddress(_)),
        };
        if alternatives.is_some_and(|(_, names)| names.0.iter().any(is_of_same_kind)) {
            return false;
        }
        let mut attributes = self
            .0
            .tbs_certificate
            .subject
            .0
            .iter()
            .flat_map(|part| part.0.iter());
        let Some(name) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else {
            return false;
        };
        let name = name.value.value();
        let host_text = host.to_str();
        match (name.strip_prefix(b"*."), host) {
            (Some(domain), ServerName::DnsName(_)) => host_text
                .split_once('.')
                .is_some_and(|(_, rest)| rest.as_bytes().eq_ignore_ascii_case(domain)),
            _ => host_text.as_bytes().eq_ignore_ascii_case(name),
        }
    }

    fn has<T: AssociatedOid>(&self) -> bool {
        self.extensions()
            .iter()
            .any(|extension| extension.extn_id == T::OID)
    }

    fn extensions(&self) -> &[Extension] {
        self.0
            .tbs_certificate
            .extensions
            .as_deref()
            .unwrap_or_default()
    }
}

/// rustls names an algorithm by the contents of its DER sequence.
fn is_algorithm(algorithm: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    algorithm
        .to_der()
        .is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|sequence| sequence.value() == contents))
}
