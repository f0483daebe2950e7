//! The lines of a chat, typed or piped in.

use std::io::{BufRead, IsTerminal, Read, stdin};

use rustyline::DefaultEditor;
use rustyline::config::{Behavior, Config};
use rustyline::error::ReadlineError;

use super::MAX_INPUT_BYTES;
use super::exit::Failure;
use crate::text;

/// What reading at a prompt gave.
pub(super) enum Input {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    End,
}

/// A line editor, or nothing if the input is piped in.
pub(super) struct Keyboard(Option<DefaultEditor>);

impl Keyboard {
    pub(super) fn new() -> Result<Self, Failure> {
        // Write to the terminal itself, so that no prompt ends up in a redirected standard output.
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .auto_add_history(true)
            .build();
        if !stdin().is_terminal() {
            return Ok(Self(None));
        }
        let editor = DefaultEditor::with_config(config).map_err(Failure::failed)?;
        Ok(Self(Some(editor)))
    }

    pub(super) fn is_typed(&self) -> bool {
        self.0.is_some()
    }

    /// What was typed before a question was shown is no answer to it.
    pub(super) fn discard_input(&self) {
        #[cfg(unix)]
        if self.0.is_some() {
            rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush).ok();
        }
    }

    /// The next line, trimmed.
    pub(super) async fn line(&mut self, prompt: &'static str) -> Result<Input, Failure> {
        let mut editor = self.0.take();
        let reading =
            tokio::task::spawn_blocking(move || (read_line(editor.as_mut(), prompt), editor));
        let (input, editor) = reading.await.map_err(Failure::failed)?;
        self.0 = editor;
        input.map_err(|error| Failure::usage(format!("cannot read the message: {error}")))
    }
}

fn read_line(editor: Option<&mut DefaultEditor>, prompt: &str) -> Result<Input, String> {
    let Some(editor) = editor else {
        return read_piped_line();
    };
    match editor.readline(prompt) {
        Ok(line) => Ok(Input::Line(line.trim().to_owned())),
        Err(ReadlineError::Interrupted) => Ok(Input::Interrupt),
        Err(ReadlineError::Eof) => Ok(Input::End),
        Err(error) => Err(error.to_string()),
    }
}

fn read_piped_line() -> Result<Input, String> {
    let mut bytes = Vec::new();
    stdin()
        .lock()
        .take(MAX_INPUT_BYTES as u64 + 1)
        .read_until(b'\n', &mut bytes)
        .map_err(|error| error.to_string())?;
    if bytes.is_empty() {
        return Ok(Input::End);
    }
    let line = text::read(bytes.as_slice(), MAX_INPUT_BYTES)?;
    Ok(Input::Line(line.trim().to_owned()))
}
