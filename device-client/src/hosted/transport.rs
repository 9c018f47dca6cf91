//! The stream and datagram transports, which move bytes between a socket and the core.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use motemq_wire::datagram::MAX_DATAGRAM;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::Instant;

use super::state::State;
use super::traffic::Traffic;
use super::websocket::WebSocket;
use super::{Error, Scheme, Tls, Url};
use crate::sans_io::{DatagramLink, StreamLink};

type Core = crate::sans_io::Core<Vec<u8>>;

/// The most that one poll reads, unless a frame is larger.
const READ_BYTES: usize = 64 << 10;
const READ_DATAGRAMS: usize = 64;

/// One connection. A call that cannot finish its work registers the task's waker.
pub(super) trait Transport: Send {
    /// Sends what the socket will take, and says whether that was anything.
    fn transmit(&mut self, cx: &mut Context<'_>, core: &mut Core, now: u64) -> Result<bool, Error>;

    /// Handles a batch of input and any due timers. Returns whether to poll again at once.
    fn receive(&mut self, cx: &mut Context<'_>, state: &mut State, now: u64)
    -> Result<bool, Error>;

    fn deadline(&self, core: &Core) -> Option<u64>;

    /// Whether the broker has acknowledged the goodbye. On a stream it closes the connection
    /// instead.
    fn is_finished(&self, _core: &Core) -> bool {
        false
    }
}

/// A socket that is ready for the hello.
pub(super) enum Socket {
    Stream(Pin<Box<dyn ByteStream>>),
    Datagram(DatagramSocket),
}

pub(super) enum DatagramSocket {
    Udp(UdpSocket),
    #[cfg(feature = "serial")]
    Serial(super::serial::SerialPort),
}

impl DatagramSocket {
    /// Whether it is time to build a datagram. If not, the task is woken when it is.
    #[cfg_attr(not(feature = "serial"), expect(unused_variables))]
    fn is_ready(&mut self, cx: &mut Context<'_>) -> bool {
        match self {
            Self::Udp(_) => true,
            #[cfg(feature = "serial")]
            Self::Serial(port) => port.poll_ready(cx).is_ready(),
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, datagram: &[u8]) -> Poll<io::Result<()>> {
        match self {
            Self::Udp(socket) => socket.poll_send(cx, datagram).map_ok(drop),
            #[cfg(feature = "serial")]
            Self::Serial(port) => port.poll_ready(cx)?.map(|()| port.send(cx, datagram)),
        }
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>, room: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Udp(socket) => socket.poll_recv(cx, room),
            #[cfg(feature = "serial")]
            Self::Serial(port) => port.poll_recv(cx, room),
        }
    }
}

/// Opens a stream to a broker in this process.
#[derive(Clone)]
pub struct Dialer(pub Arc<dyn Fn() -> io::Result<BoxedStream> + Send + Sync>);

type BoxedStream = Pin<Box<dyn ByteStream>>;

impl std::fmt::Debug for Dialer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Dialer")
    }
}

/// Any stream of bytes.
pub trait ByteStream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> ByteStream for T {}

/// The addresses to try for `url`, in order. A serial port needs none, so it gets a placeholder.
pub(super) async fn resolve(url: &Url) -> io::Result<Vec<SocketAddr>> {
    #[cfg(feature = "serial")]
    if url.scheme() == Scheme::Serial {
        return Ok(vec![(Ipv4Addr::UNSPECIFIED, 0).into()]);
    }
    super::lookup::lookup(url.host(), url.port()).await
}

#[cfg_attr(not(feature = "quic"), expect(unused_variables))]
pub(super) async fn dial(
    url: &Url,
    tls: &Tls,
    address: SocketAddr,
    traffic: Option<&Traffic>,
) -> Result<Socket, Error> {
    let tcp = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        io::Result::Ok(stream)
    };
    let socket: io::Result<_> = async {
        Ok(match url.scheme() {
            Scheme::Tcp => Socket::Stream(Box::pin(tcp.await?)),
            Scheme::WebSocket => {
                Socket::Stream(Box::pin(WebSocket::native(url, Box::pin(tcp.await?)).await?))
            }
            #[cfg(feature = "tls")]
            Scheme::Tls => Socket::Stream(Box::pin(tls.connect(url.host(), tcp.await?).await?)),
            #[cfg(feature = "tls")]
            Scheme::SecureWebSocket => {
                let stream = Box::pin(tls.connect(url.host(), tcp.await?).await?);
                Socket::Stream(Box::pin(WebSocket::native(url, stream).await?))
            }
            #[cfg(feature = "quic")]
            Scheme::Quic => {
                let stream = Box::pin(super::quic::connect(tls, url.host(), address).await?);
                Socket::Stream(match traffic {
                    Some(traffic) => Box::pin(traffic.count(stream)),
                    None => stream,
                })
            }
            Scheme::Udp => {
                let socket = match address {
                    SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
                    SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
                };
                socket.connect(address).await?;
                Socket::Datagram(DatagramSocket::Udp(socket))
            }
            #[cfg(feature = "serial")]
            Scheme::Serial => {
                Socket::Datagram(DatagramSocket::Serial(super::serial::SerialPort::open(url)?))
            }
        })
    }
    .await;
    socket.map_err(Error::of_io)
}

impl Socket {
    pub fn open(
        self,
        core: &mut Core,
        now: u64,
        traffic: Option<Traffic>,
    ) -> Result<Box<dyn Transport>, Error> {
        Ok(match self {
            Self::Stream(stream) => {
                let link = StreamLink::open(core, now);
                Box::new(StreamTransport {
                    stream,
                    link,
                    input: vec![0; READ_BYTES],
                    filled: 0,
                    traffic,
                    moved_at: None,
                })
            }
            Self::Datagram(socket) => {
                let mut seed = [0; 32];
                getrandom::fill(&mut seed).map_err(Error::lost)?;
                let link = DatagramLink::open(core, now, seed)?;
                Box::new(DatagramTransport {
                    socket,
                    link,
                    unsent: Vec::new(),
                    is_blocked: false,
                    traffic,
                })
            }
        })
    }
}

struct StreamTransport {
    stream: Pin<Box<dyn ByteStream>>,
    link: StreamLink,
    /// Its first `filled` bytes are an unfinished frame.
    input: Vec<u8>,
    filled: usize,
    /// An uplink's counts, and the last sign of life in them that the core was told of.
    traffic: Option<Traffic>,
    moved_at: Option<Instant>,
}

impl Transport for StreamTransport {
    fn transmit(&mut self, cx: &mut Context<'_>, core: &mut Core, now: u64) -> Result<bool, Error> {
        let mut sent = false;
        while let bytes @ [_, ..] = self.link.poll_transmit(core) {
            match self.stream.as_mut().poll_write(cx, bytes).map_err(Error::of_io)? {
                Poll::Ready(0) => return Err(Error::peer_closed()),
                Poll::Ready(len) => self.link.handle_sent(core, now, len),
                Poll::Pending => break,
            }
            sent = true;
        }
        let _ = self.stream.as_mut().poll_flush(cx).map_err(Error::of_io)?;
        Ok(sent)
    }

    fn receive(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut State,
        now: u64,
    ) -> Result<bool, Error> {
        let mut room = ReadBuf::new(&mut self.input[self.filled..]);
        if self.stream.as_mut().poll_read(cx, &mut room).map_err(Error::of_io)?.is_pending() {
            return self.handle_timeout(state, now);
        }
        let end = match room.filled().len() {
            0 => return Err(Error::peer_closed()),
            len => self.filled + len,
        };
        let mut input = &self.input[..end];
        while let Some(event) = self.link.handle_input(&mut state.core, now, &mut input) {
            state.handle_event(now, event)?;
        }
        self.filled = input.len();
        if self.filled < end {
            self.input.copy_within(end - self.filled..end, 0);
        }
        if self.filled == self.input.len() {
            // The link has checked this frame's length against the limit.
            self.input.resize(2 * self.filled, 0);
        } else if self.filled == 0 && self.input.len() > READ_BYTES {
            self.input = vec![0; READ_BYTES];
        }
        self.handle_timeout(state, now).map(|_| true)
    }

    fn deadline(&self, core: &Core) -> Option<u64> {
        self.link.deadline(core)
    }
}

impl StreamTransport {
    /// Says whether a timer was due.
    fn handle_timeout(&mut self, state: &mut State, now: u64) -> Result<bool, Error> {
        // Part of a TLS record or a WebSocket message is life too. The core must know of it, since
        // it sends no ping while it waits for an answer.
        let moved_at = self.traffic.as_ref().and_then(Traffic::moved_at);
        if std::mem::replace(&mut self.moved_at, moved_at) != moved_at {
            state.core.handle_received(now);
        }
        let due = self.link.deadline(&state.core).is_some_and(|at| at <= now);
        let event = self.link.handle_timeout(&mut state.core, now);
        event.map_or(Ok(()), |event| state.handle_event(now, event)).map(|()| due)
    }
}

struct DatagramTransport {
    socket: DatagramSocket,
    link: DatagramLink,
    /// A datagram for which the socket had no room.
    unsent: Vec<u8>,
    is_blocked: bool,
    traffic: Option<Traffic>,
}

impl Transport for DatagramTransport {
    fn transmit(&mut self, cx: &mut Context<'_>, core: &mut Core, now: u64) -> Result<bool, Error> {
        let Self { socket, link, unsent, is_blocked, traffic } = self;
        *is_blocked = true;
        if !unsent.is_empty() && socket.poll_send(cx, unsent).map_err(Error::lost)?.is_pending() {
            return Ok(false);
        }
        unsent.clear();
        let (mut out, mut sent) = ([0; MAX_DATAGRAM], false);
        while socket.is_ready(cx) {
            let Some(datagram) = link.poll_transmit(core, now, &mut out) else {
                *is_blocked = false;
                break;
            };
            sent = true;
            traffic.iter().for_each(|traffic| traffic.add_sent(datagram.len()));
            if socket.poll_send(cx, datagram).map_err(Error::lost)?.is_pending() {
                unsent.extend(datagram);
                break;
            }
        }
        Ok(sent)
    }

    fn receive(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut State,
        now: u64,
    ) -> Result<bool, Error> {
        let (mut input, mut received) = ([0; MAX_DATAGRAM], false);
        for _ in 0..READ_DATAGRAMS {
            let mut room = ReadBuf::new(&mut input);
            if self.socket.poll_recv(cx, &mut room).map_err(Error::lost)?.is_pending() {
                break;
            }
            received = true;
            self.traffic.iter().for_each(|traffic| traffic.add_received(room.filled().len()));
            let mut incoming = self.link.handle_datagram(&mut state.core, now, room.filled_mut());
            while let Some(event) = self.link.poll_event(&mut state.core, now, &mut incoming) {
                if let Err(error) = state.handle_event(now, event) {
                    // Try to acknowledge the broker's close frame before leaving.
                    let _ = self.transmit(cx, &mut state.core, now);
                    return Err(error);
                }
            }
        }
        let due = self.deadline(&state.core).is_some_and(|at| at <= now);
        let event = self.link.handle_timeout(&mut state.core, now);
        event.map_or(Ok(()), |event| state.handle_event(now, event)).map(|()| received || due)
    }

    /// There is no deadline while the socket is full, or an overdue retransmission would busy-loop.
    fn deadline(&self, core: &Core) -> Option<u64> {
        self.link.deadline(core).filter(|_| !self.is_blocked)
    }

    fn is_finished(&self, core: &Core) -> bool {
        core.is_finished()
    }
}
