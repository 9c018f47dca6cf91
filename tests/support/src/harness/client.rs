//! Client operations that many tests need.

use motemq_client::{Client, Message, Subscription};

use super::soon;

/// Makes a group and leaves it, so that it collects a backlog.
pub async fn create_group(client: &Client, filter: &str, group: &str) {
    let member = soon(client.subscribe(filter).group(group).manual_ack()).await.unwrap();
    soon(member.unsubscribe()).await.unwrap();
}

#[track_caller]
pub fn next(subscription: &mut Subscription) -> impl Future<Output = Message> {
    let message = soon(subscription.recv());
    async { message.await.unwrap() }
}

/// Pipelines `payloads`, and waits for every confirm.
pub async fn publish_all(client: &Client, topic: &str, payloads: &[impl AsRef<[u8]>]) {
    let mut confirms = Vec::new();
    for payload in payloads {
        confirms.push(soon(client.publish(topic, payload).pipeline()).await.unwrap());
    }
    for confirm in confirms {
        soon(confirm).await.unwrap();
    }
}

/// Receives a group's whole backlog. It first publishes a marker, and stops when that arrives.
pub async fn drain(client: &Client, topic: &str, group: &str) -> Vec<String> {
    const MARKER: &str = "that is all";
    assert!(soon(client.publish(topic, MARKER)).await.unwrap().matched, "the group is gone");
    let mut member = soon(client.subscribe(topic).group(group)).await.unwrap();
    let mut payloads = Vec::new();
    loop {
        match next(&mut member).await.text() {
            text if text == MARKER => break,
            text => payloads.push(text.into_owned()),
        }
    }
    soon(member.unsubscribe()).await.unwrap();
    payloads
}
