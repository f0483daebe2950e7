//! Commands in real bubblewrap, aimed only at what each test has made.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use greenroom::store::Sqlite;
use greenroom::toolkit::{Skills, SystemSandbox};
use greenroom::{Status, Threads};

use super::*;

const SECRET: &str = "classified";

async fn shell(files: &Files) -> Shell {
    Shell::new(files, SystemSandbox::find().await.unwrap())
}

async fn writable(place: &Place) -> Bench {
    Bench::new(vec![shell(&place.files().writable()).await.tool()]).await
}

#[test]
#[ignore = "needs bubblewrap, and root"]
fn the_same_holds_for_an_ordinary_user() {
    assert_eq!(fs::metadata("/proc/self").unwrap().uid(), 0, "needs root");

    let output = std::process::Command::new("/proc/self/exe")
        .args(["--ignored", "shell::confined::", "--skip", "ordinary_user"])
        .current_dir("/")
        .uid(65534)
        .gid(65534)
        .output()
        .unwrap();

    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}");
    assert_has(report, "nothing_outside_the_root_is_read_or_written ... ok");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_works_in_the_root_with_the_systems_programs() {
    let place = Place::new(&[("src/имя 名.txt", "b\na\n"), ("src/.env", SECRET)]);
    let bench = writable(&place).await;

    let sorted = bench
        .sh("sort src/*.txt > $TMPDIR/t && mv $TMPDIR/t src/t && ln src/t sorted && cat sorted")
        .await;
    let failed = bench
        .sh("echo out; echo err >&2; ls $TMPDIR/t 2>/dev/null; exit 3")
        .await;

    assert_eq!(sorted, "a\nb\n");
    assert_eq!(read(place.path("sorted")), "a\nb\n");
    let owner = |path| place.path(path).metadata().unwrap().uid();
    assert_eq!(owner("sorted"), owner("src"));
    assert_eq!(failed, "!out\nerr\n[Exit code 3.]");
    assert_eq!(bench.sh("kill -9 $$").await, "![Exit code 137.]");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn nothing_outside_the_root_is_read_or_written() {
    let place = Place::new(&[("../secret", SECRET)]);
    let outside = place.path("../secret");
    symlink(&outside, place.path("link")).unwrap();
    let bench = writable(&place).await;

    let by_process = format!("/proc/{}/root{}", std::process::id(), outside.display());
    for path in ["../secret", "link", outside.to_str().unwrap(), &by_process] {
        let result = bench
            .sh(&format!(
                "cat {path}; echo changed > {path}; echo > {path}.new"
            ))
            .await;
        assert!(!result.contains(SECRET), "{result}");
    }

    assert_eq!(read(outside), SECRET);
    assert!(!place.path("../secret.new").exists());
    let writable = "find / -xdev -writable -not -type l; find /usr/* /etc/* -maxdepth 0 -writable";
    assert_eq!(bench.sh(writable).await, "/tmp\n");
    let owns_a_device = "test -O /dev/null && grep ' /dev/null rw' /proc/self/mountinfo";
    assert_eq!(bench.sh(owns_a_device).await, "![Exit code 1.]");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_root_that_is_not_writable_is_not_changed() {
    let place = Place::new(&[("a", "kept")]);
    let bench = Bench::new(vec![shell(&place.files()).await.tool()]).await;

    let result = bench
        .sh("cat a; rm a; touch b; echo x > $TMPDIR/c && cat $TMPDIR/c")
        .await;

    assert!(
        result.starts_with("kept") && result.ends_with("x\n"),
        "{result}"
    );
    assert_has(result, "Read-only file system");
    assert_eq!(fs::read_dir(place.path("")).unwrap().count(), 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn no_hidden_file_or_store_is_read_changed_or_moved() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}", SECRET.repeat(9));
    let hidden = [
        (".env", SECRET),
        ("a/b/.ENV.local", SECRET),
        (".git/config", SECRET),
        ("a/settings.toml", SECRET),
        ("notes.txt", &key),
    ];
    let place = Place::new(&hidden);
    fs::hard_link(place.path(".env"), place.path("hard")).unwrap();
    symlink(".env", place.path("soft")).unwrap();
    let store = Sqlite::open(place.path("a/data.bin")).await.unwrap();
    let files = place
        .files()
        .writable()
        .protect([place.path("a/settings.toml")]);
    let bench = Bench::with(vec![shell(&files).await.tool()], |team| team.store(store)).await;
    let thread = bench.runtime.thread("t");
    let prompt = json!(["shell", {"command": format!("# {SECRET}")}]);
    thread.ask(prompt.to_string()).await.unwrap();

    for command in [
        "grep -Rac class . 2>&1 | grep -v ':0$'; grep -Rah class .; cat hard soft a/data*",
        "mv a c; mv a/b a/d; mv .git g; mv .env e; ln .env f; cp -r . $TMPDIR/x; grep -Rah class $TMPDIR/x",
        "for file in .env hard .git/config a/* a/b/.ENV.local notes.txt; do echo > $file; done; rm -rf * .[a-z]*",
    ] {
        let result = bench.sh(command).await;
        assert!(
            !result.contains(SECRET) && !result.contains("SQLite"),
            "{result}"
        );
    }

    for (path, text) in hidden {
        assert_eq!(read(place.path(path)), text);
    }
    bench.runtime.shutdown().await;
    let store = Sqlite::open(place.path("a/data.bin")).await.unwrap();
    let thread = Threads::new(store).read("t").await.unwrap();
    assert_has(thread.messages[0].text(), SECRET);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_cannot_leave_a_file_for_the_host_to_trust() {
    let place = Place::new(&[(".husky/pre-commit", "kept")]);
    let files = place.files().writable().protect([place.path(".env")]);
    let bench = Bench::new(vec![shell(&files).await.tool()]).await;

    let result = bench
        .sh("cat .husky/*; echo x > .husky/pre-commit; echo A=1 > .env")
        .await;

    assert!(result.starts_with("kept"), "{result}");
    assert_has(
        result,
        "`.env` is protected, so the change to it was set aside.",
    );
    assert!(!place.path(".env").exists());
    assert_eq!(read(place.path(".husky/pre-commit")), "kept");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_has_only_the_variables_that_it_is_given() {
    let place = Place::new(&[]);
    let shell = shell(&place.files()).await.env("CI", "a b\n'c'");
    let bench = Bench::new(vec![shell.tool()]).await;

    let names = bench
        .sh("cat /proc/*/environ 2>/dev/null | cut -zd= -f1 | sort -zu | xargs -0")
        .await;

    let expected = [
        "CI",
        "HOME",
        "LANG",
        "PATH",
        "PWD",
        "PYTHONUNBUFFERED",
        "SHLVL",
        "TERM",
        "TMPDIR",
        "_",
    ];
    let mut names = names.split_whitespace().peekable();
    assert!(names.peek().is_some() && names.all(|name| expected.contains(&name)));
    assert_eq!(bench.sh("printf %s \"$CI\"").await, "a b\n'c'");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_listener_is_reached_only_with_the_network_and_a_socket_in_the_root_never() {
    let place = Place::new(&[]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let _socket = UnixListener::bind(place.path("socket")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let connect = format!("echo > /dev/tcp/localhost/{port}");
    let shell = shell(&place.files()).await;
    let offline = Bench::new(vec![shell.tool()]).await;
    let online = Bench::new(vec![shell.network().tool()]).await;

    assert_has(offline.sh(&connect).await, "[Exit code 1.]");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(online.sh(&connect).await, "[No output.]");
    listener.accept().unwrap();
    assert_eq!(online.sh("test -S socket").await, "![Exit code 1.]");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_skills_script_runs_and_its_folder_is_only_read() {
    let place = Place::new(&[
        (
            "../skills/count/SKILL.md",
            "---\ndescription: Counts.\n---\nRun count.sh.",
        ),
        ("../skills/count/count.sh", "wc -l < \"$1\""),
        ("../skills/count/.env", SECRET),
        ("data", "1\n2\n"),
    ]);
    let skills = Skills::load([place.path("../skills")]).unwrap();
    let shell = shell(&place.files().writable()).await.skills(&skills);
    let bench = Bench::new(vec![shell.tool()]).await;
    let folder = place.path("../skills/count").display().to_string();

    let counted = bench.sh(&format!("sh {folder}/count.sh data")).await;
    let refused = bench.sh(&format!("cd {folder}; cat .env; touch new")).await;

    assert_eq!(counted, "2\n");
    assert_has(
        &bench.model.requests()[0].instructions,
        &format!("count in {folder}/"),
    );
    assert!(
        refused.contains("Read-only") && !refused.contains(SECRET),
        "{refused}"
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_that_runs_away_ends_as_one_error_with_all_its_processes() {
    let sandbox = SystemSandbox::find().await.unwrap();
    let sandbox = sandbox.processes(30).memory_bytes(200 << 20);
    for (command, seconds, expected) in [
        (
            "trap '' TERM; setsid sleep 600 & while :; do :; done",
            1,
            "It timed out after 1s",
        ),
        (
            "while :; do sleep 600 & done",
            60,
            "It had more than 30 processes",
        ),
        ("f() { f | f; }; f", 60, "It had more than 30 processes"),
        ("yes", 60, "It printed more than 67108864 bytes"),
        ("cat /dev/zero", 60, "It printed more than 67108864 bytes"),
        (
            "tail /dev/zero",
            60,
            "It used more than 209715200 bytes of memory",
        ),
        ("cat", 60, "Bad file descriptor"),
        ("cat /dev/tty", 60, "Exit code 1."),
        (
            "(setsid sleep 600 >/dev/null 2>&1 &)",
            60,
            "it left processes running",
        ),
    ] {
        let place = Place::new(&[]);
        let shell = Shell::new(&place.files().writable(), sandbox.clone());
        let tool = shell.timeout(Duration::from_secs(seconds)).tool();
        let limits = Limits::default().result_bytes(2000);
        let bench = Bench::with(vec![tool], |team| team.limits(limits)).await;

        let result = bench.sh(&format!("{HOLD_LOCK} {command}")).await;

        assert!(
            result.starts_with('!') && result.contains(expected),
            "{command}: {result}"
        );
        place.assert_processes_end().await;
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_cancel_ends_all_processes() {
    let place = Place::new(&[]);
    let bench = writable(&place).await;
    let command = format!("{HOLD_LOCK} setsid sleep 600 & sleep 600");
    let run = bench.ask("shell", json!({"command": command})).stream();
    eventually(async || place.path("locked").exists()).await;

    run.thread().cancel().await.unwrap();

    assert_eq!(run.await.unwrap().status, Status::Cancelled);
    place.assert_processes_end().await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_failure_that_the_sandbox_has_caused_is_explained() {
    let place = Place::new(&[
        (".git/HEAD", ""),
        ("a/.npmrc", ""),
        ("certifi/cacert.pem", "public"),
    ]);
    let bench = writable(&place).await;

    for (command, expected) in [
        ("cat certifi/cacert.pem", "public"),
        (
            "cat a/.npmrc",
            "[These are protected, and cannot be read or changed: ",
        ),
        (
            "git status",
            "[`.git` is protected, so git does not work here.]",
        ),
        (
            "no-such-program",
            "unless the shell is set up to `read` that folder.]",
        ),
    ] {
        assert_has(bench.sh(command).await, expected);
    }
}
