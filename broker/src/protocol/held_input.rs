//! A connection's input, held back while the password in its hello is being checked.

use crate::engine::{Charge, Engine, Refusal};

/// The transport stops reading at the end of its turn, so this holds at most one turn's input.
pub struct HeldInput {
    /// Whether each piece is a JSON frame. If not, they are pieces of a stream.
    is_json: bool,
    pieces: Vec<(Box<[u8]>, Charge)>,
}

impl HeldInput {
    /// An entry in the list, and its allocation's header.
    const PIECE_COST: usize = 64;

    pub fn new(is_json: bool) -> Self {
        Self { is_json, pieces: Vec::new() }
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// Fails if the memory budget has no room for `bytes`.
    pub fn push(&mut self, engine: &mut Engine, bytes: &[u8]) -> Result<(), Refusal> {
        let charge = engine.reserve_input(bytes.len() + Self::PIECE_COST)?;
        self.pieces.push((bytes.into(), charge));
        Ok(())
    }

    pub fn into_pieces(self) -> impl Iterator<Item = Box<[u8]>> {
        self.pieces.into_iter().map(|(bytes, _)| bytes)
    }
}
