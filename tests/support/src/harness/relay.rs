//! A TCP relay on loopback, which a test can cut and stall.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    down: bool,
    ended: bool,
    /// Whether to refuse an MQTT 5 CONNECT, as a 3.1.1 broker would.
    old: bool,
    connections: Vec<Connection>,
    /// Bytes that have come from clients.
    sent: usize,
}

struct Connection {
    sockets: [Arc<TcpStream>; 2],
    /// Whether the bytes from each socket are discarded.
    stalled: [bool; 2],
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let shared = relay.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                match (state.ended, state.down) {
                    (true, _) => return,
                    (_, true) => continue,
                    _ => {}
                }
                let Ok(server) = TcpStream::connect(server) else { continue };
                let (sockets, index) = ([client, server].map(Arc::new), state.connections.len());
                for side in 0..2 {
                    let (sockets, shared) = (sockets.clone(), shared.clone());
                    std::thread::spawn(move || copy(&sockets, side, index, &shared));
                }
                state.connections.push(Connection { sockets, stalled: [false; 2] });
            }
        });
        relay
    }

    /// Closes every connection, and each new one until [`restore`](Self::restore).
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.down = true;
        for socket in state.connections.iter().flat_map(|connection| &connection.sockets) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn restore(&self) {
        self.state.lock().unwrap().down = false;
    }

    /// Leaves the present connections open, and passes nothing more on them.
    pub fn stall(&self) {
        self.state.lock().unwrap().connections.iter_mut().for_each(|it| it.stalled = [true; 2]);
    }

    /// Stalls only the direction from the server to the client.
    pub fn stall_answers(&self) {
        self.state.lock().unwrap().connections.iter_mut().for_each(|it| it.stalled[1] = true);
    }

    pub fn refuse_mqtt5(&self) {
        self.state.lock().unwrap().old = true;
    }

    pub fn bytes_sent(&self) -> usize {
        self.state.lock().unwrap().sent
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().ended = true;
        let _ = TcpStream::connect(self.address);
    }
}

fn copy(sockets: &[Arc<TcpStream>; 2], side: usize, index: usize, shared: &Mutex<State>) {
    let (mut from, mut to) = (&*sockets[side], &*sockets[1 - side]);
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let (stalled, old) = {
            let mut state = shared.lock().unwrap();
            state.sent += if side == 0 { len } else { 0 };
            (state.connections[index].stalled[side], state.old)
        };
        if old && buffer[2..len.max(2)].starts_with(b"\0\x04MQTT\x05") {
            let _ = from.write_all(&[0x20, 2, 0, 1]);
        } else if !stalled && to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    if !shared.lock().unwrap().connections[index].stalled[side] {
        let _ = to.shutdown(Shutdown::Write);
    }
}
