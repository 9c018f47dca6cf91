//! Writing a native frame, all but its payload.
//!
//! Deliveries and confirms are written by hand, since serde took a fifth of their time.

use motemq_wire::{BrokerFrame, Deliver, Frame};

/// The type bytes.
const CONFIRM: u8 = 4;
const DELIVER: u8 = 7;

#[inline]
pub fn put_head(frame: &BrokerFrame<'_>, out: &mut Vec<u8>) {
    match *frame {
        BrokerFrame::Deliver(Deliver {
            tag,
            subscription,
            id,
            attempt,
            retained,
            topic,
            options,
            payload,
        }) => {
            let (topic_len, options_len) = (topic.len() as u64, options.0.len() as u64);
            let numbers = len(tag) + len(subscription) + len(id) + len(attempt.into());
            let texts = len(topic_len) + topic_len + len(options_len) + options_len;
            put(2 + numbers + texts + payload.len() as u64, out);
            out.push(DELIVER);
            for number in [tag, subscription, id, attempt.into(), retained.into(), topic_len] {
                put(number, out);
            }
            out.extend_from_slice(topic.as_bytes());
            put(options_len, out);
            if options_len > 0 {
                out.extend_from_slice(options.0);
            }
        }
        BrokerFrame::Confirm { number, id, matched } => {
            for number in [2 + len(number) + len(id), CONFIRM.into(), number, id, matched.into()] {
                put(number, out);
            }
        }
        _ => {
            let start = out.len();
            out.resize(start + frame.encoded_len(), 0);
            frame.encode(&mut out[start..]).expect("room was made for it");
        }
    }
}

#[inline(always)]
fn len(number: u64) -> u64 {
    u64::from((number | 1).ilog2() / 7 + 1)
}

#[inline(always)]
fn put(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[cfg(test)]
mod tests {
    use motemq_wire::options::Options;

    use super::*;

    #[test]
    fn they_are_as_serde_writes_them() {
        let (text, mut random) = ("x".repeat(20_000), fastrand::Rng::with_seed(1));
        for _ in 0..2000 {
            let [tag, subscription, id] = [(); 3].map(|()| random.u64(..) >> random.u32(..64));
            let [topic, options, payload] =
                [(); 3].map(|()| &text[..random.usize(..20_000) >> random.u32(..16)]);
            let (options, payload) = (Options(options.as_bytes()), payload.as_bytes());
            let (attempt, retained) = (id as u32, random.bool());
            let deliver =
                Deliver { tag, subscription, id, attempt, retained, topic, options, payload };
            for frame in [
                BrokerFrame::Deliver(deliver),
                BrokerFrame::Confirm { number: tag, id, matched: retained },
            ] {
                let (mut ours, mut theirs) = (Vec::new(), vec![0; frame.encoded_len()]);
                put_head(&frame, &mut ours);
                let len = frame.encode_head(&mut theirs).unwrap();
                assert_eq!(ours, theirs[..len]);
            }
        }
    }
}
