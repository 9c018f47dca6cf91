//! Any transport reaches any other.

use std::net::{SocketAddr, TcpStream};

use motemq_client::{Client, Qos};
use motemq_test_support::harness::*;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message, WebSocket};

const TRANSPORTS: [&str; 4] = ["tcp", "ws", "http", "udp"];

#[tokio::test]
async fn every_transport_reaches_every_other_at_both_qos() {
    let broker = Broker::start("");
    let (mut clients, mut watches) = (Vec::new(), Vec::new());
    for transport in TRANSPORTS {
        let client = soon(Client::connect(&broker.url(transport))).await.unwrap();
        watches.push(soon(client.subscribe("from/+")).await.unwrap());
        clients.push(client);
    }
    let payload: Vec<u8> = (0..=255).collect();
    for (client, transport) in clients.iter().zip(TRANSPORTS) {
        let topic = format!("from/{transport}");
        for qos in [Qos::AtMostOnce, Qos::AtLeastOnce] {
            let publish = client.publish(&topic, &payload).content_type("x/y").header("k", "é");
            let id = match qos {
                Qos::AtMostOnce => soon(publish.at_most_once()).await.map(|()| None),
                _ => soon(publish).await.map(|confirm| Some(confirm.id)),
            };
            for watch in &mut watches {
                let message = next(watch).await;
                assert_eq!((message.topic(), message.payload()), (&*topic, &*payload));
                assert_eq!((message.qos(), message.content_type()), (qos, Some("x/y")));
                assert_eq!(message.headers().collect::<Vec<_>>(), [("k", "é")]);
                assert!(id.clone().unwrap().is_none_or(|id| id == message.id()));
            }
        }
    }
}

#[tokio::test]
async fn a_large_message_crosses_each_stream() {
    let broker = Broker::start("");
    let mut payload = vec![0; 6 << 20];
    fastrand::Rng::with_seed(1).fill(&mut payload);
    for transport in ["tcp", "ws"] {
        let client = soon(Client::connect(&broker.url(transport))).await.unwrap();
        let mut group = soon(client.subscribe(transport).group("g")).await.unwrap();
        soon(client.publish(transport, &payload)).await.unwrap();
        assert!(next(&mut group).await.payload() == payload);
    }
}

#[tokio::test]
async fn json_reaches_every_transport_and_back() {
    let broker = Broker::start("");
    let ports = [broker.setup.tcp, broker.setup.http];
    for (index, transport) in TRANSPORTS.into_iter().enumerate() {
        // With no subprotocol and no hello, as from a bare `new WebSocket(url)`.
        let mut page = Page::open(ports[index % 2], (index > 1).then_some("motemq.json"));
        page.send(json!({"type": "subscribe", "number": 1, "filter": "down", "qos": 1}));
        assert_eq!(page.receive()["type"], "welcome");
        assert_eq!(page.receive(), json!({"type": "done", "number": 1}));
        let client = soon(Client::connect(&broker.url(transport))).await.unwrap();
        let mut up = soon(client.subscribe("up")).await.unwrap();

        page.send(json!({"type": "publish", "topic": "up", "payload": "héllo \"you\""}));
        let message = next(&mut up).await;
        assert_eq!((&*message.text(), message.qos()), ("héllo \"you\"", Qos::AtMostOnce));
        page.send(json!({"type": "publish", "number": 2, "topic": "up", "payload_base64": "/wA="}));
        let message = next(&mut up).await;
        assert_eq!((message.payload(), message.qos()), (&[0xff, 0][..], Qos::AtLeastOnce));
        let id = message.id().to_string();
        assert_eq!(
            page.receive(),
            json!({"type": "confirm", "number": 2, "id": id, "matched": true})
        );

        soon(client.publish("down", "text").at_most_once()).await.unwrap();
        soon(client.flush()).await.unwrap();
        let delivery = page.receive();
        assert_eq!((&delivery["payload"], &delivery["tag"]), (&json!("text"), &json!(0)));
        let id = soon(client.publish("down", &[0xff, 0])).await.unwrap().id.to_string();
        let delivery = page.receive();
        assert_eq!((&delivery["payload_base64"], &delivery["id"]), (&json!("/wA="), &json!(id)));
        assert_ne!(delivery["tag"], 0);
        soon(client.close()).await.unwrap();
    }
}

#[test]
fn bad_json_is_refused_if_it_has_a_number_and_closed_if_not() {
    let broker = Broker::start("");
    let mut page = Page::open(broker.setup.http, None);
    page.send(json!({"type": "hello"}));
    assert_eq!(page.receive()["type"], "welcome");
    page.send(json!({"type": "subscribe", "number": 1}));
    assert_has(&page.receive().to_string(), &["refuse", "malformed", "filter"]);
    page.send(json!({"type": "publish", "topik": "a"}));
    assert_has(&page.receive().to_string(), &["close", "malformed", "topik"]);
    assert!(page.0.read().unwrap().is_close());
}

/// A WebSocket client that speaks JSON, as a web page would.
struct Page(WebSocket<TcpStream>);

impl Page {
    fn open(address: SocketAddr, subprotocol: Option<&str>) -> Self {
        let request = ClientRequestBuilder::new(format!("ws://{address}/").parse().unwrap());
        let request = request.with_header("Origin", "http://localhost:3000");
        let request = subprotocol.into_iter().fold(request, |r, name| r.with_sub_protocol(name));
        Self(tungstenite::client(request, Raw::connect(address).socket).unwrap().0)
    }

    fn send(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).unwrap();
    }

    fn receive(&mut self) -> Value {
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                other => assert!(other.is_ping(), "{other:?}"),
            }
        }
    }
}
