//! Encodes records into a buffer.

use postcard::ser_flavors::Flavor;

use super::{Record, Stored};

/// Encoded records on their way to or from the disk thread, each after its length.
#[derive(Clone, Debug, Default)]
pub struct Records(Vec<u8>);

impl Records {
    pub fn push(&mut self, record: &Record<'_>) {
        let start = self.0.len();
        self.0.extend_from_slice(&[0; 4]);
        record.encode(&mut self.0);
        let len = (self.0.len() - start - 4) as u32;
        self.0[start..start + 4].copy_from_slice(&len.to_le_bytes());
    }

    /// Adds records until there are `max_bytes`, and then returns the key of the last one added.
    pub fn fill<'a, K>(
        &mut self,
        mut records: impl Iterator<Item = (K, Record<'a>)>,
        max_bytes: usize,
    ) -> Option<K> {
        records.find_map(|(key, record)| {
            self.push(&record);
            (self.bytes() >= max_bytes).then_some(key)
        })
    }

    pub fn push_encoded(&mut self, record: &[u8]) {
        self.0.extend_from_slice(&(record.len() as u32).to_le_bytes());
        self.0.extend_from_slice(record);
    }

    pub fn append(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each record, still encoded.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut bytes = self.0.as_slice();
        std::iter::from_fn(move || {
            let (len, rest) = bytes.split_first_chunk()?;
            let record;
            (record, bytes) = rest.split_at(u32::from_le_bytes(*len) as usize);
            Some(record)
        })
    }

    /// The bodies among them.
    pub fn messages(&self) -> impl Iterator<Item = Stored<'_>> {
        self.iter().filter_map(|bytes| match Record::decode(bytes)? {
            Record::Message(stored) => Some(stored),
            _ => None,
        })
    }
}

impl Record<'_> {
    /// Appends the record to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        postcard::serialize_with_flavor(self, Append(out)).expect("a Vec takes any record");
    }
}

impl<'a> FromIterator<Record<'a>> for Records {
    fn from_iter<I: IntoIterator<Item = Record<'a>>>(records: I) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|record| all.push(&record));
        all
    }
}

/// Lets postcard write to the end of a borrowed `Vec`.
struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most are short varints, for which a call to copy would cost the most.
        match bytes.len() {
            ..4 => bytes.iter().for_each(|&byte| self.0.push(byte)),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
