//! The `limits` tables, of the team and of an agent.

use std::num::NonZeroUsize;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use crate::Limits;

/// Bounds the limit on depth, because subagents are built by recursion.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of limits")]
pub(super) struct AgentLimits {
    pub(super) model_calls: Option<u32>,
    pub(super) tool_calls: IndexMap<Spanned<String>, u32>,
    pub(super) concurrency: Option<NonZeroUsize>,
    pub(super) seconds: Option<Seconds>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Seconds(Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let duration = Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|duration| !duration.is_zero());
        duration
            .map(Self)
            .ok_or("expected a number of seconds above 0")
    }
}

impl From<Seconds> for Duration {
    fn from(seconds: Seconds) -> Self {
        seconds.0
    }
}

macro_rules! team_limits {
    ($($key:ident: $type:ty => $setter:ident,)*) => {
        #[derive(Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table of limits")]
        pub(super) struct TeamLimits {
            $($key: Option<$type>,)*
        }

        impl TeamLimits {
            pub(super) fn to_limits(&self) -> Limits {
                let mut limits = Limits::default();
                $(if let Some(value) = self.$key {
                    limits = limits.$setter(value.into());
                })*
                limits
            }
        }
    };
}

team_limits! {
    model_calls: u64 => model_calls,
    tokens: u64 => tokens,
    cost: Cost => cost,
    seconds: Seconds => time,
    last_answer: bool => last_answer,
    tasks: usize => tasks,
    messages: usize => messages,
    task_turns: u64 => task_turns,
    signals: usize => signals,
    recoveries: u32 => recoveries,
    agent_model_calls: u32 => agent_model_calls,
    output_retries: u32 => output_retries,
    handoffs: u32 => handoffs,
    depth: Depth => depth,
    calls_per_step: NonZeroUsize => calls_per_step,
    subagents: usize => subagents,
    runs: NonZeroUsize => runs,
    prompt_bytes: NonZeroUsize => prompt_bytes,
    attachment_bytes: usize => attachment_bytes,
    result_bytes: NonZeroUsize => result_bytes,
    script_calls: usize => script_calls,
    script_bytes: NonZeroUsize => script_bytes,
    tool_seconds: Seconds => tool_timeout,
    subagent_seconds: Seconds => subagent_timeout,
    wait_seconds: Seconds => longest_wait,
}

impl TeamLimits {
    pub(super) fn depth(&self) -> usize {
        self.depth.map_or(Limits::DEFAULT_DEPTH, usize::from)
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
struct Depth(usize);

impl TryFrom<usize> for Depth {
    type Error = String;

    fn try_from(depth: usize) -> Result<Self, String> {
        if depth <= MAX_DEPTH {
            Ok(Self(depth))
        } else {
            Err(format!("expected a depth of at most {MAX_DEPTH}"))
        }
    }
}

impl From<Depth> for usize {
    fn from(depth: Depth) -> Self {
        depth.0
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Cost(f64);

impl TryFrom<f64> for Cost {
    type Error = &'static str;

    fn try_from(cost: f64) -> Result<Self, Self::Error> {
        if (0.0..f64::INFINITY).contains(&cost) {
            Ok(Self(cost))
        } else {
            Err("expected a cost of 0 or more")
        }
    }
}

impl From<Cost> for f64 {
    fn from(cost: Cost) -> Self {
        cost.0
    }
}
