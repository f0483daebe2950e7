//! A snapshot of the command line. A change may add to it, and may take nothing away.

use crate::project::*;

#[tokio::test]
async fn the_command_line_is_as_released() {
    let (project, mut commands, mut all) = (Project::new("", ""), vec![String::new()], String::new());
    while let Some(command) = commands.pop() {
        let help = project.run(&command.split_whitespace().chain(["-h"]).collect::<Vec<_>>()).await.out;
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        let below: Vec<_> = listed.filter(|name| *name != "help").map(|name| format!("{command} {name}")).collect();
        commands.extend(below.into_iter().rev());
        all += &format!("$ greenroom{command} -h\n{help}\n");
    }
    expect_test::expect_file!["../released/command-line.txt"].assert_eq(&all);
}
