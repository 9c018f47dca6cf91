//! Publishing a request's body, as a client of the engine that lasts for that one message.

use std::future::poll_fn;
use std::task::Poll;

use hyper::header;
use motemq_wire::Receipt;
use motemq_wire::options::{self, PutOption};

use super::call::Call;
use super::login::header;
use super::reply::{Answer, ApiError, json, object};
use crate::engine::{ClientId, ClientSettings, Connect, Due, Output, Publish, Refusal};
use crate::hub::{Hub, Wake};

/// The content type that curl sends when it is given none.
const CURLS_DEFAULT: &str = "application/x-www-form-urlencoded";
/// The latest time that JavaScript can hold.
const MAX_TIME: u64 = 8_640_000_000_000_000;
const CLIENT_SETTINGS: ClientSettings =
    ClientSettings { epoch: 0, window: 0, max_frame: usize::MAX, frame_len: |_| 0, keep_alive: 0 };

pub async fn publish(mut call: Call) -> Answer {
    let topic = call.topic()?;
    let confirmed = call.number("qos", 0..=1)? != Some(0);
    let retain = call.choice("retain", &[("true", true), ("false", false)])? == Some(true);
    let time = |name| call.number(name, 0..=MAX_TIME);
    let (delay, at, ttl) = (time("delay_ms")?, time("at_ms")?, time("ttl_ms")?);
    if delay.is_some() && at.is_some() {
        return Err(ApiError::bad("at_ms", "delay_ms is given too; give one"));
    }
    let mut options = Vec::new();
    time("taken_at_ms")?.into_iter().for_each(|time| options.put_taken_at(time));
    match header(&call.headers, header::CONTENT_TYPE) {
        "" | CURLS_DEFAULT => {}
        media_type => options.put_option(options::CONTENT_TYPE, media_type.as_bytes()),
    }
    let (payload, _charge) =
        call.read_body(|core, len| core.engine.limits().check_size(len)).await?;

    let account = call.account.clone();
    let hello =
        Connect { account, name: None, session: None, will: None, settings: CLIENT_SETTINGS };
    let id = call.turn(|core| core.engine.connect(hello))?.id;
    let client = TemporaryClient { hub: &call.admin.hub, id };
    call.turn(|core| {
        core.engine.limits().check_size(options.len() + payload.len())?;
        let delay = delay.map(|delay| Due::Steady(core.engine.now().steady + delay));
        let receipt = confirmed.then_some(Receipt { number: 1, behind: 0 });
        let (topic, options, payload) = (&topic, &options[..], &payload[..]);
        let due = delay.or(at.map(Due::Wall));
        core.engine
            .handle_publish(id, &Publish { topic, options, payload, retain, due, ttl, receipt });
        // A QoS 0 publish has no confirm, so ping: the pong shows that it was not refused.
        (!confirmed).then(|| core.engine.ping(id));
        Ok::<_, Refusal>(())
    })?;
    match client.output().await {
        Output::Confirm { id, matched, .. } => {
            json(object! { "id": id.to_string(), "matched": matched })
        }
        Output::Refuse { refusal, .. } | Output::Close(refusal) => Err((*refusal).into()),
        _ => json(object! {}),
    }
}

/// A client of the engine that disconnects when it is dropped, which also happens if the HTTP peer
/// hangs up.
struct TemporaryClient<'a> {
    hub: &'a Hub,
    id: ClientId,
}

impl TemporaryClient<'_> {
    async fn output(&self) -> Output {
        poll_fn(|cx| {
            self.hub.turn(|core| {
                core.set_waker(self.id, Some(Wake::Task(cx.waker().clone())));
                core.engine.poll_output(self.id).map_or(Poll::Pending, Poll::Ready)
            })
        })
        .await
    }
}

impl Drop for TemporaryClient<'_> {
    fn drop(&mut self) {
        self.hub.turn(|core| {
            core.set_waker(self.id, None);
            core.engine.goodbye(self.id);
            core.engine.release(self.id);
        });
    }
}
