//! The WebSocket layer, against a server that sends arbitrary bytes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;

use edge_ws::{FrameHeader, FrameType};
use embedded_io::{ErrorType, Read, ReadReady, Write};
use motemq_client::device::{WebSocket, WebSocketError};

use super::mock::{server_frame, upgrade_response};

type Error = WebSocketError<Infallible>;
type Client<'a> = WebSocket<&'a Server, Vec<u8>>;

#[derive(Default)]
struct Server {
    to_client: RefCell<VecDeque<u8>>,
    received: RefCell<Vec<u8>>,
}

impl Server {
    /// A client that has sent its request, and the response that would accept it.
    fn requested(&self) -> (Client<'_>, String) {
        let mut client = WebSocket::new(self, vec![0; 320], "pi:18602", "/", 5).unwrap();
        assert_eq!(client.poll_upgrade(), Ok(false));
        (client, upgrade_response(str::from_utf8(&self.received.take()).unwrap()))
    }

    fn upgraded(&self) -> Client<'_> {
        let (mut client, response) = self.requested();
        self.send(response.as_bytes());
        assert_eq!(client.poll_upgrade(), Ok(true));
        client
    }

    fn send(&self, bytes: &[u8]) {
        self.to_client.borrow_mut().extend(bytes);
    }

    fn frames(&self) -> Vec<(FrameType, Vec<u8>)> {
        let mut bytes = self.received.take();
        std::iter::from_fn(|| {
            let (header, start) = FrameHeader::deserialize(&bytes).ok()?;
            let end = start + header.payload_len as usize;
            let mut payload: Vec<u8> = bytes.drain(..end).skip(start).collect();
            header.mask(&mut payload, 0);
            Some((header.frame_type, payload))
        })
        .collect()
    }
}

impl ErrorType for &Server {
    type Error = Infallible;
}

impl ReadReady for &Server {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!self.to_client.borrow().is_empty())
    }
}

impl Read for &Server {
    fn read(&mut self, room: &mut [u8]) -> Result<usize, Infallible> {
        assert!(self.read_ready()?, "this would block");
        Ok(std::io::Read::read(&mut *self.to_client.borrow_mut(), room).unwrap())
    }
}

impl Write for &Server {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        self.received.borrow_mut().extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// All that can be read without blocking.
fn read_all(client: &mut Client) -> Result<Vec<u8>, Error> {
    let (mut all, mut room) = (Vec::new(), [0; 100]);
    while client.read_ready()? {
        match client.read(&mut room)? {
            0 => return Err(Error::Closed),
            len => all.extend(&room[..len]),
        }
    }
    Ok(all)
}

#[test]
fn messages_of_any_size_and_shape_are_one_stream() {
    let server = Server::default();
    let mut client = server.upgraded();
    let long = vec![7; 70_000];
    for (kind, payload) in [
        (FrameType::Binary(true), &b"a"[..]),
        (FrameType::Ping, &[9; 125]),
        (FrameType::Continue(false), b""),
        (FrameType::Pong, b"unasked"),
        (FrameType::Continue(true), &long[..300]),
        (FrameType::Binary(false), &long),
        (FrameType::Ping, b""),
    ] {
        server.send(&server_frame(kind, payload));
    }
    assert_eq!(read_all(&mut client).unwrap(), [&b"a"[..], &long[..300], &long].concat());
    assert_eq!(server.frames(), [(FrameType::Pong, vec![9; 125]), (FrameType::Pong, vec![])]);

    client.write_all(&long[..1000]).unwrap();
    client.flush().unwrap();
    assert_eq!(
        server.frames().into_iter().flat_map(|frame| frame.1).collect::<Vec<_>>(),
        [7; 1000]
    );

    server.send(&server_frame(FrameType::Close, b"\x03\xE9bye"));
    assert_eq!(read_all(&mut client), Err(Error::Closed));
    assert_eq!(server.frames(), [(FrameType::Close, vec![3, 0xE9])]);
    assert_eq!(client.write(b"late"), Err(Error::Closed));
}

#[test]
fn the_response_must_accept_this_request() {
    let cookie = format!("\r\nSet-Cookie: {}\r\nsec-websocket-ACCEPT:", "x".repeat(4000));
    for (old, new, outcome) in [
        ("\r\nSec-WebSocket-Accept: ", &*cookie, Ok(true)),
        ("Accept: ", "Accept: x", Err(Error::Malformed)),
        ("Accept", "Other", Err(Error::Malformed)),
        (" 101", " 403", Err(Error::Refused { status: 403 })),
        ("HTTP/1.1", "SSH-2.0", Err(Error::Malformed)),
    ] {
        let server = Server::default();
        let (mut client, response) = server.requested();
        server.send(response.replacen(old, new, 1).as_bytes());
        assert_eq!(client.poll_upgrade(), outcome, "{new}");
    }
}

#[test]
fn frames_that_a_broker_never_sends_are_malformed() {
    let long_ping = server_frame(FrameType::Ping, &[0; 126]);
    for bytes in [&b"\x81\x01a"[..], b"\x82\x81mask.", b"\xC2\x00", b"\x83\x00", &long_ping] {
        let server = Server::default();
        let mut client = server.upgraded();
        server.send(bytes);
        assert_eq!(read_all(&mut client), Err(Error::Malformed), "{bytes:?}");
    }
}

#[test]
fn no_bytes_cause_a_panic_or_a_blocking_read() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let server = Server::default();
        let mut client = if seed % 4 == 0 { server.requested().0 } else { server.upgraded() };
        let likely = [0, 1, 2, 10, 125, 126, 127, 0x80, 0x82, 0x88, 0x89, 0x8A, 0xFF];
        for _ in 0..rng.usize(..300) {
            server.send(&[if rng.u8(..8) == 0 { rng.u8(..) } else { rng.choice(likely).unwrap() }]);
            let _ = read_all(&mut client);
        }
    }
}

#[test]
fn a_bad_address_or_a_small_buffer_is_an_error() {
    let server = Server::default();
    let new = |len, host, path| WebSocket::new(&server, vec![0; len], host, path, 1).err();
    for (host, path) in [("", "/"), ("pi", "x"), ("pi\r\nX: y", "/"), ("pi", "/a b")] {
        assert_eq!(new(400, host, path), Some(Error::BadAddress));
    }
    let Some(Error::BufferTooSmall { needed }) = new(0, "pi", "/") else { panic!() };
    assert!(needed <= 303, "{needed}");
    assert_eq!(new(needed, "pi", "/"), None);
    assert_eq!(new(needed - 1, "pi", "/"), Some(Error::BufferTooSmall { needed }));
}
