//! Frames without serde, which would cost a client a third of its time, and a device 2.7 kB.
//!
//! This covers all that a client writes and reads, and the four frames that a broker handles most:
//! publish, ack, deliver and confirm. The serde types remain the definition, and the tests hold the
//! two to the same bytes.

use crate::fields::{Reader, Writer};
use crate::options::Options;
use crate::{
    BrokerFrame, ClientFrame, Code, Deliver, Hello, Publish, Qos, Receipt, TopicRef, Welcome, Will,
};

/// The type bytes of [`ClientFrame`], which are its variants' positions.
#[allow(missing_docs, reason = "each is named after its variant")]
pub mod client_type {
    pub const PADDING: u8 = 0;
    pub const HELLO: u8 = 1;
    pub const GOODBYE: u8 = 2;
    pub const PING: u8 = 3;
    pub const PUBLISH: u8 = 4;
    pub const BRIEF: u8 = 5;
    pub const ALIAS: u8 = 6;
    pub const SUBSCRIBE: u8 = 7;
    pub const UNSUBSCRIBE: u8 = 8;
    pub const ACK: u8 = 9;
    pub const NACK: u8 = 10;
    pub const CANCEL: u8 = 11;
    pub const DELETE_GROUP: u8 = 12;
    pub const SAVE: u8 = 13;
    pub const WINDOW: u8 = 14;
    pub const SLEEP: u8 = 15;
    pub const READ: u8 = 16;
}

/// The same for [`BrokerFrame`].
mod broker_type {
    pub const PADDING: u8 = 0;
    pub const WELCOME: u8 = 1;
    pub const CLOSE: u8 = 2;
    pub const PONG: u8 = 3;
    pub const CONFIRM: u8 = 4;
    pub const DONE: u8 = 5;
    pub const REFUSE: u8 = 6;
    pub const DELIVER: u8 = 7;
    pub const ASLEEP: u8 = 8;
    #[cfg(feature = "pieces")]
    pub const PIECE: u8 = 9;
}

/// Reads a publish. If its topic equals `known`, the UTF-8 check is skipped.
#[inline(always)]
pub fn publish<'a>(body: &'a [u8], known: &'a str) -> Option<Publish<'a>> {
    let mut from = Reader::new(body.strip_prefix(&[client_type::PUBLISH])?);
    let receipt = match from.flag() {
        true => Some(Receipt { number: from.u64(), behind: from.u16() }),
        false => None,
    };
    let retain = from.flag();
    let topic = match from.flag() {
        true => TopicRef::Alias(from.byte()),
        false => TopicRef::Name(match from.bytes() {
            name if name == known.as_bytes() => known,
            name => str::from_utf8(name).ok()?,
        }),
    };
    let options = Options(from.bytes());
    from.check(Publish { receipt, retain, topic, options, payload: from.rest() })
}

/// Reads an ack, and returns its tag.
#[inline(always)]
pub fn ack(body: &[u8]) -> Option<u64> {
    let mut from = Reader::new(body.strip_prefix(&[client_type::ACK])?);
    let tag = from.u64();
    from.check(tag)
}

/// Reads a hello that this crate wrote.
#[inline]
pub fn hello(body: &[u8]) -> Option<Hello<'_>> {
    let mut from = Reader::new(body.strip_prefix(&[client_type::HELLO])?);
    let hello = Hello {
        capabilities: from.u32(),
        epoch: u64::from_le_bytes(from.token()),
        max_frame: from.u32(),
        window: from.u16(),
        keep_alive_s: from.u16(),
        name: from.text(),
        session: from.flag(),
        will: from.flag().then(|| Will {
            qos: if from.flag() { Qos::AtLeastOnce } else { Qos::AtMostOnce },
            retain: from.flag(),
            topic: from.text(),
            payload: from.bytes(),
        }),
        options: Options(from.bytes()),
    };
    from.check(hello)
}

/// Reads any frame of a known type.
#[inline(always)]
pub(crate) fn read_broker_frame(body: &[u8]) -> Option<BrokerFrame<'_>> {
    use broker_type::*;
    let mut from = Reader::new(body);
    let frame = match from.byte() {
        PADDING => BrokerFrame::Padding,
        WELCOME => BrokerFrame::Welcome(Welcome {
            capabilities: from.u32(),
            max_message: from.u32(),
            keep_alive_s: from.u16(),
            session_present: from.flag(),
            time_ms: from.u64(),
        }),
        CLOSE => BrokerFrame::Close { code: Code(from.byte()), reason: from.text() },
        PONG => BrokerFrame::Pong,
        CONFIRM => {
            BrokerFrame::Confirm { number: from.u64(), id: from.u64(), matched: from.flag() }
        }
        DONE => BrokerFrame::Done { number: from.u64() },
        REFUSE => {
            BrokerFrame::Refuse { number: from.u64(), code: Code(from.byte()), reason: from.text() }
        }
        DELIVER => BrokerFrame::Deliver(Deliver {
            tag: from.u64(),
            subscription: from.u64(),
            id: from.u64(),
            attempt: from.u32(),
            retained: from.flag(),
            topic: from.text(),
            options: Options(from.bytes()),
            payload: from.rest(),
        }),
        ASLEEP => BrokerFrame::Asleep { round: from.byte(), time_ms: from.u64() },
        #[cfg(feature = "pieces")]
        PIECE => BrokerFrame::Piece(crate::Piece {
            number: from.u64(),
            offset: from.u32(),
            total: from.u32(),
            hash: from.bytes(),
            payload: from.rest(),
        }),
        _ => return None,
    };
    from.check(frame)
}

/// Writes all but the payload of any frame.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn write_client_frame(frame: &ClientFrame<'_>, out: &mut Writer<'_>) {
    use client_type::*;
    match *frame {
        ClientFrame::Padding => out.byte(PADDING),
        ClientFrame::Hello(ref it) => {
            out.byte(HELLO).number(it.capabilities.into()).raw(&it.epoch.to_le_bytes());
            out.number(it.max_frame.into()).number(it.window.into()).number(it.keep_alive_s.into());
            out.text(it.name).flag(it.session).flag(it.will.is_some());
            if let Some(will) = &it.will {
                out.byte(will.qos as u8).flag(will.retain).text(will.topic).bytes(will.payload);
            }
            out.bytes(it.options.0)
        }
        ClientFrame::Goodbye => out.byte(GOODBYE),
        ClientFrame::Ping => out.byte(PING),
        ClientFrame::Publish(ref it) => {
            out.byte(PUBLISH).flag(it.receipt.is_some());
            if let Some(Receipt { number, behind }) = it.receipt {
                out.number(number).number(behind.into());
            }
            out.flag(it.retain);
            match it.topic {
                TopicRef::Name(name) => out.byte(0).text(name),
                TopicRef::Alias(alias) => out.byte(1).byte(alias),
            };
            out.bytes(it.options.0)
        }
        ClientFrame::Brief { alias, .. } => out.byte(BRIEF).byte(alias),
        ClientFrame::Alias { alias, topic, .. } => out.byte(ALIAS).byte(alias).text(topic),
        ClientFrame::Subscribe { number, qos, filter, group, options } => {
            out.byte(SUBSCRIBE).number(number).byte(qos as u8);
            out.text(filter).optional_text(group).bytes(options.0)
        }
        ClientFrame::Unsubscribe { number, filter, group } => {
            out.byte(UNSUBSCRIBE).number(number).text(filter).optional_text(group)
        }
        ClientFrame::Ack { tag } => out.byte(ACK).number(tag),
        ClientFrame::Nack { tag } => out.byte(NACK).number(tag),
        ClientFrame::Cancel { number, id } => out.byte(CANCEL).number(number).number(id),
        ClientFrame::DeleteGroup { number, filter, group } => {
            out.byte(DELETE_GROUP).number(number).text(filter).text(group)
        }
        ClientFrame::Save { number } => out.byte(SAVE).number(number),
        ClientFrame::Window { window } => out.byte(WINDOW).number(window.into()),
        ClientFrame::Sleep { round, seconds } => out.byte(SLEEP).byte(round).number(seconds.into()),
        #[cfg(feature = "pieces")]
        ClientFrame::Read { number, topic, offset, len } => {
            out.byte(READ).number(number).text(topic).number(offset.into()).number(len.into())
        }
    };
}

/// Writes all but the payload of a delivery or a confirm. Other frames are left to serde.
#[inline(always)]
pub(crate) fn write_broker_frame(frame: &BrokerFrame<'_>, out: &mut Writer<'_>) -> Option<()> {
    use broker_type::*;
    match *frame {
        BrokerFrame::Deliver(ref it) => {
            out.byte(DELIVER).number(it.tag).number(it.subscription).number(it.id);
            out.number(it.attempt.into()).flag(it.retained).text(it.topic).bytes(it.options.0)
        }
        BrokerFrame::Confirm { number, id, matched } => {
            out.byte(CONFIRM).number(number).number(id).flag(matched)
        }
        _ => return None,
    };
    Some(())
}
