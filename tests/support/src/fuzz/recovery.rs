//! Fuzzes recovery from a damaged data folder. The broker must start, empty every queue, accept new
//! messages and start again. Unless records were forged, it must deliver only what was published.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use motemq::internals::engine::record::{Record, Records};
use motemq::internals::engine::{
    Browse, ClientId, ClientSettings, Connect, Delivery, Due, Engine, Filter, Limits, MessageState,
    Name, Output, Publish, Qos, QueueKind, RetryAction, Session, Source, Topic, Will,
};
use motemq::internals::scheduler::Policy;
use motemq::internals::store::disk::{Disk, File};
use motemq::internals::store::{Job, Layout, OnReadError, Opened, Store, replay};
use motemq_wire::{Code, Receipt, topic};

use super::{Step, step, steps};
use crate::node::{Folder, MAX_TURNS, Node, START_TIME};

/// A step's `arg` picks a file, and its first two bytes an offset.
pub const OVERWRITE: u8 = 0;
pub const FLIP: u8 = 1;
pub const CUT: u8 = 2;
pub const MOVE: u8 = 3;
pub const LOSE: u8 = 4;
pub const SWAP: u8 = 5;
/// The step's bytes are a record, stored under a valid checksum. `FORGE_SNAPSHOT` replaces the
/// snapshot, and the kinds above it append to the journal.
pub const FORGE_SNAPSHOT: u8 = 6;
pub const FORGE: u8 = 7;

const MESSAGES: u64 = 40;
/// More than any of them counts against a quota.
const MAX_SIZE: u64 = 256;

type Files = Vec<(String, Vec<u8>)>;

/// The undamaged data folder: what a power cut left of a broker with every kind of state.
static ORIGINAL: LazyLock<Files> = LazyLock::new(|| {
    let mut node = start(Folder::default());
    let sensor = connect(&mut node.engine, Some("sensor"));
    node.engine.subscribe(sensor, 1, Filter::stored("a/0"), None, Qos::AtLeastOnce);
    node.engine.set_window(sensor, 2);
    let worker = connect(&mut node.engine, None);
    join(&mut node.engine, worker, "a/#", "g");
    for number in 1..=MESSAGES {
        publish(&mut node.engine, sensor, number);
        node.run_disk();
        for delivery in deliveries(&mut node.engine, worker) {
            match number % 4 {
                0 => node.engine.ack(worker, delivery.tag),
                1 | 2 => node.engine.nack(worker, delivery.tag),
                _ => {}
            }
        }
        if number == MESSAGES * 3 / 4 {
            node.scheduler.save();
        }
        node.jump_to(node.now() + 700);
        node.run_disk();
    }
    node.folder.synced().into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect()
});

/// Returns how many different messages were delivered.
pub fn run(input: &[u8]) -> usize {
    let mut files = ORIGINAL.clone();
    let (mut snapshot, mut journal) = (Records::default(), Records::default());
    for step in steps(input).take(64) {
        match step.kind % 10 {
            FORGE_SNAPSHOT.. if step.bytes.is_empty() => {}
            FORGE_SNAPSHOT => snapshot.push_encoded(step.bytes),
            FORGE.. => journal.push_encoded(step.bytes),
            _ => damage(&mut files, step),
        }
    }
    let folder = Folder::of(files);
    let quota = smallest_quota(snapshot.iter().chain(journal.iter()));
    let forged = !snapshot.is_empty() || !journal.is_empty();
    if forged {
        forge(&folder, snapshot, journal);
    }

    let mut node = start(folder);
    let (delivered, refused) = drain(&mut node, quota);
    for (topic, payload) in delivered.iter().filter(|_| !forged) {
        let genuine =
            (1..=MESSAGES + 1).any(|number| content(number) == (topic.clone(), payload.clone()));
        assert!(genuine || (topic == "a/will" && payload == b"gone"), "{topic} was made up");
    }
    assert!(refused || delivered.contains(&content(MESSAGES + 1)), "a new message is lost");
    node.stop();
    start(Folder::of(node.folder.synced()));
    delivered.len()
}

/// One seed for each kind of damage, and one that forges each record of the undamaged folder.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds: Vec<_> =
        (OVERWRITE..=SWAP).map(|kind| step(kind, kind, &[90, 0, 7, 7])).collect();
    let folder = Folder::of(ORIGINAL.clone());
    let mut whole_snapshot = Vec::new();
    let mut kinds = BTreeSet::new();
    for &name in Layout::read(&folder).unwrap().files() {
        let file = folder.open(&name.to_string()).unwrap();
        replay::read_file(
            &file,
            name,
            file.size().unwrap(),
            u64::MAX,
            OnReadError::Fail,
            &mut |record| {
                let mut bytes = Vec::new();
                record.encode(&mut bytes);
                bytes.truncate(255);
                if name.is_snapshot {
                    whole_snapshot.extend(step(FORGE_SNAPSHOT, 0, &bytes));
                }
                if kinds.insert((bytes[0], bytes.len() / 8)) {
                    seeds.push(step(FORGE, 0, &bytes));
                }
            },
        )
        .unwrap();
    }
    seeds.push(whole_snapshot);
    seeds
}

/// The first sequence number that the broker gives out, after records were appended.
pub fn next_seq_once_forged() -> u64 {
    let folder = Folder::of(ORIGINAL.clone());
    forge(&folder, Records::default(), [Record::End].into_iter().collect());
    Layout::read(&folder).unwrap().next_seq()
}

fn damage(files: &mut Files, Step { kind, arg, bytes }: Step<'_>) {
    let Some((&offset, rest)) = bytes.split_first_chunk().filter(|_| !files.is_empty()) else {
        return;
    };
    let offset = usize::from(u16::from_le_bytes(offset));
    let (index, other) = (usize::from(arg) % files.len(), offset % files.len());
    let file = &mut files[index].1;
    let at = offset % (file.len() + 1);
    let operand = |index| usize::from(rest.get(index).copied().unwrap_or(0));
    match kind % 10 {
        OVERWRITE => drop(file.splice(at..file.len().min(at + rest.len()), rest.iter().copied())),
        FLIP => file[at..].iter_mut().take(1).for_each(|byte| *byte ^= 1 << (operand(0) % 8)),
        CUT => file.truncate(at),
        MOVE => {
            let by = (operand(0) * 4).min(file.len() - at);
            let end = file.len().min(at + by + operand(1) * 4);
            file[at..end].rotate_left(by);
        }
        LOSE => drop(files.remove(index)),
        _ => {
            let bytes = std::mem::take(file);
            files[index].1 = files[other].1.clone();
            files[other].1 = bytes;
        }
    }
}

fn forge(folder: &Folder, snapshot: Records, records: Records) {
    let Opened { mut store, last_seq, .. } =
        Store::open(folder.clone(), policy().segment_size(), 1, 2, OnReadError::Fail, &mut |_| {})
            .unwrap();
    let first_seq = last_seq + 1;
    let mut jobs = vec![Job::Append { records, first_seq, sync: true }];
    if !snapshot.is_empty() {
        let begin = Job::BeginSnapshot { first_seq };
        jobs.splice(..0, [begin, Job::ExtendSnapshot(snapshot), Job::CommitSnapshot]);
    }
    jobs.into_iter().for_each(|job| drop(store.run(job).result.unwrap()));
}

/// The smallest quota that a queue can have, after these records were forged.
fn smallest_quota<'a>(records: impl Iterator<Item = &'a [u8]>) -> u64 {
    let quotas = records.filter_map(|bytes| match Record::decode(bytes)? {
        Record::Policy { policy, .. } => policy.quota,
        _ => None,
    });
    quotas.fold(Limits::default().queue_quota, u64::min)
}

/// Publishes a new message, and reads every queue to its end. Returns the topics and payloads, and
/// whether the new message was refused.
///
/// Only one refusal is right: that of the new message, by a queue that a forged size or a forged
/// `quota` has filled.
fn drain(node: &mut Node, quota: u64) -> (BTreeSet<(String, Vec<u8>)>, bool) {
    let reader = connect(&mut node.engine, None);
    node.engine.subscribe(reader, 1, Filter::stored("#"), None, Qos::AtLeastOnce);
    let mut clients = vec![reader];
    for queue in node.engine.inspect().status().queues {
        match queue.kind {
            QueueKind::Group => join(&mut node.engine, reader, &queue.filters[0], &queue.name),
            QueueKind::Session => clients.push(connect(&mut node.engine, Some(&queue.name))),
            _ => continue,
        }
        node.scheduler.browse(Browse {
            source: Source::Queue(queue.id, MessageState::Dead),
            from: 0,
            limit: 100,
        });
        node.run_disk();
        node.engine.change_all_retries(queue.id, RetryAction::Replay, None);
    }
    let refusals = |engine: &Engine| engine.inspect().status().stats.refused().collect::<Vec<_>>();
    assert_eq!(refusals(&node.engine), [], "a subscription was refused");
    let (topic, _) = content(MESSAGES + 1);
    let is_full = node.engine.inspect().status().queues.iter().any(|queue| {
        let matches = queue.filters.iter().any(|filter| topic::matches(filter, &topic));
        matches && queue.bytes.saturating_add(MAX_SIZE) > quota
    });
    publish(&mut node.engine, reader, MESSAGES + 1);

    let mut delivered = BTreeSet::new();
    for wait in [0, 1_100, 6_000, 7_300_000, 6_000] {
        node.jump_to(node.now() + wait);
        let rests = (0..MAX_TURNS).any(|_| {
            node.jump_to(0);
            let mut busy = node.step_disk();
            for &client in &clients {
                for Delivery { message, tag, .. } in deliveries(&mut node.engine, client) {
                    delivered.insert(((*message.topic).into(), message.payload().into()));
                    node.engine.ack(client, tag);
                    busy = true;
                }
            }
            !busy && node.deadline() > node.now()
        });
        assert!(rests, "the broker spins");
    }
    for queue in node.engine.inspect().status().queues {
        assert_eq!((queue.backlog, queue.in_flight), (0, 0), "{queue:?} is wedged");
    }
    let refused = refusals(&node.engine);
    let is_right = refused.is_empty() || (is_full && refused == [(Code::QUEUE_FULL.name(), 1)]);
    assert!(is_right, "a new message was refused: {refused:?}");
    (delivered, !refused.is_empty())
}

fn policy() -> Policy {
    Policy { disk_quota: 48 * 1024, ..Policy::default() }
}

fn start(folder: Folder) -> Node {
    let limits = Limits { memory_budget: 256 * 1024, max_attempts: Some(2), ..Limits::default() };
    Node::start(folder, limits, policy(), START_TIME)
}

fn connect(engine: &mut Engine, name: Option<&str>) -> ClientId {
    let epoch = (name == Some("sensor")).into();
    let settings =
        ClientSettings { epoch, window: 8, max_frame: usize::MAX, frame_len: |_| 0, keep_alive: 0 };
    let (topic, qos) = (Topic::stored("a/will"), Qos::AtLeastOnce);
    let will =
        Will { ttl: None, topic, qos, retain: false, options: &[], payload: b"gone", delay: 0 };
    let (session, will) = name.map(|_| (Session::default(), will)).unzip();
    engine
        .connect(Connect { account: None, name: name.map(Name::stored), session, will, settings })
        .unwrap()
        .id
}

fn join(engine: &mut Engine, client: ClientId, filter: &str, group: &str) {
    let (filter, group) = (Filter::stored(filter), Some(Name::stored(group)));
    engine.subscribe(client, 1, filter, group, Qos::AtLeastOnce);
}

fn content(number: u64) -> (String, Vec<u8>) {
    (format!("a/{}", number % 3), vec![number as u8; 1 + number as usize * 7 % 90])
}

fn publish(engine: &mut Engine, client: ClientId, number: u64) {
    let (topic, payload) = content(number);
    let due = match number % 9 {
        0 => Some(Due::Steady(number * 1_000)),
        4 => Some(Due::Wall(START_TIME + 100_000)),
        _ => None,
    };
    let publish = Publish {
        topic: &Topic::stored(&topic),
        options: &[],
        payload: &payload,
        retain: number.is_multiple_of(5),
        due,
        ttl: number.is_multiple_of(7).then_some(60_000),
        receipt: Some(Receipt { number, behind: 4 }),
    };
    engine.handle_publish(client, &publish);
}

fn deliveries(engine: &mut Engine, client: ClientId) -> Vec<Delivery> {
    let delivery =
        |output| if let Output::Deliver(delivery) = output { Some(delivery) } else { None };
    std::iter::from_fn(|| engine.poll_output(client)).filter_map(delivery).collect()
}
