//! Copies what a [`Database`] has indexed into a journal.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::io;
use std::path::Path;

use motemq_wire::topic::matches;

use super::chunks::{Chunk, Reader};
use super::journal::Journal;
use super::{Database, Delivery, Session};
use crate::engine::record::{Origin, Progress, QueueId, Record, Sent, Stored, Target, Targets};
use crate::engine::{Content, Message, Name, Now, Owner, Qos, Quoted, UPLINK};
use crate::error::Error;
use crate::hub::wall_clock;
use crate::import::Report;
use crate::import::access::Access;
use crate::import::bridges::Bridge;
use crate::import::limits::MAX_MESSAGE;
use crate::import::report::count;
use crate::import::source::unreadable;
use crate::protocol::options_of_properties;
use crate::store::disk::Folder;

/// Roughly the memory that a broker needs for a session, a filter, and a retained value's entry.
const SESSION_COST: u64 = 1024;
const FILTER_COST: u64 = 512;
const RETAINED_COST: u64 = Message::MEMORY_OVERHEAD as u64 + 88;

/// The room that the imported data takes, in bytes.
#[derive(Default)]
pub struct Totals {
    pub largest_message: u64,
    pub longest_topic: u64,
    pub largest_backlog: u64,
    /// Backlogs and retained values together, as quotas count them.
    pub stored: u64,
    pub memory: u64,
}

struct Copier<'a> {
    path: &'a Path,
    journal: Journal,
    /// The import's time, by the wall clock. The data folder's steady clock starts here at 0.
    now: u64,
    /// The queues that each of Mosquitto's sessions has become. Only a bridge has several.
    queues: Vec<Vec<Queue>>,
    totals: Totals,
    /// For the hash of each topic that has been given a value, whether that value is not empty.
    retained: HashMap<u64, bool>,
    sessions: usize,
    subscriptions: usize,
    queued: usize,
    /// How many of each kind of thing were left out, by their noun and the reason.
    lost: BTreeMap<(&'static str, String), usize>,
}

struct Queue {
    id: QueueId,
    /// The filters of an uplink. A client's session takes all that was queued for it.
    filters: Option<Vec<String>>,
    bytes: u64,
}

/// A message, read from the file.
struct Body {
    topic: String,
    options: Vec<u8>,
    payload: Vec<u8>,
    qos: Qos,
    retain: bool,
    expires_at: Option<u64>,
}

type Loaded = Result<Body, &'static str>;
const MISSING: &str = "damage or a cut has taken their contents; a backup may have them";
const UNUSED: &str = "no stored queue has them; it was cut off, or was a clean session's";

impl Database {
    /// With no `folder`, it only counts.
    pub fn carry(
        self,
        folder: Option<Folder>,
        access: &Access,
        bridges: &[Bridge],
        progress: &mut dyn FnMut(f64),
        report: &mut Report,
    ) -> Result<Totals, Error> {
        let Self { path, mut reader, mut index, damage } = self;
        let mut copier = Copier::new(&path, folder)?;
        index.sessions.iter().try_for_each(|it| copier.add_session(it, access, bridges))?;
        let incoming = index.sessions.iter().flat_map(|it| &it.incoming).map(|&(_, id)| id);
        let used_later = index.out_of_order.values().map(|(delivery, _)| delivery.message);
        let used_later = BTreeSet::from_iter(used_later.chain(incoming));
        // The list of retained values ends the file, so a cut takes it first. A cut between two
        // chunks shows only in a message that has the retain flag, and that nothing uses. The newest
        // message with the flag is then its topic's value.
        let mut may_be_unlisted = damage.reaches_the_end;
        let is_used = |id: u64| {
            index.deliveries.binary_search_by_key(&id, |it| it.message).is_ok()
                || index.retained.binary_search(&id).is_ok()
                || used_later.contains(&id)
        };
        if damage.places == 0 && !index.was_running {
            for &(_, offset) in index.messages.iter().filter(|it| !is_used(it.0)) {
                may_be_unlisted |=
                    copier.load(&mut reader, Some(offset))?.is_ok_and(|it| it.retain);
            }
        }
        let mut out_of_order = std::mem::take(&mut index.out_of_order).into_iter().peekable();
        let (mut deliveries, mut retained) = (&index.deliveries[..], &index.retained[..]);
        let mut salvaged = 0;
        // The last round has no message, and deals with what is left.
        let messages = index.messages.iter().map(|&(id, offset)| (id, Some(offset)));
        for (done, (id, offset)) in messages.chain([(u64::MAX, None)]).enumerate() {
            while let Some((_, (delivery, retain))) =
                out_of_order.next_if(|it| it.0.0 < id || offset.is_none())
            {
                let body = copier.load(&mut reader, index.offset_of(delivery.message))?;
                copier.enqueue(&body, &[delivery], retain)?;
            }
            copier.enqueue(
                &Err(MISSING),
                take_while(&mut deliveries, |it| it.message < id),
                false,
            )?;
            copier.lose("retained value", MISSING, take_while(&mut retained, |&it| it < id).len());
            let queued = take_while(&mut deliveries, |it| it.message == id);
            let is_retained = !take_while(&mut retained, |&it| it == id).is_empty();
            let body = copier.load(&mut reader, offset)?;
            copier.enqueue(&body, queued, false)?;
            let is_unused = offset.is_some() && queued.is_empty() && !used_later.contains(&id);
            match &body {
                Ok(body) if is_retained || (body.retain && may_be_unlisted) => {
                    salvaged += usize::from(!is_retained);
                    copier.retain(body)?;
                }
                Err(why) if is_retained => copier.lose("retained value", why, 1),
                Ok(_) if is_unused => copier.lose("message", UNUSED, 1),
                _ => {}
            }
            if done % 1024 == 0 {
                progress(done as f64 / (index.messages.len() + 1) as f64);
            }
        }
        if salvaged > 0 {
            report.note(format_args!(
                "The list of retained values is cut short or damaged, so {} went by the retain \
                 flag alone. One that was cleared may be back.",
                count(salvaged, "message")
            ));
        }
        copier.finish(report)
    }
}

impl<'a> Copier<'a> {
    fn new(path: &'a Path, folder: Option<Folder>) -> Result<Self, Error> {
        let (mut journal, now) = (Journal::new(folder)?, wall_clock());
        journal.write(&Record::Clock(Now { steady: 0, wall: now }))?;
        let (queues, totals, retained, sessions, subscriptions, queued, lost) = Default::default();
        Ok(Self {
            path,
            journal,
            now,
            queues,
            totals,
            retained,
            sessions,
            subscriptions,
            queued,
            lost,
        })
    }

    fn add_session(
        &mut self,
        session: &Session,
        access: &Access,
        bridges: &[Bridge],
    ) -> Result<(), Error> {
        let mut queues = Vec::new();
        let expiry = session.expires_at.map(|at| self.time_until(at));
        let name = access.session_name(&session.client, session.user.as_deref());
        match (bridges.iter().find(|bridge| bridge.local_id == session.client), name) {
            (Some(bridge), _) => {
                for uplink in &bridge.uplinks {
                    let name = Name::stored(&format!("{UPLINK}{}", uplink.name));
                    let id = self.add_queue(&name.within(Some(&Name::operator())), None)?;
                    queues.push(Queue { id, filters: Some(uplink.local_filters()), bytes: 0 });
                }
            }
            _ if expiry == Some(0) => self.lose("session", "the time to keep them has run out", 1),
            (None, Err(why)) => {
                // Only the first is named, since a whole fleet may share the reason.
                let earlier = self.lost.keys().find(|(_, known)| known.starts_with(why));
                let named = || format!("{why}; the first is {}", Quoted(&session.client));
                self.lose("session", &earlier.map_or_else(named, |(_, known)| known.clone()), 1);
            }
            (None, Ok(name)) => {
                let id = self.add_queue(&name, expiry)?;
                self.add_session_state(id, session)?;
                queues.push(Queue { id, filters: None, bytes: 0 });
                self.sessions += 1;
            }
        }
        self.queues.push(queues);
        Ok(())
    }

    /// Makes an empty session that is offline from now.
    fn add_queue(&mut self, name: &Name, expiry: Option<u64>) -> Result<QueueId, Error> {
        let queue = self.journal.next_seq();
        self.journal.write(&Record::Session { queue, name, expiry })?;
        self.totals.memory += SESSION_COST;
        let progress = Progress {
            queue,
            through: queue,
            first: None,
            last: 0,
            messages: 0,
            bytes: 0,
            expiry_check: None,
            offline_since: Some(0),
            in_flight: Vec::new(),
        };
        self.journal.write(&Record::Progress(progress)).map(|()| queue)
    }

    fn add_session_state(&mut self, queue: QueueId, session: &Session) -> Result<(), Error> {
        for (filter, subscription) in &session.subscriptions {
            if filter.starts_with("$share/") {
                self.lose("shared subscription", "their clients must subscribe again", 1);
                continue;
            }
            self.journal.write(&Record::subscribed(queue, filter, *subscription, false))?;
            self.totals.memory += FILTER_COST + filter.len() as u64;
            self.totals.longest_topic = self.totals.longest_topic.max(filter.len() as u64);
            self.subscriptions += 1;
        }
        for &packet_id in session.released.iter().filter(|&&packet_id| packet_id != 0) {
            // A packet id whose message is not queued makes the broker send the PUBREL.
            let sent = Some(Sent { seq: self.journal.next_seq(), qos: Qos::ExactlyOnce });
            self.journal.write(&Record::Sent { queue, packet_id, sent })?;
        }
        let mut incoming = session.incoming.iter().map(|&(packet_id, _)| packet_id);
        incoming.try_for_each(|packet_id| {
            self.journal.write(&Record::Received { queue, packet_id, pending: true })
        })
    }

    fn load(&self, reader: &mut Reader, offset: Option<u64>) -> Result<Loaded, Error> {
        let mut read = |offset| -> io::Result<Loaded> {
            let Some(Chunk::Message(message)) = reader.chunk(offset)? else {
                return Ok(Err(MISSING));
            };
            let (topic, qos, retain) = (message.topic.to_owned(), message.qos, message.retain);
            let expires_at = (message.expires_at > 0).then(|| self.time_until(message.expires_at));
            let (payload, properties) = (message.payload, message.properties);
            if expires_at == Some(0) {
                return Ok(Err("they have expired"));
            } else if properties.end - payload.start > MAX_MESSAGE {
                return Ok(Err("they are larger than 128 MiB; send them in pieces"));
            }
            let Some(options) = options_of_properties(reader.bytes(properties)?) else {
                return Ok(Err(MISSING));
            };
            let payload = reader.bytes(payload)?.into();
            Ok(Ok(Body { topic, options, payload, qos, retain, expires_at }))
        };
        offset
            .map_or(Ok(Err(MISSING)), |it| read(it).map_err(|error| unreadable(self.path, &error)))
    }

    /// Stores one message for the queues of `deliveries`. With `retain`, they get that flag.
    fn enqueue(
        &mut self,
        body: &Loaded,
        deliveries: &[Delivery],
        retain: bool,
    ) -> Result<(), Error> {
        let body = match body {
            Ok(body) if !deliveries.is_empty() => body,
            Ok(_) => return Ok(()),
            Err(why) => {
                self.lose("queued message", why, deliveries.len());
                return Ok(());
            }
        };
        let (seq, mut content) = (self.journal.next_seq(), self.content(body));
        let (mut targets, mut packet_ids) = (Targets::new(), Vec::new());
        for &Delivery { session, packet_id, qos, was_sent, .. } in deliveries {
            let takes = |queue: &&mut Queue| {
                queue
                    .filters
                    .as_ref()
                    .is_none_or(|all| all.iter().any(|it| matches(it, &body.topic)))
            };
            let Some(queue) = self.queues[session as usize].iter_mut().find(takes) else {
                self.lose("queued message", "their session or bridge was not carried", 1);
                continue;
            };
            queue.bytes += u64::from(content.size());
            // An uplink has no QoS 2, and chooses its own packet ids.
            let qos = if queue.filters.is_some() { qos.min(Qos::AtLeastOnce) } else { qos };
            content.qos = content.qos.max(qos);
            targets.push(Target::one(queue.id, qos));
            if was_sent && queue.filters.is_none() {
                packet_ids.push(Record::Sent {
                    queue: queue.id,
                    packet_id,
                    sent: Some(Sent { seq, qos }),
                });
            }
        }
        if targets.is_empty() {
            return Ok(());
        }
        self.queued += targets.len();
        let origin = if retain { Origin::Retained { id: seq } } else { Origin::Published };
        self.journal.write(&Record::Message(Stored {
            seq,
            origin,
            targets,
            receipt: None,
            content,
        }))?;
        packet_ids.iter().try_for_each(|record| self.journal.write(record))
    }

    fn retain(&mut self, body: &Body) -> Result<(), Error> {
        let content = Content { retain: true, ..self.content(body) };
        let topic = self.retained.hasher().hash_one(&body.topic);
        self.retained.insert(topic, !body.payload.is_empty());
        self.totals.memory += u64::from(content.size()) + RETAINED_COST;
        self.totals.stored += u64::from(content.size());
        let id = self.journal.next_seq();
        self.journal.write(&Record::Retain { id, content })
    }

    /// Also notes the message's size.
    fn content<'b>(&mut self, body: &'b Body) -> Content<'b> {
        let &Body { ref topic, ref options, ref payload, qos, retain, expires_at } = body;
        let totals = &mut self.totals;
        totals.largest_message = totals.largest_message.max((options.len() + payload.len()) as u64);
        totals.longest_topic = totals.longest_topic.max(topic.len() as u64);
        // Mosquitto does not record when a message came.
        let (owner, received_at) = (Owner::ANONYMOUS, self.now);
        Content { qos, retain, owner, received_at, expires_at, topic, options, payload }
    }

    /// The milliseconds until a time that is given in seconds since 1970.
    fn time_until(&self, at: i64) -> u64 {
        (at.clamp(0, 1 << 40) as u64 * 1000).saturating_sub(self.now)
    }

    fn lose(&mut self, noun: &'static str, why: &str, number: usize) {
        if number > 0 {
            *self.lost.entry((noun, why.into())).or_default() += number;
        }
    }

    fn finish(mut self, report: &mut Report) -> Result<Totals, Error> {
        self.journal.finish()?;
        for queue in self.queues.iter().flatten() {
            self.totals.largest_backlog = self.totals.largest_backlog.max(queue.bytes);
            self.totals.stored += queue.bytes;
        }
        report.carry(format_args!(
            "{}, {}, {} and {}",
            count(self.retained.values().filter(|&&is_set| is_set).count(), "retained value"),
            count(self.sessions, "session"),
            count(self.subscriptions, "subscription"),
            count(self.queued, "queued message"),
        ));
        for ((noun, why), number) in self.lost {
            report.leave_out(count(number, noun), why);
        }
        Ok(self.totals)
    }
}

/// Splits off the items at the front of a sorted list for which `wanted` holds.
fn take_while<'a, T>(list: &mut &'a [T], wanted: impl Fn(&T) -> bool) -> &'a [T] {
    let taken;
    (taken, *list) = list.split_at(list.iter().take_while(|item| wanted(item)).count());
    taken
}
