//! The checks that a command must pass, which are the same on every node.

use std::sync::Arc;

use super::io::Reply;
use super::rules::Rules;
use super::view::ThreadView;
use crate::Error;
use crate::id::{InvocationId, RunId, WaitId};
use crate::turn::{Decision, TurnRequest};
use crate::util::{excerpt, list};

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
pub(super) fn operator(view: &ThreadView) -> Result<(), Error> {
    if view.waits_for_operator() {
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

/// Gives a decision as it may be stored.
pub(super) fn decision(
    view: &ThreadView,
    rules: &dyn Rules,
    id: &WaitId,
    decision: Decision,
) -> Result<Decision, Reply> {
    let Some(wait) = view.pending_wait(id) else {
        let pending = view.pending_waits();
        let why = format!(
            "thread `{}` has no pending approval `{}`; pending: {}",
            rules.thread(),
            excerpt(id.as_str(), 200),
            list(pending.iter().map(|wait| wait.approval.id.as_str()))
        );
        return Err(Reply::NotPending(id.clone(), why));
    };
    let approval = &wait.approval;
    if approval.reserved && !decision.operator {
        let why = format!(
            "only an operator may decide on this call of `{}`",
            approval.tool
        );
        return Err(Error::Forbidden(why).into());
    }
    let ledger = view.runs().ledger(&InvocationId::from(id.clone()).run());
    let params = ledger
        .map(|ledger| ledger.params.clone())
        .unwrap_or_default();
    Ok(rules.screen_decision(approval, decision, params)?)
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
