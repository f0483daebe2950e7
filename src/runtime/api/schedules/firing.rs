//! Makes the ask of a firing, sends it, and notes what came of that.

use std::future::poll_fn;

use futures::FutureExt;

use super::definition::Schedule;
use super::record::{self, Stage, StoredFiring};
use crate::runtime::api::ask::Ask;
use crate::runtime::api::run::Run;
use crate::runtime::api::runtime::Runtime;
use crate::runtime::api::thread::Thread;
use crate::store::Filter;
use crate::util::{new_id, time_of, timestamp};
use crate::{Error, IfBusy, Outcome, Status, StoreError};

/// A firing that has not begun. `due` is `None` for one by hand.
pub(super) fn plan(runtime: &Runtime, schedule: &Schedule, due: Option<u64>) -> StoredFiring {
    let occasion = due.map_or_else(new_id, |due| timestamp(time_of(due)));
    let key = format!("schedule/{}/{occasion}", schedule.name);
    // A new thread's id is random. Users of a server could take one that follows from the key.
    let thread = schedule.thread.clone().unwrap_or_else(new_id);
    let run = ask(&runtime.thread(&thread), schedule, &key).id_from_key(&thread);
    StoredFiring {
        key,
        due,
        at: runtime.handle.context.services.clock.now(),
        thread,
        run: run.unwrap_or_default(),
        stage: Stage::Pending,
    }
}

fn ask(thread: &Thread, schedule: &Schedule, key: &str) -> Ask {
    let mut ask = thread
        .ask(&schedule.prompt)
        .context(schedule.context.as_ref().ok())
        .if_busy(IfBusy::Defer)
        .key(key);
    if let Some(agent) = &schedule.agent {
        ask = ask.agent(agent);
    }
    if let Some(user) = &schedule.user {
        ask = ask.user(user);
    }
    ask
}

/// What came of sending a firing.
pub(super) struct Sent {
    /// Its run, or the refusal that ends it.
    pub(super) run: Result<Run, Error>,
    /// Whether the record says so. If not, the firing is still pending.
    pub(super) settled: Result<(), Error>,
}

/// Sends a pending firing on `thread`, and settles it.
///
/// An error is a fault that may pass, after which a firing that is due stays pending. One by hand
/// is not tried again, since its caller hears of the fault.
pub(super) async fn send(
    runtime: &Runtime,
    thread: &Thread,
    schedule: &Schedule,
    firing: &StoredFiring,
) -> Result<Sent, Error> {
    let run = match submit(runtime, thread, schedule, &firing.key).await {
        Err(error) if may_pass(&error) && firing.due.is_some() => return Err(error),
        run => run,
    };
    let (stage, id) = match &run {
        Ok(run) => (stage_of(run), run.id().map(String::from)),
        Err(error) => (Stage::Refused(error.to_string()), None),
    };
    if let Stage::Refused(reason) = &stage {
        let schedule = &schedule.name;
        tracing::warn!(parent: None, schedule, reason, "a schedule's prompt was refused");
    }
    let context = &runtime.handle.context;
    let now = context.services.clock.now();
    let settled = record::update(&*context.store, &schedule.name, |record| {
        let Some(last) = record.last.as_mut().filter(|last| last.key == firing.key) else {
            return;
        };
        last.stage = stage.clone();
        // The id depends on the schedule's user, who may have changed since the firing began.
        if let Some(id) = &id {
            last.run.clone_from(id);
        }
        // A firing that is sent late also stands for the due times that were missed meanwhile.
        if firing.due.is_some() {
            record.pass(now);
        }
    })
    .await;
    Ok(Sent { run, settled })
}

/// Whether the same ask may be taken later.
fn may_pass(error: &Error) -> bool {
    match error {
        Error::Store(StoreError::Damaged(_)) => false,
        Error::Store(_) | Error::Busy { .. } | Error::Overloaded { .. } | Error::ShutDown => true,
        _ => false,
    }
}

/// Returns when the ask is stored, or a guardrail has stopped it.
async fn submit(
    runtime: &Runtime,
    thread: &Thread,
    schedule: &Schedule,
    key: &str,
) -> Result<Run, Error> {
    if schedule.thread.is_some() && schedule.user.is_none() {
        require_no_user(runtime, thread.id()).await?;
    }
    let mut run = ask(thread, schedule, key).stream();
    run.accepted().await?;
    Ok(run)
}

/// An ask without a user gets into any thread. So a server's user who was the first to take this id
/// would be shown the schedule's runs.
async fn require_no_user(runtime: &Runtime, thread: &str) -> Result<(), Error> {
    let listed = runtime
        .threads()
        .list(&Filter::default().id(thread))
        .await?;
    if listed.iter().any(|thread| thread.user.is_some()) {
        return Err(Error::Forbidden(format!(
            "thread `{thread}` is a user's; give the schedule that user, or another thread"
        )));
    }
    Ok(())
}

fn stage_of(run: &Run) -> Stage {
    let response = run.response();
    match poll_fn(|task| response.poll_outcome(task)).now_or_never() {
        Some(Outcome {
            status: Status::Stopped { reason },
            ..
        }) if !response.is_accepted() => Stage::Refused(reason.to_string()),
        _ => Stage::Sent,
    }
}

/// Logs the failure of a run that no caller follows. Unlike the run, this does not keep the runtime
/// alive.
pub(super) fn log_failure(runtime: &Runtime, schedule: &Schedule, run: Run) {
    let response = run.response().clone();
    let schedule = schedule.name.clone();
    runtime.handle.context.spawner.spawn(async move {
        let outcome = poll_fn(|task| response.poll_outcome(task)).await;
        if let Status::Failed { error } = &outcome.status
            && *error != Error::ShutDown
        {
            let thread = &outcome.thread;
            tracing::warn!(parent: None, schedule, thread, %error, "a scheduled run failed");
        }
    });
}
