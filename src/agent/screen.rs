//! Keeps data out of a thread at each way in, and gives it back to those who need it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::json_text;
use super::middleware::{Halt, Stack, TextFilter};
use crate::model::{Reply, Request};
use crate::turn::{Question, Resolution, Verdict};
use crate::util::guarded;
use crate::vault::{Placeholder, Vault};
use crate::{Attachment, Block, Context, Output, State, ToolError, Wait, WaitKind};

/// The part of a [`Middleware`](super::middleware::Middleware) that keeps data out of a thread, as
/// [`Pii`](crate::policy::Pii) does.
///
/// Screens run inside all hooks, whatever the order of the middleware, so no hook sees what they
/// conceal.
///
/// A screen sees streamed reasoning in whole lines, as [`Boundary::Replies`]. If it blocks a line,
/// the rest of the reasoning is left out and the turn goes on.
#[allow(unused_variables)]
pub trait Screen: Send + Sync + 'static {
    /// What is to cross `boundary` in place of `text`, or `None` if it may cross as it is. JSON is
    /// shown to it one key, string or number at a time. Text may come by more than once, so it
    /// must leave its own work alone.
    fn conceal(&self, cx: &Context, boundary: Boundary, text: &str)
    -> Result<Option<String>, Halt>;

    /// The real value of a placeholder that it [added to the vault](Context::add_to_vault).
    fn unseal(&self, placeholder: &str, sealed: &str) -> Option<String> {
        None
    }

    /// Whether `text`, a short name in angle brackets, looks like one of its placeholders. A call
    /// with one that the vault lacks is refused, since a model has garbled it or taken it from
    /// another thread.
    fn is_placeholder(&self, text: &str) -> bool {
        false
    }

    /// Something in `text` that it could have written in place of data. A call that would give one
    /// to a tool is refused, since the tool might write it over the real value.
    fn find_stand_in(&self, text: &str) -> Option<String> {
        None
    }
}

/// A way into a thread or a model. What crosses one of the first four is stored, and shown in
/// events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Boundary {
    /// What people type, and a subagent's task.
    Prompts,
    /// What an agent says.
    Replies,
    /// The arguments of a call, from a model or from a person's edit.
    Arguments,
    /// What a tool returns or fails with, and what a subagent says. A [`Halt`] here withholds the
    /// result, and the turn goes on.
    Results,
    /// All that a model is sent, instructions, descriptions of tools and older history included.
    Requests,
}

impl Stack {
    fn screens(&self) -> impl Iterator<Item = &dyn Screen> {
        self.0.iter().filter_map(|middleware| middleware.screen())
    }

    /// The text filters for what is never stored, and their context, whose changes are not either.
    pub(crate) fn transient_filters(&self, cx: &Context) -> (Vec<Box<dyn TextFilter>>, Context) {
        let cx = cx.scratch();
        (self.text_filters(&cx), cx)
    }

    pub(crate) fn has_screens(&self) -> bool {
        self.screens().next().is_some()
    }

    fn concealed(
        &self,
        cx: &Context,
        boundary: Boundary,
        text: &str,
    ) -> Result<Option<String>, Halt> {
        // An outer screen may hide what an inner one would block, so each inner screen first sees
        // the original text, in a context whose changes are thrown away.
        for screen in self.screens().skip(1) {
            let scratch = cx.scratch();
            json_text::rewrite(text, |text| screen.conceal(&scratch, boundary, text))?;
        }
        let mut concealed: Option<String> = None;
        for screen in self.screens() {
            let latest = concealed.as_deref().unwrap_or(text);
            let next = json_text::rewrite(latest, |text| screen.conceal(cx, boundary, text))?;
            concealed = next.or(concealed);
        }
        Ok(concealed)
    }

    pub(crate) fn screen(
        &self,
        cx: &Context,
        boundary: Boundary,
        text: &mut String,
    ) -> Result<(), Halt> {
        if let Some(concealed) = self.concealed(cx, boundary, text)? {
            *text = concealed;
        }
        Ok(())
    }

    /// Screens the names of files, which are stored and which a model may be told.
    pub(crate) fn screen_names(
        &self,
        cx: &Context,
        boundary: Boundary,
        files: &mut [Attachment],
    ) -> Result<(), Halt> {
        for name in files.iter_mut().filter_map(|file| file.name.as_mut()) {
            if let Some(concealed) = self.concealed(cx, boundary, name)? {
                *name = concealed.into();
            }
        }
        Ok(())
    }

    /// Screens the text in `blocks`. A provider's opaque data is left alone, since it is signed.
    fn screen_blocks(
        &self,
        cx: &Context,
        blocks: &mut [Block],
        text: Boundary,
        calls: Boundary,
    ) -> Result<(), Halt> {
        for block in blocks {
            match block {
                Block::Text(said) => self.screen(cx, text, said)?,
                Block::Call(call) => self.screen(cx, calls, &mut call.arguments)?,
                Block::Result(result) => self.screen(cx, text, &mut result.text)?,
                Block::Citation(citation) => {
                    for said in citation.texts_mut() {
                        self.screen(cx, text, said)?;
                    }
                }
                Block::Attachment(_) | Block::Opaque { .. } => {}
            }
        }
        Ok(())
    }

    pub(crate) fn screen_request(&self, cx: &Context, request: &mut Request) -> Result<(), Halt> {
        if self.screens().next().is_none() {
            return Ok(());
        }
        if let Some(instructions) = self.concealed(cx, Boundary::Requests, &request.instructions)? {
            request.instructions = instructions.into();
        }
        for at in 0..request.tools.len() {
            if let Some(description) =
                self.concealed(cx, Boundary::Requests, &request.tools[at].description)?
            {
                Arc::make_mut(&mut request.tools)[at].description = description;
            }
        }
        for message in &mut request.messages {
            let mut content = message.content().to_vec();
            self.screen_blocks(cx, &mut content, Boundary::Requests, Boundary::Requests)?;
            if content != message.content() {
                *message = message.with_content(content);
            }
        }
        Ok(())
    }

    pub(crate) fn screen_reply(&self, cx: &Context, reply: &mut Reply) -> Result<(), Halt> {
        self.screen_blocks(
            cx,
            &mut reply.content,
            Boundary::Replies,
            Boundary::Arguments,
        )
    }

    pub(crate) fn screen_output(
        &self,
        cx: &Context,
        mut output: Result<Output, ToolError>,
    ) -> Result<Output, ToolError> {
        let withheld = |halt: Halt| {
            let text = halt.0.text();
            ToolError::new(text.map_or_else(|| halt.to_string(), str::to_owned))
        };
        let screen = |text: &mut String| self.screen(cx, Boundary::Results, text).map_err(withheld);
        match &mut output {
            Ok(output) => {
                screen(output.text_mut())?;
                self.screen_names(cx, Boundary::Results, output.attachments_mut())
                    .map_err(withheld)?;
                if let Some(reason) = output.reason_mut() {
                    screen(reason)?;
                }
                if let Some(asked) = output.question_mut() {
                    self.screen_question(cx, Boundary::Results, &mut asked.question)
                        .map_err(withheld)?;
                }
            }
            Err(error) => screen(&mut error.message)?,
        }
        output
    }

    pub(super) fn screen_question(
        &self,
        cx: &Context,
        boundary: Boundary,
        question: &mut Question,
    ) -> Result<(), Halt> {
        self.screen(cx, boundary, &mut question.text)?;
        for choice in &mut question.choices {
            self.screen(cx, boundary, choice)?;
        }
        if let Some(schema) = &mut question.schema
            && let Some(json) = self.concealed(cx, boundary, &schema.json.to_string())?
        {
            *schema = serde_json::from_str(&json).unwrap_or_else(|_| Value::Bool(true).into());
        }
        Ok(())
    }

    fn screen_json(&self, cx: &Context, boundary: Boundary, value: Value) -> Result<Value, String> {
        if !self.has_screens() {
            return Ok(value);
        }
        match self.concealed(cx, boundary, &value.to_string()) {
            Ok(Some(json)) => serde_json::from_str(&json).map_err(|error| error.to_string()),
            Ok(None) => Ok(value),
            Err(halt) => Err(halt.0.objection()),
        }
    }

    /// Conceals the arguments of a workflow's call, as those of a model's are.
    pub(super) fn screen_arguments(&self, cx: &Context, arguments: Value) -> Result<Value, String> {
        self.screen_json(cx, Boundary::Arguments, arguments)
    }

    /// Conceals what a person typed into a resolution, or a system sent, so that it can be stored.
    pub(crate) fn screen_resolution(
        &self,
        cx: &Context,
        mut resolution: Resolution,
    ) -> Result<Resolution, String> {
        match &mut resolution.verdict {
            Verdict::Rejected {
                reason: Some(reason),
            } => {
                self.screen(cx, Boundary::Prompts, reason)
                    .map_err(|halt| halt.0.objection())?;
            }
            Verdict::Edited { arguments } => self.screen_edit(cx, arguments)?,
            // It comes from a person or a system, and becomes a call's result.
            Verdict::Answered { value } => {
                for boundary in [Boundary::Prompts, Boundary::Results] {
                    *value = self.screen_json(cx, boundary, value.take())?;
                }
            }
            Verdict::Approved
            | Verdict::Rejected { reason: None }
            | Verdict::Due
            | Verdict::Woken => {}
        }
        resolution.vault.extend(&cx.updates().vault);
        Ok(resolution)
    }

    /// Conceals a person's edit. Refuses one whose real values could not be revealed again.
    fn screen_edit(&self, cx: &Context, arguments: &mut Value) -> Result<(), String> {
        let concealed = self
            .concealed(cx, Boundary::Arguments, &arguments.to_string())
            .map_err(|halt| halt.0.objection())?;
        let Some(json) = concealed else {
            return Ok(());
        };
        let concealed = serde_json::from_str(&json).map_err(|error| error.to_string())?;
        let state = cx.thread_state();
        let real =
            |value: &Value| Ok::<_, String>(self.reveal(&state, value)?.unwrap_or(value.clone()));
        if real(&concealed)? != real(arguments)? {
            let refusal = "the edit holds personal data that may not be stored, so the tool would \
                           not get it";
            return Err(refusal.into());
        }
        *arguments = concealed;
        Ok(())
    }

    /// `arguments` with real values in place of its placeholders. `None` if it has none.
    pub(crate) fn reveal(&self, state: &State, arguments: &Value) -> Result<Option<Value>, String> {
        let screens: Vec<_> = self.screens().collect();
        if screens.is_empty() {
            Ok(None)
        } else {
            reveal_json(&screens, state.vault(), arguments)
        }
    }

    pub(crate) fn reveal_text(&self, state: &State, text: &str) -> Result<String, String> {
        let screens: Vec<_> = self.screens().collect();
        Ok(
            json_text::rewrite(text, |text| reveal(&screens, state.vault(), text))?
                .unwrap_or_else(|| text.into()),
        )
    }

    /// A stand-in in `revealed`, which is text or JSON whose placeholders were turned back as far
    /// as this agent can.
    pub(crate) fn find_stand_in(&self, state: &State, revealed: &str) -> Option<String> {
        self.screens().next()?;
        let search = |text: &str| {
            let known = self.screens().find_map(|screen| screen.find_stand_in(text));
            known
                .or_else(|| state.vault().find_name(text).map(str::to_owned))
                .map_or(Ok(None), Err)
        };
        json_text::rewrite(revealed, search).err()
    }

    /// Refuses arguments that would give a tool a stand-in, and tells the model what it can do.
    pub(crate) fn refuse_stand_ins(&self, state: &State, revealed: &Value) -> Result<(), String> {
        if self.screens().next().is_none() {
            return Ok(());
        }
        let Some(stand_in) = self.find_stand_in(state, &revealed.to_string()) else {
            return Ok(());
        };
        let placeholder = format!("<{}>", stand_in.trim_matches(['<', '>']));
        if self
            .screens()
            .any(|screen| screen.is_placeholder(&placeholder))
        {
            return Err(format!(
                "write {placeholder} exactly so, with plain angle brackets, and the tool gets its \
                 value"
            ));
        }
        Err(format!(
            "`{stand_in}` stands for personal data that is hidden, and the tool would get it in \
             place of the real value. To change a file or a record that holds such data, edit \
             only the passages around it: do not write it whole, and do not drop or guess the \
             value. If the call cannot do without the value, tell the user so."
        ))
    }

    pub(crate) fn reveal_wait(&self, wait: &mut Wait) {
        wait.reveal(&self.screens().collect::<Vec<_>>());
    }
}

impl Wait {
    /// Puts real values into what it shows. Without the right key the placeholders stay.
    pub(crate) fn reveal(&mut self, screens: &[&dyn Screen]) {
        if self.vault.is_empty() {
            return;
        }
        let revealed = guarded(|| {
            let shown = serde_json::to_value(&self.kind).map_err(|error| error.to_string())?;
            let real = reveal_json(screens, &self.vault, &shown)?;
            Ok(real.and_then(|real| WaitKind::deserialize(real).ok()))
        });
        if let Ok(Some(kind)) = revealed {
            self.kind = kind;
        }
    }
}

fn reveal_json(
    screens: &[&dyn Screen],
    vault: &Vault,
    arguments: &Value,
) -> Result<Option<Value>, String> {
    let reveal_string = |text: &str| match reveal(screens, vault, text)? {
        // The string is a JSON file's text, and a value has a character that must be escaped there.
        Some(revealed) if json_text::is_json(text) && !json_text::is_json(&revealed) => {
            json_text::rewrite(text, |inner| reveal(screens, vault, inner))
        }
        revealed => Ok(revealed),
    };
    let json = json_text::rewrite(&arguments.to_string(), reveal_string)?;
    json.map(|json| serde_json::from_str(&json).map_err(|error| error.to_string()))
        .transpose()
}

fn reveal(screens: &[&dyn Screen], vault: &Vault, text: &str) -> Result<Option<String>, String> {
    let mut revealed = String::new();
    let mut copied = 0;
    for Placeholder {
        start,
        text: placeholder,
        sealed,
    } in vault.placeholders(text)
    {
        let Some(value) = sealed.and_then(|sealed| {
            screens
                .iter()
                .find_map(|screen| screen.unseal(placeholder, sealed))
        }) else {
            // Another agent's placeholder may be passed on to a subagent.
            if !screens
                .iter()
                .any(|screen| screen.is_placeholder(placeholder))
            {
                continue;
            }
            return Err(match sealed {
                Some(_) => {
                    format!("{placeholder} was sealed with another key than this runtime has")
                }
                None => format!(
                    "{placeholder} stands for nothing in this thread; copy a placeholder exactly"
                ),
            });
        };
        let mut before = &text[copied..start];
        let mut after = &text[start + placeholder.len()..];
        // A number of a JSON text loses the mark and the quotes that its placeholder was given.
        if let Some(unmarked) = after.strip_prefix(json_text::WAS_NUMBER) {
            after = unmarked;
            if let Some(unquoted_before) = before.strip_suffix('"')
                && let Some(unquoted_after) = after.strip_prefix('"')
            {
                before = unquoted_before;
                after = unquoted_after;
            }
        }
        revealed.push_str(before);
        revealed.push_str(&value);
        copied = text.len() - after.len();
    }
    Ok((copied > 0).then(|| revealed + &text[copied..]))
}
