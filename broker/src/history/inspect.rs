//! Checks and copies a history's folder, while a broker may be using it.

use std::io;

use super::Map;
use super::alerts::ALERTS_FILE;
use super::chunk::Decoder;
use super::scan::{Piece, Scan};
use super::store::{SERIES, list, load};
use crate::store::disk::{Disk, File};

/// How often a copy starts again because the broker merged or removed a file meanwhile.
const ATTEMPTS: usize = 100;

/// What the files hold.
#[derive(Debug, Default)]
pub struct Contents {
    pub series: usize,
    pub readings: u64,
    pub bytes: u64,
    /// A line for each damaged place.
    pub damage: Vec<String>,
}

/// Reads every reading.
pub fn check(disk: &impl Disk) -> io::Result<Contents> {
    let (names, mut contents) = (list(disk)?.0, Contents::default());
    let (mut series, mut damage) = (Map::default(), Vec::new());
    let (mut piece, mut decoder) = (Piece::default(), Decoder::default());
    for name in names {
        contents.bytes += disk.open(&name.to_string()).and_then(|file| file.size()).unwrap_or(0);
        Scan::new(disk, [name].into_iter(), &mut damage).visit_all(&mut |entry| {
            piece.fields.clear();
            piece.readings.clear();
            piece.add(entry, None, 0..=u64::MAX, 0, &mut decoder)?;
            contents.readings += piece.readings.len() as u64;
            let topic = str::from_utf8(entry.topic).ok()?;
            entry.fields().for_each(|field| _ = series.insert(format!("{topic}\0{field}"), ()));
            Some(())
        })?;
    }
    contents.series = series.len();
    contents.damage.extend(damage.iter().map(ToString::to_string));
    for name in [SERIES, ALERTS_FILE] {
        match load(disk, name) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                contents.damage.push(error.to_string())
            }
            loaded => drop(loaded?),
        }
    }
    Ok(contents)
}

/// Copies the files, and returns their size. No file ever changes, so each one that is still there
/// is whole. A reading that leaves a file is in a newer one by then.
pub fn copy<D: Disk>(from: &D, to: &D) -> io::Result<u64> {
    let (mut copied, mut bytes) = (Vec::new(), 0);
    for _ in 0..ATTEMPTS {
        // The list of series goes first, since it may be older than the readings but not newer.
        let mut names = vec![SERIES.to_owned(), ALERTS_FILE.to_owned()];
        names.extend(list(from)?.0.iter().map(ToString::to_string));
        let mut is_whole = true;
        for name in names {
            if copied.contains(&name) {
                continue;
            }
            match from.open(&name) {
                Ok(file) => bytes += copy_file(&file, &to.create(&name)?)?,
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                Err(_) => is_whole &= [SERIES, ALERTS_FILE].contains(&&*name),
            }
            copied.push(name);
        }
        if is_whole {
            return to.sync().map(|()| bytes);
        }
    }
    Err(io::Error::other("the history's files never stopped changing; try again under less load"))
}

fn copy_file(from: &impl File, to: &impl File) -> io::Result<u64> {
    let (len, mut buffer) = (from.size()?, vec![0; 64 * 1024]);
    for offset in (0..len).step_by(buffer.len()) {
        buffer.truncate((len - offset).min(buffer.len() as u64) as usize);
        from.read(offset, &mut buffer)?;
        to.write(offset, &buffer)?;
    }
    to.sync().map(|()| len)
}
