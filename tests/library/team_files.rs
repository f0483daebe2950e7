use greenroom::model::{Catalog, Reply, Request, ToolChoice};
use greenroom::team::{Code, Team};
use greenroom::testing::{Scripted, Step};
use greenroom::{Error, Status, Tool};
use serde_json::json;

use crate::support::*;

fn fault(text: &str) -> String {
    match Team::parse(text, "team.toml") {
        Err(Error::Config(message)) => message,
        other => panic!("{text:?} gave {other:?}"),
    }
}

#[test]
fn a_fault_is_shown_with_its_file_line_and_nearest_name() {
    for (text, expected) in [
        ("", "team.toml: it defines no agent"),
        ("[agents.a\n", "team.toml:1: "),
        (
            "[agent.a]",
            "team.toml:1: unknown key `agent`; the nearest valid name is `agents`",
        ),
        (
            "[agents.a]\ninstrutions = ''",
            "team.toml:2: unknown key `instrutions`; the nearest valid name is `instructions`",
        ),
        (
            "limits = { token = 5 }\n[agents.a]",
            "team.toml:1: unknown key `token`; the nearest valid name is `tokens`",
        ),
        (
            "[agents.a]\nsees = 'txt'",
            "team.toml:2: unknown value `txt`; the nearest valid name is `text`",
        ),
        (
            "[agents.a]\n\ntemperature = 'hot'",
            "team.toml:3: invalid type: string \"hot\"",
        ),
        (
            "[agents.a]\nentry = 'a'",
            "team.toml:2: `entry` is for the whole team",
        ),
        (
            "limits = { seconds = '1m' }",
            "team.toml:1: invalid type: string \"1m\", expected a number",
        ),
        (
            "[agents.a]\ntemperature = nan",
            "team.toml:2: expected a temperature of 0 or more",
        ),
        (
            "limits = { seconds = -1 }\n[agents.a]",
            "team.toml:1: expected a number of seconds above 0",
        ),
        (
            "entry = 'led'\n[agents.lead]",
            "team.toml:1: there is no agent `led`; the nearest valid name is `lead`",
        ),
        (
            "[agents.a]\nsubagents = [\n'rust',\n'rost']\n[agents.rust]",
            "team.toml:4: there is no agent `rost`",
        ),
        (
            "[agents.a]\nhandoffs = ['a']",
            "team.toml:2: an agent cannot hand off to itself",
        ),
        (
            "[agents.a]\nhandoffs = ['b', 'b']\n[agents.b]",
            "team.toml:2: `b` is listed twice",
        ),
        (
            "[agents.a]\nsubagents = ['b']\n[agents.b]\nsubagents = ['a']",
            "team.toml:4: subagents cannot form a circle, as handoffs can: a → b → a",
        ),
        (
            "[agents.a]\nsubagents = ['b']\napprove = ['b']\n[agents.b]",
            "team.toml:3: this agent has no tool `b`; the nearest valid name is `ask_b`",
        ),
        (
            "model = 'olama:x'\n[agents.a]",
            "team.toml:1: the model `olama:x` has an unknown provider; the nearest valid name is \
             `ollama`",
        ),
        (
            "[agents.a]\ninstructions_file = 'no.md'",
            "team.toml:2: cannot read no.md",
        ),
        (
            "[agents.a]\ninstructions = ''\ninstructions_file = 'no.md'",
            "team.toml:3: an agent takes `instructions` or `instructions_file`",
        ),
    ] {
        let message = fault(text);
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn the_line_is_drawn_with_the_fault_underlined() {
    let drawn = "team.toml:2: there is no agent `c`; the valid names are: é\n 2 │ handoffs = \
                 ['c']\n   ·             ───";
    assert_eq!(fault("[agents.'é']\nhandoffs = ['c']"), drawn);
}

#[test]
fn the_underline_allows_for_tabs_wide_characters_and_long_line_numbers() {
    let text = "\n".repeat(9) + "\tagents.'経理'.handoffs = ['c']";
    let drawn = format!(
        "\n 10 │     agents.'経理'.handoffs = ['c']\n    · {}───",
        " ".repeat(30)
    );
    let message = fault(&text);
    assert!(message.ends_with(&drawn), "{message}");
}

#[test]
fn a_huge_file_and_a_long_chain_are_refused_by_name() {
    let chain: String = (0..20_000)
        .map(|n| format!("[agents.a{n}]\nsubagents = ['a{}']\n", n + 1))
        .collect();
    assert_has(fault(&chain), "nests deeper than the limit of 8");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "#".repeat((1 << 20) + 1)).unwrap();
    assert_has(
        Team::load(&file).unwrap_err(),
        "larger than the limit of 1048576 bytes",
    );
}

#[tokio::test]
async fn files_read_the_same_however_an_editor_saved_them() {
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| text.replace('\n', " \t\n").into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    let folder = tempfile::Builder::new()
        .prefix("my teams é")
        .tempdir()
        .unwrap();
    let path = folder.path().join("team.toml");
    for encode in encodings {
        std::fs::write(
            &path,
            encode("[agents.\"相談\"]\ninstructions_file = 'a b.md'\n"),
        )
        .unwrap();
        std::fs::write(folder.path().join("a b.md"), encode("Grüße,\n{{user}}\n")).unwrap();
        let model = Scripted::new().on("相談", "ok");
        let runtime = Team::load(&path)
            .unwrap()
            .builder(model.clone())
            .await
            .unwrap()
            .start()
            .await
            .unwrap();
        runtime.ask("hi").user("u").await.unwrap();
        assert_eq!(&*model.requests()[0].instructions, "Grüße,\nu");
    }
    std::fs::write(&path, b"[agents.a]\ninstructions = 'Gr\xfc\xdfe'").unwrap();
    assert_has(Team::load(&path).unwrap_err(), "line 2 is not UTF-8 text");
}

#[tokio::test]
async fn every_setting_reaches_its_agent() {
    let text = "
        limits = { model_calls = 3 }
        [agents.zed]
        temperature = 0
        max_output_tokens = 500
        subagents = ['helper']
        handoffs = ['billing']
        approve = ['ask_helper']
        limits = { tool_calls = { ask_helper = 1 } }
        [agents.billing]
        description = 'Handles refunds.'
        accepts = { order = 'The order number.' }
        instructions = 'Order {{state.order}} for {{context.shop}}.'
        sees = 'text'
        [agents.helper]";
    let first = asks(&["helper", "helper"]).and_call("transfer_to_billing", json!({"order": "7"}));
    let model = Scripted::new()
        .on("zed", first)
        .on("helper", "helped")
        .on("billing", Reply::call("none", json!({})));
    let thread = Team::parse(text, "team.toml")
        .unwrap()
        .builder(model.clone())
        .await
        .unwrap()
        .start()
        .await
        .unwrap()
        .thread("t");

    let [approval] = &thread
        .ask("hi")
        .context(json!({"shop": "S"}))
        .await
        .unwrap()
        .approvals[..]
    else {
        panic!()
    };
    assert!(matches!(
        thread.approve(&approval.id).await.unwrap().status,
        Status::Stopped { .. }
    ));

    let [zed, _, billing] = &model.requests()[..] else {
        panic!()
    };
    assert_eq!(
        (zed.temperature, zed.max_output_tokens),
        (Some(0.0), Some(500))
    );
    assert_has(&zed.tools[1].description, "Handles refunds.");
    assert_eq!(
        (&*billing.instructions, results(billing).len()),
        ("Order 7 for S.", 0)
    );
}

#[tokio::test]
async fn a_model_needs_its_key_only_when_the_team_is_built() {
    let team = Team::parse(
        "[agents.a]\nmodel = 'openai:m'\nsubagents = ['b']\n[agents.b]",
        "team.toml",
    )
    .unwrap();
    assert_eq!(
        team.model(),
        Some("openai:m"),
        "no turn needs another model, so none is fetched"
    );
    let error = team
        .builder_with(Scripted::new(), &mut Catalog::new(|_| None))
        .await
        .unwrap_err();
    assert_has(
        error,
        "team.toml:2: a model of `openai` needs OPENAI_API_KEY",
    );
}

/// A part of a file that has no agent is given one.
#[test]
fn every_team_file_in_the_manual_is_valid() {
    let pages = std::fs::read_dir("docs")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain(["README.md".into()]);
    let mut checked = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        for text in std::fs::read_to_string(&page)
            .unwrap()
            .split("```")
            .filter_map(|block| block.strip_prefix("toml"))
            .filter(|text| !text.contains("[[cases]]") && !text.contains("agents_from"))
        {
            let agent = if text.contains("[agents.") {
                ""
            } else {
                "[agents.a]"
            };
            Team::parse(format!("{text}{agent}"), &page).unwrap();
            checked += 1;
        }
    }
    assert!(checked > 5);
}

#[tokio::test]
async fn agents_of_any_name_are_asked_started_and_handed_to_and_keys_name_their_tools_as_written() {
    let text = "
        [agents.'受付']
        subagents = ['調査']
        background = ['Отдел продаж']
        delegates = ['法務']
        handoffs = ['経理']
        approve = ['ask_調査']
        limits.tool_calls.'start_Отдел продаж' = 1
        tool_choice = 'transfer_to_経理'
        [agents.'調査']
        description = 'Looks things up.'
        [agents.'Отдел продаж']
        [agents.'法務']
        [agents.'経理']";
    let use_all = |request: &Request| {
        let tool = |agent| {
            request
                .tools
                .iter()
                .find(|tool| tool.description.contains(agent))
                .unwrap()
                .name
                .clone()
        };
        assert_eq!(request.tool_choice, ToolChoice::Tool(tool("経理")));
        let mut reply = Reply::call("task", json!({"name": "法務", "task": "?"}));
        for agent in ["調査", "Отдел продаж", "Отдел продаж"] {
            reply = reply.and_call(tool(agent), json!({"question": "?"}));
        }
        reply.and_call(tool("経理"), json!({}))
    };
    let model = Scripted::new()
        .on("受付", Step::with(use_all))
        .on("調査", "Found.")
        .on("法務", "Legal.");
    let model = model.on("Отдел продаж", "Sold.").always("経理", "Paid.");
    let team = Team::parse(text, "team.toml").unwrap();
    let thread = team
        .builder(model.clone())
        .await
        .unwrap()
        .start()
        .await
        .unwrap()
        .thread("t")
        .until_idle();

    let waiting = thread.ask("hi").await.unwrap();
    let outcome = thread.approve(&waiting.approvals[0].id).await.unwrap();

    assert_eq!((&*outcome.agent, &*outcome.text), ("経理", "Paid."));
    let results = last_results(&model, "経理");
    assert_eq!(results[..2], ["Legal.", "Found."]);
    assert_has(&results[3], "at most 1 times");
    model.assert_done();
}

#[test]
fn a_name_is_suggested_only_if_it_is_near() {
    assert_has(
        fault("[agents.a]\nsystem_prompt = ''"),
        "`system_prompt`; the valid names are: description, instructions,",
    );
    assert_has(
        fault("entry = 'analyst'\n[agents.a]\n[agents.writer]"),
        "the valid names are: a, writer",
    );
    assert_has(
        fault("entry = 'Продажа'\n[agents.'продажи']"),
        "the nearest valid name is `продажи`",
    );
    let misspelt =
        fault("[agents.a]\nsubagents = ['経理']\napprove = ['ask_経埋']\n[agents.'経理']");
    assert_has(misspelt, "the nearest valid name is `ask_経理`");
}

#[test]
fn what_has_no_effect_gets_one_warning_with_its_line() {
    let with_subagent = |keys| format!("[agents.a]\nsubagents = ['b']\n[agents.b]\n{keys}");
    for (text, expected) in [
        (
            "[agents.a]\ninstructions = '{{date}}: Hi {{usr}}, {{ usr }}'".into(),
            "2: {{usr}} is not filled in",
        ),
        (
            "[agents.a]\ndescription = '{{user}}'".into(),
            "1: {{user}} is filled in only in `instructions`",
        ),
        (
            "[agents.a]\nhandoffs = ['b']\n[agents.b]\naccepts.order = ''\ninstructions = \
             '{{state.ordr}}'"
                .into(),
            "5: {{state.ordr}} is empty, since no `accepts` has the key `ordr`; the nearest valid \
             name is `order`",
        ),
        (
            with_subagent("accepts.order = ''"),
            "3: `accepts` has no effect on the agent `b`",
        ),
        (with_subagent("sees = 'text'"), "3: `sees` has no effect"),
        (
            with_subagent("on_demand = true"),
            "3: `on_demand` has no effect",
        ),
        (
            with_subagent("handoffs = ['a']"),
            "4: `handoffs` has no effect while `b` works as a subagent",
        ),
        (
            with_subagent("background = ['c']\n[agents.c]"),
            "4: `background` has no effect",
        ),
        (
            "[agents.a]\nverbatim = true".into(),
            "1: `verbatim` has no effect",
        ),
        (
            "[agents.a]\nlimits.seconds = 5".into(),
            "1: `limits.seconds` has no effect",
        ),
        (
            "[agents.a]\nsequence = ['b']\nlimits.model_calls = 5\n[agents.b]".into(),
            "1: `limits.model_calls` has no",
        ),
        (
            "[agents.a]\n[agents.b]".into(),
            "2: nothing leads from `a` to the agent `b`",
        ),
        (
            "model = 'ollama:x'\n[agents.a]\n[models.'ollama:y']".into(),
            "3: no `model` in this file is `ollama:y`",
        ),
        (
            "model = 'ollama:x'\n[agents.a]\n[providers.groq]".into(),
            "3: no `model` in this file has the provider `groq`",
        ),
        (
            "[agents.a]\n[mcp.m]\ncommand = 'x'".into(),
            "2: the MCP server `m` is started, but no agent",
        ),
        (
            "files.root = 'docs'\n[agents.a]".into(),
            "1: no agent uses this folder",
        ),
        (
            "notes.embeddings = 'none'\n[agents.a]".into(),
            "1: `embeddings` has no effect",
        ),
        ("pii = {}\n[agents.a]".into(), "1: `pii` has no effect"),
        (
            "guardrails = [{ keywords = ['x'], on = ['tool_calls'] }]\n[agents.a]".into(),
            "1: this guardrail has no effect",
        ),
    ] {
        let team = Team::parse(&text, "team.toml").unwrap();
        let [warning] = team.warnings() else {
            panic!("{text:?} gave {:?}", team.warnings())
        };
        assert!(
            warning.starts_with(&format!("team.toml:{expected}")),
            "{warning}"
        );
    }
}

#[test]
fn a_file_with_very_many_warnings_shows_the_first_fifty() {
    let text: String = (0..500)
        .map(|number| format!("[agents.a{number}]\n"))
        .collect();
    let team = Team::parse(text, "team.toml").unwrap();
    assert_has(&team.warnings()[49], "the agent `a50`");
    assert_eq!(
        team.warnings()[50..],
        ["team.toml: more settings have no effect than these"]
    );
}

#[test]
fn the_examples_and_settings_that_are_used_get_no_warning() {
    let text = r#"
        model = ["ollama:x", "groq:y"]
        models."groq:y" = {}
        providers.groq = {}
        mcp.my_mail.command = "x"
        [agents.a]
        tools = ["my_mail_send"]
        instructions = 'Answer {{user}} of {{context.shop}} with {"a": {"b": 1}} or {{"c": 2}}.'"#;
    let mut teams = vec![Team::parse(text, "team.toml").unwrap()];
    for entry in std::fs::read_dir("examples/teams").unwrap() {
        let path = entry.unwrap().path();
        if path
            .extension()
            .is_some_and(|extension| extension == "toml")
        {
            teams.push(Team::load(path).unwrap());
        }
    }
    assert!(teams.len() > 5);
    for team in teams {
        assert!(team.warnings().is_empty(), "{:?}", team.warnings());
    }
}

#[tokio::test]
async fn the_last_agent_of_a_sequence_is_shown_the_sequences_output_and_held_to_it() {
    let text = "
        agents.all = { sequence = ['first', 'rest'], output = { type = 'integer' } }
        agents.rest = { sequence = ['last'] }
        agents.first = {}
        agents.last = {}";
    let model = Scripted::new()
        .on("first", "Six.")
        .on("last", "Six.")
        .on("last", "6")
        .on("last", "Free.");
    let runtime = Team::parse(text, "team.toml")
        .unwrap()
        .builder(model.clone())
        .await
        .unwrap()
        .start()
        .await
        .unwrap();

    assert_eq!(runtime.ask("Roll.").await.unwrap().text, "6");
    assert_eq!(
        runtime.ask("Roll.").agent("rest").await.unwrap().text,
        "Free."
    );

    assert_has(&model.requests_of("last")[0].instructions, "integer");
}

#[tokio::test]
async fn a_tool_that_keeps_placeholders_may_be_given_a_redacted_value() {
    let logged = Counter::default();
    let text =
        "pii.email = 'redact'\n[agents.a]\ntools = ['log', 'write']\nkeeps_placeholders = ['log']";
    let tool = |name| {
        let logged = logged.clone();
        Tool::with_schema(name, "", json!({"type": "object"}), move |_, _| {
            std::future::ready(Ok(logged.add()))
        })
    };
    let team = Team::parse_with(
        text,
        "team.toml",
        Code::new().tool(tool("log")).tool(tool("write")),
    )
    .unwrap();
    let both = Reply::calls(["log", "write"].map(|tool| (tool, json!({"to": "ann@example.com"}))));
    let model = Scripted::new().on("a", both).on("a", "Done.");

    team.builder(model.clone())
        .await
        .unwrap()
        .start()
        .await
        .unwrap()
        .ask("Go.")
        .await
        .unwrap();

    assert_eq!(logged.count(), 1);
    assert_has(
        &last_results(&model, "a")[1],
        "`[REDACTED_EMAIL]` stands for personal data",
    );
}
