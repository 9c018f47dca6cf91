//! The limits and rights of accounts, for the schedules that a cluster holds.

use std::time::Duration;

use motemq_client::{Client, Code, Confirm, Error};
use motemq_test_support::harness::*;

use crate::NodeExt;
use crate::nats::Nats;

const HOUR: Duration = Duration::from_secs(3600);

fn account(more: &str) -> String {
    format!("access.anonymous = 'local'\n[account.app]\nsecret = 'long enough secret'\n{more}")
}

async fn log_in(node: &Broker) -> Client {
    soon(Client::builder().account("app", "long enough secret").connect(&node.url("tcp")))
        .await
        .unwrap()
}

/// Schedules about 1 kB.
async fn schedule(client: &Client, delay: Duration) -> Result<Confirm, Error> {
    soon(client.publish("t", &[0; 1000]).delay(delay)).await
}

/// Waits until a node has room for one more schedule, or has none. It leaves none behind.
async fn until_room(client: &Client, wanted: bool) {
    soon(async {
        loop {
            let scheduled = schedule(client, HOUR).await;
            if let Ok(confirm) = &scheduled {
                client.cancel(confirm.id).await.unwrap();
            }
            if scheduled.is_ok() == wanted {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn an_accounts_byte_limit_holds_on_every_node() {
    let nats = Nats::start(1, "");
    let [one, other] = [(); 2].map(|()| nats.node(&account("max_bytes = 3500")).start());
    let (first, second) = (log_in(&one).await, log_in(&other).await);
    let burst = futures_util::future::join_all((0..10).map(|_| schedule(&first, HOUR))).await;
    let ids = Vec::from_iter(burst.iter().flatten().map(|confirm| confirm.id));
    assert_eq!(ids.len(), 3);
    let refused = burst[9].as_ref().unwrap_err();
    assert_eq!(refused.code(), Some(Code::OVERLOADED));
    assert_has(&refused.to_string(), &["3500 stored bytes"]);

    until_room(&second, false).await;
    let one = one.stop().start();
    let first = log_in(&one).await;
    until_room(&first, false).await;
    // A cancel on another node makes room, and so does a schedule that has come due.
    soon(second.cancel(ids[0])).await.unwrap();
    until_room(&first, true).await;
    soon(async { while schedule(&first, Duration::from_millis(300)).await.is_err() {} }).await;
    until_room(&first, true).await;
}

#[tokio::test]
async fn rights_are_checked_again_when_a_schedule_is_due() {
    let nats = Nats::start(1, "");
    let node = nats.node(&account("publish = ['a', 'b']")).start();
    create_group(&node.client().await, "+", "g").await;
    let client = log_in(&node).await;
    for topic in ["a", "b"] {
        soon(client.publish(topic, topic).delay(Duration::from_secs(4))).await.unwrap();
    }
    let settings = std::fs::read_to_string(node.setup.path("motemq.toml")).unwrap();
    let node = node.stop().configure(&settings.replace("['a', 'b']", "['b']")).start();
    let mut member = soon(node.client().await.subscribe("+").group("g")).await.unwrap();
    assert_eq!(next(&mut member).await.text(), "b");
    let dropped = "motemq_messages_dropped_total{cause=\"not-allowed\"} 1";
    eventually(dropped, || node.metrics().contains(dropped)).await;
}
