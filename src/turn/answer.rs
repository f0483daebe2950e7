//! What an answer must be before it ends a turn, and the answer that needs no model.

use super::Conversation;
use super::calls::EDITED;
use super::machine::Machine;
use super::record::Record;
use super::rules::{Rules, Settings};
use crate::message::text_of;
use crate::schema::Schema;
use crate::{Block, Message};

impl Conversation {
    /// What the run's caller asked for, or else what the agent always gives.
    pub(crate) fn expected_output<'a>(&'a self, settings: &'a Settings) -> Option<&'a Schema> {
        self.origin()
            .and_then(|origin| origin.output.as_ref())
            .or(settings.output.as_ref())
    }
}

impl Machine {
    /// Says what is wrong with a typed answer, or else leaves only its JSON.
    pub(super) fn check_answer(
        &self,
        rules: &dyn Rules,
        content: &mut Vec<Block>,
    ) -> Result<(), String> {
        let Some(schema) = self.conversation.expected_output(rules.settings()) else {
            return Ok(());
        };
        let json = schema.find_in(&text_of(content))?.to_owned();
        content.retain(|block| !matches!(block, Block::Text(_)));
        content.push(Block::Text(json));
        Ok(())
    }

    pub(super) fn correct(&mut self, rules: &dyn Rules, fault: &str) {
        let tries = self.conversation.turn.corrections + 1;
        if tries > rules.settings().output_retries {
            return self.fail(
                rules,
                format!("it gave no answer of the type asked for in {tries} tries: {fault}"),
            );
        }
        let note = format!(
            "[That answer was not accepted: {fault}. Answer again, with JSON that matches the \
             schema.]"
        );
        self.record(Record::Corrected {
            message: Message::user(note),
        });
    }

    /// A blank reply is no answer. The model gets one more try.
    pub(super) fn ask_again(&mut self, rules: &dyn Rules) {
        if self.conversation.turn.blank_replies > 1 {
            return self.fail(
                rules,
                "it gave no answer, although it was asked again".into(),
            );
        }
        let note =
            "[Your reply was empty. Give your whole answer now, even if you have said it before.]";
        self.record(Record::Corrected {
            message: Message::user(note),
        });
    }

    /// The result of the step that was just joined, if that had one call, of a subagent that speaks
    /// for its caller.
    pub(super) fn answer_to_pass_on(&self, rules: &dyn Rules) -> Option<String> {
        let [step, results] = self.conversation.transcript().last_chunk()?;
        let (call, [Block::Result(result)]) = (step.calls().next()?, results.content()) else {
            return None;
        };
        let is_due = step.author() == Some(&rules.settings().name)
            && self.conversation.winding_up().is_none()
            && !self.has_urgent_mail();
        let is_plain = !result.is_error && !result.text.starts_with(EDITED);
        (is_due && is_plain && rules.is_verbatim(call)).then(|| result.text.clone())
    }
}
