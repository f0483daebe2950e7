//! The keys of a team file that concern waits.

use greenroom::team::{Code, Team};
use greenroom::{Error, Flow};

use super::*;

async fn start_team(team: Team, model: &Scripted) -> Runtime {
    let builder = team.builder(model.clone()).await.unwrap();
    builder.start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn approvals_are_reserved_and_expire_and_so_do_questions() {
    let team = "
        limits = { signals = 1, wait_seconds = 1000 }
        [agents.lead]
        tools = ['ask_user', 'sleep', 'wait_for_signal']
        reserved = ['wait_for_signal']
        approval_seconds = 900
        question_seconds = 60";
    let model = Scripted::new()
        .on("lead", signal("ci"))
        .on("lead", question("Which?"))
        .on("lead", sleep(1001))
        .on("lead", "done");
    let team = Team::parse(team, "team.toml").unwrap();
    assert!(team.warnings().is_empty());
    let runtime = start_team(team, &model).await;
    let thread = runtime.thread("t");

    let id = thread.ask("go").await.unwrap().approvals.remove(0).id;
    assert!(matches!(
        thread.approve(&id).await,
        Err(Error::Forbidden(_))
    ));
    thread.signal("other", 1).await.unwrap();
    assert_has(thread.signal("other", 2).await.unwrap_err(), "limit of 1");
    pass(899).await;
    assert_eq!(model.requests().len(), 1);
    pass(62).await;

    let results = last_results(&model, "lead");
    assert_has(&results[0], "nobody approved this call before its deadline");
    assert_eq!(results[1], "No answer came in time.");
    assert_has(&results[2], "at most 1000 seconds");
}

#[tokio::test(start_paused = true)]
async fn a_workflow_calls_the_tools_that_the_file_gives_it() {
    let code = Code::new()
        .tool(Counter::default().tool("send"))
        .workflow("mail", async |flow: Flow| {
            Ok(flow.call("send", json!({})).await?)
        });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("team.toml");
    let team = "[agents.a]\nworkflow = 'mail'\ntools = ['send']\napprove = ['send']";
    std::fs::write(&path, team).unwrap();
    let runtime = start_team(Team::load_with(path, code).unwrap(), &Scripted::new()).await;

    assert_eq!(kinds(&runtime.ask("go").await.unwrap()), ["approval"]);
}

#[test]
fn a_wrong_deadline_is_refused_and_an_idle_key_is_warned_of() {
    let load = |keys: &str| Team::parse(format!("[agents.a]\n{keys}"), "team.toml");
    for (keys, fault) in [
        (
            "approval_seconds = 0",
            "team.toml:2: expected a number of seconds above 0",
        ),
        ("question_seconds = 1e12", "the longest wait"),
        ("tools = ['sleeep']", "the nearest valid name is `sleep`"),
        (
            "reserved = ['sleep']",
            "team.toml:2: this agent has no tool `sleep`",
        ),
    ] {
        assert_has(load(keys).unwrap_err(), fault);
    }
    let team = load("approval_seconds = 1\nquestion_seconds = 1\nwake_on_tasks = true").unwrap();
    assert_eq!(team.warnings().len(), 3, "{:?}", team.warnings());
}
