//! Names the groups and sessions that a message reached.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::QueueId;
use crate::engine::model::Qos;

pub type Targets = SmallVec<[Target; 1]>;

/// Stands for every queue with an id from `first` to `last` that existed when the message came.
///
/// So a message to thousands of sessions has a record as short as a message to one. A queue that is
/// made later is never in the range, because its id is above the message's sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(QueueId, Extent)", into = "(QueueId, Extent)")]
pub struct Target {
    pub first: QueueId,
    pub last: QueueId,
    pub qos: Qos,
}

/// The first three variants are encoded as a [`Qos`] is, which is all that format 1 has.
#[derive(Serialize, Deserialize)]
enum Extent {
    OneAtQos0,
    OneAtQos1,
    OneAtQos2,
    /// The QoS, and how far `last` lies above `first`.
    Range(Qos, u64),
}

impl Target {
    pub fn one(queue: QueueId, qos: Qos) -> Self {
        Self { first: queue, last: queue, qos }
    }

    pub fn queues(&self) -> RangeInclusive<QueueId> {
        self.first..=self.last
    }

    /// The QoS at which a message with these `targets` reached `queue`, if it did.
    pub fn find(targets: &[Self], queue: QueueId) -> Option<Qos> {
        targets.iter().find(|target| target.queues().contains(&queue)).map(|target| target.qos)
    }
}

impl From<Target> for (QueueId, Extent) {
    #[inline]
    fn from(Target { first, last, qos }: Target) -> Self {
        let extent = match qos {
            _ if last > first => Extent::Range(qos, last - first),
            Qos::AtMostOnce => Extent::OneAtQos0,
            Qos::AtLeastOnce => Extent::OneAtQos1,
            Qos::ExactlyOnce => Extent::OneAtQos2,
        };
        (first, extent)
    }
}

impl From<(QueueId, Extent)> for Target {
    #[inline]
    fn from((first, extent): (QueueId, Extent)) -> Self {
        match extent {
            Extent::OneAtQos0 => Self::one(first, Qos::AtMostOnce),
            Extent::OneAtQos1 => Self::one(first, Qos::AtLeastOnce),
            Extent::OneAtQos2 => Self::one(first, Qos::ExactlyOnce),
            Extent::Range(qos, more) => Self { first, last: first.saturating_add(more), qos },
        }
    }
}
