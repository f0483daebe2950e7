//! The way to a thread. Its id picks one of the shards, of which there is one for each of tokio's
//! workers, so no actor sees every request.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ractor::{ActorId, ActorRef};
use tokio::time::Instant;

use super::protocol::ShardMessage;
use super::request::Request;
use crate::util::lock;

#[derive(Default)]
pub(super) struct Shards {
    /// Set by the root, before the runtime has a handle.
    actors: OnceLock<Vec<ActorRef<ShardMessage>>>,
    /// The threads' actors that may be evicted, oldest first. One limit holds for all shards.
    idle: Mutex<VecDeque<IdleActor>>,
}

struct IdleActor {
    shard: ActorRef<ShardMessage>,
    actor: ActorId,
    served: u64,
    since: Instant,
}

impl Shards {
    pub(super) fn set(&self, actors: Vec<ActorRef<ShardMessage>>) {
        self.actors.set(actors).ok();
    }

    pub(super) fn serve(&self, request: Arc<Request>) {
        let thread = request.thread.clone();
        self.tell(&thread, ShardMessage::Serve(request));
    }

    /// Sends `message` to the shard of `thread`.
    pub(super) fn tell(&self, thread: &str, message: ShardMessage) {
        if let Some(actors) = self.actors.get() {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(thread);
            actors[hash as usize % actors.len()].cast(message).ok();
        }
    }

    pub(super) fn tell_all(&self, message: impl Fn() -> ShardMessage) {
        for actor in self.actors.get().into_iter().flatten() {
            actor.cast(message()).ok();
        }
    }

    /// Notes that `actor` has nothing to do after `served` requests.
    pub(super) fn add_idle(&self, shard: &ActorRef<ShardMessage>, actor: ActorId, served: u64) {
        lock(&self.idle).push_back(IdleActor {
            shard: shard.clone(),
            actor,
            served,
            since: Instant::now(),
        });
    }

    /// Evicts all but the `most` latest idle actors, and those idle for `timeout`. Gives the time
    /// at which the next will be.
    pub(super) fn evict_idle(&self, most: usize, timeout: Duration) -> Option<Instant> {
        let mut idle = lock(&self.idle);
        loop {
            let since = idle.front()?.since;
            if idle.len() <= most && since.elapsed() < timeout {
                return since.checked_add(timeout);
            }
            let IdleActor {
                shard,
                actor,
                served,
                ..
            } = idle.pop_front()?;
            shard.cast(ShardMessage::Evict { actor, served }).ok();
        }
    }
}
