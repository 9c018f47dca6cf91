//! A Rust type as a [`schema`](motemq_wire::schema).
//!
//! postcard-schema's own encoding is not used. It includes every type's name and every element of
//! an array, and this project cannot keep it stable.

use motemq_wire::schema as tag;
use postcard_schema::schema::{DataModelType, DataModelVariant, NamedType, NamedValue};

/// A tag that no broker knows, for the one type that a schema cannot describe: a schema.
const UNKNOWN: u8 = u8::MAX;

/// Passes the schema of `described` to `put`, a byte at a time.
pub fn describe(described: &NamedType, put: &mut dyn FnMut(u8)) {
    Writer(put).any(described);
}

struct Writer<'a>(&'a mut dyn FnMut(u8));

impl Writer<'_> {
    fn any(&mut self, described: &NamedType) {
        use DataModelType as Type;
        let plain = match *described.ty {
            Type::Unit | Type::UnitStruct => tag::UNIT,
            Type::Bool => tag::BOOL,
            Type::U8 => tag::U8,
            Type::I8 => tag::I8,
            Type::U16 => tag::U16,
            Type::I16 => tag::I16,
            Type::U32 => tag::U32,
            Type::I32 => tag::I32,
            Type::U64 | Type::Usize => tag::U64,
            Type::I64 | Type::Isize => tag::I64,
            Type::U128 => tag::U128,
            Type::I128 => tag::I128,
            Type::F32 => tag::F32,
            Type::F64 => tag::F64,
            Type::Char | Type::String => tag::TEXT,
            Type::Schema => UNKNOWN,
            Type::ByteArray => {
                self.0(tag::LIST);
                tag::U8
            }
            Type::NewtypeStruct(inner) => return self.any(inner),
            Type::Option(inner) => return self.around(tag::OPTION, inner),
            Type::Seq(item) => return self.around(tag::LIST, item),
            Type::Map { key, val } => {
                self.around(tag::MAP, key);
                return self.any(val);
            }
            // Only its name, `[T; N]`, tells an array from a tuple.
            Type::Tuple(items @ [item, ..]) if described.name.starts_with('[') => {
                self.counted(tag::ARRAY, items.len());
                return self.any(item);
            }
            Type::Tuple(items) | Type::TupleStruct(items) => return self.tuple(items),
            Type::Struct(fields) => return self.fields(fields),
            Type::Enum(variants) => {
                self.counted(tag::ENUM, variants.len());
                for variant in variants {
                    self.name(variant.name);
                    self.variant(variant.ty);
                }
                return;
            }
        };
        self.0(plain);
    }

    fn variant(&mut self, variant: &DataModelVariant) {
        use DataModelVariant as Variant;
        match *variant {
            Variant::UnitVariant => self.0(tag::UNIT),
            // postcard-schema calls the variants of a `Result` tuples, which serde does not.
            Variant::NewtypeVariant(inner) | Variant::TupleVariant(&[inner]) => self.any(inner),
            Variant::TupleVariant(items) => self.tuple(items),
            Variant::StructVariant(fields) => self.fields(fields),
        }
    }

    fn around(&mut self, tag: u8, inner: &NamedType) {
        self.0(tag);
        self.any(inner);
    }

    fn tuple(&mut self, items: &[&NamedType]) {
        self.counted(tag::TUPLE, items.len());
        items.iter().for_each(|item| self.any(item));
    }

    fn fields(&mut self, fields: &[&NamedValue]) {
        self.counted(tag::STRUCT, fields.len());
        for field in fields {
            self.name(field.name);
            self.any(field.ty);
        }
    }

    fn counted(&mut self, tag: u8, count: usize) {
        self.0(tag);
        self.varint(count);
    }

    fn name(&mut self, name: &str) {
        self.varint(name.len());
        name.bytes().for_each(&mut self.0);
    }

    fn varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.0(number as u8 | 0x80);
            number >>= 7;
        }
        self.0(number as u8);
    }
}
