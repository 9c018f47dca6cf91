//! The real binary, on real sockets.

use std::net::{SocketAddr, UdpSocket};
use std::process::Command;

use base64::prelude::*;
use motemq_test_support::harness::{
    Broker, Process, Setup, Signal, TIMEOUT, assert_has, create_group, drain, free_address, http,
    next, python, soon, wait_until,
};
use serde_json::Value;

use crate::packets::*;

fn start(setup: Setup, address: SocketAddr) -> Broker {
    let mut command = setup.command();
    command.arg(format!("--listen=mqttsn://{address}")).env("MOTEMQ_ADMIN_PASSWORD", "password");
    setup.start_with(command)
}

fn clients(broker: &Broker) -> Vec<Value> {
    let login = format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode("admin:password"));
    let (_, body) = http(broker.setup.http, "/api/v1/clients", &login);
    serde_json::from_str::<Value>(&body).unwrap()["items"].as_array().unwrap().clone()
}

struct Device(UdpSocket);

impl Device {
    fn new(address: SocketAddr) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(socket)
    }

    fn send(&self, packet: &[u8]) {
        self.0.send(packet).unwrap();
    }

    fn receive(&self) -> Vec<u8> {
        let mut bytes = [0; 2048];
        let len = self.0.recv(&mut bytes).unwrap();
        bytes[..len].into()
    }

    fn ask(&self, packet: &[u8]) -> Vec<u8> {
        self.send(packet);
        self.receive()
    }

    /// Accepts any REGISTER that comes first.
    fn delivery(&self) -> Fields {
        loop {
            match Fields::of(&self.receive()) {
                register if register.kind == REGISTER => self.send(&register.answer(0)),
                other => return other,
            }
        }
    }
}

#[tokio::test]
async fn confirmed_messages_and_a_session_outlive_a_kill() {
    let address = free_address();
    let broker = start(Setup::new(""), address);
    let (client, device) = (broker.client().await, Device::new(address));
    create_group(&client, "mqttsn/up", "workers").await;
    assert_eq!(device.ask(&connect(0, 60, "attic")), CONNACK);
    assert_eq!(Fields::of(&device.ask(&subscribe(QOS_1, "mqttsn/down"))).rest, [0]);
    let topic = Fields::of(&device.ask(&register("mqttsn/up"))).topic_id;
    let large = "x".repeat(20_000);
    for (id, payload) in [(1, "21.5"), (2, &large)] {
        assert_eq!(device.ask(&publish(QOS_1, topic, id, payload)), ack(PUBACK, topic, id, 0));
    }
    let command = "c".repeat(1191);
    soon(client.publish("mqttsn/down", &command)).await.unwrap();
    let unacked = device.delivery();
    drop(client);

    let broker = start(broker.end(Signal::KILL), address);
    assert_eq!(drain(&broker.client().await, "mqttsn/up", "workers").await, ["21.5", &large]);
    assert_eq!(device.ask(&ping("")), DISCONNECT);
    assert_eq!(device.ask(&connect(0, 60, "attic")), CONNACK);
    let resent = device.delivery();
    assert_eq!((resent.flags, resent.packet_id), (DUP | QOS_1, unacked.packet_id));
    assert_eq!(resent.text(), command);
    broker.stop();
    assert_eq!(device.receive(), DISCONNECT);
}

#[tokio::test]
async fn a_qos_0_backlog_arrives_in_order_and_a_silent_client_leaves_its_will() {
    let address = free_address();
    let broker = start(Setup::new(""), address);
    let (client, device) = (broker.client().await, Device::new(address));
    let mut wills = soon(client.subscribe("mqttsn/will")).await.unwrap();
    assert_eq!(device.ask(&connect(0, 60, "attic")), CONNACK);
    assert_eq!(Fields::of(&device.ask(&subscribe(0, "mqttsn/down"))).rest, [0]);
    assert_eq!(device.ask(DISCONNECT), DISCONNECT);
    for number in 0..100 {
        soon(client.publish("mqttsn/down", &number.to_string())).await.unwrap();
    }
    assert_eq!(device.ask(&connect(0x08, 2, "attic")), b"\x02\x06");
    assert_eq!(device.ask(b"\x0e\x07\0mqttsn/will"), b"\x02\x08");
    assert_eq!(device.ask(b"\x06\x09lost"), CONNACK);
    (0..100).for_each(|number| assert_eq!(device.delivery().text(), number.to_string()));
    assert_eq!(next(&mut wills).await.text(), "lost");
    assert_eq!(device.receive(), DISCONNECT);
}

#[test]
fn its_rights_are_its_own_and_follow_the_config_file() {
    let (address, account) = (free_address(), "account.a.secret = 'one of twenty characters'\n");
    let mut broker = start(Setup::new(account), address);
    assert_has(&broker.process.stdout(), &[&format!("mqttsn://{address}"), "nobody without one"]);
    let device = Device::new(address);
    let subscribes = |filter| Fields::of(&device.ask(&subscribe(0, filter))).rest == [0];
    assert_eq!(device.ask(&connect(CLEAN, 60, "attic")), CONNACK);
    assert!(subscribes("mqttsn/#") && !subscribes("#") && !subscribes("to/attic"));
    let topic = Fields::of(&device.ask(&register("sensors/attic"))).topic_id;
    assert_eq!(device.ask(&publish(QOS_1, topic, 1, "1")), ack(PUBACK, topic, 1, 3));
    let row = &clients(&broker)[0];
    let shown = ["name", "protocol", "transport", "account"].map(|key| row[key].as_str().unwrap());
    assert_eq!(
        (shown, row["forbidden"].as_u64()),
        (["attic", "mqttsn", "udp", "$mqttsn"], Some(3))
    );

    broker.setup =
        broker.setup.configure(&format!("{account}mqttsn.subscribe = ['to/{{client}}']"));
    assert_eq!(device.receive(), DISCONNECT);
    assert_eq!(device.ask(&connect(CLEAN, 60, "attic")), CONNACK);
    assert!(subscribes("to/attic") && !subscribes("to/cellar") && !subscribes("mqttsn/#"));
    assert_eq!(device.ask(b"\x04\x18\0\x3c"), DISCONNECT);
    wait_until("the sleep", || clients(&broker)[0]["state"] == "asleep");
    assert_eq!(device.ask(&connect(0, 60, "attic")), CONNACK);

    let elsewhere = "mqttsn.subscribe = ['to/{client}']\nmqttsn.networks = ['127.9.9.9']";
    broker.setup = broker.setup.configure(&format!("{account}{elsewhere}"));
    assert_eq!(device.receive(), DISCONNECT);
    assert_eq!(device.ask(&connect(CLEAN, 60, "attic")), b"\x03\x05\x03");
    broker.process.wait_for_stderr("add it to mqttsn.networks");
}

#[tokio::test]
async fn qos_minus_1_needs_no_connection() {
    let address = free_address();
    let broker = start(Setup::new("mqttsn.topics = ['1=mqttsn/gate', '2=alarm']"), address);
    let (client, device) = (broker.client().await, Device::new(address));
    let mut all = soon(client.subscribe("#")).await.unwrap();
    for id in [2, 3, 1] {
        device.send(&publish(QOS_MINUS_1 | PREDEFINED, id, 0, "open"));
    }
    let message = next(&mut all).await;
    assert_eq!((message.topic(), &*message.text()), ("mqttsn/gate", "open"));
    let reasons = Value::from_iter(clients(&broker).iter().map(|row| row["reason"].clone()));
    assert_has(&reasons.to_string(), &["may not publish to", "3 is not predefined"]);
}

#[test]
fn it_is_off_by_default_and_bad_topics_stop_the_start() {
    let config = motemq::Config::default().with("server.port", "0").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let config = config.with("data_dir", folder.path().to_str().unwrap()).unwrap();
    let broker = motemq::Broker::start(config.with("mqttsn.topics", "1=a").unwrap()).unwrap();
    assert!(broker.urls().iter().all(|url| !url.starts_with("mqttsn")), "{:?}", broker.urls());
    broker.stop().unwrap();
    for (topics, clue) in [
        ("a", "1=mqttsn"),
        ("0=a", "1 to 65534"),
        ("1=a/#", "a/#"),
        ("1=a,1=b", "two topics"),
        ("1=a,2=a", "two ids"),
    ] {
        let error = motemq::Config::default().with("mqttsn.topics", topics).unwrap_err();
        assert_has(&error.to_string(), &["mqttsn.topics", clue]);
    }
}

#[tokio::test]
async fn a_client_that_others_wrote() {
    let settings = "[mqttsn]\npublish = ['#']\nsubscribe = ['#']\ntopics = ['7=sn/fixed']";
    let address = free_address();
    let broker = start(Setup::new(settings), address);
    let client = broker.client().await;
    let mut all = soon(client.subscribe("#")).await.unwrap();
    let mut command = Command::new(python());
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mqttsn/stock_client.py"));
    command.args([address.ip().to_string(), address.port().to_string()]);
    let printed = Process::spawn(command).wait().success();
    let long = "x".repeat(1000);
    let sent = [
        "sn/named at 0",
        "sn/named at 1",
        "sn/named at 2",
        "ab short",
        "sn/fixed predefined",
        "sn/fixed at -1",
        &format!("sn/any/long {long}"),
        "sn/named while asleep",
    ];
    // It prints a topic that it has no name for as its id.
    let expected = sent.map(|it| it.replace("ab ", "24930 ").replace("sn/fixed", "7"));
    assert_eq!(Vec::from_iter(printed.lines()), expected);
    for expected in sent.into_iter().chain(["sn/unsubscribed unheard", "sn/will/new updated"]) {
        let message = next(&mut all).await;
        assert_eq!(format!("{} {}", message.topic(), message.text()), expected);
    }
}
