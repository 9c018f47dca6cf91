//! Writes JSON as postcard, by a schema. It reads JSON as serde_json would for the schema's type.

use motemq_client::internals::json::{Node, Shape};
use motemq_wire::schema as tag;
use serde_json::Value;

/// The longest JSON that is converted, and the longest result. A command for a device is small, and
/// parsed JSON takes many times its length in memory.
const MAX_BYTES: usize = 16 << 10;

/// `None` if `json` is not a value of the schema's type.
pub fn payload_from_json(schema: &[u8], json: &[u8]) -> Option<Vec<u8>> {
    let shape = Shape::parse(schema).filter(|_| json.len() <= MAX_BYTES)?;
    let mut writer = Writer { shape: &shape, out: Vec::new(), steps_left: MAX_BYTES };
    writer.value(shape.root(), &serde_json::from_slice(json).ok()?)?;
    Some(writer.out)
}

struct Writer<'a, 's> {
    shape: &'a Shape<'s>,
    out: Vec<u8>,
    /// Bounds the time, since a unit writes nothing.
    steps_left: usize,
}

impl Writer<'_, '_> {
    fn value(&mut self, node: &Node<'_>, value: &Value) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let members = self.shape.members(node);
        match (node.tag, members, value) {
            (tag::UNIT, _, Value::Null) => {}
            (tag::BOOL, _, &Value::Bool(flag)) => self.out.push(flag.into()),
            (tag::U8..=tag::I128, _, Value::Number(number)) => {
                self.integer(node.tag, number.as_i128()?)?;
            }
            (tag::F32, _, _) => {
                let number = Some(value.as_f64()? as f32).filter(|it| it.is_finite())?;
                self.out.extend(number.to_le_bytes());
            }
            (tag::F64, _, _) => self.out.extend(value.as_f64()?.to_le_bytes()),
            (tag::TEXT, _, Value::String(text)) => {
                self.varint(text.len() as u128);
                self.out.extend(text.as_bytes());
            }
            (tag::OPTION, _, Value::Null) => self.out.push(0),
            (tag::OPTION, [inner], _) => {
                self.out.push(1);
                self.value(inner, value)?;
            }
            (tag::LIST | tag::ARRAY, [item], Value::Array(items)) => {
                if node.tag == tag::LIST {
                    self.varint(items.len() as u128);
                } else if items.len() != node.repeats as usize {
                    return None;
                }
                items.iter().try_for_each(|value| self.value(item, value))?;
            }
            (tag::TUPLE, _, Value::Array(items)) => self.sequence(members, items)?,
            (tag::MAP, _, Value::Array(pairs)) => {
                self.varint(pairs.len() as u128);
                pairs.iter().try_for_each(|pair| self.sequence(members, pair.as_array()?))?;
            }
            (tag::MAP, [key, item], Value::Object(entries)) => {
                self.varint(entries.len() as u128);
                for (name, value) in entries {
                    match key.tag {
                        tag::TEXT | tag::ENUM => self.value(key, &name.as_str().into())?,
                        _ => self.value(key, &serde_json::from_slice(name.as_bytes()).ok()?)?,
                    }
                    self.value(item, value)?;
                }
            }
            // A missing field counts as null, and one that the type lacks is skipped.
            (tag::STRUCT, _, Value::Object(_)) => {
                members.iter().try_for_each(|field| self.value(field, &value[field.name]))?;
            }
            (tag::ENUM, _, Value::String(name)) => self.variant(members, name, &Value::Null)?,
            (tag::ENUM, _, Value::Object(entries)) if entries.len() == 1 => {
                entries.iter().try_for_each(|(name, value)| self.variant(members, name, value))?;
            }
            _ => return None,
        }
        (self.out.len() <= MAX_BYTES).then_some(())
    }

    fn sequence(&mut self, members: &[Node<'_>], items: &[Value]) -> Option<()> {
        (members.len() == items.len()).then_some(())?;
        members.iter().zip(items).try_for_each(|(member, item)| self.value(member, item))
    }

    fn variant(&mut self, variants: &[Node<'_>], name: &str, value: &Value) -> Option<()> {
        let index = variants.iter().position(|variant| variant.name == name)?;
        self.varint(index as u128);
        self.value(&variants[index], value)
    }

    /// The integers' tags go from 8 to 128 bits, each unsigned and then signed.
    fn integer(&mut self, kind: u8, number: i128) -> Option<()> {
        let (bits, is_signed) = (8 << ((kind - tag::U8) / 2), (kind - tag::U8) % 2 == 1);
        let coded = match is_signed {
            true => ((number << 1) ^ (number >> 127)) as u128,
            false => number.try_into().ok()?,
        };
        if coded.checked_shr(bits).is_some_and(|excess| excess > 0) {
            return None;
        } else if bits == 8 {
            self.out.push(number as u8);
        } else {
            self.varint(coded);
        }
        Some(())
    }

    fn varint(&mut self, number: u128) {
        // Nineteen bytes hold any 128-bit varint.
        self.out.extend(&*postcard::to_slice(&number, &mut [0; 19]).unwrap_or_default());
    }
}
