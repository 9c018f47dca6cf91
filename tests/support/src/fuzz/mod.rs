//! The code and the seed inputs of each fuzz target. An input is a script of [`Step`]s, and any
//! bytes parse as one.

mod client;
pub mod frames;
pub mod handshake;
#[cfg(feature = "history")]
pub mod history;
pub mod recovery;
mod seeds;
mod transports;
pub mod typed;

/// One action of a script. It is encoded as `kind`, `arg`, the length of `bytes`, and `bytes`.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub kind: u8,
    pub arg: u8,
    pub bytes: &'a [u8],
}

/// Waits in milliseconds, chosen to fall on both sides of the timeouts and retry delays.
const WAITS: [u64; 8] = [1, 6, 300, 1_100, 5_001, 11_000, 100_000, 7_300_000];

pub fn step(kind: u8, arg: u8, bytes: &[u8]) -> Vec<u8> {
    [&[kind, arg, bytes.len().try_into().expect("a step holds 255 bytes")], bytes].concat()
}

fn steps(mut input: &[u8]) -> impl Iterator<Item = Step<'_>> {
    std::iter::from_fn(move || {
        let (&[kind, arg, len], rest) = input.split_first_chunk()?;
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(len.into()));
        Some(Step { kind, arg, bytes })
    })
}

impl Step<'_> {
    fn wait(self) -> u64 {
        WAITS[usize::from(self.arg) % WAITS.len()]
    }
}

/// A length prefix, then `body`, then `padding` filler bytes.
fn framed(body: &[u8], padding: usize) -> Vec<u8> {
    let len = body.len() + padding;
    let prefix = if len < 128 { vec![len as u8] } else { vec![len as u8 | 128, (len >> 7) as u8] };
    [&prefix, body, &vec![b'x'; padding]].concat()
}
