use std::os::unix::fs::PermissionsExt;

use super::{Served, status_of};
use crate::project::*;

const TEAM: &str = "[agents.a]";
const NO_MODEL: &str = "http://127.0.0.1:1/v1";

#[tokio::test]
async fn serve_makes_a_token_once_keeps_it_private_and_prints_a_link_with_it() {
    let project = Project::new(TEAM, NO_MODEL);
    let memory = ["--store", "memory"];
    let (first, second) = tokio::join!(
        Served::start(&project, &memory),
        Served::start(&project, &memory)
    );

    let token = std::fs::read_to_string(project.path(".greenroom/token")).unwrap();
    assert_eq!(token.trim().len(), 64);
    for served in [first, second, Served::start(&project, &[]).await] {
        assert_eq!(
            served.link,
            format!("{}/#token={}", served.url, token.trim())
        );
        assert_eq!(status_of(served.anonymous("/v1/team", None)).await, 401);
        assert_eq!(status_of(served.request("/v1/team", None)).await, 200);
    }
    let mode = |path| {
        std::fs::metadata(project.path(path))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        [mode(".greenroom"), mode(".greenroom/token")],
        [0o700, 0o600]
    );
    assert!(project.path(".greenroom/.gitignore").exists());
}

#[tokio::test]
async fn a_given_token_is_neither_shown_nor_kept() {
    let mut project = Project::new(TEAM, NO_MODEL);
    project
        .env
        .push(("GREENROOM_TOKEN", "a given token of some length".into()));
    let served = Served::start(&project, &[]).await;

    assert_eq!(status_of(served.request("/v1/team", None)).await, 200);
    assert!(!served.log().await.contains("given") && !project.path(".greenroom/token").exists());
}

#[tokio::test]
async fn a_token_that_is_short_or_cannot_be_sent_is_refused_at_the_start() {
    let serve = ["serve", "team.toml", "--listen", "127.0.0.1:0"];
    for (token, fault) in [
        ("k", "16 to 4096 characters"),
        ("очень-длинный-секрет", "not printable ASCII"),
    ] {
        let mut project = Project::new(TEAM, NO_MODEL);
        std::fs::create_dir(project.path(".greenroom")).unwrap();
        project.write(".greenroom/token", token);
        project
            .run(&serve)
            .await
            .gave(2, "")
            .noted(".greenroom/token: ")
            .noted(fault);
        project.env.push(("GREENROOM_TOKEN", token.into()));
        project
            .run(&serve)
            .await
            .gave(2, "")
            .noted("GREENROOM_TOKEN: ")
            .noted(fault);
    }
}

#[tokio::test]
async fn an_empty_token_is_refused_since_the_secret_that_should_fill_it_is_missing() {
    let mut project = Project::new(TEAM, NO_MODEL);
    project.env.push(("GREENROOM_TOKEN", String::new()));

    project
        .run(&["serve", "team.toml", "--listen", "127.0.0.1:0"])
        .await
        .gave(2, "")
        .noted("GREENROOM_TOKEN: ");
}

#[tokio::test]
async fn no_token_opens_the_server_on_loopback_only_and_never_overrules_a_token() {
    let mut project = Project::new(TEAM, NO_MODEL);
    let served = Served::start(&project, &["--no-token"]).await;
    assert_eq!(status_of(served.anonymous("/v1/team", None)).await, 200);
    assert!(!project.path(".greenroom/token").exists());

    let open = |address| ["serve", "team.toml", "--no-token", "--listen", address];
    project
        .run(&open("192.0.2.1:7070"))
        .await
        .gave(2, "")
        .noted("needs a loopback address");
    project.env.push(("GREENROOM_TOKEN", KEY.into()));
    project
        .run(&open("127.0.0.1:0"))
        .await
        .gave(2, "")
        .noted("GREENROOM_TOKEN is set");
}
