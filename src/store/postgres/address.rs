//! Reads a `postgres://` address. No error repeats any of it but the name of an option, since it
//! may hold a password.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::options::Options;
use super::tls;
use crate::util::{causes, excerpt};

#[derive(Clone)]
pub(super) struct Address {
    pub(super) config: Config,
    pub(super) schema: String,
    pub(super) lease: Duration,
    /// How many connections read. Writing, renewing and listening have one more each.
    pub(super) connections: usize,
    pub(super) tls: tls::Settings,
}

impl Address {
    pub(super) fn parse(
        address: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let mut options = Options::parse(address)?;
        options.fill_in(environment)?;
        let schema = options
            .take("schema")
            .map_or(Ok("greenroom".into()), |name| schema_name(&name))?;
        let lease = options
            .take("lease")
            .map_or(Ok(Duration::from_secs(10)), |time| lease_time(&time))?;
        let connections = options
            .take("connections")
            .map_or(Ok(8), |count| connection_count(&count))?;
        let tls = tls::Settings::take_from(&mut options)?;
        let mut config: Config = options
            .into_address()
            .parse()
            .map_err(|error| excerpt(&causes(&error), 200))?;
        if config.get_hosts().is_empty() {
            return Err("it names no host".into());
        }
        // A server offers no TLS on a Unix socket, and libpq asks for none there, whatever the
        // mode.
        let uses_network = config
            .get_hosts()
            .iter()
            .any(|host| matches!(host, Host::Tcp(_)))
            || !config.get_hostaddrs().is_empty();
        config.ssl_mode(if uses_network {
            tls.mode
        } else {
            SslMode::Disable
        });
        let mut address = Self {
            config,
            schema,
            lease,
            connections,
            tls,
        };
        address.set_driver_defaults();
        Ok(address)
    }

    /// Bounds the timeouts by the lease. With the system's own, a dead network would look like a
    /// slow one for hours.
    fn set_driver_defaults(&mut self) {
        let Self { config, lease, .. } = self;
        config.application_name(
            config
                .get_application_name()
                .unwrap_or("greenroom")
                .to_owned(),
        );
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(*lease));
        config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(*lease));
        config.keepalives_idle(config.get_keepalives_idle().min(*lease));
    }
}

fn schema_name(name: &str) -> Result<String, &'static str> {
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if is_plain && (1..64).contains(&name.len()) {
        Ok(name.into())
    } else {
        Err("`schema` must be 1 to 63 lowercase letters, digits and underscores")
    }
}

fn lease_time(time: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(1);
    humantime::parse_duration(time)
        .ok()
        .filter(|time| allowed.contains(time))
        .ok_or("`lease` must be a time with its unit, from 1s to 1h")
}

fn connection_count(count: &str) -> Result<usize, &'static str> {
    count
        .parse()
        .ok()
        .filter(|count| (1..=1000).contains(count))
        .ok_or("`connections` must be from 1 to 1000")
}

/// Shows the user, the host and the database, and no password.
impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("postgres://")?;
        if let Some(user) = self.config.get_user() {
            write!(f, "{user}@")?;
        }
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => f.write_str(host)?,
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.display().fmt(f)?,
            None => {}
        }
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(
            f,
            ":{port}/{}",
            self.config.get_dbname().unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_and_the_rest_go_to_the_driver() {
        let address = "postgresql://u:p%40ss@db:6/app?schema=a_1&lease=3s&application_name=x&\
                       sslrootcert=my%20ca.pem";
        let address = Address::parse(address, |_| None).unwrap();
        assert_eq!(address.to_string(), "postgres://u@db:6/app");
        assert_eq!((&*address.schema, address.lease.as_secs()), ("a_1", 3));
        assert_eq!(address.config.get_password(), Some(&b"p@ss"[..]));
        assert_eq!(address.config.get_application_name(), Some("x"));
        assert_eq!(address.config.get_ssl_mode(), SslMode::Require);
        let tls::Trust::File {
            roots,
            checks_name: true,
            ..
        } = address.tls.trust
        else {
            panic!()
        };
        assert_eq!(roots.to_str(), Some("my ca.pem"));
    }

    #[test]
    fn variables_fill_in_only_what_the_address_leaves_out() {
        let environment = |name: &str| {
            let value = match name {
                "PGHOST" => "one,two",
                "PGHOSTADDR" => "127.0.0.2,127.0.0.3",
                "PGPORT" => "7",
                "PGUSER" => "kim",
                "PGPASSWORD" => "a@b&c%20",
                "PGDATABASE" => "shop",
                "PGSSLMODE" => "require",
                _ => return None,
            };
            Some(value.to_owned())
        };

        let empty = Address::parse("postgres://", environment).unwrap();
        assert_eq!(empty.to_string(), "postgres://kim@one:7/shop");
        assert_eq!(empty.config.get_hosts().len(), 2);
        assert_eq!(empty.config.get_password(), Some(&b"a@b&c%20"[..]));
        assert_eq!(empty.config.get_ssl_mode(), SslMode::Require);

        let full =
            Address::parse("postgres://u:p@db:6,[::1]/app?sslmode=disable", environment).unwrap();
        assert_eq!(full.to_string(), "postgres://u@db:6/app");
        assert_eq!(full.config.get_ports(), [6, 7]);
        assert!(full.config.get_hostaddrs().is_empty());
        assert_eq!(full.config.get_password(), Some(&b"p"[..]));
        assert_eq!(full.config.get_ssl_mode(), SslMode::Disable);

        #[cfg(unix)]
        assert_eq!(
            Address::parse("postgres://%2Frun", environment)
                .unwrap()
                .config
                .get_ssl_mode(),
            SslMode::Disable
        );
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
            let error = Address::parse(address, |_| None).err().unwrap();
            assert!(
                error.contains(fault) && !error.contains("hunter2"),
                "{address}: {error}"
            );
        }
    }
}
