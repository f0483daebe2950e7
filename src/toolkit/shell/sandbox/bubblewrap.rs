//! The sandbox on Linux. A command gets namespaces of its own, and a file system that holds nothing
//! but what is mounted here. When the first process of its namespace ends, the kernel ends the rest.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::Deserialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::Command;
use super::process::{self, Group, RUN_LINE};
use super::usage::Quota;
use crate::ToolError;

/// The programs, their libraries, and the few settings that those need. Not all of `/usr`, since
/// containers keep an application and its secrets in `/usr/src`.
const SYSTEM: &str = "/bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 \
    /usr/lib64 /usr/libexec /usr/include /usr/share /usr/local/bin /usr/local/sbin /usr/local/lib \
    /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share /etc/alternatives \
    /etc/ld.so.cache /etc/localtime /etc/mime.types /etc/os-release /etc/protocols /etc/services \
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ca-certificates /etc/pki/ca-trust /etc/pki/tls/certs";
const NETWORK_SETTINGS: [&str; 3] = ["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf"];
const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
const ISOLATION: &str = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --uid 1000 \
    --gid 1000 --hostname sandbox --new-session --die-with-parent --clearenv --info-fd 3 \
    --ro-bind-data 6 /etc/passwd";
/// For root, the kernel's settings under `/proc/sys` would otherwise be writable.
const KERNEL: &str = "--proc /proc --remount-ro /proc --dev /dev --size 268435456 --tmpfs /dev/shm \
    --remount-ro /dev --remount-ro /";
const TEMPORARY: &str = "--size 2147483648 --tmpfs /tmp";
/// bubblewrap takes 9,000 arguments.
const MAX_ARGUMENTS: usize = 8900;
const MAX_STATUS_BYTES: u64 = 16 << 10;

/// Gives bubblewrap its descriptors: 3 for its status, 4 for its arguments, and 5 and 6 for two
/// files. This shell stays as its parent, since `--die-with-parent` would go by one of our threads.
const OUTSIDE: &str = r#"echo 1000 2>/dev/null >/proc/self/oom_score_adj
"$@" 3>&2 4<&0 5<<HOSTS 6<<USERS
127.0.0.1 localhost sandbox
::1 localhost
HOSTS
sandbox:x:1000:1000::/tmp:/bin/sh
USERS
exit $?"#;

/// Root owns the devices that bubblewrap shares, so its command could change the mode of this
/// machine's `/dev/null`. This runs bubblewrap where their mount is read-only.
const GUARD_DEVICES: [&str; 6] = [
    "unshare",
    "-Urm",
    "/bin/sh",
    "-c",
    r#"mount -o remount,bind,ro /dev && exec "$@""#,
    "sh",
];

/// The lines by which the shell inside says that the command begins, and has left processes.
const STARTED: &str = "sandbox: started";
const LEFT: &str = "sandbox: left";

/// The script around the command. It closes the descriptors that this process has inherited, and
/// limits a file to 8 GiB.
fn inside(quota: Quota) -> String {
    let threads = quota.threads();
    format!(
        r#"for fd in /proc/self/fd/*; do [ "${{fd##*/}}" -gt 2 ] && eval "exec ${{fd##*/}}>&-"; done
        {{ ulimit -c 0; ulimit -f 8388608; ulimit -u {threads}; }} 2>/dev/null
        echo {STARTED} >&2 || exit
        /usr/bin/nice -n 19 {RUN_LINE}
        code=$?
        {{ kill -0 -1 && /bin/sleep 0.2 && kill -0 -1; }} 2>/dev/null && echo {LEFT} >&2
        exit $code"#
    )
}

/// The program, if a command runs in it. An error is the end of a sentence.
pub(super) async fn find() -> Result<PathBuf, String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let program = std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .find_map(|folder| folder.join("bwrap").canonicalize().ok())
        .ok_or(
            "`bwrap` is not on the PATH; install the package bubblewrap (0.8 or later), as with \
             `apt install bubblewrap` or `dnf install bubblewrap`",
        )?;
    let trial = Command {
        line: ":".into(),
        root: "/usr/bin".into(),
        ..Command::default()
    };
    let fault = match run(&program, Quota::default(), &trial, |_| {}).await {
        Ok(0) => return Ok(program),
        Ok(code) => format!("Exit code {code}."),
        Err(error) => error.to_string(),
    };
    Err(format!(
        "{} does not work here. Install bubblewrap 0.8 or later, and allow it user namespaces, \
         which Docker and Ubuntu's AppArmor deny by default. {fault}",
        program.display()
    ))
}

pub(super) async fn run(
    bwrap: &Path,
    quota: Quota,
    command: &Command,
    print: impl Fn(&[u8]),
) -> Result<i32, ToolError> {
    if command.writable && bwrap.starts_with(&command.root) {
        return Err("Not run: the sandbox's own program is in the writable folder.".into());
    }
    let arguments = Arguments::of(command)?;
    let shell = process::shell();
    let mut outside = tokio::process::Command::new("/bin/sh");
    outside
        .args(["-c", OUTSIDE, "sh"])
        .args(GUARD_DEVICES.iter().filter(|_| process::is_root()))
        .arg(bwrap)
        .args(["--args", "4", shell, "-c", &inside(quota)])
        .args([shell, &command.line])
        .current_dir("/")
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let group = Group::new()?;
    let mut child = group.spawn(&mut outside)?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut input), Some(output), Some(status)) = pipes else {
        return Err("the sandbox has no pipes".into());
    };
    // If bubblewrap does not read them, its status says why.
    input.write_all(&arguments.bytes).await.ok();
    drop(input);

    let mut status = BufReader::new(status.take(MAX_STATUS_BYTES));
    let init = started(&mut status).await?;
    tokio::select! {
        biased;
        excess = quota.exceeded(init) => return Err(excess.into()),
        copied = process::copy(output, print) => copied?,
    }
    let code = process::exit_code(child.wait().await?);
    let mut rest = Vec::new();
    status.read_to_end(&mut rest).await?;
    if String::from_utf8_lossy(&rest).contains(LEFT) {
        return Err(process::left_processes(code));
    }
    Ok(code)
}

/// Waits until the command begins, and gives the id of the sandbox's first process.
async fn started(status: impl AsyncBufRead + Unpin) -> Result<u32, ToolError> {
    #[derive(Deserialize)]
    struct Info {
        #[serde(rename = "child-pid")]
        init: u32,
    }

    let mut lines = status.lines();
    let mut earlier = String::new();
    while let Some(line) = lines.next_line().await? {
        if line == STARTED {
            let json = &earlier[earlier.find('{').unwrap_or_default()..];
            return Ok(Info::deserialize(&mut serde_json::Deserializer::from_str(json))?.init);
        }
        earlier += &line;
    }
    let complaint = earlier.rsplit("bwrap: ").next().unwrap_or_default();
    Err(format!("The sandbox did not start: {complaint}").into())
}

/// bubblewrap's options. They go through a pipe, since anyone can read a command line.
#[derive(Default)]
struct Arguments {
    bytes: Vec<u8>,
    count: usize,
}

impl Arguments {
    fn of(command: &Command) -> Result<Self, String> {
        let mut arguments = Self::default();
        arguments.add(ISOLATION.split(' ').chain(TEMPORARY.split(' ')));
        arguments.mount_system(command.network);
        arguments.mount_folders(command);
        arguments.add(KERNEL.split(' '));
        arguments.add([Path::new("--chdir"), &command.root]);
        for (name, value) in command.variables(PATH, "/tmp".as_ref()) {
            // The rest of such a value would be read as options.
            if name.contains('\0') || value.contains('\0') {
                return Err("Not run: a variable holds a NUL.".into());
            }
            arguments.add(["--setenv", &name, &value]);
        }
        if arguments.count > MAX_ARGUMENTS {
            return Err(format!(
                "Not run: {} files and folders are protected, which is too many to hide.",
                command.hidden.len()
            ));
        }
        Ok(arguments)
    }

    fn mount_system(&mut self, network: bool) {
        for path in SYSTEM.split(' ').map(Path::new) {
            // Programs find their libraries by these links, where `/usr` is merged.
            match path.read_link() {
                Ok(target) if path.parent() == Some("/".as_ref()) => {
                    self.add(["--symlink".as_ref(), &*target, path]);
                }
                _ => self.mount("--ro-bind-try", path),
            }
        }
        if network {
            self.add(["--share-net"]);
            for path in NETWORK_SETTINGS {
                self.mount("--ro-bind-try", path.as_ref());
            }
        } else {
            self.add(["--ro-bind-data", "5", "/etc/hosts"]);
        }
    }

    fn mount_folders(&mut self, command: &Command) {
        for folder in &command.readable {
            self.mount("--ro-bind", folder);
        }
        let access = if command.writable {
            "--bind"
        } else {
            "--ro-bind"
        };
        self.mount(access, &command.root);
        // A folder with a mount on it cannot be renamed. The root is then mounted over those mounts,
        // or files could not be moved or linked from one of them to another.
        let pinned = command.pinned_folders();
        for folder in &pinned {
            self.mount("--ro-bind", folder);
        }
        if !pinned.is_empty() {
            self.mount(access, &command.root);
        }
        for path in &command.read_only {
            self.mount("--ro-bind", path);
        }
        for path in &command.hidden {
            let system = SYSTEM.split(' ').map(Path::new);
            let mut mounted = system.chain(command.folders().map(PathBuf::as_path));
            if !mounted.any(|folder| path.starts_with(folder)) {
                continue;
            }
            if path.is_dir() {
                self.add([Path::new("--tmpfs"), path, "--remount-ro".as_ref(), path]);
            } else {
                self.add([Path::new("--ro-bind"), "/dev/null".as_ref(), path]);
            }
        }
    }

    fn mount(&mut self, option: &str, path: &Path) {
        self.add([option.as_ref(), path, path]);
    }

    fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        for word in words {
            self.bytes.extend(word.as_ref().as_encoded_bytes());
            self.bytes.push(0);
            self.count += 1;
        }
    }
}
