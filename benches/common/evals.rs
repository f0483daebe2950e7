//! How an eval's CPU grows with its cases.

use std::path::Path;

use greenroom::Limits;
use greenroom::eval::{Case, Eval};

use crate::process::{cpu_seconds, megabytes};
use crate::team::{Script, folder};
use crate::{REPEATS, measure, quantile};

/// Each round has one large eval between small ones that have as many cases together. A lone small
/// one is so short that the machine's changing speed would decide the ratio.
pub(crate) fn compare(few: usize, many: usize) {
    let run = |count| measure::<2>("evals", count, Path::new(""));
    let half = many / few / 2;
    let mut rounds = Vec::new();
    for _ in 0..REPEATS {
        let mut small: Vec<_> = (0..half).map(|_| run(few)).collect();
        let [much, grown] = run(many);
        small.extend((0..half).map(|_| run(few)));
        let little = small.iter().map(|[time, _]| time).sum::<f64>() / small.len() as f64;
        rounds.push([much / little, little, small[0][1], grown]);
    }
    let median = |figure| {
        quantile(
            Vec::from_iter(rounds.iter().map(|it: &[f64; 4]| it[figure])),
            0.5,
        )
    };
    let [ratio, little, base, grown] = std::array::from_fn(median);
    println!(
        "evals: {many} cases take {ratio:.1}× the CPU of {few}, which take {little:.0} ms, and \
         {grown:.0} MB against {base:.0}"
    );
}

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
