//! The prompt of `run`: its argument, and then what is piped in.
//!
//! A pipe that stays silent may have a slow command behind it, or may only be inherited from a parent that will never
//! write to it. The first is waited for, and the second is given up on where the system lets us tell them apart.

use std::io::{BufRead, IsTerminal, stdin};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::MAX_INPUT_BYTES;
use super::exit::Failure;
use super::terminal::{note, notice};
use crate::text;

/// How long the program waits before it says what for.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// How much longer it waits for input that no command feeds.
const UNFED_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Prompt {
    pub(super) text: String,
    /// Standard input, if it was silent for too long.
    pub(super) skipped_input: Option<Input>,
}

impl Prompt {
    /// Checked here as well as by the runtime, so that no model is fetched for a prompt that will be refused.
    pub(super) async fn read(argument: Option<String>, insists_on_input: bool) -> Result<Self, Failure> {
        let argument = argument.filter(|argument| argument != "-");
        let needs_input = insists_on_input || argument.is_none();
        let mut prompt = Self { text: argument.unwrap_or_default(), skipped_input: None };
        if needs_input {
            if stdin().is_terminal() {
                note("Type the prompt, and end it with Ctrl-D.");
            }
            prompt.append(&Input::read().whole().await?);
        } else if !stdin().is_terminal() {
            prompt.append_piped().await?;
        }
        if prompt.text.trim().is_empty() {
            return Err(Failure::usage("the prompt is empty; give one as an argument or on standard input"));
        }
        Ok(prompt)
    }

    async fn append_piped(&mut self) -> Result<(), Failure> {
        let mut input = Input::read();
        let piped = match timeout(QUIET_WAIT, input.whole()).await {
            Ok(piped) => piped?,
            Err(_) => {
                note("Waiting for standard input. If there is none, add `< /dev/null`.");
                if !may_be_fed() && timeout(UNFED_WAIT, &mut input.has_bytes).await.is_err() {
                    notice("Going on without standard input, since nothing came. To wait for it, add --stdin.");
                    self.skipped_input = Some(input);
                    return Ok(());
                }
                input.whole().await?
            }
        };
        self.append(&piped);
        Ok(())
    }

    fn append(&mut self, input: &str) {
        let input = input.trim_end();
        if !self.text.is_empty() && !input.is_empty() {
            self.text.push_str("\n\n");
        }
        self.text.push_str(input);
    }
}

/// Whether standard input is the output of some command, as in a shell's pipeline. True if that cannot be told.
#[cfg(target_os = "linux")]
fn may_be_fed() -> bool {
    use std::fs::{read_dir, read_link};
    let Ok(input) = read_link("/proc/self/fd/0") else { return true };
    let Ok(processes) = read_dir("/proc") else { return true };
    let writes_to_it = |process: std::fs::DirEntry| {
        ["fd/1", "fd/2"].iter().any(|output| read_link(process.path().join(output)).is_ok_and(|output| output == input))
    };
    !is_socket() && processes.flatten().any(writes_to_it)
}

#[cfg(not(target_os = "linux"))]
fn may_be_fed() -> bool {
    !is_socket()
}

/// Node.js and sshd give their children sockets, which they leave open.
fn is_socket() -> bool {
    #[cfg(unix)]
    if let Ok(status) = rustix::fs::fstat(stdin()) {
        return rustix::fs::FileType::from_raw_mode(status.st_mode) == rustix::fs::FileType::Socket;
    }
    false
}

/// Standard input, as a thread of its own reads it.
pub(super) struct Input {
    /// Comes with the first byte, or with the end if there is none.
    has_bytes: oneshot::Receiver<bool>,
    text: oneshot::Receiver<Result<String, String>>,
}

impl Input {
    fn read() -> Self {
        let (send_has_bytes, has_bytes) = oneshot::channel();
        let (send_text, text) = oneshot::channel();
        std::thread::spawn(move || {
            let mut input = stdin().lock();
            let first = input.fill_buf().map(|bytes| !bytes.is_empty());
            send_has_bytes.send(matches!(first, Ok(true))).ok();
            // A terminal would be read again after its Ctrl-D.
            let text = if matches!(first, Ok(false)) { Ok(String::new()) } else { text::read(input, MAX_INPUT_BYTES) };
            send_text.send(text).ok();
        });
        Self { has_bytes, text }
    }

    async fn whole(&mut self) -> Result<String, Failure> {
        let text = (&mut self.text).await.map_err(Failure::failed)?;
        text.map_err(|fault| Failure::usage(format!("cannot read the prompt: {fault}")))
    }

    /// An answer that was given without the input must not pass for a success.
    pub(super) fn check_still_silent(mut self) -> Result<(), Failure> {
        match self.has_bytes.try_recv() {
            Ok(true) => Err(Failure::usage("standard input came too late for the model to see it; add --stdin")),
            _ => Ok(()),
        }
    }
}
