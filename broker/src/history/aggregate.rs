//! Sums up values, for the steps of a query and for summaries.

use super::value::{Number, Value};

/// The minimum, the mean and the maximum of some values. A boolean counts as 0 or 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aggregate {
    /// The least and the greatest value, each with its nearest `f64`.
    range: Option<[(f64, Value); 2]>,
    sum: f64,
    count: u64,
    has_gap: bool,
}

impl Aggregate {
    pub fn is_empty(&self) -> bool {
        self.count == 0 && !self.has_gap
    }

    /// How many values it has, without the gaps.
    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline(always)]
    pub fn add(&mut self, value: Value) {
        let Some(size) = value.to_f64() else { return self.has_gap = true };
        let [least, most] = self.range.get_or_insert([(size, value); 2]);
        if size < least.0 {
            *least = (size, value);
        } else if size > most.0 {
            *most = (size, value);
        }
        (self.sum, self.count) = (self.sum + size, self.count + 1);
    }

    /// The three figures by name. They are gaps if all the values were.
    pub fn values(&self) -> [(&'static str, Value); 3] {
        let number = |value| match value {
            Value::Bool(is_on) => {
                Number::new(false, u64::from(is_on), 0).map_or(value, Value::Number)
            }
            other => other,
        };
        let [min, max] = self.range.map_or([Value::Gap; 2], |range| range.map(|it| number(it.1)));
        // Further digits would only show the error of the sum.
        let mean = || Number::parse(format!("{:.11e}", self.sum / self.count as f64).as_bytes());
        let is_steady = self.range.is_none_or(|[least, most]| least.0 == most.0);
        let mean = if is_steady { min } else { mean().map_or(Value::Gap, Value::Number) };
        [("min", min), ("mean", mean), ("max", max)]
    }
}
