//! `motemq data`: checking and backing up a data folder.

use std::io::Write;
use std::path::PathBuf;

use bytesize::ByteSize;
use motemq::QueueKind;
use motemq::data::{self, Report};

use super::Outcome;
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
            let bytes =
                data::backup(config_flags.config()?.data_dir(), &destination, progress("copying"))?;
            writeln!(std::io::stdout(), "copied {} to {}", ByteSize(bytes), destination.display())?;
        }
    }
    Ok(())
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
    if let Some(unfinished) = &report.unfinished {
        writeln!(out, "note: {unfinished}; a crash or a running broker leaves that")?;
    }
    report.set_aside.iter().try_for_each(|name| writeln!(out, "set aside earlier: {name}"))?;
    report.damage.iter().try_for_each(|damage| writeln!(out, "DAMAGED: {damage}"))?;
    if report.damage.is_empty() { writeln!(out, "no damage") } else { Ok(()) }
}
