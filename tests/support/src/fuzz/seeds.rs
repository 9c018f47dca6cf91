//! Well-formed conversations that use every frame, for the fuzzer to start from.

use motemq_wire::options::{self, Options, PutOption};
use motemq_wire::{
    BrokerFrame, ClientFrame, Code, Deliver, Frame, Hello, MAGIC, Publish, Qos, Receipt, TopicRef,
    Welcome, Will, split,
};

use super::client::TOGGLE_SLEEP;
use super::frames::*;
use super::step;

const SECOND_PEER: u8 = 128;

pub fn frames() -> Vec<Vec<u8>> {
    let magic = [step(RAW, 0, &MAGIC), step(RAW | SECOND_PEER, 1, &MAGIC)].concat();
    vec![
        [&[STREAM], &magic[..], &native()].concat(),
        [&[JSON], &json()[..]].concat(),
        [&[DATAGRAMS], &native()[..], &step(RAW, 3, &[90, 0, 0, 0, 1, 3])].concat(),
        [&[DATAGRAMS], &sleeping_device()[..]].concat(),
        [&[CLIENT_STREAM], &answers()[..]].concat(),
        [&[CLIENT_DATAGRAMS], &answers()[..]].concat(),
        [&[FOLKMQ], &folkmq()[..]].concat(),
        [&[MQTT], &mqtt()[..]].concat(),
    ]
}

fn send<'a>(kind: u8, arg: u8, frame: impl Frame<'a>) -> Vec<u8> {
    let mut bytes = vec![0; frame.encoded_len()];
    frame.encode(&mut bytes).unwrap();
    step(kind, arg, split(&mut &bytes[..]).unwrap().unwrap())
}

const QOS: Qos = Qos::AtLeastOnce;

fn hello(epoch: u64, name: &str) -> ClientFrame<'_> {
    ClientFrame::Hello(Hello {
        capabilities: 1,
        epoch,
        max_frame: 4096,
        window: 4,
        keep_alive_s: 60,
        name,
        session: epoch == 1,
        will: Some(Will { qos: QOS, retain: true, topic: "a/w", payload: b"gone" }),
        options: Options(&[options::SESSION_EXPIRY, 1, 100, options::WILL_DELAY, 1, 5]),
    })
}

fn publish(number: u64, retain: bool, options: &[u8]) -> ClientFrame<'_> {
    let receipt = (number > 0).then_some(Receipt { number, behind: 9 });
    let (topic, options) = (TopicRef::Name("a/b"), Options(options));
    ClientFrame::Publish(Publish { receipt, retain, topic, options, payload: b"on" })
}

fn subscribe<'a>(number: u64, filter: &'a str, group: Option<&'a str>) -> ClientFrame<'a> {
    ClientFrame::Subscribe { number, qos: QOS, filter, group, options: Options::NONE }
}

fn native() -> Vec<u8> {
    let mut extras = Vec::new();
    extras.put_number(options::DELAY, 100);
    extras.put_number(options::TTL, 9_000);
    extras.put_header("unit", "C");
    [
        send(FRAME, 0, hello(1, "pump")),
        send(SECOND_PEER, 1, hello(2, "")),
        send(FRAME, 0, subscribe(1, "a/+", Some("g"))),
        send(SECOND_PEER, 0, publish(1, true, &[])),
        send(FRAME, 0, subscribe(2, "#", None)),
        send(SECOND_PEER, 0, subscribe(2, "a/#", None)),
        send(SECOND_PEER, 2, publish(3, false, &extras)),
        send(SECOND_PEER | LARGE, 60, publish(4, false, &[])),
        send(
            SECOND_PEER,
            0,
            ClientFrame::Alias {
                alias: 0,
                topic: "a/c",
                schema: &[motemq_wire::schema::LIST, motemq_wire::schema::U8],
            },
        ),
        send(SECOND_PEER | BURST, 200, ClientFrame::Brief { alias: 0, payload: b"1" }),
        send(FRAME, 0, ClientFrame::Nack { tag: 1 }),
        send(FRAME, 0, ClientFrame::Ack { tag: 2 }),
        step(WAIT, 4, &[]),
        send(FRAME, 0, ClientFrame::Window { window: 100 }),
        send(FRAME, 3, ClientFrame::Ping),
        send(FRAME, 0, ClientFrame::Cancel { number: 3, id: 9 }),
        send(FRAME, 0, ClientFrame::Save { number: 4 }),
        send(FRAME, 0, ClientFrame::Unsubscribe { number: 5, filter: "#", group: None }),
        send(FRAME, 0, ClientFrame::DeleteGroup { number: 6, filter: "a/+", group: "g" }),
        step(SECOND_PEER | HANG_UP, 0, &[]),
        step(WAIT, 2, &[]),
        send(FRAME, 0, ClientFrame::Goodbye),
    ]
    .concat()
}

/// A device sleeps while a command is sent, wakes to receive it, and declares the longest sleep.
fn sleeping_device() -> Vec<u8> {
    [
        send(FRAME, 0, hello(1, "pump")),
        send(FRAME, 0, subscribe(1, "a/+", None)),
        send(FRAME, 0, ClientFrame::Sleep { round: 1, seconds: 600 }),
        send(SECOND_PEER, 0, hello(2, "")),
        send(SECOND_PEER, 0, publish(1, false, &[])),
        step(WAIT, 6, &[]),
        send(FRAME, 2, ClientFrame::Ping),
        send(FRAME, 2, ClientFrame::Ack { tag: 1 }),
        send(FRAME, 2, ClientFrame::Sleep { round: 2, seconds: u32::MAX }),
    ]
    .concat()
}

fn json() -> Vec<u8> {
    let frames = [
        r#"{"type":"hello","name":"page","session":true,"epoch":"7","window":4,"keep_alive_s":9,"session_expiry_ms":99,"will":{"topic":"w","payload":"x","qos":1,"retain":true,"delay_ms":5}}"#,
        r#"{"type":"subscribe","number":1,"filter":"a/+","group":"g"}"#,
        r##"{"type":"subscribe","number":2,"filter":"#","qos":1}"##,
        r#"{"type":"publish","number":3,"behind":2,"topic":"a/b","payload":"~","retain":true}"#,
        r#"{"type":"publish","topic":"a/b","payload_base64":"/w==","delay_ms":1,"ttl_ms":900}"#,
        r#"{"type":"publish","topic":"a/b","at_ms":1,"content_type":"t","headers":{"k":"\u0000"}}"#,
        r#"{"type":"nack","tag":1}"#,
        r#"{"type":"ack","tag":2}"#,
        r#"{"type":"window","window":9}"#,
        r#"{"type":"ping"}"#,
        r#"{"type":"cancel","number":4,"id":"9"}"#,
        r#"{"type":"save","number":5}"#,
        r##"{"type":"unsubscribe","number":6,"filter":"#"}"##,
        r#"{"type":"delete_group","number":7,"filter":"a/+","group":"g"}"#,
        r#"{"type":"goodbye"}"#,
    ];
    frames.map(|frame| [step(LARGE, 1, frame.as_bytes()), step(WAIT, 1, &[])].concat()).concat()
}

fn folkmq() -> Vec<u8> {
    let frames = [
        (10, "", "folkmq-version=3", ""),
        (41, "subscribe", "mq.topic=t&mq.consumer=g", ""),
        (41, "subscribe", "mq.batch=1", r#"{"t":["t#h"]}"#),
        (41, "publish", "mq.topic=t&mq.tid=k&mq.qos=1&t5=l&s0=s&!a=b", "on"),
        (40, "publish", "t1=t&t0=j&q1=0&s1=1893456000900&e1=1893456009000", "on"),
        (41, "publish", "t1=t&Data-Fragment-Idx=1&Data-Length=3", "on"),
        (41, "publish", "Data-Fragment-Idx=2", "e"),
        (49, "", "mq.ack=0", ""),
        (41, "unpublish", "mq.topic=t&mq.tid=k", ""),
        (49, "", "mq.ack=1", ""),
        (20, "", "", ""),
        (41, "save", "", ""),
        (41, "unsubscribe", "mq.topic=t&mq.consumer=g", ""),
        (30, "", "code=1000", ""),
    ];
    let frames = frames.map(|(flag, event, meta, data): (u32, _, _, _)| {
        let fields = format!("1\0\nmq.event.{event}\0\n{meta}\0\n{data}");
        step(FRAME, 0, &[&flag.to_be_bytes(), fields.as_bytes()].concat())
    });
    frames.concat()
}

/// An MQTT 5 session and a 3.1.1 client. Each step holds a packet's first byte and its body.
fn mqtt() -> Vec<u8> {
    let hello = b"\x10\0\x04MQTT\x05\x2C\0\x3C\x10\x11\0\0\0\x09\x21\0\x04\x22\0\x02\x27\0\0\x10\0\
                  \0\x01d\x05\x18\0\0\0\x01\0\x03a/w\0\x01x";
    let mut steps = vec![
        step(FRAME, 0, hello),
        step(SECOND_PEER, 1, b"\x10\0\x04MQTT\x04\xC2\0\0\0\0\0\x01u\0\x01p"),
        step(FRAME, 0, b"\x82\0\x01\x02\x0B\x07\0\x03a/+\x0A\0\x0C$share/g/a/#\x01\0\x01#\x24"),
        step(SECOND_PEER, 0, b"\x82\0\x01\0\x03a/#\x02\0\x0D$SYS/+/uptime\0"),
        step(SECOND_PEER, 0, b"\x35\0\x03a/b\0\x01on"),
        step(SECOND_PEER, 0, b"\x62\0\x01"),
        step(SECOND_PEER | LARGE, 60, b"\x32\0\x0E$delayed/1/a/c\0\x02"),
        step(
            FRAME,
            2,
            b"\x34\0\x03a/b\0\x01\x1D\x23\0\x01\x01\x01\x02\0\0\0\x09\x03\0\x01t\
                       \x08\0\x01r\x09\0\x01c\x26\0\x01k\0\x01von",
        ),
        step(BURST, 40, b"\x30\0\0\x03\x23\0\x01on"),
    ];
    // A delivery's packet id is derived from its message's position in the journal.
    steps.extend((8..20).map(|id| step(FRAME, 0, &[if id % 3 == 0 { 0x40 } else { 0x50 }, 0, id])));
    steps.extend([step(HANG_UP, 0, &[]), step(FRAME, 0, hello), step(WAIT, 2, &[])]);
    steps.extend((8..20).map(|id| step(FRAME, 0, &[0x70, 0, id])));
    steps.extend([
        step(FRAME, 0, b"\x62\0\x01\0\0"),
        step(FRAME, 0, b"\xC0"),
        step(FRAME, 0, b"\xA2\0\x02\0\0\x01#\0\x0C$share/g/a/#"),
        step(FRAME, 0, b"\xE0\x04\x05\x11\0\0\0\x01"),
        step(WAIT, 4, &[]),
        step(SECOND_PEER, 0, b"\xE0"),
    ]);
    steps.concat()
}

fn answers() -> Vec<u8> {
    let terms = Welcome {
        capabilities: 0,
        max_message: 4096,
        keep_alive_s: 30,
        session_present: false,
        time_ms: 0,
    };
    let message = Deliver {
        tag: 1,
        subscription: 1,
        id: 9,
        attempt: 1,
        retained: false,
        topic: "a/b",
        options: Options(&[options::HEADER, 3, 1, b'k', b'v']),
        payload: b"on",
    };
    [
        send(FRAME, 0, BrokerFrame::Welcome(terms)),
        send(FRAME, 1, BrokerFrame::Done { number: 1 }),
        send(FRAME, 0, BrokerFrame::Confirm { number: 2, id: 9, matched: true }),
        send(LARGE, 16, BrokerFrame::Deliver(message)),
        step(BURST, 0, b"off"),
        send(FRAME, 0, BrokerFrame::Refuse { number: 3, code: Code::QUEUE_FULL, reason: "no" }),
        step(WAIT, 5, &[]),
        send(FRAME, 0, BrokerFrame::Pong),
        step(TOGGLE_SLEEP, 60, &[]),
        send(FRAME, 0, BrokerFrame::Asleep { round: 1, time_ms: 0 }),
        step(WAIT, 6, &[]),
        step(TOGGLE_SLEEP, 0, &[]),
        send(FRAME, 0, BrokerFrame::Close { code: Code::SHUTTING_DOWN, reason: "bye" }),
    ]
    .concat()
}
