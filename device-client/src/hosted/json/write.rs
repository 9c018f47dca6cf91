//! Walks a payload by its shape, and writes what serde_json would have written for the value.

use std::cell::Cell;
use std::io::Write;

use motemq_wire::schema as tag;
use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};

use super::shape::{Node, Shape};

/// Writes the value at the start of `payload`, and returns the bytes after it.
pub fn write<'a>(
    shape: &Shape<'_>,
    payload: &'a [u8],
    out: &mut dyn Write,
) -> serde_json::Result<&'a [u8]> {
    let unread = Cell::new(payload);
    serde_json::to_writer(out, &Value { shape, node: shape.root(), unread: &unread })?;
    Ok(unread.get())
}

/// The next value in the payload. Serializing it uses its bytes up.
#[derive(Clone, Copy)]
struct Value<'r, 's, 'a> {
    shape: &'r Shape<'s>,
    node: &'r Node<'s>,
    unread: &'r Cell<&'a [u8]>,
}

impl Serialize for Value<'_, '_, '_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let members = self.shape.members(self.node);
        let of = |node| Self { node, ..*self };
        match (self.node.tag, members) {
            (tag::UNIT, _) => out.serialize_unit(),
            (tag::BOOL, _) => out.serialize_bool(self.take()?),
            (tag::U8, _) => out.serialize_u64(self.take::<u8, _>()?.into()),
            (tag::I8, _) => out.serialize_i64(self.take::<i8, _>()?.into()),
            (tag::U16, _) => out.serialize_u64(self.take::<u16, _>()?.into()),
            (tag::I16, _) => out.serialize_i64(self.take::<i16, _>()?.into()),
            (tag::U32, _) => out.serialize_u64(self.take::<u32, _>()?.into()),
            (tag::I32, _) => out.serialize_i64(self.take::<i32, _>()?.into()),
            (tag::U64, _) => out.serialize_u64(self.take()?),
            (tag::I64, _) => out.serialize_i64(self.take()?),
            (tag::U128, _) => out.serialize_u128(self.take()?),
            (tag::I128, _) => out.serialize_i128(self.take()?),
            (tag::F32, _) => out.serialize_f32(self.take()?),
            (tag::F64, _) => out.serialize_f64(self.take()?),
            (tag::TEXT, _) => out.serialize_str(self.take()?),
            (tag::OPTION, [inner]) => match self.take()? {
                true => of(inner).serialize(out),
                false => out.serialize_none(),
            },
            (tag::LIST, [item]) => out.collect_seq((0..self.take::<u32, _>()?).map(|_| of(item))),
            (tag::ARRAY, [item]) => out.collect_seq((0..self.node.repeats).map(|_| of(item))),
            (tag::TUPLE, _) => out.collect_seq(members.iter().map(of)),
            (tag::MAP, [key, value]) => {
                let pairs = (0..self.take::<u32, _>()?).map(|_| (of(key), of(value)));
                if key.is_key { out.collect_map(pairs) } else { out.collect_seq(pairs) }
            }
            (tag::STRUCT, _) => {
                out.collect_map(members.iter().map(|field| (field.name, of(field))))
            }
            (tag::ENUM, _) => match members.get(self.take::<u32, _>()? as usize) {
                Some(variant) if variant.tag == tag::UNIT => out.serialize_str(variant.name),
                Some(variant) => out.collect_map([(variant.name, of(variant))]),
                None => Err(mismatch()),
            },
            _ => Err(mismatch()),
        }
    }
}

impl<'a> Value<'_, '_, 'a> {
    fn take<T: Deserialize<'a>, E: Error>(&self) -> Result<T, E> {
        let (value, rest) = postcard::take_from_bytes(self.unread.get()).map_err(|_| mismatch())?;
        self.unread.set(rest);
        Ok(value)
    }
}

fn mismatch<E: Error>() -> E {
    E::custom("misfit")
}
