//! A client's frames, from JSON.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use motemq_wire::options::{self, Options, PutOption};
use motemq_wire::{
    ClientFrame, Code, Hello, PUBLISH_WINDOW, Publish, Qos, Receipt, TopicRef, Will, capability,
};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use crate::engine::{Quoted, Refusal, add_taken_at_from_header};

/// What a hello leaves out, and what a client that sends none is taken to have said.
pub const DEFAULT_HELLO: Hello<'static> = Hello {
    capabilities: capability::RECEIVE_TIME,
    epoch: 0,
    max_frame: u32::MAX,
    window: 64,
    keep_alive_s: 60,
    name: "",
    session: false,
    will: None,
    options: Options::NONE,
};

/// The fields of every type of frame. With a tagged enum, serde would buffer untrusted values
/// before it checked them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Incoming {
    #[serde(rename = "type")]
    kind: String,
    number: Option<u64>,
    qos: Option<u8>,

    ak: Option<String>,
    sk: Option<String>,
    name: String,
    session: bool,
    epoch: Option<String>,
    window: Option<u16>,
    keep_alive_s: Option<u16>,
    session_expiry_ms: Option<u64>,
    will: Option<JsonWill>,

    topic: Option<String>,
    payload: String,
    payload_base64: Option<String>,
    behind: Option<u16>,
    retain: bool,
    delay_ms: Option<u64>,
    at_ms: Option<u64>,
    ttl_ms: Option<u64>,
    taken_at_ms: Option<u64>,
    content_type: Option<String>,
    response_topic: Option<String>,
    correlation_base64: Option<String>,
    /// The options, which start as the headers.
    #[serde(rename = "headers", deserialize_with = "headers")]
    options: Vec<u8>,

    filter: Option<String>,
    group: Option<String>,
    tag: Option<u64>,
    id: Option<String>,

    /// The payload of a publish, or of a hello's will.
    #[serde(skip)]
    decoded: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonWill {
    topic: String,
    #[serde(default)]
    payload: String,
    payload_base64: Option<String>,
    qos: Option<u8>,
    #[serde(default)]
    retain: bool,
    delay_ms: Option<u64>,
}

impl Incoming {
    pub fn parse(text: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(text).map_err(|error| {
            let error = error.to_string();
            // The full list of fields would bury the point.
            let problem = error.split(", expected one of").next().unwrap_or_default();
            malformed(format_args!("{}; see docs/websocket-json.md", Quoted(problem)))
        })
    }

    pub fn number(&self) -> Option<u64> {
        self.number
    }

    pub fn frame(&mut self) -> Result<ClientFrame<'_>, Refusal> {
        self.encode_options()?;
        let number = || need(self.number, "number");
        let filter = || need(self.filter.as_deref(), "filter");
        let group = self.group.as_deref();
        Ok(match self.kind.as_str() {
            "hello" => ClientFrame::Hello(self.hello()?),
            "publish" => ClientFrame::Publish(self.publish()?),
            "subscribe" => {
                // The default is QoS 1 in a group, and otherwise QoS 0, so that a watcher need not
                // ack.
                let qos = qos(self.qos.unwrap_or(group.is_some().into()))?;
                ClientFrame::Subscribe {
                    number: number()?,
                    qos,
                    filter: filter()?,
                    group,
                    options: Options::NONE,
                }
            }
            "unsubscribe" => {
                ClientFrame::Unsubscribe { number: number()?, filter: filter()?, group }
            }
            "ack" => ClientFrame::Ack { tag: need(self.tag, "tag")? },
            "nack" => ClientFrame::Nack { tag: need(self.tag, "tag")? },
            "cancel" => ClientFrame::Cancel {
                number: number()?,
                id: decimal(need(self.id.as_deref(), "id")?, "id")?,
            },
            "delete_group" => ClientFrame::DeleteGroup {
                number: number()?,
                filter: filter()?,
                group: need(group, "group")?,
            },
            "save" => ClientFrame::Save { number: number()? },
            "window" => ClientFrame::Window { window: need(self.window, "window")? },
            "ping" => ClientFrame::Ping,
            "goodbye" => ClientFrame::Goodbye,
            other => {
                return Err(malformed(format_args!(
                    "{} is no type; see docs/websocket-json.md",
                    Quoted(other)
                )));
            }
        })
    }

    fn encode_options(&mut self) -> Result<(), Refusal> {
        let numbers = [
            (options::DELAY, self.delay_ms),
            (options::AT, self.at_ms),
            (options::TTL, self.ttl_ms),
            (options::TAKEN_AT, self.taken_at_ms),
            (options::SESSION_EXPIRY, self.session_expiry_ms),
            (options::WILL_DELAY, self.will.as_ref().and_then(|will| will.delay_ms)),
        ];
        for (tag, number) in numbers {
            number.into_iter().for_each(|number| self.options.put_number(tag, number));
        }
        add_taken_at_from_header(&mut self.options);
        let texts = [
            (options::CONTENT_TYPE, &self.content_type),
            (options::RESPONSE_TOPIC, &self.response_topic),
            (options::ACCESS_KEY, &self.ak),
            (options::SECRET, &self.sk),
        ];
        for (tag, text) in texts {
            text.iter().for_each(|text| self.options.put_option(tag, text.as_bytes()));
        }
        if let Some(text) = &self.correlation_base64 {
            self.options
                .put_option(options::CORRELATION, &from_base64(text, "correlation_base64")?);
        }
        let (payload, base64) = match self.will.as_mut().filter(|_| self.kind == "hello") {
            Some(will) => (&mut will.payload, &will.payload_base64),
            None => (&mut self.payload, &self.payload_base64),
        };
        self.decoded = match base64 {
            None => std::mem::take(payload).into_bytes(),
            Some(_) if !payload.is_empty() => {
                return Err(malformed("give payload or payload_base64, not both"));
            }
            Some(text) => from_base64(text, "payload_base64")?,
        };
        Ok(())
    }

    fn hello(&self) -> Result<Hello<'_>, Refusal> {
        let will = self.will.as_ref().map(|JsonWill { topic, qos: level, retain, .. }| {
            Ok::<_, Refusal>(Will {
                qos: qos(level.unwrap_or(1))?,
                retain: *retain,
                topic,
                payload: &self.decoded,
            })
        });
        Ok(Hello {
            epoch: self.epoch.as_deref().map_or(Ok(0), |epoch| decimal(epoch, "epoch"))?,
            window: self.window.unwrap_or(DEFAULT_HELLO.window),
            keep_alive_s: self.keep_alive_s.unwrap_or(DEFAULT_HELLO.keep_alive_s),
            name: &self.name,
            session: self.session,
            will: will.transpose()?,
            options: Options(&self.options),
            ..DEFAULT_HELLO
        })
    }

    fn publish(&self) -> Result<Publish<'_>, Refusal> {
        let receipt = match qos(self.qos.unwrap_or(self.number.is_some().into()))? {
            Qos::AtMostOnce => None,
            _ => Some(Receipt {
                number: need(self.number, "number")?,
                behind: self.behind.unwrap_or(PUBLISH_WINDOW - 1),
            }),
        };
        let topic = TopicRef::Name(need(self.topic.as_deref(), "topic")?);
        Ok(Publish {
            receipt,
            retain: self.retain,
            topic,
            options: Options(&self.options),
            payload: &self.decoded,
        })
    }
}

/// Encodes headers as they are read, so that they take no more memory than their text.
fn headers<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<u8>, D::Error> {
    struct Headers;

    impl<'de> Visitor<'de> for Headers {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object whose values are strings")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<u8>, A::Error> {
            let mut options = Vec::new();
            while let Some((name, value)) = map.next_entry::<String, String>()? {
                options.put_header(&name, &value);
            }
            Ok(options)
        }
    }

    json.deserialize_map(Headers)
}

fn need<T>(value: Option<T>, field: &str) -> Result<T, Refusal> {
    value.ok_or_else(|| malformed(format_args!("this frame needs \"{field}\"")))
}

fn decimal(text: &str, field: &str) -> Result<u64, Refusal> {
    text.parse()
        .map_err(|_| malformed(format_args!("\"{field}\" must be a string of decimal digits")))
}

fn qos(level: u8) -> Result<Qos, Refusal> {
    match level {
        0 => Ok(Qos::AtMostOnce),
        1 => Ok(Qos::AtLeastOnce),
        _ => Err(malformed("\"qos\" must be 0 or 1")),
    }
}

fn malformed(why: impl fmt::Display) -> Refusal {
    Refusal::new(Code::MALFORMED, format_args!("bad JSON frame: {why}"))
}

fn from_base64(text: &str, field: &str) -> Result<Vec<u8>, Refusal> {
    BASE64_STANDARD.decode(text).map_err(|error| malformed(format_args!("{field}: {error}")))
}
