//! Shows one run: its progress on standard error, and its answer or its events on standard output.

use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use console::Term;
use greenroom::{Event, EventKind, Outcome, Run, Status};

use super::exit::Failure;
use super::lines;
use super::session::Interrupts;
use super::terminal::{self, brief, note, notice};
use super::tree::Tree;

const REDRAW: Duration = Duration::from_millis(100);

/// The first Ctrl-C cancels the run, and the second stops waiting for that.
pub(super) async fn watch(
    mut run: Run,
    json: bool,
    interrupts: &mut Interrupts,
) -> Result<Outcome, Failure> {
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
    /// Only a terminal gets text before it is known to be the answer, since a pipe cannot take it
    /// back.
    streams: bool,
    /// Present if standard error is a terminal.
    tree: Option<Tree>,
    /// How many lines of it are on the screen, to be drawn over.
    drawn: usize,
    /// The owner's latest reply, as far as it was streamed.
    streamed: String,
    is_mid_reply: bool,
    /// Whether the owner has answered, though a background task may still wait for approval.
    has_answered: bool,
    started: Instant,
}

impl Screen {
    fn new(json: bool) -> Self {
        let is_dumb = std::env::var("TERM").is_ok_and(|term| term == "dumb");
        // JSON often goes to a filter that prints to the same terminal.
        let is_live = Term::stderr().is_term() && !is_dumb && !json;
        let (streams, tree) = (stdout().is_terminal() && !json, is_live.then(Tree::default));
        Self {
            json,
            streams,
            tree,
            drawn: 0,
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
        let is_owner = event
            .source
            .as_ref()
            .is_some_and(|source| source.parent.is_none());
        self.tree.iter_mut().for_each(|tree| tree.apply(event));
        self.has_answered |= is_owner
            && matches!(
                event.kind,
                EventKind::AgentFinished {
                    status: Status::Answered,
                    ..
                }
            );
        match &event.kind {
            EventKind::Text { text, .. } if self.streams && is_owner => return self.stream(text),
            _ if is_owner => self.end_reply()?,
            _ => {}
        }
        let is_kept = self.tree.is_none() || lines::incident(&event.kind).is_some();
        if let Some(line) = lines::line(event).filter(|_| is_kept) {
            self.erase();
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
        let Some(tree) = self.tree.as_ref().filter(|_| !self.is_mid_reply) else {
            return;
        };
        let lines = tree.draw(Term::stderr().size(), true);
        self.paint(&lines);
        self.drawn = lines.len();
    }

    fn erase(&mut self) {
        self.paint(&[]);
    }

    /// Puts `lines` in place of what was drawn, in one write so that nothing flickers.
    fn paint(&mut self, lines: &[String]) {
        let (screen, drawn) = (Term::buffered_stderr(), std::mem::take(&mut self.drawn));
        if drawn > 0 {
            // The line below the tree may hold the echo of a Ctrl-C.
            screen
                .clear_line()
                .and_then(|()| screen.clear_last_lines(drawn))
                .ok();
        }
        lines
            .iter()
            .try_for_each(|line| screen.write_line(line))
            .and_then(|()| screen.flush())
            .ok();
    }

    /// Leaves the agents that have finished on the screen, so that text can follow them.
    fn settle_tree(&mut self) {
        let worth_keeping = self.tree.as_mut().filter(|tree| tree.has_history());
        let lines = worth_keeping.map(|tree| {
            (
                tree.draw(Term::stderr().size(), false),
                tree.forget_finished(),
            )
                .0
        });
        self.paint(&lines.unwrap_or_default());
    }

    fn finish(&mut self, outcome: &Outcome) -> Result<(), Failure> {
        self.end_reply()?;
        self.settle_tree();
        let has_answer = self.has_answered
            || matches!(outcome.status, Status::Answered | Status::Stopped { .. });
        if has_answer && !self.json && self.streamed != outcome.text {
            terminal::answer(&outcome.text)?;
        }
        match &outcome.status {
            Status::Failed { error } => terminal::error(&error.to_string()),
            Status::Stopped { reason } => notice(&format!("stopped: {reason}")),
            status => {
                let (calls, tokens) = (outcome.usage.model_calls, outcome.usage.tokens());
                let unknown = if outcome.usage.unmetered_calls > 0 {
                    " or more"
                } else {
                    ""
                };
                let cost = outcome
                    .usage
                    .cost()
                    .map(|cost| format!(", cost: {cost:.4}"))
                    .unwrap_or_default();
                let figures = format!(
                    "model calls: {calls}, tokens: {tokens}{unknown}{cost}, time: {:.1} s",
                    self.started.elapsed().as_secs_f64()
                );
                note(&brief(
                    &format!("{} {} ({figures})", outcome.agent, lines::ending(status)),
                    200,
                ));
            }
        }
        Ok(())
    }
}
