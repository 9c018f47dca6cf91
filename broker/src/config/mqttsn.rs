//! Reading MQTT-SN's predefined topics.

use std::collections::BTreeMap;

use super::value::Value;
use crate::engine::{Quoted, Topic};

/// Reads a list like `["1=sensors/attic", "2=commands/attic"]`.
pub fn topics(value: &Value) -> Result<BTreeMap<u16, String>, String> {
    let mut topics = BTreeMap::new();
    for (id, topic) in value.list(topic)? {
        if topics.values().any(|other| *other == topic) {
            return Err(format!("{} has two ids; keep one", Quoted(&topic)));
        }
        if topics.insert(id, topic).is_some() {
            return Err(format!("the id {id} has two topics; keep one"));
        }
    }
    Ok(topics)
}

fn topic(value: &Value) -> Result<(u16, String), String> {
    let text = value.text()?;
    match text.split_once('=').map(|(id, name)| (id.trim().parse(), name.trim())) {
        // The standard reserves 0 and 0xFFFF.
        Some((Ok(id @ 1..=0xFFFE), name)) => {
            Topic::parse(name, 1024).map(|_| (id, name.into())).map_err(|it| it.into_reason())
        }
        _ => Err(format!(
            "{} is not an id from 1 to 65534 and a topic; write one like \"1=mqttsn/attic\"",
            Quoted(text)
        )),
    }
}
