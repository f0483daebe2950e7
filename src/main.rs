//! The `greenroom` program. It uses nothing but the library's public API.

mod cli;
mod environment;
mod text;

fn main() -> std::process::ExitCode {
    cli::main()
}
