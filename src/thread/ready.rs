//! Resolves the waits that the clock or the inbox has ended, and merges queued turns into a run that
//! waits. Only the holder does this, so each signal and each turn is used once.

use super::check;
use super::io::{Effect, Effects, HolderEffect};
use super::rules::Rules;
use super::view::ThreadView;
use crate::id::{InboxId, LogId, RunId, WaitId};
use crate::turn::{InboxItem, InboxMessage, Origin, Resolution, TurnRequest, Verdict};

/// The resolutions that are to be stored now. A signal that came in time goes before a deadline.
pub(super) fn resolutions(view: &ThreadView, rules: &dyn Rules) -> Vec<(WaitId, Resolution)> {
    let mut ready = Vec::new();
    for (wait, id, signal) in view.signal_matches() {
        let value = signal.value.clone();
        let resolution = Resolution {
            by: signal.by.clone(),
            operator: signal.operator,
            origin: Some(Origin::Signal(id.clone())),
            vault: signal.vault.clone(),
            ..Resolution::new(Verdict::Answered { value }, signal.at)
        };
        // One that came early has not passed the screens of the agent that takes it.
        let params = check::params_of(view, wait);
        let screened = rules.screen_resolution(&wait.opened.path, &wait.run(), params, resolution);
        let resolution = screened.unwrap_or_else(|refusal| Resolution {
            origin: Some(Origin::Signal(id.clone())),
            ..Resolution::new(
                Verdict::Rejected {
                    reason: Some(refusal.to_string()),
                },
                signal.at,
            )
        });
        ready.push((wait.opened.id.clone(), resolution));
    }
    if ready.is_empty() && view.next_due().is_some() {
        let now = rules.now();
        for (due, wait) in view.deadlines().take_while(|(due, _)| *due <= now) {
            ready.push((wait.opened.id.clone(), Resolution::new(Verdict::Due, due)));
        }
    }
    if ready.is_empty() {
        for wait in view.woken_waits() {
            ready.push((
                wait.opened.id.clone(),
                Resolution::new(Verdict::Woken, rules.now()),
            ));
        }
    }
    ready
}

/// Makes a queued turn the answer to its question, or the message that wakes the owner of the run
/// `into`. Returns false if it is neither.
///
/// The first call stores the answer or the message. The next finds it, also after a crash, and takes
/// the turn out of the queue.
pub(super) fn merge(
    view: &ThreadView,
    rules: &dyn Rules,
    run: &RunId,
    turn: &TurnRequest,
    into: &RunId,
    effects: &mut Effects,
) -> bool {
    let origin = Some(Origin::Turn(run.clone()));
    let question = turn.answers.as_ref().map(|answering| &answering.wait);
    let resolution = question.and_then(|wait| view.resolution(wait));
    let message = InboxId::message_of(run);
    if resolution.is_some_and(|it| it.origin == origin) || view.knows_message(&message) {
        effects.push(HolderEffect::Merge {
            turn: run.clone(),
            into: into.clone(),
        });
    } else if let Some(wait) = question.filter(|wait| view.pending_wait(wait).is_some()) {
        let answer = Resolution {
            origin,
            ..answer_of(turn.clone())
        };
        effects.push(Effect::Post(
            wait.clone().into(),
            InboxItem::Resolution(answer.into()),
        ));
    } else if view.is_woken_by(turn, rules.now()) {
        let turn = turn.clone();
        let waking = InboxMessage {
            to: LogId::main(),
            from: turn.params.user,
            text: turn.prompt,
            attachments: turn.attachments,
            updates: turn.updates,
            expenses: turn.expenses,
            ..InboxMessage::default()
        };
        effects.push(Effect::Post(message, InboxItem::Message(waking)));
    } else {
        return false;
    }
    true
}

/// The answer that a screened prompt stands for.
pub(super) fn answer_of(turn: TurnRequest) -> Resolution {
    let answering = turn.answers.as_deref();
    let json = answering
        .filter(|it| it.is_json)
        .and_then(|_| serde_json::from_str(&turn.prompt).ok());
    let value = json.unwrap_or(turn.prompt.into());
    Resolution {
        by: turn.params.user.as_deref().map(Into::into),
        vault: turn.updates.vault.clone(),
        updates: turn.updates,
        expenses: turn.expenses,
        ..Resolution::new(Verdict::Answered { value }, answering.map_or(0, |it| it.at))
    }
}
