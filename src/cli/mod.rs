//! Reads the command line, does what it says, and turns the result into an exit code.

mod args;
mod bench;
mod bench_report;
mod chat;
mod check;
mod dotenv;
mod eval;
mod exit;
mod follow;
mod init;
mod interrupts;
mod keyboard;
mod lines;
mod list;
#[cfg(feature = "local")]
mod loading;
mod logs;
mod mcp;
mod models;
mod open_files;
mod prompt;
mod root;
mod schedules;
mod serve;
mod session;
mod shell;
mod show;
mod stopwatch;
mod store;
mod terminal;
mod threads;
mod token;
mod tree;
mod waits;
mod watch;

use std::process::ExitCode;

use args::{Args, Command};
use clap::CommandFactory;
use exit::{Exit, Failure};
use greenroom::Attachment;
use logs::Traces;
use session::Session;
use terminal::answer;

/// Keeps an endless pipe from filling the memory. The team's own limit is checked afterwards.
const MAX_INPUT_BYTES: usize = 256 << 20;

pub(crate) fn main() -> ExitCode {
    let command = Command::read().unwrap_or_else(|error| without_addresses(error).exit());
    open_files::raise_limit();
    // Loading `.env` changes the environment, so it must happen before there are threads.
    let result = if command.reads_dotenv() {
        dotenv::load(command.folder())
    } else {
        Ok(())
    };
    let result = result.and_then(|()| {
        let tokio = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .build()
            .map_err(Failure::failed)?;
        let traces = if command.reads_dotenv() {
            Traces::Export
        } else {
            Traces::Skip
        };
        let result = tokio.block_on(logs::observed(traces, execute(command)));
        // Long enough to drop every task, which kills any server that is left. A thread that is
        // blocked on standard input must not keep the process alive.
        tokio.shutdown_timeout(std::time::Duration::from_millis(250));
        store::close();
        result
    });
    ExitCode::from(result.unwrap_or_else(Failure::report) as u8)
}

/// Hides a store's address, which may hold a password, in an error that clap would quote it in.
fn without_addresses(mut error: clap::Error) -> clap::Error {
    use clap::error::{ContextKind, ContextValue};
    for kind in [
        ContextKind::InvalidArg,
        ContextKind::InvalidSubcommand,
        ContextKind::InvalidValue,
    ] {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if store::is_address(text)) {
            error.insert(kind, ContextValue::String("ADDRESS".into()));
        }
    }
    error
}

async fn execute(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Run {
            mut team,
            prompt,
            key,
            attach,
            ask_args,
        } => {
            let loaded = ask_args.load(&mut team).await?;
            let attachments = attach
                .iter()
                .map(Attachment::read)
                .collect::<Result<Vec<_>, _>>()?;
            let text = prompt::read(prompt).await?;
            let session = Session::open(&loaded, team, ask_args.thread.as_deref()).await?;
            let mut ask = ask_args.ask(&session.thread, text);
            for attachment in attachments {
                ask = ask.attach(attachment);
            }
            if let Some(key) = key {
                ask = ask.key(key);
            }
            session.finish(ask.stream()).await
        }
        Command::Chat { mut team, ask_args } => {
            let loaded = ask_args.load(&mut team).await?;
            let session = Session::open(&loaded, team, ask_args.thread.as_deref()).await?;
            chat::chat(session, &ask_args).await
        }
        Command::Resume { team, thread } => {
            let session = Session::reopen(team, &thread).await?;
            let run = session.thread.resume();
            session.finish(run).await
        }
        Command::Approve {
            place,
            id,
            arguments,
        } => {
            waits::decide(place, |thread| match arguments {
                Some(arguments) => thread.approve(&id).arguments(arguments),
                None => thread.approve(&id),
            })
            .await
        }
        Command::Reject { place, id, reason } => {
            waits::decide(place, |thread| thread.reject(&id, &reason)).await
        }
        Command::Answer { place, id, text } => {
            waits::decide(place, |thread| thread.answer(&id, text)).await
        }
        Command::Signal(args) => waits::signal(args).await,
        Command::Waits { store } => waits::list(&store).await,
        Command::Approvals { store } => waits::approvals(&store).await,
        Command::Threads { command, store } => threads::threads(command, &store).await,
        Command::Schedules { command } => schedules::schedules(command).await,
        Command::Store { command } => store::store(command).await,
        Command::Serve { team, options } => serve::serve(&team, options).await,
        Command::Bench(args) => bench::bench(args).await,
        Command::Eval(args) => eval::eval(args).await,
        Command::Mcp { team, user } => mcp::serve(&team, user).await,
        Command::Check {
            team,
            connect,
            root,
        } => check::check(&team, &root, connect).await,
        Command::Graph { team, root } => answer(root.load(&team)?.mermaid()),
        Command::Init { path, template } => init::init(&path, template),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "greenroom", &mut script);
            answer(&String::from_utf8_lossy(&script))
        }
    }
}
