//! Periodic reconciliation with JetStream: it applies other nodes' changes, and removes what they
//! left behind.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Node;
use super::control::{self, Control};
use super::feed::{self, Feed};
use super::heartbeats::HEARTBEAT_TIMEOUT;
use super::jetstream::{Failure, code, number, oldest, unacked};
use super::streams::{self, REPLICAS};
use super::subjects::{self, DURABLE, Stream};
use crate::engine::{Depth, Filter, Name, Wakeup};

/// How long a feed is kept that nothing here needs, since subscribers tend to come back.
const LINGER: Duration = Duration::from_secs(10);
/// How often the streams' replicas are counted, and raised if they are too few.
const REPLICA_INTERVAL: Duration = Duration::from_secs(5);

pub struct Reconciler {
    replicas_counted_at: Option<Instant>,
    started_at: Instant,
    /// `None` until the feeds of an earlier start have been looked for.
    needed_feed_at: Option<Instant>,
    has_streams: bool,
    /// Groups that had no claim in the last pass. Removal takes two passes, since one may have read
    /// from a server that lags.
    unclaimed: BTreeSet<String>,
}

/// Consumers of the log, by name.
type Consumers = BTreeMap<String, Value>;

impl Reconciler {
    pub fn new() -> Self {
        Self {
            replicas_counted_at: None,
            started_at: Instant::now(),
            needed_feed_at: None,
            has_streams: false,
            unclaimed: BTreeSet::new(),
        }
    }

    pub async fn reconcile(&mut self, control: &mut Control) -> Result<(), Failure> {
        let node = &*control.node.clone();
        if !self.has_streams {
            streams::make_streams(&node.js, &node.settings).await?;
        }
        let log =
            node.js.call("STREAM.INFO", &node.subjects.stream(Stream::Log), Value::Null).await;
        self.has_streams = !log.as_ref().is_err_and(|failure| failure.code == code::NO_STREAM);
        let (log, consumers) = (log?, consumers(node).await?);
        let used = number(&log["state"]["bytes"]);
        node.state(|state| state.view.used_bytes = used);
        self.reconcile_replicas(node, streams::replicas(&log)).await?;
        node.engine(|engine| engine.node_mut().set_max_size(node.js.max_size()));
        self.reconcile_feeds(control, &consumers, used).await?;
        self.reconcile_groups(control, &consumers).await?;
        update_depths(node, &consumers, used / number(&log["state"]["messages"]).max(1)).await
    }

    /// Counts and raises the replicas, unless all is well and the log still has `of_log` of them.
    async fn reconcile_replicas(&mut self, node: &Node, of_log: u64) -> Result<(), Failure> {
        let before = node.state(|state| state.view.replicas);
        let is_recent = self.replicas_counted_at.is_some_and(|at| at.elapsed() < REPLICA_INTERVAL);
        if is_recent || (before >= REPLICAS && before == of_log) {
            return Ok(());
        }
        self.replicas_counted_at = Some(Instant::now());
        let count = streams::raise_replicas(&node.js, &node.subjects).await?;
        node.state(|state| state.view.replicas = count);
        match count {
            _ if count == before => {}
            REPLICAS.. => tracing::info!("cluster: the streams have {count} replicas"),
            _ => tracing::warn!(
                "cluster: the streams have only {count} of {REPLICAS} replicas, so one NATS server's \
                 failure stops the cluster; they get more when servers are added"
            ),
        }
        Ok(())
    }

    async fn reconcile_feeds(
        &mut self,
        control: &mut Control,
        consumers: &Consumers,
        used: u64,
    ) -> Result<(), Failure> {
        let node = &*control.node.clone();
        let (log, prefix) = (node.subjects.stream(Stream::Log), subjects::feeds(node.id));
        let own = Vec::from_iter(consumers.iter().filter(|(name, _)| name.starts_with(&prefix)));
        let has_filters = node.engine(|engine| engine.inspect().fed_filters().next().is_some());
        let mut feeds = node.feeds.lock().await;
        if self.needed_feed_at.is_none() {
            feeds.extend(own.iter().map(|(_, info)| Feed::of(info)));
            node.notifier(Wakeup::Feed).notify_one();
        }
        if has_filters || self.needed_feed_at.is_none() {
            self.needed_feed_at = Some(Instant::now());
        }
        if self.needed_feed_at.is_some_and(|at| at.elapsed() > LINGER)
            || feeds.back().is_none_or(|feed| !consumers.contains_key(&feed.name))
        {
            feeds.clear();
            control.is_feed_narrow = true;
        }
        let orphans = Vec::from_iter(
            own.iter().filter(|(name, _)| feeds.iter().all(|feed| feed.name != **name)),
        );
        drop(feeds);
        for (name, _) in orphans {
            node.js.delete_consumer(&log, name).await?;
        }
        // Each subscribe widens the feed, unless the cluster was unreachable at the time.
        if control.is_feed_narrow {
            let needed = node.engine(|engine| {
                let patterns = engine
                    .inspect()
                    .fed_filters()
                    .map(|filter| node.subjects.of(Stream::Log, filter));
                patterns.reduce(|a, b| subjects::cover(&a, &b))
            });
            feed::widen(node, needed.into_iter()).await?;
            control.is_feed_narrow = false;
        }
        // When space is short, delete the feeds of nodes that are down, to keep room for groups.
        // Those feeds serve sessions, which drop their oldest when full anyway.
        if used > node.settings.quota / 2 && self.started_at.elapsed() > HEARTBEAT_TIMEOUT {
            let nodes = node.state(|state| state.view.nodes.clone());
            let up =
                Vec::from_iter(nodes.iter().filter(|it| it.is_up).map(|it| subjects::feeds(it.id)));
            let is_abandoned = |name: &&String| {
                name.starts_with("feed-") && !up.iter().any(|it| name.starts_with(it))
            };
            for name in consumers.keys().filter(is_abandoned) {
                tracing::warn!(
                    "cluster: half of cluster.quota is used, so a node that is down loses what \
                     waited for its sessions ({name})"
                );
                node.js.delete_consumer(&log, name).await?;
            }
        }
        Ok(())
    }

    /// Makes this node's groups, and the consumers, agree with the claims.
    async fn reconcile_groups(
        &mut self,
        control: &mut Control,
        consumers: &Consumers,
    ) -> Result<(), Failure> {
        let node = &*control.node.clone();
        let (subjects, stream) = (&node.subjects, node.subjects.stream(Stream::Claims));
        let (_, claims) = node.js.count(&stream, &subjects.claim("*", "*")).await?;
        let has_claim = |name: &str, holder: &dyn std::fmt::Display| {
            claims.contains_key(&subjects.claim(name, holder))
        };
        let unclaimed_before = std::mem::take(&mut self.unclaimed);
        let mut is_unclaimed_again = |name: &String| {
            self.unclaimed.insert(name.clone());
            unclaimed_before.contains(name)
        };

        let (groups, mut here) =
            (node.engine(|engine| engine.inspect().cluster_groups()), BTreeSet::new());
        control.known = groups
            .iter()
            .map(|group| group.queue)
            .filter(|it| control.known.contains(it))
            .collect();
        for group in groups {
            let name = subjects::group(&group.name, &group.filter);
            let is_claimed = has_claim(&name, &DURABLE) || has_claim(&name, &node.id);
            if !control.known.contains(&group.queue)
                || (is_claimed && !consumers.contains_key(&name))
            {
                control.make_group(&group).await?;
            } else if !is_claimed && is_unclaimed_again(&name) {
                node.engine(|engine| engine.delete_durable(group.queue));
            }
            here.insert(name);
        }
        let claimed =
            BTreeSet::from_iter(claims.keys().filter_map(|claim| claim.rsplit('.').nth(1)));
        for (name, info) in consumers.iter().filter(|(name, _)| name.starts_with("group-")) {
            let description = info["config"]["description"].as_str().unwrap_or_default();
            if let Some((group, filter)) =
                description.split_once('/').filter(|_| has_claim(name, &DURABLE))
            {
                let adopted = node.engine(|engine| {
                    let queue = engine.adopt_group(Name::stored(group), Filter::stored(filter));
                    engine.cluster_group(queue.ok()?)
                });
                adopted.iter().for_each(|group| control.serve(group));
            } else if has_claim(name, &node.id) && !here.contains(name) {
                node.js.purge(&stream, &subjects.claim(name, node.id)).await?;
            } else if !claimed.contains(&**name) && is_unclaimed_again(name) {
                control::clear_group(node, name).await?;
            }
        }
        Ok(())
    }
}

async fn consumers(node: &Node) -> Result<Consumers, Failure> {
    let (log, mut all) = (node.subjects.stream(Stream::Log), Consumers::new());
    loop {
        let mut page = node.js.call("CONSUMER.LIST", &log, json!({ "offset": all.len() })).await?;
        if page["missing"].as_array().is_some_and(|missing| !missing.is_empty()) {
            return Err(Failure::no_answer());
        }
        let (before, total) = (all.len(), number(&page["total"]) as usize);
        for info in page["consumers"].as_array_mut().into_iter().flatten() {
            all.insert(info["name"].as_str().unwrap_or_default().into(), info.take());
        }
        if all.len() >= total || all.len() == before {
            return Ok(all);
        }
    }
}

/// Tells the engine what its groups hold on all nodes. `size` is that of an average message.
async fn update_depths(node: &Node, consumers: &Consumers, size: u64) -> Result<(), Failure> {
    let subjects = &node.subjects;
    let failed = subjects.within(Stream::Held, "failed.>");
    let (held, failed) = node.js.count(&subjects.stream(Stream::Held), &failed).await?;
    let nodes = node.state(|state| {
        state.view.scheduled = held.saturating_sub(failed.values().sum());
        state.view.nodes.clone()
    });
    node.engine(|engine| {
        for group in engine.inspect().cluster_groups() {
            let name = subjects::group(&group.name, &group.filter);
            let Some(info) = consumers.get(&name) else { continue };
            let count = |subject| failed.get(&subject).copied().unwrap_or(0);
            let served = nodes.iter().filter(|it| it.is_up).filter_map(|it| it.groups.get(&name));
            let (members, in_flight) = served.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
            let mut depth = Depth {
                waiting: unacked(info).saturating_sub(in_flight),
                in_flight,
                retrying: count(subjects.retries(&name)),
                dead: count(subjects.dead_letters(&name)),
                bytes: 0,
            };
            depth.bytes = (depth.live() + depth.dead) * size;
            engine.node_mut().set_totals(group.queue, depth, members as usize, oldest(info));
        }
    });
    Ok(())
}
