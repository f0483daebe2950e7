//! Collects what a command prints, in bounded memory, and reports its lines as progress.

use std::sync::Mutex;

use tokio_util::sync::CancellationToken;

use crate::Context;
use crate::cut::head_and_tail;
use crate::util::lock;

/// A command that prints more is ended.
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// A longer line is not reported as progress.
const MAX_LINE_BYTES: usize = 16 << 10;
/// Of the lines that come in one piece, only the last are reported.
const MAX_LINES_AT_ONCE: usize = 20;
/// What a result has room for beside the output.
const NOTE_BYTES: usize = 400;

/// Where a [`Sandbox`](super::Sandbox) puts the output of a command.
pub struct Printer {
    cx: Context,
    secrets: Vec<String>,
    output: Mutex<Output>,
    overflowed: CancellationToken,
}

#[derive(Default)]
struct Output {
    /// All of it, or its two ends.
    kept: Vec<u8>,
    size: usize,
    /// The length of the last line, which has not ended.
    open_line: usize,
}

impl Printer {
    pub(super) fn new(cx: Context, secrets: Vec<String>) -> Self {
        Self {
            cx,
            secrets,
            output: Mutex::default(),
            overflowed: CancellationToken::new(),
        }
    }

    /// Takes the next piece of the command's standard output or standard error.
    pub fn print(&self, bytes: &[u8]) {
        let mut output = lock(&self.output);
        output.size += bytes.len();
        if output.size > MAX_OUTPUT_BYTES {
            self.overflowed.cancel();
        }
        output.kept.extend_from_slice(bytes);
        self.report_lines(&mut output, bytes.len());

        let end_bytes = self.result_bytes() / 2 + MAX_LINE_BYTES;
        let length = output.kept.len();
        if length / 3 > end_bytes {
            output.kept.drain(end_bytes..length - end_bytes);
        }
    }

    /// Reports the lines that the last `added` bytes have completed. Half a line could hold half a
    /// value, which no screen would recognize.
    fn report_lines(&self, output: &mut Output, added: usize) {
        let mut lengths = Vec::new();
        let mut end = output.kept.len() - added;
        for piece in output.kept[end..].split_inclusive(|byte| b"\r\n".contains(byte)) {
            end += piece.len();
            output.open_line += piece.len();
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                lengths.push((end, std::mem::take(&mut output.open_line)));
            }
        }
        for &(end, length) in &lengths[lengths.len().saturating_sub(MAX_LINES_AT_ONCE)..] {
            if length <= MAX_LINE_BYTES {
                let line = self.decode(&output.kept[end - length..end]);
                self.cx.progress(line.trim_end());
            }
        }
    }

    /// Returns, with the reason, once the command has printed too much.
    pub(super) async fn overflow(&self) -> String {
        self.overflowed.cancelled().await;
        format!("It printed more than {MAX_OUTPUT_BYTES} bytes, and was ended.")
    }

    /// The end of the output, where a program says why it has failed.
    pub(super) fn tail(&self) -> String {
        let kept = &lock(&self.output).kept;
        self.decode(&kept[kept.len().saturating_sub(MAX_LINE_BYTES)..])
    }

    /// The call's result: the output, and each note on a line of its own.
    pub(super) fn into_text(self, notes: &[String]) -> String {
        let output = lock(&self.output);
        let mut text = self.decode(&output.kept);
        let limit = self.result_bytes();
        let room = limit.saturating_sub(NOTE_BYTES).max(limit / 2);
        if text.len() > room || output.kept.len() < output.size {
            let (head, tail) = head_and_tail(&text, room);
            let size = output.size;
            text = format!("{head}\n[Cut: the output has {size} bytes.]\n{tail}");
        }
        if text.is_empty() && notes.is_empty() {
            return "[No output.]".into();
        }
        for note in notes {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += &format!("[{note}]");
        }
        text
    }

    fn decode(&self, bytes: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "[secret]");
        }
        text
    }

    fn result_bytes(&self) -> usize {
        self.cx.services().limits.result_bytes
    }
}

impl std::fmt::Debug for Printer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Printer").finish_non_exhaustive()
    }
}
