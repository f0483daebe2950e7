//! Plays the clients that read events. They use only the public API, lose their connections, and go
//! on from their last event's id at any live node.

use std::time::Duration;

use futures::stream::{BoxStream, FuturesUnordered};
use futures::{StreamExt, future};
use tokio::time::sleep;

use super::transcript::{self, Scope};
use super::world::{THREAD, World};
use super::{Broken, Invariant};
use crate::{Event, EventId, EventKind, Runtime, Status};

/// How long a reader may take to catch up once the thread is idle.
const CATCH_UP_TIME: Duration = Duration::from_mins(2);

/// Runs the seed's readers until they have the thread's final events, and checks what they got.
pub(super) async fn read_all(world: &World) -> Result<(), Broken> {
    // Without a reader, no reply is streamed, and that needs seeds too.
    if world.dice.one_in("unwatched", 5) {
        return Ok(());
    }
    // Attaching resumes work, which would hide that nothing else does.
    let attaches = world.dice.one_in("attach", 2);
    let mut readers = FuturesUnordered::new();
    for number in 0..world.nodes.min(2) {
        let name = format!("thread reader {number}");
        readers.push(Reader::new(world, name, Scope::Thread).read_and_check());
    }
    let mut followed = 0;
    loop {
        tokio::select! {
            biased;
            () = world.run_added.notified(), if attaches => {
                let runs = world.state().known_runs.clone();
                for run in runs.into_iter().skip(followed) {
                    let name = format!("run reader {followed}");
                    readers.push(Reader::new(world, name, Scope::Run(run)).read_and_check());
                    followed += 1;
                }
            }
            result = readers.next() => match result {
                Some(result) => result?,
                None => return Ok(()),
            },
        }
    }
}

struct Reader<'a> {
    world: &'a World,
    /// The purpose of its dice.
    name: String,
    scope: Scope,
    /// It drops its connection after one in this many events.
    drop_spacing: u64,
    is_slow: bool,
    /// As a client keeps it, in text.
    last_id: String,
    /// The events of all its connections, without the outcomes that ended them.
    received: Vec<Event>,
}

/// Why a connection ended.
enum Disconnect {
    /// The reader dropped it, its process died, or the store failed.
    Broken,
    /// The run waits, or has failed and may be resumed.
    RunHalted,
    RunEnded,
}

impl<'a> Reader<'a> {
    fn new(world: &'a World, name: String, scope: Scope) -> Self {
        Self {
            world,
            scope,
            drop_spacing: 8 << world.dice.roll(&name, 4),
            is_slow: world.dice.one_in(&name, 3),
            name,
            last_id: EventId::default().to_string(),
            received: Vec::new(),
        }
    }

    async fn read_and_check(mut self) -> Result<(), Broken> {
        let world = self.world;
        let out_of_time = async {
            world.wait_for_final_events().await;
            sleep(CATCH_UP_TIME).await;
        };
        // The comparison says what a reader that is out of time has missed.
        tokio::select! {
            biased;
            result = self.read() => result?,
            () = out_of_time => {}
        }
        let committed = world.wait_for_final_events().await;
        transcript::check(&self.scope, &self.received, &committed)
            .map_err(|(invariant, fault)| (invariant, format!("for {}, {fault}", self.name)))
    }

    async fn read(&mut self) -> Result<(), Broken> {
        let world = self.world;
        loop {
            let (process, runtime) = world.pick_process(&self.name).await;
            let events = self.connect(&runtime)?;
            let after = &self.last_id;
            tracing::trace!(parent: None, process = process.id, self.name, after, "connect");
            let disconnect = tokio::select! {
                biased;
                () = process.dead.cancelled() => Disconnect::Broken,
                disconnect = process.run_unless_frozen(self.receive(events)) => disconnect,
            };
            if self.has_final_events() {
                return Ok(());
            }
            match disconnect {
                Disconnect::Broken => world.dice.delay(&self.name, 10).await,
                Disconnect::RunHalted => world.dice.delay(&self.name, 400).await,
                Disconnect::RunEnded => {
                    world.wait_for_final_events().await;
                    world.dice.delay(&self.name, 400).await;
                }
            }
            if let Some(last) = self.received.last() {
                let report = &mut world.state().report;
                report.reconnections += 1;
                report.reconnections_in_reply += u64::from(is_delta(last));
            }
        }
    }

    /// The stream ends at the first error.
    fn connect(&self, runtime: &Runtime) -> Result<BoxStream<'static, Event>, Broken> {
        let after: EventId = self.last_id.parse().map_err(|error| {
            let detail = format!("for {}, {error}", self.name);
            (Invariant::ReadersMissNothing, detail)
        })?;
        let thread = runtime.thread(THREAD);
        Ok(match &self.scope {
            Scope::Thread => thread
                .events(after)
                .scan((), |(), event| future::ready(event.ok()))
                .boxed(),
            Scope::Run(run) => thread.attach(run).events_after(after).boxed(),
        })
    }

    async fn receive(&mut self, mut events: BoxStream<'static, Event>) -> Disconnect {
        let world = self.world;
        loop {
            let event = tokio::select! {
                biased;
                event = events.next() => event,
                () = self.wait_until_complete() => None,
            };
            let Some(event) = event else {
                return Disconnect::Broken;
            };
            let id = event.id().to_string();
            let invocation = event.source.as_ref().map(|source| &source.invocation);
            tracing::trace!(parent: None, self.name, id, invocation, ?event.kind, "event");
            // An outcome without a position is an error of the connection, not a place in the run.
            if event.position.is_some() {
                self.last_id = id;
            }
            match &event.kind {
                EventKind::RunFinished(outcome) => {
                    return match outcome.status {
                        Status::Failed { .. } if event.position.is_none() => Disconnect::Broken,
                        Status::Failed { .. } | Status::Waiting => Disconnect::RunHalted,
                        _ => Disconnect::RunEnded,
                    };
                }
                EventKind::RunStarted => world.add_known_run(&event.run),
                _ => {}
            }
            let spacing = self.drop_spacing / if is_delta(&event) { 4 } else { 1 };
            self.received.push(event);
            if world.dice.one_in(&self.name, spacing) {
                return Disconnect::Broken;
            }
            if self.is_slow && world.dice.one_in(&self.name, 8) {
                world.dice.delay(&self.name, 80).await;
            }
        }
    }

    /// Returns once the reader has all that it will ever get.
    async fn wait_until_complete(&self) {
        self.world.wait_for_final_events().await;
        if !self.has_final_events() {
            future::pending::<()>().await;
        }
    }

    fn has_final_events(&self) -> bool {
        let Some(committed) = self.world.final_events() else {
            return false;
        };
        let Some(last) = self.scope.select(&committed).pop() else {
            return true;
        };
        let mut received = self.received.iter().rev();
        received.any(|event| event.id() == last.id())
    }
}

fn is_delta(event: &Event) -> bool {
    matches!(event.kind, EventKind::Text { .. }) && event.index.is_none()
}
