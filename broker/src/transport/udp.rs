//! The UDP socket: many datagrams to a system call, in both directions.

use std::future::poll_fn;
use std::io::{self, IoSliceMut};
use std::rc::Rc;
use std::task::{Context, Poll};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::datagram_task::DatagramTask;
use super::key_thread::KeyThread;
use super::udp_connections::Path;
use crate::engine::Transport;
use crate::hub::{Core, Hub};

/// What the socket's buffers are asked to hold, for bursts. The system may grant less.
const SOCKET_BUFFER: usize = 2 << 20;
/// Buffers for one receive. The kernel may join up to 64 KiB of datagrams in each; the pages that
/// it never fills cost no memory.
const SLOTS: usize = 8;
const SLOT_BYTES: usize = 64 * 1024;
/// The most that goes to the kernel as one batch of datagrams.
const MAX_BATCH_BYTES: usize = 60 * 1024;
/// How many datagrams a turn sends.
const SEND_BUDGET: usize = 1024;

pub struct Udp {
    socket: UdpSocket,
    state: UdpSocketState,
    task: DatagramTask,
    slots: Vec<u8>,
    /// Datagrams that are ready to go, end to end.
    out: Vec<u8>,
    /// The batch at the front of `out`. Its datagrams have one destination and, but for the last,
    /// one size.
    batch: Option<Batch>,
    /// The path of the datagram after the batch, which could not join it.
    next_path: Option<Path>,
}

#[derive(Clone, Copy)]
struct Batch {
    path: Path,
    segment: usize,
    len: usize,
}

impl Udp {
    pub fn new(hub: &Hub, socket: std::net::UdpSocket, key_thread: KeyThread) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER)?;
        state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER)?;
        Ok(Self {
            socket: UdpSocket::from_std(socket)?,
            state,
            task: DatagramTask::new(hub, Transport::Udp, key_thread),
            slots: vec![0; SLOTS * SLOT_BYTES],
            out: Vec::new(),
            batch: None,
            next_path: None,
        })
    }

    pub async fn serve(mut self, hub: Rc<Hub>) {
        poll_fn(|cx| {
            hub.turn(|core| {
                self.task.begin_turn(cx, core);
                self.receive(cx, core);
                self.send(cx, core);
            });
            self.task.arm(cx, &hub, self.batch.is_none());
            Poll::Pending
        })
        .await
    }

    fn receive(&mut self, cx: &mut Context<'_>, core: &mut Core) {
        if self.socket.poll_recv_ready(cx).is_pending() {
            return;
        }
        // Always poll again: the next turn finds out whether there is more to read.
        cx.waker().wake_by_ref();
        let mut chunks = self.slots.chunks_mut(SLOT_BYTES);
        let mut slots: [_; SLOTS] =
            std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let mut metas = [RecvMeta::default(); SLOTS];
        let receive = || self.state.recv((&self.socket).into(), &mut slots, &mut metas);
        // An error is about some earlier datagram, and retransmission deals with that.
        let count = self.socket.try_io(Interest::READABLE, receive).unwrap_or(0);
        for (slot, meta) in slots.iter().zip(&metas).take(count) {
            let path = Path { remote: meta.addr, local: meta.dst_ip };
            for datagram in slot[..meta.len].chunks(meta.stride.max(1)) {
                self.task.connections.handle_datagram(&mut core.engine, path, datagram);
            }
        }
        self.task.handle_events(core);
    }

    fn send(&mut self, cx: &mut Context<'_>, core: &mut Core) {
        self.task.handle_woken();
        let mut budget = SEND_BUDGET;
        while self.socket.poll_send_ready(cx).is_ready() {
            if budget == 0 {
                cx.waker().wake_by_ref();
                break;
            }
            let Some(Batch { path, segment, len }) = self.gather(core) else { break };
            let transmit = Transmit {
                destination: path.remote,
                ecn: None,
                contents: &self.out[..len],
                segment_size: (len > segment).then_some(segment),
                src_ip: path.local,
            };
            let send = || self.state.try_send((&self.socket).into(), &transmit);
            // Any other failure is a lost datagram, as could happen anywhere along the way.
            if self
                .socket
                .try_io(Interest::WRITABLE, send)
                .is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock)
            {
                continue;
            }
            budget = budget.saturating_sub(len.div_ceil(segment));
            self.out.drain(..len);
            self.batch = self.next_path.take().map(|path| Batch {
                path,
                segment: self.out.len(),
                len: self.out.len(),
            });
        }
        self.task.handle_events(core);
    }

    /// Collects datagrams for as long as the kernel can take them in one call.
    fn gather(&mut self, core: &mut Core) -> Option<Batch> {
        let most = self.state.max_gso_segments();
        while self.next_path.is_none() {
            let start = self.out.len();
            let Some(path) = self.task.connections.poll_transmit(&mut core.engine, &mut self.out)
            else {
                break;
            };
            let len = self.out.len() - start;
            match &mut self.batch {
                None => self.batch = Some(Batch { path, segment: len, len }),
                Some(batch)
                    if batch.path == path
                        && len <= batch.segment
                        && batch.len % batch.segment == 0
                        && batch.len + len <= MAX_BATCH_BYTES.min(most * batch.segment) =>
                {
                    batch.len += len;
                }
                Some(_) => self.next_path = Some(path),
            }
        }
        self.batch
    }
}
