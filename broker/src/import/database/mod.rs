//! `mosquitto.db`: retained values, sessions, subscriptions and queued messages.
//!
//! One pass makes an index, of 16 bytes for each message and for each place in a queue. `copy` then
//! reads the messages in the order of their ids, so none stays in memory.

mod chunks;
mod copy;
mod journal;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use motemq_wire::topic::matches;

pub use copy::Totals;

use super::conf::Conf;
use super::report::count;
use super::source::{Source, unreadable};
use super::{Report, invalid};
use crate::engine::{Qos, Subscription};
use crate::error::Error;
use chunks::{Chunk, HEADER_LEN, QueueEntry, Reader, Stage};

pub struct Database {
    path: PathBuf,
    reader: Reader,
    index: Index,
    damage: Damage,
}

/// The stretches of the file that hold no whole chunk.
#[derive(Default)]
struct Damage {
    places: usize,
    bytes: u64,
    /// Whether only retained values follow the last one, so that their list may have gaps.
    reaches_the_end: bool,
}

#[derive(Default)]
struct Index {
    /// Each message's id, and its offset in the file.
    messages: Vec<(u64, u64)>,
    /// The ids of the retained values.
    retained: Vec<u64>,
    sessions: Vec<Session>,
    by_client: BTreeMap<String, u32>,
    /// The places in queues that are in the order of their messages' ids, as nearly all are.
    deliveries: Vec<Delivery>,
    /// The others, such as a retained value for a new subscription. The key is the highest id before
    /// it in its queue, and its own number. The flag is RETAIN.
    out_of_order: BTreeMap<(u64, usize), (Delivery, bool)>,
    was_running: bool,
}

#[derive(Default)]
pub struct Session {
    pub client: String,
    pub user: Option<String>,
    /// When it expires, in seconds since 1970.
    expires_at: Option<i64>,
    subscriptions: Vec<(String, Subscription)>,
    /// The packet ids of the deliveries that await only their PUBCOMP.
    released: Vec<u16>,
    /// The packet id and the message of each QoS 2 publish that awaits its PUBREL.
    incoming: Vec<(u16, u64)>,
    highest_id: u64,
}

#[derive(Clone, Copy)]
struct Delivery {
    message: u64,
    session: u32,
    packet_id: u16,
    qos: Qos,
    was_sent: bool,
}

impl Database {
    /// Returns `None` if Mosquitto has no database.
    pub fn open(conf: &Conf, source: &Source, report: &mut Report) -> Result<Option<Self>, Error> {
        let value = |option| conf.global.take(option).map(|line| &*line.value);
        let name = value("persistence_file").unwrap_or("mosquitto.db");
        let written =
            value("persistence_location").map_or(name.into(), |it| format!("{it}/{name}"));
        let persistence = conf.global.take("persistence retained_persistence");
        let Some(line) = persistence.filter(|line| line.flag().is_ok_and(|on| on)) else {
            return Ok(None);
        };
        let path = source.find(written, line)?;
        let mut reader = match File::open(&path).and_then(Reader::new) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let advice = "there is no such file, so no data was carried; stop Mosquitto to \
                              have it written, or check persistence_location and --root";
                report.leave_out(path.display(), advice);
                return Ok(None);
            }
            reader => reader.map_err(|error| unreadable(&path, &error))?,
        };
        let version = reader.read_header().map_err(|error| unreadable(&path, &error))?;
        if let Some(version @ (2..=4 | 7..=99)) = version {
            return Err(invalid(format_args!(
                "{} has format {version}, and only 5 and 6 are read; start and stop Mosquitto 2.0 \
                 or 2.1 on it, or import with persistence false",
                path.display()
            )));
        }
        let mut database =
            Self { path, reader, index: Index::default(), damage: Damage::default() };
        let scanned = database.scan(if version.is_some() { HEADER_LEN } else { 0 });
        scanned.map_err(|error| unreadable(&database.path, &error))?;
        database.report_state(report);
        Ok(Some(database))
    }

    pub fn sessions(&self) -> &[Session] {
        &self.index.sessions
    }

    /// Indexes every whole chunk. After damage it tries each following byte as a chunk's start.
    fn scan(&mut self, mut offset: u64) -> io::Result<()> {
        let mut is_in_damage = false;
        while offset < self.reader.len() {
            if let Some(end) = self.reader.end_of_chunk(offset)? {
                let is_followed = self.reader.is_boundary(end)?;
                // A message that damage follows may have some in its payload, where it cannot be seen.
                let is_whole = |chunk: &Chunk<'_>| {
                    is_followed || !(is_in_damage || matches!(chunk, Chunk::Message(_)))
                };
                if let Some(chunk) = self.reader.chunk(offset)?.filter(is_whole) {
                    self.damage.reaches_the_end &= matches!(chunk, Chunk::Retained { .. });
                    self.index.add(chunk, offset);
                    (offset, is_in_damage) = (end, false);
                    continue;
                }
            }
            self.damage.places += usize::from(!is_in_damage);
            self.damage.bytes += 1;
            self.damage.reaches_the_end = true;
            (offset, is_in_damage) = (offset + 1, true);
        }
        self.index.messages.sort_unstable();
        self.index.messages.dedup_by_key(|(id, _)| *id);
        self.route_incoming()?;
        self.index.retained.sort_unstable();
        self.index.deliveries.sort_unstable_by_key(|it| (it.message, it.session));
        Ok(())
    }

    /// Routes the QoS 2 publishes that await their PUBREL. Mosquitto does that when the PUBREL
    /// comes, and MoteMQ as soon as it has the message.
    fn route_incoming(&mut self) -> io::Result<()> {
        let index = &mut self.index;
        let incoming = index.sessions.iter().flat_map(|it| &it.incoming).map(|&(_, id)| id);
        for id in Vec::from_iter(incoming) {
            let Some(offset) = index.offset_of(id) else { continue };
            let Some(Chunk::Message(message)) = self.reader.chunk(offset)? else { continue };
            index.retained.extend(message.retain.then_some(id));
            for (session, Session { subscriptions, .. }) in (0..).zip(&index.sessions) {
                let matching = subscriptions.iter().filter(|it| matches(&it.0, message.topic));
                let Some(qos) = matching.map(|it| it.1.qos.min(message.qos)).max() else {
                    continue;
                };
                let delivery =
                    Delivery { message: id, session, packet_id: 0, qos, was_sent: false };
                index.out_of_order.insert((u64::MAX, index.out_of_order.len()), (delivery, false));
            }
        }
        Ok(())
    }

    fn report_state(&self, report: &mut Report) {
        let (path, Damage { places, bytes, .. }) = (self.path.display(), &self.damage);
        if *places > 0 {
            let what = format_args!("{bytes} bytes of {path}, in {}", count(*places, "place"));
            report.leave_out(what, "they are damaged or cut short; a backup may have them");
        }
        if self.reader.len() <= HEADER_LEN && *places == 0 {
            report
                .leave_out(&path, "it is empty, as after a power cut; a backup may have its data");
        }
        if self.index.was_running {
            report.note(format_args!(
                "Mosquitto was running when it wrote {path}, so newer messages are missing. For \
                 those, stop it first."
            ));
        }
    }
}

impl Index {
    fn add(&mut self, chunk: Chunk<'_>, offset: u64) {
        match chunk {
            Chunk::Config { was_stopped } => self.was_running = !was_stopped,
            Chunk::Message(message) => self.messages.push((message.id, offset)),
            Chunk::Retained { message } => self.retained.push(message),
            Chunk::Client { id, user, expires_at, expiry_interval } => {
                let (_, session) = self.session(id);
                session.user = user.map(Into::into);
                session.expires_at = match (expires_at, expiry_interval) {
                    // It would have ended with its connection.
                    (0, 0) => Some(0),
                    (0, _) | (0xFFFF_FFFF, u32::MAX) => None,
                    _ => Some(expires_at),
                };
            }
            Chunk::Subscription { client, filter, subscription } => {
                self.session(client).1.subscriptions.push((filter.into(), subscription));
            }
            Chunk::ClientMessage { client, entry } => self.add_entry(client, entry),
        }
    }

    fn add_entry(&mut self, client: &str, entry: QueueEntry) {
        let QueueEntry { message, packet_id, qos, retain, stage } = entry;
        let (number, session) = self.session(client);
        let was_sent = stage == Stage::Sent && qos != Qos::AtMostOnce && packet_id != 0;
        let delivery = Delivery { message, session: number, packet_id, qos, was_sent };
        match stage {
            Stage::Released => session.released.push(packet_id),
            Stage::Incoming => session.incoming.push((packet_id, message)),
            _ if message > session.highest_id && !retain => {
                session.highest_id = message;
                self.deliveries.push(delivery);
            }
            _ => {
                let after = session.highest_id;
                self.out_of_order.insert((after, self.out_of_order.len()), (delivery, retain));
            }
        }
    }

    fn session(&mut self, client: &str) -> (u32, &mut Session) {
        let number = self.by_client.get(client).copied().unwrap_or_else(|| {
            self.sessions.push(Session { client: client.into(), ..Session::default() });
            *self.by_client.entry(client.into()).or_insert(self.sessions.len() as u32 - 1)
        });
        (number, &mut self.sessions[number as usize])
    }

    fn offset_of(&self, id: u64) -> Option<u64> {
        let found = self.messages.binary_search_by_key(&id, |&(id, _)| id);
        found.ok().map(|index| self.messages[index].1)
    }
}
