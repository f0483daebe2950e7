//! Checks cases against a team, before any model is called.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::answer::ANY_QUESTION;
use super::calls::Call;
use super::case::{Case, ClientTool, File, Turn};
use super::expect::Expect;
use super::file::{Mistake, at_keys};
use super::score::compile;
use super::stub::Stub;
use super::world::is_named_by;
use crate::util::{derived_id, excerpt, suggest};
use crate::{Callable, Error, Member, Role, check_against_schema, check_schema};

/// The names that a team has.
pub(super) struct Roster {
    members: Vec<Member>,
    /// The name that each tool, subagent and handoff was written with, by the name that calls have.
    pub(super) written_names: HashMap<String, String>,
}

impl Roster {
    pub(super) fn new(members: Vec<Member>) -> Self {
        let callable = members.iter().flat_map(|member| &member.callable);
        let names = callable.map(|it| (it.name.clone(), it.written_name.clone()));
        Self {
            written_names: names.collect(),
            members,
        }
    }

    pub(super) fn members(&self) -> &[Member] {
        &self.members
    }

    pub(super) fn tools_of(&self, server: &str) -> impl Iterator<Item = &str> {
        let tools = self.members.iter().flat_map(|member| &member.tools);
        let served = tools.filter(move |tool| tool.server.as_deref() == Some(server));
        served.map(|tool| tool.name.as_str())
    }

    fn agents(&self, is_wanted: fn(&Member) -> bool) -> impl Iterator<Item = &str> + Clone {
        let members = self.members.iter().filter(move |member| is_wanted(member));
        members.map(|member| member.name.as_str())
    }

    fn workflows(&self) -> impl Iterator<Item = &str> + Clone {
        self.agents(|member| member.is_workflow)
    }

    /// The tools that have a function, which are the ones that can have an effect.
    fn functions(&self) -> impl Iterator<Item = &str> + Clone {
        let tools = self.members.iter().flat_map(|member| &member.tools);
        let functions = tools.filter(|tool| tool.is_function);
        functions.map(|tool| tool.name.as_str())
    }

    fn servers(&self) -> impl Iterator<Item = &str> + Clone {
        let tools = self.members.iter().flat_map(|member| &member.tools);
        tools.filter_map(|tool| tool.server.as_deref())
    }

    fn callable(&self) -> impl Iterator<Item = &Callable> + Clone {
        self.members.iter().flat_map(|member| &member.callable)
    }

    /// Whether `name` is `WORKFLOW/…`. Only the workflow's code knows what may follow.
    fn is_within_workflow(&self, name: &str) -> bool {
        let mut rests = self.workflows().filter_map(|it| name.strip_prefix(it));
        rests.any(|rest| rest.len() > 1 && rest.starts_with('/'))
    }

    fn check_real_tools(&self, patterns: &[String]) -> Result<(), Mistake> {
        let known = self
            .functions()
            .chain(self.servers())
            .chain(self.workflows());
        each(patterns, "real_tools", |pattern| {
            let is_known = pattern == "*"
                || self.is_within_workflow(pattern)
                || known.clone().any(|name| is_named_by(pattern, name));
            if is_known {
                return Ok(());
            }
            let toolkit = format!("{pattern}_*");
            if known.clone().any(|name| is_named_by(&toolkit, name)) {
                return Err(Mistake::new(format!(
                    "for all these tools, write `{toolkit}`"
                )));
            }
            Err(unknown(
                "tool, MCP server or workflow",
                pattern,
                known.clone(),
            ))
        })
    }
}

/// Refuses the first mistake in `cases`. Gives a hash of each, which covers its attachments.
pub(super) fn check_all(
    cases: &[Case],
    shared: &[Expect],
    roster: &Roster,
) -> Result<Vec<String>, Error> {
    let mut names = HashSet::new();
    let mut digests = Vec::new();
    for case in cases {
        if let Some(location) = &case.location {
            let checked = roster.check_real_tools(&location.real_tools);
            checked.map_err(|mistake| at_keys(&location.source, mistake))?;
        }
        let mut checker = Checker {
            case,
            roster,
            client_tools: case.all_turns().flat_map(|it| it.client_tools.0).collect(),
            files: Vec::new(),
        };
        checker.case().map_err(|mistake| case.error(mistake))?;
        for expect in shared {
            let checked = checker.expect(expect);
            let in_all = |it: Mistake| format!("what all cases expect: {}", it.problem);
            checked.map_err(|mistake| Error::Config(in_all(mistake)))?;
        }
        if case.all_expectations().chain(shared).all(Expect::is_empty) {
            let problem = "this case expects nothing, so it could not fail; give it an `expect`";
            return Err(case.error(Mistake::new(problem).under("expect")));
        }
        if !names.insert(&case.name) {
            let problem = format!("there are two cases named `{}`", excerpt(&case.name, 100));
            return Err(case.error(Mistake::new(problem).under("name")));
        }
        let real_tools: Vec<_> = case.all_real_tools().collect();
        // Unlike its JSON, this has the names of the functions.
        let expectations = format!(
            "{:?}",
            Vec::from_iter(case.all_expectations().chain(shared))
        );
        let identity = json!([case, expectations, real_tools, checker.files]);
        digests.push(derived_id(&identity));
    }
    Ok(digests)
}

struct Checker<'a> {
    case: &'a Case,
    roster: &'a Roster,
    client_tools: Vec<ClientTool>,
    /// A hash of each attachment that has been read.
    files: Vec<String>,
}

impl Checker<'_> {
    fn case(&mut self) -> Result<(), Mistake> {
        let case = self.case;
        if case.name.trim().is_empty() {
            return Err(Mistake::new("a case needs a `name`"));
        }
        one(&case.user, "user", user)?;
        self.turns()?;
        each(&case.answers, "answers", |answer| match answer.tool() {
            Some(ANY_QUESTION) | None => Ok(()),
            Some(tool) => self.callable(tool),
        })?;
        for (name, stubs) in &case.results {
            let checked = self.results(name, stubs);
            checked.map_err(|mistake| mistake.under("results"))?;
        }
        self.roster.check_real_tools(&case.real_tools)?;
        each(&case.expect, "expect", |expect| self.expect(expect))
    }

    fn turns(&mut self) -> Result<(), Mistake> {
        let case = self.case;
        match (&case.prompt, case.turns.is_empty()) {
            (None, true) => Err(Mistake::new("a case needs a `prompt` or `turns`")),
            (Some(_), false) => {
                Err(Mistake::new("a case takes `prompt` or `turns`, not both").under("turns"))
            }
            (Some(_), true) => case.all_turns().try_for_each(|only| self.turn(&only)),
            (None, false) => {
                let keys = [
                    ("attachments", !case.attachments.is_empty()),
                    ("agent", case.agent.is_some()),
                    ("output_schema", case.output_schema.is_some()),
                    ("client_tools", !case.client_tools.is_empty()),
                ];
                if let Some((key, _)) = keys.into_iter().find(|(_, is_set)| *is_set) {
                    let problem = format!(
                        "`{key}` belongs in one of the turns, as in {{ prompt = \"…\", {key} = … }}"
                    );
                    return Err(Mistake::new(problem).under(key));
                }
                each(&case.turns, "turns", |turn| self.turn(turn))
            }
        }
    }

    fn turn(&mut self, turn: &Turn) -> Result<(), Mistake> {
        if turn.prompt.trim().is_empty() {
            return Err(Mistake::new("the prompt is empty").under("prompt"));
        }
        one(&turn.user, "user", user)?;
        self.attachments(&turn.attachments)?;
        each(&turn.earlier, "earlier", |said| {
            if !matches!(said.role, Role::User | Role::Assistant) {
                return Err(Mistake::new("expected `user` or `assistant`").under("role"));
            }
            self.attachments(&said.attachments)
        })?;
        one(&turn.agent, "agent", |agent| self.owner(agent))?;
        one(&turn.output_schema, "output_schema", schema)?;
        each(&turn.client_tools, "client_tools", |tool| {
            schema(&tool.parameters).map_err(|mistake| mistake.under("parameters"))
        })?;
        each(&turn.expect, "expect", |expect| self.expect(expect))
    }

    fn attachments(&mut self, files: &[File]) -> Result<(), Mistake> {
        each(files, "attachments", |file| {
            let attachment = self.case.read(file).map_err(Mistake::new)?;
            self.files.push(derived_id(&attachment.base64().into()));
            Ok(())
        })
    }

    fn takes_results(&self, name: &str) -> Result<(), Mistake> {
        let roster = self.roster;
        let offered = self.client_tools.iter().map(|tool| tool.name.as_str());
        let known = roster.functions().chain(roster.workflows()).chain(offered);
        if roster.is_within_workflow(name) || known.clone().any(|known| known == name) {
            return Ok(());
        }
        if self.callable(name).is_ok() || self.agent(name).is_ok() {
            return Err(Mistake::new(format!(
                "`{name}` is the team's own work; only tools, workflows and remote agents take \
                 results, and questions take `answers`"
            )));
        }
        Err(unknown("tool or workflow", name, known))
    }

    fn results(&mut self, name: &str, stubs: &[Stub]) -> Result<(), Mistake> {
        let named = self.takes_results(name);
        named.map_err(|mistake| mistake.under(name))?;
        each(stubs, name, |stub| {
            if stub.error.is_some() && stub.result.is_some() {
                return Err(Mistake::new("a result takes `result` or `error`, not both"));
            }
            if stub.arguments.is_some() && stub.all_arguments.is_some() {
                let problem = "a result takes `arguments` or `all_arguments`, not both";
                return Err(Mistake::new(problem));
            }
            one(&stub.transfer, "transfer", |agent| self.owner(agent))?;
            self.attachments(&stub.attachments)
        })
    }

    fn expect(&self, expect: &Expect) -> Result<(), Mistake> {
        each(&expect.contains, "contains", |text| filled(text))?;
        each(&expect.excludes, "excludes", |text| filled(text))?;
        each(&expect.judge, "judge", |rubric| filled(rubric.trim()))?;
        each(&expect.pattern, "pattern", |pattern| {
            filled(pattern)?;
            compile(pattern).map(drop).map_err(Mistake::new)
        })?;
        one(&expect.schema, "schema", schema)?;
        one(&expect.owner, "owner", |agent| self.owner(agent))?;
        let exactly = expect.calls_exactly.as_ref().map_or(&[][..], |all| all);
        for (key, calls) in [
            ("calls", &expect.calls[..]),
            ("calls_in_order", &expect.calls_in_order),
            ("calls_exactly", exactly),
            ("never_calls", &expect.never_calls),
            ("approvals", &expect.approvals),
        ] {
            each(calls, key, |call| self.call(call))?;
        }
        each(&expect.parallel, "parallel", |agent| self.agent(agent))?;
        if expect.parallel.len() == 1 {
            return Err(Mistake::new("expected at least two agents").under("parallel"));
        }
        one(&expect.max_cost, "max_cost", amount)?;
        one(&expect.max_seconds, "max_seconds", amount)?;
        for (name, inner) in &expect.agents {
            let checked = self.agent(name).and_then(|()| self.expect(inner));
            checked.map_err(|mistake| mistake.under(name).under("agents"))?;
        }
        Ok(())
    }

    fn call(&self, call: &Call) -> Result<(), Mistake> {
        let named = self.callable(&call.tool);
        named.map_err(|mistake| mistake.under("tool"))?;
        one(&call.arguments, "arguments", |arguments| {
            self.arguments(&call.tool, arguments)
        })?;
        one(&call.schema, "schema", schema)
    }

    /// Refuses arguments that no call of the tool has, since `never_calls` could not fail on them.
    fn arguments(&self, tool: &str, arguments: &Value) -> Result<(), Mistake> {
        let arguments = arguments.as_object();
        let arguments = arguments.ok_or_else(|| Mistake::new("expected a table"))?;
        let own = self.roster.callable();
        let own = own.filter(|it| it.name == tool || it.written_name == tool);
        let offered = self.client_tools.iter().filter(|it| it.name == tool);
        let schemas = own.map(|it| &*it.parameters);
        let schemas = schemas.chain(offered.map(|it| &it.parameters));
        // Several agents may each have a tool of this name.
        let mut checked = Ok(());
        for schema in schemas {
            checked = arguments.iter().try_for_each(|(key, value)| {
                argument(tool, schema, key, value).map_err(|mistake| mistake.under(key))
            });
            if checked.is_ok() {
                break;
            }
        }
        checked
    }

    fn callable(&self, name: &str) -> Result<(), Mistake> {
        let offered = self.client_tools.iter().map(|tool| tool.name.as_str());
        if self.roster.written_names.contains_key(name) {
            return Ok(());
        }
        let written = self.roster.callable().map(|it| it.written_name.as_str());
        among("tool", name, written.chain(offered))
    }

    fn agent(&self, name: &str) -> Result<(), Mistake> {
        among("agent", name, self.roster.agents(|_| true))
    }

    fn owner(&self, name: &str) -> Result<(), Mistake> {
        self.agent(name)?;
        let owners = self.roster.agents(|member| member.is_owner);
        among("owner", name, owners)
    }
}

/// Checks each item of the list under `key`.
fn each<T>(
    items: &[T],
    key: &str,
    mut check: impl FnMut(&T) -> Result<(), Mistake>,
) -> Result<(), Mistake> {
    for (index, item) in items.iter().enumerate() {
        check(item).map_err(|mistake| mistake.under(index).under(key))?;
    }
    Ok(())
}

/// Checks the value under `key`, if there is one.
fn one<T>(
    value: &Option<T>,
    key: &str,
    check: impl FnOnce(&T) -> Result<(), Mistake>,
) -> Result<(), Mistake> {
    let checked = value.as_ref().map_or(Ok(()), check);
    checked.map_err(|mistake| mistake.under(key))
}

fn among<'a>(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), Mistake> {
    if known.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(unknown(kind, name, known))
}

fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Mistake {
    let hint = suggest(name, known);
    let name = excerpt(name, 100);
    Mistake::new(format!("the team has no {kind} `{name}`; {hint}"))
}

/// Checks one argument's name and type, as far as the top of the tool's schema gives them.
fn argument(tool: &str, schema: &Value, key: &str, value: &Value) -> Result<(), Mistake> {
    let properties = schema["properties"].as_object();
    let Some(properties) = properties.filter(|all| !all.is_empty()) else {
        return Ok(());
    };
    let Some(property) = properties.get(key) else {
        let ways = [
            "additionalProperties",
            "patternProperties",
            "allOf",
            "anyOf",
            "oneOf",
            "$ref",
        ];
        if ways
            .iter()
            .any(|way| schema.get(way).is_some_and(|it| it != false))
        {
            return Ok(());
        }
        let hint = suggest(key, properties.keys().map(String::as_str));
        return Err(Mistake::new(format!("`{tool}` takes no `{key}`; {hint}")));
    };
    match property.get("type") {
        Some(kind) if !value.is_null() => check_against_schema(&json!({"type": kind}), value)
            .map_err(|_| Mistake::new(format!("`{tool}` takes a `{key}` of the type {kind}"))),
        _ => Ok(()),
    }
}

fn filled(text: &str) -> Result<(), Mistake> {
    if text.is_empty() {
        return Err(Mistake::new("an empty text checks nothing"));
    }
    Ok(())
}

fn user(user: &impl AsRef<str>) -> Result<(), Mistake> {
    if user.as_ref().trim().is_empty() {
        return Err(Mistake::new("the user is empty; leave it out for none"));
    }
    Ok(())
}

fn schema(schema: &Value) -> Result<(), Mistake> {
    check_schema(schema).map_err(Mistake::new)
}

fn amount(amount: &f64) -> Result<(), Mistake> {
    if !(0.0..f64::INFINITY).contains(amount) {
        return Err(Mistake::new("expected a number, 0 or more"));
    }
    Ok(())
}
