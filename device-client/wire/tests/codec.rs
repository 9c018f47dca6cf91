//! Frames, options and datagram headers survive a round trip, and no bytes panic a decoder.

mod common;

use std::fmt::Debug;

use motemq_wire::datagram::{Data, Datagram, MAX_HEADER, VERSION};
use motemq_wire::fields::Reader;
use motemq_wire::options::{Entry, Options, OptionsBuf, PutOption};
use motemq_wire::{
    BrokerFrame, ClientFrame, Code, Deliver, Error, Frame, Header, Hello, Publish, Qos, Receipt,
    TopicRef, Welcome, Will, quick, split,
};
use proptest::collection::vec;
use proptest::prelude::*;

/// Values for the fields of any frame to borrow.
#[derive(Debug)]
struct Fields {
    numbers: [u64; 4],
    flags: [bool; 4],
    texts: [String; 2],
    blobs: [Vec<u8>; 2],
}

impl Fields {
    fn any() -> impl Strategy<Value = Self> {
        let text = || vec(any::<char>(), 0..50).prop_map(String::from_iter);
        let blob = || vec(any::<u8>(), 0..200);
        (
            [number(), number(), number(), number()],
            any::<[bool; 4]>(),
            [text(), text()],
            [blob(), blob()],
        )
            .prop_map(|(numbers, flags, texts, blobs)| Self {
                numbers,
                flags,
                texts,
                blobs,
            })
    }

    fn client_frames(&self) -> [ClientFrame<'_>; ClientFrame::TYPES as usize] {
        let Self { numbers: [number, a, b, c], flags: [retain, reliable, named, some], .. } = *self;
        let [topic, name] = self.texts.each_ref().map(String::as_str);
        let (options, payload) = (Options(&self.blobs[0]), &*self.blobs[1]);
        let qos = if reliable { Qos::AtLeastOnce } else { Qos::AtMostOnce };
        let (alias, group) = (a as u8, some.then_some(name));
        [
            ClientFrame::Padding,
            ClientFrame::Hello(Hello {
                capabilities: a as u32,
                epoch: number,
                max_frame: b as u32,
                window: c as u16,
                keep_alive_s: a as u16,
                name,
                session: named,
                will: some.then_some(Will { qos, retain, topic, payload }),
                options,
            }),
            ClientFrame::Goodbye,
            ClientFrame::Ping,
            ClientFrame::Publish(Publish {
                receipt: reliable.then_some(Receipt { number, behind: b as u16 }),
                retain,
                topic: if named { TopicRef::Name(topic) } else { TopicRef::Alias(alias) },
                options,
                payload,
            }),
            ClientFrame::Brief { alias, payload },
            ClientFrame::Alias { alias, topic, schema: payload },
            ClientFrame::Subscribe { number, qos, filter: topic, group, options },
            ClientFrame::Unsubscribe { number, filter: topic, group },
            ClientFrame::Ack { tag: a },
            ClientFrame::Nack { tag: a },
            ClientFrame::Cancel { number, id: a },
            ClientFrame::DeleteGroup { number, filter: topic, group: name },
            ClientFrame::Save { number },
            ClientFrame::Window { window: a as u16 },
            ClientFrame::Sleep { round: alias, seconds: b as u32 },
            ClientFrame::Read { number, topic, offset: a as u32, len: b as u16 },
        ]
    }

    fn datagrams(&self) -> [Datagram; 10] {
        let Self { numbers: [link, packet, ack, other], flags: [gap, ordered, ..], .. } = *self;
        let (link, token) = (link.to_le_bytes(), other.to_le_bytes());
        let data = Data { link, packet, ack, gap, first: ordered.then_some(other) };
        [
            Datagram::Knock { nonce: token },
            Datagram::Invite { nonce: token, link },
            Datagram::Data(data),
            Datagram::Reset { link },
            Datagram::Challenge { link, token },
            Datagram::Response { link, token },
            Datagram::Offer { link },
            Datagram::Accept { link },
            Datagram::Deny { link, code: Code(ack as u8) },
            Datagram::Sealed(data),
        ]
    }

    fn broker_frames(&self) -> [BrokerFrame<'_>; BrokerFrame::TYPES as usize] {
        let Self { numbers: [number, a, b, id], flags: [flag, ..], .. } = *self;
        let (code, reason) = (Code(a as u8), &*self.texts[0]);
        [
            BrokerFrame::Padding,
            BrokerFrame::Welcome(Welcome {
                capabilities: a as u32,
                max_message: b as u32,
                keep_alive_s: id as u16,
                session_present: flag,
                time_ms: number,
            }),
            BrokerFrame::Close { code, reason },
            BrokerFrame::Pong,
            BrokerFrame::Confirm { number, id, matched: flag },
            BrokerFrame::Done { number },
            BrokerFrame::Refuse { number, code, reason },
            BrokerFrame::Deliver(Deliver {
                tag: a,
                subscription: number,
                id,
                attempt: b as u32,
                retained: flag,
                topic: &self.texts[1],
                options: Options(&self.blobs[0]),
                payload: &self.blobs[1],
            }),
            BrokerFrame::Asleep { round: a as u8, time_ms: number },
            BrokerFrame::Piece(motemq_wire::Piece {
                number,
                offset: a as u32,
                total: b as u32,
                hash: &self.blobs[0],
                payload: &self.blobs[1],
            }),
        ]
    }
}

/// Every varint length is as likely as any other.
fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
}

/// Mostly small bytes, which get further into a decoder than uniform ones.
fn random_bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![4 => 0..3_u8, 2 => 0..16_u8, 1 => any::<u8>()], 0..64)
}

fn encode_all<'a>(frames: &[impl Frame<'a>]) -> Vec<u8> {
    let mut stream = Vec::new();
    for frame in frames {
        let needed = frame.encoded_len();
        let mut out = vec![0; needed];
        for short in [0, needed / 2, needed - 1] {
            assert_eq!(frame.encode(&mut out[..short]), Err(Error::BufferTooSmall { needed }));
        }
        assert_eq!(frame.encode(&mut out), Ok(needed));
        let fields = postcard::to_slice(frame, &mut [0; 2048]).unwrap().to_vec();
        assert_eq!(
            split(&mut &*out),
            Ok(Some(&*[&fields, frame.payload()].concat())),
            "as serde has it"
        );
        stream.extend(out);
    }
    stream
}

/// Reads `stream` as if it arrived `step` bytes at a time.
fn decode_all<'a, F: Frame<'a> + Debug>(stream: &'a [u8], step: usize) -> Vec<F> {
    let (mut frames, mut used) = (Vec::new(), 0);
    for arrived in (0..stream.len()).step_by(step).chain([stream.len()]) {
        let mut bytes = &stream[used..arrived];
        while let Some(body) = split(&mut bytes).unwrap() {
            frames.push(F::decode(body).unwrap().unwrap());
        }
        used = arrived - bytes.len();
    }
    frames
}

/// Whatever a decoder accepts means the same when it is written and read again.
fn check_decoders(body: &[u8]) {
    check_quick_decoders(body);
    if let Ok(Some(frame)) = ClientFrame::decode(body) {
        assert_eq!(decode_all::<ClientFrame>(&encode_all(&[frame]), usize::MAX), [frame]);
    }
    if let Ok(Some(frame)) = BrokerFrame::decode(body) {
        assert_eq!(decode_all::<BrokerFrame>(&encode_all(&[frame]), usize::MAX), [frame]);
    }
}

/// The decoders that are written by hand accept only what serde does, and agree with it.
fn check_quick_decoders(body: &[u8]) {
    fn by_serde<'a, F: Frame<'a>>(body: &'a [u8]) -> Option<F> {
        // The type is one byte, where serde would take a longer varint too.
        body.first().filter(|&&kind| kind < F::TYPES)?;
        let (mut frame, rest) = postcard::take_from_bytes::<F>(body).ok()?;
        frame.set_payload(rest);
        Some(frame)
    }
    let publish = quick::publish(body, "").map(ClientFrame::Publish);
    let ack = quick::ack(body).map(|tag| ClientFrame::Ack { tag });
    if let Some(frame) = publish.or(ack).or(quick::hello(body).map(ClientFrame::Hello)) {
        assert_eq!(Some(frame), by_serde(body));
    }
    assert_eq!(BrokerFrame::decode(body).unwrap_or(None), by_serde(body));
}

/// The same for what follows a datagram's version.
fn check_datagram_decoder(bytes: &[u8]) {
    let datagram = [&[VERSION], bytes].concat();
    assert_eq!(Datagram::decode(&datagram).ok(), postcard::take_from_bytes(bytes).ok());
}

/// The same for an option, and for each kind of value.
fn check_option_decoders(bytes: &[u8]) {
    let first = Options(bytes).iter().next().and_then(Result::ok);
    assert_eq!(first, postcard::from_bytes(bytes).ok());
    let entry = Entry { tag: 0, value: bytes };
    assert_eq!(entry.number().ok(), postcard::from_bytes(bytes).ok());
    let header = postcard::take_from_bytes(bytes).ok();
    let header = header.and_then(|(name, value)| Some((name, str::from_utf8(value).ok()?)));
    assert_eq!(entry.header().ok(), header);
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn frames_survive_a_stream_cut_anywhere(fields in Fields::any(), step in 1..300_usize) {
        let (client, broker) = (fields.client_frames(), fields.broker_frames());
        assert_eq!(decode_all::<ClientFrame>(&encode_all(&client), step), client);
        assert_eq!(decode_all::<BrokerFrame>(&encode_all(&broker), step), broker);
    }

    #[test]
    fn damaged_frames_panic_nothing(fields in Fields::any(), at: usize, byte: u8) {
        let stream = [encode_all(&fields.client_frames()), encode_all(&fields.broker_frames())].concat();
        let mut stream = &stream[..];
        while let Some(body) = split(&mut stream).unwrap() {
            let (mut body, at) = (body.to_vec(), at % body.len().min(24));
            check_decoders(&body);
            check_decoders(&body[..at]);
            body[at] = byte;
            check_decoders(&body);
        }
    }

    #[test]
    fn noise_panics_nothing(bytes in random_bytes()) {
        for start in 0..bytes.len() {
            let bytes = &bytes[start..];
            check_decoders(bytes);
            check_datagram_decoder(bytes);
            check_option_decoders(bytes);
            if let Ok((_, rest)) = Datagram::decode(bytes) {
                assert!(bytes.len() - rest.len() <= MAX_HEADER);
            }
            let entries: Vec<_> = Options(bytes).iter().collect();
            assert!(entries.iter().rev().skip(1).all(Result::is_ok), "damage comes last");
            for entry in entries.into_iter().flatten() {
                let _ = (entry.number(), entry.text(), entry.header());
            }
            let mut rest = bytes;
            match split(&mut rest) {
                Ok(Some(body)) => assert!(body.len() + rest.len() < bytes.len()),
                Ok(None) | Err(_) => assert_eq!(rest, bytes),
            }
        }
    }

    #[test]
    fn options_survive(fields in Fields::any(), tag: u8) {
        let Fields { numbers: [number, ..], texts: [name, value], blobs: [blob, _], .. } = &fields;
        let (mut heap, mut stack) = (Vec::new(), OptionsBuf::<256>::default());
        heap.put_number(tag, *number);
        heap.put_option(tag, blob);
        heap.put_header(name, value);
        let entries: Vec<_> = Options(&heap).iter().map(Result::unwrap).collect();
        assert_eq!(entries.len(), 3);
        assert_eq!(Options(&heap).get(tag).unwrap().number(), Ok(*number));
        assert_eq!(entries[1], Entry { tag, value: blob });
        assert_eq!(entries[2].header(), Ok((&**name, &**value)));

        stack.extend(&heap);
        match heap.len() {
            ..=256 => assert_eq!(stack.options(), Ok(Options(&heap))),
            needed => assert_eq!(stack.options(), Err(Error::BufferTooSmall { needed })),
        }
    }

    #[test]
    fn datagram_headers_survive(fields in Fields::any(), at: usize, byte: u8) {
        for header in fields.datagrams() {
            let mut out = [0; MAX_HEADER];
            let len = header.encode(&mut out).unwrap();
            assert_eq!(out[..len], *postcard::to_slice(&(VERSION, header), &mut [0; 64]).unwrap());
            assert_eq!(Datagram::decode(&out), Ok((header, &out[len..])));
            assert_eq!(Datagram::decode(&out[..len - 1]), Err(Error::Malformed));
            assert!(header.encode(&mut [0; MAX_HEADER][..len - 1]).is_err());
            out[at % len] = byte;
            check_datagram_decoder(&out[1..]);
        }
    }

    #[test]
    fn a_hello_is_read_back(fields in Fields::any()) {
        let hello = fields.client_frames()[1];
        let stream = encode_all(&[hello]);
        let body = split(&mut &*stream).unwrap().unwrap();
        assert_eq!(quick::hello(body).map(ClientFrame::Hello), Some(hello));
    }
}

#[test]
fn varints_have_the_limits_that_postcard_gives_them() {
    fn read<'a, T>(bytes: &'a [u8], field: fn(&mut Reader<'a>) -> T) -> Option<(T, &'a [u8])> {
        let mut from = Reader::new(bytes);
        let value = field(&mut from);
        from.check((value, from.rest()))
    }
    for (filler, len) in [0x80, 0xFF].into_iter().flat_map(|it| (0..12).map(move |len| (it, len))) {
        for last in 0..=u8::MAX {
            let bytes = &[vec![filler; len], vec![last, 0]].concat();
            for bytes in [bytes, &bytes[..=len]] {
                assert_eq!(read(bytes, Reader::u16), postcard::take_from_bytes(bytes).ok());
                assert_eq!(read(bytes, Reader::u32), postcard::take_from_bytes(bytes).ok());
                assert_eq!(read(bytes, Reader::u64), postcard::take_from_bytes(bytes).ok());
                check_datagram_decoder(&[bytes, &[0; 16]].concat());
            }
        }
    }
}

#[test]
fn the_longest_header_is_max_header() {
    let most = u64::MAX;
    let data = Data { link: [0; 8], packet: most, ack: most, gap: true, first: Some(most) };
    assert_eq!(Datagram::Data(data).encode(&mut [0; 64]), Ok(MAX_HEADER));
}

#[test]
fn what_a_later_version_may_add_is_skipped() {
    for kind in ClientFrame::TYPES..=u8::MAX {
        assert_eq!(ClientFrame::decode(&[kind, 0xFF]), Ok(None));
    }
    for kind in BrokerFrame::TYPES..=u8::MAX {
        assert_eq!(BrokerFrame::decode(&[kind, 0xFF]), Ok(None));
    }
    assert_eq!(ClientFrame::decode(b"\x09\x07more"), Ok(Some(ClientFrame::Ack { tag: 7 })));
    assert_eq!(ClientFrame::decode(b"\x00cancelled"), Ok(Some(ClientFrame::Padding)));
}

#[test]
fn varints_may_be_padded_up_to_their_limit() {
    assert_eq!(
        Header::parse(b"\x85\x80\x80\x00"),
        Ok(Some(Header { prefix_len: 4, frame_len: 9 }))
    );
    assert_eq!(Header::parse(b"\x85\x80\x80"), Ok(None));
    assert_eq!(Header::parse(b"\x85\x80\x80\x80"), Err(Error::Malformed));
    assert_eq!(
        ClientFrame::decode(b"\x0e\x85\x80\x00"),
        Ok(Some(ClientFrame::Window { window: 5 }))
    );
}

#[test]
fn fields_out_of_range_are_malformed() {
    let bodies: [(_, &[u8]); _] = [
        ("an empty body", b""),
        ("a 17-bit window", b"\x0e\x80\x80\x04"),
        ("a window of four bytes", b"\x0e\x85\x80\x80\x00"),
        ("a 65-bit tag", b"\x09\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"),
        ("a retain of 2", b"\x04\x00\x02\x01\x00\x00"),
        ("QoS 2", b"\x07\x01\x02\x01a\x00\x00"),
        ("bad UTF-8", b"\x06\x00\x01\xff"),
        ("a text longer than its frame", b"\x06\x00\xff\xff\xff\xff\x0fa"),
    ];
    for (what, body) in bodies {
        assert_eq!(ClientFrame::decode(body), Err(Error::Malformed), "{what}");
    }
    assert_eq!(Datagram::decode(b"\x02\x00-version"), Err(Error::Malformed));
    assert_eq!(Datagram::decode(b"\x01\x7fits type"), Err(Error::Malformed));
}
