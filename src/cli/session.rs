//! A team that is ready to run: its models, its store and one thread.

use std::collections::HashMap;
use std::time::SystemTime;

use greenroom::team::Team;
use greenroom::{
    Error, Event, EventKind, Outcome, Run, Runtime, RuntimeBuilder, Status, Thread, Wait, WaitKind,
};
use indexmap::IndexMap;

use super::args::TeamArgs;
use super::exit::{Exit, Failure};
use super::interrupts::Interrupts;
use super::lines;
use super::shell::quote;
use super::terminal::{brief, note, notice};
use super::watch::{self, Format};
use crate::environment;

pub(super) struct Session {
    pub(super) runtime: Runtime,
    /// The thread's runs wait for background tasks, which would otherwise end with the program.
    pub(super) thread: Thread,
    pub(super) interrupts: Interrupts,
    args: TeamArgs,
    wakes_on_tasks: bool,
    began: SystemTime,
    /// For each run, the position in the journal up to which it has been shown.
    shown: HashMap<String, u64>,
}

impl Session {
    fn new(
        team: &Team,
        args: TeamArgs,
        runtime: Runtime,
        thread: Thread,
        interrupts: Interrupts,
    ) -> Self {
        note(&format!("thread: {}", thread.id()));
        Self {
            runtime,
            thread,
            interrupts,
            args,
            wakes_on_tasks: team.wakes_on_tasks(),
            began: SystemTime::now(),
            shown: HashMap::new(),
        }
    }

    pub(super) async fn open(
        team: &Team,
        args: TeamArgs,
        thread: Option<&str>,
    ) -> Result<Self, Failure> {
        let mut interrupts = Interrupts::listen();
        let runtime = interrupts.or(start(team, &args)).await?;
        let thread = thread
            .map_or_else(|| runtime.new_thread(), |id| runtime.thread(id))
            .until_idle();
        args.root.remember(&runtime.threads(), thread.id()).await?;
        Ok(Self::new(team, args, runtime, thread, interrupts))
    }

    /// Opens a thread that has a run to carry on.
    pub(super) async fn reopen(mut args: TeamArgs, thread: &str) -> Result<Self, Failure> {
        let team = args.load_for(Some(thread)).await?;
        Self::open(&team, args, Some(thread)).await
    }

    /// Fires a schedule by hand, and opens the thread that it runs on.
    pub(super) async fn fire(
        team: &Team,
        args: TeamArgs,
        schedule: &str,
    ) -> Result<(Self, Run), Failure> {
        let mut interrupts = Interrupts::listen();
        let runtime = interrupts.or(start(team, &args)).await?;
        let schedules = runtime.schedules().until_idle();
        let firing = async { Ok(schedules.fire(schedule).await?) };
        let run = interrupts.or(firing).await?;
        let thread = run.thread().clone();
        args.root.remember(&runtime.threads(), thread.id()).await?;
        Ok((Self::new(team, args, runtime, thread, interrupts), run))
    }

    pub(super) async fn watch(&mut self, run: Run) -> Result<Outcome, Failure> {
        let format = if self.args.json {
            Format::Json
        } else {
            Format::Text
        };
        let (outcome, position) = watch::watch(run, format, &mut self.interrupts).await?;
        self.shown.insert(outcome.run.clone(), position);
        if let Some(line) = failed_subagents(&outcome) {
            notice(&line);
        }
        if let Some(id) = &outcome.trace_id {
            note(&format!("trace: {id}"));
        }
        Ok(outcome)
    }

    /// Whether `event` has happened since the program began.
    pub(super) fn is_recent(&self, event: &Event) -> bool {
        event.at >= self.began
    }

    /// If `event` is the end or the pause of a run that has gone on unwatched, attaches to that run
    /// and shows it.
    pub(super) async fn watch_if_missed(
        &mut self,
        event: &Event,
    ) -> Result<Option<Outcome>, Failure> {
        let shown = self.shown.get(&*event.run).copied().unwrap_or_default();
        let is_owner = event.source.as_ref().is_some_and(|it| it.parent.is_none());
        let is_news = self.is_recent(event) && event.position > Some(shown);
        if !is_owner || !is_news || !matches!(event.kind, EventKind::AgentFinished { .. }) {
            return Ok(None);
        }
        let run = self.runtime.thread(self.thread.id()).attach(&event.run);
        self.watch(run).await.map(Some)
    }

    /// Shows the turns that background tasks have started, perhaps only those that follow `run`, and
    /// gives the outcome of the last.
    pub(super) async fn watch_task_turns(
        &mut self,
        run: Option<&str>,
    ) -> Result<Option<Outcome>, Failure> {
        let mut last = None;
        if self.wakes_on_tasks {
            let events = self.runtime.threads().events(self.thread.id(), 0).await;
            // A run that was turned away has left no thread.
            let events = events.unwrap_or_default().into_iter();
            for event in events.skip_while(|event| run.is_some_and(|run| *event.run != *run)) {
                last = self.watch_if_missed(&event).await?.or(last);
            }
        }
        Ok(last)
    }

    /// Shows the program's one run to its end.
    pub(super) async fn finish(mut self, run: Run) -> Result<Exit, Failure> {
        let outcome = self.watch(run).await?;
        let outcome = self
            .watch_task_turns(Some(&outcome.run))
            .await?
            .unwrap_or(outcome);
        self.explain(&outcome.waits);
        if matches!(
            outcome.status,
            Status::Failed {
                error: Error::Model(_)
            }
        ) {
            self.suggest("resume", "# goes on from the last step");
        }
        self.close().await?;
        Ok(Exit::from(&outcome.status))
    }

    /// Says what waits, and how to end that.
    pub(super) fn explain(&self, waits: &[Wait]) {
        for wait in waits {
            notice(&lines::request(wait));
            match &wait.kind {
                WaitKind::Approval { .. } => self.suggest("approve", &wait.id),
                WaitKind::Timer => self.suggest("resume", "# once it is due, unless `serve` runs"),
                WaitKind::Signal { name, .. } => self.suggest("signal", &quote(name)),
                _ => self.suggest("answer", &format!("{} TEXT", wait.id)),
            }
        }
    }

    pub(super) async fn close(mut self) -> Result<(), Failure> {
        self.interrupts
            .or(async {
                self.runtime.shutdown().await;
                Ok(())
            })
            .await
    }

    /// Prints a command that goes on with this thread, unless the thread ends with the process.
    pub(super) fn suggest(&self, command: &str, rest: &str) {
        let TeamArgs {
            path,
            models,
            root,
            store,
            ..
        } = &self.args;
        let path = quote(&path.to_string_lossy());
        let thread = quote(self.thread.id());
        let model = models
            .model
            .as_deref()
            .map(|model| format!(" --model {}", quote(model)))
            .unwrap_or_default();
        let root = root.option();
        let Some(store) = store.option() else { return };
        note(&format!(
            "  greenroom {command} {path} --thread {thread}{store}{model}{root} {rest}"
        ));
    }
}

/// Names each agent that failed as a subagent, and says how often if that is more than once.
fn failed_subagents(outcome: &Outcome) -> Option<String> {
    let mut counts = IndexMap::<_, usize>::new();
    for failure in &outcome.failed_subagents {
        *counts.entry(failure.path.join("/")).or_default() += 1;
    }
    let names = counts.into_iter().map(|(path, count)| match count {
        1 => path,
        _ => format!("{path} ({count} times)"),
    });
    let names: Vec<_> = names.collect();
    (!names.is_empty()).then(|| brief(&format!("failed subagents: {}", names.join(", ")), 1000))
}

/// Starts a runtime that leaves the team's schedules to `serve`.
pub(super) async fn start(team: &Team, args: &TeamArgs) -> Result<Runtime, Failure> {
    let builder = builder(team, args).await?;
    Ok(builder.fire_schedules(false).start().await?)
}

pub(super) async fn builder(team: &Team, args: &TeamArgs) -> Result<RuntimeBuilder, Failure> {
    let mut catalog = args.models.catalog(team)?;
    let spec = args.models.spec(team, &catalog)?;
    let model = catalog.get(&spec)?;
    let mut builder = team.builder_with(model, &mut catalog).await?;
    if team.has_files() {
        builder = builder.middleware(args.root.guard());
    }
    let builder = args.store.open().await?.add_to(builder);
    args.models.announce(team, &spec, &catalog).await?;
    Ok(builder.trace_content(traces_content()))
}

pub(super) fn traces_content() -> bool {
    environment::is_on("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
}
