//! Plays the people and systems that a thread waits for. They decide, answer, signal, send a
//! message, cancel, or let the time pass.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Invariant;
use super::world::{Connection, THREAD, World};
use crate::schema::Schema;
use crate::store::ThreadStatus;
use crate::util::milliseconds_of;
use crate::{Run, Threads, Wait, WaitKind};

const DEFAULT_ANSWER: &str = "An answer.";
/// Each may start a run, which waits again.
const MAX_MESSAGES: u64 = 2;
const MAX_SIGNAL_TRIES: usize = 8;
/// For a wait that is due later than this, the clocks are moved on.
const LONGEST_WAIT_MS: u64 = 10_000;
/// How long after its time a timer may fire: enough for a clock that jumps, and a retry for each fault.
const MAX_LATENESS_MS: u64 = 150_000;
const WATCH_PERIOD: Duration = Duration::from_millis(50);

/// Does what a person would about a thread that has stalled: sees to one of its waits, or else
/// resumes it.
pub(super) async fn unblock(world: &Arc<World>, connection: &Connection) {
    let thread = &connection.thread;
    let Some(wait) = pick_wait(world).await else {
        thread.resume().await.ok();
        return;
    };
    let one_in = |times| world.dice.one_in("unblock", times);
    let is_approval = wait.approval().is_some();
    let run = if !is_approval && one_in(4) && world.next_number("message") < MAX_MESSAGES {
        send_message(world, connection, &wait).await
    } else if !is_approval && one_in(20) {
        Some(thread.cancel_call(&wait.id))
    } else if wait.kind == WaitKind::Timer || wait.due.is_some() && one_in(3) {
        let has_ended = let_time_pass(world, &wait).await;
        (!has_ended).then(|| thread.resume())
    } else {
        // Some answers come about when their time runs out.
        if wait.due.is_some() && one_in(2) {
            world.dice.delay("unblock", 2000).await;
        }
        // A rival for the same wait, on any node.
        if one_in(5) {
            let rival = world.connect("rival").await;
            tokio::spawn(end_unattended(world.clone(), rival, wait.clone()));
        }
        end(world, connection, &wait).await
    };
    if let Some(run) = run {
        run.await.ok();
    }
}

/// Ends one of the pending waits, if there is any. Nobody waits for what comes of that.
pub(super) async fn end_any(world: &Arc<World>, connection: Connection) {
    if let Some(wait) = pick_wait(world).await {
        tokio::spawn(end_unattended(world.clone(), connection, wait));
    }
}

async fn end_unattended(world: Arc<World>, connection: Connection, wait: Wait) {
    end(&world, &connection, &wait).await;
}

async fn pick_wait(world: &World) -> Option<Wait> {
    let threads = Threads::new(world.store.clone());
    let mut pending = threads.waits_of(THREAD).await.ok()?;
    pending.sort_by(|one, other| one.wait.id.cmp(&other.wait.id));
    Some(world.dice.pick("approval", pending)?.wait)
}

/// Sends what `wait` waits for, or a refusal. Gives the run that this carries on.
async fn end(world: &World, connection: &Connection, wait: &Wait) -> Option<Run> {
    let thread = &connection.thread;
    let decision = match &wait.kind {
        WaitKind::Timer => return None,
        WaitKind::Signal { name, .. } => {
            let signal = SignalSender::new(world, name, value_for(world, wait)?);
            return signal.send(connection).await.ok()?;
        }
        _ if world.dice.one_in("verdict", 4) => thread.reject(&wait.id, "No."),
        WaitKind::Approval { .. } => thread.approve(&wait.id),
        WaitKind::Question { .. } | WaitKind::Tool { .. } => {
            thread.answer(&wait.id, value_for(world, wait)?)
        }
    };
    let sender = format!("operator {}", world.next_number("sender"));
    let sent = Instant::now();
    let mut run = decision.by_operator(&sender).stream();
    if run.accepted().await.is_ok() {
        tracing::trace!(parent: None, sender, wait = wait.id, "accepted");
        let earliest = *world.clocks.shown(connection.node, sent).start();
        let oracle = &mut world.state().oracle;
        oracle.check(oracle.waits.answer_accepted(&wait.id, &sender));
        if wait.due.is_some_and(|due| milliseconds_of(due) <= earliest) {
            let detail = format!("{sender} was accepted for `{}` after its deadline", wait.id);
            oracle.fail(Invariant::NoAnswerLate, detail);
        }
    }
    Some(run)
}

/// The value that the team's author supplies for `wait`, or else one that its type allows.
fn value_for(world: &World, wait: &Wait) -> Option<Value> {
    if let Some(value) = world.answers.as_ref().and_then(|answers| answers(wait)) {
        return Some(value);
    }
    match &wait.kind {
        WaitKind::Question { choices, .. } if !choices.is_empty() => {
            world.dice.pick("choice", choices.clone()).map(Value::from)
        }
        WaitKind::Question { schema, .. } | WaitKind::Signal { schema, .. }
            if schema.clone().is_some_and(|schema| {
                Schema::from(schema).check(&DEFAULT_ANSWER.into()).is_err()
            }) =>
        {
            let detail = format!(
                "`{}` waits for a typed {}, which needs a value from `Simulation::answers`",
                wait.agent,
                wait.kind.as_str()
            );
            world.state().oracle.fail(Invariant::EveryRunEnds, detail);
            None
        }
        _ => Some(DEFAULT_ANSWER.into()),
    }
}

/// Sends a message that may answer `wait` or wake its agent, and otherwise is a turn like any other.
async fn send_message(world: &World, connection: &Connection, wait: &Wait) -> Option<Run> {
    let text = match wait.kind {
        WaitKind::Question { .. } => match value_for(world, wait)? {
            Value::String(text) => text,
            typed => typed.to_string(),
        },
        _ => "[Wake up.]".into(),
    };
    let key = format!("message {}", world.next_number("sender"));
    let mut run = connection.thread.ask(text).key(key).stream();
    if let Ok(id) = run.accepted().await {
        world.note_if_stored(id).await;
    }
    Some(run)
}

/// Waits until `wait` has fallen due, and sends no request meanwhile. Returns false if it is still
/// pending, and someone must resume the thread.
async fn let_time_pass(world: &World, wait: &Wait) -> bool {
    let due = wait.due.map_or(0, milliseconds_of);
    let time_left = due.saturating_sub(*world.clocks.spread().end());
    if time_left > LONGEST_WAIT_MS {
        for node in 0..world.nodes {
            world.clocks.jump(node, time_left as i64 - 1000);
        }
    }
    while world.state().oracle.waits.is_pending(&wait.id) {
        if needs_resuming(world).await {
            return false;
        }
        if *world.clocks.spread().start() > due + MAX_LATENESS_MS {
            let detail = format!("`{}` is long overdue", wait.id);
            world.state().oracle.fail(Invariant::TimersFire, detail);
            return false;
        }
        sleep(WATCH_PERIOD).await;
    }
    world.state().oracle.waits.report.left_to_the_clock += 1;
    true
}

/// Whether the thread is parked, or a failure of a lone process's store has interrupted its work.
/// No runtime carries such work on by itself.
async fn needs_resuming(world: &World) -> bool {
    let last = world.processes().pop();
    let has_failed = !world.is_cluster() && last.is_some_and(|it| it.state().had_work_fail);
    match world.status().await {
        ThreadStatus::Parked => true,
        ThreadStatus::Interrupted => has_failed,
        _ => false,
    }
}

/// Sends a signal whether or not anything waits for it. Like a webhook, it tries until that is
/// accepted, and sometimes goes on after that.
pub(super) async fn send_signal(world: &World, name: &str, value: Value) {
    let signal = SignalSender::new(world, name, value);
    let purpose = &signal.sender;
    let mut was_accepted = false;
    for _ in 0..MAX_SIGNAL_TRIES {
        world.dice.delay(purpose, 400).await;
        let is_accepted = signal.send(&world.connect(purpose).await).await.is_ok();
        world.state().oracle.waits.report.repeated_signals += u64::from(was_accepted);
        was_accepted |= is_accepted;
        if is_accepted && world.dice.one_in(purpose, 2) {
            return;
        }
    }
}

struct SignalSender<'a> {
    world: &'a World,
    name: &'a str,
    value: Value,
    /// Also the signal's key.
    sender: String,
}

impl<'a> SignalSender<'a> {
    fn new(world: &'a World, name: &'a str, value: Value) -> Self {
        Self {
            world,
            name,
            value,
            sender: format!("system {}", world.next_number("sender")),
        }
    }

    async fn send(&self, connection: &Connection) -> Result<Option<Run>, crate::Error> {
        let signal = connection.thread.signal(self.name, &self.value);
        let run = signal.key(&self.sender).by_operator(&self.sender).await?;
        let oracle = &mut self.world.state().oracle;
        oracle.check(oracle.waits.signal_accepted(&self.sender));
        Ok(run)
    }
}
