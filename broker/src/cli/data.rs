//! `motemq data`: checking and backing up a data folder.

use std::io::Write;
use std::path::PathBuf;

use bytesize::ByteSize;
use motemq::data::{self, Report};
use motemq::{Config, QueueKind, accounts};

use super::Outcome;
use super::connection::notice;
use super::progress::Progress;
use super::serve::{ConfigFlags, raise_file_limit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read everything, change nothing, and say what is stored and what is damaged
    Check(ConfigFlags),
    /// Copy the data, even while a broker runs; restore by using the copy as the data folder
    Backup {
        /// A new or empty folder
        #[arg(value_name = "DEST")]
        destination: PathBuf,
        #[command(flatten)]
        config_flags: ConfigFlags,
    },
}

pub fn run(command: Command) -> Outcome {
    // These commands keep every file open, so that a running broker's deletes cannot affect them.
    raise_file_limit();
    match command {
        Command::Check(config_flags) => {
            let report = data::check(config_flags.config()?.data_dir(), progress("checking"))?;
            print(&report, &mut std::io::stdout().lock())?;
            if !report.damage.is_empty() {
                return Err(
                    "there is damage; a broker still starts, sets it aside and uses the rest"
                        .into(),
                );
            }
        }
        Command::Backup { destination, config_flags } => {
            let config = config_flags.config()?;
            let bytes = data::backup(config.data_dir(), &destination, progress("copying"))?;
            writeln!(std::io::stdout(), "copied {} to {}", ByteSize(bytes), destination.display())?;
            notice(format_args!("{}", left_out(&config)));
        }
    }
    Ok(())
}

/// Says what a backup lacks. Without `--config` the settings are unknown, so this is always said.
fn left_out(config: &Config) -> String {
    let accounts = accounts::list(config).unwrap_or_default();
    let mut configured = accounts.iter().filter(|account| account.configured);
    let accounts = match (configured.next(), configured.count()) {
        (None, _) => "any accounts in them".into(),
        (Some(only), 0) => format!("account {:?}, which is in them", only.key),
        (Some(first), more) => {
            format!("account {:?} and {more} more, which are in them", first.key)
        }
    };
    format!("the copy lacks the config file and the environment, and so {accounts}; save those too")
}

fn progress(phase: &'static str) -> impl FnMut(u64, u64) {
    let mut bar = Progress::new(phase);
    move |done, total| bar.show(done as f64 / total as f64, format_args!("of {}", ByteSize(total)))
}

fn print(report: &Report, out: &mut impl Write) -> std::io::Result<()> {
    let Report { format, files, bytes, contents, .. } = report;
    let plural = if *files == 1 { "" } else { "s" };
    writeln!(out, "format {format}: {files} file{plural}, {}", ByteSize(*bytes))?;
    for queue in &contents.queues {
        let kind = if queue.kind == QueueKind::Group { "group" } else { "session" };
        // `Debug` quotes and escapes the names, which clients chose.
        writeln!(
            out,
            "{kind} {:?} on {:?}: {} waiting, {} to retry, {} dead, {}",
            queue.name,
            queue.filters,
            queue.backlog,
            queue.retrying,
            queue.dead_letters,
            ByteSize(queue.bytes)
        )?;
    }
    writeln!(out, "{} scheduled, {} retained", contents.scheduled, contents.retained)?;
    if report.readings > 0 {
        let Report { series, readings, history_bytes, .. } = report;
        writeln!(
            out,
            "history: {readings} readings in {series} series, {}",
            ByteSize(*history_bytes)
        )?;
    }
    if let Some(unfinished) = &report.unfinished {
        writeln!(out, "note: {unfinished}; a crash or a running broker leaves that")?;
    }
    report.set_aside.iter().try_for_each(|name| writeln!(out, "set aside earlier: {name}"))?;
    report.damage.iter().try_for_each(|damage| writeln!(out, "DAMAGED: {damage}"))?;
    if report.damage.is_empty() { writeln!(out, "no damage") } else { Ok(()) }
}
