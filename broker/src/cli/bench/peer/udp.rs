//! The native protocol over UDP, with many datagrams per system call. The client's socket code
//! makes a call for each datagram, and the broker's is tied to its engine.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};

use motemq_client::sans_io::DatagramLink;
use motemq_wire::datagram::{MAX_DATAGRAM, MAX_FRAME};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use super::native::Native;
use super::{Counter, OVERHEAD_BYTES, Peer, PeerConfig, Result, Role};

/// Holds a window with the kernel's overhead. Linux cuts it to `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// The kernel may join datagrams up to this size into one slot.
const SLOT_BYTES: usize = 64 * 1024;
const SLOTS: usize = 16;
/// A batch must fit one IP packet before it is cut up.
const MAX_BATCH: usize = 65_000 / MAX_DATAGRAM;

pub struct UdpPeer {
    client: Native,
    link: DatagramLink,
    socket: UdpSocket,
    state: UdpSocketState,
    broker: SocketAddr,
    input: Vec<u8>,
    /// The datagrams to send, concatenated. `lengths` has the sizes of those after `sent` bytes.
    output: Vec<u8>,
    sent: usize,
    lengths: VecDeque<usize>,
    is_leaving: bool,
}

impl UdpPeer {
    pub fn new(peer_config: &PeerConfig, now: u64) -> Result<Self> {
        let most = MAX_FRAME - OVERHEAD_BYTES;
        if peer_config.plan.size > most {
            return Err(format!("a message must fit a datagram; use a --size up to {most}").into());
        }
        let broker = peer_config.plan.target.address;
        let local: IpAddr = match broker {
            _ if broker.ip().is_loopback() => broker.ip(),
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((local, 0))?;
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
        state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
        let slots =
            if matches!(peer_config.role, Role::Publisher | Role::Consumer) { SLOTS } else { 1 };
        let mut client = Native::new(peer_config)?;
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| error.to_string())?;
        Ok(Self {
            link: DatagramLink::open(&mut client.core, now, seed)?,
            client,
            socket,
            state,
            broker,
            input: vec![0; slots * SLOT_BYTES],
            output: Vec::new(),
            sent: 0,
            lengths: VecDeque::new(),
            is_leaving: false,
        })
    }

    /// Sends `output`, and says whether the socket took it all.
    fn send(&mut self) -> Result<bool> {
        while let Some(&size) = self.lengths.front() {
            // The kernel cuts a batch into equal datagrams, of which the last may be short.
            let most = self.state.max_gso_segments().min(MAX_BATCH);
            let equal = self.lengths.iter().take(most).take_while(|&&len| len == size).count();
            let short = self.lengths.get(equal).filter(|&&len| len < size && equal < most);
            let (count, len) = (equal + short.iter().len(), equal * size + short.unwrap_or(&0));
            let transmit = Transmit {
                destination: self.broker,
                ecn: None,
                contents: &self.output[self.sent..][..len],
                segment_size: (count > 1).then_some(size),
                src_ip: None,
            };
            match self.state.try_send((&self.socket).into(), &transmit) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                // The library has found that this route cannot batch, and turned that off.
                Err(_) if count > self.state.max_gso_segments() => continue,
                sent => sent?,
            }
            self.sent += len;
            self.lengths.drain(..count);
        }
        self.output.clear();
        self.sent = 0;
        Ok(true)
    }
}

impl Peer for UdpPeer {
    fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    fn is_ready(&self) -> bool {
        self.client.is_ready()
    }

    fn publish(&mut self, payload: &[u8]) -> Result<bool> {
        self.client.publish(payload)
    }

    fn unconfirmed(&self) -> usize {
        self.client.core.unconfirmed()
    }

    fn receive(&mut self, now: u64, counter: &mut Counter) -> Result<bool> {
        let slots = self.input.len() / SLOT_BYTES;
        let mut metas = [RecvMeta::default(); SLOTS];
        let mut chunks = self.input.chunks_mut(SLOT_BYTES);
        let mut buffers = metas.map(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let filled = match self.state.recv((&self.socket).into(), &mut buffers[..slots], &mut metas)
        {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            filled => filled?,
        };
        for (buffer, meta) in buffers.iter_mut().zip(&metas[..filled]) {
            for datagram in buffer[..meta.len].chunks_mut(meta.stride.max(1)) {
                let mut incoming = self.link.handle_datagram(&mut self.client.core, now, datagram);
                while let Some(event) =
                    self.link.poll_event(&mut self.client.core, now, &mut incoming)
                {
                    if !self.is_leaving {
                        self.client.handle_event(event, counter)?;
                    }
                }
            }
        }
        Ok(filled == slots.min(quinn_udp::BATCH_SIZE))
    }

    fn flush(&mut self, now: u64) -> Result<()> {
        if self.send()? {
            let mut scratch = [0; MAX_DATAGRAM];
            while let Some(datagram) =
                self.link.poll_transmit(&mut self.client.core, now, &mut scratch)
            {
                self.output.extend_from_slice(datagram);
                self.lengths.push_back(datagram.len());
            }
            self.send()?;
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: u64) -> Result<()> {
        let event = self.link.handle_timeout(&mut self.client.core, now);
        event.map_or(Ok(()), |event| self.client.handle_event(event, &mut Counter::default()))
    }

    fn leave(&mut self) -> Result<()> {
        self.is_leaving = true;
        Ok(self.client.core.goodbye()?)
    }

    fn has_left(&self) -> bool {
        self.client.core.is_finished()
    }
}
