//! Creates and deletes consumers. One task does so, so that a node's changes never interleave.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use super::jetstream::Failure;
use super::reconciler::Reconciler;
use super::subjects::{self, DURABLE, Stream};
use super::{Node, feed, group, jobs, retained, streams};
use crate::engine::record::QueueId;
use crate::engine::{ClusterGroup, Request, RequestKind, Wakeup};

/// The least time between reconciliations. A slow one lengthens the wait.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct Control {
    pub node: Rc<Node>,
    /// The groups that the cluster is known to have had. Each has a task.
    pub known: BTreeSet<QueueId>,
    /// Whether the feed may not cover every filter of this node.
    pub is_feed_narrow: bool,
}

/// `is_new` is for a node's first start, which brings its groups into the cluster.
pub async fn run(node: Rc<Node>, is_new: bool) {
    let mut control = Control { node: node.clone(), known: BTreeSet::new(), is_feed_narrow: true };
    let groups = node.engine(|engine| engine.inspect().cluster_groups());
    groups.iter().filter(|_| !is_new).for_each(|group| control.serve(group));
    let (notifier, mut reconciler) = (node.notifier(Wakeup::Requests), Reconciler::new());
    loop {
        let began = Instant::now();
        let result = reconciler.reconcile(&mut control).await;
        let next = Instant::now() + INTERVAL.max(began.elapsed() * 10).min(5 * INTERVAL);
        node.state(|state| state.view.last_error = result.err().map(|failure| failure.to_string()));
        loop {
            control.handle_requests(node.engine(|engine| engine.node_mut().take_requests())).await;
            for job in node.state(|state| std::mem::take(&mut state.jobs)) {
                spawn_local(jobs::run(node.clone(), job));
            }
            tokio::select! {
                biased;
                () = sleep_until(next) => break,
                () = notifier.notified() => {}
            }
        }
        if node.engine(|engine| engine.is_stopping()) {
            return;
        }
    }
}

impl Control {
    /// Makes sure that the cluster has a group.
    pub async fn make_group(&mut self, group: &ClusterGroup) -> Result<(), Failure> {
        make_group(&self.node, group).await.map(|()| self.serve(group))
    }

    /// Starts a group's task, unless it has one.
    pub fn serve(&mut self, group: &ClusterGroup) {
        if self.known.insert(group.queue) {
            let consumer = subjects::group(&group.name, &group.filter);
            self.node.spawn_fetcher(group::run(self.node.clone(), group.queue, consumer));
        }
    }

    /// Serves all requests together, so that ten thousand subscribes cost a few round trips.
    async fn handle_requests(&mut self, requests: Vec<Request>) {
        let node = self.node.clone();
        let is_down = node.js.is_down();
        let patterns = Vec::from_iter(requests.iter().filter_map(|request| match &request.kind {
            RequestKind::Feed { filter, .. } => Some(node.subjects.of(Stream::Log, filter)),
            _ => None,
        }));
        // A node that is cut off still serves its own subscribers. Reconciliation widens the feed
        // later.
        self.is_feed_narrow |= !patterns.is_empty() && is_down;
        if !patterns.is_empty() && !is_down {
            let widened = feed::widen(&node, patterns.into_iter()).await;
            if let Err(failure) = async {
                widened?;
                retained::catch_up(&node).await
            }
            .await
            {
                node.warn(format_args!("new subscriptions may miss messages: {failure}"));
                node.state(|state| state.view.last_error = Some(failure.to_string()));
                self.is_feed_narrow = true;
            }
        }
        let mut made = BTreeMap::new();
        for request in requests {
            let result = match request.kind {
                RequestKind::Feed { .. } => Ok(()),
                RequestKind::Join(queue) => match made.get(&queue) {
                    Some(result) => Result::clone(result),
                    None => {
                        let result = self.join(queue, is_down).await;
                        made.entry(queue).or_insert(result).clone()
                    }
                },
                RequestKind::Delete(queue) => jobs::delete(&node, queue).await.map(drop),
                RequestKind::Cancel { id, owner } => {
                    spawn_local(jobs::cancel_for(node.clone(), request, id, owner));
                    continue;
                }
            };
            node.engine(|engine| {
                engine.answer_request(&request, result.clone().map_err(Into::into))
            });
            if let (RequestKind::Join(queue), Err(_)) = (&request.kind, result) {
                node.engine(|engine| engine.delete_durable(*queue));
            }
        }
    }

    /// Creates a member's group in the cluster. For a known group this never fails, since the
    /// member can wait for the cluster to return.
    async fn join(&mut self, queue: QueueId, is_down: bool) -> Result<(), Failure> {
        let Some(group) = self.node.engine(|engine| engine.cluster_group(queue)) else {
            return Ok(());
        };
        match self.known.contains(&queue) {
            true if is_down => Ok(()),
            true => self.make_group(&group).await.or(Ok(())),
            false => self.make_group(&group).await,
        }
    }
}

/// Creates a group. The claim is stored first, since a consumer without one is removed as an
/// orphan.
pub async fn make_group(node: &Node, group: &ClusterGroup) -> Result<(), Failure> {
    let Node { js, subjects, .. } = node;
    let name = subjects::group(&group.name, &group.filter);
    let claim = if group.is_permanent {
        subjects.claim(&name, DURABLE)
    } else {
        subjects.claim(&name, node.id)
    };
    js.store(claim, None, "".into()).await?;
    let mut fresh = streams::consumer(&subjects.of(Stream::Log, &group.filter));
    fresh["deliver_policy"] = "new".into();
    fresh["description"] = format!("{}/{}", &*group.name, &*group.filter).into();
    for (stream, config) in
        [(Stream::Held, streams::consumer(&subjects.retries(&name))), (Stream::Log, fresh)]
    {
        if js.consumer(&subjects.stream(stream), &name).await?.is_none() {
            js.put_consumer(&subjects.stream(stream), &name, config).await?;
        }
    }
    Ok(())
}

/// Removes a group's consumers, retries and dead letters, but not its claims. Returns how many
/// messages it removed.
pub async fn clear_group(node: &Node, name: &str) -> Result<u64, Failure> {
    let Node { js, subjects, .. } = node;
    let held = subjects.stream(Stream::Held);
    js.delete_consumer(&held, name).await?;
    let count = js.purge(&held, &subjects.retries(name)).await?
        + js.purge(&held, &subjects.dead_letters(name)).await?;
    // Delete this consumer last, since reconciliation finds an unfinished removal by it.
    js.delete_consumer(&subjects.stream(Stream::Log), name).await.map(|()| count)
}
