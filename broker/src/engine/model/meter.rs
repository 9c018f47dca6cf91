//! The count of memory in use, which the budget is held against.

use std::cell::Cell;
use std::collections::VecDeque;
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

    /// Appends to a list, and counts the capacity that it gains. That is only an eighth at a time,
    /// because one broadcast can make the lists of all clients grow at once.
    #[inline(always)]
    pub fn push<'a, T>(&mut self, list: &'a mut VecDeque<T>, item: T) -> &'a mut T {
        if list.len() == list.capacity() {
            self.resize(list, |list| {
                list.reserve_exact(list.len().clamp(1, 4).max(list.len() / 8))
            });
        }
        list.push_back_mut(item)
    }

    /// Frees the spare capacity that a burst left in such a list.
    pub fn shrink<T>(&mut self, list: &mut VecDeque<T>) {
        self.resize(list, |list| list.shrink_to(2 * list.len()));
    }

    #[cold]
    fn resize<T>(&mut self, list: &mut VecDeque<T>, change: impl FnOnce(&mut VecDeque<T>)) {
        self.remove(list.capacity() * size_of::<T>());
        change(list);
        self.add(list.capacity() * size_of::<T>());
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
