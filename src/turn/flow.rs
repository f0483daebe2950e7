//! The machine's side of a workflow, whose code runs again from its start and is answered from the
//! records.

use super::io::{CallCommand, Effect, FlowInput, Job, JobKind};
use super::machine::Machine;
use super::record::{CallResult, Ending, Record};
use super::rules::Rules;
use crate::id::CallId;
use crate::script::is_blank;
use crate::{Block, Error, Message, Role, Usage};

impl Machine {
    pub(super) fn flow(&mut self, rules: &dyn Rules, input: FlowInput) {
        self.blocked = None;
        match input {
            FlowInput::Ask {
                id,
                agent,
                task,
                state,
            } if !self.conversation.turn.steps.contains_key(&id) => {
                if let Some(CallCommand::Cancel) = self.orders.remove(id.as_str()) {
                    return self.cancel_call(rules, &id);
                }
                self.work.enqueue(Job {
                    id,
                    kind: JobKind::Ask { agent, task }.into(),
                    state,
                    resumed: self.resumed,
                });
            }
            FlowInput::Ask { id, .. } | FlowInput::Recall(id) => {
                let recorded = self.conversation.turn.steps.get(&id).cloned();
                self.out.effects.push(Effect::Answer(id, recorded));
            }
            FlowInput::Record(id, result) => {
                self.finish_step(&id, result);
                self.out.commit = true;
            }
            FlowInput::Drop(id) => {
                self.abort(&id);
                self.record(Record::StepDropped { step: id });
            }
            FlowInput::Blocked(count) => self.blocked = Some(count),
            FlowInput::Returned {
                result,
                may_transfer,
            } => self.returned(rules, result, may_transfer),
        }
    }

    pub(super) fn finish_step(&mut self, id: &CallId, result: CallResult) {
        self.record(Record::StepFinished {
            step: id.clone(),
            result: result.clone(),
        });
        self.out
            .effects
            .push(Effect::Answer(id.clone(), Some(result)));
    }

    fn returned(&mut self, rules: &dyn Rules, result: CallResult, may_transfer: bool) {
        let CallResult {
            text,
            is_error,
            updates,
            transfer,
            attachments,
            ..
        } = result;
        if !attachments.is_empty() {
            return self.fail(rules, "a workflow cannot answer with an attachment".into());
        }
        if is_error {
            return self.fail(rules, text);
        }
        if transfer.is_none() && is_blank(&text) {
            return self.fail(rules, "it gave no answer".into());
        }
        let is_owner = self.conversation.origin().is_some();
        let refusal = match &transfer {
            Some(_) if !may_transfer => {
                Some("a subagent cannot hand the conversation off".to_owned())
            }
            Some(proposal) if is_owner => rules.may_hand_over(&proposal.to).err(),
            _ => None,
        };
        let (speaks, mut content) = (
            transfer.is_none() || !text.is_empty(),
            vec![Block::Text(text)],
        );
        let mistyped = transfer
            .is_none()
            .then(|| self.check_answer(rules, &mut content).err())
            .flatten();
        if let Some(refusal) = refusal
            .or(mistyped.map(|fault| format!("its answer is not of the type asked for: {fault}")))
        {
            return self.fail(rules, refusal);
        }
        self.update(updates);
        if speaks {
            let message = Message::new(
                Role::Assistant,
                Some(rules.settings().name.clone()),
                content,
            );
            self.record(Record::Replied {
                message,
                usage: Usage::default(),
                prompt: None,
            });
        }
        match (transfer, self.handoff_limit(rules)) {
            (None, _) => self.end(Ending::Answered),
            (Some(proposal), _) if !is_owner => self.end(Ending::Proposed(proposal)),
            (Some(_), Some(stop)) => self.end(stop.into()),
            (Some(proposal), None) => self.transfer(rules, *proposal),
        }
    }

    pub(super) fn fail(&mut self, rules: &dyn Rules, message: String) {
        self.end(Ending::Failed(Error::Agent {
            agent: rules.settings().name.to_string(),
            message,
        }));
    }
}
