//! A host with actors of its own, which must build with each of ractor's features that change its
//! traits.

use greenroom::testing::Scripted;
use greenroom::{Agent, Error, Outcome, Runtime};
use ractor::{Actor, ActorProcessingErr, ActorRef};

pub struct Host;

pub struct Answered(pub Result<Outcome, Error>);

#[cfg(feature = "cluster")]
impl ractor::Message for Answered {}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for Host {
    type Msg = Answered;
    type State = Runtime;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Answered>,
        (): (),
    ) -> Result<Runtime, ActorProcessingErr> {
        let runtime = Runtime::builder(Scripted::new())
            .agent(Agent::new("a"))
            .start_linked(myself.clone())
            .await?;
        runtime.ask("Hello.").reply_to(myself, Answered);
        Ok(runtime)
    }
}
