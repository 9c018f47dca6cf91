//! Where the rules of access came from, so that they can be read again while the broker runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::value::Value;
use super::{Config, accounts, accounts_file, file, invalid};
use crate::access::{Account, Rules, Secret};
use crate::error::Error;

/// The accounts in the data folder.
pub type StoredAccounts = BTreeMap<String, Account>;

#[derive(Clone, Debug)]
pub(super) enum Source {
    File {
        path: PathBuf,
        has_secrets: bool,
    },
    /// A key and its value, which may be a secret.
    Value(String, Secret),
}

impl Config {
    /// The rules of access, given the stored accounts if the data folder has a file for them.
    pub(crate) fn rules(&self, stored: Option<&StoredAccounts>) -> Rules {
        let mut rules = self.access.clone();
        for (key, account) in stored.into_iter().flatten() {
            rules.accounts.entry(key.clone()).or_default().merge_from(account);
        }
        rules.has_had_accounts = stored.is_some() || !rules.accounts.is_empty();
        rules.limits.per_account.bytes.get_or_insert(self.policy.disk_quota / 4 * 3);
        #[cfg(feature = "mqttsn")]
        {
            rules.mqttsn.has_listener =
                self.listeners().iter().any(|it| it.scheme == super::Scheme::MqttSn);
        }
        rules
    }

    pub(crate) fn accounts_file(&self) -> PathBuf {
        self.data_dir.join(accounts_file::NAME)
    }

    pub(crate) fn read_stored(&self) -> Result<Option<StoredAccounts>, Error> {
        use io::ErrorKind::{NotADirectory, NotFound};

        let path = self.accounts_file();
        match path.symlink_metadata() {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            _ => self.parse_stored(&file::read(&path).map_err(invalid)?).map(Some),
        }
    }

    pub(crate) fn parse_stored(&self, text: &str) -> Result<StoredAccounts, Error> {
        file::accounts(&self.accounts_file(), text).map_err(invalid)
    }

    /// Checks a list that is meant for an account's table.
    pub(crate) fn check_rule(key: &str, name: &str, items: &[String]) -> Result<(), Error> {
        let list = Value::List(items.iter().cloned().map(Value::Text).collect());
        accounts::set(&mut Rules::default(), key, name, &list).map_err(invalid)
    }

    /// Checks a secret that is meant for an account's table.
    pub(crate) fn check_secret(text: &str) -> Result<Secret, Error> {
        let secret = accounts::secret(&Value::Text(text.into()));
        secret.map_err(|why| invalid(format_args!("bad secret: {why}")))
    }

    /// The config files, unless one cannot be read twice, as a pipe cannot.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().filter(|_| !self.piped).filter_map(|source| match source {
            Source::File { path, .. } => Some(&**path),
            Source::Value(..) => None,
        })
    }

    pub(super) fn files_with_secrets(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().filter_map(|source| match source {
            Source::File { path, has_secrets: true } => Some(&**path),
            _ => None,
        })
    }

    /// Reads the rules of access again. All other settings stay, and so does everything on an error.
    ///
    /// It returns the keys of the other settings that differ from those in force.
    pub(crate) fn reread(&mut self) -> Result<BTreeSet<&'static str>, Error> {
        if self.piped {
            return Ok(BTreeSet::new());
        }
        let fresh =
            self.sources.iter().try_fold(Self::default(), |config, source| match source {
                Source::File { path, .. } => config.with_file(path),
                Source::Value(key, value) => config.with(key, value.expose()),
            })?;
        (self.access, self.sources) = (fresh.access, fresh.sources);
        let keys = self.fixed.keys().chain(fresh.fixed.keys()).copied();
        Ok(keys.filter(|key| self.fixed.get(key) != fresh.fixed.get(key)).collect())
    }
}
