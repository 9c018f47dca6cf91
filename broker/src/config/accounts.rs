//! The settings of accounts: `account.KEY.secret`, and so on.

use super::settings::ACCOUNT_SETTINGS;
use super::unknown;
use super::value::Value;
use crate::access::{Account, Rules, Secret, check_key};
use crate::engine::{Grant, Quoted};

pub const SECTION: &str = "account";
/// FolkMQ names an account's secret with this prefix, followed by the key.
const FOLKMQ_PREFIX: &str = "folkmq.access.";
const ENV_PREFIX: &str = "MOTEMQ_ACCOUNT_";
/// The longest secret, chosen to fit a microcontroller's hello.
const MAX_SECRET: usize = 128;

/// The account's key and its setting, if that is what `name` is.
pub fn split(name: &str) -> Option<(&str, &str)> {
    match name.strip_prefix(FOLKMQ_PREFIX) {
        Some(key) => Some((key, "secret")),
        None => name.strip_prefix(SECTION)?.strip_prefix('.')?.rsplit_once('.'),
    }
}

/// The setting that an environment variable stands for, if it is an account's secret.
pub fn key_of_variable(name: &str) -> Option<String> {
    let key = name.strip_prefix(FOLKMQ_PREFIX).or_else(|| name.strip_prefix(ENV_PREFIX))?;
    Some(format!("{SECTION}.{key}.secret"))
}

/// The account with this key, which is made if need be.
pub fn entry<'a>(rules: &'a mut Rules, key: &str) -> Result<&'a mut Account, String> {
    check_key(key)?;
    Ok(rules.accounts.entry(key.into()).or_default())
}

pub fn set(rules: &mut Rules, key: &str, name: &str, value: &Value) -> Result<(), String> {
    let Some(setting) = ACCOUNT_SETTINGS.iter().find(|setting| setting.key == name) else {
        let known = ACCOUNT_SETTINGS.iter().map(|setting| setting.key.to_owned());
        return Err(unknown("setting of an account", name, known));
    };
    (setting.apply)(entry(rules, key)?, value)
        .map_err(|why| format!("bad {name} of account {}: {why}", Quoted(key)))
}

pub fn rule(value: &Value) -> Result<String, String> {
    let rule = value.text()?;
    Grant::check_rule(rule).map(|()| rule.into())
}

/// No error repeats the value.
pub fn secret(value: &Value) -> Result<Secret, String> {
    let text = value.text()?;
    if !matches!(value, Value::Text(whole) if whole == text) || text.contains(char::is_control) {
        return Err("it has a space at one end, or a line break or tab; remove that".into());
    }
    if text.len() > MAX_SECRET && Secret::new(text).looks_like_hash() {
        return Err("it looks like a password hash; give an account's as password_hash".into());
    }
    if text.len() > MAX_SECRET {
        return Err(format!("it has {} bytes; use at most {MAX_SECRET}", text.len()));
    }
    Ok(Secret::new(text))
}

#[cfg(feature = "hashes")]
pub fn password_hash(value: &Value) -> Result<Option<crate::access::PasswordHash>, String> {
    let hint = "make one with mosquitto_passwd -H sha512-pbkdf2, or give the password as secret";
    let hash = crate::access::PasswordHash::parse(value.text()?);
    hash.map(Some).map_err(|why| format!("{why}; {hint}"))
}

#[cfg(not(feature = "hashes"))]
pub fn password_hash(_: &Value) -> Result<Option<()>, String> {
    Err("password hashes were compiled out; build with the feature hashes, or use secret".into())
}
