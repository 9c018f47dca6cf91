//! Packets as the standard lays them out, written without the broker's codec.

pub const REGISTER: u8 = 0x0A;
pub const REGACK: u8 = 0x0B;
pub const PUBLISH: u8 = 0x0C;
pub const PUBACK: u8 = 0x0D;
pub const SUBACK: u8 = 0x13;

pub const DUP: u8 = 0x80;
pub const QOS_1: u8 = 0x20;
pub const QOS_MINUS_1: u8 = 0x60;
pub const CLEAN: u8 = 0x04;
pub const PREDEFINED: u8 = 0x01;

pub const CONNACK: &[u8] = b"\x03\x05\0";
pub const DISCONNECT: &[u8] = b"\x02\x18";

pub fn packet(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    match u8::try_from(body.len() + 2) {
        Ok(len) => [&[len, kind], &body[..]].concat(),
        Err(_) => [&[1][..], &(body.len() as u16 + 4).to_be_bytes(), &[kind], &body].concat(),
    }
}

pub fn connect(flags: u8, keep_alive_s: u16, id: &str) -> Vec<u8> {
    packet(0x04, &[&[flags, 1], &keep_alive_s.to_be_bytes(), id.as_bytes()])
}

pub fn register(topic: &str) -> Vec<u8> {
    packet(REGISTER, &[&[0, 0, 0, 1], topic.as_bytes()])
}

pub fn publish(flags: u8, topic_id: u16, packet_id: u16, payload: &str) -> Vec<u8> {
    let (topic_id, packet_id) = (topic_id.to_be_bytes(), packet_id.to_be_bytes());
    packet(PUBLISH, &[&[flags], &topic_id, &packet_id, payload.as_bytes()])
}

pub fn subscribe(flags: u8, filter: &str) -> Vec<u8> {
    packet(0x12, &[&[flags, 0, 1], filter.as_bytes()])
}

/// A REGACK or a PUBACK.
pub fn ack(kind: u8, topic_id: u16, packet_id: u16, code: u8) -> Vec<u8> {
    packet(kind, &[&topic_id.to_be_bytes(), &packet_id.to_be_bytes(), &[code]])
}

pub fn ping(id: &str) -> Vec<u8> {
    packet(0x16, &[id.as_bytes()])
}

/// The fields of a packet from the broker. Those that its kind lacks are 0 or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields {
    pub kind: u8,
    pub flags: u8,
    pub topic_id: u16,
    pub packet_id: u16,
    /// A payload, a topic's name, or a return code.
    pub rest: Vec<u8>,
}

impl Fields {
    pub fn of(bytes: &[u8]) -> Self {
        let word = |bytes: &[u8]| u16::from_be_bytes([bytes[0], bytes[1]]);
        let (len, body) = match bytes[0] {
            1 => (word(&bytes[1..]), &bytes[3..]),
            len => (len.into(), &bytes[1..]),
        };
        assert_eq!(usize::from(len), bytes.len());
        let (kind, flags, ids) = match *body {
            [kind @ (PUBLISH | SUBACK), flags, ref ids @ ..] => (kind, flags, ids),
            [kind @ (REGISTER | REGACK | PUBACK), ref ids @ ..] => (kind, 0, ids),
            [kind, _, _] => return Self { kind, packet_id: word(&body[1..]), ..Self::default() },
            _ => return Self { kind: body[0], rest: body[1..].into(), ..Self::default() },
        };
        Self { kind, flags, topic_id: word(ids), packet_id: word(&ids[2..]), rest: ids[4..].into() }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.rest).unwrap()
    }

    /// The REGACK or the PUBACK that answers it with this return code.
    pub fn answer(&self, code: u8) -> Vec<u8> {
        let kind = if self.kind == REGISTER { REGACK } else { PUBACK };
        ack(kind, self.topic_id, self.packet_id, code)
    }
}
