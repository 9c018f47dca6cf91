//! Counts the cluster's schedules against their accounts on this node, wherever they were made. It
//! asks JetStream nothing unless an account has a limit on its bytes.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use super::Node;
use super::envelope::Envelope;
use super::jetstream::{Failure, number};
use super::subjects::Stream;
use crate::engine::Owner;

const INTERVAL: Duration = Duration::from_secs(1);
/// How many schedules one pass looks up, to see whether another node has cancelled them.
const LOOKUPS: usize = 256;

#[derive(Default)]
struct Progress {
    /// The accounts with a limit. If they change, the stream is read again.
    owners: Vec<Owner>,
    /// The position up to which the stream has been read.
    read: u64,
    /// How many messages had left the stream when the last round of lookups began.
    removed: u64,
    /// The id from which that round goes on, unless it is over.
    next_lookup: Option<u64>,
}

pub async fn run(node: Rc<Node>) {
    let mut progress = Progress::default();
    while !node.engine(|engine| engine.is_stopping()) {
        let owners = node.engine(|engine| engine.review_schedules());
        if owners != progress.owners {
            progress = Progress { owners, ..Progress::default() };
        }
        if !progress.owners.is_empty() {
            // The reconciler reports a failure, and the next pass goes on from here.
            let _ = progress.advance(&node).await;
        }
        sleep(INTERVAL).await;
    }
}

impl Progress {
    async fn advance(&mut self, node: &Node) -> Result<(), Failure> {
        let (js, held) = (&node.js, node.subjects.stream(Stream::Held));
        let state = js.call("STREAM.INFO", &held, Value::Null).await?["state"].take();
        let last = number(&state["last_seq"]);
        while self.read < last {
            let next = js.next(&held, &node.subjects.schedule("*"), self.read + 1).await?;
            self.read = next.as_ref().map_or(last, |(position, _)| *position);
            if let Some(it) = next.as_ref().and_then(|(_, body)| Envelope::decode(body).ok()) {
                node.engine(|engine| {
                    engine.bill_schedule(it.id, it.due_at.unwrap_or(0), &it.content)
                });
            }
        }

        let removed = last.saturating_sub(number(&state["messages"]));
        if self.next_lookup.is_none() && std::mem::replace(&mut self.removed, removed) != removed {
            self.next_lookup = Some(0);
        }
        for _ in 0..LOOKUPS {
            let Some(from) = self.next_lookup else { break };
            let (id, stored) = node.engine(|engine| {
                let (through, newest) = (engine.replicated_through(), engine.last_seq());
                let id = engine.node_mut().schedules().first_from(from);
                // The ids in between are this node's, and still in its outbox.
                (id, id.filter(|&id| id <= through || id > newest))
            });
            if let Some(id) = stored
                && js.next(&held, &node.subjects.schedule(id), 0).await?.is_none()
            {
                node.engine(|engine| engine.node_mut().schedules().remove(id));
            }
            self.next_lookup = id.map(|id| id + 1);
        }
        Ok(())
    }
}
