use crate::project::*;

#[tokio::test]
async fn init_writes_a_team_that_checks_and_never_overwrites() {
    let mut project = Project::new("mine", "");
    project.env.clear();

    project
        .run(&["init"])
        .await
        .gave(2, "")
        .noted("team.toml exists already");
    project
        .run(&["init", "teams/my team.toml"])
        .await
        .gave(0, "")
        .noted("greenroom run 'teams/my team.toml'");

    assert_eq!(std::fs::read(project.path("team.toml")).unwrap(), b"mine");
    project.run(&["check", "teams/my team.toml"]).await.gave(
        0,
        "teams/my team.toml is a valid team of: lead, python, rust, go\n",
    );
}

#[tokio::test]
async fn graph_draws_handoffs_and_asks_and_keeps_names_as_text() {
    let project = Project::new(
        "[agents.'<a>\"']\nhandoffs = ['b']\nsubagents = ['c']\n[agents.b]\nsubagents = \
         ['c']\n[agents.c]",
        "",
    );

    let drawing = "flowchart TD\n    start((user)) --> a0\n    a0[\"#60;a#62;#34;\"]\n    \
                   a1[\"b\"]\n    a2[\"c\"]\n    a0 -->|asks| a2\n    a0 ==>|handoff| a1\n    a1 \
                   -->|asks| a2\n";
    project.run(&["graph", "team.toml"]).await.gave(0, drawing);
}

#[tokio::test]
async fn graph_draws_a_sequence_as_a_chain_and_a_parallel_group_as_a_fan() {
    let team = "agents.s.sequence = ['a', 'p']\nagents.p.parallel = ['a', 'b']\nagents.a = \
                {}\nagents.b = {}";

    let ran = Project::new(team, "").run(&["graph", "team.toml"]).await;

    let arrows: Vec<_> = ran
        .out
        .lines()
        .map(str::trim)
        .filter(|line| line.contains("-->|"))
        .collect();
    let chain = [r#"a0 -->|"step 1 of s"| a2"#, r#"a2 -->|"step 2 of s"| a1"#];
    assert_eq!(
        arrows,
        [chain, ["a1 -->|asks| a2", "a1 -->|asks| a3"]].concat()
    );
}

#[tokio::test]
async fn check_warns_of_what_has_no_effect() {
    let ran = Project::new("[agents.a]\ninstructions = 'Help {{usr}}.'", "")
        .run(&["check", "team.toml"])
        .await;

    ran.gave(0, "team.toml is a valid team of: a\n")
        .noted("warning: team.toml:2: {{usr}} is not filled in");
}

#[tokio::test]
async fn completions_know_the_commands() {
    assert!(
        Project::new("", "")
            .run(&["completions", "bash"])
            .await
            .out
            .contains("--thread")
    );
}

#[tokio::test]
async fn check_connect_lists_a_servers_tools_and_warns_of_broken_ones() {
    let team = "[agents.a]\ntools = ['s']\n[mcp.s]\ncommand = 'python3'\nargs = ['server.py', \
                'odd-schemas']";
    let mut project = Project::new(team, "");
    project.env.push(("PATH", std::env::var("PATH").unwrap()));
    project.write("server.py", include_str!("../mcp/unruly_server.py"));

    let ran = project.run(&["check", "--connect", "team.toml"]).await;

    ran.gave(
        0,
        "team.toml is a valid team of: a\ns has: s_union, s_tree, s_bare, s_loop\n",
    );
    ran.noted("warning: the MCP server `s` has a tool `invalid` that is left out");
}

#[tokio::test]
async fn pending_approvals_show_real_values_only_with_the_key() {
    let server = crate::server::Server::replying(|body, _| {
        crate::server::calls(&[(
            "ask_b",
            serde_json::json!({"question": body["messages"][0]["content"]}),
        )])
    });
    let server = server.await;
    let team = "pii = { email = 'placeholder' }\n[agents.a]\nsubagents = ['b']\napprove = \
                ['ask_b']\n[agents.b]";
    let mut project = Project::new(team, &server.url);
    project
        .run(&["run", "team.toml", "ann@example.com"])
        .await
        .gave(2, "")
        .noted("GREENROOM_PII_KEY");

    project.env.push(("GREENROOM_PII_KEY", KEY.into()));
    assert_eq!(
        project
            .run(&["run", "team.toml", "ann@example.com"])
            .await
            .code,
        Some(3)
    );
    assert!(
        project
            .run(&["approvals"])
            .await
            .out
            .contains("ann@example.com")
    );
    project.env.pop();
    assert!(project.run(&["approvals"]).await.out.contains("<email_"));
}
