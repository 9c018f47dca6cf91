//! The command line: one module for each command.

mod account;
#[cfg(feature = "api")]
mod admin;
#[cfg(feature = "api")]
mod api;
#[cfg(feature = "bench")]
mod bench;
mod config;
mod connection;
mod data;
#[cfg(feature = "import")]
mod import;
#[cfg(feature = "manuals")]
mod manuals;
mod progress;
mod publish;
#[cfg(feature = "history")]
mod readings;
mod request;
mod serve;
mod subscribe;
mod systemd;
mod tls;

use std::process::ExitCode;

use clap::Parser;

/// What a command returns. An error is printed as one line, and the exit code is 1.
type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A message broker for the edge
#[derive(Parser)]
#[command(name = "motemq", version)]
enum Command {
    /// Run the broker
    Serve(serve::Args),
    /// Publish a message
    Pub(publish::Args),
    /// Subscribe, and print each message on a line
    Sub(subscribe::Args),
    /// Publish a request, and print the answer
    Request(request::Args),
    /// Print the readings that a running broker has kept
    #[cfg(feature = "history")]
    Readings(readings::Args),
    /// Measure a broker's throughput, latency and losses
    #[cfg(feature = "bench")]
    Bench(bench::Args),
    /// Show a running broker's rates, memory and disk
    #[cfg(feature = "api")]
    Status(admin::Args),
    /// List a running broker's queues
    #[cfg(feature = "api")]
    Queues(admin::ListArgs),
    /// List who is online, asleep, revoked, gone or refused
    #[cfg(feature = "api")]
    Clients(admin::ListArgs),
    /// Exit 0 if a running broker can store messages
    #[cfg(feature = "api")]
    Health(api::Target),
    /// Generate a new admin password
    #[cfg(feature = "api")]
    ResetPassword(serve::ConfigFlags),
    /// Make, list, change or remove accounts
    #[command(subcommand)]
    Account(account::Command),
    /// Check the settings
    #[command(subcommand)]
    Config(config::Command),
    /// Check or back up a data folder
    #[command(subcommand)]
    Data(data::Command),
    /// Move over from another broker
    #[cfg(feature = "import")]
    #[command(subcommand)]
    Import(import::Command),
    #[cfg(feature = "manuals")]
    #[command(hide = true)]
    Manuals(manuals::Args),
}

pub fn run() -> ExitCode {
    abort_on_panic();
    match dispatch(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // The error must stay on one line, and a path in it may hold a line break.
            eprintln!("motemq: {}", error.to_string().replace(char::is_control, "\u{FFFD}"));
            ExitCode::FAILURE
        }
    }
}

/// Aborts on a panic. The release profile does so too, but a packaged crate loses that setting.
/// Otherwise tokio would catch the panic, and the broker would go on with its state half changed.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
}

fn dispatch(command: Command) -> Outcome {
    match command {
        Command::Serve(args) => serve::run(args),
        #[cfg(feature = "bench")]
        Command::Bench(args) => bench::run(args),
        #[cfg(feature = "api")]
        Command::Status(args) => admin::status(args),
        #[cfg(feature = "api")]
        Command::Health(target) => admin::health(target),
        #[cfg(feature = "manuals")]
        Command::Manuals(args) => manuals::run(args),
        #[cfg(feature = "api")]
        Command::Queues(args) => admin::queues(args),
        #[cfg(feature = "api")]
        Command::Clients(args) => admin::clients(args),
        #[cfg(feature = "api")]
        Command::ResetPassword(config_flags) => admin::reset_password(config_flags),
        Command::Account(command) => account::run(command),
        Command::Config(command) => config::run(command),
        Command::Data(command) => data::run(command),
        #[cfg(feature = "import")]
        Command::Import(command) => import::run(command),
        Command::Pub(args) => publish::run(args),
        #[cfg(feature = "history")]
        Command::Readings(args) => readings::run(args),
        Command::Request(args) => request::run(args),
        Command::Sub(args) => subscribe::run(args),
    }
}
