//! Counts what queues hold against their accounts. A body that several of them share counts once.

use std::rc::Rc;

use super::{Queue, Queues};
use crate::engine::auth::Account;
use crate::engine::model::{QueueKey, WhenFull};

/// What one group or session costs its account.
#[derive(Debug)]
pub struct QueueBill {
    account: Rc<Account>,
    when_full: WhenFull,
    /// The queue's bytes when the bill was last brought up to date.
    held: u64,
    /// The part of those that another queue pays for. It shrinks in step with the queue.
    shared: u64,
    paid: u64,
}

impl Queues {
    /// Has one queue of each account pay for message `seq`, which has just entered queue `key`.
    ///
    /// The payer is the queue that is likely to keep it longest: one that is never trimmed, or else
    /// the largest.
    pub(super) fn share_bill(&mut self, key: QueueKey, seq: u64, size: u32) {
        let Some(bill) = &self.all[key].bill else { return };
        let Some(payer) = bill.account.payer(seq) else { return bill.account.set_payer(seq, key) };
        let rank = |queue: &Queue| (queue.limits.when_full == WhenFull::Reject, queue.bytes());
        let mut excused = key;
        if rank(&self.all[key]) > rank(&self.all[payer]) {
            bill.account.set_payer(seq, key);
            excused = payer;
        }
        let queue = &mut self.all[excused];
        queue.bill.iter_mut().for_each(|bill| bill.shared += u64::from(size));
        queue.update_bill();
    }
}

impl Queue {
    /// The account that made it. A watch has none.
    #[inline]
    pub fn account(&self) -> Option<&Rc<Account>> {
        self.bill.as_ref().map(|bill| &bill.account)
    }

    pub(super) fn set_account(&mut self, account: &Rc<Account>) {
        account.count_queues(1);
        let (account, when_full, shared) = (account.clone(), self.limits.when_full, self.shared());
        self.bill = Some(QueueBill { account, when_full, held: 0, shared, paid: 0 });
        self.update_bill();
    }

    /// The bytes that it holds, and another queue of its account pays for.
    pub(super) fn shared(&self) -> u64 {
        self.bill.as_ref().map_or(0, |bill| bill.shared)
    }

    pub(super) fn restore_shared(&mut self, shared: u64) {
        self.bill.iter_mut().for_each(|bill| (bill.shared, bill.held) = (shared, 0));
    }

    /// Brings its account's count of bytes up to date.
    #[inline]
    pub(super) fn update_bill(&mut self) {
        let (held, when_full) = (self.bytes(), self.limits.when_full);
        // A drop-oldest queue pays for what a trim could take from it, and has not been asked to.
        let owed = match when_full {
            WhenFull::Reject => held,
            WhenFull::DropOldest => self.trimmable_bytes(),
        };
        let Some(bill) = &mut self.bill else { return };
        let owed = if bill.shared == 0 { owed } else { bill.deduct_shared(owed, held) };
        bill.account.recount_queued(bill.when_full, bill.paid, 0);
        bill.account.recount_queued(when_full, 0, owed);
        (bill.when_full, bill.held, bill.paid) = (when_full, held, owed);
    }
}

impl QueueBill {
    /// Returns the part of `owed` that no other queue pays for, now that the queue has `held` bytes.
    fn deduct_shared(&mut self, owed: u64, held: u64) -> u64 {
        let part = |of: u64, some: u64, all: u64| match some < all {
            true => (u128::from(of) * u128::from(some) / u128::from(all)) as u64,
            false => of,
        };
        self.shared = part(self.shared, held, self.held);
        part(held.saturating_sub(self.shared), owed, held)
    }
}

impl Drop for QueueBill {
    fn drop(&mut self) {
        self.account.count_queues(-1);
        self.account.recount_queued(self.when_full, self.paid, 0);
    }
}
