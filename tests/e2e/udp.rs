//! UDP on a bad network.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use motemq_client::Client;
use motemq_test_support::harness::*;
use motemq_wire::datagram::{Data, Datagram, MAX_DATAGRAM, Token};
use motemq_wire::options::Options;
use motemq_wire::{ClientFrame, Hello, Qos};

#[tokio::test]
async fn loss_copies_and_reordering_leave_qos_1_once_and_in_order() {
    let broker = Broker::start("");
    let (relay, wired) = (Relay::start(&broker).await, broker.client().await);
    let device = soon(Client::builder().window(64).connect(&relay.url)).await.unwrap();
    let mut down = soon(device.subscribe("down").group("g")).await.unwrap();
    create_group(&wired, "up", "g").await;
    relay.state.lock().unwrap().lossy = true;

    let mut payloads: Vec<_> = (0..300).map(|n| format!("{n:0100}")).collect();
    payloads.push("last".into());
    let receive = async {
        for payload in &payloads {
            assert_eq!(next(&mut down).await.text(), *payload);
        }
    };
    let up = publish_all(&device, "up", &payloads);
    tokio::join!(up, publish_all(&wired, "down", &payloads), receive);
    assert_eq!(drain(&wired, "up", "g").await, payloads);
    for faults in relay.state.lock().unwrap().faults {
        assert!(faults.iter().all(|&count| count > 0), "{faults:?}");
    }
}

#[tokio::test]
async fn a_restart_resets_the_connection_and_loses_nothing() {
    let broker = Broker::start("");
    let relay = Relay::start(&broker).await;
    let device = soon(Client::connect(&relay.url)).await.unwrap();
    let mut echo = soon(device.subscribe("echo").group("g")).await.unwrap();
    let stopped = broker.end(Signal::KILL);
    let pending = soon(device.publish("echo", "meanwhile").pipeline()).await.unwrap();
    let _broker = stopped.start();
    assert_eq!(soon(pending).await.unwrap().id, next(&mut echo).await.id());
    let state = relay.state.lock().unwrap();
    assert!(state.resets > 0 && state.links.len() > 1);
}

#[tokio::test]
async fn a_connection_follows_its_client_to_a_new_port() {
    let broker = Broker::start("");
    let (relay, wired) = (Relay::start(&broker).await, broker.client().await);
    let device = soon(Client::connect(&relay.url)).await.unwrap();
    let mut down = soon(device.subscribe("down")).await.unwrap();
    let large = ["x".repeat(1000), "y".repeat(1000)];
    for _ in 0..3 {
        relay.state.lock().unwrap().rebind = true;
        soon(device.publish("up", "awake")).await.unwrap();
        publish_all(&wired, "down", &large).await;
        for payload in &large {
            assert_eq!(next(&mut down).await.text(), *payload);
        }
    }
    assert_eq!(relay.state.lock().unwrap().resets, 0);
}

#[tokio::test]
async fn an_unproven_address_gets_at_most_three_times_its_bytes() {
    let broker = Broker::start("");
    let [mut home, mut away, mut stranger] = [(); 3].map(|()| Port::open(&broker));
    let data =
        |link, packet, ack, first| Datagram::Data(Data { link, packet, ack, gap: false, first });
    stranger.send(data([9; 8], 1, 0, None), &[]);
    assert_eq!(stranger.receive(), Datagram::Reset { link: [9; 8] });
    assert!(stranger.received <= 3 * stranger.sent);

    let link = home.knock();
    assert!(home.received <= 3 * home.sent);
    let (qos, options) = (Qos::AtLeastOnce, Options::NONE);
    let subscribe = ClientFrame::Subscribe { number: 1, qos, filter: "t", group: None, options };
    let hello = ClientFrame::Hello(Hello { max_frame: 1142, ..HELLO });
    home.send(data(link, 1, 0, Some(0)), &[hello, subscribe]);
    while !matches!(home.receive(), Datagram::Data(Data { ack: 2, .. })) {}
    publish_all(&broker.client().await, "t", &[[0; 1000]; 10]).await;

    // The broker has a backlog to resend, while the new address keeps sending but answers no
    // challenge.
    let mut challenges = Vec::new();
    for packet in 2.. {
        assert!(packet < 200, "no second challenge came");
        away.send(data(link, packet, 0, None), &[]);
        away.socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        while let Some(datagram) = away.try_receive() {
            assert!(away.received <= 3 * away.sent, "{} for {}", away.received, away.sent);
            if let Datagram::Challenge { token, .. } = datagram {
                challenges.push(token);
            }
        }
        if challenges.len() >= 2 {
            break;
        }
    }
    away.socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    away.send(Datagram::Response { link, token: challenges[0] }, &[]);
    while away.received <= 3 * away.sent {
        away.receive();
    }
}

#[test]
fn junk_gets_no_answer() {
    let broker = Broker::start("");
    let mut port = Port::open(&broker);
    for junk in
        [&[][..], &[1], &[1, 0, 1], &[1, 99], &[2, 0, 1, 2, 3, 4, 5, 6, 7, 8], &[0xff; 9000]]
    {
        port.socket.send(junk).unwrap();
    }
    port.knock();
}

/// Stands between one client and the broker, as a radio and a NAT would.
struct Relay {
    url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    lossy: bool,
    /// Send the client's next datagram, and later ones, from a new port.
    rebind: bool,
    /// For each direction, how many were dropped, copied and held back.
    faults: [[usize; 3]; 2],
    resets: usize,
    links: Vec<Token>,
}

impl Relay {
    async fn start(broker: &Broker) -> Self {
        let front = Self::bind().await;
        let (url, state) = (format!("udp://{}", front.local_addr().unwrap()), Arc::default());
        tokio::spawn(Self::run(front, broker.setup.udp, Arc::clone(&state)));
        Self { url, state }
    }

    async fn bind() -> tokio::net::UdpSocket {
        tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap()
    }

    async fn run(front: tokio::net::UdpSocket, broker: SocketAddr, state: Arc<Mutex<State>>) {
        let (mut back, mut old_ports, mut client) = (Self::bind().await, Vec::new(), None);
        let mut random = [1, 2].map(fastrand::Rng::with_seed);
        let mut held = [None, None];
        loop {
            let (mut up, mut down) = ([0; 2048], [0; 2048]);
            let (way, bytes) = tokio::select! {
                Ok((len, from)) = front.recv_from(&mut up) => {
                    client = Some(from);
                    (0, up[..len].to_vec())
                }
                Ok(len) = back.recv(&mut down) => (1, down[..len].to_vec()),
            };
            assert!(bytes.len() <= MAX_DATAGRAM);
            if way == 0 && std::mem::take(&mut state.lock().unwrap().rebind) {
                // The old socket stays open, so that no other test gets datagrams that are still
                // sent to it.
                old_ports.push(std::mem::replace(&mut back, Self::bind().await));
            }
            let out = state.lock().unwrap().pass(way, bytes, &mut random[way], &mut held[way]);
            let (socket, to) = if way == 0 { (&back, broker) } else { (&front, client.unwrap()) };
            for bytes in out {
                socket.send_to(&bytes, to).await.unwrap();
            }
        }
    }
}

impl State {
    /// The datagrams to forward when `bytes` arrive.
    fn pass(
        &mut self,
        way: usize,
        bytes: Vec<u8>,
        random: &mut fastrand::Rng,
        held: &mut Option<Vec<u8>>,
    ) -> Vec<Vec<u8>> {
        match Datagram::decode(&bytes).unwrap().0 {
            Datagram::Reset { .. } => self.resets += 1,
            Datagram::Data(Data { link, .. }) if !self.links.contains(&link) => {
                self.links.push(link)
            }
            _ => {}
        }
        let (fault, out) = match random.u8(..100) {
            ..30 if self.lossy => (0, vec![]),
            ..45 if self.lossy => (1, vec![bytes.clone(), bytes]),
            ..60 if self.lossy => (2, held.replace(bytes).into_iter().collect()),
            _ => return [bytes].into_iter().chain(held.take()).collect(),
        };
        self.faults[way][fault] += 1;
        out
    }
}

/// A bare socket that counts its bytes.
struct Port {
    socket: UdpSocket,
    sent: usize,
    received: usize,
}

impl Port {
    fn open(broker: &Broker) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(broker.setup.udp).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { socket, sent: 0, received: 0 }
    }

    fn knock(&mut self) -> Token {
        self.send(Datagram::Knock { nonce: [7; 8] }, &[]);
        match self.receive() {
            Datagram::Invite { nonce: [7, 7, 7, 7, 7, 7, 7, 7], link } => link,
            other => panic!("{other:?}"),
        }
    }

    fn send(&mut self, header: Datagram, frames: &[ClientFrame<'_>]) {
        let mut bytes = vec![0; MAX_DATAGRAM];
        let len = header.encode(&mut bytes).unwrap();
        bytes.truncate(len);
        bytes.extend(frames.iter().copied().flat_map(encode));
        self.sent += self.socket.send(&bytes).unwrap();
    }

    fn receive(&mut self) -> Datagram {
        self.try_receive().expect("nothing came")
    }

    fn try_receive(&mut self) -> Option<Datagram> {
        let mut bytes = [0; 2048];
        let len = self.socket.recv(&mut bytes).ok()?;
        self.received += len;
        Some(Datagram::decode(&bytes[..len]).unwrap().0)
    }
}
