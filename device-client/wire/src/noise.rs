//! Encryption for UDP links: `Noise_NNpsk0_25519_ChaChaPoly_SHA256`, keyed from an account.
//!
//! The client's [`Handshake`] makes an offer, the broker's accepts it, and each is left with
//! [`Keys`]. The cryptography is all in other crates: this file only joins them.

use core::fmt;

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use noise_protocol::patterns::HandshakePattern;
use noise_protocol::{Cipher, DH, HandshakeState, Hash};
use serde::{Deserialize, Serialize};
use sha2::Digest;
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::datagram::{TAG_LEN, Token, VERSION};

/// Either side's part of a handshake: a public key and a tag.
pub type Message = [u8; MESSAGE_LEN];

/// The length of a [`Message`].
pub const MESSAGE_LEN: usize = 32 + TAG_LEN;

/// The inputs of one link's handshake, on either side.
pub struct Handshake {
    psk: [u8; 32],
    link: Token,
}

impl Handshake {
    /// A handshake for an account. Its messages are good for no other `link`.
    pub fn new(key: &[u8], secret: &[u8], link: Token) -> Self {
        let mut psk = Sha256::default();
        for part in [b"motemq-psk\0", key, b"\0", secret] {
            psk.input(part);
        }
        Self { psk: psk.result(), link }
    }

    /// The client's message. The same `ours` gives the same one again.
    pub fn offer(&self, ours: &Ephemeral) -> Option<Message> {
        write(&mut self.start(true, Some(ours)))
    }

    /// Whether the maker of `offer` knows the secret. This costs only a few hashes.
    pub fn is_genuine(&self, offer: &Message) -> bool {
        read(&mut self.start(false, None), offer).is_some()
    }

    /// The broker's answer to a genuine `offer`, and its keys.
    pub fn accept(&self, offer: &Message, ours: &Ephemeral) -> Option<(Message, Keys)> {
        let mut state = self.start(false, Some(ours));
        read(&mut state, offer)?;
        let answer = write(&mut state)?;
        let (receive, send) = split(&state);
        Some((answer, Keys { send, receive }))
    }

    /// The client's keys, if `answer` is the broker's to the offer made with `ours`.
    pub fn finish(&self, ours: &Ephemeral, answer: &Message) -> Option<Keys> {
        // The state is rebuilt by repeating the offer, since it is too large for a device to keep.
        let mut state = self.start(true, Some(ours));
        write(&mut state)?;
        read(&mut state, answer)?;
        let (send, receive) = split(&state);
        Some(Keys { send, receive })
    }

    fn start(&self, is_client: bool, ours: Option<&Ephemeral>) -> State {
        let mut prologue = [VERSION; 9];
        prologue[1..].copy_from_slice(&self.link);
        let ours = ours.map(|ours| ours.0);
        let mut state = State::new(pattern(), is_client, prologue, None, ours, None, None);
        state.push_psk(&self.psk);
        state
    }
}

type State = HandshakeState<X25519, ChaChaPoly, Sha256>;

/// The same as `patterns::noise_nn_psk0`, which takes more flash to derive it from `NN`.
fn pattern() -> HandshakePattern {
    use noise_protocol::patterns::Token::{E, EE, PSK};
    HandshakePattern::new(&[], &[], &[&[PSK, E], &[E, EE]], "NNpsk0")
}

// `State` panics at a message of the wrong length, which the type `Message` rules out.
fn read(state: &mut State, message: &Message) -> Option<()> {
    state.read_message(message, &mut []).ok()
}

fn write(state: &mut State) -> Option<Message> {
    let mut message = [0; MESSAGE_LEN];
    state.write_message(&[], &mut message).ok().map(|()| message)
}

/// The client's sending key, then the broker's.
fn split(state: &State) -> ([u8; 32], [u8; 32]) {
    let (first, second) = state.get_ciphers();
    (first.extract().0, second.extract().0)
}

/// A key pair for one handshake: the private key, then the public one.
pub struct Ephemeral([u8; 64]);

impl Ephemeral {
    /// The pair whose private key is `random`, which must be secret and never used again.
    pub fn new(random: [u8; 32]) -> Self {
        let mut pair = [0; 64];
        pair[..32].copy_from_slice(&random);
        pair[32..].copy_from_slice(&x25519(random, X25519_BASEPOINT_BYTES));
        Self(pair)
    }

    /// Derives a key pair from a secret `seed`, and advances the seed so that no pair repeats.
    pub fn draw(seed: &mut [u8; 24]) -> Self {
        let (next, random) = Sha256::hkdf(seed, &[]);
        seed.copy_from_slice(&next[..24]);
        Self::new(random)
    }
}

/// One side's keys for a link.
#[derive(Serialize, Deserialize)]
pub struct Keys {
    send: [u8; 32],
    receive: [u8; 32],
}

impl Keys {
    /// Encrypts `frames` in place, and returns the tag that goes after them. It covers the `header`
    /// too. No two calls may have the same `packet`.
    pub fn seal(&self, packet: u64, header: &[u8], frames: &mut [u8]) -> [u8; TAG_LEN] {
        seal(&self.send, packet, header, frames)
    }

    /// Decrypts what follows a `header` in place, and returns the frames if all is genuine.
    pub fn open<'a>(&self, packet: u64, header: &[u8], sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (frames, tag) = sealed.split_last_chunk_mut()?;
        open(&self.receive, packet, header, frames, tag).ok().map(|()| &*frames)
    }
}

macro_rules! redacted_debug {
    ($($secret:ident),+) => {$(
        impl fmt::Debug for $secret {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($secret)).finish_non_exhaustive()
            }
        }
    )+};
}

redacted_debug!(Handshake, Ephemeral, Keys);

fn seal(key: &[u8; 32], counter: u64, context: &[u8], text: &mut [u8]) -> [u8; TAG_LEN] {
    let cipher = ChaCha20Poly1305::new(key.into());
    let tag = cipher.encrypt_inout_detached(&nonce(counter).into(), context, text.into());
    // It fails only from 256 GiB up.
    tag.unwrap_or_default().into()
}

fn open(
    key: &[u8; 32],
    counter: u64,
    context: &[u8],
    text: &mut [u8],
    tag: &[u8; TAG_LEN],
) -> Result<(), ()> {
    let cipher = ChaCha20Poly1305::new(key.into());
    cipher
        .decrypt_inout_detached(&nonce(counter).into(), context, text.into(), tag.into())
        .map_err(drop)
}

/// Section 12.3 of the Noise specification.
fn nonce(counter: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_le_bytes());
    nonce
}

enum ChaChaPoly {}

impl Cipher for ChaChaPoly {
    type Key = [u8; 32];

    fn name() -> &'static str {
        "ChaChaPoly"
    }

    fn encrypt(key: &Self::Key, counter: u64, context: &[u8], text: &[u8], out: &mut [u8]) {
        out[..text.len()].copy_from_slice(text);
        Self::encrypt_in_place(key, counter, context, out, text.len());
    }

    fn encrypt_in_place(
        key: &Self::Key,
        counter: u64,
        context: &[u8],
        bytes: &mut [u8],
        len: usize,
    ) -> usize {
        let (text, rest) = bytes.split_at_mut(len);
        rest[..TAG_LEN].copy_from_slice(&seal(key, counter, context, text));
        len + TAG_LEN
    }

    fn decrypt(
        key: &Self::Key,
        counter: u64,
        context: &[u8],
        sealed: &[u8],
        out: &mut [u8],
    ) -> Result<(), ()> {
        let (text, tag) = sealed.split_last_chunk().ok_or(())?;
        out.copy_from_slice(text);
        open(key, counter, context, out, tag)
    }

    fn decrypt_in_place(
        key: &Self::Key,
        counter: u64,
        context: &[u8],
        bytes: &mut [u8],
        len: usize,
    ) -> Result<usize, ()> {
        let (text, tag) = bytes[..len].split_last_chunk_mut().ok_or(())?;
        open(key, counter, context, text, tag).map(|()| text.len())
    }
}

enum X25519 {}

impl DH for X25519 {
    /// Both keys of an [`Ephemeral`], since a small processor takes long to compute the public one.
    type Key = [u8; 64];
    type Pubkey = [u8; 32];
    type Output = [u8; 32];

    fn name() -> &'static str {
        "25519"
    }

    fn genkey() -> Self::Key {
        unreachable!("whoever writes a message is given a key pair")
    }

    fn pubkey(pair: &Self::Key) -> Self::Pubkey {
        core::array::from_fn(|index| pair[32 + index])
    }

    fn dh(pair: &Self::Key, theirs: &Self::Pubkey) -> Result<Self::Output, ()> {
        Ok(x25519(core::array::from_fn(|index| pair[index]), *theirs))
    }
}

#[derive(Default)]
struct Sha256(sha2::Sha256);

impl Hash for Sha256 {
    type Block = [u8; 64];
    type Output = [u8; 32];

    fn name() -> &'static str {
        "SHA256"
    }

    fn input(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn result(&mut self) -> Self::Output {
        self.0.finalize_reset().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_is_nn_psk0() {
        let (ours, theirs) = (pattern(), noise_protocol::patterns::noise_nn_psk0());
        let [client, broker] = [1, 2].map(|byte| Some(Ephemeral::new([byte; 32]).0));
        let mut client = State::new(ours, true, [], None, client, None, None);
        let mut broker = State::new(theirs, false, [], None, broker, None, None);
        client.push_psk(&[3; 32]);
        broker.push_psk(&[3; 32]);
        read(&mut broker, &write(&mut client).unwrap()).unwrap();
        read(&mut client, &write(&mut broker).unwrap()).unwrap();
        assert!(client.completed() && broker.completed());
        assert_eq!(split(&client), split(&broker));
    }
}
