//! Tells the other nodes that this one is up, and keeps the list of nodes. It is a task of its own,
//! so that a request that waits for JetStream does not make this node look down.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::{Node, subjects};
use crate::engine::NodeView;

const INTERVAL: Duration = Duration::from_secs(1);
/// A node that is silent for this long is down.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);
/// A node that is silent for this long is no longer listed.
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_NODES: usize = 1000;

struct Heartbeats {
    heartbeats: Subscriber,
    nodes: BTreeMap<u64, (NodeView, Instant)>,
}

pub async fn run(node: Rc<Node>) {
    let heartbeats = node.js.client().subscribe(node.subjects.heartbeat()).await;
    let heartbeats = heartbeats.expect("the client reconnects for ever");
    let mut heartbeats = Heartbeats { heartbeats, nodes: BTreeMap::new() };
    while !node.engine(|engine| engine.is_stopping()) {
        heartbeats.exchange(&node).await;
        sleep(INTERVAL).await;
    }
}

impl Heartbeats {
    /// Publishes this node's heartbeat, and updates the list of nodes from those received.
    async fn exchange(&mut self, node: &Node) {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = node.settings.node.clone().unwrap_or_else(host);
        let (clients, unsent) =
            node.engine(|engine| (engine.inspect().node_clients(), engine.inspect().unsent()));
        let served = node
            .engine(|engine| engine.inspect().cluster_groups())
            .into_iter()
            .filter(|it| it.members > 0);
        let groups =
            served.map(|it| (subjects::group(&it.name, &it.filter), (it.members, it.in_flight)));
        let own = NodeView {
            id: node.id,
            name,
            clients,
            unsent,
            groups: groups.collect(),
            is_up: true,
            #[cfg(feature = "api")]
            is_this: true,
        };
        if node.js.is_connected() {
            let heartbeat = postcard::to_allocvec(&own).expect("a Vec takes any view");
            let _ = node.js.client().publish(node.subjects.heartbeat(), heartbeat.into()).await;
        }
        while let Some(Some(heartbeat)) = self.heartbeats.next().now_or_never() {
            let view = postcard::from_bytes::<NodeView>(&heartbeat.payload).ok();
            let view =
                view.filter(|it| self.nodes.len() < MAX_NODES || self.nodes.contains_key(&it.id));
            self.nodes.extend(view.map(|view| (view.id, (view, Instant::now()))));
        }
        self.nodes.insert(node.id, (own, Instant::now()));
        self.nodes.retain(|_, (_, heard_at)| heard_at.elapsed() < FORGET_AFTER);
        let view = |(view, heard_at): &(NodeView, Instant)| NodeView {
            is_up: heard_at.elapsed() < HEARTBEAT_TIMEOUT,
            ..view.clone()
        };
        let mut nodes = Vec::from_iter(self.nodes.values().map(view));
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        node.state(|state| state.view.nodes = nodes);
    }
}
