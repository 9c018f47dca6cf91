//! The Java clients' plain framing, the 1.0.10 dialect, and bad input.

use std::io::{Read, Write};
use std::net::TcpStream;

use motemq_test_support::harness::{Broker, Signal, TIMEOUT, assert_has, soon, wait_until};

const PUBLISH: &str = "mq.event.publish";
const SUBSCRIBE: &str = "mq.event.subscribe";

struct Peer(TcpStream);

#[derive(Debug, Default, PartialEq)]
struct Frame {
    flag: u32,
    sid: String,
    event: String,
    meta: String,
    data: String,
}

impl Peer {
    fn open(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.setup.tcp).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(socket)
    }

    fn connect(broker: &Broker, meta: &str) -> Self {
        let mut peer = Self::open(broker);
        peer.send(10, "c", "tcp://pi:18602?ak=a&sk=s", meta, "");
        let connack = peer.receive();
        assert_eq!((connack.flag, &*connack.sid), (11, "c"));
        assert_eq!(connack.meta, "Socket.D=1.0&folkmq-version=3");
        peer
    }

    fn old(broker: &Broker) -> Self {
        Self::connect(broker, "SocketD=2.1")
    }

    fn new(broker: &Broker) -> Self {
        Self::connect(broker, "Socket.D=2.5&folkmq-version=3")
    }

    fn send(&mut self, flag: u32, sid: &str, event: &str, meta: &str, data: &str) {
        self.send_raw(flag, format!("{sid}\0\n{event}\0\n{meta}\0\n{data}").as_bytes());
    }

    fn send_raw(&mut self, flag: u32, rest: &[u8]) {
        let header = [(rest.len() as u32 + 8).to_be_bytes(), flag.to_be_bytes()].concat();
        self.0.write_all(&[&header, rest].concat()).unwrap();
    }

    fn receive(&mut self) -> Frame {
        let mut words = [[0; 4]; 2];
        self.0.read_exact(words.as_flattened_mut()).unwrap();
        let [len, flag] = words.map(u32::from_be_bytes);
        let mut rest = vec![0; len as usize - 8];
        self.0.read_exact(&mut rest).unwrap();
        let rest = String::from_utf8(rest).unwrap();
        let mut fields = rest.splitn(4, "\0\n").map(String::from);
        let [sid, event, meta, data] = [(); 4].map(|()| fields.next().unwrap_or_default());
        Frame { flag, sid, event, meta, data }
    }

    fn ask(&mut self, event: &str, meta: &str, data: &str) -> Frame {
        self.send(41, "q", event, meta, data);
        self.receive()
    }

    fn confirm(&mut self, event: &str, meta: &str, data: &str) {
        let (sid, meta_out) = ("q".into(), "mq.confirm=1".into());
        let confirm =
            Frame { flag: 49, sid, event: event.into(), meta: meta_out, data: String::new() };
        assert_eq!(self.ask(event, meta, data), confirm);
    }

    /// Shows that nothing else was on its way.
    fn ping(&mut self) {
        self.send_raw(20, b"");
        assert_eq!(self.receive(), Frame { flag: 21, ..Frame::default() });
    }

    fn expect_close(mut self, reason: &str) {
        let close = self.receive();
        assert_eq!((close.flag, &*close.meta), (30, "code=1001"));
        assert_has(&close.data, &[reason]);
    }
}

#[test]
fn the_old_client_subscribes_publishes_and_acks_twice() {
    let broker = Broker::start("retry.ladder = ['1ms']");
    let (mut consumer, mut producer) = (Peer::old(&broker), Peer::old(&broker));
    consumer.send(40, "s", SUBSCRIBE, "mq.topic=demo&mq.consumer=g", "");
    consumer.ping();
    producer.send(42, "p", PUBLISH, "mq.tid=k1&mq.topic=demo&mq.qos=1&mq.scheduled=0", "hi");

    for (times, ack) in [(0, 0), (1, 1)] {
        let delivery = consumer.receive();
        assert_eq!(
            (delivery.flag, &*delivery.event, &*delivery.data),
            (41, "mq.event.distribute", "hi")
        );
        let keys = format!(
            "mq.topic=demo&mq.consumer=g&mq.qos=1&mq.times={times}&mq.scheduled=0&mq.tid=k1"
        );
        assert_eq!(delivery.meta, keys);
        // Only the first of two acks counts.
        consumer.send(49, &delivery.sid, "", &format!("mq.ack={ack}"), "");
        consumer.send(49, &delivery.sid, "", &format!("mq.ack={}", 1 - ack), "");
    }
    let confirm = producer.receive();
    assert_eq!((confirm.flag, &*confirm.sid, &*confirm.meta), (49, "p", "mq.confirm=1"));
    consumer.ping();
    consumer.send_raw(30, b"");
    assert_eq!(consumer.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_full_queue_refuses_the_new_client_and_disconnects_the_old() {
    let broker = Broker::start("queue.quota = 10");
    let mut new = Peer::new(&broker);
    new.confirm(SUBSCRIBE, "mq.topic=demo&mq.consumer=g", "");
    let refusal = new.ask(PUBLISH, "t1=demo&q1=1&v0=3", "hi");
    assert_eq!((refusal.flag, &*refusal.meta), (49, "mq.confirm=0"));
    assert_has(&refusal.data, &["quota"]);

    let mut old = Peer::old(&broker);
    old.send(42, "p", PUBLISH, "mq.topic=demo", "hi");
    old.expect_close("quota");
}

#[test]
fn what_is_not_offered_is_refused_and_never_published() {
    let broker = Broker::start("");
    let mut peer = Peer::new(&broker);
    peer.confirm(SUBSCRIBE, "mq.batch=1", r#"{"demo":["demo#g"]}"#);
    for (event, meta, flag, reason) in [
        (PUBLISH, "t1=demo&t4=1", 49, "transactions"),
        (PUBLISH, "t1=demo&s2=1", 49, "ordered"),
        (PUBLISH, "mq.topic=demo&mq.sequence=1", 49, "ordered"),
        (PUBLISH, "t1=demo&b0=1", 49, "broadcast"),
        (PUBLISH, "t1=demo/#", 49, "bad topic"),
        ("mq.event.publish2", "mq.rollback=0", 49, "transactions"),
        ("mq.api", "api.name=x", 49, "admin"),
        ("mq.event.request", "t1=demo&c1=other", 31, "RPC"),
        (SUBSCRIBE, "mq.topic=demo/#&mq.consumer=g", 31, "bad topic"),
    ] {
        let refusal = peer.ask(event, meta, "x");
        assert_eq!((refusal.flag, &*refusal.sid), (flag, "q"), "{meta}");
        assert_has(&refusal.data, &[reason]);
    }
    peer.send(40, "m", PUBLISH, "t1=demo&q1=0&b0=1", "x");
    assert_eq!(peer.receive().flag, 31);
    peer.ping();
}

#[test]
fn fragments_are_joined_and_answered_once() {
    let broker = Broker::start("message.max_size = 100");
    let (mut consumer, mut producer) = (Peer::new(&broker), Peer::new(&broker));
    consumer.confirm(SUBSCRIBE, "mq.topic=demo&mq.consumer=g", "");
    producer.send(41, "big", PUBLISH, "t1=demo&Data-Length=101&Data-Fragment-Idx=1", "x");
    assert_has(&producer.receive().data, &["101 bytes"]);
    producer.send(41, "f", PUBLISH, "t1=demo&Data-Length=5&Data-Fragment-Idx=1", "he");
    producer.send(41, "big", PUBLISH, "Data-Fragment-Idx=2", "y");
    producer.send(41, "f", "", "Data-Fragment-Idx=2", "llo");
    assert_eq!(consumer.receive().data, "hello");
    let confirm = producer.receive();
    assert_eq!((&*confirm.sid, &*confirm.meta), ("f", "mq.confirm=1"));
    producer.ping();
}

#[test]
fn an_unpublish_outlives_a_kill_and_a_snapshot_and_spares_later_messages() {
    let mut broker = Broker::start("");
    let mut peer = Peer::new(&broker);
    peer.confirm(SUBSCRIBE, "mq.topic=demo&mq.consumer=g", "");
    peer.confirm("mq.event.unsubscribe", "mq.topic=demo&mq.consumer=g", "");
    peer.confirm(PUBLISH, "t0=k&t1=demo", "withdrawn");
    peer.confirm("mq.event.unpublish", "mq.topic=demo&mq.tid=k", "");
    peer.confirm(PUBLISH, "t0=k&t1=demo", "same key, later");
    broker = broker.end(Signal::KILL).start();
    Peer::new(&broker).confirm("mq.event.save", "", "");
    broker = broker.end(Signal::KILL).start();

    let mut peer = Peer::new(&broker);
    peer.confirm(SUBSCRIBE, "mq.topic=demo&mq.consumer=g", "");
    assert_eq!(peer.receive().data, "same key, later");
    peer.ping();
}

#[tokio::test]
async fn messages_cross_to_and_from_native_clients() {
    let broker = Broker::start("");
    let client = broker.client().await;
    let mut watch = soon(client.subscribe("up")).await.unwrap();
    let mut peer = Peer::new(&broker);
    peer.confirm(PUBLISH, "t1=up&!site=north", "from folk");
    let message = soon(watch.recv()).await.unwrap();
    assert_eq!(message.payload(), b"from folk");
    assert_eq!(message.headers().collect::<Vec<_>>(), [("site", "north")]);

    peer.confirm(SUBSCRIBE, "mq.topic=down&mq.consumer=g", "");
    // A header must not be able to forge a key.
    let publish =
        client.publish("down", "from native").header("ok", "1").header("x", "&mq.times=9");
    let id = soon(publish).await.unwrap().id;
    let keys =
        format!("mq.topic=down&mq.consumer=g&mq.qos=1&mq.times=0&mq.scheduled=0&mq.tid={id}&!ok=1");
    assert_eq!(peer.receive().meta, keys);
}

#[test]
fn a_violation_closes_that_peer_alone_and_is_logged() {
    let broker = Broker::start("");
    let mut bystander = Peer::new(&broker);

    let mut early = Peer::open(&broker);
    early.send(41, "q", PUBLISH, "t1=demo", "x");
    early.expect_close("must be Connect");
    let mut unknown = Peer::new(&broker);
    unknown.send_raw(77, b"");
    unknown.expect_close("flag 77");
    let mut endless = Peer::new(&broker);
    endless.send_raw(41, &[b'x'; 100]);
    endless.expect_close("sid does not end");
    let mut huge = Peer::new(&broker);
    huge.0.write_all(&[0xFF; 64]).unwrap();
    huge.expect_close("message.max_size");

    bystander.ping();
    wait_until("the log", || broker.log().contains("flag 77"));
}

#[test]
fn a_value_keeps_its_equals_signs() {
    let broker = Broker::start("");
    let (mut consumer, mut producer) = (Peer::new(&broker), Peer::new(&broker));
    consumer.confirm(SUBSCRIBE, "mq.topic=site=north&mq.consumer=g", "");
    producer.confirm(PUBLISH, "t1=site=north&t0=aWQ=&t5=a=b&!token=dG9rZW4==", "");
    let kept = ["mq.topic=site=north&", "&mq.tid=aWQ=&", "&t5=a=b&", "&!token=dG9rZW4=="];
    assert_has(&consumer.receive().meta, &kept);
}
