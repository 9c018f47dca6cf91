//! Settings that work, but are unsafe or are probably not what was meant.

use std::os::unix::fs::MetadataExt;

use super::{Config, StoredAccounts};
use crate::access::{Account, Rules, Secret};
use crate::engine::Quoted;

impl Config {
    /// Warns of secrets that others could guess or read, or that were meant as hashes.
    pub(crate) fn warnings(&self, stored: Option<&StoredAccounts>) -> Vec<String> {
        let (rules, mut warnings) = (self.rules(stored), Vec::new());
        if let Some(accounts) = accounts_where(&rules, Secret::is_guessable) {
            warnings.push(format!(
                "the secret of {accounts} is guessable, and a recorded UDP handshake lets it be \
                 attacked offline; use {} random characters or more, or motemq account rotate",
                Secret::SAFE_LEN
            ));
        }
        if let Some(accounts) = accounts_where(&rules, Secret::looks_like_hash) {
            warnings.push(format!(
                "the secret of {accounts} looks like a password hash, but clients must send that \
                 very text; write password_hash in place of secret"
            ));
        }
        if self.admin.password.as_ref().is_some_and(Secret::looks_like_hash) {
            let warning = "admin.password looks like a password hash, but a login must give that \
                           very text; set the password itself";
            warnings.push(warning.into());
        }
        let has_stored = stored.is_some_and(|stored| stored.values().any(Account::has_password));
        let accounts_file = has_stored.then(|| self.accounts_file());
        for path in self.files_with_secrets().chain(accounts_file.as_deref()) {
            if path.metadata().is_ok_and(|file| file.mode() & 0o044 != 0) {
                let path = path.display();
                warnings
                    .push(format!("{path} holds secrets that other users can read; chmod 600 it"));
            }
        }
        warnings
    }

    pub(super) fn has_secrets(&self) -> bool {
        self.access.accounts.values().any(Account::has_password)
            || self.admin.password.is_some()
            || self.cluster.password.is_some()
            || self.uplinks.iter().any(|uplink| uplink.has_password())
    }
}

/// Names the first account whose secret passes `test`, and counts the others.
fn accounts_where(rules: &Rules, test: fn(&Secret) -> bool) -> Option<String> {
    let mut keys = rules.accounts.keys().filter(|key| rules.secret(key).is_some_and(test));
    let first = Quoted(keys.next()?);
    Some(match keys.count() {
        0 => format!("account {first}"),
        count => format!("account {first} (and of {count} more)"),
    })
}
