//! One numbered stream of events, whenever and wherever it is read.

use std::collections::BTreeSet;
use std::time::Duration;

use greenroom::middleware::{Middleware, TextFilter};
use greenroom::model::Reply;
use greenroom::policy::{Action, Guardrail, Kind, Pii, Summarize};
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted, Step};
use greenroom::{
    Agent, Context, Error, Event, EventId, EventKind, Events, Limits, Message, ModelError,
    ModelErrorKind, Runtime, Status, json,
};

use crate::support::*;
use crate::watched_store::{Faults, Watched};

/// The next item, or `None` if none comes within a minute of the paused clock.
async fn next(stream: &mut Events) -> Option<Result<Event, Error>> {
    let next = tokio::time::timeout(Duration::from_mins(1), stream.next());
    next.await.ok().flatten()
}

/// All events until the stream is quiet or fails, and that failure.
async fn read_on(stream: &mut Events) -> (Vec<Event>, Option<Error>) {
    let mut events = Vec::new();
    loop {
        match next(stream).await {
            Some(Ok(event)) => events.push(event),
            end => return (events, end.and_then(Result::err)),
        }
    }
}

async fn so_far(stream: &mut Events) -> Vec<Event> {
    let (events, failure) = read_on(stream).await;
    assert_eq!(failure, None);
    events
}

async fn journal(runtime: &Runtime) -> Vec<Event> {
    runtime.threads().events("t", 0).await.unwrap()
}

/// The committed events but for text, which a live reader gets in pieces instead.
fn steps(events: &[Event]) -> Vec<&Event> {
    let is_step =
        |event: &&Event| event.index.is_some() && !matches!(event.kind, EventKind::Text { .. });
    events.iter().filter(is_step).collect()
}

fn fan_out() -> Scripted {
    Scripted::new()
        .on("lead", asks(&["x", "y"]))
        .on("x", after(1, "x says this. "))
        .on("y", after(2, "y says that. "))
        .always("lead", "All done. ")
}

async fn halting(model: &Halting, agent: Agent) -> Runtime {
    let team = Runtime::builder(model.clone()).agent(agent);
    team.start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_reader_who_comes_in_the_middle_of_a_reply_that_nobody_streams_gets_it_whole() {
    let model = Halting::default();
    let thread = halting(&model, Agent::new("a")).await.thread("t");
    let run = thread.ask("go").enqueue().await.unwrap();
    model.0.reached(1).await;

    let mut late = thread.attach(&run);
    let mut of_thread = thread.events(0);
    late.accepted().await.unwrap();
    model.0.open();

    assert_eq!(streamed(&events(&mut late).await), "THE ANSWER");
    assert_eq!(streamed(&so_far(&mut of_thread).await), "THE ANSWER");
}

#[tokio::test(start_paused = true)]
async fn a_reader_who_comes_in_the_middle_of_a_streamed_reply_gets_it_whole_and_so_does_the_first()
{
    let model = Halting::default();
    let thread = halting(&model, Agent::new("a")).await.thread("t");
    let mut first = thread.ask("go").stream();
    model.0.reached(1).await;

    let mut late = thread.attach(first.id().unwrap());
    let mut from_start = thread.attach(first.id().unwrap()).events_after(0);
    let mut of_thread = thread.events(0);
    assert_eq!(streamed(&so_far(&mut of_thread).await), "THE ANS");
    model.0.open();

    for run in [&mut first, &mut late, &mut from_start] {
        assert_eq!(streamed(&events(run).await), "THE ANSWER");
    }
    assert_eq!(streamed(&so_far(&mut of_thread).await), "WER");
}

#[tokio::test(start_paused = true)]
async fn a_reader_who_comes_back_with_half_a_reply_ends_up_with_it_once() {
    let model = Halting::default();
    let thread = halting(&model, Agent::new("a")).await.thread("t");
    let mut first = thread.events(0);
    let run = thread.ask("go").enqueue().await.unwrap();
    let half = so_far(&mut first).await;
    assert_eq!(shown(&half), "THE ANS");
    let last = half.last().unwrap().id();

    let mut in_time = thread.attach(&run).events_after(last);
    in_time.accepted().await.unwrap();
    model.0.open();
    let in_time = events(&mut in_time).await;
    let too_late = events(&mut thread.attach(&run).events_after(last)).await;

    for rest in [in_time, too_late] {
        assert_eq!(shown(&[half.clone(), rest].concat()), "THE ANSWER");
    }
}

#[tokio::test(start_paused = true)]
async fn half_a_reply_is_discarded_whichever_actor_dies() {
    for victim in [Some("a"), None] {
        let model = Halting::default();
        let runtime = halting(&model, Agent::new("a")).await;
        let mut run = runtime.thread("t").ask("go").stream();
        model.0.reached(1).await;

        kill(&runtime, victim);
        model.0.reached(2).await;
        model.0.open();

        let events = events(&mut run).await;
        assert_eq!(shown(&events), "THE ANSWER", "{victim:?}");
        assert_eq!(steps(&events), steps(&journal(&runtime).await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_threads_stream_may_begin_before_the_thread_and_goes_on_across_runs() {
    let runtime = start(&fan_out(), [lead(&["x", "y"])]).await;
    let thread = runtime.thread("t");
    let mut stream = thread.events(0);
    assert_eq!(so_far(&mut stream).await, []);
    assert_eq!(runtime.actors().len(), 0);

    let mut seen = Vec::new();
    for prompt in ["one", "two"] {
        thread.ask(prompt).await.unwrap();
        // Long enough for the thread's actor to be evicted.
        tokio::time::sleep(Duration::from_mins(5)).await;
        seen.extend(so_far(&mut stream).await);
    }

    assert_eq!(steps(&seen), steps(&journal(&runtime).await));
    assert_eq!(
        shown(&seen),
        "x says this. y says that. All done. All done. "
    );
}

#[tokio::test(start_paused = true)]
async fn a_threads_stream_has_what_another_runtime_commits_between_its_own_runs() {
    let store = Memory::new();
    let model = Scripted::new().on("a", "1").on("a", "2").on("a", "3");
    let here = start_on(&store, &model, Agent::new("a")).await;
    let there = start_on(&store, &model, Agent::new("a")).await;
    let mut stream = here.thread("t").events(0);

    there.thread("t").ask("go").await.unwrap();
    let mut seen = so_far(&mut stream).await;
    assert_eq!(seen, journal(&there).await);
    there.thread("t").ask("go").await.unwrap();
    here.thread("t").ask("go").await.unwrap();
    seen.extend(so_far(&mut stream).await);

    assert_eq!(steps(&seen), steps(&journal(&there).await));
    assert_eq!(shown(&seen), "123");
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_who_chose_a_place_misses_nothing_past_the_limit_on_unread_events() {
    let team = builder(&fan_out(), [lead(&["x", "y"])]);
    let limits = Limits::default().event_bytes(1000);
    let runtime = team.limits(limits).start().await.unwrap();
    let thread = runtime.thread("t");
    let mut of_thread = thread.events(0);
    let mut of_run = thread.ask("go").stream().events_after(0);

    tokio::time::sleep(Duration::from_secs(10)).await;

    let journal = journal(&runtime).await;
    for seen in [so_far(&mut of_thread).await, events(&mut of_run).await] {
        assert_eq!(steps(&seen), steps(&journal));
        assert_eq!(shown(&seen), shown(&journal));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_goes_on_from_the_id_of_any_event() {
    let runtime = start(&fan_out(), [lead(&["x", "y"])]).await;
    let thread = runtime.thread("t");
    let mut run = thread.ask("one").stream();
    let live = events(&mut run).await;
    let of_run = journal(&runtime).await;
    thread.ask("two").await.unwrap();
    let of_thread = journal(&runtime).await;

    for (had, event) in (1..).zip(&live) {
        let id: EventId = event.id().to_string().parse().unwrap();
        let rest = events(&mut thread.attach(&event.run).events_after(id)).await;
        assert_eq!(rest.last().unwrap().id(), live.last().unwrap().id());
        let whole = [&live[..had], &rest].concat();
        assert_eq!(steps(&whole), steps(&of_run), "after {id}");
        assert_eq!(shown(&whole), shown(&of_run), "after {id}");

        let whole = [&live[..had], &so_far(&mut thread.events(id)).await].concat();
        assert_eq!(steps(&whole), steps(&of_thread), "after {id}");
        assert_eq!(shown(&whole), shown(&of_thread), "after {id}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_past_events_of_a_run_are_its_own() {
    let model = Scripted::new().on("a", "1").on("a", "2").on("a", "3");
    let thread = start(&model, [Agent::new("a")]).await.thread("t");
    thread.ask("go").await.unwrap();
    let outcome = thread.ask("go").await.unwrap();
    thread.ask("go").await.unwrap();

    let past = events(&mut thread.attach(&outcome.run).events_after(0)).await;

    assert_eq!(shown(&past), "2");
    assert_eq!(past[0].kind, EventKind::RunStarted);
    assert!(past.iter().all(|event| *event.run == *outcome.run));
    let last = &past.last().unwrap().kind;
    assert_eq!(*last, EventKind::RunFinished(outcome.into()));
}

#[tokio::test(start_paused = true)]
async fn restarts_and_working_subagents_are_in_the_journal() {
    let model = Scripted::new()
        .on("lead", asks(&["x", "y"]))
        .always("x", hangs())
        .always("y", hangs());
    let runtime = start(&model, [lead(&["x", "y"])]).await;
    let mut live = runtime.thread("t").events(0);
    runtime.thread("t").ask("go").enqueue().await.unwrap();
    quiesce().await;

    kill(&runtime, Some("x"));

    let live = so_far(&mut live).await;
    let journal = journal(&runtime).await;
    assert_eq!(live, journal);
    let of_subagents = journal.iter().filter(|event| event.agent() > Some("lead"));
    let told: Vec<_> = of_subagents
        .map(|event| json!([json!(event)["path"], json!(event)["type"]]))
        .collect();
    assert_eq!(
        json!(told),
        json!([
            [["lead", "x"], "agent_started"],
            [["lead", "y"], "agent_started"],
            [["lead", "x"], "agent_restarted"],
            [["lead", "x"], "agent_started"],
        ])
    );
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_ends_a_threads_stream_after_the_events_that_were_committed() {
    let runtime = start(&Scripted::new().on("a", "ok"), [Agent::new("a")]).await;
    let mut stream = runtime.thread("t").events(0);
    runtime.thread("t").ask("go").await.unwrap();

    runtime.shutdown().await;

    let (seen, end) = read_on(&mut stream).await;
    assert_eq!(steps(&seen), steps(&journal(&runtime).await));
    assert_eq!(end, Some(Error::ShutDown));
    assert_eq!(stream.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_ends_a_threads_stream_however_young_the_thread_is() {
    for age in [Duration::ZERO, Duration::from_secs(10)] {
        let runtime = start(&Scripted::new().on("a", "ok"), [Agent::new("a")]).await;
        let mut stream = runtime.thread("t").events(0);
        let reader = tokio::spawn(async move { (read_on(&mut stream).await, stream) });
        quiesce().await;
        runtime.thread("t").ask("go").await.unwrap();
        tokio::time::sleep(age).await;

        runtime.threads().delete("t").await.unwrap();

        let ((seen, end), mut stream) = reader.await.unwrap();
        assert_eq!(shown(&seen), "ok");
        assert!(matches!(end, Some(Error::NotFound(_))), "{age:?}: {end:?}");
        assert_eq!(stream.next().await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_threads_stream_has_nothing_of_the_next_thread_with_its_id() {
    let model = Scripted::new().on("a", "Kim's").always("a", "Lee's");
    let runtime = start(&model, [Agent::new("a")]).await;
    let thread = runtime.thread("t");
    thread.ask("go").user("kim").await.unwrap();
    let mut caught_up = thread.events(0);
    so_far(&mut caught_up).await;
    let mut from_end = thread.events(journal(&runtime).await.pop().unwrap().id());
    so_far(&mut from_end).await;

    runtime.threads().delete("t").await.unwrap();
    for _ in 0..3 {
        thread.ask("go").user("lee").await.unwrap();
    }

    for stream in [&mut caught_up, &mut from_end] {
        let (seen, end) = read_on(stream).await;
        assert_eq!(seen, []);
        assert!(matches!(end, Some(Error::NotFound(_))), "{end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_is_behind_does_not_read_on_into_the_next_thread_with_its_id() {
    let store = Memory::new();
    let model = Scripted::new().on("a", "Kim's").always("a", "Lee's");
    let start = || {
        builder(&model, [Agent::new("a")])
            .store(store.clone())
            .start()
    };
    let writer = start().await.unwrap();
    let thread = writer.thread("t");
    thread.ask("go").user("kim").await.unwrap();
    let elsewhere = start().await.unwrap();
    let mut behind = elsewhere.thread("t").events(1);
    behind.next().await.unwrap().unwrap();

    writer.threads().delete("t").await.unwrap();
    for _ in 0..3 {
        thread.ask("go").user("lee").await.unwrap();
    }

    let (seen, end) = read_on(&mut behind).await;
    assert!(!shown(&seen).contains("Lee"), "{seen:?}");
    assert!(matches!(end, Some(Error::NotFound(_))), "{end:?}");
}

#[tokio::test(start_paused = true)]
async fn a_read_of_the_store_ends_although_its_reader_has_paused() {
    let store = Watched::default();
    let model = Scripted::new().on("a", "ok");
    let runtime = builder(&model, [Agent::new("a")])
        .store(store.clone())
        .start()
        .await
        .unwrap();
    runtime.thread("t").ask("go").await.unwrap();
    store.set(Faults::ReadsAreSlow);

    let mut stream = runtime.thread("t").events(0);
    assert!(futures::poll!(std::pin::pin!(stream.next())).is_pending());
    let pause = tokio::time::sleep(Duration::from_secs(1));

    assert!(store.measure(pause).await.records_read > 0);
}

#[tokio::test(start_paused = true)]
async fn the_words_around_a_typed_answer_are_shown_once() {
    let said = "Here it is: {\"n\": 1}";
    let runtime = start(&Scripted::new().on("a", said), [Agent::new("a")]).await;

    let ask = runtime.thread("t").ask("go");
    let mut run = ask.output_schema(json!({"type": "object"})).stream();
    let live = events(&mut run).await;

    assert_eq!(streamed(&live), said);
    assert_eq!(streamed(&journal(&runtime).await), said);
    assert_eq!(run.await.unwrap().text, "{\"n\": 1}");
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_that_is_resumed_starts_its_agent_once_more() {
    let outage = ModelError::new(ModelErrorKind::Unavailable, "down");
    let model = Scripted::new().on("a", outage).on("a", "ok");
    let runtime = start(&model, [Agent::new("a")]).await;
    let thread = runtime.thread("t");
    thread.ask("go").await.unwrap_err();
    let starts = |events: &[Event]| {
        let is_start = |event: &&Event| event.kind == EventKind::AgentStarted;
        events.iter().filter(is_start).count()
    };

    let resumed = events(&mut thread.resume()).await;

    assert_eq!(starts(&resumed), 1);
    assert_eq!(starts(&journal(&runtime).await), 2);
}

/// Shows readers an address in place of "someone".
struct Reveal;

impl TextFilter for Reveal {
    fn push(&mut self, text: &str) -> String {
        text.replace("someone", "kim@example.com")
    }
}

impl Middleware for Reveal {
    fn text_filter(&self, _: &Context) -> Option<Box<dyn TextFilter>> {
        Some(Box::new(Self))
    }
}

fn redacting_addresses() -> Pii {
    Pii::new().find(Kind::Email, Action::Redact).unwrap()
}

#[tokio::test(start_paused = true)]
async fn what_a_filter_reveals_reaches_live_readers_and_not_the_store() {
    let agent = Agent::new("a")
        .middleware(Reveal)
        .middleware(redacting_addresses());
    let runtime = start(&Scripted::new().on("a", "Write to someone"), [agent]).await;

    let live = events(&mut runtime.thread("t").ask("go").stream()).await;

    assert_eq!(streamed(&live), "Write to kim@example.com");
    let stored = streamed(&journal(&runtime).await);
    assert!(
        stored.starts_with("Write to ") && !stored.contains("kim@"),
        "{stored}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_panics_message_is_screened_before_it_is_stored() {
    let model = Scripted::new()
        .on("a", Step::with(|_| panic!("no such user: kim@example.com")))
        .on("a", "ok");
    let runtime = start(&model, [Agent::new("a").middleware(redacting_addresses())]).await;

    runtime.thread("t").ask("go").await.unwrap();

    let stored = format!("{:?}", journal(&runtime).await);
    assert_has(&stored, "no such user");
    assert!(!stored.contains("kim@"), "{stored}");
}

#[tokio::test(start_paused = true)]
async fn bad_ids_are_refused_and_a_place_past_the_end_has_no_events() {
    let runtime = start(&Scripted::new().on("a", "ok"), [Agent::new("a")]).await;
    let run = runtime.thread("t").ask("go").await.unwrap().run;

    for id in ["", "x", "-1", "1.", ".1", "1.2.3", "1.4294967296", "1e3"] {
        assert!(
            matches!(id.parse::<EventId>(), Err(Error::Input(_))),
            "{id}"
        );
    }
    for thread in ["", "a\0b"] {
        let mut stream = runtime.thread(thread).events(0);
        assert!(matches!(stream.next().await, Some(Err(Error::Input(_)))));
        assert_eq!(stream.next().await, None);
    }
    for id in ["99", "18446744073709551615", "99.4294967295", "99.t"] {
        let id: EventId = id.parse().unwrap();
        let thread = runtime.thread("t");
        assert_eq!(so_far(&mut thread.events(id)).await, []);
        let rest = events(&mut thread.attach(&run).events_after(id)).await;
        assert_eq!(rest.len(), 1, "after {id}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_past_that_cannot_be_read_is_an_error_and_is_whole_once_it_can_be() {
    let store = Watched::default();
    let runtime = start_on(&store, &Scripted::new().on("a", "ok"), Agent::new("a")).await;
    let thread = runtime.thread("t");
    let run = thread.ask("go").await.unwrap().run;
    store.set(Faults::ReadsFail);
    let mut stream = thread.events(0);

    let threads = runtime.threads();
    let last = events(&mut thread.attach(&run).events_after(0)).await.pop();
    let EventKind::RunFinished(outcome) = last.unwrap().kind else {
        panic!("no outcome")
    };
    let Status::Failed { error } = outcome.status else {
        panic!("{outcome:?}")
    };
    assert!(matches!(error, Error::Store(_)));
    assert_eq!(threads.events("t", 0).await.unwrap_err(), error);
    assert_eq!(threads.run_status("t", &run).await.unwrap_err(), error);
    assert_eq!(stream.next().await, Some(Err(error)));

    store.set(Faults::None);
    assert_eq!(so_far(&mut stream).await, journal(&runtime).await);
    let past = events(&mut thread.attach(&run).events_after(0)).await;
    assert_eq!(shown(&past), "ok");
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_past_cannot_be_read_ends_its_stream_in_that_error_and_keeps_its_outcome() {
    let store = Watched::default();
    let gate = Gate::new();
    let model = Scripted::new().on("a", behind(&gate, "ok"));
    let thread = start_on(&store, &model, Agent::new("a")).await.thread("t");
    let id = thread.ask("go").enqueue().await.unwrap();
    store.set(Faults::ReadsFromStartFail);
    let mut run = thread.attach(&id).events_after(0);
    run.accepted().await.unwrap();
    gate.open();

    let seen = events(&mut run).await;

    assert_eq!(json!(seen[0])["error_info"]["code"], "store");
    assert_eq!(seen.len(), 1);
    assert_eq!(run.await.unwrap().text, "ok");
}

struct Lowercase;

impl TextFilter for Lowercase {
    fn push(&mut self, text: &str) -> String {
        text.to_lowercase()
    }

    fn finish(&mut self) -> String {
        "!".into()
    }
}

impl Middleware for Lowercase {
    fn text_filter(&self, _: &Context) -> Option<Box<dyn TextFilter>> {
        Some(Box::new(Self))
    }
}

#[tokio::test(start_paused = true)]
async fn late_readers_see_a_reply_as_its_text_filter_left_it() {
    let model = Halting::default();
    model.0.open();
    let runtime = halting(&model, Agent::new("a").middleware(Lowercase)).await;
    let thread = runtime.thread("t");
    let unwatched = thread.ask("go").await.unwrap();
    let live = events(&mut thread.ask("go").stream()).await;

    assert_eq!(unwatched.text, "THE ANSWER");
    assert_eq!(streamed(&live), "the answer!");
    let late = events(&mut thread.attach(&unwatched.run).events_after(0)).await;
    assert_eq!(streamed(&late), "the answer!");
    runtime.threads().fork("t", "copy", None).await.unwrap();
    for thread in ["t", "copy"] {
        let stored = runtime.threads().events(thread, 0).await.unwrap();
        assert_eq!(streamed(&stored), "the answer!the answer!");
    }
}

#[tokio::test(start_paused = true)]
async fn earlier_messages_stand_before_the_prompt_pass_the_guardrails_and_make_no_events() {
    let model = Scripted::new().always("a", "ok");
    let agent = Agent::new("a").middleware(Guardrail::keywords("topics", ["casino"]).unwrap());
    let team = builder(&model, [agent]).limits(Limits::default().prompt_bytes(100));
    let runtime = team.start().await.unwrap();
    let thread = runtime.thread("t");
    let earlier = [
        Message::user("Hello."),
        Message::assistant("Hi."),
        Message::user("A casino?"),
    ];

    let live = events(&mut thread.ask("one").earlier(earlier).stream()).await;
    thread.ask("two").await.unwrap();

    let told = said(&model.requests()[1]);
    assert_eq!(told, ["Hello.", "Hi.", "one", "ok", "two"]);
    assert_eq!(streamed(&live), "ok");
    assert_eq!(streamed(&journal(&runtime).await), "okok");
    let too_long = thread.ask("go").earlier([Message::user("x".repeat(99))]);
    assert!(matches!(too_long.await, Err(Error::Input(_))));
}

/// The events of runs in which everything happens that has an event, but for a reader's lag.
async fn eventful_runs() -> Vec<Event> {
    let model = Scripted::new()
        .on("a", after(0, "").reasoning("Hm."))
        .on("a", Reply::call("start_w", json!({"question": "?"})))
        .on("w", "done")
        .on("a", after(1, calls(&["pay"])))
        .on("a", hangs())
        .on("a", Reply::call("transfer_to_b", json!({"reason": "why"})))
        .always("b", Reply::text("ok").tokens(3, 4))
        .always("summarizer", "in short")
        .on("a", ModelError::new(ModelErrorKind::Rejected, "no"))
        .on("a", hangs());
    let first = Agent::new("a")
        .background(Agent::new("w"))
        .tool(Counter::default().tool("pay").needs_approval())
        .middleware(Guardrail::keywords("topics", ["casino"]).unwrap())
        .handoff("b");
    let second = Agent::new("b").middleware(Summarize::new().after_messages(2));
    let runtime = start(&model, [first, second]).await;
    let thread = runtime.thread("t");

    let mut all = events(&mut thread.ask("go").stream()).await;
    let approval = thread.approvals().await.unwrap().remove(0);
    let mut decided = thread.approve(&approval.id).by("kim").stream();
    quiesce().await;
    kill(&runtime, Some("a"));
    all.extend(events(&mut decided).await);
    runtime.threads().transfer("t", "a").await.unwrap();
    for prompt in ["fail", "casino", " "] {
        all.extend(events(&mut thread.ask(prompt).stream()).await);
    }
    let mut cancelled = thread.ask("go").stream();
    quiesce().await;
    cancelled.cancel();
    all.extend(events(&mut cancelled).await);
    all.extend(journal(&runtime).await);
    all
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_event_reads_back_from_its_json() {
    let mut all = eventful_runs().await;
    let team = builder(&fan_out(), [lead(&["x", "y"])]).limits(Limits::default().event_bytes(1));
    let mut lagging = team.start().await.unwrap().ask("go").stream();
    tokio::time::sleep(Duration::from_secs(10)).await;
    all.extend(events(&mut lagging).await);
    let question = Reply::call(
        "ask_user",
        json!({"question": "Which?", "choices": ["this"]}),
    );
    let model = Scripted::new().on("a", question).on("a", "ok");
    let asking = start(&model, [Agent::new("a").tool(greenroom::Tool::ask_user())]).await;
    for prompt in ["go", "this"] {
        all.extend(events(&mut asking.thread("t").ask(prompt).stream()).await);
    }
    let reporting = Agent::workflow("a", async |flow: greenroom::Flow| {
        flow.progress("Half way.");
        flow.step("fails", async { Err::<(), _>("no".into()) })
            .await
            .ok();
        Ok("ok")
    });
    let reporting = start(&Scripted::new(), [reporting]).await;
    let earlier = [greenroom::Message::user("Before.")];
    all.extend(events(&mut reporting.ask("go").earlier(earlier).stream()).await);

    let mut kinds = BTreeSet::new();
    for event in all {
        let text = serde_json::to_string(&event).unwrap();
        let read: Event = serde_json::from_str(&text).unwrap();
        assert_eq!(json!(read), json!(event));
        assert_eq!((read.id(), &read.source), (event.id(), &event.source));
        assert_eq!(read.kind, event.kind);
        kinds.insert(json!(event)["type"].to_string());
    }
    let schema = json!(schemars::schema_for!(EventKind));
    let variants = schema["oneOf"].as_array().unwrap().iter();
    let types = variants.map(|variant| variant["properties"]["type"]["const"].to_string());
    assert_eq!(kinds, types.collect());
}
