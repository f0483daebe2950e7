//! What the host's key is used for: tags that stand for values, and sealing those values.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use hmac::{Hmac, Mac};
use secrecy::{ExposeSecret, SecretSlice};
use sha2::Sha256;

const MIN_BYTES: usize = 16;
pub(super) const TAG_LETTERS: usize = 12;
const NONCE_BYTES: usize = 24;

#[derive(Debug, Clone)]
pub(super) struct Key(Arc<SecretSlice<u8>>);

impl Key {
    pub(super) fn new(secret: &[u8]) -> Result<Self, String> {
        if secret.len() < MIN_BYTES {
            return Err(format!(
                "the key for personal data needs at least {MIN_BYTES} bytes"
            ));
        }
        Ok(Self(Arc::new(secret.to_vec().into())))
    }

    /// A keyed hash of `value`. It has only letters, so that no tag passes for a number.
    pub(super) fn tag(&self, value: &str) -> String {
        self.derive("tag", value)
            .iter()
            .take(TAG_LETTERS)
            .map(|byte| char::from(b'a' + byte % 26))
            .collect()
    }

    /// The nonce comes from the value, so that sealing it again changes nothing. That shows only
    /// which values are equal, as their placeholders do anyway.
    pub(super) fn seal(&self, placeholder: &str, value: &str) -> Option<String> {
        let nonce = *self
            .derive("nonce", &format!("{placeholder}{value}"))
            .first_chunk::<NONCE_BYTES>()?;
        let sealed = self.cipher().encrypt(
            &nonce.into(),
            Payload {
                msg: value.as_bytes(),
                aad: placeholder.as_bytes(),
            },
        );
        Some(STANDARD.encode([&nonce[..], &sealed.ok()?].concat()))
    }

    pub(super) fn unseal(&self, placeholder: &str, sealed: &str) -> Option<String> {
        let bytes = STANDARD.decode(sealed).ok()?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload {
            msg,
            aad: placeholder.as_bytes(),
        };
        let value = self.cipher().decrypt(&(*nonce).into(), payload).ok()?;
        String::from_utf8(value).ok()
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.derive("cipher", "").into())
    }

    fn derive(&self, purpose: &str, input: &str) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(self.0.expose_secret())
            .expect("HMAC takes a key of any length");
        mac.chain_update(purpose)
            .chain_update([0])
            .chain_update(input)
            .finalize()
            .into_bytes()
            .into()
    }
}

#[cfg(test)]
mod tests {
    use super::Key;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_and_under_its_placeholder() {
        let key = Key::new(&[1; 16]).unwrap();
        let other = Key::new(&[2; 16]).unwrap();
        let sealed = key.seal("<a>", "ann").unwrap();
        assert_eq!(key.unseal("<a>", &sealed).as_deref(), Some("ann"));
        assert_eq!(
            [
                key.unseal("<b>", &sealed),
                other.unseal("<a>", &sealed),
                key.unseal("<a>", "AA==")
            ],
            [None, None, None]
        );
        assert_ne!(key.tag("ann"), other.tag("ann"));
        assert!(!format!("{key:?}").contains('1'));
    }
}
