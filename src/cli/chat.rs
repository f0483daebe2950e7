//! A conversation, a line at a time.

use std::io::{BufRead, IsTerminal, Read, stdin};

use greenroom::{Approval, Run, Thread};
use rustyline::DefaultEditor;
use rustyline::config::{Behavior, Config};
use rustyline::error::ReadlineError;

use super::MAX_INPUT_BYTES;
use super::args::Asking;
use super::exit::{Exit, Failure};
use super::session::Session;
use super::terminal::{self, note, notice};
use crate::text;

/// Ends with the code of its last turn if it was piped in, since nobody saw how that went.
pub(super) async fn chat(mut session: Session, asking: &Asking) -> Result<Exit, Failure> {
    let (mut keyboard, mut exit) = (Keyboard::new()?, Exit::Success);
    let is_typed = keyboard.0.is_some();
    if is_typed {
        note("Ctrl-C cancels a turn. Ctrl-D or /exit ends the chat.");
    }
    // Only the last run waits for background tasks, so that the talk can go on while they work.
    let thread = session.runtime.thread(session.thread.id());
    let (mut approvals, mut has_run) = (pending(&session).await?, false);
    loop {
        let run = match approvals.first() {
            Some(approval) => decide(&thread, &mut session, &mut keyboard, approval, asking).await?,
            None => {
                let line = session.interrupts.or(keyboard.line("> ")).await?;
                line.filter(|line| line != "/exit").map(|line| asking.ask(&thread, line).stream())
            }
        };
        let Some(run) = run else { break };
        let outcome = session.watch(run).await?;
        (exit, approvals, has_run) = (Exit::from(&outcome.status), outcome.approvals, true);
    }
    if has_run && session.runtime.actors().iter().any(|actor| actor.agent().is_some()) {
        note("Waiting for the background tasks. Ctrl-C leaves them to be resumed.");
        let tasks = async { Ok(session.thread.resume().await.map(|outcome| outcome.approvals).unwrap_or_default()) };
        approvals = session.interrupts.or(tasks).await?;
    }
    session.explain(&approvals);
    session.close().await?;
    Ok(match approvals.is_empty() {
        true if is_typed => Exit::Success,
        true => exit,
        false => Exit::Waiting,
    })
}

/// What an earlier process left undecided on the thread.
async fn pending(session: &Session) -> Result<Vec<Approval>, Failure> {
    let all = session.runtime.threads().approvals().await?.into_iter();
    Ok(all.filter(|pending| pending.thread == session.thread.id()).map(|pending| pending.approval).collect())
}

async fn decide(
    thread: &Thread,
    session: &mut Session,
    keyboard: &mut Keyboard,
    approval: &Approval,
    asking: &Asking,
) -> Result<Option<Run>, Failure> {
    notice(&format!("{} wants to call {} {}", approval.agent, approval.tool, terminal::json(&approval.arguments)));
    loop {
        note("Answer `yes`, `no` with a reason if you like, or `edit` with the new arguments as JSON.");
        let Some(line) = session.interrupts.or(keyboard.line("approve? ")).await? else { return Ok(None) };
        let (word, rest) = line.split_once([' ', ',']).unwrap_or((&line, ""));
        let decision = match (word.to_lowercase().as_str(), serde_json::from_str::<serde_json::Value>(rest)) {
            ("/exit", _) => return Ok(None),
            ("y" | "yes", _) if rest.is_empty() => thread.approve(&approval.id),
            ("n" | "no", _) => thread.reject(&approval.id, rest.trim()),
            ("e" | "edit", Ok(arguments)) => thread.approve(&approval.id).arguments(arguments),
            _ => continue,
        };
        return Ok(Some(asking.user.iter().fold(decision, greenroom::Decide::by).stream()));
    }
}

/// A line editor, or nothing if the input is piped in.
struct Keyboard(Option<DefaultEditor>);

impl Keyboard {
    fn new() -> Result<Self, Failure> {
        // The terminal itself, so that no prompt ends up in a redirected standard output.
        let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true).build();
        let editor = stdin().is_terminal().then(|| DefaultEditor::with_config(config));
        editor.transpose().map(Self).map_err(Failure::failed)
    }

    /// The next line that is not blank, or `None` at the end of the input.
    async fn line(&mut self, prompt: &'static str) -> Result<Option<String>, Failure> {
        let mut editor = self.0.take();
        let reading = tokio::task::spawn_blocking(move || {
            let mut lines = std::iter::from_fn(|| read_line(editor.as_mut(), prompt).transpose());
            (lines.find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty())), editor)
        });
        let line;
        (line, self.0) = reading.await.map_err(Failure::failed)?;
        let unreadable = |fault| Failure::usage(format!("cannot read the message: {fault}"));
        Ok(line.transpose().map_err(unreadable)?.map(|line| line.trim().to_owned()))
    }
}

fn read_line(editor: Option<&mut DefaultEditor>, prompt: &str) -> Result<Option<String>, String> {
    let Some(editor) = editor else {
        let mut line = Vec::new();
        stdin()
            .lock()
            .take(MAX_INPUT_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .map_err(|error| error.to_string())?;
        return (!line.is_empty()).then(|| text::read(line.as_slice(), MAX_INPUT_BYTES)).transpose();
    };
    match editor.readline(prompt) {
        Ok(line) => Ok(Some(line)),
        Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
        Err(ReadlineError::Eof) => Ok(None),
        Err(error) => Err(error.to_string()),
    }
}
