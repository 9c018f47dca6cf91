//! MoteMQ's own protocol. `docs/protocol.md` describes it, and `motemq-wire` defines its frames.

mod output;
mod typed_filters;

use std::collections::BTreeMap;
use std::rc::Rc;

use motemq_wire::options::{self, Options, PutOption};
use motemq_wire::{
    self as wire, BrokerFrame, ClientFrame, Code, Frame, Header, MAGIC, PUBLISH_WINDOW, TopicRef,
    capability, datagram, quick,
};

use super::ProtocolHandler;
use crate::access::{Gate, Login};
use crate::engine::{
    self, ClientId, ClientSettings, Due, Engine, Filter, Message, Name, Output, Protocol, Qos,
    Refusal, Topic,
};
use crate::typed;
use output::{deliver_frame, put_head, put_measured_head};
use typed_filters::TypedFilters;

/// The least that a client's largest frame may be, so that every answer fits.
const MIN_FRAME: usize = 64;
/// The default keep-alive over UDP. Without one, a connection whose client vanished would never
/// end.
const DATAGRAM_KEEP_ALIVE_S: u16 = 60;
/// The type byte of a publish.
const PUBLISH: u8 = 4;

pub struct Native {
    gate: Gate,
    transport_kind: TransportKind,
    client: Option<ClientId>,
    welcome: Option<wire::Welcome>,
    max_frame: usize,
    receive_time: bool,
    /// Whether the peer is another broker's uplink.
    is_peer_broker: bool,
    /// The round number of the latest `Sleep` frame, which the answer repeats.
    round: u8,
    /// The last topic. Clients often repeat it, and a repeat needs no check and no copy.
    last_topic: Option<Topic>,
    aliases: BTreeMap<u8, Binding>,
    typed_filters: TypedFilters,
}

struct Binding {
    topic: Topic,
    schema: Box<[u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TransportKind {
    /// A stream whose magic has yet to come.
    NewStream,
    Stream,
    Datagrams,
}

impl Native {
    pub fn on_stream(gate: Gate) -> Self {
        Self::new(gate, TransportKind::NewStream)
    }

    pub fn on_datagrams(gate: Gate) -> Self {
        Self::new(gate, TransportKind::Datagrams)
    }

    fn new(gate: Gate, transport_kind: TransportKind) -> Self {
        Self {
            gate,
            transport_kind,
            client: None,
            welcome: None,
            max_frame: 256,
            receive_time: false,
            is_peer_broker: false,
            round: 0,
            last_topic: None,
            aliases: BTreeMap::new(),
            typed_filters: TypedFilters::default(),
        }
    }

    /// Acts on a decoded frame.
    #[inline]
    pub(super) fn handle(
        &mut self,
        engine: &mut Engine,
        frame: &ClientFrame<'_>,
    ) -> Result<(), Refusal> {
        let Some(id) = self.client else {
            return match frame {
                ClientFrame::Hello(hello) => self.hello(engine, hello).inspect_err(|_| {
                    let key = hello.options.get(options::ACCESS_KEY).and_then(|it| it.text().ok());
                    self.gate.note_claim(hello.name, key);
                }),
                ClientFrame::Padding => Ok(()),
                _ => Err(violation("the first frame must be a hello")),
            };
        };
        match *frame {
            ClientFrame::Publish(ref publish) => self.publish(engine, id, publish)?,
            ClientFrame::Brief { alias, payload } => {
                let topic = TopicRef::Alias(alias);
                let publish = wire::Publish {
                    receipt: None,
                    retain: false,
                    topic,
                    options: Options::NONE,
                    payload,
                };
                self.publish(engine, id, &publish)?;
            }
            ClientFrame::Ack { tag } => engine.ack(id, tag),
            ClientFrame::Nack { tag } => engine.nack(id, tag),
            ClientFrame::Ping => engine.ping(id),
            ClientFrame::Window { window } => engine.set_window(id, window),
            ClientFrame::Sleep { round, seconds }
                if self.transport_kind == TransportKind::Datagrams =>
            {
                self.round = round;
                engine.plan_sleep(id, u64::from(seconds) * 1000);
            }
            ClientFrame::Sleep { .. } => return Err(violation("a stream cannot sleep; use UDP")),
            ClientFrame::Goodbye => engine.goodbye(id),
            ClientFrame::Alias { alias, topic, schema } => {
                self.bind(engine, id, alias, topic, schema)?
            }
            ClientFrame::Cancel { number, id: message } => engine.cancel(id, number, message),
            ClientFrame::Save { number } => engine.save(id, number),
            ClientFrame::Read { number, topic, offset, len } => {
                let len = usize::from(len).min(self.max_frame - wire::Piece::OVERHEAD) as u32;
                match Topic::parse(topic, engine.limits().max_topic) {
                    Ok(topic) => {
                        engine.read_retained(id, number, &topic, offset..offset.saturating_add(len))
                    }
                    Err(refusal) => engine.refuse(id, number, refusal),
                }
            }
            ClientFrame::Subscribe { number, qos, filter, group, options } => {
                let schema = options.get(options::SCHEMA).map(|entry| entry.value);
                match names(engine, filter, group).and_then(|names| {
                    self.typed_filters.set(engine, id, &names, schema).map(|()| names)
                }) {
                    Ok((filter, group)) => {
                        engine.subscribe(id, number, filter, group, from_wire(qos))
                    }
                    Err(refusal) => engine.refuse(id, number, refusal),
                }
            }
            ClientFrame::Unsubscribe { number, filter, group } => {
                match names(engine, filter, group) {
                    Ok((filter, group)) => {
                        self.typed_filters.remove(engine, id, &filter, &group);
                        engine.unsubscribe(id, number, filter, group)
                    }
                    Err(refusal) => engine.refuse(id, number, refusal),
                }
            }
            ClientFrame::DeleteGroup { number, filter, group } => {
                match names(engine, filter, None)
                    .and_then(|(filter, _)| Ok((filter, Name::group(group)?)))
                {
                    Ok((filter, group)) => engine.delete_group(id, number, filter, group),
                    Err(refusal) => engine.refuse(id, number, refusal),
                }
            }
            ClientFrame::Hello(_) => {
                return Err(violation("a second hello; send one per connection"));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn take_welcome(&mut self) -> Option<BrokerFrame<'static>> {
        self.welcome.take().map(BrokerFrame::Welcome)
    }

    fn hello(&mut self, engine: &mut Engine, hello: &wire::Hello<'_>) -> Result<(), Refusal> {
        let datagrams = self.transport_kind == TransportKind::Datagrams;
        let ceiling = if datagrams { datagram::MAX_FRAME } else { usize::MAX };
        self.max_frame = (hello.max_frame as usize).clamp(MIN_FRAME, ceiling);
        let option = |tag| hello.options.get(tag).map(|entry| entry.value);
        if datagrams && option(options::SECRET).is_some() {
            let why = "a secret must not cross UDP in clear; use an encrypted link";
            return Err(Refusal::new(Code::NOT_ALLOWED, why));
        }
        let key = option(options::ACCESS_KEY).map(String::from_utf8_lossy);
        let secret = option(options::SECRET).unwrap_or_default();
        let login = key.as_deref().map(|key| Login { key, secret });
        let account = self.gate.admit(engine.now().steady, login)?;
        if (hello.max_frame as usize) < MIN_FRAME {
            return Err(Refusal::new(
                Code::UNSUPPORTED,
                format_args!("max_frame must be at least {MIN_FRAME}"),
            ));
        }
        let capabilities =
            hello.capabilities & (capability::RECEIVE_TIME | capability::PIECES | capability::LINK);
        self.receive_time = capabilities & capability::RECEIVE_TIME != 0;
        self.is_peer_broker = capabilities & capability::LINK != 0;
        let keep_alive_s = match hello.keep_alive_s {
            0 if datagrams => DATAGRAM_KEEP_ALIVE_S,
            seconds => seconds,
        };
        let number =
            |tag| hello.options.get(tag).map(options::Entry::number).transpose().map_err(malformed);
        let will = match hello.will {
            Some(wire::Will { qos, retain, topic, payload }) => Some(engine::Will {
                topic: Topic::parse(topic, engine.limits().max_topic)?,
                qos: from_wire(qos),
                retain,
                options: &[],
                payload,
                delay: number(options::WILL_DELAY)?.unwrap_or(0),
                ttl: None,
            }),
            None => None,
        };
        let connected = engine.connect(engine::Connect {
            account,
            name: (!hello.name.is_empty()).then(|| Name::client(hello.name)).transpose()?,
            session: hello
                .session
                .then_some(engine::Session { expiry: number(options::SESSION_EXPIRY)? }),
            will,
            settings: ClientSettings {
                epoch: hello.epoch,
                window: if self.is_peer_broker { 0 } else { hello.window },
                max_frame: self.max_frame,
                frame_len: match self.receive_time {
                    true => |delivery| deliver_frame(delivery, true, &mut Vec::new()).encoded_len(),
                    false => {
                        |delivery| deliver_frame(delivery, false, &mut Vec::new()).encoded_len()
                    }
                },
                keep_alive: u64::from(keep_alive_s) * 1000,
            },
        })?;
        if self.is_peer_broker {
            engine.accept_peer(connected.id, hello.window);
        }
        self.client = Some(connected.id);
        self.welcome = Some(wire::Welcome {
            capabilities,
            max_message: engine.limits().max_message.min(ceiling) as u32,
            keep_alive_s,
            session_present: connected.session_present,
            time_ms: engine.now().plausible_wall().unwrap_or(0),
        });
        Ok(())
    }

    /// A bad QoS 1 publish is refused. A bad QoS 0 publish closes the connection, since it has no
    /// answer.
    #[inline]
    fn publish(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        publish: &wire::Publish<'_>,
    ) -> Result<(), Refusal> {
        match (self.try_publish(engine, id, publish), publish.receipt) {
            (Err(refusal), Some(receipt)) => engine.refuse(id, receipt.number, refusal),
            (result, _) => result.or_else(|refusal| engine.drop_forbidden(id, refusal))?,
        }
        Ok(())
    }

    #[inline]
    fn try_publish(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        frame: &wire::Publish<'_>,
    ) -> Result<(), Refusal> {
        if frame.receipt.is_some_and(|receipt| receipt.behind >= PUBLISH_WINDOW) {
            return Err(violation(format_args!(
                "over {PUBLISH_WINDOW} publishes are unconfirmed; wait for confirms"
            )));
        }
        let mut schema = None;
        let topic = match frame.topic {
            TopicRef::Alias(alias) => match self.aliases.get(&alias) {
                Some(binding) => {
                    schema = Some(&*binding.schema).filter(|schema| !schema.is_empty());
                    &binding.topic
                }
                None => {
                    return Err(violation(format_args!(
                        "alias {alias} is not bound; send Alias first"
                    )));
                }
            },
            TopicRef::Name(name) => match &mut self.last_topic {
                Some(last) if std::ptr::eq(&**last, name) || **last == *name => last,
                last => last.insert(engine.parse_topic(name)?),
            },
        };
        let wire::Publish { receipt, retain, payload, .. } = *frame;
        let mut publish =
            engine::Publish { topic, options: &[], payload, retain, due: None, ttl: None, receipt };
        let mut carried = Vec::new();
        for entry in frame.options.iter() {
            let entry = entry.map_err(malformed)?;
            let number = || entry.number().map_err(malformed);
            match entry.tag {
                options::DELAY => {
                    publish.due = Some(Due::Steady(engine.now().steady.saturating_add(number()?)))
                }
                options::AT => publish.due = Some(Due::Wall(number()?)),
                options::TTL => publish.ttl = Some(number()?),
                options::AFTER_PREVIOUS => engine.check_previous(id, receipt)?,
                options::SCHEMA => schema = Some(entry.value),
                options::ORIGIN | options::STAMP if !self.is_peer_broker => {}
                options::FIRST_CARRIED.. => carried.put_option(entry.tag, entry.value),
                _ => {}
            }
        }
        if let Some(schema) = schema {
            carried.put_option(options::SCHEMA, schema);
            typed::check(schema, payload).unwrap_or_else(|why| engine.note_misfit(topic, &why));
        }
        publish.options = &carried;
        engine.limits().check_size(carried.len() + payload.len())?;
        engine.handle_publish(id, &publish);
        Ok(())
    }

    fn bind(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        alias: u8,
        topic: &str,
        schema: &[u8],
    ) -> Result<(), Refusal> {
        if schema.len() > wire::schema::MAX_LEN {
            let why = format_args!("a schema has at most {} bytes", wire::schema::MAX_LEN);
            return Err(Refusal::new(Code::UNSUPPORTED, why));
        }
        let topic = Topic::parse(topic, engine.limits().max_topic)?;
        match self.aliases.get(&alias) {
            Some(old) if old.topic == topic && *old.schema == *schema => return Ok(()),
            Some(_) => {
                return Err(violation(format_args!("alias {alias} is bound already; use another")));
            }
            None => engine.add_client_state(id, topic.len() + schema.len() + 128)?,
        }
        self.aliases.insert(alias, Binding { topic, schema: schema.into() });
        Ok(())
    }
}

impl ProtocolHandler for Native {
    fn protocol(&self) -> Protocol {
        Protocol::Native
    }

    #[inline]
    fn client(&self) -> Option<ClientId> {
        self.client
    }

    #[inline]
    fn frame_len(&self, bytes: &[u8]) -> Result<Option<usize>, Refusal> {
        if self.transport_kind != TransportKind::NewStream {
            return Ok(Header::parse(bytes).map_err(malformed)?.map(|header| header.frame_len));
        }
        if bytes.iter().zip(&MAGIC[..3]).any(|(byte, magic)| byte != magic) {
            let why = "these bytes are no protocol that this port speaks; check the URL's scheme and port";
            return Err(Refusal::new(Code::UNSUPPORTED, why));
        }
        Ok(Some(MAGIC.len()))
    }

    #[inline]
    fn handle_frame(&mut self, engine: &mut Engine, mut frame: &[u8]) -> Result<(), Refusal> {
        if self.transport_kind == TransportKind::NewStream {
            self.transport_kind = TransportKind::Stream;
            let why =
                format_args!("this broker speaks version {} of the protocol; use that", MAGIC[3]);
            return if frame == MAGIC { Ok(()) } else { Err(Refusal::new(Code::UNSUPPORTED, why)) };
        }
        let body = wire::split(&mut frame).map_err(malformed)?.unwrap_or_default();
        // Acks and publishes are decoded directly. Going through `ClientFrame`, which is as large
        // as a hello, would cost a tenth of the time.
        if let Some(id) = self.client {
            if let Some(tag) = quick::ack(body) {
                engine.ack(id, tag);
                return Ok(());
            }
            let known = self.last_topic.clone();
            if let Some(publish) = quick::publish(body, known.as_deref().unwrap_or("")) {
                return self.publish(engine, id, &publish);
            }
        }
        match ClientFrame::decode(body).map_err(malformed)? {
            Some(frame) => self.handle(engine, &frame),
            None => Ok(()),
        }
    }

    fn handle_skipped(
        &mut self,
        engine: &mut Engine,
        start: &[u8],
        why: Refusal,
    ) -> Result<(), Refusal> {
        let fields = postcard::from_bytes::<(u32, u8, Option<wire::Receipt>)>(start);
        match (self.client, fields) {
            // Closing would only have the client send it again.
            (Some(id), Ok((_, PUBLISH, Some(receipt)))) => engine.refuse(id, receipt.number, why),
            _ => return Err(why),
        }
        Ok(())
    }

    #[inline]
    fn put_welcome(&mut self, _: &Engine, out: &mut Vec<u8>) {
        if let Some(welcome) = self.take_welcome() {
            put_measured_head(&welcome, out, out.len());
        }
    }

    #[inline]
    fn encode<'a>(&mut self, output: &'a mut Output, out: &mut Vec<u8>) -> Option<&'a Rc<Message>> {
        if !self.typed_filters.is_empty()
            && let Output::Deliver(delivery) = output
        {
            self.convert(delivery);
        }
        let mut scratch = Vec::new();
        let frame = self.frame(output, &mut scratch);
        put_head(&frame, out);
        if let BrokerFrame::Piece(piece) = frame {
            out.extend_from_slice(piece.payload);
        }
        match output {
            Output::Deliver(delivery) => Some(&delivery.message),
            _ => None,
        }
    }
}

fn names(
    engine: &Engine,
    filter: &str,
    group: Option<&str>,
) -> Result<(Filter, Option<Name>), Refusal> {
    Ok((Filter::parse(filter, engine.limits().max_topic)?, group.map(Name::group).transpose()?))
}

fn from_wire(qos: wire::Qos) -> Qos {
    if qos == wire::Qos::AtMostOnce { Qos::AtMostOnce } else { Qos::AtLeastOnce }
}

fn violation(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::PROTOCOL, why)
}

fn malformed(_: wire::Error) -> Refusal {
    Refusal::new(Code::MALFORMED, "a frame cannot be decoded; compare it with docs/protocol.md")
}
