//! A stand-in for a cloud's MQTT broker, which enforces the limits that the cloud documents.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use motemq::mqtt_packet::{first, packet, put_binary};
use motemq_test_support::harness::free_address;
use mqtt5_protocol::{Properties, PropertyId};

const SECOND: Duration = Duration::from_secs(1);
/// Both clouds allow a client this many filters.
const MAX_FILTERS: usize = 50;

#[derive(Clone, Copy)]
pub struct Limits {
    pub publishes_per_second: usize,
    /// The reason code for a publish over that rate. Without one, it is discarded in silence.
    pub over_rate: Option<u8>,
    pub filters_per_subscribe: usize,
    pub subscribes_per_second: usize,
    pub max_packet: u32,
    pub takes_connect_properties: bool,
    pub retains: bool,
    /// What a publish below `forbidden/` is answered with before the connection is closed.
    pub forbidden: Forbidden,
}

#[derive(Clone, Copy, Debug)]
pub enum Forbidden {
    Nothing,
    Disconnect,
    Puback,
}

pub const AWS: Limits = Limits {
    publishes_per_second: 100,
    over_rate: None,
    filters_per_subscribe: 8,
    subscribes_per_second: usize::MAX,
    max_packet: 128 * 1024,
    takes_connect_properties: true,
    retains: true,
    forbidden: Forbidden::Nothing,
};

pub const EVENT_GRID: Limits = Limits {
    publishes_per_second: 100,
    over_rate: Some(0x97),
    filters_per_subscribe: 10,
    subscribes_per_second: 5,
    max_packet: 512 * 1024,
    takes_connect_properties: false,
    retains: false,
    forbidden: Forbidden::Disconnect,
};

pub struct Cloud {
    pub address: SocketAddr,
    log: Arc<Mutex<Log>>,
}

/// What the cloud has seen.
#[derive(Default)]
pub struct Log {
    pub connections: usize,
    pub filters: Vec<String>,
    /// The topic and the payload of each message that it took.
    pub messages: Vec<(String, String)>,
    pub over_rate: usize,
    /// Whether topics below `forbidden/` are allowed after all.
    pub allows_all: bool,
    has_ended: bool,
}

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

impl Cloud {
    pub fn start(limits: Limits) -> Self {
        Self::start_with(free_address(), limits, |socket| Some(Box::new(socket)))
    }

    /// `wrap` may add TLS to a connection, or turn it away.
    pub fn start_with(
        address: SocketAddr,
        limits: Limits,
        wrap: impl Fn(TcpStream) -> Option<Box<dyn Stream>> + Send + 'static,
    ) -> Self {
        let (listener, cloud) =
            (TcpListener::bind(address).unwrap(), Self { address, log: Arc::default() });
        let log = cloud.log.clone();
        std::thread::spawn(move || {
            for socket in
                listener.incoming().flatten().take_while(|_| !log.lock().unwrap().has_ended)
            {
                socket.set_nodelay(true).unwrap();
                let (Some(stream), log) = (wrap(socket), log.clone()) else { continue };
                let (publishes, subscribes) = Default::default();
                let (v5, keep_alive) = (false, Duration::MAX);
                let mut session =
                    Session { stream, limits, log, v5, keep_alive, publishes, subscribes };
                std::thread::spawn(move || while let Ok(true) = session.serve_packet() {});
            }
        });
        cloud
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn payloads(&self) -> Vec<String> {
        self.log().messages.iter().map(|(_, payload)| payload.clone()).collect()
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.log.lock().into_iter().for_each(|mut log| log.has_ended = true);
        let _ = TcpStream::connect(self.address);
    }
}

struct Session {
    stream: Box<dyn Stream>,
    limits: Limits,
    log: Arc<Mutex<Log>>,
    v5: bool,
    /// How long it waits for the next whole packet [MQTT-3.1.2-22].
    keep_alive: Duration,
    /// When the requests of the last second came.
    publishes: VecDeque<Instant>,
    subscribes: VecDeque<Instant>,
}

impl Session {
    /// Returns whether the connection stays open.
    fn serve_packet(&mut self) -> io::Result<bool> {
        let (since, first, mut len) = (Instant::now(), self.byte()?, 0);
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            len |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                break;
            }
        }
        if len > self.limits.max_packet as usize {
            return Ok(false);
        }
        let mut body = vec![0; len];
        for piece in body.chunks_mut(1000) {
            if since.elapsed() > self.keep_alive {
                return Ok(false);
            }
            self.stream.read_exact(piece)?;
        }
        match first {
            first::CONNECT => self.connect(&body),
            first::SUBSCRIBE => self.subscribe(&body),
            first::PUBLISH..first::PUBACK => self.publish(first, &body),
            first::PINGREQ => self.send(first::PINGRESP, &[]).map(|()| true),
            _ => Ok(first == first::PUBACK),
        }
    }

    fn connect(&mut self, body: &[u8]) -> io::Result<bool> {
        self.v5 = body[6] == 5;
        self.keep_alive = SECOND * u16::from_be_bytes([body[8], body[9]]).into() * 3 / 2;
        let has_user_property =
            self.properties(&mut &body[10..]).contains(PropertyId::UserProperty);
        let code = match body[7] & 0x20 != 0 {
            _ if has_user_property && !self.limits.takes_connect_properties => 0x83,
            true if !self.limits.retains => 0x9A,
            _ => 0,
        };
        let mut answer = vec![0, code];
        if self.v5 {
            answer.extend([12, 0x21, 0, 100, 0x24, 1, 0x25, self.limits.retains.into(), 0x27]);
            answer.extend(self.limits.max_packet.to_be_bytes());
        }
        self.log.lock().unwrap().connections += usize::from(code == 0);
        self.send(first::CONNACK, &answer).map(|()| code == 0)
    }

    /// It answers each filter without a wildcard with a message, as if one were retained.
    fn subscribe(&mut self, body: &[u8]) -> io::Result<bool> {
        let (id, mut rest) = body.split_at(2);
        self.properties(&mut rest);
        let mut filters = Vec::new();
        while !rest.is_empty() {
            filters.push(text(&mut rest));
            rest = &rest[1..];
        }
        if filters.len() > self.limits.filters_per_subscribe
            || self.log.lock().unwrap().filters.len() + filters.len() > MAX_FILTERS
            || filters.iter().any(|filter| filter.starts_with("forbidden/"))
            || !admit(&mut self.subscribes, self.limits.subscribes_per_second)
        {
            return Ok(false);
        }
        let no_properties = &[0][..usize::from(self.v5)];
        self.send(first::SUBACK, &[id, no_properties, &vec![1; filters.len()]].concat())?;
        for filter in filters.iter().filter(|filter| !filter.contains(['+', '#'])) {
            let mut body = Vec::new();
            put_binary(filter.as_bytes(), |bytes| body.extend(bytes));
            self.send(first::PUBLISH, &[&body, no_properties, b"hello"].concat())?;
        }
        self.log.lock().unwrap().filters.extend(filters);
        Ok(true)
    }

    fn publish(&mut self, first: u8, mut body: &[u8]) -> io::Result<bool> {
        let topic = text(&mut body);
        let id = body.split_off(..if first & 6 == 0 { 0 } else { 2 }).unwrap();
        self.properties(&mut body);
        if topic.starts_with("forbidden/") && !self.log.lock().unwrap().allows_all {
            match self.limits.forbidden {
                Forbidden::Disconnect => self.send(first::DISCONNECT, &[0x87])?,
                Forbidden::Puback if !id.is_empty() => {
                    self.send(first::PUBACK, &[id, &[0x87]].concat())?
                }
                _ => {}
            }
            return Ok(false);
        }
        if topic.len() > 256
            || topic.split('/').count() > 8
            || (first & 1 != 0 && !self.limits.retains)
        {
            return Ok(false);
        }
        let code = if admit(&mut self.publishes, self.limits.publishes_per_second) {
            self.log.lock().unwrap().messages.push((topic, String::from_utf8_lossy(body).into()));
            Some(0)
        } else {
            self.log.lock().unwrap().over_rate += 1;
            self.limits.over_rate
        };
        match code.filter(|_| !id.is_empty()) {
            Some(0) => self.send(first::PUBACK, id)?,
            Some(code) => self.send(first::PUBACK, &[id, &[code]].concat())?,
            None => {}
        }
        Ok(true)
    }

    fn properties(&self, body: &mut &[u8]) -> Properties {
        if self.v5 { Properties::decode(body).unwrap() } else { Properties::default() }
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.stream.read_exact(&mut byte).map(|()| byte[0])
    }

    fn send(&mut self, first: u8, body: &[u8]) -> io::Result<()> {
        self.stream.write_all(&packet(first, body))?;
        self.stream.flush()
    }
}

/// Counts a request, unless the last second already has the most.
fn admit(times: &mut VecDeque<Instant>, most: usize) -> bool {
    while times.pop_front_if(|time| time.elapsed() >= SECOND).is_some() {}
    let has_room = times.len() < most;
    times.extend(has_room.then(Instant::now));
    has_room
}

fn text(body: &mut &[u8]) -> String {
    let len = u16::from_be_bytes(body.split_off(..2).unwrap().try_into().unwrap());
    String::from_utf8(body.split_off(..len.into()).unwrap().into()).unwrap()
}
