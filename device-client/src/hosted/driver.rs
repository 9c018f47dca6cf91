//! The task that connects, moves bytes, and connects again.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout_at};

use super::carrier::{self, Carrier};
use super::state::{Shared, State};
use super::{Error, Status, Tls, Url};
use crate::sans_io::Backoff;

/// For one round of every host's addresses, from the lookup to the welcome.
const CONNECT_TIME: Duration = Duration::from_secs(9);
/// The least that one address gets, however many follow it.
const ADDRESS_TIME: Duration = Duration::from_secs(2);
const CLOSE_TIME: Duration = Duration::from_secs(10);

pub(super) struct Driver {
    shared: Arc<Shared>,
    /// The one in use is first.
    urls: Vec<Url>,
    tls: Tls,
    reconnects: bool,
    /// The core's time counts from here.
    start: Instant,
    backoff: Backoff,
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        urls: Vec<Url>,
        tls: Tls,
        reconnects: bool,
        random: u64,
    ) -> Self {
        Self { shared, urls, tls, reconnects, start: Instant::now(), backoff: Backoff::new(random) }
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let (reconnecting, giving_up) = (pin!(self.keep_connected()), pin!(give_up(&shared)));
        let (Either::Left((reason, _)) | Either::Right((reason, _))) =
            select(reconnecting, giving_up).await;
        shared.lock().end(reason);
    }

    /// Returns why the client has stopped for good.
    async fn keep_connected(&mut self) -> Error {
        loop {
            let Err(error) = self.try_urls().await else { return Error::Closed };
            {
                let state = self.shared.lock();
                let over = state.connections == 0 || state.core.is_finished() || !self.reconnects;
                if error.is_final() || over {
                    return error;
                }
                state.status.send_replace(Status::Reconnecting(error));
            }
            self.shared.parting.notify_one();
            self.shared.progress.notify_waiters();
            sleep(Duration::from_millis(self.backoff.next_ms())).await;
        }
    }

    /// Serves the first broker that welcomes the client, until goodbye or an error.
    async fn try_urls(&mut self) -> Result<(), Error> {
        let (count, connections) = (self.urls.len(), self.shared.lock().connections);
        let share = (CONNECT_TIME / count as u32).max(ADDRESS_TIME);
        let mut reasons = Vec::new();
        for _ in 0..count {
            match self.try_addresses(Instant::now() + share).await {
                outcome if count == 1 || self.shared.lock().connections > connections => {
                    return outcome;
                }
                Err(Error::Connect { reason, .. }) => reasons.push(reason),
                Err(error) if !error.is_final() => reasons.push(error.to_string()),
                outcome => return outcome,
            }
            self.urls.rotate_left(1);
        }
        reasons.dedup();
        let urls: Vec<_> = self.urls.iter().map(Url::to_string).collect();
        Err(Error::Connect { url: urls.join(" or "), reason: reasons.join(", and ") })
    }

    /// The same, among the addresses of one.
    async fn try_addresses(&mut self, give_up_at: Instant) -> Result<(), Error> {
        let lookup = tokio::net::lookup_host((self.urls[0].host(), self.urls[0].port()));
        let addresses: Vec<_> = match timeout_at(give_up_at, lookup).await {
            Ok(found) => found.map_err(|error| self.unreachable(error))?.collect(),
            Err(_) => return Err(self.unreachable("looking up the name timed out")),
        };
        let mut failure = self.unreachable("the name has no address");
        for (index, &address) in addresses.iter().enumerate() {
            let left = give_up_at.saturating_duration_since(Instant::now());
            let share = (left / (addresses.len() - index) as u32).max(ADDRESS_TIME).min(left);
            let connections = self.shared.lock().connections;
            let outcome = self.serve(address, Instant::now() + share).await;
            if self.shared.lock().connections > connections {
                self.backoff.reset();
                return outcome;
            }
            match outcome {
                Err(Error::Lost { reason }) => failure = self.unreachable(reason),
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    fn unreachable(&self, reason: impl ToString) -> Error {
        Error::Connect { url: self.urls[0].to_string(), reason: reason.to_string() }
    }

    async fn serve(&self, address: SocketAddr, welcome_by: Instant) -> Result<(), Error> {
        let socket = timeout_at(welcome_by, carrier::dial(&self.urls[0], &self.tls, address));
        let socket = socket.await.map_err(|_| no_answer())??;
        let mut carrier = socket.open(&mut self.shared.lock().core, self.now())?;
        let mut timer = pin!(sleep_until(welcome_by));
        let outcome = loop {
            let turn = poll_fn(|cx| {
                let turn = self.poll_turn(cx, &mut *carrier, timer.as_mut(), welcome_by);
                self.shared.progress.notify_waiters();
                turn
            });
            match turn.await {
                // Subscribers get to run between reads, and their acks leave in one write.
                Ok(Turn::Again) => tokio::task::yield_now().await,
                Ok(Turn::Finished) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        let mut state = self.shared.lock();
        state.core.close();
        state.inbox.handle_disconnect();
        match outcome {
            // Hanging up is the broker's answer to a goodbye.
            Err(Error::Lost { .. }) if state.core.is_finished() => Ok(()),
            outcome => outcome,
        }
    }

    fn poll_turn(
        &self,
        cx: &mut Context<'_>,
        carrier: &mut dyn Carrier,
        mut timer: Pin<&mut Sleep>,
        welcome_by: Instant,
    ) -> Poll<Result<Turn, Error>> {
        let (state, now) = (&mut *self.shared.lock(), self.now());
        state.driver = Some(cx.waker().clone());
        state.prepare(now);
        let sent = carrier.transmit(cx, &mut state.core, now);
        // Also after a failed write: a broker that hung up may have said why.
        let received = carrier.receive(cx, state, now)?;
        let sent = if received { sent.unwrap_or(true) } else { sent? };
        if carrier.is_finished(&state.core) {
            return Poll::Ready(Ok(Turn::Finished));
        }
        let greeting = (!state.core.is_connected()).then_some(welcome_by);
        if greeting.is_some_and(|at| at <= Instant::now()) {
            return Poll::Ready(Err(no_answer()));
        }
        // Sending makes room for acks that had none, or clears the way for the goodbye.
        if received || (sent && (state.closing || !state.inbox.chores.is_empty())) {
            return Poll::Ready(Ok(Turn::Again));
        }
        let due = carrier.deadline(&state.core).into_iter().chain(state.inbox.deadline());
        let due = due.map(|at| self.start + Duration::from_millis(at)).chain(greeting).min();
        let Some(due) = due else { return Poll::Pending };
        // Most deadlines only ever move away, and waking early costs less than moving the timer.
        if due < timer.deadline() || timer.is_elapsed() {
            timer.as_mut().reset(due);
        }
        timer.poll(cx).map(|()| Ok(Turn::Again))
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}

/// Also covers a runtime that shuts down under the client.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.lock().end(Error::Closed);
        self.shared.progress.notify_waiters();
    }
}

enum Turn {
    Again,
    Finished,
}

/// Returns once a closing client has nothing to reconnect for, or has run out of time.
async fn give_up(shared: &Shared) -> Error {
    let until = async |check: fn(&State) -> bool| {
        while !check(&shared.lock()) {
            shared.parting.notified().await;
        }
    };
    until(|state| state.closing).await;
    let idle = until(|state| {
        let reconnecting = matches!(*state.status.borrow(), Status::Reconnecting(_));
        (reconnecting || state.connections == 0) && state.core.is_flushed()
    });
    let _ = tokio::time::timeout(CLOSE_TIME, idle).await;
    if shared.lock().core.is_flushed() { Error::Closed } else { Error::Unflushed }
}

fn no_answer() -> Error {
    Error::lost("no answer in time")
}
