//! Accounts: the routes for what `motemq account` does. Each change is in force when it is answered.

use hyper::StatusCode;
use motemq_wire::Code;
use serde_json::Value;

use super::call::Call;
use super::page::Page;
use super::reply::{self, Answer, ApiError, json, merge, object};
use crate::access::Secret;
use crate::accounts::{self, RULES, Summary};
use crate::config::Config;
use crate::engine::{Quoted, Refusal};
use crate::error::{Error, ErrorKind};

type Rules = Vec<(&'static str, Vec<String>)>;

pub async fn list(call: Call) -> Answer {
    let mut page = Page::<String, Summary>::new(&call)?;
    for account in with_files(&call, accounts::list).await? {
        if call.matches_search([&*account.key]) {
            page.offer(&account.key.clone(), || account);
        }
    }
    let (accounts, paging) = page.finish();
    let describe = |Summary { key, stored, configured, rules }| {
        let rules = Value::from_iter(rules);
        merge(rules, object! { "key": key, "stored": stored, "configured": configured })
    };
    json(merge(paging, object! { "items": Value::from_iter(accounts.into_values().map(describe)) }))
}

pub async fn add(mut call: Call) -> Answer {
    call.read_json(&[&["key"], &RULES[..]].concat()).await?;
    let (key, rules, secret) = (call.required("key")?.to_owned(), rules(&call)?, generate()?);
    if ["admin", ".", ".."].contains(&&*key) {
        let why = format_args!(
            "the console could not serve an account {}; choose another key",
            Quoted(&key)
        );
        return Err(ApiError::bad("key", why));
    }
    let given = secret.clone();
    let add = move |config: &Config, key: &str| {
        accounts::add_with_secret(config, key, given.expose(), &borrow(&rules))
    };
    let url = change(&call, key, "added", add).await?;
    json(object! { "secret": secret.expose(), "url": url })
}

pub async fn set_rules(mut call: Call) -> Answer {
    call.read_json(&RULES).await?;
    let rules = rules(&call)?;
    let set = move |config: &Config, key: &str| accounts::set_rules(config, key, &borrow(&rules));
    change(&call, existing(&call)?, "set the rules of", set).await?;
    reply::done()
}

pub async fn rotate(call: Call) -> Answer {
    let secret = generate()?;
    let given = secret.clone();
    let rotate =
        move |config: &Config, key: &str| accounts::rotate(config, key, Some(given.expose()));
    let url = change(&call, existing(&call)?, "gave a new secret to", rotate).await?;
    json(object! { "secret": secret.expose(), "url": url })
}

pub async fn remove(call: Call) -> Answer {
    change(&call, existing(&call)?, "removed", accounts::remove).await?;
    reply::done()
}

async fn change<T: Send + 'static>(
    call: &Call,
    key: String,
    verb: &str,
    edit: impl FnOnce(&Config, &str) -> Result<T, Error> + Send + 'static,
) -> Result<T, ApiError> {
    let action = format!("{verb} the account {}", Quoted(&key));
    let result = with_files(call, move |config| edit(config, &key)).await?;
    call.admin.reloader.reload_stored(&call.admin.hub);
    call.log(format_args!("{action}"));
    Ok(result)
}

async fn with_files<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce(&Config) -> Result<T, Error> + Send + 'static,
) -> Result<T, ApiError> {
    let config = call.admin.reloader.config();
    let done = tokio::task::spawn_blocking(move || work(&config)).await;
    done.map_err(|error| Refusal::new(Code::SHUTTING_DOWN, error))?.map_err(|error| {
        match error.kind() {
            ErrorKind::Config => ApiError::new(StatusCode::BAD_REQUEST, "bad-request", error),
            _ => Refusal::new(Code::STORAGE, error).into(),
        }
    })
}

fn existing(call: &Call) -> Result<String, ApiError> {
    let key = call.required("key")?;
    if !call.admin.hub.access.rules().accounts.contains_key(key) {
        let why = format_args!("there is no account {}; list them again", Quoted(key));
        return Err(ApiError::not_found(why).in_field("key"));
    }
    Ok(key.into())
}

fn rules(call: &Call) -> Result<Rules, ApiError> {
    let given = RULES.into_iter().filter_map(|name| Some((name, call.text(name)?)));
    let parse = |(name, text)| match serde_json::from_str(text) {
        Ok(list) => Ok((name, list)),
        Err(_) => Err(ApiError::bad(name, r#"give a list of strings, like ["sensors/#"]"#)),
    };
    given.map(parse).collect()
}

fn borrow(rules: &Rules) -> Vec<(&str, &[String])> {
    rules.iter().map(|(name, list)| (*name, &list[..])).collect()
}

fn generate() -> Result<Secret, Refusal> {
    Secret::generate().map_err(|error| Refusal::new(Code::OVERLOADED, error))
}
