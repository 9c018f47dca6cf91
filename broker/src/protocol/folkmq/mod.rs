//! FolkMQ's protocol, for its clients from 1.0.10 to 1.7. `docs/folkmq.md` says what is offered.
//!
//! A FolkMQ consumer is a member of a group, and everything else follows from that.

mod fragments;
mod frame;
mod message;
mod requests;

use std::collections::BTreeMap;
use std::rc::Rc;

use motemq_wire::Code;

use super::ProtocolHandler;
use crate::access::{Gate, Login};
use crate::engine::{
    Charge, ClientId, ClientSettings, Connect, Delivery, Engine, Message, Name, Output, Protocol,
    Refusal,
};
use crate::typed;
use fragments::Fragments;
use frame::{Frame, Framing, Meta};
use requests::PendingRequest;

/// Clients ping every 6 or 20 s. One and a half times this is the 60 s that Socket.D allows.
const KEEP_ALIVE: u64 = 40_000;
/// The protocol has no window. This keeps a fast consumer busy, and shares work fairly.
const WINDOW: u16 = 256;
/// The most data that a client takes in one frame.
const MAX_DATA: usize = 16 << 20;

pub struct Folkmq {
    gate: Gate,
    /// Known from the first frame.
    framing: Option<Framing>,
    client: Option<ClientId>,
    /// The Connack, until it is sent.
    connack: Vec<u8>,
    /// A client from before 1.2. It may take any reply to a publish for a confirm.
    is_old: bool,
    /// The reason for the Close frame, once one has been sent.
    close_reason: Option<Refusal>,
    requests: u64,
    pending: BTreeMap<u64, PendingRequest>,
    group_names: Vec<Name>,
    fragments: Fragments,
    charge: Option<Charge>,
}

impl Folkmq {
    pub fn new(gate: Gate) -> Self {
        Self {
            gate,
            framing: None,
            client: None,
            connack: Vec::new(),
            is_old: false,
            close_reason: None,
            requests: 0,
            pending: BTreeMap::new(),
            group_names: Vec::new(),
            fragments: Fragments::default(),
            charge: None,
        }
    }

    fn framing(&self) -> Framing {
        self.framing.unwrap_or(Framing::Plain)
    }

    fn connect(&mut self, engine: &mut Engine, frame: &Frame<'_>) -> Result<(), Refusal> {
        if frame.flag != frame::CONNECT {
            return Err(Refusal::new(
                Code::PROTOCOL,
                "a FolkMQ client's first frame must be Connect",
            ));
        }
        // The parameters are those of the client's URL, overlaid with the meta.
        let url = str::from_utf8(frame.data).ok().filter(|url| !url.is_empty());
        self.gate.note_url(url.unwrap_or(frame.event));
        let secret = frame.meta.get("sk").unwrap_or_default().as_bytes();
        let login = frame.meta.get("ak").map(|key| Login { key, secret });
        let account = self.gate.admit(engine.now().steady, login)?;
        let settings = ClientSettings {
            epoch: 0,
            window: WINDOW,
            max_frame: MAX_DATA,
            frame_len: |delivery| delivery.message.payload().len(),
            keep_alive: KEEP_ALIVE,
        };
        // The client's name is not passed on: many instances of a program share it, and the
        // engine's names are unique.
        self.client = Some(
            engine
                .connect(Connect { account, name: None, session: None, will: None, settings })?
                .id,
        );
        self.charge = Some(engine.new_charge());
        self.is_old = frame.meta.get("folkmq-version").is_none();
        let meta = Meta("Socket.D=1.0&folkmq-version=3");
        self.framing().put(&Frame { flag: frame::CONNACK, meta, ..*frame }, &mut self.connack);
        Ok(())
    }

    fn handle_fragment(
        &mut self,
        engine: &mut Engine,
        id: ClientId,
        frame: &Frame<'_>,
        index: &str,
    ) {
        match self.fragments.add(engine, frame, index) {
            Ok(Some(joined)) => self.handle_request(engine, id, &joined.frame(frame.flag)),
            Ok(None) => {}
            Err(refusal) => self.refuse(engine, id, frame, refusal),
        }
    }

    fn put_delivery(&self, delivery: &Delivery, out: &mut Vec<u8>) {
        // A delivery's sid is its tag. One that needs no ack gets a sid that cannot be read as a
        // tag.
        let (flag, sid) = match delivery.tag {
            0 => (frame::MESSAGE, format_args!("m{}", delivery.message.shown_id())),
            _ => (frame::REQUEST, format_args!("{}", delivery.tag)),
        };
        let group = self.group_of(delivery.subscription);
        let keys = |meta: &mut frame::MetaWriter<'_>| message::write_keys(delivery, group, meta);
        self.framing().put_head(
            flag,
            &sid,
            "mq.event.distribute",
            keys,
            delivery.message.payload().len(),
            out,
        );
    }

    /// Writes a refusal in the form that this client will notice.
    fn put_refusal(&mut self, pending: &PendingRequest, refusal: Refusal, out: &mut Vec<u8>) {
        let (sid, event, data) = (&*pending.sid, &*pending.event, refusal.reason.as_bytes());
        // These take any reply for success, or the reply for the result.
        let misreads = self.is_old
            || ["mq.event.subscribe", "mq.event.unsubscribe", "mq.event.request"].contains(&event);
        if self.is_old && event == "mq.event.publish" && pending.flag != frame::MESSAGE {
            // It would wait for ever after an Alarm, so it is disconnected unconfirmed.
            self.put_close(&refusal, out);
            self.close_reason = Some(refusal);
        } else if misreads || pending.flag == frame::MESSAGE {
            self.framing()
                .put(&Frame { flag: frame::ALARM, sid, event, meta: Meta(""), data }, out);
        } else {
            self.framing().put(
                &Frame { flag: frame::REPLY_END, sid, event, meta: Meta("mq.confirm=0"), data },
                out,
            );
        }
    }

    /// Code 1000 would be apt for a shutdown, but the Python client doesn't come back after it.
    fn put_close(&self, refusal: &Refusal, out: &mut Vec<u8>) {
        let close = Frame {
            flag: frame::CLOSE,
            meta: Meta("code=1001"),
            data: refusal.reason.as_bytes(),
            ..Frame::default()
        };
        self.framing().put(&close, out);
    }
}

impl ProtocolHandler for Folkmq {
    fn protocol(&self) -> Protocol {
        Protocol::Folkmq
    }

    fn client(&self) -> Option<ClientId> {
        self.client
    }

    fn frame_len(&self, bytes: &[u8]) -> Result<Option<usize>, Refusal> {
        self.framing
            .or_else(|| Framing::detect(bytes))
            .map_or(Ok(None), |framing| framing.frame_len(bytes))
    }

    fn handle_frame(&mut self, engine: &mut Engine, bytes: &[u8]) -> Result<(), Refusal> {
        if let Some(refusal) = self.close_reason.take() {
            return Err(refusal);
        }
        self.framing = self.framing.or_else(|| Framing::detect(bytes));
        let frame = self.framing().decode(bytes)?;
        let Some(id) = self.client else {
            let connected = self.connect(engine, &frame);
            return connected.inspect_err(|_| self.gate.note_claim("", frame.meta.get("ak")));
        };
        match frame.flag {
            frame::MESSAGE | frame::REQUEST | frame::STREAM => {
                match frame.meta.get("Data-Fragment-Idx") {
                    Some(index) => self.handle_fragment(engine, id, &frame, index),
                    None => self.handle_request(engine, id, &frame),
                }
            }
            // Old clients may answer twice. The first counts, and then the tag is unknown.
            frame::REPLY | frame::REPLY_END | frame::ALARM => match frame.sid.parse() {
                Ok(tag) if frame.flag != frame::ALARM && frame.meta.get("mq.ack") == Some("1") => {
                    engine.ack(id, tag)
                }
                Ok(tag) => engine.nack(id, tag),
                Err(_) => {}
            },
            frame::PING => engine.ping(id),
            frame::PONG | frame::PRESSURE => {}
            // This only announces a close, and acks may follow.
            frame::CLOSE if frame.meta.get("code") == Some("1000") => engine.set_window(id, 0),
            frame::CLOSE => engine.goodbye(id),
            flag => {
                return Err(Refusal::new(
                    Code::PROTOCOL,
                    format_args!("a FolkMQ frame with flag {flag} has no place here"),
                ));
            }
        }
        Ok(())
    }

    fn handle_skipped(&mut self, _: &mut Engine, _: &[u8], why: Refusal) -> Result<(), Refusal> {
        Err(why)
    }

    fn put_welcome(&mut self, _: &Engine, out: &mut Vec<u8>) {
        out.append(&mut std::mem::take(&mut self.connack));
    }

    fn encode<'a>(&mut self, output: &'a mut Output, out: &mut Vec<u8>) -> Option<&'a Rc<Message>> {
        match *output {
            Output::Deliver(ref mut delivery) => {
                typed::translate(&mut delivery.message);
                self.put_delivery(delivery, out);
                return Some(&delivery.message);
            }
            Output::Confirm { number, .. } | Output::Done { number } => {
                let pending = self
                    .take_pending(number, false)
                    .filter(|pending| pending.flag != frame::MESSAGE)?;
                let (sid, event, meta) = (&*pending.sid, &*pending.event, Meta("mq.confirm=1"));
                self.framing()
                    .put(&Frame { flag: frame::REPLY_END, sid, event, meta, data: &[] }, out);
            }
            Output::Refuse { number, ref refusal } => match self.take_pending(number, true) {
                Some(pending) => self.put_refusal(&pending, refusal.clone(), out),
                // It subscribes again when it reconnects, and has no other way to learn of this.
                None if refusal.code == Code::GROUP_DELETED => {
                    self.put_close(refusal, out);
                    self.close_reason = Some(refusal.clone());
                }
                None => {}
            },
            Output::Pong => self.framing().put_bare(frame::PONG, out),
            Output::Probe | Output::Asleep { .. } | Output::Piece(_) => {}
            Output::Close(ref refusal) => self.put_close(refusal, out),
        }
        None
    }

    fn needs_whole_frames(&self) -> bool {
        true
    }
}
