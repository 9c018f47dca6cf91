//! Timeouts for a peer's silence, which do not count a pause or a stall of the broker against it.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use crate::engine::Grace;

/// Ready once its deadline has passed while the broker was listening; see [`Grace`].
pub struct PeerTimer(Box<State>);

struct State {
    sleep: Pin<Box<Sleep>>,
    /// `grace` and `timeout` count milliseconds from here.
    start: Instant,
    timeout: u64,
    grace: Grace,
}

impl PeerTimer {
    pub fn new(deadline: Instant) -> Self {
        let (start, grace) = (Instant::now(), Grace::new(u64::MAX));
        let timeout = deadline.saturating_duration_since(start).as_millis() as u64 + 1;
        let sleep = Box::pin(sleep_until(start + Duration::from_millis(grace.next_look(timeout))));
        Self(Box::new(State { sleep, start, timeout, grace }))
    }
}

impl Future for PeerTimer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let State { sleep, start, timeout, grace } = &mut *self.0;
        while sleep.as_mut().poll(cx).is_ready() {
            if grace.has_passed(*timeout, start.elapsed().as_millis() as u64) {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(*start + Duration::from_millis(grace.next_look(*timeout)));
        }
        Poll::Pending
    }
}

/// Awaits something that the peer must do by `deadline`. Returns `None` if it does not.
pub async fn peer_timeout<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = future => Some(output),
        () = PeerTimer::new(deadline) => None,
    }
}

/// Gives hyper such timers, for the head of a request.
pub struct HttpTimers;

impl hyper::rt::Sleep for PeerTimer {}

impl hyper::rt::Timer for HttpTimers {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(PeerTimer::new(Instant::now() + duration))
    }

    fn sleep_until(&self, deadline: std::time::Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(PeerTimer::new(deadline.into()))
    }
}
