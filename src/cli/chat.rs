//! A conversation, a line at a time.

use std::io::{BufRead, IsTerminal, Read, stdin};

use greenroom::{Approval, Decide, Thread};
use rustyline::DefaultEditor;
use rustyline::config::{Behavior, Config};
use rustyline::error::ReadlineError;

use super::MAX_INPUT_BYTES;
use super::args::AskArgs;
use super::exit::{Exit, Failure};
use super::session::Session;
use super::terminal::{self, note, notice};
use crate::text;

const HELP: &str =
    "Ctrl-C cancels a turn. /clear begins a new thread. Ctrl-D or /exit ends the chat.";

/// What a line asks for.
enum Request<'a> {
    Exit,
    Help,
    Clear,
    Cancel,
    UnknownCommand(&'a str),
    Text(&'a str),
}

impl<'a> Request<'a> {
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
pub(super) async fn chat(mut session: Session, ask_args: &AskArgs) -> Result<Exit, Failure> {
    let mut keyboard = Keyboard::new()?;
    let mut exit = Exit::Success;
    let mut last_run = None;
    let is_typed = keyboard.0.is_some();
    if is_typed {
        note(HELP);
    }
    loop {
        // This handle's runs do not wait for background tasks, so the chat goes on while they work.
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
        let input = session.interrupts.or(line).await?;
        let request = match &input {
            Input::Line(line) => Request::parse(line),
            Input::Interrupt => Request::Cancel,
            Input::End => Request::Exit,
        };
        let run = match (request, approval) {
            (Request::Exit, _) => break,
            (Request::Help, _) => {
                notice(HELP);
                continue;
            }
            (Request::Clear, _) => {
                leave_thread(&mut session, last_run.take()).await?;
                session.thread = session.runtime.new_thread().until_idle();
                note(&format!("thread: {}", session.thread.id()));
                continue;
            }
            (Request::Cancel, Some(_)) => {
                thread.cancel().await?;
                notice("cancelled");
                continue;
            }
            (Request::Cancel, None) => continue,
            (Request::UnknownCommand(line), _) => {
                notice(&format!(
                    "Not sent: `{}` is none of /clear, /cancel, /help and /exit. To send it, \
                     begin with \\/.",
                    terminal::brief(line, 40)
                ));
                continue;
            }
            (Request::Text(text), Some(approval)) => match decide(&thread, &approval, text) {
                Ok(mut decision) => {
                    if let Some(user) = &ask_args.user {
                        decision = decision.by(user);
                    }
                    decision.stream()
                }
                Err(problem) => {
                    notice(&problem);
                    continue;
                }
            },
            (Request::Text(text), None) => ask_args.ask(&thread, text.to_owned()).stream(),
        };
        let outcome = session.watch(run).await?;
        exit = Exit::from(&outcome.status);
        if !outcome.run.is_empty() {
            last_run = Some(outcome.run);
        }
    }
    let approvals = leave_thread(&mut session, last_run).await?;
    session.close().await?;
    if !approvals.is_empty() {
        return Ok(Exit::Waiting);
    }
    Ok(if is_typed { Exit::Success } else { exit })
}

/// Waits for the thread's background tasks, and then explains and gives the approvals that are
/// left.
async fn leave_thread(
    session: &mut Session,
    last_run: Option<String>,
) -> Result<Vec<Approval>, Failure> {
    let actors = session.runtime.actors();
    if let Some(run) = last_run
        && actors.iter().any(|actor| actor.agent().is_some())
    {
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

/// What reading at a prompt gave.
enum Input {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    End,
}

/// A line editor, or nothing if the input is piped in.
struct Keyboard(Option<DefaultEditor>);

impl Keyboard {
    fn new() -> Result<Self, Failure> {
        // Write to the terminal itself, so that no prompt ends up in a redirected standard output.
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .auto_add_history(true)
            .build();
        if !stdin().is_terminal() {
            return Ok(Self(None));
        }
        let editor = DefaultEditor::with_config(config).map_err(Failure::failed)?;
        Ok(Self(Some(editor)))
    }

    /// What was typed before a question was shown is no answer to it.
    fn discard_input(&self) {
        #[cfg(unix)]
        if self.0.is_some() {
            rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush).ok();
        }
    }

    /// Skips blank lines, and trims the one that it returns.
    async fn line(&mut self, prompt: &'static str) -> Result<Input, Failure> {
        let mut editor = self.0.take();
        let reading = tokio::task::spawn_blocking(move || {
            loop {
                match read_line(editor.as_mut(), prompt) {
                    Ok(Input::Line(line)) if line.is_empty() => {}
                    input => return (input, editor),
                }
            }
        });
        let (input, editor) = reading.await.map_err(Failure::failed)?;
        self.0 = editor;
        input.map_err(|error| Failure::usage(format!("cannot read the message: {error}")))
    }
}

fn read_line(editor: Option<&mut DefaultEditor>, prompt: &str) -> Result<Input, String> {
    let Some(editor) = editor else {
        return read_piped_line();
    };
    match editor.readline(prompt) {
        Ok(line) => Ok(Input::Line(line.trim().to_owned())),
        Err(ReadlineError::Interrupted) => Ok(Input::Interrupt),
        Err(ReadlineError::Eof) => Ok(Input::End),
        Err(error) => Err(error.to_string()),
    }
}

fn read_piped_line() -> Result<Input, String> {
    let mut bytes = Vec::new();
    stdin()
        .lock()
        .take(MAX_INPUT_BYTES as u64 + 1)
        .read_until(b'\n', &mut bytes)
        .map_err(|error| error.to_string())?;
    if bytes.is_empty() {
        return Ok(Input::End);
    }
    let line = text::read(bytes.as_slice(), MAX_INPUT_BYTES)?;
    Ok(Input::Line(line.trim().to_owned()))
}
