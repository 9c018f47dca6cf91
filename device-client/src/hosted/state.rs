//! What the handles and the driver share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use super::Error;
use super::inbox::{Inbox, Outgoing};
use crate::sans_io::{self, Core, Event};

/// How often the lifetimes of unconfirmed requests are brought up to date, at most. Each time takes
/// a pass over the outbox.
const LIFETIME_STEP_MS: u64 = 20;

/// The state, and a way to wait for it to change.
pub(super) struct Shared {
    state: Mutex<State>,
    /// Notified when the outbox may have drained, or the connection has changed.
    pub progress: Notify,
    /// Notified when the client starts closing, and when a connection ends. The driver waits on
    /// this, because it notifies `progress` itself and would wake itself for ever.
    pub disconnecting: Notify,
}

impl Shared {
    pub fn new(state: State) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(state),
            progress: Notify::new(),
            disconnecting: Notify::new(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        // Poisoning can be ignored, since none of the application's code runs under the lock.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `check` has a result.
    pub async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let progress = {
                let mut state = self.lock();
                if let Some(result) = check(&mut state) {
                    return result;
                }
                // Made under the lock, so that no later change is missed.
                self.progress.notified()
            };
            progress.await;
        }
    }

    /// Repeats `request` until the outbox takes it.
    pub async fn when_room<T>(
        &self,
        mut request: impl FnMut(&mut State) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // A loop of requests that never has to wait must still let the driver run.
        tokio::task::coop::consume_budget().await;
        self.until(|state| match request(state) {
            Err(Error::Invalid(error)) if error.is_transient() => None,
            outcome => Some(outcome),
        })
        .await
    }

    /// Asks the driver to flush and say goodbye.
    pub fn close(&self) {
        let mut state = self.lock();
        state.closing = true;
        state.wake_driver();
        self.disconnecting.notify_one();
        self.progress.notify_waiters();
    }
}

pub(super) struct State {
    pub core: Core<Vec<u8>>,
    pub inbox: Inbox,
    pub status: watch::Sender<Status>,
    /// How many connections the broker has welcomed.
    pub connections: u64,
    pub closing: bool,
    pub driver: Option<Waker>,
    ended: Option<Error>,
    waiters: HashMap<u64, oneshot::Sender<Result<Confirm, Error>>>,
    /// When each unconfirmed request times out, by its number.
    request_deadlines: HashMap<u64, Instant>,
    lifetimes_due: u64,
    outbox_limit: usize,
}

/// Where a request's answer arrives. Only a publish's [`Confirm`] has any content.
pub(super) type Answer = oneshot::Receiver<Result<Confirm, Error>>;

impl State {
    pub fn new(core: Core<Vec<u8>>, inbox: Inbox, outbox_limit: usize) -> Self {
        Self {
            core,
            inbox,
            status: watch::Sender::new(Status::Connected),
            connections: 0,
            closing: false,
            driver: None,
            ended: None,
            waiters: HashMap::new(),
            request_deadlines: HashMap::new(),
            lifetimes_due: 0,
            outbox_limit,
        }
    }

    /// Why the client has stopped for good.
    pub fn ended(&self) -> Option<&Error> {
        self.ended.as_ref()
    }

    pub fn is_flushed(&self) -> bool {
        self.core.is_flushed() && self.inbox.outgoing.is_empty()
    }

    pub fn check_open(&self) -> Result<(), Error> {
        match &self.ended {
            Some(error) => Err(error.clone()),
            None if self.closing => Err(Error::Closed),
            None => Ok(()),
        }
    }

    /// Makes a request of the core, after the acks and unsubscribes that came before it.
    pub fn push<T>(
        &mut self,
        request: impl Fn(&mut Core<Vec<u8>>) -> Result<T, sans_io::Error>,
    ) -> Result<T, Error> {
        self.check_open()?;
        self.wake_driver();
        self.push_outgoing()?;
        Ok(push_growing(&mut self.core, self.outbox_limit, request)?)
    }

    pub fn expect_answer(&mut self, number: u64) -> Answer {
        let (sender, answer) = oneshot::channel();
        self.waiters.insert(number, sender);
        answer
    }

    /// As `expect_answer`, for the confirm of a request that must not outlive `deadline`.
    pub fn expect_request(&mut self, number: u64, deadline: Instant) -> Answer {
        self.request_deadlines.insert(number, deadline);
        self.expect_answer(number)
    }

    /// Runs `action` on the inbox, and wakes the driver if there is now something to send.
    pub fn with_inbox<T>(&mut self, action: impl FnOnce(&mut Inbox) -> T) -> T {
        let window = self.inbox.window();
        let result = action(&mut self.inbox);
        if !self.inbox.outgoing.is_empty() || self.inbox.window() != window {
            self.wake_driver();
        }
        result
    }

    /// Brings the core up to date, before the driver transmits.
    pub fn prepare(&mut self, now: u64) {
        self.inbox.handle_timeout(now);
        self.core.set_window(self.inbox.window());
        if !self.request_deadlines.is_empty() && now >= self.lifetimes_due {
            self.lifetimes_due = now + LIFETIME_STEP_MS;
            let deadlines = &self.request_deadlines;
            self.core.update_lifetimes(|number| deadlines.get(&number).copied().map(millis_until));
        }
        if self.closing {
            // The goodbye leaves every group and watch, without a round trip.
            let in_session = self.inbox.is_session();
            self.inbox.outgoing.retain(|outgoing| match outgoing {
                Outgoing::Unsubscribe((_, group)) => in_session && group.is_none(),
                _ => true,
            });
        }
        // Whatever does not fit in the outbox now is retried at the next poll.
        if self.push_outgoing().is_ok() && self.closing && self.core.is_flushed() {
            let _ = self.core.goodbye();
        }
    }

    fn push_outgoing(&mut self) -> Result<(), sans_io::Error> {
        while let Some(outgoing) = self.inbox.outgoing.front() {
            let done = push_growing(&mut self.core, self.outbox_limit, |core| match outgoing {
                Outgoing::Ack(ticket) => core.ack(*ticket),
                Outgoing::Nack(ticket) => core.nack(*ticket),
                Outgoing::Unsubscribe((filter, group)) => {
                    core.unsubscribe(filter, group.as_deref()).map(drop)
                }
            });
            match done {
                Err(error) if error.is_transient() => return Err(error),
                _ => self.inbox.outgoing.pop_front(),
            };
        }
        Ok(())
    }

    /// Acts on an event. An error ends the connection.
    pub fn handle_event(&mut self, now: u64, event: Event) -> Result<(), Error> {
        match event {
            Event::Connected(_) => {
                self.connections += 1;
                self.status.send_replace(Status::Connected);
            }
            Event::Confirmed { number, id, matched } => {
                self.answer(number, Ok(Confirm { id, matched }));
            }
            Event::Done { number } => {
                self.inbox.handle_accepted(number);
                self.answer(number, Ok(Confirm { id: 0, matched: false }));
            }
            Event::Refused { number, code, reason } => {
                let error = Error::refused(code, reason);
                self.inbox.end(number, error.clone());
                self.answer(number, Err(error));
            }
            Event::Message(deliver, ticket) => self.inbox.handle_delivery(now, &deliver, ticket),
            Event::Lost(loss) => return Err(Error::of_loss(loss)),
            Event::Asleep { .. } => {}
            #[cfg(feature = "transfer")]
            Event::Piece(_) => {}
        }
        Ok(())
    }

    fn answer(&mut self, number: u64, answer: Result<Confirm, Error>) {
        if !self.request_deadlines.is_empty() {
            self.request_deadlines.remove(&number);
        }
        if let Some(waiter) = self.waiters.remove(&number) {
            // The caller may have dropped its future.
            let _ = waiter.send(answer);
        }
    }

    /// Stops the client permanently, and fails every waiting call. Only the first reason is kept.
    pub fn end(&mut self, error: Error) {
        if self.ended.is_some() {
            return;
        }
        for (_, waiter) in self.waiters.drain() {
            let _ = waiter.send(Err(error.clone()));
        }
        self.inbox.end_all(&error);
        self.status.send_replace(Status::Closed(error.clone()));
        self.ended = Some(error);
    }

    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}

pub(super) fn millis_until(deadline: Instant) -> u32 {
    deadline.duration_since(Instant::now()).as_millis() as u32
}

/// Makes a request, doubling the outbox up to `limit` while that has no room.
fn push_growing<T>(
    core: &mut Core<Vec<u8>>,
    limit: usize,
    request: impl Fn(&mut Core<Vec<u8>>) -> Result<T, sans_io::Error>,
) -> Result<T, sans_io::Error> {
    loop {
        let needed = match request(core) {
            Err(sans_io::Error::Full) if core.capacity() < limit => 0,
            Err(sans_io::Error::BufferTooSmall { needed }) if needed <= limit => needed,
            outcome => return outcome,
        };
        let capacity = core.capacity().saturating_mul(2).max(needed).min(limit);
        core.replace_buffer(vec![0; capacity])?;
    }
}

/// The broker's confirmation that it has accepted a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirm {
    /// The message's id, which subscribers see, and which cancels a scheduled message.
    pub id: u64,
    /// False if the message reached no queue.
    pub matched: bool,
}

/// The state of a client's connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The broker has welcomed it.
    Connected,
    /// It was lost, or the latest attempt failed, for this reason. Requests wait.
    Reconnecting(Error),
    /// The client has stopped for good. After [`close`](super::Client::close) the reason is
    /// [`Error::Closed`].
    Closed(Error),
}
