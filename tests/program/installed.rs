//! What `.ci/install` has built outside the checkout, from the package and from git.

use std::path::Path;

use tokio::process::Command;

use crate::project::*;

async fn run(project: &Project, program: &str, arguments: &[&str]) -> Ran {
    let folder = std::env::var("INSTALLED").expect("`.ci/install` sets INSTALLED");
    let mut command = Command::new(Path::new(&folder).join(program));
    command.args(arguments);
    Ran::of(project.start(command)).await
}

#[tokio::test]
#[ignore = "needs what `.ci/install` builds, and is run by it"]
async fn the_program_and_the_readmes_example_fan_out() {
    for source in ["package", "git"] {
        let server = dutiful_server().await;
        let (project, program) = (
            Project::new("", &server.url),
            format!("{source}/bin/greenroom"),
        );

        run(&project, &program, &["init", "new.toml"])
            .await
            .gave(0, "");
        run(&project, &program, &["run", "new.toml", "Go."])
            .await
            .gave(0, "Go. ask_python ask_rust ask_go\n");

        let example = run(&project, &format!("{source}/bin/example"), &[]).await;
        example.gave(0, "How are errors handled? ask_python ask_rust ask_go\n");
    }
}
