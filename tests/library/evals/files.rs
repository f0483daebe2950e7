//! Cases files, as people save them and as they get them wrong.

use super::*;

const TOML: &str = r#"real_tools = ["lookup"]

[[cases]]
name = "двойное списание"
user = "ким"
turns = [
  { prompt = "請求書", attachments = "scan.png" },
  """
一行目
二行目""",
]

[cases.expect]
equals = """
一行目
二行目"""
"#;
const JSONL: &str = r#"{"name": "一", "prompt": "Привет", "user": null, "expect": {"equals": "Привет"}}

{"name": "二", "turns": ["a", "b"], "attachments": null, "expect": {"equals": "b"}}"#;

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("scan.png"), PNG).unwrap();
    for (name, clean) in [("cases.toml", TOML), ("CASES.JSONL", JSONL)] {
        let windows = format!("\u{feff}\r\n{}\r\n  \r\n", clean.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let path = folder.path().join(name);
        let load = |bytes: Vec<u8>| {
            std::fs::write(&path, bytes).unwrap();
            Case::load(&path).unwrap()
        };
        let expected = json!(load(clean.into()));
        for saved in [windows.into_bytes(), utf16] {
            let cases = load(saved);
            assert_eq!(json!(cases), expected);
            run(team(), cases).await.assert_passed();
        }
    }
}

#[test]
fn a_file_in_a_legacy_encoding_is_refused_with_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"[[cases]]\nname = '\xef\xf0\xe8\xe2\xe5\xf2'").unwrap();

    assert_has(Case::load(&file).unwrap_err(), "line 2 is not UTF-8 text");
}

async fn refusal(text: &str, path: &str) -> String {
    let model = obedient();
    let team = builder(&model, agents(&Counter::default()));
    let result = match Case::parse(text, path) {
        Ok(cases) => Eval::new(team).cases(cases).run().await.map(drop),
        Err(error) => Err(error),
    };
    assert_eq!(model.requests().len(), 0);
    result.expect_err(text).to_string()
}

#[tokio::test]
async fn a_fault_is_refused_with_its_line_before_any_model_call() {
    // The second case begins on line 5, and what is added to it on line 8.
    let head = "[[cases]]\nname = 'a'\nprompt = 'x'\nexpect.equals = 'x'\n\
                [[cases]]\nname = 'b'\nprompt = 'x'\n";
    for (rest, line, problem) in [
        ("", 5, "this case expects nothing"),
        ("expect = {}", 8, "this case expects nothing"),
        ("expect.contains = []", 8, "this case expects nothing"),
        (
            "expect.calls = []",
            8,
            "for no calls at all, write `calls_exactly = []`",
        ),
        ("expect.contains = ''", 8, "an empty text checks nothing"),
        ("expect = 'x'", 8, "expected a table such as"),
        (
            "expcet = {}",
            8,
            "unknown key `expcet`; the nearest valid name is `expect`",
        ),
        (
            "[cases.expect]\nequals = 'x'\ncontians = 'x'",
            10,
            "unknown key `contians`",
        ),
        (
            "expect.owner = 'biling'",
            8,
            "no agent `biling`; the nearest valid name is `billing`",
        ),
        ("expect.owner = 'go'", 8, "no owner `go`"),
        (
            "expect.calls = [\n'lookup',\n'refnud']",
            10,
            "no tool `refnud`",
        ),
        (
            "expect.never_calls = [\n{ tool = 'ask_java' }]",
            9,
            "no tool `ask_java`",
        ),
        (
            "expect.calls = [\n{ tool = 'lookup', args = {} }]",
            9,
            "unknown key `args`",
        ),
        ("expect.parallel = ['go',\n'java']", 9, "no agent `java`"),
        (
            "expect.never_calls = { tool = 'ask_go', arguments.qestion = 'x' }",
            8,
            "takes no `qestion`",
        ),
        (
            "expect.never_calls = { tool = 'ask_go', arguments.question = 1 }",
            8,
            "of the type \"string\"",
        ),
        (
            "client_tools = { name = 'x', paramters = {} }",
            8,
            "unknown key `paramters`",
        ),
        ("user = ''", 8, "the user is empty"),
        ("expect.parallel = ['go']", 8, "at least two"),
        (
            "[cases.expect.agents.java]\nequals = 'x'",
            8,
            "no agent `java`",
        ),
        (
            "[cases.expect.agents.go]\ncalls = 'pay'",
            9,
            "no tool `pay`",
        ),
        ("expect.pattern = '('", 8, "unclosed group"),
        ("expect.schema = { type = 3 }", 8, "schema"),
        ("expect.status = 'done'", 8, "unknown value `done`"),
        (
            "expect.max_tokens = -1",
            8,
            "expected a whole number, 0 or more",
        ),
        ("expect.max_cost = nan", 8, "expected a finite number"),
        ("expect.max_seconds = -1", 8, "0 or more"),
        (
            "results.lokup = 'x'",
            8,
            "the nearest valid name is `lookup`",
        ),
        ("results.ask_go = 'x'", 8, "the team's own work"),
        ("results.ask_user = 'x'", 8, "questions take `answers`"),
        ("results.lookup = 3", 8, "a table such as { result = 42 }"),
        (
            "results.lookup = { result = 1, transfer = 'x' }",
            8,
            "no agent `x`",
        ),
        (
            "real_tools = ['refnud']",
            8,
            "no tool, MCP server or workflow `refnud`",
        ),
        ("answers = [\n{ approve = 'pay' }]", 9, "no tool `pay`"),
        (
            "answers = [\n{ approve = 'refund', reason = 'x' }]",
            9,
            "an answer is one of",
        ),
        (
            "attachments = ['missing.png']",
            8,
            "cannot attach missing.png",
        ),
        ("agent = 'java'", 8, "no agent `java`"),
        ("turns = ['y']", 8, "not both"),
        (
            "expect.equals = 'x'\n[[cases]]\nname = 'a'\nprompt = 'x'\nexpect.equals = 'x'",
            10,
            "two cases named `a`",
        ),
        (
            "expect.equals = 'x'\n[[cases]]\nname = 'c'",
            9,
            "needs a `prompt` or `turns`",
        ),
        (
            "expect.equals = 'x'\n[[cases]]\nname = 'c'\nturns = ['x',\n' ']",
            12,
            "the prompt is empty",
        ),
        ("expect.equals = “x”", 8, "curly quotes"),
    ] {
        let error = refusal(&format!("{head}{rest}"), "cases.toml").await;
        assert_has(&error, &format!("cases.toml:{line}: "));
        assert_has(&error, problem);
    }
    let error = refusal(&format!("\nreal_tools = 'pay'\n{head}"), "cases.toml").await;
    assert_has(error, "cases.toml:2: the team has no tool");
    assert_has(
        refusal("[[case]]", "cases.toml").await,
        "the nearest valid name is `cases`",
    );
    assert_has(refusal("# none", "cases.toml").await, "it has no cases");
    assert_has(refusal("[]", "cases.json").await, "or a .jsonl file");
}

#[tokio::test]
async fn so_is_one_in_json_lines() {
    let head = "{\"name\": \"a\", \"prompt\": \"x\", \"expect\": {\"equals\": \"x\"}}\n\n";
    for (line, problem) in [
        (r#"{"name": "b", "prompt": "x"}"#, "expects nothing"),
        (
            r#"{"name": "b", "promt": "x"}"#,
            "the nearest valid name is `prompt`",
        ),
        (
            r#"{"name": "b", "prompt": "x", "expect": {"calls": "pay"}}"#,
            "no tool `pay`",
        ),
        (r#"{"name": "b", "name": "c"}"#, "duplicate field `name`"),
        (r#"{"name": "b"} {"name": "c"}"#, "one whole JSON object"),
        ("{", "one whole JSON object on each line"),
    ] {
        let error = refusal(&format!("{head}{line}"), "cases.jsonl").await;
        assert_has(&error, "cases.jsonl:3: ");
        assert_has(&error, problem);
        assert!(!error.contains("line 1"), "{error}");
    }
}

#[cfg(feature = "team")]
#[tokio::test]
async fn the_examples_cases_pass_on_a_model_that_does_its_job() {
    let grade = r#"{"reason": "It does.", "pass": true}"#;
    let intake = |request: &Request| {
        if said(request).join(" ").contains("Kim") && said(request).join(" ").contains("router") {
            let case = json!({"customer": "Kim", "problem": "The router drops the connection."});
            return Reply::call("transfer_to_resolver", case);
        }
        Reply::text("What is your name, and what is wrong?")
    };
    let resolver = |request: &Request| match request.messages.last().unwrap().text() {
        text if text.contains("did not help") => asks(&["technician"]),
        _ => Reply::text("Restart the router."),
    };
    let lead = |request: &Request| match request.messages.len() {
        1 => asks(&["python", "rust", "go"]),
        _ => Reply::text("Python, Rust and Go differ."),
    };
    let model = Scripted::new()
        .always("judge", grade)
        .always("intake", Step::with(intake))
        .always("resolver", Step::with(resolver))
        .always("technician", "Update the firmware.")
        .always("lead", Step::with(lead))
        .always("python", "Exceptions, and garbage collection.")
        .always("rust", "Result, and ownership.")
        .always("go", "Error values, and a garbage collector.");
    for name in ["support", "experts"] {
        let team = greenroom::team::Team::load(format!("examples/teams/{name}.toml")).unwrap();
        let cases = Case::load(format!("examples/evals/{name}.toml")).unwrap();
        let eval = Eval::new(team.builder(model.clone()).await.unwrap()).cases(cases);
        eval.faults(0).run().await.unwrap().assert_passed();
    }
}

#[test]
fn every_cases_file_in_the_manual_is_valid() {
    let page = std::fs::read_to_string("docs/evals.md").unwrap();
    let files = page.split("```").filter_map(|it| it.strip_prefix("toml"));

    assert_eq!(files.flat_map(parse).count(), 4);
}
