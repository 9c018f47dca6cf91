//! A bad link on loopback: slow, lossy and cut at random, from a seed.
//!
//! It takes what either end writes at once, as the buffers of a mobile network do, so a sender cannot
//! see how slowly its bytes move. TCP hides a lost packet, which only holds up what is behind it.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// How bad a link is. Times are in milliseconds.
#[derive(Clone, Default)]
pub struct Faults {
    pub seed: u64,
    pub bytes_per_second: Option<usize>,
    pub latency: u64,
    /// The share of packets that are lost, and come after a further `3 * latency`.
    pub loss: f64,
    /// How long a connection lasts.
    pub lifetime: Option<Range<u64>>,
    /// How many bytes a connection carries from the client before it is cut.
    pub cut_after_bytes: Option<usize>,
}

pub struct Link {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    is_mended: AtomicBool,
    has_ended: AtomicBool,
    cuts: AtomicUsize,
}

impl Link {
    pub fn to(server: SocketAddr, faults: Faults) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let (shared, mut rng) = (link.shared.clone(), Rng::with_seed(faults.seed));
        spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !shared.has_ended.load(Relaxed))
            {
                let Ok(server) = TcpStream::connect(server) else { continue };
                let sockets = Arc::new([client, server]);
                for side in 0..2 {
                    let (sockets, faults, shared, rng) =
                        (sockets.clone(), faults.clone(), shared.clone(), rng.fork());
                    spawn(move || carry(&sockets, side, &faults, &shared, rng));
                }
                if let Some(lifetime) = faults.lifetime.clone().map(|range| rng.u64(range)) {
                    let shared = shared.clone();
                    spawn(move || {
                        sleep(Duration::from_millis(lifetime));
                        shared.cut(&sockets);
                    });
                }
            }
        });
        link
    }

    /// Ends the cuts.
    pub fn mend(&self) {
        self.shared.is_mended.store(true, Relaxed);
    }

    pub fn cuts(&self) -> usize {
        self.shared.cuts.load(Relaxed)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Relaxed);
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    /// Returns whether it has cut the connection.
    fn cut(&self, sockets: &[TcpStream; 2]) -> bool {
        let cuts = !self.is_mended.load(Relaxed);
        if cuts {
            sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
            self.cuts.fetch_add(1, Relaxed);
        }
        cuts
    }
}

fn carry(
    sockets: &Arc<[TcpStream; 2]>,
    side: usize,
    faults: &Faults,
    shared: &Shared,
    mut rng: Rng,
) {
    let (packets, arrivals) = mpsc::channel();
    let (reader, size) =
        (sockets.clone(), faults.bytes_per_second.map_or(1400, |rate| (rate / 10).min(1400)));
    spawn(move || {
        let mut buffer = vec![0; size];
        while let Ok(len @ 1..) = (&reader[side]).read(&mut buffer) {
            let _ = packets.send((Instant::now(), buffer[..len].to_vec()));
        }
    });
    let (mut to, mut carried, mut free_at) = (&sockets[1 - side], 0, Instant::now());
    let _ = to.set_nodelay(true);
    for (sent_at, packet) in arrivals {
        let seconds = faults.bytes_per_second.map_or(0.0, |rate| packet.len() as f64 / rate as f64);
        free_at = free_at.max(sent_at) + Duration::from_secs_f64(seconds);
        let delay = faults.latency * if rng.f64() < faults.loss { 4 } else { 1 };
        sleep((free_at + Duration::from_millis(delay)).saturating_duration_since(Instant::now()));
        carried += packet.len();
        let is_over = side == 0 && faults.cut_after_bytes.is_some_and(|most| carried > most);
        if (is_over && shared.cut(sockets))
            || shared.has_ended.load(Relaxed)
            || to.write_all(&packet).is_err()
        {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
