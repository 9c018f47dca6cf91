//! The count of memory in use, which the budget is held against.

use std::cell::Cell;
use std::rc::Rc;

/// A running total of bytes.
#[derive(Clone, Debug, Default)]
pub struct Meter(Rc<Cell<usize>>);

impl Meter {
    pub fn used(&self) -> usize {
        self.0.get()
    }

    /// Counts `bytes` for as long as the charge lives.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.set(self.used() + bytes);
        Charge { meter: self.clone(), bytes }
    }
}

/// Bytes on a [`Meter`]. The owner of the memory holds the charge, so both are freed together.
#[derive(Debug)]
pub struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Charge {
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        self.meter.0.set(self.meter.used() - self.bytes + bytes);
        self.bytes = bytes;
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub fn remove(&mut self, bytes: usize) {
        self.set(self.bytes - bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
