//! What `.ci/install` has built outside the checkout, from the package and from git.

use std::path::Path;

use tokio::process::Command;

use crate::project::*;

async fn run(project: &Project, program: &str, arguments: &[&str]) -> Ran {
    let folder = std::env::var("INSTALLED").expect("set INSTALLED to the folder that `.ci/install` prints");
    let mut command = Command::new(Path::new(&folder).join(program));
    command.args(arguments);
    Ran::of(project.start(command)).await
}

#[tokio::test]
#[ignore = "needs `.ci/install`"]
async fn the_program_and_the_readmes_example_fan_out() {
    for source in ["package", "git"] {
        let server = dutiful_server().await;
        let (project, program) = (Project::new("", &server.url), format!("{source}/bin/greenroom"));

        run(&project, &program, &["init", "new.toml"]).await.gave(0, "");
        run(&project, &program, &["run", "new.toml", "Go."]).await.gave(0, "Go. ask_python ask_rust ask_go\n");

        let example = run(&project, &format!("{source}/bin/example"), &[]).await;
        example.gave(0, "How are errors handled? ask_python ask_rust ask_go\n");
    }
}

#[cfg(feature = "local")]
#[tokio::test]
#[ignore = "needs `.ci/install`, and downloads 3.4 GB from the Hugging Face hub"]
async fn the_readmes_command_fans_out_and_merges_on_the_embedded_model() {
    let mut project = Project::new(EXPERTS, "");
    let needed =
        ["HOME", "XDG_CACHE_HOME", "GREENROOM_CACHE", "HF_ENDPOINT", "HTTPS_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];
    project.env = needed.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))).collect();

    let ran =
        run(&project, "package/bin/greenroom", &["run", "team.toml", "Compare error handling in Python, Rust and Go"])
            .await;

    assert_eq!(ran.code, Some(0), "{ran:?}");
    for language in ["Python", "Rust", "Go"] {
        ran.noted(&format!("lead/{}: answered", language.to_lowercase()));
        assert!(ran.out.contains(language), "{ran:?}");
    }
}
