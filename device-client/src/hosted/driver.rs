//! The task that connects, moves bytes, and connects again.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout_at};

use super::state::{Shared, State};
use super::traffic::Traffic;
use super::transport::{self, ByteStream, Dialer, Socket, Transport};
use super::{Error, Status, Tls, Url};
use crate::sans_io::Backoff;

/// The time allowed for trying every URL once, from the DNS lookup to the welcome.
const CONNECT_TIME: Duration = Duration::from_secs(9);
/// The least time allowed for one address, however many are left to try.
const ADDRESS_TIME: Duration = Duration::from_secs(2);
const CLOSE_TIME: Duration = Duration::from_secs(10);

pub(super) struct Driver {
    shared: Arc<Shared>,
    /// The brokers' URLs. The one in use is first.
    urls: Vec<Url>,
    tls: Tls,
    uplink: Option<Uplink>,
    /// If present, it is used in place of the URLs.
    dialer: Option<Dialer>,
    /// The core's time counts from here.
    start: Instant,
    backoff: Backoff,
}

/// What a broker's uplink brings to its one connection.
pub(super) struct Uplink {
    /// A stream that is ready for the hello, and already counted in `traffic`.
    pub stream: Option<Pin<Box<dyn ByteStream>>>,
    pub traffic: Traffic,
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        urls: Vec<Url>,
        tls: Tls,
        uplink: Option<Uplink>,
        dialer: Option<Dialer>,
        random: u64,
    ) -> Self {
        Self {
            shared,
            urls,
            tls,
            uplink,
            dialer,
            start: Instant::now(),
            backoff: Backoff::new(random),
        }
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let (reconnecting, closing) =
            (pin!(self.keep_connected()), pin!(close_without_goodbye(&shared)));
        let (Either::Left((reason, _)) | Either::Right((reason, _))) =
            select(reconnecting, closing).await;
        shared.lock().end(reason);
    }

    /// Returns why the client has stopped for good.
    async fn keep_connected(&mut self) -> Error {
        loop {
            let Err(error) = self.try_urls().await else { return Error::Closed };
            {
                let state = self.shared.lock();
                let over =
                    state.connections == 0 || state.core.is_finished() || self.uplink.is_some();
                if error.is_final() || over {
                    return error;
                }
                state.status.send_replace(Status::Reconnecting(error));
            }
            self.shared.disconnecting.notify_one();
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

    /// As `try_urls`, for the addresses that the first URL resolves to.
    async fn try_addresses(&mut self, deadline: Instant) -> Result<(), Error> {
        if let Some(stream) = self.uplink.as_mut().and_then(|uplink| uplink.stream.take()) {
            return self.serve(Socket::Stream(stream), deadline).await;
        }
        if let Some(Dialer(dial)) = &self.dialer {
            let (stream, connections) =
                (dial().map_err(Error::lost)?, self.shared.lock().connections);
            let outcome = self.serve(Socket::Stream(stream), deadline).await;
            if self.shared.lock().connections > connections {
                self.backoff.reset();
            }
            return outcome;
        }
        let addresses = match timeout_at(deadline, transport::resolve(&self.urls[0])).await {
            Ok(found) => found.map_err(|error| self.unreachable(error))?,
            Err(_) => return Err(self.unreachable("looking up the name timed out")),
        };
        let mut failure = self.unreachable("the name has no address");
        for (index, &address) in addresses.iter().enumerate() {
            let left = deadline.saturating_duration_since(Instant::now());
            let share = (left / (addresses.len() - index) as u32).max(ADDRESS_TIME).min(left);
            let connections = self.shared.lock().connections;
            let (welcome_by, traffic) = (Instant::now() + share, self.traffic());
            let dial = transport::dial(&self.urls[0], &self.tls, address, traffic.as_ref());
            let outcome = match timeout_at(welcome_by, dial).await {
                Ok(Ok(socket)) => self.serve(socket, welcome_by).await,
                Ok(Err(error)) => Err(error),
                Err(_) => Err(no_answer()),
            };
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

    fn traffic(&self) -> Option<Traffic> {
        self.uplink.as_ref().map(|uplink| uplink.traffic.clone())
    }

    async fn serve(&mut self, socket: Socket, welcome_by: Instant) -> Result<(), Error> {
        let mut transport =
            socket.open(&mut self.shared.lock().core, self.now(), self.traffic())?;
        let mut timer = pin!(sleep_until(welcome_by));
        let mut last_fired = None;
        let outcome = loop {
            let turn = poll_fn(|cx| {
                // After a pause of the process, timers fire before the runtime has seen what waits
                // in the socket. Yielding makes it look, before the broker is found silent.
                let fired = timer.is_elapsed().then(|| timer.deadline());
                if fired.is_some() && std::mem::replace(&mut last_fired, fired) != fired {
                    return Poll::Ready(Ok(Turn::Again));
                }
                let turn = self.poll_turn(cx, &mut *transport, timer.as_mut(), welcome_by);
                self.shared.progress.notify_waiters();
                turn
            });
            match turn.await {
                // Yield, so that subscribers run between reads and their acks are batched in one
                // write.
                Ok(Turn::Again) => tokio::task::yield_now().await,
                Ok(Turn::Finished) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        let mut state = self.shared.lock();
        state.core.close();
        state.inbox.handle_disconnect();
        match outcome {
            // The broker answers a goodbye by closing the connection.
            Err(Error::Lost { .. }) if state.core.is_finished() => Ok(()),
            outcome => outcome,
        }
    }

    fn poll_turn(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut dyn Transport,
        mut timer: Pin<&mut Sleep>,
        welcome_by: Instant,
    ) -> Poll<Result<Turn, Error>> {
        let (state, now) = (&mut *self.shared.lock(), self.now());
        state.driver = Some(cx.waker().clone());
        state.prepare(now);
        let sent = transport.transmit(cx, &mut state.core, now);
        // Read even after a failed write, since a broker that closed may have sent its reason.
        let received = transport.receive(cx, state, now)?;
        let sent = if received { sent.unwrap_or(true) } else { sent? };
        if transport.is_finished(&state.core) {
            return Poll::Ready(Ok(Turn::Finished));
        }
        let welcome_deadline = (!state.core.is_connected()).then_some(welcome_by);
        if welcome_deadline.is_some_and(|at| at <= Instant::now()) {
            return Poll::Ready(Err(no_answer()));
        }
        // Poll again after sending: the outbox may now have room for waiting acks or the goodbye.
        if received || (sent && (state.closing || !state.inbox.outgoing.is_empty())) {
            return Poll::Ready(Ok(Turn::Again));
        }
        let due = transport.deadline(&state.core).into_iter().chain(state.inbox.deadline());
        let due =
            due.map(|at| self.start + Duration::from_millis(at)).chain(welcome_deadline).min();
        let Some(due) = due else { return Poll::Pending };
        // The timer is not reset for a later deadline, since waking early costs less than a reset.
        if due < timer.deadline() || timer.is_elapsed() {
            timer.as_mut().reset(due);
        }
        timer.poll(cx).map(|()| Ok(Turn::Again))
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}

/// Ends the client and wakes its callers, also when the runtime shuts down and drops the task.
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

/// Returns once a closing client is disconnected with nothing to flush, or after `CLOSE_TIME`.
async fn close_without_goodbye(shared: &Shared) -> Error {
    let until = async |check: fn(&State) -> bool| {
        while !check(&shared.lock()) {
            shared.disconnecting.notified().await;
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
