//! Typed telemetry: a struct travels as a few bytes of postcard, and its field names only once.
//!
//! The broker gives browsers and MQTT subscribers JSON. Rust subscribers [`decode`] the struct.
//!
//! ```
//! use motemq_client::sans_io::{Config, Core};
//! use motemq_client::typed::Topic;
//!
//! #[derive(serde::Serialize, postcard_schema::Schema)]
//! struct Reading {
//!     celsius: f32,
//!     battery_mv: u16,
//! }
//!
//! let mut core = Core::new([0; 256], &Config::new(0x5EED, 128))?;
//! let mut scratch = [0; 32];
//! let attic = Topic::<Reading>::announce(&mut core, "sensors/attic", &mut scratch)?;
//! let reading = Reading { celsius: 21.3, battery_mv: 2950 };
//! core.publish(&attic.publication(&reading, &mut scratch)?)?;
//! # Ok::<(), motemq_client::sans_io::Error>(())
//! ```

mod describe;

use core::fmt;
use core::marker::PhantomData;

use motemq_wire::options::{Options, SCHEMA};
use motemq_wire::{Deliver, Qos, schema};
pub use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use crate::sans_io::{Alias, Buffer, Core, Error, Publication};
pub(crate) use describe::describe;

/// A topic whose messages are all a `T`, on the [`Core`] that it was announced to.
pub struct Topic<T: ?Sized> {
    alias: Alias,
    values: PhantomData<fn(&T)>,
}

impl<T: Serialize + Schema + ?Sized> Topic<T> {
    /// Binds an alias to `topic` and to `T`'s schema, which is put together in `scratch`. Call it
    /// once: the core repeats it on every connection.
    pub fn announce<B: Buffer>(
        core: &mut Core<B>,
        topic: &str,
        scratch: &mut [u8],
    ) -> Result<Self, Error> {
        let schema = put_schema::<T>(scratch, 0)?;
        Ok(Self { alias: core.alias_with_schema(topic, schema)?, values: PhantomData })
    }

    /// A message that holds `value`, which is encoded in `scratch`.
    pub fn publication<'a>(
        self,
        value: &T,
        scratch: &'a mut [u8],
    ) -> Result<Publication<'a>, Error> {
        match postcard::to_slice(value, scratch) {
            Ok(payload) => Ok(Publication::aliased(self.alias, payload)),
            Err(_) => {
                let size = postcard::ser_flavors::Size::default();
                Err(postcard::serialize_with_flavor(value, size)
                    .map_or(Error::Unserializable, |needed| Error::BufferTooSmall { needed }))
            }
        }
    }
}

impl<T: ?Sized> Clone for Topic<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Topic<T> {}

impl<T: ?Sized> fmt::Debug for Topic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.alias).finish()
    }
}

/// As [`Core::subscribe`], for commands that are all a `T`. The broker turns JSON into a `T` for this
/// client, so [`decode`] takes what a browser or an MQTT client has sent. `scratch` must hold the
/// schema and three bytes more.
pub fn subscribe<T: Schema + ?Sized, B: Buffer>(
    core: &mut Core<B>,
    filter: &str,
    group: Option<&str>,
    qos: Qos,
    scratch: &mut [u8],
) -> Result<u64, Error> {
    let option = put_schema::<T>(scratch, 3)?;
    let len = option.len() - 3;
    if len > schema::MAX_LEN {
        return Err(Error::SchemaTooLong);
    }
    option[..3].copy_from_slice(&[SCHEMA, len as u8 | 0x80, (len >> 7) as u8]);
    core.subscribe_with(filter, group, qos, Options(option))
}

/// Writes `T`'s schema from `start` on, and returns `scratch` up to its end.
fn put_schema<T: Schema + ?Sized>(scratch: &mut [u8], start: usize) -> Result<&mut [u8], Error> {
    let mut needed = start;
    describe(T::SCHEMA, &mut |byte| {
        if let Some(target) = scratch.get_mut(needed) {
            *target = byte;
        }
        needed += 1;
    });
    scratch.get_mut(..needed).ok_or(Error::BufferTooSmall { needed })
}

/// The value in a typed message, if its publisher's type has the same members as `T`.
pub fn decode<'a, T: Deserialize<'a> + Schema>(message: &Deliver<'a>) -> Result<T, DecodeError> {
    decode_parts(message.options, message.payload)
}

/// Compares the schemas, and then decodes. Postcard encodes no names or types, so most wrong types
/// would decode without an error.
pub(crate) fn decode_parts<'a, T: Deserialize<'a> + Schema>(
    options: Options<'_>,
    payload: &'a [u8],
) -> Result<T, DecodeError> {
    let mut theirs = options.get(SCHEMA).ok_or(DecodeError::Untyped)?.value.iter();
    let mut same = true;
    describe(T::SCHEMA, &mut |byte| same &= theirs.next() == Some(&byte));
    if !same || theirs.next().is_some() {
        return Err(DecodeError::OtherType);
    }
    match postcard::take_from_bytes(payload) {
        Ok((value, [])) => Ok(value),
        _ => Err(DecodeError::Misfit),
    }
}

/// Why a message holds no value of the type asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum DecodeError {
    /// It has no schema.
    Untyped,
    /// Its schema differs in a member's name, type or position.
    OtherType,
    /// Its payload does not fit its schema, or the type's capacity.
    Misfit,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Untyped => "the message has no schema; read its payload as bytes",
            Self::OtherType => {
                "the message holds another type; use its publisher's, or decode it by name"
            }
            Self::Misfit => "the payload does not fit its schema; check its publisher",
        })
    }
}

impl core::error::Error for DecodeError {}
