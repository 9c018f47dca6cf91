//! Keeping clients and queues within their accounts' rights as those change.
//!
//! Nothing stored is deleted: a queue is only screened from what its account may not read. So a
//! start with the wrong settings can be put right.

use std::rc::Rc;

use motemq_wire::Code;

use super::Engine;
use super::model::{ClientId, Filter, Grants, Holder, Name, Refusal, Rights};
use super::record::Record;
use super::state::{Account, Kind, QueueKey, Screen};

impl Engine {
    /// Replaces all rights and limits. Closes each client that loses a right, or whose key (`None`
    /// if it is anonymous) must `log_in_again`.
    pub fn set_grants(&mut self, grants: &Grants, log_in_again: impl Fn(Option<&str>) -> bool) {
        self.accounts.set_grants(grants);
        let everything = Rights::new(&Default::default(), None, Holder::AnyClient);
        let mut cut = Vec::new();
        for (_, client) in self.clients.iter_mut().filter(|(_, client)| client.open) {
            let rights =
                client.account.rights(Holder::Client(client.name.as_ref().map(Name::bare)));
            let earlier = std::mem::replace(&mut client.rights, rights);
            let earlier = earlier.as_deref().unwrap_or(&everything);
            client.permitted = None;
            let (code, why) = if !client.account.exists() {
                (Code::NOT_ALLOWED, "the account was removed")
            } else if log_in_again(client.account.key().as_deref()) {
                (Code::ACCESS_CHANGED, "the secret or the rules for logging in have changed")
            } else if client.rights.as_ref().is_some_and(|rights| !rights.include(earlier)) {
                (
                    Code::ACCESS_CHANGED,
                    "a right was taken away; connect again for those that are left",
                )
            } else {
                continue;
            };
            // Or what one client gives back could go to the next that is to be closed.
            client.terms.window = 0;
            cut.push((client.id, Refusal::new(code, why)));
        }
        cut.into_iter().for_each(|(id, refusal)| self.close(id, refusal));
        self.queue_keys().into_iter().for_each(|key| self.review_screen(key));
    }

    /// Screens a client's own queue, if its new `filter` reaches into what the client is denied.
    pub(super) fn screen_filter(&mut self, id: ClientId, key: QueueKey, filter: &Filter) {
        let rights = self.clients[id.slot()].rights.as_ref();
        if let Some(rights) = rights.filter(|rights| !rights.subscribe.contains(filter)) {
            let new = || Box::new(Screen { rights: rights.clone(), routes: true, through: 0 });
            self.queues[key].screen.get_or_insert_with(new).routes = true;
            self.screens_routes = true;
        }
    }

    /// Notes that an account uses a group, which collects for as long as any that did may.
    pub(super) fn note_user(&mut self, id: ClientId, key: QueueKey, made_it: bool) {
        let account = self.clients[id.slot()].account.clone();
        let queue = &mut self.queues[key];
        if queue.screen.take().is_some() {
            self.reached_by = None;
        }
        // A group with no record of its users is anonymous.
        let maker = queue.account().filter(|_| queue.users.is_empty() && !made_it).cloned();
        if queue.users.is_empty() && account.is_anonymous() {
            return;
        }
        for user in maker.into_iter().chain([account]) {
            let joined = Record::Joined { queue: self.queues[key].id, owner: user.owner };
            if self.add_user(key, user) {
                self.redefine(key, &joined);
            }
        }
    }

    /// Returns whether it is a new one. The first has made the group, and is billed for it.
    pub(super) fn add_user(&mut self, key: QueueKey, user: Rc<Account>) -> bool {
        let queue = &mut self.queues[key];
        if queue.users.iter().any(|known| Rc::ptr_eq(known, &user)) {
            return false;
        }
        if queue.users.is_empty() {
            queue.set_account(Some(&user));
        }
        queue.charge.add(2 * size_of_val(&user));
        queue.users.push(user);
        true
    }

    fn review_screen(&mut self, key: QueueKey) {
        let queue = &self.queues[key];
        let rights = match &queue.kind {
            Kind::Group { name, filter } => {
                let may_use = |user: &Rc<Account>| {
                    let rights = user.rights(Holder::AnyClient);
                    rights.is_none_or(|r| r.subscribe.contains(filter) && r.may_join(name))
                };
                let used = queue.account().into_iter().chain(&queue.users).any(may_use);
                if !used && queue.screen.is_none() {
                    tracing::warn!(
                        "{} takes no more messages, since no account that has used it still may; \
                         join it from one that may, or delete it",
                        queue.kind
                    );
                }
                (!used).then(Rc::default)
            }
            Kind::Session { name, .. } => queue
                .account()
                .and_then(|account| account.rights(Holder::Client(Some(name.bare())))),
            Kind::Watch => {
                queue.members.first().and_then(|own| self.clients[own.client.slot()].rights.clone())
            }
        };
        let screen = rights.map(|rights| {
            let routes = !queue.filters.keys().all(|filter| rights.subscribe.contains(filter));
            self.screens_routes |= routes;
            Box::new(Screen { rights, routes, through: self.last_seq })
        });
        (self.queues[key].screen, self.reached_by) = (screen, None);
    }
}
