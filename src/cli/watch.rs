//! Shows one run: its progress on standard error, and its answer or its events on standard output.

use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use console::Term;
use greenroom::{Event, EventKind, Outcome, Run, Status};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::exit::Failure;
use super::lines;
use super::session::Interrupts;
use super::terminal::{self, brief, note, notice};
use super::tree::Tree;

const REDRAW: Duration = Duration::from_millis(100);

/// The first Ctrl-C cancels the run, and the second stops waiting for that.
pub(super) async fn watch(mut run: Run, json: bool, interrupts: &mut Interrupts) -> Result<Outcome, Failure> {
    let (mut screen, mut redraw) = (Screen::new(json), tokio::time::interval(REDRAW));
    let mut cancelled = false;
    loop {
        tokio::select! {
            event = run.next() => {
                let event = event.ok_or_else(|| Failure::failed("the run ended without an outcome"))?;
                screen.show(&event)?;
                if let EventKind::RunFinished(outcome) = event.kind {
                    return screen.finish(&outcome).map(|()| *outcome);
                }
            }
            _ = redraw.tick(), if screen.tree.is_some() => screen.redraw(),
            () = interrupts.next() => {
                if std::mem::replace(&mut cancelled, true) {
                    return Err(Failure::interrupted());
                }
                run.cancel();
            }
        }
    }
}

struct Screen {
    json: bool,
    /// Only a terminal gets text before it is known to be the answer, since a pipe cannot take it back.
    streams: bool,
    /// Present if standard error is a terminal.
    tree: Option<Tree>,
    /// Where the tree is drawn, unless text is being streamed there.
    canvas: Option<ProgressBar>,
    /// The owner's latest reply, as far as it was streamed.
    streamed: String,
    is_mid_reply: bool,
    /// Whether the owner has answered, though a background task may still wait for approval.
    has_answered: bool,
    started: Instant,
}

impl Screen {
    fn new(json: bool) -> Self {
        let on_terminal = stdout().is_terminal();
        let is_live = !(ProgressBar::new_spinner().is_hidden() || json && on_terminal);
        let (streams, tree) = (on_terminal && !json, is_live.then(Tree::default));
        Self {
            json,
            streams,
            tree,
            canvas: None,
            streamed: String::new(),
            is_mid_reply: false,
            has_answered: false,
            started: Instant::now(),
        }
    }

    fn show(&mut self, event: &Event) -> Result<(), Failure> {
        if self.json {
            terminal::answer(&terminal::json(event))?;
        }
        let is_owner = event.source.as_ref().is_some_and(|source| source.parent.is_none());
        self.tree.iter_mut().for_each(|tree| tree.apply(event));
        self.has_answered |=
            is_owner && matches!(event.kind, EventKind::AgentFinished { status: Status::Answered, .. });
        match &event.kind {
            EventKind::Text { text, .. } if self.streams && is_owner => return self.stream(text),
            _ if is_owner => self.end_reply()?,
            _ => {}
        }
        let is_kept = self.tree.is_none() || lines::incident(&event.kind).is_some();
        if let Some(line) = lines::line(event).filter(|_| is_kept) {
            self.canvas = None;
            note(&line);
        }
        Ok(())
    }

    fn stream(&mut self, text: &str) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.is_mid_reply, true) {
            self.streamed.clear();
            self.settle_tree();
        }
        self.streamed.push_str(text);
        terminal::write(text)
    }

    fn end_reply(&mut self) -> Result<(), Failure> {
        let needs_break = std::mem::take(&mut self.is_mid_reply) && !self.streamed.ends_with('\n');
        terminal::write(if needs_break { "\n" } else { "" })
    }

    fn redraw(&mut self) {
        let Some(tree) = self.tree.as_ref().filter(|tree| !self.is_mid_reply && !tree.is_empty()) else { return };
        let canvas = self.canvas.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
            ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
        });
        canvas.set_message(tree.draw(Term::stderr().size()));
    }

    /// Leaves the tree on the screen as it stands, so that text can follow it.
    fn settle_tree(&mut self) {
        self.canvas = None;
        if let Some(tree) = self.tree.as_mut().filter(|tree| !tree.is_empty() && !tree.is_single()) {
            terminal::styled(&tree.draw(Term::stderr().size()));
            tree.forget_finished();
        }
    }

    fn finish(&mut self, outcome: &Outcome) -> Result<(), Failure> {
        self.end_reply()?;
        self.settle_tree();
        let has_answer = self.has_answered || matches!(outcome.status, Status::Answered | Status::Stopped { .. });
        if has_answer && !self.json && self.streamed != outcome.text {
            terminal::answer(&outcome.text)?;
        }
        match &outcome.status {
            Status::Failed { error } => terminal::error(&error.to_string()),
            Status::Stopped { reason } => notice(&format!("stopped: {reason}")),
            status => {
                let (calls, tokens) = (outcome.usage.model_calls, outcome.usage.tokens());
                let figures = format!(
                    "model calls: {calls}, tokens: {tokens}, time: {:.1} s",
                    self.started.elapsed().as_secs_f64()
                );
                note(&brief(&format!("{} {} ({figures})", outcome.agent, lines::ending(status)), 200));
            }
        }
        Ok(())
    }
}
