//! Lists, pauses, resumes and fires a team's schedules.

use std::path::PathBuf;

use clap::Subcommand;
use greenroom::team::Team;
use greenroom::{ScheduleInfo, Schedules};
use serde_json::json;

use super::args::TeamArgs;
use super::exit::{Exit, Failure};
use super::session::Session;
use super::threads::{StoreArgs, timestamp};

#[derive(Subcommand)]
pub(super) enum SchedulesCommand {
    /// List them, with their next due times and their last runs
    List(Place),
    /// Keep one from firing, on every server that shares the store
    Pause(Named),
    /// Let one fire again, from its next due time on
    Resume(Named),
    /// Run one now, and print the answer
    Fire {
        #[command(flatten)]
        team: TeamArgs,
        /// The schedule
        name: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Place {
    /// The team file
    team: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(clap::Args)]
pub(super) struct Named {
    #[command(flatten)]
    place: Place,
    /// The schedule
    name: String,
}

pub(super) async fn schedules(command: SchedulesCommand) -> Result<Exit, Failure> {
    match command {
        SchedulesCommand::List(place) => {
            let all = place.open().await?.list().await?;
            let header = [
                "NAME", "CRON", "ZONE", "NEXT", "LAST", "STATUS", "SKIPPED", "THREAD",
            ];
            place.store.print(&all, header, row, |info| json!(info))
        }
        SchedulesCommand::Pause(named) => {
            let schedules = named.open_for_change().await?;
            schedules.pause(&named.name).await?;
            named.report("paused", &schedules).await
        }
        SchedulesCommand::Resume(named) => {
            let schedules = named.open_for_change().await?;
            schedules.resume(&named.name).await?;
            named.report("resumed", &schedules).await
        }
        SchedulesCommand::Fire { team, name } => {
            let (session, run) = Session::fire(&team.load()?, team, &name).await?;
            session.finish(run).await
        }
    }
}

impl Place {
    async fn open(&self) -> Result<Schedules, Failure> {
        let schedules = Team::load(&self.team)?.schedules().to_vec();
        Ok(Schedules::new(self.store.open().await?, schedules)?)
    }
}

impl Named {
    /// A change must reach the store that a server uses, so this makes no new one.
    async fn open_for_change(&self) -> Result<Schedules, Failure> {
        self.place.store.store.require_existing()?;
        self.place.open().await
    }

    async fn report(&self, done: &str, schedules: &Schedules) -> Result<Exit, Failure> {
        let info = schedules.get(&self.name).await?;
        let text = format!("{done} {}", self.name);
        self.place.store.print_one(&text, &json!(info))
    }
}

fn row(info: &ScheduleInfo) -> [String; 8] {
    let dash = || "-".to_owned();
    let last = info.last.as_ref();
    let next = match info.next {
        Some(next) => timestamp(next),
        None if info.paused => "paused".into(),
        None => dash(),
    };
    [
        info.name.clone(),
        info.cron.clone(),
        info.zone.clone(),
        next,
        last.map_or_else(dash, |last| timestamp(last.at)),
        last.map_or_else(dash, |last| last.status.as_str().into()),
        info.skipped.to_string(),
        last.map_or_else(dash, |last| last.thread.clone()),
    ]
}
