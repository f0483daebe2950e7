//! The two workflows that need no code.

use super::{Agent, Flow};

impl Agent {
    /// A workflow that gives its input to the first of `agents`, and each one's answer to the next.
    /// The last answer is its own, and a failure or a guardrail's stop ends it. The last agent
    /// is held to the sequence's [`output`](Self::output), unless it has one of its own.
    pub fn sequence(name: impl AsRef<str>, agents: impl IntoIterator<Item = Self>) -> Self {
        let sequence = Self::over(name, agents, |flow, names| async move {
            let mut text = flow.input().to_owned();
            let mut attachments = flow.attachments();
            for name in &names {
                text = flow
                    .ask_with(name, text, std::mem::take(&mut attachments))
                    .await
                    .map_err(|error| flow.pass_up(error))?;
            }
            Ok(text)
        });
        sequence.with(|sequence| {
            for (step, tool) in sequence.tools.iter_mut().enumerate() {
                tool.step = Some(step);
            }
        })
    }

    /// A workflow that gives its input to all of `agents` at once. It answers with what each said
    /// or failed with, in order and under its name, and fails only if all do.
    pub fn parallel(name: impl AsRef<str>, agents: impl IntoIterator<Item = Self>) -> Self {
        Self::over(name, agents, |flow, names| async move {
            let results = flow
                .all(
                    names
                        .iter()
                        .map(|name| flow.ask_with(name, flow.input(), flow.attachments())),
                )
                .await;
            let sections = names
                .iter()
                .zip(&results)
                .map(|(name, result)| match result {
                    Ok(answer) => format!("## {name}\n{answer}"),
                    Err(error) => format!("## {name}\n[{error}]"),
                });
            let text = sections.collect::<Vec<_>>().join("\n\n");
            if results.iter().any(Result::is_ok) {
                Ok(text)
            } else {
                Err(format!("no agent answered:\n{text}").into())
            }
        })
    }

    fn over<F>(
        name: impl AsRef<str>,
        agents: impl IntoIterator<Item = Self>,
        code: fn(Flow, Vec<String>) -> F,
    ) -> Self
    where
        F: Future<Output = Result<String, crate::ToolError>> + Send + 'static,
    {
        let agents: Vec<_> = agents.into_iter().collect();
        let names: Vec<_> = agents.iter().map(|agent| agent.name().to_owned()).collect();
        Self::workflow(name, move |flow| code(flow, names.clone())).subagents(agents)
    }
}
