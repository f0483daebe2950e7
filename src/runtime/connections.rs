//! One supervised actor for each MCP server. It opens a session, offers it to all threads, and dies
//! when that is lost.
//!
//! Calls go to the session itself, so none waits behind another in a mailbox.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::registry::{Activity, LiveActor, Registration};
use super::restart::Restarts;
use super::root::RootMessage;
use super::shared::{OwnedTask, RuntimeContext};
use crate::agent::service::ConnectionState;

/// A server is never given up on, since its outage may end. Past the limit on restarts it is tried
/// this often.
const PAUSE: Duration = Duration::from_secs(10);

/// The root's hold on the connections, each known by its index in the runtime's lines.
#[derive(Default)]
pub(super) struct Connections {
    actors: HashMap<ActorId, (usize, ActorCell)>,
    restarts: HashMap<usize, Restarts>,
    backoffs: HashMap<usize, OwnedTask>,
}

impl Connections {
    pub(super) async fn open(
        &mut self,
        shared: &Arc<RuntimeContext>,
        root: ActorCell,
        line: usize,
    ) -> Result<(), SpawnErr> {
        let restarts = self.restarts.get(&line).map_or(0, Restarts::count);
        let actor = Connection {
            alive: CancellationToken::new().drop_guard(),
        };
        let (actor, _) =
            Actor::spawn_linked(None, actor, (shared.clone(), line, restarts), root).await?;
        self.actors.insert(actor.get_id(), (line, actor.get_cell()));
        Ok(())
    }

    /// Restarts `actor` if it was a connection, once its server is gone.
    pub(super) fn restart(
        &mut self,
        shared: &Arc<RuntimeContext>,
        root: &ActorRef<RootMessage>,
        actor: ActorId,
        cause: &str,
    ) {
        let Some((index, _)) = self.actors.remove(&actor) else {
            return;
        };
        let (service, line) = &shared.services.connections.0[index];
        tracing::warn!(parent: None, server = service.name(), cause, "an MCP connection was lost");
        let restarts = self.restarts.entry(index).or_default();
        let delay = restarts.next(&shared.limits);
        if delay.is_none() {
            *restarts = Restarts::default();
        }
        // Calls wait for a session that is worth waiting for.
        let (was_open, down) = (
            matches!(*line.borrow(), ConnectionState::Open(_)),
            ConnectionState::Down(cause.into()),
        );
        let last = line.send_replace(if was_open && delay.is_some() {
            ConnectionState::Opening
        } else {
            down
        });
        let closing = shared.detach(close(last));
        let delay = delay.map_or(PAUSE, |delay| {
            if was_open {
                delay
            } else {
                delay + Duration::from_millis(100)
            }
        });
        let backoff = shared.delegate(root, async move {
            tokio::join!(closing, tokio::time::sleep(delay)).0.ok();
            RootMessage::Reconnect(index)
        });
        self.backoffs.insert(index, backoff);
    }

    pub(super) fn shut_down(&mut self, shared: &RuntimeContext) {
        self.backoffs.clear();
        self.actors.drain().for_each(|(_, (_, actor))| actor.kill());
        for (_, line) in &shared.services.connections.0 {
            shared.detach(close(line.send_replace(ConnectionState::Down(
                "the runtime has shut down".into(),
            ))));
        }
    }
}

async fn close(line: ConnectionState) {
    if let ConnectionState::Open(session) = line {
        session.close().await;
    }
}

struct Connection {
    alive: DropGuard,
}

enum News {
    Open,
    Lost(String),
}

#[cfg(feature = "cluster")]
impl ractor::Message for News {}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for Connection {
    type Msg = News;
    type State = Registration;
    type Arguments = (Arc<RuntimeContext>, usize, usize);

    async fn pre_start(
        &self,
        myself: ActorRef<News>,
        (shared, index, restarts): Self::Arguments,
    ) -> Result<Registration, ActorProcessingErr> {
        let ((service, line), dead) = (
            shared.services.connections.0[index].clone(),
            self.alive.token().clone(),
        );
        let (cell, server) = (myself.get_cell(), Some(service.name().into()));
        line.send_replace(ConnectionState::Opening);
        let serve = async move {
            let cause = match service.open().await {
                Ok(session) => {
                    // Unless the supervisor has had its last word on this line meanwhile.
                    let is_wanted = |line: &mut ConnectionState| {
                        matches!(line, ConnectionState::Opening)
                            .then(|| *line = ConnectionState::Open(session.clone()))
                            .is_some()
                    };
                    if !line.send_if_modified(is_wanted) {
                        return;
                    }
                    myself.cast(News::Open).ok();
                    session.lost().await
                }
                Err(cause) => cause,
            };
            myself.cast(News::Lost(cause)).ok();
        };
        shared.detach(dead.run_until_cancelled_owned(serve));
        Ok(shared.registry.list(LiveActor {
            cell,
            thread: Arc::default(),
            source: None,
            server,
            restarts,
            activity: Activity::Starting,
        }))
    }

    async fn handle(
        &self,
        myself: ActorRef<News>,
        news: News,
        listing: &mut Registration,
    ) -> Result<(), ActorProcessingErr> {
        match news {
            News::Open => listing.show(Activity::Idle),
            News::Lost(cause) => myself.stop(Some(cause)),
        }
        Ok(())
    }
}
