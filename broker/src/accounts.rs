//! Making, listing, changing and removing accounts, whether or not a broker is running.
//!
//! Accounts are kept in the data folder. A running broker reloads them when they change.

use std::io;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::access::{Account, Secret, check_key};
use crate::config::{AccountsFile, Config, StoredAccounts};
use crate::engine::Quoted;
use crate::error::{Error, ErrorKind};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The settings of an account that are lists of rules.
pub(crate) const RULES: [&str; 5] =
    ["publish", "subscribe", "deny_publish", "deny_subscribe", "groups"];

/// An account as [`list`] shows it, which is without its secret.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Its access key.
    pub key: String,
    /// Whether [`add`] made it. If not, it comes from the settings.
    pub stored: bool,
    /// Whether the settings have anything of it, which a copy of the data folder then lacks.
    pub configured: bool,
    /// The rules that it has, each after the name of its setting. With none, it may do everything.
    pub rules: Vec<(&'static str, Vec<String>)>,
}

/// Makes an account with a strong secret, and returns a URL that logs in with it.
///
/// `rules` are lists from an account's settings, like `("publish", &["sensors/{key}/#".into()])`.
pub fn add(config: &Config, key: &str, rules: &[(&str, &[String])]) -> Result<String, Error> {
    add_with_secret(config, key, generate()?.expose(), rules)
}

/// As [`add`], with a secret that the caller has chosen.
pub fn add_with_secret(
    config: &Config,
    key: &str,
    secret: &str,
    rules: &[(&str, &[String])],
) -> Result<String, Error> {
    check_key(key).map_err(invalid)?;
    let secret = Config::check_secret(secret)?;
    rules.iter().try_for_each(|(name, items)| Config::check_rule(key, name, items))?;
    let mut file =
        AccountsFile::open(config.data_dir()).map_err(|error| unwritable(config, &error))?;
    let has_password = config.access.accounts.get(key).is_some_and(Account::has_password);
    if has_password || config.parse_stored(file.text())?.contains_key(key) {
        let hint = "choose another key, or give it a new secret with motemq account rotate";
        return Err(invalid(format_args!("account {} exists already; {hint}", Quoted(key))));
    }
    file.add(key, &secret, rules);
    config.parse_stored(file.text())?;
    file.save().map_err(|error| unwritable(config, &error))?;
    Ok(url(config, key, &secret))
}

/// Gives a stored account a new secret, and returns a URL that logs in with it.
///
/// The secret is a strong one unless `secret` is given. The account keeps its rules and its
/// sessions, and a running broker closes its connections.
pub fn rotate(config: &Config, key: &str, secret: Option<&str>) -> Result<String, Error> {
    let secret = secret.map_or_else(generate, Config::check_secret)?;
    edit(config, key, "change", |file, expected| {
        file.set_secret(key, &secret);
        expected.entry(key.into()).and_modify(|account| {
            let grant = std::mem::take(&mut account.grant);
            *account = Account::default();
            (account.secret, account.grant) = (Some(secret.clone()), grant);
        });
    })?;
    Ok(url(config, key, &secret))
}

/// Replaces a stored account's rules. A running broker closes the connections that lose a right.
#[cfg(feature = "api")]
pub(crate) fn set_rules(
    config: &Config,
    key: &str,
    rules: &[(&str, &[String])],
) -> Result<(), Error> {
    rules.iter().try_for_each(|(name, items)| Config::check_rule(key, name, items))?;
    if config.access.accounts.get(key).is_some_and(|account| !account.grant.is_unrestricted()) {
        let key = Quoted(key);
        return Err(invalid(format_args!(
            "account {key} has rules in the config file; change them there"
        )));
    }
    edit(config, key, "change", |file, expected| {
        file.set_rules(key, &RULES, rules);
        let [publish, subscribe, deny_publish, deny_subscribe, groups] =
            RULES.map(|name| rules.iter().find(|it| it.0 == name).map(|it| it.1.to_vec()));
        expected.entry(key.into()).and_modify(|Account { grant, .. }| {
            (grant.publish, grant.subscribe, grant.groups) = (publish, subscribe, groups);
            grant.deny_publish = deny_publish.unwrap_or_default();
            grant.deny_subscribe = deny_subscribe.unwrap_or_default();
        });
    })
}

/// Every account, from the settings too, in the order of their keys.
pub fn list(config: &Config) -> Result<Vec<Summary>, Error> {
    let stored = config.read_stored()?;
    let accounts = config.rules(stored.as_ref()).accounts.into_iter();
    let summaries = accounts.map(|(key, account)| {
        let (grant, given) = (account.grant, |list: Vec<_>| (!list.is_empty()).then_some(list));
        let lists = [
            grant.publish,
            grant.subscribe,
            given(grant.deny_publish),
            given(grant.deny_subscribe),
            grant.groups,
        ];
        let rules =
            RULES.into_iter().zip(lists).filter_map(|(name, list)| Some((name, list?))).collect();
        let configured = config.access.accounts.contains_key(&key);
        let stored = stored.iter().any(|stored| stored.contains_key(&key));
        Summary { key, stored, configured, rules }
    });
    Ok(summaries.collect())
}

/// Removes an account that [`add`] made. A running broker closes its connections.
pub fn remove(config: &Config, key: &str) -> Result<(), Error> {
    edit(config, key, "remove", |file, expected| {
        expected.remove(key);
        file.remove(key);
    })
}

/// Edits a stored account. `change` alters both the file's text and the accounts that it should
/// then hold, and nothing is saved unless the two agree.
fn edit(
    config: &Config,
    key: &str,
    verb: &str,
    change: impl FnOnce(&mut AccountsFile, &mut StoredAccounts),
) -> Result<(), Error> {
    let (quoted, configured) = (Quoted(key), config.access.accounts.get(key));
    if configured.is_some_and(Account::has_password) {
        return Err(invalid(format_args!(
            "account {quoted} has its secret in the config file or the environment; {verb} it there"
        )));
    }
    if !config.read_stored()?.is_some_and(|stored| stored.contains_key(key)) {
        return Err(invalid(match configured {
            Some(_) => format!("account {quoted} is in the config file; {verb} it there"),
            None => format!(
                "there is no account {quoted} in {}; see motemq account list, and check --data-dir",
                config.data_dir().display()
            ),
        }));
    }
    let mut file =
        AccountsFile::open(config.data_dir()).map_err(|error| unwritable(config, &error))?;
    let mut expected = config.parse_stored(file.text())?;
    change(&mut file, &mut expected);
    if config.parse_stored(file.text()).ok() != Some(expected) {
        return Err(invalid(format_args!(
            "account {quoted} does not stand in a table of its own in {}; {verb} it with an editor",
            config.accounts_file().display()
        )));
    }
    file.save().map_err(|error| unwritable(config, &error))
}

fn generate() -> Result<Secret, Error> {
    Secret::generate().map_err(|error| Error::new(ErrorKind::System, error))
}

fn url(config: &Config, key: &str, secret: &Secret) -> String {
    let [key, secret] = [key, secret.expose()].map(|text| utf8_percent_encode(text, ESCAPED));
    format!("{}?ak={key}&sk={secret}", config.url())
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, why)
}

fn unwritable(config: &Config, error: &io::Error) -> Error {
    let path = config.accounts_file();
    let hint = "run this as the broker's user, or name its folder with --data-dir";
    Error::new(ErrorKind::Data, format_args!("cannot change {}: {error}; {hint}", path.display()))
}
