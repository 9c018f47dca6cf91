//! A broker that was paused reads what waits for it, before it finds anyone silent.

use std::time::Duration;

use motemq_client::Client;
use motemq_test_support::harness::*;

#[tokio::test]
async fn clients_on_every_transport_outlive_a_pause_of_the_broker() {
    let mut broker = Broker::start_secure("");
    let mut clients = Vec::new();
    for transport in ["tcp", "ws", "udp"].iter().chain(SECURE) {
        let builder = Client::builder().tls(broker.tls()).keep_alive(Duration::from_secs(2));
        clients.push(soon(builder.connect(&broker.url(transport))).await.unwrap());
    }
    broker.process.signal(Signal::STOP);
    tokio::time::sleep(Duration::from_millis(3_500)).await;
    broker.process.signal(Signal::CONT);
    for client in &clients {
        soon(client.publish("t", "still here")).await.unwrap();
    }
    assert!(!broker.log().contains("nothing heard"), "{}", broker.log());
}
