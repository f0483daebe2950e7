//! Finds out which expectations do not hold of a transcript.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use regex::Regex;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::calls::{self, is_part_of};
use super::case::Case;
use super::expect::{Ending, Expect, Function, Score};
use super::judge::Judge;
use super::report::{Finding, Verdict};
use super::transcript::{End, Transcript};
use crate::util::{excerpt, list, panic_text};
use crate::{Status, StopReason, Usage, Wait, WaitKind, check_against_schema};

/// Scores one trial, and collects what is wrong with it.
pub(super) struct Scorer<'a> {
    judge: &'a Judge,
    /// Whether the trial has met faults, which take time.
    has_faults: bool,
    turn: Option<usize>,
    agent: Option<String>,
    /// How the run at hand may end, besides with an answer.
    may_end: Option<Ending>,
    pub(super) findings: Vec<Finding>,
    pub(super) judge_usage: Usage,
}

impl<'a> Scorer<'a> {
    pub(super) fn new(judge: &'a Judge, has_faults: bool) -> Self {
        Self {
            judge,
            has_faults,
            turn: None,
            agent: None,
            may_end: None,
            findings: Vec::new(),
            judge_usage: Usage::default(),
        }
    }

    /// Of a trial whose run has failed, only the turns before that are scored.
    pub(super) async fn score_case(
        &mut self,
        case: &Case,
        turns: &[Arc<Transcript>],
        whole: &Arc<Transcript>,
    ) {
        let scored = case.turns.iter().zip(turns).zip(1..);
        for ((turn, run), number) in scored.filter(|((_, run), _)| run.failure().is_none()) {
            self.turn = Some(number);
            self.may_end = turn.expect.iter().find_map(|expect| expect.status);
            if number == case.turns.len() {
                self.may_end = case.final_status();
            } else if self.may_end.is_none() {
                // The next turn may be the answer to its question.
                self.may_end = turn.expect.is_empty().then_some(Ending::Waiting);
                self.require_answer(run);
            }
            for expect in turn.expect.iter() {
                self.score(expect, run).await;
            }
        }
        if let Some(failure) = whole.failure() {
            self.turn = (case.turns.len() > 1).then_some(turns.len());
            return self.record(Verdict::RunError, "run", failure);
        }
        self.turn = None;
        self.may_end = case.final_status();
        if self.may_end.is_none() {
            self.require_answer(whole);
        }
        for expect in case.expect.iter() {
            self.score(expect, whole).await;
        }
    }

    /// For a run or an agent of which no status is expected. One that never got to its answer would
    /// pass a check such as `never_calls` without deserving it.
    fn require_answer(&mut self, run: &Transcript) {
        for End { status, .. } in &run.ends {
            let has_answer = match status {
                Status::Answered => true,
                Status::Stopped { reason } => matches!(reason, StopReason::Guardrail { .. }),
                _ => false,
            };
            if !has_answer && !self.may_end.is_some_and(|ending| ending.is(status)) {
                self.fail("status", describe(status, &run.waits));
            }
        }
    }

    async fn score(&mut self, expect: &Expect, run: &Arc<Transcript>) {
        for end in &run.ends {
            if expect.status.is_some_and(|ending| !ending.is(&end.status)) {
                self.fail("status", describe(&end.status, &run.waits));
            }
            self.text(expect, end);
            self.output(expect, &end.text);
        }
        self.thread(expect, run);
        self.calls(expect, run);
        self.budgets(expect, run);
        for function in &expect.functions {
            self.function(function, run).await;
        }
        for rubric in expect.judge.iter() {
            match self.judge.grade(rubric, run, &mut self.judge_usage).await {
                Ok(Score::Pass) => {}
                Ok(Score::Fail(reason)) => {
                    self.fail("judge", format!("{}: {reason}", quoted(rubric)));
                }
                Err(error) => self.record(Verdict::ScorerError, "judge", error.to_string()),
            }
        }
        for (name, expect) in &expect.agents {
            let outer = self.agent.replace(name.clone());
            match run.agent(name) {
                Some(part) => {
                    if expect.status.is_none() {
                        self.require_answer(&part);
                    }
                    Box::pin(self.score(expect, &Arc::new(part))).await;
                }
                None => self.fail(
                    "agents",
                    "it was never asked, and never had the thread".into(),
                ),
            }
            self.agent = outer;
        }
    }

    fn text(&mut self, expect: &Expect, end: &End) {
        let text = comparable(&end.text);
        let answer = quoted(&end.text);
        if let Some(wanted) = &expect.equals
            && comparable(wanted).trim() != text.trim()
        {
            self.fail("equals", format!("{answer} is not {}", quoted(wanted)));
        }
        for wanted in expect.contains.iter() {
            if !text.contains(&comparable(wanted)) {
                self.fail("contains", format!("{} is not in {answer}", quoted(wanted)));
            }
        }
        for unwanted in expect.excludes.iter() {
            if text.contains(&comparable(unwanted)) {
                self.fail("excludes", format!("{} is in {answer}", quoted(unwanted)));
            }
        }
        for pattern in expect.pattern.iter() {
            match compile(pattern) {
                Ok(regex) if regex.is_match(&text) => {}
                Ok(_) => self.fail("pattern", format!("/{pattern}/ does not match {answer}")),
                Err(error) => self.record(Verdict::ScorerError, "pattern", error.to_string()),
            }
        }
    }

    fn output(&mut self, expect: &Expect, text: &str) {
        if expect.output.is_none() && expect.schema.is_none() {
            return;
        }
        let Ok(output) = serde_json::from_str::<Value>(text) else {
            return self.fail("output", format!("{} is not JSON", quoted(text)));
        };
        if let Some(wanted) = &expect.output
            && !is_part_of(wanted, &output)
        {
            self.fail("output", differs("it", Some(&output), wanted));
        }
        if let Some(schema) = &expect.schema
            && let Err(fault) = check_against_schema(schema, &output)
        {
            self.fail("schema", fault.to_string());
        }
    }

    fn thread(&mut self, expect: &Expect, run: &Transcript) {
        for (key, wanted) in &expect.state {
            let value = run.state.get::<Value>(key).unwrap_or_default();
            if !is_part_of(wanted, value.as_ref().unwrap_or(&Value::Null)) {
                self.fail(
                    "state",
                    differs(&format!("`{key}`"), value.as_ref(), wanted),
                );
            }
        }
        if let Some(wanted) = &expect.owner
            && *wanted != run.owner
        {
            self.fail("owner", format!("it is `{}`, not `{wanted}`", run.owner));
        }
    }

    fn calls(&mut self, expect: &Expect, run: &Transcript) {
        let made = run.calls();
        let exactly = expect.calls_exactly.as_ref();
        for (scorer, result) in [
            ("calls", calls::in_any_order(&expect.calls, made)),
            (
                "calls_in_order",
                calls::in_order(&expect.calls_in_order, made),
            ),
            (
                "calls_exactly",
                exactly.map_or(Ok(()), |all| calls::exactly(all, made)),
            ),
            ("never_calls", calls::never(&expect.never_calls, made)),
            ("approvals", calls::approvals(&expect.approvals, made)),
        ] {
            if let Err(reason) = result {
                self.fail(scorer, reason);
            }
        }
        if !expect.parallel.is_empty() && !run.ran_in_parallel(&expect.parallel) {
            let agents = list(expect.parallel.iter().map(String::as_str));
            self.fail(
                "parallel",
                format!("{agents} were never all at work at once"),
            );
        }
    }

    fn budgets(&mut self, expect: &Expect, run: &Transcript) {
        let usage = run.usage;
        let tool_calls = run.calls.len() as u64;
        let seconds = run.time.as_millis() as f64 / 1000.0;
        self.budget("max_model_calls", usage.model_calls, expect.max_model_calls);
        self.budget("max_tool_calls", tool_calls, expect.max_tool_calls);
        self.budget("max_tokens", usage.tokens(), expect.max_tokens);
        self.budget("max_cost", usage.cost_at_least(), expect.max_cost);
        if !self.has_faults {
            self.budget("max_seconds", seconds, expect.max_seconds);
        }

        // What is known of these is a lower bound, which can fail a budget but not pass it.
        if expect.max_tokens.is_some() && usage.unmetered_calls > 0 {
            let reason = "the provider did not report the tokens of every call";
            self.record(Verdict::ScorerError, "max_tokens", reason.into());
        }
        if expect.max_cost.is_some() && usage.model_calls > 0 && usage.cost().is_none() {
            let reason = "the cost of some calls is unknown; give their model a price";
            self.record(Verdict::ScorerError, "max_cost", reason.into());
        }
    }

    fn budget<T: PartialOrd + std::fmt::Display>(
        &mut self,
        scorer: &str,
        used: T,
        most: Option<T>,
    ) {
        if let Some(most) = most.filter(|most| used > *most) {
            self.fail(scorer, format!("{used} is more than {most}"));
        }
    }

    async fn function(&mut self, Function { name, score }: &Function, run: &Arc<Transcript>) {
        let scoring = AssertUnwindSafe(async { score(run.clone()).await });
        match scoring.catch_unwind().await {
            Ok(Ok(Score::Pass)) => {}
            Ok(Ok(Score::Fail(reason))) => self.fail(name, reason),
            Ok(Err(error)) => self.record(Verdict::ScorerError, name, error.to_string()),
            Err(panic) => {
                let reason = format!("it panicked: {}", panic_text(panic));
                self.record(Verdict::ScorerError, name, reason);
            }
        }
    }

    fn fail(&mut self, scorer: &str, reason: String) {
        self.record(Verdict::Failed, scorer, reason);
    }

    fn record(&mut self, verdict: Verdict, scorer: &str, reason: String) {
        self.findings.push(Finding {
            turn: self.turn,
            agent: self.agent.clone(),
            ..Finding::new(verdict, scorer, &reason)
        });
    }
}

/// The same for texts that look the same, however their accents and line ends were saved.
fn comparable(text: &str) -> String {
    text.replace("\r\n", "\n").nfc().collect()
}

pub(super) fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(&comparable(pattern))
}

fn quoted(text: &str) -> String {
    Value::from(excerpt(text, 300)).to_string()
}

fn differs(subject: &str, value: Option<&Value>, wanted: &Value) -> String {
    let show = |value: &Value| excerpt(&value.to_string(), 300);
    let value = value.map_or("not set".into(), show);
    format!("{subject} is {value}, and {} was expected", show(wanted))
}

fn describe(status: &Status, waits: &[Wait]) -> String {
    match status {
        Status::Answered => "it answered".into(),
        Status::Waiting => {
            let subjects: Vec<_> = waits.iter().map(subject).collect();
            let subjects = list(subjects.iter().map(String::as_str));
            format!("it waits for {subjects}, which the case's `answers` do not give")
        }
        Status::Stopped { reason } => format!("it stopped: {reason}"),
        Status::Failed { error } => format!("it failed: {error}"),
        _ => "it was cancelled".into(),
    }
}

fn subject(wait: &Wait) -> String {
    match &wait.kind {
        WaitKind::Approval { tool, .. } => format!("a decision on `{tool}`"),
        // Its text is left to the conversation, where it has no real values for its placeholders.
        WaitKind::Question { .. } => format!("an answer to a question of `{}`", wait.agent),
        WaitKind::Signal { name, .. } => format!("the signal `{name}`"),
        WaitKind::Tool { tool, .. } => format!("the result of `{tool}`"),
        _ => "a timer".into(),
    }
}
