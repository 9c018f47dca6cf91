//! The stamp on each message between two MoteMQs, by which duplicates and loops are found.
//!
//! The numbers in a stream's stamps rise. So the receiver needs only one number for each stream to
//! know what it has, provided that it takes nothing after a message that it could not take yet.

use std::rc::Rc;

use motemq_wire::Origin;
use motemq_wire::options::{ORIGIN, Options, PutOption, STAMP};
use serde::{Deserialize, Serialize};

use super::{Federation, Uplink};
use crate::engine::clients::Client;
use crate::engine::context::Context;
use crate::engine::journal::record::Receipt;
use crate::engine::model::options::{prefixed, split_first};
use crate::engine::model::{ClientId, Message, Publish, Refusal};
use crate::engine::publishers::{Lookup, Publishers};
use crate::engine::stats::DropCause;

/// A message that has passed this many brokers is taken to be in a loop.
const MAX_HOPS: usize = 16;
/// The most that a stamp adds to a delivery.
pub const MAX_STAMP: usize = 72 + 8 * MAX_HOPS;
/// The top byte of an origin's run once it has been scoped to an account.
const SCOPED: u64 = 0xA5;

/// The value of a `STAMP` option: what one MoteMQ tells another about a message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp<'a> {
    #[serde(with = "postcard::fixint::le")]
    stream: u64,
    /// The message's position in the stream, or 0 if it is sent out of order.
    pub number: u64,
    pub retain: bool,
    pub ttl: Option<u64>,
    pub received_at: u64,
    #[serde(borrow)]
    origin: Origin<'a>,
}

/// What a peer's publish turns out to be.
pub enum Arrival<'a> {
    /// It is no peer's, and is published as it is.
    Ordinary,
    /// It has no stamp, and is published with these options.
    Unstamped(Vec<u8>),
    /// It is published with these `options`, which name its origin, and with the stamp's values.
    New {
        stamp: Stamp<'a>,
        options: Vec<u8>,
        receipt: Option<Receipt>,
    },
    Duplicate,
    /// It has been through this broker already, or through too many. `id` is that of its origin.
    Looped {
        id: u64,
    },
}

impl<'a> Stamp<'a> {
    /// Returns the stamp that `options` start with, and the options after it.
    pub fn split(options: &'a [u8]) -> Option<(Self, &'a [u8])> {
        split_first(options, STAMP)
    }
}

impl Federation {
    /// Makes the copy of `message` that a peer is sent.
    pub fn stamp(
        &self,
        id: ClientId,
        message: Rc<Message>,
        failures: u32,
        now: u64,
    ) -> Rc<Message> {
        let run = self.run_of(message.seq);
        let stream = match self.peers[&id].uplink {
            None => run.public,
            Some(Uplink { salt, stamps: true }) => run.secret ^ salt,
            Some(_) => return message,
        };
        let (hops, content) = (&mut Vec::new(), message.content());
        let (origin, options) = match split_first::<Origin<'_>>(content.options, ORIGIN) {
            Some((origin, rest)) => {
                hops.extend(origin.hops.iter().chain(&run.public.to_le_bytes()));
                (Origin { hops, ..origin }, rest)
            }
            None => {
                let run = self.run_of(message.id).public;
                (Origin { run, id: message.id, hops: &[] }, content.options)
            }
        };
        let stamp = Stamp {
            stream,
            // Only a replayed dead letter has failed before.
            number: if failures == 0 { message.seq } else { 0 },
            retain: message.retain,
            ttl: content.expires_at.map(|at| at.saturating_sub(now)),
            received_at: message.received_at,
            origin,
        };
        let mut copy = message.with_body(&prefixed(STAMP, &stamp, options), message.payload());
        copy.id = origin.id;
        Rc::new(copy)
    }

    /// Reads the stamp on a peer's publish. QoS 2 has its own way to find duplicates.
    pub fn examine<'a>(
        &mut self,
        client: &Client,
        publish: &Publish<'a>,
        is_qos2: bool,
        publishers: &Publishers,
        cx: &mut Context,
    ) -> Result<Arrival<'a>, Refusal> {
        let secret = self.first_run().secret;
        let Some(peer) = self.peers.get_mut(&client.id()) else { return Ok(Arrival::Ordinary) };
        peer.blocked.clone().filter(|_| publish.receipt.is_some()).map_or(Ok(()), Err)?;
        let Some((stamp, rest)) = Stamp::split(publish.options) else {
            return Ok(Arrival::Unstamped(without_origins(publish.options)));
        };
        let run = stamp.origin.run.max(1);
        for (cached, number) in [(&mut peer.stream, stamp.stream), (&mut peer.run, run)] {
            if peer.uplink.is_none() && cached.0 != number {
                *cached = (number, client.account().scope_epoch(number));
            }
        }
        let epoch = peer.uplink.map_or(peer.stream.1, |it| stamp.stream ^ it.salt ^ secret).max(1);
        let receipt = (stamp.number != 0 && publish.receipt.is_some() && !is_qos2)
            .then_some(Receipt { epoch, number: stamp.number, behind: 0 });
        if receipt.is_some_and(|receipt| publishers.check(&receipt) != Lookup::New) {
            cx.stats.duplicates += 1;
            return Ok(Arrival::Duplicate);
        }
        let (is_own_uplink, digest) = (peer.uplink.is_some(), peer.run.1);
        if stamp.origin.runs().count() - usize::from(is_scoped(stamp.origin)) > MAX_HOPS {
            cx.count_drop(DropCause::Loop, &"an uplink");
        } else if !stamp.origin.runs().any(|hop| self.runs.values().any(|run| run.public == hop)) {
            // The operator chose this broker's upstreams, but any client can call itself an uplink.
            let hops = &mut Vec::new();
            let origin =
                if is_own_uplink { stamp.origin } else { scope(stamp.origin, digest, hops) };
            let options = prefixed(ORIGIN, &origin, &without_origins(rest));
            return Ok(Arrival::New { stamp, options, receipt });
        }
        Ok(Arrival::Looped { id: stamp.origin.id })
    }
}

/// Replaces an origin's run with a `digest` of it and the account that vouches for it, so that no
/// account can give a message the origin of another's. The true run goes first among the hops, where
/// its broker still finds it if the message comes back.
fn scope<'a>(origin: Origin<'_>, digest: u64, hops: &'a mut Vec<u8>) -> Origin<'a> {
    if !is_scoped(origin) {
        hops.extend(origin.run.to_le_bytes());
    }
    hops.extend(origin.hops.as_chunks::<8>().0.as_flattened());
    Origin { run: SCOPED << 56 | digest >> 8, id: origin.id, hops }
}

fn is_scoped(origin: Origin<'_>) -> bool {
    origin.run >> 56 == SCOPED && !origin.hops.is_empty()
}

/// Copies options, without those that only a broker may set.
fn without_origins(options: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for entry in Options(options).iter().flatten().filter(|it| !matches!(it.tag, ORIGIN | STAMP)) {
        kept.put_option(entry.tag, entry.value);
    }
    kept
}
