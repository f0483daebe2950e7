//! Scripts that go wrong, each of which ends as one error result.

use std::time::Duration;

use super::*;

/// Runs each script, and then one that works.
async fn assert_each_fails(limits: Limits, cases: &[(&str, &str)]) {
    let team = builder(&obedient(), [scripting_lead()]).limits(limits);
    let runtime = team.start().await.unwrap();
    for (code, expected) in cases {
        let result = run(&runtime, code).await;
        assert!(
            result.starts_with("!The script failed: ") && result.contains(expected),
            "{code} gave {result}"
        );
    }
    assert_eq!(run(&runtime, "return 'well'").await, "well");
}

#[tokio::test]
async fn what_a_script_throws_is_told_with_its_line_and_the_calls_that_were_made() {
    let cases = [
        ("\nthrow new Error('нет')", "Error: нет (line 2)"),
        ("throw {code: 7}", r#"it threw {"code":7}"#),
        ("throw undefined", "it threw undefined"),
        ("throw null", "it threw null"),
        ("const a = 1;\nreturn (a;", "SyntaxError"),
        ("}); (1 + {", "Error"),
        ("const a = {}; a.a = a; return a", "circular"),
        (
            "await new Promise(() => {})",
            "a promise that nothing will settle",
        ),
        (
            "await tools.echo({});\nawait tools.echo({error: 'no'})",
            "Error: echo: no (line 2)\n[Calls that had succeeded: 1 of echo.]\n[Calls that had failed: 1 of echo.]",
        ),
    ];
    assert_each_fails(Limits::default(), &cases).await;
}

#[tokio::test]
async fn a_script_that_loops_runs_out_of_time() {
    let cases = [
        "for (;;);",
        "for (;;) try { for (;;); } catch {}",
        "for (;;) await 0;",
        "for (;;) new Promise(() => { for (;;); });",
        "const again = () => Promise.resolve().then(again, again); again(); await new Promise(() => {})",
        "return /^(a+)+$/.test('a'.repeat(99) + 'b')",
        "return {toJSON() { for (;;); }}",
        "throw {toJSON() { for (;;); }}",
    ];
    let limits = Limits::default().tool_timeout(Duration::from_millis(500));
    assert_each_fails(limits, &cases.map(|code| (code, "timed out"))).await;
}

#[tokio::test]
async fn a_script_that_recurses_or_allocates_without_end_runs_out_of_room() {
    let nested = "let a = []; for (let i = 0; i < 1e5; i++) a = [a];";
    let cases = [
        ("const f = () => f() + 1; f()", "stack"),
        ("const f = async () => await f(); await f()", "stack"),
        (&format!("{nested} return a"), "stack"),
        (&format!("{nested} a.flat(Infinity)"), "stack"),
        ("JSON.parse('['.repeat(1e6))", "stack"),
        ("eval('('.repeat(1e6))", "stack"),
        ("const all = []; for (;;) all.push({})", "out of memory"),
        (
            "const all = []; for (;;) all.push('x'.repeat(1e6))",
            "out of memory",
        ),
        ("new Uint8Array(1e9)", "out of memory"),
        ("new Array(2 ** 32 - 1).join('')", "too long"),
    ];
    assert_each_fails(Limits::default().script_bytes(32 << 20), &cases).await;
}

#[tokio::test]
async fn a_script_that_calls_without_end_meets_a_limit_that_it_cannot_catch() {
    let cases = [
        ("for (;;) tools.echo({})", "at most 20 calls"),
        (
            "for (;;) await tools.echo({}).catch(() => {})",
            "at most 20 calls",
        ),
        (
            "const text = 'x'.repeat(4e5); for (;;) await tools.echo({text}).catch(() => {})",
            "at most 4000000 bytes",
        ),
    ];
    let limits = Limits::default().script_calls(20).script_bytes(4_000_000);
    assert_each_fails(limits, &cases).await;
}

/// The test's runtime has one thread.
#[tokio::test]
async fn other_runs_go_on_while_a_script_computes_and_a_cancel_ends_it() {
    let started = Counter::default();
    let lead = scripting_lead().tool(started.tool("start"));
    let runtime = start(&obedient(), [lead]).await;
    let thread = runtime.thread("t");
    let looping = thread.ask("await tools.start(); for (;;);").stream();
    eventually(async || started.count() == 1).await;

    assert_eq!(run(&runtime, "return 'well'").await, "well");
    thread.cancel().await.unwrap();

    assert_eq!(looping.await.unwrap().status, greenroom::Status::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn the_time_for_which_a_script_waits_does_not_count() {
    let model = obedient().always("expert", after(5 * 3600, "late"));
    let runtime = start(&model, [scripting_lead()]).await;

    let code =
        "const ask = () => tools.ask_expert({question: 'q'}); return await ask() + await ask()";

    assert_eq!(run(&runtime, code).await, "latelate");
}
