//! Agents from Markdown files, and servers from `mcp.json`.

use std::fs;

use greenroom::Runtime;
use greenroom::model::{Catalog, Reply};
use greenroom::team::{Code, Team};
use greenroom::testing::Scripted;
use greenroom::toolkit::Unconfined;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const LEAD: &str = "agents_from = ['agents']\n[agents.lead]\nsubagents = ['*']\n";
const ALL_ALLOWED: &str = "[files]\nroot = '.'\nwritable = true\n[shell]\n";
const REVIEWER: &str = r#"---
name: reviewer
description: Use this agent when: code has changed. Examples:\n<example>user: "Проверь" assistant: "好" #1</example>
tools: Read, Grep, WebFetch, Bash(git diff:*)
model: sonnet
color: red
---

You review code for {{user}}.

---

Be brief.
"#;

fn folder(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn load(folder: &TempDir, team: &str) -> Result<Team, greenroom::Error> {
    let path = folder.path().join("team.toml");
    fs::write(&path, team).unwrap();
    Team::load_with(path, Code::new().sandbox(Unconfined))
}

async fn start(team: &Team, model: &Scripted) -> Runtime {
    let mut catalog = Catalog::new(|name| (name == "SHELF").then(|| "documents".into()));
    let builder = team.builder_with(model.clone(), &mut catalog).await;
    builder.unwrap().start().await.unwrap()
}

/// The model, once `lead` has asked `reviewer`.
async fn review(team: &Team) -> Scripted {
    let model = Scripted::new()
        .on("lead", asks(&["reviewer"]))
        .on("reviewer", "fine")
        .on("lead", "ok");
    start(team, &model).await.ask("go").await.unwrap();
    model
}

fn tools_of(model: &Scripted, agent: &str) -> String {
    let tools = model.requests_of(agent).remove(0).tools;
    Vec::from_iter(tools.iter().map(|tool| &*tool.name)).join(" ")
}

#[tokio::test]
async fn a_loose_agent_file_loads_however_it_is_saved_and_warns_of_what_is_left_out() {
    let utf16 = format!("\u{feff}{REVIEWER}");
    for bytes in [
        REVIEWER.into(),
        format!("\u{feff}{}", REVIEWER.replace('\n', "\r\n")).into_bytes(),
        format!("\n{}", REVIEWER.replace('\n', "  \n")).into_bytes(),
        Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes)),
    ] {
        let folder = folder(&[("agents/a/file.md", bytes)]);
        let team = load(&folder, &format!("{LEAD}[files]\nroot = '.'")).unwrap();

        let model = review(&team).await;

        assert_has(
            &model.requests()[0].tools[0].description,
            "when: code has changed. Examples:\n<example>user: \"Проверь\" assistant: \"好\" #1</example>",
        );
        assert_has(
            &model.requests()[1].instructions,
            "You review code for {{user}}.\n\n---\n\nBe brief.",
        );
        assert_eq!(tools_of(&model, "reviewer"), "files_read files_search");
        let [tools, keys] = team.warnings() else {
            panic!("{:?}", team.warnings())
        };
        assert_has(keys, "agents: these keys are left out: color");
        assert_has(
            tools,
            "these tools are left out: WebFetch, Bash(git diff:*)",
        );
    }
}

#[tokio::test]
async fn an_agent_gets_no_tool_that_its_file_or_the_team_file_denies() {
    let reading = "files_read files_search files_list";
    for (keys, tables, expected) in [
        (
            "",
            ALL_ALLOWED,
            &*format!("{reading} files_write files_edit shell"),
        ),
        ("", "[files]\nroot = '.'", reading),
        ("", "", ""),
        ("tools: [read, 'Bash']", ALL_ALLOWED, "files_read shell"),
        (
            "Tools:\n  - Edit\n  - Glob",
            ALL_ALLOWED,
            "files_edit files_list",
        ),
        ("tools: Read，Grep", ALL_ALLOWED, "files_read files_search"),
        ("tools: []", ALL_ALLOWED, ""),
        ("tools: Bash, Write", "[files]\nroot = '.'", ""),
        ("readonly: true", ALL_ALLOWED, reading),
        ("permissionMode: plan", ALL_ALLOWED, reading),
        (
            "disallowedTools: Write, Edit, Bash(rm:*)",
            ALL_ALLOWED,
            reading,
        ),
        (
            "tools: Bash",
            &format!("[agents.reviewer]\ntools = ['files_list']\n{ALL_ALLOWED}"),
            "files_list",
        ),
    ] {
        let text = format!("---\ndescription: Reviews.\n{keys}\n---\nReview.");
        let folder = folder(&[("agents/reviewer.agent.md", text)]);
        let team = load(&folder, &format!("{LEAD}{tables}")).unwrap();

        assert_eq!(
            tools_of(&review(&team).await, "reviewer"),
            expected,
            "{keys}"
        );
    }
}

#[tokio::test]
async fn a_model_cannot_change_or_add_an_agent_file() {
    let folder = folder(&[("agents/reviewer.md", REVIEWER)]);
    let team = load(&folder, &format!("{LEAD}tools = ['files']\n{ALL_ALLOWED}")).unwrap();
    let write = |path| ("files_write", json!({"path": path, "text": "x"}));
    let writes = ["agents/reviewer.md", "agents/new.md", "other.md"].map(write);
    let model = Scripted::new()
        .on("lead", Reply::calls(writes))
        .on("lead", "ok");

    start(&team, &model).await.ask("go").await.unwrap();

    let results = last_results(&model, "lead");
    let refused = Vec::from_iter(results.iter().map(|result| result.starts_with('!')));
    assert_eq!(refused, [true, true, false], "{results:?}");
}

#[test]
fn a_file_in_a_folder_that_is_no_agent_is_left_out_and_a_named_one_is_an_error() {
    let folder = folder(&[
        ("agents/README.md", "# Our agents"),
        (
            "agents/a.md",
            "---\nname: 経理\nmodel: gpt-9\nhooks: {}\ndisallowedTools: Bash(rm:*)\n---\nCount.",
        ),
        ("agents/b.md", "---\nname: 経理\n---\nCount again."),
    ]);

    let team = load(&folder, LEAD).unwrap();

    let warnings = team.warnings().join("\n");
    assert_has(
        &warnings,
        "README.md: left out: it must begin with front matter",
    );
    assert_has(
        &warnings,
        "a.md: the team's model takes the place of `gpt-9`",
    );
    assert_has(&warnings, "a.md: its `hooks` do not run");
    assert_has(
        &warnings,
        "a.md: the tool Bash is left out, since greenroom cannot",
    );
    assert_has(&warnings, "b.md: left out: an earlier file has `経理`");
    for entry in ["agents/README.md", "agent"] {
        let error = load(&folder, &format!("\nagents_from = ['{entry}']")).unwrap_err();
        assert_has(error, "team.toml:2: cannot read ");
    }
}

#[tokio::test]
async fn a_server_from_each_editors_file_starts_in_its_project() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/teams");
    let program = fs::read_to_string(format!("{examples}/search_server.py")).unwrap();
    for (path, text) in [
        (
            ".mcp.json",
            r#"{"mcpServers": {"docs": {"command": "python3", "args": ["${CLAUDE_PROJECT_DIR}/server.py", "${SHELF:-none}"]}}}"#,
        ),
        (
            ".cursor/mcp.json",
            "\u{feff}{\"mcpServers\": {\r\n\"docs\": {\"command\": \"python3 server.py documents\"}}}\r\n",
        ),
        (
            ".vscode/mcp.json",
            r#"{ // Ours.
                "inputs": [],
                "servers": {"docs": {"type": "stdio", "command": "python3",
                    "args": ["${workspaceFolder}/server.py", "${env:SHELF}",],},},
            }"#,
        ),
    ] {
        let document = ("documents/pumps.md", "Heat pumps hum.");
        let folder = folder(&[(path, text), ("server.py", &program), document]);
        let team = format!("mcp_from = ['{path}']\n[agents.lead]\ntools = ['docs']");
        let team = load(&folder, &team).unwrap();
        let model = Scripted::new()
            .on(
                "lead",
                Reply::call("docs_search", json!({"query": "pumps"})),
            )
            .on("lead", tells_results());

        let outcome = start(&team, &model).await.ask("go").await.unwrap();

        assert_has(outcome.text, "pumps.md");
        assert_eq!(team.warnings(), [""; 0]);
    }
}

#[test]
fn a_server_that_cannot_be_used_is_left_out_and_no_message_quotes_a_value() {
    let servers = json!({"mcpServers": {
        "used": {"url": "https://example.com/mcp", "autoApprove": ["hunter2"]},
        "unused": {"command": "hunter2"},
        "old": {"type": "sse", "url": "https://example.com/hunter2"},
        "off": {"command": "x", "disabled": true},
        "asking": {"command": "x", "env": {"KEY": "hunter2${input:key}"}},
        "odd": {"command": "x", "args": "hunter2"},
        "empty": null,
    }});
    let folder = folder(&[("mcp.json", servers.to_string())]);

    let team = load(
        &folder,
        "mcp_from = ['mcp.json']\n[agents.a]\ntools = ['used']",
    )
    .unwrap();

    let warnings = team.warnings().join("\n");
    for expected in [
        "these keys of `used` are left out: autoApprove",
        "no agent has them in its `tools`: unused",
        "`old` is left out: greenroom speaks Streamable HTTP",
        "`off` is left out: it is disabled",
        "`asking` is left out: its `env` has an `${input:…}`",
        "`odd` is left out: its `args` are no list",
        "`empty` is left out: it has neither",
    ] {
        assert_has(&warnings, expected);
    }
    assert!(!warnings.contains("hunter2") && !format!("{team:?}").contains("hunter2"));
}

#[test]
fn a_file_of_servers_that_cannot_be_read_is_an_error_with_its_place() {
    for (text, expected) in [
        ("", "it has no object `mcpServers` or `servers`"),
        ("[1]", "it has no object"),
        ("{\"mcpServers\": {\n\"a\": }}", "line 2"),
        (&"[".repeat(500_000), "mcp.json"),
    ] {
        let folder = folder(&[("mcp.json", text)]);

        let error = load(&folder, "mcp_from = ['mcp.json']\n[agents.a]").unwrap_err();

        assert_has(&error, "team.toml:1: cannot read ");
        assert_has(error, expected);
    }
}

#[test]
fn the_files_in_the_manual_load_without_a_warning() {
    let page = include_str!("../../docs/imports.md");
    let block = |language| {
        page.split("```")
            .find_map(|it| it.strip_prefix(language))
            .unwrap()
    };
    let folder = folder(&[
        (".claude/agents/a.md", block("markdown")),
        (".mcp.json", block("json")),
    ]);

    let team = load(&folder, block("toml")).unwrap();

    assert_eq!(team.warnings(), [""; 0]);
    assert_has(team.mermaid(), "reviewer");
}
