//! The accounts: what each may do, and what each has in use.

mod grant;
mod permissions;
mod rights;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use crate::engine::model::{Name, Owner, QueueKey, WhenFull};
pub use grant::{AccountLimits, Forbidden, Grant, Grants};
pub use permissions::Permissions;
pub use rights::{Rights, Subject};
#[cfg(feature = "import")]
pub use rights::{covers, overlap};

/// Every account that has been configured since the start, or that owns something stored.
#[derive(Debug)]
pub struct Accounts {
    by_owner: BTreeMap<Owner, Rc<Account>>,
}

/// One account. All anonymous clients share one.
#[derive(Debug)]
pub struct Account {
    owner: Owner,
    definition: RefCell<Option<Definition>>,
    limits: Cell<AccountLimits>,
    connections: Cell<u32>,
    queues: Cell<u32>,
    /// The bytes of its retained values, schedules and wills.
    bytes: Cell<u64>,
    /// The bytes of its queues, by what those do when they are full.
    queued: [Cell<u64>; 2],
    /// The latest message that entered one of its queues, and the queue that pays for that.
    payer: Cell<(u64, QueueKey)>,
}

/// What the settings say of an account. A removed account has none.
#[derive(Debug)]
struct Definition {
    key: Option<Name>,
    grant: Grant,
    /// The rights of [`Subject::AnyClient`]. `None` is every right.
    rights: Option<Rc<Rights>>,
    forbidden: Forbidden,
}

/// Stored bytes, counted against an account for as long as this lives.
#[derive(Debug)]
pub struct Bill {
    account: Rc<Account>,
    bytes: u64,
}

impl Accounts {
    pub fn new() -> Self {
        let mut accounts = Self { by_owner: BTreeMap::new() };
        accounts.set_grants(&Grants::default());
        accounts
    }

    /// The account with this key, whether or not it exists now.
    pub fn by_key(&mut self, key: Option<&str>) -> Rc<Account> {
        self.by_owner(key.map_or(Owner::ANONYMOUS, |key| Owner(digest(&[key.as_bytes()]))))
    }

    pub fn by_owner(&mut self, owner: Owner) -> Rc<Account> {
        let new = || {
            let (definition, limits, connections, queues, bytes, queued, payer) =
                Default::default();
            Rc::new(Account {
                owner,
                definition,
                limits,
                connections,
                queues,
                bytes,
                queued,
                payer,
            })
        };
        self.by_owner.entry(owner).or_insert_with(new).clone()
    }

    /// The accounts that have a limit on their bytes.
    #[cfg(feature = "cluster")]
    pub fn limited(&self) -> Vec<Owner> {
        self.by_owner.values().filter(|it| it.limits_bytes()).map(|it| it.owner).collect()
    }

    pub fn set_grants(&mut self, grants: &Grants) {
        self.by_owner.values().for_each(|account| drop(account.definition.take()));
        let named = grants.accounts.iter().map(|(key, grant)| (Some(Name::stored(key)), grant));
        let everything = Grant::default();
        for (key, grant) in
            named.chain([(None, &grants.anonymous), (Some(Name::operator()), &everything)])
        {
            let account = self.by_key(key.as_deref());
            let rights = (!grant.is_unrestricted())
                .then(|| Rc::new(Rights::new(grant, key.as_deref(), Subject::AnyClient)));
            account.limits.set(grant.limits);
            let (grant, forbidden) = (grant.clone(), grants.forbidden);
            account.definition.replace(Some(Definition { key, grant, rights, forbidden }));
        }
    }
}

impl Account {
    pub fn exists(&self) -> bool {
        self.definition.borrow().is_some()
    }

    /// Returns `None` if the account is anonymous, or was removed.
    pub fn key(&self) -> Option<Name> {
        self.definition.borrow().as_ref()?.key.clone()
    }

    pub fn is_anonymous(&self) -> bool {
        self.owner == Owner::ANONYMOUS
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn is_operator(&self) -> bool {
        self.key() == Some(Name::operator())
    }

    /// Whether its clients stay connected when they overstep its rights. See [`Forbidden::Drop`].
    pub fn drops_forbidden(&self) -> bool {
        self.definition.borrow().as_ref().is_some_and(|it| it.forbidden == Forbidden::Drop)
    }

    pub fn count_connections(&self, change: i32) {
        self.connections.update(|count| count.strict_add_signed(change));
    }

    pub fn count_queues(&self, change: i32) {
        self.queues.update(|count| count.strict_add_signed(change));
    }

    /// `None` is every right.
    pub fn rights(&self, subject: Subject<'_>) -> Option<Rc<Rights>> {
        match &*self.definition.borrow() {
            None => Some(Rc::default()),
            Some(Definition { key, grant, .. }) if grant.names_client() => {
                Some(Rc::new(Rights::new(grant, key.as_deref(), subject)))
            }
            Some(definition) => definition.rights.clone(),
        }
    }

    /// Whether it may store `more` bytes that cannot be trimmed, in a queue that has `held` so far.
    /// Its drop-oldest queues don't count, because they give way.
    #[inline]
    pub fn has_room(&self, held: u64, more: u64) -> bool {
        let queued = self.queued[WhenFull::Reject as usize].get().max(held);
        self.limits.get().bytes.is_none_or(|most| self.bytes.get() + queued + more <= most)
    }

    /// The size of its retained values, schedules and wills.
    pub fn stored_bytes(&self) -> u64 {
        self.bytes.get()
    }

    /// What its drop-oldest queues hold.
    pub fn trimmable_bytes(&self) -> u64 {
        self.queued[WhenFull::DropOldest as usize].get()
    }

    /// What those may hold: all that the rest leaves of the limit, and at least a sixteenth of it.
    #[inline]
    pub fn room_to_trim(&self) -> u64 {
        let taken = self.bytes.get() + self.queued[WhenFull::Reject as usize].get();
        self.limits.get().bytes.map_or(u64::MAX, |most| most.saturating_sub(taken).max(most / 16))
    }

    /// Adds it to a list, if its drop-oldest queues hold too much, or one with `held` bytes does.
    #[inline]
    pub fn list_if_over(self: &Rc<Self>, held: u64, over: &mut Vec<Rc<Self>>) {
        if self.trimmable_bytes().max(held) > self.room_to_trim()
            && !over.iter().any(|listed| Rc::ptr_eq(listed, self))
        {
            over.push(self.clone());
        }
    }

    #[inline]
    pub fn recount_queued(&self, when_full: WhenFull, before: u64, after: u64) {
        self.queued[when_full as usize].update(|bytes| bytes - before + after);
    }

    /// The queue that pays for message `seq`, if one does yet.
    pub fn payer(&self, seq: u64) -> Option<QueueKey> {
        let (latest, key) = self.payer.get();
        (latest == seq).then_some(key)
    }

    pub fn set_payer(&self, seq: u64, key: QueueKey) {
        self.payer.set((seq, key));
    }

    #[cfg(feature = "cluster")]
    pub fn limits_bytes(&self) -> bool {
        self.limits.get().bytes.is_some()
    }

    pub fn bill(self: &Rc<Self>, bytes: u64) -> Bill {
        self.recount(0, bytes);
        Bill { account: self.clone(), bytes }
    }

    /// Changes the count of stored bytes directly, for items too many to carry a [`Bill`] each.
    #[inline]
    pub fn recount(&self, before: u64, after: u64) {
        self.bytes.set(self.bytes.get() - before + after);
    }

    /// Makes a client's epoch unique to this account, so that no other account can use it.
    pub fn scope_epoch(&self, epoch: u64) -> u64 {
        if epoch == 0 { 0 } else { digest(&[&self.owner.0.to_le_bytes(), &epoch.to_le_bytes()]) }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key() {
            Some(key) => write!(f, "account {key}"),
            None if self.is_anonymous() => f.write_str("anonymous clients"),
            None => f.write_str("a removed account"),
        }
    }
}

impl Bill {
    pub fn account(&self) -> &Rc<Account> {
        &self.account
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        self.account.recount(self.bytes, 0);
    }
}

/// Stands for a client's name within its account, in statistics that should not keep the name.
#[cfg(feature = "api")]
pub fn device_id(name: &str) -> u64 {
    digest(&[name.as_bytes()])
}

/// The result is never 0, which stands for anonymous.
fn digest(parts: &[&[u8]]) -> u64 {
    let hash = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    u64::from_le_bytes(std::array::from_fn(|index| hash[index])).max(1)
}
