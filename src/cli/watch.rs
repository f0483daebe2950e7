//! Shows one run: its progress on standard error, and its answer or its events on standard output.

use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use console::Term;
use greenroom::{Event, EventKind, Outcome, Run, Status};

use super::exit::Failure;
use super::follow::Follower;
use super::interrupts::Interrupts;
use super::lines;
use super::terminal::{self, brief, note, notice};
use super::tree::{DrawMode, Tree};

const REDRAW: Duration = Duration::from_millis(100);
/// The least time between two lines of progress in a log.
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);

/// What goes to standard output.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// The answer.
    Text,
    /// Every event.
    Json,
}

/// Gives the outcome, and the position in the journal that it was reached at. The first Ctrl-C
/// cancels the run, and the second stops waiting for that.
pub(super) async fn watch(
    run: Run,
    format: Format,
    interrupts: &mut Interrupts,
) -> Result<(Outcome, u64), Failure> {
    let mut run = Follower::new(run);
    let mut screen = Screen::new(format);
    let mut redraw = tokio::time::interval(REDRAW);
    let mut cancelled = false;
    loop {
        tokio::select! {
            event = run.next() => {
                let Some(event) = event else {
                    return Err(Failure::failed("the run ended without an outcome"));
                };
                screen.show(&event)?;
                let position = event.id().position();
                if let EventKind::RunFinished(outcome) = event.kind {
                    screen.finish(&outcome)?;
                    return Ok((*outcome, position));
                }
            }
            _ = redraw.tick(), if screen.tree.is_some() => screen.redraw(),
            () = interrupts.next() => {
                if cancelled {
                    return Err(Failure::interrupted());
                }
                cancelled = true;
                run.cancel().await;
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
    /// How many lines of the tree are on the screen, to be drawn over.
    drawn: usize,
    /// The owner's latest reply, as far as it was streamed.
    streamed: String,
    is_mid_reply: bool,
    /// Whether the owner has answered, though a background task may still wait.
    has_answered: bool,
    started: Instant,
    /// When a line of progress was last written.
    progress_shown: Option<Instant>,
}

impl Screen {
    fn new(format: Format) -> Self {
        let json = format == Format::Json;
        let is_dumb = std::env::var("TERM").is_ok_and(|term| term == "dumb");
        // JSON often goes to a filter that prints to the same terminal.
        let is_live = Term::stderr().is_term() && !is_dumb && !json;
        Self {
            json,
            streams: stdout().is_terminal() && !json,
            tree: is_live.then(Tree::default),
            drawn: 0,
            streamed: String::new(),
            is_mid_reply: false,
            has_answered: false,
            started: Instant::now(),
            progress_shown: None,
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
        if let Some(tree) = &mut self.tree {
            tree.apply(event);
        }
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
            // A model may reason in the middle of its reply.
            EventKind::Reasoning { .. } => {}
            EventKind::Progress { .. } => {
                let shown = self.progress_shown;
                if shown.is_some_and(|shown| shown.elapsed() < PROGRESS_PAUSE) {
                    return Ok(());
                }
                self.progress_shown = Some(Instant::now());
            }
            _ if is_owner => self.end_reply()?,
            _ => {}
        }
        let is_kept = self.tree.is_none()
            || matches!(&event.kind, EventKind::WaitStarted { wait, .. } if !wait.needs_person())
            || lines::lasting_line(&event.kind).is_some();
        if let Some(line) = lines::line(event).filter(|_| is_kept) {
            self.erase();
            note(&line);
        }
        Ok(())
    }

    fn stream(&mut self, text: &str) -> Result<(), Failure> {
        if !self.is_mid_reply {
            self.is_mid_reply = true;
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
        let lines = tree.draw(Term::stderr().size(), DrawMode::Live);
        self.paint(&lines);
        self.drawn = lines.len();
    }

    fn erase(&mut self) {
        self.paint(&[]);
    }

    /// Puts `lines` in place of what was drawn, in one write so that nothing flickers.
    fn paint(&mut self, lines: &[String]) {
        let screen = Term::buffered_stderr();
        let drawn = std::mem::take(&mut self.drawn);
        if drawn > 0 {
            // The line below the tree may hold the echo of a Ctrl-C.
            screen
                .clear_line()
                .and_then(|()| screen.clear_last_lines(drawn))
                .ok();
        }
        for line in lines {
            screen.write_line(line).ok();
        }
        screen.flush().ok();
    }

    /// Leaves the agents that have finished on the screen, so that text can follow them.
    fn settle_tree(&mut self) {
        let mut lines = Vec::new();
        if let Some(tree) = &mut self.tree
            && tree.has_history()
        {
            lines = tree.draw(Term::stderr().size(), DrawMode::Permanent);
            tree.forget_finished();
        }
        self.paint(&lines);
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
                let calls = outcome.usage.model_calls;
                let tokens = outcome.usage.tokens();
                let unknown = if outcome.usage.unmetered_calls > 0 {
                    " or more"
                } else {
                    ""
                };
                let cost = match (outcome.usage.cost(), outcome.usage.cost_at_least()) {
                    _ if calls == 0 => String::new(),
                    (Some(cost), _) => format!(", cost: {cost:.4}"),
                    (None, known) if known > 0.0 => format!(", cost: {known:.4} or more"),
                    (None, _) => ", cost: unknown".to_owned(),
                };
                let figures = format!(
                    "model calls: {calls}, tokens: {tokens}{unknown}{cost}, time: {:.1} s",
                    self.started.elapsed().as_secs_f64()
                );
                note(&brief(
                    &format!(
                        "{} {} ({figures})",
                        outcome.agent,
                        lines::status_text(status)
                    ),
                    200,
                ));
            }
        }
        Ok(())
    }
}
