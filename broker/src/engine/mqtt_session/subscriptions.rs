//! A session's shared subscriptions, and the subscription options of MQTT 5.

use smallvec::SmallVec;

use super::MqttSessions;
use crate::engine::clients::Client;
use crate::engine::context::Context;
use crate::engine::journal::record::{QueueId, Record};
use crate::engine::model::{Delivery, QueueKey, Subscription};
use crate::engine::queues::{Kind, Queues};

impl MqttSessions {
    /// Notes that session `own` is subscribed to a group, or with `None` that it is not.
    pub fn set_shared(
        &mut self,
        own: QueueKey,
        group: QueueId,
        subscription: Option<Subscription>,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let record = Record::Shared { queue: queues[own].id(), group, subscription };
        let state = self.state_mut(queues[own].id(), cx);
        let change =
            i32::from(subscription.is_some()) - i32::from(state.shared.contains_key(&group));
        subscription.into_iter().for_each(|subscription| queues.note_options(own, subscription));
        if change != 0 {
            queues.count_sessions(group, change, cx);
        }
        // A record about a group that was deleted would change nothing.
        if state.apply(&record) && queues[own].is_durable() && queues.stored(group).is_some() {
            queues.redefine(own, &record, &mut cx.journal);
        }
    }

    /// The shared subscriptions of session `own`, whose client has returned.
    pub fn shared(&self, own: QueueKey, queues: &Queues) -> Vec<(QueueId, Subscription)> {
        let shared = self.states.get(&queues[own].id()).into_iter().flat_map(|state| &state.shared);
        shared.map(|(&group, &subscription)| (group, subscription)).collect()
    }

    /// Finds one of those groups, if it still exists and the client may still join it.
    pub fn find_group(group: QueueId, client: &Client, queues: &Queues) -> Option<QueueKey> {
        queues.stored(group).filter(|&key| {
            matches!(queues[key].kind(), Kind::Group { name, filter }
                if client.permissions().check_group(filter, name).is_ok())
        })
    }

    /// Adds the RETAIN flag and the subscription ids to a delivery from queue `key`.
    #[inline(always)]
    pub fn apply_options(
        &self,
        delivery: &mut Delivery,
        client: &Client,
        key: QueueKey,
        queues: &Queues,
    ) {
        let Some(own) = client.own_queue().filter(|&own| queues[own].has_options()) else { return };
        let mut ids = SmallVec::new();
        let apply = |subscription: &Subscription| {
            delivery.retain |= subscription.retain_as_published && delivery.message.retain;
            ids.extend((subscription.id != 0).then_some(subscription.id));
        };
        if own == key {
            queues.router().subscriptions(&delivery.message.topic, queues[key].id(), apply);
        } else if let Some(state) = self.states.get(&queues[own].id()) {
            state.shared.get(&queues[key].id()).into_iter().for_each(apply);
        }
        delivery.subscription_ids = (!ids.is_empty()).then(|| Box::new(ids));
    }
}
