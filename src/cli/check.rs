//! Checks a team file.

use std::path::Path;

use greenroom::Tool;
use greenroom::team::Team;

use super::dotenv;
use super::exit::{Exit, Failure};
use super::interrupts::Interrupts;
use super::terminal::answer;

pub(super) async fn check(path: &Path, connect: bool) -> Result<Exit, Failure> {
    let team = Team::load(path)?;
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
