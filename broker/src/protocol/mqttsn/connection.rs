//! One connected client, through the states of section 6.14: active, asleep and awake.

use super::Path;
use super::amplification::AmplificationLimit;
use super::codec::{Incoming, Outgoing, ReturnCode};
use super::deliveries::{Deliveries, Progress};
use super::responses::Responses;
use super::topics::Topics;
use super::will::Will;
use crate::access::Gate;
use crate::engine::{Charge, ClientId, Engine, NEVER, Name, Output, PUBREL, Refusal};

/// A wake ends after about this many messages, so that a busy topic cannot keep a client up.
const MAX_PER_WAKE: usize = 1024;
/// How often a wake that waits for the disk checks whether it is over, in milliseconds.
const WAKE_CHECK_INTERVAL: u64 = 100;

#[derive(Debug)]
pub struct Connection {
    pub id: ClientId,
    pub name: Name,
    /// This is `None` once another client has its address.
    pub path: Option<Path>,
    pub gate: Gate,
    pub limit: AmplificationLimit,
    /// Whether it is in the gateway's list of connections to poll.
    pub is_ready: bool,
    pub timer: u64,
    pub(super) topics: Topics,
    pub(super) responses: Responses,
    pub(super) will: Will,
    deliveries: Deliveries,
    state: State,
    /// Whether its last CONNECT asked for a clean session.
    is_clean: bool,
    /// Why the broker has closed it, if it has.
    refusal: Option<Refusal>,
    _charge: Charge,
}

/// What a CONNECT and the will's packets have settled.
#[derive(Debug)]
pub struct Hello {
    pub name: Name,
    pub path: Path,
    pub gate: Gate,
    pub limit: AmplificationLimit,
    pub is_clean: bool,
    pub keep_alive: u64,
    /// `None` keeps the will of a connection that is resumed.
    pub will: Option<Will>,
    pub charge: Charge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Active,
    Asleep {
        duration: u64,
    },
    /// It is sent what has waited, and then the PINGRESP that puts it back to sleep.
    Awake {
        duration: u64,
        delivered: usize,
        /// Whether the engine has stopped delivering, and must be asked again for more.
        is_paused: bool,
    },
}

/// What came of [`Connection::poll_transmit`].
pub enum Polled {
    Sent(Path),
    /// There is nothing to send before this time, unless the client or the engine has news.
    Idle(u64),
    /// The connection has ended. If this has a path, its DISCONNECT has been appended.
    Ended(Option<Path>),
}

impl Connection {
    /// The struct, and its entries in the gateway's maps.
    pub const COST: usize = size_of::<Self>() + 256;

    pub fn new(engine: &mut Engine, id: ClientId, hello: Hello, topics: Topics) -> Self {
        let mut connection = Self {
            id,
            name: hello.name,
            path: Some(hello.path),
            gate: hello.gate,
            limit: hello.limit,
            is_ready: false,
            timer: NEVER,
            topics,
            responses: Responses::new(engine),
            will: hello.will.unwrap_or_default(),
            deliveries: Deliveries::new(engine, id),
            state: State::Active,
            is_clean: hello.is_clean,
            refusal: None,
            _charge: hello.charge,
        };
        connection.send_connack(engine);
        connection
    }

    pub fn is_sleeper(&self) -> bool {
        self.state != State::Active
    }

    pub fn is_at(&self, path: Path) -> bool {
        self.path.is_some_and(|own| own.remote == path.remote)
    }

    /// Whether this is another sleeper's PINGREQ, from a port that a NAT has passed on.
    pub fn is_foreign(&self, packet: Incoming<'_>) -> bool {
        let Incoming::Pingreq { client_id: id @ [_, ..] } = packet else { return false };
        self.is_sleeper() && id != self.name.as_bytes()
    }

    /// Whether a CONNECT with this client's id continues this connection. It does if it ends a sleep,
    /// or repeats the last CONNECT.
    pub fn is_resumed_by(&self, hello: &Hello) -> bool {
        !hello.is_clean && (self.is_sleeper() || (self.is_at(hello.path) && !self.is_clean))
    }

    /// Makes the client active again.
    pub fn resume(&mut self, engine: &mut Engine, keep_alive: u64) {
        if !self.is_sleeper() {
            // It may have restarted.
            self.topics.set_all_unknown();
        }
        (self.state, self.is_clean) = (State::Active, false);
        engine.handle_heard(self.id);
        engine.set_keep_alive(self.id, keep_alive);
        self.deliveries.handle_heard();
        self.deliveries.resend_now();
        self.send_connack(engine);
    }

    /// Takes a packet from the client's address. The client must be open.
    pub fn handle_packet(&mut self, engine: &mut Engine, packet: Incoming<'_>) {
        engine.handle_heard(self.id);
        self.deliveries.handle_heard();
        let accepted = ReturnCode::Accepted;
        match packet {
            Incoming::Publish(publish) => self.publish(engine, &publish),
            Incoming::Regack { topic_id, packet_id, code } => {
                if !self.limit.handle_regack(topic_id, packet_id) {
                    self.deliveries.handle_regack(engine, &mut self.topics, packet_id, code);
                }
            }
            Incoming::Puback { topic_id, packet_id, code } => {
                self.deliveries.handle_puback(
                    engine,
                    &mut self.topics,
                    (topic_id, packet_id),
                    code,
                );
            }
            Incoming::Pubrec(packet_id) => self.deliveries.handle_pubrec(engine, packet_id),
            Incoming::Pubcomp(packet_id) => self.deliveries.handle_pubcomp(engine, packet_id),
            Incoming::Disconnect { duration_s: 0 } => engine.goodbye(self.id),
            Incoming::Pingreq { .. } if self.is_sleeper() => self.wake(),
            _ if self.responses.is_full() => {}
            Incoming::Pingreq { .. } => self.respond(engine, Outgoing::Pingresp, Ok(())),
            Incoming::Disconnect { duration_s } => {
                let duration = u64::from(duration_s) * 1000;
                self.state = State::Asleep { duration };
                engine.plan_sleep(self.id, duration);
                self.respond(engine, Outgoing::Disconnect, Ok(()));
            }
            Incoming::Register { packet_id, name } => self.register(engine, packet_id, name),
            Incoming::Pubrel(packet_id) => {
                let number = self.responses.reserve(Outgoing::Pubcomp(packet_id));
                engine.handle_pubrel(self.id, number, packet_id);
            }
            Incoming::Subscribe { dup, qos, packet_id, filter } => {
                self.subscribe(engine, (dup, qos, packet_id), filter);
            }
            Incoming::Unsubscribe { packet_id, filter } => {
                self.unsubscribe(engine, packet_id, filter)
            }
            Incoming::WillTopicUpdate(topic) => {
                let will = self.will.with_topic(engine, topic);
                let result = will.and_then(|will| self.replace_will(engine, will));
                self.respond(engine, Outgoing::WillTopicResponse(accepted), result);
            }
            Incoming::WillMessageUpdate(payload) => {
                let will = self.will.with_payload(engine, payload);
                let result = will.and_then(|will| self.replace_will(engine, will));
                self.respond(engine, Outgoing::WillMessageResponse(accepted), result);
            }
            // The last packet of the handshake, sent again because the CONNACK was lost.
            Incoming::WillMessage(_) | Incoming::WillTopic(None) => self.send_connack(engine),
            Incoming::WillTopic(Some(_))
            | Incoming::Pingresp
            | Incoming::Connect(_)
            | Incoming::SearchGateway => {}
        }
    }

    /// Appends at most one packet.
    pub fn poll_transmit(&mut self, engine: &mut Engine, out: &mut Vec<u8>) -> Polled {
        loop {
            while let Some(response) = self.poll_response(engine) {
                if let Some(path) = self.send(response, out) {
                    return Polled::Sent(path);
                }
            }
            if !engine.is_open(self.id) {
                return Polled::Ended(self.send(Outgoing::Disconnect, out));
            }
            let may_deliver =
                !matches!(self.state, State::Asleep { .. }) && !self.responses.holds_deliveries();
            let Some(path) = self.path.filter(|_| may_deliver) else { return Polled::Idle(NEVER) };
            let (topics, reserve) = (&mut self.topics, self.responses.max_bytes());
            match self.deliveries.poll_transmit(engine, topics, &mut self.limit, reserve, out) {
                Progress::Sent => return Polled::Sent(path),
                Progress::Skipped => {}
                // The engine wakes nobody if all that it reads from the disk has expired.
                Progress::Wait(_) if self.is_sleeper() && self.deliveries.is_idle() => {
                    return Polled::Idle(engine.now().after(WAKE_CHECK_INTERVAL));
                }
                Progress::Wait(until) => return Polled::Idle(until),
            }
        }
    }

    /// Removes the client from the engine. Returns the reason it was closed with, if it was.
    pub fn release(self, engine: &mut Engine) -> Option<Refusal> {
        if !self.is_clean {
            self.deliveries.count_unsent(engine);
        }
        engine.release(self.id);
        self.refusal
    }

    fn send_connack(&mut self, engine: &mut Engine) {
        if !self.responses.is_full() {
            self.respond(engine, Outgoing::Connack(ReturnCode::Accepted), Ok(()));
        }
    }

    fn wake(&mut self) {
        if let State::Asleep { duration } = self.state {
            self.state = State::Awake { duration, delivered: 0, is_paused: true };
            self.deliveries.resend_now();
        }
    }

    /// Takes the engine's output, up to the next answer for the client.
    fn poll_response(&mut self, engine: &mut Engine) -> Option<Outgoing<'static>> {
        loop {
            let is_idle = self.deliveries.is_idle() && engine.is_open(self.id);
            if let State::Awake { duration, delivered, is_paused } = &mut self.state
                && is_idle
                && (*delivered >= MAX_PER_WAKE || std::mem::take(is_paused))
            {
                // The engine delivers what waits before a sleep, and reports when that is all.
                engine.plan_sleep(self.id, *duration);
                if *delivered >= MAX_PER_WAKE {
                    self.state = State::Asleep { duration: *duration };
                    return Some(Outgoing::Pingresp);
                }
            }
            engine.hold_deliveries(self.id, !is_idle || matches!(self.state, State::Asleep { .. }));
            let (number, code) = match engine.poll_output(self.id)? {
                Output::Done { number: number @ PUBREL.. } => {
                    self.deliveries.push_pubrel((number - PUBREL) as u16);
                    continue;
                }
                Output::Done { number } | Output::Confirm { number, .. } => {
                    (number, ReturnCode::Accepted)
                }
                Output::Refuse { number, refusal } => (number, refusal.code.into()),
                Output::Deliver(delivery) => {
                    if let State::Awake { delivered, .. } = &mut self.state {
                        *delivered += 1;
                    }
                    self.deliveries.push(delivery);
                    continue;
                }
                Output::Asleep { .. } => {
                    match &mut self.state {
                        &mut State::Awake { duration, .. } if is_idle => {
                            self.state = State::Asleep { duration };
                            return Some(Outgoing::Pingresp);
                        }
                        State::Awake { is_paused, .. } => *is_paused = true,
                        _ => {}
                    }
                    continue;
                }
                Output::Close(refusal) => {
                    self.refusal = Some(refusal);
                    continue;
                }
                Output::Pong | Output::Probe | Output::Piece(_) => continue,
            };
            if let Some(response) = self.responses.take(number, code) {
                return Some(response);
            }
        }
    }

    fn send(&mut self, packet: Outgoing<'_>, out: &mut Vec<u8>) -> Option<Path> {
        self.path.filter(|_| self.limit.spend(&packet, 0)).inspect(|_| packet.encode(out))
    }
}
