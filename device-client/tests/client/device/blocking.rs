//! The embedded-io driver, over a line that moves three bytes at a time.

use std::convert::Infallible;

use embedded_io::{ErrorType, Read, ReadReady, Write};
use motemq_client::device::{DatagramClient, Error, StreamClient, acking};
use motemq_client::sans_io::{self, Config, Event, Publication};
use motemq_client::wire::BrokerFrame;
use motemq_client::{Code, Qos};

use crate::peer::{WELCOME, confirm, deliver, describe, encode};

struct Line {
    incoming: Vec<u8>,
    written: Vec<u8>,
}

impl Line {
    fn new(frames: &[BrokerFrame]) -> Self {
        Self { incoming: encode(frames), written: Vec::new() }
    }
}

impl ErrorType for Line {
    type Error = Infallible;
}

impl ReadReady for Line {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!self.incoming.is_empty())
    }
}

impl Read for Line {
    fn read(&mut self, room: &mut [u8]) -> Result<usize, Infallible> {
        let len = room.len().min(self.incoming.len()).min(3);
        room[..len].copy_from_slice(self.incoming.drain(..len).as_slice());
        Ok(len)
    }
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        self.written.extend(bytes.iter().take(3));
        Ok(bytes.len().min(3))
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[test]
fn it_publishes_acks_and_carries_on_over_a_second_stream() {
    let (mut outbox, mut inbox) = ([0; 192], [0; 64]);
    let mut client =
        StreamClient::new(&mut outbox[..], &mut inbox[..], &Config::new(7, 64)).unwrap();
    client.subscribe("cmd", None, Qos::AtLeastOnce).unwrap();
    client.publish(&Publication::new("t", b"1")).unwrap();
    let long = "x".repeat(50);
    let close = BrokerFrame::Close { code: Code::SHUTTING_DOWN, reason: "" };
    let script = [WELCOME, deliver(1, 0, "cmd", &long), deliver(2, 0, "cmd", "bad"), close];
    client.connect(Line::new(&script), 0);
    let handler = |_: &mut _, event: Event| match event {
        Event::Message(message, _) if message.payload == b"bad" => Err(()),
        _ => Ok(()),
    };
    assert_eq!((0..100).find_map(|_| client.poll(0, acking(handler)).err()), Some(Error::Lost));
    assert_eq!(client.poll(0, |_, _| {}), Err(Error::NotConnected));
    let written = describe(&client.disconnect().unwrap().written);
    assert_eq!(written, ["hello", "subscribe 1 cmd", "publish 2-0 t", "ack 1", "nack 2"]);

    client.connect(Line::new(&[WELCOME, confirm(2)]), 0);
    (0..10).for_each(|_| client.poll(0, |_, _| {}).unwrap());
    assert!(client.is_flushed());
    client.poll(client.deadline().unwrap(), |_, _| {}).unwrap();
    assert_eq!(client.poll(client.deadline().unwrap(), |_, _| {}), Err(Error::Lost));
    let written = describe(&client.disconnect().unwrap().written);
    assert_eq!(written, ["hello", "subscribe 1 cmd", "publish 2-0 t", "ping"]);
}

#[test]
fn a_buffer_too_small_names_the_size() {
    let client = StreamClient::<Line, _>::new([0; 128], [0; 128], &Config::new(7, 200));
    assert_eq!(client.err(), Some(sans_io::Error::BufferTooSmall { needed: 200 }));
    let client = DatagramClient::new([0; 128], [0; 128], &Config::new(7, 64), 0, [1; 32]);
    assert_eq!(client.err(), Some(sans_io::Error::BufferTooSmall { needed: 1200 }));
}
