//! The checks that a client's requests must pass, in every protocol.

use std::fmt::Display;
use std::rc::Rc;

use motemq_wire::Code;

use super::{Account, Rights, Subject};
use crate::engine::model::{Filter, Name, Refusal, Topic, Will};

/// What one connected client may do.
#[derive(Debug)]
pub struct Permissions {
    account: Rc<Account>,
    /// `None` is every right.
    rights: Option<Rc<Rights>>,
    /// The last topic that passed `check_publish`. Clients repeat topics, and a repeat is not checked.
    last_topic: Option<Topic>,
    /// How many of the client's requests were outside its rights.
    forbidden_count: u32,
}

impl Permissions {
    pub fn new(account: Rc<Account>, client: Option<&str>) -> Self {
        let rights = account.rights(Subject::Client(client));
        Self { rights, account, last_topic: None, forbidden_count: 0 }
    }

    pub fn account(&self) -> &Rc<Account> {
        &self.account
    }

    /// `None` is every right.
    pub fn rights(&self) -> Option<&Rc<Rights>> {
        self.rights.as_ref()
    }

    /// Loads the account's rights again. Returns whether the client lost any.
    pub fn reload(&mut self, client: Option<&str>) -> bool {
        let rights = self.account.rights(Subject::Client(client));
        let earlier = std::mem::replace(&mut self.rights, rights);
        self.last_topic = None;
        let everything = || Rc::new(Rights::new(&Default::default(), None, Subject::AnyClient));
        self.rights.as_ref().is_some_and(|now| !now.include(&earlier.unwrap_or_else(everything)))
    }

    pub fn count_forbidden(&mut self) {
        self.forbidden_count = self.forbidden_count.saturating_add(1);
    }

    #[cfg(feature = "api")]
    pub fn forbidden_count(&self) -> u32 {
        self.forbidden_count
    }

    #[inline(always)]
    pub fn check_publish(&mut self, topic: &Topic) -> Result<(), Refusal> {
        if self.rights.is_some() && !self.last_topic.as_ref().is_some_and(|last| last.is(topic)) {
            self.check(|rights| rights.may_publish(topic), "publish to", topic, "publish")?;
            self.last_topic = Some(topic.clone());
        }
        Ok(())
    }

    /// A will is checked again when it is due, which is when a forbidden one is dropped.
    pub fn check_will(&self, will: &Will<'_>) -> Result<(), Refusal> {
        let topic = &will.topic;
        let drops = self.account.drops_forbidden() || Topic::is_bridge_state(topic);
        self.check(|rights| drops || rights.may_publish(topic), "leave a will on", topic, "publish")
    }

    /// Whatever filter passes, its queue takes only the topics that the client may read.
    pub fn check_subscribe(&self, filter: &Filter) -> Result<(), Refusal> {
        let drops = self.account.drops_forbidden();
        self.check(|rights| drops || rights.may_read(filter), "subscribe to", filter, "subscribe")
    }

    pub fn check_read(&self, topic: &Topic) -> Result<(), Refusal> {
        self.check(|rights| rights.may_read(topic), "read", topic, "subscribe")
    }

    /// A group's members share its messages, so each member must be allowed to read them all.
    pub fn check_group(&self, filter: &Filter, name: &Name) -> Result<(), Refusal> {
        self.check(|rights| rights.may_read_all(filter), "read all of", filter, "subscribe")?;
        self.check(|rights| rights.may_join(name), "use the group", name, "groups")
    }

    /// Deleting a group needs more than reading it: the account made it, or a rule names it.
    pub fn check_delete(&self, name: &Name, maker: Option<&Rc<Account>>) -> Result<(), Refusal> {
        let made_it = maker.is_some_and(|maker| Rc::ptr_eq(maker, &self.account));
        let action = "delete another account's group";
        self.check(|rights| made_it || rights.names_group(name), action, name, "groups")
    }

    /// Only unrestricted accounts may ask for a snapshot, because it costs time and wears the card.
    pub fn check_save(&self) -> Result<(), Refusal> {
        let account = &self.account;
        let why =
            format_args!("{account} may not ask for a snapshot; use an account with no rules");
        self.rights.as_ref().map_or(Ok(()), |_| Err(Refusal::new(Code::NOT_ALLOWED, why)))
    }

    fn check(
        &self,
        allows: impl FnOnce(&Rights) -> bool,
        action: &str,
        what: &dyn Display,
        rules: &str,
    ) -> Result<(), Refusal> {
        match self.rights.as_deref().is_none_or(allows) {
            true => Ok(()),
            false => Err(self.forbidden(action, what, rules)),
        }
    }

    #[cold]
    fn forbidden(&self, action: &str, what: &dyn Display, rules: &str) -> Refusal {
        let why = format_args!("{} may not {action} {what}; see the {rules} rules", self.account);
        Refusal::new(Code::NOT_ALLOWED, why)
    }
}

impl Account {
    /// Whether a will or a schedule that a client left may still be published.
    pub fn may_publish(&self, subject: Subject<'_>, topic: &Topic) -> bool {
        self.rights(subject).is_none_or(|rights| rights.may_publish(topic))
    }

    pub fn check_new_connection(&self) -> Result<(), Refusal> {
        let most = self.limits.get().connections.filter(|&most| self.connections.get() >= most);
        self.refuse_at(most, "connections", "connections_per_account")
    }

    pub fn check_new_queue(&self) -> Result<(), Refusal> {
        let most = self.limits.get().queues.filter(|&most| self.queues.get() >= most);
        self.refuse_at(most, "groups and sessions", "queues_per_account")
    }

    /// Checks that a client with `count` subscriptions may have another.
    pub fn check_new_subscription(&self, count: usize) -> Result<(), Refusal> {
        let most = self.limits.get().subscriptions.filter(|&most| count >= most as usize);
        self.refuse_at(most, "subscriptions on one client", "subscriptions")
    }

    pub fn check_bytes(&self, more: u64) -> Result<(), Refusal> {
        let most = self.limits.get().bytes.filter(|_| !self.has_room(0, more));
        self.refuse_at(most, "stored bytes", "bytes_per_account")
    }

    /// Fails if a limit of `most` was reached.
    fn refuse_at(
        &self,
        most: Option<impl Display>,
        what: &str,
        setting: &str,
    ) -> Result<(), Refusal> {
        let Some(most) = most else { return Ok(()) };
        let own = setting.trim_end_matches("_per_account");
        let why = format_args!(
            "{self} may have at most {most} {what}; free some, or raise limit.{setting} or the \
             account's max_{own}"
        );
        Err(Refusal::new(Code::OVERLOADED, why))
    }
}
