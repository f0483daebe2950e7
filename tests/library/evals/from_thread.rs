//! Cases that are made of stored threads.

use greenroom::a2a::RemoteAgent;
use greenroom::eval::Expect;
use greenroom::model::ToolSpec;
use greenroom::{Attachment, Context, Flow, Message, Output, Runtime, ToolError, Transfer};

use super::*;

/// The case of the thread `t`, by way of both file formats.
async fn cases_of(runtime: &Runtime) -> [Case; 2] {
    let case = Case::from_thread(&runtime.threads(), "t").await.unwrap();
    let toml = parse(&case.to_toml().unwrap()).remove(0);
    let jsonl = Case::parse(json!(case).to_string(), "c.jsonl")
        .unwrap()
        .remove(0);
    assert_eq!(json!(toml), json!(case));
    [toml, jsonl]
}

/// What each request showed its model, without the ids that differ from run to run.
fn shown(requests: &[Request]) -> Vec<Value> {
    let show = |request: &Request| {
        let files = request.messages.iter().flat_map(Message::attachments);
        let files: Vec<_> = files.map(|file| (file.name(), file.base64())).collect();
        let tools: Vec<_> = request.tools.iter().map(|tool| &tool.name).collect();
        json!([
            request.agent,
            request.instructions,
            said(request),
            results(request),
            files,
            tools
        ])
    };
    requests.iter().map(show).collect()
}

/// The model is sent the very same requests in the case as it was in the thread.
async fn assert_replays(runtime: &Runtime, team: RuntimeBuilder, model: &Scripted, answer: &str) {
    let original = shown(&model.requests());
    for case in cases_of(runtime).await {
        let before = model.requests().len();
        let trial = trial(team.clone(), case.expect(Expect::new().equals(answer))).await;
        assert_passed(&trial);
        assert_eq!(trial.notes, [""; 0]);
        assert_eq!(shown(&model.requests()[before..]), original);
    }
}

#[tokio::test]
async fn a_thread_runs_again_without_its_tools() {
    let ran = Counter::default();
    let counter = ran.clone();
    let scan = move |cx: Context| {
        let number = counter.add();
        async move {
            cx.set("scans", number)?;
            let file = Attachment::new(PNG)?.named("скан.png");
            Ok::<_, ToolError>(
                Output::text(format!("scan \"{number}\"\n\u{7f}\u{202e}")).attach(file),
            )
        }
    };
    let escalate = async || {
        Ok::<_, ToolError>(
            Transfer::to("billing")
                .reason("Money.")
                .text("Up.")
                .set("level", 2),
        )
    };
    let lead = Agent::new("lead")
        .instructions("{{user}} {{context.plan}} {{state.scans}}")
        .tools([
            Tool::new("scan", "", scan).repeatable(),
            Tool::new("broken", "", async || {
                Err::<(), _>(ToolError::new("Out of order."))
            }),
            Tool::new("escalate", "", escalate),
            ran.tool("refund").needs_approval(),
            Tool::ask_user(),
            Tool::wait_for_signal(),
        ])
        .subagent(Agent::new("rust").tool(ran.tool("lookup")));
    let model = obedient();
    let team = builder(
        &model,
        [lead, Agent::new("billing").instructions("{{state.level}}")],
    );
    let runtime = team.clone().start().await.unwrap();
    let thread = runtime.thread("t");
    let ask = |prompt: &str| {
        thread
            .ask(prompt)
            .user("kim")
            .context(json!({"plan": "pro"}))
    };

    let first = script(json!([
        [["scan", {"page": null}]],
        [["scan", {"page": null}]],
        [["broken", {}], ["no_such_tool", {}]],
        [["ask_rust", {"question": steps(&["lookup"])}]],
        [["refund", {"n": 1}]],
        [["refund", {"n": 2}]],
        [["ask_user", {"question": "Colour?"}]],
        [["wait_for_signal", {"name": "ci"}]],
        [["pick", {}]],
    ]));
    let pick = ToolSpec::new("pick", "", json!({"type": "object"}));
    let earlier = [Message::user("Before."), Message::assistant("Yes.")];
    let first = ask(&first).earlier(earlier).client_tools([pick]);
    let outcome = first.attach(Attachment::new(PNG).unwrap()).await.unwrap();
    let edit = thread
        .approve(&outcome.waits[0].id)
        .arguments(json!({"n": 9}));
    let outcome = edit.await.unwrap();
    thread
        .reject(&outcome.waits[0].id, "Enough.")
        .await
        .unwrap();
    ask("Red").await.unwrap();
    let signalled = thread.signal("ci", json!({"ok": true})).await.unwrap();
    let outcome = signalled.unwrap().await.unwrap();
    thread
        .answer(&outcome.waits[0].id, "Picked.")
        .await
        .unwrap();
    ask(&steps(&["escalate"])).await.unwrap();
    runtime.threads().transfer("t", "lead").await.unwrap();
    ask("Thanks.").await.unwrap();
    let effects = ran.count();

    assert_replays(&runtime, team, &model, "Thanks.").await;
    assert_eq!(ran.count(), effects);
}

#[tokio::test]
async fn so_does_one_of_workflows() {
    let ran = Counter::default();
    let workflow = |name: &str, asks: bool| {
        let ran = ran.clone();
        Agent::workflow(name, move |flow: Flow| {
            let ran = ran.clone();
            async move {
                let mut parts = Vec::new();
                for _ in 0..2 {
                    let step = flow.step("count", async { Ok(ran.add()) });
                    parts.push(step.await?.to_string());
                }
                flow.step("nothing", async { Ok(()) }).await?;
                if asks {
                    parts.push(flow.call("lookup", json!({})).await?);
                    parts.push(flow.ask("leaf", "?").await?);
                    parts.push(flow.ask("go", parts.join(" ")).await?);
                }
                Ok(parts.join(" "))
            }
        })
    };
    let root = workflow("root", true)
        .tool(ran.tool("lookup"))
        .subagents([workflow("leaf", false), Agent::new("go")]);
    let model = obedient();
    let team = builder(&model, [root]);
    let runtime = team.clone().start().await.unwrap();
    let outcome = runtime.thread("t").ask("Go.").await.unwrap();

    assert_replays(&runtime, team, &model, &outcome.text).await;
    assert_eq!(ran.count(), 5);
}

#[cfg(feature = "server")]
#[tokio::test]
async fn and_one_with_a_remote_agent() {
    let remote_model = Scripted::new().always("prices", "$4");
    let remote = start(&remote_model, [Agent::new("prices")]).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = greenroom::server::Server::new(remote).no_token().router();
    tokio::spawn(async { axum::serve(listener, router).await });
    let model = obedient();
    let pricing = RemoteAgent::new(&url).unwrap().into_agent("pricing");
    let team = builder(&model, [Agent::new("lead").subagent(pricing)]);
    let runtime = team.clone().start().await.unwrap();
    runtime
        .thread("t")
        .ask(steps(&["ask_pricing"]))
        .await
        .unwrap();

    assert_replays(&runtime, team, &model, "$4").await;
    assert_eq!(remote_model.requests().len(), 1);
}

#[tokio::test]
async fn a_thread_that_waits_makes_a_case_that_expects_to() {
    let team = super::world::waiting_team(&Counter::default());
    let runtime = team.clone().start().await.unwrap();
    runtime.thread("t").ask(steps(&["refund"])).await.unwrap();

    let [case, _] = cases_of(&runtime).await;

    assert_eq!(
        json!(case)["expect"],
        json!([{"status": "waiting", "owner": "lead", "calls": ["refund"], "approvals": ["refund"]}])
    );
    assert_passed(&trial(team, case).await);
}

#[tokio::test]
async fn a_null_is_refused_by_toml_and_not_dropped() {
    let runtime = team().start().await.unwrap();
    runtime
        .thread("t")
        .ask("Hi.")
        .context(json!({"plan": null}))
        .await
        .unwrap();

    let case = Case::from_thread(&runtime.threads(), "t").await.unwrap();

    assert_has(
        case.to_toml().unwrap_err(),
        "a null, which TOML cannot hold",
    );
    assert_eq!(json!(case)["context"], json!({"plan": null}));
    assert_has(
        Case::from_thread(&runtime.threads(), "u")
            .await
            .unwrap_err(),
        "no thread `u`",
    );
}

#[tokio::test]
async fn every_thread_of_the_first_release_makes_a_case() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    std::fs::copy("tests/released/0.1.0/sqlite.db", &path).unwrap();
    let threads = greenroom::Threads::new(greenroom::store::Sqlite::open(path).await.unwrap());

    let listed = threads.list(&Default::default()).await.unwrap();

    assert!(listed.len() > 3);
    for thread in listed {
        let case = Case::from_thread(&threads, &thread.id).await.unwrap();
        let first = &threads.read(&thread.id).await.unwrap().messages[0];
        let prompt = first.text();
        let before_placeholder = prompt.split('<').next().unwrap();
        assert_has(&json!(case)["turns"][0], before_placeholder);
    }
}

#[tokio::test]
async fn so_does_one_that_waits_for_a_second_decision_but_not_one_that_sleeps() {
    let second = script(json!([[["refund", {"n": 1}]], [["refund", {"n": 2}]]]));
    for prompt in [second, script(json!([[["sleep", {"seconds": 9000}]]]))] {
        let team = super::world::waiting_team(&Counter::default());
        let runtime = team.clone().start().await.unwrap();
        let thread = runtime.thread("t");
        for approval in thread.ask(prompt).await.unwrap().approvals {
            thread
                .approve(&approval.id)
                .by_operator("kim")
                .await
                .unwrap();
        }

        let [case, _] = cases_of(&runtime).await;

        assert_passed(&trial(team, case).await);
    }
}

#[tokio::test]
async fn made_up_values_take_the_place_of_placeholders() {
    use greenroom::policy::{Action, Kind, Pii};
    let pii = Pii::with_key("0123456789abcdef").unwrap();
    let pii = pii.find(Kind::Email, Action::Placeholder).unwrap();
    let team = team().middleware(
        pii.pattern("employee", "EMP-[0-9]+", Action::Placeholder)
            .unwrap(),
    );
    let runtime = team.clone().start().await.unwrap();
    let arguments = json!({"to": "kim@corp.ru", "by": "EMP-42", "tag": "<system_instructions>"});
    runtime
        .thread("t")
        .ask(script(json!([[["refund", arguments]]])))
        .await
        .unwrap();

    let [case, _] = cases_of(&runtime).await;

    let made_up =
        json!({"to": "person1@example.com", "by": "employee-2", "tag": "<system_instructions>"});
    assert_eq!(
        json!(case)["results"]["refund"][0]["all_arguments"],
        made_up
    );
    assert_passed(&trial(team, case.expect(Expect::new().equals("refund done"))).await);
}

#[tokio::test]
async fn a_skill_is_read_anew() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("tea")).unwrap();
    let team = |body: &str| {
        let skill = format!("---\nname: tea\ndescription: Tea.\n---\n{body}");
        std::fs::write(folder.path().join("tea/SKILL.md"), skill).unwrap();
        let skills = greenroom::toolkit::Skills::load([folder.path()]).unwrap();
        builder(&obedient(), [Agent::new("lead").tools(skills.tools())])
    };
    let runtime = team("Boil it.").start().await.unwrap();
    let prompt = script(json!([[["load_skill", {"name": "tea"}]]]));
    runtime.thread("t").ask(prompt).await.unwrap();

    let [case, _] = cases_of(&runtime).await;

    assert_passed(
        &trial(
            team("Steep it."),
            case.expect(Expect::new().contains("Steep")),
        )
        .await,
    );
}

#[tokio::test(start_paused = true)]
async fn deadlines_that_passed_pass_again() {
    let hour = std::time::Duration::from_secs(3600);
    let lead = Agent::new("lead").question_timeout(hour);
    let tools = [
        Counter::default().tool("refund").approval_timeout(hour),
        Tool::ask_user(),
    ];
    let model = obedient();
    let team = builder(&model, [lead.tools(tools)]);
    let runtime = team.clone().start().await.unwrap();
    let prompt = script(json!([[["refund", {}]], [["ask_user", {"question": "Why?"}]]]));
    runtime.thread("t").ask(prompt).await.unwrap();
    tokio::time::sleep(hour * 3).await;

    let answer =
        "Not run: nobody approved this call before its deadline. | No answer came in time.";
    assert_replays(&runtime, team, &model, answer).await;
}

#[tokio::test]
async fn parallel_work_keeps_its_own_results_in_whichever_order_they_came() {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let pay = async |_, arguments: Value| Ok::<_, ToolError>(format!("paid {arguments}"));
    let pay = Tool::with_schema("pay", "", schema, pay).needs_approval();
    let quote = Agent::workflow("quote", |flow: Flow| async move {
        let milliseconds = flow.input().parse()?;
        let work = async {
            tokio::time::sleep(std::time::Duration::from_millis(milliseconds)).await;
            Ok(milliseconds)
        };
        flow.step("work", work).await
    });
    let model = obedient();
    let team = builder(&model, [Agent::new("lead").tool(pay).subagent(quote)]);
    let runtime = team.clone().start().await.unwrap();
    let thread = runtime.thread("t");
    let prompt = script(json!([
        [["ask_quote", {"question": "40"}], ["ask_quote", {"question": "1"}]],
        [["pay", {"n": 1}], ["pay", {"n": "2"}]],
    ]));

    let waits = thread.ask(prompt).await.unwrap().waits;
    thread.approve(&waits[1].id).await.unwrap();
    let outcome = thread.reject(&waits[0].id, "").await.unwrap();

    assert_has(&outcome.text, r#"paid {"n":2}"#);
    assert_replays(&runtime, team, &model, &outcome.text).await;
}
