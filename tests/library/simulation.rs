use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use greenroom::model::{Reply, Request};
use greenroom::testing::{Invariant, Report, Scripted, Simulation, Step};
use greenroom::{Agent, Block, Context, Flow, Limits, Role, Runtime, Tool, ToolError, WaitKind};
use serde_json::{Value, json};

use crate::support::*;

/// Gives these replies in each turn, one after the other, and then answers. Each says something,
/// and a call that is made again may say something else.
fn steps(replies: Vec<Reply>) -> Step {
    let calls = AtomicUsize::new(0);
    Step::with(move |request: &Request| {
        let is_prompt = |message: &&greenroom::Message| {
            message.role() == Role::User && !message.text().starts_with('[')
        };
        let turn = request
            .messages
            .iter()
            .rev()
            .take_while(|message| !is_prompt(message));
        let done = turn.filter(|message| {
            message.role() == Role::Assistant && message.author() == Some(&request.agent)
        });
        let mut reply = replies.get(done.count()).cloned().unwrap_or_default();
        let wordings = ["Très bien.", "Très bien, merci.", "All is well."];
        let wording = wordings[calls.fetch_add(1, Ordering::Relaxed) % wordings.len()];
        reply.content.insert(0, Block::Text(wording.into()));
        reply
    })
}

/// Room for only a few events, so that a slow reader has to go back to the store.
fn small_buffers() -> Limits {
    Limits::default().event_bytes(4000)
}

/// Nested fan-out, a workflow with a race, tools of both kinds, approvals at every depth,
/// background tasks and handoffs.
fn everything() -> Simulation {
    let tool = |name| Counter::default().tool(name);
    let worker = Agent::new("worker").tools([
        tool("read").idempotent(),
        tool("write"),
        tool("send").needs_approval(),
    ]);
    let flow = Agent::workflow("flow", |flow: Flow| async move {
        let first = flow
            .first([flow.ask("plain", "a"), flow.ask("plain", "b")])
            .await?;
        flow.step("note", async { Ok(()) }).await?;
        Ok(flow.ask("worker", first).await?)
    });
    let middle = Agent::new("middle").subagents([
        worker.clone(),
        flow.subagents([Agent::new("plain"), worker.clone()]),
    ]);
    let front = Agent::new("front")
        .subagents([middle, worker.clone()])
        .background(worker)
        .tool(tool("write"))
        .handoff("back");
    let back = Agent::new("back")
        .tool(tool("refund").reserved_for_operator())
        .handoff("front");

    let task = json!({"task": "task-1", "message": "[Hurry.]", "question": "q"});
    let opening = asks(&["middle", "worker"])
        .and_call("start_worker", task.clone())
        .and_call("write", json!({}));
    let manage = Reply::call("message_task", task.clone())
        .and_call("wait_for_task", task)
        .and_call("transfer_to_back", json!({}));
    let team = move || {
        let model = Scripted::new()
            .always("plain", "plain")
            .always(
                "worker",
                steps(vec![calls(&["read", "write"]), calls(&["send", "write"])]),
            )
            .always("middle", steps(vec![asks(&["worker", "flow"])]))
            .always("front", steps(vec![opening.clone(), manage.clone()]))
            .always(
                "back",
                steps(vec![calls(&["refund"]), calls(&["transfer_to_front"])]),
            );
        Runtime::builder(model)
            .agents([front.clone(), back.clone()])
            .limits(small_buffers())
    };
    Simulation::new(team)
        .ask("one")
        .ask_with(|thread| thread.ask("two").user("u"))
}

/// A workflow that owns the thread, with steps around an ask that waits for approval.
fn checkout() -> Simulation {
    let till = Agent::workflow("till", |flow: Flow| async move {
        flow.step("charge", async { Ok(()) }).await?;
        let notes = flow
            .all([flow.ask("clerk", "a"), flow.ask("clerk", "b")])
            .await;
        flow.step("receipt", async { Ok(()) }).await?;
        Ok(format!("{} notes", notes.len()))
    });
    let till =
        till.subagent(Agent::new("clerk").tool(Counter::default().tool("send").needs_approval()));
    let team = move || {
        builder(
            &Scripted::new().always("clerk", steps(vec![calls(&["send"])])),
            [till.clone()],
        )
        .limits(small_buffers())
    };
    Simulation::new(team).ask("one").ask("two")
}

/// A sequence with a parallel group, which answers without the members that an outage has failed.
fn debate() -> Simulation {
    let member = |name| Agent::new(name).tool(Counter::default().tool("write"));
    let panel = Agent::parallel("panel", ["pro", "con"].map(member));
    let chair = Agent::new("chair").subagent(panel.clone());
    let debate = Agent::sequence("debate", [panel, chair]);
    let team = move || {
        let model = Scripted::new()
            .always("pro", steps(vec![calls(&["write"])]))
            .always("con", steps(vec![calls(&["write"]), calls(&["write"])]))
            .always("chair", steps(vec![asks(&["panel"])]));
        builder(&model, [debate.clone()]).limits(small_buffers())
    };
    Simulation::new(team).ask("one").ask("two")
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Tools that wait for an approval or for their result.
fn waiting_functions() -> [Tool; 3] {
    let tool = |name| Counter::default().tool(name);
    let build = async |cx: Context| Ok::<_, ToolError>(cx.defer().await?);
    [
        Tool::new("build", "Build it.", build).timeout(seconds(3.0)),
        tool("send").needs_approval(),
        tool("deploy").approval_timeout(seconds(1.0)),
    ]
}

/// The tools with which a model waits in each way.
fn waiting_tools() -> impl Iterator<Item = Tool> {
    let waits = [
        Tool::ask_user(),
        Tool::ask_user_for::<u32>("ask_number", "Ask for a number."),
        Tool::sleep(),
        Tool::wait_for_signal(),
    ];
    waits.into_iter().chain(waiting_functions())
}

/// Supplies the typed answers, and two signals that may come early.
fn with_answers(simulation: Simulation) -> Simulation {
    simulation
        .answers(|wait| match &wait.kind {
            WaitKind::Question { schema, .. } => schema.as_ref().map(|_| json!(7)),
            WaitKind::Signal { name, .. } => (name == "ci").then(|| json!(41)),
            _ => None,
        })
        .signal("ci", json!(40))
        .signal("alert", json!("Disk full."))
}

/// Models that wait in every way, as the owner, as a subagent and as a task that wakes the owner.
fn waiting_models() -> Simulation {
    let agent = |name| {
        Agent::new(name)
            .tools(waiting_tools())
            .question_timeout(seconds(2.0))
    };
    let lead = agent("lead")
        .subagent(agent("expert"))
        .background(agent("watcher"))
        .wake_on_tasks();
    let nap = |seconds| Reply::call("sleep", json!({"seconds": seconds}));
    let which = json!({"question": "Which?", "choices": ["eu", "us"]});
    let team = move || {
        let lead_steps = vec![
            Reply::call("start_watcher", json!({"question": "q"}))
                .and_call("ask_user", which.clone()),
            nap(0.8).and_call("wait_for_signal", json!({"name": "ci", "seconds": 1.5})),
            asks(&["expert"]).and_call("deploy", json!({})),
        ];
        let expert_steps = vec![
            calls(&["build", "send"]).and_call("wait_for_signal", json!({"name": "ci"})),
            nap(0.2).and_call("ask_number", json!({"question": "How many?"})),
        ];
        let watcher_steps = vec![
            calls(&["build"]).and_call("wait_for_signal", json!({"name": "alert"})),
            nap(2.0).and_call("ask_user", json!({"question": "Why?"})),
        ];
        let model = Scripted::new()
            .always("lead", steps(lead_steps))
            .always("expert", steps(expert_steps))
            .always("watcher", steps(watcher_steps));
        builder(&model, [lead.clone()]).limits(small_buffers())
    };
    with_answers(Simulation::new(team).ask("one").ask("two"))
}

/// Workflows that call tools and race their waits, as the owner and as its subagent.
fn waiting_workflows() -> Simulation {
    let canary = Agent::workflow("canary", |flow: Flow| async move {
        let (built, alert) = tokio::join!(
            flow.call("build", json!({})),
            flow.signal::<Value>("alert").timeout(seconds(1.0)),
        );
        Ok(format!("{} {}", built.is_ok(), alert.is_ok()))
    });
    let release = Agent::workflow("release", |flow: Flow| async move {
        let nodes = flow
            .ask_user::<u32>("How many?")
            .timeout(seconds(2.0))
            .await;
        flow.call("deploy", json!({})).await.ok();
        for _ in 0..2 {
            tokio::select! {
                biased;
                _ = flow.signal::<u32>("ci") => {}
                _ = flow.sleep(seconds(0.5)) => {}
                _ = flow.ask("canary", "Watch.") => {}
            }
        }
        tokio::select! {
            biased;
            _ = flow.ask("clerk", "Tell them.") => {}
            _ = flow.call("send", json!({})) => {}
            _ = flow.ask_user_to_choose("Go on?", ["yes", "no"]) => {}
        }
        flow.sleep(Duration::from_hours(24)).await.ok();
        Ok(format!("{}", nodes.is_ok()))
    });
    let release = release.tools(waiting_functions()).subagents([
        canary.tools(waiting_functions()),
        Agent::new("clerk").tools(waiting_tools()),
    ]);
    let team = move || {
        let clerk = calls(&["deploy"]).and_call("wait_for_signal", json!({"name": "ci"}));
        let model = Scripted::new().always("clerk", steps(vec![clerk]));
        builder(&model, [release.clone()]).limits(small_buffers())
    };
    with_answers(Simulation::new(team).ask("one").ask("two"))
}

/// Scripts of the owner and of its subagent, whose calls go by the clock, the dice and a race.
#[cfg(feature = "script")]
fn scripts() -> Simulation {
    let tool = |name| Counter::default().tool(name);
    let agent = |name| {
        let tools = [
            tool("read").idempotent(),
            tool("write"),
            tool("send").needs_approval(),
        ];
        Agent::new(name)
            .tools(tools)
            .tools([Tool::script(), Tool::sleep()])
    };
    let lead = agent("lead").subagents([agent("worker"), Agent::new("plain")]);
    let script = |code| Reply::call("script", json!({"code": code}));
    let outer = script(
        "const ask = question => tools.ask_plain({question});
        const first = await Promise.any([ask('a').then(() => 'a'), ask('b').then(() => 'b')]);
        await Promise.allSettled([
            tools.ask_worker({question: first + Math.random()}),
            tools.write({at: Date.now()}),
            tools.send({first}),
        ]);
        await Promise.race([tools.sleep({seconds: 0.5}), ask(`${Date.now()}`)]);
        return first;",
    );
    let inner =
        script("await Promise.allSettled([tools.read(), tools.send()]); return tools.write()");
    let team = move || {
        let model = Scripted::new()
            .always("plain", "plain")
            .always("worker", steps(vec![inner.clone()]))
            .always(
                "lead",
                steps(vec![outer.clone().and_call("write", json!({}))]),
            );
        builder(&model, [lead.clone()])
            .limits(small_buffers())
            .middleware(NoDivergence)
    };
    Simulation::new(team).ask("one").ask("two")
}

/// Hangs the run of a script that has made other calls in a replay, so that its seed is reported.
#[cfg(feature = "script")]
struct NoDivergence;

#[cfg(feature = "script")]
#[greenroom::async_trait]
impl greenroom::middleware::Middleware for NoDivergence {
    async fn model(
        &self,
        _: &Context,
        request: Request,
        next: greenroom::middleware::NextModel<'_>,
    ) -> Result<Reply, greenroom::middleware::Halt> {
        if results(&request).concat().contains("made other calls") {
            std::future::pending::<()>().await;
        }
        next.run(request).await
    }
}

/// `SEEDS=500` runs more, and `SEEDS=7..8` that one.
fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "40".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Runs the seeds. With `TRACE=1` it prints each claim, record, fault, event and result.
async fn run(simulation: Simulation) -> Report {
    let _tracing = std::env::var_os("TRACE").map(|_| {
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .without_time()
            .with_target(false);
        tracing::subscriber::set_default(subscriber.finish())
    });
    let report = simulation.run(seeds()).await;
    let report = report.unwrap_or_else(|broken| panic!("{broken}"));
    println!("{report:#?}");
    assert!(
        report.reconnections >= report.seeds / 2
            && report.reconnections_in_reply >= report.seeds / 10,
        "readers reconnected, also within replies"
    );
    report
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_a_workflow_that_fails_and_is_resumed() {
    let report = run(checkout()).await;

    assert!(
        report.reopened >= report.seeds / 20,
        "failed runs were resumed"
    );
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_workflows_whose_subagents_are_asked_again() {
    let report = run(debate()).await;

    assert!(
        report.reopened >= report.seeds / 20,
        "failed runs were resumed"
    );
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_under_faults() {
    let report = run(everything()).await;

    let counts = [
        report.answers,
        report.kills,
        report.crashes,
        report.model_failures,
        report.store_failures,
        report.cancels,
        report.reopened,
    ];
    assert!(
        counts.iter().all(|&count| count >= report.seeds / 50),
        "each kind of fault came, and runs still answered"
    );
}

/// Runs the seeds on three nodes, and checks that they met every kind of fault.
async fn run_on_three_nodes(simulation: Simulation) -> Report {
    let report = run(simulation.nodes(3)).await;

    let counts = [
        report.answers,
        report.kills,
        report.crashes,
        report.model_failures,
        report.store_failures,
        report.cancels,
        report.freezes,
        report.handovers,
        report.lost_signals,
    ];
    assert!(
        counts.iter().all(|&count| count >= report.seeds / 40),
        "each kind of fault came, and runs still answered"
    );
    report
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_on_three_nodes() {
    run_on_three_nodes(everything()).await;
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_a_workflow_on_three_nodes() {
    let report = run_on_three_nodes(checkout()).await;

    assert!(
        report.reopened >= report.seeds / 20,
        "failed runs were resumed"
    );
}

/// Checks that the seeds met each kind of wait and each way to end one, and also `others`.
#[track_caller]
fn assert_every_wait(report: &Report, others: &[u64]) {
    let waits = &report.waits;
    let counts = [
        waits.approvals,
        waits.questions,
        waits.timers,
        waits.signals,
        waits.deferred_calls,
        waits.of_owners,
        waits.of_subagents,
        waits.expired,
        waits.answered_by_message,
        waits.early_signals,
        waits.repeated_signals,
        waits.left_to_the_clock,
        waits.cancelled,
        report.clock_jumps,
    ];
    let mut counts = counts.iter().chain(others);
    assert!(
        counts.all(|&count| count >= report.seeds / 20),
        "{report:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_models_that_wait() {
    let report = run(waiting_models()).await;

    let waits = &report.waits;
    assert_every_wait(&report, &[waits.of_tasks, waits.woken, waits.task_turns]);
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_models_that_wait_on_three_nodes() {
    let report = run_on_three_nodes(waiting_models()).await;

    let waits = &report.waits;
    assert_every_wait(&report, &[waits.of_tasks, waits.woken, waits.task_turns]);
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_workflows_that_wait() {
    let report = run(waiting_workflows()).await;

    let waits = &report.waits;
    assert_every_wait(&report, &[waits.of_workflows, waits.lost_races]);
}

#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_workflows_that_wait_on_three_nodes() {
    let report = run_on_three_nodes(waiting_workflows()).await;

    let waits = &report.waits;
    assert_every_wait(&report, &[waits.of_workflows, waits.lost_races]);
}

#[cfg(feature = "script")]
#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_scripts_that_wait() {
    let report = run(scripts()).await;

    let counts = [
        report.answers,
        report.kills,
        report.crashes,
        report.waits.approvals,
    ];
    assert!(counts.iter().all(|&count| count >= report.seeds / 10));
}

#[cfg(feature = "script")]
#[tokio::test(start_paused = true)]
async fn the_invariants_hold_for_scripts_that_wait_on_three_nodes() {
    run_on_three_nodes(scripts()).await;
}

#[tokio::test(start_paused = true)]
async fn a_typed_question_without_a_supplied_answer_is_reported() {
    let team = || {
        let code =
            |flow: Flow| async move { Ok(flow.ask_user::<u32>("How many?").await?.to_string()) };
        builder(&Scripted::new(), [Agent::workflow("count", code)])
    };
    let simulation = Simulation::new(team).ask("go");

    let broken = simulation.run(0..10).await.unwrap_err();
    let report = simulation.answers(|_| Some(json!(3))).run(0..10).await;

    assert_has(&broken.detail, "`count` waits for a typed question");
    assert!(report.unwrap().answers > 0);
}

#[tokio::test(start_paused = true)]
async fn a_seed_gives_the_same_run_each_time() {
    let simulations = [
        (everything(), 12),
        (everything().nodes(3), 12),
        (waiting_models().nodes(3), 4),
        (waiting_workflows(), 4),
        #[cfg(feature = "script")]
        (scripts(), 4),
    ];
    for (simulation, seeds) in simulations {
        for seed in 0..seeds {
            assert_eq!(
                simulation.run([seed]).await,
                simulation.run([seed]).await,
                "seed {seed} of {simulation:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_team_that_hangs_is_reported_with_its_seed() {
    let team = || builder(&Scripted::new().always("a", hangs()), [Agent::new("a")]);

    let broken = Simulation::new(team)
        .ask("go")
        .run(3..50)
        .await
        .unwrap_err();

    assert_eq!(broken.invariant, Invariant::EveryRunEnds);
    assert_eq!(
        Simulation::new(team).ask("go").run([broken.seed]).await,
        Err(broken)
    );
}

/// Seeds that once broke an invariant: a reopened run was cancelled before its owner had started,
/// and an owner was killed as it paused.
#[tokio::test(start_paused = true)]
async fn rare_orders_of_events_hold() {
    everything().nodes(3).run([1106, 5425]).await.unwrap();
    everything().run([7284]).await.unwrap();
}
