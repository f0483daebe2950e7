//! A real PostgreSQL of one's own on the loopback interface, and a network to it that can fail.

#![allow(
    dead_code,
    reason = "tests and a benchmark share this file, and none needs all of it"
)]

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub(crate) const PASSWORD: &str = "hunter2";
const NOBODY: u32 = 65534;

pub(crate) struct Database {
    server: Option<Child>,
    folder: TempDir,
    port: u16,
}

impl Database {
    /// Runs the programs in the folder that `POSTGRES` names, which `.ci/postgres` prints.
    pub(crate) async fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .await
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let mut database = Self {
            server: None,
            folder: TempDir::new_in("/var/tmp").unwrap(),
            port,
        };
        // It refuses to run as root.
        if database.folder.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(&database.folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        std::fs::write(database.file("password"), PASSWORD).unwrap();
        database
            .run(
                "initdb",
                &[
                    "data",
                    "-N",
                    "-U",
                    "postgres",
                    "-A",
                    "scram-sha-256",
                    "--pwfile=password",
                ],
            )
            .await;
        database.launch(&[]).await;
        database
    }

    /// With pgvector, and with what `pg_dump` wrote to `dump`.
    pub(crate) async fn restored(dump: &Path) -> Self {
        let database = Self::start().await;
        std::fs::copy(dump, database.file("dump")).unwrap();
        database.sql("CREATE EXTENSION vector").await;
        database
            .run(
                "psql",
                &[
                    "-X",
                    "-v",
                    "ON_ERROR_STOP=1",
                    "-f",
                    "dump",
                    &database.address(""),
                ],
            )
            .await;
        database
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let programs =
            std::env::var("POSTGRES").expect("set POSTGRES to the folder of PostgreSQL's programs");
        let (mut command, owner) = (
            Command::new(Path::new(&programs).join(program)),
            self.folder.path().metadata(),
        );
        command
            .current_dir(&self.folder)
            .uid(owner.as_ref().unwrap().uid())
            .gid(owner.unwrap().gid());
        command.kill_on_drop(true);
        command
    }

    pub(crate) async fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self
            .command(program)
            .args(arguments)
            .output()
            .await
            .unwrap();
        assert!(
            output.status.success(),
            "{program}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub(crate) async fn launch(&mut self, settings: &[&str]) {
        let (mut server, port) = (self.command("postgres"), self.port.to_string());
        server
            .args(["-D", "data", "-h", "127.0.0.1", "-p", &port, "-k", ""])
            .args(settings);
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.file("log"))
            .unwrap();
        let mut server = server.stderr(log).spawn().unwrap();
        let mut probe = self.command("pg_isready");
        probe
            .args(["-h", "127.0.0.1", "-p", &port, "-U", "postgres"])
            .stdout(Stdio::null());
        while !probe.status().await.unwrap().success() {
            assert!(server.try_wait().unwrap().is_none(), "{}", self.log());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.server = Some(server);
    }

    /// As a power cut would, so that it has to recover.
    pub(crate) async fn crash(&mut self) {
        let mut server = self.server.take().unwrap();
        signal("QUIT", server.id().unwrap());
        server.wait().await.unwrap();
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.file("log")).unwrap()
    }

    pub(crate) fn address(&self, options: &str) -> String {
        address(self.port, options)
    }

    pub(crate) async fn sql(&self, sql: &str) -> String {
        self.run("psql", &["-XAtc", sql, &self.address("")]).await
    }

    pub(crate) async fn network(&self) -> Network {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, server, fault) = (
            listener.local_addr().unwrap().port(),
            self.port,
            Arc::<watch::Sender<_>>::default(),
        );
        let shared = fault.clone();
        let task = tokio::spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                links.spawn(link(client, server, shared.clone()));
            }
        });
        Network {
            port,
            fault,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            signal("QUIT", server.id().unwrap());
            while matches!(server.try_wait(), Ok(None)) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

pub(crate) fn signal(name: &str, process: u32) {
    assert!(
        std::process::Command::new("kill")
            .args(["-s", name, &process.to_string()])
            .status()
            .unwrap()
            .success()
    );
}

fn address(port: u16, options: &str) -> String {
    format!("postgres://postgres:{PASSWORD}@127.0.0.1:{port}/postgres?{options}")
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Fault {
    #[default]
    None,
    /// Nothing gets through.
    Cut,
    /// No notification does.
    Deaf,
    /// The answer to the next statement that has this text is lost with its connection, after its
    /// commit.
    LosesAnswerTo(&'static str),
}

pub(crate) struct Network {
    port: u16,
    fault: Arc<watch::Sender<Fault>>,
    _task: AbortOnDropHandle<()>,
}

impl Network {
    pub(crate) fn address(&self, options: &str) -> String {
        address(self.port, options)
    }

    pub(crate) fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    pub(crate) fn is_sound(&self) -> bool {
        *self.fault.borrow() == Fault::None
    }
}

async fn link(
    mut client: TcpStream,
    port: u16,
    fault: Arc<watch::Sender<Fault>>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut up, mut down, mut faults, mut is_doomed) =
        (vec![0; 1 << 16], vec![0; 1 << 16], fault.subscribe(), false);
    let has = |bytes: &[u8], text: &str| {
        bytes
            .windows(text.len())
            .any(|window| window == text.as_bytes())
    };
    loop {
        let (is_up, length) = tokio::select! {
            biased;
            _ = faults.wait_for(|fault| *fault == Fault::Cut) => return Ok(()),
            length = client.read(&mut up) => (true, length?),
            length = server.read(&mut down) => (false, length?),
        };
        let now = *fault.borrow();
        match now {
            _ if length == 0 => return Ok(()),
            Fault::Deaf if is_up && has(&up[..length], "LISTEN") => return Ok(()),
            Fault::LosesAnswerTo(text) if is_up && has(&up[..length], text) => {
                fault.send_replace(Fault::None);
                is_doomed = true;
            }
            _ => {}
        }
        match (is_up, is_doomed) {
            (true, _) => server.write_all(&up[..length]).await?,
            (false, true) => return Ok(()),
            (false, false) => client.write_all(&down[..length]).await?,
        }
    }
}
