//! What libpq's TLS options and default files ask for.

use std::path::PathBuf;

use rustls::SupportedProtocolVersion;
use rustls::version::{TLS12, TLS13};
use tokio_postgres::config::SslMode;

use crate::store::postgres::options::Options;

#[derive(Clone)]
pub(in crate::store::postgres) struct Settings {
    pub(in crate::store::postgres) mode: SslMode,
    pub(in crate::store::postgres) trust: Trust,
    pub(super) identity: Option<Identity>,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    pub(super) sends_name: bool,
}

/// Which authorities may vouch for the server.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::store::postgres) enum Trust {
    Anyone,
    /// The name is always checked, since anyone can get some certificate from a public authority.
    System,
    File {
        roots: PathBuf,
        revocations: Option<PathBuf>,
        checks_name: bool,
    },
}

/// What this client shows to a server that asks for a certificate.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) certificate: PathBuf,
    pub(super) key: PathBuf,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Settings {
    pub(in crate::store::postgres) fn take_from(options: &mut Options) -> Result<Self, String> {
        let address_names_roots = options.address_sets("sslrootcert");
        let roots = take_path(options, "sslrootcert");
        let revocations = take_path(options, "sslcrl");
        let is_system = roots
            .as_ref()
            .is_some_and(|roots| roots.as_os_str() == "system");
        let level = match options.take("sslmode").as_deref() {
            Some("disable") => Level::Disable,
            // libpq would fall back to no encryption, and whoever names roots here does not want
            // that.
            None | Some("allow" | "prefer")
                if roots.is_some() && (address_names_roots || is_system) =>
            {
                Level::VerifyFull
            }
            None | Some("allow" | "prefer") => Level::Prefer,
            Some("require") => Level::Require,
            Some("verify-ca") => Level::VerifyCa,
            Some("verify-full") => Level::VerifyFull,
            Some(_) => {
                return Err(
                    "`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full"
                        .into(),
                );
            }
        };
        let trust =
            match roots.or_else(|| default_file("root.crt").filter(|_| level >= Level::Require)) {
                Some(roots) if !is_system => Trust::File {
                    roots,
                    revocations: revocations.or_else(|| default_file("root.crl")),
                    checks_name: level == Level::VerifyFull,
                },
                None if level < Level::VerifyCa => Trust::Anyone,
                _ if revocations.is_some() => {
                    return Err("`sslcrl` needs a file as `sslrootcert`".into());
                }
                _ => Trust::System,
            };
        let mode = match level {
            Level::Disable => SslMode::Disable,
            Level::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        };
        let identity = take_identity(options)?;
        let versions = take_versions(options)?;
        let sends_name = options
            .take("sslsni")
            .is_none_or(|value| value.starts_with('1'));
        Ok(Self {
            mode,
            trust,
            identity,
            versions,
            sends_name,
        })
    }
}

fn take_identity(options: &mut Options) -> Result<Option<Identity>, &'static str> {
    let key = take_path(options, "sslkey").or_else(|| default_file("postgresql.key"));
    let Some(certificate) =
        take_path(options, "sslcert").or_else(|| default_file("postgresql.crt"))
    else {
        return Ok(None);
    };
    Ok(Some(Identity {
        certificate,
        key: key.ok_or("`sslcert` needs an `sslkey`")?,
    }))
}

fn take_versions(options: &mut Options) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let mut take_minor = |name: &str, default| match options
        .take(name)
        .map(|value| value.to_lowercase())
        .as_deref()
    {
        None | Some("") => Ok(default),
        Some("tlsv1" | "tlsv1.1") => Ok(1),
        Some("tlsv1.2") => Ok(2),
        Some("tlsv1.3") => Ok(3),
        Some(_) => Err(format!("`{name}` must be TLSv1.2 or TLSv1.3")),
    };
    let allowed =
        take_minor("ssl_min_protocol_version", 2)?..=take_minor("ssl_max_protocol_version", 3)?;
    let known = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions: Vec<_> = known
        .filter(|(minor, _)| allowed.contains(minor))
        .map(|(_, version)| version)
        .collect();
    if versions.is_empty() {
        Err("it allows neither TLSv1.2 nor TLSv1.3".into())
    } else {
        Ok(versions)
    }
}

fn take_path(options: &mut Options, name: &str) -> Option<PathBuf> {
    options
        .take(name)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// The file of this name in libpq's folder, if it is there.
fn default_file(name: &str) -> Option<PathBuf> {
    let folder = if cfg!(windows) {
        PathBuf::from(std::env::var_os("APPDATA")?).join("postgresql")
    } else {
        std::env::home_dir()?.join(".postgresql")
    };
    Some(folder.join(name)).filter(|file| file.exists())
}
