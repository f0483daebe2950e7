//! Keeps keys from crossing the internet unencrypted.

use std::net::IpAddr;

use reqwest::Url;

use crate::Error;

/// The variable with which a user allows keys over plain HTTP.
pub(crate) const ALLOW_HTTP: &str = "GREENROOM_ALLOW_HTTP";

/// Endings of names that only a private network resolves.
const PRIVATE_DOMAINS: [&str; 6] = [
    ".localhost",
    ".local",
    ".internal",
    ".svc",
    ".lan",
    ".home.arpa",
];

/// Refuses a URL with plain HTTP whose host is neither this machine nor in a private network.
pub(crate) fn require_encryption(url: &Url) -> Result<(), Error> {
    if url.scheme() != "http" || is_local(url) {
        return Ok(());
    }
    let origin = url.origin().ascii_serialization();
    Err(Error::Config(format!(
        "a key would go unencrypted to {origin}; use https, or set {ALLOW_HTTP}=true"
    )))
}

pub(crate) fn is_this_machine(url: &Url) -> bool {
    match ip_address(url) {
        Some(address) => address.is_loopback() || address.is_unspecified(),
        None => url.host_str() == Some("localhost"),
    }
}

pub(crate) fn is_local(url: &Url) -> bool {
    if is_this_machine(url) {
        return true;
    }
    match ip_address(url) {
        Some(IpAddr::V4(address)) => {
            // 100.64.0.0/10, where VPNs such as Tailscale have their machines.
            let is_shared = matches!(address.octets(), [100, 64..=127, ..]);
            address.is_private() || address.is_link_local() || is_shared
        }
        Some(IpAddr::V6(address)) => address.is_unique_local() || address.is_unicast_link_local(),
        None => {
            let name = url.host_str().unwrap_or_default();
            // A name without a dot is that of a container, or of a machine on the same network.
            !name.contains('.') || PRIVATE_DOMAINS.iter().any(|domain| name.ends_with(domain))
        }
    }
}

fn ip_address(url: &Url) -> Option<IpAddr> {
    let address: IpAddr = url.host_str()?.trim_matches(['[', ']']).parse().ok()?;
    Some(address.to_canonical())
}
