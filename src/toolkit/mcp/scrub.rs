//! Takes the secrets in a server's settings out of its errors, its progress and its questions.

use std::sync::LazyLock;

use regex::Regex;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::server::Target;
use super::{OAuth, Server};

pub(super) const REDACTED: &str = "[redacted]";
/// A secret that is shorter than this could be a part of any word.
const DISTINCT_BYTES: usize = 8;

/// A name that says that its value is secret.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let words = "key|token|secret|pass|pwd|cred|auth|bearer|cookie|session|private|salt|sign|\
                 seed|hook|dsn|licen[cs]e";
    Regex::new(&format!("(?i){words}|(?:^|_)(?:pat|pw|pin|otp|sid)(?:_|$)"))
        .expect("the pattern is valid")
});
/// Harmless words that contain a part of `SECRET_NAME`.
static HARMLESS_WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)max_?tokens|author(?:s|_|$)|keyspace|keyword").expect("the pattern is valid")
});
/// A word, a small number, or a short mix such as `s3`: nothing that a generator of keys would
/// make.
static PLAIN_WORD: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"\p{Lu}?[\p{Ll}\p{Lo}]{0,15}|\p{Lu}{1,15}";
    let with_digits = "[0-9]{1,5}|[0-9]{1,3}[a-z]|[a-z]{1,6}[0-9]{1,2}[a-z]?";
    Regex::new(&format!("^(?:{words}|{with_digits})$")).expect("the pattern is valid")
});

impl Server {
    pub(super) fn scrub(&self, text: &str) -> String {
        without(&self.secrets(), text)
    }

    /// Scrubs each string in a form's `schema`. A plain word that goes back to the server, such as the
    /// choice `production`, stays unless it is certain to be secret.
    pub(super) fn scrub_form(&self, schema: &mut Value) {
        let secrets = self.secrets();
        let certain = self.certain_secrets();
        let mut rest = vec![(schema, false)];
        while let Some((value, goes_back)) = rest.pop() {
            match value {
                Value::String(text) if goes_back && is_plain(text) => {
                    *text = without(&certain, text)
                }
                Value::String(text) => *text = without(&secrets, text),
                Value::Array(items) => rest.extend(items.iter_mut().map(|item| (item, goes_back))),
                Value::Object(fields) => rest.extend(fields.iter_mut().map(|(key, value)| {
                    (
                        value,
                        matches!(key.as_str(), "enum" | "const" | "default" | "required"),
                    )
                })),
                _ => {}
            }
        }
    }

    /// The longest first, since one may hold another.
    fn secrets(&self) -> Vec<String> {
        let mut secrets = self.possible_secrets();
        secrets.retain(|secret| secret.len() >= DISTINCT_BYTES);
        secrets.extend(self.certain_secrets());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    /// Values that are secret by their name or their place, however short they are.
    fn certain_secrets(&self) -> Vec<String> {
        let mut secrets: Vec<_> = self.oauth.iter().filter_map(OAuth::secret).collect();
        for (name, value) in self.env.iter().chain(&self.headers) {
            let value = value.expose_secret();
            let is_secret = SECRET_NAME.is_match(&HARMLESS_WORD.replace_all(name, "_"));
            if is_secret && !is_switch(value) && !self.is_existing_path(value) {
                secrets.push(value.to_owned());
            }
            secrets.extend(
                reqwest::Url::parse(value)
                    .ok()
                    .and_then(|url| url.password().map(str::to_owned)),
            );
        }
        secrets.retain(|secret| !secret.is_empty());
        secrets
    }

    fn possible_secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        for (_, value) in &self.env {
            let value = value.expose_secret();
            if !is_plain(value) && !self.is_existing_path(value) {
                secrets.push(value.to_owned());
                secrets.extend(url_parts(value).into_iter().filter(|part| !is_plain(part)));
            }
        }
        for (_, value) in &self.headers {
            let value = value.expose_secret();
            secrets.push(value.to_owned());
            secrets.extend(
                value
                    .split_once(' ')
                    .map(|(_scheme, credentials)| credentials.to_owned()),
            );
        }
        for arg in self.args.iter().filter_map(|arg| arg.to_str()) {
            let values = [
                Some(arg).filter(|arg| !arg.starts_with('-')),
                arg.split_once('=').map(|(_, value)| value),
            ];
            for value in values
                .into_iter()
                .flatten()
                .filter(|value| !self.names_a_file(value))
            {
                secrets.push(value.to_owned());
                secrets.extend(url_parts(value));
            }
        }
        if let Target::Url(url) = &self.target {
            secrets.extend(url_parts(url.expose_secret()));
        }
        secrets
    }

    /// An error about a script or a folder is no use without its name.
    fn names_a_file(&self, arg: &str) -> bool {
        let has_extension = arg
            .rsplit_once('.')
            .is_some_and(|(_, extension)| (1..=4).contains(&extension.len()));
        !arg.contains(['=', ':', '@']) && has_extension || self.is_existing_path(arg)
    }

    fn is_existing_path(&self, value: &str) -> bool {
        self.folder.clone().unwrap_or_default().join(value).exists()
    }
}

/// Whether `value` reads as a setting, such as `production`, `eu-west-1` or
/// `https://api.example.com/v2`.
fn is_plain(value: &str) -> bool {
    let has_credentials = reqwest::Url::parse(value).is_ok_and(|url| url.password().is_some());
    // A connection string may hold `Password=`.
    let names_a_secret = value.contains(['=', '{']) && SECRET_NAME.is_match(value);
    !has_credentials
        && !names_a_secret
        && value
            .split(|c: char| !c.is_alphanumeric())
            .all(|word| PLAIN_WORD.is_match(word))
}

/// Whether `value` only turns something on or off, as in `USE_AUTH=true`.
fn is_switch(value: &str) -> bool {
    ["0", "1", "true", "false", "yes", "no", "on", "off", "none"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

fn without(secrets: &[String], text: &str) -> String {
    let mut text = text.to_owned();
    for secret in secrets {
        text = if secret.len() >= DISTINCT_BYTES {
            text.replace(secret, REDACTED)
        } else {
            without_word(&text, secret)
        };
    }
    text
}

fn without_word(text: &str, word: &str) -> String {
    let mut scrubbed = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        let is_inner = |c: char| c.is_ascii_alphanumeric();
        if !text[..start].ends_with(is_inner) && !text[end..].starts_with(is_inner) {
            scrubbed.extend([&text[copied..start], REDACTED]);
            copied = end;
        }
    }
    scrubbed + &text[copied..]
}

/// The parts of a URL that may be secret, if `text` is one.
fn url_parts(text: &str) -> Vec<String> {
    let Ok(url) = reqwest::Url::parse(text) else {
        return Vec::new();
    };
    let parts = [
        url.as_str(),
        url.username(),
        url.password().unwrap_or_default(),
    ];
    let parts = parts
        .into_iter()
        .chain(url.path().split('/'))
        .map(str::to_owned);
    parts
        .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_in_arguments_are_scrubbed_and_file_names_are_not() {
        let args = [
            "mail_server.py",
            "--token=c2VjcmV0cw==",
            "eyJhbGci.eyJzdWIi.c2lnbmF0dXJl",
            "postgres://u:password1@db/x?a=b",
        ];
        let said = "mail_server.py --token c2VjcmV0cw== eyJhbGci.eyJzdWIi.c2lnbmF0dXJl password1";
        let scrubbed = super::Server::stdio("s", "python3").args(args).scrub(said);
        assert_eq!(
            scrubbed,
            "mail_server.py --token [redacted] [redacted] [redacted]"
        );
    }
}
