//! Checks a team file.

use std::path::Path;

use greenroom::Tool;

use super::dotenv;
use super::exit::{Exit, Failure};
use super::interrupts::Interrupts;
use super::root::RootArg;
use super::terminal::{answer, notice};

pub(super) async fn check(path: &Path, root: &RootArg, connect: bool) -> Result<Exit, Failure> {
    let team = root.load(path)?;
    // A file can be valid on a machine that is not the one to run it.
    match team.check_sandbox().await {
        Err(error) if connect => return Err(error.into()),
        Err(error) => notice(&error.to_string()),
        Ok(()) => {}
    }
    let mut lines = vec![format!(
        "{} is a valid team of: {}",
        path.display(),
        team.agents().collect::<Vec<_>>().join(", ")
    )];
    if connect {
        let catalog = dotenv::catalog();
        let connecting = async { Ok(team.connect(&catalog).await?) };
        for server in Interrupts::listen().or(connecting).await? {
            let tools = server.tools();
            lines.push(format!(
                "{} has: {}",
                server.name(),
                tools.iter().map(Tool::name).collect::<Vec<_>>().join(", ")
            ));
        }
    }
    answer(&lines.join("\n"))
}
