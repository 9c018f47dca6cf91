//! A serial line as a socket for datagrams.

use motemq_wire::serial::{self, Decoder};

use crate::sans_io::Buffer;

/// How many bytes go to the port in one write.
const CHUNK_LEN: usize = 32;

/// A UART, a USB serial port or a transparent radio, for a
/// [`DatagramClient`](super::DatagramClient) whose broker listens on `serial://`.
///
/// Every datagram has a checksum, so noise and the device's own log lines do no harm. The port must
/// buffer what arrives between two polls.
#[derive(Debug)]
pub struct Serial<P, B> {
    port: P,
    decoder: Decoder<B>,
}

impl<P, B: Buffer> Serial<P, B> {
    /// `buffer` must hold [`BUFFER_LEN`](serial::BUFFER_LEN) bytes, which is 1,204.
    pub fn new(port: P, buffer: B) -> Result<Self, crate::sans_io::Error> {
        if buffer.as_ref().len() < serial::BUFFER_LEN {
            return Err(crate::sans_io::Error::BufferTooSmall { needed: serial::BUFFER_LEN });
        }
        Ok(Self { port, decoder: Decoder::new(buffer) })
    }

    /// The port, on which the device may write anything else between two polls.
    pub fn port(&mut self) -> &mut P {
        &mut self.port
    }

    /// Copies the datagram that `byte` completes to `room`, and returns its length.
    fn take(&mut self, byte: u8, room: &mut [u8]) -> Option<usize> {
        let datagram = self.decoder.push(byte)?;
        room.get_mut(..datagram.len())?.copy_from_slice(datagram);
        Some(datagram.len())
    }
}

/// Fills `chunk` from `bytes`, and returns the filled part unless there is none.
fn next_chunk<'a>(bytes: &mut impl Iterator<Item = u8>, chunk: &'a mut [u8]) -> Option<&'a [u8]> {
    let len = chunk.iter_mut().zip(bytes).map(|(place, byte)| *place = byte).fold(0, |n, ()| n + 1);
    chunk.get(..len).filter(|filled| !filled.is_empty())
}

#[cfg(feature = "embedded-io")]
impl<P, B: Buffer> super::Socket for Serial<P, B>
where
    P: embedded_io::Read + embedded_io::ReadReady + embedded_io::Write,
{
    type Error = P::Error;

    fn send(&mut self, datagram: &[u8]) -> Result<(), P::Error> {
        let (mut bytes, mut chunk) = (serial::encode(datagram), [0; CHUNK_LEN]);
        while let Some(chunk) = next_chunk(&mut bytes, &mut chunk) {
            self.port.write_all(chunk)?;
        }
        self.port.flush()
    }

    fn receive(&mut self, room: &mut [u8]) -> Result<Option<usize>, P::Error> {
        let mut byte = [0];
        // The bound lets the timers run while a line babbles.
        for _ in 0..2 * serial::BUFFER_LEN {
            if !self.port.read_ready()? || self.port.read(&mut byte)? == 0 {
                break;
            } else if let Some(len) = self.take(byte[0], room) {
                return Ok(Some(len));
            }
        }
        Ok(None)
    }
}

/// The port's `read` must be cancel-safe. A send that is dropped midway is a lost datagram.
#[cfg(feature = "embedded-io-async")]
impl<P, B: Buffer> super::AsyncSocket for Serial<P, B>
where
    P: embedded_io_async::Read + embedded_io_async::Write,
{
    type Error = P::Error;

    async fn send(&mut self, datagram: &[u8]) -> Result<(), P::Error> {
        let (mut bytes, mut chunk) = (serial::encode(datagram), [0; CHUNK_LEN]);
        while let Some(chunk) = next_chunk(&mut bytes, &mut chunk) {
            self.port.write_all(chunk).await?;
        }
        self.port.flush().await
    }

    async fn receive(&mut self, room: &mut [u8]) -> Result<usize, P::Error> {
        let mut byte = [0];
        while self.port.read(&mut byte).await? > 0 {
            if let Some(len) = self.take(byte[0], room) {
                return Ok(len);
            }
        }
        Ok(0)
    }
}
