//! Fetching a retained value that is larger than the device's memory, such as firmware.

use core::fmt;

use motemq_wire::datagram::MAX_FRAME;
use motemq_wire::{ClientFrame, Code, Piece, capability};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Buffer, Core, Error, Event};

/// How many reads may await their answers, so that a lost datagram does not stop the flow.
const READS_AHEAD: u64 = 8;

/// How far a transfer has come. Store it after the piece that it follows, and a transfer resumes from
/// there after a reset. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Progress {
    /// The SHA-256 of the whole value.
    pub hash: [u8; 32],
    /// The value's length, or 0 before the first piece.
    pub total: u32,
    /// How many bytes have arrived.
    pub received: u32,
}

impl Progress {
    /// Whether every byte has arrived.
    pub const fn is_complete(&self) -> bool {
        self.total > 0 && self.received == self.total
    }

    /// Whether the stored value has the right hash. `read` fills its buffer from an offset, so this
    /// checks the device's flash too.
    pub fn verify<E>(
        &self,
        mut read: impl FnMut(u32, &mut [u8]) -> Result<(), E>,
    ) -> Result<bool, E> {
        let (mut hasher, mut block) = (Sha256::new(), [0; 64]);
        for offset in (0..self.received).step_by(block.len()) {
            let block = &mut block[..(self.received - offset).min(64) as usize];
            read(offset, block)?;
            hasher.update(block);
        }
        Ok(self.is_complete() && hasher.finalize()[..] == self.hash)
    }
}

/// Fetches a topic's retained value in pieces that fit [`max_frame`](super::Config::max_frame). It
/// needs [`Config::transfers`](super::Config::transfers), and goes on through reconnects.
///
/// Call [`poll`](Self::poll) before each poll of the client, and give every event to
/// [`handle`](Self::handle), until the [`progress`](Self::progress) is complete.
#[derive(Debug)]
pub struct Transfer<'a> {
    topic: &'a str,
    progress: Progress,
    /// Where the next read starts.
    asked: u32,
    /// The numbers of the reads that await their answers, oldest first, and then zeros.
    reads: [u64; READS_AHEAD as usize],
}

impl<'a> Transfer<'a> {
    /// A transfer that goes on from `progress`. To learn whether there is a newer value than one
    /// that is complete, start from the default, and compare the hash after the first piece.
    pub const fn new(topic: &'a str, progress: Progress) -> Self {
        Self { topic, progress, asked: progress.received, reads: [0; _] }
    }

    /// How far it has come.
    pub const fn progress(&self) -> Progress {
        self.progress
    }

    /// Asks for further pieces.
    pub fn poll<B: Buffer>(&mut self, core: &mut Core<B>) -> Result<(), TransferError> {
        if !core.is_connected() || self.progress.is_complete() {
            return Ok(());
        }
        if core.capabilities & capability::PIECES == 0 {
            return Err(TransferError::Unsupported);
        }
        core.check_topic(self.topic).map_err(TransferError::Invalid)?;
        let len = ((core.max_frame_in as usize).min(MAX_FRAME) - Piece::OVERHEAD) as u16;
        for read in self.reads.iter_mut().filter(|read| **read == 0) {
            // Until the first piece has told the length, one read is enough.
            if self.asked >= self.progress.total.max(1) {
                break;
            }
            let (number, topic, offset) = (core.next_number, self.topic, self.asked);
            match core.request(&ClientFrame::Read { number, topic, offset, len }) {
                Ok(_) => (*read, self.asked) = (number, offset.saturating_add(len.into())),
                Err(error) if error.is_transient() => break,
                Err(error) => return Err(TransferError::Invalid(error)),
            }
        }
        Ok(())
    }

    /// Returns the next piece, if `event` is that. Pieces come in order, but start again at offset 0
    /// if the value is replaced meanwhile. After an error, [`poll`](Self::poll) tries again.
    pub fn handle<'e>(&mut self, event: &Event<'e>) -> Result<Option<Piece<'e>>, TransferError> {
        let piece = match *event {
            Event::Piece(piece) if piece.number == self.reads[0] => piece,
            Event::Refused { number, code, .. } if number == self.reads[0] => {
                *self = Self::new(self.topic, self.progress);
                return Err(TransferError::Refused(code));
            }
            _ => return Ok(None),
        };
        self.reads = core::array::from_fn(|index| self.reads.get(index + 1).copied().unwrap_or(0));
        if piece.hash != self.progress.hash {
            let hash = piece.hash.try_into().map_err(|_| TransferError::Unsupported)?;
            let progress = Progress { hash, total: piece.total, received: 0 };
            (self.progress, self.asked, self.reads) = (progress, 0, [0; _]);
            if piece.offset > 0 {
                return Ok(None);
            }
        }
        self.progress.received = piece.offset.saturating_add(piece.payload.len() as u32);
        self.asked = self.asked.max(self.progress.received);
        Ok(Some(piece))
    }
}

/// Why a transfer cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum TransferError {
    /// This connection was not granted transfers. The config did not ask for them, or the broker is
    /// too old, or the link was restored after a deep sleep.
    Unsupported,
    /// The broker refused a read: with `not-found` if the topic has no retained value.
    Refused(Code),
    /// The core rejected a read.
    Invalid(Error),
}

impl fmt::Display for TransferError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported => f.write_str(
                "this connection has no transfers; set Config::transfers, connect anew, or upgrade \
                 the broker",
            ),
            Self::Refused(code) => write!(f, "the broker refused to read the value: {code}"),
            Self::Invalid(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for TransferError {}
