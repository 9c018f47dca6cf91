//! Clients that call themselves uplinks, and what they can say about where a message is from.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use motemq::mqtt_packet::{Connect, first, packet};
use motemq_client::wire::Origin;
use motemq_client::wire::options::{ORIGIN, STAMP};
use motemq_test_support::harness::{Broker, TIMEOUT, next, publish_all, soon};
use mqtt5_protocol::Properties;

use crate::{Gateway, uplink};

const ACCOUNTS: &str = "access.anonymous = \"local\"
[account.north]\nsecret = \"long enough secret\"\n[account.south]\nsecret = \"long enough secret\"";

/// An MQTT 5 client that sends the user property `motemq`.
struct Peer(TcpStream);

impl Peer {
    fn connect(hub: &Broker, account: Option<&str>) -> Self {
        let mut peer = Self(TcpStream::connect(hub.setup.tcp).unwrap());
        peer.0.set_read_timeout(Some(TIMEOUT)).unwrap();
        let connect = Connect {
            client_id: "peer",
            username: account,
            password: account.map(|_| "long enough secret"),
            keep_alive_s: 0,
            clean_start: true,
            properties: Some(&properties(["1".into()])),
            will: None,
        };
        assert_eq!(peer.ask(&connect.encode())[1], 0);
        peer
    }

    /// Publishes to `t`, with options in the form that brokers use between them.
    fn publish(&mut self, options: &[(u8, Vec<u8>)], payload: &str) {
        let text = |(tag, value): &(u8, Vec<u8>)| {
            format!("{}{}", *tag as char, BASE64_STANDARD_NO_PAD.encode(value))
        };
        let body =
            [b"\0\x01t\0\x01", &properties(options.iter().map(text))[..], payload.as_bytes()];
        self.ask(&packet(first::PUBLISH | 2, &body.concat()));
    }

    fn ask(&mut self, request: &[u8]) -> Vec<u8> {
        self.0.write_all(request).unwrap();
        let mut header = [0; 2];
        self.0.read_exact(&mut header).unwrap();
        let mut body = vec![0; header[1].into()];
        self.0.read_exact(&mut body).unwrap();
        body
    }
}

fn properties(values: impl IntoIterator<Item = String>) -> Vec<u8> {
    let (mut list, mut bytes) = (Properties::default(), Vec::new());
    values.into_iter().for_each(|value| list.add_user_property("motemq".into(), value));
    list.encode(&mut bytes).unwrap();
    bytes
}

/// A stamp in stream 7.
fn stamp(number: u64, origin: Origin<'_>) -> (u8, Vec<u8>) {
    let fields = (7_u64.to_le_bytes(), number, false, None::<u64>, 1_u64, origin);
    (STAMP, postcard::to_allocvec(&fields).unwrap())
}

#[tokio::test]
async fn no_client_can_give_a_message_the_origin_of_another_accounts() {
    let hub = Broker::start(ACCOUNTS);
    let mut watch = soon(hub.client().await.subscribe("t")).await.unwrap();
    let login = "username = \"north\"\npassword = \"long enough secret\"";
    let gateway = Gateway::start(&uplink("mqtt", hub.setup.tcp, login)).await;
    publish_all(&gateway.client, "t", &["genuine"]).await;
    let genuine = next(&mut watch).await;
    // A subscriber sees all of this: the origin as shown, and as the gateway sent it.
    let shown = Origin::of(genuine.options()).unwrap();
    let sent = Origin { run: shown.runs().nth(1).unwrap(), hops: &[], ..shown };
    let copied = (ORIGIN, postcard::to_allocvec(&shown).unwrap());
    for account in [Some("south"), None] {
        let mut peer = Peer::connect(&hub, account);
        for options in [
            vec![stamp(0, shown)],
            vec![stamp(0, sent)],
            vec![copied.clone()],
            vec![(STAMP, vec![1]), copied.clone()],
            vec![stamp(0, Origin { run: 1, ..sent }), copied.clone()],
        ] {
            peer.publish(&options, "copy");
            let copy = next(&mut watch).await;
            assert_ne!(copy.origin(), genuine.origin(), "{account:?} {options:?}");
            assert!(
                copy.options().iter().flatten().all(|it| it.tag != STAMP && it.value != copied.1)
            );
        }
    }
    publish_all(&gateway.client, "t", &["genuine"]).await;
    assert_eq!(next(&mut watch).await.origin(), genuine.origin());
}

#[tokio::test]
async fn no_client_can_make_another_accounts_message_a_repeat() {
    let hub = Broker::start(ACCOUNTS);
    let mut watch = soon(hub.client().await.subscribe("t")).await.unwrap();
    let origin = Origin { run: 9, id: 5, hops: &[] };
    Peer::connect(&hub, Some("south")).publish(&[stamp(1000, origin)], "south");
    Peer::connect(&hub, None).publish(&[stamp(1000, origin)], "anonymous");
    let mut north = Peer::connect(&hub, Some("north"));
    for (number, payload) in [(5, "north"), (5, "its own repeat"), (6, "north again")] {
        north.publish(&[stamp(number, origin)], payload);
    }
    for payload in ["south", "anonymous", "north", "north again"] {
        assert_eq!(next(&mut watch).await.text(), payload);
    }
}
