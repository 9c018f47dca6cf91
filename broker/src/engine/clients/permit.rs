//! Checks a client's requests against its account's rights and limits.

use motemq_wire::Code;

use super::{Client, Clients};
use crate::engine::auth::Permissions;
use crate::engine::budget::Share;
use crate::engine::context::Context;
use crate::engine::model::{ClientId, Connect, Filter, Name, QueueKey, Refusal, Topic};
use crate::engine::queues::{Queue, Queues};

impl Clients {
    /// Finds a new client's permissions, and makes its name and epoch unique to its account.
    pub fn identify(connect: &mut Connect<'_>, cx: &mut Context) -> Result<Permissions, Refusal> {
        let account = cx.accounts.by_key(connect.account.as_deref());
        if !account.exists() {
            return Err(Refusal::new(Code::NOT_ALLOWED, "the account was removed"));
        }
        let permissions = Permissions::new(account.clone(), connect.name.as_deref());
        connect.name = connect.name.take().map(|name| name.within(connect.account.as_ref()));
        connect.settings.epoch = account.scope_epoch(connect.settings.epoch);
        Ok(permissions)
    }

    /// Checks that an identified client may connect.
    pub fn permit_connect(
        &self,
        connect: &Connect<'_>,
        permissions: &Permissions,
        queues: &Queues,
        cx: &Context,
    ) -> Result<(), Refusal> {
        let account = permissions.account();
        let (name, will) = (connect.name.as_deref(), connect.will.as_ref());
        if self.by_epoch(connect.settings.epoch).or(name.and_then(|it| self.by_name(it))).is_none()
        {
            account.check_new_connection()?;
        }
        // A client that returns to its session passes these limits, because it may drain the session.
        let is_new = name.and_then(|name| queues.session(name)).is_none();
        let new_session = is_new && connect.leaves_session();
        let delayed_will = will.filter(|will| is_new && will.delay > 0);
        if new_session {
            account.check_new_queue()?;
        }
        will.map_or(Ok(()), |will| permissions.check_will(will))?;
        delayed_will.map_or(Ok(()), |will| account.check_bytes(will.payload.len() as u64))?;
        if connect.session.is_some() && name.is_none() {
            return Err(Refusal::new(Code::INVALID_NAME, "a session needs a name; give one"));
        }

        cx.limits.check_size(connect.will_len())?;
        cx.budget.check_state(Client::COST + connect.will_len(), Share::Clients)?;
        if let share @ Share::Heavy = cx.budget.share_for_client(connect.will_len()) {
            cx.budget.check_state(connect.will_len(), share)?;
        }
        // What outlives its connection must leave room for the connections that could clear it.
        if is_new && connect.leaves_state() {
            cx.budget.check_state(Queue::COST + connect.will_len(), Share::Queues)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn permit_publish(&mut self, id: ClientId, topic: &Topic) -> Result<(), Refusal> {
        self.all[id.slot()].permissions.check_publish(topic)
    }

    pub fn count_forbidden(&mut self, id: ClientId) {
        self.all[id.slot()].permissions.count_forbidden();
    }

    /// Gives every client its account's new rights. Returns the clients to close: those that have
    /// lost a right, and those whose key (`None` if anonymous) must `log_in_again`.
    pub fn reload_permissions(
        &mut self,
        log_in_again: impl Fn(Option<&str>) -> bool,
    ) -> Vec<(ClientId, Refusal)> {
        let mut to_close = Vec::new();
        for (_, client) in self.all.iter_mut().filter(|(_, client)| client.open) {
            let lost_a_right = client.permissions.reload(client.name.as_ref().map(Name::bare));
            let (code, why) = if !client.account().exists() {
                (Code::NOT_ALLOWED, "the account was removed")
            } else if log_in_again(client.account().key().as_deref()) {
                (Code::ACCESS_CHANGED, "the secret or the rules for logging in have changed")
            } else if lost_a_right {
                (
                    Code::ACCESS_CHANGED,
                    "a right was taken away; connect again for those that are left",
                )
            } else {
                continue;
            };
            // Otherwise the messages of one closed client could go to the next that is to be closed.
            client.settings.window = 0;
            to_close.push((client.id, Refusal::new(code, why)));
        }
        to_close
    }
}

impl Client {
    pub fn permit_subscribe(
        &self,
        filter: &Filter,
        group: Option<&Name>,
        queues: &Queues,
    ) -> Result<(), Refusal> {
        match group {
            Some(name) => self.permissions.check_group(filter, name)?,
            None => self.permissions.check_subscribe(filter)?,
        }
        if group.is_some_and(|name| queues.group(filter, name).is_none()) {
            self.account().check_new_queue()?;
        }
        let own_filters = self.own_queue.map(|key| queues[key].filters().len());
        match self
            .account()
            .check_new_subscription(self.queues.len() + own_filters.unwrap_or(1) - 1)
        {
            Err(_) if self.is_subscribed(filter, group, queues) => Ok(()),
            result => result,
        }
    }

    /// Finds a group that the client wants to delete, and checks that it may.
    pub fn permit_delete(
        &self,
        filter: &Filter,
        name: &Name,
        queues: &Queues,
    ) -> Result<QueueKey, Refusal> {
        self.permissions.check_group(filter, name)?;
        let why = format_args!("there is no group {name} on {filter}; give both as subscribed");
        let key = queues.group(filter, name).ok_or_else(|| Refusal::new(Code::NOT_FOUND, why))?;
        self.permissions.check_delete(name, queues[key].account()).map(|()| key)
    }

    pub fn is_subscribed(&self, filter: &Filter, group: Option<&Name>, queues: &Queues) -> bool {
        match group {
            Some(name) => queues.group(filter, name).is_some_and(|key| self.queues.contains(&key)),
            None => self.own_queue.is_some_and(|key| queues[key].filters().contains_key(filter)),
        }
    }
}
