//! Postcard's fields, read and written without serde.
//!
//! No call here returns an error. A failure is remembered, and checked once after the last field,
//! since a check after each would take more flash than the fields themselves.

/// Reads fields, and accepts exactly what postcard does. After a failure its values mean nothing.
pub struct Reader<'a> {
    rest: &'a [u8],
    has_failed: bool,
}

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, has_failed: false }
    }

    /// Returns `value`, if every field so far was well formed.
    #[inline(always)]
    pub fn check<T>(&self, value: T) -> Option<T> {
        (!self.has_failed).then_some(value)
    }

    /// The bytes that have not been read.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Reads a `u8`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn byte(&mut self) -> u8 {
        self.rest.split_off_first().copied().unwrap_or_else(|| self.fail())
    }

    /// Reads a `bool`, or whether an `Option` has a value.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn flag(&mut self) -> bool {
        match self.byte() {
            byte @ (0 | 1) => byte == 1,
            _ => self.fail(),
        }
    }

    /// Reads a varint of up to 16 bits.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn u16(&mut self) -> u16 {
        self.varint(u16::BITS) as u16
    }

    /// Reads a varint of up to 32 bits.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn u32(&mut self) -> u32 {
        self.varint(u32::BITS) as u32
    }

    /// Reads a varint of up to 64 bits.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn u64(&mut self) -> u64 {
        self.varint(u64::BITS)
    }

    /// Reads a length, and that many bytes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.varint(usize::BITS) as usize;
        self.rest.split_off(..len).unwrap_or_else(|| self.fail())
    }

    /// Reads a length, and that many bytes of UTF-8.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn text(&mut self) -> &'a str {
        str::from_utf8(self.bytes()).unwrap_or_else(|_| self.fail())
    }

    /// Reads eight bytes that have no length before them.
    #[inline]
    pub fn token(&mut self) -> [u8; 8] {
        let Some((token, rest)) = self.rest.split_first_chunk() else { return self.fail() };
        self.rest = rest;
        *token
    }

    /// A varint may be padded with zeros, but only to the length that `bits` can need.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn varint(&mut self, bits: u32) -> u64 {
        let (mut byte, mut shift) = (self.byte(), 7);
        let mut number = u64::from(byte & 0x7F);
        while byte >= 0x80 {
            byte = self.byte();
            let is_last = shift == bits / 7 * 7;
            if is_last && byte >> (bits % 7) != 0 {
                return self.fail();
            }
            number |= u64::from(byte & 0x7F) << shift;
            shift += 7;
        }
        number
    }

    #[inline(always)]
    fn fail<T: Default>(&mut self) -> T {
        core::hint::cold_path();
        self.has_failed = true;
        T::default()
    }
}

/// Writes the bytes that fit, and counts all of them. With an empty buffer it only measures.
pub struct Writer<'a> {
    out: &'a mut [u8],
    pub(crate) len: usize,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub(crate) fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    /// The length, if all was written.
    #[inline(always)]
    pub(crate) fn fitted(&self) -> Option<usize> {
        (self.len <= self.out.len()).then_some(self.len)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn byte(&mut self, byte: u8) -> &mut Self {
        if let Some(target) = self.out.get_mut(self.len) {
            *target = byte;
        }
        self.len += 1;
        self
    }

    /// Writes a `bool`, or whether an `Option` has a value.
    #[inline(always)]
    pub(crate) fn flag(&mut self, flag: bool) -> &mut Self {
        self.byte(flag.into())
    }

    /// Writes a varint.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8)
    }

    /// Writes `bytes` after their length.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).raw(bytes)
    }

    #[inline(always)]
    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    #[inline]
    pub(crate) fn optional_text(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.flag(true).text(text),
            None => self.flag(false),
        }
    }

    /// Writes `bytes` with no length.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.len;
        self.len += bytes.len();
        if let Some(target) = self.out.get_mut(start..self.len).filter(|target| !target.is_empty())
        {
            target.copy_from_slice(bytes);
        }
        self
    }
}
