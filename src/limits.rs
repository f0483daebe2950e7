//! The bounds on a runtime and on each of its runs.

use std::time::Duration;

use crate::{StopReason, Usage};

/// The bounds on a runtime and on each of its runs. A refusal names the limit that caused it.
///
/// ```
/// let limits = greenroom::Limits::default().model_calls(40).tokens(200_000).handoffs(4);
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Limits {
    pub(crate) model_calls: u64,
    pub(crate) tokens: Option<u64>,
    pub(crate) cost: Option<f64>,
    pub(crate) time: Option<Duration>,
    pub(crate) last_answer: bool,
    pub(crate) tasks: usize,
    pub(crate) task_turns: u64,
    pub(crate) messages: usize,
    pub(crate) signals: usize,
    pub(crate) longest_wait: Duration,
    pub(crate) recoveries: u32,
    pub(crate) agent_model_calls: u32,
    pub(crate) output_retries: u32,
    pub(crate) handoffs: u32,
    pub(crate) depth: usize,
    pub(crate) calls_per_step: usize,
    pub(crate) subagents: usize,
    pub(crate) runs: usize,
    pub(crate) prompt_bytes: usize,
    pub(crate) attachment_bytes: usize,
    pub(crate) result_bytes: usize,
    pub(crate) event_bytes: usize,
    pub(crate) script_calls: usize,
    pub(crate) script_bytes: usize,
    pub(crate) tool_timeout: Duration,
    pub(crate) subagent_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) idle_threads: usize,
    pub(crate) restarts: usize,
    pub(crate) restart_window: Duration,
    pub(crate) restart_backoff: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            model_calls: 2000,
            tokens: None,
            cost: None,
            time: None,
            last_answer: false,
            tasks: 64,
            task_turns: 16,
            messages: 64,
            signals: 64,
            longest_wait: Duration::from_hours(24 * 1000),
            recoveries: 5,
            agent_model_calls: 500,
            output_retries: 2,
            handoffs: 16,
            depth: Self::DEFAULT_DEPTH,
            calls_per_step: 1024,
            subagents: 16_384,
            runs: 10_000,
            prompt_bytes: 8 << 20,
            attachment_bytes: 32 << 20,
            result_bytes: 8 << 20,
            event_bytes: 16 << 20,
            script_calls: 10_000,
            script_bytes: 128 << 20,
            tool_timeout: Duration::from_mins(10),
            subagent_timeout: Duration::from_hours(6),
            idle_timeout: Duration::from_mins(1),
            idle_threads: 10_000,
            restarts: 5,
            restart_window: Duration::from_mins(1),
            restart_backoff: Duration::from_millis(20),
        }
    }
}

impl Limits {
    /// Whether a run that has begun `calls` model calls and spent `usage` may make another for
    /// `agent`. One call is held back for the owner's last answer, if it is to give one.
    pub(crate) fn check_budget(
        &self,
        agent: &str,
        calls: u64,
        usage: Usage,
        call: CallKind,
    ) -> Result<(), StopReason> {
        let held_back = u64::from(self.last_answer && call == CallKind::Ordinary);
        if calls.saturating_add(held_back) >= self.model_calls {
            return Err(StopReason::ModelCalls {
                agent: agent.into(),
                limit: self.model_calls,
            });
        }
        match (self.tokens, self.cost) {
            _ if call == CallKind::LastAnswer => Ok(()),
            (Some(limit), _) if usage.tokens() >= limit => Err(StopReason::Tokens {
                agent: agent.into(),
                limit,
            }),
            (_, Some(limit)) if usage.cost_at_least() >= limit || usage.unmetered_calls > 0 => {
                Err(StopReason::Cost {
                    agent: agent.into(),
                    limit,
                })
            }
            _ => Ok(()),
        }
    }
}

/// What a model call is to a run's budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Ordinary,
    /// The owner's answer at a limit, which may overshoot the tokens and the cost.
    LastAnswer,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(self, limit: $type) -> Self {
            Self { $name: limit.into(), ..self }
        }
    )*};
}

impl Limits {
    /// How deep subagents nest unless [`depth`](Self::depth) is set.
    pub const DEFAULT_DEPTH: usize = 8;

    setters! {
        /// Model calls per run, by the whole tree. Default: 2,000.
        model_calls: u64;
        /// Tokens per run, read and written by the whole tree. Calls in flight may overshoot it. No
        /// limit by default.
        tokens: u64;
        /// Cost per run, by the whole tree, in the currency of the models'
        /// [prices](crate::model::Price). Calls in flight may overshoot it, and a reply whose cost
        /// is unknown fails its agent. No limit by default.
        cost: f64;
        /// Working time per run. Waits and downtime do not count. No limit by default.
        time: Duration;
        /// Whether an agent at a limit on calls, tokens, cost or time gives a last answer without
        /// tools. That call counts within the limits on calls, and may overshoot the tokens and the
        /// cost, and the time by a minute. Default: no.
        last_answer: bool;
        /// Background tasks per thread whose results have not been read. Default: 64.
        tasks: usize;
        /// Runs in a row that [finished tasks start](crate::Agent::wake_on_tasks), each with a budget
        /// of its own. A further result waits for the next message. Default: 16.
        task_turns: u64;
        /// Messages to running agents per thread that have not been read. Default: 64.
        messages: usize;
        /// Signals per thread that came early, and that no wait has taken. Default: 64.
        signals: usize;
        /// How far ahead a timer or a deadline may lie. Default: 1,000 days.
        longest_wait: Duration;
        /// How often interrupted work is resumed with no call succeeding, before it is parked.
        /// Default: 5.
        recoveries: u32;
        /// Model calls per agent and turn, for agents that set no limit of their own. Default: 500.
        agent_model_calls: u32;
        /// How often per turn a model is told that its answer is not of the type asked for, and
        /// tries again. Default: 2.
        output_retries: u32;
        /// Handoffs per turn. Default: 16.
        handoffs: u32;
        /// How deep subagents nest. Default: 8.
        depth: usize;
        /// Calls in one model reply; the rest get an error result. Also how many asks of one
        /// workflow run at once. Default: 1,024.
        calls_per_step: usize;
        /// Subagents alive at once in one run. Default: 16,384.
        subagents: usize;
        /// Threads with agents at work. As many turns again may be queued. Default: 10,000.
        runs: usize;
        /// Bytes in a prompt, and in a run's context. Default: 8 MiB.
        prompt_bytes: usize;
        /// Bytes in the attachments of one prompt or one result. Default: 32 MiB.
        attachment_bytes: usize;
        /// Bytes of a call's result that are stored. Of a longer one the middle is cut out, with a
        /// note. [`Compaction`](crate::Compaction) decides how much the model is sent. Default: 8
        /// MiB.
        result_bytes: usize;
        /// Bytes of unread events kept for one reader. Default: 16 MiB.
        event_bytes: usize;
        /// Calls that one script makes. Default: 10,000.
        script_calls: usize;
        /// Bytes of one script's memory, and also of all its calls' arguments and results. Default:
        /// 128 MiB.
        script_bytes: usize;
        /// Time for a call of a tool that sets none of its own, and for which a script computes.
        /// Default: 10 minutes.
        tool_timeout: Duration;
        /// Time for a call of a subagent that sets none of its own. Default: 6 hours.
        subagent_timeout: Duration;
        /// How long an idle thread keeps its actor. Default: 1 minute.
        idle_timeout: Duration;
        /// How many idle threads keep their actors. Default: 10,000.
        idle_threads: usize;
        /// Restarts of one actor within the restart window, after which it is given up on, as it is
        /// after ten times as many in all. Default: 5.
        restarts: usize;
        /// How long a restart counts against its actor. Default: 1 minute.
        restart_window: Duration;
        /// The wait before the second restart in a window, which doubles up to 128 times as much.
        /// The first is made at once. Default: 20 ms.
        restart_backoff: Duration;
    }
}
