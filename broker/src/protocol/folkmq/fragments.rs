//! Joins a message that comes in several frames.

use motemq_wire::Code;

use super::frame::{Frame, Meta};
use crate::engine::{Charge, Engine, Refusal};

/// A client's threads may interleave their messages. Past this many, the oldest was abandoned.
const MAX_OPEN: usize = 8;

#[derive(Default)]
pub struct Fragments(Vec<Joined>);

/// A message, with the event and meta of its first fragment.
pub struct Joined {
    sid: String,
    event: String,
    meta: String,
    data: Vec<u8>,
    len: usize,
    last_index: u32,
    _charge: Charge,
}

impl Fragments {
    /// Takes fragment number `index`, and returns the message if that completes it.
    ///
    /// After an error the message's other fragments are ignored, so that it is answered once.
    pub fn add(
        &mut self,
        engine: &mut Engine,
        frame: &Frame<'_>,
        index: &str,
    ) -> Result<Option<Joined>, Refusal> {
        let open =
            self.0.iter().position(|joined| joined.sid == frame.sid).map(|at| self.0.remove(at));
        let mut joined = match open {
            _ if index == "1" => Joined::begin(engine, frame)?,
            Some(joined) => joined,
            None => return Ok(None),
        };
        joined.last_index += 1;
        if index.parse() != Ok(joined.last_index)
            || frame.data.len() > joined.len - joined.data.len()
        {
            let why = "a message's fragments are out of order, or longer than its Data-Length";
            return Err(Refusal::new(Code::MALFORMED, why));
        }
        joined.data.extend_from_slice(frame.data);
        if joined.data.len() == joined.len {
            return Ok(Some(joined));
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_OPEN - 1));
        self.0.push(joined);
        Ok(None)
    }
}

impl Joined {
    pub fn frame(&self, flag: u32) -> Frame<'_> {
        Frame { flag, sid: &self.sid, event: &self.event, meta: Meta(&self.meta), data: &self.data }
    }

    fn begin(engine: &mut Engine, first: &Frame<'_>) -> Result<Self, Refusal> {
        let len = first.meta.get("Data-Length").and_then(|len| len.parse().ok());
        let len = len
            .ok_or_else(|| Refusal::new(Code::MALFORMED, "a first fragment needs a Data-Length"))?;
        engine.limits().check_size(len)?;
        let charge = engine.reserve_input(len + first.meta.0.len())?;
        Ok(Self {
            sid: first.sid.into(),
            event: first.event.into(),
            meta: first.meta.0.into(),
            data: Vec::with_capacity(len),
            len,
            last_index: 0,
            _charge: charge,
        })
    }
}
