//! One connection to another MoteMQ, over any transport that its client has.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use motemq_client::{Client, Error, Message, Pending, Qos, Status, Subscription};

use super::member::{Inbound, MAX_IN_FLIGHT_BYTES, Member, Outcome};
use super::{Failure, Uplink};
use crate::config::Upstream;
use crate::engine::{Delivery, Engine, NEVER, Quoted, Refusal, Stamp};
use crate::hub::Hub;
use crate::protocol::Connection;

/// How many messages one turn moves in each direction.
const BATCH: usize = 256;

struct UpstreamConnection<'a> {
    member: Member<'a, Rc<Message>>,
    /// Each subscription, with its next message. The client splits messages by filter, and they are
    /// merged back into order here.
    subscriptions: Vec<(Subscription, Option<Message>)>,
    last_number: u64,
    confirms: VecDeque<(u64, Pending)>,
}

/// Connects, and forwards until something goes wrong.
pub async fn serve(hub: &Hub, uplink: &mut Uplink) -> Failure {
    let (client, subscriptions) = match open(hub, uplink).await {
        Ok(opened) => opened,
        Err(failure) => return failure,
    };
    let mut uplink = Some(uplink);
    let joined = poll_fn(|cx| {
        let uplink = uplink.take().expect("this is polled once");
        Poll::Ready(hub.turn(|core| Member::join(core, cx, uplink, true, u16::MAX)))
    });
    let mut connection = match joined.await {
        Ok(member) => {
            UpstreamConnection { member, subscriptions, last_number: 0, confirms: VecDeque::new() }
        }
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
    hub.turn(|core| connection.member.leave(core, &failure));
    failure
}

async fn open(
    hub: &Hub,
    uplink: &mut Uplink,
) -> Result<(Client, Vec<(Subscription, Option<Message>)>), Failure> {
    let settings = &uplink.settings;
    #[cfg_attr(not(feature = "mqtt"), expect(irrefutable_let_patterns))]
    let Upstream::Native(url) = &settings.upstream else { unreachable!("the caller has looked") };
    let max_frame = hub.turn(|core| Connection::max_frame(&core.engine));
    let mut builder = Client::builder()
        .name(&uplink.client_id)
        .keep_alive(Duration::from_secs(settings.keep_alive_s.into()))
        .uplink()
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
    let client = builder.connect(url).await.map_err(Failure::new)?;
    let mut subscriptions = Vec::new();
    for filter in settings.remote_filters().collect::<Vec<_>>() {
        match client.subscribe(&filter).manual_ack().await {
            Ok(subscription) => subscriptions.push((subscription, None)),
            Err(Error::Refused { code, reason }) if !Refusal::is_temporary(code) => {
                let why = format!("the upstream refused the filter {}: {reason}", Quoted(&filter));
                hub.turn(|core| uplink.report(&mut core.engine, &why));
            }
            Err(error) => return Err(lost(&error)),
        }
    }
    Ok((client, subscriptions))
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
            let mut unconfirmed = 0;
            for (Delivery { message, .. }, number) in batch.drain(..) {
                let topic = self.member.uplink.settings.remote_topic(&message.topic);
                let publish = client.publish(&topic, message.payload()).options(message.options());
                let queued = match number {
                    Some(number) => {
                        publish.pipeline().await.map(|it| self.confirms.push_back((number, it)))
                    }
                    None => publish.at_most_once().await.map(|()| unconfirmed += 1),
                };
                match queued {
                    Ok(()) => {}
                    Err(Error::Invalid(why)) => hub.turn(|core| {
                        self.member.settle(
                            &mut core.engine,
                            number,
                            Outcome::Rejected(why.to_string()),
                        )
                    }),
                    Err(error) => return lost(&error),
                }
            }
            let index = self.member.uplink.index;
            hub.turn(|core| core.engine.uplink_status(index).forwarded += unconfirmed);
        }
    }

    /// Handles confirms and inbound messages, and fills `batch` with the messages to send.
    fn take_turn(
        &mut self,
        cx: &mut Context<'_>,
        hub: &Hub,
        engine: &mut Engine,
        batch: &mut Vec<(Delivery, Option<u64>)>,
    ) -> Result<(), Failure> {
        while let Some((number, confirm)) = self.confirms.front_mut()
            && let Poll::Ready(answer) = Pin::new(confirm).poll(cx)
        {
            let outcome = match answer {
                Ok(_) => Outcome::Accepted,
                Err(Error::Refused { code, reason }) if Refusal::is_temporary(code) => {
                    let why = format_args!("a message has to wait: the upstream says {reason}");
                    Outcome::RetryLater(Failure::new(why))
                }
                Err(Error::Refused { reason, .. }) => {
                    Outcome::Rejected(format!("the upstream refused it: {reason}"))
                }
                Err(error) => return Err(lost(&error)),
            };
            self.member.settle(engine, Some(*number), outcome);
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
        let timer = self.member.poll_timer(cx, hub, engine.now().steady, NEVER);
        if taken == BATCH || room || timer.is_ready() {
            cx.waker().wake_by_ref();
        }
        Ok(())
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
