//! What each client may do, and how much of it. Every protocol's requests pass these checks.

use std::rc::Rc;

use motemq_wire::Code;

use super::Connect;
use super::Engine;
use super::model::{ClientId, Filter, Holder, Name, Refusal, Rights, Topic};
use super::state::{Account, Client, Kind, QueueKey};

impl Engine {
    /// Gives a hello its account's own name and epoch, and returns that account and the rights.
    pub(super) fn permit_hello(
        &mut self,
        hello: &mut Connect<'_>,
    ) -> Result<(Rc<Account>, Option<Rc<Rights>>), Refusal> {
        let account = self.accounts.by_key(hello.account.as_deref());
        if !account.exists() {
            return Err(Refusal::new(Code::NOT_ALLOWED, "the account was removed"));
        }
        let rights = account.rights(Holder::Client(hello.name.as_deref()));
        hello.name = hello.name.take().map(|name| name.within(hello.account.as_ref()));
        hello.terms.epoch = account.scope_epoch(hello.terms.epoch);

        let name = hello.name.as_ref();
        let returns = self.by_epoch.contains_key(&hello.terms.epoch)
            || name.is_some_and(|name| self.by_name.contains_key(name));
        let most = account.allowance().connections;
        if let Some(most) = most.filter(|&most| account.connections.get() >= most && !returns) {
            return Err(over(&account, "connections", most.into(), "connections_per_account"));
        }
        // One that comes back to its session gets in regardless: it may be who would drain it.
        let is_new = !name.is_some_and(|name| self.sessions.contains_key(name));
        if is_new && hello.session.is_some_and(|session| session.expiry != Some(0)) {
            permit_queue(&account)?;
        }
        if let Some(will) = &hello.will {
            if rights.as_ref().is_some_and(|rights| !rights.publish.admits(&will.topic)) {
                return Err(forbidden(&account, "leave a will on", &will.topic, "publish"));
            }
            if is_new && will.delay > 0 {
                permit_bytes(&account, will.payload.len() as u64)?;
            }
        }
        Ok((account, rights))
    }

    #[inline]
    pub(super) fn permit_publish(&mut self, id: ClientId, topic: &Topic) -> Result<(), Refusal> {
        let Client { rights, permitted, account, .. } = &mut self.clients[id.slot()];
        let Some(rights) = rights else { return Ok(()) };
        if !permitted.as_ref().is_some_and(|last| last.is(topic)) {
            if !rights.publish.admits(topic) {
                return Err(forbidden(account, "publish to", topic, "publish"));
            }
            *permitted = Some(topic.clone());
        }
        Ok(())
    }

    pub(super) fn permit_subscribe(
        &self,
        id: ClientId,
        filter: &Filter,
        group: Option<&Name>,
    ) -> Result<(), Refusal> {
        let client = &self.clients[id.slot()];
        let account = &client.account;
        match (group, &client.rights) {
            (Some(name), _) => self.permit_group(id, filter, name)?,
            (None, Some(rights)) if !rights.subscribe.admits(filter) => {
                return Err(forbidden(account, "subscribe to", filter, "subscribe"));
            }
            _ => {}
        }
        if group.is_some_and(|name| !self.groups.contains_key(&(filter.clone(), name.clone()))) {
            permit_queue(account)?;
        }
        let own = client.own_queue.map(|key| self.queues[key].filters.len());
        let count = client.queues.len() + own.unwrap_or(1) - 1;
        match account.allowance().subscriptions {
            Some(most) if count >= most as usize && !self.is_subscribed(id, filter, group) => {
                Err(over(account, "subscriptions on one client", most.into(), "subscriptions"))
            }
            _ => Ok(()),
        }
    }

    /// A group's members share its messages, so each must be able to read them all.
    pub(super) fn permit_group(
        &self,
        id: ClientId,
        filter: &Filter,
        name: &Name,
    ) -> Result<(), Refusal> {
        let Client { rights, account, .. } = &self.clients[id.slot()];
        match rights {
            Some(rights) if !rights.subscribe.contains(filter) => {
                Err(forbidden(account, "read all of", filter, "subscribe"))
            }
            Some(rights) if !rights.may_join(name) => {
                Err(forbidden(account, "use the group", name, "groups"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn may_rejoin(&self, id: ClientId, group: QueueKey) -> bool {
        matches!(&self.queues[group].kind, Kind::Group { name, filter }
            if self.permit_group(id, filter, name).is_ok())
    }

    /// Being able to read a group's messages is not enough to destroy them.
    pub(super) fn permit_delete(
        &self,
        id: ClientId,
        group: QueueKey,
        name: &Name,
    ) -> Result<(), Refusal> {
        let Client { rights, account, .. } = &self.clients[id.slot()];
        let made_it = self.queues[group].account().is_some_and(|maker| Rc::ptr_eq(maker, account));
        match made_it || rights.as_ref().is_none_or(|rights| rights.names_group(name)) {
            true => Ok(()),
            false => Err(forbidden(account, "delete another account's group", name, "groups")),
        }
    }

    pub(super) fn may_cancel(&self, id: ClientId, schedule: u64) -> bool {
        let account = &self.clients[id.slot()].account;
        self.schedules.account(schedule).is_some_and(|owner| Rc::ptr_eq(owner, account))
            || account.key() == Some(Name::operator())
    }

    /// A snapshot costs everyone time and the card wear.
    pub(super) fn permit_save(&self, id: ClientId) -> Result<(), Refusal> {
        let Client { rights: Some(_), account, .. } = &self.clients[id.slot()] else {
            return Ok(());
        };
        let why =
            format_args!("{account} may not ask for a snapshot; use an account with no rules");
        Err(Refusal::new(Code::NOT_ALLOWED, why))
    }
}

/// Whether what a client left to be published later may still be.
pub(super) fn may_still_publish(account: &Account, holder: Holder<'_>, topic: &Topic) -> bool {
    account.rights(holder).is_none_or(|rights| rights.publish.admits(topic))
}

#[inline]
pub(super) fn permit_bytes(account: &Account, bytes: u64) -> Result<(), Refusal> {
    match account.allowance().bytes.filter(|_| !account.has_room(bytes)) {
        Some(most) => Err(over(account, "stored bytes", most, "bytes_per_account")),
        None => Ok(()),
    }
}

fn permit_queue(account: &Account) -> Result<(), Refusal> {
    match account.allowance().queues.filter(|&most| account.queues.get() >= most) {
        Some(most) => Err(over(account, "groups and sessions", most.into(), "queues_per_account")),
        None => Ok(()),
    }
}

#[cold]
fn forbidden(account: &Account, act: &str, what: &dyn std::fmt::Display, rules: &str) -> Refusal {
    let why = format_args!("{account} may not {act} {what}; see the {rules} rules");
    Refusal::new(Code::NOT_ALLOWED, why)
}

#[cold]
fn over(account: &Account, what: &str, most: u64, setting: &str) -> Refusal {
    let own = setting.trim_end_matches("_per_account");
    let why = format_args!(
        "{account} may have at most {most} {what}; free some, or raise limit.{setting} or the \
         account's max_{own}"
    );
    Refusal::new(Code::OVERLOADED, why)
}
