//! Encodes MQTT packets, for the broker, its uplinks and `motemq bench`.
//!
//! It is outside `mqtt/` because the bench also speaks MQTT in a build without that feature.

/// First bytes (2.1.2), with the flags that the type requires.
pub mod first {
    pub const CONNECT: u8 = 0x10;
    pub const CONNACK: u8 = 0x20;
    pub const PUBLISH: u8 = 0x30;
    pub const PUBACK: u8 = 0x40;
    pub const PUBREC: u8 = 0x50;
    pub const PUBREL: u8 = 0x62;
    pub const PUBCOMP: u8 = 0x70;
    pub const SUBSCRIBE: u8 = 0x82;
    pub const SUBACK: u8 = 0x90;
    pub const UNSUBACK: u8 = 0xB0;
    pub const PINGREQ: u8 = 0xC0;
    pub const PINGRESP: u8 = 0xD0;
    pub const DISCONNECT: u8 = 0xE0;

    pub const DUP: u8 = 0x08;
    pub const RETAIN: u8 = 0x01;
}

/// The fields of a CONNECT.
pub struct Connect<'a> {
    pub client_id: &'a str,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
    pub keep_alive_s: u16,
    pub clean_start: bool,
    /// The encoded property list for MQTT 5, or `None` for 3.1.1.
    pub properties: Option<&'a [u8]>,
    pub will: Option<Will<'a>>,
}

#[derive(Clone, Copy)]
pub struct Will<'a> {
    pub topic: &'a str,
    pub payload: &'a str,
    pub qos: u8,
    pub retain: bool,
}

impl Connect<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let level = if self.properties.is_some() { 5 } else { 4 };
        let flags = u8::from(self.username.is_some()) << 7
            | u8::from(self.password.is_some()) << 6
            | self.will.map_or(0, |will| u8::from(will.retain) << 5 | will.qos << 3 | 1 << 2)
            | u8::from(self.clean_start) << 1;
        let mut body = [b"\0\x04MQTT", &[level, flags][..]].concat();
        body.extend(self.keep_alive_s.to_be_bytes());
        body.extend_from_slice(self.properties.unwrap_or_default());
        put_binary(self.client_id.as_bytes(), |bytes| body.extend_from_slice(bytes));
        // The will's property list is empty.
        body.extend(self.will.and(self.properties).map(|_| 0));
        let (topic, payload) = self.will.map(|will| (will.topic, will.payload)).unzip();
        for field in [topic, payload, self.username, self.password].into_iter().flatten() {
            put_binary(field.as_bytes(), |bytes| body.extend_from_slice(bytes));
        }
        packet(first::CONNECT, &body)
    }
}

/// A whole packet: the fixed header, and then `body`.
pub fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    let mut packet = vec![first];
    put_varint(body.len(), |byte| packet.push(byte));
    packet.extend_from_slice(body);
    packet
}

#[inline]
pub fn put_varint(mut value: usize, mut put: impl FnMut(u8)) {
    while value >= 0x80 {
        put(value as u8 | 0x80);
        value >>= 7;
    }
    put(value as u8);
}

/// Appends a string or binary data, which must have at most 65,535 bytes.
#[inline]
pub fn put_binary(bytes: &[u8], mut put: impl FnMut(&[u8])) {
    put(&(bytes.len() as u16).to_be_bytes());
    put(bytes);
}
