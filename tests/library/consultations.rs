//! The model calls of judges and summarizers, and replies that are paid for and not used.

use std::sync::{Arc, Mutex};

use greenroom::middleware::{Halt, Middleware, NextModel};
use greenroom::model::{Reply, Request};
use greenroom::policy::{Guardrail, Stage, Summarize};
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Context, Outcome, Status, Thread, async_trait};
use serde_json::json;

use crate::support::*;

/// Gives a tenant their own model and instructions, and notes each call.
#[derive(Clone)]
struct Tenant {
    model: Scripted,
    seen: Arc<Mutex<Vec<(String, bool)>>>,
}

#[async_trait]
impl Middleware for Tenant {
    async fn model(
        &self,
        cx: &Context,
        mut request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        self.seen
            .lock()
            .unwrap()
            .push((request.agent.to_string(), cx.is_consultation()));
        request.instructions = "Speak as the tenant does.".into();
        next.with_model(&self.model).run(request).await
    }
}

#[tokio::test(start_paused = true)]
async fn judges_and_summarizers_use_the_model_that_middleware_chooses_wherever_it_stands() {
    for tenant_is_outermost in [true, false] {
        let platform = Scripted::new();
        let model = Scripted::new()
            .always("a", "Yes.")
            .always("tone", "pass")
            .always("summarizer", "They talked.");
        let tenant = Tenant {
            model: model.clone(),
            seen: Arc::default(),
        };
        let policies = |agent: Agent| {
            let judge =
                Guardrail::judge("tone", "Block insults.").on([Stage::Input, Stage::Output]);
            agent
                .middleware(judge)
                .middleware(Summarize::new().after_messages(2).keep(1))
        };
        let agent = match tenant_is_outermost {
            true => policies(Agent::new("a").middleware(tenant.clone())),
            false => policies(Agent::new("a")).middleware(tenant.clone()),
        };
        let thread = start(&platform, [agent]).await.new_thread();

        thread.ask("one").await.unwrap();
        let outcome = thread.ask("two").await.unwrap();

        assert_eq!(platform.requests().len(), 0);
        assert_eq!(outcome.usage.model_calls, 4);
        let seen = tenant.seen.lock().unwrap();
        let mut second_turn: Vec<_> = seen[3..]
            .iter()
            .map(|(agent, is_consultation)| (&**agent, *is_consultation))
            .collect();
        second_turn.sort_unstable();
        assert_eq!(
            second_turn,
            [
                ("a", false),
                ("summarizer", true),
                ("tone", true),
                ("tone", true)
            ]
        );
        assert_has(&model.requests_of("tone")[0].instructions, "Block insults.");
        assert_eq!(
            &*model.requests_of("a")[0].instructions,
            "Speak as the tenant does."
        );
    }
}

/// Consults a model under its name before each call that it stands around.
struct Planner(&'static str);

#[async_trait]
impl Middleware for Planner {
    async fn model(
        &self,
        cx: &Context,
        request: Request,
        next: NextModel<'_>,
    ) -> Result<Reply, Halt> {
        cx.consult(None, Request::new(self.0, "Plan.", "What next?"))
            .await?;
        next.run(request).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_does_not_stand_around_its_own_consultation() {
    let model = Scripted::new()
        .always("a", "Yes.")
        .always("one", "A plan.")
        .always("two", "A plan.");
    let agent = Agent::new("a")
        .middleware(Planner("one"))
        .middleware(Planner("two"));

    start(&model, [agent]).await.ask("go").await.unwrap();

    let callers: Vec<_> = model
        .requests()
        .iter()
        .map(|request| request.agent.to_string())
        .collect();
    assert_eq!(callers, ["two", "one", "one", "two", "a"]);
}

/// The calls that the live outcome counts, which the one that is read from the store must count
/// too.
async fn calls_paid(thread: &Thread, live: Outcome) -> u64 {
    let stored = thread.attach(&live.run).await.unwrap();
    assert_eq!(stored.usage_by_agent, live.usage_by_agent);
    stored.usage.model_calls
}

fn no_secrets() -> Guardrail {
    Guardrail::keywords("secrets", ["secret"])
        .unwrap()
        .on([Stage::Output])
}

#[tokio::test(start_paused = true)]
async fn a_blocked_reply_is_in_the_stored_usage() {
    let model = Scripted::new()
        .on("lead", asks(&["a"]))
        .on("a", "A secret.")
        .on("lead", "Another secret.");
    let lead = Agent::new("lead")
        .subagent(Agent::new("a").middleware(no_secrets()))
        .middleware(no_secrets());
    let thread = start(&model, [lead]).await.new_thread();

    let outcome = thread.ask("go").await.unwrap();

    assert!(matches!(outcome.status, Status::Stopped { .. }));
    assert_eq!(calls_paid(&thread, outcome).await, 3);
}

#[tokio::test(start_paused = true)]
async fn the_judge_of_a_refused_task_is_in_the_stored_usage() {
    let both = asks(&["a"]).and_call("start_a", json!({"question": "q"}));
    let model = Scripted::new()
        .on("lead", both)
        .on("lead", "Done.")
        .always("tone", "block");
    let judged = Agent::new("a").middleware(Guardrail::judge("tone", "Block all."));
    let thread = start(
        &model,
        [Agent::new("lead")
            .subagent(judged.clone())
            .background(judged)],
    )
    .await
    .new_thread();

    let outcome = thread.clone().until_idle().ask("go").await.unwrap();

    assert_eq!(calls_paid(&thread, outcome).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_a_cancel_overtakes_is_in_the_stored_usage() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("a", "Hello.")
        .on("tone", behind(&gate, "pass"));
    let agent =
        Agent::new("a").middleware(Guardrail::judge("tone", "Block insults.").on([Stage::Output]));
    let thread = start(&model, [agent]).await.new_thread();
    let run = thread.ask("go").stream();
    gate.reached(1).await;

    thread.cancel().await.unwrap();

    assert_eq!(calls_paid(&thread, run.await.unwrap()).await, 1);
}

#[tokio::test(start_paused = true)]
async fn what_a_subagent_has_paid_is_in_the_stored_usage_when_it_times_out_or_is_cancelled() {
    for is_cancelled in [false, true] {
        let gate = Gate::new();
        let model = Scripted::new()
            .on("lead", asks(&["a"]))
            .on("lead", "Done.")
            .on("a", "Hello.");
        let model = model.on("topic", "pass").on("tone", behind(&gate, "pass"));
        let judged = Agent::new("a")
            .timeout(std::time::Duration::from_secs(5))
            .middleware(Guardrail::judge("topic", "Block gambling."))
            .middleware(Guardrail::judge("tone", "Block insults.").on([Stage::Output]));
        let thread = start(&model, [Agent::new("lead").subagent(judged)])
            .await
            .new_thread();
        let run = thread.ask("go").stream();
        gate.reached(1).await;

        if is_cancelled {
            thread.cancel().await.unwrap();
        }

        assert_eq!(
            calls_paid(&thread, run.await.unwrap()).await,
            if is_cancelled { 3 } else { 4 }
        );
    }
}
