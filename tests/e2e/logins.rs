//! Every protocol on every transport, with the right key, a wrong key, no key and a forbidden topic.

use std::io::{Read, Write};

use motemq_client::Client;
use motemq_test_support::harness::*;
use rustls::{ClientConnection, StreamOwned};
use serde_json::json;
use tokio_tungstenite::tungstenite::{self, Message};

use super::hashes::hashed_account;

const SECRET: &str = "Kq3vT9xLm2Rw7ZpB4nYc";
const WRONG: &str = "Wr0ngT9xLm2Rw7ZpB4nY";
const SETTINGS: &str = "
limit.failed_logins = 1000
[account.pump]
secret = 'Kq3vT9xLm2Rw7ZpB4nYc'
publish = ['pump/#']
[account.panel]
secret = 'Kq3vT9xLm2Rw7ZpB4nYc'
";

/// A secret, a topic, and what the client must be told.
const CASES: [(Option<&str>, &str, &str); 4] = [
    (Some(WRONG), "pump/t", "the secret is wrong"),
    (None, "pump/t", "needs an account"),
    (Some(SECRET), "valve/t", "may not publish"),
    (Some(SECRET), "pump/t", ""),
];

/// Encodes a login and a QoS 1 publish, and returns them with the bytes of the expected confirm.
type Script = fn(Option<&str>, &str, &str) -> ([Vec<u8>; 2], &'static [u8]);

/// A hash is checked on another thread only until its password has been seen, so each protocol and
/// transport gets a hash of its own.
#[test]
fn a_password_hash_serves_every_protocol_on_every_stream() {
    let broker = Broker::start_secure("");
    // MQTT's confirm is another if nobody is subscribed.
    run(&["sub", &broker.url("tcp"), "t", "--group", "g", "--count", "0"]).success();
    let streams = ["tcp", "ws", "tls", "wss"];
    let table: [(&[&str], Option<Script>); 4] = [
        (&["tcp", "ws", "tls", "wss", "quic"], None),
        (&streams, Some(mqtt)),
        (&streams, Some(folkmq)),
        (&["ws", "wss"], Some(json)),
    ];
    for (transports, script) in table {
        for transport in transports {
            let reloads = || broker.log().matches("access is now").count();
            let (before, account) = (reloads(), hashed_account("pump", SECRET, "sha512-pbkdf2"));
            std::fs::write(broker.setup.path("motemq.toml"), account).unwrap();
            wait_until("the new hash", || reloads() > before);
            for (secret, why) in [(WRONG, "the secret is wrong"), (SECRET, "")] {
                let told = match script {
                    Some(script) => {
                        exchange(&broker, transport, script(Some(secret), "t", ""), why)
                    }
                    None => native(&broker, transport, Some(secret), "t", "1"),
                };
                assert_eq!(told.is_none(), why.is_empty(), "{transport} {told:?}");
                assert_has(&told.unwrap_or_default(), &[why]);
            }
        }
    }
}

#[tokio::test]
async fn only_the_right_key_on_a_permitted_topic_gets_through() {
    let broker = Broker::start_secure(SETTINGS);
    let watcher = Client::builder().account("panel", SECRET).window(100);
    let watcher = soon(watcher.connect(&broker.url("tcp"))).await.unwrap();
    let mut all = soon(watcher.subscribe("#")).await.unwrap();
    let streams = ["tcp", "ws", "tls", "wss"];
    let table: [(&str, &[&str], Option<Script>); 4] = [
        ("native", &["tcp", "ws", "udp", "tls", "wss", "quic"], None),
        ("mqtt", &streams, Some(mqtt)),
        ("folkmq", &streams, Some(folkmq)),
        ("json", &["ws", "wss"], Some(json)),
    ];
    for (protocol, transports, script) in table {
        for transport in transports {
            for (secret, topic, why) in CASES {
                let payload = format!("{protocol} on {transport}: {why}");
                let told = match script {
                    Some(script) => {
                        exchange(&broker, transport, script(secret, topic, &payload), why)
                    }
                    None => native(&broker, transport, secret, topic, &payload),
                };
                assert_eq!(told.is_none(), why.is_empty(), "{payload} {told:?}");
                assert_has(&told.unwrap_or_default(), &[why]);
            }
            assert_eq!(next(&mut all).await.text(), format!("{protocol} on {transport}: "));
        }
    }
    let said = broker.log() + &broker.process.stdout();
    assert!(!said.contains(SECRET) && !said.contains(WRONG), "{said}");
}

fn native(
    broker: &Broker,
    transport: &str,
    secret: Option<&str>,
    topic: &str,
    payload: &str,
) -> Option<String> {
    let login = secret.map_or(String::new(), |secret| format!("?ak=pump&sk={secret}"));
    let mut command = motemq(&["pub", &(broker.url(transport) + &login), topic, payload]);
    command.args(SECURE.contains(&transport).then(|| format!("--ca={}", broker.ca())));
    let ended = Process::spawn(command).wait();
    assert!(!ended.stderr.contains(SECRET) && !ended.stderr.contains(WRONG));
    (ended.code != Some(0)).then_some(ended.stderr)
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// Reads until the confirm arrives. If `why` or the end comes first, returns all that was read.
fn exchange(
    broker: &Broker,
    transport: &str,
    (frames, confirm): ([Vec<u8>; 2], &[u8]),
    why: &str,
) -> Option<String> {
    let mut stream: Box<dyn Stream> = match broker.setup.tls.filter(|_| SECURE.contains(&transport))
    {
        Some(address) => {
            let session =
                ClientConnection::new(broker.tls().config().unwrap(), address.ip().into());
            Box::new(StreamOwned::new(session.unwrap(), Raw::connect(address).socket))
        }
        None => Box::new(Raw::connect(broker.setup.tcp).socket),
    };
    let mut receive: Box<dyn FnMut() -> Vec<u8>> = if transport.starts_with("ws") {
        let Ok((mut socket, _)) = tungstenite::client("ws://localhost/", stream) else { panic!() };
        for frame in frames {
            let text = str::from_utf8(&frame).ok().filter(|text| text.starts_with('{'));
            socket.write(text.map_or(Message::binary(frame.clone()), Message::text)).unwrap();
        }
        socket.flush().unwrap();
        Box::new(move || socket.read().map_or(Vec::new(), |message| message.into_data().into()))
    } else {
        stream.write_all(&frames.concat()).unwrap();
        Box::new(move || {
            let mut bytes = [0; 1024];
            stream.read(&mut bytes).map_or(Vec::new(), |len| bytes[..len].into())
        })
    };
    let mut said = Vec::new();
    loop {
        let more = receive();
        said.extend(&more);
        let text = String::from_utf8_lossy(&said);
        if said.windows(confirm.len()).any(|bytes| bytes == confirm) {
            return None;
        }
        if more.is_empty() || (!why.is_empty() && text.contains(why)) {
            return Some(text.into());
        }
    }
}

fn mqtt(secret: Option<&str>, topic: &str, payload: &str) -> ([Vec<u8>; 2], &'static [u8]) {
    let text = |text: &str| [&[0, text.len() as u8], text.as_bytes()].concat();
    let packet =
        |first, parts: &[&[u8]]| [vec![first, parts.concat().len() as u8], parts.concat()].concat();
    let (flags, login) =
        secret.map_or((0x02, Vec::new()), |it| (0xC2, [text("pump"), text(it)].concat()));
    let connect = packet(0x10, &[&text("MQTT"), &[5, flags, 0, 0, 0], &text("c"), &login]);
    ([connect, packet(0x32, &[&text(topic), &[0, 7, 0], payload.as_bytes()])], &[0x40, 2, 0, 7])
}

fn folkmq(secret: Option<&str>, topic: &str, payload: &str) -> ([Vec<u8>; 2], &'static [u8]) {
    let frame = |flag: u32, rest: String| {
        [&(rest.len() as u32 + 8).to_be_bytes(), &flag.to_be_bytes(), rest.as_bytes()].concat()
    };
    let login = secret.map_or(String::new(), |secret| format!("?ak=pump&sk={secret}"));
    let connect = frame(10, format!("c\0\ntcp://pi{login}\0\nfolkmq-version=3\0\n"));
    let publish = frame(41, format!("q\0\nmq.event.publish\0\nmq.topic={topic}\0\n{payload}"));
    ([connect, publish], b"mq.confirm=1")
}

fn json(secret: Option<&str>, topic: &str, payload: &str) -> ([Vec<u8>; 2], &'static [u8]) {
    let hello = json!({ "type": "hello", "ak": secret.map(|_| "pump"), "sk": secret });
    let publish = json!({ "type": "publish", "number": 1, "topic": topic, "payload": payload });
    ([hello, publish].map(|frame| frame.to_string().into()), br#""type":"confirm""#)
}
