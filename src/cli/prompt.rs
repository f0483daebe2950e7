//! The prompt of `run`: its argument, and then what is piped in.

use std::io::{IsTerminal, stdin};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::MAX_INPUT_BYTES;
use super::exit::Failure;
use super::terminal::notice;
use crate::text;

/// How long the program waits before it says what for.
const HINT_DELAY: Duration = Duration::from_secs(2);

/// Refuses an empty prompt before the runtime would, so that no model is downloaded for it.
pub(super) async fn read(argument: Option<String>) -> Result<String, Failure> {
    let argument = argument.filter(|argument| argument != "-");
    let input = match (stdin().is_terminal(), &argument) {
        (true, Some(_)) => String::new(),
        (true, None) => {
            read_input(Duration::ZERO, "Type the prompt, and end it with Ctrl-D.").await?
        }
        // A silent pipe may have a slow command behind it, and an answer without its output would
        // be wrong.
        (false, _) => {
            read_input(
                HINT_DELAY,
                "Waiting for standard input. If there is none, add `< /dev/null`.",
            )
            .await?
        }
    };
    let parts = [argument.as_deref().unwrap_or_default(), input.trim_end()];
    let prompt = parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n");
    if prompt.trim().is_empty() {
        return Err(Failure::usage(
            "the prompt is empty; give one as an argument or on standard input",
        ));
    }
    Ok(prompt)
}

/// Reads standard input to its end, and shows `hint` if that takes longer than `delay`.
async fn read_input(delay: Duration, hint: &str) -> Result<String, Failure> {
    let (sender, mut receiver) = oneshot::channel();
    std::thread::spawn(move || sender.send(text::read(stdin(), MAX_INPUT_BYTES)));
    let text = match timeout(delay, &mut receiver).await {
        Ok(text) => text,
        Err(_) => {
            notice(hint);
            receiver.await
        }
    };
    text.map_err(Failure::failed)?
        .map_err(|fault| Failure::usage(format!("cannot read the prompt: {fault}")))
}
