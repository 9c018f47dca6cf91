//! The UDP socket of an MQTT-SN listener.

use std::future::poll_fn;
use std::io::{self, IoSliceMut};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

use crate::hub::{Core, Hub, Wake, WakeQueue};
use crate::protocol::mqttsn::{Event, Gateway, Path, PredefinedTopics};

/// What the socket's receive buffer is asked to hold, for bursts. The system may grant less.
const SOCKET_BUFFER: usize = 2 << 20;
/// How many datagrams a turn receives. The kernel may have joined more to the last one.
const RECEIVE_BUDGET: usize = 128;
/// How many datagrams a turn sends. It is more, so that answers do not fall behind requests.
const SEND_BUDGET: usize = 512;

pub struct MqttSn {
    socket: UdpSocket,
    state: UdpSocketState,
    gateway: Gateway,
    wake_queue: Rc<WakeQueue>,
    /// The datagram that is being sent.
    out: Vec<u8>,
    /// Where it goes, while it waits for the socket.
    unsent: Option<Path>,
}

impl MqttSn {
    pub fn new(
        hub: &Hub,
        socket: std::net::UdpSocket,
        topics: Rc<PredefinedTopics>,
    ) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER)?;
        let random = || getrandom::u64().expect("the system gave randomness at the start");
        Ok(Self {
            socket: UdpSocket::from_std(socket)?,
            state,
            gateway: Gateway::new(hub.access.clone(), topics, Box::new(random)),
            wake_queue: Rc::default(),
            out: Vec::new(),
            unsent: None,
        })
    }

    pub async fn serve(mut self, hub: Rc<Hub>) {
        let mut timer = pin!(sleep_until(Instant::now()));
        poll_fn(|cx| {
            self.wake_queue.waker.borrow_mut().get_or_insert_with(|| cx.waker().clone());
            hub.turn(|core| {
                self.receive(cx, core);
                self.send(cx, core);
                self.handle_events(core);
            });
            // While a datagram waits for the socket nothing can be sent, so a timer would only spin.
            if let Some(at) = hub.instant(self.gateway.deadline()).filter(|_| self.unsent.is_none())
            {
                timer.as_mut().reset(at);
                if timer.as_mut().poll(cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
            }
            Poll::Pending
        })
        .await
    }

    fn receive(&mut self, cx: &mut Context<'_>, core: &mut Core) {
        let mut received = 0;
        while self.socket.poll_recv_ready(cx).is_ready() {
            if received >= RECEIVE_BUDGET {
                return cx.waker().wake_by_ref();
            }
            let (mut slots, mut metas) =
                ([IoSliceMut::new(&mut core.read_buffer)], [RecvMeta::default()]);
            let receive = || self.state.recv((&self.socket).into(), &mut slots, &mut metas);
            // An error is about some earlier datagram, and retransmission deals with that.
            let count = self.socket.try_io(Interest::READABLE, receive).unwrap_or(0);
            received += 1;
            for meta in metas.iter().take(count) {
                let path = Path { remote: meta.addr, local: meta.dst_ip };
                let stride = meta.stride.max(1);
                for datagram in core.read_buffer[..meta.len].chunks(stride) {
                    self.gateway.handle_datagram(&mut core.engine, path, datagram);
                }
                received += meta.len.saturating_sub(1) / stride;
            }
        }
    }

    fn send(&mut self, cx: &mut Context<'_>, core: &mut Core) {
        for client in self.wake_queue.woken.borrow_mut().drain(..) {
            self.gateway.handle_woken(client);
        }
        for _ in 0..SEND_BUDGET {
            if self.unsent.is_none() {
                self.out.clear();
                self.unsent = self.gateway.poll_transmit(&mut core.engine, &mut self.out);
            }
            let Some(path) = self.unsent else { return };
            if self.socket.poll_send_ready(cx).is_pending() {
                return;
            }
            let transmit = Transmit {
                destination: path.remote,
                ecn: None,
                contents: &self.out,
                segment_size: None,
                src_ip: path.local,
            };
            let send = || self.state.try_send((&self.socket).into(), &transmit);
            // Any other failure is a lost datagram, as could happen anywhere along the way.
            let result = self.socket.try_io(Interest::WRITABLE, send);
            if !result.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                self.unsent = None;
            }
        }
        cx.waker().wake_by_ref();
    }

    fn handle_events(&mut self, core: &mut Core) {
        while let Some(event) = self.gateway.poll_event() {
            match event {
                Event::Joined(client) => {
                    core.set_waker(client, Some(Wake::Shared(self.wake_queue.clone())));
                }
                Event::Refused(peer, refusal) => core.log_refusal(peer, &refusal),
            }
        }
    }
}
