//! A message's keys, to and from ours.

use motemq_wire::Code;
use motemq_wire::options::{self, Options, PutOption};

use super::frame::{Meta, MetaWriter};
use crate::engine::{Delivery, Due, Now, Quoted, Refusal};

/// What a publish's keys say.
#[derive(Debug, Default)]
pub struct Keys<'a> {
    pub topic: &'a str,
    pub at_most_once: bool,
    pub due: Option<Due>,
    pub ttl: Option<u64>,
    pub options: Vec<u8>,
}

impl<'a> Keys<'a> {
    pub fn read(meta: Meta<'a>, now: Now) -> Result<Self, Refusal> {
        let mut keys = Self::default();
        let (mut scheduled, mut expires) = (0, 0);
        // FolkMQ has long and short key names. They never collide, so both are accepted without
        // checking the version key, `v0`.
        for (key, value) in meta.iter() {
            match (key, value) {
                ("mq.topic" | "t1", _) => keys.topic = value,
                ("mq.qos" | "q1", _) => keys.at_most_once = value == "0",
                ("mq.scheduled" | "s1", _) => scheduled = time(value)?,
                ("mq.expiration" | "e1", _) => expires = time(value)?,
                ("mq.tid" | "t0", _) => keys.options.put_option(options::KEY, value.as_bytes()),
                ("t5", _) => keys.options.put_option(options::LABEL, value.as_bytes()),
                ("s0", _) => keys.options.put_option(options::SENDER, value.as_bytes()),
                ("mq.sequence" | "s2", "1") => return Err(not_offered("ordered messages")),
                ("b0", "1") => return Err(not_offered("broadcast")),
                ("t4", "1") => return Err(not_offered("transactions")),
                _ => key
                    .strip_prefix('!')
                    .into_iter()
                    .for_each(|name| keys.options.put_header(name, value)),
            }
        }
        keys.due = (scheduled > now.wall).then_some(Due::Wall(scheduled));
        keys.ttl = (expires > 0).then(|| expires.saturating_sub(scheduled.max(now.wall)));
        Ok(keys)
    }
}

/// Writes a delivery's keys. The long ones suit every client, and what must be there goes first.
pub fn write_keys(delivery: &Delivery, group: &str, meta: &mut MetaWriter<'_>) {
    let message = &delivery.message;
    let options = Options(message.options());
    let text = |tag| options.get(tag).and_then(|entry| entry.text().ok());
    meta.put("mq.topic", &*message.topic);
    meta.put("mq.consumer", group);
    meta.put("mq.qos", u8::from(delivery.tag != 0));
    meta.put("mq.times", delivery.attempt - 1);
    meta.put("mq.scheduled", 0);
    match text(options::KEY).filter(|key| key.len() <= 1024 && Meta::can_hold(key)) {
        Some(key) => meta.put("mq.tid", key),
        None => meta.put("mq.tid", message.shown_id()),
    }
    for (key, tag) in [("t5", options::LABEL), ("s0", options::SENDER)] {
        text(tag).into_iter().for_each(|value| meta.put(key, value));
    }
    let headers = options.iter().flatten().filter(|entry| entry.tag == options::HEADER);
    for (name, value) in headers.filter_map(|entry| entry.header().ok()) {
        meta.put(format_args!("!{name}"), value);
    }
}

pub fn not_offered(what: &str) -> Refusal {
    Refusal::new(
        Code::UNSUPPORTED,
        format_args!("MoteMQ does not offer FolkMQ's {what}; use a plain publish"),
    )
}

/// Python sends a `datetime` as local time with no zone, which could be off by hours.
fn time(value: &str) -> Result<u64, Refusal> {
    value.parse().map_err(|_| {
        let hint = "give milliseconds since 1970, as in int(when.timestamp() * 1000)";
        Refusal::new(Code::MALFORMED, format_args!("{} is no time; {hint}", Quoted(value)))
    })
}
