//! The sandbox on macOS: `sandbox-exec`, with a profile that denies all that it does not name.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{Command, process};
use crate::ToolError;
use crate::util::{lock, new_id};

const PROGRAM: &str = "/usr/bin/sandbox-exec";
const PATH: &str = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// Of two rules that match, the later one holds.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.argmax" "kern.hostname" "kern.version"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/zero" "/private/etc/localtime")
  (subpath "/bin" "/sbin" "/usr/bin" "/usr/sbin" "/usr/lib" "/usr/libexec" "/usr/share"
    "/System/Library" "/System/Volumes/Preboot/Cryptexes" "/Library/Apple" "/Library/Developer"
    "/Library/Frameworks" "/Applications/Xcode.app" "/private/etc/ssl" "/private/var/db/timezone"
    "/private/var/select" "/usr/local/bin" "/usr/local/lib" "/usr/local/opt" "/usr/local/Cellar"
    "/opt/homebrew/bin" "/opt/homebrew/lib" "/opt/homebrew/opt" "/opt/homebrew/Cellar"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))
"#;
const NETWORK: &str = r#"(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.DNSConfiguration"
  "com.apple.SystemConfiguration.configd" "com.apple.trustd.agent"))
(allow file-read* (literal "/private/etc/hosts" "/private/var/run/resolv.conf"))
"#;

/// An error is the end of a sentence.
pub(super) async fn check() -> Result<(), String> {
    let trial = Command {
        line: "echo works".into(),
        root: "/usr/bin".into(),
        ..Command::default()
    };
    let output = Mutex::new(Vec::<u8>::new());
    let end = run(&trial, |bytes| lock(&output).extend(bytes)).await;
    match end {
        Ok(0) if *lock(&output) == b"works\n" => Ok(()),
        Ok(code) => Err(format!("{PROGRAM} does not work here: exit code {code}")),
        Err(error) => Err(format!("{PROGRAM} does not work here: {error}")),
    }
}

pub(super) async fn run(command: &Command, print: impl Fn(&[u8])) -> Result<i32, ToolError> {
    let temporary = TemporaryFolder::new()?;
    let profile = Profile::of(command, &temporary.0);
    let mut sandbox = tokio::process::Command::new(PROGRAM);
    sandbox
        .args(["-p", &profile.text])
        .args(profile.parameters)
        .args(["/bin/sh", "-c", process::RUN_LINE])
        .args([process::shell(), &command.line])
        .current_dir(&command.root)
        .env_clear()
        .envs(command.variables(PATH, &temporary.0));
    process::run(sandbox, print).await
}

struct Profile {
    text: String,
    /// The options that give it its paths, so that no file's name is read as a rule.
    parameters: Vec<OsString>,
}

impl Profile {
    fn of(command: &Command, temporary: &Path) -> Self {
        let mut profile = Self {
            text: BASE.into(),
            parameters: Vec::new(),
        };
        if command.network {
            profile.text += NETWORK;
        }
        profile.add("allow file-read* file-write*", "subpath", temporary);
        for folder in command.folders() {
            profile.add("allow file-read*", "subpath", folder);
        }
        if command.writable {
            profile.add("allow file-write*", "subpath", &command.root);
            profile.add("deny file-write-unlink", "literal", &command.root);
        }
        for folder in command.pinned_folders() {
            profile.add("deny file-write-unlink", "literal", folder);
        }
        for path in &command.read_only {
            profile.add("deny file-write*", "subpath", path);
        }
        for path in &command.hidden {
            profile.add("deny file-read* file-write*", "subpath", path);
        }
        profile
    }

    fn add(&mut self, rule: &str, filter: &str, path: &Path) {
        let name = format!("PATH{}", self.parameters.len());
        self.text += &format!("({rule} ({filter} (param \"{name}\")))\n");
        let mut option = OsString::from(format!("-D{name}="));
        option.push(path);
        self.parameters.push(option);
    }
}

/// It is deleted when this is dropped.
struct TemporaryFolder(PathBuf);

impl TemporaryFolder {
    fn new() -> std::io::Result<Self> {
        let folder = std::env::temp_dir().canonicalize()?;
        let folder = folder.join(format!("greenroom-{}", new_id()));
        fs::create_dir(&folder)?;
        Ok(Self(folder))
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_file_is_denied_last_and_its_name_is_no_part_of_the_profile() {
        let hidden = "/work/a\"))(allow default)/.env";
        let command = Command {
            root: "/work".into(),
            writable: true,
            hidden: vec![hidden.into()],
            ..Command::default()
        };

        let Profile { text, parameters } = Profile::of(&command, "/scratch".as_ref());

        assert!(text.ends_with("(deny file-read* file-write* (subpath (param \"PATH5\")))\n"));
        assert_eq!(parameters[5], *format!("-DPATH5={hidden}"));
        assert!(!text.contains("allow default") && !text.contains("network"));
    }
}
