//! Fuzzes the history with any payloads, and with files that are damaged or forged. It must start,
//! answer with JSON, merge its files, and keep a new reading. Unless a block was forged, it must give
//! only readings that it had.

use motemq::internals::history::{Format, Query, SALT, Settings, check};
use motemq::internals::store::frame;

use super::{Step, step, steps};
use crate::history_node::HistoryNode;
use crate::node::{Folder, START_TIME};

/// The step's bytes are a payload, and its `arg` picks a topic and a wait.
pub const PUBLISH: u8 = 0;
pub const FLUSH: u8 = 1;
/// For these, `arg` picks a file, and the first two bytes an offset.
pub const OVERWRITE: u8 = 2;
pub const CUT: u8 = 3;
/// Overwrites part of a block, and gives it a valid checksum.
pub const FORGE: u8 = 4;

/// Returns how many readings came back.
pub fn run(input: &[u8]) -> usize {
    let settings = Settings { interval: 0, time_field: Some("at".into()), ..Settings::default() };
    let folder = Folder::default();
    let mut node = HistoryNode::start(folder.clone(), &settings, START_TIME).unwrap();
    for step in steps(input).take(64) {
        match step.kind % 5 {
            PUBLISH => {
                node.wait(step.wait());
                node.publish(&format!("t/{}", step.arg / 64), step.bytes);
            }
            FLUSH => node.flush().unwrap(),
            _ => {}
        }
    }
    let (pending, wall) = (node.readings().unwrap(), node.now.wall);
    node.flush().unwrap();
    assert_eq!(sorted(node.readings().unwrap()), sorted(pending.clone()), "a write changed them");

    let mut files = folder.synced();
    steps(input).take(64).for_each(|step| damage(&mut files, step));
    let folder = Folder::of(files);
    check(&folder).unwrap();
    let mut node = HistoryNode::start(folder, &settings, wall).unwrap();
    let readings = node.readings().unwrap();
    let is_forged = steps(input).any(|step| step.kind % 5 == FORGE);
    assert!(is_forged || readings.iter().all(|it| pending.contains(it)), "a reading was made up");
    let query = Query { field: None, times: 0..=u64::MAX, step: Some(1_000), format: Format::Json };
    serde_json::from_str::<serde_json::Value>(&node.export(query).unwrap()).unwrap();
    node.publish("new", "7");
    node.flush().unwrap();
    assert!(node.readings().unwrap().iter().any(|it| it.0 == "new"), "a new reading is lost");
    readings.len()
}

/// The first has no damage, and each of the others has one kind.
pub fn seeds() -> Vec<Vec<u8>> {
    let payloads = [
        "21.5",
        "ON",
        "unavailable",
        r#"{"t":-3.25,"on":true,"list":[1e30,0.001,null],"at":1893456000123}"#,
        r#"{"t":18446744073709551615,"list":[1e-30,NaN],"\u00b0":{"x":"off"}}"#,
    ];
    let publishes = (0..20).map(|n| step(PUBLISH, n * 12, payloads[usize::from(n) % 5].as_bytes()));
    let whole = [publishes.collect::<Vec<_>>().concat(), step(FLUSH, 0, &[])].concat();
    let damaged = (OVERWRITE..=FORGE).flat_map(|kind| {
        let places = (0..24).map(move |n| step(kind, 0, &[n * 10, 0, 0x81, n]));
        places.map(|step| [&whole[..], &step].concat())
    });
    [whole.clone()].into_iter().chain(damaged).collect()
}

fn sorted<T: Ord>(mut all: Vec<T>) -> Vec<T> {
    all.sort();
    all
}

fn damage(files: &mut [(String, Vec<u8>)], Step { kind, arg, bytes }: Step<'_>) {
    let Some((&offset, rest)) = bytes.split_first_chunk().filter(|_| !files.is_empty()) else {
        return;
    };
    let file = &mut files[usize::from(arg) % files.len()].1;
    let at = usize::from(u16::from_le_bytes(offset)) % (file.len() + 1);
    let overwrite =
        |bytes: &mut [u8]| bytes.iter_mut().zip(rest).for_each(|(old, new)| *old = *new);
    match kind % 5 {
        OVERWRITE => overwrite(&mut file[at..]),
        CUT => file.truncate(at),
        FORGE => {
            let mut start = 0;
            while let Some(mut block) = frame::take(SALT, &file[start..]).map(Vec::from) {
                let body = start + frame::HEADER_LEN..start + frame::HEADER_LEN + block.len();
                if body.contains(&at) {
                    overwrite(&mut block[at - body.start..]);
                    let mut framed = Vec::new();
                    frame::put(SALT, &block, &mut framed);
                    file[start..body.end].copy_from_slice(&framed);
                }
                start = body.end;
            }
        }
        _ => {}
    }
}
