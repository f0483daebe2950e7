//! Knows the files that usually hold secrets, or that a program takes for code.

use std::path::Path;
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet};
use regex::bytes::Regex;

use crate::store_files::folded;

/// Files and folders, at any depth. docs/toolkits.md has the same list.
const NAMES: &[&str] = &[
    ".env*",
    "*.env",
    "*.env{~,.bak,.backup,.old,.orig,.save,.local}",
    ".dev.vars",
    ".{git,hg,svn,greenroom}",
    ".{ssh,gnupg,aws,azure,kube}",
    ".config/{gcloud,gh}",
    ".docker/config.json",
    ".{netrc,npmrc,pypirc,pgpass,my.cnf,git-credentials,htpasswd,vault-token}",
    "_netrc",
    "{credentials,.credentials,secrets}.{json,toml,yaml,yml}",
    "client_secret*.json",
    "id_{rsa,dsa,ecdsa,ed25519}*",
    "*.{pem,key,p8,p12,pfx,ppk,jks,keystore,kdbx}",
    "*.{tfvars,tfstate,tfstate.backup}",
];

/// The lists of certificate authorities in Python's and gRPC's packages, which those need to start.
const PUBLIC_NAMES: [&str; 2] = ["cacert.pem", "roots.pem"];

static PATTERNS: LazyLock<GlobSet> = LazyLock::new(|| {
    let glob = |name| {
        GlobBuilder::new(&format!("**/{name}"))
            .literal_separator(true)
            .build()
    };
    GlobSet::new(
        NAMES
            .iter()
            .map(|name| glob(name).expect("the patterns are valid")),
    )
    .expect("the set is small")
});

/// The header alone is not enough, since manuals and programs mention it.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s-u)-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----.{0,200}?[A-Za-z0-9+/]{60}")
        .expect("the pattern is valid")
});

/// Whether `path`, or a folder on it, has one of the names, in any case.
pub(super) fn has_protected_name(path: &Path) -> bool {
    let is_public = |path: &Path| PUBLIC_NAMES.iter().any(|name| path.ends_with(name));
    folded(path)
        .ancestors()
        .any(|path| PATTERNS.is_match(path) && !is_public(path))
}

/// Whether `path` is in one of the usual folders for git's hooks outside `.git`.
pub(super) fn is_git_hook(path: &Path) -> bool {
    folded(path)
        .iter()
        .any(|name| name == ".husky" || name == ".githooks")
}

/// Whether `bytes` hold a private key in PEM, as a key file or a service account's JSON does.
pub(super) fn holds_private_key(bytes: &[u8]) -> bool {
    PRIVATE_KEY.is_match(bytes)
}
