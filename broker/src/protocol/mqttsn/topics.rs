//! Topic ids: those that the settings predefine, and those that one client has registered.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use motemq_wire::Code;

use super::codec::{FilterRef, TopicRef};
use super::text;
use crate::engine::{Charge, ClientId, Engine, Filter, Quoted, Refusal, Topic};

/// Some clients keep all kinds of id in one table. So registered ids lie above the usual predefined
/// ones, and below any printable short name.
const MIN_TOPIC_ID: u16 = 0x0400;
pub const MAX_TOPIC_ID: u16 = 0x1FFF;
/// How many topics a client may name, and how many more the broker may register with it. Beyond
/// that, the least recently used one loses its id, and has to be registered again.
const MAX_REGISTERED: usize = 256;

#[derive(Debug, Default)]
pub struct PredefinedTopics {
    by_id: BTreeMap<u16, Topic>,
    by_topic: BTreeMap<Topic, u16>,
}

/// The topic ids of one client.
#[derive(Debug)]
pub struct Topics {
    predefined: Rc<PredefinedTopics>,
    /// The least recently used comes first.
    registered: VecDeque<Registration>,
    last_id: u16,
}

#[derive(Debug)]
struct Registration {
    id: u16,
    topic: Topic,
    /// Whether the client named it. The many topics of a wildcard never push those out.
    is_from_client: bool,
    /// Whether the client has been told the id.
    is_known: bool,
    charge: Charge,
}

/// How a delivery can name its topic.
pub enum Naming {
    Known(TopicRef),
    /// The client must first accept a REGISTER with this id.
    Unknown(u16),
}

impl PredefinedTopics {
    /// Takes topics that the settings have checked.
    pub fn new(topics: &BTreeMap<u16, String>) -> Self {
        let by_id = BTreeMap::from_iter(topics.iter().map(|(&id, name)| (id, Topic::stored(name))));
        Self { by_topic: by_id.iter().map(|(&id, topic)| (topic.clone(), id)).collect(), by_id }
    }

    /// The topic of a PUBLISH that uses no registered id.
    pub fn resolve(&self, engine: &Engine, topic: TopicRef) -> Result<Topic, Refusal> {
        match topic {
            TopicRef::Predefined(id) => self.get(id).cloned(),
            TopicRef::Short(name) => parse_topic(engine, &name),
            TopicRef::Registered(id) => {
                let why =
                    format_args!("the topic id {id} is not registered; send a REGISTER first");
                Err(Refusal::new(Code::NOT_FOUND, why))
            }
        }
    }

    fn get(&self, id: u16) -> Result<&Topic, Refusal> {
        let why = format_args!("the topic id {id} is not predefined; add it to mqttsn.topics");
        self.by_id.get(&id).ok_or_else(|| Refusal::new(Code::NOT_FOUND, why))
    }
}

impl Topics {
    /// The ids start at a `random` one. An id that a client has kept from an earlier connection is
    /// then almost always refused, and not taken for another topic.
    pub fn new(predefined: Rc<PredefinedTopics>, random: u64) -> Self {
        let last_id = MIN_TOPIC_ID + (random % u64::from(MAX_TOPIC_ID - MIN_TOPIC_ID)) as u16;
        Self { predefined, registered: VecDeque::new(), last_id }
    }

    pub fn resolve(&mut self, engine: &Engine, topic: TopicRef) -> Result<Topic, Refusal> {
        match self.touch(|it| topic == TopicRef::Registered(it.id)) {
            Some(registration) => Ok(registration.topic.clone()),
            None => self.predefined.resolve(engine, topic),
        }
    }

    pub fn resolve_filter(
        &self,
        engine: &Engine,
        filter: FilterRef<'_>,
    ) -> Result<Filter, Refusal> {
        let name = match &filter {
            FilterRef::Name(name) => text("filter", name)?,
            FilterRef::Short(name) => text("filter", name)?,
            &FilterRef::Predefined(id) => self.predefined.get(id)?,
        };
        if name.starts_with("$share/") {
            let why = format_args!("MQTT-SN has no shared subscriptions, such as {}", Quoted(name));
            return Err(Refusal::new(Code::UNSUPPORTED, why));
        }
        Filter::parse(name, engine.limits().max_topic)
    }

    /// The id of a topic that the client has named.
    pub fn register(&mut self, engine: &mut Engine, topic: Topic) -> Result<u16, Refusal> {
        if let Some(registration) = self.touch(|it| it.topic == topic) {
            let id = registration.id;
            if !std::mem::replace(&mut registration.is_from_client, true) {
                self.trim(true);
            }
            return Ok(id);
        }
        let charge = engine.reserve_state(self.bytes(), Registration::cost(&topic))?;
        Ok(self.insert(topic, true, charge))
    }

    pub fn name_for_delivery(
        &mut self,
        engine: &mut Engine,
        client: ClientId,
        topic: &Topic,
    ) -> Naming {
        if let Some(&mut Registration { id, is_known, .. }) = self.touch(|it| it.topic == *topic) {
            return if is_known {
                Naming::Known(TopicRef::Registered(id))
            } else {
                Naming::Unknown(id)
            };
        }
        // A client that gets the topic through a wildcard may never have heard of its id.
        if let Some(&id) = self.predefined.by_topic.get(topic)
            && engine.is_subscribed(client, &Filter::stored(topic), None)
        {
            return Naming::Known(TopicRef::Predefined(id));
        }
        match topic.as_bytes().try_into() {
            Ok(name) => Naming::Known(TopicRef::Short(name)),
            Err(_) => Naming::Unknown(self.register_for_delivery(engine, topic)),
        }
    }

    /// Has the topic of a delivery registered, because the client did not know how it was named.
    pub fn handle_unknown(&mut self, engine: &mut Engine, topic: &Topic) {
        match self.touch(|it| it.topic == *topic) {
            Some(registration) => registration.is_known = false,
            None => drop(self.register_for_delivery(engine, topic)),
        }
    }

    pub fn set_known(&mut self, id: u16, is_known: bool) {
        self.registered.iter_mut().filter(|it| it.id == id).for_each(|it| it.is_known = is_known);
    }

    /// Has every topic registered again before its next delivery. The ids stay valid.
    pub fn set_all_unknown(&mut self) {
        self.registered.iter_mut().for_each(|it| it.is_known = false);
    }

    /// When memory is short, the client keeps only this one of the broker's registrations.
    fn register_for_delivery(&mut self, engine: &mut Engine, topic: &Topic) -> u16 {
        let cost = Registration::cost(topic);
        let charge = engine.reserve_state(self.bytes(), cost).unwrap_or_else(|_| {
            self.registered.retain(|it| it.is_from_client);
            self.registered.shrink_to_fit();
            engine.new_charge().meter().charge(cost)
        });
        self.insert(topic.clone(), false, charge)
    }

    fn insert(&mut self, topic: Topic, is_from_client: bool, charge: Charge) -> u16 {
        // The search ends, since there are far more ids than registrations.
        let id = loop {
            self.last_id =
                if self.last_id < MAX_TOPIC_ID { self.last_id + 1 } else { MIN_TOPIC_ID };
            if self.registered.iter().all(|it| it.id != self.last_id) {
                break self.last_id;
            }
        };
        self.registered.push_back(Registration {
            id,
            topic,
            is_from_client,
            is_known: false,
            charge,
        });
        self.trim(is_from_client);
        id
    }

    fn trim(&mut self, is_from_client: bool) {
        let is_alike = |it: &Registration| it.is_from_client == is_from_client;
        if self.registered.iter().filter(|it| is_alike(it)).count() > MAX_REGISTERED {
            self.registered.iter().position(is_alike).and_then(|at| self.registered.remove(at));
        }
    }

    /// Finds a registration, and makes it the most recently used.
    fn touch(&mut self, wanted: impl Fn(&Registration) -> bool) -> Option<&mut Registration> {
        let registration = self.registered.remove(self.registered.iter().rposition(wanted)?)?;
        self.registered.push_back(registration);
        self.registered.back_mut()
    }

    fn bytes(&self) -> usize {
        self.registered.iter().map(|it| it.charge.bytes()).sum()
    }
}

impl Registration {
    /// Its name's allocation, and its place in a list that may be half empty.
    fn cost(topic: &Topic) -> usize {
        topic.len() + 32 + 2 * size_of::<Self>()
    }
}

pub fn parse_topic(engine: &Engine, name: &[u8]) -> Result<Topic, Refusal> {
    Topic::parse(text("topic", name)?, engine.limits().max_topic)
}
