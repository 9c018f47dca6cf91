//! Compresses a sequence of integers that changes little, or at a steady pace.
//!
//! Each step from one integer to the next is stored less the median step, divided by the greatest
//! common divisor of what is left, in the Exp-Golomb code of the order that is shortest.

/// Every integer must be smaller than this, with either sign.
pub const LIMIT: i64 = 1 << 58;

pub fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Writes `bytes` after their length.
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_varint(bytes)?.try_into().ok()?;
    bytes.split_off(..len)
}

pub fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// Writes the integers. The reader must know how many they are.
pub fn put(integers: &[i64], out: &mut Vec<u8>) {
    let Some(&first) = integers.first() else { return };
    put_varint(zigzag(first), out);
    let mut steps = Vec::from_iter(integers.windows(2).map(|pair| pair[1] - pair[0]));
    if steps.is_empty() {
        return;
    }
    let median = *steps.clone().select_nth_unstable(steps.len() / 2).1;
    let divisor = steps.iter().fold(0, |all, step| gcd(all, (step - median).unsigned_abs()));
    put_varint(zigzag(median), out);
    put_varint(divisor, out);
    if divisor == 0 {
        return;
    }
    steps.iter_mut().for_each(|step| *step = zigzag((*step - median) / divisor as i64) as i64);
    let mut widths = [0_u64; 65];
    steps.iter().for_each(|step| widths[(64 - step.leading_zeros()) as usize] += 1);
    // A code of `width` bits takes about this many at `order`.
    let size = |order: u64| -> u64 {
        let bits = |width: u64| order + 1 + (2 * width.saturating_sub(order)).saturating_sub(1);
        (0..)
            .zip(widths)
            .map(|(width, count)| count * (bits(width) + u64::from(width > order)))
            .sum()
    };
    let rough = (0..62).min_by_key(|&order| size(order)).unwrap_or(0) as u32;
    let exact = |order: &u32| -> u64 {
        steps.iter().map(|&code| u64::from(2 * ((code as u64 >> order) + 1).ilog2() + order)).sum()
    };
    let order = (rough.saturating_sub(1)..=(rough + 1).min(61)).min_by_key(exact).unwrap_or(0);
    out.push(order as u8);
    let mut writer = BitWriter::new(out);
    for &code in &steps {
        let number = code as u64 + (1 << order);
        let (top, zeros) = (number.ilog2(), number.ilog2() - order);
        writer.put(1 << zeros, zeros + 1);
        writer.put(number ^ 1 << top, top);
    }
    writer.finish();
}

/// Reads `count` integers, in place of those in `out`.
pub fn take(bytes: &mut &[u8], count: usize, out: &mut Vec<i64>) -> Option<()> {
    out.clear();
    if count == 0 {
        return Some(());
    }
    let mut last = unzigzag(take_varint(bytes)?);
    out.push(last);
    if count == 1 {
        return Some(());
    }
    let (median, divisor) = (unzigzag(take_varint(bytes)?), take_varint(bytes)? as i64);
    let order = if divisor == 0 { 0 } else { u32::from(*bytes.split_off_first()?) };
    let mut reader = BitReader::new(bytes);
    out.resize(count, 0);
    if divisor != 0 {
        reader.take_codes(order, &mut out[1..])?;
    }
    for slot in &mut out[1..] {
        last = last.wrapping_add(median).wrapping_add(unzigzag(*slot as u64).wrapping_mul(divisor));
        *slot = last;
    }
    reader.finish().map(|rest| *bytes = rest)
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while a != 0 {
        (a, b) = (b % a, a);
    }
    b
}

/// Writes bits, from the lowest of each byte.
pub struct BitWriter<'a> {
    out: &'a mut Vec<u8>,
    bits: u128,
    count: u32,
}

impl<'a> BitWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, bits: 0, count: 0 }
    }

    pub fn put(&mut self, bits: u64, count: u32) {
        (self.bits, self.count) = (self.bits | u128::from(bits) << self.count, self.count + count);
        while self.count >= 8 {
            self.out.push(self.bits as u8);
            (self.bits, self.count) = (self.bits >> 8, self.count - 8);
        }
    }

    pub fn finish(mut self) {
        self.put(0, 7);
    }
}

/// Reads such bits. Past the end it reads zeros, and `finish` then fails.
pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    /// One look shows at least this many bits.
    const VISIBLE: u32 = 57;

    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Takes at most 32 bits.
    pub fn take(&mut self, count: u32) -> u64 {
        let bits = self.peek() & ((1 << count) - 1);
        self.position += count as usize;
        bits
    }

    /// The bytes after the last one that was read from.
    pub fn finish(self) -> Option<&'a [u8]> {
        self.bytes.get(self.position.div_ceil(8)..)
    }

    /// Fills `out` with codes. One look serves for as many as it shows whole.
    #[inline(never)]
    fn take_codes(&mut self, order: u32, out: &mut [i64]) -> Option<()> {
        let mut count = 0;
        while count < out.len() {
            let (mut bits, mut left) = (self.peek(), Self::VISIBLE);
            while let zeros = (bits | 1 << 63).trailing_zeros()
                && let Some(rest) = left.checked_sub(2 * zeros + 1 + order)
                && let Some(slot) = out.get_mut(count)
            {
                let top = 1 << (zeros + order);
                *slot = ((bits >> (zeros + 1) & (top - 1) | top) - (1 << order)) as i64;
                (bits, left, count) = (bits >> (left - rest), rest, count + 1);
            }
            self.position += (Self::VISIBLE - left) as usize;
            if left == Self::VISIBLE {
                (out[count], count) = (self.take_long_code(order)? as i64, count + 1);
            }
        }
        Some(())
    }

    #[cold]
    fn take_long_code(&mut self, order: u32) -> Option<u64> {
        let top = (order..64).find(|_| self.take(1) == 1)?;
        let low = self.take(top.min(32)) | self.take(top.saturating_sub(32)) << 32;
        Some((low | 1 << top) - (1 << order))
    }

    #[inline(always)]
    fn peek(&self) -> u64 {
        let rest = self.bytes.get(self.position / 8..).unwrap_or_default();
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        u64::from_le_bytes(word) >> (self.position % 8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_every_size_come_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3_000 {
            let (small, large) = (1 << random.u32(..58), 1 << random.u32(..=58));
            let integers = Vec::from_iter((0..random.usize(..40)).map(|_| {
                let size: i64 = if random.u8(..8) == 0 { large } else { small };
                random.i64(1 - size..size)
            }));
            let (mut bytes, mut back) = (Vec::new(), Vec::new());
            put(&integers, &mut bytes);
            bytes.push(7);
            let mut rest = &bytes[..];
            take(&mut rest, integers.len(), &mut back).unwrap();
            assert_eq!((back, rest), (integers, &[7][..]));
        }
    }

    #[test]
    fn a_steady_pace_takes_no_bits() {
        let mut bytes = Vec::new();
        put(&Vec::from_iter((0..1000).map(|step| 5 + 60 * step)), &mut bytes);
        assert_eq!(bytes, [10, 120, 0]);
    }
}
