//! `eval`: scores a team on cases.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use greenroom::eval::{Case, Eval, Progress, Report, Verdict};
use greenroom::team::Team;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::exit::{Exit, Failure};
use super::interrupts::Interrupts;
use super::models::ModelArgs;
use super::root::RootArg;
use super::session;
use super::store::{FAILURES_STORE, StoreLocation};
use super::terminal::{self, answer, note, notice};

#[derive(clap::Args)]
pub(super) struct EvalArgs {
    /// The team file
    team: PathBuf,
    /// The cases: a TOML file, or a .jsonl file with one a line
    cases: PathBuf,
    /// How often to try each case; it passes only if all its trials do
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    /// Also try each case while agents are killed and the runtime restarts
    #[arg(long)]
    faults: bool,
    /// Chooses the moments of the faults
    #[arg(long, value_name = "N", default_value = "0", requires = "faults")]
    seed: u64,
    /// The share of cases that must pass, from 0 to 1; below it the exit code is 5
    #[arg(long, value_name = "SHARE", default_value = "1", value_parser = share)]
    min_pass: f64,
    /// Write the report to a file, as JUnit XML if it ends in .xml and otherwise as JSON; may be
    /// repeated
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
    /// An earlier JSON report to compare with
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Try only the cases whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// How many trials are at work at once [default: 16, and 1 on the embedded model or for a case
    /// with max_seconds]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// The model that grades rubrics [default: the team's]
    #[arg(long, value_name = "SPEC")]
    judge: Option<String>,
    /// Start over, and not where the same eval was stopped
    #[arg(long)]
    fresh: bool,
    /// Print a line of JSON for each case, and a last one with the totals
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    models: ModelArgs,
    #[command(flatten)]
    root: RootArg,
}

pub(super) async fn eval(args: EvalArgs) -> Result<Exit, Failure> {
    let mut interrupts = Interrupts::listen().with_sigterm();
    let eval = interrupts.or(args.prepare()).await?;
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    let resumed = Arc::new(AtomicUsize::new(0));
    let running = eval.on_progress(observer(bar.clone(), resumed.clone()));
    let report = tokio::select! {
        report = running.run() => report.map_err(Failure::from),
        () = interrupts.next() => Err(Failure::new(
            Exit::Cancelled,
            "interrupted; its finished trials are not made again",
        )),
    };
    bar.finish_and_clear();
    let report = report?;

    let resumed = resumed.load(Ordering::Relaxed);
    if resumed > 0 {
        note(&format!(
            "{resumed} trials are from before this eval was stopped; --fresh makes all anew."
        ));
    }
    if args.json {
        answer(&json_lines(&report))?;
    } else {
        answer(&report.to_string())?;
    }
    if let Some(thread) = first_failed_thread(&report)
        && Path::new(FAILURES_STORE).exists()
    {
        note(&format!(
            "To read a thread: greenroom threads show {thread} --store {FAILURES_STORE}"
        ));
    }
    Ok(if report.summary.case_rate.share >= args.min_pass {
        Exit::Success
    } else {
        Exit::BelowMinPass
    })
}

impl EvalArgs {
    async fn prepare(&self) -> Result<Eval, Failure> {
        let team = self.root.load(&self.team)?;
        let cases = self.load_cases()?;
        let baseline = self.baseline.as_ref().map(Report::read).transpose()?;
        self.check_reports()?;

        let mut catalog = self.models.catalog(&team)?;
        let spec = self.models.spec(&team, &catalog)?;
        let model = catalog.get(&spec)?;
        let is_embedded = model.provider() == "local";
        let builder = team.builder_with(model, &mut catalog).await?;
        let mut eval = Eval::new(builder.trace_content(session::traces_content()))
            .cases(cases)
            .repeat(self.repeat.get());
        if let Some(judge) = &self.judge {
            eval = eval.judge(catalog.get(judge)?);
        }
        // The embedded model takes one call at a time, and keeps few prompts that it has read.
        let concurrency = self.concurrency.map(NonZeroUsize::get);
        if let Some(trials) = concurrency.or(is_embedded.then_some(1)) {
            eval = eval.concurrency(trials);
        }
        if self.faults {
            eval = eval.faults(self.seed);
        }
        if let Some(baseline) = baseline {
            eval = eval.baseline(baseline);
        }
        for path in &self.report {
            eval = eval.report_to(path);
        }
        // Before the embedded model is fetched, and before any file is made.
        eval.check()?;
        self.models.announce(&team, &spec, &catalog).await?;

        self.with_files(eval, &team, &spec).await
    }

    /// Gives it the checkpoint and the store for failures, if the folder can be written to.
    async fn with_files(&self, mut eval: Eval, team: &Team, model: &str) -> Result<Eval, Failure> {
        let checkpoint = self.checkpoint_path(model);
        if self.fresh {
            eval = eval.start_over();
        } else if self.models.record.is_some() && checkpoint.exists() {
            return Err(Failure::usage(
                "this eval was stopped, and a new recording would lack its finished trials; add \
                 --fresh, or leave --record out",
            ));
        }
        if !can_write_beside(&checkpoint) {
            notice("This folder cannot be written to, so no progress and no thread is kept.");
            return Ok(eval);
        }
        let failures = StoreLocation::File(FAILURES_STORE.into()).open().await?;
        let version = format!("{} {}", env!("CARGO_PKG_VERSION"), team.digest());
        Ok(eval
            .keep_failures(failures.threads())
            .checkpoint(checkpoint, version))
    }

    fn load_cases(&self) -> Result<Vec<Case>, Failure> {
        let mut cases = Case::load(&self.cases)?;
        for part in &self.only {
            if !cases.iter().any(|case| case.name().contains(part)) {
                return Err(Failure::usage(format!("no case's name contains `{part}`")));
            }
        }
        if !self.only.is_empty() {
            cases.retain(|case| self.only.iter().any(|part| case.name().contains(part)));
        }
        Ok(cases)
    }

    fn check_reports(&self) -> Result<(), Failure> {
        if self.report.iter().any(|path| path == Path::new("-")) {
            return Err(Failure::usage("for JSON on standard output, use --json"));
        }
        let inputs = [&self.team, &self.cases].into_iter();
        let inputs: Vec<_> = inputs.chain(&self.models.replay).map(real_path).collect();
        match self
            .report
            .iter()
            .find(|it| inputs.contains(&real_path(it)))
        {
            Some(path) => Err(Failure::usage(format!(
                "the report would overwrite {}",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Each other eval has its own, so that it neither waits for this one nor ends it.
    fn checkpoint_path(&self, model: &str) -> PathBuf {
        let files = [&self.team, &self.cases].map(real_path);
        let models = (model, &self.judge, &self.models.replay);
        let trials = (&self.only, self.repeat, self.faults, self.seed);
        let identity = format!("{:?}", (files, models, trials));
        let hash = Sha256::digest(identity);
        let name: String = hash[..8].iter().map(|it| format!("{it:02x}")).collect();
        Path::new(FAILURES_STORE).with_file_name(format!("eval-{name}.jsonl"))
    }
}

fn real_path(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn can_write_beside(file: &Path) -> bool {
    let probe = file.with_extension(std::process::id().to_string());
    let folder = file.parent().map_or(Ok(()), std::fs::create_dir_all);
    let made = folder.and_then(|()| std::fs::write(&probe, ""));
    made.and_then(|()| std::fs::remove_file(&probe)).is_ok()
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok();
    let share = share.filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("expected a share from 0 to 1, such as 0.9")
}

/// Draws a bar on a terminal. Elsewhere it writes a line for each tenth of the trials.
fn observer(bar: ProgressBar, resumed: Arc<AtomicUsize>) -> impl Fn(Progress) + Send + Sync {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg} {elapsed}");
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.enable_steady_tick(Duration::from_secs(1));
    move |progress| {
        let Progress { done, total, .. } = progress;
        let passed = format!("{} passed", progress.passed);
        resumed.store(progress.resumed, Ordering::Relaxed);
        if bar.is_hidden() && done > 0 && done * 10 / total > (done - 1) * 10 / total {
            note(&format!("{done} of {total} trials, {passed}"));
        }
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(passed);
    }
}

fn json_lines(report: &Report) -> String {
    let typed = |kind: &str, mut fields: Value| {
        let mut line = serde_json::Map::from_iter([("type".to_owned(), kind.into())]);
        if let Some(fields) = fields.as_object_mut() {
            line.append(fields);
        }
        terminal::json(&line) + "\n"
    };
    let cases = report.results.iter();
    let lines: String = cases.map(|it| typed("case_finished", json!(it))).collect();
    let mut totals = json!(report.summary);
    if report.summary.fault_seed.is_some() {
        totals["differences"] = json!(report.differences);
    }
    if let Some(comparison) = &report.comparison {
        totals["comparison"] = json!(comparison);
    }
    lines + &typed("eval_finished", totals)
}

fn first_failed_thread(report: &Report) -> Option<&str> {
    let cases = report.results.iter();
    let trials = cases.flat_map(|case| case.trials.iter().chain(&case.fault_trials));
    let mut failures = trials.filter(|trial| trial.verdict != Verdict::Passed);
    failures.find_map(|trial| trial.thread.as_deref())
}
