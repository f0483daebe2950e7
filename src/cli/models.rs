//! The options that choose a team's models.

use std::path::PathBuf;

use greenroom::Error;
use greenroom::model::{Catalog, Recorder, Replay};
use greenroom::team::Team;

use super::dotenv;
use super::exit::Failure;
use super::terminal::note;

#[derive(clap::Args)]
pub(super) struct ModelArgs {
    /// The model for agents that name none, such as openai:NAME, anthropic:NAME or ollama:NAME;
    /// after a comma, its fallback
    #[arg(long, value_name = "SPEC")]
    pub(super) model: Option<String>,
    /// Write the model calls to a file, without keys
    #[arg(long, value_name = "FILE")]
    pub(super) record: Option<PathBuf>,
    /// Answer the model calls from such a file, without a provider
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record", "model"])]
    pub(super) replay: Option<PathBuf>,
}

impl ModelArgs {
    pub(super) fn catalog(&self, team: &Team) -> Result<Catalog, Error> {
        let mut catalog = dotenv::catalog();
        team.configure(&mut catalog)?;
        match (&self.record, &self.replay) {
            (Some(path), _) => catalog.record(Recorder::create(path)?),
            (_, Some(path)) => catalog.replay(Replay::open(path)?),
            _ => {}
        }
        Ok(catalog)
    }

    /// The model for agents that name none.
    pub(super) fn spec(&self, team: &Team, catalog: &Catalog) -> Result<String, Error> {
        let given = self.model.clone();
        given.map_or_else(|| catalog.default_spec(team.model()), Ok)
    }

    /// Says which models are used, and loads the embedded ones.
    #[cfg_attr(not(feature = "local"), expect(unused_variables))]
    pub(super) async fn announce(
        &self,
        team: &Team,
        spec: &str,
        catalog: &Catalog,
    ) -> Result<(), Failure> {
        note(&format!("model: {spec}"));
        if self.replay.is_none() {
            for agent in team.agents() {
                if let Some(spec) = team.model_of(agent) {
                    note(&format!("model of {agent}: {spec}"));
                }
            }
        }
        #[cfg(feature = "local")]
        super::loading::load(catalog).await?;
        Ok(())
    }
}
