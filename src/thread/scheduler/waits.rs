//! Serves the commands that end waits: decisions, answers and signals.

use std::sync::Arc;

use serde_json::Value;

use super::Scheduling;
use crate::id::{InboxId, InvocationId, RunId, WaitId};
use crate::thread::command::{Caller, RequestId, ResolveCommand, ResumeMode, SignalCommand};
use crate::thread::io::{Effect, Reply};
use crate::thread::screening::{Incoming, Kind};
use crate::thread::tree::WaitEntry;
use crate::thread::{check, ready};
use crate::turn::{
    Answering, InboxItem, InboxSignal, Resolution, SCREENED_SIGNAL_NAME, Subject, TurnRequest,
    Verdict,
};
use crate::{Error, json};

impl Scheduling<'_> {
    pub(super) fn resolve(&mut self, caller: Caller, command: ResolveCommand) -> Result<(), Reply> {
        let ResolveCommand {
            id,
            wait,
            mut resolution,
        } = command;
        resolution.at = self.rules.now();
        if self.scheduler.screening.join(&id, caller) {
            return Ok(());
        }
        if resolution.key().is_some_and(|key| self.view.knows_key(key)) {
            let run = InvocationId::from(wait).run();
            return self.resume(caller, Some(run), ResumeMode::Attach);
        }
        let entry = match check::resolvable(self.view, self.rules, &wait, &resolution) {
            Ok(entry) => entry,
            // A repeat is accepted only if it is known to have taken effect before the restart.
            Err(refusal) if caller.is_repeat => {
                let first = self.view.resolution(&wait).ok_or(refusal)?;
                if !first.may_come_from(&resolution) {
                    return Err(check::overruled(self.rules, &wait).into());
                }
                let run = InvocationId::from(wait).run();
                return self.resume(caller, Some(run), ResumeMode::Attach);
            }
            Err(refusal) => return Err(refusal),
        };
        let mut params = check::params_of(self.view, entry);
        if let Verdict::Answered { value } = &mut resolution.verdict {
            if let Subject::Question(_) = entry.opened.subject {
                // An answer is a person's message, and passes the middleware as one.
                params.user = resolution.by.as_deref().map(Into::into).or(params.user);
                params.client_tools = None;
                let turn = TurnRequest {
                    params,
                    ..TurnRequest::default()
                };
                self.scheduler.screening.enqueue(Incoming {
                    id,
                    turn: self.as_answer(entry, value.take(), turn)?,
                    kind: Kind::Answer(resolution),
                    callers: vec![caller],
                });
                return Ok(());
            }
            *value = check::answer(self.rules, entry, value.take())?;
        }
        if let Verdict::Edited { arguments } = &resolution.verdict {
            self.rules.check_edit(&entry.opened, arguments)?;
        }
        resolution.vault = entry
            .opened
            .vault
            .subset_for(&json!(resolution.verdict).to_string());
        let path = &entry.opened.path;
        let screened = self
            .rules
            .screen_resolution(path, &entry.run(), params, *resolution)?;
        self.post_resolution(caller, wait, screened);
        Ok(())
    }

    /// Makes `turn` the answer to the run's only question, if it is to be that.
    pub(super) fn mark_answer(&self, turn: TurnRequest) -> Result<TurnRequest, Error> {
        if self.view.runs().open().is_none() {
            return Ok(turn);
        }
        let Some(question) = self.view.question_for(&turn, self.rules.now()) else {
            return Ok(turn);
        };
        if !turn.attachments.is_empty() {
            let why = "the message answers a question, and an answer cannot have attachments";
            return Err(Error::Input(why.into()));
        }
        self.as_answer(question, turn.prompt.as_str().into(), turn)
    }

    fn as_answer(
        &self,
        question: &WaitEntry,
        value: Value,
        turn: TurnRequest,
    ) -> Result<TurnRequest, Error> {
        let value = check::answer(self.rules, question, value)?;
        let answering = Answering {
            wait: question.opened.id.clone(),
            is_json: !value.is_string(),
            at: self.rules.now(),
        };
        Ok(TurnRequest {
            prompt: value.as_str().map_or_else(|| value.to_string(), Into::into),
            answers: Some(Box::new(answering)),
            ..turn
        })
    }

    /// Stores an answer that has passed the middleware, unless its question has ended meanwhile.
    pub(super) fn accept_answer(&mut self, caller: Caller, sent: Resolution, turn: TurnRequest) {
        let Some(wait) = turn.answers.as_ref().map(|it| it.wait.clone()) else {
            return;
        };
        let answer = Resolution {
            by: sent.by,
            operator: sent.operator,
            from_asker: sent.from_asker,
            origin: sent.origin,
            ..ready::answer_of(turn)
        };
        match check::resolvable(self.view, self.rules, &wait, &answer) {
            Ok(_) => self.post_resolution(caller, wait, answer),
            Err(refusal) => self.push(Effect::Reply(caller.request, refusal)),
        }
    }

    fn post_resolution(&mut self, caller: Caller, wait: WaitId, resolution: Resolution) {
        let item = InboxItem::Resolution(Box::new(resolution.clone()));
        self.post_for_call(caller, &wait.clone().into(), wait.clone().into(), item);
        self.scheduler
            .unconfirmed
            .push_back((caller.request, wait, resolution));
    }

    /// Accepts a resolution that was posted, unless another node's came first.
    pub(super) fn confirm(&mut self, request: RequestId, wait: &WaitId, resolution: &Resolution) {
        let first = self.view.resolution(wait);
        if first.is_some_and(|first| !first.repeats(resolution)) {
            self.scheduler.waiters.remove(request);
            let refusal = check::overruled(self.rules, wait);
            self.push(Effect::Reply(request, refusal.into()));
        } else {
            self.push(Effect::Accept(request));
        }
    }

    /// Stores a signal. Its sender follows the run whose wait is to take it, if there is one.
    pub(super) fn signal(&mut self, caller: Caller, command: SignalCommand) -> Result<(), Reply> {
        let SignalCommand { id, mut signal, .. } = command;
        let id = InboxId::from(id);
        signal.at = self.rules.now();
        let wait = self.view.wait_for(&signal);
        let latest = self.current_run().or(self.view.runs().latest());
        let latest = latest.or(self.view.queue().keys().next());
        let run = wait.map(WaitEntry::run).or(latest.cloned());
        let run = run.ok_or_else(|| check::no_thread(self.rules))?;
        check::sender(
            self.rules,
            &self.users(&run),
            signal.by.as_deref(),
            signal.operator,
        )?;
        if self.view.knows_signal(&id) {
            self.attend_to_waits();
            return Err(Reply::Stored);
        }
        match wait {
            Some(wait) => signal.value = check::answer(self.rules, wait, signal.value.take())?,
            None => check::room_for_signal(self.view, self.rules)?,
        }
        let item = InboxItem::Signal(self.screen_signal(signal, wait, &run)?);
        if let Some(wait) = wait {
            self.post_for_call(caller, &wait.opened.id.clone().into(), id, item);
            self.push(Effect::Accept(caller.request));
        } else {
            self.push(Effect::Post(id, item));
            self.push(Effect::Reply(caller.request, Reply::Stored));
        }
        self.attend_to_waits();
        Ok(())
    }

    /// Whom the thread, or its `run`, belongs to.
    fn users(&self, run: &RunId) -> Vec<Arc<str>> {
        let work = self.scheduler.work.as_ref();
        let params = self.view.runs().ledger(run).map(|ledger| &ledger.params);
        let params = params.or(self.view.queue().get(run).map(|turn| &turn.params));
        let users = [
            work.map_or(self.view.user(), |work| work.user(self.view)),
            params.and_then(|params| params.user.as_ref()),
        ];
        users.into_iter().flatten().cloned().collect()
    }

    /// Passes a signal through the screens of the agent that waits for it, or else of the owner.
    fn screen_signal(
        &self,
        signal: InboxSignal,
        wait: Option<&WaitEntry>,
        run: &RunId,
    ) -> Result<InboxSignal, Error> {
        let owner = [self.rules.owner(self.view.owner()).to_string()];
        let path = wait.map_or(&owner[..], |wait| &wait.opened.path);
        let ledger = self.view.runs().ledger(run);
        let params = ledger.map(|it| it.params.clone()).unwrap_or_default();
        let screen = |value| {
            let sent = Resolution::new(Verdict::Answered { value }, signal.at);
            self.rules
                .screen_resolution(path, run, params.clone(), sent)
        };
        let name = Value::from(signal.name.as_str());
        if screen(name.clone())?.verdict != (Verdict::Answered { value: name }) {
            return Err(Error::Input(SCREENED_SIGNAL_NAME.into()));
        }
        let screened = screen(signal.value)?;
        let Verdict::Answered { value } = screened.verdict else {
            unreachable!("screens change only a verdict's text");
        };
        Ok(InboxSignal {
            value,
            vault: screened.vault,
            ..signal
        })
    }

    /// Has the holder look whether something new in the inbox ends a wait.
    pub(super) fn attend_to_waits(&mut self) {
        if let Some(work) = &mut self.scheduler.work {
            work.attend_to_waits();
        }
    }
}
