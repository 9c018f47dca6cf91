//! What QUIC does that TLS does not.

use std::net::{Ipv4Addr, SocketAddr};

use motemq_client::Client;
use motemq_test_support::harness::*;
use tokio::net::UdpSocket;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// A NAT in front of one client. When told, it moves to another address, and what was on its way to
/// the old one is lost.
async fn nat(broker: SocketAddr) -> (SocketAddr, UnboundedSender<Ipv4Addr>) {
    let inside = UdpSocket::bind((broker.ip(), 0)).await.unwrap();
    let mut outside = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (address, (move_to, mut moves)) = (inside.local_addr().unwrap(), unbounded_channel());
    tokio::spawn(async move {
        let (mut up, mut down, mut client) = ([0; 2048], [0; 2048], None);
        loop {
            tokio::select! {
                biased;
                Some(ip) = moves.recv() => outside = UdpSocket::bind((ip, 0)).await.unwrap(),
                Ok((len, from)) = inside.recv_from(&mut up) => {
                    client = Some(from);
                    outside.send_to(&up[..len], broker).await.unwrap();
                }
                Ok(len) = outside.recv(&mut down) => {
                    inside.send_to(&down[..len], client.unwrap()).await.unwrap();
                }
            }
        }
    });
    (address, move_to)
}

#[tokio::test]
async fn a_client_that_changes_address_in_mid_stream_loses_nothing() {
    let broker = Broker::start_secure("");
    let (address, move_to) = nat(broker.setup.quic.unwrap()).await;
    let builder = Client::builder().tls(broker.tls());
    let client = soon(builder.connect(&format!("quic://{address}"))).await.unwrap();
    let mut status = client.status();
    status.mark_unchanged();
    // A watch at QoS 0 has no resends and ends with its connection, so these messages arrive only
    // if QUIC migrates the connection.
    let mut watch = soon(client.subscribe("t")).await.unwrap();
    let payload = |number: u32| format!("{number:0500}");
    for round in 0..4 {
        for number in 500 * round..500 * (round + 1) {
            soon(client.publish("t", &payload(number)).at_most_once()).await.unwrap();
        }
        for number in 500 * round..500 * (round + 1) {
            assert_eq!(next(&mut watch).await.text(), payload(number));
            if number % 500 == 10 {
                move_to.send(Ipv4Addr::new(127, 0, 0, 2 + round as u8)).unwrap();
            }
        }
    }
    soon(client.publish("t", "from the last address")).await.unwrap();
    assert!(!status.has_changed().unwrap(), "it reconnected");
}

#[tokio::test]
async fn a_restarted_broker_resets_the_connections_that_it_forgot() {
    let broker = Broker::start_secure("");
    // With no keep-alive, only a reset can end the old connection before the test gives up.
    let builder = Client::builder().tls(broker.tls()).keep_alive(std::time::Duration::ZERO);
    let client = soon(builder.connect(&broker.url("quic"))).await.unwrap();
    create_group(&client, "t", "g").await;
    soon(client.publish("t", "before")).await.unwrap();
    let _broker = broker.end(Signal::KILL).start();
    soon(client.publish("t", "after")).await.unwrap();
    assert_eq!(drain(&client, "t", "g").await, ["before", "after"]);
}

#[tokio::test]
async fn a_stopping_broker_tells_its_clients() {
    let broker = Broker::start_secure("");
    let client = broker.client_over("quic").await;
    let mut status = client.status();
    status.mark_unchanged();
    broker.stop();
    soon(status.changed()).await.unwrap();
    assert_has(&format!("{:?}", *status.borrow()), &["stopping"]);
}
