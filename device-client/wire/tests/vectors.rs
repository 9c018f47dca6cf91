//! The format, pinned with literal bytes in both directions, and `docs/protocol.md` held to them.

use std::collections::BTreeSet;
use std::fmt::Debug;

use motemq_wire::datagram::{self, Data, Datagram, Token};
use motemq_wire::options::{self, Options, PutOption};
use motemq_wire::{
    BrokerFrame, ClientFrame, Code, Deliver, Frame, Hello, MAGIC, Publish, Qos, Receipt, TopicRef,
    Welcome, Will, capability, split,
};

const DOC: &str = include_str!("../../../docs/protocol.md");

const T: Token = [1, 2, 3, 4, 5, 6, 7, 8];
const L: Token = [0xA1, 0xA2, 0xA3, 0xA4, 0xA5, 0xA6, 0xA7, 0xA8];
const TIME_MS: u64 = 1_700_000_000_000;

const HELLO: Hello = Hello {
    capabilities: 0,
    epoch: u64::from_le_bytes(T),
    max_frame: 1142,
    window: 16,
    keep_alive_s: 60,
    name: "",
    session: false,
    will: None,
    options: Options::NONE,
};

const PUBLISH: Publish = Publish {
    receipt: Some(Receipt { number: 1, behind: 0 }),
    retain: false,
    topic: TopicRef::Name("a/b"),
    options: Options::NONE,
    payload: b"hi",
};

#[test]
fn client_frames() {
    use ClientFrame::*;
    let hello_options = numbers(&[(options::SESSION_EXPIRY, 60_000), (options::WILL_DELAY, 5000)]);
    let full_hello = motemq_wire::Hello {
        capabilities: capability::RECEIVE_TIME,
        max_frame: 256,
        window: 2,
        keep_alive_s: 300,
        name: "pi",
        session: true,
        will: Some(Will { qos: Qos::AtLeastOnce, retain: false, topic: "s", payload: b"off" }),
        options: Options(&hello_options),
        ..HELLO
    };
    let publish_options = numbers(&[(options::DELAY, 5000), (options::TTL, 60_000)]);
    let full_publish = motemq_wire::Publish {
        receipt: Some(Receipt { number: 300, behind: 2 }),
        retain: true,
        topic: TopicRef::Alias(200),
        options: Options(&publish_options),
        ..PUBLISH
    };
    let subscribe = |number, qos, filter, group| Subscribe {
        number,
        qos,
        filter,
        group,
        options: Options::NONE,
    };
    check_frames(
        "From the client",
        &[
            ("Padding", Padding, b"\x01\x00"),
            (
                "Hello",
                Hello(HELLO),
                b"\x12\x01\0\x01\x02\x03\x04\x05\x06\x07\x08\xf6\x08\x10\x3c\0\0\0\0",
            ),
            (
                "Hello in full",
                Hello(full_hello),
                b"\x26\x01\x01\x01\x02\x03\x04\x05\x06\x07\x08\x80\x02\x02\xac\x02\x02pi\x01\
                  \x01\x01\0\x01s\x03off\x09\x05\x03\xe0\xd4\x03\x06\x02\x88\x27",
            ),
            ("Goodbye", Goodbye, b"\x01\x02"),
            ("Ping", Ping, b"\x01\x03"),
            (
                "Publish at QoS 0",
                Publish(motemq_wire::Publish { receipt: None, ..PUBLISH }),
                b"\x0b\x04\0\0\0\x03a/b\0hi",
            ),
            ("Publish at QoS 1", Publish(PUBLISH), b"\x0d\x04\x01\x01\0\0\0\x03a/b\0hi"),
            (
                "Publish in full",
                Publish(full_publish),
                b"\x14\x04\x01\xac\x02\x02\x01\x01\xc8\x09\x01\x02\x88\x27\x03\x03\xe0\xd4\x03hi",
            ),
            ("Brief", Brief { alias: 200, payload: b"hi" }, b"\x04\x05\xc8hi"),
            ("Alias", Alias { alias: 200, topic: "a/b", schema: &[] }, b"\x06\x06\xc8\x03a/b"),
            ("Subscribe", subscribe(2, Qos::AtMostOnce, "a/#", None), b"\x09\x07\x02\0\x03a/#\0\0"),
            (
                "Subscribe to a group",
                subscribe(3, Qos::AtLeastOnce, "a/+", Some("g")),
                b"\x0b\x07\x03\x01\x03a/+\x01\x01g\0",
            ),
            (
                "Unsubscribe",
                Unsubscribe { number: 4, filter: "a/+", group: Some("g") },
                b"\x09\x08\x04\x03a/+\x01\x01g",
            ),
            ("Ack", Ack { tag: 7 }, b"\x02\x09\x07"),
            ("Nack", Nack { tag: 128 }, b"\x03\x0a\x80\x01"),
            ("Cancel", Cancel { number: 5, id: 1000 }, b"\x04\x0b\x05\xe8\x07"),
            (
                "DeleteGroup",
                DeleteGroup { number: 6, filter: "a/+", group: "g" },
                b"\x08\x0c\x06\x03a/+\x01g",
            ),
            ("Save", Save { number: 7 }, b"\x02\x0d\x07"),
            ("Window", Window { window: 65535 }, b"\x04\x0e\xff\xff\x03"),
            ("Sleep", Sleep { round: 7, seconds: 600 }, b"\x04\x0f\x07\xd8\x04"),
            (
                "Read",
                Read { number: 8, topic: "a/b", offset: 300, len: 199 },
                b"\x0a\x10\x08\x03a/b\xac\x02\xc7\x01",
            ),
        ],
    );
}

#[test]
fn broker_frames() {
    let welcome = Welcome {
        capabilities: capability::RECEIVE_TIME,
        max_message: 4 << 20,
        keep_alive_s: 60,
        session_present: false,
        time_ms: TIME_MS,
    };
    let untagged = Deliver {
        tag: 0,
        subscription: 0,
        id: 1000,
        attempt: 1,
        retained: true,
        topic: "a/b",
        options: Options::NONE,
        payload: b"hi",
    };
    let options = Options(b"\x20\x03x/y");
    let tagged =
        Deliver { tag: 7, subscription: 3, attempt: 2, retained: false, options, ..untagged };
    check_frames(
        "From the broker",
        &[
            ("Padding", BrokerFrame::Padding, b"\x01\x00"),
            (
                "Welcome",
                BrokerFrame::Welcome(welcome),
                b"\x0e\x01\x01\x80\x80\x80\x02\x3c\0\x80\xd0\x95\xff\xbc\x31",
            ),
            (
                "Close",
                BrokerFrame::Close { code: Code::TIMED_OUT, reason: "late" },
                b"\x07\x02\x0d\x04late",
            ),
            ("Pong", BrokerFrame::Pong, b"\x01\x03"),
            (
                "Confirm",
                BrokerFrame::Confirm { number: 2, id: 1000, matched: true },
                b"\x05\x04\x02\xe8\x07\x01",
            ),
            ("Done", BrokerFrame::Done { number: 2 }, b"\x02\x05\x02"),
            (
                "Refuse",
                BrokerFrame::Refuse { number: 1, code: Code::QUEUE_FULL, reason: "full" },
                b"\x08\x06\x01\x0a\x04full",
            ),
            (
                "Deliver at QoS 0",
                BrokerFrame::Deliver(untagged),
                b"\x0e\x07\0\0\xe8\x07\x01\x01\x03a/b\0hi",
            ),
            (
                "Deliver at QoS 1",
                BrokerFrame::Deliver(tagged),
                b"\x13\x07\x07\x03\xe8\x07\x02\0\x03a/b\x05\x20\x03x/yhi",
            ),
            (
                "Asleep",
                BrokerFrame::Asleep { round: 7, time_ms: TIME_MS },
                b"\x08\x08\x07\x80\xd0\x95\xff\xbc\x31",
            ),
            (
                "Piece",
                BrokerFrame::Piece(motemq_wire::Piece {
                    number: 8,
                    offset: 300,
                    total: 302,
                    hash: b"\xaa\xbb",
                    payload: b"hi",
                }),
                b"\x0b\x09\x08\xac\x02\xae\x02\x02\xaa\xbbhi",
            ),
        ],
    );
}

#[test]
fn every_option() {
    let numeric: [(_, _, _, &[u8]); _] = [
        ("DELAY", options::DELAY, 5000, b"\x01\x02\x88\x27"),
        ("AT", options::AT, TIME_MS, b"\x02\x06\x80\xd0\x95\xff\xbc\x31"),
        ("TTL", options::TTL, 60_000, b"\x03\x03\xe0\xd4\x03"),
        ("RECEIVED_AT", options::RECEIVED_AT, TIME_MS, b"\x04\x06\x80\xd0\x95\xff\xbc\x31"),
        ("SESSION_EXPIRY", options::SESSION_EXPIRY, 0, b"\x05\x01\x00"),
        ("WILL_DELAY", options::WILL_DELAY, 5000, b"\x06\x02\x88\x27"),
        ("TAKEN_AT", options::TAKEN_AT, TIME_MS, b"\x26\x06\x80\xd0\x95\xff\xbc\x31"),
    ];
    for (name, tag, number, bytes) in numeric {
        assert_eq!(numbers(&[(tag, number)]), bytes, "{name}");
        assert_eq!(Options(bytes).get(tag).unwrap().number(), Ok(number), "{name}");
    }

    let (content_type, header): (&[u8], &[u8]) = (b"\x20\x03x/y", b"\x21\x04\x01kon");
    let mut both = Vec::new();
    both.put_option(options::CONTENT_TYPE, b"x/y");
    both.put_header("k", "on");
    assert_eq!(both, [content_type, header].concat());
    assert_eq!(Options(&both).get(options::CONTENT_TYPE).unwrap().text(), Ok("x/y"));
    assert_eq!(Options(&both).get(options::HEADER).unwrap().header(), Ok(("k", "on")));

    let mut all = numeric.map(|(name, _, _, bytes)| (name, bytes.to_vec())).to_vec();
    all.extend([("CONTENT_TYPE", content_type.to_vec()), ("HEADER", header.to_vec())]);
    assert_eq!(documented("Option"), all);
    let mut tags: Vec<_> = all.iter().map(|(name, bytes)| (bytes[0], *name)).collect();
    // These are encoded as `CONTENT_TYPE` is, so only their tags need pinning.
    tags.extend([
        (options::RESPONSE_TOPIC, "RESPONSE_TOPIC"),
        (options::CORRELATION, "CORRELATION"),
        (options::PAYLOAD_FORMAT, "PAYLOAD_FORMAT"),
    ]);
    tags.extend([(options::KEY, "KEY"), (options::LABEL, "LABEL"), (options::SENDER, "SENDER")]);
    tags.extend([(options::ORIGIN, "ORIGIN"), (options::STAMP, "STAMP")]);
    tags.extend([(options::ACCESS_KEY, "ACCESS_KEY"), (options::SECRET, "SECRET")]);
    tags.extend([(options::SCHEMA, "SCHEMA"), (options::AFTER_PREVIOUS, "AFTER_PREVIOUS")]);
    tags.sort_unstable();
    let listed: Vec<_> = table("Tag").map(|row| (row[0].parse().unwrap(), row[1])).collect();
    assert_eq!(listed, tags);
}

#[test]
fn datagrams() {
    let data = |packet, ack, gap, first| Datagram::Data(Data { link: L, packet, ack, gap, first });
    let vectors: [(_, _, &[&[u8]], &[u8]); _] = [
        ("Knock", Datagram::Knock { nonce: T }, &[b"\x01\x00", &T], b""),
        ("Invite", Datagram::Invite { nonce: T, link: L }, &[b"\x01\x01", &T, &L], b""),
        (
            "Ordered Data",
            data(300, 2, false, Some(5)),
            &[b"\x01\x02", &L, b"\xac\x02\x02\0\x01\x05"],
            b"\x01\x03\x02\x09\x07",
        ),
        (
            "Loose Data",
            data(3, 1, false, None),
            &[b"\x01\x02", &L, b"\x03\x01\0\0"],
            b"\x04\x05\xc8hi",
        ),
        ("Bare Data", data(4, 2, true, None), &[b"\x01\x02", &L, b"\x04\x02\x01\0"], b""),
        ("Reset", Datagram::Reset { link: L }, &[b"\x01\x03", &L], b""),
        ("Challenge", Datagram::Challenge { link: L, token: T }, &[b"\x01\x04", &L, &T], b""),
        ("Response", Datagram::Response { link: L, token: T }, &[b"\x01\x05", &L, &T], b""),
        (
            "Deny",
            Datagram::Deny { link: L, code: Code::NOT_ALLOWED },
            &[b"\x01\x08", &L, b"\x04"],
            b"no",
        ),
    ];
    let whole = vectors.map(|(name, datagram, header, frames)| {
        let mut out = [0; datagram::MAX_HEADER];
        let len = datagram.encode(&mut out).unwrap();
        assert_eq!(out[..len], header.concat(), "{name}");
        let bytes = [&out[..len], frames].concat();
        assert_eq!(Datagram::decode(&bytes), Ok((datagram, frames)), "{name}");
        (name, bytes)
    });
    assert_eq!(documented("Datagram"), whole);
}

#[test]
fn the_doc_lists_every_code() {
    let known: Vec<_> = (0..=u8::MAX)
        .map(Code)
        .filter(|code| code.name() != "unknown")
        .map(|code| (code.0, code.name(), code.is_final()))
        .collect();
    let listed: Vec<_> =
        table("Code").map(|row| (row[0].parse().unwrap(), row[1], row[2] == "yes")).collect();
    assert_eq!(listed, known);
}

#[test]
fn the_docs_first_example_is_a_hello_and_a_publish() {
    let example = DOC.split("```").nth(1).unwrap();
    // The comments start in column 45.
    let bytes: Vec<_> = example.lines().skip(1).flat_map(|line| hex(&line[..45])).collect();
    let mut stream = bytes.strip_prefix(&MAGIC).unwrap();
    for frame in [ClientFrame::Hello(HELLO), ClientFrame::Publish(PUBLISH)] {
        assert_eq!(ClientFrame::decode(split(&mut stream).unwrap().unwrap()), Ok(Some(frame)));
    }
    assert!(stream.is_empty());
}

fn check_frames<'a, F>(heading: &str, vectors: &[(&str, F, &'a [u8])])
where
    F: Frame<'a> + Copy + Debug + PartialEq,
{
    for &(name, frame, bytes) in vectors {
        let mut out = vec![0; frame.encoded_len()];
        assert_eq!(frame.encode(&mut out), Ok(bytes.len()), "{name}");
        assert_eq!(out, bytes, "{name}");
        let mut stream = bytes;
        assert_eq!(F::decode(split(&mut stream).unwrap().unwrap()), Ok(Some(frame)), "{name}");
        assert!(stream.is_empty(), "{name}");
    }
    let types: BTreeSet<_> = vectors.iter().map(|(.., bytes)| bytes[1]).collect();
    assert_eq!(types, (0..F::TYPES).collect(), "every type needs a vector");
    let pinned: Vec<_> = vectors.iter().map(|(name, _, bytes)| (*name, bytes.to_vec())).collect();
    assert_eq!(documented(heading), pinned);
}

fn numbers(entries: &[(u8, u64)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(tag, number) in entries {
        bytes.put_number(tag, number);
    }
    bytes
}

/// The name and bytes in each row of one of the doc's tables of vectors.
fn documented(heading: &str) -> Vec<(&'static str, Vec<u8>)> {
    table(heading).map(|row| (row[0], hex(row[2]))).collect()
}

/// The rows of the doc's table whose first column has this heading.
fn table(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let start = format!("| {heading} |");
    DOC.lines()
        .skip_while(move |line| !line.starts_with(&start))
        .skip(2)
        .take_while(|line| line.starts_with('|'))
        .map(|line| line.split('|').skip(1).map(|cell| cell.trim_matches([' ', '`'])).collect())
}

fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

#[test]
fn a_code_prints_its_name() {
    let printed = format!("{0} {0:?} {1:?}", Code::QUEUE_FULL, Code(200));
    assert_eq!(printed, "queue-full queue-full code 200");
}
