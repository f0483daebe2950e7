//! Reads a `postgres://` address. No error repeats any of it but the name of an option, since it may hold a password.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::util::{causes, excerpt};

#[derive(Clone)]
pub(super) struct Address {
    pub(super) config: Config,
    pub(super) schema: String,
    pub(super) lease: Duration,
    /// For reading. Writing, renewing and listening have one more each.
    pub(super) connections: usize,
    pub(super) trust: Trust,
}

/// Whose word is taken for the server's identity.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Trust {
    Anyone,
    System,
    File(String),
}

impl Address {
    pub(super) fn parse(address: &str) -> Result<Self, String> {
        let address = address.trim();
        let rest = address.strip_prefix("postgres://").or_else(|| address.strip_prefix("postgresql://"));
        let rest = rest.ok_or("it must begin with `postgres://`")?;
        // Otherwise a part of the password could pass for the host or an option, and be shown.
        if rest.rfind('@').is_some_and(|at| rest[..at].contains(['@', '/', '?'])) {
            return Err("write `@`, `/` and `?` in a name or a password as %40, %2F and %3F".into());
        }
        let (server, options) = address.split_once('?').unwrap_or((address, ""));
        let (config, schema, lease) = (Config::new(), "greenroom".into(), Duration::from_secs(10));
        let mut parsed = Self { config, schema, lease, connections: 8, trust: Trust::Anyone };
        let (mut others, mut mode) = (Vec::new(), None);
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').ok_or("each option must be `name=value`")?;
            let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            match name {
                "schema" => parsed.schema = schema_name(&value)?,
                "lease" => parsed.lease = lease_time(&value)?,
                "connections" => parsed.connections = connection_count(&value)?,
                "sslmode" => mode = Some(value),
                "sslrootcert" if value == "system" => parsed.trust = Trust::System,
                "sslrootcert" => parsed.trust = Trust::File(value.into()),
                _ => others.push(option),
            }
        }
        let config = format!("{server}?{}", others.join("&")).parse::<Config>();
        parsed.config = config.map_err(|error| excerpt(&causes(&error), 200))?;
        parsed.secure(mode.as_deref())?;
        parsed.fill_in();
        if parsed.config.get_hosts().is_empty() { Err("it names no host".into()) } else { Ok(parsed) }
    }

    fn secure(&mut self, mode: Option<&str>) -> Result<(), String> {
        let mode = match mode {
            Some("disable") => SslMode::Disable,
            None | Some("prefer") if self.trust == Trust::Anyone => SslMode::Prefer,
            None | Some("prefer" | "require") => SslMode::Require,
            Some("verify-ca" | "verify-full") => {
                if self.trust == Trust::Anyone {
                    self.trust = Trust::System;
                }
                SslMode::Require
            }
            Some(_) => return Err("`sslmode` must be disable, prefer, require, verify-ca or verify-full".into()),
        };
        self.config.ssl_mode(mode);
        Ok(())
    }

    /// The system's own timeouts would let a dead network pass for a slow one for hours.
    fn fill_in(&mut self) {
        let Self { config, lease, .. } = self;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.application_name(config.get_application_name().unwrap_or("greenroom").to_owned());
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(*lease));
        config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(*lease));
        config.keepalives_idle(config.get_keepalives_idle().min(*lease));
    }
}

fn schema_name(name: &str) -> Result<String, &'static str> {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    let rule = "`schema` must be 1 to 63 lowercase letters, digits and underscores";
    (is_plain && (1..64).contains(&name.len())).then(|| name.into()).ok_or(rule)
}

fn lease_time(time: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(1);
    humantime::parse_duration(time)
        .ok()
        .filter(|time| allowed.contains(time))
        .ok_or("`lease` must be a time with its unit, from 1s to 1h")
}

fn connection_count(count: &str) -> Result<usize, &'static str> {
    count.parse().ok().filter(|count| (1..=1000).contains(count)).ok_or("`connections` must be from 1 to 1000")
}

/// Where it leads, without the password.
impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("postgres://")?;
        self.config.get_user().into_iter().try_for_each(|user| write!(f, "{user}@"))?;
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => f.write_str(host)?,
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.display().fmt(f)?,
            None => {}
        }
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(f, ":{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_and_the_rest_go_to_the_driver() {
        let address = "postgresql://u:p%40ss@db:6/app?schema=a_1&lease=3s&application_name=x&sslrootcert=my%20ca.pem";
        let address = Address::parse(address).unwrap();
        assert_eq!(address.to_string(), "postgres://u@db:6/app");
        assert_eq!((&*address.schema, address.lease.as_secs()), ("a_1", 3));
        assert_eq!(address.config.get_password(), Some(&b"p@ss"[..]));
        assert_eq!(address.config.get_application_name(), Some("x"));
        assert_eq!((address.trust, address.config.get_ssl_mode()), (Trust::File("my ca.pem".into()), SslMode::Require));
    }

    #[test]
    fn a_fault_is_named_and_the_password_is_not() {
        for (address, fault) in [
            ("mysql://u:hunter2@db", "must begin with"),
            ("postgres://u:x@hunter2@db", "%40"),
            ("postgres://u:x/hunter2@db", "%2F"),
            ("postgres://u:x?hunter2=1@db", "%3F"),
            ("postgres://u:hunter2", "port"),
            ("postgres://u:hunter2@/app", "no host"),
            ("postgres://db?hunter2", "name=value"),
            ("postgres://db?password=hunter2&colour=red", "colour"),
            ("postgres://db?schema=a%22;hunter2", "`schema`"),
            ("postgres://db?lease=0s", "`lease`"),
            ("postgres://db?connections=0", "`connections`"),
            ("postgres://db?sslmode=hunter2", "`sslmode`"),
        ] {
            let error = Address::parse(address).err().unwrap();
            assert!(error.contains(fault) && !error.contains("hunter2"), "{address}: {error}");
        }
    }
}
