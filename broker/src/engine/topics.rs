//! The topics that an operator can see: those with statistics, and those that are retained.

use super::Engine;
use super::model::Topic;

/// One topic at a glance.
#[derive(Clone, Copy, Debug)]
pub struct TopicView<'a> {
    pub messages: u64,
    /// Messages a second.
    pub rate: f32,
    pub retained: bool,
    /// How many queues a message would reach.
    pub queues: usize,
    /// The rest is of its last message. `payload` may be only the start of `size` bytes.
    pub received_at: u64,
    pub size: usize,
    pub options: &'a [u8],
    pub payload: &'a [u8],
}

/// How far a walk through the topics has come.
#[derive(Debug)]
pub enum TopicCursor {
    Tracked(usize),
    Retained(Option<Topic>),
}

impl Engine {
    /// Keeps statistics of topics from now on, in at most `bytes` of the budget.
    pub fn track_topics(&mut self, bytes: usize) {
        self.topics.limit = bytes;
    }

    /// Shows `visit` about `most` topics with their rates, in no order, and returns where to go on.
    pub fn walk_topics(
        &self,
        cursor: TopicCursor,
        most: usize,
        visit: &mut dyn FnMut(&Topic, f32),
    ) -> Option<TopicCursor> {
        match cursor {
            TopicCursor::Tracked(from) if from >= self.topics.len() => {
                Some(TopicCursor::Retained(None))
            }
            TopicCursor::Tracked(from) => {
                let slice = self.topics.iter_from(from).take(most);
                slice.for_each(|(topic, activity)| visit(topic, activity.rate(self.now.steady)));
                Some(TopicCursor::Tracked(from + most))
            }
            TopicCursor::Retained(after) => {
                let mut last = None;
                for value in self.retained.iter(after.as_deref()).take(most) {
                    if self.topics.get(&value.topic).is_none() {
                        visit(&value.topic, 0.0);
                    }
                    last = Some(&value.topic);
                }
                last.map(|topic| TopicCursor::Retained(Some(topic.clone())))
            }
        }
    }

    pub fn topic_view(&mut self, topic: &Topic) -> Option<TopicView<'_>> {
        self.find_queues(topic);
        let (now, value) = (self.now, self.retained.get(topic));
        let (retained, queues) = (value.is_some(), self.reached.len());
        let Some(activity) = self.topics.get(topic) else {
            return value.map(|value| TopicView {
                messages: 0,
                rate: 0.0,
                retained,
                queues,
                received_at: value.received_at,
                size: value.payload().len(),
                options: value.options(),
                payload: value.payload(),
            });
        };
        Some(TopicView {
            messages: activity.messages,
            rate: activity.rate(now.steady),
            retained,
            queues,
            received_at: now.wall_at(activity.heard_at),
            size: activity.size as usize,
            options: activity.options(),
            payload: activity.payload(),
        })
    }

    /// Counts a message that is being routed. Statistics never take the budget's last quarter.
    #[inline]
    pub(super) fn note_topic(&mut self, topic: &Topic, options: &[u8], payload: &[u8]) {
        if cfg!(not(feature = "api")) {
            return;
        }
        let spare = (self.limits.memory_budget / 4 * 3).saturating_sub(self.memory_used());
        self.topics.note(self.now.steady, topic, options, payload, spare);
    }
}
