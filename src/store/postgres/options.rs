//! The options of a `postgres://` address. libpq's environment variables fill in what the address
//! leaves out.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// Each option that has a variable.
const VARIABLES: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
];

/// Variables that can ask for a protection which the driver lacks, each with the values that ask
/// for none. Ignoring one would connect less safely than the user believes.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("PGSERVICE", &[]),
    ("PGREQUIREAUTH", &[]),
    ("PGREQUIREPEER", &[]),
    ("PGSSLCRLDIR", &[]),
    ("PGSSLCERTMODE", &["allow"]),
    ("PGGSSENCMODE", &["disable", "prefer"]),
];

pub(super) struct Options {
    /// `user:password@`, or nothing.
    credentials: String,
    hosts: String,
    database: String,
    query: Vec<Setting>,
}

struct Setting {
    name: String,
    /// Percent-encoded.
    value: String,
    is_in_address: bool,
}

impl Options {
    pub(super) fn parse(address: &str) -> Result<Self, String> {
        let address = address.trim();
        let rest = address
            .strip_prefix("postgres://")
            .or_else(|| address.strip_prefix("postgresql://"));
        let rest = rest.ok_or("it must begin with `postgres://`")?;
        // An unescaped separator could make part of the password pass for the host, and be shown.
        if rest
            .rfind('@')
            .is_some_and(|at| rest[..at].contains(['@', '/', '?']))
        {
            return Err(
                "write `@`, `/` and `?` in a name or a password as %40, %2F and %3F".into(),
            );
        }
        let (credentials, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let mut options = Self {
            credentials: credentials.into(),
            hosts: hosts.into(),
            database: database.into(),
            query: Vec::new(),
        };
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option
                .split_once('=')
                .ok_or("each option must be `name=value`")?;
            options.query.push(Setting {
                name: name.into(),
                value: value.into(),
                is_in_address: true,
            });
        }
        Ok(options)
    }

    pub(super) fn fill_in(
        &mut self,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<(), String> {
        let variable = |name: &str| environment(name).filter(|value| !value.is_empty());
        for (name, harmless) in UNSUPPORTED {
            if variable(name).is_some_and(|value| !harmless.contains(&value.as_str())) {
                return Err(format!(
                    "greenroom cannot do what {name} asks for; unset it to connect without that"
                ));
            }
        }
        for (name, variable_name) in VARIABLES {
            let Some(value) = variable(variable_name).filter(|_| !self.address_sets(name)) else {
                continue;
            };
            match *name {
                "host" => {
                    for host in value.split(',') {
                        self.add(name, host);
                    }
                }
                "port" if !self.hosts.is_empty() => self.add_missing_ports(&value),
                _ => self.add(name, &value),
            }
        }
        // PGREQUIRESSL is the older form of PGSSLMODE.
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1'))
            && self.query.iter().all(|setting| setting.name != "sslmode")
        {
            self.add("sslmode", "require");
        }
        Ok(())
    }

    pub(super) fn address_sets(&self, name: &str) -> bool {
        let is_before_query = match name {
            "user" => self.credentials.starts_with(|c| c != ':' && c != '@'),
            "password" => self.credentials.contains(':') && !self.credentials.ends_with(":@"),
            "host" => !self.hosts.is_empty(),
            // No variable sends the password elsewhere than to the host that the address names.
            "hostaddr" => self.address_sets("host"),
            "dbname" => !self.database.is_empty(),
            _ => false,
        };
        is_before_query
            || self
                .query
                .iter()
                .any(|setting| setting.is_in_address && setting.name == name)
    }

    fn add(&mut self, name: &str, value: &str) {
        self.query.push(Setting {
            name: name.into(),
            value: encode(value),
            is_in_address: false,
        });
    }

    /// The driver gives 5432 to a host that has no port, before it reads any option.
    fn add_missing_ports(&mut self, ports: &str) {
        let hosts = self
            .hosts
            .split(',')
            .zip(ports.split(',').cycle())
            .map(|(host, port)| {
                let has_port = host.contains(':') && !host.ends_with(']');
                if has_port {
                    host.to_owned()
                } else {
                    format!("{host}:{}", encode(port))
                }
            });
        self.hosts = hosts.collect::<Vec<_>>().join(",");
    }

    /// Removes an option that the driver does not know, and gives its last value.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        let last = self
            .query
            .extract_if(.., |setting| setting.name == name)
            .last()?;
        Some(percent_decode_str(&last.value).decode_utf8_lossy().into())
    }

    /// An address for the driver, with the options that are left.
    pub(super) fn into_address(self) -> String {
        let query: Vec<_> = self
            .query
            .iter()
            .map(|setting| format!("{}={}", setting.name, setting.value))
            .collect();
        format!(
            "postgres://{}{}/{}?{}",
            self.credentials,
            self.hosts,
            self.database,
            query.join("&")
        )
    }
}

fn encode(value: &str) -> String {
    utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
}
