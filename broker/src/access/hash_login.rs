//! Logging in to an account that has a password hash.
//!
//! The first [`Gate::admit`](super::Gate::admit) only queues a check, and fails. A caller that finds
//! the gate [checking](super::Gate::is_checking) waits, and then asks again with the same login.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use motemq_wire::Code;

use super::hash_queue::{Attempt, Check, Verdict};
use super::local::source;
use super::{Access, Login};
use crate::engine::Refusal;

/// A longer password counts as wrong, which bounds the queue's memory.
const MAX_PASSWORD: usize = 1024;

/// A connection's check, from when it is queued until its verdict is used.
#[derive(Debug, Default)]
pub struct HashLogin(RefCell<Option<Rc<Check>>>);

impl HashLogin {
    /// Whether the login matches its account's hash. It fails while that is not known yet.
    pub fn matches(
        &self,
        access: &Access,
        address: IpAddr,
        login: Login<'_>,
    ) -> Result<bool, Refusal> {
        let rules = access.rules();
        let account = rules.accounts.get(login.key);
        // An unknown key is tried against another's hash, so that the time does not reveal it.
        let hash = account.or(rules.accounts.values().next()).and_then(|it| it.hash());
        let Some(hash) = hash.filter(|_| (1..=MAX_PASSWORD).contains(&login.secret.len())) else {
            return Ok(false);
        };
        let attempt = Attempt { hash: hash.clone(), password: login.secret.into() };
        let earlier = self.0.take().filter(|check| *check.attempt() == attempt);
        if account.is_some() && hash.is_known(login.secret) {
            return Ok(true);
        }
        let check = earlier
            .unwrap_or_else(|| access.hash_queue.borrow_mut().push(source(address), attempt));
        let why = match check.verdict() {
            Some(Verdict::Dropped) => "too many passwords are waiting to be checked; try again",
            Some(verdict) => return Ok(verdict == Verdict::Right && account.is_some()),
            None => {
                self.0.replace(Some(check));
                "the password is being checked"
            }
        };
        Err(Refusal::new(Code::OVERLOADED, why))
    }

    pub fn is_checking(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|check| check.verdict().is_none())
    }

    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.borrow().as_ref().map_or(Poll::Ready(()), |check| check.poll(cx))
    }
}

impl Access {
    /// The next checks for a worker to run.
    pub fn poll_checks(&self, cx: &mut Context<'_>) -> Poll<Vec<Rc<Check>>> {
        self.hash_queue.borrow_mut().poll_batch(cx)
    }
}
