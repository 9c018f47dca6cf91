//! Plain sockets, for what the client would never send.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use motemq_wire::options::Options;
use motemq_wire::{
    BrokerFrame, ClientFrame, Code, Frame, Header, Hello, MAGIC, Publish, Receipt, TopicRef,
};

use super::{Broker, TIMEOUT};

pub const HELLO: Hello<'static> = Hello {
    capabilities: 0,
    epoch: 0,
    max_frame: 1 << 20,
    window: 16,
    keep_alive_s: 0,
    name: "",
    session: false,
    will: None,
    options: Options::NONE,
};

/// A blocking connection that speaks the native protocol frame by frame.
pub struct Raw {
    pub socket: TcpStream,
    frame: Vec<u8>,
}

impl Raw {
    /// Connects, and sends nothing.
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self { socket, frame: Vec::new() }
    }

    /// Connects, sends `hello`, and expects a Welcome.
    pub fn hello(broker: &Broker, hello: Hello<'_>) -> Self {
        let mut raw = Self::connect(broker.setup.tcp);
        raw.write(&[&MAGIC[..], &encode(ClientFrame::Hello(hello))].concat());
        assert!(matches!(raw.receive(), BrokerFrame::Welcome(_)));
        raw
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    /// Sends a frame, and returns the next that comes.
    pub fn ask(&mut self, frame: ClientFrame<'_>) -> BrokerFrame<'_> {
        self.write(&encode(frame));
        self.receive()
    }

    pub fn receive(&mut self) -> BrokerFrame<'_> {
        self.frame.clear();
        let header = loop {
            let mut byte = [0];
            self.socket.read_exact(&mut byte).unwrap();
            self.frame.extend(byte);
            if let Some(header) = Header::parse(&self.frame).unwrap() {
                break header;
            }
        };
        self.frame.resize(header.frame_len, 0);
        let body = &mut self.frame[header.prefix_len..];
        self.socket.read_exact(body).unwrap();
        BrokerFrame::decode(body).unwrap().unwrap()
    }

    /// Checks that a Close comes next, with a reason, and that the stream ends there.
    #[track_caller]
    pub fn assert_closed(mut self, expected: Code) {
        match self.receive() {
            BrokerFrame::Close { code, reason } if code == expected && !reason.is_empty() => {}
            other => panic!("{other:?} came in place of a close with {expected}"),
        }
        assert_eq!(self.socket.read(&mut [0]).unwrap(), 0);
    }
}

pub fn encode(frame: ClientFrame<'_>) -> Vec<u8> {
    let mut bytes = vec![0; frame.encoded_len()];
    frame.encode(&mut bytes).unwrap();
    bytes
}

/// A publish, at QoS 1 if it has a `number`.
pub fn publish<'a>(number: Option<u64>, topic: &'a str, payload: &'a [u8]) -> ClientFrame<'a> {
    let receipt = number.map(|number| Receipt { number, behind: 0 });
    let (topic, options) = (TopicRef::Name(topic), Options::NONE);
    ClientFrame::Publish(Publish { receipt, retain: false, topic, options, payload })
}

/// Sends a GET with `headers`, each ending in CRLF, and returns the status and the body.
pub fn http(address: SocketAddr, path: &str, headers: &str) -> (u16, String) {
    let mut raw = Raw::connect(address);
    raw.write(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n").as_bytes());
    let mut reader = BufReader::new(raw.socket);
    let lines = reader.by_ref().lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
    (head[0].split(' ').nth(1).unwrap().parse().unwrap(), body)
}
