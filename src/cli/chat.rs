//! A conversation, a line at a time.

use std::pin::pin;

use greenroom::{Decide, Event, EventKind, Events, Thread, Wait, WaitKind};

use super::args::AskArgs;
use super::exit::{Exit, Failure};
use super::keyboard::{Input, Keyboard};
use super::lines;
use super::session::Session;
use super::terminal::{self, note, notice};

const HELP: &str =
    "Ctrl-C cancels a turn. /clear begins a new thread. Ctrl-D or /exit ends the chat.";

/// What a line asks for.
enum Request<'a> {
    Exit,
    Help,
    Clear,
    Cancel,
    Blank,
    UnknownCommand(&'a str),
    Text(&'a str),
}

impl<'a> Request<'a> {
    fn parse(line: &'a str) -> Self {
        if line.is_empty() {
            return Self::Blank;
        }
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
    let is_typed = keyboard.is_typed();
    let mut events = session.thread.events(0);
    if is_typed {
        note(HELP);
    }
    loop {
        // This handle's runs do not wait for background tasks, so the chat goes on while they work.
        let thread = session.runtime.thread(session.thread.id());
        let (input, wait) = read(&mut session, &mut keyboard, &mut events).await?;
        let request = match &input {
            Input::Line(line) => Request::parse(line),
            Input::Interrupt => Request::Cancel,
            Input::End => Request::Exit,
        };
        let run = match (request, wait) {
            (Request::Exit, _) => break,
            (Request::Blank, _) => continue,
            (Request::Help, _) => {
                notice(HELP);
                continue;
            }
            (Request::Clear, _) => {
                leave_thread(&mut session, last_run.take()).await?;
                session.thread = session.runtime.new_thread().until_idle();
                events = session.thread.events(0);
                note(&format!("thread: {}", session.thread.id()));
                continue;
            }
            (Request::Cancel, _) => {
                if !thread.waits().await?.is_empty() {
                    thread.cancel().await?;
                    notice("cancelled");
                }
                continue;
            }
            (Request::UnknownCommand(line), _) => {
                notice(&format!(
                    "Not sent: `{}` is none of /clear, /cancel, /help and /exit. To send it, \
                     begin with \\/.",
                    terminal::brief(line, 40)
                ));
                continue;
            }
            (Request::Text(text), Some(wait)) => match decide(&thread, &wait, text) {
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
        let mut others = outcome.waits;
        others.retain(|wait| !is_for_user(wait));
        session.explain(&others);
        if !outcome.run.is_empty() {
            last_run = Some(outcome.run);
        }
    }
    let waits = leave_thread(&mut session, last_run).await?;
    session.close().await?;
    if !waits.is_empty() {
        return Ok(Exit::Waiting);
    }
    Ok(if is_typed { Exit::Success } else { exit })
}

/// Reads a line, and meanwhile shows what the thread does by itself. Also gives the question or the
/// approval that the line is for.
async fn read(
    session: &mut Session,
    keyboard: &mut Keyboard,
    events: &mut Events,
) -> Result<(Input, Option<Wait>), Failure> {
    let wait = next_for_user(&session.thread).await?;
    let is_typed = keyboard.is_typed();
    if let Some(wait) = &wait {
        ask(wait);
        keyboard.discard_input();
    }
    let mut line = pin!(keyboard.line(match &wait {
        Some(wait) if wait.approval().is_some() => "approve? ",
        Some(_) => "answer: ",
        None => "> ",
    }));
    let mut is_outdated = false;
    let input = loop {
        let event = tokio::select! {
            biased;
            input = session.interrupts.or(&mut line) => break input?,
            Some(Ok(event)) = events.next() => event,
        };
        session.watch_if_missed(&event).await?;
        if is_typed && !is_outdated && session.is_recent(&event) && changes_waits(&event) {
            is_outdated = next_for_user(&session.thread).await? != wait;
            if is_outdated {
                notice("\nWhat the thread waits for has changed. Press Enter to see it.");
            }
        }
    };
    // A line that was typed for one wait must not decide another.
    if let Input::Line(line) = &input
        && is_outdated
        && matches!(Request::parse(line), Request::Text(_))
    {
        notice("Not sent. The up arrow brings it back.");
        return Ok((Input::Line(String::new()), None));
    }
    Ok((input, wait))
}

fn changes_waits(event: &Event) -> bool {
    use EventKind::{ApprovalDecided, ApprovalRequested, WaitEnded, WaitStarted};
    matches!(
        event.kind,
        ApprovalRequested { .. } | ApprovalDecided { .. } | WaitStarted { .. } | WaitEnded { .. }
    )
}

/// The oldest wait that the user can end. A reserved approval is for `greenroom approve`.
async fn next_for_user(thread: &Thread) -> Result<Option<Wait>, Failure> {
    let mut waits = thread.waits().await?.into_iter();
    Ok(waits.find(is_for_user))
}

fn is_for_user(wait: &Wait) -> bool {
    wait.needs_person() && !matches!(wait.kind, WaitKind::Approval { reserved: true, .. })
}

fn ask(wait: &Wait) {
    if let Some(approval) = wait.approval() {
        let arguments = lines::arguments(&approval.arguments);
        notice(&format!(
            "{} wants to call {} {arguments}",
            approval.agent, approval.tool
        ));
        note(
            "Answer `yes`, `no` with a reason if you like, or `edit` with the new arguments as JSON.",
        );
    } else if let Some(question) = lines::question(wait) {
        notice(&question);
    }
}

/// Waits for the thread's background tasks, and then explains and gives the waits that are left.
async fn leave_thread(
    session: &mut Session,
    last_run: Option<String>,
) -> Result<Vec<Wait>, Failure> {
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
    session.watch_task_turns(None).await?;
    let waits = session.thread.waits().await?;
    session.explain(&waits);
    Ok(waits)
}

fn decide(thread: &Thread, wait: &Wait, line: &str) -> Result<Decide, String> {
    let id = &wait.id;
    if wait.approval().is_none() {
        return Ok(thread.answer(id, line));
    }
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
