//! Draws a team as a Mermaid flowchart.

use std::collections::HashSet;
use std::fmt::Write;

use indexmap::IndexSet;

use super::compiled::{Action, CompiledAgent};
use super::team::CompiledTeam;
use super::tool::Body;
use crate::turn::Driver;
use crate::{Agent, Error, Limits};

/// Checks a team as starting a runtime would, and draws it as a Mermaid flowchart. The first agent
/// is the entry. No model, store or tokio runtime is needed.
///
/// ```
/// use greenroom::{Agent, Limits, draw_team};
///
/// let lead = Agent::new("lead").subagents([Agent::new("expert")]);
/// assert!(draw_team(&[lead], &Limits::default())?.contains("a0 -->|asks| a1"));
/// # Ok::<(), greenroom::Error>(())
/// ```
pub fn draw_team(agents: &[Agent], limits: &Limits) -> Result<String, Error> {
    Ok(CompiledTeam::new(agents, &[], limits)?.mermaid())
}

impl CompiledTeam {
    /// Thick arrows are handoffs, thin ones asks and the steps of a sequence, and dotted lines
    /// tools.
    pub(crate) fn mermaid(&self) -> String {
        let mut drawing = Drawing {
            nodes: IndexSet::new(),
            text: "flowchart TD\n    start((user)) --> a0\n".to_owned(),
        };
        let fresh: Vec<_> = self
            .owners
            .values()
            .map(|compiled| drawing.node(compiled).0)
            .collect();
        for (from, compiled) in fresh.into_iter().zip(self.owners.values()) {
            drawing.below(from, compiled);
            for to in compiled
                .agent
                .0
                .handoffs
                .iter()
                .filter_map(|handoff| self.owners.get_index_of(&handoff.to))
            {
                drawing.line(format_args!("a{from} ==>|handoff| a{to}"));
            }
        }
        drawing.text
    }
}

struct Drawing {
    /// The addresses of the definitions that have a node, whose number is its index here.
    nodes: IndexSet<usize>,
    text: String,
}

impl Drawing {
    fn line(&mut self, line: std::fmt::Arguments<'_>) {
        writeln!(self.text, "    {line}").ok();
    }

    fn node(&mut self, compiled: &CompiledAgent) -> (usize, bool) {
        let (number, is_new) = self.nodes.insert_full(compiled.agent.address());
        let (open, close) = match compiled.settings.driver {
            Driver::Model => ("[", "]"),
            Driver::Workflow => ("[[", "]]"),
        };
        if is_new {
            self.line(format_args!(
                "a{number}{open}\"{}\"{close}",
                label(compiled.name())
            ));
        }
        (number, is_new)
    }

    fn below(&mut self, from: usize, compiled: &CompiledAgent) {
        let mut previous_step = from;
        let mut drawn = HashSet::new();
        for tool in &compiled.agent.0.tools {
            for child in tool
                .agents()
                .iter()
                .filter_map(|agent| compiled.children.get(agent.name()))
            {
                let (to, is_new) = self.node(child);
                if let Some(step) = tool.step {
                    let sequence = label(compiled.name());
                    self.line(format_args!(
                        "a{previous_step} -->|\"step {} of {sequence}\"| a{to}",
                        step + 1
                    ));
                    previous_step = to;
                } else if drawn.insert((to, tool.background)) {
                    let verb = if tool.background { "starts" } else { "asks" };
                    self.line(format_args!("a{from} -->|{verb}| a{to}"));
                }
                if is_new {
                    self.below(to, child);
                }
            }
        }
        for (number, (name, action)) in compiled.actions.iter().enumerate() {
            if matches!(action, Action::Tool(tool) if matches!(tool.body, Body::Function(_))) {
                self.line(format_args!(
                    "a{from} -.- a{from}t{number}([\"{}\"])",
                    label(name)
                ));
            }
        }
    }
}

/// Keeps a name from being read as Mermaid or HTML.
fn label(name: &str) -> String {
    let escape = |c: char| {
        if c.is_alphanumeric() || " _-.".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    name.chars().map(escape).collect()
}
