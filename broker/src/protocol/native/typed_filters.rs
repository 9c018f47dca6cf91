//! The filters that a native client has subscribed to with a schema.

use motemq_wire::{Code, schema, topic};

use crate::engine::{ClientId, Engine, Filter, Message, Name, Refusal};
use crate::typed;

/// The most for one connection. Each of its deliveries is matched against them all.
const MAX_FILTERS: usize = 32;

#[derive(Default)]
pub struct TypedFilters(Vec<TypedFilter>);

struct TypedFilter {
    filter: Filter,
    group: Option<Name>,
    schema: Box<[u8]>,
}

impl TypedFilter {
    fn cost(&self) -> usize {
        self.filter.len() + self.schema.len() + 128
    }
}

impl TypedFilters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives a subscription this schema, or none.
    pub fn set(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        (filter, group): &(Filter, Option<Name>),
        schema: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        self.remove(engine, id, filter, group);
        let Some(schema) = schema else { return Ok(()) };
        if schema.len() > schema::MAX_LEN || self.0.len() == MAX_FILTERS {
            let why = format_args!(
                "at most {MAX_FILTERS} filters may have a schema, of at most {} bytes",
                schema::MAX_LEN
            );
            return Err(Refusal::new(Code::UNSUPPORTED, why));
        }
        let typed =
            TypedFilter { filter: filter.clone(), group: group.clone(), schema: schema.into() };
        engine.add_client_state(id, typed.cost()).map(|()| self.0.push(typed))
    }

    pub fn remove(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        filter: &Filter,
        group: &Option<Name>,
    ) {
        let removed = self.0.extract_if(.., |it| (&it.filter, &it.group) == (filter, group));
        engine.remove_client_state(id, removed.map(|it| it.cost()).sum());
    }

    /// A copy of `message` in the type of the first filter that matches it, if it needs and has one.
    pub fn convert(&self, message: &Message) -> Option<Message> {
        let first = self.0.iter().find(|it| topic::matches(&it.filter, &message.topic))?;
        typed::as_schema(message, &first.schema)
    }
}
