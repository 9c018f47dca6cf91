//! A client of the engine that is part of the broker itself.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use crate::engine::{ClientId, ClientSettings, Connect, Name, Output, Refusal};
use crate::hub::{Hub, Wake};

/// It says goodbye when it is dropped, which must not happen during a turn.
pub struct LocalClient {
    hub: Rc<Hub>,
    pub id: ClientId,
}

impl LocalClient {
    /// `window` is how many deliveries may await an ack.
    pub fn connect(hub: &Rc<Hub>, account: Option<Name>, window: u16) -> Result<Self, Refusal> {
        let settings = ClientSettings::internal(window);
        let hello = Connect { account, name: None, session: None, will: None, settings };
        let id = hub.turn(|core| core.engine.connect(hello))?.id;
        hub.turn(|core| core.engine.note_internal(id));
        Ok(Self { id, hub: hub.clone() })
    }

    pub async fn output(&self) -> Output {
        poll_fn(|cx| {
            self.hub.turn(|core| {
                core.set_waker(self.id, Some(Wake::Task(cx.waker().clone())));
                core.engine.poll_output(self.id).map_or(Poll::Pending, Poll::Ready)
            })
        })
        .await
    }
}

impl Drop for LocalClient {
    fn drop(&mut self) {
        self.hub.turn(|core| {
            core.set_waker(self.id, None);
            core.engine.goodbye(self.id);
            core.engine.release(self.id);
        });
    }
}
