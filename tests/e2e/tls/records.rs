//! TLS at the level of its records: small ones, odd ones and bad ones.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use motemq_test_support::harness::*;
use motemq_wire::{ClientFrame, MAGIC};
use rustls::{ClientConnection, StreamOwned};

use super::with_files;

/// Passes one connection on, and reports the size of each record that the broker sends.
pub fn tap(broker: SocketAddr) -> (SocketAddr, Receiver<usize>) {
    let listener = TcpListener::bind((broker.ip(), 0)).unwrap();
    let (address, (report, sizes)) = (listener.local_addr().unwrap(), channel());
    std::thread::spawn(move || {
        let (client, broker) = (listener.accept().unwrap().0, Raw::connect(broker).socket);
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &client, &mut &broker));
            let mut header = [0; 5];
            while (&broker).read_exact(&mut header).is_ok() {
                let mut body = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
                (&broker).read_exact(&mut body).unwrap();
                let _ = report.send(header.len() + body.len());
                let _ = (&client).write_all(&[&header[..], &body].concat());
            }
        });
    });
    (address, sizes)
}

#[cfg(feature = "mqtt")]
#[test]
fn tasmotas_needs_are_met_by_settings() {
    let setup = with_files("tls.max_record = 1024");
    setup.openssl("genrsa -out server.key 2048");
    setup.make_certificate("server", "root");
    let broker = setup.start();
    let payload = format!("{}end", "x".repeat(5000));
    run(&["pub", &broker.url("tcp"), "t", &payload, "--retain"]).success();

    let (address, sizes) = tap(broker.setup.tls.unwrap());
    let command = broker.setup.openssl_command(&format!(
        "s_client -connect {address} -tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256 -groups P-256 \
         -CAfile root.pem -verify_return_error -ign_eof"
    ));
    // CONNECT, and SUBSCRIBE to `t`.
    let packets = b"\x10\x0d\0\x04MQTT\x04\x02\0\x3c\0\x01a\x82\x06\0\x01\0\x01t\0";
    let mut client = Process::spawn_with_input(command, packets);
    client.wait_for_stdout(&payload);
    assert_has(&client.stdout(), &["Cipher is ECDHE-RSA-AES128-GCM-SHA256", "2048 bit"]);
    assert_eq!(sizes.try_iter().max(), Some(1024));
}

/// Writes a few bytes at a time.
struct Trickle(TcpStream, fastrand::Rng);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Trickle {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        std::thread::yield_now();
        self.0.write(&bytes[..bytes.len().min(self.1.usize(1..20))])
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A session whose records are tiny and arrive in pieces, and whose hello has been sent.
fn open(broker: &Broker, seed: u64) -> StreamOwned<ClientConnection, Trickle> {
    let address = broker.setup.tls.unwrap();
    let mut config = (*broker.tls().config().unwrap()).clone();
    config.max_fragment_size = Some(32);
    let session = ClientConnection::new(config.into(), address.ip().into()).unwrap();
    let socket = Raw::connect(address).socket;
    socket.set_nodelay(true).unwrap();
    let mut stream = StreamOwned::new(session, Trickle(socket, fastrand::Rng::with_seed(seed)));
    stream.write_all(&[&MAGIC[..], &encode(ClientFrame::Hello(HELLO))].concat()).unwrap();
    stream
}

#[tokio::test]
async fn records_in_pieces_and_new_keys_lose_nothing() {
    let broker = Broker::start_secure("");
    let client = broker.client().await;
    let mut watch = soon(client.subscribe("t")).await.unwrap();
    let mut stream = open(&broker, 1);
    for number in 0..20 {
        stream.write_all(&encode(publish(None, "t", &[number; 100]))).unwrap();
        stream.conn.refresh_traffic_keys().unwrap();
    }
    // The client closes right after its last message, and must still get an orderly answer.
    stream.conn.send_close_notify();
    stream.flush().unwrap();
    assert_ne!(stream.read_to_end(&mut Vec::new()).unwrap(), 0);
    for number in 0..20 {
        assert_eq!(next(&mut watch).await.payload(), [number; 100]);
    }
}

#[tokio::test]
async fn an_altered_record_ends_its_connection_and_delivers_nothing() {
    let broker = Broker::start_secure("");
    let client = broker.client().await;
    let mut watch = soon(client.subscribe("t")).await.unwrap();
    let mut stream = open(&broker, 2);
    stream.flush().unwrap();
    stream.conn.writer().write_all(&encode(publish(None, "t", b"altered"))).unwrap();
    let mut record = Vec::new();
    stream.conn.write_tls(&mut record).unwrap();
    record[8] ^= 1;
    stream.sock.0.write_all(&record).unwrap();
    let error = stream.read_to_end(&mut Vec::new()).unwrap_err();
    assert_has(&error.to_string(), &["BadRecordMac"]);
    soon(client.publish("t", "first")).await.unwrap();
    assert_eq!(next(&mut watch).await.text(), "first");
}

#[test]
fn damaged_handshakes_cost_only_their_connections() {
    let broker = Broker::start_secure("");
    let address = broker.setup.tls.unwrap();
    let mut session = ClientConnection::new(broker.tls().config().unwrap(), address.ip().into());
    let mut hello = Vec::new();
    session.as_mut().unwrap().write_tls(&mut hello).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let mut bytes = hello.repeat(2);
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(1..2 * hello.len())] = random.u8(..);
        }
        bytes.truncate(random.usize(hello.len() / 2..2 * hello.len()));
        let mut raw = Raw::connect(address);
        raw.write(&bytes);
        raw.socket.shutdown(std::net::Shutdown::Write).unwrap();
        raw.socket.read_to_end(&mut Vec::new()).unwrap();
    }
    super::publish_with(&broker.url("tls"), &broker.ca(), &[]).success();
    broker.stop();
}
