//! What a workflow undoes if it ends without an answer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::model::Reply;
use greenroom::store::Memory;
use greenroom::testing::Scripted;
use greenroom::{Agent, Flow, Runtime, ToolError, json};
use serde_json::Value;

use crate::support::*;

#[derive(Clone, Default)]
struct Undone(Arc<Mutex<Vec<Value>>>);

impl Undone {
    /// It begins job 7, and then does as its user says.
    fn workflow(&self) -> Agent {
        let undone = self.0.clone();
        let job = Agent::workflow("job", |flow: Flow| async move {
            flow.step("begin", async { Ok(flow.set_cleanup(7)?) })
                .await?;
            match flow.ask_user::<String>("And now?").await?.as_str() {
                "hang" => std::future::pending().await,
                "fail" => Err("It failed.".into()),
                "undo and fail" => {
                    flow.step("undo", async { Ok(flow.set_cleanup(())?) })
                        .await?;
                    Err("It failed.".into())
                }
                _ => Ok::<_, ToolError>("Done."),
            }
        });
        job.timeout(Duration::from_secs(5)).cleanup(move |value| {
            undone.lock().unwrap().push(value);
            async { Ok(()) }
        })
    }

    async fn take(&self) -> Vec<Value> {
        quiesce().await;
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

async fn answer(runtime: &Runtime, text: &str) {
    let thread = runtime.thread("t");
    let wait = thread.waits().await.unwrap().remove(0);
    thread.answer(&wait.id, text).await.ok();
}

#[tokio::test(start_paused = true)]
async fn it_runs_once_at_every_end_but_an_answer_wherever_the_workflow_stands() {
    for role in ["owner", "subagent", "task"] {
        for (end, is_undone) in [
            ("answer", false),
            ("undo and fail", false),
            ("fail", true),
            ("hang", true),
            ("cancel", true),
        ] {
            if (role, end) == ("owner", "hang") {
                continue;
            }
            let undone = Undone::default();
            let (agent, call) = match role {
                "owner" => (undone.workflow(), ""),
                "subagent" => (Agent::new("lead").subagent(undone.workflow()), "ask_job"),
                _ => (
                    Agent::new("lead").background(undone.workflow()),
                    "start_job",
                ),
            };
            let model = Scripted::new()
                .on("lead", Reply::call(call, json!({"question": "Go."})))
                .always("lead", "Over.");
            let store = Memory::new();
            let start = || {
                builder(&model, [agent.clone()])
                    .store(store.clone())
                    .start()
            };
            let first = start().await.unwrap();
            first.thread("t").until_idle().ask("Go.").await.unwrap();
            first.shutdown().await;
            assert!(undone.take().await.is_empty(), "{role}");

            let runtime = start().await.unwrap();
            match end {
                "cancel" => runtime.thread("t").cancel().await.unwrap(),
                text => answer(&runtime, text).await,
            }
            tokio::time::sleep(Duration::from_secs(10)).await;

            let expected = Vec::from_iter(is_undone.then_some(json!(7)));
            assert_eq!(undone.take().await, expected, "{role}, {end}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_kill_nor_the_end_of_a_fork_runs_it() {
    let undone = Undone::default();
    let runtime = start(&Scripted::new(), [undone.workflow()]).await;
    let thread = runtime.thread("t");
    let question = thread.ask("Go.").await.unwrap().waits.remove(0);
    runtime.threads().fork("t", "copy", None).await.unwrap();

    runtime.thread("copy").cancel().await.unwrap();
    let _run = thread.answer(&question.id, "hang").stream();
    quiesce().await;
    kill(&runtime, Some("job"));

    assert!(undone.take().await.is_empty());
    thread.cancel().await.unwrap();
    assert_eq!(undone.take().await, [7]);
}

#[tokio::test(start_paused = true)]
async fn one_that_hangs_holds_up_a_shutdown_for_ten_seconds() {
    let job = Agent::workflow("job", |flow: Flow| async move {
        flow.step("begin", async { Ok(flow.set_cleanup(7)?) })
            .await?;
        Err::<String, ToolError>("It failed.".into())
    });
    let job = job.cleanup(|_: u32| std::future::pending());
    let runtime = start(&Scripted::new(), [job]).await;
    let began = tokio::time::Instant::now();

    runtime.ask("Go.").await.unwrap_err();
    runtime.shutdown().await;

    assert_eq!(began.elapsed().as_secs(), 10);
}
