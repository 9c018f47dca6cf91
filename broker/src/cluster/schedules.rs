//! Routes scheduled messages when they are due. Every node does so, so that it depends on no single
//! node.

use std::rc::Rc;

use futures_util::future::join_all;

use super::envelope::Envelope;
use super::jetstream::Ack;
use super::outbox::destinations;
use super::puller::{Pulled, Puller};
use super::subjects::{SCHEDULER, Stream};
use super::{Node, RETRY_DELAY};
use crate::engine::DropCause;

const WINDOW: u64 = 256;

pub async fn run(node: Rc<Node>) {
    let mut puller = Puller::new(&node, Stream::Held, SCHEDULER).await;
    loop {
        if !node.engine(|engine| engine.is_stopping()) {
            puller.pull(WINDOW).await;
        } else if puller.is_idle() {
            return;
        }
        join_all(puller.next().await.into_iter().map(|pulled| fire(&node, pulled))).await;
    }
}

async fn fire(node: &Node, Pulled { reply, body }: Pulled) {
    let mut envelope = match Envelope::decode(&body) {
        Ok(envelope) => envelope,
        Err(it) => {
            return node.js.ack(reply, node.handle_unreadable(it, "a scheduled message")).await;
        }
    };
    if let Some(wait) = envelope.wait(node.engine(|engine| engine.now())) {
        return node.js.ack(reply, Ack::Again(wait)).await;
    }
    if !node.engine(|engine| engine.may_publish(&envelope.content)) {
        node.engine(|engine| engine.count_cluster_drop(DropCause::NotAllowed));
        return node.js.ack(reply, Ack::Done).await;
    }
    envelope.due_at = None;
    let body = envelope.encode();
    for (subject, key) in destinations(node, &envelope, format!("due-{:x}", envelope.id)) {
        if node.js.store(subject, key, body.clone()).await.is_err() {
            return node.js.ack(reply, Ack::Again(RETRY_DELAY.as_millis() as u64)).await;
        }
    }
    node.js.ack(reply, Ack::Done).await;
}
