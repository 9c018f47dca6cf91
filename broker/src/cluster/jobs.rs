//! Browses and changes the messages that JetStream stores, for operators and publishers.

use std::rc::Rc;

use serde_json::json;
use tokio::time::{Duration, sleep};

use super::envelope::{Envelope, Unreadable};
use super::jetstream::{Ack, Failure, number};
#[cfg(feature = "api")]
use super::jetstream::{oldest, unacked};
use super::subjects::{self, Stream};
use super::{Node, control};
use crate::engine::record::QueueId;
use crate::engine::{
    Browse, ClusterGroup, MessagePage, MessageState, Owner, Preview, Refusal, Request, RetryAction,
    Source,
};
use crate::hub::{Change, ClusterJob};

/// This bit marks a position in the `held` stream, as opposed to one in the log.
const HELD: u64 = 1 << 62;
/// The most that one page brings into memory, beyond its last message.
const PAGE_BYTES: usize = 1 << 20;

pub async fn run(node: Rc<Node>, job: ClusterJob) {
    match job {
        ClusterJob::Browse(wanted, then) => then(browse(&node, wanted).await.map_err(Into::into)),
        ClusterJob::Change(change, then) => {
            let count = match change {
                Change::Apply { queue, action, position } => {
                    apply(&node, queue, action, position).await
                }
                #[cfg(feature = "api")]
                Change::Purge(queue) => purge(&node, queue).await,
                #[cfg(feature = "api")]
                Change::Delete(queue) => delete(&node, queue).await,
                #[cfg(feature = "api")]
                Change::Cancel(id) => cancel(&node, id, None).await,
            };
            then(count.map_err(Into::into));
        }
    }
}

pub async fn cancel_for(node: Rc<Node>, request: Request, id: u64, owner: Option<Owner>) {
    let result = match cancel(&node, id, owner).await {
        Ok(0) => Err(Refusal::not_scheduled(id)),
        cancelled => cancelled.map(drop).map_err(Into::into),
    };
    node.engine(|engine| engine.answer_request(&request, result));
}

/// Ends a group on this node. The others see that its claims have gone.
pub async fn delete(node: &Node, queue: QueueId) -> Result<u64, Failure> {
    let Some((_, name)) = find(node, queue) else { return Ok(0) };
    node.js.purge(&node.subjects.stream(Stream::Claims), &node.subjects.claim(&name, "*")).await?;
    node.engine(|engine| engine.delete_durable(queue));
    control::clear_group(node, &name).await
}

#[cfg(feature = "api")]
async fn purge(node: &Node, queue: QueueId) -> Result<u64, Failure> {
    let Some((group, name)) = find(node, queue) else { return Ok(0) };
    let info = node.js.consumer(&node.subjects.stream(Stream::Log), &name).await?;
    let held = control::clear_group(node, &name).await?;
    control::make_group(node, &group).await?;
    Ok(held + info.map_or(0, |info| unacked(&info)))
}

async fn cancel(node: &Node, id: u64, owner: Option<Owner>) -> Result<u64, Failure> {
    // It may still be in the outbox.
    let published = node.engine(|engine| engine.last_seq());
    while node.engine(|engine| engine.replicated_through() < published) {
        if node.engine(|engine| engine.inspect().cluster_error().is_some()) {
            return Err(Failure::no_answer());
        }
        sleep(Duration::from_millis(5)).await;
    }
    let (stream, subject) = (node.subjects.stream(Stream::Held), node.subjects.schedule(id));
    let Some((_, body)) = node.js.next(&stream, &subject, 0).await? else { return Ok(0) };
    match (Envelope::decode(&body), owner) {
        (Err(Unreadable::Newer(_)), Some(_)) => {
            return Err(Failure::new(
                "a newer node scheduled it; ask that node, or upgrade this one",
            ));
        }
        (Err(Unreadable::Foreign), Some(_)) => return Ok(0),
        (Ok(it), Some(owner)) if it.content.owner != owner => return Ok(0),
        _ => {}
    }
    // The count is not used, since a purge that is sent again in a failover finds nothing.
    node.js.purge(&stream, &subject).await?;
    node.engine(|engine| engine.node_mut().schedules().remove(id));
    Ok(1)
}

async fn browse(
    node: &Node,
    Browse { source, from, limit }: Browse,
) -> Result<MessagePage, Failure> {
    let subjects = &node.subjects;
    #[cfg_attr(not(feature = "api"), expect(unused_mut))]
    let (mut stream, mut mark, mut next) = (subjects.stream(Stream::Held), HELD, from & !HELD);
    let pattern = match source {
        #[cfg(feature = "api")]
        Source::Schedules => subjects.schedule("*"),
        Source::Queue(queue, state) => match (find(node, queue), state) {
            (None, _) => return Ok(MessagePage::default()),
            #[cfg(feature = "api")]
            (Some((_, name)), MessageState::Retrying) => subjects.retries(&name),
            (Some((_, name)), MessageState::Dead) => subjects.dead_letters(&name),
            #[cfg(feature = "api")]
            (Some((group, name)), _) => {
                (stream, mark) = (subjects.stream(Stream::Log), 0);
                let info = node.js.consumer(&stream, &name).await?.unwrap_or_default();
                next = from.max(oldest(&info));
                subjects.of(Stream::Log, &group.filter)
            }
        },
    };
    let (mut page, mut bytes) = (MessagePage::default(), 0);
    while let Some((position, body)) = node.js.next(&stream, &pattern, next).await? {
        if page.messages.len() == limit || bytes > PAGE_BYTES {
            page.next = Some(position | mark);
            break;
        }
        (next, bytes) = (position + 1, bytes + body.len());
        page.messages.extend(Envelope::decode(&body).ok().map(|it| {
            let message = node.engine(|engine| {
                engine.cluster_message(position | mark, it.id, &it.open(engine.now()))
            });
            Preview {
                message: std::rc::Rc::new(message),
                failures: it.failures,
                #[cfg(feature = "api")]
                due_at: it.due_at,
            }
        }));
    }
    Ok(page)
}

/// Stores each again as a retry that is due, unless it is to be deleted, and removes the original.
async fn apply(
    node: &Node,
    queue: QueueId,
    action: RetryAction,
    position: Option<u64>,
) -> Result<u64, Failure> {
    let Some((_, name)) = find(node, queue) else { return Ok(0) };
    let Node { js, subjects, .. } = node;
    let (stream, retries) = (subjects.stream(Stream::Held), subjects.retries(&name));
    let source = match action {
        #[cfg(feature = "api")]
        RetryAction::RetryNow => retries.clone(),
        _ => subjects.dead_letters(&name),
    };
    // Messages that arrive meanwhile are left out, so that the loop ends.
    let newest = number(&js.call("STREAM.INFO", &stream, json!(null)).await?["state"]["last_seq"]);
    let (mut next, last) =
        position.map_or((0, newest), |position| (position & !HELD, position & !HELD));
    let mut count = 0;
    while let Some((position, body)) =
        js.next(&stream, &source, next).await?.filter(|it| it.0 <= last)
    {
        next = position + 1;
        match Envelope::decode(&body) {
            _ if action == RetryAction::DeleteDead => {}
            Ok(mut envelope) => {
                envelope.due_at = Some(0);
                envelope.failures =
                    if action == RetryAction::Replay { 0 } else { envelope.failures };
                js.store(retries.clone(), Some(format!("again-{position}")), envelope.encode())
                    .await?;
            }
            Err(unreadable) => {
                if let Ack::Again(_) = node.handle_unreadable(unreadable, "a failed message") {
                    continue;
                }
            }
        }
        js.delete_message(&stream, position).await?;
        count += 1;
    }
    Ok(count)
}

/// A group, and the name of its consumers.
fn find(node: &Node, queue: QueueId) -> Option<(ClusterGroup, String)> {
    let group = node.engine(|engine| engine.cluster_group(queue))?;
    let name = subjects::group(&group.name, &group.filter);
    Some((group, name))
}
