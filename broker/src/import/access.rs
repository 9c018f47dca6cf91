//! Who may connect and what they may do: accounts, and the rules for anonymous clients.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use super::acl::Acl;
use super::conf::Conf;
use super::listeners::Listener;
use super::report::count;
use super::settings_text::line;
use super::{Report, SettingsText, passwords};
use crate::access::check_key;
use crate::engine::{Grant, Name, Quoted};
use crate::error::Error;

pub struct Access {
    /// Each account's key, with its password hash if it has one.
    accounts: BTreeMap<String, Option<String>>,
    accounts_text: String,
    /// Whether any listener took clients with no user name, and whether any took unchecked names.
    had_anonymous: bool,
    had_unchecked_names: bool,
}

impl Access {
    /// `session_users` are the user names of the stored sessions.
    pub fn carry(
        conf: &Conf,
        listeners: &[Listener<'_>],
        session_users: &[&str],
        settings: &mut SettingsText,
        report: &mut Report,
    ) -> Result<Self, Error> {
        let Listener { password_file, acl_file, .. } = &listeners[0];
        let name_is_id =
            listeners.iter().try_fold(false, |any, it| Ok(any | it.uses_name_as_id()?));
        let acl = match acl_file {
            Some(path) => Some(Acl::read(path, name_is_id?, report)?),
            None => None,
        };
        let accounts = password_file.as_ref().map(|path| passwords::read(path, report));
        let mut accounts = accounts.transpose()?.unwrap_or_default();
        // With no ACL, it makes no difference which user a certificate names.
        let takes_anyone = |it: &Listener<'_>| match it.logs_in_by_certificate() {
            true => acl.is_none(),
            false => it.allows_anonymous,
        };
        let is_open = listeners.iter().all(takes_anyone);
        if !is_open && listeners.iter().any(Listener::logs_in_by_certificate) {
            let users = acl.iter().flat_map(Acl::users).chain(session_users.iter().copied());
            for user in users.filter(|user| check_key(user).is_ok()) {
                accounts.entry(user.into()).or_default();
            }
            report.note(
                "A certificate logs in only if an account has its common name. Users in the ACL \
                 file or with a session have one; add any others with motemq account add.",
            );
        }
        for user in acl.iter().flat_map(Acl::users).filter(|user| !accounts.contains_key(*user)) {
            let advice = "no password or certificate proves that name; make an account for it";
            report.leave_out(format_args!("the rules of user {}", Quoted(user)), advice);
        }

        let has_plugin = leave_out_plugins(conf, report);
        let grant = |user: Option<&str>, report: &mut Report| match &acl {
            _ if has_plugin => Grant { publish: Some(Vec::new()), ..Grant::default() },
            Some(acl) => acl.grant(user, report),
            None => Grant::default(),
        };
        let mut accounts_text = String::new();
        for (key, hash) in &accounts {
            let _ = writeln!(accounts_text, "\n[account.{}]", Value::from(&**key));
            accounts_text.extend(hash.as_deref().map(|hash| line("password_hash", hash)));
            for (name, list) in lists(grant(Some(key), report)) {
                accounts_text += &line(name.trim_start_matches("anonymous."), list);
            }
        }
        // These are set even if nobody is anonymous, in case that is allowed later.
        lists(grant(None, report)).for_each(|(key, list)| settings.set(key, list));
        settings.set("access.forbidden", "drop");

        let open_listeners = || listeners.iter().filter(|it| takes_anyone(it));
        let is_unchecked =
            |it: &Listener<'_>| it.password_file.is_none() || it.logs_in_by_certificate();
        let access = Self {
            had_anonymous: open_listeners().next().is_some(),
            had_unchecked_names: open_listeners().any(is_unchecked),
            accounts,
            accounts_text,
        };
        acl.iter().for_each(|acl| acl.report_narrowed(access.had_unchecked_names, report));
        access.write_anonymous(conf, listeners, is_open && !has_plugin, settings, report);
        if !access.accounts.is_empty() {
            let hashes = access.accounts.values().flatten().count();
            let accounts = count(access.accounts.len(), "account");
            report.carry(format_args!("{accounts}, {hashes} with a password"));
        }
        if let Some(acl) = acl.as_ref().filter(|_| !has_plugin) {
            report.carry(count(acl.len(), "ACL rule"));
            // No `user` line has an empty name, so these are the patterns alone.
            let patterns = lists(acl.grant(Some(""), report)).map(|(name, list)| {
                format!("{} = {list:?}", name.trim_start_matches("anonymous."))
            });
            report.note(format_args!(
                "An account that you add has every right, unless you give it rules. Mosquitto gave \
                 a new user only these: {}.",
                Vec::from_iter(patterns).join(", ")
            ));
            if listeners.iter().any(|it| it.acl_file.is_none()) {
                report
                    .note("The ACL now applies to every listener, including those that had none.");
            }
        }
        Ok(access)
    }

    /// The contents of the data folder's accounts file, if there is to be one.
    pub fn accounts_text(&self) -> Option<&str> {
        (!self.accounts.is_empty()).then(|| self.accounts_text.trim_start())
    }

    /// What a client's session is called in MoteMQ, or why it cannot have one.
    pub fn session_name(&self, client: &str, user: Option<&str>) -> Result<Name, &'static str> {
        let name =
            Name::client(client).map_err(|_| "the client id is too long or is not plain text")?;
        match user {
            Some(user) if self.accounts.contains_key(user) => {
                Ok(name.within(Some(&Name::stored(user))))
            }
            Some(_) if self.had_unchecked_names => Ok(name),
            Some(_) => Err("its user has no account"),
            None if self.had_anonymous => Ok(name),
            None => Err("no user is recorded; let its client connect to Mosquitto 2 once"),
        }
    }

    fn write_anonymous(
        &self,
        conf: &Conf,
        listeners: &[Listener<'_>],
        mut is_open: bool,
        settings: &mut SettingsText,
        report: &mut Report,
    ) {
        if let Some(line) = conf.global.take("clientid_prefixes") {
            report.leave_out(line, "a client id proves nothing; give those clients an account");
            is_open = false;
        }
        settings.set("access.anonymous", if is_open { "everyone" } else { "nobody" });
        if self.had_unchecked_names {
            settings.set("access.unknown_users", "anonymous");
        }
        if is_open {
            report.carry("anonymous access, for everyone who can reach a listener");
        } else if listeners.iter().any(|it| it.allows_anonymous && !it.logs_in_by_certificate()) {
            report.leave_out(
                "anonymous access",
                "it would reach further than it did, since one rule covers all listeners; give \
                 those clients an account, or set access.anonymous = \"local\" and say who that \
                 is in access.local_networks",
            );
        } else if self.accounts.is_empty() {
            report.note(
                "Nobody can connect yet. If this was Mosquitto 1, which admitted anonymous clients \
                 by default, add allow_anonymous true and import again. Or use motemq account add.",
            );
        }
    }
}

/// Returns whether there is a plugin. It may have denied anything, so then nothing is allowed.
fn leave_out_plugins(conf: &Conf, report: &mut Report) -> bool {
    let plugins = conf.global.take_all("plugin auth_plugin global_plugin plugin_load plugin_use");
    let advice = "there are no plugins, and what this one denied is unknown, so nobody has any \
                  rights; write its users and rules as accounts, or remove it and import again";
    plugins.iter().for_each(|line| report.leave_out(line, advice));
    !plugins.is_empty()
}

/// The lists that a grant has, each with its key for anonymous clients.
fn lists(grant: Grant) -> impl Iterator<Item = (&'static str, Vec<String>)> {
    let given = |list: Vec<String>| (!list.is_empty()).then_some(list);
    let lists = [
        ("anonymous.publish", grant.publish),
        ("anonymous.subscribe", grant.subscribe),
        ("anonymous.deny_publish", given(grant.deny_publish)),
        ("anonymous.deny_subscribe", given(grant.deny_subscribe)),
    ];
    lists.into_iter().filter_map(|(key, list)| Some((key, list?)))
}
