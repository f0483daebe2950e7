//! The commands and options of each release still exist.

#[path = "../common/released.rs"]
mod lists;

use lists::{Facts, assert_kept};

use crate::project::*;

#[tokio::test]
async fn each_released_command_and_option_is_kept() {
    let project = Project::new("", "");
    let mut commands = vec![String::new()];
    let mut today = Facts::new();
    while let Some(command) = commands.pop() {
        let help = project
            .run(&command.split_whitespace().chain(["-h"]).collect::<Vec<_>>())
            .await
            .out;
        let section = |title: &'static str| {
            let lines = help.lines().skip_while(move |line| *line != title).skip(1);
            lines.map_while(|line| line.split_whitespace().next())
        };
        commands.extend(
            section("Commands:")
                .filter(|name| *name != "help")
                .map(|name| format!("{command} {name}")),
        );
        let options = section("Options:").filter(|option| option.starts_with("--"));
        today.extend(options.map(|option| format!("greenroom{command} {option}")));
        today.insert(format!("greenroom{command}"));
    }
    assert_kept("commands.txt", &today, |_| true);
}
