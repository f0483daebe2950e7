//! Checks an answer before it ends a turn, and finds a subagent's answer to pass on unchanged.

use super::Conversation;
use super::machine::Machine;
use super::record::Record;
use super::rules::{Rules, Settings};
use crate::message::text_of;
use crate::schema::Schema;
use crate::{Block, Message};

impl Conversation {
    /// The answer's schema: the one that the turn's caller gave, or else the agent's own.
    pub(crate) fn expected_output<'a>(&'a self, settings: &'a Settings) -> Option<&'a Schema> {
        self.params()
            .and_then(|params| params.output.as_ref())
            .or(self.turn.output.as_ref())
            .or(settings.output.as_ref())
    }
}

impl Machine {
    /// Checks an answer against the expected schema, if any, and reduces its text to the JSON.
    /// Gives the text as it was, if that was more.
    pub(super) fn check_answer(
        &self,
        rules: &dyn Rules,
        content: &mut Vec<Block>,
    ) -> Result<Option<String>, String> {
        let Some(schema) = self.conversation.expected_output(rules.settings()) else {
            return Ok(None);
        };
        let text = text_of(content);
        let json = schema.find_in(&text)?.to_owned();
        let was_cut = json != text;
        content.retain(|block| !matches!(block, Block::Text(_)));
        content.push(Block::Text(json));
        Ok(was_cut.then_some(text))
    }

    /// Tells the model what is wrong with its answer, or fails the turn if no retry is left.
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

    /// Gives the model one more try after a blank reply.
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

    /// The result of the step that was just joined, if its only call was of a verbatim subagent.
    pub(super) fn answer_to_pass_on(&self, rules: &dyn Rules) -> Option<String> {
        let [step, results] = self.conversation.transcript().last_chunk()?;
        let call = step.calls().next()?;
        let [Block::Result(result)] = results.content() else {
            return None;
        };
        let is_due = step.author() == Some(&rules.settings().name)
            && self.conversation.winding_up().is_none()
            && !self.has_urgent_message();
        // After an edit, the subagent has answered another question than the agent asked.
        let is_plain = !result.is_error && !self.conversation.turn.last_step_was_edited;
        (is_due && is_plain && rules.is_verbatim(call)).then(|| result.text.clone())
    }
}
