//! A broker in memory, behind transports on which every call is an await point.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use base64::prelude::*;
use edge_ws::{FrameHeader, FrameType};
use motemq_client::device::{AsyncSocket, Clock};
use motemq_client::wire::datagram::Datagram;
use motemq_client::wire::link::Link;
use motemq_client::wire::{BrokerFrame, ClientFrame, Frame, MAGIC, split};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::peer::{WELCOME, confirm, datagram, deliver, describe_frame, encode};

/// A stream moves this many bytes at a time.
const PIECE: usize = 3;

/// The broker, the network and the clock.
#[derive(Clone, Default)]
pub struct Mock(pub Rc<RefCell<State>>);

#[derive(Default)]
pub struct State {
    pub now: u64,
    /// When the client wants to be woken.
    pub wake_at: Option<u64>,
    /// Whether a call has just returned `Pending` only to create an await point.
    pub yielded: bool,
    /// Each frame that the broker took, and each pong, in order.
    pub received: Vec<String>,
    /// Whether writes wait for ever.
    pub blocked: bool,
    pub speaks_websocket: bool,
    /// The calls that will go through at their next try.
    ready: Vec<&'static str>,
    unflushed: Vec<u8>,
    upgraded: bool,
    /// WebSocket frames, and then native frames, that are not yet whole.
    framed: Vec<u8>,
    stream: Vec<u8>,
    pub to_client: VecDeque<u8>,
    link: Option<Link>,
    datagrams: VecDeque<Vec<u8>>,
}

impl Mock {
    /// Waits once, and then until `act` has a result. It is cancel-safe.
    async fn call<T>(&self, name: &'static str, mut act: impl FnMut(&mut State) -> Option<T>) -> T {
        poll_fn(|_| {
            let state = &mut *self.0.borrow_mut();
            if !state.ready.contains(&name) {
                state.ready.push(name);
                state.yielded = true;
                return Poll::Pending;
            }
            let Some(result) = act(state) else { return Poll::Pending };
            state.ready.retain(|&ready| ready != name);
            Poll::Ready(result)
        })
        .await
    }
}

impl State {
    /// Welcomes, confirms and pongs, and answers a subscribe with three messages.
    fn answer(&mut self, body: &[u8]) -> Vec<BrokerFrame<'static>> {
        self.received.push(describe_frame(body));
        match ClientFrame::decode(body).unwrap().unwrap() {
            ClientFrame::Hello(_) => vec![WELCOME],
            ClientFrame::Ping => vec![BrokerFrame::Pong],
            ClientFrame::Publish(publish) => {
                publish.receipt.iter().map(|receipt| confirm(receipt.number)).collect()
            }
            ClientFrame::Subscribe { number, .. } => vec![
                BrokerFrame::Done { number },
                deliver(1, 0, "cmd", "good"),
                deliver(0, 0, "cmd", "ephemeral"),
                deliver(2, 0, "cmd", "bad"),
            ],
            _ => vec![],
        }
    }

    fn handle_stream(&mut self, bytes: &[u8]) -> Vec<u8> {
        let stream = [&self.stream, bytes].concat();
        let mut rest = stream.strip_prefix(&MAGIC).unwrap_or(&stream);
        let mut answers = Vec::new();
        while let Some(body) = split(&mut rest).unwrap() {
            answers.extend(self.answer(body));
        }
        self.stream = rest.to_vec();
        encode(&answers)
    }

    fn handle_websocket(&mut self, bytes: &[u8]) {
        self.framed.extend(bytes);
        if !self.upgraded {
            let request = String::from_utf8(std::mem::take(&mut self.framed)).unwrap();
            self.to_client.extend(upgrade_response(&request).as_bytes());
            self.to_client.extend(server_frame(FrameType::Ping, b"there?"));
            self.upgraded = true;
        }
        while let Ok((header, start)) = FrameHeader::deserialize(&self.framed) {
            let end = start + header.payload_len as usize;
            let mut payload: Vec<u8> = self.framed.drain(..end).skip(start).collect();
            assert!(header.mask_key.is_some());
            header.mask(&mut payload, 0);
            if header.frame_type == FrameType::Pong {
                self.received.push(format!("pong {}", String::from_utf8(payload).unwrap()));
                continue;
            }
            assert_eq!(header.frame_type, FrameType::Binary(false));
            for piece in self.handle_stream(&payload).chunks(20) {
                self.to_client.extend(server_frame(FrameType::Binary(false), piece));
            }
        }
    }

    fn handle_datagram(&mut self, bytes: &[u8]) {
        match Datagram::decode(bytes).unwrap() {
            (Datagram::Knock { nonce }, _) => {
                let link = self.link.insert(Link::new(*b"the link")).id();
                self.datagrams.push_back(datagram(Datagram::Invite { nonce, link }, &[]));
            }
            (Datagram::Data(data), mut frames) => {
                let mut link = self.link.take().unwrap();
                let mut arrival = link.handle_header(self.now, &data).expect("a copy");
                let mut answers = Vec::new();
                while let Some(body) = split(&mut frames).unwrap() {
                    assert!(link.take(&mut arrival), "a frame came out of turn");
                    answers.extend(self.answer(body));
                }
                if data.first.is_some() {
                    let header = link.header(self.now, answers.len() as u64);
                    self.datagrams.push_back(datagram(Datagram::Data(header), &answers));
                }
                self.link = Some(link);
            }
            other => panic!("{other:?}"),
        }
    }
}

pub fn upgrade_response(request: &str) -> String {
    assert!(request.ends_with("\r\n\r\n"), "{request:?}");
    let key = request.lines().find_map(|line| line.strip_prefix("Sec-WebSocket-Key: ")).unwrap();
    assert_eq!(BASE64_STANDARD.decode_slice(key, &mut [0; 32]).unwrap(), 16);
    let accept = derive_accept_key(key.as_bytes());
    format!("HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: {accept}\r\n\r\n")
}

pub fn server_frame(frame_type: FrameType, payload: &[u8]) -> Vec<u8> {
    let header = FrameHeader { frame_type, payload_len: payload.len() as u64, mask_key: None };
    let mut bytes = vec![0; header.serialized_len()];
    header.serialize(&mut bytes).unwrap();
    [&bytes, payload].concat()
}

impl Clock for Mock {
    fn now(&self) -> u64 {
        self.0.borrow().now
    }

    async fn sleep_until(&mut self, at: u64) {
        let timer = poll_fn(|_| {
            self.0.borrow_mut().wake_at = Some(at);
            if self.now() < at { Poll::Pending } else { Poll::Ready(()) }
        });
        timer.await;
    }
}

impl embedded_io::ErrorType for Mock {
    type Error = Infallible;
}

impl embedded_io_async::Read for Mock {
    async fn read(&mut self, room: &mut [u8]) -> Result<usize, Infallible> {
        let read = self.call("read", |state| {
            let len = room.len().min(state.to_client.len()).min(PIECE);
            room[..len].fill_with(|| state.to_client.pop_front().unwrap());
            (len > 0).then_some(len)
        });
        Ok(read.await)
    }
}

impl embedded_io_async::Write for Mock {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.call("write", |state| (!state.blocked).then(|| state.unflushed.extend(piece))).await;
        Ok(piece.len())
    }

    /// Nothing reaches the broker before this, as with TLS.
    async fn flush(&mut self) -> Result<(), Infallible> {
        let flush = self.call("flush", |state| {
            let bytes = std::mem::take(&mut state.unflushed);
            if state.speaks_websocket {
                state.handle_websocket(&bytes);
            } else {
                let answers = state.handle_stream(&bytes);
                state.to_client.extend(answers);
            }
            Some(())
        });
        flush.await;
        Ok(())
    }
}

impl AsyncSocket for Mock {
    type Error = Infallible;

    async fn send(&mut self, datagram: &[u8]) -> Result<(), Infallible> {
        self.call("send", |state| (!state.blocked).then(|| state.handle_datagram(datagram))).await;
        Ok(())
    }

    async fn receive(&mut self, room: &mut [u8]) -> Result<usize, Infallible> {
        let datagram = self.call("receive", |state| state.datagrams.pop_front()).await;
        room[..datagram.len()].copy_from_slice(&datagram);
        Ok(datagram.len())
    }
}
