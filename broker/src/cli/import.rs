//! `motemq import`: moving over from another broker.

use std::io::Write;
use std::path::PathBuf;

use motemq::import::Mosquitto;

use super::Outcome;
use super::progress::Progress;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a config file and a data folder from Mosquitto's files, which are only read
    Mosquitto {
        /// Mosquitto's config file, such as /etc/mosquitto/mosquitto.conf
        conf: PathBuf,
        /// The config file to write, which must not exist
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The data folder to fill, which must be missing or empty
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
        /// Look for CONF's absolute paths below this folder, as for a container's volumes
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
        /// Read everything and print the report, but write nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(Command::Mosquitto { conf, config, data_dir, root, dry_run }: Command) -> Outcome {
    let import = Mosquitto::new(conf, &config, &data_dir).dry_run(dry_run);
    let mut bar = Progress::new("importing");
    let report =
        root.into_iter().fold(import, Mosquitto::root).run(move |done| bar.show(done, ""))?;
    let (mut out, config, data_dir) =
        (std::io::stdout().lock(), config.display(), data_dir.display());
    match dry_run {
        true => writeln!(out, "{report}This was a dry run, so nothing was written."),
        false => writeln!(
            out,
            "{report}Wrote {config} and {data_dir}. Start with motemq serve --config {config}"
        ),
    }?;
    Ok(())
}
