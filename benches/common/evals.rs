//! How an eval's CPU grows with its cases.

use greenroom::Limits;
use greenroom::eval::{Case, Eval};

use crate::process::{cpu_seconds, megabytes};
use crate::team::{Script, folder};

/// Reads a file of `count` cases, runs them with a checkpoint, and writes both reports. Gives the
/// milliseconds of CPU for all that, and the most megabytes that the process took.
pub(crate) async fn score(count: usize) -> Vec<f64> {
    let folder = folder();
    let path = |name| folder.path().join(name);
    let case = |number| {
        format!(
            "[[cases]]\nname = 'case {number}'\nprompt = 'Question {number}.'\n\
             expect = {{ contains = 'evidence', calls = 'ask_expert', \
             parallel = ['expert', 'expert'], max_model_calls = 5 }}\n"
        )
    };
    std::fs::write(path("cases.toml"), String::from_iter((0..count).map(case))).unwrap();

    let before = cpu_seconds();
    let report = Eval::new(Script::instant(3).team(Limits::default()))
        .cases(Case::load(path("cases.toml")).unwrap())
        .checkpoint(path("progress.jsonl"), "")
        .report_to(path("report.json"))
        .report_to(path("report.xml"))
        .run()
        .await
        .unwrap();
    let milliseconds = (cpu_seconds() - before) * 1e3;

    assert_eq!(report.summary.passed, count, "{report}");
    vec![milliseconds, megabytes("VmHWM").unwrap()]
}
