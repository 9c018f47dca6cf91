//! `motemq config`: checking the settings.

use std::io::Write;

use motemq::Broker;

use super::{Outcome, serve};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the settings, accounts and certificates as `serve` would, without starting
    Check(serve::Args),
}

pub fn run(Command::Check(args): Command) -> Outcome {
    let warnings = Broker::check(&serve::config(args)?)?;
    let mut out = std::io::stdout().lock();
    warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    Ok(writeln!(out, "the settings are valid")?)
}
