use greenroom::model::{Catalog, Reply};
use greenroom::team::Team;
use greenroom::testing::Scripted;
use greenroom::{Error, Status};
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
        ("[agent.a]", "team.toml:1: unknown key `agent`; the nearest valid name is `agents`"),
        (
            "[agents.a]\ninstrutions = ''",
            "team.toml:2: unknown key `instrutions`; the nearest valid name is `instructions`",
        ),
        ("limits = { token = 5 }\n[agents.a]", "team.toml:1: unknown key `token`; the nearest valid name is `tokens`"),
        ("[agents.a]\nsees = 'txt'", "team.toml:2: unknown value `txt`; the nearest valid name is `text`"),
        ("[agents.a]\n\ntemperature = 'hot'", "team.toml:3: invalid type: string \"hot\""),
        ("[agents.a]\nentry = 'a'", "team.toml:2: `entry` is for the whole team"),
        ("limits = { seconds = '1m' }", "team.toml:1: invalid type: string \"1m\", expected a number"),
        ("[agents.a]\ntemperature = nan", "team.toml:2: expected a temperature of 0 or more"),
        ("limits = { seconds = -1 }\n[agents.a]", "team.toml:1: expected a number of seconds above 0"),
        ("entry = 'led'\n[agents.lead]", "team.toml:1: there is no agent `led`; the nearest valid name is `lead`"),
        ("[agents.a]\nsubagents = [\n'rust',\n'rost']\n[agents.rust]", "team.toml:4: there is no agent `rost`"),
        ("[agents.a]\nhandoffs = ['a']", "team.toml:2: an agent cannot hand off to itself"),
        ("[agents.a]\nhandoffs = ['b', 'b']\n[agents.b]", "team.toml:2: `b` is listed twice"),
        (
            "[agents.a]\nsubagents = ['b']\n[agents.b]\nsubagents = ['a']",
            "team.toml:4: subagents cannot form a circle, as handoffs can: a → b → a",
        ),
        ("[agents.a]\nhandoffs = ['b c']\n[agents.'b c']", "team.toml:2: rename this agent"),
        (
            "[agents.a]\nsubagents = ['b']\napprove = ['b']\n[agents.b]",
            "team.toml:3: this agent has no tool `b`; the nearest valid name is `ask_b`",
        ),
        (
            "model = 'olama:x'\n[agents.a]",
            "team.toml:1: the model `olama:x` has an unknown provider; the nearest valid name is `ollama`",
        ),
        ("[agents.a]\ninstructions_file = 'no.md'", "team.toml:2: cannot read no.md"),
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
    let drawn = "team.toml:2: there is no agent `c`; the nearest valid name is `é`\n 2 │ handoffs = ['c']\n   ·             ───";
    assert_eq!(fault("[agents.'é']\nhandoffs = ['c']"), drawn);
}

#[test]
fn a_huge_file_and_a_long_chain_are_refused_by_name() {
    let chain: String = (0..20_000).map(|n| format!("[agents.a{n}]\nsubagents = ['a{}']\n", n + 1)).collect();
    assert_has(fault(&chain), "nests deeper than the limit of 8");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "#".repeat((1 << 20) + 1)).unwrap();
    assert_has(Team::load(&file).unwrap_err(), "larger than the limit of 1048576 bytes");
}

#[tokio::test]
async fn files_read_the_same_however_an_editor_saved_them() {
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| text.replace('\n', " \t\n").into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    let folder = tempfile::Builder::new().prefix("my teams é").tempdir().unwrap();
    let path = folder.path().join("team.toml");
    for encode in encodings {
        std::fs::write(&path, encode("[agents.\"相談\"]\ninstructions_file = 'a b.md'\n")).unwrap();
        std::fs::write(folder.path().join("a b.md"), encode("Grüße,\n{{user}}\n")).unwrap();
        let model = Scripted::new().on("相談", "ok");
        let runtime = Team::load(&path).unwrap().builder(model.clone()).await.unwrap().start().await.unwrap();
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
    let model = Scripted::new().on("zed", first).on("helper", "helped").on("billing", Reply::call("none", json!({})));
    let thread = Team::parse(text, "team.toml")
        .unwrap()
        .builder(model.clone())
        .await
        .unwrap()
        .start()
        .await
        .unwrap()
        .thread("t");

    let [approval] = &thread.ask("hi").context(json!({"shop": "S"})).await.unwrap().approvals[..] else { panic!() };
    assert!(matches!(thread.approve(&approval.id).await.unwrap().status, Status::Stopped { .. }));

    let [zed, _, billing] = &model.requests()[..] else { panic!() };
    assert_eq!((zed.temperature, zed.max_output_tokens), (Some(0.0), Some(500)));
    assert_has(&zed.tools[1].description, "Handles refunds.");
    assert_eq!((&*billing.instructions, results(billing).len()), ("Order 7 for S.", 0));
}

#[tokio::test]
async fn a_model_needs_its_key_only_when_the_team_is_built() {
    let team = Team::parse("[agents.a]\nmodel = 'openai:m'\nsubagents = ['b']\n[agents.b]", "team.toml").unwrap();
    assert_eq!(team.model(), Some("openai:m"), "no turn needs another model, so none is fetched");
    let error = team.builder_with(Scripted::new(), &mut Catalog::new(|_| None)).await.unwrap_err();
    assert_has(error, "team.toml:2: a model of `openai` needs OPENAI_API_KEY");
}

/// A part of a file that has no agent is given one.
#[test]
fn every_team_file_in_the_manual_is_valid() {
    let pages = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path()).chain(["README.md".into()]);
    let mut checked = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        for text in std::fs::read_to_string(&page).unwrap().split("```").filter_map(|block| block.strip_prefix("toml"))
        {
            let agent = if text.contains("[agents.") { "" } else { "[agents.a]" };
            Team::parse(format!("{text}{agent}"), &page).unwrap();
            checked += 1;
        }
    }
    assert!(checked > 5);
}
