use crate::project::*;

#[tokio::test]
async fn init_writes_a_team_that_checks_and_never_overwrites() {
    let mut project = Project::new("mine", "");
    project.env.clear();

    project.run(&["init"]).await.gave(2, "").noted("team.toml exists already");
    project.run(&["init", "teams/my team.toml"]).await.gave(0, "").noted("greenroom run 'teams/my team.toml'");

    assert_eq!(std::fs::read(project.path("team.toml")).unwrap(), b"mine");
    project
        .run(&["check", "teams/my team.toml"])
        .await
        .gave(0, "teams/my team.toml is a valid team of: lead, python, rust, go\n");
}

#[tokio::test]
async fn graph_draws_handoffs_and_asks_and_keeps_names_as_text() {
    let project = Project::new(
        "[agents.'<a>\"']\nhandoffs = ['b']\nsubagents = ['c']\n[agents.b]\nsubagents = ['c']\n[agents.c]",
        "",
    );

    let drawing = "flowchart TD\n    start((user)) --> a0\n    a0[\"#60;a#62;#34;\"]\n    a1[\"b\"]\n    a2[\"c\"]\n    \
                   a0 -->|asks| a2\n    a0 ==>|handoff| a1\n    a1 -->|asks| a2\n";
    project.run(&["graph", "team.toml"]).await.gave(0, drawing);
}

#[tokio::test]
async fn completions_know_the_commands() {
    assert!(Project::new("", "").run(&["completions", "bash"]).await.out.contains("--thread"));
}
