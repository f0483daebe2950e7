//! Finds what a valid team file says to no effect.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::Code;
use super::file::{AgentTable, Name, Sees, TeamFile};
use crate::source::Source;
use crate::util::{excerpt, suggest};

/// More warnings would bury the output of the command that loads the file.
const MAX_SHOWN: usize = 50;
const MAX_BYTES: usize = 1000;

/// Each warning begins with its file and line, and they are in the order of the file.
pub(super) fn find(file: &TeamFile, code: &Code, source: &Source) -> Vec<String> {
    let mut review = Review {
        file,
        roles: Roles::of(file, code),
        warnings: Vec::new(),
    };
    for (name, agent) in &file.agents {
        if review.warnings.len() > MAX_SHOWN {
            break;
        }
        review.role(name, agent);
        review.settings(name, agent);
        review.placeholders(name, agent);
    }
    review.models();
    review.toolkits();
    review.policies();

    let mut warnings = review.warnings;
    warnings.sort_by_key(|(offset, _)| *offset);
    let mut shown = Vec::new();
    for (offset, warning) in warnings.iter().take(MAX_SHOWN) {
        shown.push(source.locate(*offset, excerpt(warning, MAX_BYTES)));
    }
    if warnings.len() > MAX_SHOWN {
        shown.push(format!(
            "{}: more settings have no effect than these",
            source.path().display()
        ));
    }
    shown
}

/// What the file makes of each agent.
struct Roles<'a> {
    /// Whether the host has code in the team, which can hand the thread to any agent and set any
    /// state.
    has_code: bool,
    has_pii: bool,
    handed_to: HashSet<&'a str>,
    /// The entry, and those that a schedule asks.
    starters: HashSet<&'a str>,
    /// Those that a run can reach from a starter.
    reachable: HashSet<&'a str>,
    called: HashSet<&'a str>,
    /// Those that a model asks, and waits for.
    asked: HashSet<&'a str>,
    delegates: HashSet<&'a str>,
    state_keys: IndexSet<&'a str>,
}

impl<'a> Roles<'a> {
    fn of(file: &'a TeamFile, code: &Code) -> Self {
        let agents = || file.agents.values();
        let handed_to: HashSet<_> = agents()
            .flat_map(|agent| &agent.handoffs)
            .map(text)
            .collect();
        let mut reachable = HashSet::new();
        let scheduled = file.schedules.values().flat_map(|schedule| &schedule.agent);
        let starters: HashSet<_> = scheduled.map(text).chain([file.entry()]).collect();
        let mut rest = Vec::from_iter(starters.iter().copied());
        while let Some(name) = rest.pop() {
            if let Some(agent) = file.agents.get(name)
                && reachable.insert(name)
            {
                rest.extend(agent.called().chain(&agent.handoffs).map(text));
            }
        }
        let with_models = agents().filter(|agent| !agent.is_workflow());
        Self {
            has_code: !code.tools.is_empty() || !code.workflows.is_empty(),
            has_pii: file.pii.is_some() || agents().any(|agent| agent.pii.is_some()),
            handed_to,
            starters,
            reachable,
            called: agents().flat_map(AgentTable::called).map(text).collect(),
            asked: with_models
                .flat_map(|agent| agent.subagents.iter().chain(&agent.delegates))
                .map(text)
                .collect(),
            delegates: agents()
                .flat_map(|agent| &agent.delegates)
                .map(text)
                .collect(),
            state_keys: agents()
                .flat_map(|agent| agent.accepts.keys())
                .map(text)
                .collect(),
        }
    }
}

fn text(name: &Name) -> &str {
    name.get_ref()
}

/// Each name in double braces, whether or not it is a placeholder. JSON in braces is no name.
fn names_in_braces(template: &str) -> impl Iterator<Item = &str> {
    let is_name_character = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    template
        .split("{{")
        .skip(1)
        .filter_map(|after| Some(after.split_once("}}")?.0.trim()))
        .filter(move |name| !name.is_empty() && name.chars().all(is_name_character))
}

fn is_placeholder(name: &str) -> bool {
    matches!(name, "user" | "date") || name.starts_with("state.") || name.starts_with("context.")
}

struct Review<'a> {
    file: &'a TeamFile,
    roles: Roles<'a>,
    /// Each warning, with its offset in the file.
    warnings: Vec<(usize, String)>,
}

impl Review<'_> {
    fn warn<T>(&mut self, place: &toml::Spanned<T>, warning: impl Into<String>) {
        self.warnings.push((place.span().start, warning.into()));
    }

    fn role(&mut self, name: &Name, agent: &AgentTable) {
        if self.roles.has_code {
            return;
        }
        if !self.roles.reachable.contains(text(name)) {
            let entry = self.file.entry();
            self.warn(
                name,
                format!(
                    "nothing leads from `{entry}` to the agent `{name}`, so it works only for a \
                     caller who names it"
                ),
            );
        } else if !self.roles.starters.contains(text(name))
            && !self.roles.handed_to.contains(text(name))
        {
            for (key, list) in [
                ("handoffs", &agent.handoffs),
                ("background", &agent.background),
            ] {
                if let Some(first) = list.first() {
                    self.warn(
                        first,
                        format!(
                            "`{key}` has no effect while `{name}` works as a subagent, and no \
                             agent hands off to it"
                        ),
                    );
                }
            }
        }
    }

    fn settings(&mut self, name: &Name, agent: &AgentTable) {
        let is_handed_to = self.roles.handed_to.contains(text(name));
        let is_asked = self.roles.asked.contains(text(name));
        let is_delegate = self.roles.delegates.contains(text(name));
        let is_called = self.roles.called.contains(text(name));
        let has_functions = !agent.tools().is_empty() || !agent.skills.is_empty();
        let guards_only_tools = agent
            .guardrails
            .iter()
            .any(|guardrail| guardrail.get_ref().is_only_for_tools());
        let has_approvals = !agent.approve.is_empty() || !agent.reserved.is_empty();
        let may_ask = agent
            .toolkits()
            .any(|name| matches!(name, "ask_user" | "waits") || self.file.mcp.contains_key(name));
        let unused = [
            (
                "`approval_seconds`",
                agent.approval_seconds.is_some() && !has_approvals && !self.roles.has_code,
                "it has nothing in `approve` or `reserved`",
            ),
            (
                "`question_seconds`",
                agent.question_seconds.is_some() && !may_ask && !self.roles.has_code,
                "it has neither `ask_user` nor an MCP server in its `tools`",
            ),
            (
                "`wake_on_tasks`",
                agent.wake_on_tasks && agent.background.is_empty(),
                "it has nothing in `background`",
            ),
            (
                "`accepts`",
                !agent.accepts.is_empty() && !is_handed_to,
                "no agent has it in `handoffs`",
            ),
            (
                "`sees`",
                agent.sees != Sees::Everything && !is_handed_to,
                "no agent has it in `handoffs`",
            ),
            (
                "`verbatim`",
                agent.verbatim && !is_asked,
                "no agent with a model has it in `subagents` or `delegates`",
            ),
            (
                "`on_demand`",
                agent.on_demand && !is_delegate,
                "no agent has it in `delegates`",
            ),
            (
                "`limits.seconds`",
                agent.limits.seconds.is_some() && !is_called,
                "it is no subagent; a run's `seconds` go at the top",
            ),
            (
                "`limits.model_calls`",
                agent.limits.model_calls.is_some() && agent.is_workflow(),
                "no model drives it",
            ),
            (
                "`idempotent`",
                !agent.idempotent.is_empty() && agent.is_pattern(),
                "no model drives it",
            ),
            (
                "`repeatable`",
                !agent.repeatable.is_empty() && agent.is_workflow(),
                "no model drives it",
            ),
            (
                "`keeps_placeholders`",
                !agent.keeps_placeholders.is_empty() && !self.roles.has_pii,
                "the team has no `pii`",
            ),
            (
                "a guardrail on tools",
                guards_only_tools && !has_functions,
                "it has no `tools` or `skills`",
            ),
        ];
        for (setting, is_unused, reason) in unused {
            if is_unused {
                self.warn(
                    name,
                    format!("{setting} has no effect on the agent `{name}`: {reason}"),
                );
            }
        }
    }

    fn placeholders(&mut self, name: &Name, agent: &AgentTable) {
        if let Some(found) = names_in_braces(&agent.description).find(|found| is_placeholder(found))
        {
            self.warn(
                name,
                format!(
                    "{{{{{found}}}}} is filled in only in `instructions`, not in a `description`"
                ),
            );
        }
        let Some(instructions) = &agent.instructions else {
            return;
        };
        let mut seen = HashSet::new();
        for found in names_in_braces(instructions.get_ref())
            .filter(|found| seen.insert(*found))
            .take(MAX_SHOWN)
        {
            let state_key = found
                .strip_prefix("state.")
                .and_then(|path| path.split('.').next());
            if !is_placeholder(found) {
                let known = "only {{date}}, {{user}}, {{state.KEY}} and {{context.KEY}} are";
                self.warn(
                    instructions,
                    format!(
                        "{{{{{found}}}}} is not filled in, and the model gets it as typed; {known}"
                    ),
                );
            } else if let Some(key) = state_key
                && !self.roles.has_code
                && !self.roles.state_keys.contains(key)
            {
                let hint = suggest(key, self.roles.state_keys.iter().copied().take(MAX_SHOWN));
                self.warn(
                    instructions,
                    format!(
                        "{{{{{found}}}}} is empty, since no `accepts` has the key `{key}`; {hint}"
                    ),
                );
            }
        }
    }

    fn models(&mut self) {
        let file = self.file;
        let agents = file.agents.values();
        let guardrails = agents
            .clone()
            .flat_map(|agent| &agent.guardrails)
            .chain(&file.guardrails);
        let summaries = agents
            .clone()
            .flat_map(|agent| &agent.summarize)
            .chain(&file.summarize);
        let specs = agents
            .flat_map(|agent| &agent.model)
            .chain(&file.model)
            .chain(file.named_models.values().map(|model| &model.0))
            .chain(&file.notes.embeddings)
            .chain(guardrails.flat_map(|guardrail| &guardrail.get_ref().model))
            .chain(summaries.flat_map(|summary| &summary.model));
        let parse = |spec| {
            let spec = file.parse_spec(spec).ok()?;
            Some((spec.provider, spec.name))
        };
        let used: HashSet<_> = specs
            .flat_map(|spec| text(spec).split(','))
            .filter_map(parse)
            .collect();
        let outside = "so its table applies only if the command line or the environment chooses it";
        for spec in file.models.keys() {
            if parse(text(spec)).is_some_and(|model| !used.contains(&model)) {
                self.warn(
                    spec,
                    format!("no `model` in this file is `{spec}`, {outside}"),
                );
            }
        }
        // A file that names no model leaves the choice to the environment, and may well set that
        // provider up.
        let used_providers: HashSet<_> = used.iter().map(|(provider, _)| *provider).collect();
        for provider in file.providers.keys() {
            if file.model.is_some() && !used_providers.contains(text(provider)) {
                self.warn(
                    provider,
                    format!("no `model` in this file has the provider `{provider}`, {outside}"),
                );
            }
        }
    }

    fn toolkits(&mut self) {
        let file = self.file;
        let named: HashSet<_> = file
            .agents
            .values()
            .flat_map(AgentTable::toolkits)
            .collect();
        for server in file
            .mcp
            .keys()
            .filter(|server| !named.contains(text(server)))
        {
            self.warn(
                server,
                format!("the MCP server `{server}` is started, but no agent has it in its `tools`"),
            );
        }
        let uses_files = |toolkit| matches!(toolkit, "files" | "shell");
        let mut without_own_files = file.agents.values().filter(|agent| agent.files.is_none());
        if let Some(files) = &file.files
            && !without_own_files.any(|agent| agent.toolkits().any(uses_files))
        {
            self.warn(
                &files.place(),
                "no agent uses this folder; add \"files\" to an agent's `tools`",
            );
        }
        if let Some(shell) = &file.shell {
            if !named.contains("shell") {
                self.warn(shell, "no agent has \"shell\" in its `tools`");
            } else if shell.get_ref().unconfined {
                self.warn(
                    shell,
                    "the shell is `unconfined`: a command can read and change all that greenroom \
                     can, its keys and its store included",
                );
            }
        }
        if let Some(embeddings) = &file.notes.embeddings
            && !named.contains("notes")
        {
            self.warn(
                embeddings,
                "`embeddings` has no effect: no agent has \"notes\" in its `tools`",
            );
        }
    }

    fn policies(&mut self) {
        let file = self.file;
        for pii in file
            .agents
            .values()
            .flat_map(|agent| &agent.pii)
            .chain(&file.pii)
        {
            if pii.get_ref().finds_nothing() {
                self.warn(
                    pii,
                    "`pii` has no effect: it gives no action for `email`, `phone`, `card`, `ip` \
                     or a pattern",
                );
            }
        }
        let has_functions = file
            .agents
            .values()
            .any(|agent| !agent.tools().is_empty() || !agent.skills.is_empty());
        for guardrail in &file.guardrails {
            if !has_functions && guardrail.get_ref().is_only_for_tools() {
                self.warn(
                    guardrail,
                    "this guardrail has no effect: no agent has `tools` or `skills`",
                );
            }
        }
    }
}
