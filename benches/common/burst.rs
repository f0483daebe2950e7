//! Many runs at once through `greenroom serve`, started with a low limit on open files. None may
//! fail.

#[path = "../../tests/common/server.rs"]
mod model;
#[path = "../../src/cli/open_files.rs"]
#[allow(dead_code, reason = "the program has more use for it")]
mod open_files;

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

const TOKEN: &str = "the token of this benchmark";
const ANSWER: &str = "The evidence points one way.";

/// Which limit on open files is low.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limit {
    /// The program can raise it. No model call is answered until all runs are accepted, each on its
    /// own connection.
    Soft,
    /// The program cannot raise it, so clients must wait their turn.
    Hard,
}

/// Gives the time until the last answer.
pub(crate) async fn burst(runs: usize, limit: Limit, files: usize, folder: &Path) -> Duration {
    // This process holds the other end of every connection.
    open_files::raise_limit();
    let accepted = watch::Sender::new(0);
    let counter = accepted.clone();
    let model = model::Server::start(move |_, _| {
        let mut accepted = counter.subscribe();
        async move {
            accepted
                .wait_for(|accepted| limit == Limit::Hard || *accepted == runs)
                .await
                .unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
            model::says(ANSWER)
        }
    })
    .await;
    let (_program, url) = serve(limit, files, folder, &model.url).await;

    let client = reqwest::Client::builder()
        .no_proxy()
        .timeout(Duration::from_mins(10))
        .build()
        .unwrap();
    let run = async |number: usize| {
        let request = client
            .post(format!("{url}/v1/threads/{number}/runs"))
            .bearer_auth(TOKEN)
            .header("content-type", "application/json")
            .header("accept", "text/event-stream")
            .body(r#"{"prompt": "Go."}"#);
        let response = request.send().await;
        accepted.send_modify(|accepted| *accepted += 1);
        let events = async { response?.text().await }
            .await
            .map_err(|error| format!("{error:?}"))?;
        let last = events
            .lines()
            .rfind(|line| line.starts_with("data: "))
            .unwrap_or_default();
        let is_answered = ["run_finished", "answered", ANSWER]
            .iter()
            .all(|part| last.contains(part));
        if is_answered { Ok(()) } else { Err(events) }
    };
    let start = Instant::now();
    let failures: Vec<_> = join_all((0..runs).map(run))
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect();
    assert!(
        failures.is_empty(),
        "{} of {runs} runs failed; the first: {}",
        failures.len(),
        failures[0]
    );
    assert_eq!(model.received().len(), runs);
    start.elapsed()
}

/// Starts the program with its default settings, and gives its address.
async fn serve(limit: Limit, files: usize, folder: &Path, model: &str) -> (Child, String) {
    std::fs::write(
        folder.join("team.toml"),
        "model = 'openai:mock'\n[agents.a]",
    )
    .unwrap();
    let flags = if limit == Limit::Soft { "-Sn" } else { "-n" };
    let script =
        format!(r#"ulimit {flags} {files} && exec "$0" serve team.toml --listen 127.0.0.1:0"#);
    let mut program = Command::new("/bin/sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_greenroom")])
        .current_dir(folder)
        .env_clear()
        .envs([
            ("OPENAI_BASE_URL", model),
            ("OPENAI_API_KEY", "none"),
            ("GREENROOM_TOKEN", TOKEN),
        ])
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(program.stderr.take().unwrap()).lines();
    let mut last = String::new();
    while let Some(line) = lines.next_line().await.unwrap() {
        if let Some(url) = line.strip_prefix("listening on ") {
            tokio::spawn(
                async move { tokio::io::copy(lines.get_mut(), &mut tokio::io::sink()).await },
            );
            return (program, url.to_owned());
        }
        last = line;
    }
    panic!("the program did not listen: {last}");
}
