//! One connection to another MoteMQ, over any transport that its client has.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use motemq_client::internals::UplinkTask;
use motemq_client::{Client, Error, Message, Pending, Qos, Status, Subscription, Will};

use super::dial::{CONNECT_TIMEOUT, dial};
use super::member::{Inbound, Member};
use super::sender::{MAX_IN_FLIGHT_BYTES, Outcome};
use super::{Failure, Uplink};
use crate::engine::{Delivery, Engine, NEVER, Quoted, Refusal, Stamp};
use crate::hub::Hub;
use crate::protocol::Connection;
use crate::transport::timeout::PeerTimer;

/// How many messages one turn moves in each direction.
const BATCH: usize = 256;

type Subscriptions = Vec<(Subscription, Option<Message>)>;

struct UpstreamConnection<'a> {
    member: Member<'a, Rc<Message>>,
    /// Each subscription, with its next message. The client splits messages by filter, and they are
    /// merged back into order here.
    subscriptions: Subscriptions,
    last_number: u64,
    /// Each unanswered message's number, and the bytes that went at QoS 0 before it.
    confirms: VecDeque<(u64, usize, Pending)>,
    /// The bytes that have gone at QoS 0 since the last of those, and when the first of them went.
    unconfirmed: (usize, u64),
}

/// Connects, and forwards until something goes wrong.
pub async fn serve(hub: &Hub, uplink: &mut Uplink) -> Failure {
    let (client, task, subscriptions) = match open(hub, uplink).await {
        Ok(opened) => opened,
        Err(failure) => return failure,
    };
    let mut uplink = Some(uplink);
    let joined = poll_fn(|cx| {
        let uplink = uplink.take().expect("this is polled once");
        Poll::Ready(hub.turn(|core| Member::join(core, cx, uplink, true, u16::MAX)))
    });
    let mut connection = match joined.await {
        Ok(member) => UpstreamConnection {
            member,
            subscriptions,
            last_number: 0,
            confirms: VecDeque::new(),
            unconfirmed: (0, 0),
        },
        Err(failure) => return failure,
    };
    let mut status = client.status();
    let failure = tokio::select! {
        failure = connection.forward(hub, &client) => failure,
        ended = status.wait_for(|status| *status != Status::Connected) => match ended.as_deref() {
            Ok(Status::Closed(error)) => lost(error),
            _ => lost(&Error::Closed),
        },
    };
    drop(task);
    hub.turn(|core| connection.member.leave(core, failure))
}

async fn open(
    hub: &Hub,
    uplink: &mut Uplink,
) -> Result<(Client, UplinkTask, Subscriptions), Failure> {
    let settings = &uplink.settings;
    let max_frame = hub.turn(|core| Connection::max_frame(&core.engine));
    let mut builder = Client::builder()
        .name(&uplink.client_id)
        .keep_alive(Duration::from_secs(settings.keep_alive_s.into()))
        .window(settings.window)
        .max_frame(max_frame as u32)
        .max_topic(u16::MAX)
        .outbox_limit(MAX_IN_FLIGHT_BYTES + max_frame)
        .inbox_limit(MAX_IN_FLIGHT_BYTES);
    if !settings.inward.is_empty() {
        builder = builder.session_expiry(Duration::from_millis(NEVER));
    }
    #[cfg(feature = "tls")]
    if settings.is_secure() {
        builder = builder.tls(settings.tls().map_err(Failure::new)?);
    }
    if let Some((key, secret)) = settings.username.as_ref().zip(settings.password.as_ref()) {
        builder = builder.account(key, secret.expose());
    }
    if let Some(topic) = settings.remote_state_topic() {
        builder = builder.will(Will::new(topic, &*settings.state_offline).retain());
    }
    let stream = match settings.upstream.is_tcp() {
        true => Some(dial(settings, &uplink.traffic).await?),
        false => None,
    };
    let (url, traffic) = (settings.upstream.to_string(), uplink.traffic.clone());
    let (client, task) = builder.connect_uplink(&url, stream, traffic).await.map_err(|error| {
        Failure::new(match error {
            Error::Lost { .. } => {
                format!("{url} gave no welcome: {error}; check that it is a MoteMQ")
            }
            error => error.to_string(),
        })
    })?;
    // The answers may come behind the messages of the upstream's session, so only silence counts.
    let traffic = uplink.traffic.clone();
    let silence = async {
        while let Some(at) = traffic.moved_at().filter(|at| at.elapsed() < CONNECT_TIMEOUT) {
            PeerTimer::new(at + CONNECT_TIMEOUT).await;
        }
    };
    tokio::select! {
        subscriptions = set_up(hub, uplink, &client) => Ok((client.clone(), task, subscriptions?)),
        () = silence => Err(Failure::new("the upstream went silent after its welcome")),
    }
}

/// Subscribes, and publishes the online state.
async fn set_up(hub: &Hub, uplink: &mut Uplink, client: &Client) -> Result<Subscriptions, Failure> {
    let mut subscriptions = Vec::new();
    for filter in uplink.settings.remote_filters().collect::<Vec<_>>() {
        match client.subscribe(&filter).manual_ack().await {
            Ok(subscription) => subscriptions.push((subscription, None)),
            Err(Error::Refused { code, reason }) if !Refusal::is_temporary(code) => {
                let why = format!("the upstream refused the filter {}: {reason}", Quoted(&filter));
                hub.turn(|core| uplink.report(&mut core.engine, &why));
            }
            Err(error) => return Err(lost(&error)),
        }
    }
    if let Some(topic) = uplink.settings.remote_state_topic() {
        let online = client.publish(&topic, &uplink.settings.state_online).retain().await;
        online.map_err(|error| {
            Failure::new(format_args!("cannot publish to state_topic: {error}"))
        })?;
    }
    Ok(subscriptions)
}

impl UpstreamConnection<'_> {
    async fn forward(&mut self, hub: &Hub, client: &Client) -> Failure {
        let mut batch = Vec::new();
        loop {
            let turn = poll_fn(|cx| {
                hub.turn(|core| self.take_turn(cx, hub, &mut core.engine, &mut batch))?;
                if batch.is_empty() { Poll::Pending } else { Poll::Ready(Ok(())) }
            });
            if let Err(failure) = turn.await {
                return failure;
            }
            let (mut count, mut bytes) = (0, 0);
            for (delivery, number) in batch.drain(..) {
                let message = &delivery.message;
                let topic = self.member.uplink.settings.remote_topic(&message.topic);
                let publish = client.publish(&topic, message.payload()).options(message.options());
                let queue = async {
                    match number {
                        Some(_) => publish.pipeline().await.map(Some),
                        None => publish.at_most_once().await.map(|()| None),
                    }
                };
                // The client's outbox stays full if the link is dead.
                let silence =
                    poll_fn(|cx| hub.turn(|core| self.poll_link(cx, hub, &mut core.engine)));
                let queued = tokio::select! {
                    biased;
                    queued = queue => queued,
                    failure = silence => return failure,
                };
                match queued.map(|confirm| number.zip(confirm)) {
                    Ok(Some((number, confirm))) => {
                        self.confirms.push_back((
                            number,
                            std::mem::take(&mut self.unconfirmed.0),
                            confirm,
                        ));
                    }
                    Ok(None) => {
                        let size = message.size() as usize;
                        (count, bytes) = (count + 1, bytes + size);
                        self.unconfirmed.0 = self.unconfirmed.0.saturating_add(size);
                    }
                    Err(Error::Invalid(why)) => hub.turn(|core| {
                        self.member.reject(&mut core.engine, &delivery, number, why.to_string());
                    }),
                    Err(error) => return lost(&error),
                }
            }
            hub.turn(|core| self.member.handle_unconfirmed(&mut core.engine, count, bytes));
        }
    }

    /// Ready when the link has been silent for too long. It also wakes the task for the member.
    fn poll_link(&mut self, cx: &mut Context<'_>, hub: &Hub, engine: &mut Engine) -> Poll<Failure> {
        let (now, keep_alive_s) = (engine.now().steady, self.member.uplink.settings.keep_alive_s);
        // The client does not show its pongs. But with nothing else to answer, what the upstream
        // sends in a later period is mostly a pong, which shows that it keeps up.
        let moved_at =
            self.member.uplink.traffic.moved_at().map(|at| at.elapsed().as_millis() as u64);
        let heard_at = now.saturating_sub(moved_at.unwrap_or(NEVER));
        if self.unconfirmed.0 == 0 {
            self.unconfirmed.1 = now;
        } else if heard_at > self.unconfirmed.1 + 1000 * u64::from(keep_alive_s) {
            self.member.handle_read(std::mem::take(&mut self.unconfirmed.0));
        }
        match self.member.check_link(engine, keep_alive_s) {
            Err(failure) => return Poll::Ready(failure),
            Ok(due) if self.member.poll_timer(cx, hub, now, due).is_ready() => {
                cx.waker().wake_by_ref()
            }
            Ok(_) => {}
        }
        Poll::Pending
    }

    /// Handles confirms and inbound messages, and fills `batch` with the messages to send.
    fn take_turn(
        &mut self,
        cx: &mut Context<'_>,
        hub: &Hub,
        engine: &mut Engine,
        batch: &mut Vec<(Delivery, Option<u64>)>,
    ) -> Result<(), Failure> {
        while let Some((number, bytes_before, confirm)) = self.confirms.front_mut()
            && let Poll::Ready(answer) = Pin::new(confirm).poll(cx)
        {
            match answer {
                Ok(_) => self.member.settle(engine, *number, Outcome::Accepted),
                Err(Error::Refused { code, reason }) if Refusal::is_temporary(code) => {
                    self.member.postpone(engine, *number, &format!("the upstream says {reason}"));
                }
                Err(Error::Refused { reason, .. }) => {
                    let why = format!("the upstream refused it: {reason}");
                    self.member.settle(engine, *number, Outcome::Rejected(why));
                }
                Err(error) => return Err(lost(&error)),
            }
            self.member.handle_read(*bytes_before);
            self.confirms.pop_front();
        }
        let mut taken = 0;
        while taken < BATCH
            && let Some(message) = self.next_inbound(cx)?
        {
            self.receive(engine, message)?;
            taken += 1;
        }
        self.member.handle_outputs(engine)?;
        std::iter::from_fn(|| self.member.poll_ack())
            .filter_map(Rc::into_inner)
            .for_each(Message::ack);
        batch.extend(std::iter::from_fn(|| self.member.poll_message(engine)).take(BATCH));
        // Expired or dead-lettered messages may have made room, and nothing else would wake this
        // task.
        let room = batch.is_empty() && self.member.has_made_room();
        if taken == BATCH || room {
            cx.waker().wake_by_ref();
        }
        match self.poll_link(cx, hub, engine) {
            Poll::Ready(failure) => Err(failure),
            Poll::Pending => Ok(()),
        }
    }

    /// The oldest message of any subscription.
    fn next_inbound(&mut self, cx: &mut Context<'_>) -> Result<Option<Message>, Failure> {
        for (subscription, next) in self.subscriptions.iter_mut().filter(|it| it.1.is_none()) {
            if let Poll::Ready(item) = pin!(subscription.next()).poll(cx) {
                *next = Some(item.unwrap_or(Err(Error::Closed)).map_err(|error| lost(&error))?);
            }
        }
        let waiting = self.subscriptions.iter_mut().map(|(_, next)| next).filter(|it| it.is_some());
        Ok(waiting.min_by_key(|next| next.as_ref().map(number_of)).and_then(Option::take))
    }

    fn receive(&mut self, engine: &mut Engine, message: Message) -> Result<(), Failure> {
        // Each filter that matches gets a copy. The upstream is acked when all of them are.
        let number = number_of(&message);
        if number != 0 && std::mem::replace(&mut self.last_number, number) == number {
            message.ack();
            return Ok(());
        }
        let message = Rc::new(message);
        let (topic, options, payload) = (message.topic(), message.options(), message.payload());
        let ack = (message.qos() != Qos::AtMostOnce).then(|| message.clone());
        // The stamp has the retain flag and the lifetime.
        let inbound = Inbound { topic, options: options.0, payload, retain: false, ttl: None, ack };
        self.member.receive(engine, inbound)
    }
}

fn number_of(message: &Message) -> u64 {
    Stamp::split(message.options().0).map_or(0, |(stamp, _)| stamp.number)
}

fn lost(error: &Error) -> Failure {
    Failure::new(format_args!("the connection was lost: {error}"))
}
