//! Makes a config file and a data folder from a Mosquitto installation.
//!
//! `docs/guides/from-mosquitto.md` says what is carried over. Where MoteMQ cannot express a rule,
//! the result admits less than Mosquitto did, and the [`Report`] says so.

// `conf` reads the config files. `listeners`, `access`, `bridges` and `limits` each take the lines
// that they know, and `advice` explains those that are left.
mod access;
mod acl;
mod advice;
mod bridges;
mod conf;
mod database;
mod destination;
mod limits;
mod listeners;
mod passwords;
mod report;
mod settings_text;
mod source;

use std::path::{Path, PathBuf};

pub use report::Report;

use crate::config::Config;
use crate::error::{Error, ErrorKind};
use access::Access;
use conf::Conf;
use database::{Database, Totals};
use destination::Destination;
use settings_text::SettingsText;
use source::Source;

/// An import from Mosquitto 1.6 or later.
///
/// ```no_run
/// use motemq::import::Mosquitto;
///
/// let import = Mosquitto::new("/etc/mosquitto/mosquitto.conf", "motemq.toml", "motemq-data");
/// println!("{}", import.run(|_| {})?);
/// # Ok::<(), motemq::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mosquitto {
    conf: PathBuf,
    config_file: PathBuf,
    data_dir: PathBuf,
    root: Option<PathBuf>,
    dry_run: bool,
}

impl Mosquitto {
    /// Reads `conf` and the files that it names. `config_file` must not exist, and `data_dir` must
    /// be missing or empty.
    pub fn new(
        conf: impl Into<PathBuf>,
        config_file: impl Into<PathBuf>,
        data_dir: impl Into<PathBuf>,
    ) -> Self {
        let (conf, config_file, data_dir) = (conf.into(), config_file.into(), data_dir.into());
        Self { conf, config_file, data_dir, root: None, dry_run: false }
    }

    /// Looks for the absolute paths in `conf` below this folder, as for a container's volumes.
    pub fn root(self, folder: impl Into<PathBuf>) -> Self {
        Self { root: Some(folder.into()), ..self }
    }

    /// Whether to read everything and write nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Does the import. If it fails, it has made nothing.
    ///
    /// `progress` is told how much of the stored messages is done, from 0 to 1.
    pub fn run(&self, mut progress: impl FnMut(f64)) -> Result<Report, Error> {
        let mut destination = Destination::new(&self.config_file, &self.data_dir)?;
        let source = Source::new(&self.conf, self.root.as_deref());
        let conf = Conf::read(&self.conf, &source)?;
        let (mut settings, mut report) = (SettingsText::default(), Report::default());
        settings.set("data_dir", source::text_of(destination.data_dir())?);

        let listeners = listeners::carry(&conf, &source, &mut settings, &mut report)?;
        let mut database = Database::open(&conf, &source, &mut report)?;
        let sessions = database.as_ref().map_or(&[][..], Database::sessions);
        let users = Vec::from_iter(sessions.iter().filter_map(|it| it.user.as_deref()));
        let access = Access::carry(&conf, &listeners, &users, &mut settings, &mut report)?;
        let bridges = bridges::carry(&conf, &source, sessions, &mut settings, &mut report)?;

        let folder = if self.dry_run { None } else { Some(destination.stage()?) };
        let totals = match database.take() {
            Some(it) => it.carry(folder, &access, &bridges, &mut progress, &mut report)?,
            None => Totals::default(),
        };
        limits::carry(&conf, &totals, &mut settings, &mut report)?;
        advice::explain_the_rest(&conf, &mut report);

        let settings = settings.to_string();
        check(&self.config_file, &settings, access.accounts_text(), &mut report)?;
        if !self.dry_run {
            destination.commit(&settings, access.accounts_text())?;
        }
        Ok(report)
    }
}

/// Reads the result as a broker would. A problem with a file that it names is only reported, since
/// that can be fixed afterwards.
fn check(
    path: &Path,
    settings: &str,
    accounts: Option<&str>,
    report: &mut Report,
) -> Result<(), Error> {
    let config = Config::from_text(path, settings)?;
    accounts.map(|text| config.parse_stored(text)).transpose()?;
    if let Err(error) = config.check().and_then(|()| crate::tls::Certificates::check(&config)) {
        report.note(format_args!("The broker will not start until this is fixed: {error}."));
    }
    Ok(())
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, why)
}
