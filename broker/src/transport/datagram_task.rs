//! What the tasks of a UDP socket and of a serial port share: wake-ups, key exchanges and the timer.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use motemq_wire::datagram::Token;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::key_thread::{KeyThread, Stage};
use super::udp_connections::{Encryption, KeyExchange, UdpConnections, UdpEvent};
use crate::engine::{NEVER, Transport};
use crate::hub::{Core, Hub, Wake, WakeQueue};
use crate::protocol::HELLO_TIMEOUT;

pub struct DatagramTask {
    pub connections: UdpConnections,
    wake_queue: Rc<WakeQueue>,
    key_thread: KeyThread,
    /// The key exchanges that have ended since the last turn.
    exchanged: Rc<RefCell<Vec<Exchanged>>>,
    timer: Pin<Box<Sleep>>,
    timer_at: u64,
}

type Exchanged = (Token, Option<Encryption>);

impl DatagramTask {
    pub fn new(hub: &Hub, transport: Transport, key_thread: KeyThread) -> Self {
        let random =
            || getrandom::u64().expect("the system gave randomness at the start").to_le_bytes();
        Self {
            connections: UdpConnections::new(hub.access.clone(), Box::new(random)).over(transport),
            wake_queue: Rc::default(),
            key_thread,
            exchanged: Rc::default(),
            timer: Box::pin(sleep_until(Instant::now())),
            timer_at: NEVER,
        }
    }

    /// Call this before receiving.
    pub fn begin_turn(&mut self, cx: &mut Context<'_>, core: &mut Core) {
        self.wake_queue.waker.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        for (link, encryption) in self.exchanged.take() {
            self.connections.handle_exchanged(&mut core.engine, link, encryption);
        }
    }

    /// Call this before sending.
    pub fn handle_woken(&mut self) {
        let mut woken = self.wake_queue.woken.borrow_mut();
        woken.drain(..).for_each(|client| self.connections.handle_woken(client));
    }

    /// Call this after receiving, and after sending.
    pub fn handle_events(&mut self, core: &mut Core) {
        while let Some(event) = self.connections.poll_event() {
            match event {
                UdpEvent::Joined(client) => {
                    core.set_waker(client, Some(Wake::Shared(self.wake_queue.clone())))
                }
                UdpEvent::Refused(peer, refusal) => core.log_refusal(peer, &refusal),
                UdpEvent::Exchange(link, exchange) => self.start_exchange(link, exchange),
            }
        }
    }

    /// Has the task woken at the next deadline. While nothing can be sent, that would only spin.
    pub fn arm(&mut self, cx: &mut Context<'_>, hub: &Hub, can_send: bool) {
        let deadline = if can_send { self.connections.deadline() } else { NEVER };
        let Some(instant) = hub.instant(deadline) else { return };
        if std::mem::replace(&mut self.timer_at, deadline) != deadline {
            self.timer.as_mut().reset(instant);
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    fn start_exchange(&self, link: Token, exchange: KeyExchange) {
        let (keys, exchanged) = (self.key_thread.clone(), self.exchanged.clone());
        let wake_queue = self.wake_queue.clone();
        tokio::task::spawn_local(async move {
            let exchanging = keys.run(Stage::New, || exchange.run());
            let encryption = timeout(Duration::from_millis(HELLO_TIMEOUT), exchanging).await;
            exchanged.borrow_mut().push((link, encryption.ok().flatten()));
            wake_queue.waker.borrow().iter().for_each(Waker::wake_by_ref);
        });
    }
}
