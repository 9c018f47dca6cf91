//! A fast path for the four most common frames: publish, ack, deliver and confirm. It avoids serde,
//! which took a third of a client's time. The serde types remain the definition, and handle every
//! unusual case. Microcontrollers use only serde, since a second codec would cost flash.

use crate::options::Options;
use crate::{BrokerFrame, ClientFrame, Deliver, Publish, Receipt, TopicRef};

pub(crate) const IS_USED: bool = cfg!(not(target_os = "none"));

// Type bytes.
const PUBLISH: u8 = 4;
const ACK: u8 = 9;
const CONFIRM: u8 = 4;
const DELIVER: u8 = 7;

/// Reads a publish. If its topic equals `known`, the UTF-8 check is skipped.
#[inline(always)]
pub fn publish<'a>(body: &'a [u8], known: &'a str) -> Option<Publish<'a>> {
    let mut from = Reader(body.strip_prefix(&[PUBLISH])?);
    let receipt = match from.flag()? {
        true => Some(Receipt { number: from.number()?, behind: from.number()? }),
        false => None,
    };
    let retain = from.flag()?;
    let topic = match from.flag()? {
        true => TopicRef::Alias(from.byte()?),
        false => TopicRef::Name(match from.bytes()? {
            name if name == known.as_bytes() => known,
            name => str::from_utf8(name).ok()?,
        }),
    };
    Some(Publish { receipt, retain, topic, options: Options(from.bytes()?), payload: from.0 })
}

/// Reads an ack, and returns its tag.
#[inline(always)]
pub fn ack(body: &[u8]) -> Option<u64> {
    Reader(body.strip_prefix(&[ACK])?).number()
}

/// Reads a delivery or a confirm.
#[inline(always)]
pub(crate) fn broker_frame(body: &[u8]) -> Option<BrokerFrame<'_>> {
    let mut from = Reader(body);
    Some(match from.byte()? {
        DELIVER => BrokerFrame::Deliver(Deliver {
            tag: from.number()?,
            subscription: from.number()?,
            id: from.number()?,
            attempt: from.number()?,
            retained: from.flag()?,
            topic: str::from_utf8(from.bytes()?).ok()?,
            options: Options(from.bytes()?),
            payload: from.0,
        }),
        CONFIRM => BrokerFrame::Confirm {
            number: from.number()?,
            id: from.number()?,
            matched: from.flag()?,
        },
        _ => return None,
    })
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    fn flag(&mut self) -> Option<bool> {
        self.byte().filter(|&byte| byte < 2).map(|byte| byte == 1)
    }

    /// Reads a varint. Returns `None` unless it is in its shortest form, and below 2^63.
    #[inline(always)]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut byte, mut shift) = (self.byte()?, 7);
        let mut number = u64::from(byte & 0x7F);
        while byte >= 0x80 {
            byte = self.byte().filter(|&byte| byte != 0 && shift < 63)?;
            number |= u64::from(byte & 0x7F) << shift;
            shift += 7;
        }
        number.try_into().ok()
    }

    #[inline(always)]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        let bytes;
        (bytes, self.0) = self.0.split_at_checked(len)?;
        Some(bytes)
    }
}

/// Writes the bytes that fit, and counts all of them. With an empty buffer it only measures.
pub struct Writer<'a> {
    out: &'a mut [u8],
    pub(crate) len: usize,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub(crate) fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    /// The length, if all was written.
    #[inline(always)]
    pub(crate) fn fitted(&self) -> Option<usize> {
        (self.len <= self.out.len()).then_some(self.len)
    }

    /// Writes all but the payload of a publish or an ack.
    #[inline(always)]
    pub(crate) fn client_frame(&mut self, frame: &ClientFrame<'_>) -> Option<()> {
        match *frame {
            ClientFrame::Publish(Publish { receipt, retain, topic, options, .. }) => {
                self.byte(PUBLISH).byte(receipt.is_some().into());
                if let Some(Receipt { number, behind }) = receipt {
                    self.number(number).number(behind.into());
                }
                self.byte(retain.into());
                match topic {
                    TopicRef::Name(name) => self.byte(0).bytes(name.as_bytes()),
                    TopicRef::Alias(alias) => self.byte(1).byte(alias),
                };
                self.bytes(options.0)
            }
            ClientFrame::Ack { tag } => self.byte(ACK).number(tag),
            _ => return None,
        };
        Some(())
    }

    /// The same for a delivery or a confirm.
    #[inline(always)]
    pub(crate) fn broker_frame(&mut self, frame: &BrokerFrame<'_>) -> Option<()> {
        match *frame {
            BrokerFrame::Deliver(ref it) => {
                self.byte(DELIVER).number(it.tag).number(it.subscription).number(it.id);
                self.number(it.attempt.into()).byte(it.retained.into());
                self.bytes(it.topic.as_bytes()).bytes(it.options.0)
            }
            BrokerFrame::Confirm { number, id, matched } => {
                self.byte(CONFIRM).number(number).number(id).byte(matched.into())
            }
            _ => return None,
        };
        Some(())
    }

    #[inline(always)]
    pub(crate) fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8)
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) -> &mut Self {
        if let Some(target) = self.out.get_mut(self.len) {
            *target = byte;
        }
        self.len += 1;
        self
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.number(bytes.len() as u64).len;
        self.len += bytes.len();
        if let Some(target) = self.out.get_mut(start..self.len).filter(|target| !target.is_empty())
        {
            target.copy_from_slice(bytes);
        }
        self
    }
}
