//! The top of the tree. It supervises the shards and the MCP connections, and ends the runtime. No
//! request passes it.

use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::Connections;
use super::{peers, shard, waker};
use crate::runtime::context::RuntimeContext;
use crate::runtime::protocol::{RootMessage, ShardMessage};
use crate::runtime::supervise::{Cause, ChildExit};
use crate::spawner::OwnedTask;

pub(in crate::runtime) async fn spawn(
    runtime: Arc<RuntimeContext>,
    supervisor: Option<ActorCell>,
) -> Result<ActorRef<RootMessage>, SpawnErr> {
    let actor = RootActor {
        root: Mutex::new(None),
        _running: runtime.stopped.clone().drop_guard(),
    };
    let (root, _) = match supervisor {
        Some(supervisor) => Actor::spawn_linked(None, actor, runtime, supervisor).await?,
        None => Actor::spawn(None, actor, runtime).await?,
    };
    Ok(root)
}

/// It keeps its state itself. ractor would hand that to the host's supervisor when the actor ends,
/// and with it tasks that a shutdown waits for.
struct RootActor {
    root: Mutex<Option<Root>>,
    _running: DropGuard,
}

#[cfg_attr(feature = "async-trait", ractor::async_trait)]
impl Actor for RootActor {
    type Msg = RootMessage;
    type State = ();
    type Arguments = Arc<RuntimeContext>;

    async fn pre_start(
        &self,
        myself: ActorRef<RootMessage>,
        runtime: Arc<RuntimeContext>,
    ) -> Result<(), ActorProcessingErr> {
        *self.root.lock().await = Some(Root::new(runtime, myself).await?);
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<RootMessage>,
        message: RootMessage,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let Some(root) = &mut *self.root.lock().await {
            root.on_message(message).await?;
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<RootMessage>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let Some(ChildExit::<()> { actor, cause, .. }) = ChildExit::from_event(event)
            && let Some(root) = &mut *self.root.lock().await
        {
            root.on_exit(actor, &cause)?;
        }
        Ok(())
    }
}

struct Root {
    runtime: Arc<RuntimeContext>,
    myself: ActorRef<RootMessage>,
    /// The shards that have not exited.
    shards: Vec<ActorId>,
    /// How many of them drain, and have no thread left.
    drained: usize,
    is_shutting_down: bool,
    connections: Connections,
    /// They watch the other runtimes on the store, and wake the threads that are due.
    sources_of_work: Vec<OwnedTask>,
    _notices: OwnedTask,
    /// Stops the work of every thread as soon as the root has ended.
    _alive: DropGuard,
}

impl Root {
    async fn new(
        runtime: Arc<RuntimeContext>,
        myself: ActorRef<RootMessage>,
    ) -> Result<Self, SpawnErr> {
        let alive = CancellationToken::new();
        let mut shards = Vec::new();
        for _ in 0..Handle::current().metrics().num_workers() {
            shards.push(shard::spawn(&runtime, &myself, alive.child_token()).await?);
        }
        let ids = shards.iter().map(|shard| shard.get_id()).collect();
        runtime.shards.set(shards);
        let spawner = &runtime.spawner;
        Ok(Self {
            shards: ids,
            drained: 0,
            is_shutting_down: false,
            connections: Connections::new(runtime.clone(), &myself),
            sources_of_work: vec![
                spawner.spawn_owned(peers::watch(runtime.clone())),
                spawner.spawn_owned(waker::run(runtime.clone())),
            ],
            _notices: spawner.spawn_owned(runtime.notifier.clone().sweep_for_ever()),
            _alive: alive.drop_guard(),
            runtime,
            myself,
        })
    }

    async fn on_message(&mut self, message: RootMessage) -> Result<(), SpawnErr> {
        match message {
            RootMessage::Tick => self.connections.on_tick().await?,
            RootMessage::Drain => self.runtime.shards.tell_all(|| ShardMessage::Drain),
            RootMessage::Drained(false) => self.drained -= 1,
            RootMessage::Drained(true) => {
                self.drained += 1;
                if self.drained == self.shards.len() {
                    self.shut_down();
                }
            }
            RootMessage::ShutDown => self.shut_down(),
        }
        Ok(())
    }

    fn shut_down(&mut self) {
        self.is_shutting_down = true;
        self.sources_of_work.clear();
        self.runtime.shards.tell_all(|| ShardMessage::ShutDown);
    }

    /// A shard that dies has lost its requests, so the runtime ends with it.
    fn on_exit(&mut self, actor: ActorId, cause: &Cause) -> Result<(), ActorProcessingErr> {
        if !self.shards.contains(&actor) {
            self.connections.on_exit(actor, cause);
            return Ok(());
        }
        if !self.is_shutting_down {
            return Err(format!("a supervisor of threads has ended: {cause}").into());
        }
        self.shards.retain(|shard| *shard != actor);
        if self.shards.is_empty() {
            self.myself.stop(None);
        }
        Ok(())
    }
}
