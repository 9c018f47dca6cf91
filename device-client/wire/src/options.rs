//! A frame's optional fields. Each is a tag byte, a varint length and a value.
//!
//! Tags below [`FIRST_CARRIED`] are for the other end of the connection, which skips those that it
//! doesn't know. The rest belong to the message, and reach its subscribers unchanged.

use serde::{Deserialize, Serialize};

use crate::codec::{Error, serialize_bytes, size};
use crate::fields::{Reader, Writer};

/// Publish: route the message after this many milliseconds. A varint.
pub const DELAY: u8 = 1;
/// Publish: route the message at this time, in milliseconds since 1970. A varint.
pub const AT: u8 = 2;
/// Publish: discard the message this many milliseconds after it is due. A varint.
pub const TTL: u8 = 3;
/// Deliver: when the broker received the message, in milliseconds since 1970. A varint.
pub const RECEIVED_AT: u8 = 4;
/// Hello: keep the session for this many milliseconds offline; 0 ends it on leaving. A varint.
pub const SESSION_EXPIRY: u8 = 5;
/// Hello: hold the will for this many milliseconds, in case the client reconnects. A varint.
pub const WILL_DELAY: u8 = 6;
/// Hello: the key of the client's account, in UTF-8.
pub const ACCESS_KEY: u8 = 7;
/// Hello: that account's secret, in UTF-8. Only on a stream.
pub const SECRET: u8 = 8;
/// Publish: refuse the message unless the publish with the number before its own was accepted. The
/// value is empty.
pub const AFTER_PREVIOUS: u8 = 9;

/// The lowest tag that travels with a message.
pub const FIRST_CARRIED: u8 = 32;
/// The payload's media type, in UTF-8.
pub const CONTENT_TYPE: u8 = 32;
/// A name with its varint length, then a value, both in UTF-8. It may repeat.
pub const HEADER: u8 = 33;
/// Where to publish the answer to this message, in UTF-8.
pub const RESPONSE_TOPIC: u8 = 34;
/// Any bytes, which an answer repeats so that it can be matched to its request.
pub const CORRELATION: u8 = 35;
/// One byte: 1 if the payload is UTF-8, and 0 if that is left unsaid.
pub const PAYLOAD_FORMAT: u8 = 36;
/// How the payload is laid out, as in [`schema`](crate::schema).
pub const SCHEMA: u8 = 37;
/// When the reading in the payload was taken, in milliseconds since 1970. A varint.
pub const TAKEN_AT: u8 = 38;

/// The publisher's own name for the message, which need not be unique. FolkMQ's `tid`.
pub const KEY: u8 = 48;
/// A category for the message, in UTF-8. FolkMQ's tag.
pub const LABEL: u8 = 49;
/// Who the publisher says it is, in UTF-8.
pub const SENDER: u8 = 50;

/// Where a message that crossed an uplink was published: an [`Origin`](crate::Origin). Only a
/// broker sets it.
pub const ORIGIN: u8 = 56;
/// What one broker tells another about a message. Only on a [link](crate::capability::LINK).
pub const STAMP: u8 = 57;

/// The encoded options of one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Options<'a>(#[serde(serialize_with = "serialize_bytes")] pub &'a [u8]);

impl<'a> Options<'a> {
    /// No options.
    pub const NONE: Self = Self(&[]);

    /// Iterates over the options. A malformed one yields an error, and ends the iteration.
    pub fn iter(self) -> impl Iterator<Item = Result<Entry<'a>, Error>> {
        let mut bytes = self.0;
        core::iter::from_fn(move || {
            if bytes.is_empty() {
                return None;
            }
            let mut from = Reader::new(bytes);
            let entry = Entry { tag: from.byte(), value: from.bytes() };
            bytes = from.check(from.rest()).unwrap_or_default();
            Some(from.check(entry).ok_or(Error::Malformed))
        })
    }

    /// The first option with this tag.
    pub fn get(self, tag: u8) -> Option<Entry<'a>> {
        self.iter().flatten().find(|entry| entry.tag == tag)
    }

    /// Where to publish the answer, if there is a [`RESPONSE_TOPIC`].
    pub fn response_topic(self) -> Option<&'a str> {
        self.get(RESPONSE_TOPIC)?.text().ok()
    }

    /// When the reading was taken, in milliseconds since 1970, if there is a [`TAKEN_AT`].
    pub fn taken_at(self) -> Option<u64> {
        self.get(TAKEN_AT)?.number().ok()
    }
}

/// One option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry<'a> {
    /// What it means.
    pub tag: u8,
    /// Its value, as sent.
    #[serde(serialize_with = "serialize_bytes")]
    pub value: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The value as a varint.
    pub fn number(self) -> Result<u64, Error> {
        let mut from = Reader::new(self.value);
        let number = from.u64();
        from.check(number).ok_or(Error::Malformed)
    }

    /// The value as text.
    pub fn text(self) -> Result<&'a str, Error> {
        str::from_utf8(self.value).map_err(|_| Error::Malformed)
    }

    /// The name and value of a [`HEADER`].
    pub fn header(self) -> Result<(&'a str, &'a str), Error> {
        let mut from = Reader::new(self.value);
        let name = from.text();
        let value = Self { value: from.rest(), ..self }.text()?;
        from.check((name, value)).ok_or(Error::Malformed)
    }
}

/// Appends options to a buffer: a `Vec<u8>`, or an [`OptionsBuf`] where there is no allocator.
pub trait PutOption: for<'b> Extend<&'b u8> {
    /// Appends an option with any value.
    fn put_option(&mut self, tag: u8, value: &[u8]) {
        put_varint(self, Some(tag), value.len() as u64);
        self.extend(value);
    }

    /// Appends an option whose value is a varint.
    fn put_number(&mut self, tag: u8, number: u64) {
        put_varint(self, Some(tag), Writer::new(&mut []).number(number).len as u64);
        put_varint(self, None, number);
    }

    /// Appends [`TAKEN_AT`], so that a reading that is sent late keeps its time.
    ///
    /// ```
    /// use motemq_wire::options::{OptionsBuf, PutOption};
    ///
    /// let mut buffer = OptionsBuf::<8>::default();
    /// buffer.put_taken_at(1_700_000_000_000);
    /// assert_eq!(buffer.options()?.taken_at(), Some(1_700_000_000_000));
    /// # Ok::<(), motemq_wire::Error>(())
    /// ```
    fn put_taken_at(&mut self, unix_ms: u64) {
        self.put_number(TAKEN_AT, unix_ms);
    }

    /// Appends a [`HEADER`].
    fn put_header(&mut self, name: &str, value: &str) {
        put_varint(self, Some(HEADER), (size(name) + value.len()) as u64);
        put_varint(self, None, name.len() as u64);
        self.extend(name.as_bytes());
        self.extend(value.as_bytes());
    }
}

impl<T: for<'b> Extend<&'b u8>> PutOption for T {}

fn put_varint<T: PutOption + ?Sized>(out: &mut T, tag: Option<u8>, number: u64) {
    out.extend(&tag);
    // Ten bytes hold any 64-bit varint.
    let mut varint = [0; 10];
    let len = Writer::new(&mut varint).number(number).len;
    out.extend(&varint[..len]);
}

/// Room for `N` bytes of options, on the stack.
#[derive(Clone, Debug, Default)]
pub struct OptionsBuf<const N: usize> {
    bytes: heapless::Vec<u8, N>,
    needed: usize,
}

impl<const N: usize> OptionsBuf<N> {
    /// The options written so far, or an error with the size required if they did not fit.
    pub fn options(&self) -> Result<Options<'_>, Error> {
        if self.needed > N {
            return Err(Error::BufferTooSmall { needed: self.needed });
        }
        Ok(Options(&self.bytes))
    }
}

impl<'b, const N: usize> Extend<&'b u8> for OptionsBuf<N> {
    fn extend<I: IntoIterator<Item = &'b u8>>(&mut self, bytes: I) {
        for &byte in bytes {
            self.needed += 1;
            // An overflow shows in `needed`, and `options` reports it.
            let _ = self.bytes.push(byte);
        }
    }
}
