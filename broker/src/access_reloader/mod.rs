//! Reloads the accounts and access rules when their files change, so that no restart is needed.

mod watch;

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::access::Rules;
use crate::config::{Config, StoredAccounts};
use crate::error::Error;
use crate::hub::Hub;
use watch::Watch;

/// How long a config file must stay unchanged before it is read. Reading a half-written file would
/// disconnect the accounts in its other half.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// Holds the last valid contents of the config files and of the accounts file. They are kept apart,
/// so that a mistake in one does not delay an account's removal from the other.
pub struct AccessReloader {
    config: RefCell<Config>,
    stored: RefCell<Option<StoredAccounts>>,
    warned: RefCell<Vec<String>>,
    /// Is notified whenever other rules have come into force.
    pub changed: Notify,
}

/// Enough of a file's metadata to tell that it has changed.
type FileVersion = Option<[u64; 4]>;

impl AccessReloader {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let stored = config.read_stored()?.into();
        Ok(Self {
            config: config.clone().into(),
            stored,
            warned: RefCell::default(),
            changed: Notify::new(),
        })
    }

    /// The settings, with the accounts that the config files have now.
    #[cfg(feature = "api")]
    pub fn config(&self) -> Config {
        self.config.borrow().clone()
    }

    pub fn rules(&self) -> Rules {
        self.config.borrow().rules(self.stored.borrow().as_ref())
    }

    pub fn warnings(&self) -> Vec<String> {
        self.config.borrow().warnings(self.stored.borrow().as_ref())
    }

    pub async fn run(self: Rc<Self>, hub: Rc<Hub>) {
        self.warn();
        let mut watch = Watch::new(&self.paths());
        // The files may have changed before the watch began, so the first pass reads them again.
        let (mut seen_stored, mut seen_files) = (None, Vec::new());
        loop {
            let stored = file_version(&self.config.borrow().accounts_file());
            if seen_stored.replace(stored) != Some(stored) {
                self.reload_stored(&hub);
            }
            let files = self.file_versions();
            if files == seen_files {
                watch.changed().await;
                continue;
            }
            tokio::time::sleep(DEBOUNCE).await;
            if files == self.file_versions() {
                seen_files = files;
                self.reread_config().unwrap_or_else(log_error);
                self.apply(&hub);
            }
        }
    }

    /// Puts the accounts file into force.
    pub fn reload_stored(&self, hub: &Hub) {
        self.config
            .borrow()
            .read_stored()
            .map_or_else(log_error, |stored| *self.stored.borrow_mut() = stored);
        self.apply(hub);
    }

    fn paths(&self) -> Vec<PathBuf> {
        let config = self.config.borrow();
        config.files().map(Path::to_owned).chain([config.accounts_file()]).collect()
    }

    fn file_versions(&self) -> Vec<FileVersion> {
        self.config.borrow().files().map(file_version).collect()
    }

    fn apply(&self, hub: &Hub) {
        self.warn();
        let mut rules = self.rules();
        // Removing the last account must not open the broker to anonymous clients, such as the
        // device that had that account.
        rules.has_had_accounts |= hub.access.rules().has_had_accounts;
        if rules == *hub.access.rules() {
            return;
        }
        let earlier = hub.access.replace(rules);
        let rules = hub.access.rules();
        let log_in_again = |key: Option<&str>| rules.must_log_in_again(&earlier, key);
        hub.turn(|core| core.engine.set_grants(&rules.grants(), log_in_again));
        self.changed.notify_one();
        tracing::info!("access is now: {rules}");
    }

    /// Logs the warnings that are new.
    fn warn(&self) {
        let warnings = self.warnings();
        for warning in warnings.iter().filter(|warning| !self.warned.borrow().contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.warned.replace(warnings);
    }

    fn reread_config(&self) -> Result<(), Error> {
        let changed = Vec::from_iter(self.config.borrow_mut().reread()?);
        if !changed.is_empty() {
            tracing::warn!("a change to {} needs a restart to take effect", changed.join(", "));
        }
        Ok(())
    }
}

fn log_error(error: Error) {
    tracing::error!("{error}; until then, its last valid contents stay in use");
}

fn file_version(path: &Path) -> FileVersion {
    let file = path.metadata().ok()?;
    Some([file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64])
}
