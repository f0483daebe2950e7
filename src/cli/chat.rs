//! A conversation, a line at a time.

use std::io::{BufRead, IsTerminal, Read, stdin};

use greenroom::{Approval, Decide, Thread};
use rustyline::DefaultEditor;
use rustyline::config::{Behavior, Config};
use rustyline::error::ReadlineError;

use super::MAX_INPUT_BYTES;
use super::args::Asking;
use super::exit::{Exit, Failure};
use super::session::Session;
use super::terminal::{self, note, notice};
use crate::text;

const HELP: &str =
    "Ctrl-C cancels a turn. /clear begins a new thread. Ctrl-D or /exit ends the chat.";

/// What a line asks for.
enum Line<'a> {
    Exit,
    Help,
    Clear,
    Cancel,
    UnknownCommand(&'a str),
    Text(&'a str),
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Self {
        if line.starts_with("\\/") {
            return Self::Text(&line[1..]);
        }
        let word = line.split_whitespace().next().unwrap_or_default();
        // Chinese and Japanese keyboards give the wide slash. A second slash makes the word a path
        // or a comment.
        let Some(name) = word
            .strip_prefix(['/', '／'])
            .filter(|name| !name.contains('/'))
        else {
            return Self::Text(line);
        };
        match name.to_lowercase().as_str() {
            _ if word != line => Self::UnknownCommand(line),
            "exit" | "quit" => Self::Exit,
            "help" => Self::Help,
            "clear" => Self::Clear,
            "cancel" => Self::Cancel,
            _ => Self::UnknownCommand(line),
        }
    }
}

/// Ends with the code of its last turn if it was piped in, since nobody saw how that went.
pub(super) async fn chat(mut session: Session, asking: &Asking) -> Result<Exit, Failure> {
    let mut keyboard = Keyboard::new()?;
    let mut exit = Exit::Success;
    let mut last_run = None;
    let is_typed = keyboard.0.is_some();
    if is_typed {
        note(HELP);
    }
    loop {
        // Its runs do not wait for background tasks, so that the talk can go on while they work.
        let thread = session.runtime.thread(session.thread.id());
        let approval = thread.approvals().await?.into_iter().next();
        let line = match &approval {
            Some(approval) => {
                notice(&format!(
                    "{} wants to call {} {}",
                    approval.agent,
                    approval.tool,
                    terminal::json(&approval.arguments)
                ));
                note(
                    "Answer `yes`, `no` with a reason if you like, or `edit` with the new \
                     arguments as JSON.",
                );
                keyboard.discard_input();
                keyboard.line("approve? ")
            }
            None => keyboard.line("> "),
        };
        let Some(line) = session.interrupts.or(line).await? else {
            break;
        };
        let run = match (Line::parse(&line), approval) {
            (Line::Exit, _) => break,
            (Line::Help, _) => Err(HELP.to_owned()),
            (Line::Clear, _) => {
                leave_thread(&mut session, last_run.take()).await?;
                session.thread = session.runtime.new_thread().until_idle();
                note(&format!("thread: {}", session.thread.id()));
                continue;
            }
            (Line::Cancel, Some(_)) => {
                Err(thread.cancel().await.map(|()| "cancelled".to_owned())?)
            }
            (Line::Cancel, None) => continue,
            (Line::UnknownCommand(line), _) => Err(format!(
                "Not sent: `{}` is none of /clear, /cancel, /help and /exit. To send it, begin \
                 with \\/.",
                terminal::brief(line, 40)
            )),
            (Line::Text(text), Some(approval)) => decide(&thread, &approval, text)
                .map(|decision| asking.user.iter().fold(decision, Decide::by).stream()),
            (Line::Text(text), None) => Ok(asking.ask(&thread, text.to_owned()).stream()),
        };
        match run {
            Ok(run) => {
                let outcome = session.watch(run).await?;
                exit = Exit::from(&outcome.status);
                last_run = Some(outcome.run).filter(|run| !run.is_empty()).or(last_run);
            }
            Err(remark) => notice(&remark),
        }
    }
    let approvals = leave_thread(&mut session, last_run).await?;
    session.close().await?;
    Ok(match approvals.is_empty() {
        true if is_typed => Exit::Success,
        true => exit,
        false => Exit::Waiting,
    })
}

/// Waits for the thread's background tasks, and then explains and gives the approvals that are
/// left.
async fn leave_thread(
    session: &mut Session,
    last_run: Option<String>,
) -> Result<Vec<Approval>, Failure> {
    if let Some(run) = last_run.filter(|_| {
        session
            .runtime
            .actors()
            .iter()
            .any(|actor| actor.agent().is_some())
    }) {
        note("Waiting for the background tasks. After Ctrl-C they can be carried on:");
        session.suggest("resume", "");
        let tasks = session.thread.attach(&run);
        session
            .interrupts
            .or(async { Ok(tasks.await.ok()) })
            .await?;
    }
    let approvals = session.thread.approvals().await?;
    session.explain(&approvals);
    Ok(approvals)
}

fn decide(thread: &Thread, Approval { id, .. }: &Approval, line: &str) -> Result<Decide, String> {
    let (word, rest) = line.split_once([' ', ',']).unwrap_or((line, ""));
    match word.to_lowercase().as_str() {
        "y" | "yes" if rest.is_empty() => Ok(thread.approve(id)),
        "n" | "no" => Ok(thread.reject(id, rest.trim())),
        "e" | "edit" => match serde_json::from_str::<serde_json::Value>(rest) {
            Ok(arguments) => Ok(thread.approve(id).arguments(arguments)),
            Err(error) => Err(format!("The arguments are not JSON: {error}")),
        },
        _ => Err("That is no answer to the question.".into()),
    }
}

/// What Ctrl-C at a prompt stands for.
const CANCEL: &str = "/cancel";

/// A line editor, or nothing if the input is piped in.
struct Keyboard(Option<DefaultEditor>);

impl Keyboard {
    fn new() -> Result<Self, Failure> {
        // The terminal itself, so that no prompt ends up in a redirected standard output.
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .auto_add_history(true)
            .build();
        let editor = stdin()
            .is_terminal()
            .then(|| DefaultEditor::with_config(config));
        editor.transpose().map(Self).map_err(Failure::failed)
    }

    /// What was typed before a question was shown is no answer to it.
    fn discard_input(&self) {
        #[cfg(unix)]
        if self.0.is_some() {
            rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush).ok();
        }
    }

    /// The next line that is not blank, or `None` at the end of the input.
    async fn line(&mut self, prompt: &'static str) -> Result<Option<String>, Failure> {
        let mut editor = self.0.take();
        let reading = tokio::task::spawn_blocking(move || {
            let mut lines = std::iter::from_fn(|| read_line(editor.as_mut(), prompt).transpose());
            (
                lines.find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty())),
                editor,
            )
        });
        let line;
        (line, self.0) = reading.await.map_err(Failure::failed)?;
        let unreadable = |fault| Failure::usage(format!("cannot read the message: {fault}"));
        Ok(line
            .transpose()
            .map_err(unreadable)?
            .map(|line| line.trim().to_owned()))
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
        return (!line.is_empty())
            .then(|| text::read(line.as_slice(), MAX_INPUT_BYTES))
            .transpose();
    };
    match editor.readline(prompt) {
        Ok(line) => Ok(Some(line)),
        Err(ReadlineError::Interrupted) => Ok(Some(CANCEL.into())),
        Err(ReadlineError::Eof) => Ok(None),
        Err(error) => Err(error.to_string()),
    }
}
