//! What each call of a model means to its agent.

use serde_json::Value;

use super::compiled::{Action, CompiledAgent};
use super::lookup::LookupTool;
use super::tool::{Body, Placeholders};
use super::{Tool, task};
use crate::turn::{
    CallCounts, Callee, JobKind, Route, Rules, SCREENED_SIGNAL_NAME, Selection, Settings, Subject,
    parse_arguments,
};
use crate::util::{excerpt, guarded, list};
use crate::{Message, State, ToolCall, schema};

impl CompiledAgent {
    /// Checks a call with the real values that the tool will get. The job keeps the placeholders,
    /// since it is recorded.
    fn route_tool(&self, tool: &Tool, arguments: Value, state: &State) -> Result<Route, String> {
        let arguments = tool.arguments.converted(arguments);
        // Check the name before the schema, so that the error lists the subagents.
        if let Body::AnyOf(members) = &tool.body {
            task::choose(members, &arguments)?;
        }
        let real = match tool.placeholders {
            Placeholders::Reveal => self.middleware.reveal(state, &arguments)?,
            Placeholders::Keep => None,
        };
        if matches!(tool.body, Body::Function(_)) && tool.placeholders == Placeholders::Reveal {
            self.middleware
                .refuse_stand_ins(state, real.as_ref().unwrap_or(&arguments))?;
        }
        match &real {
            Some(real) => tool.arguments.check_secret(real)?,
            None => tool.arguments.check(&arguments)?,
        }
        let is_gated = tool
            .needs_approval
            .as_ref()
            .is_some_and(|condition| condition(real.as_ref().unwrap_or(&arguments)));
        let name = tool.name.clone();
        let job = match &tool.body {
            Body::Function(_) => JobKind::Tool {
                tool: name,
                arguments,
            },
            Body::TaskTool(kind) => kind.job(&arguments, state)?,
            Body::Lookup(kind) => JobKind::Lookup(kind.lookup(&arguments)?),
            Body::Wait(kind) => {
                let request = kind.request(&arguments, tool.timeout)?;
                if let Subject::Signal { name, .. } = &request.subject
                    && self.middleware.find_stand_in(state, name).is_some()
                {
                    return Err(SCREENED_SIGNAL_NAME.into());
                }
                JobKind::Wait {
                    tool: name,
                    request: Box::new(request),
                    arguments,
                }
            }
            Body::Agent { task, .. } if tool.background => JobKind::Start {
                tool: name,
                task: task(&arguments)?,
                arguments,
            },
            Body::Agent { task, .. } => JobKind::Delegate {
                tool: name,
                task: task(&arguments)?,
                arguments,
            },
            Body::Script(_) => JobKind::Delegate {
                tool: name,
                task: schema::typed(&arguments["code"])?,
                arguments,
            },
            Body::AnyOf(members) => JobKind::Delegate {
                tool: name,
                task: task::choose(members, &arguments)?.task,
                arguments,
            },
        };
        Ok(Route::Run {
            job,
            gate: is_gated.then_some(tool.gate),
            idempotent: tool.idempotent,
        })
    }
}

impl Rules for CompiledAgent {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn route(
        &self,
        name: &str,
        arguments: &str,
        ordinal: u32,
        state: &State,
    ) -> Result<Route, String> {
        let action = self
            .actions
            .get(name)
            .or_else(|| LookupTool::named(name).map(LookupTool::action))
            .ok_or_else(|| self.unknown_tool(name))?;
        let earlier = self.script.as_ref();
        let earlier = earlier.and_then(|script| script.earlier_calls.get(name));
        if let Action::Tool(Tool {
            max_calls: Some(limit),
            ..
        }) = action
            && ordinal.saturating_add(*earlier.unwrap_or(&0)) > *limit
        {
            return Err(format!(
                "Not run: `{name}` may be called at most {limit} times in one turn. Go on without \
                 it."
            ));
        }
        let route = parse_arguments(arguments).and_then(|arguments| match action {
            Action::Tool(tool) => guarded(|| self.route_tool(tool, arguments, state)),
            Action::Transfer(handoff) => {
                guarded(|| handoff.propose(arguments).map(Route::Transfer))
            }
        });
        route.map_err(|fault| format!("Not run: the arguments for `{name}` are wrong: {fault}"))
    }

    fn call_limits(&self) -> CallCounts {
        let limit = |name: &String| Some((name.clone(), self.tool(name)?.max_calls?));
        self.actions.keys().filter_map(limit).collect()
    }

    fn callee(&self, tool: &str) -> Callee {
        match self.tool(tool).map(|tool| &tool.body) {
            Some(Body::Agent { .. } | Body::AnyOf(_)) => Callee::Subagent,
            Some(Body::Script(_)) => Callee::Script,
            _ => Callee::Other,
        }
    }

    fn is_verbatim(&self, call: &ToolCall) -> bool {
        let Some(tool) = self.tool(&call.tool).filter(|tool| !tool.background) else {
            return false;
        };
        match &tool.body {
            Body::AnyOf(members) => parse_arguments(&call.arguments).is_ok_and(|arguments| {
                let arguments = tool.arguments.converted(arguments);
                task::choose(members, &arguments).is_ok_and(|choice| choice.member.0.verbatim)
            }),
            _ => tool.agents().iter().any(|agent| agent.0.verbatim),
        }
    }

    fn has_middleware(&self) -> bool {
        !self.middleware.is_empty()
    }

    fn is_repeatable(&self, tool: &str) -> bool {
        self.tool(tool).is_some_and(|tool| tool.repeatable)
    }

    fn may_hand_over(&self, to: &str) -> Result<(), String> {
        let others = || {
            self.owners
                .iter()
                .filter(|owner| *owner != self.name())
                .map(|owner| &**owner)
        };
        match to {
            _ if self.owners.is_empty() => {
                Err("a subagent cannot hand the conversation off".to_owned())
            }
            _ if others().any(|other| other == to) => Ok(()),
            _ if to == &**self.name() => Err(format!(
                "`{to}` has the conversation already; the others are: {}",
                list(others())
            )),
            _ => Err(format!(
                "there is no agent `{}`; the others are: {}",
                excerpt(to, 64),
                list(others())
            )),
        }
    }

    fn view(&self, to: &str, transcript: &[Message]) -> Result<Selection, String> {
        let handoff = self
            .agent
            .0
            .handoffs
            .iter()
            .find(|handoff| &*handoff.to == to);
        handoff.map_or(Ok(Selection::Everything), |handoff| {
            guarded(|| Ok(handoff.selection(transcript)))
        })
    }
}
