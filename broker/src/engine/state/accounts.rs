//! The accounts, and what each has in use.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use crate::engine::model::{Allowance, Grant, Grants, Holder, Name, Owner, Rights};

/// Every account that has been configured since the start, or that owns something stored.
#[derive(Debug)]
pub struct Accounts {
    by_owner: BTreeMap<Owner, Rc<Account>>,
}

/// Anonymous clients share one too.
#[derive(Debug)]
pub struct Account {
    pub owner: Owner,
    standing: RefCell<Option<Standing>>,
    allowance: Cell<Allowance>,
    pub connections: Cell<u32>,
    pub queues: Cell<u32>,
    bytes: Cell<u64>,
}

/// What an account has while it exists.
#[derive(Debug)]
struct Standing {
    key: Option<Name>,
    grant: Grant,
    /// Those of [`Holder::AnyClient`], unless they are unrestricted.
    rights: Option<Rc<Rights>>,
}

/// Stored bytes, counted against an account for as long as this lives.
#[derive(Debug)]
pub struct Bill {
    pub account: Rc<Account>,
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
            let (standing, allowance, connections, queues, bytes) = Default::default();
            Rc::new(Account { owner, standing, allowance, connections, queues, bytes })
        };
        self.by_owner.entry(owner).or_insert_with(new).clone()
    }

    pub fn set_grants(&mut self, grants: &Grants) {
        self.by_owner.values().for_each(|account| drop(account.standing.take()));
        let named = grants.accounts.iter().map(|(key, grant)| (Some(Name::stored(key)), grant));
        let everything = Grant::default();
        for (key, grant) in
            named.chain([(None, &grants.anonymous), (Some(Name::operator()), &everything)])
        {
            let account = self.by_key(key.as_deref());
            let rights = (!grant.is_unrestricted())
                .then(|| Rc::new(Rights::new(grant, key.as_deref(), Holder::AnyClient)));
            account.allowance.set(grant.allowance);
            account.standing.replace(Some(Standing { key, grant: grant.clone(), rights }));
        }
    }
}

impl Account {
    pub fn exists(&self) -> bool {
        self.standing.borrow().is_some()
    }

    /// `None` if it is anonymous, or gone.
    pub fn key(&self) -> Option<Name> {
        self.standing.borrow().as_ref()?.key.clone()
    }

    pub fn is_anonymous(&self) -> bool {
        self.owner == Owner::ANONYMOUS
    }

    #[inline]
    pub fn allowance(&self) -> Allowance {
        self.allowance.get()
    }

    /// `None` is every right.
    pub fn rights(&self, holder: Holder<'_>) -> Option<Rc<Rights>> {
        match &*self.standing.borrow() {
            None => Some(Rc::default()),
            Some(Standing { key, grant, .. }) if grant.names_client() => {
                Some(Rc::new(Rights::new(grant, key.as_deref(), holder)))
            }
            Some(standing) => standing.rights.clone(),
        }
    }

    #[inline]
    pub fn has_room(&self, bytes: u64) -> bool {
        self.allowance().bytes.is_none_or(|most| self.bytes.get() + bytes <= most)
    }

    pub fn bill(self: &Rc<Self>, bytes: u64) -> Bill {
        self.recount(0, bytes);
        Bill { account: self.clone(), bytes }
    }

    /// For what is too numerous to carry a [`Bill`] each.
    #[inline]
    pub fn recount(&self, before: u64, after: u64) {
        self.bytes.set(self.bytes.get() - before + after);
    }

    /// A client's epoch as the engine knows it. No other account can pick one that comes to the same.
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
    #[inline]
    pub fn set(&mut self, bytes: u64) {
        self.account.recount(std::mem::replace(&mut self.bytes, bytes), bytes);
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Never 0.
fn digest(parts: &[&[u8]]) -> u64 {
    let hash = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    u64::from_le_bytes(std::array::from_fn(|index| hash[index])).max(1)
}
