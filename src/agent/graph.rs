//! Draws a team as a Mermaid flowchart.

use super::members::{Member, Relation};
use super::team::CompiledTeam;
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
        let mut lines = vec!["flowchart TD".to_owned(), "start((user)) --> a0".to_owned()];
        let members = self.members();
        for (number, member) in members.iter().enumerate() {
            let name = label(&member.name);
            lines.push(if member.is_workflow {
                format!("a{number}[[\"{name}\"]]")
            } else {
                format!("a{number}[\"{name}\"]")
            });
        }
        for (number, member) in members.iter().enumerate() {
            lines.extend(edges(number, member));
        }
        lines.join("\n    ") + "\n"
    }
}

fn edges(from: usize, member: &Member) -> Vec<String> {
    let mut lines = Vec::new();
    let mut steps = 0;
    let mut previous_step = from;
    for link in &member.links {
        let to = link.to;
        lines.push(match link.relation {
            Relation::Asks => format!("a{from} -->|asks| a{to}"),
            Relation::Starts => format!("a{from} -->|starts| a{to}"),
            Relation::Handoff => format!("a{from} ==>|handoff| a{to}"),
            Relation::Step => {
                steps += 1;
                let previous = std::mem::replace(&mut previous_step, to);
                let sequence = label(&member.name);
                format!("a{previous} -->|\"step {steps} of {sequence}\"| a{to}")
            }
        });
    }
    for (number, tool) in member.tools.iter().enumerate() {
        let name = label(&tool.name);
        lines.push(format!("a{from} -.- a{from}t{number}([\"{name}\"])"));
    }
    lines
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
