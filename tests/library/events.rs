use std::collections::BTreeMap;

use futures::FutureExt;
use greenroom::model::Reply;
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{Agent, EventKind, Limits, Store};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn two_children_of_one_kind_stream_under_their_own_calls() {
    let ask = |topic| json!({"question": topic});
    let repeat =
        Step::with(|request| Reply::text(format!("{} ", request.messages[0].text()).repeat(20)));
    let reply = Reply::call("ask_researcher", ask("cats")).and_call("ask_researcher", ask("dogs"));
    let model = Scripted::new()
        .on("lead", reply)
        .always("researcher", repeat)
        .on("lead", "ok");

    let events = events(
        &mut start(&model, [lead(&["researcher"])])
            .await
            .ask("go")
            .stream(),
    )
    .await;

    let (mut topics, mut texts, mut turns) =
        (BTreeMap::new(), BTreeMap::<_, String>::new(), Vec::new());
    for event in events {
        match (event.kind, event.source) {
            (
                EventKind::ToolCalled {
                    call, arguments, ..
                },
                _,
            ) => drop(topics.insert(call, arguments["question"].clone())),
            (EventKind::Text { text, .. }, Some(source))
                if source.path == ["lead", "researcher"] =>
            {
                assert_eq!(source.parent.as_deref(), Some(&*event.run));
                texts
                    .entry(source.parent_call.clone().unwrap())
                    .or_default()
                    .push_str(&text);
                turns.push(source.invocation.clone());
            }
            _ => {}
        }
    }
    turns.dedup();
    assert!(turns.len() > 2, "the two streams were interleaved");
    assert_eq!(texts.len(), 2);
    for (call, text) in texts {
        assert_eq!(
            text,
            format!("{} ", topics[&call].as_str().unwrap()).repeat(20)
        );
    }
}

#[tokio::test]
async fn events_serialize_to_flat_objects() {
    let model = Scripted::new()
        .on("lead", asks(&["rust"]).tokens(5, 1))
        .on("rust", Reply::text("Results").tokens(3, 2))
        .on("lead", "Done");

    let events = events(
        &mut start(&model, [lead(&["rust"])])
            .await
            .thread("t1")
            .ask("go")
            .stream(),
    )
    .await;

    let mut lines: Vec<Value> =
        serde_json::from_str(&json!(events).to_string().replace(&*events[0].run, "R")).unwrap();
    let places: Vec<_> = lines
        .iter_mut()
        .map(|line| {
            let fields = line.as_object_mut().unwrap();
            assert!(fields.remove("at").unwrap().is_u64());
            let position = fields.remove("position").unwrap();
            fields
                .remove("index")
                .map_or(position.to_string(), |index| format!("{position}.{index}"))
        })
        .collect();
    assert_eq!(
        places.join(" "),
        "1.0 1.1 2.0 3.0 3.1 4.0 4 6.1 7.0 8.0 9 10.1 11.0 11"
    );
    let types: Vec<_> = lines
        .iter()
        .map(|line| line["type"].as_str().unwrap())
        .collect();
    let expected = "run_started agent_started prompted model_replied tool_called agent_started text \
                    model_replied agent_finished tool_finished text model_replied agent_finished \
                    run_finished";
    assert_eq!(types.join(" "), expected);
    let text = json!({"type": "text", "text": "Results", "thread": "t1", "run": "R", "agent": "rust", "path": ["lead", "rust"],
                      "invocation": "R.1", "parent": "R", "parent_call": "R.1"});
    assert_eq!(lines[6], text);
    let usage = |calls, input, output| json!({"model_calls": calls, "input_tokens": input, "output_tokens": output});
    let mut last = json!({"type": "run_finished", "thread": "t1", "run": "R", "status": "answered", "agent": "lead", "text": "Done",
                      "usage": usage(3, 8, 3), "usage_by_agent": {"lead": usage(2, 5, 1), "rust": usage(1, 3, 2)}, "approvals": [], "waits": []});
    (
        last["usage"]["unmetered_calls"],
        last["usage_by_agent"]["lead"]["unmetered_calls"],
    ) = (1.into(), 1.into());
    assert_eq!(lines[13], last);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_merged_text() {
    let long = "word ".repeat(5000);
    let runtime = start(&Scripted::new().on("a", long.as_str()), [Agent::new("a")]).await;
    let mut run = runtime.thread("t").ask("go").stream();
    runtime.thread("t").resume().await.unwrap();

    let texts = events(&mut run)
        .await
        .into_iter()
        .filter_map(|event| match event.kind {
            EventKind::Text { text, .. } => Some(text),
            _ => None,
        });
    assert_eq!(texts.collect::<Vec<_>>(), [long]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_too_far_behind_is_told_and_still_gets_the_outcome() {
    let model = Scripted::new()
        .on("lead", asks(&["a"; 100]))
        .always("a", "done")
        .on("lead", "ok");
    let runtime = builder(&model, [lead(&["a"])])
        .limits(Limits::default().event_bytes(10_000))
        .start()
        .await
        .unwrap();
    let mut run = runtime.thread("t").ask("go").stream();
    runtime.thread("t").resume().await.unwrap();

    let events = events(&mut run).await;

    let [.., gap, last] = &events[..] else {
        panic!()
    };
    let EventKind::Lagged { missed, .. } = gap.kind else {
        panic!("{gap:?}")
    };
    assert!(events.len() < 40);
    assert_eq!(events.len() as u64 - 1 + missed, 8 + 6 * 100);
    assert!(matches!(&last.kind, EventKind::RunFinished(outcome) if outcome.text == "ok"));
}

#[tokio::test]
async fn the_owners_text_can_be_told_from_its_subagents() {
    let model = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", "aside")
        .on("lead", "answer");
    let runtime = start(&model, [lead(&["x"])]).await;

    let heard = events(&mut runtime.ask("go").stream()).await;

    assert_eq!(
        heard
            .iter()
            .filter_map(|event| event.owner_text())
            .collect::<String>(),
        "answer"
    );
    let mut agents: Vec<_> = heard.iter().map(|event| event.agent()).collect();
    agents.dedup();
    assert_eq!(agents, [None, Some("lead"), Some("x"), Some("lead"), None]);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_in_json_names_its_thread_and_run_and_its_event_does_so_once() {
    let runtime = start(&Scripted::new().on("a", "Hello."), [Agent::new("a")]).await;
    let mut run = runtime.thread("t").ask("go").stream();

    let last = serde_json::to_string(events(&mut run).await.last().unwrap()).unwrap();
    let outcome = run.await.unwrap();

    let json = serde_json::to_value(&outcome).unwrap();
    assert_eq!([&json["thread"], &json["run"]], ["t", &outcome.run]);
    assert_eq!(
        [r#""thread":"#, r#""run":"#, r#""text":"Hello.""#].map(|key| last.matches(key).count()),
        [1, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_has_lost_the_thread_streams_nothing_after_its_successor() {
    let store = Memory::new();
    let start = |step: Step| {
        builder(&Scripted::new().on("a", step), [Agent::new("a")])
            .store(store.clone())
            .start()
    };
    let gate = Gate::new();
    let stale = start(behind(&gate, "Too late.")).await.unwrap();
    let mut reader = stale.thread("t").events(0);
    let _run = stale.thread("t").ask("go").stream();
    gate.reached(1).await;
    // The store's first claim ends without its holder's knowledge, as when a lease lapses.
    store.release("t", 1, None).await.unwrap();
    let successor = start("In time.".into()).await.unwrap();
    successor.thread("t").resume().await.unwrap();
    while !matches!(
        reader.next().await.unwrap().unwrap().kind,
        EventKind::AgentFinished { .. }
    ) {}

    gate.open();
    quiesce().await;

    assert_eq!(reader.next().now_or_never(), None);
}
