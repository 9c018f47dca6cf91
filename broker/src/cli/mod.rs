//! The command line: one module for each command.

mod account;
mod admin;
mod api;
mod bench;
mod connection;
mod data;
#[cfg(feature = "manuals")]
mod manuals;
mod progress;
mod publish;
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
    /// Measure a broker's throughput, latency and losses
    Bench(bench::Args),
    /// Show a running broker's rates, memory and disk
    Status(admin::Args),
    /// List a running broker's queues
    Queues(admin::ListArgs),
    /// List who is online, asleep, gone or refused
    Clients(admin::ListArgs),
    /// Exit 0 if a running broker can store messages
    Health(api::Target),
    /// Generate a new admin password
    ResetPassword(serve::Place),
    /// Make, list or remove accounts
    #[command(subcommand)]
    Account(account::Command),
    /// Check or back up a data folder
    #[command(subcommand)]
    Data(data::Command),
    #[cfg(feature = "manuals")]
    #[command(hide = true)]
    Manuals(manuals::Args),
}

pub fn run() -> ExitCode {
    match dispatch(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // A path in it may hold a line break.
            eprintln!("motemq: {}", error.to_string().replace(char::is_control, "\u{FFFD}"));
            ExitCode::FAILURE
        }
    }
}

fn dispatch(command: Command) -> Outcome {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Status(args) => admin::status(args),
        Command::Health(target) => admin::health(target),
        #[cfg(feature = "manuals")]
        Command::Manuals(args) => manuals::run(args),
        Command::Queues(args) => admin::queues(args),
        Command::Clients(args) => admin::clients(args),
        Command::ResetPassword(place) => admin::reset_password(place),
        Command::Account(command) => account::run(command),
        Command::Data(command) => data::run(command),
        Command::Pub(args) => publish::run(args),
        Command::Sub(args) => subscribe::run(args),
    }
}
