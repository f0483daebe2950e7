//! Cases at once, repeats, and an eval that is stopped.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::eval::Expect;
use greenroom::store::Memory;
use greenroom::testing::Gate;
use greenroom::{ModelError, ModelErrorKind, Threads};

use super::*;

fn echo(name: impl ToString) -> Case {
    let name = name.to_string();
    Case::new(&name)
        .ask(&*name)
        .expect(Expect::new().equals(&name))
}

fn alone(model: &Scripted) -> RuntimeBuilder {
    builder(model, [Agent::new("lead")])
}

#[tokio::test(start_paused = true)]
async fn cases_run_at_once_but_one_with_a_budget_of_time_runs_alone() {
    let model = Scripted::new().always("lead", Step::with(obey).after(Duration::from_secs(1)));
    let seconds = async |eval: Eval| {
        let report = eval.run().await.unwrap();
        report.assert_passed();
        report.summary.seconds.round()
    };
    let eval = || Eval::new(alone(&model)).cases((0..32).map(echo));
    let timed = || eval().expect(Expect::new().max_time(Duration::from_secs(2)));

    assert_eq!(seconds(eval()).await, 2.0);
    assert_eq!(seconds(eval().concurrency(4)).await, 8.0);
    assert_eq!(seconds(timed()).await, 32.0);
    assert_eq!(seconds(timed().concurrency(32)).await, 1.0);
}

#[tokio::test]
async fn a_case_passes_only_if_all_its_repeats_do() {
    let model = Scripted::new()
        .on("lead", "wrong")
        .always("lead", Step::with(obey));
    let eval = Eval::new(alone(&model)).cases(["a", "b"].map(echo));

    let report = eval.repeat(4).concurrency(1).run().await.unwrap();

    let results = report.results.iter();
    let results: Vec<_> = results
        .map(|it| (&*it.name, it.verdict, it.rate.share))
        .collect();
    assert_eq!(
        results,
        [("a", Verdict::Failed, 0.75), ("b", Verdict::Passed, 1.0)]
    );
    assert_has(
        &report,
        "wrong answer: a (3 of 4 passed: 75.0%, 95% interval 30.1% to 95.4%)",
    );
    assert_has(
        &report,
        "1 of 2 cases passed all 4 repeats: 50.0%, 95% interval 9.5% to 90.5%",
    );
    assert_has(&report, "7 of 8 trials passed: 87.5%");
}

#[tokio::test]
async fn an_eval_that_is_stopped_pays_for_no_finished_trial_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/progress.jsonl");
    let eval = |model: &Scripted, version: &str, last: &str| {
        let cases = ["a", "wrong", "down", last].map(echo);
        Eval::new(alone(model))
            .cases(cases)
            .concurrency(1)
            .checkpoint(&path, version)
    };
    let stop_in_last_case = async || {
        let gate = Gate::new();
        let model = Scripted::new()
            .on("lead", "a")
            .on("lead", "no")
            .on("lead", ModelError::new(ModelErrorKind::Unavailable, "down"))
            .on("lead", behind(&gate, "z"));
        let running = tokio::spawn(eval(&model, "1", "z").run());
        gate.reached(1).await;
        assert_has(
            eval(&model, "1", "z").run().await.unwrap_err(),
            "running already",
        );
        running.abort();
        eventually(async || std::fs::File::open(&path).unwrap().try_lock().is_ok()).await;
    };
    let prompts = |model: &Scripted| -> Vec<_> { model.requests().iter().flat_map(said).collect() };

    stop_in_last_case().await;
    let mut torn = std::fs::read(&path).unwrap();
    torn.extend(b"{\"key\":\"\xe8");
    std::fs::write(&path, torn).unwrap();
    let model = obedient();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let resumed = eval(&model, "1", "y").on_progress(move |it| log.lock().unwrap().push(it));
    let report = resumed.run().await.unwrap();

    assert_eq!(prompts(&model), ["down", "y"]);
    assert_eq!((report.summary.passed, report.summary.failed), (3, 1));
    let last = *seen.lock().unwrap().last().unwrap();
    assert_eq!(
        (last.total, last.done, last.passed, last.resumed),
        (4, 4, 3, 2)
    );
    assert!(!path.exists());

    let new_scorer = Expect::new().function("new", async |_| Ok(true));
    let model = obedient();
    for changed in [
        eval(&model, "2", "z"),
        eval(&model, "1", "z").start_over(),
        eval(&model, "1", "z").expect(new_scorer),
    ] {
        stop_in_last_case().await;
        changed.run().await.unwrap().assert_passed();
    }
    assert_eq!(prompts(&model).len(), 12);
}

#[tokio::test]
async fn a_checkpoint_never_takes_the_place_of_another_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "precious").unwrap();

    let eval = Eval::new(team())
        .case(echo("a"))
        .checkpoint(file.path(), "");

    assert_has(
        eval.run().await.unwrap_err(),
        "the file holds something else",
    );
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "precious");
}

#[tokio::test]
async fn only_the_threads_of_failures_are_kept() {
    let threads = Threads::new(Memory::new());
    let wrong = Case::new("wrong")
        .ask(steps(&["ask_go"]))
        .expect(Expect::new().equals("x"));
    let eval = Eval::new(team()).cases([echo("a"), wrong]);

    let report = eval.keep_failures(threads.clone()).run().await.unwrap();

    let thread = report.results[1].trials[0].thread.as_ref().unwrap();
    let kept = threads.list(&Default::default()).await.unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|it| &it.id)), [thread]);
    assert_eq!(threads.model_calls(thread, 0).await.unwrap().len(), 3);
}

#[tokio::test]
async fn settings_that_make_no_sense_are_refused() {
    let eval = || Eval::new(team()).case(echo("a"));
    for (eval, problem) in [
        (Eval::new(team()), "at least one case"),
        (eval().repeat(0), "at least 1"),
        (eval().concurrency(0), "at least 1"),
        (eval().repeat(usize::MAX), "at most 10000000 trials"),
        (
            eval().expect(Expect::new().owner("x")),
            "what all cases expect: the team has no agent",
        ),
        (
            eval().case(Case::new("b").ask("?")),
            "the case `b`: expect: this case expects nothing",
        ),
        (eval().report_to("/"), "cannot write the report /"),
    ] {
        assert_has(eval.run().await.unwrap_err(), problem);
    }
}
