//! Requests that a provider refuses.

use greenroom::middleware::{Halt, Middleware, NextModel};
use greenroom::model::Fallback;
use greenroom::{Attachment, Compaction, Context, Error, Message, Output};

use super::*;

const ALL: [Tells; 4] = [
    Tells::InAdvance,
    Tells::InItsRefusal,
    Tells::OnlyThatItOverflows,
    Tells::Nothing,
];

#[tokio::test]
async fn a_window_is_learned_however_the_provider_refuses() {
    for tells in ALL {
        let script = fetching(Scripted::new(), "a", 40, 3000).on("a", "Done.");
        let model = Limited::new(&script.always("summarizer", "S"), 10_000, tells);

        let outcome = model
            .start(Agent::new("a").tool(fetch()))
            .await
            .ask("Go.")
            .await;

        assert_eq!(outcome.unwrap().text, "Done.");
        let expected = usize::from(tells != Tells::InAdvance);
        assert_eq!(model.refused().len(), expected, "{tells:?}");
    }
}

#[tokio::test]
async fn what_one_agent_has_learned_spares_the_others() {
    let script = fetching(Scripted::new(), "lead", 1, 200_000).on("lead", asks(&["a"]));
    let script = fetching(script, "a", 1, 200_000)
        .on("a", "Done.")
        .on("lead", echo());
    let model = Limited::new(&script, 4000, Tells::InItsRefusal);
    let lead = Agent::new("lead")
        .tool(fetch())
        .subagent(Agent::new("a").tool(fetch()));

    assert_eq!(
        model.start(lead).await.ask("Go.").await.unwrap().text,
        "Done."
    );

    assert_eq!(model.refused(), ["lead"]);
}

#[tokio::test]
async fn a_prompt_that_cannot_fit_is_refused_with_its_size_and_the_next_one_works() {
    for (tells, bytes) in ALL
        .into_iter()
        .flat_map(|it| [(it, 27_000), (it, 2_000_000)])
    {
        let script = Scripted::new()
            .always("a", "Hello.")
            .always("summarizer", "S");
        let model = Limited::new(&script, 8000, tells);
        let thread = model.start(Agent::new("a")).await.thread("t");
        thread.ask("My name is Kim.").await.unwrap();

        let Err(Error::Model(error)) = thread.ask(log(1, bytes)).await else {
            panic!("it cannot fit");
        };

        if tells != Tells::Nothing {
            assert_eq!(error.kind(), ModelErrorKind::ContextOverflow);
            assert_has(&error, "the prompt does not fit the model `limited`");
            let size = error.input_tokens().unwrap();
            assert_has(&error, &format!("it has about {size} tokens"));
            assert!((bytes / 5..bytes / 2).contains(&(size as usize)), "{error}");
        }
        let is_known = matches!(tells, Tells::InAdvance | Tells::InItsRefusal);
        assert_eq!(
            error.to_string().contains("the limit is 8000"),
            is_known,
            "{error}"
        );
        assert_eq!(
            error.to_string().contains("the limit is"),
            is_known,
            "{error}"
        );
        assert_eq!(script.requests().len(), 1, "nothing was summarized in vain");
        assert_eq!(thread.ask("Hi.").await.unwrap().text, "Hello.", "{tells:?}");
        let later = json!(script.requests()[1..].iter().map(said).collect::<Vec<_>>());
        assert_has(later, "My name is Kim.");
    }
}

/// Refuses each request that holds the word `forbidden`.
struct Filtered(Scripted);

#[async_trait]
impl Model for Filtered {
    fn name(&self) -> &str {
        "filtered"
    }

    async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        if json!(request.messages).to_string().contains("forbidden") {
            return Err(ModelError::new(ModelErrorKind::Refused, "filtered"));
        }
        self.0.reply(request, progress).await
    }
}

#[tokio::test]
async fn a_prompt_or_a_result_that_a_filter_refuses_fails_its_own_turn_alone() {
    let script = Scripted::new()
        .on("a", "One.")
        .on("a", "Two.")
        .on("a", calls(&["leak"]));
    let script = script.always("a", "Fine.");
    let leak = Tool::new("leak", "", || async { Ok::<_, ToolError>("forbidden") });
    let team = Runtime::builder(Filtered(script.clone())).agent(Agent::new("a").tool(leak));
    let runtime = team.compaction(Compaction::off()).start().await.unwrap();
    let thread = runtime.thread("t");

    thread.ask("First.").await.unwrap();
    thread.ask("A forbidden thing.").await.unwrap_err();
    thread.ask("Another forbidden thing.").await.unwrap_err();
    assert_eq!(thread.ask("Second.").await.unwrap().text, "Two.");
    thread.ask("Leak.").await.unwrap_err();
    thread.ask("Third.").await.unwrap();
    thread.ask("Fourth.").await.unwrap();

    let note = "[Messages are left out here, because the provider refused them.";
    assert_eq!(
        said(&script.requests().pop().unwrap()),
        [
            "First.",
            "One.",
            &format!("{note}]"),
            "Second.",
            "Two.",
            "Leak.",
            &format!("{note} In them you called: leak.]"),
            "Third.",
            "Fine.",
            "Fourth."
        ]
    );
    assert_eq!(
        runtime.threads().read("t").await.unwrap().messages.len(),
        13
    );
}

#[tokio::test]
async fn a_refusal_for_another_reason_leaves_no_trace() {
    let wrong = || ModelError::new(ModelErrorKind::Rejected, "unknown parameter");
    let script = fetching(Scripted::new(), "a", 10, 3000).always("summarizer", "S");
    let script = script.on("a", wrong()).on("a", wrong()).on("a", wrong());
    let script = script.on("a", "Done.");
    let thread = start(&script, [Agent::new("a").tool(fetch())])
        .await
        .thread("t");

    assert_has(thread.ask("Go.").await.unwrap_err(), "unknown parameter");
    assert_eq!(thread.resume().await.unwrap().text, "Done.");

    let requests = script.requests_of("a");
    assert!(bytes_of(&requests[11]) < bytes_of(&requests[9]));
    assert_eq!(requests[13].messages, requests[10].messages);
}

#[tokio::test]
async fn with_compaction_off_an_overflow_is_the_providers_error() {
    let script = fetching(Scripted::new(), "a", 1, 100_000);
    let model = Limited::new(&script, 8000, Tells::InAdvance);
    let agent = Agent::new("a").tool(fetch()).compaction(Compaction::off());

    let error = model.start(agent).await.ask("Go.").await.unwrap_err();

    assert_eq!(
        (error.to_string(), model.refused().len()),
        ("too long".into(), 1)
    );
}

fn book() -> Attachment {
    Attachment::new(b"%PDF-1.7 long").unwrap().named("book.pdf")
}

#[tokio::test]
async fn a_document_that_cannot_fit_fails_only_the_turn_that_attached_it() {
    for tells in ALL {
        let script = Scripted::new()
            .on("a", "Hello.")
            .on("a", calls(&["borrow"]));
        let script = script.always("a", "Done.").always("summarizer", "S");
        let model = Limited::new(&script, 200_000, tells);
        let borrow = || async { Ok::<_, ToolError>(Output::text(log(1, 3000)).attach(book())) };
        let agent = Agent::new("a").tool(Tool::new("borrow", "", borrow));
        let thread = model.start(agent).await.thread("t");

        thread.ask("Read it.").attach(book()).await.unwrap_err();

        assert_eq!(thread.ask("Hi.").await.unwrap().text, "Hello.", "{tells:?}");
        assert_eq!(
            thread.ask("Borrow it.").await.unwrap().text,
            "Done.",
            "{tells:?}"
        );
    }
}

#[tokio::test]
async fn refused_content_is_left_out_wherever_it_came_from_and_for_every_owner() {
    let script = Scripted::new()
        .on("a", calls(&["transfer_to_b"]))
        .always("b", "Fine.");
    let team = [Agent::new("a").handoff("b"), Agent::new("b")];
    let runtime = Runtime::builder(Filtered(script.clone())).agents(team);
    let thread = runtime.start().await.unwrap().thread("t");
    let earlier = [
        Message::user("A forbidden thing."),
        Message::assistant("No."),
    ];

    thread.ask("First.").earlier(earlier).await.unwrap_err();

    assert_eq!(thread.ask("Second.").await.unwrap().text, "Fine.");
    assert_eq!(said(&script.requests_of("b")[0])[1], "Second.");
}

#[tokio::test]
async fn a_clients_instructions_outlast_a_refusal() {
    let script = Scripted::new().always("a", "Fine.");
    let runtime = Runtime::builder(Filtered(script.clone())).agent(Agent::new("a"));
    let runtime = runtime.start().await.unwrap();
    let instructions = |text| Message::user(format!("{}\n{text}", Message::INSTRUCTIONS));

    let refused = runtime
        .ask("Hi.")
        .earlier([instructions("Say forbidden things.")]);
    refused.await.unwrap_err();
    let earlier = [
        instructions("Be brief."),
        Message::user("A forbidden thing."),
    ];
    runtime.ask("Hi.").earlier(earlier).await.unwrap();

    assert_has(&said(&script.requests()[0])[0], "Be brief.");
}

#[tokio::test(start_paused = true)]
async fn a_tasks_result_between_two_turns_is_left_out_only_if_it_is_the_one_refused() {
    for (result, second, is_read) in [
        ("A forbidden result.", None, false),
        ("A result.", Some("forbidden"), true),
    ] {
        let gate = greenroom::testing::Gate::new();
        let script = Scripted::new()
            .on("a", Reply::call("start_b", json!({"question": "Go."})))
            .on("b", behind(&gate, result))
            .always("a", "Fine.");
        let agent = Agent::new("a").background(Agent::new("b"));
        let runtime = Runtime::builder(Filtered(script.clone())).agent(agent);
        let thread = runtime.start().await.unwrap().thread("t");
        thread.ask("First.").await.unwrap();
        if let Some(prompt) = second {
            thread.ask(prompt).await.unwrap_err();
        }
        gate.open();
        quiesce().await;

        assert_eq!(thread.ask("Last.").await.unwrap().text, "Fine.");

        let said = said(&script.requests().pop().unwrap()).concat();
        assert!(
            said.starts_with("First.") && said.contains(result) == is_read,
            "{said}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_small_window_does_not_stick_to_the_first_model() {
    let down = ModelError::new(ModelErrorKind::Unavailable, "down");
    let first = fetching(Scripted::new(), "a", 1, 40_000).on("a", down);
    let first = first.on("a", fetches(2, 40_000)).on("a", "From the first.");
    let second = Scripted::new().on("a", "From the second.");
    let chain = Fallback::new(Limited::new(&first, 200_000, Tells::InAdvance)).or(Limited::new(
        &second,
        8000,
        Tells::InAdvance,
    ));
    let team = Runtime::builder(chain).agent(Agent::new("a").tool(fetch()));
    let thread = team.start().await.unwrap().thread("t");

    assert_eq!(thread.ask("Go.").await.unwrap().text, "From the second.");
    tokio::time::advance(std::time::Duration::from_secs(40)).await;
    assert_eq!(thread.ask("Again.").await.unwrap().text, "From the first.");

    assert_eq!(last_results(&first, "a")[1], log(2, 40_000));
}

#[tokio::test]
async fn one_inflated_count_does_not_get_a_prompt_refused_unsent() {
    struct Inflating(Scripted);

    #[async_trait]
    impl Model for Inflating {
        fn name(&self) -> &str {
            "inflating"
        }

        async fn context_window(&self) -> Option<u64> {
            Some(8000)
        }

        async fn reply(&self, request: &Request, progress: &Progress) -> Result<Reply, ModelError> {
            Ok(self.0.reply(request, progress).await?.tokens(u64::MAX, 9))
        }
    }

    let script = Scripted::new()
        .always("a", "Yes.")
        .always("summarizer", "S");
    let team = Runtime::builder(Inflating(script)).agent(Agent::new("a"));
    let thread = team.start().await.unwrap().thread("t");
    for _ in 0..3 {
        assert_eq!(thread.ask(log(1, 20_000)).await.unwrap().text, "Yes.");
    }
}

#[tokio::test]
async fn a_view_that_middleware_sets_does_not_commit_a_guess() {
    struct Keeps;

    #[async_trait]
    impl Middleware for Keeps {
        async fn model(
            &self,
            cx: &Context,
            request: Request,
            next: NextModel<'_>,
        ) -> Result<Reply, Halt> {
            cx.set_view(request.messages.clone())?;
            next.run(request).await
        }
    }

    let wrong = || ModelError::new(ModelErrorKind::Rejected, "unknown parameter");
    let script = fetching(Scripted::new(), "a", 10, 3000).always("summarizer", "S");
    let script = script
        .on("a", wrong())
        .on("a", wrong())
        .on("a", wrong())
        .on("a", "Done.");
    let agent = Agent::new("a").tool(fetch()).middleware(Keeps);
    let thread = start(&script, [agent]).await.thread("t");

    thread.ask("Go.").await.unwrap_err();
    thread.resume().await.unwrap();

    let requests = script.requests_of("a");
    assert_eq!(requests[13].messages, requests[10].messages);
}

#[tokio::test]
async fn with_compaction_off_a_document_that_was_refused_still_spoils_no_later_turn() {
    let script = Scripted::new().always("a", "Hello.");
    let model = Limited::new(&script, 200_000, Tells::InAdvance);
    let agent = Agent::new("a").compaction(Compaction::off());
    let thread = model.start(agent).await.thread("t");

    thread.ask("Read it.").attach(book()).await.unwrap_err();

    assert_eq!(thread.ask("Hi.").await.unwrap().text, "Hello.");
}
