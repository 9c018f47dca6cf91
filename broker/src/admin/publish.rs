//! Publishing a request's body, as a client of the engine that lasts for that one message.

use hyper::header;
use motemq_wire::Receipt;
use motemq_wire::options::{self, PutOption};

use super::call::Call;
use super::login::header;
use super::reply::{Answer, ApiError, json, object};
use crate::engine::{Due, Output, Publish, Refusal};
use crate::local_client::LocalClient;

/// The content type that curl sends when it is given none.
const CURLS_DEFAULT: &str = "application/x-www-form-urlencoded";
/// The latest time that JavaScript can hold.
const MAX_TIME: u64 = 8_640_000_000_000_000;

pub async fn publish(mut call: Call) -> Answer {
    let topic = call.topic()?;
    let confirmed = call.number("qos", 0..=1)? != Some(0);
    let retain = call.flag("retain")?;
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
        call.read_body(&|core, len| core.engine.limits().check_size(len)).await?;

    let client = LocalClient::connect(&call.admin.hub, call.account.clone(), 0)?;
    let id = client.id;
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
        Output::Refuse { refusal, .. } | Output::Close(refusal) => Err(refusal.into()),
        _ => json(object! {}),
    }
}
