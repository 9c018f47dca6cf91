//! The list of connected, disconnected and rejected clients.

use motemq_client::Client;
use motemq_test_support::harness::{
    Broker, HELLO, Raw, assert_has, encode, eventually, publish, soon,
};
use motemq_wire::{BrokerFrame, Code, Hello};
use serde_json::Value;

use super::{AdminApi, column, start};

fn rows(broker: &Broker, query: &str, fields: &[&str]) -> Vec<String> {
    let row = |client: Value| {
        Vec::from_iter(fields.iter().flat_map(|it| column(std::slice::from_ref(&client), it)))
            .join(" ")
    };
    let mut rows = Vec::from_iter(broker.list(&format!("clients?{query}")).into_iter().map(row));
    rows.sort();
    rows
}

#[tokio::test]
async fn each_client_shows_its_protocol_and_why_it_left() {
    let broker = start("");
    let mut clients = Vec::new();
    for transport in ["tcp", "udp", "ws"] {
        let builder = Client::builder().name(transport);
        let builder = if transport == "udp" { builder.session() } else { builder };
        clients.push(soon(builder.connect(&broker.url(transport))).await.unwrap());
    }
    let online = rows(&broker, "limit=2", &["state", "name", "protocol", "transport"]);
    assert_eq!(online, ["online tcp native tcp", "online udp native udp", "online ws native ws"]);

    soon(clients[1].close()).await.unwrap();
    soon(clients[2].close()).await.unwrap();
    drop(Raw::hello(&broker, Hello { name: "<温度>", ..HELLO }));
    eventually("them to leave", || broker.get("status")["clients"]["online"] == 1).await;
    assert_eq!(
        rows(&broker, "", &["state", "name", "code"]),
        ["asleep udp goodbye", "gone <温度> vanished", "gone ws goodbye", "online tcp null"]
    );
    assert_eq!(rows(&broker, "state=gone&search=WS", &["name"]), ["ws"]);
    drop(clients);
    assert_eq!(rows(&broker.stop().start(), "", &["state", "name"]), ["asleep udp"]);
}

#[test]
fn a_name_that_is_back_shows_why_it_last_left() {
    let broker = start("");
    let _twins = [(); 2].map(|()| Raw::hello(&broker, Hello { name: "twin", ..HELLO }));
    assert_eq!(rows(&broker, "", &["state", "code"]), ["online taken-over"]);
}

#[test]
fn a_client_can_be_disconnected() {
    let broker = start("");
    let (raw, _other) =
        (Raw::hello(&broker, Hello { name: "one", ..HELLO }), Raw::hello(&broker, HELLO));
    let disconnect =
        format!("DELETE clients/{}", column(&broker.list("clients?search=one"), "id")[0]);
    broker.call(&disconnect, "").ok();
    raw.assert_closed(Code::DISMISSED);
    assert_eq!(rows(&broker, "", &["state", "code"]), ["gone dismissed", "online null"]);
    broker.call(&disconnect, "").fails(404, "id");
}

#[tokio::test]
async fn refusals_are_listed_with_their_reason_and_no_secret() {
    let broker = start("[account.sensor]\nsecret = 'a-secret-that-is-long-enough'");
    let url = |secret| format!("{}?ak=sensor&sk={secret}", broker.url("tcp"));
    for _ in 0..2 {
        assert!(soon(Client::connect(&url("not-the-secret"))).await.is_err());
    }
    let _client = soon(Client::connect(&url("a-secret-that-is-long-enough"))).await.unwrap();
    let fields = ["state", "account", "code", "times"];
    let expected = ["online sensor null null", "refused sensor not-allowed 2"];
    eventually("both refusals", || rows(&broker, "", &fields) == expected).await;
    let all = broker.get("clients").to_string() + &broker.get("status")["turned_away"].to_string();
    assert_has(&all, &["the secret is wrong", r#""count":2"#]);
    assert!(!all.contains("not-the-secret") && !all.contains("long-enough"));
}

#[test]
fn forbidden_publishes_are_counted_against_their_client() {
    let broker = start("access.forbidden = 'drop'\nanonymous.publish = ['own/#']");
    let _honest = Raw::hello(&broker, Hello { name: "honest", ..HELLO });
    let mut sloppy = Raw::hello(&broker, Hello { name: "sloppy", ..HELLO });
    for topic in ["other", "own/a", "$SYS/a"] {
        sloppy.write(&encode(publish(None, topic, b"")));
    }
    let answer = sloppy.ask(publish(Some(1), "other", b""));
    assert!(matches!(answer, BrokerFrame::Refuse { code: Code::NOT_ALLOWED, .. }), "{answer:?}");
    assert_eq!(rows(&broker, "", &["name", "forbidden"]), ["honest 0", "sloppy 3"]);
}
