//! Sleep requests, and saving a connection across a deep sleep that loses the RAM.
//!
//! ```text
//! | checksum | format | SavedState | frames that are not finished |
//! ```
//!
//! The hello, aliases and subscribes are not saved, since firmware makes them again at every
//! start. A hash shows that they are the same.

use core::hash::Hasher;

use fnv::FnvHasher;
use motemq_wire::link::{self, Link};
use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use super::client::{self, GoodbyeStatus, Ping};
use super::connection::Connection;
use super::datagram::Phase;
use super::encryption::Cipher;
use super::outbox::{Kind, START, Slot};
use super::{Buffer, Core, DatagramLink, Error};

/// A size for the memory given to [`DatagramLink::save`]. It holds any link with its keys, and the
/// rest is for unconfirmed publishes.
pub const SLEEP_STATE_BYTES: usize = 256;

/// The version of [`SavedState`]. Change it with the layout, so that new firmware ignores old
/// state.
const FORMAT: u8 = 1;
pub(super) const CHECKSUM_LEN: usize = 4;

/// The progress of a sleep request. Queuing any new frame resets it to `Undeclared`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SleepStatus {
    Undeclared,
    Declared,
    Granted,
}

/// `C` is the link's cipher, or a reference to it.
#[derive(Serialize, Deserialize)]
struct SavedState<C> {
    format: u8,
    setup: [u8; 4],
    epoch: [u8; 8],
    next_number: u64,
    frames_len: u32,
    connection: Option<SavedConnection<C>>,
}

#[derive(Serialize, Deserialize)]
struct SavedConnection<C> {
    link: link::Saved,
    cipher: C,
    /// How many bytes of the saved frames the broker has.
    transferred_len: u32,
    max_message: u32,
    interval_ms: u32,
    window: u16,
    round: u8,
}

impl DatagramLink {
    /// Tells the broker that the device will be silent for `seconds`. Call it straight after the
    /// last publish, so that they share a datagram, and carry on until
    /// [`may_sleep`](Self::may_sleep). By then every request is answered, and waiting messages have
    /// arrived. The request stays in force across acks and reconnects, until [`wake`](Self::wake).
    pub fn sleep<B: Buffer>(&mut self, core: &mut Core<B>, seconds: u32) {
        (self.sleep_s, core.sleep_status) = (Some(seconds), SleepStatus::Undeclared);
        if core.ping == Ping::Due {
            core.ping = Ping::None;
        }
    }

    /// Whether the broker has granted the sleep, and no request has been queued since.
    pub fn may_sleep<B: Buffer>(&self, core: &Core<B>) -> bool {
        core.is_asleep()
    }

    /// Ends a sleep that kept the RAM, or cancels a sleep request. Deliveries flow again.
    pub fn wake<B: Buffer>(&mut self, core: &mut Core<B>) {
        if self.sleep_s.take().is_some() {
            core.sleep_status = SleepStatus::Undeclared;
            core.ping = Ping::Due;
        }
    }

    /// Writes what must outlast a deep sleep to the start of `memory`, returns its length, and
    /// ends this link. It works at any moment, also if the broker is away: unconfirmed publishes
    /// are kept, and if they leave no room for the link, the next wake connects anew. It fails if
    /// they do not fit by themselves, so keep readings in an [`OfflineBuffer`](super::OfflineBuffer).
    ///
    /// The state holds the link's keys. Keep one copy, in RAM that [`restore`](Self::restore) can
    /// wipe: restoring a second would reuse nonces, and give away what they encrypt.
    pub fn save<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        memory: &mut [u8],
    ) -> Result<usize, Error> {
        if core.goodbye_status != GoodbyeStatus::None {
            return Err(Error::Closed);
        }
        let is_set_up = !core.outbox.slots(core.outbox.transferred).any(is_setup_frame);
        let mut connection = match &self.phase {
            Phase::Established(connection) if core.is_connected() && is_set_up => Some(connection),
            _ => None,
        };
        let len = loop {
            match write(core, connection, memory) {
                Err(_) if connection.is_some() => connection = None,
                written => break written,
            }
        }?;
        self.phase = Phase::Closed;
        core.close();
        Ok(len)
    }

    /// Restores the state that [`save`](Self::save) wrote to `memory`, and zeroes `memory`. Call it
    /// on a link that was just opened, whose core has the same config, aliases and subscriptions as
    /// the saved one, made in the same order, and no other request. The config's epoch may differ.
    ///
    /// After an error the link connects as if nothing had been saved.
    pub fn restore<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        memory: &mut [u8],
    ) -> Result<(), Error> {
        let restored = self.read(core, now, memory);
        memory.zeroize();
        restored
    }

    fn read<B: Buffer>(
        &mut self,
        core: &mut Core<B>,
        now: u64,
        memory: &[u8],
    ) -> Result<(), Error> {
        let (state, frames) = check(memory).ok_or(Error::NothingSaved)?;
        if core.is_open() || !core.is_flushed() || state.setup != hash_setup(core) {
            return Err(Error::SetupChanged);
        }
        let setup_len = core.outbox.bytes().len();
        core.outbox.push_saved(frames)?;
        core.outbox.overwrite(epoch_at(core), state.epoch);
        core.next_number = state.next_number;
        let Some(saved) = state.connection else { return Ok(()) };
        core.open(now);
        core.phase = client::Phase::Connected;
        core.outbox.transferred = setup_len + saved.transferred_len as usize;
        core.outbox.cursor = core.outbox.transferred;
        (core.max_message, core.window.advertised) = (saved.max_message, saved.window);
        (core.keep_alive.interval_ms, core.round) = (saved.interval_ms, saved.round);
        core.keep_alive.handle_received(now);
        // A device that only listens must still tell the broker that it is awake.
        core.ping = Ping::Due;
        self.phase = Phase::Established(Connection::new(Link::restore(&saved.link), saved.cipher));
        Ok(())
    }
}

fn write<B: Buffer>(
    core: &Core<B>,
    connection: Option<&Connection>,
    memory: &mut [u8],
) -> Result<usize, Error> {
    let kept = || {
        core.outbox.slots(START).filter(|slot| match slot.kind {
            Kind::Publish | Kind::Request | Kind::Qos0 => true,
            Kind::Control | Kind::Ping => connection.is_some(),
            _ => false,
        })
    };
    let len_before = |end| kept().filter(|slot| slot.at < end).map(Slot::len).sum::<usize>();
    let frames_len = len_before(usize::MAX);
    let state = SavedState {
        format: FORMAT,
        setup: hash_setup(core),
        epoch: epoch(core),
        next_number: core.next_number,
        frames_len: frames_len as u32,
        connection: connection.map(|connection| SavedConnection {
            link: connection.link.save(),
            cipher: &connection.cipher,
            transferred_len: len_before(core.outbox.transferred) as u32,
            max_message: core.max_message,
            interval_ms: core.keep_alive.interval_ms,
            window: core.window.advertised,
            round: core.round,
        }),
    };
    // The size is checked before writing, so that a failed save leaves no keys in `memory`.
    let state_len = postcard::experimental::serialized_size(&state).unwrap_or(0);
    let needed = CHECKSUM_LEN + state_len + frames_len;
    let too_small = Error::BufferTooSmall { needed };
    let room = memory.get_mut(..needed).and_then(<[u8]>::split_first_chunk_mut);
    let (checksum, body) = room.ok_or(too_small)?;
    let mut at = postcard::to_slice(&state, body).map_err(|_| too_small)?.len();
    for slot in kept() {
        body[at..][..slot.len()].copy_from_slice(&core.outbox.bytes()[slot.at..slot.end]);
        at += slot.len();
    }
    *checksum = hash([&*body]);
    Ok(needed)
}

/// The state and its frames, unless `memory` holds something else.
fn check(memory: &[u8]) -> Option<(SavedState<Cipher>, &[u8])> {
    let (checksum, body) = memory.split_first_chunk()?;
    let (state, rest) = postcard::take_from_bytes::<SavedState<Cipher>>(body).ok()?;
    let (frames, unused) = rest.split_at_checked(state.frames_len as usize)?;
    let is_whole = *checksum == hash([body.get(..body.len() - unused.len())?]);
    (is_whole && state.format == FORMAT).then_some((state, frames))
}

/// Whether firmware makes this frame again at every start.
fn is_setup_frame(slot: Slot) -> bool {
    matches!(slot.kind, Kind::Setup | Kind::Subscribe)
}

/// Hashes the hello without its epoch, the aliases and the subscribes.
fn hash_setup<B: Buffer>(core: &Core<B>) -> [u8; 4] {
    let (bytes, epoch_at) = (core.outbox.bytes(), epoch_at(core));
    let parts = core.outbox.slots(START).filter(|&slot| is_setup_frame(slot)).map(|slot| {
        let from = if slot.at == START { epoch_at + 8 } else { slot.at };
        bytes.get(from..slot.end).unwrap_or_default()
    });
    hash(bytes.get(..epoch_at).into_iter().chain(parts))
}

pub(super) fn epoch<B: Buffer>(core: &Core<B>) -> [u8; 8] {
    let epoch = core.outbox.bytes().get(epoch_at(core)..).and_then(<[u8]>::first_chunk);
    epoch.copied().unwrap_or_default()
}

/// The offset of the hello's epoch. It follows the type byte and the capabilities varint.
fn epoch_at<B: Buffer>(core: &Core<B>) -> usize {
    let at = core.outbox.slot(START).map_or(0, |hello| hello.body + 1);
    at + 1 + core.outbox.bytes().iter().skip(at).take_while(|&&byte| byte >= 0x80).count()
}

pub(super) fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; CHECKSUM_LEN] {
    let mut hasher = FnvHasher::default();
    parts.into_iter().for_each(|part| hasher.write(part));
    let hash = hasher.finish();
    ((hash ^ (hash >> 32)) as u32).to_le_bytes()
}
