//! Reports as text, JSON and JUnit XML, and against a baseline.

use greenroom::eval::Expect;
use greenroom::{ModelError, ModelErrorKind, ToolError};
use quick_xml::events::Event;

use super::*;

fn case(name: &str, prompt: &str, expect: Expect) -> Case {
    Case::new(name).ask(prompt).expect(expect)
}

fn good() -> Expect {
    Expect::new().contains("good")
}

async fn one_of_each() -> Report {
    let down = ModelError::new(ModelErrorKind::Unavailable, "down");
    let model = Scripted::new()
        .on("lead", down)
        .always("lead", Step::with(obey));
    let broken = Expect::new().function("f", async |_| Err::<bool, _>(ToolError::new("oops")));
    let cases = [
        case("outage", "good", good()),
        case("right", "good", good()),
        case(
            "<wrong> & \"無理\"\u{ffff}",
            "bad \u{1b}[2J\n]]> \u{0}",
            good(),
        ),
        case("unscored", "good", broken),
    ];
    let eval = Eval::new(builder(&model, [Agent::new("lead")])).cases(cases);
    eval.concurrency(1).run().await.unwrap()
}

#[tokio::test]
async fn a_wrong_answer_a_failed_run_and_a_failed_scorer_are_kept_apart() {
    let report = one_of_each().await;

    let verdicts: Vec<_> = report.results.iter().map(|case| case.verdict).collect();
    assert_eq!(
        verdicts,
        [
            Verdict::RunError,
            Verdict::Passed,
            Verdict::Failed,
            Verdict::ScorerError
        ]
    );
    let text = report.to_string();
    assert_has(&text, "failed run: outage\n  run: ");
    assert_has(
        &text,
        "failed scorer: unscored\n  f could not score: oops\n  thread: ",
    );
    assert_has(&text, "    │ lead: bad [2J ]]>\n");
    assert_has(&text, "wrong answers: 1, failed runs: 1, failed scorers: 1");
    assert!(!text.contains("right"));
    let json = json!(report);
    let counts = ["cases", "passed", "failed", "errors", "scorer_errors"].map(|key| &json[key]);
    assert_eq!(counts, [4, 1, 1, 2, 1]);
}

#[tokio::test]
#[should_panic(expected = "wrong answers: 1")]
async fn a_test_fails_with_the_report() {
    one_of_each().await.assert_passed();
}

#[tokio::test]
async fn a_report_is_written_as_json_and_as_junit() {
    let folder = tempfile::tempdir().unwrap();
    let report = one_of_each().await;

    report.write(folder.path().join("out/report.json")).unwrap();
    report.write(folder.path().join("report.XML")).unwrap();

    assert_eq!(
        Report::read(folder.path().join("out/report.json")).unwrap(),
        report
    );
    assert_has(
        Report::read(folder.path().join("report.XML")).unwrap_err(),
        "no JSON report",
    );
    let xml = std::fs::read_to_string(folder.path().join("report.XML")).unwrap();
    assert!(!xml.contains(|c: char| c.is_control() && c != '\n' || c == '\u{ffff}'));
    let mut reader = quick_xml::Reader::from_str(&xml);
    let mut elements = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => elements.push(format!("{:?}", tag.name())),
            Event::Eof => break,
            _ => {}
        }
    }
    let count = |name: &str| elements.iter().filter(|it| it.contains(name)).count();
    assert_eq!(["testcase", "failure", "error"].map(count), [4, 1, 2]);
    assert_has(&xml, r#"tests="4" failures="1" errors="2""#);
    assert_has(&xml, r#"name="&lt;wrong&gt; &amp; &quot;無理&quot;""#);
    assert_has(
        &xml,
        r#"<error type="failed scorer" message="f could not score: oops">"#,
    );
}

#[tokio::test]
async fn a_baseline_names_what_got_better_or_worse_and_the_change_in_cost() {
    let eval = |cases: [(&str, &str); 4]| {
        let cases = cases.map(|(name, prompt)| case(name, prompt, good()));
        Eval::new(team()).cases(cases)
    };
    let dearer = script(json!([[["ask_go", {"question": "good"}]]]));
    let before = [
        ("up", "bad"),
        ("down", "good"),
        ("same", "good"),
        ("old", "good"),
    ];
    let after = [
        ("new", "good"),
        ("same", &*dearer),
        ("down", "bad"),
        ("up", "good"),
    ];

    let baseline = eval(before).run().await.unwrap();
    let report = eval(after)
        .repeat(2)
        .baseline(baseline)
        .run()
        .await
        .unwrap();

    assert_has(
        &report,
        "Against the baseline: 1 better, 1 worse, which in sum could be noise (p = 1.00)\n  \
         better: up: 0% → 100%\n  worse: down: 100% → 0%\n  new: new\n  gone: old\n  \
         tokens: 36 → 60 (+66.7%)\n  cost: 0.030000 → 0.050000 (+66.7%)\n",
    );
}

#[tokio::test]
async fn only_many_cases_or_many_repeats_make_a_change_more_than_noise() {
    let compare = async |cases: usize, repeats: usize| {
        let eval = |prompt| {
            let cases = (0..cases).map(|number| case(&number.to_string(), prompt, good()));
            Eval::new(team()).cases(cases).repeat(repeats)
        };
        let baseline = eval("bad").run().await.unwrap();
        let report = eval("good").baseline(baseline).run().await.unwrap();
        let comparison = report.comparison.unwrap();
        (
            comparison.p_value < 0.05,
            comparison.better[0].is_beyond_noise,
        )
    };

    assert_eq!(compare(5, 1).await, (false, false));
    assert_eq!(compare(6, 1).await, (true, false));
    assert_eq!(compare(1, 4).await, (false, true));
}

#[tokio::test]
async fn neither_more_repeats_nor_an_outage_make_a_team_look_worse() {
    let eval = |model: &Scripted| {
        let cases = (0..8).map(|number| case(&number.to_string(), "good", good()));
        Eval::new(builder(model, [Agent::new("lead")])).cases(cases)
    };
    let baseline = eval(&obedient()).run().await.unwrap();
    let calls = Counter::default();
    let flaky = Step::with(move |_| Reply::text(["good", "good", "bad"][calls.add() % 3]));
    let down = ModelError::new(ModelErrorKind::Unavailable, "down");

    let flaky = eval(&Scripted::new().always("lead", flaky)).repeat(3);
    let flaky = flaky.concurrency(1).baseline(baseline.clone()).run();
    let down = eval(&Scripted::new().always("lead", down)).baseline(baseline);

    assert_has(
        flaky.await.unwrap(),
        "compared.\nAgainst the baseline: 0 better, 0 worse",
    );
    let comparison = down.run().await.unwrap().comparison.unwrap();
    assert_eq!(
        (comparison.worse.len(), comparison.p_value, comparison.cost),
        (8, 1.0, None)
    );
}

#[tokio::test]
async fn a_report_takes_the_place_of_an_older_one_but_not_of_a_store() {
    let folder = tempfile::tempdir().unwrap();
    let [report, store] = ["report.json", "store.db"].map(|name| folder.path().join(name));
    let _open = greenroom::store::Sqlite::open(&store).await.unwrap();
    let model = obedient();
    let eval = |prompt, path| {
        let team = builder(&model, [Agent::new("lead")]);
        Eval::new(team)
            .case(case("c", prompt, good()))
            .report_to(path)
            .run()
    };

    assert_has(
        eval("good", &store).await.unwrap_err(),
        "cannot write the report",
    );
    assert_eq!(model.requests().len(), 0);
    eval("bad", &report).await.unwrap();
    let second = eval("good", &report).await.unwrap();
    assert_eq!(Report::read(&report).unwrap(), second);
}
