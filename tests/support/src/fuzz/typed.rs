//! Fuzzes the conversion of typed payloads to JSON. The input's first byte is the schema's length.

use motemq::internals::typed;
use motemq_client::internals::json::TranscodeError::Payload;
use motemq_wire::schema::*;

/// Returns whether the payload matched the schema.
pub fn run(input: &[u8]) -> bool {
    let Some((&len, rest)) = input.split_first() else { return false };
    let (schema, payload) = rest.split_at(rest.len().min(len.into()));
    let json = typed::payload_to_json(schema, payload);
    assert_eq!(json.is_some(), typed::check(schema, payload).is_ok());
    json.inspect(|json| {
        assert!(json.len() <= 64 * payload.len() + 4 * schema.len());
        serde_json::from_str::<serde_json::Value>(json).expect("the output must be JSON");
        let back = typed::payload_from_json(schema, json.as_bytes());
        back.inspect(|payload| assert_ne!(typed::check(schema, payload), Err(Payload)));
    })
    .is_some()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let cases: [(&[u8], &[u8]); _] = [
        (&[STRUCT, 2, 1, b'c', F32, 1, b'v', U16], b"\x66\x66\xAA\x41\x86\x17"),
        (&[TUPLE, 8, UNIT, BOOL, U8, I8, I16, U32, I32, U64], b"\x01\x02\xFF\x03\x04\x05\x06"),
        (&[TUPLE, 4, I64, U128, I128, F64], b"\x01\xFF\xFF\x03\x05\0\0\0\0\0\0\xF0\x3F"),
        (&[LIST, OPTION, ARRAY, 2, TEXT], b"\x02\0\x01\x01\"\x02\xC3\xA9"),
        (&[MAP, ENUM, 2, 1, b'a', UNIT, 1, b'b', UNIT, LIST, UNIT], b"\x01\x01\x03"),
        (&[MAP, TUPLE, 1, U8, ENUM, 2, 1, b'a', UNIT, 1, b'b', I8], b"\x02\x01\0\x02\x01\x07"),
    ];
    cases.map(|(schema, payload)| [&[schema.len() as u8], schema, payload].concat()).into()
}
