//! One UDP client: its link, and the address that it is at now.

use motemq_wire::datagram::{Data, Datagram, Token};
use motemq_wire::link::Link;
use motemq_wire::{Code, Header};

use super::outflow::Outflow;
use super::{Path, put_header};
use crate::access::Gate;
use crate::engine::{Charge, ClientId, Engine, NEVER, Refusal};
use crate::protocol::{Endpoint, HELLO_TIMEOUT, Native};

/// How long a close is resent for.
const LINGER: u64 = 3_000;
const CHALLENGE_LEN: usize = 18;
const CHALLENGE_INTERVAL: u64 = 500;

pub struct Peer {
    link: Link,
    endpoint: Endpoint,
    outflow: Outflow,
    path: Path,
    probation: Option<Probation>,
    /// When the hello is overdue, or once it is closing, when it is forgotten.
    give_up_at: u64,
    closing: bool,
    pub ready: bool,
    pub timer: u64,
    charge: Charge,
}

/// The state of an address that has not proved it can receive. It may be a victim's, forged.
struct Probation {
    token: Token,
    /// Three times what came from it, less what went to it.
    allowance: usize,
    /// Whether the allowance is holding something back.
    blocked: bool,
    challenge_at: u64,
}

impl Peer {
    pub const COST: usize = size_of::<Self>() + size_of::<Native>() + 128;

    pub fn new(token: Token, path: Path, gate: Gate, engine: &Engine) -> Self {
        Self {
            link: Link::new(token),
            endpoint: Endpoint::new(Box::new(Native::on_datagrams(gate))),
            outflow: Outflow::default(),
            path,
            probation: None,
            give_up_at: engine.now().steady + HELLO_TIMEOUT,
            closing: false,
            ready: false,
            timer: NEVER,
            charge: engine.new_charge(),
        }
    }

    pub fn client(&self) -> Option<ClientId> {
        self.endpoint.client()
    }

    pub fn remote(&self) -> std::net::SocketAddr {
        self.path.remote
    }

    /// `len` is the whole datagram's.
    pub fn handle_data(
        &mut self,
        engine: &mut Engine,
        path: Path,
        data: &Data,
        mut frames: &[u8],
        len: usize,
        random: &mut dyn FnMut() -> Token,
    ) {
        let Some(mut arrival) = self.link.handle_header(engine.now().steady, data) else { return };
        if arrival.newest {
            if path.remote != self.path.remote {
                self.probation = Some(Probation {
                    token: random(),
                    allowance: 0,
                    blocked: false,
                    challenge_at: 0,
                });
            }
            self.path = path;
        }
        if let Some(probation) = self.probation.as_mut().filter(|_| path.remote == self.path.remote)
        {
            probation.allowance = probation.allowance.saturating_add(3 * len);
        }
        self.outflow.handle_acked(self.link.acked());
        // Loose frames that overtook the hello are lost, as any may be.
        let mut open =
            self.endpoint.is_open(engine) && (data.first.is_some() || self.client().is_some());
        while !frames.is_empty() {
            let header = Header::parse(frames).ok().flatten();
            let Some((frame, rest)) =
                header.and_then(|header| frames.split_at_checked(header.frame_len))
            else {
                let why = "a datagram ends in the middle of a frame; send whole frames";
                return self.endpoint.fail(engine, Refusal::new(Code::MALFORMED, why));
            };
            frames = rest;
            if self.link.take(&mut arrival) && open {
                open = self.endpoint.handle_frame(engine, frame);
            }
        }
        self.endpoint.handle_heard(engine);
    }

    pub fn handle_response(&mut self, path: Path, token: Token) {
        self.probation
            .take_if(|probation| path.remote == self.path.remote && probation.token == token);
    }

    /// Appends one datagram to `out`, and returns where it goes.
    pub fn poll_transmit(&mut self, engine: &mut Engine, out: &mut Vec<u8>) -> Option<Path> {
        let now = engine.now().steady;
        self.link.handle_timeout(now);
        self.review(engine);
        self.outflow.refill(&mut self.endpoint, engine, &self.link);
        self.charge.set(Self::COST + self.outflow.capacity());
        // The acknowledgement of a goodbye is the last word, so it cannot wait for company.
        let owes_ack = self.link.owes_ack(if self.endpoint.is_over() { NEVER } else { now });
        let run = self.outflow.next_run(&self.link);
        if self.probation.is_some() {
            return self.transmit_on_probation(now, owes_ack, out).then_some(self.path);
        }
        if run.is_none() && !owes_ack {
            return None;
        }
        put_header(&Datagram::Data(self.link.header(now, run.map_or(0, |run| run.ordered))), out);
        run.into_iter().for_each(|run| self.outflow.take(run, out));
        Some(self.path)
    }

    pub fn deadline(&self) -> u64 {
        let sending = match &self.probation {
            Some(probation) if probation.blocked && probation.allowance < CHALLENGE_LEN => NEVER,
            Some(probation) if probation.blocked => probation.challenge_at,
            _ => self.link.deadline().unwrap_or(NEVER),
        };
        sending.min(self.give_up_at)
    }

    pub fn is_finished(&self, now: u64) -> bool {
        let said_goodbye = self.endpoint.refusal().is_none();
        let heard_all = self.endpoint.is_over() && (said_goodbye || self.outflow.is_empty());
        heard_all || (self.closing && self.give_up_at <= now)
    }

    pub fn release(self, engine: &mut Engine) -> Option<Refusal> {
        self.endpoint.release(engine)
    }

    /// Keeps `give_up_at` in step with the conversation.
    fn review(&mut self, engine: &mut Engine) {
        let now = engine.now().steady;
        if self.closing {
            return;
        }
        if self.client().is_some() {
            self.give_up_at = NEVER;
        } else if self.give_up_at <= now {
            self.endpoint
                .fail(engine, Refusal::new(Code::TIMED_OUT, "no hello within 10 s; send it first"));
        }
        if !self.endpoint.is_open(engine) {
            (self.closing, self.give_up_at) = (true, now + LINGER);
        }
    }

    /// Sends frames if the allowance covers them, or else an acknowledgement, or else a challenge.
    fn transmit_on_probation(&mut self, now: u64, owes_ack: bool, out: &mut Vec<u8>) -> bool {
        let run = self.outflow.next_run(&self.link);
        let Some(probation) = &mut self.probation else { return false };
        let start = out.len();
        for run in run.map(Some).into_iter().chain(owes_ack.then_some(None)) {
            let mut link = self.link.clone();
            put_header(&Datagram::Data(link.header(now, run.map_or(0, |run| run.ordered))), out);
            let len = out.len() - start + run.map_or(0, |run| run.len);
            // What is left must pay for a challenge, or the link could never get out of this.
            if len + CHALLENGE_LEN <= probation.allowance {
                probation.allowance -= len;
                self.link = link;
                run.into_iter().for_each(|run| self.outflow.take(run, out));
                return true;
            }
            out.truncate(start);
        }
        probation.blocked = run.is_some() || owes_ack;
        if !probation.blocked || probation.challenge_at > now || probation.allowance < CHALLENGE_LEN
        {
            return false;
        }
        probation.allowance -= CHALLENGE_LEN;
        probation.challenge_at = now + CHALLENGE_INTERVAL;
        put_header(&Datagram::Challenge { link: self.link.id(), token: probation.token }, out);
        true
    }
}
