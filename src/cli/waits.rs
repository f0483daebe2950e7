//! The commands that list waits and end them.

use std::time::SystemTime;

use greenroom::{Decide, PendingApproval, PendingWait, Thread, WaitKind};
use serde::Serialize;
use serde_json::{Value, json};

use super::args::{SignalArgs, WaitingThread};
use super::exit::{Exit, Failure};
use super::session::Session;
use super::terminal::{self, brief, note};
use super::threads::{StoreArgs, age, ago, or_dash, timestamp};

const QUESTION_COLUMNS: usize = 200;

pub(super) async fn list(args: &StoreArgs) -> Result<Exit, Failure> {
    let row = |PendingWait {
                   wait,
                   thread,
                   user,
                   since,
                   ..
               }: &PendingWait| {
        [
            wait.id.clone(),
            thread.clone(),
            or_dash(user),
            ago(*since),
            or_dash(&wait.due.map(timestamp)),
            wait.path.join("/"),
            wait.kind.as_str().into(),
            subject(&wait.kind),
        ]
    };
    let object = |pending: &PendingWait| {
        let mut object = with_place(&pending.wait, &pending.thread, &pending.user, pending.since);
        object["run"] = json!(pending.run);
        object
    };
    let header = ["ID", "THREAD", "USER", "AGE", "DUE", "AGENT", "KIND", "FOR"];
    args.print(&args.open().await?.waits().await?, header, row, object)
}

pub(super) async fn approvals(args: &StoreArgs) -> Result<Exit, Failure> {
    let row = |pending: &PendingApproval| {
        let approval = &pending.approval;
        [
            approval.id.clone(),
            pending.thread.clone(),
            or_dash(&pending.user),
            ago(pending.since),
            approval.path.join("/"),
            approval.tool.clone(),
            terminal::json(&approval.arguments),
        ]
    };
    let object = |pending: &PendingApproval| {
        with_place(
            &pending.approval,
            &pending.thread,
            &pending.user,
            pending.since,
        )
    };
    let header = ["ID", "THREAD", "USER", "AGE", "AGENT", "TOOL", "ARGUMENTS"];
    args.print(&args.open().await?.approvals().await?, header, row, object)
}

fn with_place(
    wait: &impl Serialize,
    thread: &str,
    user: &Option<String>,
    since: SystemTime,
) -> Value {
    let mut object = json!(wait);
    object["thread"] = json!(thread);
    object["user"] = json!(user);
    object["since"] = json!(timestamp(since));
    object["age_seconds"] = json!(age(since).as_secs());
    object
}

fn subject(kind: &WaitKind) -> String {
    match kind {
        WaitKind::Approval {
            tool, arguments, ..
        }
        | WaitKind::Tool {
            tool, arguments, ..
        } => {
            format!("{tool} {}", terminal::json(arguments))
        }
        WaitKind::Question {
            question, choices, ..
        } if choices.is_empty() => brief(question, QUESTION_COLUMNS),
        WaitKind::Question {
            question, choices, ..
        } => {
            format!(
                "{} {}",
                brief(question, QUESTION_COLUMNS),
                terminal::json(choices)
            )
        }
        WaitKind::Signal { name, .. } => name.clone(),
        _ => "-".into(),
    }
}

/// Sends a decision or an answer. Whoever can open the store can do anything to it, and so counts
/// as an operator.
pub(super) async fn decide(
    place: WaitingThread,
    decide: impl FnOnce(&Thread) -> Decide,
) -> Result<Exit, Failure> {
    let WaitingThread { team, thread, user } = place;
    team.store.require_existing()?;
    let session = Session::reopen(team, &thread).await?;
    let run = decide(&session.thread).by_operator(user).stream();
    session.finish(run).await
}

pub(super) async fn signal(args: SignalArgs) -> Result<Exit, Failure> {
    let WaitingThread { team, thread, user } = args.place;
    let mut session = Session::reopen(team, &thread).await?;
    let mut signal = session
        .thread
        .signal(args.name, args.value)
        .by_operator(user);
    if let Some(key) = args.key {
        signal = signal.key(key);
    }
    if let Some(run) = session.interrupts.or(async { Ok(signal.await?) }).await? {
        return session.finish(run).await;
    }
    note("The signal is kept until something waits for it, unless it repeats one with its key.");
    session.close().await?;
    Ok(Exit::Success)
}
