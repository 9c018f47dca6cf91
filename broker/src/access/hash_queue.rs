//! The logins that wait for a password hash to be computed on another thread.
//!
//! Addresses take turns, and the one with the most logins waiting gives way when the queue is full.
//! So a flood of guesses delays nobody else by much.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::ops::Bound;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::PasswordHash;

const MAX_WAITING: usize = 4096;
/// A batch ends at this many checks, or once they have this many rounds. Batches save wake-ups.
const BATCH: (usize, u32) = (64, 4096);

#[derive(Debug, Default)]
pub struct HashQueue {
    /// A check whose connection has ended is skipped.
    by_source: BTreeMap<IpAddr, VecDeque<Weak<Check>>>,
    len: usize,
    last_served: Option<IpAddr>,
    worker: Option<Waker>,
}

/// One password to be tried against one hash. Its connection owns it.
pub struct Check {
    attempt: Attempt,
    verdict: Cell<Option<Verdict>>,
    waker: Cell<Option<Waker>>,
}

/// The part of a check that goes to the other thread.
#[derive(Clone, PartialEq, Eq)]
pub struct Attempt {
    pub hash: PasswordHash,
    pub password: Arc<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    Wrong,
    /// The queue was full.
    Dropped,
}

impl HashQueue {
    pub fn push(&mut self, source: IpAddr, attempt: Attempt) -> Rc<Check> {
        let check = Rc::new(Check { attempt, verdict: None.into(), waker: None.into() });
        self.by_source.entry(source).or_default().push_back(Rc::downgrade(&check));
        self.len += 1;
        if self.len > MAX_WAITING {
            let longest = self.by_source.iter().max_by_key(|(_, checks)| checks.len());
            let longest = longest.map_or(source, |(source, _)| *source);
            self.take(longest, VecDeque::pop_back).inspect(|it| it.finish(Verdict::Dropped));
        }
        self.worker.take().into_iter().for_each(Waker::wake);
        check
    }

    /// The next checks to run. Call [`Check::finish`] on each.
    pub fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Rc<Check>>> {
        let (mut batch, mut rounds) = (Vec::new(), 0);
        while batch.len() < BATCH.0 && rounds < BATCH.1 {
            let after = self.last_served.map_or(Bound::Unbounded, Bound::Excluded);
            let mut sources =
                self.by_source.range((after, Bound::Unbounded)).chain(&self.by_source);
            let Some((&source, _)) = sources.next() else { break };
            self.last_served = Some(source);
            if let Some(check) = self.take(source, VecDeque::pop_front) {
                rounds += check.attempt.hash.cost();
                batch.push(check);
            }
        }
        if batch.is_empty() {
            self.worker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(batch)
    }

    fn take(
        &mut self,
        source: IpAddr,
        pop: fn(&mut VecDeque<Weak<Check>>) -> Option<Weak<Check>>,
    ) -> Option<Rc<Check>> {
        let checks = self.by_source.get_mut(&source)?;
        let check = pop(checks)?;
        self.len -= 1;
        if checks.is_empty() {
            self.by_source.remove(&source);
        }
        check.upgrade()
    }
}

impl Check {
    pub fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.verdict.get()
    }

    pub fn finish(&self, verdict: Verdict) {
        self.verdict.set(Some(verdict));
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Ready once there is a verdict.
    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.verdict().is_some() {
            return Poll::Ready(());
        }
        self.waker.set(Some(cx.waker().clone()));
        Poll::Pending
    }
}

impl std::fmt::Debug for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.verdict.fmt(f)
    }
}

impl Attempt {
    /// This is slow.
    pub fn run(&self) -> Verdict {
        if self.hash.verify(&self.password) { Verdict::Right } else { Verdict::Wrong }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_address_costs_only_that_address() {
        let hash = PasswordHash::parse(&format!("$7$1000$c2FsdA==${}==", "A".repeat(86))).unwrap();
        let attempt = Attempt { hash, password: Arc::from(&b"guess"[..]) };
        let (mut queue, [flood, device]) =
            (HashQueue::default(), [1, 2].map(|last| IpAddr::from([192, 0, 2, last])));
        let mut guesses =
            Vec::from_iter((0..MAX_WAITING + 10).map(|_| queue.push(flood, attempt.clone())));
        let login = queue.push(device, attempt);
        let dropped = guesses.iter().filter(|it| it.verdict() == Some(Verdict::Dropped));
        assert_eq!((dropped.count(), login.verdict()), (11, None));

        let mut cx = Context::from_waker(Waker::noop());
        let Poll::Ready(batch) = queue.poll_batch(&mut cx) else { panic!("checks are waiting") };
        assert!(batch.len() == 5 && Rc::ptr_eq(&batch[1], &login));
        // Nothing is computed for connections that have ended.
        guesses.clear();
        assert!(queue.poll_batch(&mut cx).is_pending() && queue.len == 0);
    }
}
