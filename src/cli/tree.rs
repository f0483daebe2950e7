//! The agents of a run as a tree, each with its state, time and tokens.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use console::{Color, measure_text_width, pad_str, style, truncate_str};
use greenroom::{Event, EventKind, Source, Status};
use indexmap::IndexMap;

use super::lines::{self, status_text};
use super::terminal::brief;

const NAME_COLUMNS: usize = 26;
const STATE_COLUMNS: usize = 28;
/// How much of the end of an agent's reasoning its row shows.
const REASONING_BYTES: usize = 60;
const PROGRESS_COLUMNS: usize = 60;

#[derive(Default)]
pub(super) struct Tree {
    /// By invocation, each after its parent.
    rows: IndexMap<String, Row>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DrawMode {
    /// The drawing will be drawn over.
    Live,
    /// The drawing stays on the screen, so a working agent gets only its name.
    Permanent,
}

struct Row {
    source: Arc<Source>,
    state: String,
    /// The latest words, while the agent reasons.
    reasoning: String,
    /// The latest report of progress and its call's id, until that call ends.
    progress: Option<(String, String)>,
    open_calls: usize,
    tokens: u64,
    started: Instant,
    /// How long it took, and the colour of how it ended.
    ended: Option<(Duration, Color)>,
}

impl Tree {
    pub(super) fn apply(&mut self, event: &Event) {
        let Some(source) = &event.source else { return };
        let row = self
            .rows
            .entry(source.invocation.clone())
            .or_insert_with(|| Row::new(source.clone()));
        if let EventKind::Reasoning { text, .. } = &event.kind {
            row.reason(text);
            return;
        }
        row.reasoning.clear();
        match &event.kind {
            EventKind::AgentStarted => {
                row.state = "thinking".into();
                row.ended = None;
            }
            EventKind::Text { .. } => row.state = "writing".into(),
            EventKind::ModelRetry { .. } => row.state = "trying again".into(),
            EventKind::AgentRestarted { .. } => {
                row.state = "restarting".into();
                row.progress = None;
            }
            EventKind::ApprovalRequested { .. } => row.state = "waits for approval".into(),
            EventKind::WaitStarted { wait, .. } => row.state = lines::waiting(wait),
            EventKind::ModelReplied { usage, .. } => {
                row.tokens = row.tokens.saturating_add(usage.tokens())
            }
            EventKind::ToolCalled { tool, .. } => row.await_calls(row.open_calls + 1, Some(tool)),
            EventKind::Progress { call, .. } => {
                row.progress = lines::progress(&event.kind).map(|text| (text, call.clone()));
            }
            EventKind::ToolFinished { call, .. } => {
                row.progress.take_if(|(_, reporter)| reporter == call);
                row.await_calls(row.open_calls.saturating_sub(1), None)
            }
            EventKind::Handoff { to, .. } => row.end(&format!("handed off to {to}"), Color::Green),
            EventKind::AgentFinished { status, .. } => {
                row.end(status_text(status), colour(status));
                if *status != Status::Answered {
                    self.cancel_subagents(&source.invocation);
                }
            }
            _ => {}
        }
    }

    /// Ends the rows of the subagents that worked for `invocation`, at any depth. Its background
    /// tasks outlive it.
    fn cancel_subagents(&mut self, invocation: &str) {
        let mut ended = HashSet::from([invocation]);
        for (invocation, row) in &mut self.rows {
            let parent = row.source.parent.as_deref();
            if !row.is_task() && parent.is_some_and(|parent| ended.contains(parent)) {
                ended.insert(invocation);
                if row.ended.is_none() {
                    row.end("cancelled", Color::Yellow);
                }
            }
        }
    }

    /// Whether any agent has finished but the one whose end is the run's.
    pub(super) fn has_history(&self) -> bool {
        let finished: Vec<_> = self
            .rows
            .values()
            .filter(|row| row.ended.is_some())
            .collect();
        finished.len() > 1 || finished.iter().any(|row| row.source.parent.is_some())
    }

    pub(super) fn forget_finished(&mut self) {
        self.rows.retain(|_, row| row.ended.is_none());
    }

    /// Where the terminal is too small, finished agents are left out first.
    pub(super) fn draw(&self, (height, width): (u16, u16), mode: DrawMode) -> Vec<String> {
        let room = usize::from(height).saturating_sub(3).max(1);
        let (working, finished): (Vec<_>, Vec<_>) =
            self.rows.values().partition(|row| row.ended.is_none());
        let mut shown: Vec<_> = working.into_iter().chain(finished).take(room).collect();
        shown.sort_by_cached_key(|row| self.lineage(row));
        let widest = |text: fn(&Row) -> String| {
            shown
                .iter()
                .map(|row| measure_text_width(&text(row)))
                .max()
                .unwrap_or(0)
        };
        let columns = (
            widest(Row::name),
            widest(|row| brief(&row.state, STATE_COLUMNS)),
        );
        let draw = |row: &Row| {
            if mode == DrawMode::Live || row.ended.is_some() {
                row.draw(columns)
            } else {
                row.name()
            }
        };
        let mut lines: Vec<_> = shown
            .iter()
            .map(|row| {
                truncate_str(&draw(row), usize::from(width).saturating_sub(1), "").into_owned()
            })
            .collect();
        if self.rows.len() > room {
            lines.push(format!("  and {} more", self.rows.len() - room));
        }
        lines
    }

    /// The positions of a row's ancestors and its own, which sort it under its parent.
    fn lineage(&self, row: &Row) -> Vec<usize> {
        let own = self.rows.get_full(&row.source.invocation);
        let upwards = std::iter::successors(own, |(_, _, row)| {
            self.rows.get_full(row.source.parent.as_ref()?)
        });
        let mut lineage: Vec<_> = upwards.map(|(position, ..)| position).collect();
        lineage.reverse();
        lineage
    }
}

impl Row {
    fn new(source: Arc<Source>) -> Self {
        Self {
            source,
            state: String::new(),
            reasoning: String::new(),
            progress: None,
            open_calls: 0,
            tokens: 0,
            started: Instant::now(),
            ended: None,
        }
    }

    /// A subagent's invocation is the call that it serves. A task has an id of its own.
    fn is_task(&self) -> bool {
        let Source {
            invocation,
            parent_call,
            ..
        } = &*self.source;
        parent_call.as_ref().is_some_and(|call| call != invocation)
    }

    fn reason(&mut self, text: &str) {
        self.state = "reasoning".into();
        self.reasoning.push_str(text);
        let excess = self.reasoning.len().saturating_sub(REASONING_BYTES);
        let start = self.reasoning.ceil_char_boundary(excess);
        self.reasoning.replace_range(..start, "");
    }

    fn await_calls(&mut self, open_calls: usize, tool: Option<&String>) {
        self.open_calls = open_calls;
        self.state = match (open_calls, tool) {
            (0, _) => "thinking".into(),
            (1, Some(tool)) => format!("calls {tool}"),
            (1, None) => "waits for 1 call".into(),
            (calls, _) => format!("waits for {calls} calls"),
        };
    }

    fn end(&mut self, state: &str, colour: Color) {
        self.state = state.into();
        self.reasoning.clear();
        self.progress = None;
        self.ended = Some((self.started.elapsed(), colour));
    }

    fn name(&self) -> String {
        let branch = self
            .source
            .path
            .len()
            .checked_sub(2)
            .map(|depth| format!("{}└ ", "  ".repeat(depth)));
        branch.unwrap_or_default() + &brief(&self.source.agent, NAME_COLUMNS)
    }

    fn draw(&self, (name_width, state_width): (usize, usize)) -> String {
        let (time, colour) = self
            .ended
            .unwrap_or_else(|| (self.started.elapsed(), Color::Cyan));
        let column =
            |text: &str, width| pad_str(text, width, console::Alignment::Left, None).into_owned();
        let state = style(column(&brief(&self.state, STATE_COLUMNS), state_width))
            .for_stderr()
            .fg(colour);
        let latest = match &self.progress {
            Some((progress, _)) => brief(progress, PROGRESS_COLUMNS),
            None => brief(&self.reasoning, REASONING_BYTES),
        };
        let details = format!(
            "{:5.1} s {:6} tokens  {}",
            time.as_secs_f64(),
            self.tokens,
            latest
        );
        let details = style(details.trim_end()).for_stderr().dim();
        format!("{}  {state} {details}", column(&self.name(), name_width))
    }
}

fn colour(status: &Status) -> Color {
    match status {
        Status::Answered => Color::Green,
        Status::Failed { .. } => Color::Red,
        _ => Color::Yellow,
    }
}

#[cfg(test)]
mod tests {
    use greenroom::json;

    use super::*;

    #[test]
    fn a_row_shows_the_latest_reasoning_on_one_line_until_the_reply_begins() {
        let mut tree = Tree::default();
        let mut draw_after = |kind: &str, text: &str| {
            let event = json!({
                "type": kind, "text": text, "thread": "t", "run": "r", "at": 0,
                "agent": "a", "path": [], "invocation": "owner",
            });
            tree.apply(&serde_json::from_value(event).unwrap());
            console::strip_ansi_codes(&tree.draw((24, 200), DrawMode::Live)[0]).into_owned()
        };

        draw_after("reasoning", &"Früher ".repeat(1000));
        let reasoning = draw_after("reasoning", "so\n\u{7}it is 4");
        let writing = draw_after("text", "4");

        assert!(reasoning.starts_with("a  reasoning "), "{reasoning}");
        assert!(reasoning.ends_with("Früher so it is 4"), "{reasoning}");
        assert!(reasoning.len() < 100, "{reasoning}");
        assert!(writing.ends_with("0 tokens"), "{writing}");
    }

    #[test]
    fn a_row_shows_a_calls_progress_as_plain_text_until_that_call_ends() {
        let mut tree = Tree::default();
        let mut draw_after = |kind: &str, call: &str| {
            let event = json!({
                "type": kind, "call": call, "thread": "t", "run": "r", "at": 0,
                "message": "page\n\u{1b}[2Jtwo", "done": 2, "total": 2.5,
                "tool": "read", "text": "", "is_error": false,
                "agent": "a", "path": [], "invocation": "owner",
            });
            tree.apply(&serde_json::from_value(event).unwrap());
            console::strip_ansi_codes(&tree.draw((24, 200), DrawMode::Live)[0]).into_owned()
        };

        assert!(draw_after("progress", "1").ends_with("  2/2.5 page [2Jtwo"));
        assert!(draw_after("tool_finished", "2").ends_with("two"));
        assert!(draw_after("tool_finished", "1").ends_with("0 tokens"));
    }

    #[test]
    fn a_cancelled_agent_ends_its_subagents_but_not_its_tasks() {
        let mut tree = Tree::default();
        for (kind, invocation, parent, parent_call) in [
            ("agent_started", "owner", None, None),
            ("agent_started", "child", Some("owner"), Some("child")),
            ("agent_started", "task", Some("owner"), Some("start")),
            ("agent_started", "leaf", Some("child"), Some("leaf")),
            ("agent_started", "helper", Some("task"), Some("helper")),
            ("agent_finished", "owner", None, None),
        ] {
            let event = json!({
                "type": kind, "status": "cancelled", "thread": "t", "run": "r", "at": 0,
                "agent": "a", "path": [],
                "invocation": invocation, "parent": parent, "parent_call": parent_call,
            });
            tree.apply(&serde_json::from_value(event).unwrap());
        }

        tree.forget_finished();

        assert_eq!(Vec::from_iter(tree.rows.keys()), ["task", "helper"]);
    }
}
