//! How a typed payload is laid out, so that the broker can turn its postcard into JSON.
//!
//! A schema is one type, and a type is a tag byte and then what that tag calls for. Counts are
//! varints, and a name is a varint length and UTF-8.

/// The longest schema, in bytes. With a short topic it fits a datagram.
pub const MAX_LEN: usize = 1024;
/// How deep types may nest. A struct of numbers is two deep.
pub const MAX_DEPTH: usize = 16;

/// No bytes.
pub const UNIT: u8 = 0;
/// One byte, 0 or 1.
pub const BOOL: u8 = 1;
/// One byte.
pub const U8: u8 = 2;
/// One byte, in two's complement.
pub const I8: u8 = 3;
/// A varint.
pub const U16: u8 = 4;
/// A zigzag varint.
pub const I16: u8 = 5;
/// A varint.
pub const U32: u8 = 6;
/// A zigzag varint.
pub const I32: u8 = 7;
/// A varint.
pub const U64: u8 = 8;
/// A zigzag varint.
pub const I64: u8 = 9;
/// A varint.
pub const U128: u8 = 10;
/// A zigzag varint.
pub const I128: u8 = 11;
/// Four bytes, lowest first.
pub const F32: u8 = 12;
/// Eight bytes, lowest first.
pub const F64: u8 = 13;
/// A varint length, then UTF-8.
pub const TEXT: u8 = 14;
/// One type follows. The value is 0, or 1 and that type.
pub const OPTION: u8 = 15;
/// One type follows. The value is a count, and that many of the type.
pub const LIST: u8 = 16;
/// A count and one type follow. The value is that many of the type.
pub const ARRAY: u8 = 17;
/// A count and that many types follow. The value is one of each.
pub const TUPLE: u8 = 18;
/// Two types follow. The value is a count, and that many pairs of them.
pub const MAP: u8 = 19;
/// A count follows, and that many names, each with a type. The value is one of each.
pub const STRUCT: u8 = 20;
/// As [`STRUCT`], but the value is a position, counted from 0, and then only that member.
pub const ENUM: u8 = 21;
