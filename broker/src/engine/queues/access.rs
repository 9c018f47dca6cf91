//! Keeps queues within their accounts' rights as those change.
//!
//! Nothing stored is deleted: a queue only filters out what its account may not read. So a start
//! with the wrong settings can be corrected.

use std::rc::Rc;

use super::{Kind, Queue, Queues};
use crate::engine::auth::{Account, Rights, Subject};
use crate::engine::journal::Journal;
use crate::engine::journal::record::Record;
use crate::engine::model::{Filter, Message, QueueKey};

#[derive(Debug)]
pub struct PermissionFilter {
    rights: Rc<Rights>,
    /// Whether the queue's filters match any topic that it may not read.
    checks_new: bool,
    /// Messages up to this sequence number came in under other rights, and are checked as they leave.
    checks_through: u64,
}

impl Queues {
    /// Filters a client's own queue, if its new `filter` matches more than its `rights` allow.
    pub fn restrict(&mut self, key: QueueKey, filter: &Filter, rights: Option<&Rc<Rights>>) {
        if let Some(rights) = rights.filter(|rights| !rights.may_read_all(filter)).cloned() {
            let new = || Box::new(PermissionFilter { rights, checks_new: true, checks_through: 0 });
            self.all[key].permission_filter.get_or_insert_with(new).checks_new = true;
            self.filters_routes = true;
        }
    }

    /// Notes that an account uses a group. The group takes messages while any such account may.
    pub fn note_user(
        &mut self,
        key: QueueKey,
        account: &Rc<Account>,
        made_it: bool,
        journal: &mut Journal,
    ) {
        let queue = &mut self.all[key];
        queue.permission_filter = None;
        // A group with no record of its users is anonymous.
        if queue.users.is_empty() && account.is_anonymous() {
            return;
        }
        let maker = queue.account().filter(|_| queue.users.is_empty() && !made_it).cloned();
        for user in maker.iter().chain([account]) {
            if self.all[key].add_user(user) {
                let joined = Record::Joined { queue: self.all[key].id, owner: user.owner() };
                self.redefine(key, &joined, journal);
            }
        }
    }

    /// Rebuilds every permission filter after the rights have changed. `of_watch` gives the
    /// rights of a watch's client.
    pub fn review_permissions(
        &mut self,
        last_seq: u64,
        of_watch: impl Fn(&Queue) -> Option<Rc<Rights>>,
    ) {
        for (_, queue) in &mut self.all {
            let rights = if queue.is_watch() { of_watch(queue) } else { queue.stored_rights() };
            queue.permission_filter = rights.map(|rights| {
                let checks_new = !queue.filters.keys().all(|filter| rights.may_read_all(filter));
                self.filters_routes |= checks_new;
                Box::new(PermissionFilter { rights, checks_new, checks_through: last_seq })
            });
        }
    }
}

impl Queue {
    /// Whether a new message on `topic` may come in.
    pub fn takes(&self, topic: &str) -> bool {
        let filter = self.permission_filter.as_ref().filter(|filter| filter.checks_new);
        !self.in_cluster && filter.is_none_or(|filter| filter.rights.may_read(topic))
    }

    /// Whether a message that came in under other rights may not go out.
    #[inline]
    pub(super) fn forbids(&self, message: &Message) -> bool {
        let filter = self.permission_filter.as_ref().filter(|it| message.seq <= it.checks_through);
        filter.is_some_and(|filter| !filter.rights.may_read(&message.topic))
    }

    /// Returns whether the user is new. The first one has made the group, and is billed for it.
    pub(super) fn add_user(&mut self, user: &Rc<Account>) -> bool {
        if self.users.iter().any(|known| Rc::ptr_eq(known, user)) {
            return false;
        }
        if self.users.is_empty() {
            self.set_account(user);
        }
        self.charge.add(2 * size_of_val(user));
        self.users.push(user.clone());
        true
    }

    /// The rights of a session or a group. `None` is every right, and a group has all or none.
    fn stored_rights(&self) -> Option<Rc<Rights>> {
        let Kind::Group { name, filter } = &self.kind else {
            return self.account()?.rights(Subject::Client(Some(self.kind.name()?.bare())));
        };
        let may_use = |user: &Rc<Account>| {
            let rights = user.rights(Subject::AnyClient);
            rights.is_none_or(|rights| rights.may_read_all(filter) && rights.may_join(name))
        };
        let used = self.account().into_iter().chain(&self.users).any(may_use);
        if !used && self.permission_filter.is_none() {
            tracing::warn!(
                "{} takes no more messages, since no account that has used it still may; join it \
                 from one that may, or delete it",
                self.kind
            );
        }
        (!used).then(Rc::default)
    }
}
