//! One connection's task, for any transport that is a stream.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use motemq_wire::Code;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout};

use super::timeout::PeerTimer;
use crate::access::Gate;
use crate::engine::{ConnectionInfo, Engine, NEVER, Refusal};
use crate::hub::{Core, Hub, READ_BYTES, Wake};
use crate::protocol::{Connection, HELLO_TIMEOUT, PayloadRef};

/// How long a peer may stop in the middle of a frame, which holds memory.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer gets to read why it was closed.
pub(super) const LINGER: Duration = Duration::from_secs(2);
/// Unfinished input below this is not worth closing a connection for.
const LARGE_INPUT: usize = 64 * 1024;
/// How much one turn writes. It is far above a read, so that many publishers can feed one reader.
const WRITE_BYTES: usize = 2 << 20;

/// A transport that carries one connection's byte stream: a plain socket or a WebSocket.
pub trait StreamTransport {
    /// Passes a bounded batch of input to `connection`. `Pending` may come after some input.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        engine: &mut Engine,
        buffer: &mut [u8],
        connection: &mut Connection,
    ) -> Poll<io::Result<Received>>;

    /// The total number of bytes received.
    fn received(&self) -> u64;

    /// How many bytes of an incomplete message are buffered.
    fn unfinished_len(&self) -> usize;

    /// The memory that output takes while the peer does not read it.
    fn unsent_len(&self) -> usize;

    /// Appends the output for one [`send`](Self::send).
    fn fill(
        &mut self,
        engine: &mut Engine,
        connection: &mut Connection,
        out: &mut Vec<u8>,
    ) -> Filled;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Takes all that [`fill`](Self::fill) made. Call it only when ready.
    fn send(
        &mut self,
        cx: &mut Context<'_>,
        buffered: &[u8],
        payloads: PayloadRefs,
    ) -> io::Result<()>;

    /// Pings the peer, if the transport has a ping of its own.
    fn probe(&mut self) -> io::Result<()>;

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Ends the stream so that the peer can still read all that was sent.
    async fn close(self);
}

pub struct Filled {
    /// Whether there may be more output.
    pub more: bool,
    /// Payloads to send by reference, between the bytes that were appended.
    pub payloads: PayloadRefs,
}

/// The payloads that one write sends by reference.
pub type PayloadRefs = SmallVec<[PayloadRef; 4]>;

pub enum Received {
    /// There may be more, after others have had a turn.
    More,
    End,
}

/// How long a peer has for its hello. A connection over a limit gets less, since its hello only
/// shows which protocol to refuse it in.
pub fn hello_timeout(gate: &Gate) -> Duration {
    gate.check().map_or(LINGER, |()| Duration::from_millis(HELLO_TIMEOUT))
}

/// Serves a connection until it ends. Its hello is due by `hello_by`.
///
/// This is no `async fn`, whose future would keep a second copy of the arguments.
pub fn serve<P: StreamTransport>(
    hub: &Rc<Hub>,
    transport: P,
    peer: ConnectionInfo,
    gate: Gate,
    hello_by: Instant,
) -> impl Future<Output = ()> + use<P> {
    let (hub, connection) = (hub.clone(), hub.turn(|core| Connection::new(gate, &core.engine)));
    let timer = Some((Waiting::Hello, PeerTimer::new(hello_by)));
    let mut task = Task {
        transport,
        connection,
        timer,
        registered: false,
        blocked: false,
        unfinished: (0, NEVER),
    };
    async move {
        let orderly = poll_fn(|cx| hub.turn(|core| task.poll(cx, core, peer))).await.is_ok();
        hub.turn(|core| task.release(core, peer));
        if orderly {
            let _ = Box::pin(timeout(LINGER, task.transport.close())).await;
        }
    }
}

struct Task<P> {
    transport: P,
    connection: Connection,
    /// An idle, established connection has no timer, since the engine tracks its keep-alive.
    timer: Option<(Waiting, PeerTimer)>,
    registered: bool,
    /// Whether the peer is holding up output.
    blocked: bool,
    /// The size of the incomplete input, and the time at which it began.
    unfinished: (usize, u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiting {
    Hello,
    /// For more than this many bytes to have come.
    Rest(u64),
    /// For the peer to take the last output.
    Reader,
}

impl<P: StreamTransport> Task<P> {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        core: &mut Core,
        peer: ConnectionInfo,
    ) -> Poll<io::Result<()>> {
        let (mut more, mut ended) = (false, false);
        #[cfg(not(feature = "hashes"))]
        let may_read = true;
        #[cfg(feature = "hashes")]
        let may_read = self.connection.poll_login(cx, &mut core.engine).is_ready();
        let client = self.connection.client();
        if may_read
            && self.connection.is_open(&core.engine)
            && !client.is_some_and(|id| core.engine.pause_reading(id))
        {
            let budget = core.engine.limits().memory_budget;
            let len =
                if self.connection.has_large_frames() && core.engine.has_spare_memory(budget / 2) {
                    core.read_buffer.len()
                } else {
                    // A message can take twenty times its length in memory, or more if it has many queues,
                    // and a flooder can be paused only between reads.
                    READ_BYTES.min(budget / 64)
                };
            match self.transport.poll_receive(
                cx,
                &mut core.engine,
                &mut core.read_buffer[..len],
                &mut self.connection,
            )? {
                // The next turn starts the wait. An end of the stream is read again after that.
                #[cfg(feature = "hashes")]
                _ if self.connection.is_waiting() => more = true,
                Poll::Ready(Received::More) => more = true,
                Poll::Ready(Received::End) if self.connection.is_mid_frame() => {
                    let why = "the stream ended in the middle of a frame";
                    self.connection.fail(&mut core.engine, Refusal::new(Code::MALFORMED, why));
                }
                Poll::Ready(Received::End) => ended = true,
                Poll::Pending => {}
            }
        }
        if let Some(client) = self.connection.client().filter(|_| !self.registered) {
            core.set_waker(client, Some(Wake::Task(cx.waker().clone())));
            core.engine.note_connected(client, self.connection.contact(peer));
            self.registered = true;
        }
        self.poll_timer(cx, &mut core.engine)?;
        // A peer that has stopped sending may still read what is ready for it.
        self.blocked = self.poll_send(cx, core)?.is_pending();
        if (!self.blocked && self.connection.is_over()) || ended {
            return Poll::Ready(Ok(()));
        }
        if self.blocked && client.is_some_and(|id| core.engine.is_abandoned(id)) {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        self.report_stalls(&mut core.engine);
        if more {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Tells the engine whether the peer is stalling output or input. The engine uses that to
    /// choose whom to close when memory is short.
    fn report_stalls(&mut self, engine: &mut Engine) {
        let len = self.transport.unfinished_len().max(self.connection.unfinished_len());
        // While the incomplete input only grows, it counts as the same frame.
        let since = match self.unfinished {
            _ if len < LARGE_INPUT => NEVER,
            (before, since) if len >= before => since.min(engine.now().steady),
            _ => engine.now().steady,
        };
        self.unfinished = (len, since);
        if let Some(client) = self.connection.client() {
            let unsent = self.blocked.then(|| self.transport.unsent_len() as u32);
            engine.handle_stalls(client, unsent, since);
        }
    }

    /// Ready once all output is sent.
    fn poll_send(&mut self, cx: &mut Context<'_>, core: &mut Core) -> Poll<io::Result<()>> {
        let out = &mut core.write_buffer;
        let mut sent = 0;
        loop {
            ready!(self.transport.poll_ready(cx))?;
            if self.connection.take_probe() {
                self.transport.probe()?;
                continue;
            }
            out.clear();
            let Filled { more, payloads } =
                self.transport.fill(&mut core.engine, &mut self.connection, out);
            let len =
                out.len() + payloads.iter().map(|payload| payload.bytes().len()).sum::<usize>();
            if len > 0 {
                self.transport.send(cx, out, payloads)?;
                sent += len;
            }
            if !more && !self.connection.wants_probe() {
                return self.transport.poll_flush(cx);
            }
            // One large frame must not leave the shared buffer large for good.
            out.clear();
            out.shrink_to(256 * 1024);
            if sent >= WRITE_BYTES {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }

    fn poll_timer(&mut self, cx: &mut Context<'_>, engine: &mut Engine) -> io::Result<()> {
        loop {
            let current = self.timer.as_ref().map(|(waiting, _)| *waiting);
            let start = |waiting, time| Some((waiting, PeerTimer::new(Instant::now() + time)));
            let mid_frame = self.connection.is_mid_frame() || self.transport.unfinished_len() > 0;
            match current {
                Some(Waiting::Reader) => {}
                _ if !self.connection.is_open(engine) => {
                    self.timer = start(Waiting::Reader, LINGER)
                }
                Some(Waiting::Hello) if self.connection.client().is_none() => {}
                // A busy stream is mid-frame after most reads, so the timer is left to run out.
                Some(Waiting::Rest(_)) => {}
                _ if mid_frame => {
                    self.timer = start(Waiting::Rest(self.transport.received()), STALL_TIMEOUT)
                }
                _ => self.timer = None,
            }
            let fired = self.timer.take_if(|(_, timer)| Pin::new(timer).poll(cx).is_ready());
            let why = match fired {
                None => return Ok(()),
                Some((Waiting::Reader, _)) => return Err(io::ErrorKind::TimedOut.into()),
                Some((Waiting::Hello, _)) => "no hello within 10 s; send it first",
                Some((Waiting::Rest(received), _))
                    if mid_frame && received == self.transport.received() =>
                {
                    "a frame stopped short for 30 s; check its length"
                }
                Some((Waiting::Rest(_), _)) => continue,
            };
            self.connection.fail(engine, Refusal::new(Code::TIMED_OUT, why));
        }
    }

    fn release(&mut self, core: &mut Core, peer: ConnectionInfo) {
        let (client, peer) = (self.connection.client(), self.connection.contact(peer));
        client.into_iter().for_each(|client| core.set_waker(client, None));
        self.timer = None;
        match (self.connection.release(&mut core.engine), client) {
            (Some(refusal), Some(_)) => core.log_refusal(peer.address, &refusal),
            (Some(refusal), None) => core.reject_claim(peer, self.connection.claim(), &refusal),
            (None, _) => {}
        }
    }
}
