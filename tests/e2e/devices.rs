//! The drivers for microcontrollers, on this machine's sockets.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use motemq_client::device::{
    AsyncSocket, Clock, DatagramClient, Error, Socket, StreamClient, WebSocket, acking,
};
use motemq_client::sans_io::{Config, Core, Event, Publication};
use motemq_test_support::harness::*;
use motemq_wire::Qos;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

type Bytes = Vec<u8>;

/// A blocking client on any transport.
pub struct Device {
    client: Blocking,
    clock: Uptime,
}

enum Blocking {
    Tcp(StreamClient<Adapted<TcpStream>, Bytes>),
    Ws(StreamClient<WebSocket<Adapted<TcpStream>, Bytes>, Bytes>),
    Udp(Box<DatagramClient<Bytes>>, Adapted<UdpSocket>),
}

fn config() -> Config<'static> {
    let mut config = Config::new(getrandom::u64().unwrap(), 256);
    config.timeout_ms = TIMEOUT.as_millis() as u32;
    config.transfers = true;
    config
}

fn on_stream<S>(stream: S) -> StreamClient<S, Bytes> {
    let mut client = StreamClient::new(vec![0; 1024], vec![0; 256], &config()).unwrap();
    client.connect(stream, 0);
    client
}

fn on_websocket<S: embedded_io::ErrorType>(stream: S) -> StreamClient<WebSocket<S, Bytes>, Bytes> {
    on_stream(WebSocket::new(stream, vec![0; 320], "localhost", "/", 1).unwrap())
}

fn on_datagrams(broker: &Broker) -> (DatagramClient<Bytes>, UdpSocket) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(broker.setup.udp).unwrap();
    socket.set_nonblocking(true).unwrap();
    (DatagramClient::new(vec![0; 1024], vec![0; 1200], &config(), 0, [7; 32]).unwrap(), socket)
}

impl Device {
    pub fn connect(broker: &Broker, transport: &str) -> Self {
        let tcp = || Adapted(TcpStream::connect(broker.setup.tcp).unwrap());
        let client = match transport {
            "tcp" => Blocking::Tcp(on_stream(tcp())),
            "ws" => Blocking::Ws(on_websocket(tcp())),
            _ => {
                let (client, socket) = on_datagrams(broker);
                Blocking::Udp(Box::new(client), Adapted(socket))
            }
        };
        Self { client, clock: Uptime(Instant::now()) }
    }

    pub fn core(&mut self) -> &mut Core<Bytes> {
        match &mut self.client {
            Blocking::Tcp(client) => client,
            Blocking::Ws(client) => client,
            Blocking::Udp(client, _) => client,
        }
    }

    /// Polls until `handler` returns something, and acks every message.
    pub fn until<T>(&mut self, mut handler: impl FnMut(&mut Core<Bytes>, Event) -> Option<T>) -> T {
        let mut found = None;
        wait_until("an event", || {
            let handler = acking(|core, event| {
                found = found.take().or(handler(core, event));
                Ok::<_, ()>(())
            });
            self.poll(handler).unwrap();
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits until the broker has accepted a subscription.
    pub fn subscribed(&mut self) {
        self.until(|_, event| matches!(event, Event::Done { .. }).then_some(()));
    }

    pub fn flush(&mut self) {
        wait_until("a flush", || {
            self.poll(|_, _| {}).unwrap();
            self.core().is_flushed()
        });
    }

    pub fn poll(&mut self, handler: impl FnMut(&mut Core<Bytes>, Event)) -> Result<(), String> {
        let now = self.clock.now();
        match &mut self.client {
            Blocking::Tcp(client) => client.poll(now, handler).map_err(text),
            Blocking::Ws(client) => client.poll(now, handler).map_err(text),
            Blocking::Udp(client, socket) => client.poll(socket, now, handler).map_err(text),
        }
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// Sends itself a message at each QoS, and fails the second once.
#[derive(Default)]
struct Echo(Vec<String>);

impl Echo {
    const RETRY: &str = "retry.ladder = ['1ms']";

    fn start(core: &mut Core<Bytes>, topic: &str) -> Self {
        core.subscribe(topic, Some("g"), Qos::AtLeastOnce).unwrap();
        Self::default()
    }

    fn handler(&mut self, topic: &str) -> impl FnMut(&mut Core<Bytes>, Event) {
        acking(move |core, event| {
            match event {
                Event::Done { .. } => {
                    core.publish(&Publication::new(topic, b"zero").qos(Qos::AtMostOnce)).unwrap();
                }
                Event::Message(message, _) => {
                    let payload = str::from_utf8(message.payload).unwrap();
                    self.0.push(format!("{payload} {}", message.attempt));
                    match (payload, message.attempt) {
                        ("zero", _) => drop(core.publish(&Publication::new(topic, b"one"))),
                        (_, 1) => return Err(()),
                        _ => {}
                    }
                }
                _ => {}
            }
            Ok(())
        })
    }

    fn is_over(&self, core: &Core<Bytes>) -> bool {
        assert_eq!(self.0, ["zero 1", "one 1", "one 2"][..self.0.len()]);
        self.0.len() == 3 && core.is_flushed()
    }
}

#[tokio::test]
async fn blocking_drivers_publish_subscribe_and_ack() {
    let broker = Broker::start(Echo::RETRY);
    for topic in ["tcp", "ws", "udp"] {
        let mut device = Device::connect(&broker, topic);
        let mut echo = Echo::start(device.core(), topic);
        wait_until("the echoes", || {
            device.poll(echo.handler(topic)).unwrap();
            echo.is_over(device.core())
        });
        device.core().goodbye().unwrap();
        wait_until("the end", || device.poll(|_, _| {}).is_err());
        assert_eq!(drain(&broker.client().await, topic, "g").await, [""; 0]);
    }
}

#[tokio::test]
async fn async_drivers_publish_subscribe_and_ack() {
    let broker = Broker::start(Echo::RETRY);
    let clock = &mut Uptime(Instant::now());
    macro_rules! exchange {
        ($topic:literal, $client:expr $(, $socket:expr)?) => {
            let mut client = $client;
            let mut echo = Echo::start(&mut client, $topic);
            while !echo.is_over(&client) {
                soon(client.wait($($socket,)? clock, echo.handler($topic))).await.unwrap();
            }
            client.goodbye().unwrap();
            while soon(client.wait($($socket,)? clock, |_, _| {})).await.is_ok() {}
            assert_eq!(drain(&broker.client().await, $topic, "g").await, [""; 0]);
        };
    }
    let tcp = async || Adapted(tokio::net::TcpStream::connect(broker.setup.tcp).await.unwrap());
    exchange!("tcp", on_stream(tcp().await));
    exchange!("ws", on_websocket(tcp().await));
    let (client, socket) = on_datagrams(&broker);
    let socket = &mut Adapted(tokio::net::UdpSocket::from_std(socket).unwrap());
    exchange!("udp", client, socket);
}

#[test]
fn a_datagram_client_that_is_taken_over_stops() {
    let broker = Broker::start("");
    let mut config = config();
    config.name = "twin";
    let mut client = DatagramClient::new([0; 1200], [0; 1200], &config, 0, [7; 32]).unwrap();
    let (mut socket, clock) = (Adapted(on_datagrams(&broker).1), Uptime(Instant::now()));
    let mut rival = None;
    wait_until("the rejection", || {
        let polled = client.poll(&mut socket, clock.now(), |_, _| {});
        if client.is_connected() && rival.is_none() {
            rival = Some(Raw::hello(&broker, motemq_wire::Hello { name: "twin", ..HELLO }));
        }
        matches!(polled, Err(Error::Rejected))
    });
    assert!(matches!(client.poll(&mut socket, clock.now(), |_, _| {}), Err(Error::NotConnected)));
}

struct Uptime(Instant);

impl Clock for Uptime {
    fn now(&self) -> u64 {
        self.0.elapsed().as_millis() as u64
    }

    async fn sleep_until(&mut self, at: u64) {
        tokio::time::sleep_until((self.0 + Duration::from_millis(at)).into()).await;
    }
}

/// Wraps a host socket in the traits that a microcontroller's socket has.
struct Adapted<S>(S);

impl<S> embedded_io::ErrorType for Adapted<S> {
    type Error = io::Error;
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl embedded_io::ReadReady for Adapted<TcpStream> {
    fn read_ready(&mut self) -> io::Result<bool> {
        self.0.set_nonblocking(true)?;
        let peeked = unless_blocked(self.0.peek(&mut [0]))?;
        self.0.set_nonblocking(false).map(|()| peeked.is_some())
    }
}

impl embedded_io::Read for Adapted<TcpStream> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut self.0, room)
    }
}

impl embedded_io::Write for Adapted<TcpStream> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::Write::write(&mut self.0, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl embedded_io_async::Read for Adapted<tokio::net::TcpStream> {
    async fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.0.read(room).await
    }
}

impl embedded_io_async::Write for Adapted<tokio::net::TcpStream> {
    async fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).await
    }

    async fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Adapted<UdpSocket> {
    type Error = io::Error;

    fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        self.0.send(datagram).map(drop)
    }

    fn receive(&mut self, room: &mut [u8]) -> io::Result<Option<usize>> {
        unless_blocked(self.0.recv(room))
    }
}

impl AsyncSocket for Adapted<tokio::net::UdpSocket> {
    type Error = io::Error;

    async fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        self.0.send(datagram).await.map(drop)
    }

    async fn receive(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.0.recv(room).await
    }
}
