//! Time for the async drivers.

use core::future::{pending, poll_fn};
use core::pin::pin;
use core::task::Poll;

/// The application's clock, in milliseconds from any fixed start. It never goes back.
pub trait Clock {
    /// The time.
    fn now(&self) -> u64;

    /// Waits until [`now`](Self::now) is at least `at`.
    fn sleep_until(&mut self, at: u64) -> impl Future<Output = ()>;
}

/// A deadline in the past, for polling once without waiting.
pub(super) const AT_ONCE: Option<u64> = Some(0);

/// Awaits `io`, or drops it at the `deadline`. It is polled once even if that has passed.
pub(super) async fn with_deadline<T>(
    deadline: Option<u64>,
    clock: &mut impl Clock,
    io: impl Future<Output = T>,
) -> Option<T> {
    let mut io = pin!(io);
    let mut timer = pin!(async {
        match deadline {
            Some(at) if at <= clock.now() => {}
            Some(at) => clock.sleep_until(at).await,
            None => pending().await,
        }
    });
    poll_fn(|cx| match io.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
}
