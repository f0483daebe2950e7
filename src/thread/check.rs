//! The checks that a command must pass, which are the same on every node.

use std::sync::Arc;

use serde_json::Value;

use super::io::Reply;
use super::rules::Rules;
use super::tree::WaitEntry;
use super::view::ThreadView;
use crate::Error;
use crate::id::{InvocationId, RunId, WaitId};
use crate::turn::{Resolution, RunParams, Subject, TurnRequest, Verdict};
use crate::util::{excerpt, list, time_of, timestamp};

/// Refuses a message from another user than the thread's. One that names no user is the host's own.
pub(super) fn user(
    rules: &dyn Rules,
    thread_user: Option<&Arc<str>>,
    turn: &TurnRequest,
) -> Result<(), Error> {
    match (thread_user, &turn.params.user) {
        (Some(user), Some(asker)) if turn.own_only && user != asker => {
            Err(Error::Forbidden(format!(
                "thread `{}` is another user's; choose another, or ask to share or reassign it",
                rules.thread()
            )))
        }
        _ => Ok(()),
    }
}

/// Refuses a turn that would take the place of a run which waits for an operator.
pub(super) fn operator(view: &ThreadView, rules: &dyn Rules) -> Result<(), Error> {
    if view
        .reserved_waits()
        .any(|wait| !wait.opened.is_due(rules.now()))
    {
        let why =
            "an operator has yet to decide on this thread's last run; the message was not taken";
        return Err(Error::Input(why.into()));
    }
    Ok(())
}

/// Refuses a message to an agent while too many are unread.
pub(super) fn room_for_message(view: &ThreadView, rules: &dyn Rules) -> Result<(), Error> {
    let limit = rules.limits().messages;
    let unread = view
        .inbox()
        .messages
        .values()
        .filter(|message| !message.is_result);
    if unread.count() >= limit {
        return Err(Error::Input(format!(
            "the thread is at its limit of {limit} unread messages"
        )));
    }
    Ok(())
}

/// Refuses a signal that no wait takes while too many are kept.
pub(super) fn room_for_signal(view: &ThreadView, rules: &dyn Rules) -> Result<(), Error> {
    let limit = rules.limits().signals;
    if view.free_signals().len() >= limit {
        return Err(Error::Conflict(format!(
            "thread `{}` is at its limit of {limit} signals that nothing waits for; this one was \
             not taken",
            rules.thread()
        )));
    }
    Ok(())
}

/// Refuses an answer or a signal from anyone but the `users` of the thread and its run, an operator
/// or the host itself.
pub(super) fn sender(
    rules: &dyn Rules,
    users: &[Arc<str>],
    by: Option<&str>,
    is_operator: bool,
) -> Result<(), Error> {
    let is_stranger = |by: &str| !users.is_empty() && users.iter().all(|user| **user != *by);
    if !is_operator && by.is_some_and(is_stranger) {
        return Err(Error::Forbidden(format!(
            "only the user of thread `{}` or an operator may answer or signal there",
            rules.thread()
        )));
    }
    Ok(())
}

/// The wait with this id, if it is pending and can take `resolution`.
pub(super) fn resolvable<'a>(
    view: &'a ThreadView,
    rules: &dyn Rules,
    id: &WaitId,
    resolution: &Resolution,
) -> Result<&'a WaitEntry, Reply> {
    let wait = view
        .pending_wait(id)
        .ok_or_else(|| not_pending(view, rules, id, resolution))?;
    let refuse = |why: String| Err(Error::Input(format!("the wait `{id}` {why}")).into());
    match (&wait.opened.subject, &resolution.verdict) {
        (Subject::Approval { .. }, Verdict::Answered { .. }) => {
            return refuse("is an approval, which is approved or rejected".into());
        }
        (
            Subject::Approval {
                reserved: true,
                tool,
                ..
            },
            _,
        ) if !resolution.operator => {
            let why = format!("only an operator may decide on this call of `{tool}`");
            return Err(Error::Forbidden(why).into());
        }
        (Subject::Approval { .. }, _) => {}
        (Subject::Timer {}, _) => return refuse("is a timer, which can only be cancelled".into()),
        (_, Verdict::Approved | Verdict::Edited { .. }) => {
            let kind = wait.opened.to_wait().kind.as_str();
            return refuse(format!(
                "is no approval but a {kind}, which takes an answer"
            ));
        }
        _ => {
            let run_user = params_of(view, wait).user;
            let users: Vec<_> = view.user().cloned().into_iter().chain(run_user).collect();
            sender(rules, &users, resolution.by.as_deref(), resolution.operator)?;
        }
    }
    if let Some(due) = wait.opened.due.filter(|due| *due <= resolution.at) {
        let why = format!("the wait `{id}` expired at {}", timestamp(time_of(due)));
        return Err(Error::Conflict(why).into());
    }
    Ok(wait)
}

fn not_pending(view: &ThreadView, rules: &dyn Rules, id: &WaitId, sent: &Resolution) -> Reply {
    let pending = view.pending_waits();
    let what = match sent.verdict {
        Verdict::Answered { .. } => "wait",
        _ if id.is_approval() => "approval",
        _ => "wait",
    };
    let why = format!(
        "thread `{}` has no pending {what} `{}`; pending: {}",
        rules.thread(),
        excerpt(id.as_str(), 200),
        list(pending.iter().map(|wait| wait.opened.id.as_str()))
    );
    Reply::NotPending(id.clone(), why)
}

/// Gives `value` in the form that `wait` takes.
pub(super) fn answer(rules: &dyn Rules, wait: &WaitEntry, value: Value) -> Result<Value, Error> {
    let shown = rules.revealed(wait.opened.to_wait());
    super::answer::check(&shown.kind, value).map_err(|fault| {
        Error::Input(match &wait.opened.subject {
            Subject::Signal { name, .. } => {
                format!("the value of the signal `{name}` is wrong: {fault}")
            }
            _ => format!("the answer to `{}` is wrong: {fault}", shown.id),
        })
    })
}

/// Those of the run that `wait` belongs to.
pub(super) fn params_of(view: &ThreadView, wait: &WaitEntry) -> RunParams {
    let ledger = view.runs().ledger(&wait.run());
    ledger.map(|it| it.params.clone()).unwrap_or_default()
}

pub(super) fn no_thread(rules: &dyn Rules) -> Error {
    Error::NotFound(format!("there is no thread `{}`", rules.thread()))
}

pub(super) fn busy(rules: &dyn Rules) -> Error {
    Error::Busy {
        thread: rules.thread().into(),
    }
}

pub(super) fn no_such_run(rules: &dyn Rules, run: Option<&RunId>) -> Error {
    let thread = rules.thread();
    Error::NotFound(match run {
        Some(run) => format!(
            "thread `{thread}` has no run `{}`",
            excerpt(run.as_str(), 100)
        ),
        None => format!("thread `{thread}` has no run to resume"),
    })
}

pub(super) fn no_such_call(rules: &dyn Rules, call: &InvocationId) -> Error {
    Error::NotFound(format!(
        "nothing that is open in thread `{}` has the id `{}`",
        rules.thread(),
        excerpt(call.as_str(), 200)
    ))
}

/// The refusal of a steering message that nobody would read.
pub(super) fn no_reader(rules: &dyn Rules, to: Option<&InvocationId>) -> Error {
    let thread = rules.thread();
    match to {
        Some(_) => Error::NotFound(format!(
            "no such agent is at work in thread `{thread}`; name it by its invocation"
        )),
        None => Error::Input(format!(
            "no agent is at work in thread `{thread}`; ask instead"
        )),
    }
}

pub(super) fn overruled(rules: &dyn Rules, wait: &WaitId) -> Error {
    let thread = rules.thread();
    Error::Conflict(format!(
        "another decision on `{wait}` of thread `{thread}` came first"
    ))
}
