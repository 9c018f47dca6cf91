//! Typed telemetry, from a device to every kind of subscriber.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use motemq_client::typed::{DecodeError, Topic};
use motemq_test_support::harness::*;
use motemq_wire::schema::*;
use motemq_wire::{BrokerFrame, ClientFrame, Code, Publish, TopicRef};
use postcard_schema::Schema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::devices::Device;

#[derive(Debug, PartialEq, Serialize, Deserialize, Schema)]
struct Reading {
    celsius: f32,
    battery_mv: u16,
}

const READING: Reading = Reading { celsius: 21.3, battery_mv: 2950 };
const AS_JSON: &str = r#"{"celsius":21.3,"battery_mv":2950}"#;

/// Publishes one reading to `t` as firmware would, and leaves.
fn publish_reading(broker: &Broker, transport: &str, retain: bool) {
    let mut device = Device::connect(broker, transport);
    let mut scratch = [0; 32];
    let topic = Topic::announce(device.core(), "t", &mut scratch).unwrap();
    let publication = topic.publication(&READING, &mut scratch).unwrap().retain(retain);
    device.core().publish(&publication).unwrap();
    device.flush();
}

#[tokio::test]
async fn each_subscriber_gets_it_in_its_own_form() {
    let broker = Broker::start("");
    let mut rust = soon(broker.client().await.subscribe("t")).await.unwrap();
    let socket = tokio::net::TcpStream::connect(broker.setup.tcp).await.unwrap();
    let (mut page, _) = tokio_tungstenite::client_async(broker.url("ws"), socket).await.unwrap();
    page.send(r#"{"type":"subscribe","number":1,"filter":"t"}"#.into()).await.unwrap();
    let mut frame_of = async |kind: &str| loop {
        let message = soon(page.next()).await.unwrap().unwrap();
        let frame: Value = serde_json::from_slice(&message.into_data()).unwrap_or_default();
        if frame["type"] == kind {
            return frame;
        }
    };
    frame_of("done").await;

    for transport in ["tcp", "ws", "udp"] {
        publish_reading(&broker, transport, false);
        let message = next(&mut rust).await;
        assert_eq!((message.decode(), message.payload().len()), (Ok(READING), 6));
        assert_eq!(message.decode::<(f32, u16)>(), Err(DecodeError::OtherType));
        let frame = frame_of("deliver").await;
        assert_eq!([&frame["payload"], &frame["content_type"]], [AS_JSON, "application/json"]);
    }
}

#[tokio::test]
async fn the_schema_lasts_as_long_as_its_messages() {
    for snapshot in [false, true] {
        let broker = Broker::start("");
        let client = broker.client().await;
        create_group(&client, "t", "g").await;
        publish_reading(&broker, "udp", true);
        let scheduled = client.publish_typed("t", &[1u8, 2]).unwrap();
        soon(scheduled.delay(Duration::from_millis(300))).await.unwrap();
        if snapshot {
            soon(client.save()).await.unwrap();
        }
        drop(client);

        let broker = broker.end(Signal::KILL).start();
        let sub =
            |more: &[&str]| run(&[&["sub", &broker.url("tcp"), "t"], more].concat()).success();
        assert_eq!(sub(&["--group", "g", "--count", "2"]), format!("{AS_JSON}\n[1,2]\n"));
        let retained: Value = serde_json::from_str(&sub(&["--count", "1", "--json"])).unwrap();
        assert_eq!(retained["payload"], AS_JSON);
    }
}

#[derive(Serialize, Schema)]
struct Everything {
    unsigned: (u8, u16, u32, u64, u128),
    signed: (i8, i16, i32, i64, i128),
    floats: [f32; 4],
    double: f64,
    #[serde(rename = "quote\"d")]
    text: (char, String),
    nothing: ((), Marker, Option<bool>, [u8; 0]),
    wrapped: Option<Metres>,
    states: Vec<State>,
    outcome: Result<u8, String>,
    by_name: BTreeMap<String, u8>,
    by_number: BTreeMap<i16, bool>,
}

#[derive(Serialize, Schema)]
struct Marker;

#[derive(Serialize, Schema)]
struct Metres(f32);

#[derive(Serialize, Schema)]
enum State {
    Idle,
    Moving(Metres),
    At(i8, i8),
    Failed { code: u8 },
}

#[tokio::test]
async fn the_json_is_what_serde_json_would_write() {
    let everything = Everything {
        unsigned: (u8::MAX, u16::MAX, u32::MAX, u64::MAX, u128::MAX),
        signed: (i8::MIN, i16::MIN, i32::MIN, i64::MIN, i128::MIN),
        floats: [21.3, -0.0, f32::NAN, f32::MAX],
        double: 0.1,
        text: ('é', "</script>\n\0".into()),
        nothing: ((), Marker, None, []),
        wrapped: Some(Metres(1.5)),
        states: vec![
            State::Idle,
            State::Moving(Metres(2.0)),
            State::At(1, -1),
            State::Failed { code: 7 },
        ],
        outcome: Err("no".into()),
        by_name: [("a".into(), 1), ("b".into(), 2)].into(),
        by_number: [(-3, true)].into(),
    };
    let broker = Broker::start("");
    let client = broker.client().await;
    let mut subscription = soon(client.subscribe("t")).await.unwrap();
    let mut transcoded = async |publish: motemq_client::Publish<'_>| {
        soon(publish).await.unwrap();
        let message = next(&mut subscription).await;
        message.to_json().unwrap()
    };
    let json = transcoded(client.publish_typed("t", &everything).unwrap()).await;
    assert_eq!(json, serde_json::to_string(&everything).unwrap());

    // serde_json has no form for this.
    let by_place = BTreeMap::from([((1u8, 2u8), 'x')]);
    let json = transcoded(client.publish_typed("t", &by_place).unwrap()).await;
    assert_eq!(json, json!([[[1, 2], "x"]]).to_string());
}

#[tokio::test]
async fn a_payload_that_does_not_match_its_schema_is_passed_on_as_bytes_and_counted() {
    let deep = [&[OPTION; MAX_DEPTH][..], &[U8]].concat();
    let wide = [&[LIST, STRUCT, 1, 50][..], &[b'x'; 50], &[U8]].concat();
    let many = [&[0x80, 0x80, 2][..], &[1; 1 << 15]].concat();
    let misfits: [(&[u8], &[u8]); _] = [
        (&[F32], b"abc"),
        (&[U8], b"ab"),
        (&[BOOL], b"x"),
        (&[ENUM, 1, 1, b'a', UNIT], b"\x01"),
        (&[LIST, UNIT], b"\xFF\xFF\xFF\xFF\x0F"),
        (&[ARRAY, 0xFF, 0xFF, 0xFF, 0xFF, 0x0F, UNIT], b""),
        (&[TUPLE, 0xFF, 0xFF, 3], b"a"),
        (&[U8, U8], b"a"),
        (&[200], b"a"),
        (&deep, b"\0"),
        (&wide, &many),
    ];
    let setup = Setup::new("");
    let broker = setup.embed();
    let address = broker.urls()[0]["tcp://".len()..].parse().unwrap();
    let url = format!("tcp://{address}");
    run(&["sub", &url, "t", "--group", "g", "--count", "0"]).success();
    let mut raw = Raw::connect(address);
    raw.write(&motemq_wire::MAGIC);
    raw.ask(ClientFrame::Hello(HELLO));
    let fits: (&[u8], &[u8]) = (&deep[1..], b"\0");
    for (alias, (schema, payload)) in (0..).zip(misfits.into_iter().chain([fits])) {
        raw.write(&encode(ClientFrame::Alias { alias, topic: "t", schema }));
        let ClientFrame::Publish(named) = publish(Some(1), "", payload) else { unreachable!() };
        let answer =
            raw.ask(ClientFrame::Publish(Publish { topic: TopicRef::Alias(alias), ..named }));
        assert!(matches!(answer, BrokerFrame::Confirm { .. }));
    }
    assert_eq!(broker.status().unwrap().stats.misfits, misfits.len() as u64);

    let printed = run(&["sub", &url, "t", "--group", "g", "--count", "12", "--json"]).success();
    let lines: Vec<Value> = printed.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!([&lines[0]["payload"], &lines[4]["payload_base64"]], ["abc", "/////w8="]);
    assert_eq!([&lines[9]["payload"], &lines[11]["payload"]], ["\0", "null"]);
}

#[test]
fn an_alias_keeps_its_schema_and_that_has_a_limit() {
    let broker = Broker::start("");
    let alias = |schema| encode(ClientFrame::Alias { alias: 0, topic: "t", schema });
    let mut raw = Raw::hello(&broker, HELLO);
    raw.write(&[alias(&[U8]), alias(&[U8]), alias(&[I8])].concat());
    raw.assert_closed(Code::PROTOCOL);
    let mut raw = Raw::hello(&broker, HELLO);
    raw.write(&alias(&[0; MAX_LEN + 1]));
    raw.assert_closed(Code::UNSUPPORTED);
}

#[tokio::test]
async fn a_struct_that_has_gained_a_field_is_decoded_by_name() {
    #[derive(Debug, PartialEq, Serialize, Deserialize, Schema)]
    struct Newer {
        humidity: Option<u8>,
        battery_mv: u16,
        celsius: f32,
    }
    let broker = Broker::start("");
    let client = broker.client().await;
    let mut messages = soon(client.subscribe("t")).await.unwrap();
    let newer = Newer { humidity: Some(40), battery_mv: 2950, celsius: 21.3 };
    soon(client.publish_typed("t", &newer).unwrap()).await.unwrap();
    let message = next(&mut messages).await;
    assert_eq!(message.decode::<Reading>(), Err(DecodeError::OtherType));
    assert_eq!(message.decode_by_name(), Ok(READING));

    soon(client.publish_typed("t", &READING).unwrap()).await.unwrap();
    assert_eq!(next(&mut messages).await.decode_by_name(), Ok(Newer { humidity: None, ..newer }));
    soon(client.publish("t", r#"{"celsius":1}"#)).await.unwrap();
    let error = next(&mut messages).await.decode_by_name::<Reading>().unwrap_err();
    assert_has(&error.to_string(), &["battery_mv"]);
}

#[tokio::test]
async fn json_reaches_a_device_as_the_struct_that_it_subscribed_with() {
    #[derive(Debug, PartialEq, Serialize, Deserialize, Schema)]
    enum Mode {
        Off,
        Ramp(i8, i64),
        Hold { level: f32 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize, Schema)]
    struct Command {
        mode: Mode,
        zones: Vec<u8>,
        note: Option<String>,
        limits: BTreeMap<u16, [bool; 1]>,
    }
    let broker = Broker::start("");
    let client = broker.client().await;
    let mut device = Device::connect(&broker, "udp");
    let (core, qos) = (device.core(), motemq_wire::Qos::AtLeastOnce);
    motemq_client::typed::subscribe::<Command, _>(core, "t/+", None, qos, &mut [0; 99]).unwrap();
    device.subscribed();
    let mut receive = || {
        device.until(|_, event| match event {
            motemq_client::sans_io::Event::Message(it, _) => {
                Some(motemq_client::typed::decode(&it))
            }
            _ => None,
        })
    };
    // The device must get just what serde_json makes of each, and nothing where that fails.
    for (mode, rest) in [
        (r#""Off""#, r#""zones":[],"limits":{}"#),
        (r#"{"Ramp":[-128,-300]}"#, r#""zones":[255,0],"note":"é","limits":{"300":[true]}"#),
        (r#"{"Hold":{"level":2}}"#, r#""zones":[1],"note":null,"limits":{},"other":1"#),
        (r#""On""#, r#""zones":[],"limits":{}"#),
        (r#"{"Ramp":[128,0]}"#, r#""zones":[],"limits":{}"#),
        (r#"{"Ramp":[1]}"#, r#""zones":[],"limits":{}"#),
        (r#""Off""#, r#""zones":[256],"limits":{}"#),
        (r#""Off""#, r#""zones":[-1],"limits":{}"#),
        (r#""Off""#, r#""zones":[1.5],"limits":{}"#),
        (r#""Off""#, r#""zones":[],"limits":{"65536":[true]}"#),
        (r#""Off""#, r#""limits":{}"#),
    ] {
        let json = format!(r#"{{"mode":{mode},{rest}}}"#);
        soon(client.publish("t/1", &json)).await.unwrap();
        let expected = serde_json::from_str::<Command>(&json).map_err(|_| DecodeError::Untyped);
        assert_eq!(receive(), expected, "{json}");
    }
}
