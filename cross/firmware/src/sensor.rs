//! The application, on any transport: it publishes typed readings, and takes commands for a valve.

use motemq_client::Qos;
use motemq_client::sans_io::{Buffer, Config, Core, Error, Event, Publication};
use motemq_client::typed::Topic;
use postcard_schema::Schema;
use serde::Serialize;

use crate::{KEEP_ALIVE_S, PERIOD_MS, board};

/// The largest delivery that it takes.
pub const MAX_FRAME: usize = 128;

#[derive(Serialize, Schema)]
pub struct Reading {
    /// `tick` sends even ones at QoS 1, and odd ones at QoS 0.
    pub number: u32,
    celsius: f32,
    pub valve_open: bool,
}

pub struct Sensor {
    readings: Topic<Reading>,
    pub latest: Reading,
    /// When the next reading is due.
    pub due: u64,
}

pub fn config() -> Config<'static> {
    let mut config = Config::new(u64::from_le_bytes(board::random()), MAX_FRAME as u32);
    // With a name, a board that resets ends its old connection, which may hold commands.
    config.name = "board";
    config.keep_alive_s = KEEP_ALIVE_S;
    config.timeout_ms = 2_000;
    config
}

impl Sensor {
    pub fn new<B: Buffer>(core: &mut Core<B>) -> Result<Self, Error> {
        core.subscribe("board/valve", Some("board"), Qos::AtLeastOnce)?;
        let readings = Topic::announce(core, "board/readings", &mut [0; 40])?;
        Ok(Self {
            readings,
            latest: Reading { number: 0, celsius: 21.3, valve_open: false },
            due: 0,
        })
    }

    /// Publishes a reading if one is due. While the outbox is full, the same one waits.
    pub fn tick<B: Buffer>(&mut self, core: &mut Core<B>, now: u64) -> Result<(), Error> {
        if now < self.due {
            return Ok(());
        }
        self.due = now + PERIOD_MS;
        let qos = [Qos::AtLeastOnce, Qos::AtMostOnce][self.latest.number as usize % 2];
        match core.publish(&self.reading(&mut [0; 16])?.qos(qos)) {
            Ok(_) => self.latest.number += 1,
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The latest reading, encoded in `scratch`.
    pub fn reading<'a>(&self, scratch: &'a mut [u8]) -> Result<Publication<'a>, Error> {
        self.readings.publication(&self.latest, scratch)
    }

    /// Applies a valve command, or fails if the command is unknown.
    pub fn handle(&mut self, event: Event) -> Result<(), UnknownCommand> {
        if let Event::Message(command, _) = event {
            self.latest.valve_open = match command.payload {
                b"open" => true,
                b"close" => false,
                _ => return Err(UnknownCommand),
            };
        }
        Ok(())
    }
}

pub struct UnknownCommand;
