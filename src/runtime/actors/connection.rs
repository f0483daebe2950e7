//! One actor for each MCP server. It opens a session, offers it to all threads, and stops when that
//! is lost.
//!
//! Calls go to the session itself, so none waits behind another in a mailbox.

use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::agent::service::{ConnectionState, Service};
use crate::runtime::context::RuntimeContext;
use crate::runtime::protocol::{ConnectionMessage, RootMessage};
use crate::runtime::registry::{Activity, Registration, Role};
use crate::runtime::supervise::{Cause, Children, Due, ExitKind, Link, Verdict};

/// A server is never given up on, since its outage may end. Past the limit on restarts it is tried
/// this often.
const PAUSE: Duration = Duration::from_secs(10);
/// How long a server that could not be reached is left alone, beside the backoff.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// The root's connections, each known by its index among the runtime's services.
pub(super) struct Connections {
    runtime: Arc<RuntimeContext>,
    children: Children<usize, ConnectionSpec>,
}

struct ConnectionSpec {
    service: Arc<dyn Service>,
    state: watch::Sender<ConnectionState>,
    /// Closes the last session, or waits after the last failure. The next try begins after it.
    cleanup: Option<JoinHandle<()>>,
}

impl Connections {
    pub(super) fn new(runtime: Arc<RuntimeContext>, root: &ActorRef<RootMessage>) -> Self {
        let mut children = Children::new(root, CancellationToken::new(), runtime.restart_policy());
        for (index, (service, state)) in runtime.services.connections.0.iter().cloned().enumerate()
        {
            children.insert(
                index,
                ConnectionSpec {
                    service,
                    state,
                    cleanup: None,
                },
            );
            children.set_due(&index, Due::Restart, Duration::ZERO);
        }
        Self { runtime, children }
    }

    pub(super) async fn on_tick(&mut self) -> Result<(), SpawnErr> {
        while let Some((index, _)) = self.children.next_due() {
            self.children
                .start(&index, |spec, link| spawn(&self.runtime, spec, link))
                .await?;
        }
        Ok(())
    }

    /// Restarts `actor`, if it was a connection.
    pub(super) fn on_exit(&mut self, actor: ActorId, cause: &Cause) {
        let Some(index) = self.children.key_of(actor) else {
            return;
        };
        let is_restarting = match self.children.on_exit(&index, ExitKind::Crashed) {
            Some(Verdict::GaveUp(spec)) => {
                self.children.insert(index, spec);
                self.children.set_due(&index, Due::Restart, PAUSE);
                false
            }
            _ => true,
        };
        let Some(spec) = self.children.get_mut(&index) else {
            return;
        };
        let cause = cause.to_string();
        tracing::warn!(parent: None, server = spec.service.name(), cause, "an MCP connection was lost");
        // Calls wait only for a session that is likely to come.
        let was_open = matches!(*spec.state.borrow(), ConnectionState::Open(_));
        let next = if was_open && is_restarting {
            ConnectionState::Opening
        } else {
            ConnectionState::Down(cause)
        };
        spec.cleanup = Some(match spec.state.send_replace(next) {
            ConnectionState::Open(session) => self
                .runtime
                .spawner
                .spawn(async move { session.close().await }),
            _ => self
                .runtime
                .spawner
                .spawn(tokio::time::sleep(PAUSE_AFTER_FAILURE)),
        });
    }
}

/// However the root ends, no server's process is left.
impl Drop for Connections {
    fn drop(&mut self) {
        for (_, spec) in self.children.iter() {
            let down = ConnectionState::Down("the runtime has shut down".into());
            if let ConnectionState::Open(session) = spec.state.send_replace(down) {
                self.runtime
                    .spawner
                    .spawn(async move { session.close().await });
            }
        }
    }
}

fn spawn(
    runtime: &Arc<RuntimeContext>,
    spec: &mut ConnectionSpec,
    link: Link,
) -> impl Future<Output = Result<ActorCell, SpawnErr>> + use<> {
    let actor = ConnectionActor {
        runtime: runtime.clone(),
        _running: runtime.spawner.token(),
    };
    let spec = ConnectionSpec {
        service: spec.service.clone(),
        state: spec.state.clone(),
        cleanup: spec.cleanup.take(),
    };
    async move {
        let supervisor = link.supervisor.clone();
        let (actor, _) = Actor::spawn_linked(None, actor, (spec, link), supervisor).await?;
        Ok(actor.get_cell())
    }
}

struct ConnectionActor {
    runtime: Arc<RuntimeContext>,
    _running: TaskTrackerToken,
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for ConnectionActor {
    type Msg = ConnectionMessage;
    type State = Registration;
    type Arguments = (ConnectionSpec, Link);

    async fn pre_start(
        &self,
        myself: ActorRef<ConnectionMessage>,
        (spec, link): Self::Arguments,
    ) -> Result<Registration, ActorProcessingErr> {
        let role = Role::Connection(spec.service.name().into());
        let registration = self
            .runtime
            .registry
            .register(myself.get_cell(), role, &link);
        self.runtime
            .spawner
            .spawn(link.alive.run_until_cancelled_owned(serve(spec, myself)));
        Ok(registration)
    }

    async fn handle(
        &self,
        myself: ActorRef<ConnectionMessage>,
        message: ConnectionMessage,
        registration: &mut Registration,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            ConnectionMessage::Opened => registration.show(Activity::Idle),
            ConnectionMessage::Lost(cause) => myself.stop(Some(cause)),
        }
        Ok(())
    }
}

/// Opens a session, and keeps it on offer until it is lost.
async fn serve(spec: ConnectionSpec, actor: ActorRef<ConnectionMessage>) {
    if let Some(cleanup) = spec.cleanup {
        cleanup.await.ok();
    }
    spec.state.send_replace(ConnectionState::Opening);
    let cause = match spec.service.open().await {
        Ok(session) => {
            // The supervisor may have given this actor up while the session was being opened.
            let is_wanted = spec.state.send_if_modified(|state| {
                let is_wanted = matches!(state, ConnectionState::Opening);
                if is_wanted {
                    *state = ConnectionState::Open(session.clone());
                }
                is_wanted
            });
            if !is_wanted {
                return;
            }
            actor.cast(ConnectionMessage::Opened).ok();
            session.lost().await
        }
        Err(cause) => cause,
    };
    actor.cast(ConnectionMessage::Lost(cause)).ok();
}
