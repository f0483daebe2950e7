//! A team that is ready to run: its models, its store and one thread.

use greenroom::model::{Recorder, Replay};
use greenroom::team::Team;
use greenroom::{Approval, Error, Outcome, Run, Runtime, Status, Thread};
use tokio::sync::mpsc;

use super::args::TeamArgs;
use super::exit::{Exit, Failure};
use super::terminal::{self, note, notice};
use super::watch;

pub(super) struct Session {
    pub(super) runtime: Runtime,
    /// Its runs wait for background tasks, since the program must before it exits.
    pub(super) thread: Thread,
    pub(super) interrupts: Interrupts,
    args: TeamArgs,
}

/// Each Ctrl-C, also one that comes while nothing waits for it.
pub(super) struct Interrupts(mpsc::Receiver<()>, mpsc::WeakSender<()>);

impl Interrupts {
    pub(super) fn listen() -> Self {
        let (sender, receiver) = mpsc::channel(2);
        let weak = sender.downgrade();
        tokio::spawn(async move {
            while tokio::signal::ctrl_c().await.is_ok() && sender.send(()).await.is_ok() {}
        });
        Self(receiver, weak)
    }

    /// Counts SIGTERM as one too.
    pub(super) fn and_terminations(self) -> Self {
        #[cfg(unix)]
        if let (Some(sender), Ok(mut signal)) = (
            self.1.upgrade(),
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()),
        ) {
            tokio::spawn(async move {
                while signal.recv().await.is_some() && sender.send(()).await.is_ok() {}
            });
        }
        self
    }

    pub(super) async fn next(&mut self) {
        if self.0.recv().await.is_none() {
            std::future::pending().await
        }
    }

    pub(super) async fn or<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            result = work => result,
            () = self.next() => Err(Failure::interrupted()),
        }
    }
}

impl Session {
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
        note(&format!("thread: {}", thread.id()));
        Ok(Self {
            runtime,
            thread,
            interrupts,
            args,
        })
    }

    pub(super) async fn watch(&mut self, run: Run) -> Result<Outcome, Failure> {
        let outcome = watch::watch(run, self.args.json, &mut self.interrupts).await?;
        outcome
            .trace_id
            .iter()
            .for_each(|id| note(&format!("trace: {id}")));
        Ok(outcome)
    }

    /// Shows the program's one run to its end.
    pub(super) async fn finish(mut self, run: Run) -> Result<Exit, Failure> {
        let outcome = self.watch(run).await?;
        self.explain(&outcome.approvals);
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

    /// Says what waits, and how to decide it.
    pub(super) fn explain(&self, approvals: &[Approval]) {
        for approval in approvals {
            notice(&format!(
                "{} waits to call {} {}",
                approval.agent,
                approval.tool,
                terminal::json(&approval.arguments)
            ));
            self.suggest("approve", &approval.id);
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
            path, model, store, ..
        } = &self.args;
        let (path, thread) = (quote(&path.to_string_lossy()), quote(self.thread.id()));
        let model = model
            .as_deref()
            .map(|model| format!(" --model {}", quote(model)))
            .unwrap_or_default();
        let Some(store) = store.option() else { return };
        note(&format!(
            "  greenroom {command} {path} --thread {thread}{store}{model} {rest}"
        ));
    }
}

pub(super) async fn start(team: &Team, args: &TeamArgs) -> Result<Runtime, Failure> {
    let mut catalog = super::dotenv::catalog();
    team.configure(&mut catalog)?;
    match (&args.record, &args.replay) {
        (Some(path), _) => catalog.record(Recorder::create(path)?),
        (_, Some(path)) => catalog.replay(Replay::open(path)?),
        _ => {}
    }
    let spec = args
        .model
        .clone()
        .map_or_else(|| catalog.default_spec(team.model()), Ok)?;
    let model = catalog.get(&spec)?;
    let builder = team.builder_with(model, &mut catalog).await?;
    let builder = args.store.open().await?.under(builder);
    note(&format!("model: {spec}"));
    for (agent, spec) in team.agents().filter_map(|agent| {
        Some((
            agent,
            team.model_of(agent).filter(|_| args.replay.is_none())?,
        ))
    }) {
        note(&format!("model of {agent}: {spec}"));
    }
    #[cfg(feature = "local")]
    super::loading::load(&catalog).await?;
    Ok(builder
        .trace_content(super::logs::is_on(
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
        ))
        .start()
        .await?)
}

/// One word of a shell command.
pub(super) fn quote(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "_-./:".contains(c));
    if is_plain {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
