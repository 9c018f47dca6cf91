//! The native protocol, on the client crate's core.

use motemq_client::sans_io::{Account, Alias, Config, Core, Event, Publication, StreamLink};
use motemq_wire::{Code, Qos};

use super::stream::Protocol;
use super::{Counter, InTurn, KEEP_ALIVE_S, PeerConfig, Result, Role};
use crate::cli::bench::random;

/// The client state that the stream and UDP peers share.
pub struct Native {
    pub core: Core<Vec<u8>>,
    topics: InTurn<String>,
    alias: Option<Alias>,
    qos: Qos,
    /// The request that must be answered before the peer is ready.
    awaited: Option<u64>,
}

impl Native {
    pub fn new(peer_config: &PeerConfig) -> Result<Self> {
        let (plan, name, topics) = (peer_config.plan, peer_config.name(), peer_config.topics());
        let mut config = Config::new(random(), peer_config.max_frame().try_into()?);
        config.name = &name;
        config.account =
            plan.target.account.as_ref().map(|(key, secret)| Account::new(key, secret));
        config.keep_alive_s = KEEP_ALIVE_S;
        config.timeout_ms = plan.timeout.as_millis().try_into().unwrap_or(u32::MAX);
        if peer_config.role == Role::Consumer {
            config.window = plan.window.try_into()?;
        }
        let mut core = Core::new(vec![0; peer_config.output_bytes()], &config)?;
        let qos = if plan.qos == 0 { Qos::AtMostOnce } else { Qos::AtLeastOnce };
        let alias = topics.first().filter(|_| plan.alias).map(|it| core.alias(it)).transpose()?;
        let filter = plan.filter();
        let awaited = match peer_config.role {
            Role::Consumer => Some(core.subscribe(&filter, plan.durable.then_some(&name), qos)?),
            Role::Remover => Some(core.delete_group(&filter, &name)?),
            Role::Publisher | Role::Idler => None,
        };
        Ok(Self { core, topics: InTurn::new(topics), alias, qos, awaited })
    }

    pub fn is_ready(&self) -> bool {
        self.core.is_connected() && self.awaited.is_none()
    }

    #[inline]
    pub fn publish(&mut self, payload: &[u8]) -> Result<bool> {
        let publication = match self.alias {
            Some(alias) => Publication::aliased(alias, payload),
            None => Publication::new(self.topics.next(), payload),
        };
        match self.core.publish(&publication.qos(self.qos)) {
            Ok(_) => Ok(true),
            Err(error) if error.is_transient() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    #[inline]
    pub fn handle_event(&mut self, event: Event, counter: &mut Counter) -> Result<()> {
        match event {
            Event::Message(message, ticket) => {
                counter.count(message.payload)?;
                self.core.ack(ticket)?;
            }
            // Deleting a group that does not exist counts as success.
            Event::Done { number } | Event::Refused { number, code: Code::NOT_FOUND, .. }
                if self.awaited == Some(number) =>
            {
                self.awaited = None;
            }
            Event::Refused { code, reason, .. } => {
                return Err(
                    format!("the broker refused: {} ({code})", reason.escape_debug()).into()
                );
            }
            Event::Lost(loss) => return Err(loss.to_string().into()),
            _ => {}
        }
        Ok(())
    }
}

pub struct NativeStream {
    client: Native,
    link: StreamLink,
}

impl NativeStream {
    pub fn new(peer_config: &PeerConfig, now: u64) -> Result<Self> {
        let mut client = Native::new(peer_config)?;
        Ok(Self { link: StreamLink::open(&mut client.core, now), client })
    }
}

impl Protocol for NativeStream {
    fn is_ready(&self) -> bool {
        self.client.is_ready()
    }

    fn publish(&mut self, payload: &[u8]) -> Result<bool> {
        self.client.publish(payload)
    }

    fn unconfirmed(&self) -> usize {
        self.client.core.unconfirmed()
    }

    fn handle_input(&mut self, now: u64, input: &mut &[u8], counter: &mut Counter) -> Result<()> {
        while let Some(event) = self.link.handle_input(&mut self.client.core, now, input) {
            self.client.handle_event(event, counter)?;
        }
        Ok(())
    }

    fn poll_transmit(&mut self) -> &[u8] {
        self.link.poll_transmit(&mut self.client.core)
    }

    fn handle_sent(&mut self, now: u64, len: usize) {
        self.link.handle_sent(&mut self.client.core, now, len);
    }

    fn handle_timeout(&mut self, now: u64) -> Result<()> {
        let event = self.link.handle_timeout(&mut self.client.core, now);
        event.map_or(Ok(()), |event| self.client.handle_event(event, &mut Counter::default()))
    }

    fn leave(&mut self) -> Result<()> {
        Ok(self.client.core.goodbye()?)
    }
}
