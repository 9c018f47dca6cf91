//! The body of an HTTP response.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use hyper::body::{Bytes, Frame, SizeHint};

#[derive(Default)]
pub struct Body {
    whole: Bytes,
    /// For a body that is made while it is sent. An error cuts the connection, so that the client
    /// cannot take a part for the whole.
    parts: Option<LocalBoxStream<'static, io::Result<Bytes>>>,
    /// Set at each part.
    pub has_progressed: Option<Rc<Cell<bool>>>,
}

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { whole: bytes.into(), ..Self::default() }
    }

    #[cfg(feature = "history")]
    pub fn parts(parts: impl futures_util::Stream<Item = io::Result<Bytes>> + 'static) -> Self {
        Self { parts: Some(Box::pin(parts)), ..Self::default() }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(parts) = &mut self.parts else {
            return Poll::Ready(
                (!self.whole.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.whole)))),
            );
        };
        let part = std::task::ready!(parts.poll_next_unpin(cx));
        self.has_progressed.iter().for_each(|flag| flag.set(true));
        Poll::Ready(part.map(|part| part.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.parts.is_none() && self.whole.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        if self.parts.is_some() {
            SizeHint::new()
        } else {
            SizeHint::with_exact(self.whole.len() as u64)
        }
    }
}
